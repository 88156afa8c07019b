"""Sends an event on: over HTTP, straight into a Broker's queue, or to a topic. It publishes replies too."""

from collections.abc import Awaitable

from dataplane.cloudevents import messages
from dataplane.cloudevents.binding import Parcel
from dataplane.cloudevents.event import Event, TooLarge
from dataplane.delivery import policy
from dataplane.delivery.loops import ReplyBudget
from dataplane.delivery.result import Answer
from dataplane.delivery.webhook import Sender
from dataplane.pubsub.queues import Queues
from dataplane.routing.routes import BrokerRoutes, Route, Routes
from dataplane.telemetry.tracing import Tracer
from reconcilers.cloud.errors import Missing, PubSubError
from reconcilers.eventing.queues.specs import OUR_PREFIX

TOPIC_SCHEME = "pubsub://"


class Forwarder:
    """Its methods raise Interrupted. A first attempt may be interrupted to make room, and any at shutdown."""

    def __init__(
        self,
        routes: Routes,
        sender: Sender,
        queues: Queues,
        replies: ReplyBudget,
        tracer: Tracer | None = None,
    ) -> None:
        self._routes = routes
        self._sender = sender
        self._queues = queues
        self._replies = replies
        self._tracer = tracer

    def to_subscriber(self, route: Route, parcel: Parcel, attempt: int, first: bool) -> Awaitable[Answer]:
        if self._tracer:
            return self._to_subscriber_in_span(self._tracer, route, parcel, attempt, first)
        return self._send(route, route.target.address, route.target.ca_certs, parcel, first, wants_reply=True)

    async def to_sink(self, route: Route, letter: Parcel, first: bool) -> Answer:
        delivery = route.target.delivery
        address = delivery.dead_letter_address
        if address.lower().startswith(TOPIC_SCHEME):
            return await self._to_topic(route, address[len(TOPIC_SCHEME) :].rstrip("/"), letter.event)
        return await self._send(
            route, address, delivery.dead_letter_ca_certs, letter, first, wants_reply=False
        )

    async def from_source(self, route: Route, parcel: Parcel) -> Answer:
        """A source's event is new, so it starts a chain of replies and spends nothing of one."""
        target, broker = route.target, self._routes.by_address.get(route.target.address.rstrip("/"))
        if broker and broker.namespace == route.namespace:
            answer = await self._publish(broker, parcel.event.arriving())
            broker.tally.answers[202] += not answer.error
            return answer
        return await self._send(
            route, target.address, target.ca_certs, parcel, first=False, wants_reply=False
        )

    async def _to_subscriber_in_span(
        self, tracer: Tracer, route: Route, parcel: Parcel, attempt: int, first: bool
    ) -> Answer:
        with tracer.span("attempt", parcel.event, attempt=attempt, **_names(route)) as span:
            target, traced = route.target, parcel.of(span.event)
            answer = await self._send(route, target.address, target.ca_certs, traced, first, wants_reply=True)
            span.end_with(answer.status, answer.error)
            return answer

    def _send(
        self, route: Route, url: str, authorities: str, parcel: Parcel, first: bool, wants_reply: bool
    ) -> Awaitable[Answer]:
        # A Broker of the same namespace needs no token this way, and a ring of Brokers runs out of hops.
        broker = self._routes.by_address.get(url.rstrip("/"))
        if broker and broker.namespace == route.namespace:
            return self._to_broker(route, broker, parcel.event.following(parcel.event), parcel.event)
        delivery = route.target.delivery
        return self._sender.post(
            route,
            url,
            parcel,
            authorities=authorities,
            timeout=delivery.timeout_seconds or policy.DEFAULT_TIMEOUT,
            as_json=delivery.structured,
            interruptible=first,
            on_reply=self._publish_reply if wants_reply else None,
        )

    async def _publish_reply(self, route: Route, reply: Event, cause: Event, status: int) -> Answer:
        reply = reply.following(cause)
        if self._tracer is None:
            published = await self._to_broker(route, route.broker, reply, cause)
        else:
            with self._tracer.span("reply", reply, **_names(route)) as span:
                published = await self._to_broker(route, route.broker, span.event, cause)
                span.end_with(0, published.error)
        if published.error:
            return Answer(error=f"its reply was not published: {published.error}", loops=published.loops)
        route.tally.replies += 1
        return Answer(status)

    async def _to_broker(self, route: Route, broker: BrokerRoutes, event: Event, cause: Event) -> Answer:
        if why := self._replies.spend(route.namespace, cause):
            route.tally.loops_ended += 1
            return Answer(error=f"{why}; look for a loop", loops=True)
        if (answer := await self._publish(broker, event)).error:
            self._replies.refund(route.namespace, cause)
        return answer

    async def _publish(self, broker: BrokerRoutes, event: Event) -> Answer:
        queue = broker.entry.decouple_queue
        if not queue.ready:
            return Answer(error=f"the queue of Broker {broker.entry.name} is not ready")
        try:
            await self._queues.publish(queue.topic, messages.encode_new(event), broker.namespace)
        except (TooLarge, PubSubError) as error:
            return Answer(413 if isinstance(error, TooLarge) else 0, str(error))
        return Answer(202)

    async def _to_topic(self, route: Route, topic: str, letter: Event) -> Answer:
        if topic.lower().startswith(OUR_PREFIX) or "/" in topic:
            return Answer(error=f"write pubsub://TOPIC, with a topic that does not start with {OUR_PREFIX}")
        try:
            await self._queues.publish(topic, messages.encode_plain(letter), route.namespace)
        except Missing:
            return Answer(404, f"the topic {topic} does not exist")
        except (TooLarge, PubSubError) as error:
            return Answer(413 if isinstance(error, TooLarge) else 0, str(error))
        return Answer(200)


def _names(route: Route) -> dict[str, str]:
    return {"namespace": route.namespace, "broker": route.target.broker, "trigger": route.target.name}
