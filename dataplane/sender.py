"""One POST of one event, and what came of it."""

import asyncio
import functools
import os
import re
import ssl
import time
from collections.abc import Hashable
from email.utils import parsedate_to_datetime
from typing import NamedTuple

import aiohttp

from dataplane import binding
from dataplane.addresses import guarded_sockets
from dataplane.budget import Budget, Claim, Overloaded
from dataplane.event import Event, InvalidEvent, TooLarge

# As base64, this is the 1,024 characters that an attribute can hold.
_ERROR_BODY_BYTES = 768
_CONNECT_SECONDS = 10
# Below the 5 s after which many servers close an idle connection, so that we do not send into one.
_IDLE_SECONDS = 4


class Answer(NamedTuple):
    """`error` is empty after a success. `status` is 0 if there was no usable answer."""

    status: int = 0
    error: str = ""
    body: bytes = b""
    retry_after: float = 0
    reply: Event | None = None


class Interrupted(Exception):
    """We gave up on the answer, through no fault of the delivery."""


class Sender:
    def __init__(self, allow_loopback: bool, replies: Budget) -> None:
        self._replies = replies
        self._under_way: dict[asyncio.Timeout, tuple[Hashable, float]] = {}
        self._closed = False
        # Reading the system's CAs takes tens of milliseconds, and a bundle that fails is not read again either.
        self._trust = functools.lru_cache(256)(
            lambda pem: asyncio.create_task(asyncio.to_thread(_trusting, pem))
        )
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0, keepalive_timeout=_IDLE_SECONDS, socket_factory=guarded_sockets(allow_loopback)
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
            headers={"User-Agent": "pilothouse"},
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type"),
            max_headers=256,
        )

    async def close(self) -> None:
        await self._session.close()

    def interrupt(self) -> None:
        """Give up on every request, now and later."""
        self._closed = True
        for deadline in list(self._under_way):
            self._cut(deadline)

    def interrupt_slow(self, group: Hashable, seconds: float) -> None:
        long_ago = time.monotonic() - seconds
        for deadline, (its_group, began) in list(self._under_way.items()):
            if its_group is group and began < long_ago:
                self._cut(deadline)

    def _cut(self, deadline: asyncio.Timeout) -> None:
        if not deadline.expired():
            del self._under_way[deadline]
            deadline.reschedule(0)

    async def post(
        self,
        url: str,
        event: Event,
        *,
        authorities: str,
        timeout: float,
        as_json: bool,
        reply_to: Hashable,
        group: Hashable,
    ) -> Answer:
        """`reply_to` is whose share of memory a reply takes, or None if none is wanted."""
        if self._closed:
            raise Interrupted
        headers, body = binding.encode(event, as_json)
        if reply_to:
            headers["Prefer"] = "reply"
        deadline = asyncio.timeout(timeout)
        try:
            async with deadline:
                self._under_way[deadline] = group, time.monotonic()
                trust = await asyncio.shield(self._trust(authorities)) if authorities else True
                async with self._session.post(
                    url, data=body, headers=headers, allow_redirects=False, ssl=trust
                ) as response:
                    if not 200 <= response.status < 300:
                        return await _failure(response)
                    if reply_to and binding.is_event(response.headers):
                        with Claim(self._replies, reply_to) as claim:
                            reply = binding.decode(response.headers, await claim.read(response.content))
                        return Answer(response.status, reply=reply)
                    return Answer(response.status)
        except (InvalidEvent, TooLarge, Overloaded) as error:
            return Answer(error=f"its reply cannot be taken: {error}")
        except (aiohttp.ClientError, OSError, ValueError) as error:
            if deadline not in self._under_way:
                raise Interrupted from None
            return Answer(error=f"no answer within {timeout:g} s" if deadline.expired() else _describe(error))
        finally:
            self._under_way.pop(deadline, None)


def seconds_to_wait(retry_after: str, now: float) -> float:
    """`Retry-After` holds seconds or a date."""
    try:
        seconds = int(retry_after[:12]) if retry_after.isdecimal() else None
        return max(0, parsedate_to_datetime(retry_after).timestamp() - now) if seconds is None else seconds
    except (ValueError, OverflowError):
        return 0


async def _failure(response: aiohttp.ClientResponse) -> Answer:
    try:
        async with asyncio.timeout(1):
            body = await response.content.readexactly(_ERROR_BODY_BYTES)
    except asyncio.IncompleteReadError as short:
        body = short.partial
    except (aiohttp.ClientError, TimeoutError):
        body = b""
    asks_to_wait = response.status in (429, 503)
    wait = seconds_to_wait(response.headers.get("Retry-After", ""), time.time()) if asks_to_wait else 0
    return Answer(response.status, f"HTTP {response.status}", body, wait)


def _describe(error: Exception) -> str:
    """Without the URL, which may hold a credential, and without anything that the peer said."""
    if isinstance(error, aiohttp.ClientConnectorError):
        cause = error.os_error
        reason = (
            os.strerror(cause.errno) if isinstance(cause, ConnectionError) and cause.errno else cause.strerror
        )
        return f"cannot connect to {error.host}:{error.port}: {reason or cause}"
    if isinstance(error, TimeoutError):
        return f"no connection within {_CONNECT_SECONDS} s"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed, or CACerts is not valid PEM: {error.reason or error}"
    if isinstance(error, ValueError):
        return "the address is not a valid HTTP URL"
    return f"no valid answer ({type(error).__name__})"


def _trusting(authorities: str) -> ssl.SSLContext:
    context = ssl.create_default_context()
    # `ssl` takes only ASCII, and bundles come with a BOM or with names in their comments.
    context.load_verify_locations(cadata=re.sub(r"[^\x00-\x7f]", "\n", authorities))
    return context
