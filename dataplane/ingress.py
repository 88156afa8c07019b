"""`POST /NAMESPACE/BROKER` or `/channel/NAMESPACE/NAME`: answers 202 once the inlet's queue has the event."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress

from dataplane.cloudevents import binding, messages
from dataplane.cloudevents.event import MAX_BYTES, PARTITION_KEY, Event, InvalidEvent
from dataplane.delivery.policy import DeliveryResult
from dataplane.limits.budget import Budget, Overloaded, Reservation, TooLarge, check_length
from dataplane.parts import Parts
from dataplane.routing.authentication import Denied
from dataplane.routing.authorization import Authorizer
from dataplane.routing.filters import attributes_of
from dataplane.routing.routes import Inlet
from dataplane.telemetry.tracing import Tracer
from reconcilers.eventing.data_plane_settings import RAW_FILTERS
from reconcilers.eventing.queues.notes import Outgoing
from reconcilers.eventing.reports.observations import Reason
from reconcilers.eventing.targets.model import Target
from reconcilers.eventing.types import split_inlet_key
from reconcilers.runtime.process.http.body import HttpError, UnknownEncoding
from reconcilers.runtime.process.http.server import Request, Response, text_response
from reconcilers.runtime.sdk.settings import Settings

_ACCEPTED = Response(202)
_ALLOW = (("Allow", "POST, OPTIONS"),)
# The handshake of CloudEvents' webhook spec. It grants nothing: each sender is still judged.
_CONSENT = Response(headers=(*_ALLOW, ("WebHook-Allowed-Origin", "*"), ("WebHook-Allowed-Rate", "*")))
_HEADERS = {
    401: (("WWW-Authenticate", "Bearer"),),
    405: _ALLOW,
    415: (("Accept-Encoding", "gzip, deflate"),),
    422: ((binding.LOOP_HEADER, "ended"),),
    429: (("Retry-After", "1"),),
    503: (("Retry-After", "1"),),
}


class _Refused(Exception):
    def __init__(self, status: int, why: str, reason: str = "") -> None:
        """A refusal that is not the sender's own fault has a `reason`, which counts against the inlet's health."""
        super().__init__(why)
        self.status = status
        self.reason = reason


class Ingress:
    def __init__(self, parts: Parts, memory: Budget, authorizer: Authorizer, tracer: Tracer | None) -> None:
        self._routes = parts.routes
        self._parts = parts
        self._numbers = parts.tuning.ingress
        self._memory = memory
        self._authorizer = authorizer
        self._tracer = tracer

    async def handle(self, request: Request) -> Response:
        key, reservation = request.path.strip("/"), None
        # Made-up names share one part of the memory and of the time.
        inlet = self._routes.inlets.get(key)
        namespace = inlet.namespace if inlet else ""
        if turn := self._parts.scheduler.turn(namespace, inlet, self._parts.tuning.turns.request_cost):
            await turn
        try:
            reservation = Reservation(self._memory.share(namespace, inlet), MAX_BYTES)
            return await self._answer(request, key, reservation)
        except _Refused as refusal:
            return self._refuse(key, refusal)
        except Denied as denial:
            return self._refuse(key, _Refused(denial.status, str(denial)))
        except InvalidEvent as error:
            return self._refuse(key, _Refused(400, f"not a valid CloudEvent: {error}"))
        except TooLarge as error:
            return self._refuse(key, _Refused(413, str(error)))
        except Overloaded as error:
            return self._refuse(key, _Refused(429, str(error), Reason.OVERLOADED))
        finally:
            if reservation:
                reservation.release()

    def _refuse(self, key: str, refusal: _Refused) -> Response:
        if inlet := self._routes.inlets.get(key):
            inlet.stats.refused += 1
            inlet.stats.answers[refusal.status] += 1
            if refusal.reason:
                health = inlet.stats.health
                note = health.fault if refusal.reason == Reason.EVENT_LOOP else health.fail
                note(refusal.reason, f"HTTP {refusal.status}: {refusal}")
        else:
            self._routes.stats.strays[refusal.status] += 1
        return text_response(refusal.status, str(refusal), _HEADERS.get(refusal.status, ()))

    async def _answer(self, request: Request, key: str, reservation: Reservation) -> Response:
        if key.count("/") != 1 and not (key.count("/") == 2 and key.startswith("channel/")):
            raise _Refused(404, "send events to /NAMESPACE/BROKER or /channel/NAMESPACE/NAME")
        if request.method not in ("POST", "OPTIONS"):
            raise _Refused(405, "send events with POST")
        inlet = self._routes.inlets.get(key)
        if inlet is None or not inlet.entry.decouple_queue.ready:
            inlet = await self._find(key)
        if request.method == "OPTIONS":
            return _CONSENT
        if not inlet.entry.decouple_queue.ready:
            kind = inlet.subject.kind
            why = f"the {kind}'s queue is not ready: see the {kind}'s conditions"
            raise _Refused(503, why, Reason.QUEUE_NOT_READY)
        check = await self._authorizer.admit(request, key)
        event = await self._read(request, inlet, reservation)
        if check:
            await check(event)
        cause = binding.cause_of(event, request.headers)
        if self._tracer is None:
            result = await self._parts.transport.publish(inlet, event, cause)
        else:
            with self._tracer.span("ingress", event, **inlet.subject.labels) as span:
                result = await self._parts.transport.publish(inlet, span.event, cause)
                span.end_with(result.status, result.error)
        if result.error:
            raise self._not_published(inlet, event, result)
        inlet.stats.accepted += 1
        inlet.stats.answers[202] += 1
        inlet.stats.health.succeed()
        return _ACCEPTED

    async def _read(self, request: Request, inlet: Inlet, reservation: Reservation) -> Event:
        check_length(request.content_length, MAX_BYTES)
        try:
            body = await request.read(reservation.grow, self._numbers.body_seconds)
        except TimeoutError:
            raise _Refused(408, f"the body did not arrive within {self._numbers.body_seconds:g} s") from None
        except HttpError as error:
            raise _Refused(415 if isinstance(error, UnknownEncoding) else 400, str(error)) from None
        if len(body) < self._numbers.heavy_bytes:
            return binding.decode(request.fields, request.headers, body)
        async with self._parts.cpu.turn(inlet.namespace):
            return binding.decode(request.fields, request.headers, body)

    def _not_published(self, inlet: Inlet, event: Event, result: DeliveryResult) -> _Refused:
        if result.status == 413:
            return _Refused(413, result.error)
        self._parts.event_log.write("cannot publish", inlet.subject, event, error=result.error)
        if result.loops:
            return _Refused(422, result.error, Reason.EVENT_LOOP)
        why = f"Pub/Sub did not take the event ({result.body.decode()}): send it again"
        return _Refused(503, why, Reason.PUBLISH_FAILING)

    async def _find(self, key: str) -> Inlet:
        """The inlet may be newer than our config."""
        confirmed, (kind, namespace, name) = False, split_inlet_key(key[:330])
        with suppress(TimeoutError):
            async with asyncio.timeout(self._numbers.confirm_seconds):
                confirmed = await self._parts.freshness.confirm(time.monotonic())
        inlet = self._routes.inlets.get(key)
        if inlet is None and not confirmed:
            raise _Refused(
                503, f"this replica does not know the {kind}, and cannot read the targets-config now"
            )
        if inlet is None:
            raise _Refused(404, f"there is no {kind} {f'{namespace}/{name}'!r} that Pilothouse serves")
        return inlet


def attributes_for_matching(
    headers: list[tuple[str, str]], body: bytes, settings: Settings
) -> dict[str, str]:
    """What filters would see of such a request. Raises InvalidEvent if ingress would refuse it."""
    return attributes_of(_as_accepted(headers, body), raw=settings[RAW_FILTERS])


def messages_for(
    headers: list[tuple[str, str]], body: bytes, inlet: str, matching: Iterable[Target]
) -> list[Outgoing]:
    """What ingress would queue for such a request, given the inlet's topic. Raises InvalidEvent."""
    event = _as_accepted(headers, body)
    ordered = [(each, False) for each in matching if each.in_order and event.attributes.get(PARTITION_KEY)]
    writes = messages.encode_in_order(event, inlet, ordered)
    return [Outgoing(topic, each.data, each.attributes, each.ordering_key) for topic, each in writes.items()]


def _as_accepted(headers: list[tuple[str, str]], body: bytes) -> Event:
    fields = [(name.lower(), value.strip(" \t")) for name, value in headers]
    try:
        check_length(len(body), MAX_BYTES)
        event = binding.decode(fields, dict(fields[::-1]), body).arriving()
        messages.encode_new(event)  # which may find it too large
        return event
    except TooLarge as error:
        raise InvalidEvent(str(error)) from None
