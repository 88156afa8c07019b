"""One subscription's messages: those that wait, those out on a lease, and those in backoff or late."""

import heapq
import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from controlplane.sandbox.pubsub.rules import seconds
from controlplane.sandbox.pubsub.unkindness import Dice


@dataclass(eq=False)
class Holder:
    """A streaming pull, with what it holds against its flow control. 0 is no limit."""

    max_messages: int = 0
    max_bytes: int = 0
    messages: int = 0
    bytes: int = 0
    # Messages that only it may get, because it holds an earlier one of their key.
    pinned: deque[str] = field(default_factory=deque)

    @property
    def full(self) -> bool:
        return 0 < self.max_messages <= self.messages or 0 < self.max_bytes <= self.bytes


class Stored(NamedTuple):
    message: Any
    # On the emulator's clock.
    published: float


@dataclass(eq=False, slots=True)
class Entry:
    message: Any
    published: float
    size: int
    deliveries: int = 0
    ack_id: str = ""  # empty unless it is out on a lease
    holder: Holder | None = None
    due: float = 0  # when its lease, its backoff or its lateness ends
    repeat_at: float = 0  # when it comes again although it is held


class Backlog:
    """The caller holds the lock of `changed`. `settings` is the Subscription."""

    def __init__(
        self,
        settings: Any,
        changed: threading.Condition,
        now: Callable[[], float],
        dice: Dice,
        topic_retention: Callable[[str], float],
    ) -> None:
        self._topic_retention = topic_retention
        self.settings = settings
        self.changed = changed
        self.dice = dice
        # What ran out of retention. The service tells nobody.
        self.expired: list[Any] = []
        self._now = now
        # In the order of their publication.
        self._entries: dict[str, Entry] = {}
        self._ready: deque[str] = deque()
        self._timers: list[tuple[float, str]] = []
        self._serial = itertools.count()

    def stored(self) -> list[Stored]:
        self.expire()
        return [Stored(entry.message, entry.published) for entry in self._entries.values()]

    def add(self, messages: Iterable[Stored]) -> None:
        now = self._now()
        for message, published in messages:
            entry = self._entries[message.message_id] = Entry(message, published, message.ByteSize())
            self._admit(entry, now)
        self.changed.notify_all()

    def replace(self, messages: Iterable[Stored]) -> None:
        for entry in list(self._entries.values()):
            self._end_lease(entry)
            self._remove(entry)
        self._ready, self._timers = deque(), []
        self.add(messages)

    def expire(self) -> None:
        retention = (
            seconds(self.settings.message_retention_duration),
            self._topic_retention(self.settings.topic),
        )
        oldest = self._now() - max(retention)
        for entry in list(itertools.takewhile(lambda each: each.published < oldest, self._entries.values())):
            self._end_lease(entry)
            self._remove(entry)
            self.expired.append(entry.message)

    def lease(self, limit: int, deadline: float, holder: Holder) -> list[tuple[str, Any]]:
        """Ack IDs and messages, up to `limit` of them and about 10 MB."""
        now = self._now()
        self.expire()
        self._run_timers(now)
        leased: list[tuple[str, Any]] = []
        size = 0
        while (line := holder.pinned or self._ready) and len(leased) < limit and not holder.full:
            entry = self._entries.get(line[0])
            if entry and leased and size + entry.size > 10_000_000:
                break
            key = line.popleft()
            if entry is None or not self._may_lease(entry, holder):
                continue
            entry.deliveries += 1
            entry.ack_id, entry.holder = f"{key}:{next(self._serial)}", holder
            holder.messages += 1
            holder.bytes += entry.size
            size += entry.size
            self._wake_at(entry, now + deadline)
            if wait := self._repeat_after("again_while_held"):
                entry.repeat_at = now + wait
                heapq.heappush(self._timers, (entry.repeat_at, key))
            leased.append((entry.ack_id, entry.message))
        return leased

    def acknowledge(self, ack_ids: Iterable[str]) -> None:
        for ack_id in ack_ids:
            # As in the service, an ack that comes after the lease ended does not count for sure.
            if entry := self._leased(ack_id):
                self._end_lease(entry)
                if wait := self._repeat_after("again_after_ack"):
                    self._repeat(entry, self._now() + wait)
                else:
                    self._remove(entry)
        if not self._entries:
            self._timers.clear()
        self.changed.notify_all()

    def set_deadline(self, ack_ids: Iterable[str], deadline: float) -> None:
        due = self._now() + deadline
        for ack_id in ack_ids:
            if entry := self._leased(ack_id):
                self._wake_at(entry, due)
        self.changed.notify_all()

    def are_current(self, ack_ids: Iterable[str]) -> bool:
        """False if a message has been leased again, or waits to be. One that is acknowledged already counts."""
        self._run_timers(self._now())
        return all(self._leased(each) or each.partition(":")[0] not in self._entries for each in ack_ids)

    def close(self, holder: Holder) -> None:
        """The stream has ended. What it held may come again at once, or only when its deadline passes."""
        if holder.messages and self._repeat_after("again_at_close"):
            for entry in self._entries.values():
                if entry.holder is holder:
                    self._end_lease(entry)
                    self._come_again(entry, self._now())
            self.changed.notify_all()

    def seconds_to_next_timer(self) -> float:
        return self._timers[0][0] - self._now() if self._timers else float("inf")

    def _admit(self, entry: Entry, now: float) -> None:
        self._offer(entry, now)

    def _may_lease(self, entry: Entry, holder: Holder) -> bool:
        return True

    def _come_again(self, entry: Entry, at: float) -> None:
        self._offer(entry, at)

    def _repeat(self, entry: Entry, at: float) -> None:
        self._wake_at(entry, at)

    def _remove(self, entry: Entry) -> None:
        self._entries.pop(entry.message.message_id, None)

    def _repeat_after(self, chance: str) -> float:
        return 0 if self.settings.enable_exactly_once_delivery else self.dice.lateness(chance)

    def _offer(self, entry: Entry, now: float) -> None:
        entry.due = 0
        if wait := self.dice.lateness("late_message"):
            self._wake_at(entry, now + wait)
        elif self.dice.roll("reordered"):
            self._ready.appendleft(entry.message.message_id)
        else:
            self._ready.append(entry.message.message_id)

    def _leased(self, ack_id: str) -> Entry | None:
        entry = self._entries.get(ack_id.partition(":")[0])
        return entry if entry and entry.ack_id == ack_id else None

    def _end_lease(self, entry: Entry) -> None:
        if entry.holder:
            entry.holder.messages -= 1
            entry.holder.bytes -= entry.size
        entry.ack_id, entry.holder, entry.repeat_at = "", None, 0

    def _wake_at(self, entry: Entry, due: float) -> None:
        entry.due = due
        heapq.heappush(self._timers, (due, entry.message.message_id))

    def _run_timers(self, now: float) -> None:
        while self._timers and self._timers[0][0] <= now:
            due, key = heapq.heappop(self._timers)
            entry = self._entries.get(key)
            if entry is None or due not in (entry.due, entry.repeat_at):
                continue
            backoff = _backoff(self.settings, entry.deliveries) if entry.ack_id and due == entry.due else 0
            was_leased = bool(entry.ack_id)
            self._end_lease(entry)
            if backoff:
                self._wake_at(entry, due + backoff)
            elif was_leased:
                self._come_again(entry, due)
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
