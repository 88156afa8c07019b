"""Keeps events from running out in a queue that is paused, limited or slow: the old ones are published again.

Pub/Sub counts a message's retention from its publication, and says nothing when it is over. In an ordered queue a new
message would lose its place, so there an event waits as long as it can, and then becomes a dead letter.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable

from dataplane.cloudevents import messages
from dataplane.delivery.policy import MAX_WAIT
from dataplane.limits.budget import Budget
from dataplane.parts import Parts
from dataplane.pubsub.queues import Flow, Received
from dataplane.routing.routes import Route
from reconcilers.cloud.errors import PubSubError
from reconcilers.eventing.reports.observations import Reason
from reconcilers.eventing.targets.model import Queue
from reconcilers.runtime.process.clock import sleep
from reconcilers.runtime.process.fairness import FairQueue

TOO_OLD = "it waited for its turn until its queue was about to forget it"


async def publish_again(parts: Parts, route: Route, received: Received) -> bool:
    """Replaces the message with a copy of it, or else gives it back."""
    try:
        await parts.queues.publish(
            route.target.retry_queue.topic, messages.copy_of(received), route.namespace
        )
    except PubSubError as error:
        route.stats.health.fault(Reason.RETRY_QUEUE_FAILING, f"cannot write to the retry queue: {error}")
        received.redeliver(parts.tuning.delivery.postpone_seconds)
        return False
    received.ack()
    return True


class Renewal:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._numbers = parts.tuning.renewal
        self._memory = Budget(self._numbers.memory_bytes)
        # When to search each queue that has been held back, by `time.time()`.
        self._due: dict[Route, float] = {}
        self._waiting: FairQueue[Route] = FairQueue()
        self._searching: set[Route] = set()
        self._stopping = asyncio.Event()

    def stop(self) -> None:
        self._stopping.set()

    async def run(self) -> None:
        while not await sleep(self._numbers.check_seconds, self._stopping):
            self._plan()
            self._start_searches()

    def _plan(self) -> None:
        now, dispatcher = time.time(), self._parts.dispatcher
        self._due = {route: due for route, due in self._due.items() if not route.gone}
        for route in self._parts.routes:
            held_back = route.target.retry_queue.ready and dispatcher.holds_back(route)
            if held_back and self._due.setdefault(route, now + self._numbers.first_seconds) <= now:
                self._due[route] = now + self._numbers.every_seconds
                self._waiting.add(route.namespace, route)

    def _start_searches(self) -> None:
        while len(self._searching) < self._numbers.queues_at_once and not self._stopping.is_set():
            if (namespace := self._waiting.next_namespace()) is None:
                return
            if not (route := self._waiting.take(namespace)).gone and route not in self._searching:
                self._searching.add(route)
                self._parts.tasks.create_task(self._search_queues(route))

    async def _search_queues(self, route: Route) -> None:
        parts = self._parts

        async def renew(received: Received) -> bool:
            renewed = await publish_again(parts, route, received)
            route.stats.renewed += renewed
            return renewed

        async def give_up(received: Received) -> bool:
            await parts.poison.set_aside(route, received, TOO_OLD)
            return True

        await self._search(route, route.target.retry_queue, self._numbers.after_seconds, renew)
        # While the target is open, the queue's own consumer sees each key's oldest event.
        if route.target.order_queue.ready and not route.open and not self._stopping.is_set():
            await self._search(route, route.target.order_queue, parts.tuning.order.max_age_seconds, give_up)
        parts.dispatcher.on_queued(route, 0, 0)
        self._searching.discard(route)
        self._start_searches()

    async def _search(
        self, route: Route, queue: Queue, age: float, save: Callable[[Received], Awaitable[bool]]
    ) -> None:
        """Pub/Sub promises no order, so it takes the whole queue to find the messages that are past that age."""
        numbers, parts, young = self._numbers, self._parts, list[Received]()
        began, ended, unfinished = time.monotonic(), False, False

        async def save_one(received: Received) -> None:
            nonlocal unfinished
            if not await save(received):
                unfinished = True

        async def take(received: Received) -> None:
            if time.time() - received.published > age:
                parts.tasks.create_task(save_one(received))
            elif len(young) < numbers.max_held and not ended:
                received.forget_content()
                young.append(received)
            else:
                received.redeliver(0 if ended else MAX_WAIT)

        flow = Flow(self._memory.share(route.namespace, route), 0, 0, 2 * numbers.max_held)
        receiver = parts.queues.receiver(queue.subscription, take, flow)
        parts.tasks.create_task(receiver.run())
        was_open = route.open
        while not ended:
            stopping, now = await sleep(numbers.quiet_seconds / 10, self._stopping), time.monotonic()
            quiet = now - max(receiver.last_message, receiver.listening_since or now) > numbers.quiet_seconds
            # By then, the messages that were put off come round again.
            unfinished |= bool(receiver.error) or now - began > MAX_WAIT or route.open != was_open
            ended = quiet or unfinished or stopping or route.gone
        receiver.stop()
        while young:
            young.pop().redeliver()
        if unfinished:
            self._due[route] = time.time() + numbers.first_seconds
