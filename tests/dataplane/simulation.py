"""The data plane's logic on queues in memory, with scripted subscribers and a clock that skips every wait."""

import asyncio
import functools
import inspect
import itertools
import selectors
import time
from collections import defaultdict, deque
from typing import NamedTuple
from unittest.mock import patch

from msgspec.structs import replace

from dataplane.cloudevents import messages
from dataplane.cloudevents.event import Event
from dataplane.deadletters.poison import SetAside
from dataplane.delivery.dispatcher import Courier
from dataplane.delivery.loops import ReplyBudget
from dataplane.delivery.parts import Parts
from dataplane.delivery.rate import Seat
from dataplane.delivery.result import Answer, Interrupted
from dataplane.delivery.transport import Forwarder
from dataplane.fanout import Fanout
from dataplane.limits.budget import MIB, Budget
from dataplane.limits.scheduler import Scheduler
from dataplane.retry.streams import Retrier
from dataplane.routing.filters import Filters
from dataplane.routing.freshness import Freshness
from dataplane.routing.routes import Routes
from dataplane.telemetry.event_log import EventLog
from dataplane.telemetry.reports import Reporter
from reconcilers.cloud.errors import pubsub_error
from reconcilers.eventing.targets.model import BrokerEntry, Queue, Target, TargetsConfig
from reconcilers.runtime.process.fairness import CpuThrottle

START = 1_800_000_000.0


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
        self.id, self.published = id, time.time()
        self.data, self.attributes = message.data, message.attributes
        self._message, self._queue = message, queue

    def hand_to(self, receiver):
        self._receiver, self.arrived, self._weight = receiver, time.monotonic(), 0
        receiver.holding += 1
        self.charge(len(self.data) + 8192)

    def ack(self):
        self._release()
        self._queue.stored.remove(self)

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

    def offer(self, stored):
        self.ready.append(stored)
        for receiver in self.receivers:
            receiver.changed.set()


class MemoryReceiver:
    def __init__(self, queue, handler, flow):
        self.last_message = self.listening_since = self.holding = 0
        self.error, self.missing, self.flow, self.changed = "", False, flow, asyncio.Event()
        self._queue, self._handler, self._stopped = queue, handler, False

    async def run(self):
        await asyncio.sleep(0.02)  # a stream takes a moment to open
        while self._queue.pull_error and not self._stopped:
            self.error = self._queue.pull_error
            await asyncio.sleep(1)
        self.error = ""
        self._queue.receivers.append(self)
        self.listening_since = time.monotonic()
        while not self._stopped:
            self.changed.clear()
            if not self._queue.ready:
                await self.changed.wait()
            elif self.flow.memory.has_room and self.holding < self.flow.most_held:
                self.last_message = time.monotonic()
                (stored := self._queue.ready.popleft()).hand_to(self)
                await self._handler(stored)
            else:
                await asyncio.sleep(0.5)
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
    """In the Sender's place. `answers[url]` is a status, an Answer, a reply, HANG, or a function of the event."""

    def __init__(self):
        self.posts, self.answers, self.seconds, self._hanging = defaultdict(list), {}, 0.01, {}

    async def post(self, route, url, parcel, *, timeout, interruptible, on_reply, **_):
        self.posts[url].append(Post(parcel.event, time.monotonic()))
        answer = self.answers.get(url, 202)
        answer = answer(parcel.event) if callable(answer) else answer
        if answer is HANG:
            self._hanging[cut := asyncio.Event()] = route.broker if interruptible else None, time.monotonic()
            try:
                await asyncio.wait_for(cut.wait(), timeout)
            except TimeoutError:
                return Answer(error=f"no answer within {timeout:g} s")
            finally:
                del self._hanging[cut]
            raise Interrupted
        await asyncio.sleep(self.seconds)
        if isinstance(answer, Event):
            return await on_reply(route, answer, parcel.event, 200)
        return (
            answer
            if isinstance(answer, Answer)
            else Answer(answer, f"HTTP {answer}" * (answer >= 300), b"why")
        )

    def interrupt_slow(self, broker, seconds):
        for cut, (its, began) in self._hanging.items():
            if its is broker and time.monotonic() - began > seconds:
                cut.set()


def event(id="1", data=b"", **attributes):
    return Event({"specversion": "1.0", "id": str(id), "source": "/test", "type": "test", **attributes}, data)


class SimulatedReplica:
    def __init__(self, world, seat, replies=5000, raw=False):
        self.routes, self.peers, self.version_reads = Routes(), [], 0
        self._world, queues, log, time_share = world, world.queues, EventLog(), CpuThrottle(time.monotonic)
        self.memory = {"fanout": Budget(64 * MIB), "retry": Budget(64 * MIB)}
        forwarder = Forwarder(self.routes, world.subscribers, queues, ReplyBudget(replies))
        courier = Courier(forwarder, queues, log, lambda: seat, lambda *args: self.retrier.wake(*args))
        self.parts = Parts(
            queues,
            Filters(time_share, raw=raw),
            courier,
            forwarder,
            world.subscribers,
            Freshness(self._read_version),
            Scheduler(),
            time_share,
            log,
            SetAside(queues, log, lambda: self.peers, lambda: None),
            world.tasks,
        )
        self.fanout = Fanout(self.routes, self.parts, self.memory["fanout"])
        self.retrier = Retrier(self.routes, self.parts, self.memory["retry"])
        self.reporter = Reporter(self.routes)
        self.take_config()
        world.tasks.create_task(self.parts.freshness.run())
        world.tasks.create_task(self.retrier.run())

    def take_config(self):
        if self.routes.version != self._world.config.version:
            self.routes.update(self._world.config)
            self.fanout.follow_config()
            self.retrier.follow_config()

    async def _read_version(self, _timeout):
        self.version_reads += 1
        await self._world.api_server()
        self.take_config()

    def tally(self, name, namespace="shop"):
        return self.routes.find_trigger(namespace, name).tally

    def outcome(self, name):
        return next(
            ((each.reason, each.message) for each in self.reporter.outcomes() if each.name == name), None
        )


class World:
    """Each namespace has one Broker. Its queue is named after the namespace, and a Trigger's after the Trigger."""

    def __init__(self, tasks):
        self.tasks, self.queues, self.subscribers = tasks, MemoryQueues(), Subscribers()
        self.config, self.replicas = TargetsConfig(), []
        # Without it, a replica learns of a change only through its version read.
        self.watch_works = True

    async def api_server(self):
        await asyncio.sleep(0.002)

    def start(self, seat=Seat(0, 1), **settings):  # noqa: B008
        self.replicas.append(SimulatedReplica(self, seat, **settings))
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
        self.config = TargetsConfig(
            {**self.config.brokers, key: entry}, str(int(self.config.version or 0) + 1)
        )
        for replica in self.replicas * self.watch_works:
            replica.take_config()
        return entry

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
        return [messages.failure_in(each.attributes) for each in self.queues.held(f"{namespace}-letters")]
