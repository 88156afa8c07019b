"""Takes one event to one target: to its address, else to its retry queue, else to the dead letters."""

import asyncio
import time
from collections.abc import Callable, Hashable
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from dataplane.cloudevents import messages
from dataplane.cloudevents.binding import EncodedEvent
from dataplane.cloudevents.event import Event
from dataplane.cloudevents.messages import Attempts
from dataplane.delivery import policy
from dataplane.delivery.policy import DeliveryResult, Interrupted, Postponed
from dataplane.delivery.throttle import ConcurrencyLimit, RateLimit, ReplicaIndex, Throttle
from dataplane.delivery.transport import Transport, topic_in
from dataplane.limits import tuning
from dataplane.limits.budget import Budget, TooLarge
from dataplane.pubsub.queues import Queues
from dataplane.routing.routes import Route
from dataplane.telemetry.event_log import EventLog
from dataplane.telemetry.stats import shortened
from reconcilers.cloud.errors import Missing, PubSubError
from reconcilers.eventing.queues.notes import LetterCause
from reconcilers.eventing.reports.observations import Reason
from reconcilers.runtime.process.clock import backoff


class Requeue(NamedTuple):
    """What is to go into the target's retry queue."""

    event: Event
    attempts: Attempts
    error: str = ""


class Dispatcher:
    """Its methods return once the event needs its message no more, and raise Interrupted if it still does.

    A delivery in a `group` may be cut off when that group needs its memory back.
    """

    def __init__(
        self,
        transport: Transport,
        queues: Queues,
        event_log: EventLog,
        index: Callable[[], ReplicaIndex | None],
        numbers: tuning.Delivery,
    ) -> None:
        self.draining = False
        self.connections = Budget(numbers.max_connections)
        # Hears of each write to a retry queue, with the Unix time at which it is due, and its size.
        self.on_queued: Callable[[Route, float, int], None] = lambda *_: None
        self._transport = transport
        self._queues = queues
        self._log = event_log
        self._index = index
        self._numbers = numbers
        self._throttles: dict[Route, Throttle] = {}

    async def dispatch(self, route: Route, encoded: EncodedEvent, attempts: Attempts) -> None:
        """The first attempt. Other events wait behind it, so it is parked rather than wait for the target's limits."""
        throttle, size = self._throttles.get(route) or self.throttle(route), len(encoded.event.data)
        limit, requeue = throttle.concurrency, None
        admissible = route.open and time.monotonic() >= throttle.sidelined_until
        if admissible and (limit.try_enter(size) or await limit.enter_briefly(size, route.stats.latency)):
            try:
                paced = not throttle.rate.rate or await throttle.rate.wait(
                    lambda: self._may_send(route), briefly=True
                )
                if (
                    paced
                    and route.open
                    and not (requeue := await self._attempt(route, encoded, attempts, route.parent))
                ):
                    return None
            except Interrupted as interruption:
                self._note(route, interruption)
            finally:
                limit.leave(size)
        return await (
            self.requeue(route, requeue.event, requeue.attempts)
            if requeue
            else self.park(route, encoded.event, attempts)
        )

    async def retry(
        self, route: Route, encoded: EncodedEvent, attempts: Attempts, group: Hashable
    ) -> Requeue | None:
        """An attempt for an event that is queued already, which waits for the target's limits."""
        throttle, size = self.throttle(route), len(encoded.event.data)
        if not await throttle.concurrency.enter(size):
            raise Interrupted
        try:
            if throttle.rate.rate and not attempts.on_sink:
                await throttle.rate.wait(lambda: self._may_send(route), briefly=False)
            if self._may_send(route):
                return await self._attempt(route, encoded, attempts, group)
        except Interrupted as interruption:
            self._note(route, interruption)
            raise
        finally:
            throttle.concurrency.leave(size)
        raise Interrupted

    async def park(self, route: Route, event: Event, attempts: Attempts) -> None:
        """Queues it without an attempt."""
        await self.requeue(route, event, attempts)
        route.stats.parked += 1

    async def requeue(self, route: Route, event: Event, attempts: Attempts, *, ordered: bool = False) -> None:
        """Keeps trying: to give the message back would deliver it again to the targets that have it."""
        if not route.had_queue and not route.gone:
            raise Interrupted
        try:
            message = (messages.encode_ordered if ordered else messages.encode_retry)(event, attempts)
        except TooLarge as error:
            return self._drop_too_large(route, event, error)
        for failures in count(1):
            if route.gone and not route.target.retain:
                return self._log.write("event dropped", route.subject, event, error="its target was deleted")
            try:
                queue = route.target.order_queue if ordered else route.target.retry_queue
                await self._queues.publish(queue.topic, message, route.namespace)
                break
            except PubSubError as error:
                last = DeliveryResult(error="its target was deleted during the delivery")
                if (
                    route.gone
                    and isinstance(error, Missing)
                    and not await self.keep(route, event, attempts, last)
                ):
                    return None
                route.stats.health.fault(
                    Reason.RETRY_QUEUE_FAILING, f"cannot write to the retry queue: {error}"
                )
                self._log.write("cannot write to the retry queue", route.subject, event, error=str(error))
            if self.draining:
                raise Interrupted
            await asyncio.sleep(backoff(failures, longest=self._numbers.max_requeue_pause_seconds))
        route.stats.health.clear(Reason.RETRY_QUEUE_FAILING)
        return None if ordered else self.on_queued(route, attempts.not_before, message.size)

    async def keep(self, route: Route, event: Event, attempts: Attempts, result: DeliveryResult) -> str:
        """Puts it among the dead letters, or drops it if none are kept. Returns why it could not."""
        queue = route.parent.entry.dead_letter_queue
        if not queue.topic or route.target.drop_dead_letters:
            self.drop(route, event, result.error, loops=result.loops)
            return ""
        if not queue.ready:
            return "the queue of the dead letters is not ready"
        cause = LetterCause(route.letter_name, result.status, shortened(result.error))
        try:
            message = messages.encode_dead_letter(event, attempts, cause, result.body)
            await self._queues.publish(queue.topic, message, route.namespace)
        except TooLarge as error:
            self._drop_too_large(route, event, error)
        except PubSubError as error:
            if not (route.gone and isinstance(error, Missing)):
                return str(error)
            self.drop(route, event, result.error)
        else:
            self._count_letter(route, event, result, "the dead letters")
        return ""

    def drop(self, route: Route, event: Event | None, error: str, loops: bool = False) -> None:
        route.stats.dropped += 1
        route.stats.health.lose(Reason.REPLY_LOOP if loops else Reason.DROPPED, error)
        self._log.write("event dropped", route.subject, event, error=error)

    def throttle(self, route: Route) -> Throttle:
        if (throttle := self._throttles.get(route)) is None:
            concurrency = ConcurrencyLimit(self.connections.share(route.namespace, route), self._numbers)
            throttle = self._throttles[route] = Throttle(concurrency, RateLimit(self._index, self._numbers))
            throttle.follow(route.target)
        return throttle

    def forget_if_unused(self, route: Route) -> None:
        """The sweep looks at every target's queue, and most targets never see an event."""
        if route in self._throttles and not self._throttles[route].concurrency.last_entry:
            del self._throttles[route]

    def holds_back(self, route: Route) -> bool:
        """Whether the target's events have to wait, so that its queue may grow old."""
        return not route.open or (route in self._throttles and not self._throttles[route].keeps_up)

    def make_room(self, group: Hashable) -> None:
        """Cuts off the group's deliveries that are stuck. Their subscribers may get those events twice."""
        for route in self._transport.http.deadlines.interrupt_slow(group, self._numbers.stuck_seconds):
            self.sideline(route)

    def sideline(self, route: Route) -> None:
        """Sends the events that wait for a slow target back to its queue, and its next ones too."""
        throttle = self.throttle(route)
        throttle.sidelined_until = time.monotonic() + self._numbers.sideline_seconds
        throttle.concurrency.turn_away_all()

    def follow_config(self) -> None:
        for route, throttle in list(self._throttles.items()):
            throttle.follow(route.target)
            if not route.open:
                throttle.concurrency.turn_away_all()
            if route.gone:
                del self._throttles[route]
            if throttle.concurrency.occupied and _has_no_destination(route):
                asyncio.get_running_loop().call_later(
                    self._numbers.grace_seconds, self._cancel_deliveries, route
                )

    def _drop_too_large(self, route: Route, event: Event, error: TooLarge) -> None:
        if route.inlet is None:
            raise error  # its source still has it
        self.drop(route, event, str(error))

    def _cancel_deliveries(self, route: Route) -> None:
        if _has_no_destination(route):
            self._transport.http.deadlines.interrupt(route)

    def _may_send(self, route: Route) -> bool:
        return route.open and not self.draining

    def _note(self, route: Route, interruption: Interrupted) -> None:
        if isinstance(interruption, Postponed):
            route.stats.health.fault(interruption.reason, str(interruption), self._numbers.postpone_seconds)
            self._log.write("delivery postponed", route.subject, None, error=str(interruption))

    async def _attempt(
        self, route: Route, encoded: EncodedEvent, attempts: Attempts, group: Hashable
    ) -> Requeue | None:
        event, stats = encoded.event, route.stats
        if attempts.on_sink:
            return await self.give_up(route, encoded, attempts, policy.result_in(event), group)

        began = time.monotonic()
        if not stats.in_flight:
            stats.unanswered_since = began
        stats.in_flight += 1
        try:
            result = await self._transport.send(route, encoded, attempts.made + 1, group)
        finally:
            stats.in_flight -= 1
        stats.unanswered_since = ended = time.monotonic()
        stats.observe(ended - began)
        if not result.error:
            stats.delivered += 1
            stats.health.succeed()
            return None

        stats.failed += 1
        self._log.write(
            "delivery failed", route.subject, event, error=result.error, attempt=attempts.made + 1
        )
        if again := policy.next_attempt(route.target.delivery, attempts, result, time.time()):
            stats.retried += 1
            stats.health.fail(
                Reason.SUBSCRIBER_FAILING if route.inlet else Reason.SINK_REFUSING, result.error
            )
            return Requeue(event, again, result.error)
        return await self.give_up(route, encoded, replace(attempts, made=attempts.made + 1), result, group)

    async def give_up(
        self, route: Route, encoded: EncodedEvent, attempts: Attempts, result: DeliveryResult, group: Hashable
    ) -> Requeue | None:
        """To the dead-letter sink, else to the dead letters. `result` is that of the last attempt."""
        event, delivery = encoded.event, route.target.delivery
        letter = event if attempts.on_sink else policy.dead_letter(event, route.target.address, result)
        refusal, reason = None, Reason.SINK_FAILING
        if delivery.dead_letter_address:
            try:
                refusal = await self._transport.send_letter(route, encoded.of(letter), group)
            except Interrupted as interruption:
                refusal = DeliveryResult(error=str(interruption) or "the delivery was cut off")
            if not refusal.error:
                self._count_letter(route, event, result, "its dead-letter sink")
                return None
            if policy.sink_will_never_take(refusal):
                result = replace(result, error=f"{result.error}; sink: {refusal.error}", loops=refusal.loops)
                refusal = None
            elif refusal.status == 404 and topic_in(delivery.dead_letter_address):
                reason = Reason.SINK_TOPIC_MISSING
        if refusal is None:
            original = event.without_error_extensions() if attempts.on_sink else event
            if not (error := await self.keep(route, original, attempts, result)):
                return None
            refusal = DeliveryResult(error=error)
        route.stats.health.lose(reason, f"dead-letter sink: {refusal.error}")
        self._log.write("dead letter refused", route.subject, event, error=refusal.error)
        return Requeue(
            letter,
            policy.next_sink_attempt(delivery, attempts, refusal, time.time()),
            f"dead-letter sink: {refusal.error}",
        )

    def _count_letter(self, route: Route, event: Event, result: DeliveryResult, where: str) -> None:
        route.stats.dead_lettered += 1
        route.stats.health.lose(Reason.REPLY_LOOP if result.loops else Reason.DEAD_LETTERED, result.error)
        self._log.write("event dead-lettered", route.subject, event, error=result.error, kept_in=where)


def _has_no_destination(route: Route) -> bool:
    """A deleted Trigger's route stays for a while, without its address."""
    return route.gone or not route.target.address
