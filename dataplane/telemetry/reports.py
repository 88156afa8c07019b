"""The counts and the health, as the manager and the dashboard read them from this replica's Lease."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import msgspec

from dataplane.limits import tuning
from dataplane.telemetry.stats import InletStats, Stats, Subject, TargetStats
from reconcilers.eventing.reports.observations import Observation, Observations, Reason
from reconcilers.eventing.reports.traffic import (
    InletCounts,
    InletTraffic,
    TargetCounts,
    TargetTraffic,
    Traffic,
)

T = TypeVar("T")


class Reporter:
    def __init__(self, stats: Stats, numbers: tuning.Reports) -> None:
        self._stats = stats
        self._numbers = numbers
        self._sampled = time.monotonic()
        # The gist of what a report last said of each object, and when.
        self._reported: dict[Subject, tuple[object, float]] = {}

    def summary(self) -> Traffic:
        """The failing and the busiest, as far as a report has room."""
        self._sample_rates()
        numbers, stats = self._numbers, self._stats
        inlets = _in_rotation(sorted(stats.inlets.values(), key=lambda each: -each.rate.value), _namespace)
        targets = _in_rotation(sorted(stats.targets.values(), key=_worst_first), _namespace)
        some_inlets = _fitting(map(_inlet_traffic, inlets[: numbers.max_inlets]), numbers.inlet_bytes)
        some_targets = _fitting(map(_target_traffic, targets[: numbers.max_targets]), numbers.target_bytes)
        omitted = len(inlets) + len(targets) - len(some_inlets) - len(some_targets)
        return Traffic(some_inlets, some_targets, omitted)

    def detail(self, namespace: str = "") -> Traffic:
        stats = self._stats
        return Traffic(
            tuple(
                _inlet_traffic(each) for each in stats.inlets.values() if namespace in ("", _namespace(each))
            ),
            tuple(
                _target_traffic(each)
                for each in stats.targets.values()
                if namespace in ("", _namespace(each))
            ),
        )

    def observations(self) -> Observations:
        """Those that have turned, and then those that have been left out the longest."""
        for target in self._stats.targets.values():
            usual = max(self._numbers.hanging_seconds, 2 * target.latency)
            hangs = target.unanswered_seconds > usual
            target.health.follow(
                Reason.SUBSCRIBER_HANGING, f"no answer for over {usual:.0f} s" if hangs else ""
            )
        everyone: list[InletStats | TargetStats] = [
            *self._stats.inlets.values(),
            *self._stats.targets.values(),
        ]
        known = {each.subject: seen for each in everyone if (seen := each.health.observe(each.subject.uid))}
        self._reported = reported = {subject: self._reported.get(subject, (None, 0)) for subject in known}
        waiting = sorted(known, key=lambda subject: reported[subject][1])
        turned = [subject for subject in waiting if _gist(known[subject]) != reported[subject][0]]
        chosen = list(dict.fromkeys(_in_rotation(turned, lambda subject: subject.namespace) + waiting))
        fitting = _fitting((known[subject] for subject in chosen), self._numbers.observation_bytes)
        for subject in chosen[: len(fitting)]:
            reported[subject] = _gist(known[subject]), time.monotonic()
        return Observations(self._stats.window, fitting)

    def _sample_rates(self) -> None:
        now, smoothing = time.monotonic(), self._numbers.smoothing_seconds
        if (seconds := now - self._sampled) < 1:
            return
        self._sampled = now
        for inlet in self._stats.inlets.values():
            inlet.rate.sample(inlet.accepted + inlet.replies, seconds, smoothing)
        for target in self._stats.targets.values():
            target.rate.sample(target.delivered, seconds, smoothing)
            target.failure_rate.sample(target.failed, seconds, smoothing)


def _gist(seen: Observation) -> object:
    return seen.fault and seen.fault.reason, seen.failure and seen.failure.reason, seen.last_failed


def _in_rotation(items: list[T], namespace_of: Callable[[T], str]) -> list[T]:
    """Each namespace's first item, then each one's second, and so on, so that none can crowd out the others."""
    seen: Counter[str] = Counter()

    def place(item: T) -> int:
        seen[namespace_of(item)] += 1
        return seen[namespace_of(item)]

    return sorted(items, key=place)


def _fitting(items: Iterable[T], room: int) -> tuple[T, ...]:
    fitting = []
    for item in items:
        if (room := room - len(msgspec.json.encode(item)) - 1) < 0:
            break
        fitting.append(item)
    return tuple(fitting)


def _namespace(stats: InletStats | TargetStats) -> str:
    return stats.subject.namespace


def _worst_first(stats: TargetStats) -> tuple[bool, float, bool, float]:
    return not stats.stuck, -round(stats.failure_rate.value, 2), not stats.parked, -stats.rate.value


def _common(stats: InletStats | TargetStats, counts: type[msgspec.Struct]) -> dict[str, Any]:
    names = {name: getattr(stats.subject, name) for name in ("kind", "namespace", "name")}
    numbers = {name: getattr(stats, name) for name in counts.__struct_fields__}
    return {**names, **numbers, "rate": round(stats.rate.value, 2)}


def _inlet_traffic(stats: InletStats) -> InletTraffic:
    return InletTraffic(**_common(stats, InletCounts))


def _target_traffic(stats: TargetStats) -> TargetTraffic:
    return TargetTraffic(
        **_common(stats, TargetCounts),
        inlet=stats.subject.inlet,
        failure_rate=round(stats.failure_rate.value, 2),
        latency_seconds=round(stats.latency, 4),
        last_error=stats.health.failure.message if stats.health.failure else "",
        last_error_time=stats.health.failed_at,
        stuck=stats.stuck,
    )
