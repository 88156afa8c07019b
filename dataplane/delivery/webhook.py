"""One POST of one event, and what came of it."""

import asyncio
import functools
import re
import ssl
import time
from collections.abc import Awaitable, Callable
from email.utils import parsedate_to_datetime

from dataplane.cloudevents import binding
from dataplane.cloudevents.binding import Parcel
from dataplane.cloudevents.event import Event, InvalidEvent, TooLarge
from dataplane.delivery.addresses import guarded_sockets
from dataplane.delivery.deadlines import Deadline, Deadlines
from dataplane.delivery.result import Answer, Interrupted
from dataplane.limits.budget import Budget, Overloaded, Reservation
from dataplane.routing.routes import BrokerRoutes, Route
from reconcilers.runtime.process.http.body import HttpError
from reconcilers.runtime.process.http.client import Client, Response

# As base64, this is the 1,024 characters that an attribute can hold.
_ERROR_BODY_BYTES = 768
_ACCEPTED = Answer(202)

# Gets the Trigger, the reply, the event that was replied to and the answer's status, and gives the delivery's result.
OnReply = Callable[[Route, Event, Event, int], Awaitable[Answer]]


class Sender:
    def __init__(self, allow_loopback: bool, replies: Budget) -> None:
        self._replies = replies
        self._deadlines = Deadlines()
        self._closed = False
        # Reading the system's CAs takes tens of milliseconds, and a bundle that fails is not read again either.
        self._trust = functools.lru_cache(256)(
            lambda pem: asyncio.create_task(asyncio.to_thread(_trusting, pem))
        )
        self._client = Client(guarded_sockets(allow_loopback))

    def close(self) -> None:
        self._client.close()

    def interrupt(self) -> None:
        """Gives up on every request, now and later."""
        self._closed = True
        self._deadlines.interrupt_all()

    def interrupt_slow(self, broker: BrokerRoutes, seconds: float) -> None:
        """Gives up on the Broker's interruptible requests that have taken that long."""
        self._deadlines.interrupt_slow(broker, seconds)

    async def post(
        self,
        route: Route,
        url: str,
        parcel: Parcel,
        *,
        authorities: str,
        timeout: float,
        as_json: bool,
        interruptible: bool,
        on_reply: OnReply | None,
    ) -> Answer:
        """Raises Interrupted. Without `on_reply`, no reply is asked for."""
        if self._closed:
            raise Interrupted
        fields, body = parcel.encoded(as_json)
        if on_reply:
            fields += b"Prefer: reply\r\n"
        reservation = None
        try:
            with Deadline(self._deadlines, timeout, route.broker if interruptible else None):
                tls = await asyncio.shield(self._trust(authorities)) if authorities else None
                with await self._client.post(
                    url, fields, body, namespace=route.namespace, tls=tls
                ) as response:
                    # Knative's specification says that a 202 is never a reply.
                    if response.status == 202:
                        return _ACCEPTED
                    if not 200 <= response.status < 300:
                        return await _failure(response)
                    if not on_reply or not binding.is_event(response.headers):
                        return Answer(response.status)
                    reservation = Reservation(self._replies.share(route.namespace, route.broker))
                    data = await response.body.read(reservation.grow)
            reply = binding.decode(response.fields, response.headers, data)
            return await on_reply(route, reply, parcel.event, response.status)
        except (InvalidEvent, TooLarge, Overloaded) as error:
            return Answer(error=f"its reply cannot be taken: {error}")
        except TimeoutError:
            return Answer(error=f"no answer within {timeout:g} s")
        except HttpError as error:
            return Answer(error=str(error))
        except (OSError, ValueError) as error:
            reason = getattr(error, "reason", None) or error
            return Answer(error=f"TLS failed, or CACerts is not valid PEM: {reason}")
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


async def _failure(response: Response) -> Answer:
    body = await response.body.read_start(_ERROR_BODY_BYTES, 1)
    asks_to_wait = response.status in (429, 503)
    wait = seconds_to_wait(response.headers.get("retry-after", ""), time.time()) if asks_to_wait else 0
    return Answer(response.status, f"HTTP {response.status}", body, wait)


def _trusting(authorities: str) -> ssl.SSLContext:
    context = ssl.create_default_context()
    # `ssl` takes only ASCII, and bundles come with a BOM or with names in their comments.
    context.load_verify_locations(cadata=re.sub(r"[^\x00-\x7f]", "\n", authorities))
    return context
