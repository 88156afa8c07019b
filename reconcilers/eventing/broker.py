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
    Lease,
    Reference,
    Stalled,
    read_replica,
)
from reconcilers.eventing import classes
from reconcilers.eventing.admission import BROKER_ADMISSION
from reconcilers.eventing.annotations import history_of
from reconcilers.eventing.deadletters.census import DEAD_LETTERS_CLEARED, dead_letter_census
from reconcilers.eventing.deadletters.service import dead_letter_service
from reconcilers.eventing.destinations import (
    NOT_KEPT,
    RESOLVING_READS,
    RESOLVING_WRITES,
    missing_topic,
    provide_dead_letters,
    reference_to,
    resolve_dead_letter,
)
from reconcilers.eventing.history.service import event_service
from reconcilers.eventing.next_steps import NEXT_STEPS
from reconcilers.eventing.policies.controller import (
    POLICIES_READY,
    POLICY_READS,
    policy_references,
    report_policies,
)
from reconcilers.eventing.queues import specs
from reconcilers.eventing.queues.admin import PERMISSIONS
from reconcilers.eventing.queues.provisioner import provisioner
from reconcilers.eventing.queues.retention import (
    RETENTION_READS,
    may_take_over,
    provide,
    release,
    retention_of,
)
from reconcilers.eventing.queues.specs import QueueSpec, Retention
from reconcilers.eventing.reports.backlogs import backlogs
from reconcilers.eventing.reports.delivery_health import (
    ACCEPTING,
    DATA_PLANE_LEASES,
    DATA_PLANE_READS,
    delivery_health,
)
from reconcilers.eventing.routing import ROUTING_READS, ROUTING_WRITES, routing, stored
from reconcilers.eventing.settings import POLICY, SETTINGS, broker_address
from reconcilers.eventing.types import (
    BROKER_CLASS,
    BROKER_CLASS_ANNOTATION,
    BROKER_FINALIZER,
    DEAD_LETTERS_READY,
    Broker,
    address_fields,
    audience_of,
)

_DATA_PLANE_ROLES = ("ingress", "fanout", "retry")
_CONDITIONS = (
    "TopicReady",
    "SubscriptionReady",
    "DeadLetterSinkResolved",
    "TargetsConfigReady",
    "Addressable",
)
_HEALTH_CONDITIONS = (POLICIES_READY, ACCEPTING, DEAD_LETTERS_READY, DEAD_LETTERS_CLEARED)
# These stay out of Ready, or else a restart of the data plane would rewrite every Trigger.
_ADVISORY_CONDITIONS = ("BrokerCellReady", *_HEALTH_CONDITIONS)
_OUR_CONDITIONS = (READY, *_CONDITIONS, *_ADVISORY_CONDITIONS)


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
    queue = await provide(ctx, await _inlet_queue(ctx, broker, retention), retention, config.queue(broker))
    routed = config.dead_letter_queue(broker.key)
    dead_letters = await provide_dead_letters(ctx, specs.dead_letter_queue(broker), retention, routed)
    ctx.use(dead_letter_census).report(ctx, dead_letters, "")
    sink = await resolve_dead_letter(
        ctx, broker.spec.delivery.dead_letter_sink if broker.spec.delivery else None
    )
    if trouble := await missing_topic(ctx, sink):
        ctx.mark(DEAD_LETTERS_READY, "False", *trouble)
    ctx.use(delivery_health).report(ctx, ACCEPTING)
    async with ctx.step("TargetsConfigReady", keep_going=True):
        await stored(ctx, config.put_broker(broker, queue, dead_letters, retention.namespace_uid))
    async with ctx.step("Addressable"):
        ctx.set_status(**address_fields(broker_address(ctx.settings, broker.key), audience_of(broker.key)))
    await report_policies(ctx, broker)
    async with ctx.step("BrokerCellReady"):
        await _check_data_plane(ctx)


async def finalize(ctx: Context, broker: Broker) -> None:
    retention = await retention_of(ctx, broker, fresh=True)
    await stored(ctx, ctx.use(routing).remove_broker(broker))
    for spec in (specs.dead_letter_queue(broker), await _inlet_queue(ctx, broker, retention)):
        await release(ctx, spec, retention)
    for health in (ctx.use(delivery_health), ctx.use(dead_letter_census)):
        health.forget(broker.metadata.uid)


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


def _serving(lease: Lease) -> tuple[str, ...]:
    replica = read_replica(lease)
    return replica.report.serving if replica and not replica.stale else ()


async def _check_data_plane(ctx: Context) -> None:
    leases = await ctx.list(Lease, ctx.settings.namespace, labels=DATA_PLANE_LEASES, view=_serving)
    alive = [replica for replica in map(read_replica, leases) if replica and not replica.stale]
    if alive:
        # A replica that is killed sends no word: its Lease just runs out.
        ctx.requeue_after(min(replica.seconds_left for replica in alive) + 0.5)
    served = {role for replica in alive for role in replica.report.serving}
    if missing := [role for role in _DATA_PLANE_ROLES if role not in served]:
        raise Stalled("DataPlaneNotServing", f"No data-plane replica serves: {', '.join(missing)}")


def _not_claimed(broker: Broker) -> tuple[str, str] | None:
    message = f"Its class is {broker.class_name!r}, and no controller serves it."
    return None if broker.ours else ("OtherBrokerClass", message)


def refers_to(broker: Broker) -> list[Reference]:
    sink = broker.spec.delivery.dead_letter_sink if broker.spec.delivery else None
    return reference_to(sink, broker.metadata.namespace, "DeadLetterSinkResolved") + policy_references(broker)


BROKER = Descriptor(
    name="broker-controller",
    aliases=("broker",),
    summary="Gives each Broker of ours its Pub/Sub queue, its address and its routing entry.",
    kind=Broker,
    open_to_tenants=True,
    claim=claim,
    reconcile=reconcile,
    finalize=finalize,
    finalizer=BROKER_FINALIZER,
    finalize_vanished=True,
    conditions=_CONDITIONS,
    advisory_conditions=_ADVISORY_CONDITIONS,
    health_conditions=_HEALTH_CONDITIONS,
    cloud_provider=True,
    needs_project=True,
    cloud_permissions=PERMISSIONS,
    reads=(
        *ROUTING_READS,
        *RETENTION_READS,
        *RESOLVING_READS,
        *POLICY_READS,
        *classes.CLASS_READS,
        *DATA_PLANE_READS,
    ),
    reads_any=True,
    writes=(*ROUTING_WRITES, *RESOLVING_WRITES),
    shared=(
        provisioner,
        routing,
        delivery_health,
        backlogs,
        dead_letter_census,
        dead_letter_service,
        event_service,
    ),
    sections=(POLICY,),
    settings=SETTINGS,
    admission=BROKER_ADMISSION,
    workers=8,
    refers_to=refers_to,
    not_claimed=_not_claimed,
    cloud_resources=_cloud_resources,
    next_steps=NEXT_STEPS,
)
