"""Turns the totals in successive reports into the rates that are plotted. It lives as long as the process."""

from collections import deque
from dataclasses import dataclass

from dashboard.model.values import Shown
from reconcilers.runtime.reports import ControllerReport

STEP_SECONDS = 10
STEPS = 90


class Sample(Shown, frozen=True):
    """Ten seconds of a controller's work, over all replicas. `time` is their start, in Unix seconds."""

    time: int
    reconciles_per_second: float
    errors_per_second: float
    mean_seconds: float
    queue_depth: int


@dataclass
class _Step:
    time: int
    reconciles: int = 0
    errors: int = 0
    seconds: float = 0
    queue_depth: int = 0


class History:
    def __init__(self) -> None:
        self._steps: dict[str, deque[_Step]] = {}

    def record(self, before: ControllerReport, after: ControllerReport, now: float) -> None:
        """Two successive reports of one controller on one replica."""
        steps = self._steps.setdefault(after.name, deque(maxlen=STEPS))
        time = int(now // STEP_SECONDS * STEP_SECONDS)
        if not steps or steps[-1].time != time:
            steps.append(_Step(time))
        step = steps[-1]
        step.reconciles += max(0, after.reconciles - before.reconciles)
        step.errors += max(0, after.errors - before.errors)
        step.seconds += max(0, after.seconds - before.seconds)
        step.queue_depth = max(step.queue_depth, after.queue_depth)

    def samples(self, controller: str, now: float) -> list[Sample]:
        return [
            Sample(
                each.time,
                each.reconciles / STEP_SECONDS,
                each.errors / STEP_SECONDS,
                round(each.seconds / each.reconciles, 6) if each.reconciles else 0,
                each.queue_depth,
            )
            for each in self._steps.get(controller, ())
            if each.time > now - STEPS * STEP_SECONDS
        ]
