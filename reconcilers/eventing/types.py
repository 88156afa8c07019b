"""Brokers, Triggers and Channels. A spec field that is not listed here is refused by name."""

import uuid
from functools import lru_cache
from pathlib import Path
from typing import ClassVar, Literal

import msgspec

from reconcilers.api import Address, Condition, Destination, Key, Kind, Object, ObjectReference, Status, Value

BROKER_CLASS_ANNOTATION = "eventing.knative.dev/broker.class"
BROKER_CLASS = "googlecloud"
# In `status.annotations` of a Broker of another class that we serve. The value is the class.
SERVED_CLASS_NOTE = "pilothouse.dev/served-class"
BROKER_LABEL = "eventing.knative.dev/broker"
BROKER_FINALIZER = "brokers.eventing.knative.dev"
TRIGGER_FINALIZER = "googlecloud"
DEPENDENCY_ANNOTATION = "knative.dev/dependency"
MAX_IN_FLIGHT_ANNOTATION = "pilothouse.dev/max-in-flight"
LARGEST_SPEC = 64 * 1024
DEAD_LETTERS_READY = "DeadLettersReady"
# The ServiceAccount as which the Triggers and sources of a namespace send.
SENDER_ACCOUNT = "pilothouse-sender"

# Who may send to an inlet that no EventPolicy applies to.
Mode = Literal["allow-same-namespace", "deny-all", "allow-all"]
DEFAULT_MODE: Mode = "allow-same-namespace"


SERVICE_ACCOUNT = Kind("", "v1", "ServiceAccount", "serviceaccounts")
# They tell the cluster's own address ranges.
NODE = Kind("", "v1", "Node", "nodes", namespaced=False)
SERVICE_CIDR = Kind("networking.k8s.io", "v1", "ServiceCIDR", "servicecidrs", namespaced=False)


def _kind(name: str, plural: str) -> Kind:
    crd = Path(__file__).parent / "crds" / f"{plural}.yaml"
    return Kind(
        "eventing.knative.dev",
        "v1",
        name,
        plural,
        crd=crd,
        condition_fields=("severity",),
        largest_spec=LARGEST_SPEC,
    )


class DeliverySpec(Value, frozen=True, forbid_unknown_fields=True):
    retry: int | None = None
    backoff_policy: str = ""
    backoff_delay: str = ""
    timeout: str = ""
    retry_after_max: str = ""
    dead_letter_sink: Destination | None = None
    format: str = ""


class Filter(Value, frozen=True, forbid_unknown_fields=True):
    """One entry of `spec.filters`. A valid one sets one field, or none and is then skipped."""

    exact: dict[str, str] = {}
    prefix: dict[str, str] = {}
    suffix: dict[str, str] = {}
    all: tuple["Filter", ...] = ()
    any: tuple["Filter", ...] = ()
    not_: "Filter | None" = msgspec.field(default=None, name="not")
    cesql: str = ""


class AttributeFilter(Value, frozen=True, forbid_unknown_fields=True):
    attributes: dict[str, str] = {}


class BrokerSpec(Value, frozen=True, forbid_unknown_fields=True):
    # Knative's own webhook fills this in for Brokers of every class. Ours has nothing to read from it.
    config: ObjectReference | None = None
    delivery: DeliverySpec | None = None


class PolicyName(Value, frozen=True):
    api_version: str = ""
    name: str = ""


class NamedAddress(Address, frozen=True):
    """An entry of `status.addresses`. Knative names each after its scheme."""

    name: str = ""


def address_fields(url: str, audience: str) -> dict[str, object]:
    """The fields of an inlet's status that say where it takes events."""
    named = NamedAddress(url, audience=audience, name=url.partition(":")[0])
    return {"address": Address(url, audience=audience), "addresses": (named,)}


class BrokerStatus(Status, frozen=True):
    policies: tuple[PolicyName, ...] = ()
    address: Address | None = None
    addresses: tuple[NamedAddress, ...] = ()
    dead_letter_sink_uri: str = ""
    annotations: dict[str, str] = {}


class Broker(Object, frozen=True):
    KIND: ClassVar[Kind] = _kind("Broker", "brokers")

    spec: BrokerSpec = BrokerSpec()
    status: BrokerStatus = BrokerStatus()

    @property
    def class_name(self) -> str:
        return self.metadata.annotations.get(BROKER_CLASS_ANNOTATION) or BROKER_CLASS

    @property
    def ours(self) -> bool:
        """It has our class or none, or `classes.py` has taken it."""
        return self.class_name in (BROKER_CLASS, self.status.annotations.get(SERVED_CLASS_NOTE))

    @property
    def live(self) -> bool:
        """Ours, and not being deleted."""
        return self.ours and not self.deleting


class TriggerSpec(Value, frozen=True, forbid_unknown_fields=True):
    broker: str = ""
    filter: AttributeFilter | None = None
    filters: tuple[Filter, ...] = ()
    subscriber: Destination | None = None
    delivery: DeliverySpec | None = None


class Auth(Value, frozen=True):
    """Whom an object's deliveries come from."""

    service_account_name: str = ""


class Endpoint(Address, frozen=True):
    """A destination, resolved and allowed."""

    # What deliveries to it may dial beside public addresses.
    networks: tuple[str, ...] = ()


class TriggerStatus(Status, frozen=True):
    auth: Auth | None = None
    subscriber_uri: str = ""
    dead_letter_sink_uri: str = ""
    annotations: dict[str, str] = {}


class Trigger(Object, frozen=True):
    KIND: ClassVar[Kind] = _kind("Trigger", "triggers")

    spec: TriggerSpec = TriggerSpec()
    status: TriggerStatus = TriggerStatus()


def broker_of(trigger: Trigger) -> Key:
    """Also the index by which a Broker's Triggers are found."""
    return Key(trigger.metadata.namespace, trigger.spec.broker)


class Subscriber(Value, frozen=True):
    """An entry of a Channel's `spec.subscribers`. Knative's controller writes one for each Subscription."""

    uid: str = ""
    generation: int = 0
    name: str = ""
    subscriber_uri: str = ""
    subscriber_ca_certs: str = msgspec.field(default="", name="subscriberCACerts")
    subscriber_audience: str = ""
    reply_uri: str = ""
    reply_ca_certs: str = msgspec.field(default="", name="replyCACerts")
    reply_audience: str = ""
    delivery: DeliverySpec | None = None
    auth: Auth | None = None

    @property
    def subscriber(self) -> Destination | None:
        to = Destination(None, self.subscriber_uri, self.subscriber_ca_certs, self.subscriber_audience)
        return to if to.uri else None

    @property
    def reply(self) -> Destination | None:
        to = Destination(None, self.reply_uri, self.reply_ca_certs, self.reply_audience)
        return to if to.uri else None


class ChannelSpec(Value, frozen=True, forbid_unknown_fields=True):
    subscribers: tuple[Subscriber, ...] = ()
    delivery: DeliverySpec | None = None
    # Early releases of knative-gcp read these. Its CRD now drops them, and they have no effect here.
    project: str = ""
    service_account_name: str = ""
    secret: dict[str, str | bool] = {}


class SubscriberStatus(Value, frozen=True):
    uid: str = ""
    observed_generation: int = 0
    ready: str = ""
    message: str = ""
    # Only those that are not True.
    conditions: tuple[Condition, ...] = ()


class ChannelStatus(Status, frozen=True):
    """knative-gcp's CRD has room only for the first four, and there only for an address's `url`."""

    address: Address | None = None
    subscribers: tuple[SubscriberStatus, ...] = ()
    project_id: str = ""
    topic_id: str = ""
    addresses: tuple[NamedAddress, ...] = ()
    policies: tuple[PolicyName, ...] = ()
    auth: Auth | None = None
    dead_letter_sink_uri: str = ""
    dead_letter_sink_ca_certs: str = msgspec.field(default="", name="deadLetterSinkCACerts")
    dead_letter_sink_audience: str = ""


class Channel(Object, frozen=True):
    KIND: ClassVar[Kind] = Kind(
        "messaging.cloud.google.com",
        "v1beta1",
        "Channel",
        "channels",
        crd=Path(__file__).parent / "crds" / "channels.yaml",
        condition_fields=("severity",),
        largest_spec=4 * LARGEST_SPEC,
    )

    spec: ChannelSpec = ChannelSpec()
    status: ChannelStatus = ChannelStatus()

    @property
    def live(self) -> bool:
        return not self.deleting


Inlet = Broker | Channel
INLET_KINDS: dict[str, type[Inlet]] = {"Broker": Broker, "Channel": Channel}
# Stands for the kind of a Channel's subscriber, which is no object.
SUBSCRIBER = "Subscriber"


def subscriber_id(channel_uid: str, uid: str) -> str:
    """What stands for a subscriber where objects have their uid. Its own is a tenant's text, and may be anyone's."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"{channel_uid}/{uid}"))


def inlet_name(kind: str, name: str) -> str:
    """Tells the inlets of a namespace apart in reports, metrics and routes: `orders`, or `Channel:orders`."""
    return name if kind == "Broker" else f"{kind}:{name}"


def split_inlet_name(inlet: str) -> tuple[str, str]:
    kind, _, name = inlet.rpartition(":")
    return kind or "Broker", name


def inlet_key(namespace: str, inlet: str) -> str:
    """Its key in the targets-config, and the path of its address: `shop/orders`, or `channel/shop/orders`."""
    kind, name = split_inlet_name(inlet)
    return f"{namespace}/{name}" if kind == "Broker" else f"{kind.lower()}/{namespace}/{name}"


@lru_cache(maxsize=4096)  # ingress asks for each event
def split_inlet_key(key: str) -> tuple[str, str, str]:
    """The kind, namespace and name. A namespace may be called `channel`, so only the number of parts tells."""
    rest, _, name = key.rpartition("/")
    kind, _, namespace = rest.rpartition("/")
    return "Channel" if kind else "Broker", namespace, name


def key_of(inlet: Inlet) -> str:
    return inlet_key(inlet.metadata.namespace, inlet_name(inlet.KIND.name, inlet.metadata.name))


def audience_of(key: str) -> str:
    kind, namespace, name = split_inlet_key(key)
    return f"{INLET_KINDS[kind].KIND.group}/{kind}/{namespace}/{name}".lower()
