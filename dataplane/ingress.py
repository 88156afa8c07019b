"""`POST /NAMESPACE/BROKER`: answers 202 once the Broker's queue has the event."""

import asyncio
import time
from contextlib import suppress

from dataplane.cloudevents import binding, messages
from dataplane.cloudevents.event import Event, InvalidEvent, TooLarge
from dataplane.delivery.parts import Parts
from dataplane.limits.budget import KIB, Budget, Overloaded, Reservation, check_length
from dataplane.routing.routes import BrokerRoutes, Routes
from dataplane.telemetry.tracing import Tracer
from reconcilers.cloud.errors import PubSubError
from reconcilers.eventing.data_plane_settings import RAW_FILTERS
from reconcilers.eventing.reports.observations import Reason
from reconcilers.kube.errors import ApiError
from reconcilers.kube.reviews import Reviewer
from reconcilers.runtime.process.http.body import HttpError
from reconcilers.runtime.process.http.server import Request, Response, text_response
from reconcilers.runtime.sdk.settings import Settings

_BODY_SECONDS = 30
_CONFIRM_SECONDS = 15
_COST_OF_A_REQUEST = 70
# A larger structured event takes milliseconds to parse.
_HEAVY_BYTES = 256 * KIB
_ACCEPTED = Response(202)
_ALLOW = (("Allow", "POST, OPTIONS"),)
_HEADERS = {
    401: (("WWW-Authenticate", "Bearer"),),
    405: _ALLOW,
    429: (("Retry-After", "1"),),
    503: (("Retry-After", "1"),),
}


class _Refused(Exception):
    def __init__(self, status: int, why: str, reason: str = "") -> None:
        """A refusal that is our fault, and not the sender's, has a `reason`, which becomes the Broker's outcome."""
        super().__init__(why)
        self.status = status
        self.reason = reason


class Ingress:
    def __init__(
        self, routes: Routes, parts: Parts, memory: Budget, reviewer: Reviewer | None, tracer: Tracer | None
    ) -> None:
        """With a `reviewer`, senders must show a token."""
        self._routes = routes
        self._parts = parts
        self._memory = memory
        self._reviewer = reviewer
        self._tracer = tracer

    async def handle(self, request: Request) -> Response:
        if request.method == "OPTIONS":
            return Response(headers=_ALLOW)
        key, reservation = request.path.strip("/"), None
        # Made-up names share one part of the memory and of the time.
        broker = self._routes.brokers.get(key)
        namespace = broker.namespace if broker else ""
        if turn := self._parts.scheduler.turn(namespace, broker, _COST_OF_A_REQUEST):
            await turn
        try:
            reservation = Reservation(self._memory.share(namespace, broker))
            broker = await self._accept(request, key, reservation)
        except _Refused as refusal:
            return self._refuse(key, refusal)
        except InvalidEvent as error:
            return self._refuse(key, _Refused(400, f"not a valid CloudEvent: {error}"))
        except TooLarge as error:
            return self._refuse(key, _Refused(413, str(error)))
        except Overloaded as error:
            return self._refuse(key, _Refused(429, str(error), Reason.OVERLOADED))
        finally:
            if reservation:
                reservation.release()
        broker.tally.answers[202] += 1
        broker.tally.outcome.succeed()
        return _ACCEPTED

    def _refuse(self, key: str, refusal: _Refused) -> Response:
        if broker := self._routes.brokers.get(key):
            broker.tally.answers[refusal.status] += 1
            if refusal.reason:
                broker.tally.outcome.fail(refusal.reason, f"HTTP {refusal.status}: {refusal}")
        else:
            self._routes.strays[refusal.status] += 1
        return text_response(refusal.status, str(refusal), _HEADERS.get(refusal.status, ()))

    async def _accept(self, request: Request, key: str, reservation: Reservation) -> BrokerRoutes:
        if key.count("/") != 1:
            raise _Refused(404, "send events to /NAMESPACE/BROKER")
        if request.method != "POST":
            raise _Refused(405, "send events with POST")
        if self._reviewer:
            await _authorize(self._reviewer, request, key.partition("/")[0])
        broker = self._routes.brokers.get(key)
        if broker is None or not broker.entry.decouple_queue.ready:
            broker = await self._find(key)
        event = await self._read(request, broker, reservation)
        if self._tracer is None:
            await self._publish(broker, event)
            return broker
        with self._tracer.span(
            "ingress", event, namespace=broker.namespace, broker=broker.entry.name
        ) as span:
            await self._publish(broker, span.event)
            span.end_with(202, "")
        return broker

    async def _read(self, request: Request, broker: BrokerRoutes, reservation: Reservation) -> Event:
        check_length(request.content_length)
        try:
            body = await request.read(reservation.grow, _BODY_SECONDS)
        except TimeoutError:
            raise _Refused(408, f"the body did not arrive within {_BODY_SECONDS} s") from None
        except HttpError as error:
            raise _Refused(400, str(error)) from None
        if len(body) < _HEAVY_BYTES:
            return binding.decode(request.fields, request.headers, body).arriving()
        async with self._parts.time_share.turn(broker.namespace):
            return binding.decode(request.fields, request.headers, body).arriving()

    async def _publish(self, broker: BrokerRoutes, event: Event) -> None:
        topic = broker.entry.decouple_queue.topic
        try:
            await self._parts.queues.publish(topic, messages.encode_new(event), broker.namespace)
        except PubSubError as error:
            self._parts.event_log.write("cannot publish", broker, event, error=str(error))
            why = f"Pub/Sub did not take the event ({error.code}): send it again"
            raise _Refused(503, why, Reason.PUBLISH_FAILING) from None

    async def _find(self, key: str) -> BrokerRoutes:
        """The Broker may be newer than our config."""
        freshness = self._parts.freshness
        with suppress(TimeoutError):
            async with asyncio.timeout(_CONFIRM_SECONDS):
                await freshness.confirm(time.monotonic())
        broker = self._routes.brokers.get(key)
        if broker is None and not self._routes.version and freshness.failures:
            raise _Refused(503, "this replica has not loaded the targets-config yet")
        if broker is None:
            raise _Refused(404, f"there is no Broker {key[:320]!r} of class googlecloud")
        if not broker.entry.decouple_queue.ready:
            why = "the Broker's queue is not ready: see the Broker's conditions"
            raise _Refused(503, why, Reason.QUEUE_NOT_READY)
        return broker


def attributes_for_matching(
    headers: list[tuple[str, str]], body: bytes, settings: Settings
) -> dict[str, str]:
    """What filters would see of such a request. Raises InvalidEvent if ingress would refuse it."""
    fields = [(name.lower(), value.strip(" \t")) for name, value in headers]
    try:
        check_length(len(body))
        event = binding.decode(fields, dict(fields[::-1]), body).arriving()
        messages.encode_new(event)
    except TooLarge as error:
        raise InvalidEvent(str(error)) from None
    return event.attributes | event.as_sent if settings[RAW_FILTERS] else event.attributes


async def _authorize(reviewer: Reviewer, request: Request, namespace: str) -> None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    try:
        user = (
            await reviewer.authenticate(token.strip())
            if scheme.lower() == "bearer" and token.isascii()
            else None
        )
    except ApiError:
        raise _Refused(503, "the token cannot be checked right now") from None
    if user is None:
        raise _Refused(401, "send a ServiceAccount's token as Authorization: Bearer")
    if not user.username.startswith(f"system:serviceaccount:{namespace}:"):
        raise _Refused(403, "the token is not of a ServiceAccount in the Broker's namespace")
