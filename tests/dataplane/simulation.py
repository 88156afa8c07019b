"""The data plane's logic on queues in memory, with scripted subscribers and a clock that skips every wait."""

import asyncio
import functools
import inspect
import itertools
import selectors
import time
from collections import defaultdict, deque
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

from msgspec.structs import replace

from dataplane.cloudevents import messages
from dataplane.cloudevents.event import Event
from dataplane.deadletters.poison import PoisonMessages
from dataplane.delivery.deadlines import Deadline, Deadlines
from dataplane.delivery.dispatcher import Dispatcher
from dataplane.delivery.policy import DeliveryResult
from dataplane.delivery.throttle import ReplicaIndex
from dataplane.delivery.transport import LoopBudget, Transport
from dataplane.fanout import Fanout
from dataplane.limits.budget import Budget
from dataplane.limits.scheduler import Scheduler
from dataplane.limits.tuning import MIB, Tuning
from dataplane.parts import Parts
from dataplane.retry.renewal import Renewal
from dataplane.retry.streams import RetryStreams
from dataplane.routing.filters import Filters
from dataplane.routing.freshness import Freshness
from dataplane.routing.routes import Routes
from dataplane.sources.runner import SourceRunner
from dataplane.sources.schedules import Schedules
from dataplane.telemetry.event_log import EventLog
from dataplane.telemetry.reports import Reporter
from dataplane.telemetry.stats import Stats
from reconcilers.cloud.errors import pubsub_error
from reconcilers.eventing.queues.notes import notes_in
from reconcilers.eventing.reports.observations import verdict
from reconcilers.eventing.targets import protobuf
from reconcilers.eventing.targets.model import BrokerEntry, Queue, SourceEntry, Target, TargetsConfig
from reconcilers.kube.errors import ApiError
from reconcilers.runtime.process.clock import sleep
from reconcilers.runtime.process.fairness import CpuThrottle

START = 1_800_000_000.0
RETENTION = 7 * 86400


async def admit_all(namespace, inlet, event, account):
    pass


class _SkippingSelector(selectors.DefaultSelector):
    now = 1000.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and no timer is set"
        self.now += max(timeout, 1e-6)
        return []


def simulated(test):
    """Runs an async test in skipped time. Its first argument is a `World`."""

    @functools.wraps(test)
    def run(**arguments):
        async def main():
            async with asyncio.TaskGroup() as tasks:
                await test(World(tasks), **arguments)
                raise _Done  # which ends the replicas' tasks

        selector = _SkippingSelector()
        with (
            patch("time.monotonic", lambda: selector.now),
            patch("time.time", lambda: START + selector.now),
            asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(selector)) as runner,
        ):
            try:
                runner.run(main())
            except* _Done:
                pass

    run.__signature__ = inspect.Signature(list(inspect.signature(test).parameters.values())[1:])
    del run.__wrapped__
    return run


class _Done(Exception):
    pass


class Stored:
    def __init__(self, queue, id, message):
        self.id, self.published, self.ordering_key = id, time.time(), ""
        self.data, self.attributes = message.data, message.attributes
        self._message, self._queue = message, queue

    def hand_to(self, receiver):
        self._receiver, self.arrived, self._weight = receiver, time.monotonic(), 0
        receiver.holding += 1
        self.charge(len(self.data) + 8192)

    def ack(self):
        self._release()
        self._queue.stored.remove(self)
        if self._queue.repeats():
            again = Stored(self._queue, self.id, self._message)
            again.published = self.published
            self._queue.stored.add(again)
            asyncio.get_running_loop().call_later(3, self._queue.offer, again)

    def redeliver(self, after=0):
        self._release()
        self.data, self.attributes = self._message.data, self._message.attributes
        asyncio.get_running_loop().call_later(min(max(after, 0.01), 600), self._queue.offer, self)

    def charge(self, size):
        self._weight += size
        self._receiver.flow.memory.take(size)

    def forget_content(self):
        self.data, self.attributes = b"", {}
        self.charge(512 - self._weight)

    def _release(self):
        self._receiver.holding -= 1
        self._receiver.changed.set()
        self._receiver.flow.memory.give_back(self._weight)


class MemoryQueue:
    def __init__(self):
        self.stored, self.ready, self.receivers = set(), deque(), []
        # While set, a new stream is refused with it.
        self.pull_error = ""
        # Whether a message that is acknowledged comes again.
        self.repeats = lambda: False

    def offer(self, stored):
        self.ready.append(stored)
        for receiver in self.receivers:
            receiver.changed.set()


class MemoryReceiver:
    def __init__(self, queue, handler, flow):
        self.last_message = self.listening_since = self.holding = 0
        self.starved = False
        self.error, self.missing, self.flow, self.changed = "", False, flow, asyncio.Event()
        self._queue, self._handler, self._stopped = queue, handler, False

    async def run(self):
        await asyncio.sleep(0.02)  # a stream takes a moment to open
        while self._queue.pull_error and not self._stopped:
            self.flow.on_error(error := self._queue.pull_error)
            self.error = error
            await asyncio.sleep(1)
        self.flow.on_error("")
        self.error = ""
        self._queue.receivers.append(self)
        self.listening_since = time.monotonic()
        while not self._stopped:
            self.changed.clear()
            if not self._queue.ready:
                await self.changed.wait()
            elif self.flow.memory.has_room and self.holding < self.flow.max_held:
                self.last_message = time.monotonic()
                if (stored := self._queue.ready.popleft()).published < time.time() - RETENTION:
                    self._queue.stored.remove(stored)
                    continue
                stored.hand_to(self)
                await self._handler(stored)
            else:
                await sleep(0.5 if self.holding < self.flow.max_held else 600, self.changed)
                self.flow.make_room()
        self._queue.receivers.remove(self)

    def stop(self):
        self._stopped = True
        self.changed.set()


class MemoryQueues:
    """A topic and its subscription have one name. `refusals[topic]` is a status code that fails each publish."""

    def __init__(self):
        self.queues, self.refusals, self._ids = defaultdict(MemoryQueue), {}, itertools.count(1)

    async def publish(self, topic, message, namespace=""):
        assert len(message.attributes) <= 100 and all(
            len(each.encode()) <= 1024 for each in message.attributes.values()
        )
        await asyncio.sleep(0.005)
        if topic in self.refusals:
            raise pubsub_error(self.refusals[topic], "refused by the test")
        self.put(topic, message)

    def put(self, topic, message):
        queue = self.queues[topic]
        queue.stored.add(stored := Stored(queue, f"{next(self._ids):09}", message))
        queue.offer(stored)
        return stored

    def receiver(self, subscription, handler, flow):
        return MemoryReceiver(self.queues[subscription], handler, flow)

    def held(self, name):
        return sorted(self.queues[name].stored, key=lambda each: each.id)


class Post(NamedTuple):
    event: Event
    time: float


HANG = object()


class Subscribers:
    """In HTTP's place. `answers[url]` is a status, a result, a reply, HANG, or a function of the event."""

    def __init__(self):
        self.posts, self.answers, self.seconds = defaultdict(list), {}, 0.01
        self.deadlines = Deadlines(0.5)

    async def post(self, route, to, encoded, group, on_reply):
        url = to.url
        self.posts[url].append(Post(encoded.event, time.monotonic()))
        answer, timeout = self.answers.get(url, 202), route.target.delivery.timeout_seconds or 600
        answer = answer(encoded.event) if callable(answer) else answer
        if answer is HANG or inspect.isawaitable(answer):
            try:
                with Deadline(self.deadlines, timeout, route, group):
                    answer = await (asyncio.Event().wait() if answer is HANG else answer)
            except TimeoutError:
                return DeliveryResult(error=f"no answer within {timeout:g} s")
        await asyncio.sleep(self.seconds)
        if isinstance(answer, Event):
            return await on_reply(route, answer, encoded.event, 200)
        if isinstance(answer, DeliveryResult):
            return answer
        return DeliveryResult(answer, f"HTTP {answer}" * (answer >= 300), b"why")


class OneLease:
    """In the place of the ticks' Lease, for one replica."""

    def __init__(self):
        self.metadata = SimpleNamespace(annotations={})

    async def hold(self, annotations={}):  # noqa: B006
        self.metadata.annotations |= annotations
        return self

    release = hold


def event(id="1", data=b"", **attributes):
    return Event({"specversion": "1.0", "id": str(id), "source": "/test", "type": "test", **attributes}, data)


class SimulatedReplica:
    def __init__(self, world, index, replies=5000, raw=False, **numbers):
        """`retry_max_held=1` stands for `retry.max_held`."""
        tuning = Tuning().changed({name.replace("_", ".", 1): number for name, number in numbers.items()})
        self.routes, self.peers = Routes(Stats(tuning.reports.window_seconds)), []
        self.cut_off = False
        self._world, queues, log, cpu = (
            world,
            world.queues,
            EventLog(tuning.reports),
            CpuThrottle(time.monotonic),
        )
        self.memory = {"fanout": Budget(64 * MIB), "retry": Budget(64 * MIB), "slow": Budget(32 * MIB)}
        filters = Filters(cpu, tuning.filters, raw=raw)
        transport = Transport(
            self.routes, world.subscribers, queues, LoopBudget(replies, 1000), admit_all, filters
        )
        self.parts = parts = Parts(
            tuning,
            self.routes,
            queues,
            filters,
            Freshness(self._read_version, tuning.freshness),
            Dispatcher(transport, queues, log, lambda: index, tuning.delivery),
            transport,
            PoisonMessages(queues, log, lambda: self.peers, lambda: None, tuning.poison),
            Scheduler(tuning.turns),
            cpu,
            log,
            world.tasks,
        )
        schedules = Schedules(parts, world.lease)
        self.fanout = Fanout(parts, self.memory["fanout"])
        self.sources = SourceRunner(parts, self.memory["fanout"], schedules)
        self.retry_streams = RetryStreams(parts, self.memory["retry"], self.memory["slow"])
        parts.dispatcher.on_queued = self.retry_streams.wake
        self.reporter = Reporter(self.routes.stats, tuning.reports)
        self.take_config()
        for part in (parts.freshness, self.retry_streams, Renewal(parts), schedules, self):
            world.tasks.create_task(part.run())

    async def run(self):
        while True:
            await asyncio.sleep(self.parts.tuning.reports.seconds)
            self.reporter.observations()

    def take_config(self):
        if self.routes.version != self._world.config.version and not self.cut_off:
            self.routes.update(self._world.config)
            for part in (self.parts.dispatcher, self.fanout, self.sources, self.retry_streams):
                part.follow_config()

    async def _read_version(self, _timeout):
        await self._world.api_server()
        if self.cut_off:
            raise ApiError(503, "Unavailable", "cut off")
        self.take_config()

    def stats(self, name):
        return next(route for route in self.routes if route.target.name == name).stats

    def outcome(self, uid):
        """What its condition would say. None if the replica has nothing to say of it."""
        seen = [each for each in self.reporter.observations().items if each.uid == uid]
        return (verdict(seen) or ("", "")) if seen else None


class World:
    """Each namespace has one Broker. Its queue is named after the namespace, and a Trigger's after the Trigger."""

    def __init__(self, tasks):
        self.tasks, self.queues, self.subscribers = tasks, MemoryQueues(), Subscribers()
        self.config, self.replicas, self.lease = TargetsConfig(), [], OneLease()
        # Without it, a replica learns of a change only through its version read.
        self.watch_works = True

    async def api_server(self):
        await asyncio.sleep(0.002)

    def start(self, index=ReplicaIndex(0, 1), **settings):  # noqa: B008
        self.replicas.append(SimulatedReplica(self, index, **settings))
        return self.replicas[-1]

    def broker(self, namespace="shop", **fields):
        key, letters = f"{namespace}/b", f"{namespace}-letters"
        entry = self.config.brokers.get(key) or BrokerEntry(
            namespace,
            "b",
            namespace,
            address=f"http://broker/{key}",
            decouple_queue=Queue(namespace, namespace, True),
            dead_letter_queue=Queue(letters, letters, True),
        )
        entry = replace(entry, **fields)
        self._change(brokers={**self.config.brokers, key: entry})
        return entry

    def source(self, name, kind, config, answer=202, **fields):
        """Its sink and its retry queue have its name."""
        self.subscribers.answers[name] = answer
        sink = replace(
            Target(name, name, "shop", "", name, retry_queue=Queue(name, name, True), ready=True), **fields
        )
        letters, attributes = Queue("shop-letters", "shop-letters", True), {"type": "t", "source": "/s"}
        entry = SourceEntry(name, kind, name, "shop", sink, attributes, letters, protobuf.encode(config))
        self._change(sources={**self.config.sources, entry.key: entry})

    def _change(self, **fields):
        self.config = replace(self.config, version=str(int(self.config.version or 0) + 1), **fields)
        for replica in self.replicas * self.watch_works:
            replica.take_config()

    def trigger(self, name, answer=202, namespace="shop", **fields):
        self.subscribers.answers[name] = answer
        target = Target(name, name, namespace, "b", name, retry_queue=Queue(name, name, True), ready=True)
        self.broker(namespace, targets={**self._targets(namespace), name: replace(target, **fields)})

    def delete(self, name, namespace="shop"):
        self.broker(
            namespace, targets={key: each for key, each in self._targets(namespace).items() if key != name}
        )

    def _targets(self, namespace):
        entry = self.config.brokers.get(f"{namespace}/b")
        return entry.targets if entry else {}

    def send(self, *events, namespace="shop"):
        return [
            self.queues.put(namespace, messages.encode_new(each.arriving())) for each in events or [event()]
        ]

    def ids(self, url):
        return sorted(each.event.attributes["id"] for each in self.subscribers.posts[url])

    def times(self, url):
        return [each.time for each in self.subscribers.posts[url]]

    def letters(self, namespace="shop"):
        return [notes_in(each.attributes).cause for each in self.queues.held(f"{namespace}-letters")]
