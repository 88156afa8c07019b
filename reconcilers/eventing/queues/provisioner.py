"""Makes topics and subscriptions match their specs. The eventing controllers share one Provisioner.

It remembers a fingerprint of each resource, and checks them all with a few paged lists. So a pass in which
nothing changed makes no call, and the budget goes to real changes.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import structlog
from msgspec.structs import replace

from reconcilers.api import Client, Context, Environment, Failed, Object, Waiting, backoff, sleep
from reconcilers.cloud.errors import Exists, Missing, PubSubError
from reconcilers.cloud.outages import watch_service
from reconcilers.eventing.parts import uid_in
from reconcilers.eventing.queues.admin import (
    LOST_TOPIC,
    MAX_RETENTION,
    PubSubAdmin,
    Subscription,
    Topic,
    is_ours,
    pubsub_admin,
)
from reconcilers.eventing.queues.index import QueueIndex, StoredQueue, described
from reconcilers.eventing.queues.quota import Quota
from reconcilers.eventing.queues.specs import (
    HISTORY_LABEL,
    OUR_LABELS,
    history_seconds,
    holds_users_messages,
    is_sources_own,
    stem,
)
from reconcilers.eventing.queues.user_topics import UserTopics
from reconcilers.eventing.settings import QUOTA, REGIONS, VERIFY_SECONDS

log = structlog.get_logger()

# One failed list is a blip. Only this many in a row turn the conditions of objects that were fine.
_FAILED_LISTS_BEFORE_OUTAGE = 3
_TOPIC, _SUBSCRIPTION = "Topic", "Subscription"


class TopicLost(Exception):
    """The topic of a queue that was in use is gone. Its subscription never attaches to another."""


class Provisioner:
    def __init__(self, admin: PubSubAdmin, client: Client, regions: tuple[str, ...], quota: int) -> None:
        self.admin = admin
        self.client = client
        self.index = QueueIndex()
        # For a Broker that has just taken over another cluster's queue, by its uid: that cluster.
        self.inherited_from: dict[str, str] = {}
        self.user_topics = UserTopics(admin)
        self._regions = tuple(sorted(set(regions)))
        # Fingerprints, by kind and ID.
        self._known: dict[str, dict[str, int]] = {_TOPIC: {}, _SUBSCRIPTION: {}}
        self._quotas = {kind: Quota(kind, quota) for kind in self._known}
        # The IDs that passes changed while a list was being read, which that list may not show.
        self._touched: set[str] = set()
        # For each queue in use, how to start a pass over each of its users, by uid.
        self._users: dict[str, dict[str, Callable[[], None]]] = {}
        self._used_by: dict[str, tuple[str, ...]] = {}
        self._deleting: set[str] = set()
        self._refilled: dict[str, int] = {}
        self._outage = ""
        self._has_listed = False
        # Set once the first list has been read, or has failed often enough to count as an outage.
        self._listed = asyncio.Event()
        self._list_wanted = asyncio.Event()
        # Set when the next list to begin has ended.
        self._next_list = asyncio.Event()

    def exists(self, id: str) -> bool:
        """Whether the topic or the subscription exists. Call `wait_listed` first."""
        return any(id in known for known in self._known.values())

    def is_used(self, id: str) -> bool:
        return id in self._users

    def use(self, ctx: Context, id: str) -> None:
        """The queue is the object's from now on, so it is not swept, and drift starts another pass."""
        uid = uid_in(ctx)
        self._users.setdefault(id, {})[uid] = ctx.waker()
        if id not in (used := self._used_by.get(uid, ())):
            self._used_by[uid] = (*used, id)

    def has_user(self, uid: str) -> bool:
        return uid in self._used_by

    def object_changed(self, old: Object | None, new: Object | None) -> None:
        """An object whose finalizer was removed by hand goes without a word."""
        if old is not None and (new is None or new.metadata.uid != old.metadata.uid):
            self.forget(old.metadata.uid)

    def forget(self, uid: str) -> None:
        self.user_topics.forget(uid)
        for id in self._used_by.pop(uid, ()):
            self.leave(id, uid)

    def leave(self, id: str, uid: str) -> None:
        if self._users.get(id, {}).pop(uid, None) and not self._users[id]:
            del self._users[id]
            self._refilled.pop(id, None)

    def refill(self, id: str) -> None:
        """Someone other than the data plane has published to the queue, so its user's route must say so."""
        for wake in self._users.get(id, {}).values():
            self._refilled[id] = int(time.time() * 1000)
            wake()

    def refilled_at(self, id: str) -> int:
        return self._refilled.get(id, 0)

    def reserve(self, id: str, labels: dict[str, str], topic: str = "") -> None:
        """Notes whose the queue is now, before its labels say so."""
        self._touched.add(id)
        self.index.put(described(Subscription(id, {**labels, "cluster": self.admin.cluster}, topic or id)))

    async def wait_listed(self, ctx: Context) -> None:
        """Returns once the project's queues have been listed. Only that list tells which queue is whose."""
        if not self._listed.is_set():
            await ctx.park(self._listed.wait())
        if not self._has_listed:
            raise Failed("TopicVerificationFailed", self._outage, "Unknown")

    async def unused_like(self, id: str) -> list[StoredQueue]:
        """The queues without a user whose IDs differ from this one only in their uid, those that are half made too."""
        found = self.index.alike(id)
        for bare in self._known[_TOPIC].keys() - self._known[_SUBSCRIPTION].keys():
            if stem(bare) == stem(id) and not self.is_used(bare) and (topic := await self._get_topic(bare)):
                found.append(described(Subscription(bare, topic.labels, bare)))
        return [each for each in found if not self.is_used(each.id)]

    async def list_again(self, ctx: Context) -> None:
        self._list_wanted.set()
        await ctx.park(self._next_list.wait())

    async def list_other_project(self, project: str) -> None:
        """For a source that may have left a subscription there. Raises PubSubError."""
        async for each in self.admin.subscriptions(f"projects/{project}"):
            if is_ours(each.id) and not self.is_used(each.id):
                self.index.put(described(each))

    async def ensure_topic(
        self,
        ctx: Context,
        condition: str,
        id: str,
        labels: dict[str, str],
        *,
        routed: bool,
        remake: bool = False,
    ) -> bool:
        """True if it had to be created.

        Unless `remake`, raises TopicLost if it is gone while its subscription exists or events are `routed` to it.
        """
        wanted = Topic(
            id,
            {**labels, "cluster": self.admin.cluster},
            self._regions,
            history_seconds(labels.get(HISTORY_LABEL, "")),
        )
        if id in self._deleting:
            raise Waiting("QueueBeingDeleted", "An earlier queue of this ID is being deleted", after=1)
        if not self._may_differ(ctx, condition, _TOPIC, wanted):
            return False
        used = routed or id in self._known[_SUBSCRIPTION]
        actual = await self._get_topic(id) if used or "/" in id or id in self._known[_TOPIC] else None
        if actual is None:
            self._remember(_TOPIC, id, None)
            if used and not remake:
                raise TopicLost
            with self._quotas[_TOPIC].room_for(id):
                async with _failing_as("TopicCreationFailed"):
                    try:
                        await self.admin.create_topic(wanted)
                    except Exists:
                        actual = await self.admin.get_topic(id)
        if actual is not None:
            paths = ["labels"] if _ours(actual) != _ours(wanted) else []
            if wanted.regions and actual.regions != wanted.regions:
                paths.append("message_storage_policy")
            # Retention that an admin has set on a topic is left alone.
            if actual.retention != wanted.retention and HISTORY_LABEL in wanted.labels | actual.labels:
                paths.append("message_retention_duration")
            if paths:
                async with _failing_as("TopicConfigUpdateFailed"):
                    await self.admin.update_topic(replace(wanted, labels=_relabelled(actual, wanted)), paths)
        self._remember(_TOPIC, id, wanted)
        return actual is None

    async def ensure_subscription(self, ctx: Context, condition: str, wanted: Subscription) -> bool:
        """True if it had to be created. Raises TopicLost if it exists, but not on that topic."""
        id, wanted = wanted.id, replace(wanted, labels={**wanted.labels, "cluster": self.admin.cluster})
        if not self._may_differ(ctx, condition, _SUBSCRIPTION, wanted):
            return False
        actual = await self.get_subscription(id) if self.index.get(id) else None
        if actual is None:
            self._remember(_SUBSCRIPTION, id, None)
            with self._quotas[_SUBSCRIPTION].room_for(id):
                async with _failing_as("SubscriptionCreationFailed"):
                    try:
                        await self.admin.create_subscription(wanted)
                    except Exists:
                        actual = await self.admin.get_subscription(id)
        if actual is not None and actual.topic != wanted.topic:
            raise TopicLost
        await self._update(actual or wanted, wanted)
        return actual is None

    async def keep(self, id: str, labels: dict[str, str] | None = None) -> bool:
        """Readies a subscription to wait without a reader, under new labels if any. False if it does not exist."""
        if actual := await self.get_subscription(id):
            wanted = replace(
                actual,
                labels=actual.labels if labels is None else {**labels, "cluster": self.admin.cluster},
                retention=MAX_RETENTION,
                # What a reader gives back must come again at once, and what it purges never.
                backoff=None,
                exactly_once=True,
                # No list of ours shows another project, so there Pub/Sub deletes what we have lost sight of.
                ttl=MAX_RETENTION if "/" in id else 0,
            )
            await self._update(actual, wanted)
        return actual is not None

    async def delete(self, id: str) -> None:
        stored = self.index.get(id)
        # At once, so that no object takes it over while it goes.
        self._remember(_SUBSCRIPTION, id, None)
        self._remember(_TOPIC, id, None)
        self._deleting.add(id)
        try:
            # The subscription first: it is the one that holds events, and would be left as `_deleted-topic_`.
            async with _failing_as("SubscriptionDeletionFailed"):
                with contextlib.suppress(Missing):
                    await self.admin.delete_subscription(id)
            topic = stored.topic if stored and stored.topic else id
            if not holds_users_messages(id):
                await self.delete_topic(id)
            elif is_sources_own(topic, id):
                await self.delete_topic(topic)
        except Failed:
            if stored:
                self.index.put(stored)
            raise
        finally:
            self._deleting.discard(id)

    async def delete_topic(self, id: str) -> None:
        self._remember(_TOPIC, id, None)
        async with _failing_as("TopicDeletionFailed"):
            with contextlib.suppress(Missing):
                await self.admin.delete_topic(id)

    async def get_subscription(self, id: str) -> Subscription | None:
        actual = None
        async with _failing_as("SubscriptionVerificationFailed"):
            with contextlib.suppress(Missing):
                actual = await self.admin.get_subscription(id)
        if actual is None or actual.topic == LOST_TOPIC:
            self._remember(_SUBSCRIPTION, id, actual)
        return actual

    async def verify_forever(self, seconds: float) -> None:
        failures = 0
        while True:
            self._list_wanted.clear()
            this_list, self._next_list = self._next_list, asyncio.Event()
            try:
                await self._verify()
                failures = 0
            except PubSubError as error:
                failures += 1
                log.warning("cannot list topics and subscriptions", error=str(error))
                if failures >= _FAILED_LISTS_BEFORE_OUTAGE:
                    self._set_outage(str(error))
            this_list.set()
            await asyncio.sleep(backoff(failures, 1, min(seconds, 30)) if failures else 1)
            await sleep(0 if failures else seconds - 1, self._list_wanted)

    async def _verify(self) -> None:
        self._touched = set()
        found: dict[str, Topic | None] = dict.fromkeys(self.user_topics.wanted())
        for kind, resources in ((_TOPIC, self.admin.topics), (_SUBSCRIPTION, self.admin.subscriptions)):
            unseen, others = set(self._known[kind]), 0
            async for each in resources():
                if is_ours(each.id):
                    unseen.discard(each.id)
                    self._take_listed(kind, each.id, each)
                    continue
                others += 1
                if isinstance(each, Topic) and each.id in found:
                    found[each.id] = each
            self._quotas[kind].others = others
            for id in unseen:
                self._take_listed(kind, id, None)
        self.user_topics.take(found)
        self._has_listed = True
        self._set_outage("")

    def _take_listed(self, kind: str, id: str, resource: Topic | Subscription | None) -> None:
        if id not in self._touched and self._fingerprint(resource) != self._known[kind].get(id):
            self._store(kind, id, resource)
            for wake in self._users.get(id, {}).values():
                wake()

    def _set_outage(self, outage: str) -> None:
        if bool(outage) != bool(self._outage):
            for users in self._users.values():
                for wake in users.values():
                    wake()
        self._outage = outage
        self._listed.set()

    def _may_differ(self, ctx: Context, condition: str, kind: str, wanted: Topic | Subscription) -> bool:
        if ctx.changed or not ctx.status.conditions:
            return True
        stored = ctx.status.condition(condition)
        if self._outage and stored is not None and stored.status != "False":
            raise Failed(f"{kind}VerificationFailed", self._outage, "Unknown")
        return self._known[kind].get(wanted.id) != self._fingerprint(wanted)

    async def _update(self, actual: Subscription, wanted: Subscription) -> None:
        present = actual.settings()
        paths = [path for path, value in wanted.settings().items() if value != present[path]]
        if paths := paths + ["labels"] * (_ours(actual) != _ours(wanted)):
            async with _failing_as("SubscriptionConfigUpdateFailed"):
                await self.admin.update_subscription(
                    replace(wanted, labels=_relabelled(actual, wanted)), paths
                )
        self._remember(_SUBSCRIPTION, wanted.id, wanted)

    async def _get_topic(self, id: str) -> Topic | None:
        async with _failing_as("TopicVerificationFailed"):
            with contextlib.suppress(Missing):
                return await self.admin.get_topic(id)
        return None

    def _remember(self, kind: str, id: str, resource: Topic | Subscription | None) -> None:
        self._touched.add(id)
        self._store(kind, id, resource)

    def _store(self, kind: str, id: str, resource: Topic | Subscription | None) -> None:
        if isinstance(resource, Subscription):
            self.index.put(described(resource))
        elif kind == _SUBSCRIPTION:
            self.index.remove(id)
        if "/" in id:
            return  # no list shows another project, so each pass reads what lies there
        self._quotas[kind].count(id, (resource is not None) - (id in self._known[kind]))
        if (fingerprint := self._fingerprint(resource)) is None:
            self._known[kind].pop(id, None)
        else:
            self._known[kind][id] = fingerprint

    def _fingerprint(self, resource: Topic | Subscription | None) -> int | None:
        """Covers only what we manage, so labels that others add and an organization's regions are no drift."""
        if isinstance(resource, Topic):
            retention = resource.retention * (HISTORY_LABEL in resource.labels)
            return hash((_ours(resource), resource.regions if self._regions else (), retention))
        return hash((_ours(resource), resource.topic, *resource.settings().values())) if resource else None


def _ours(resource: Topic | Subscription) -> tuple[str | None, ...]:
    return tuple(map(resource.labels.get, OUR_LABELS))


def _relabelled(actual: Topic | Subscription, wanted: Topic | Subscription) -> dict[str, str]:
    return {name: value for name, value in actual.labels.items() if name not in OUR_LABELS} | wanted.labels


@asynccontextmanager
async def _failing_as(reason: str) -> AsyncIterator[None]:
    try:
        yield
    except PubSubError as error:
        raise Failed(
            reason, str(error), "Unknown" if reason.endswith("VerificationFailed") else "False"
        ) from error


@asynccontextmanager
async def provisioner(env: Environment) -> AsyncIterator[Provisioner]:
    async with pubsub_admin(env) as admin, asyncio.TaskGroup() as tasks:
        made = Provisioner(admin, env.client, env.settings[REGIONS], env.settings[QUOTA])
        tasks.create_task(made.verify_forever(env.settings[VERIFY_SECONDS]))
        tasks.create_task(watch_service(env, "Pub/Sub", admin.ping, PubSubError))
        yield made
