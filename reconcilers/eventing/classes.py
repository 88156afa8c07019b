"""Which Brokers of other classes we serve: those whose class the ControlPlane lists, unless their own controller runs.

Taking a Broker leaves a note in its status, which no tenant can write. So `Broker.ours` needs only the object, and
a Broker stays ours if the list is lost.
"""

from collections.abc import Collection

from reconcilers.api import Context, Deployment, Key, Reader
from reconcilers.eventing.settings import POLICY
from reconcilers.eventing.sources.stand_down import reads_of, running
from reconcilers.eventing.types import SERVED_CLASS_NOTE, Broker

_CONTROLLERS = {
    "MTChannelBasedBroker": Key("knative-eventing", "mt-broker-controller"),
    "Kafka": Key("knative-eventing", "kafka-controller"),
    "KafkaNamespaced": Key("knative-eventing", "kafka-controller"),
    "RabbitMQBroker": Key("knative-eventing", "rabbitmq-broker-controller"),
}
CLASS_READS = (reads_of(list(_CONTROLLERS.values())),)


async def should_take(reader: Reader, broker: Broker) -> bool:
    """For a Broker that is not ours yet."""
    policy = await reader.section(POLICY)
    listed = policy is not None and broker.class_name in policy.broker_classes
    return listed and not broker.deleting and not await own_controller_runs(reader, broker)


async def own_controller_runs(reader: Reader, broker: Broker, our_conditions: Collection[str] = ()) -> bool:
    """A controller whose Deployment we do not know is taken to run if it has reported on the Broker."""
    if key := _CONTROLLERS.get(broker.class_name):
        return running(await reader.get(Deployment, key.name, key.namespace, view=running))
    return any(each.type not in our_conditions for each in broker.status.conditions)


async def take(ctx: Context, broker: Broker) -> None:
    # What a stopped controller left says nothing about the Broker now.
    ctx.set_status(
        conditions=(), address=None, addresses=(), annotations={SERVED_CLASS_NOTE: broker.class_name}
    )
    await ctx.save_status()


async def give_up(ctx: Context, broker: Broker) -> None:
    """For a Broker that never got our finalizer. Otherwise the note goes with the rest of our status."""
    notes = {name: each for name, each in broker.status.annotations.items() if name != SERVED_CLASS_NOTE}
    ctx.set_status(annotations=notes)
    await ctx.save_status()
