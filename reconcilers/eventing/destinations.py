"""What inlets, targets and sources all do: resolve a dead-letter sink, keep dead letters, and report deliveries."""

from contextlib import suppress
from typing import ClassVar

from reconcilers.api import (
    DESTINATION_READS,
    Address,
    Conflict,
    Context,
    Destination,
    Failed,
    Kind,
    Object,
    Read,
    Reference,
    Stalled,
    Watch,
    Write,
    mask_credentials,
    resolve_destination,
)
from reconcilers.eventing.annotations import DELIVERY, is_paused, keeps_dead_letters
from reconcilers.eventing.queues.provisioner import provisioner
from reconcilers.eventing.queues.retention import provide
from reconcilers.eventing.queues.specs import QueueSpec, Retention
from reconcilers.eventing.queues.user_topics import (
    TOPIC_GIVEN,
    TOPIC_NOT_ALLOWED,
    is_granted,
    refusal,
    rule_for,
)
from reconcilers.eventing.reach import REACH_READS, networks_for, own_broker
from reconcilers.eventing.reports.delivery_health import DELIVERING, DELIVERY_PAUSED, delivery_health
from reconcilers.eventing.reports.observations import Fault, Reason
from reconcilers.eventing.settings import POLICY
from reconcilers.eventing.targets.model import Queue
from reconcilers.eventing.types import DEAD_LETTERS_READY, SENDER_ACCOUNT, SERVICE_ACCOUNT, Auth, Endpoint

NOT_KEPT = "DeadLettersNotKept"


class ServiceAccount(Object, frozen=True):
    KIND: ClassVar[Kind] = SERVICE_ACCOUNT


# What a controller needs that calls `resolve`.
RESOLVING_READS = (
    *DESTINATION_READS,
    *REACH_READS,
    Read(ServiceAccount, Watch.BY_NAME, names=(SENDER_ACCOUNT,)),
)
RESOLVING_WRITES = (Write(ServiceAccount, ("create",)),)


async def resolve(ctx: Context, destination: Destination, what: str) -> Endpoint:
    """Raises Stalled if it does not resolve, or if the namespace may not send there."""
    address, namespace = await resolve_destination(ctx, destination, what), ctx.object.metadata.namespace
    if topic := _topic_of(address):
        await _require_topic_allowed(ctx, topic)
        return Endpoint(address.url)
    if broker := own_broker(ctx.settings, address.url):
        # The event goes straight into its queue, under its policies, so no token is sent.
        endpoint = Endpoint(broker)
    else:
        networks = await networks_for(ctx, ctx.settings, namespace, destination, address.url)
        endpoint = Endpoint(address.url, address.ca_certs, address.audience, networks)
    if endpoint.audience and await ctx.get(ServiceAccount, SENDER_ACCOUNT) is None:
        with suppress(Conflict):
            await ctx.create(ServiceAccount, SENDER_ACCOUNT, {"automountServiceAccountToken": False})
    if (broker or endpoint.audience) and hasattr(ctx.status, "auth"):
        ctx.set_status(auth=Auth(SENDER_ACCOUNT))
    return endpoint


async def resolve_target(
    ctx: Context, destination: Destination | None, what: str, condition: str
) -> Endpoint | None:
    """For a subscriber or a sink. Sets the condition, and the field of the status that is named after `what`."""
    assert destination is not None
    endpoint = None
    if hasattr(ctx.status, "auth"):
        ctx.set_status(auth=None)
    async with ctx.step(condition, keep_going=True):
        endpoint = await resolve(ctx, destination, what)
    ctx.set_status(**{f"{what.lower()}_uri": mask_credentials(endpoint.url) if endpoint else ""})
    return endpoint


async def resolve_dead_letter(ctx: Context, sink: Destination | None) -> Endpoint | None:
    """Sets DeadLetterSinkResolved and `status.deadLetterSinkUri`. None without a sink, or if it does not resolve."""
    address = None
    success = (
        "DeadLetterSinkNotConfigured" if sink is None else TOPIC_GIVEN * sink.uri.startswith("pubsub://")
    )
    async with ctx.step("DeadLetterSinkResolved", success=success, keep_going=True):
        if sink is not None:
            address = await resolve(ctx, sink, "DeadLetterSink")
    # The originals' CRDs of sources have no such field.
    if hasattr(ctx.status, "dead_letter_sink_uri"):
        ctx.set_status(dead_letter_sink_uri=mask_credentials(address.url) if address else "")
    return address


async def provide_dead_letters(ctx: Context, spec: QueueSpec, retention: Retention, routed: Queue) -> Queue:
    """Turning dead letters off makes no queue, but leaves an existing one, so that its letters can still be read."""
    exists = routed.ready or ctx.use(provisioner).index.named_like(spec)
    if exists or keeps_dead_letters(ctx.settings, ctx.object):
        return await provide(ctx, spec, retention, routed)
    ctx.mark(
        DEAD_LETTERS_READY, "True", NOT_KEPT, "Events that are given up are dropped, unless they have a sink"
    )
    return Queue()


async def report_delivery(
    ctx: Context, target: Object, address: Address | None, sink: Address | None, unresolved: str
) -> None:
    """Sets `Delivering`. `sink` is the dead-letter sink, and `unresolved` stands in for an address that is missing."""
    if is_paused(target):
        known: Fault | None = Fault(DELIVERY_PAUSED, f"The annotation {DELIVERY} holds its events")
    else:
        known = await missing_topic(ctx, sink)
    # Without the query, which may hold a key.
    named = mask_credentials(address.url).partition("?")[0] if address else unresolved
    ctx.use(delivery_health).report(ctx, DELIVERING, named, known)


async def missing_topic(ctx: Context, sink: Address | None) -> Fault | None:
    """For a `pubsub://` sink. Deliveries go on without its topic, so this stays out of Ready."""
    with suppress(Failed):
        if (topic := _topic_of(sink)) and await ctx.use(provisioner).user_topics.given_to(
            ctx, "sink", topic
        ) is None:
            message = f"The dead-letter topic {topic} does not exist, so events that are given up stay queued"
            return Fault(Reason.SINK_TOPIC_MISSING, message)
    return None


async def _require_topic_allowed(ctx: Context, topic: str) -> None:
    namespace, project, policy = (
        ctx.object.metadata.namespace,
        ctx.settings.project,
        await ctx.section(POLICY),
    )
    if is_granted(policy.allowed_sink_topics if policy else None, namespace, project, topic, project):
        return
    if await ctx.use(provisioner).user_topics.given_to(ctx, "sink", topic) != namespace:
        command = POLICY.grant_command(
            policy, "allowedSinkTopics", rule_for(namespace, project, topic, project)
        )
        raise Stalled(TOPIC_NOT_ALLOWED, refusal("publish to the topic", topic, namespace, command))


def _topic_of(sink: Address | None) -> str:
    scheme, _, topic = sink.url.partition("://") if sink else ("", "", "")
    return topic if scheme.lower() == "pubsub" else ""


def reference_to(destination: Destination | None, namespace: str, condition: str) -> list[Reference]:
    ref = destination.ref if destination else None
    return [Reference(ref.api, ref.kind, ref.namespace or namespace, ref.name, condition)] if ref else []
