"""The running counts and the last outcome of one Broker and of one Trigger."""

import time
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field

from reconcilers.runtime.process import clock

LATENCY_BOUNDS = (0.005, 0.025, 0.1, 0.25, 1.0, 5.0, 30.0)


@dataclass(slots=True)
class Rate:
    """Per second, smoothed over the samples."""

    value: float = 0
    _total: int = 0

    def sample(self, total: int, seconds: float) -> None:
        self.value += ((total - self._total) / seconds - self.value) * min(1, seconds / 6)
        self._total = total


@dataclass(slots=True, eq=False)
class LastOutcome:
    # Unix seconds, or 0 while there has been none.
    time: float = 0
    # An `outcomes.Reason`, or empty after a success.
    reason: str = ""
    message: str = ""
    # What the replica's report last said, and when.
    reported_reason: str | None = None
    reported_at: float = 0

    def succeed(self) -> None:
        self.time = time.time()
        self.reason = self.message = ""

    def fail(self, reason: str, message: str) -> None:
        self.time, self.reason, self.message = time.time(), reason, shortened(message)


@dataclass(slots=True)
class BrokerTally:
    answers: Counter[int] = field(default_factory=Counter)
    unmatched: int = 0
    malformed: int = 0
    set_aside: int = 0
    rate: Rate = field(default_factory=Rate)
    outcome: LastOutcome = field(default_factory=LastOutcome)


@dataclass(slots=True)
class TriggerTally:
    delivered: int = 0
    failed: int = 0
    retried: int = 0
    dead_lettered: int = 0
    dropped: int = 0
    parked: int = 0
    replayed: int = 0
    missed: int = 0
    replies: int = 0
    loops_ended: int = 0
    in_flight: int = 0
    # While deliveries are in flight: since when none has ended, by `time.monotonic()`.
    unanswered_since: float = 0
    seconds: float = 0
    latencies: list[int] = field(default_factory=lambda: [0] * (len(LATENCY_BOUNDS) + 1))
    last_error: str = ""
    last_error_time: str = ""
    rate: Rate = field(default_factory=Rate)
    failure_rate: Rate = field(default_factory=Rate)
    outcome: LastOutcome = field(default_factory=LastOutcome)

    def observe(self, seconds: float) -> None:
        self.seconds += seconds
        self.latencies[bisect_left(LATENCY_BOUNDS, seconds)] += 1

    def fail(self, reason: str, error: str) -> None:
        self.outcome.fail(reason, error)
        self.last_error, self.last_error_time = self.outcome.message, clock.timestamp()


def shortened(text: str) -> str:
    """At most 200 bytes, also as JSON."""
    if not text.isprintable() or '"' in text or "\\" in text:
        text = "".join(each if each.isprintable() else " " for each in text[:200])
        text = text.replace('"', "'").replace("\\", "/")
    return text.encode()[:200].decode(errors="ignore")
