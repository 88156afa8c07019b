"""The backlog of a subscription that has `enable_message_ordering`.

A key's messages go out in order, and all to one stream for as long as that holds any of them. When one comes again, so
do all the later ones of its key, acknowledged or not.
"""

from collections import defaultdict, deque
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from controlplane.sandbox.pubsub.backlog import Backlog, Entry, Holder


@dataclass
class _Key:
    # From the first that is not acknowledged.
    entries: deque[Entry] = field(default_factory=deque)
    # How many of those have gone out.
    sent: int = 0
    holder: Holder | None = None
    acknowledged: set[Entry] = field(default_factory=set)

    @property
    def next(self) -> Entry | None:
        return self.entries[self.sent] if self.sent < len(self.entries) else None


class OrderedBacklog(Backlog):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._keys: defaultdict[str, _Key] = defaultdict(_Key)

    def _admit(self, entry: Entry, now: float) -> None:
        if not entry.message.ordering_key:
            return super()._admit(entry, now)
        (key := self._keys[entry.message.ordering_key]).entries.append(entry)
        return self._offer_next(key) if key.next is entry else None

    def _may_lease(self, entry: Entry, holder: Holder) -> bool:
        if not entry.message.ordering_key:
            return True
        key = self._keys[entry.message.ordering_key]
        if key.next is not entry or key.holder not in (None, holder):
            return False
        key.sent, key.holder = key.sent + 1, holder
        self._offer_next(key)
        return True

    def _come_again(self, entry: Entry, at: float) -> None:
        if not entry.message.ordering_key:
            return super()._come_again(entry, at)
        key = self._keys[entry.message.ordering_key]
        first = key.entries.index(entry)
        for each in islice(key.entries, first, key.sent):
            self._end_lease(each)
            each.due = 0
            key.acknowledged.discard(each)
        key.sent = min(key.sent, first)
        return self._offer_next(key)

    def _repeat(self, entry: Entry, at: float) -> None:
        """For a message with a key, as if the acknowledgement were lost."""
        if entry.message.ordering_key:
            entry.ack_id = "lost"
        self._wake_at(entry, at)

    def _remove(self, entry: Entry) -> None:
        if not entry.message.ordering_key:
            return super()._remove(entry)
        if entry.message.message_id not in self._entries:
            return None
        key = self._keys[entry.message.ordering_key]
        entry.due = 0
        key.acknowledged.add(entry)
        while key.entries and key.entries[0] in key.acknowledged:
            key.acknowledged.remove(first := key.entries.popleft())
            key.sent = max(key.sent - 1, 0)
            super()._remove(first)
        if not key.entries:
            del self._keys[entry.message.ordering_key]
        return None if key.sent else self._offer_next(key)

    def _offer_next(self, key: _Key) -> None:
        key.holder = key.holder if key.sent else None
        if key.next and key.holder:
            key.holder.pinned.append(key.next.message.message_id)
        elif key.next:
            self._offer(key.next, self._now())
