"""The running counts and the health of each inlet and target."""

import time
from bisect import bisect_left
from collections import Counter
from typing import NamedTuple

from msgspec import field

from reconcilers.eventing.reports.observations import Fault, Observation
from reconcilers.eventing.reports.traffic import InletCounts, StuckKey, TargetCounts
from reconcilers.eventing.types import INLET_KINDS, SUBSCRIBER, inlet_name
from reconcilers.runtime.process import clock

LATENCY_BOUNDS = (0.005, 0.025, 0.1, 0.25, 1.0, 5.0, 30.0)


class Subject(NamedTuple):
    """The object that counts, logs and spans are about."""

    kind: str
    namespace: str
    name: str
    uid: str
    # For a target of an inlet: that inlet's `inlet_name`.
    inlet: str = ""

    @property
    def labels(self) -> dict[str, str]:
        if self.inlet:
            # Alerts sum by `trigger`, and a subscriber's uid is unique only in its Channel.
            name = f"{self.inlet}/{self.name}" if self.kind == SUBSCRIBER else self.name
            return {"namespace": self.namespace, "broker": self.inlet, "trigger": name}
        if self.kind in INLET_KINDS:
            return {"namespace": self.namespace, "broker": inlet_name(self.kind, self.name)}
        return {"namespace": self.namespace, "kind": self.kind, "name": self.name}


class Rate:
    """Per second, smoothed over the samples."""

    __slots__ = ("_total", "value")

    def __init__(self) -> None:
        self.value, self._total = 0.0, 0

    def sample(self, total: int, seconds: float, smoothing: float) -> None:
        self.value += ((total - self._total) / seconds - self.value) * min(1, seconds / smoothing)
        self._total = total


class Health:
    """Successes and failures over a window, beside the faults that stand. Times are Unix seconds."""

    def __init__(self, window: float) -> None:
        self.window = window
        self.failure: Fault | None = None
        self.failed_at = ""
        self._succeeded = self._failed = 0
        # When the last event succeeded or failed, and which of the two.
        self._last_at, self._last_failed = 0.0, False
        # By reason: the message, and until when it stands.
        self._faults: dict[str, tuple[str, float]] = {}
        # The totals at the start of the window and in its middle, and the time of the latter.
        self._start = self._middle = (0, 0)
        self._middle_at = time.time()

    def succeed(self) -> None:
        self._succeeded += 1
        self._last_at, self._last_failed = time.time(), False

    def fail(self, reason: str, message: str) -> None:
        """One event failed. A few such among many successes are no fault."""
        self._failed += 1
        self._last_at, self._last_failed = time.time(), True
        self.failure, self.failed_at = Fault(reason, shortened(message)), clock.timestamp()

    def lose(self, reason: str, message: str) -> None:
        """One event failed for good, which no number of successes makes up for."""
        self.fail(reason, message)
        self.fault(reason, message)

    def fault(self, reason: str, message: str, seconds: float = 0) -> None:
        """It stands for one window after those seconds, unless it is cleared."""
        self._faults[reason] = shortened(message), time.time() + seconds + self.window

    def clear(self, reason: str) -> None:
        self._faults.pop(reason, None)

    def follow(self, reason: str, message: str) -> None:
        """A fault that stands exactly while there is a message."""
        if message:
            self.fault(reason, message, float("inf"))
        else:
            self.clear(reason)

    def observe(self, uid: str) -> Observation | None:
        """None if nothing has ever happened."""
        now, totals = time.time(), (self._succeeded, self._failed)
        if now - self._middle_at >= self.window / 2:
            self._start, self._middle, self._middle_at = self._middle, totals, now
        if self._faults:
            self._last_at = self._last_at or now
            self._faults = {reason: each for reason, each in self._faults.items() if each[1] > now}
        if not self._last_at:
            return None
        succeeded, failed = totals[0] - self._start[0], totals[1] - self._start[1]
        standing = max(self._faults, key=lambda reason: self._faults[reason][1], default="")
        return Observation(
            uid,
            round(self._last_at, 3),
            succeeded,
            failed,
            self._last_failed,
            self.failure if failed or self._last_failed else None,
            Fault(standing, self._faults[standing][0]) if standing else None,
        )


class InletStats(InletCounts, kw_only=True, eq=False):
    subject: Subject
    health: Health
    # Of ingress, by status.
    answers: Counter[int] = field(default_factory=Counter)
    rate: Rate = field(default_factory=Rate)


class TargetStats(TargetCounts, kw_only=True, eq=False):
    subject: Subject
    health: Health
    # While deliveries are in flight: since when none has ended, by `time.monotonic()`.
    unanswered_since: float = 0
    # The time to answer: its moving average, its sum and its histogram.
    latency: float = 0
    seconds: float = 0
    latencies: list[int] = field(default_factory=lambda: [0] * (len(LATENCY_BOUNDS) + 1))
    rate: Rate = field(default_factory=Rate)
    failure_rate: Rate = field(default_factory=Rate)
    stuck: tuple[StuckKey, ...] = ()

    @property
    def unanswered_seconds(self) -> float:
        return time.monotonic() - self.unanswered_since if self.in_flight else 0

    def observe(self, seconds: float) -> None:
        self.latency += (seconds - self.latency) * (0.1 if self.latency else 1)
        self.seconds += seconds
        self.latencies[bisect_left(LATENCY_BOUNDS, seconds)] += 1


class Stats:
    """Those of every inlet and source, and of the Triggers that have seen an event."""

    def __init__(self, window: float) -> None:
        self.window = window
        self.inlets: dict[Subject, InletStats] = {}
        self.targets: dict[Subject, TargetStats] = {}
        # Answers to requests that named no inlet of ours.
        self.strays: Counter[int] = Counter()

    def add_inlet(self, subject: Subject) -> InletStats:
        self.inlets[subject] = stats = InletStats(subject=subject, health=Health(self.window))
        return stats

    def add_target(self, subject: Subject) -> TargetStats:
        self.targets[subject] = stats = TargetStats(subject=subject, health=Health(self.window))
        return stats

    def remove(self, subject: Subject) -> None:
        self.inlets.pop(subject, None)
        self.targets.pop(subject, None)


def shortened(text: str) -> str:
    """At most 200 bytes, also as JSON."""
    if not text.isprintable() or '"' in text or "\\" in text:
        text = "".join(each if each.isprintable() else " " for each in text[:200])
        text = text.replace('"', "'").replace("\\", "/")
    return text.encode()[:200].decode(errors="ignore")
