"""Pure: the queues that inlets, targets and sources ask for. IDs and the first labels are knative-gcp's."""

import enum
import hashlib
import re
import uuid
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

from reconcilers.api import CloudResource, Object, Value
from reconcilers.eventing.targets.model import Delivery
from reconcilers.eventing.types import (
    BROKER_CLASS,
    DEAD_LETTERS_READY,
    Broker,
    Channel,
    Inlet,
    Trigger,
    inlet_name,
    subscriber_id,
)

OUR_PREFIX = "cre-"
# The prefix of a reader's own subscription, which lasts for one reading.
CURSOR_PREFIX, ALIVE_UNTIL = "cre-cur", "alive_until"
# Of the subscription whose labels record a replay of history.
REPLAY_PREFIX = "cre-rpl"
# On a Broker's queue: how many seconds of history its topic keeps, and since when, as `SECONDS-UNIXTIME`.
HISTORY_LABEL = "history"
# In `status.annotations`: the ID of the object's queue and of its dead letters, where the uid does not tell it.
QUEUE_NOTE, DEAD_LETTERS_NOTE = "pilothouse.dev/queue", "pilothouse.dev/dead-letter-queue"

# The labels that say whose a queue is, and what becomes of it. They are the only record of that.
OWNER, NAME_HASH, NAMESPACE_UID, INLET = "owner", "name_hash", "namespace_uid", "inlet"
RETAIN, DISCARD, KEPT_UNTIL = "retain", "discard", "retained_until"
# On the subscription of a source that read its topic before that took a grant.
UNGRANTED = "needs_no_grant"
OUR_LABELS = (
    *("resource", "namespace", "name", "cluster", "broker_class"),
    *(OWNER, NAME_HASH, NAMESPACE_UID, INLET, RETAIN, DISCARD, KEPT_UNTIL, UNGRANTED, HISTORY_LABEL),
)
# A source's one condition for the topic and the subscription of its retry queue.
RETRY_QUEUE_READY = "RetryQueueReady"
# An ordered Trigger's, for its ordered queue.
ORDER_READY, ORDER_NOTE = "OrderedQueueReady", "pilothouse.dev/ordered-queue"
DAY = 86400
KEPT_SECONDS = 7 * DAY

_HISTORY = re.compile(r"([0-9]+)-([0-9]+)")
_MAX_ID = 255
_MAX_BACKOFF = 600.0
_NOT_IN_A_LABEL = re.compile(r"[^a-z0-9_-]")
_PREFIXES = {"brokers": "cre-bkr", "triggers": "cre-tgr", "channels": "cre-ch"}
INLET_PREFIXES = (f"{_PREFIXES['brokers']}_", f"{_PREFIXES['channels']}_")
_SUBSCRIBER, _CHANNELS_DEAD_LETTERS = "cre-sub", "cre-cdl"
_ORDERED = "cre-ord"
_DEAD_LETTERS, _SOURCES_DEAD_LETTERS, _SUBSCRIPTION = "cre-dlq", "cre-sdl", "cre-src"


class Policy(enum.Enum):
    """What becomes of a queue when its object is deleted. The value is the label that records the policy."""

    # For seven days or until it is empty, for the next object of its name in the same Namespace.
    KEEP = ""
    # For seven days, and the Namespace and the cluster may be others.
    RETAIN = RETAIN
    DELETE = DISCARD


class Retention(Value, frozen=True):
    policy: Policy
    namespace_uid: str


class Owner(NamedTuple):
    # The plural of its kind.
    resource: str
    namespace: str
    name: str
    uid: str


@dataclass(frozen=True)
class QueueSpec:
    """A topic and its subscription, which share an ID; or only a subscription, on a topic of the user's."""

    prefix: str
    owner: Owner
    # What an Event calls it.
    noun: str
    # The key under which the status names it. The originals' CRDs of sources have no room for that.
    note: str = ""
    # The topic's and the subscription's, which may be the same.
    conditions: tuple[str, str] = ("TopicReady", "SubscriptionReady")
    labels: dict[str, str] = field(default_factory=dict)
    # The subscription's least and greatest delay before a redelivery, in seconds.
    backoff: tuple[float, float] | None = None
    # `projects/P/subscriptions/`, for a subscription in another project.
    location: str = ""
    # For a part of an object: what its ID ends in, and the hash of the name under which it may be taken over.
    suffix: str = ""
    part_hash: str = ""

    @cached_property
    def name_hash(self) -> str:
        return self.part_hash or name_hash(self.owner.name)

    @cached_property
    def own_id(self) -> str:
        """The ID of a queue that is made for this very object."""
        _, namespace, name, uid = self.owner
        return (
            self.location
            + f"{self.prefix}_{namespace}_{name}"[: _MAX_ID - len(uid) - 1]
            + f"_{self.suffix or uid}"
        )

    def could_be(self, id: str) -> bool:
        """Whoever may write a status can name no queue of another kind, namespace or name."""
        return stem(id) == stem(self.own_id) and "/" not in id.removeprefix(self.location)

    def reported_by(self, obj: Broker | Trigger) -> str:
        noted = obj.status.annotations.get(self.note, "")
        return noted if noted and self.could_be(noted) else self.own_id

    def labels_for(self, retention: Retention) -> dict[str, str]:
        resource, namespace, name, uid = self.owner
        labels = {
            "resource": resource,
            "namespace": namespace,
            "name": _NOT_IN_A_LABEL.sub("-", name)[:63],
            OWNER: uid,
            NAME_HASH: self.name_hash,
            NAMESPACE_UID: retention.namespace_uid,
            **self.labels,
        }
        return labels if retention.policy is Policy.KEEP else {**labels, retention.policy.value: "true"}


def inlet_queue(broker: Inlet, history: str = "") -> QueueSpec:
    """`history` is from `history_label`."""
    if isinstance(broker, Channel):
        return QueueSpec(_prefix(broker), _owner(broker), "queue")
    labels = {"broker_class": BROKER_CLASS} | ({HISTORY_LABEL: history} if history else {})
    return QueueSpec(_prefix(broker), _owner(broker), "queue", QUEUE_NOTE, labels=labels)


def history_label(seconds: int, stored: str, now: float) -> str:
    """For a topic that has the label `stored`. A longer history brings nothing back."""
    if not seconds or seconds == history_seconds(stored):
        return stored if seconds else ""
    return f"{seconds}-{int(history_start(stored, now) or now)}"


def history_seconds(label: str) -> int:
    return int(found[1]) if (found := _HISTORY.fullmatch(label)) else 0


def history_start(label: str, now: float) -> float:
    """0 if there is no history."""
    return max(int(found[2]), now - int(found[1])) if (found := _HISTORY.fullmatch(label)) else 0


def retry_queue(target: Object, delivery: Delivery | None = None) -> QueueSpec:
    """Of a Trigger or a source."""
    spec = partial(QueueSpec, _prefix(target), _owner(target), "retry queue", backoff=_backoff(delivery))
    if isinstance(target, Trigger):
        return spec(note=QUEUE_NOTE, labels={INLET: name_hash(target.spec.broker)})
    return spec(conditions=(RETRY_QUEUE_READY, RETRY_QUEUE_READY))


def subscriber_queue(channel: Channel, uid: str, name: str, delivery: Delivery | None = None) -> QueueSpec:
    """The retry queue of a subscriber. The next one with that `name` in a Channel of this name takes it over."""
    namespace, inlet = channel.key
    return QueueSpec(
        _SUBSCRIBER,
        Owner("subscribers", namespace, inlet, subscriber_id(channel.metadata.uid, uid)),
        "subscriber's retry queue",
        labels={INLET: name_hash(inlet_name(channel.KIND.name, inlet))},
        backoff=_backoff(delivery),
        suffix=uid,
        part_hash=name_hash(f"{inlet}/{name}"),
    )


def order_queue(trigger: Trigger) -> QueueSpec:
    """A failing event is retried in place, so the subscription adds no backoff."""
    return QueueSpec(_ORDERED, _owner(trigger), "ordered queue", ORDER_NOTE, (ORDER_READY, ORDER_READY))


def is_ordered(id: str) -> bool:
    return id.startswith(_ORDERED)


def dead_letter_queue(broker: Inlet) -> QueueSpec:
    if isinstance(broker, Channel):
        return _dead_letters(_CHANNELS_DEAD_LETTERS, _owner(broker))
    return _dead_letters(_DEAD_LETTERS, _owner(broker), DEAD_LETTERS_NOTE, broker_class=BROKER_CLASS)


def sources_dead_letter_queue(namespace: str, namespace_uid: str = "") -> QueueSpec:
    """The sources of a namespace share one, as the Triggers of a Broker do, which spares the project's quota."""
    return _dead_letters(_SOURCES_DEAD_LETTERS, Owner("namespaces", namespace, "sources", namespace_uid))


def source_subscription(source: Object, other_project: str = "") -> QueueSpec:
    location = other_project and f"projects/{other_project}/subscriptions/"
    return QueueSpec(_SUBSCRIPTION, _owner(source), "subscription", location=location)


def queue_id(obj: Inlet | Trigger) -> str:
    """As the status reports it."""
    if isinstance(obj, Channel):
        return (
            obj.status.topic_id if inlet_queue(obj).could_be(obj.status.topic_id) else inlet_queue(obj).own_id
        )
    return (inlet_queue(obj) if isinstance(obj, Broker) else retry_queue(obj)).reported_by(obj)


def dead_letter_queue_id(broker: Broker) -> str:
    return dead_letter_queue(broker).reported_by(broker)


def holds_dead_letters(id: str) -> bool:
    return id.startswith((_DEAD_LETTERS, _CHANNELS_DEAD_LETTERS, _SOURCES_DEAD_LETTERS))


def holds_users_messages(id: str) -> bool:
    """Whether it is a source's subscription, whose messages are not events yet."""
    return id.rpartition("/")[2].startswith(_SUBSCRIPTION)


def is_sources_own(topic: str, subscription: str) -> bool:
    """Whether a source's subscription lies on the source's own topic. knative-gcp gave the two different uids."""
    return holds_users_messages(subscription) and stem(topic) == stem(subscription).replace(
        "/subscriptions/", "/topics/"
    )


def successor(id: str) -> str:
    """For a queue whose topic is gone. Under the old ID, what is published before the subscription exists is lost."""
    return f"{stem(id)}_{uuid.uuid5(uuid.NAMESPACE_URL, id)}"


def stem(id: str) -> str:
    """The ID without its uid, which all objects of one kind, namespace and name share."""
    return id.rpartition("_")[0]


def namespace_in(id: str) -> str:
    """No namespace or project holds an underscore, and an ID is never cut this early."""
    return id.partition("_")[2].partition("_")[0]


def name_in(id: str) -> str:
    """The name of the object, which is cut if it has over about 150 characters."""
    return stem(id).partition("_")[2].partition("_")[2]


def name_hash(name: str) -> str:
    """Tells long names apart, which are cut both in IDs and in labels."""
    return hashlib.sha256(name.encode()).hexdigest()[:32]


def cloud_resources(*ids: str) -> list[CloudResource]:
    return [
        CloudResource("Pub/Sub", kind, f"projects/{{project}}/{kind.lower()}s/{id}")
        for id in ids
        for kind in ("Topic", "Subscription")
    ]


def _backoff(delivery: Delivery | None) -> tuple[float, float]:
    delivery = delivery or Delivery()
    least = min(delivery.backoff_seconds, _MAX_BACKOFF)
    return least, least if delivery.linear else _MAX_BACKOFF


def _prefix(obj: Object) -> str:
    return _PREFIXES.get(obj.KIND.plural, OUR_PREFIX + obj.KIND.plural)


def _owner(obj: Object) -> Owner:
    return Owner(obj.KIND.plural, *obj.key, obj.metadata.uid)


def _dead_letters(prefix: str, owner: Owner, note: str = "", **labels: str) -> QueueSpec:
    conditions = (DEAD_LETTERS_READY, DEAD_LETTERS_READY)
    labels["resource"] = "dead_letters"
    return QueueSpec(prefix, owner, "dead letters", note, conditions, labels)
