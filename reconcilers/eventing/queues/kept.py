"""An index of the queues that can outlive their objects, or have done so. Their labels are the only record."""

from collections.abc import Iterator
from typing import NamedTuple

from reconcilers.eventing.queues import specs as queues
from reconcilers.eventing.types import Broker, Trigger


class KeptQueue(NamedTuple):
    id: str
    cluster: str
    # The uid of the object that last used it.
    owner: str
    name_hash: str
    # Whether the next object of its name may take it over.
    retain: bool
    # Unix seconds. 0 until its object has been finalized.
    until: int


class KeptQueues:
    def __init__(self) -> None:
        self._by_stem: dict[str, dict[str, KeptQueue]] = {}

    def __iter__(self) -> Iterator[KeptQueue]:
        return (each for same_name in self._by_stem.values() for each in same_name.values())

    def get(self, id: str) -> KeptQueue | None:
        return self._by_stem.get(queues.stem(id), {}).get(id)

    def put(self, id: str, labels: dict[str, str]) -> None:
        """Takes the labels of any subscription. With no labels, the queue is forgotten."""
        stem = queues.stem(id)
        if queues.OWNER in labels:
            until = labels.get(queues.RETAINED_UNTIL, "")
            self._by_stem.setdefault(stem, {})[id] = KeptQueue(
                id,
                labels.get("cluster", ""),
                labels[queues.OWNER],
                labels.get(queues.NAME_HASH, ""),
                queues.RETAIN in labels,
                int(until) if until.isdecimal() else 0,
            )
        elif self._by_stem.get(stem, {}).pop(id, None) and not self._by_stem[stem]:
            del self._by_stem[stem]

    def named_like(self, owner: Broker | Trigger) -> list[KeptQueue]:
        """The queues of objects with this kind, namespace and name, the one that was in use last first."""
        return self.like(queues.own_queue_id(owner), owner.metadata.name)

    def like(self, id: str, name: str) -> list[KeptQueue]:
        """The same for any kind, given the ID that a new queue of the object would have."""
        same_stem = self._by_stem.get(queues.stem(id), {}).values()
        found = [each for each in same_stem if each.name_hash == queues.name_hash(name)]
        return sorted(found, key=lambda each: (each.until != 0, -each.until, each.id))
