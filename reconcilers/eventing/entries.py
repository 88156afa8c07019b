"""Pure: a Broker or a Trigger as its entry in the targets-config."""

from datetime import datetime

from reconcilers.api import Address, Settings
from reconcilers.eventing.annotations import is_paused, keeps_dead_letters, max_in_flight, max_per_second
from reconcilers.eventing.queues.specs import own_queue_id
from reconcilers.eventing.settings import broker_address
from reconcilers.eventing.targets.model import BrokerEntry, Delivery, Queue, Target
from reconcilers.eventing.types import Broker, Trigger


def entry_for(broker: Broker, settings: Settings, queue: Queue, dead_letters: Queue) -> BrokerEntry:
    inherited = queue.topic != own_queue_id(broker)
    return BrokerEntry(
        id=broker.metadata.uid,
        name=broker.metadata.name,
        namespace=broker.metadata.namespace,
        address=broker_address(settings, broker.key),
        decouple_queue=queue,
        ready=queue.ready,
        dead_letter_queue=dead_letters,
        inherited_at=int(datetime.fromisoformat(broker.metadata.creation_timestamp).timestamp())
        if inherited
        else 0,
    )


def target_for(
    trigger: Trigger,
    broker: Broker,
    settings: Settings,
    queue: Queue,
    subscriber: Address | None = None,
    delivery: Delivery | None = None,
    *,
    retain: bool = False,
) -> Target:
    """Without a `subscriber` the target is not ready, and the data plane parks its events."""
    spec = trigger.spec
    return Target(
        id=trigger.metadata.uid,
        name=trigger.metadata.name,
        namespace=trigger.metadata.namespace,
        broker=spec.broker,
        address=subscriber.url if subscriber else "",
        filter_attributes=spec.filter.attributes if spec.filter else {},
        retry_queue=queue,
        ready=queue.ready and subscriber is not None,
        reply_address=broker_address(settings, broker.key),
        filters=spec.filters,
        delivery=delivery or Delivery(),
        ca_certs=subscriber.ca_certs if subscriber else "",
        max_in_flight=max_in_flight(trigger),
        paused=is_paused(trigger),
        max_per_second=max_per_second(trigger),
        drop_dead_letters=not keeps_dead_letters(settings, broker, trigger),
        retain=retain,
    )


def queue_entry(id: str, ready: bool) -> Queue:
    return Queue(id, id, ready)
