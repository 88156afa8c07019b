"""channel-controller: a Channel's queues and address, and a route with a retry queue for each of its subscribers."""

import dataclasses
from collections.abc import Collection, Iterable
from typing import Any, ClassVar, NamedTuple

from msgspec.structs import replace

from reconcilers.api import (
    READY,
    Address,
    Condition,
    Context,
    CustomResourceDefinition,
    Descriptor,
    Kind,
    Object,
    Read,
    Review,
    Stalled,
    Status,
    Watch,
    roll_up,
)
from reconcilers.eventing import inlets
from reconcilers.eventing.annotations import DELIVERY_SWITCH
from reconcilers.eventing.channels.admission import ADMISSION, names_of, routable, subscriber_faults
from reconcilers.eventing.channels.next_steps import NEXT_STEPS
from reconcilers.eventing.channels.routes import Remembered, channel_routes
from reconcilers.eventing.channels.subscribers import SUBSCRIBER_READS, queue_of, target_of
from reconcilers.eventing.deadletters.census import DEAD_LETTERS_CLEARED
from reconcilers.eventing.entries import entry_for
from reconcilers.eventing.parts import Part
from reconcilers.eventing.queues import specs
from reconcilers.eventing.queues.provisioner import provisioner
from reconcilers.eventing.queues.retention import release, retention_of
from reconcilers.eventing.queues.specs import Policy, QueueSpec, Retention
from reconcilers.eventing.reports.backlogs import backlogs
from reconcilers.eventing.reports.delivery_health import DELIVERING
from reconcilers.eventing.routing import controller_of, routing, stored
from reconcilers.eventing.sources.stand_down import KNATIVE_GCP, reads_of, stand_down_for
from reconcilers.eventing.targets.model import BrokerEntry, Target
from reconcilers.eventing.types import (
    SENDER_ACCOUNT,
    Auth,
    Channel,
    ChannelStatus,
    SubscriberStatus,
    inlet_name,
    key_of,
    subscriber_id,
)

SUBSCRIBERS_READY = "SubscribersReady"
# A subscriber is ready whatever these say.
SUBSCRIBER_HEALTH = (DELIVERING, DEAD_LETTERS_CLEARED)
_ROUTED = "TargetsConfigReady"
_MAX_MESSAGE = 1000


class _Definition(Object, frozen=True):
    KIND: ClassVar[Kind] = CustomResourceDefinition.KIND

    spec: dict[str, Any] = {}


class _Routed(NamedTuple):
    part: Part
    target: Target


async def reconcile(ctx: Context, channel: Channel) -> None:
    roomy = await _has_our_crd(ctx)
    try:
        await _reconcile(ctx, channel)
    finally:
        if not roomy:
            _fit_the_original_crd(ctx)


async def _reconcile(ctx: Context, channel: Channel) -> None:
    retention, names = await retention_of(ctx, channel), names_of(channel)
    queue, dead_letters = await inlets.provide_queues(ctx, channel, specs.inlet_queue(channel), retention)
    sink = await inlets.resolve_default_sink(ctx, channel)
    ctx.set_status(
        project_id=ctx.settings.project,
        topic_id=queue.topic,
        auth=Auth(SENDER_ACCOUNT),
        dead_letter_sink_ca_certs=sink.ca_certs if sink else "",
        dead_letter_sink_audience=sink.audience if sink else "",
    )
    review, routed = Review(channel, None, ctx.settings), dict[str, _Routed]()
    statuses: list[SubscriberStatus] = []
    for index, each in enumerate(channel.spec.subscribers):
        faults = list(subscriber_faults(review, index))
        if each.uid in names and each.uid not in routed:
            part = _part(ctx, channel, each.uid, names[each.uid])
            target = await target_of(
                part.context, channel, each, names[each.uid], faults, retention, dead_letters
            )
            routed[each.uid] = _Routed(part, target)
        else:
            message = "; ".join(map(str, faults))
            refusal = Condition(READY, "False", "InvalidSpec", message)
            statuses.append(SubscriberStatus(each.uid, each.generation, "False", message, (refusal,)))
    async with ctx.step(_ROUTED, keep_going=True):
        entry = entry_for(channel, ctx.settings, queue, dead_letters)
        await _route(ctx, channel, entry, routed.values(), retention)
    async with ctx.step(SUBSCRIBERS_READY, keep_going=True):
        await _release_subscribers(ctx, channel, retention, but=routed.keys())
    _report_subscribers(ctx, channel, routed, statuses)
    _note_backlogs(ctx, channel, queue.topic, dead_letters.topic, routed.values())
    await inlets.announce(ctx, channel)


async def finalize(ctx: Context, channel: Channel) -> None:
    retention = await retention_of(ctx, channel, fresh=True)
    await stored(ctx, ctx.use(routing).remove_inlet(channel))
    for uid, name in names_of(channel).items():
        _part(ctx, channel, uid, name)
    await _release_subscribers(ctx, channel, retention, but=())
    await inlets.release_queues(ctx, channel, specs.inlet_queue(channel), retention)
    ctx.use(channel_routes).forget(channel)


def _part(ctx: Context, channel: Channel, uid: str, name: str) -> Part:
    id, known = subscriber_id(channel.metadata.uid, uid), ctx.use(channel_routes).subscribers(channel)
    if id in known:
        status = known[id].status
    else:
        told = next((each for each in channel.status.subscribers if each.uid == uid), SubscriberStatus())
        status = Status(conditions=(Condition(READY, "True"),) * (told.ready == "True") + told.conditions)
    known[id] = Remembered(uid, name, status)
    # Not `ctx.changed`: each new subscriber would have the queues of all others read again.
    return Part(ctx, id, SUBSCRIBERS_READY, status, changed=ctx.requested)


async def _route(
    ctx: Context, channel: Channel, entry: BrokerEntry, routed: Iterable[_Routed], retention: Retention
) -> None:
    """In one write, since a replica that had the Channel without a subscriber would take events past it."""
    config, key, placed = ctx.use(routing), key_of(channel), dict[str, Part]()
    ctx.use(channel_routes).require_current(channel)
    is_new, left_out = config.header(channel) is None, False
    if is_new:
        config.drop_inlet(key)
    former = set(config.writer.target_names(key))
    for part, target in routed:
        former.discard(target.name)
        async with part.step(_ROUTED, keep_going=True):
            config.put_subscriber(key, target)
            placed[target.name] = part
        left_out |= target.name not in placed
    for name in former:
        config.remove_subscriber(key, name, retain=retention.policy is not Policy.DELETE)
    for part in placed.values():
        part.mark(_ROUTED, "Unknown", "TargetsConfigNotStored", "Its route has yet to be stored")
    if is_new and left_out:
        raise Stalled(
            "SubscriberNotRouted", "It takes events once the targets-config has room for all its subscribers"
        )
    config.writer.put_header(entry)
    for name in ("", *former, *placed):
        await stored(ctx, config.writer.pending(key, name))
    for part in placed.values():
        part.mark(_ROUTED, "True")


async def _release_subscribers(
    ctx: Context, channel: Channel, retention: Retention, *, but: Collection[str]
) -> None:
    """A subscriber has no finalizer. Once it has left the spec, only our memory and its queue's labels tell of it."""
    provision, routes = ctx.use(provisioner), ctx.use(channel_routes)
    await provision.wait_listed(ctx)
    present = {subscriber_id(channel.metadata.uid, uid) for uid in but}
    remembered = [
        queue_of(channel, each.uid, each.name, provision.index)
        for id, each in routes.subscribers(channel).items()
        if id not in present
    ]
    for spec in remembered:
        await _release(ctx, spec, retention)
    routes.forget_subscribers(channel, but=present)
    like = specs.subscriber_queue(channel, "-", "")
    mine = provision.admin.cluster, retention.namespace_uid, like.labels[specs.INLET]
    # knative-gcp's queues have no labels of ours.
    adopted = {each.uid for each in channel.status.subscribers} | routable(channel).keys()
    for each in await provision.unused_like(like.own_id):
        is_ours = (
            (each.cluster, each.namespace_uid, each.inlet) == mine if each.cluster else each.owner in adopted
        )
        if is_ours and not each.until and each.owner not in (*present, *but):
            owner, suffix = like.owner._replace(uid=each.owner), each.id.rpartition("_")[2]
            await _release(
                ctx,
                dataclasses.replace(like, owner=owner, suffix=suffix, part_hash=each.name_hash),
                retention,
            )


async def _release(ctx: Context, spec: QueueSpec, retention: Retention) -> None:
    await release(
        Part(ctx, spec.owner.uid, SUBSCRIBERS_READY, Status(), changed=False).context, spec, retention
    )


def _report_subscribers(
    ctx: Context, channel: Channel, routed: dict[str, _Routed], refused: list[SubscriberStatus]
) -> None:
    known, statuses = ctx.use(channel_routes).subscribers(channel), []
    for uid, each in routable(channel).items():
        id, marks = routed[uid].part.uid, routed[uid].part.marks
        known[id] = Remembered(uid, routed[uid].target.display_name, Status(conditions=tuple(marks.values())))
        wrong = tuple(
            replace(mark, message=mark.message[:_MAX_MESSAGE])
            for mark in marks.values()
            if mark.status != "True"
        )
        ready = roll_up(mark for mark in wrong if mark.type not in SUBSCRIBER_HEALTH)
        message = ready.message or next((mark.message for mark in wrong), "")
        statuses.append(SubscriberStatus(uid, each.generation, ready.status, message, wrong))
    ctx.set_status(subscribers=(*statuses, *refused))

    def sum_up(type: str, faults: list[tuple[str, Condition]]) -> None:
        if not faults:
            return ctx.mark(type, "True")
        uid, worst = min(faults, key=lambda each: each[1].status != "False")
        name = routed[uid].target.display_name if uid in routed else repr(uid[:40])
        others = len({each for each, _ in faults}) - 1
        message = f"Subscriber {name}{f' (and {others} more)' if others else ''}: {worst.message}"
        return ctx.mark(type, "False" if worst.status == "False" else "Unknown", worst.reason, message)

    faults = [(each.uid, mark) for each in (*statuses, *refused) for mark in each.conditions]
    sum_up(SUBSCRIBERS_READY, [each for each in faults if each[1].type not in SUBSCRIBER_HEALTH])
    sum_up(DELIVERING, [each for each in faults if each[1].type == DELIVERING])
    if letters := [each for each in faults if each[1].type == DEAD_LETTERS_CLEARED]:
        sum_up(DEAD_LETTERS_CLEARED, letters)


def _note_backlogs(
    ctx: Context, channel: Channel, queue: str, dead_letters: str, routed: Iterable[_Routed]
) -> None:
    figures, namespace = ctx.use(backlogs), channel.metadata.namespace
    name = inlet_name(channel.KIND.name, channel.metadata.name)
    figures.add(channel.metadata.uid, namespace, name, "broker", queue)
    figures.add(channel.metadata.uid, namespace, name, "dead_letters", dead_letters)
    for part, target in routed:
        figures.add(part.uid, namespace, f"{name}/{target.name}", "retry", target.retry_queue.topic)


async def _has_our_crd(ctx: Context) -> bool:
    definition = await ctx.get(_Definition, Channel.KIND.resource, view=_has_room)
    return definition is not None and _has_room(definition)


def _has_room(definition: _Definition) -> bool:
    return any(
        "policies"
        in each["schema"]["openAPIV3Schema"].get("properties", {}).get("status", {}).get("properties", {})
        for each in definition.spec["versions"]
        if each["name"] == Channel.KIND.version
    )


def _fit_the_original_crd(ctx: Context) -> None:
    """The API server refuses a status with a field that the CRD lacks."""
    status = ctx.status
    assert isinstance(status, ChannelStatus)
    ctx.set_status(
        address=status.address and Address(status.address.url),
        subscribers=tuple(replace(each, conditions=()) for each in status.subscribers),
        addresses=(),
        policies=(),
        auth=None,
        dead_letter_sink_uri="",
        dead_letter_sink_ca_certs="",
        dead_letter_sink_audience="",
    )


CHANNEL = Descriptor(
    name=controller_of(Channel.KIND.name),
    summary="Gives each Channel its Pub/Sub queue and its address, and routes its events to its subscribers.",
    kind=Channel,
    reconcile=reconcile,
    finalize=finalize,
    finalizer=Channel.KIND.resource,
    stand_down=stand_down_for(KNATIVE_GCP, "knative-gcp runs the Channels here"),
    on_stand_down=lambda env: env.use(channel_routes).stand_down(),
    admission=ADMISSION,
    switches=(DELIVERY_SWITCH,),
    cloud_resources=lambda channel: specs.cloud_resources(*filter(None, [channel.status.topic_id])),
    next_steps=NEXT_STEPS,
    **inlets.inlet_fields(
        advisory_conditions=(SUBSCRIBERS_READY, DELIVERING),
        health_conditions=(SUBSCRIBERS_READY, DELIVERING),
        reads=(
            *SUBSCRIBER_READS,
            reads_of(KNATIVE_GCP),
            Read(_Definition, Watch.BY_NAME, names=(Channel.KIND.resource,)),
        ),
        shared=(channel_routes,),
    ),
)
