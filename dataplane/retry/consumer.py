"""Reads one retry queue: receives its messages, waits until each is due, and hands it to the dispatcher."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from cachetools import LRUCache
from msgspec.structs import replace

from dataplane.cloudevents import messages
from dataplane.cloudevents.binding import EncodedEvent
from dataplane.cloudevents.event import Event, InvalidEvent
from dataplane.cloudevents.messages import Attempts
from dataplane.delivery.policy import MAX_WAIT, DeliveryResult, Interrupted, Postponed
from dataplane.limits.budget import Budget
from dataplane.parts import Parts
from dataplane.pubsub.queues import Flow, Received
from dataplane.retry.renewal import publish_again
from dataplane.routing.routes import Route
from reconcilers.eventing.reports.observations import Reason
from reconcilers.runtime.process.clock import sleep


class AttemptLog:
    """The attempts that this replica has concluded.

    Each failed attempt publishes a new message, and Pub/Sub may deliver an acknowledged one again. So each repeat would
    start a second series of attempts, and those would branch again. A replica concludes each attempt of an event only
    once, which leaves at most one series for each replica. It is safe, as an attempt is concluded only when the event
    is done with or the message for its next attempt is stored.
    """

    def __init__(self, size: int) -> None:
        self._concluded = LRUCache[int, int](size)
        self._under_way: dict[int, asyncio.Event] = {}

    @asynccontextmanager
    async def once(self, route: Route, attempts: Attempts) -> AsyncIterator[bool]:
        """Whether the attempt is still to be made. Unless the block raises, it is then concluded."""
        key, number = hash((route.subject.uid, attempts.key)), attempts.made + attempts.on_sink
        while other := self._under_way.get(key):
            await other.wait()
        if self._concluded.get(key, -1) >= number:
            yield False
            return
        self._under_way[key] = asyncio.Event()
        try:
            yield True
            self._concluded[key] = number
        finally:
            self._under_way.pop(key).set()


class RetryConsumer:
    def __init__(
        self,
        route: Route,
        parts: Parts,
        memory: Budget,
        slow: bool,
        log: AttemptLog,
        wake: Callable[[Route, float, int], None],
        shutdown: asyncio.Event,
    ) -> None:
        """A `slow` target has memory apart. Any other's stuck deliveries are cut off when memory is short."""
        self.opened = time.monotonic()
        self.slow = slow
        # How many messages that we wrote have yet to arrive, and the size of the largest that we know of.
        self.owed = self.largest = 0
        self._route = route
        self._target = target = route.target
        self._parts = parts
        self._numbers = numbers = parts.tuning.retry
        self._log = log
        self._wake = wake
        self._throttle = throttle = parts.dispatcher.throttle(route)
        self._expected_at = -math.inf
        self._count = self._bytes = 0
        self._shutdown = shutdown
        # Twice the limit keeps a subscriber busy, and leaves the rest to other replicas.
        window = min(
            max(2 * throttle.concurrency.limit, numbers.min_window_messages), numbers.max_window_messages
        )
        if target.max_per_second:
            window = min(window, math.ceil(target.max_per_second) + 1)
        share = memory.share(route.namespace, route)
        self._flow = Flow(share, window, numbers.window_bytes, numbers.max_held, lambda: throttle.keeps_up)
        self._receiver = parts.queues.receiver(target.retry_queue.subscription, self._take, self._flow)

    @property
    def answered(self) -> bool:
        return self._receiver.last_message > 0

    @property
    def holding(self) -> int:
        return self._receiver.holding

    @property
    def may_have_more(self) -> bool:
        """Whether the window or our memory, and not an empty queue, may be why nothing more came."""
        flow = self._flow
        full = 2 * self._count >= flow.window_messages or 2 * self._bytes >= flow.window_bytes
        return full or self._receiver.starved or not flow.memory.has_room

    @property
    def outdated(self) -> bool:
        then, now = self._target, self._route.target
        changed = (then.retry_queue, then.max_per_second) != (now.retry_queue, now.max_per_second)
        return changed or not self._route.receivable

    def expect(self, certain: bool) -> None:
        """There is one more message in the queue, or there may be."""
        self._expected_at = time.monotonic()
        self.owed += certain

    def quiet_seconds(self, now: float) -> float:
        if not self._flow.memory.has_room:  # we are not listening
            self._expected_at = now
        return now - max(self._expected_at, self._receiver.last_message)

    def tick(self, now: float) -> None:
        # Its namespace may have connections again.
        self._throttle.concurrency.admit_waiting()
        # First attempts may go on succeeding while the retries lie still, so no delivery would show this.
        receiver, route = self._receiver, self._route
        works = self.answered or 0 < receiver.listening_since < now - self._numbers.refused_within_seconds
        if self.owed > 0 if receiver.error else works and route.retry_queue_error:
            route.retry_queue_error = receiver.error
            route.stats.health.follow(Reason.CANNOT_PULL, receiver.error)

    async def run(self) -> None:
        route = self._route
        if turn := self._parts.scheduler.turn(
            route.namespace, route.parent, self._parts.tuning.turns.stream_cost
        ):
            await turn
        await self._receiver.run()

    def stop(self) -> None:
        """The messages that it holds are still delivered, unless the target has closed or the replica drains."""
        self._receiver.stop()

    @property
    def _may_deliver(self) -> bool:
        return self._route.receivable and not self._shutdown.is_set()

    async def _take(self, received: Received) -> None:
        size = len(received.data) + 1
        self.owed, self.largest = self.owed - 1, max(self.largest, size)
        self._count, self._bytes = self._count + 1, self._bytes + size
        self._parts.tasks.create_task(self._handle(received))

    async def _handle(self, received: Received) -> None:
        route, parts, attempts = self._route, self._parts, messages.attempts_in(received)
        if attempts.not_before - time.time() > self._longest_hold():
            return await self._give_back(received, attempts.not_before)
        while (wait := attempts.not_before - time.time()) > 0 and self._may_deliver:
            await sleep(min(wait, self._numbers.hold_seconds), self._shutdown)
        if turn := parts.scheduler.turn(route.namespace, route.parent, parts.tuning.turns.retry_cost):
            await turn
        if not self._may_deliver or (self._throttle.sidelined and not self.slow):
            return await self._give_back(received, attempts.not_before)
        if parts.poison.is_suspect(received) and not await parts.poison.clear(route, received):
            return None
        try:
            event = messages.decode(received.data, received.attributes, received.id)
            if not attempts.unmatched or await self._matches_now(event, attempts):
                await self._attempt(received, event, replace(attempts, unmatched=False))
        except InvalidEvent as error:
            parts.dispatcher.drop(route, None, f"a message in the retry queue is no CloudEvent: {error}")
        except _StillUnmatched as later:
            return await self._give_back(received, later.due)
        except Postponed:
            return await self._give_back(
                received, time.time() + parts.tuning.delivery.postpone_seconds, hold=False
            )
        except Interrupted:
            return await self._give_back(received, 0)
        except Exception as error:
            return await parts.poison.after_bug(route, received, error)
        return received.ack()

    async def _attempt(self, received: Received, event: Event, attempts: Attempts) -> None:
        route, dispatcher = self._route, self._parts.dispatcher
        async with self._log.once(route, attempts) as new:
            if not new:
                return
            group = None if self.slow else route.namespace
            requeue = await dispatcher.retry(route, EncodedEvent(event, received.charge), attempts, group)
            route.stats.replayed += messages.is_replayed(received)
            if requeue and route.gone:
                raise Interrupted  # its queue may be kept, and has it
            if requeue:
                await dispatcher.requeue(route, requeue.event, requeue.attempts)

    def _queues_backoff(self) -> float:
        """What the subscription's own retry policy adds, at least, each time that a message is given back."""
        return min(self._route.target.delivery.backoff_seconds, MAX_WAIT)

    def _longest_hold(self) -> float:
        return max(self._numbers.hold_seconds, self._queues_backoff() - self._numbers.hold_seconds)

    async def _give_back(self, received: Received, due: float, hold: bool = True) -> None:
        """Leaves it to the queue until then. With `hold`, it comes a little early, to be held until it is due."""
        route, now = self._route, time.time()
        size, slack = len(received.data) + 1, due - now - self._queues_backoff()
        # A new message has no backoff behind it, and all its retention ahead.
        too_late = hold and slack < -self._numbers.hold_seconds / 2 and self._queues_backoff() > 1
        if not route.gone and (
            too_late or now - received.published > self._parts.tuning.renewal.after_seconds
        ):
            await publish_again(self._parts, route, received)
        elif due > now + self._longest_hold() or not hold:
            received.redeliver(max(int(min(slack - hold * self._numbers.hold_seconds / 2, MAX_WAIT)), 1))
        else:
            received.redeliver()
        self._wake(route, due, size)

    async def _matches_now(self, event: Event, attempts: Attempts) -> bool:
        """Raises _StillUnmatched until the target has filters that can judge the event within their budget."""
        route, parts, age = self._route, self._parts, time.time() - attempts.first_seen
        matches = await parts.filters.match_one(route, event)
        if not (why := matches.too_costly.get(route)):
            route.stats.health.clear(Reason.MATCHING_BUDGET)
            return bool(matches.routes)
        wait = min(max(age / 2, 2.5 * self._numbers.hold_seconds), MAX_WAIT)
        route.stats.health.fault(Reason.MATCHING_BUDGET, why, wait)
        too_old = age > self._numbers.unmatched_seconds
        if too_old and not await parts.dispatcher.keep(route, event, attempts, DeliveryResult(error=why)):
            return False
        raise _StillUnmatched(time.time() + wait)


class _StillUnmatched(Exception):
    def __init__(self, due: float) -> None:
        self.due = due
