"""pubsub-orphan-controller: finds this cluster's topics and subscriptions that no object owns any more."""

import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Annotated, NamedTuple

import structlog
from msgspec import Meta

from reconcilers.api import (
    Context,
    ControlPlane,
    Descriptor,
    Environment,
    Event,
    NotFound,
    Object,
    Read,
    Section,
    Value,
    Watch,
    Write,
)
from reconcilers.eventing.queues.admin import PERMISSIONS, PUBSUB_READS, PubSubAdmin
from reconcilers.eventing.queues.provisioner import provisioner
from reconcilers.eventing.queues.specs import (
    KEPT_SECONDS,
    KEPT_UNTIL,
    OUR_PREFIX,
    OWNER,
    REPLAY_PREFIX,
    RETAIN,
    is_sources_own,
    namespace_in,
    sources_dead_letter_queue,
)
from reconcilers.eventing.settings import SETTINGS
from reconcilers.eventing.types import TRIGGER_FINALIZER, Broker, Channel, Trigger, subscriber_id

log = structlog.get_logger()

FOUND = "PubSubOrphansFound"
_NAMED = 5
_SOURCES = sources_dead_letter_queue("").prefix

Kinds = Sequence[type[Object]]


class OrphanPolicy(Value, frozen=True):
    delete: Annotated[bool, Meta(description="Delete orphans, and the events that they hold.")] = False
    grace_seconds: Annotated[int, Meta(ge=1, description="How long one must have been an orphan first.")] = (
        86400
    )
    interval_seconds: Annotated[int, Meta(ge=1, description="How often to look.")] = 600


POLICY = Section("pubsubOrphans", OrphanPolicy, "What pubsub-orphan-controller does with what it finds.")


class OrphanHistory(NamedTuple):
    env: Environment
    # When each orphan was first seen. A restart begins the grace period anew, which errs on the safe side.
    first_seen: dict[str, float]


@asynccontextmanager
async def orphan_history(env: Environment) -> AsyncIterator[OrphanHistory]:
    yield OrphanHistory(env, {})


async def _reconcile(sources: Kinds, ctx: Context, _: ControlPlane) -> None:
    policy = await ctx.section(POLICY) or OrphanPolicy()
    ctx.requeue_after(policy.interval_seconds)
    queues, (env, first_seen) = ctx.use(provisioner), ctx.use(orphan_history)

    # The cloud first: whatever it lists was made for an object that the cache already held.
    found = await _this_clusters(queues.admin, env.cache.namespaces)
    orphans = _unowned(found, await _owners(env, sources)) if found else set()
    now = time.monotonic()
    for id in first_seen.keys() - orphans:
        del first_seen[id]
    overdue = {id for id in orphans if now - first_seen.setdefault(id, now) >= _grace(found[id], policy)}
    _report(ctx, orphans, policy)
    if policy.delete and overdue:
        for id in sorted(overdue & _unowned(found, await _owners(env, sources, fresh=True))):
            if not queues.is_used(id):
                ctx.event("QueueDeleted", f"Deleted the orphaned queue {id}, with any events in it")
                await queues.delete(id)
                log.info("deleted an orphaned topic and subscription", id=id)
            orphans.remove(id)
        _report(ctx, orphans, policy)


async def _this_clusters(admin: PubSubAdmin, namespaces: tuple[str, ...]) -> dict[str, dict[str, str]]:
    """Each queue's labels, by its ID. Where a topic's differ from its subscription's, the subscription's hold."""
    labels = {each.id: each.labels async for each in admin.topics()}
    async for each in admin.subscriptions():
        if is_sources_own(each.topic, each.id) and each.labels.get("cluster") == admin.cluster:
            labels.pop(each.topic, None)  # it goes with the subscription
        labels[each.id] = each.labels
    return {
        id: each
        for id, each in labels.items()
        if each.get("cluster") == admin.cluster
        and id.startswith(OUR_PREFIX)
        and not id.startswith(REPLAY_PREFIX)
        and (not namespaces or each.get("namespace") in namespaces)
    }


def _unowned(found: dict[str, dict[str, str]], owners: set[str]) -> set[str]:
    """A queue that was kept on purpose is no orphan. It expires by itself."""
    return {
        id
        for id, labels in found.items()
        # The dead letters of a namespace's sources belong to any of them.
        if (namespace_in(id) if id.startswith(_SOURCES) else labels.get(OWNER) or id.rpartition("_")[2])
        not in owners
        and KEPT_UNTIL not in labels
    }


def _grace(labels: dict[str, str], policy: OrphanPolicy) -> int:
    """An object with the policy `retain` may be on its way back from a backup."""
    return max(policy.grace_seconds, KEPT_SECONDS if RETAIN in labels else 0)


async def _owners(env: Environment, sources: Kinds, fresh: bool = False) -> set[str]:
    """The uids of the objects that have queues, and the names of the namespaces that have sources."""
    cache, owners = env.cache, set[str]()
    for kind in sources:
        with suppress(NotFound):
            for source in await cache.list_metadata(kind.KIND):
                owners |= {source.metadata.uid, source.metadata.namespace}
    with cache.watch(Channel) as channels:
        await channels.wait_settled()
        with suppress(NotFound):
            # Without the CRD there are none. Any other refusal must not make orphans of their queues.
            if not channels.synced:
                await cache.list_metadata(Channel.KIND)
                await channels.wait_synced()
            elif fresh:
                await channels.refresh()
        for channel in channels.objects.values():
            uid = channel.metadata.uid
            owners |= {uid, *(subscriber_id(uid, each.uid) for each in channel.spec.subscribers)}
    # Not through the context: a pass for every change to a Trigger would list the whole project each time.
    with cache.watch(Broker) as brokers, cache.watch(Trigger) as triggers:
        for informer in (brokers, triggers):
            if fresh:
                await informer.refresh()
            await informer.wait_synced()
        ours = {key for key, broker in brokers.objects.items() if broker.ours}
        return (
            owners
            | {brokers.objects[key].metadata.uid for key in ours}
            | {
                each.metadata.uid
                for each in triggers.objects.values()
                if TRIGGER_FINALIZER in each.metadata.finalizers
                or (each.metadata.namespace, each.spec.broker) in ours
            }
        )


def _report(ctx: Context, orphans: set[str], policy: OrphanPolicy) -> None:
    if not orphans:
        ctx.mark(FOUND, "False", "AsExpected")
        return
    names = ", ".join(sorted(orphans)[:_NAMED]) + (
        f" and {len(orphans) - _NAMED} more" if len(orphans) > _NAMED else ""
    )
    fate = (
        f"Each is deleted after {policy.grace_seconds} s"
        if policy.delete
        else "Set spec.pubsubOrphans.delete to true to have them deleted"
    )
    ctx.mark(FOUND, "True", "OrphansFound", f"No object owns these topics and subscriptions: {names}. {fate}")


def orphan_controller(sources: Kinds) -> Descriptor[ControlPlane]:
    return Descriptor(
        name="pubsub-orphan-controller",
        summary="Reports this cluster's topics and subscriptions that have no owner, and deletes them if told to.",
        kind=ControlPlane,
        reconcile=partial(_reconcile, sources),
        cloud_provider=True,
        needs_project=True,
        cloud_permissions=PERMISSIONS,
        conditions=(FOUND,),
        condition_name="PubSubOrphanController",
        reads=(
            Read(Broker),
            Read(Trigger),
            Read(Channel, Watch.ON_DEMAND),
            *(Read(each, Watch.ON_DEMAND) for each in sources),
            *PUBSUB_READS,
        ),
        # The provisioner leaves Events, and has the identity of the first controller that uses it.
        writes=(Write(Event, ("create",)),),
        shared=(provisioner, orphan_history),
        settings=SETTINGS,
        sections=(POLICY,),
        workers=1,
        deadline_seconds=900,
        next_steps={
            "OrphansFound": "Apply their objects again to keep the events. Nothing else reads these queues."
        },
    )
