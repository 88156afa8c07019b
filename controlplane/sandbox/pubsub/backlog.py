"""One subscription's messages: those that wait, those out on a lease, and those in backoff."""

import heapq
import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from controlplane.sandbox.pubsub.rules import seconds


@dataclass(eq=False)
class Holder:
    """A streaming pull, with what it holds against its flow control. 0 is no limit."""

    max_messages: int = 0
    max_bytes: int = 0
    messages: int = 0
    bytes: int = 0

    @property
    def full(self) -> bool:
        return 0 < self.max_messages <= self.messages or 0 < self.max_bytes <= self.bytes


@dataclass(eq=False, slots=True)
class _Entry:
    message: Any
    size: int
    published: float
    deliveries: int = 0
    ack_id: str = ""  # empty unless it is out on a lease
    holder: Holder | None = None
    due: float = 0  # when its lease or its backoff ends


class Backlog:
    """The caller holds the lock of `changed`."""

    def __init__(self, changed: threading.Condition, now: Callable[[], float]) -> None:
        self.changed = changed
        self._now = now
        self._entries: dict[str, _Entry] = {}
        self._ready: deque[str] = deque()
        self._timers: list[tuple[float, str]] = []
        self._serial = itertools.count()

    def __len__(self) -> int:
        return len(self._entries)

    def messages(self) -> list[Any]:
        return [entry.message for entry in self._entries.values()]

    def add(self, messages: Iterable[Any]) -> None:
        now = self._now()
        for message in messages:
            self._entries[message.message_id] = _Entry(message, message.ByteSize(), now)
            self._ready.append(message.message_id)
        self.changed.notify_all()

    def lease(self, settings: Any, limit: int, deadline: float, holder: Holder) -> list[tuple[str, Any]]:
        """Ack IDs and messages, up to `limit` of them and about 10 MB."""
        now = self._now()
        self._run_timers(settings, now)
        oldest = now - seconds(settings.message_retention_duration)
        leased: list[tuple[str, Any]] = []
        size = 0
        while self._ready and len(leased) < limit and not holder.full:
            entry = self._entries.get(self._ready[0])
            if entry and leased and size + entry.size > 10_000_000:
                break
            key = self._ready.popleft()
            if entry is None or entry.published < oldest:
                self._entries.pop(key, None)
                continue
            entry.deliveries += 1
            entry.ack_id, entry.holder = f"{key}:{next(self._serial)}", holder
            holder.messages += 1
            holder.bytes += entry.size
            size += entry.size
            self._wake_at(entry, now + deadline)
            leased.append((entry.ack_id, entry.message))
        return leased

    def acknowledge(self, ack_ids: Iterable[str]) -> None:
        for ack_id in ack_ids:
            # As in the service, an ack that comes after the lease ended does not count for sure.
            if entry := self._leased(ack_id):
                self._end_lease(entry)
                del self._entries[entry.message.message_id]
        if not self._entries:
            self._timers.clear()
        self.changed.notify_all()

    def set_deadline(self, ack_ids: Iterable[str], deadline: float) -> None:
        due = self._now() + deadline
        for ack_id in ack_ids:
            if entry := self._leased(ack_id):
                self._wake_at(entry, due)
        self.changed.notify_all()

    def seconds_to_next_timer(self) -> float:
        return self._timers[0][0] - self._now() if self._timers else float("inf")

    def _leased(self, ack_id: str) -> _Entry | None:
        entry = self._entries.get(ack_id.partition(":")[0])
        return entry if entry and entry.ack_id == ack_id else None

    def _end_lease(self, entry: _Entry) -> None:
        if entry.holder:
            entry.holder.messages -= 1
            entry.holder.bytes -= entry.size
        entry.ack_id, entry.holder = "", None

    def _wake_at(self, entry: _Entry, due: float) -> None:
        entry.due = due
        heapq.heappush(self._timers, (due, entry.message.message_id))

    def _run_timers(self, settings: Any, now: float) -> None:
        while self._timers and self._timers[0][0] <= now:
            due, key = heapq.heappop(self._timers)
            entry = self._entries.get(key)
            if entry is None or entry.due != due:
                continue
            backoff = _backoff(settings, entry.deliveries) if entry.ack_id else 0
            self._end_lease(entry)
            if backoff:
                self._wake_at(entry, due + backoff)
            else:
                entry.due = 0
                self._ready.append(key)


def _backoff(settings: Any, deliveries: int) -> float:
    """The retry policy applies after a nack and after a missed deadline alike."""
    if not settings.HasField("retry_policy"):
        return 0
    policy = settings.retry_policy
    grown = seconds(policy.minimum_backoff) * 2.0 ** min(deliveries - 1, 30)
    return min(grown, seconds(policy.maximum_backoff))
