"""Small plots of a controller's history, and the bar that splits a count by health."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from dashboard.answers.overview import KindCount
from dashboard.model.replicas.history import STEP_SECONDS, STEPS, Sample
from dashboard.model.values import duration, rate

WIDTH = 300
HEIGHT = 80
_SHORTEST_SPAN = 120
# Reports come every five seconds, so each step has one unless the replica is silent.
_SILENCE = 2 * STEP_SECONDS


class Plot(NamedTuple):
    title: str
    tone: str
    latest: str
    top: str
    minutes: int
    line: str
    area: str


class Segment(NamedTuple):
    tone: str
    start: float
    width: float


def plots(samples: Sequence[Sample], now: int) -> list[Plot]:
    """Each ends at `now`, and has a gap wherever the controller did not report."""
    if not samples:
        return []
    return [
        _plot(samples, now, "Reconciles", "accent", lambda each: each.reconciles_per_second, rate),
        _plot(samples, now, "Errors", "failing", lambda each: each.errors_per_second, rate),
        _plot(samples, now, "Mean latency", "accent", lambda each: each.mean_seconds, duration),
        _plot(
            samples,
            now,
            "Queue depth",
            "progressing",
            lambda each: each.queue_depth,
            lambda value: f"{value:,.0f}",
        ),
    ]


def round_up(value: float) -> float:
    """The next of 1, 2, 5, 10, 20 and so on, at any scale."""
    if value <= 0:
        return 1
    scale = 10.0 ** math.floor(math.log10(value))
    return next(step * scale for step in (1, 2, 5, 10) if step * scale >= value)


def segments(count: KindCount) -> list[Segment]:
    """In percent. One failure among thousands still gets a width that can be seen."""
    parts = {name: getattr(count, name) for name in ("ready", "progressing", "deleting", "failing")}
    widths = {name: max(part / count.total, 0.02) for name, part in parts.items() if part}
    start, found = 0.0, []
    for name, width in widths.items():
        found.append(Segment(name, round(start, 2), round(100 * width / sum(widths.values()), 2)))
        start += found[-1].width
    return found


def _plot(
    samples: Sequence[Sample],
    now: int,
    title: str,
    tone: str,
    read: Callable[[Sample], float],
    write: Callable[[float], str],
) -> Plot:
    end = max(now, samples[-1].time)
    span = min(max(_SHORTEST_SPAN, math.ceil((end - samples[0].time) / 60) * 60), STEPS * STEP_SECONDS)
    top = round_up(max(map(read, samples)))
    runs: list[list[tuple[float, float]]] = []
    for before, each in zip([None, *samples], samples, strict=False):
        if before is None or each.time - before.time >= _SILENCE:
            runs.append([])
        x, y = WIDTH * (1 - (end - each.time) / span), (HEIGHT - 2) * (1 - read(each) / top) + 1
        runs[-1].append((round(x, 1), round(y, 1)))
    lines = ["M" + "L".join(f"{x} {y}" for x, y in run) for run in runs]
    area = "".join(f"{line}V{HEIGHT}H{run[0][0]}Z" for line, run in zip(lines, runs, strict=True))
    latest = write(read(samples[-1])) if end - samples[-1].time < _SILENCE else "Unknown"
    return Plot(title, tone, latest, write(top), span // 60, "".join(lines), area)
