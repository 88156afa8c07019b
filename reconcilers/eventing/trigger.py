"""trigger-controller: a Trigger's retry queue, its subscriber, and its target in the targets-config."""

from msgspec.structs import replace

from reconcilers.api import (
    NOT_CHECKED,
    READY,
    Addressable,
    Claim,
    Condition,
    ConditionStatus,
    ConfigMap,
    Context,
    Descriptor,
    KindUnavailable,
    Reference,
    Review,
    Stalled,
    Superseded,
)
from reconcilers.eventing.admission import TRIGGER_ADMISSION, dependency_of, validate_broker
from reconcilers.eventing.annotations import (
    DEAD_LETTERS,
    DELETION_POLICY,
    DELIVERY_SWITCH,
    is_ordered,
    retains,
)
from reconcilers.eventing.classes import CLASS_READS, should_take
from reconcilers.eventing.deadletters.census import DEAD_LETTERS_CLEARED, dead_letter_census
from reconcilers.eventing.destinations import (
    RESOLVING_READS,
    RESOLVING_WRITES,
    reference_to,
    report_delivery,
    resolve_dead_letter,
    resolve_target,
)
from reconcilers.eventing.entries import trigger_target
from reconcilers.eventing.next_steps import NEXT_STEPS
from reconcilers.eventing.queues.admin import PERMISSIONS
from reconcilers.eventing.queues.provisioner import provisioner
from reconcilers.eventing.queues.retention import RETENTION_READS, provide, release, retention_of
from reconcilers.eventing.queues.specs import (
    ORDER_READY,
    Policy,
    Retention,
    cloud_resources,
    dead_letter_queue_id,
    inlet_queue,
    order_queue,
    queue_id,
    retry_queue,
)
from reconcilers.eventing.reports.delivery_health import DATA_PLANE_READS, DELIVERING, delivery_health
from reconcilers.eventing.routing import ROUTING_READS, ROUTING_WRITES, routing, stored
from reconcilers.eventing.settings import POLICY, SETTINGS
from reconcilers.eventing.targets.delivery import delivery_for
from reconcilers.eventing.targets.layout import ROOT
from reconcilers.eventing.targets.model import Queue, Target
from reconcilers.eventing.types import DEAD_LETTERS_READY, TRIGGER_FINALIZER, Broker, Trigger

_CONDITIONS = (
    "BrokerReady",
    "TopicReady",
    "SubscriptionReady",
    "SubscriberResolved",
    "DeadLetterSinkResolved",
    "DependencyReady",
    "TargetsConfigReady",
)


def _what_triggers_see(broker: Broker) -> object:
    # Not the message: Google's may differ on each retry, and every Trigger would be written each time.
    ready = broker.status.condition(READY)
    policies = [broker.metadata.annotations.get(name) for name in (DEAD_LETTERS, DELETION_POLICY)]
    return (
        broker.live,
        broker.ours,
        broker.spec,
        broker.faults,
        policies,
        ready and (ready.status, ready.reason),
        broker.status.is_true(DEAD_LETTERS_READY) and dead_letter_queue_id(broker),
    )


async def claim(ctx: Context, trigger: Trigger) -> Claim:
    broker = await ctx.get(Broker, trigger.spec.broker, view=_what_triggers_see)
    held = TRIGGER_FINALIZER in trigger.metadata.finalizers
    if trigger.deleting or (broker is not None and broker.live):
        return Claim.MANAGE
    if not held and (broker is not None or trigger.status.conditions):
        return Claim.IGNORE
    if broker is not None and not broker.ours and await should_take(ctx, broker):
        # Both have come back from a backup, and the Broker's pass is about to take it.
        return Claim.IGNORE
    # Ask the API server: tearing down destroys events, and a write to another class's Trigger starts a fight.
    confirmed = await ctx.fetch(Broker, trigger.spec.broker)
    if confirmed is not None and (confirmed.live or not held):
        raise Superseded
    if confirmed is None or confirmed.ours:
        _mark_orphaned(ctx, trigger, held)
    return Claim.RELEASE if held else Claim.IGNORE


def _mark_orphaned(ctx: Context, trigger: Trigger, held: bool) -> None:
    if held:
        for type in (*_CONDITIONS, DELIVERING):
            ctx.mark(type, "Unknown", NOT_CHECKED, "The Trigger has no Broker")
    if trigger.spec.broker:
        # Knative's own controller writes these very words, so the two never take turns.
        ctx.mark(
            "BrokerReady", "False", "BrokerDoesNotExist", f'Broker "{trigger.spec.broker}" does not exist'
        )
    else:
        ctx.mark("BrokerReady", "False", "BrokerDoesNotExist", "spec.broker: is required; name the Broker")


async def reconcile(ctx: Context, trigger: Trigger) -> None:
    broker = await _live_broker(ctx, trigger)
    spec = trigger.spec.delivery
    if spec is None and (broker.faults or any(validate_broker(Review(broker, None, ctx.settings)))):
        # Its delivery spec cannot be trusted, so the target stays as it was.
        async with ctx.step("BrokerReady"):
            _follow(broker)
            raise Stalled(
                "BrokerNotConfigured", f'Broker "{broker.metadata.name}" has an invalid spec', "Unknown"
            )
    spec = spec or broker.spec.delivery

    config, retention = ctx.use(routing), await retention_of(ctx, trigger, broker)
    routed = config.target(trigger) or Target("", "", "", "")
    queue = await provide(ctx, retry_queue(trigger, delivery_for(spec)), retention, routed.retry_queue)
    ordered_queue = await _provide_order_queue(ctx, trigger, retention, routed.order_queue)
    subscriber = await resolve_target(ctx, trigger.spec.subscriber, "Subscriber", "SubscriberResolved")
    sink = spec.dead_letter_sink if spec else None
    dead_letter = await resolve_dead_letter(ctx, sink)
    async with ctx.step("DependencyReady", keep_going=True):
        await _check_dependency(ctx, trigger)
    # While the sink does not resolve, queue all events, so that none that runs out of retries misses the sink.
    deliver_to = subscriber if sink is None or dead_letter else None
    async with ctx.step("TargetsConfigReady", keep_going=True):
        delivery, retain = delivery_for(spec, dead_letter), retention.policy is not Policy.DELETE
        target = trigger_target(trigger, broker, ctx.settings, queue, deliver_to, delivery, retain=retain)
        target = replace(
            target, refilled_at=ctx.use(provisioner).refilled_at(queue.topic), order_queue=ordered_queue
        )
        await stored(ctx, config.put_trigger(trigger, broker, target))
        if target.ordered and not routed.in_order:
            await _start_order(ctx, ordered_queue)
    await report_delivery(ctx, trigger, subscriber, dead_letter, "the subscriber")
    ctx.use(dead_letter_census).report(
        ctx, config.dead_letter_queue(broker.key), trigger.metadata.name, queue.topic
    )
    # Last, and read again: a Broker made together with its Triggers is Ready by now, which saves each a write.
    async with ctx.step("BrokerReady"):
        _follow(await _live_broker(ctx, trigger))


async def _provide_order_queue(ctx: Context, trigger: Trigger, retention: Retention, routed: Queue) -> Queue:
    """Once it exists it stays, so that turning order off loses nothing that waits there."""
    spec = order_queue(trigger)
    wanted = is_ordered(trigger) or routed.topic or ctx.use(provisioner).index.named_like(spec)
    return await provide(ctx, spec, retention, routed) if wanted else Queue()


async def _start_order(ctx: Context, queue: Queue) -> None:
    """Ingress keeps the order, and asks nobody whether its config is current. So Ready waits for each replica."""
    if not queue.ready:
        raise Stalled("NoOrderedQueue", f"Events are not in order until {ORDER_READY} is True", "Unknown")
    if root := await ctx.fetch(ConfigMap, ROOT, ctx.settings.namespace):
        await ctx.park(ctx.use(delivery_health).until_replicas_have(root.version))


async def finalize(ctx: Context, trigger: Trigger) -> None:
    retention = await _retention_at_deletion(ctx, trigger)
    await stored(ctx, ctx.use(routing).remove_trigger(trigger, retain=retention.policy is not Policy.DELETE))
    await release(ctx, retry_queue(trigger), retention)
    if trigger.status.condition(ORDER_READY) or is_ordered(trigger):
        await release(ctx, order_queue(trigger), retention)
    for health in (ctx.use(delivery_health), ctx.use(dead_letter_census)):
        health.forget(trigger.metadata.uid)


async def _retention_at_deletion(ctx: Context, trigger: Trigger) -> Retention:
    broker = await ctx.get(Broker, trigger.spec.broker, view=_what_triggers_see)
    retention, provision = await retention_of(ctx, trigger, broker, fresh=True), ctx.use(provisioner)
    if broker is not None or retains(trigger) is not None:
        return retention
    # The Broker's policy went with the Broker. Its queue shows what it was, or else the Trigger's own does.
    await provision.wait_listed(ctx)
    gone = inlet_queue(Broker(replace(trigger.metadata, name=trigger.spec.broker)))
    queues = provision.index.named_like(gone) + provision.index.held_by(retry_queue(trigger))
    ours = (each for each in queues if each.cluster == provision.admin.cluster)
    policy = next(
        (each.policy for each in ours if each.namespace_uid == retention.namespace_uid), Policy.KEEP
    )
    return retention if policy is Policy.KEEP else replace(retention, policy=policy)


async def _live_broker(ctx: Context, trigger: Trigger) -> Broker:
    broker = await ctx.get(Broker, trigger.spec.broker, view=_what_triggers_see)
    if broker is None or not broker.live:
        raise Superseded
    return broker


def _follow(broker: Broker) -> None:
    # Whatever its observedGeneration: going Unknown while an edit is handled would write every Trigger twice.
    ready = broker.status.condition(READY)
    if ready is None:
        raise Stalled(
            "BrokerNotConfigured", f'Broker "{broker.metadata.name}" has not been reconciled yet', "Unknown"
        )
    if ready.status != "True":
        raise Stalled(f"Broker/{ready.reason}", ready.message, _not_true(ready))


def _not_true(condition: Condition) -> ConditionStatus:
    return "False" if condition.status == "False" else "Unknown"


async def _check_dependency(ctx: Context, trigger: Trigger) -> None:
    if (ref := dependency_of(trigger)) is None:
        return
    named = f'{ref.kind} "{ref.name}"'
    try:
        dependency = await ctx.get_any(Addressable, ref.api_version, ref.kind, ref.name)
    except KindUnavailable as error:
        raise Stalled("ReferenceError", f"Cannot read {named}: {error}") from None
    if dependency is None:
        raise Stalled("DependencyDoesNotExist", f"{named} does not exist")
    if dependency.status.observed_generation != dependency.metadata.generation:
        raise Stalled(
            "GenerationNotEqual", f"{named} has a spec that its controller has not handled yet", "Unknown"
        )
    ready = dependency.status.condition(READY)
    if ready is None:
        raise Stalled("DependencyNotConfigured", f"{named} has no Ready condition yet", "Unknown")
    if ready.status != "True":
        raise Stalled(
            ready.reason or "DependencyNotReady", ready.message or f"{named} is not Ready", _not_true(ready)
        )


def refers_to(trigger: Trigger) -> list[Reference]:
    namespace, spec = trigger.metadata.namespace, trigger.spec
    references = [
        Reference(Broker.KIND.api_version, Broker.KIND.name, namespace, spec.broker, "BrokerReady"),
        *reference_to(spec.subscriber, namespace, "SubscriberResolved"),
        *reference_to(
            spec.delivery.dead_letter_sink if spec.delivery else None, namespace, "DeadLetterSinkResolved"
        ),
    ]
    if ref := dependency_of(trigger):
        references.append(Reference(ref.api_version, ref.kind, namespace, ref.name, "DependencyReady"))
    return references


def _queue_ids(trigger: Trigger) -> list[str]:
    if TRIGGER_FINALIZER not in trigger.metadata.finalizers:
        return []
    ordered = [order_queue(trigger).reported_by(trigger)] if trigger.status.is_true(ORDER_READY) else []
    return [queue_id(trigger), *ordered]


TRIGGER = Descriptor(
    name="trigger-controller",
    aliases=("trigger",),
    summary="Gives each Trigger of our Brokers its retry queue, resolves its subscriber and routes events to it.",
    kind=Trigger,
    open_to_tenants=True,
    claim=claim,
    reconcile=reconcile,
    finalize=finalize,
    finalizer=TRIGGER_FINALIZER,
    finalize_vanished=True,
    conditions=_CONDITIONS,
    advisory_conditions=(ORDER_READY, DELIVERING, DEAD_LETTERS_CLEARED),
    health_conditions=(ORDER_READY, DELIVERING, DEAD_LETTERS_CLEARED),
    cloud_provider=True,
    needs_project=True,
    cloud_permissions=PERMISSIONS,
    reads=(*ROUTING_READS, *RETENTION_READS, *RESOLVING_READS, *DATA_PLANE_READS, *CLASS_READS),
    reads_any=True,
    writes=(*ROUTING_WRITES, *RESOLVING_WRITES),
    shared=(provisioner, routing, delivery_health, dead_letter_census),
    sections=(POLICY,),
    settings=SETTINGS,
    admission=TRIGGER_ADMISSION,
    workers=32,
    refers_to=refers_to,
    cloud_resources=lambda trigger: cloud_resources(*_queue_ids(trigger)),
    next_steps=NEXT_STEPS,
    switches=(DELIVERY_SWITCH,),
)
