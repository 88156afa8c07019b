"""Pure: an inlet or a target as its entry in the targets-config."""

from datetime import datetime

from msgspec.structs import replace

from reconcilers.api import Object, Settings
from reconcilers.eventing.annotations import (
    given_up,
    is_ordered,
    is_paused,
    keeps_dead_letters,
    max_in_flight,
    max_per_second,
)
from reconcilers.eventing.queues.index import StoredQueue
from reconcilers.eventing.queues.specs import ORDER_READY, inlet_queue, name_in, order_queue, queue_id
from reconcilers.eventing.settings import broker_address
from reconcilers.eventing.targets.model import BROKER, CHANNEL, BrokerEntry, Delivery, Queue, Target
from reconcilers.eventing.types import Broker, Endpoint, Inlet, Trigger, key_of


def entry_for(inlet: Inlet, settings: Settings, queue: Queue, dead_letters: Queue) -> BrokerEntry:
    created = datetime.fromisoformat(inlet.metadata.creation_timestamp)
    return BrokerEntry(
        id=inlet.metadata.uid,
        name=inlet.metadata.name,
        namespace=inlet.metadata.namespace,
        type=BROKER if isinstance(inlet, Broker) else CHANNEL,
        address=broker_address(settings, key_of(inlet)),
        decouple_queue=queue,
        ready=queue.ready,
        dead_letter_queue=dead_letters,
        inherited_at=int(created.timestamp()) if queue.topic != inlet_queue(inlet).own_id else 0,
    )


def target_for(
    obj: Object, queue: Queue, address: Endpoint | None, delivery: Delivery, *, keep_dead_letters: bool
) -> Target:
    """What all targets have in common. Without an `address` it is not ready, and its events wait."""
    return Target(
        id=obj.metadata.uid,
        name=obj.metadata.name,
        namespace=obj.metadata.namespace,
        broker="",
        address=address.url if address else "",
        ca_certs=address.ca_certs if address else "",
        audience=address.audience if address else "",
        networks=address.networks if address else (),
        retry_queue=queue,
        ready=address is not None,
        delivery=delivery,
        max_in_flight=max_in_flight(obj),
        paused=is_paused(obj),
        max_per_second=max_per_second(obj),
        drop_dead_letters=not keep_dead_letters,
    )


def trigger_target(
    trigger: Trigger,
    broker: Broker,
    settings: Settings,
    queue: Queue,
    subscriber: Endpoint | None = None,
    delivery: Delivery | None = None,
    *,
    retain: bool = True,
) -> Target:
    spec, keep = trigger.spec, keeps_dead_letters(settings, broker, trigger)
    return replace(
        target_for(trigger, queue, subscriber, delivery or Delivery(), keep_dead_letters=keep),
        broker=spec.broker,
        ready=queue.ready and subscriber is not None,
        filter_attributes=spec.filter.attributes if spec.filter else {},
        filters=spec.filters,
        reply_address=broker_address(settings, broker.key),
        retain=retain,
        ordered=is_ordered(trigger),
        give_up=given_up(trigger),
    )


def reported_target(trigger: Trigger, broker: Broker, settings: Settings) -> Target:
    """On the queues that its status names, and with no address. For a Trigger whose retry queue exists."""
    id = queue_id(trigger)
    target = trigger_target(trigger, broker, settings, Queue(id, id, True))
    if not trigger.status.is_true(ORDER_READY):
        return target
    ordered = order_queue(trigger).reported_by(trigger)
    return replace(target, order_queue=Queue(ordered, ordered, True))


def awaited_target(broker: Broker, queue: StoredQueue) -> Target:
    """For a Trigger of which only the queue is left."""
    namespace, name = broker.key
    routed = Queue(queue.id, queue.id, True)
    return Target(
        queue.owner, name_in(queue.id), namespace, name, retry_queue=routed, retain=True, awaited=True
    )
