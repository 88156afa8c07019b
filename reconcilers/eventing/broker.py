"""broker-controller: a Broker's queue and dead letters, its entry in the targets-config, and its address."""

import time
from contextlib import suppress

from reconcilers.api import (
    READY,
    Claim,
    CloudResource,
    Context,
    Descriptor,
    Failed,
)
from reconcilers.eventing import classes, inlets
from reconcilers.eventing.admission import BROKER_ADMISSION
from reconcilers.eventing.annotations import history_of
from reconcilers.eventing.destinations import NOT_KEPT
from reconcilers.eventing.next_steps import NEXT_STEPS
from reconcilers.eventing.queues import specs
from reconcilers.eventing.queues.provisioner import provisioner
from reconcilers.eventing.queues.retention import may_take_over, retention_of
from reconcilers.eventing.queues.specs import QueueSpec, Retention
from reconcilers.eventing.routing import routing, stored
from reconcilers.eventing.types import (
    BROKER_CLASS,
    BROKER_CLASS_ANNOTATION,
    BROKER_FINALIZER,
    DEAD_LETTERS_READY,
    Broker,
)

_OUR_CONDITIONS = (READY, *inlets.CONDITIONS, *inlets.ADVISORY_CONDITIONS)


async def claim(ctx: Context, broker: Broker) -> Claim:
    # Other classes use the same finalizer name, so holding it says nothing.
    if not broker.ours:
        if not await classes.should_take(ctx, broker):
            return Claim.IGNORE
        await classes.take(ctx, broker)
    elif broker.class_name != BROKER_CLASS and await classes.own_controller_runs(
        ctx, broker, _OUR_CONDITIONS
    ):
        ctx.event(
            "HandedOver", f"The controller of the class {broker.class_name} runs, and now serves this Broker"
        )
        if BROKER_FINALIZER in broker.metadata.finalizers:
            return Claim.RELEASE
        await classes.give_up(ctx, broker)
        return Claim.IGNORE
    return Claim.MANAGE


async def reconcile(ctx: Context, broker: Broker) -> None:
    # If Knative's webhook is installed later, it refuses every change to a Broker that has no class.
    await ctx.annotate({BROKER_CLASS_ANNOTATION: broker.class_name})
    config, retention = ctx.use(routing), await retention_of(ctx, broker)
    spec = await _inlet_queue(ctx, broker, retention)
    queue, dead_letters = await inlets.provide_queues(ctx, broker, spec, retention)
    await inlets.resolve_default_sink(ctx, broker)
    async with ctx.step("TargetsConfigReady", keep_going=True):
        await stored(ctx, config.put_broker(broker, queue, dead_letters, retention.namespace_uid))
    await inlets.announce(ctx, broker)


async def finalize(ctx: Context, broker: Broker) -> None:
    retention = await retention_of(ctx, broker, fresh=True)
    await stored(ctx, ctx.use(routing).remove_inlet(broker))
    await inlets.release_queues(ctx, broker, await _inlet_queue(ctx, broker, retention), retention)


async def _inlet_queue(ctx: Context, broker: Broker, retention: Retention) -> QueueSpec:
    """A history goes on from where that of its queue began, also if the queue is taken over."""
    provision, stored_label = ctx.use(provisioner), ""
    # If there is no list, `provide` says so.
    with suppress(Failed):
        await provision.wait_listed(ctx)
    for each in provision.index.named_like(specs.inlet_queue(broker))[:1]:
        if each.owner == broker.metadata.uid or may_take_over(each, each.cluster, retention.namespace_uid):
            stored_label = each.history
    return specs.inlet_queue(broker, specs.history_label(history_of(broker), stored_label, time.time()))


def _cloud_resources(broker: Broker) -> list[CloudResource]:
    id, kept = specs.queue_id(broker), broker.status.condition(DEAD_LETTERS_READY)
    ids = [id, specs.dead_letter_queue_id(broker)] if kept and kept.reason != NOT_KEPT else [id]
    return specs.cloud_resources(*ids) if broker.ours else []


def _not_claimed(broker: Broker) -> tuple[str, str] | None:
    message = f"Its class is {broker.class_name!r}, and no controller serves it."
    return None if broker.ours else ("OtherBrokerClass", message)


BROKER = Descriptor(
    name="broker-controller",
    aliases=("broker",),
    summary="Gives each Broker of ours its Pub/Sub queue, its address and its routing entry.",
    kind=Broker,
    claim=claim,
    reconcile=reconcile,
    finalize=finalize,
    finalizer=BROKER_FINALIZER,
    admission=BROKER_ADMISSION,
    not_claimed=_not_claimed,
    cloud_resources=_cloud_resources,
    next_steps=NEXT_STEPS,
    **inlets.inlet_fields(reads=classes.CLASS_READS),
)
