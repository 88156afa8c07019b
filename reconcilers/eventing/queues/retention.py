"""Which queue an object uses, and what becomes of that queue when the object goes.

A retained queue keeps its ID, and its labels name the object that uses it. Only the manager writes those labels,
so nothing that a tenant writes can claim a queue.
"""

import time
from typing import Annotated

import structlog
from msgspec import Meta
from msgspec.structs import replace

from reconcilers.api import (
    Context,
    Forbidden,
    KindUnavailable,
    Namespace,
    Read,
    Section,
    Value,
    Watch,
)
from reconcilers.eventing.annotations import DELETION_POLICY, retains
from reconcilers.eventing.queues import specs as queues
from reconcilers.eventing.queues.provisioner import provisioner
from reconcilers.eventing.types import DEFAULT_MODE, Broker, Mode, Trigger

log = structlog.get_logger()

RETENTION_READS = (Read(Namespace, Watch.ON_DEMAND),)
_NO_NAMESPACES = "cannot read Namespaces, so their deletion policy is ignored; apply the current manifests"


class EventingPolicy(Value, frozen=True):
    default_authorization_mode: Annotated[
        Mode, Meta(description="Who may send to a Broker that no EventPolicy applies to.")
    ] = DEFAULT_MODE
    inherit_queues_from: Annotated[
        tuple[str, ...],
        Meta(
            description="Clusters whose retained queues may be taken over, each by the uid of its kube-system."
        ),
    ] = ()


POLICY = Section(
    "eventing", EventingPolicy, "Which other clusters' retained queues Brokers and Triggers may take over."
)


async def is_retained(ctx: Context, owner: Broker | Trigger, broker: Broker | None = None) -> bool:
    """By the object's own policy, else by its Broker's, else by its Namespace's."""
    if (policy := _first_policy(owner, broker)) is not None:
        return policy
    try:
        namespace = await ctx.get(Namespace, owner.metadata.namespace, view=retains)
    except KindUnavailable:
        ctx.use(provisioner).warn_once(_NO_NAMESPACES)
        return _was_retained(ctx, owner)
    return bool(namespace and retains(namespace))


async def find_queue(ctx: Context, owner: Broker | Trigger, retain: bool) -> str | None:
    """The ID of the object's queue, which need not exist yet. None, and TopicReady says why, if that is unknown."""
    async with ctx.step("TopicReady", keep_going=True):
        await ctx.use(provisioner).wait_listed(ctx)
        own = queues.own_queue_id(owner)
        id = _held_by(ctx, owner) or (
            own if ctx.use(provisioner).exists(own) else await _take_over(ctx, owner, retain)
        )
        others = {
            name: each for name, each in owner.status.annotations.items() if name != queues.INHERITED_QUEUE
        }
        ctx.set_status(annotations=others if id == own else {**others, queues.INHERITED_QUEUE: id})
        return id
    return None


async def is_retained_at_deletion(
    ctx: Context, owner: Broker | Trigger, broker: Broker | None = None
) -> bool:
    """Like `is_retained`, for a step that cannot be undone. Give a Trigger's Broker, if that still exists."""
    provision = ctx.use(provisioner)
    await provision.wait_listed(ctx)
    if (policy := _first_policy(owner, broker)) is not None:
        return policy
    if isinstance(owner, Trigger) and broker is None:
        # The Broker's policy went with the Broker, but its queue shows what the policy was.
        gone = Broker(replace(owner.metadata, name=owner.spec.broker))
        if any(
            each.retain and each.cluster == provision.admin.cluster
            for each in provision.kept.named_like(gone)
        ):
            return True
    try:
        # Not from the cache, which may not show an annotation that was set just before the delete.
        namespace = await ctx.fetch(Namespace, owner.metadata.namespace)
    except Forbidden:
        namespace = None
    return bool(retains(namespace)) if namespace else _was_retained(ctx, owner)


async def release_queues(ctx: Context, owner: Broker | Trigger, retain: bool) -> None:
    """Retains or deletes the queues of an object that goes. Ask `is_retained_at_deletion` first."""
    provision = ctx.use(provisioner)
    provision.sinks.forget(owner.metadata.uid)
    id = _held_by(ctx, owner) or queues.own_queue_id(owner)
    if (kept := provision.kept.get(id)) and kept.owner != owner.metadata.uid:
        return  # a later object of this name has taken it over
    ids = [queues.dead_letter_queue_id(id), id] if isinstance(owner, Broker) else [id]
    what = "its queue and its dead letters" if isinstance(owner, Broker) else "its retry queue"
    if retain:
        labels = queues.labels_for(owner, id, retain=True)
        labels[queues.RETAINED_UNTIL] = str(int(time.time()) + queues.RETAINED_SECONDS)
        del labels["resource"]
        if any([await provision.add_labels(each, labels) for each in ids]):
            log.info("retained a queue for seven days", queue=id)
            message = f"Kept {what} ({id}) for seven days, for the next {owner.KIND.name} of this name"
            ctx.event("QueueRetained", message, warning=False)
    elif any([await provision.delete(each) for each in ids]):
        log.warning("deleted a queue, with any events in it", queue=id)
        advice = f"To keep a queue, set {DELETION_POLICY} to retain before you delete"
        ctx.event("QueueDeleted", f"Deleted {what} ({id}), with any events that waited there. {advice}")


def _first_policy(*owners: Broker | Trigger | None) -> bool | None:
    return next((policy for each in owners if each and (policy := retains(each)) is not None), None)


def _held_by(ctx: Context, owner: Broker | Trigger) -> str | None:
    kept = ctx.use(provisioner).kept.named_like(owner)
    return next((each.id for each in kept if each.owner == owner.metadata.uid), None)


def _was_retained(ctx: Context, owner: Broker | Trigger) -> bool:
    kept = ctx.use(provisioner).kept.named_like(owner)
    return any(each.retain and each.owner == owner.metadata.uid for each in kept)


async def _take_over(ctx: Context, owner: Broker | Trigger, retain: bool) -> str:
    """For an object that has no queue yet: a retained queue of its name, or else a new ID."""
    provision, own = ctx.use(provisioner), queues.own_queue_id(owner)
    here = provision.admin.cluster
    clusters: tuple[str, ...] = ()
    if retain or any(each.cluster != here for each in provision.kept.named_like(owner)):
        clusters = (await ctx.section(POLICY) or EventingPolicy()).inherit_queues_from
    if clusters and retain:
        # Another cluster's queues change without our knowing.
        await provision.list_again(ctx)
    retained = [each for each in provision.kept.named_like(owner) if each.retain]
    allowed = [each for cluster in (*clusters, here) for each in retained if each.cluster == cluster]
    if not allowed:
        if retained:
            message = (
                f"The cluster {retained[0].cluster} retains a queue of this name. To take it over, add that cluster "
                "to spec.eventing.inheritQueuesFrom on the ControlPlane, and create this object again"
            )
            ctx.event("QueueNotTakenOver", message)
        return own
    id = allowed[0].id
    provision.reserve(id, queues.labels_for(owner, id, retain=True))
    log.info("took over a retained queue", queue=id, cluster=allowed[0].cluster)
    ctx.event("QueueTakenOver", f"Took over the retained queue {id}, with its events", warning=False)
    return id
