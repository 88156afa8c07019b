"""Delivers the events of an ordered target, one at a time for each key.

They are in a queue of their own, in which Pub/Sub keeps each key's messages in order and with one stream at a time.
A failing event is retried in place, since a new message would go to the back. So its attempts are counted in memory,
and start again if its replica does.
"""

import asyncio
import hashlib
import heapq
import time
from dataclasses import dataclass, field
from itertools import islice

from cachetools import FIFOCache

from dataplane.cloudevents import messages
from dataplane.cloudevents.binding import EncodedEvent
from dataplane.cloudevents.event import PARTITION_KEY, InvalidEvent
from dataplane.deadletters.poison import BUG, log_bug
from dataplane.delivery.dispatcher import Requeue
from dataplane.delivery.policy import DeliveryResult, Interrupted
from dataplane.limits.budget import Budget
from dataplane.parts import Parts
from dataplane.pubsub.queues import Flow, Received
from dataplane.retry.renewal import TOO_OLD
from dataplane.routing.routes import Route
from dataplane.telemetry.stats import shortened
from reconcilers.eventing.reports.observations import Reason
from reconcilers.eventing.reports.traffic import StuckKey
from reconcilers.runtime.process import clock
from reconcilers.runtime.process.clock import sleep


class OrderedStreams:
    """Every replica reads every ordered queue, and Pub/Sub shares out the keys."""

    def __init__(self, parts: Parts, memory: Budget) -> None:
        self._parts = parts
        self._memory = memory
        self._running: dict[Route, OrderedConsumer] = {}
        self._concluded = FIFOCache[int, None](parts.tuning.retry.remembered_events)
        self._stopping = asyncio.Event()

    def follow_config(self) -> None:
        for route, consumer in list(self._running.items()):
            if not route.open or route.target.order_queue != consumer.queue or self._stopping.is_set():
                self._running.pop(route).stop()
            else:
                consumer.follow_config()
        for route in self._parts.routes:
            wanted = route.target.order_queue.ready and route.open and not self._stopping.is_set()
            if wanted and route not in self._running:
                self._running[route] = OrderedConsumer(route, self._parts, self._memory, self._concluded)

    def stop(self) -> None:
        self._stopping.set()
        self.follow_config()

    async def run(self) -> None:
        while not await sleep(self._parts.tuning.order.tick_seconds, self._stopping):
            for consumer in self._running.values():
                consumer.tick()


@dataclass(eq=False)
class _Key:
    """The messages that we hold of one key, by ID. The first is being delivered."""

    name: str
    messages: dict[str, Received]
    # Since when the first has been the first, by `time.monotonic()`.
    since: float = 0
    # Set once the first has failed.
    stuck: StuckKey | None = None
    # Whether the others have been emptied to free memory, so that the queue must send them again.
    shed: bool = False
    wake: asyncio.Event = field(default_factory=asyncio.Event)


class OrderedConsumer:
    def __init__(self, route: Route, parts: Parts, memory: Budget, concluded: FIFOCache[int, None]) -> None:
        """`concluded` remembers the messages that this replica is done with, in case they come again."""
        self._concluded = concluded
        self.queue = route.target.order_queue
        self._route = route
        self._parts = parts
        self._numbers = numbers = parts.tuning.order
        self._keys: dict[str, _Key] = {}
        # When each key was given back. What an earlier stream still brings of it would be out of order.
        self._given_back: dict[str, float] = {}
        self._stopped = False
        self._throttle = parts.dispatcher.throttle(route)
        self._flow = Flow(
            memory.share(route.namespace, route),
            numbers.window_messages,
            numbers.window_bytes,
            numbers.max_held,
            wants_more=lambda: self._throttle.keeps_up,
            make_room=self._shed,
            on_error=lambda error: route.stats.health.follow(Reason.CANNOT_PULL, error),
        )
        self._receiver = parts.queues.receiver(self.queue.subscription, self._take, self._flow)
        parts.tasks.create_task(self._receiver.run())

    def stop(self) -> None:
        self._stopped = True
        self._receiver.stop()
        for key in self._keys.values():
            key.wake.set()
        self._report([])

    def follow_config(self) -> None:
        for key in self._keys.values():
            if self._is_given_up(key):
                key.wake.set()

    def tick(self) -> None:
        self._throttle = self._parts.dispatcher.throttle(self._route)
        self._throttle.concurrency.admit_waiting()
        now = time.monotonic()
        self._given_back = {
            name: at for name, at in self._given_back.items() if at > self._receiver.listening_since
        }
        self._report(
            [
                key
                for key in self._keys.values()
                if key.stuck and now - key.since > self._numbers.stuck_seconds
            ]
        )

    def _report(self, stuck: list[_Key]) -> None:
        if not stuck and self._route.subject not in self._parts.routes.stats.targets:
            return
        stats, oldest = (
            self._route.stats,
            heapq.nsmallest(self._numbers.max_named, stuck, key=lambda key: key.since),
        )
        stats.stuck_keys, stats.stuck = len(stuck), tuple(key.stuck for key in oldest if key.stuck)
        words = (
            f"[{each.handle}] {each.key[:40]} waits for event {each.id[:40]} ({each.error})"
            for each in stats.stuck
        )
        stats.health.follow(Reason.KEYS_STUCK, "; ".join(words))

    async def _take(self, received: Received) -> None:
        name = received.ordering_key or received.id
        if self._stopped or self._given_back.get(name, 0) > self._receiver.listening_since:
            received.redeliver()
        elif hash((self.queue.topic, received.id)) in self._concluded:
            received.ack()
        elif (key := self._keys.get(name)) is None:
            key = self._keys[name] = _Key(name, {received.id: received})
            self._parts.tasks.create_task(self._serve(key))
        elif held := key.messages.get(received.id):
            held.absorb(received)
        else:
            key.messages[received.id] = received
            if key.shed:
                received.forget_content()

    def _shed(self) -> None:
        """Keys that do not move give up the memory of their later events, so that they hold up no other key."""
        long_ago = time.monotonic() - self._parts.tuning.delivery.stuck_seconds
        for key in self._keys.values():
            if (
                not key.shed
                and len(key.messages) > 1
                and key.since < long_ago
                and (key.stuck or self._throttle.keeps_up)
            ):
                key.shed = True
                for received in islice(key.messages.values(), 1, None):
                    received.forget_content()

    async def _serve(self, key: _Key) -> None:
        while key.messages and not key.shed and not self._stopped:
            key.since, key.stuck = time.monotonic(), None
            if not await self._conclude(key, first := next(iter(key.messages.values()))):
                break
            self._concluded[hash((self.queue.topic, first.id))] = None
            key.messages.pop(first.id).ack()
        del self._keys[key.name]
        if key.messages:
            for received in key.messages.values():
                received.redeliver()
            self._given_back[key.name] = time.monotonic()
            self._receiver.reopen()

    async def _conclude(self, key: _Key, received: Received) -> bool:
        """True once it is delivered or given up, and False if it has to be given back."""
        route, parts, attempts = self._route, self._parts, messages.attempts_in(received)
        if turn := parts.scheduler.turn(route.namespace, route.parent, parts.tuning.turns.delivery_cost):
            await turn
        try:
            event = messages.decode(received.data, received.attributes, received.id)
            matches = await parts.filters.match_one(route, event) if attempts.unmatched else None
            if matches and (why := matches.too_costly.get(route)):
                return await self._set_aside(received, why)
            if (not matches or matches.routes) and not await self._deliver(
                key, received, Requeue(event, attempts)
            ):
                return False
        except InvalidEvent as error:
            parts.dispatcher.drop(route, None, f"a message in the ordered queue is no CloudEvent: {error}")
        except Exception as error:
            log_bug(route, received, error)
            return await self._set_aside(received, BUG)
        return True

    async def _deliver(self, key: _Key, received: Received, step: Requeue) -> bool:
        route, dispatcher = self._route, self._parts.dispatcher
        while not self._stopped:
            encoded, attempts = EncodedEvent(step.event, received.charge), step.attempts
            try:
                if attempts.on_sink or not (why := self._why_give_up(key, received)):
                    again = await dispatcher.retry(route, encoded, attempts, None)
                else:
                    again = await dispatcher.give_up(
                        route, encoded, attempts, DeliveryResult(error=why), None
                    )
            except Interrupted:
                wait = float(self._parts.tuning.delivery.postpone_seconds)
            else:
                if again is None:
                    return True
                step, wait = again, again.attempts.not_before - time.time()
                key.stuck = _stuck(key, received, step)
            key.wake.clear()
            if not self._stopped and (step.attempts.on_sink or not self._is_given_up(key)):
                await sleep(wait, key.wake)
        return False

    def _why_give_up(self, key: _Key, received: Received) -> str:
        if key.stuck and self._is_given_up(key):
            return f"given up on request, after {key.stuck.error}"
        return TOO_OLD if time.time() - received.published > self._numbers.max_age_seconds else ""

    def _is_given_up(self, key: _Key) -> bool:
        return key.stuck is not None and key.stuck.handle in self._route.target.give_up

    async def _set_aside(self, received: Received, why: str) -> bool:
        if not (kept := await self._parts.poison.keep(self._route, received, why)):
            await asyncio.sleep(self._parts.tuning.delivery.postpone_seconds)
        return kept


def _stuck(key: _Key, received: Received, step: Requeue) -> StuckKey:
    handle = hashlib.blake2b(f"{key.name}/{received.id}".encode(), digest_size=4).hexdigest()
    name, id = (shortened(step.event.attributes.get(each, "")) for each in (PARTITION_KEY, "id"))
    return StuckKey(
        handle,
        name,
        id,
        key.stuck.since if key.stuck else clock.timestamp(),
        step.attempts.made,
        shortened(step.error),
    )
