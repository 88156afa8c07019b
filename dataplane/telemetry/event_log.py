"""Logs what went wrong with single events, at a rate that no object or namespace can raise."""

import time
from collections.abc import Hashable
from dataclasses import dataclass

import structlog
from cachetools import LRUCache

from dataplane.cloudevents.event import Event
from dataplane.limits import tuning
from dataplane.telemetry.stats import Subject

log = structlog.get_logger()

_MAX_BUCKETS = 20_000


@dataclass(slots=True)
class _Bucket:
    size: int
    per_second: float
    spent: float = 0
    at: float = 0
    skipped: int = 0

    def has_room(self, now: float) -> bool:
        self.spent, self.at = max(0, self.spent - (now - self.at) * self.per_second), now
        return self.spent + 1 <= self.size


class EventLog:
    def __init__(self, numbers: tuning.Reports) -> None:
        self._numbers = numbers
        # Each kind of line has its own, so that failures do not hide drops.
        self._buckets = LRUCache[tuple[Hashable, str], _Bucket](_MAX_BUCKETS)

    def write(self, what: str, about: Subject, event: Event | None, **fields: object) -> None:
        """The line's `skipped` says how many like it were left out since the last."""
        now, numbers = time.monotonic(), self._numbers
        own = self._buckets.setdefault(
            (about, what), _Bucket(numbers.object_lines, numbers.object_lines_a_second)
        )
        shared = self._buckets.setdefault(
            (about.namespace, what), _Bucket(numbers.namespace_lines, numbers.namespace_lines_a_second)
        )
        if not (own.has_room(now) and shared.has_room(now)):
            own.skipped += 1
            return
        own.spent += 1
        shared.spent += 1
        if event:
            fields |= {name: event.attributes.get(name, "")[:256] for name in ("id", "source")}
        if own.skipped:
            fields["skipped"], own.skipped = own.skipped, 0
        log.warning(what, **about.labels, **fields)
