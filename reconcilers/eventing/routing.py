"""Keeps the targets-config's entries in step with the objects. Both controllers share one Routing.

Passes put in what they have worked out. This module adds what no pass would: a whole entry for a Broker that
the config lacks, and the removal of entries whose object vanished without being finalized.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import ExitStack, asynccontextmanager

from msgspec.structs import replace

from reconcilers.api import (
    ConfigMap,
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
from reconcilers.eventing.admission import validate_trigger
from reconcilers.eventing.annotations import keeps_dead_letters
from reconcilers.eventing.entries import entry_for, queue_entry, target_for
from reconcilers.eventing.queues.specs import dead_letter_queue_id, own_queue_id, queue_id
from reconcilers.eventing.targets.layout import ROOT, SHARD_LABEL
from reconcilers.eventing.targets.model import BrokerEntry, Queue, Target
from reconcilers.eventing.targets.reader import SIZE_LIMIT
from reconcilers.eventing.targets.storage import Shard, Storage
from reconcilers.eventing.targets.writer import TargetsWriter
from reconcilers.eventing.types import DEAD_LETTERS_READY, TRIGGER_FINALIZER, Broker, Trigger, broker_of

ROUTING_READS = (Read(Broker), Read(Trigger), Read(ConfigMap, Watch.BY_NAME, own_namespace=True))
ROUTING_WRITES = (Write(ConfigMap, ("create", "update", "delete"), own_namespace=True),)

# The route of a retained Trigger outlives it this long, so that it misses no event while it is being replaced.
LINGER_SECONDS = 600

# None if the stored config has the change already.
Pending = Awaitable[None] | None


class Routing:
    def __init__(
        self, env: Environment, writer: TargetsWriter, brokers: Informer[Broker], triggers: Informer[Trigger]
    ) -> None:
        self._env = env
        self.writer = writer
        self._brokers = brokers
        self._triggers = triggers
        # The routes that outlive their Triggers: the Broker's key, and when the route ends on the monotonic clock.
        self._lingering: dict[Key, tuple[str, float]] = {}

    def queue(self, owner: Broker | Trigger, id: str | None, ready: bool) -> Queue:
        """The queue to route to. One that cannot be checked right now still exists, so events keep flowing through it.

        `id` is None while it is not known which queue is the object's.
        """
        if ready and id:
            return queue_entry(id, True)
        if isinstance(owner, Broker):
            header = self._header(owner)
            routed = header.decouple_queue if header else None
        else:
            target = self.writer.target(str(broker_of(owner)), owner.metadata.name)
            routed = target.retry_queue if target and target.id == owner.metadata.uid else None
        return (
            routed if routed and id in (None, routed.topic) else queue_entry(id or own_queue_id(owner), False)
        )

    def dead_letter_queue(self, broker: Broker) -> Queue:
        """As the config has it now."""
        header = self._header(broker)
        return header.dead_letter_queue if header else Queue()

    def put_broker(self, broker: Broker, queue: Queue, dead_letters: Queue) -> Pending:
        if self._is_current(broker):
            known = self.writer.has_header(str(broker.key))
            self.writer.put_header(entry_for(broker, self._env.settings, queue, dead_letters))
            if not known:
                self._add_missing_targets(broker)
        return self.writer.pending(str(broker.key))

    def put_trigger(self, trigger: Trigger, broker: Broker, target: Target) -> Pending:
        broker_key = str(broker.key)
        current = self._triggers.get(trigger.key)
        if not self._is_current(broker) or current is None or _identity(current) != _identity(trigger):
            raise Superseded
        if not self.writer.has_header(broker_key):
            self._add_broker(broker)
        # A route that lingers parks the events until its successor has a queue.
        lingers_here = trigger.key in self._lingering and self._lingering[trigger.key][0] == broker_key
        if target.retry_queue.ready or not (lingers_here and self.writer.target(broker_key, target.name)):
            self.writer.put_target(broker_key, target)
            if lingers_here:
                del self._lingering[trigger.key]
            self._end_lingering(trigger.key)
        return self.writer.pending(broker_key, target.name)

    def remove_broker(self, broker: Broker) -> Pending:
        if header := self._header(broker):
            self.writer.remove_broker(header.key)
        return self.writer.pending(str(broker.key))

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
            await asyncio.sleep(LINGER_SECONDS / 60)
            for key in [key for key, (_, end) in self._lingering.items() if end < time.monotonic()]:
                self._end_lingering(key)

    async def sync_with_cluster(self) -> None:
        """Before the first write: drop what has no object any more, and add what the stored config lacks."""
        limited_to = self._env.cache.namespaces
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
                if target is not None and (trigger is None or _identity(trigger) != (target.id, key)):
                    self._retire(broker_key, target, target.retain)
        for broker in list(self._brokers.objects.values()):
            if broker.live and self.writer.has_header(str(broker.key)):
                self._add_missing_targets(broker)
            elif broker.live and broker.status.is_true("SubscriptionReady"):
                with contextlib.suppress(Waiting):
                    self._add_broker(broker)

    def broker_changed(self, old: Broker | None, new: Broker | None) -> None:
        if old is not None and (new is None or not new.ours):
            self.writer.remove_broker(str(old.key))

    def trigger_changed(self, old: Trigger | None, new: Trigger | None) -> None:
        if old is not None and (new is None or new.spec.broker != old.spec.broker):
            broker_key = str(broker_of(old))
            if target := self.writer.target(broker_key, old.metadata.name):
                self._retire(broker_key, target, target.retain and new is None)

    def _retire(self, broker_key: str, target: Target, retain: bool) -> None:
        key = Key(target.namespace, target.name)
        if retain and target.retry_queue.ready:
            self._lingering.setdefault(key, (broker_key, time.monotonic() + LINGER_SECONDS))
            self.writer.put_target(broker_key, replace(target, ready=False, address="", retain=True))
        else:
            self._lingering.pop(key, None)
            self.writer.remove_target(broker_key, target.name)

    def _end_lingering(self, key: Key) -> None:
        if lingering := self._lingering.pop(key, None):
            self.writer.remove_target(lingering[0], key.name)

    def _header(self, broker: Broker) -> BrokerEntry | None:
        header = self.writer.header(str(broker.key))
        return header if header and header.id == broker.metadata.uid else None

    def _is_current(self, broker: Broker) -> bool:
        current = self._brokers.get(broker.key)
        return current is not None and current.live and current.metadata.uid == broker.metadata.uid

    def _add_broker(self, broker: Broker) -> None:
        """From its status, until its own pass."""
        id, status, settings = queue_id(broker), broker.status, self._env.settings
        dead_letters = Queue()
        if keeps_dead_letters(settings, broker):
            dead_letters = queue_entry(dead_letter_queue_id(id), status.is_true(DEAD_LETTERS_READY))
        queue = queue_entry(id, status.is_true("SubscriptionReady"))
        self.writer.put_header(entry_for(broker, settings, queue, dead_letters))
        self._add_missing_targets(broker)

    def _add_missing_targets(self, broker: Broker) -> None:
        """Until its own pass, a Trigger whose queue exists is listed as not ready, so its events are parked."""
        broker_key, settings = str(broker.key), self._env.settings
        listed = set(self.writer.target_names(broker_key))
        for trigger in self._triggers.find(broker_of, broker.key):
            held = TRIGGER_FINALIZER in trigger.metadata.finalizers and not trigger.deleting
            if trigger.metadata.name in listed or not held or not trigger.status.is_true("SubscriptionReady"):
                continue
            if not trigger.faults and not any(validate_trigger(Review(trigger, None, settings))):
                # If the config is full, the Trigger's own pass will say so.
                with contextlib.suppress(Waiting):
                    queue = queue_entry(queue_id(trigger), True)
                    self.writer.put_target(broker_key, target_for(trigger, broker, settings, queue))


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
        for source in (root, shards, control_plane):
            stack.callback(source.subscribe(writer.check_storage))
        await table.sync_with_cluster()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(writer.run(paused=lambda: env.management_state != "Managed"))
            tasks.create_task(table.end_lingering_routes())
            yield table
