"""Pure: the topic and subscription that a Broker or a Trigger asks for, named as knative-gcp names them."""

import hashlib
import re

from reconcilers.api import CloudResource, Object, Value
from reconcilers.eventing.targets.model import Delivery
from reconcilers.eventing.types import BROKER_CLASS, Broker, Trigger

OUR_PREFIX = "cre-"
PREFIXES = {"brokers": "cre-bkr", "triggers": "cre-tgr", "dead_letters": "cre-dlq"}
# In `status.annotations`: the queue that the object took over from an earlier object of its name.
INHERITED_QUEUE = "pilothouse.dev/queue"

# Labels of a queue that can outlive its object, or has done so.
RETAIN, RETAINED_UNTIL, OWNER, NAME_HASH = "retain", "retained_until", "owner", "name_hash"
OUR_LABELS = (
    "resource",
    "namespace",
    "name",
    "cluster",
    "broker_class",
    RETAIN,
    RETAINED_UNTIL,
    OWNER,
    NAME_HASH,
)
RETAINED_SECONDS = 7 * 24 * 3600

_LONGEST_ID = 255
_LONGEST_BACKOFF = 600.0
_NOT_IN_A_LABEL = re.compile(r"[^a-z0-9_-]")


class QueueSpec(Value, frozen=True):
    # Of the topic and of its subscription alike.
    id: str
    # `cluster` is added to these.
    labels: dict[str, str]
    # The subscription's least and greatest delay before a redelivery, in seconds.
    backoff: tuple[float, float] | None = None


def own_queue_id(owner: Broker | Trigger) -> str:
    """The ID of a queue that is made for this very object."""
    return id_for(PREFIXES[owner.KIND.plural], owner)


def id_for(prefix: str, owner: Object) -> str:
    namespace, name = owner.key
    suffix = f"_{owner.metadata.uid}"
    return f"{prefix}_{namespace}_{name}"[: _LONGEST_ID - len(suffix)] + suffix


def queue_id(owner: Broker | Trigger) -> str:
    """The ID that the object's status reports. Whoever may write the status can name no other name's queue."""
    inherited, own = owner.status.annotations.get(INHERITED_QUEUE), own_queue_id(owner)
    return inherited if inherited and stem(inherited) == stem(own) else own


def dead_letter_queue_id(broker_queue_id: str) -> str:
    return PREFIXES["dead_letters"] + broker_queue_id.removeprefix(PREFIXES["brokers"])


def stem(id: str) -> str:
    """The ID without its uid, which all objects of one kind, namespace and name share."""
    return id.rpartition("_")[0]


def namespace_in(id: str) -> str:
    """No namespace holds an underscore, and an ID is never cut this early."""
    return id.partition("_")[2].partition("_")[0]


def owner_uid(id: str, labels: dict[str, str]) -> str:
    """The uid of the object that last used the queue."""
    return labels.get(OWNER) or id.rpartition("_")[2]


def name_hash(name: str) -> str:
    """Tells long names apart, which are cut both in IDs and in labels."""
    return hashlib.sha256(name.encode()).hexdigest()[:32]


def decoupling_queue(broker: Broker, id: str, retain: bool) -> QueueSpec:
    return QueueSpec(id, {**labels_for(broker, id, retain), "broker_class": BROKER_CLASS})


def dead_letter_queue(decoupling: QueueSpec) -> QueueSpec:
    return QueueSpec(dead_letter_queue_id(decoupling.id), {**decoupling.labels, "resource": "dead_letters"})


def retry_queue(trigger: Trigger, id: str, retain: bool, delivery: Delivery) -> QueueSpec:
    least = min(delivery.backoff_seconds, _LONGEST_BACKOFF)
    return QueueSpec(
        id, labels_for(trigger, id, retain), (least, least if delivery.linear else _LONGEST_BACKOFF)
    )


def naming_labels(owner: Object) -> dict[str, str]:
    namespace, name = (_NOT_IN_A_LABEL.sub("-", part)[:63] for part in owner.key)
    return {"resource": owner.KIND.plural, "namespace": namespace, "name": name}


def labels_for(owner: Broker | Trigger, id: str, retain: bool) -> dict[str, str]:
    labels = naming_labels(owner)
    if retain or id != own_queue_id(owner):
        labels |= {OWNER: owner.metadata.uid, NAME_HASH: name_hash(owner.metadata.name)}
    return {**labels, RETAIN: "true"} if retain else labels


def cloud_resources(*ids: str) -> list[CloudResource]:
    return [
        CloudResource("Pub/Sub", kind, f"projects/{{project}}/{kind.lower()}s/{id}")
        for id in ids
        for kind in ("Topic", "Subscription")
    ]
