"""Which queue an object uses, and what becomes of that queue when the object goes.

A kind of inlet, target or source calls `retention_of` and `provide` when it reconciles, and `release` when it
finalizes. A kept queue keeps its ID, and its labels name the object that uses it. Only the manager writes those
labels, so nothing that a tenant writes can claim a queue.
"""

import time
from contextlib import suppress

import structlog

from reconcilers.api import (
    ApiError,
    Context,
    Namespace,
    Object,
    Read,
    Superseded,
    Watch,
    leave_event,
)
from reconcilers.eventing.annotations import DELETION_POLICY, retains
from reconcilers.eventing.parts import uid_in
from reconcilers.eventing.queues import specs
from reconcilers.eventing.queues.admin import Subscription
from reconcilers.eventing.queues.index import StoredQueue
from reconcilers.eventing.queues.provisioner import TopicLost, provisioner
from reconcilers.eventing.queues.specs import Policy, QueueSpec, Retention
from reconcilers.eventing.settings import POLICY, EventingPolicy
from reconcilers.eventing.targets.model import Queue

log = structlog.get_logger()

RETENTION_READS = (Read(Namespace, Watch.ON_DEMAND),)


async def retention_of(ctx: Context, *owners: Object | None, fresh: bool = False) -> Retention:
    """By the first of `owners` that has a deletion policy, else by the Namespace.

    Ask with `fresh` before a delete: the cache may not show an annotation that was set just before it.
    """
    name = ctx.object.metadata.namespace
    namespace = None if fresh else await ctx.get(Namespace, name, view=_what_queues_see)
    namespace = namespace or await ctx.fetch(Namespace, name)
    answers = (retains(each) for each in (*owners, namespace) if each)
    answer = next((each for each in answers if each is not None), None)
    policy = {None: Policy.KEEP, True: Policy.RETAIN, False: Policy.DELETE}[answer]
    return Retention(policy, namespace.metadata.uid if namespace else "")


async def provide(ctx: Context, spec: QueueSpec, retention: Retention, routed: Queue) -> Queue:
    """Finds or makes the queue, and sets its conditions. `routed` is what the targets-config has for it now.

    Returns the queue to route to. One that cannot be checked right now still exists, so events go on through it.
    """
    provision, labels, id = ctx.use(provisioner), spec.labels_for(retention), ""
    of_topic, of_subscription = spec.conditions
    async with ctx.step(of_topic, keep_going=True):
        id = await find(ctx, spec, retention, routed.topic)
        while True:
            provision.use(ctx, id)
            _note(ctx, spec, id)
            try:
                await provision.ensure_topic(ctx, of_topic, id, labels, routed=routed == Queue(id, id, True))
            except TopicLost:
                id = await leave_behind(ctx, spec, retention, id)
                continue
            # Only exactly-once delivery promises that a letter which was purged or replayed stays away.
            wanted = Subscription(id, labels, id, spec.backoff, exactly_once=specs.holds_dead_letters(id))
            async with ctx.step(of_subscription, keep_going=True):
                try:
                    created = await provision.ensure_subscription(ctx, of_subscription, wanted)
                except TopicLost:
                    id = await leave_behind(ctx, spec, retention, id)
                    continue
                if created and routed == Queue(id, id, True):
                    ctx.event(
                        "SubscriptionRecreated", f"The subscription {id} was deleted, with what it held"
                    )
                return Queue(id, id, True)
            break
    id = id or routed.topic or spec.own_id
    return routed if routed.topic == id else Queue(id, id, False)


async def find(ctx: Context, spec: QueueSpec, retention: Retention, routed: str, topic: str = "") -> str:
    """The ID of the object's queue, which need not exist yet. `topic` is the user's, if the queue lies on one."""
    provision = ctx.use(provisioner)
    await provision.wait_listed(ctx)
    held = provision.index.held_by(spec)
    if held and not held[0].lost_topic:
        return held[0].id
    routed = "" if _is_anothers(provision.index.get(routed), spec) else routed
    if provision.exists(routed):
        return routed
    if held:
        return held[0].id
    if provision.exists(spec.own_id):
        return spec.own_id
    return await _take_over(ctx, spec, retention, topic) or routed or spec.own_id


async def leave_behind(ctx: Context, spec: QueueSpec, retention: Retention, id: str) -> str:
    """For a queue that has lost its topic: keeps what it holds, and returns the ID of the queue to use instead."""
    provision, new = ctx.use(provisioner), specs.successor(id)
    provision.leave(id, uid_in(ctx))
    stored = provision.index.get(id)
    # A source reads such a subscription itself, so one that it has taken over must become its own.
    if stored is None or not stored.until or (specs.holds_users_messages(id) and _is_anothers(stored, spec)):
        kept = await provision.keep(id, _kept_labels(spec, retention))
        fate = (
            "What it holds is still delivered" if kept else "Its subscription is gone too, with what it held"
        )
        ctx.event(
            "QueueReplaced", f"The {spec.noun} {id} had lost its topic, so {new} takes its place. {fate}"
        )
    return new


async def release(ctx: Context, spec: QueueSpec, retention: Retention, *, needed: bool = False) -> None:
    """Keeps or deletes a queue of an object that goes, unless another object uses it or it is `needed`."""
    provision, uid = ctx.use(provisioner), uid_in(ctx)
    await provision.wait_listed(ctx)
    ids = [each.id for each in provision.index.held_by(spec)]
    if not _is_anothers(provision.index.get(spec.own_id), spec) and spec.own_id not in ids:
        # The answer to its creation may have been lost, so no list has shown it yet.
        ids += [spec.own_id] if not ids or provision.exists(spec.own_id) else []
    for id in ids:
        provision.leave(id, uid)
        if needed or provision.is_used(id):
            continue
        if retention.policy is not Policy.DELETE and await provision.keep(id, _kept_labels(spec, retention)):
            span = "seven days" if retention.policy is Policy.RETAIN else "seven days or until it is empty"
            heir = "subscriber" if spec.suffix or spec.part_hash else ctx.object.KIND.name
            log.info("kept a queue", queue=id, span=span)
            message = f"Kept its {spec.noun} ({id}) for {span}, for the next {heir} of this name"
            await _record(ctx, "QueueRetained", message, warning=False)
            continue
        if provision.index.get(id):
            log.warning("deleted a queue, with any events in it", queue=id)
            message = f"Deleted its {spec.noun} ({id}) with any events in it, as {DELETION_POLICY} is delete"
            await _record(ctx, "QueueDeleted", message, warning=True)
        await provision.delete(id)


def may_take_over(queue: StoredQueue, cluster: str, namespace_uid: str) -> bool:
    """Within one cluster. A namespace that is made again under the same name may be another tenant's."""
    same_tenant = queue.policy is Policy.KEEP and queue.namespace_uid == namespace_uid
    return queue.cluster == cluster and (queue.policy is Policy.RETAIN or same_tenant)


def _what_queues_see(namespace: Namespace) -> object:
    return namespace.metadata.uid, retains(namespace)


def _is_anothers(queue: StoredQueue | None, spec: QueueSpec) -> bool:
    return queue is not None and queue.owner != spec.owner.uid


def _kept_labels(spec: QueueSpec, retention: Retention) -> dict[str, str]:
    return {**spec.labels_for(retention), specs.KEPT_UNTIL: str(int(time.time()) + specs.KEPT_SECONDS)}


def _note(ctx: Context, spec: QueueSpec, id: str) -> None:
    if spec.note:
        notes = {
            name: each for name, each in getattr(ctx.status, "annotations", {}).items() if name != spec.note
        }
        ctx.set_status(annotations=notes if id == spec.own_id else {**notes, spec.note: id})


async def _record(ctx: Context, reason: str, message: str, *, warning: bool) -> None:
    """Not by `ctx.event`, which drops most of a burst, as when a Broker with many Triggers goes."""
    with suppress(ApiError):
        await leave_event(
            ctx.use(provisioner).client, ctx.object, reason, message, ctx.name, warning=warning, lasting=True
        )


async def _take_over(ctx: Context, spec: QueueSpec, retention: Retention, topic: str) -> str:
    """For an object that has no queue yet: the ID of a kept queue of its name, if there is one that it may have."""
    provision = ctx.use(provisioner)
    here, retain = provision.admin.cluster, retention.policy is Policy.RETAIN
    clusters: tuple[str, ...] = ()
    if retain or any(each.cluster != here for each in provision.index.named_like(spec)):
        clusters = (await ctx.section(POLICY) or EventingPolicy()).inherit_queues_from
    if clusters and retain:
        # Another cluster's queues change without our knowing.
        await provision.list_again(ctx)
    if provision.index.named_like(spec) and await retention_of(ctx, fresh=True) != await retention_of(ctx):
        raise Superseded  # the cache still has an earlier Namespace
    # Without a `topic`, the queue brings its own.
    found = [
        each for each in provision.index.named_like(spec) if each.lost_topic or topic in ("", each.topic)
    ]
    retained = [each for each in found if each.policy is Policy.RETAIN]
    allowed = [each for cluster in clusters for each in retained if each.cluster == cluster]
    allowed += [each for each in found if may_take_over(each, here, retention.namespace_uid)]
    if not allowed:
        _say_why_not(ctx, retained, [each for each in found if each.cluster == here and each.until])
        return ""
    queue = allowed[0]
    if queue.cluster != here and queue.resource == "brokers":
        provision.inherited_from[spec.owner.uid] = queue.cluster
    provision.use(ctx, queue.id)
    provision.reserve(queue.id, spec.labels_for(retention), queue.topic)
    log.info("took over a kept queue", queue=queue.id, cluster=queue.cluster)
    ctx.event("QueueTakenOver", f"Took over the kept {spec.noun} {queue.id}, with its events", warning=False)
    return queue.id


def _say_why_not(ctx: Context, retained: list[StoredQueue], kept_here: list[StoredQueue]) -> None:
    if retained:
        message = (
            f"The cluster {retained[0].cluster} retains a queue of this name. To take it over, add that cluster "
            "to spec.eventing.inheritQueuesFrom on the ControlPlane, and create this object again"
        )
        ctx.event("QueueNotTakenOver", message)
    elif kept_here:
        message = (
            "An earlier Namespace of this name left a queue of this name. An admin can hand its events over: "
            f"pilothouse events replay queue/{kept_here[0].id}"
        )
        ctx.event("QueueNotTakenOver", message)
