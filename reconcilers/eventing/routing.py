"""Keeps the targets-config's entries in step with the objects. The controllers share one Routing.

Passes put in what they have worked out. This module adds what no pass would: a whole entry for a Broker that
the config lacks, the routes that outlive their Triggers, and the removal
of entries whose object vanished without being finalized or whose controller is off.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import ExitStack, asynccontextmanager

from msgspec.structs import replace

from reconcilers.api import (
    ConfigMap,
    Context,
    ControlPlane,
    Environment,
    Failed,
    Informer,
    Key,
    Read,
    Review,
    Superseded,
    Waiting,
    Watch,
    Write,
)
from reconcilers.cloud.errors import PubSubError
from reconcilers.eventing.admission import validate_trigger
from reconcilers.eventing.annotations import keeps_dead_letters
from reconcilers.eventing.entries import awaited_target, entry_for, reported_target
from reconcilers.eventing.queues.browser import Limits, QueueBrowser
from reconcilers.eventing.queues.provisioner import provisioner
from reconcilers.eventing.queues.retention import may_take_over
from reconcilers.eventing.queues.specs import dead_letter_queue_id, queue_id
from reconcilers.eventing.queues.sweeper import Sweeper
from reconcilers.eventing.settings import VERIFY_SECONDS
from reconcilers.eventing.targets.layout import ROOT, SHARD_LABEL
from reconcilers.eventing.targets.lingering import Lingering, LingeringRoutes
from reconcilers.eventing.targets.model import CHANNEL, BrokerEntry, Queue, Target, split_key
from reconcilers.eventing.targets.reader import SIZE_LIMIT
from reconcilers.eventing.targets.storage import Shard, Storage
from reconcilers.eventing.targets.writer import TargetsWriter
from reconcilers.eventing.types import (
    DEAD_LETTERS_READY,
    TRIGGER_FINALIZER,
    Broker,
    Inlet,
    Trigger,
    broker_of,
    key_of,
)

ROUTING_READS = (Read(Broker), Read(Trigger), Read(ConfigMap, Watch.BY_NAME, own_namespace=True))
ROUTING_WRITES = (Write(ConfigMap, ("create", "update", "delete"), own_namespace=True),)

# The route of a deleted Trigger outlives it this long, so that it misses no event while it is being replaced.
LINGER_SECONDS = 600

# None if the stored config has the change already.
Pending = Awaitable[None] | None


async def stored(ctx: Context, pending: Pending) -> None:
    if pending:
        await ctx.park(pending)


def controller_of(kind: str) -> str:
    return f"{kind.lower()}-controller"


class Routing:
    def __init__(
        self, env: Environment, writer: TargetsWriter, brokers: Informer[Broker], triggers: Informer[Trigger]
    ) -> None:
        self._env = env
        self.writer = writer
        self._brokers = brokers
        self._triggers = triggers
        self._provision = env.use(provisioner)
        self._lingering = LingeringRoutes()

    def header(self, inlet: Inlet) -> BrokerEntry | None:
        """As the config has it now."""
        header = self.writer.header(key_of(inlet))
        return header if header and header.id == inlet.metadata.uid else None

    def target(self, trigger: Trigger) -> Target | None:
        target = self.writer.target(str(broker_of(trigger)), trigger.metadata.name)
        return target if target and target.id == trigger.metadata.uid else None

    def dead_letter_queue(self, broker_key: Key) -> Queue:
        header = self.writer.header(str(broker_key))
        broker = self._brokers.get(broker_key)
        return header.dead_letter_queue if header and broker and header.id == broker.metadata.uid else Queue()

    def lingers_on(self, queue: str) -> bool:
        return bool(self._lingering.feeding(queue))

    def put_broker(self, broker: Broker, queue: Queue, dead_letters: Queue, namespace_uid: str) -> Pending:
        if self._is_current(broker):
            before = self.header(broker)
            entry = entry_for(broker, self._env.settings, queue, dead_letters)
            self.writer.put_header(entry)
            if before is None:
                self._add_missing_targets(broker)
            if queue.ready and not (before and before.decouple_queue == queue):
                self._await_triggers(broker, namespace_uid)
        return self.writer.pending(str(broker.key))

    def put_trigger(self, trigger: Trigger, broker: Broker, target: Target) -> Pending:
        broker_key = str(broker.key)
        current = self._triggers.get(trigger.key)
        if not self._is_current(broker) or current is None or _identity(current) != _identity(trigger):
            raise Superseded
        if not self.writer.has_header(broker_key):
            self._add_broker(broker)
        # A route that lingers queues the events until its successor has a queue.
        route = self._lingering.get(trigger.key)
        lingers_here = route is not None and route.broker == broker_key
        if target.retry_queue.ready or not (lingers_here and self.writer.target(broker_key, target.name)):
            self.writer.put_target(broker_key, target)
            if lingers_here:
                self._lingering.pop(trigger.key)
            self._end_lingering(trigger.key)
        return self.writer.pending(broker_key, target.name)

    def put_subscriber(self, channel_key: str, target: Target) -> None:
        """It takes the place of a route that lingers on the same queue."""
        self.writer.put_target(channel_key, target)
        self._lingering.pop(Key(channel_key, target.name))
        for key in self._lingering.feeding(target.retry_queue.topic):
            if key.namespace == channel_key:
                self._end_lingering(key)

    def remove_subscriber(self, channel_key: str, name: str, *, retain: bool) -> None:
        if target := self.writer.target(channel_key, name):
            queues = (self.writer.target(channel_key, each) for each in self.writer.target_names(channel_key))
            succeeded = (
                sum(each is not None and each.retry_queue == target.retry_queue for each in queues) > 1
            )
            self._retire(channel_key, target, retain and not succeeded)

    def remove_inlet(self, inlet: Inlet) -> Pending:
        if header := self.header(inlet):
            self.drop_inlet(header.key)
        return self.writer.pending(key_of(inlet))

    def remove_trigger(self, trigger: Trigger, *, retain: bool) -> Pending:
        broker_key, name = str(broker_of(trigger)), trigger.metadata.name
        target = self.writer.target(broker_key, name)
        if target is not None and target.id == trigger.metadata.uid:
            self._retire(broker_key, target, retain)
        elif not retain:
            self._end_lingering(trigger.key)
        return self.writer.pending(broker_key, name)

    async def end_lingering_routes(self) -> None:
        while True:
            await asyncio.sleep(min(self._env.settings[VERIFY_SECONDS], 10))
            behind: dict[str, bool] = {}
            for key, route in self._lingering:
                if route.end > time.time():
                    continue
                target, kept = (
                    self.writer.target(route.broker, key.name),
                    self._provision.index.get(route.queue),
                )
                if target and target.awaited and kept and not 0 < kept.until < time.time():
                    if route.broker not in behind:
                        behind[route.broker] = await self._holds_events_before(route.broker, route.end)
                    if behind[route.broker]:
                        continue
                if self._lingering.get(key) == route:
                    self._end_lingering(key)

    async def sync_with_cluster(self) -> None:
        """Before the first write: drop what has no object any more, and add what the stored config lacks."""
        limited_to = self._env.cache.namespaces
        for source in self.writer.source_keys():
            kind, namespace, _ = split_key(source)
            if namespace in (limited_to or (namespace,)) and not self._env.is_enabled(controller_of(kind)):
                self.writer.remove_source(source)
        for channel in self.writer.channel_keys():
            kind, namespace, _ = split_key(channel)
            if namespace in (limited_to or (namespace,)) and not self._env.is_enabled(controller_of(kind)):
                self.drop_inlet(channel)
        for broker_key in self.writer.broker_keys():
            key = Key(*broker_key.partition("/")[::2])
            if limited_to and key.namespace not in limited_to:
                continue
            header = self.writer.header(broker_key)
            # Dropping an entry loses events, so confirm a missing object with the API server.
            broker = self._brokers.get(key) or await self._env.client.get(Broker, key)
            if header is None or broker is None or not broker.live or broker.metadata.uid != header.id:
                self.writer.remove_broker(broker_key)
                continue
            for name in self.writer.target_names(broker_key):
                own = Key(key.namespace, name)
                trigger = self._triggers.get(own) or await self._env.client.get(Trigger, own)
                target = self.writer.target(broker_key, name)
                if target and (target.awaited or trigger is None or _identity(trigger) != (target.id, key)):
                    self._retire(broker_key, target, target.retain)
        for broker in list(self._brokers.objects.values()):
            if broker.live and self.writer.has_header(str(broker.key)):
                self._add_missing_targets(broker)
            elif broker.live and broker.status.is_true("SubscriptionReady"):
                with contextlib.suppress(Waiting):
                    self._add_broker(broker)

    def broker_changed(self, old: Broker | None, new: Broker | None) -> None:
        if old is not None and (new is None or not new.ours):
            self.drop_inlet(str(old.key))

    def trigger_changed(self, old: Trigger | None, new: Trigger | None) -> None:
        if old is not None and (new is None or new.spec.broker != old.spec.broker):
            broker_key = str(broker_of(old))
            if target := self.writer.target(broker_key, old.metadata.name):
                self._retire(broker_key, target, target.retain and new is None)

    async def _holds_events_before(self, broker_key: str, moment: float) -> bool:
        if (header := self.writer.header(broker_key)) is None:
            return False
        try:
            browser = QueueBrowser(self._provision.admin, header.decouple_queue.subscription, Limits())
            return await browser.oldest() < moment
        except PubSubError:
            return True

    def _await_triggers(self, broker: Broker, namespace_uid: str) -> None:
        """A Broker may be restored before its Triggers. Their queues get its events until they are back too."""
        broker_key, cluster = str(broker.key), self._provision.admin.cluster
        listed = set(self.writer.target_names(broker_key))
        queues = self._provision.index.of_inlet(*broker.key)
        # Those of another cluster only if the Broker's own queue came from there.
        clusters = {cluster, self._provision.inherited_from.pop(broker.metadata.uid, cluster)}
        for queue in queues:
            target = awaited_target(broker, queue)
            mine = any(may_take_over(queue, each, namespace_uid) for each in clusters)
            if mine and not queue.lost_topic and target.name not in listed:
                with contextlib.suppress(Waiting):
                    self._retire(broker_key, target, retain=True)

    def _retire(self, broker_key: str, target: Target, retain: bool) -> None:
        # A subscriber's name is unique only in its Channel.
        key = Key(broker_key if target.inlet_type == CHANNEL else target.namespace, target.name)
        if retain and target.retry_queue.ready:
            self.writer.put_target(broker_key, replace(target, ready=False, address="", retain=True))
            queues = target.retry_queue.topic, target.order_queue.topic
            self._lingering.put(key, Lingering(broker_key, *queues, time.time() + LINGER_SECONDS))
        else:
            self._lingering.pop(key)
            self.writer.remove_target(broker_key, target.name)

    def _end_lingering(self, key: Key) -> None:
        if route := self._lingering.pop(key):
            self.writer.remove_target(route.broker, key.name)

    def drop_inlet(self, broker_key: str) -> None:
        self.writer.remove_broker(broker_key)
        for key, route in self._lingering:
            if route.broker == broker_key:
                self._lingering.pop(key)

    def _is_current(self, broker: Broker) -> bool:
        current = self._brokers.get(broker.key)
        return current is not None and current.live and current.metadata.uid == broker.metadata.uid

    def _add_broker(self, broker: Broker) -> None:
        """From its status, until its own pass."""
        id, status, settings = queue_id(broker), broker.status, self._env.settings
        dead_letters = Queue()
        if keeps_dead_letters(settings, broker):
            dead_letters = _queue(dead_letter_queue_id(broker), status.is_true(DEAD_LETTERS_READY))
        queue = _queue(id, status.is_true("SubscriptionReady"))
        self.writer.put_header(entry_for(broker, settings, queue, dead_letters))
        self._add_missing_targets(broker)

    def _add_missing_targets(self, broker: Broker) -> None:
        """Until its own pass, a Trigger whose queue exists is listed as not ready, so its events are queued."""
        broker_key, settings = str(broker.key), self._env.settings
        listed = set(self.writer.target_names(broker_key))
        for trigger in self._triggers.find(broker_of, broker.key):
            held = TRIGGER_FINALIZER in trigger.metadata.finalizers and not trigger.deleting
            if trigger.metadata.name in listed or not held or not trigger.status.is_true("SubscriptionReady"):
                continue
            if not trigger.faults and not any(validate_trigger(Review(trigger, None, settings))):
                # If the config is full, the Trigger's own pass will say so.
                with contextlib.suppress(Waiting):
                    self.writer.put_target(broker_key, reported_target(trigger, broker, settings))


def _queue(id: str, ready: bool) -> Queue:
    return Queue(id, id, ready)


def _identity(trigger: Trigger) -> tuple[str, Key]:
    return trigger.metadata.uid, broker_of(trigger)


@asynccontextmanager
async def routing(env: Environment) -> AsyncIterator[Routing]:
    namespace = env.settings.namespace
    with ExitStack() as stack:
        brokers = stack.enter_context(env.cache.watch(Broker))
        triggers = stack.enter_context(env.cache.watch(Trigger))
        root = stack.enter_context(env.cache.watch(ConfigMap, namespace, name=ROOT))
        shards = stack.enter_context(env.cache.watch(Shard, namespace, labels=SHARD_LABEL))
        control_plane = stack.enter_context(env.cache.watch(ControlPlane))
        for informer in (root, shards):
            await informer.wait_settled()
            if not informer.synced:
                raise Failed("TargetsConfigNotStored", informer.problem)
        storage = Storage(env.client, namespace, root, shards)
        writer = TargetsWriter(storage, await storage.load(), env.settings[SIZE_LIMIT])
        table = Routing(env, writer, brokers, triggers)
        stack.callback(brokers.subscribe(table.broker_changed))
        stack.callback(triggers.subscribe(table.trigger_changed))
        for owners in (brokers, triggers):
            stack.callback(owners.subscribe(env.use(provisioner).object_changed))
        for source in (root, shards, control_plane):
            stack.callback(source.subscribe(writer.check_storage))
        await table.sync_with_cluster()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(writer.run(paused=lambda: env.management_state != "Managed"))
            tasks.create_task(table.end_lingering_routes())
            sweeper = Sweeper(env, env.use(provisioner), table.lingers_on)
            tasks.create_task(sweeper.run(env.settings[VERIFY_SECONDS]))
            yield table
