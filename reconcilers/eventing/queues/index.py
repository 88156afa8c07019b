"""Our subscriptions as their labels describe them, by the kind, namespace and name of their objects."""

import sys
from collections.abc import Iterator
from typing import NamedTuple

from reconcilers.eventing.queues import specs
from reconcilers.eventing.queues.admin import LOST_TOPIC, Subscription
from reconcilers.eventing.queues.specs import Policy, QueueSpec


class StoredQueue(NamedTuple):
    id: str
    cluster: str
    resource: str
    # The uid of the object that last used it.
    owner: str
    name_hash: str
    namespace_uid: str
    # The hash of the name of a Trigger's Broker.
    inlet: str
    policy: Policy
    # Unix seconds. 0 until its object has been finalized.
    until: int
    # Only for a subscription on a user's topic, or for one that has lost its topic.
    topic: str
    exactly_once: bool
    ungranted: bool
    history: str

    @property
    def lost_topic(self) -> bool:
        return self.topic == LOST_TOPIC


def described(subscription: Subscription) -> StoredQueue:
    id, labels = subscription.id, subscription.labels
    until = labels.get(specs.KEPT_UNTIL, "")
    return StoredQueue(
        id=id,
        cluster=sys.intern(labels.get("cluster", "")),
        resource=sys.intern(labels.get("resource", "")),
        owner=labels.get(specs.OWNER) or id.rpartition("_")[2],
        name_hash=labels.get(specs.NAME_HASH, ""),
        namespace_uid=sys.intern(labels.get(specs.NAMESPACE_UID, "")),
        inlet=sys.intern(labels.get(specs.INLET, "")),
        policy=next((each for each in Policy if each.value in labels), Policy.KEEP),
        until=int(until) if until.isdecimal() else 0,
        topic="" if subscription.topic == id else subscription.topic,
        exactly_once=subscription.exactly_once,
        ungranted=specs.UNGRANTED in labels,
        history=labels.get(specs.HISTORY_LABEL, ""),
    )


class QueueIndex:
    def __init__(self) -> None:
        self._by_namespace: dict[str, dict[str, dict[str, StoredQueue]]] = {}

    def __iter__(self) -> Iterator[StoredQueue]:
        return (each for namespace in list(self._by_namespace) for each in self.in_namespace(namespace))

    def in_namespace(self, namespace: str) -> list[StoredQueue]:
        return [each for alike in self._by_namespace.get(namespace, {}).values() for each in alike.values()]

    def get(self, id: str) -> StoredQueue | None:
        return self._alike(id).get(id)

    def put(self, queue: StoredQueue) -> None:
        stems = self._by_namespace.setdefault(specs.namespace_in(queue.id), {})
        stems.setdefault(specs.stem(queue.id), {})[queue.id] = queue

    def remove(self, id: str) -> None:
        if self._alike(id).pop(id, None) and not self._alike(id):
            stems = self._by_namespace[specs.namespace_in(id)]
            del stems[specs.stem(id)]
            if not stems:
                del self._by_namespace[specs.namespace_in(id)]

    def named_like(self, spec: QueueSpec) -> list[StoredQueue]:
        """The queues of objects with this kind, namespace and name, the one that was in use last first."""
        own, hashed = spec.own_id, spec.name_hash
        # The subscriptions of all kinds of source have one prefix.
        named = hashed, spec.labels.get("resource", spec.owner.resource)
        found = [
            each
            for each in self._alike(own).values()
            if (each.name_hash, each.resource) == named or each.id == own
        ]
        return sorted(found, key=lambda each: (each.lost_topic, each.until != 0, -each.until, each.id))

    def held_by(self, spec: QueueSpec) -> list[StoredQueue]:
        return [each for each in self.named_like(spec) if each.owner == spec.owner.uid]

    def of_inlet(self, namespace: str, name: str) -> list[StoredQueue]:
        """The retry queues of a Broker's Triggers, present and past."""
        hashed = specs.name_hash(name)
        return [each for each in self.in_namespace(namespace) if each.inlet == hashed]

    def alike(self, id: str) -> list[StoredQueue]:
        """The queues whose IDs differ from this one only in their uid."""
        return list(self._alike(id).values())

    def others_like(self, queue: StoredQueue) -> list[StoredQueue]:
        """The other queues that were made for an object of the same kind, namespace and name."""
        alike = self._alike(queue.id).values()
        return [each for each in alike if each.id != queue.id and each.name_hash == queue.name_hash]

    def _alike(self, id: str) -> dict[str, StoredQueue]:
        return self._by_namespace.get(specs.namespace_in(id), {}).get(specs.stem(id), {})
