"""The targets-config as typed values, which are its protobuf schema too.

The number beside a field is its protobuf field number. In `TargetsConfig`, `BrokerEntry`, `Target` and `Queue`, those
below 100 are knative-gcp's, whose enum of states is our `ready`. A number is never used again for something else.
"""

from typing import Annotated

from reconcilers.api import Value
from reconcilers.eventing.types import Filter, inlet_key, inlet_name, split_inlet_key

# knative-gcp's types of inlet.
BROKER, CHANNEL = 1, 2


class Queue(Value, frozen=True):
    """Bare Pub/Sub IDs. It is ready once the topic and its subscription both exist."""

    topic: Annotated[str, 1] = ""
    subscription: Annotated[str, 2] = ""
    ready: Annotated[bool, 3] = False


class Delivery(Value, frozen=True):
    """The delivery spec in force for a target, resolved. A second number is that of a flag for "not None"."""

    # Attempts after the first. None goes on for 7 days.
    retry: Annotated[int | None, 1, 2] = None
    linear: Annotated[bool, 3] = False
    backoff_seconds: Annotated[float, 4] = 1.0
    # 0: the spec sets none.
    timeout_seconds: Annotated[float, 5] = 0.0
    # An http(s) URL, or pubsub://TOPIC.
    dead_letter_address: Annotated[str, 6] = ""
    dead_letter_ca_certs: Annotated[str, 7] = ""
    structured: Annotated[bool, 8] = False
    # The longest `Retry-After` to honour. None is the data plane's own cap, and 0 ignores the header.
    retry_after_max_seconds: Annotated[float | None, 9, 10] = None
    # As `audience` and `networks` of a target.
    dead_letter_audience: Annotated[str, 11] = ""
    dead_letter_networks: Annotated[tuple[str, ...], 12] = ()


class Target(Value, frozen=True):
    """Somewhere that events go: a Trigger, a Channel's subscriber or a source's sink.

    While it is not `ready`, they wait in its queue.
    """

    id: Annotated[str, 1]
    name: Annotated[str, 2]
    namespace: Annotated[str, 3]
    # The name of its inlet. Empty for a source's sink.
    broker: Annotated[str, 4]
    address: Annotated[str, 5] = ""
    filter_attributes: Annotated[dict[str, str], 6] = {}
    retry_queue: Annotated[Queue, 7] = Queue()
    ready: Annotated[bool, 8] = False
    # Without one, its replies are dropped.
    reply_address: Annotated[str, 10] = ""
    # Stored as JSON. If not empty, it overrides `filter_attributes`.
    filters: Annotated[tuple[Filter, ...], 100] = ()
    delivery: Annotated[Delivery, 101] = Delivery()
    ca_certs: Annotated[str, 102] = ""
    # For each replica. 0: the data plane's default.
    max_in_flight: Annotated[int, 103] = 0
    # Its events wait in its retry queue. It stays `ready`.
    paused: Annotated[bool, 104] = False
    # Over all replicas. 0 is no limit.
    max_per_second: Annotated[float, 105] = 0.0
    # Events that are given up are dropped, even if there is a queue for dead letters.
    drop_dead_letters: Annotated[bool, 106] = False
    # Its retry queue outlives it, so events go on being parked there for a while after it has left the config.
    retain: Annotated[bool, 107] = False
    # A Trigger that has yet to be restored. Its filters are unknown, so its queue gets every event, to match later.
    awaited: Annotated[bool, 108] = False
    # Changes when someone else has written to its retry queue, so that the replicas read it at once.
    refilled_at: Annotated[int, 109] = 0
    # If not empty, deliveries carry a token for it.
    audience: Annotated[str, 110] = ""
    # What deliveries may dial beside public addresses, as addresses or CIDRs.
    networks: Annotated[tuple[str, ...], 111] = ()
    # Events that have a key go through `order_queue`. Once it is off, that queue is still read.
    ordered: Annotated[bool, 112] = False
    order_queue: Annotated[Queue, 113] = Queue()
    # The handles of stuck events that a user has given up.
    give_up: Annotated[tuple[str, ...], 114] = ()
    inlet_type: Annotated[int, 9] = BROKER
    # For a subscriber, whose `name` is its uid: what people and its dead letters call it.
    display_name: Annotated[str, 115] = ""
    # A ServiceAccount that Knative gave it. Its namespace's own inlets take it for that as well.
    account: Annotated[str, 116] = ""
    # As `ca_certs`, `audience` and `networks`, for `reply_address`.
    reply_ca_certs: Annotated[str, 117] = ""
    reply_audience: Annotated[str, 118] = ""
    reply_networks: Annotated[tuple[str, ...], 119] = ()

    @property
    def in_order(self) -> bool:
        """Whether new events that have a key go to `order_queue`."""
        return self.ordered and self.order_queue.ready


class BrokerEntry(Value, frozen=True):
    """An inlet, with its targets by name."""

    id: Annotated[str, 1]
    name: Annotated[str, 2]
    namespace: Annotated[str, 3]
    address: Annotated[str, 4] = ""
    decouple_queue: Annotated[Queue, 5] = Queue()
    ready: Annotated[bool, 7] = False
    targets: Annotated[dict[str, Target], 6] = {}
    # With no topic, events that are given up are dropped. While it is not ready, they stay in their retry queues.
    dead_letter_queue: Annotated[Queue, 100] = Queue()
    # If it took over a kept queue: its creationTimestamp in Unix seconds. Older events then wait for its Triggers.
    inherited_at: Annotated[int, 101] = 0
    type: Annotated[int, 8] = BROKER

    @property
    def kind(self) -> str:
        return "Channel" if self.type == CHANNEL else "Broker"

    @property
    def inlet_name(self) -> str:
        return inlet_name(self.kind, self.name)

    @property
    def key(self) -> str:
        return inlet_key(self.namespace, self.inlet_name)


class SourceEntry(Value, frozen=True):
    """A source of any kind. 0.2.0 stored its sink under 5 and 6, and the kinds' configs have 8 to 99."""

    id: Annotated[str, 1]
    kind: Annotated[str, 2]
    name: Annotated[str, 3]
    namespace: Annotated[str, 4]
    sink: Annotated[Target, 100]
    # What all its events have: `type`, `source`, `datacontenttype` and the extensions.
    attributes: Annotated[dict[str, str], 7] = {}
    dead_letter_queue: Annotated[Queue, 101] = Queue()
    # What only its kind's adapter reads: a struct with numbered fields, through `protobuf.encode`.
    config: bytes = b""

    @property
    def key(self) -> str:
        return source_key(self.kind, self.namespace, self.name)


def source_key(kind: str, namespace: str, name: str) -> str:
    """No inlet's key has a colon."""
    return f"{kind}:{namespace}/{name}"


def split_key(key: str) -> tuple[str, str, str]:
    """The kind, namespace and name in the key of a source or an inlet."""
    kind, _, rest = key.rpartition(":")
    if not kind:
        return split_inlet_key(key)
    namespace, _, name = rest.partition("/")
    return kind, namespace, name


def is_source_key(key: str) -> bool:
    return ":" in key


class TargetsConfig(Value, frozen=True):
    # The inlets, by `inlet_key`.
    brokers: Annotated[dict[str, BrokerEntry], 1] = {}
    # The root ConfigMap's resourceVersion. Every change to the config changes it.
    version: str = ""
    # The bytes stored in each ConfigMap, by its name.
    sizes: dict[str, int] = {}
    # By `<kind>:<namespace>/<name>`.
    sources: Annotated[dict[str, SourceEntry], 100] = {}
