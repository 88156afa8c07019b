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

from reconcilers.api import Context, Environment, Failed, backoff
from reconcilers.cloud.errors import Exists, Missing, PubSubError
from reconcilers.cloud.outages import watch_service
from reconcilers.eventing.queues.admin import PubSubAdmin, Subscription, Topic, pubsub_admin
from reconcilers.eventing.queues.kept import KeptQueues
from reconcilers.eventing.queues.sink_topics import SinkTopics
from reconcilers.eventing.queues.specs import OUR_LABELS, OUR_PREFIX, QueueSpec, namespace_in
from reconcilers.eventing.settings import REGIONS, VERIFY_SECONDS

log = structlog.get_logger()

# One failed list is a blip. Only this many in a row turn the conditions of objects that were fine.
_FAILED_LISTS_BEFORE_OUTAGE = 3
_TOPIC, _SUBSCRIPTION = "Topic", "Subscription"


class Provisioner:
    def __init__(self, admin: PubSubAdmin, regions: tuple[str, ...]) -> None:
        self.admin = admin
        self.kept = KeptQueues()
        self._regions = tuple(sorted(set(regions)))
        # Fingerprints, by kind and ID.
        self._known: dict[str, dict[str, int]] = {_TOPIC: {}, _SUBSCRIPTION: {}}
        # The IDs that passes changed while a list was being read, which that list may not show.
        self._touched: set[str] = set()
        self._owners: dict[str, Callable[[], None]] = {}
        self._outage = ""
        self._has_listed = False
        # Set once the first list has been read, or has failed often enough to count as an outage.
        self._listed = asyncio.Event()
        self._list_wanted = asyncio.Event()
        # Set when the next list to begin has ended.
        self._next_list = asyncio.Event()
        self.sinks = SinkTopics(admin)
        self._warned: set[str] = set()

    def warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning(message)

    def exists(self, id: str) -> bool:
        """Whether the topic or the subscription exists. Call `wait_listed` first."""
        return any(id in known for known in self._known.values())

    async def wait_listed(self, ctx: Context) -> None:
        """Returns once the project's queues have been listed. Only that list tells which queue is whose."""
        if not self._listed.is_set():
            await ctx.park(self._listed.wait())
        if not self._has_listed:
            raise Failed("TopicVerificationFailed", self._outage, "Unknown")

    async def list_again(self, ctx: Context) -> None:
        self._list_wanted.set()
        await ctx.park(self._next_list.wait())

    async def ensure(
        self, ctx: Context, spec: QueueSpec, conditions: tuple[str, str] = ("TopicReady", "SubscriptionReady")
    ) -> bool:
        """Sets the topic's and the subscription's condition, which may be the same. True if both exist as asked."""
        self._owners[spec.id] = ctx.waker()
        labels = {**spec.labels, "cluster": self.admin.cluster}
        async with ctx.step(conditions[0], keep_going=True):
            topic = Topic(spec.id, labels, self._regions)
            if self._may_differ(ctx, conditions[0], _TOPIC, topic):
                await self._ensure_topic(topic)
            async with ctx.step(conditions[1], keep_going=True):
                subscription = Subscription(spec.id, labels, spec.id, spec.backoff)
                if self._may_differ(ctx, conditions[1], _SUBSCRIPTION, subscription):
                    await self._ensure_subscription(ctx, subscription)
                    self.reserve(spec.id, labels)
                return True
        return False

    def reserve(self, id: str, labels: dict[str, str]) -> None:
        """Notes whose the queue is now, so that it does not expire before its labels say so."""
        self._touched.add(id)
        self.kept.put(id, {**labels, "cluster": self.admin.cluster})

    async def add_labels(self, id: str, labels: dict[str, str]) -> bool:
        """For a queue that its object leaves behind. False if the subscription does not exist."""
        self._owners.pop(id, None)
        if topic := await self._get_topic(id):
            topic = replace(topic, labels=topic.labels | labels)
            async with _failing_as("TopicConfigUpdateFailed"):
                await self.admin.update_topic(topic, ["labels"])
            self._remember(_TOPIC, id, self._fingerprint(topic))
        if subscription := await self._get_subscription(id):
            subscription = replace(subscription, labels=subscription.labels | labels)
            async with _failing_as("SubscriptionConfigUpdateFailed"):
                await self.admin.update_subscription(subscription, ["labels"])
            self._remember(_SUBSCRIPTION, id, self._fingerprint(subscription))
            self.reserve(id, subscription.labels)
        return subscription is not None

    async def delete(self, id: str) -> bool:
        """False if neither the topic nor the subscription existed."""
        self._owners.pop(id, None)
        existed = False
        # The subscription first: it is the one that holds events, and would be left as `_deleted-topic_`.
        for kind, delete in (
            (_SUBSCRIPTION, self.admin.delete_subscription),
            (_TOPIC, self.admin.delete_topic),
        ):
            self._remember(kind, id, None)
            async with _failing_as(f"{kind}DeletionFailed"):
                with contextlib.suppress(Missing):
                    await delete(id)
                    existed = True
        self.reserve(id, {})
        return existed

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
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._list_wanted.wait(), 0 if failures else seconds - 1)

    async def expire_forever(self, env: Environment, seconds: float) -> None:
        """Deletes this cluster's retained queues once their time is up."""
        while True:
            await asyncio.sleep(seconds)
            for each in [each for each in self.kept if 0 < each.until < time.time()]:
                watched = not env.cache.namespaces or namespace_in(each.id) in env.cache.namespaces
                ours = each.cluster == self.admin.cluster and watched and env.management_state == "Managed"
                if not ours or self.kept.get(each.id) != each:
                    continue
                self.reserve(each.id, {})
                try:
                    await self.delete(each.id)
                    log.warning("deleted a retained queue that no object took over", queue=each.id)
                except Failed as error:
                    log.warning("cannot delete an expired queue", queue=each.id, error=str(error))

    async def _verify(self) -> None:
        self._touched = set()
        sinks, found = self.sinks.wanted(), set()
        for kind, resources in ((_TOPIC, self.admin.topics), (_SUBSCRIPTION, self.admin.subscriptions)):
            unseen = set(self._known[kind])
            async for each in resources():
                if each.id.startswith(OUR_PREFIX):
                    unseen.discard(each.id)
                    self._take_listed(kind, each.id, each)
                elif kind == _TOPIC and each.id in sinks:
                    found.add(each.id)
            for id in unseen:
                self._take_listed(kind, id, None)
        self.sinks.take({id: id in found for id in sinks})
        self._has_listed = True
        self._set_outage("")

    def _take_listed(self, kind: str, id: str, resource: Topic | Subscription | None) -> None:
        if id in self._touched:
            return
        if kind == _SUBSCRIPTION:
            self.kept.put(id, resource.labels if resource else {})
        fingerprint = self._fingerprint(resource) if resource else None
        if fingerprint != self._known[kind].get(id):
            self._store(kind, id, fingerprint)
            if wake := self._owners.get(id):
                wake()

    def _set_outage(self, outage: str) -> None:
        if bool(outage) != bool(self._outage):
            for wake in self._owners.values():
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

    async def _ensure_topic(self, wanted: Topic) -> None:
        actual = await self._get_topic(wanted.id) if wanted.id in self._known[_TOPIC] else None
        if actual is None:
            # A subscription of an earlier topic of this name never attaches to the new one.
            self._remember(_SUBSCRIPTION, wanted.id, None)
            self._remember(_TOPIC, wanted.id, None)
            async with _failing_as("TopicCreationFailed"):
                try:
                    await self.admin.create_topic(wanted)
                except Exists:
                    actual = await self.admin.get_topic(wanted.id)
        if actual is not None:
            paths = ["labels"] if _ours(actual) != _ours(wanted) else []
            if wanted.regions and actual.regions != wanted.regions:
                paths.append("message_storage_policy")
            if paths:
                async with _failing_as("TopicConfigUpdateFailed"):
                    await self.admin.update_topic(replace(wanted, labels=_relabelled(actual, wanted)), paths)
        self._remember(_TOPIC, wanted.id, self._fingerprint(wanted))

    async def _ensure_subscription(self, ctx: Context, wanted: Subscription) -> None:
        id = wanted.id
        actual = await self._get_subscription(id) if id in self._known[_SUBSCRIPTION] else None
        async with _failing_as("SubscriptionCreationFailed"):
            if actual is None:
                self._remember(_SUBSCRIPTION, id, None)
                try:
                    await self.admin.create_subscription(wanted)
                except Exists:
                    actual = await self.admin.get_subscription(id)
            if actual is not None and actual.topic != wanted.topic:
                ctx.event(
                    "SubscriptionRecreated",
                    f"Subscription {id} had lost its topic; the events it held are gone",
                )
                self._remember(_SUBSCRIPTION, id, None)
                await self.admin.delete_subscription(id)
                await self.admin.create_subscription(wanted)
                actual = None
        if actual is not None:
            differs = {
                "labels": _ours(actual) != _ours(wanted),
                "retry_policy": actual.backoff != wanted.backoff,
            }
            if paths := [*actual.hazards, *(path for path, changed in differs.items() if changed)]:
                async with _failing_as("SubscriptionConfigUpdateFailed"):
                    await self.admin.update_subscription(
                        replace(wanted, labels=_relabelled(actual, wanted)), paths
                    )
        self._remember(_SUBSCRIPTION, id, self._fingerprint(wanted))

    async def _get_topic(self, id: str) -> Topic | None:
        async with _failing_as("TopicVerificationFailed"):
            with contextlib.suppress(Missing):
                return await self.admin.get_topic(id)
        return None

    async def _get_subscription(self, id: str) -> Subscription | None:
        async with _failing_as("SubscriptionVerificationFailed"):
            with contextlib.suppress(Missing):
                return await self.admin.get_subscription(id)
        return None

    def _remember(self, kind: str, id: str, fingerprint: int | None) -> None:
        self._touched.add(id)
        self._store(kind, id, fingerprint)

    def _store(self, kind: str, id: str, fingerprint: int | None) -> None:
        if fingerprint is None:
            self._known[kind].pop(id, None)
        else:
            self._known[kind][id] = fingerprint

    def _fingerprint(self, resource: Topic | Subscription) -> int:
        """Covers only what we manage, so labels that others add and an organization's regions are no drift."""
        if isinstance(resource, Topic):
            return hash((_ours(resource), resource.regions if self._regions else ()))
        return hash((_ours(resource), resource.topic, resource.backoff, resource.hazards))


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
        ) from None


@asynccontextmanager
async def provisioner(env: Environment) -> AsyncIterator[Provisioner]:
    async with pubsub_admin(env) as admin, asyncio.TaskGroup() as tasks:
        made = Provisioner(admin, env.settings[REGIONS])
        tasks.create_task(made.verify_forever(env.settings[VERIFY_SECONDS]))
        tasks.create_task(made.expire_forever(env, env.settings[VERIFY_SECONDS]))
        tasks.create_task(watch_service(env, "Pub/Sub", admin.ping, PubSubError))
        yield made
