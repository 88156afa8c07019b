"""One subscriber of a Channel as a target: its retry queue, its addresses, and its health."""

import dataclasses
from contextlib import suppress
from typing import ClassVar

import msgspec
from msgspec.structs import replace

from reconcilers.api import (
    Context,
    Destination,
    Failed,
    FieldError,
    Kind,
    Object,
    ObjectReference,
    Read,
    Stalled,
    Value,
    Watch,
    resolve_destination,
)
from reconcilers.eventing.annotations import keeps_dead_letters
from reconcilers.eventing.deadletters.census import dead_letter_census
from reconcilers.eventing.destinations import report_delivery, resolve
from reconcilers.eventing.entries import target_for
from reconcilers.eventing.queues import specs
from reconcilers.eventing.queues.index import QueueIndex
from reconcilers.eventing.queues.provisioner import provisioner
from reconcilers.eventing.queues.retention import provide
from reconcilers.eventing.queues.specs import Policy, QueueSpec, Retention
from reconcilers.eventing.reach import NotAllowed
from reconcilers.eventing.routing import routing
from reconcilers.eventing.targets.delivery import delivery_for
from reconcilers.eventing.targets.model import CHANNEL, Delivery, Queue, Target
from reconcilers.eventing.types import Channel, Endpoint, Subscriber, key_of


class _Named(Value, frozen=True):
    ref: dict[str, str] = {}
    uri: str = ""


class _SubscriptionDelivery(Value, frozen=True):
    dead_letter_sink: _Named = _Named()


class _SubscriptionSpec(Value, frozen=True):
    subscriber: _Named = _Named()
    reply: _Named = _Named()
    delivery: _SubscriptionDelivery = _SubscriptionDelivery()


class Subscription(Object, frozen=True):
    """Knative's own, read only for what it refers to."""

    KIND: ClassVar[Kind] = Kind("messaging.knative.dev", "v1", "Subscription", "subscriptions")

    spec: _SubscriptionSpec = _SubscriptionSpec()


SUBSCRIBER_READS = (Read(Subscription, Watch.ON_DEMAND),)


def queue_of(
    channel: Channel, uid: str, name: str, index: QueueIndex, delivery: Delivery | None = None
) -> QueueSpec:
    """Anyone can write any uid. If knative-gcp's ID for it is taken, only the rules for kept queues lead there."""
    spec = specs.subscriber_queue(channel, uid, name, delivery)
    stored = index.get(spec.own_id)
    is_taken = stored and stored.cluster and stored.owner != spec.owner.uid
    return dataclasses.replace(spec, suffix="") if is_taken else spec


async def target_of(
    ctx: Context,
    channel: Channel,
    subscriber: Subscriber,
    name: str,
    faults: list[FieldError],
    retention: Retention,
    dead_letters: Queue,
) -> Target:
    """`ctx` is the subscriber's `Part`. One with `faults` has a queue too, in which its events wait."""
    provision, spec = ctx.use(provisioner), subscriber.delivery or channel.spec.delivery
    with suppress(Failed):  # `provide` says so
        await provision.wait_listed(ctx)
    wanted = queue_of(channel, subscriber.uid, name, provision.index, delivery_for(None if faults else spec))
    config = ctx.use(routing)
    routed = config.writer.target(key_of(channel), subscriber.uid) if config.header(channel) else None
    queue = await provide(ctx, wanted, retention, routed.retry_queue if routed else Queue())
    if not queue.ready and (stored := provision.index.get(queue.topic)) and not stored.lost_topic:
        # It could not be checked, but it is there. Left out, it would miss what waits in the Channel's queue.
        queue = replace(queue, ready=True)

    named = [subscriber.subscriber, subscriber.reply, spec.dead_letter_sink if spec else None]
    found: list[Endpoint | None] = [None, None, None]
    if faults:
        ctx.mark("SubscriberResolved", "False", "InvalidSpec", "; ".join(map(str, faults)))
    else:
        found = [
            await _resolve(ctx, channel, subscriber, each, what) if each else None
            for each, what in zip(named, ("Subscriber", "Reply", "DeadLetterSink"), strict=True)
        ]
    resolved = not faults and list(map(bool, named)) == list(map(bool, found))
    address, reply, sink = found
    if not subscriber.subscriber:
        address, reply = reply, None
    await report_delivery(ctx, channel, address, sink, "the subscriber")
    ctx.use(dead_letter_census).report(ctx, dead_letters, name, queue.topic)
    delivery, keep = delivery_for(None if faults else spec, sink), keeps_dead_letters(ctx.settings, channel)
    return replace(
        target_for(channel, queue, address if resolved else None, delivery, keep_dead_letters=keep),
        id=subscriber.uid,
        name=subscriber.uid,
        display_name=name,
        broker=channel.metadata.name,
        inlet_type=CHANNEL,
        ready=resolved and queue.ready,
        reply_address=reply.url if reply else "",
        reply_ca_certs=reply.ca_certs if reply else "",
        reply_audience=reply.audience if reply else "",
        reply_networks=reply.networks if reply else (),
        account=subscriber.auth.service_account_name if subscriber.auth else "",
        retain=retention.policy is not Policy.DELETE,
        refilled_at=provision.refilled_at(queue.topic),
    )


async def _resolve(
    ctx: Context, channel: Channel, subscriber: Subscriber, destination: Destination, what: str
) -> Endpoint | None:
    async with ctx.step(f"{what}Resolved", keep_going=True):
        try:
            return await resolve(ctx, destination, what)
        except NotAllowed:
            if behind := await _reference_behind(ctx, channel, subscriber, destination):
                return await resolve(ctx, behind, what)
            raise
    return None


async def _reference_behind(
    ctx: Context, channel: Channel, subscriber: Subscriber, destination: Destination
) -> Destination | None:
    """A namespace may send to the address of its own objects, such as a Knative Service or a JobSink.

    Knative writes only the URL into a Channel. So we look for a reference that leads there, and follow it ourselves.
    """
    default = channel.spec.delivery.dead_letter_sink if channel.spec.delivery else None
    candidates = [default] if default and default.ref else []
    with suppress(Stalled):
        for each in await ctx.find(
            Subscription, _uid, subscriber.uid, channel.metadata.namespace, view=_spec
        ):
            named = (each.spec.subscriber, each.spec.reply, each.spec.delivery.dead_letter_sink)
            candidates += [Destination(_reference(to.ref), to.uri) for to in named if to.ref]
    for candidate in candidates:
        with suppress(Stalled):
            own = candidate.ref and candidate.ref.namespace in ("", channel.metadata.namespace)
            if own and (await resolve_destination(ctx, candidate)).url == destination.uri:
                return replace(candidate, ca_certs=destination.ca_certs, audience=destination.audience)
    return None


def _reference(ref: dict[str, str]) -> ObjectReference:
    return msgspec.convert(
        {name: ref[name] for name in ObjectReference.__struct_encode_fields__ if name in ref}, ObjectReference
    )


def _uid(subscription: Subscription) -> str:
    return subscription.metadata.uid


def _spec(subscription: Subscription) -> object:
    return subscription.spec
