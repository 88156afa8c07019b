"""One POST of one event, and what came of it."""

import asyncio
import errno
import functools
import re
import ssl
import time
from collections.abc import Awaitable, Callable, Hashable
from email.utils import parsedate_to_datetime

from dataplane.cloudevents import binding
from dataplane.cloudevents.binding import EncodedEvent
from dataplane.cloudevents.event import MAX_BYTES, Event, InvalidEvent
from dataplane.delivery import policy
from dataplane.delivery.deadlines import Deadline, Deadlines
from dataplane.delivery.policy import DeliveryResult, Interrupted, Postponed
from dataplane.delivery.reach import NOT_ALLOWED
from dataplane.delivery.tokens import SenderTokens
from dataplane.limits import tuning
from dataplane.limits.budget import Budget, Overloaded, Reservation, TooLarge
from dataplane.routing.routes import Destination, Route
from reconcilers.eventing.reports.observations import Reason
from reconcilers.runtime.process.http.body import HttpError
from reconcilers.runtime.process.http.client import Client, Response
from reconcilers.runtime.process.http.dialling import SocketFactory
from reconcilers.runtime.process.http.trust import trusting

_ACCEPTED = DeliveryResult(202)
# Errors that are no fault of the subscriber, such as running out of descriptors.
_POSTPONING: dict[int | None, str] = {
    **dict.fromkeys((errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM), Reason.REPLICA_FAILING),
    NOT_ALLOWED: Reason.NOT_ALLOWED,
}
_JWT = re.compile(rb"eyJ[\w.-]*")

# Gets the target, the reply, the event that was replied to and the answer's status, and gives the delivery's result.
OnReply = Callable[[Route, Event, Event, int], Awaitable[DeliveryResult]]


class HttpTransport:
    def __init__(
        self,
        guard: Callable[[tuple[str, ...]], SocketFactory],
        tokens: SenderTokens,
        replies: Budget,
        numbers: tuning.Delivery,
    ) -> None:
        self._guard = guard
        self._tokens = tokens
        self.deadlines = Deadlines(numbers.deadline_tick_seconds)
        self._replies = replies
        self._closed = False
        # Reading the system's CAs takes tens of milliseconds, and a bundle that fails is not read again either.
        self._trust = functools.lru_cache(256)(
            lambda pem: asyncio.create_task(asyncio.to_thread(_trusting, pem))
        )
        self._client = Client()

    def close(self) -> None:
        self._client.close()

    def interrupt(self) -> None:
        """Gives up on every request, now and later."""
        self._closed = True
        self.deadlines.interrupt()

    async def post(
        self, route: Route, to: Destination, encoded: EncodedEvent, group: Hashable, on_reply: OnReply | None
    ) -> DeliveryResult:
        """Raises Interrupted. Without `on_reply`, no reply is asked for."""
        if self._closed:
            raise Interrupted
        delivery, reservation = route.target.delivery, None
        timeout = delivery.timeout_seconds or policy.DEFAULT_TIMEOUT
        fields, body = encoded.request(delivery.structured)
        if on_reply:
            fields += b"Prefer: reply\r\n"
        if token := to.audience and await self._tokens.get(route.namespace, to.audience):
            fields += f"Authorization: Bearer {token}\r\n".encode()
        try:
            with Deadline(self.deadlines, timeout, route, group) as deadline:
                tls = await asyncio.shield(self._trust(to.ca_certs)) if to.ca_certs else None
                with await self._client.post(
                    to.url, fields, body, namespace=route.namespace, sockets=self._guard(to.networks), tls=tls
                ) as response:
                    # Knative's specification says that a 202 is never a reply.
                    if response.status == 202:
                        return _ACCEPTED
                    if not 200 <= response.status < 300:
                        stale = token and response.status == 401
                        if stale and self._tokens.discard(
                            route.namespace, to.audience, token, deadline.began
                        ):
                            raise Postponed(
                                Reason.NO_TOKEN, "the last one got HTTP 401, and is being replaced"
                            )
                        return await _refusal(route, response, token)
                    if not on_reply or not binding.is_event(response.headers):
                        return DeliveryResult(response.status)
                    reservation = Reservation(self._replies.share(route.namespace, route.parent), MAX_BYTES)
                    data = await response.body.read(reservation.grow)
            reply = binding.decode(response.fields, response.headers, data)
            return await on_reply(route, reply, encoded.event, response.status)
        except Overloaded:
            raise Postponed(Reason.REPLICA_FAILING, "it has no memory free for the reply") from None
        except (InvalidEvent, TooLarge) as error:
            return DeliveryResult(error=f"its reply cannot be taken: {error}")
        except TimeoutError:
            return DeliveryResult(error=f"no answer within {timeout:g} s")
        except HttpError as error:
            if error.errno in _POSTPONING:
                raise Postponed(_POSTPONING[error.errno], str(error)) from None
            return DeliveryResult(error=str(error))
        except (OSError, ValueError) as error:
            reason = getattr(error, "reason", None) or error
            return DeliveryResult(error=f"TLS failed, or CACerts is not valid PEM: {reason}")
        finally:
            if reservation:
                reservation.release()


def seconds_to_wait(retry_after: str, now: float) -> float:
    """`Retry-After` holds seconds or a date."""
    try:
        seconds = int(retry_after[:12]) if retry_after.isdecimal() else None
        return max(0, parsedate_to_datetime(retry_after).timestamp() - now) if seconds is None else seconds
    except (ValueError, OverflowError):
        return 0


async def _refusal(route: Route, response: Response, token: str) -> DeliveryResult:
    body, status = await response.body.read_start(policy.ERROR_BODY_BYTES, 1), response.status
    if token:  # a refusal may quote it, and becomes part of a dead letter
        body = _JWT.sub(b"***", body)
    if binding.LOOP_HEADER in response.headers:
        route.stats.loops_ended += 1
        return DeliveryResult(status, f"HTTP {status}; look for a loop", body, loops=True)
    wait = (
        seconds_to_wait(response.headers.get("retry-after", ""), time.time()) if status in (429, 503) else 0
    )
    return DeliveryResult(status, f"HTTP {status}", body, wait)


def _trusting(authorities: str) -> ssl.SSLContext:
    context = trusting()
    # `ssl` takes only ASCII, and bundles come with a BOM or with names in their comments.
    context.load_verify_locations(cadata=re.sub(r"[^\x00-\x7f]", "\n", authorities))
    return context
