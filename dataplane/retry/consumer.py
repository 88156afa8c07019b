"""One stay on one retry queue: receives its messages, waits until each is due, and hands it to the courier."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from dataplane.cloudevents import messages
from dataplane.cloudevents.binding import Parcel
from dataplane.cloudevents.event import Event, InvalidEvent
from dataplane.cloudevents.messages import Attempts
from dataplane.delivery import policy
from dataplane.delivery.parts import Parts
from dataplane.delivery.result import Answer, Interrupted
from dataplane.limits.budget import MIB, Budget
from dataplane.pubsub.queues import Flow, Received
from dataplane.routing.routes import Route
from reconcilers.eventing.reports.observations import Reason

# A shorter wait is spent in memory, which is exact. A longer one is left to the queue.
HOLD_SECONDS = 10
_WINDOW_BYTES = 4 * MIB
# An event that its filters still cannot judge by then becomes a dead letter, before its queue forgets it.
_UNMATCHED_SECONDS = 6 * 86400
_REFUSED_WITHIN_SECONDS = 2
_COST_OF_AN_ATTEMPT, _COST_OF_A_STREAM = 150, 1000


def can_receive(route: Route) -> bool:
    return route.open and route.target.retry_queue.ready


class Visit:
    def __init__(
        self,
        route: Route,
        parts: Parts,
        memory: Budget,
        wake: Callable[[Route, float, int], None],
        shutdown: asyncio.Event,
    ) -> None:
        self.opened = time.monotonic()
        # How many messages that we wrote have yet to arrive, and the size of the largest that we know of.
        self.owed = self.largest = 0
        self._route = route
        self._target = target = route.target
        self._parts = parts
        self._wake = wake
        self._shutdown = shutdown
        self._expected_at = -math.inf
        self._count = self._bytes = 0
        # Twice the limit keeps a subscriber busy, and leaves the rest to other replicas.
        window = min(max(2 * route.lane.limit, 20), 1000)
        if target.max_per_second:
            window = min(window, math.ceil(target.max_per_second) + 1)
        self._flow = Flow(
            memory.share(route.namespace, route),
            window_messages=window,
            window_bytes=_WINDOW_BYTES,
            most_held=2000,
            wants_more=self._keeps_up,
        )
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
        return (
            2 * self._count >= flow.window_messages
            or 2 * self._bytes >= flow.window_bytes
            or not flow.memory.has_room
        )

    @property
    def outdated(self) -> bool:
        then, now = self._target, self._route.target
        changed = (then.retry_queue, then.max_per_second) != (now.retry_queue, now.max_per_second)
        return changed or not can_receive(self._route)

    def expect(self, certain: bool) -> None:
        """There is one more message in the queue, or there may be."""
        self._expected_at = time.monotonic()
        self.owed += certain

    def quiet_seconds(self, now: float) -> float:
        if not self._flow.memory.has_room:  # we are not listening
            self._expected_at = now
        return now - max(self._expected_at, self._receiver.last_message)

    def note_stream(self, now: float) -> None:
        """First attempts may go on succeeding while the retries lie still, so no delivery would show this."""
        receiver = self._receiver
        if receiver.error:
            if self.owed > 0:
                self._route.retry_queue_error = receiver.error
        elif self.answered or 0 < receiver.listening_since < now - _REFUSED_WITHIN_SECONDS:
            self._route.retry_queue_error = ""

    async def run(self) -> None:
        if turn := self._parts.scheduler.turn(self._route.namespace, self._route.broker, _COST_OF_A_STREAM):
            await turn
        await self._receiver.run()

    def stop(self) -> None:
        """The messages that it holds are still delivered."""
        self._receiver.stop()

    def _keeps_up(self) -> bool:
        route = self._route
        paced = route.target.max_per_second and route.pace.waiting
        return not route.lane.full and not paced and self._parts.courier.has_connection(route)

    async def _take(self, received: Received) -> None:
        size = len(received.data) + 1
        self.owed, self.largest = self.owed - 1, max(self.largest, size)
        self._count, self._bytes = self._count + 1, self._bytes + size
        self._parts.tasks.create_task(self._handle(received))

    async def _handle(self, received: Received) -> None:
        route, parts = self._route, self._parts
        attempts = messages.attempts_in(received.attributes, received.published)
        if put_off := await self._wait_until_due(attempts.not_before, len(received.data) + 1):
            return received.redeliver(put_off)
        if turn := parts.scheduler.turn(route.namespace, route.broker, _COST_OF_AN_ATTEMPT):
            await turn
        if not can_receive(route) or self._shutdown.is_set():
            return received.redeliver()
        if parts.set_aside.is_suspect(received) and not await parts.set_aside.clear(route, received):
            return None
        try:
            event = messages.decode(received.data, received.attributes, received.id)
            if attempts.unmatched:
                return await self._match_again(received, event, attempts)
            await parts.courier.retry(route, Parcel(event, received.charge), attempts)
        except InvalidEvent as error:
            parts.courier.giving_up.drop(
                route, None, f"a message in the retry queue is no CloudEvent: {error}"
            )
        except Interrupted:
            return received.redeliver()
        except Exception as error:
            return await parts.set_aside.after_bug(route, received, error)
        return received.redeliver() if route.gone else received.ack()

    async def _wait_until_due(self, due: float, size: int) -> int:
        """Or returns the seconds for which to leave the message to the queue."""
        route, wait = self._route, due - time.time()
        # When a deadline passes, the subscription's own backoff comes on top, and must not make it much later.
        extra = min(route.target.delivery.backoff_seconds, policy.LONGEST_WAIT)
        if wait > max(HOLD_SECONDS, extra - HOLD_SECONDS):
            self._wake(route, due, size)
            return max(int(min(wait - extra - HOLD_SECONDS / 2, policy.LONGEST_WAIT)), 1)
        while (wait := due - time.time()) > 0 and can_receive(route) and not self._shutdown.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(min(wait, HOLD_SECONDS)):
                    await self._shutdown.wait()
        return 0

    async def _match_again(self, received: Received, event: Event, attempts: Attempts) -> None:
        """It waits in the queue until the Trigger has filters that can judge it within their budget."""
        route, parts, age = self._route, self._parts, time.time() - attempts.first_seen
        matches = await parts.filters.match_one(route, event)
        if why := matches.too_costly.get(route):
            route.tally.fail(Reason.MATCHING_BUDGET, why)
            if age < _UNMATCHED_SECONDS or await parts.courier.giving_up.keep(
                route, event, attempts, Answer(error=why)
            ):
                wait = int(min(max(age / 2, 2 * HOLD_SECONDS), policy.LONGEST_WAIT))
                self._wake(route, time.time() + wait + HOLD_SECONDS / 2, len(received.data) + 1)
                return received.redeliver(wait)
        elif matches.routes:
            await parts.courier.retry(
                route, Parcel(event, received.charge), replace(attempts, unmatched=False)
            )
        elif route.tally.outcome.reason == Reason.MATCHING_BUDGET:
            route.tally.outcome.succeed()
        return received.ack()
