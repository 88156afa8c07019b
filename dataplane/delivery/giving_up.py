"""Where an event goes once its subscriber gets no further attempt: the sink, else the Broker's dead letters."""

import time

from dataplane.cloudevents import messages
from dataplane.cloudevents.binding import Parcel
from dataplane.cloudevents.event import Event, TooLarge
from dataplane.cloudevents.messages import Attempts, Failure
from dataplane.delivery import policy
from dataplane.delivery.result import Answer
from dataplane.delivery.transport import TOPIC_SCHEME, Forwarder
from dataplane.pubsub.queues import Queues
from dataplane.routing.routes import Route
from dataplane.telemetry.event_log import EventLog
from dataplane.telemetry.stats import shortened
from reconcilers.cloud.errors import PubSubError
from reconcilers.eventing.reports.observations import Reason

# An event for the retry queue.
Later = tuple[Event, Attempts]


class GivingUp:
    def __init__(self, forwarder: Forwarder, queues: Queues, event_log: EventLog) -> None:
        self._forwarder = forwarder
        self._queues = queues
        self._log = event_log

    async def give_up(
        self, route: Route, parcel: Parcel, attempts: Attempts, answer: Answer, first: bool
    ) -> Later | None:
        """`answer` is the subscriber's last. Returns the dead letter if it has to wait in the retry queue."""
        event, delivery = parcel.event, route.target.delivery
        letter = event if attempts.on_sink else policy.dead_letter(event, route.target.address, answer)
        refusal, reason = None, Reason.SINK_FAILING
        if delivery.dead_letter_address:
            refusal = await self._forwarder.to_sink(route, parcel.of(letter), first)
            if not refusal.error:
                self._count(route, event, answer, "its dead-letter sink")
                return None
            if policy.sink_will_never_take(refusal):
                answer = Answer(
                    answer.status, f"{answer.error}; sink: {refusal.error}", answer.body, 0, refusal.loops
                )
                refusal = None
            elif refusal.status == 404 and delivery.dead_letter_address.lower().startswith(TOPIC_SCHEME):
                reason = Reason.SINK_TOPIC_MISSING
        if refusal is None:
            original = event.without_error_extensions() if attempts.on_sink else event
            if not (error := await self.keep(route, original, attempts, answer)):
                return None
            refusal = Answer(error=error)
        route.tally.fail(reason, f"dead-letter sink: {refusal.error}")
        self._log.write("dead letter refused", route, event, error=refusal.error)
        return letter, policy.next_sink_attempt(delivery, attempts, refusal, time.time())

    async def keep(self, route: Route, event: Event, attempts: Attempts, answer: Answer) -> str:
        """Puts it among the Broker's dead letters, or drops it if there are none. Returns why it could not."""
        queue = route.broker.entry.dead_letter_queue
        if not queue.topic or route.target.drop_dead_letters:
            self.drop(route, event, answer.error, loops=answer.loops)
            return ""
        if not queue.ready:
            return "the queue of the Broker's dead letters is not ready"
        failure = Failure(route.target.name, answer.status, shortened(answer.error))
        try:
            message = messages.encode_dead_letter(event, attempts, failure, answer.body)
            await self._queues.publish(queue.topic, message, route.namespace)
        except TooLarge as error:
            self.drop(route, event, str(error))
        except PubSubError as error:
            return str(error)
        else:
            self._count(route, event, answer, "the Broker's dead letters")
        return ""

    def drop(self, route: Route, event: Event | None, error: str, loops: bool = False) -> None:
        route.tally.dropped += 1
        route.tally.fail(Reason.REPLY_LOOP if loops else Reason.DROPPED, error)
        self._log.write("event dropped", route, event, error=error)

    def _count(self, route: Route, event: Event, answer: Answer, where: str) -> None:
        route.tally.dead_lettered += 1
        route.tally.fail(Reason.REPLY_LOOP if answer.loops else Reason.DEAD_LETTERED, answer.error)
        self._log.write("event dead-lettered", route, event, error=answer.error, kept_in=where)
