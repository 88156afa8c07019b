"""Brokers and Triggers, `eventing.knative.dev/v1`. A spec field that is not listed here is refused by name."""

from pathlib import Path
from typing import ClassVar, Literal

import msgspec

from reconcilers.api import Address, Destination, Key, Kind, Object, ObjectReference, Status, Value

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

# Who may send to a Broker that no EventPolicy applies to.
Mode = Literal["allow-same-namespace", "deny-all", "allow-all"]
DEFAULT_MODE: Mode = "allow-same-namespace"


def audience_of(broker: Key) -> str:
    return f"eventing.knative.dev/broker/{broker.namespace}/{broker.name}".lower()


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
