"""Takes one event to one Trigger: to its subscriber, else to its retry queue, else to the dead letters."""

import asyncio
import time
from collections.abc import Callable
from itertools import count

from msgspec.structs import replace

from dataplane.cloudevents import messages
from dataplane.cloudevents.binding import Parcel
from dataplane.cloudevents.event import Event, TooLarge
from dataplane.cloudevents.messages import Attempts
from dataplane.delivery import policy
from dataplane.delivery.giving_up import GivingUp, Later
from dataplane.delivery.rate import Seat
from dataplane.delivery.result import Interrupted
from dataplane.delivery.transport import Forwarder
from dataplane.limits.budget import Budget
from dataplane.pubsub.queues import Queues
from dataplane.routing.routes import Route
from dataplane.telemetry.event_log import EventLog
from reconcilers.cloud.errors import Missing, PubSubError
from reconcilers.eventing.reports.observations import Reason
from reconcilers.runtime.process.clock import backoff

# Past its namespace's share of these, a Trigger that has a delivery in flight gets no other.
MOST_CONNECTIONS = 6000
_SIDELINE_SECONDS = 60


class Courier:
    """Its methods return once the event needs its message no more, and raise Interrupted if it still does."""

    def __init__(
        self,
        forwarder: Forwarder,
        queues: Queues,
        event_log: EventLog,
        seat: Callable[[], Seat | None],
        queued: Callable[[Route, float, int], None],
    ) -> None:
        """`queued` hears of each write to a retry queue, with the Unix time at which it is due, and its size."""
        self.draining = False
        self.connections = Budget(MOST_CONNECTIONS)
        self.giving_up = GivingUp(forwarder, queues, event_log)
        self._forwarder = forwarder
        self._queues = queues
        self._log = event_log
        self._seat = seat
        self._queued = queued

    async def deliver(self, route: Route, parcel: Parcel, attempts: Attempts) -> None:
        """The first attempt. Other Triggers wait for the same message, so an event that would wait is parked."""
        size, later = len(parcel.event.data), (parcel.event, attempts)
        admissible = route.open and self.has_connection(route) and time.monotonic() >= route.sidelined_until
        if admissible and (route.lane.try_enter(size) or await route.lane.enter(size, briefly=True)):
            try:
                if not route.target.max_per_second or await self._keep_pace(route, briefly=True):
                    if (tried := await self._attempt(route, parcel, attempts, first=True)) is None:
                        return
                    later = tried
            except Interrupted:
                route.sidelined_until = time.monotonic() + _SIDELINE_SECONDS
            finally:
                route.lane.leave(size)
        await self._queue(route, *later, parked=later[1] is attempts)

    async def retry(self, route: Route, parcel: Parcel, attempts: Attempts) -> None:
        """An attempt for an event from the retry queue, which waits for the Trigger's limits."""
        size = len(parcel.event.data)
        await route.lane.enter(size, briefly=False)
        try:
            if not self.has_connection(route):
                await self._wait_for_connection(route)
            if route.target.max_per_second and not attempts.on_sink:
                await self._keep_pace(route, briefly=False)
            if not self._may_retry(route):
                raise Interrupted
            later = await self._attempt(route, parcel, attempts, first=False)
        finally:
            route.lane.leave(size)
        if later:
            await self._queue(route, *later, parked=False)

    async def park_unmatched(self, route: Route, event: Event, attempts: Attempts, why: str) -> None:
        """For an event on which the Trigger's filters ran past their budget."""
        await self._queue(route, event, replace(attempts, unmatched=True), parked=True)
        route.tally.fail(Reason.MATCHING_BUDGET, why)
        self._log.write("event parked", route, event, error=why)

    def _may_retry(self, route: Route) -> bool:
        return route.open and not self.draining

    def has_connection(self, route: Route) -> bool:
        return not route.tally.in_flight or self.connections.has_room(route.namespace)

    async def _wait_for_connection(self, route: Route) -> None:
        async with route.connection_line:  # so that only one of the Trigger's events keeps asking
            while not self.has_connection(route) and self._may_retry(route):  # noqa: ASYNC110
                await asyncio.sleep(0.25)

    async def _keep_pace(self, route: Route, briefly: bool) -> bool:
        return await route.pace.wait(self._seat, lambda: self._may_retry(route), briefly=briefly)

    async def _attempt(self, route: Route, parcel: Parcel, attempts: Attempts, first: bool) -> Later | None:
        """What to put in the retry queue, if anything. The same `attempts` means that none was made."""
        event, tally = parcel.event, route.tally
        if not route.open:  # it changed while the event waited
            return event, attempts
        if attempts.on_sink:
            return await self.giving_up.give_up(route, parcel, attempts, policy.answer_in(event), first)

        began, connection = time.monotonic(), self.connections.share(route.namespace, route)
        if not tally.in_flight:
            tally.unanswered_since = began
        tally.in_flight += 1
        connection.take(1)
        try:
            answer = await self._forwarder.to_subscriber(route, parcel, attempts.made + 1, first)
        finally:
            tally.in_flight -= 1
            connection.give_back(1)
        tally.unanswered_since = ended = time.monotonic()
        tally.observe(ended - began)
        route.lane.observe(ended - began)
        if not answer.error:
            tally.delivered += 1
            tally.outcome.succeed()
            return None

        tally.failed += 1
        self._log.write("delivery failed", route, event, error=answer.error, attempt=attempts.made + 1)
        if again := policy.next_attempt(route.target.delivery, attempts, answer, time.time()):
            tally.retried += 1
            tally.fail(Reason.SUBSCRIBER_FAILING, answer.error)
            return event, again
        return await self.giving_up.give_up(
            route, parcel, replace(attempts, made=attempts.made + 1), answer, first
        )

    async def _queue(self, route: Route, event: Event, attempts: Attempts, parked: bool) -> None:
        """Keeps trying: to give the message back would deliver it again to the Triggers that have it."""
        try:
            message = messages.encode_retry(event, attempts)
        except TooLarge as error:
            return self.giving_up.drop(route, event, str(error))
        for failures in count(1):
            if route.gone and not route.target.retain:
                return self._log.write("event dropped", route, event, error="the Trigger was deleted")
            try:
                await self._queues.publish(route.target.retry_queue.topic, message, route.namespace)
                break
            except PubSubError as error:
                if not route.had_queue or (route.gone and isinstance(error, Missing)):
                    return self.giving_up.drop(route, event, "the Trigger has no retry queue")
                route.tally.fail(Reason.RETRY_QUEUE_FAILING, f"cannot write to the retry queue: {error}")
                self._log.write("cannot write to the retry queue", route, event, error=str(error))
            if self.draining:
                raise Interrupted
            await asyncio.sleep(backoff(failures, longest=5))
        route.tally.parked += parked
        if route.tally.outcome.reason == Reason.RETRY_QUEUE_FAILING and parked:
            route.tally.outcome.succeed()
        return self._queued(route, attempts.not_before, message.size)
