"""Sends an event on: over HTTP, straight into an inlet's queue, or to a topic. It passes replies on too."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from functools import partial

from cachetools import LRUCache
from msgspec.structs import replace

from dataplane.cloudevents import messages
from dataplane.cloudevents.binding import EncodedEvent
from dataplane.cloudevents.event import PARTITION_KEY, Event
from dataplane.delivery.http import HttpTransport, OnReply
from dataplane.delivery.policy import DeliveryResult, Postponed
from dataplane.limits.budget import TooLarge
from dataplane.pubsub.queues import Queues
from dataplane.routing.authentication import Denied
from dataplane.routing.filters import Filters
from dataplane.routing.routes import Destination, Inlet, Route, Routes
from dataplane.telemetry.tracing import Tracer
from reconcilers.cloud.errors import Missing, PubSubError
from reconcilers.eventing.queues.specs import OUR_PREFIX
from reconcilers.eventing.reports.observations import Reason
from reconcilers.eventing.reports.senders import EVENT_NOT_ALLOWED

_TOPIC_SCHEME = "pubsub://"
_PUBLISHED = DeliveryResult(202)

# Takes the sender's namespace, the inlet's key, the event and the target's `account`. Raises Denied.
Admit = Callable[[str, str, Event, str], Awaitable[None]]


class LoopBudget:
    """Counts the events that descend from each event. Hops bound a chain's length, and this how far it branches."""

    def __init__(self, max_events: int, max_chains: int) -> None:
        self._max_events = max_events
        self._counts = LRUCache[tuple[str, str], int](max_chains)

    def spend(self, namespace: str, cause: Event) -> str:
        """Counts one more event that follows from `cause`. Returns why there may be no more, or an empty string."""
        if cause.hops <= 1:
            return "its chain of replies has run out of hops"
        key = namespace, cause.origin
        self._counts[key] = spent = self._counts.get(key, 0) + 1
        return f"one event has led to {self._max_events:,} others" if 0 < self._max_events < spent else ""

    def refund(self, namespace: str, cause: Event) -> None:
        """The event was not published after all."""
        if (key := (namespace, cause.origin)) in self._counts:
            self._counts[key] -= 1


class Transport:
    """Sending raises Interrupted. `group` is as for the dispatcher."""

    def __init__(
        self,
        routes: Routes,
        http: HttpTransport,
        queues: Queues,
        loops: LoopBudget,
        admit: Admit,
        filters: Filters,
        tracer: Tracer | None = None,
    ) -> None:
        self.http = http
        self._routes = routes
        self._queues = queues
        self._loops = loops
        self._admit = admit
        self._filters = filters
        self._tracer = tracer

    def send(
        self, route: Route, encoded: EncodedEvent, attempt: int, group: Hashable
    ) -> Awaitable[DeliveryResult]:
        on_reply = partial(self._take_reply, group) if route.reply else None
        if self._tracer:
            return self._send_in_span(self._tracer, route, encoded, attempt, group, on_reply)
        return self._send(route, route.destination, encoded, group, on_reply)

    def send_letter(self, route: Route, letter: EncodedEvent, group: Hashable) -> Awaitable[DeliveryResult]:
        if topic := topic_in(route.dead_letter_sink.url):
            return self._to_topic(route, topic, letter.event)
        return self._send(route, route.dead_letter_sink, letter, group, None)

    async def publish(self, inlet: Inlet, event: Event, cause: Event | None) -> DeliveryResult:
        """The one way into an inlet's queue. `cause` is the event that this one follows from, if any."""
        queue, namespace = inlet.entry.decouple_queue, inlet.namespace
        if not queue.ready:
            return DeliveryResult(
                error=f"the queue of {inlet.subject.kind} {inlet.subject.name} is not ready"
            )
        if cause and (why := self._loops.spend(namespace, cause)):
            return DeliveryResult(error=f"{why}; look for a loop", loops=True)
        try:
            event = (event.following(cause) if cause else event).arriving()
            if inlet.has_order and event.attributes.get(PARTITION_KEY):
                await self._publish_in_order(inlet, event)
            else:
                await self._queues.publish(queue.topic, messages.encode_new(event), namespace)
        except (TooLarge, PubSubError) as error:
            if cause:
                self._loops.refund(namespace, cause)
            return _refusal(error)
        return _PUBLISHED

    async def _publish_in_order(self, inlet: Inlet, event: Event) -> None:
        matches = await self._filters.match(inlet, event)
        ordered = [
            (route.target, route in matches.too_costly or route.target.awaited)
            for route in (*matches.routes, *matches.too_costly)
            if route.ordered
        ]
        writes = messages.encode_in_order(event, inlet.entry.decouple_queue.topic, ordered)
        await asyncio.gather(*(self._queues.publish(*each, inlet.namespace) for each in writes.items()))

    async def _send_in_span(
        self,
        tracer: Tracer,
        route: Route,
        encoded: EncodedEvent,
        attempt: int,
        group: Hashable,
        on_reply: OnReply | None,
    ) -> DeliveryResult:
        with tracer.span("attempt", encoded.event, attempt=attempt, **route.subject.labels) as span:
            result = await self._send(route, route.destination, encoded.of(span.event), group, on_reply)
            span.end_with(result.status, result.error)
            return result

    def _send(
        self,
        route: Route,
        to: Destination,
        encoded: EncodedEvent,
        group: Hashable,
        on_reply: OnReply | None,
    ) -> Awaitable[DeliveryResult]:
        if inlet := self._routes.by_address.get(to.url.rstrip("/")):
            return self._pass_on(route, inlet, encoded.event, encoded.event)
        return self.http.post(route, to, encoded, group, on_reply)

    async def _pass_on(self, route: Route, inlet: Inlet, event: Event, cause: Event) -> DeliveryResult:
        """A sender that may not send waits for its grant. An event that a policy filters out would wait in vain."""
        try:
            await self._admit(route.namespace, inlet.entry.key, event, route.target.account)
        except Denied as denial:
            if denial.reason == EVENT_NOT_ALLOWED:
                return DeliveryResult(denial.status, f"HTTP {denial.status}", str(denial).encode())
            raise Postponed(Reason.SENDER_NOT_ALLOWED, str(denial)) from None
        return await self._to_inlet(route, inlet, event, cause)

    async def _take_reply(
        self, group: Hashable, route: Route, reply: Event, cause: Event, status: int
    ) -> DeliveryResult:
        if PARTITION_KEY in cause.attributes and PARTITION_KEY not in reply.attributes:
            reply = reply.with_attribute_of(cause, PARTITION_KEY)
        if self._tracer is None:
            result = await self._send_reply(route, reply, cause, group)
        else:
            traced = replace(reply, trace=reply.trace or cause.trace)
            with self._tracer.span("reply", traced, **route.subject.labels) as span:
                result = await self._send_reply(route, span.event, cause, group)
                span.end_with(0, result.error)
        if result.error:
            return result
        route.stats.replies += 1
        return DeliveryResult(status)

    async def _send_reply(self, route: Route, reply: Event, cause: Event, group: Hashable) -> DeliveryResult:
        if (to := route.reply) is None:
            return _PUBLISHED
        if isinstance(to, Inlet):
            result = await self._to_inlet(route, to, reply, cause)
            return (
                DeliveryResult(error=f"its reply was not published: {result.error}", loops=result.loops)
                if result.error
                else result
            )
        try:
            if inlet := self._routes.by_address.get(to.url.rstrip("/")):
                result = await self._pass_on(route, inlet, reply, cause)
            else:
                result = await self.http.post(route, to, EncodedEvent(reply.following(cause)), group, None)
        except Postponed as postponed:
            # The subscriber has done its work, so this attempt counts, and the next one waits its turn.
            result = DeliveryResult(error=str(postponed))
        return (
            replace(result, error=f"its reply was not delivered: {result.error}") if result.error else result
        )

    async def _to_inlet(self, route: Route, inlet: Inlet, event: Event, cause: Event) -> DeliveryResult:
        # A source's new event has no origin, and starts a chain of its own.
        result = await self.publish(inlet, event, cause if cause.origin else None)
        route.stats.loops_ended += result.loops
        if not result.error and route.inlet:
            inlet.stats.replies += 1
        elif not result.error:
            inlet.stats.accepted += 1
            inlet.stats.answers[202] += 1
        return result

    async def _to_topic(self, route: Route, topic: str, letter: Event) -> DeliveryResult:
        if topic.lower().startswith(OUR_PREFIX) or "/" in topic:
            return DeliveryResult(
                error=f"write pubsub://TOPIC, with a topic that does not start with {OUR_PREFIX}"
            )
        try:
            await self._queues.publish(topic, messages.encode_plain(letter), route.namespace)
        except Missing:
            return DeliveryResult(404, f"the topic {topic} does not exist")
        except (TooLarge, PubSubError) as error:
            return _refusal(error)
        return _PUBLISHED


def topic_in(address: str) -> str:
    """The topic of a `pubsub://` address, or an empty string."""
    return address[len(_TOPIC_SCHEME) :].rstrip("/") if address.lower().startswith(_TOPIC_SCHEME) else ""


def _refusal(error: TooLarge | PubSubError) -> DeliveryResult:
    """The body is Pub/Sub's status code, which unlike its message may be shown to a sender."""
    return (
        DeliveryResult(413, str(error))
        if isinstance(error, TooLarge)
        else DeliveryResult(0, str(error), error.code.encode())
    )
