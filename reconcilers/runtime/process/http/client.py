"""The HTTP client. It only POSTs, keeps connections open, follows no redirect and never copies a large body."""

import asyncio
import ssl
import time
from collections.abc import Sequence
from functools import partial
from typing import Self

import httptools
import msgspec

from reconcilers.runtime.process.http.body import Body, HttpError
from reconcilers.runtime.process.http.connection import Connection, Fields
from reconcilers.runtime.process.http.dialling import Dialler, Origin, SocketFactory, read_url
from reconcilers.runtime.process.http.trust import trusting

CONNECT_SECONDS = 10.0
# A busy connection is replaced after this long, so that a changed DNS answer takes effect.
LIFE_SECONDS = 30.0
# Below the 5 s after which many servers close an idle connection, so that we seldom send into one.
_IDLE_SECONDS = 3
_SLICE = 64 << 10
# An answer's body that nobody wants is read this far to keep the connection.
_MAX_DISCARDED = 64 << 10
_MAX_INTERIM_ANSWERS = 10

_Place = tuple[Origin, ssl.SSLContext | None, SocketFactory]


class Response(msgspec.Struct, frozen=True):
    """Use it in a `with` block, which lets go of the connection. The fields are as in `server.Request`."""

    status: int
    fields: Fields
    headers: dict[str, str]
    body: Body
    connection: "_Outbound"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self.body.complete:
            self.connection.abandon()


class _Closed(HttpError):
    """The peer closed the connection without a byte of an answer."""


class Client:
    def __init__(self) -> None:
        self._dialler = Dialler()
        self._system_trust: asyncio.Task[ssl.SSLContext] | None = None
        # The most recently used is last.
        self.idle: dict[_Place, list[_Outbound]] = {}
        # Each is still reading an answer that nobody wants.
        self.draining: set[_Outbound] = set()
        self._sweeper = asyncio.create_task(self._sweep())

    async def post(
        self,
        url: str,
        fields: bytes,
        body: Sequence[bytes],
        *,
        namespace: str,
        sockets: SocketFactory,
        tls: ssl.SSLContext | None = None,
    ) -> Response:
        """Returns once the answer's head is in. Raises HttpError. The caller sets the deadline, by cancelling.

        `fields` come from `encode_fields`. Without `tls`, an https peer is checked against the system's CAs.
        A connection is used again only with the `sockets` that allowed it.
        """
        origin, start = read_url(url)
        size = sum(map(len, body))
        head, place = b"%b%bContent-Length: %d\r\n\r\n" % (start, fields, size), (origin, tls, sockets)
        kept = self.idle.get(place)
        while kept:
            connection = kept.pop()
            if connection.usable:
                try:
                    return await connection.exchange(head, body, size)
                except _Closed:
                    break  # it was closing as we wrote, which is no fault of the delivery
        return await (await self._connect(place, namespace)).exchange(head, body, size)

    def close(self) -> None:
        self._sweeper.cancel()
        self._dialler.close()
        self._close_idle(since=float("inf"))

    async def _connect(self, place: _Place, namespace: str) -> "_Outbound":
        origin, tls, sockets = place
        if origin.secure and tls is None:
            if self._system_trust is None:
                self._system_trust = asyncio.create_task(asyncio.to_thread(trusting))
            tls = await asyncio.shield(self._system_trust)
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                _, connection = await asyncio.get_running_loop().create_connection(
                    partial(_Outbound, self, place),
                    sock=await self._dialler.dial(origin, namespace, sockets),
                    ssl=tls if origin.secure else None,
                    server_hostname=origin.host.rstrip(".") if origin.secure else None,
                )
        except TimeoutError:
            raise HttpError(f"no connection within {CONNECT_SECONDS:g} s") from None
        except (OSError, ValueError) as error:
            reason = (
                getattr(error, "verify_message", None)
                or getattr(error, "reason", None)
                or type(error).__name__
            )
            raise HttpError(f"cannot connect to {origin.host}:{origin.port}: TLS failed: {reason}") from None
        return connection

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(1)
            self._close_idle(since=time.monotonic() - _IDLE_SECONDS)
            self._dialler.forget_old_answers()

    def _close_idle(self, since: float) -> None:
        for connections in (*self.idle.values(), self.draining):
            for connection in [each for each in connections if each.idle_since < since]:
                connection.close()
        kept = (
            (place, [each for each in connections if each.usable]) for place, connections in self.idle.items()
        )
        self.idle = {place: connections for place, connections in kept if connections}


class _Outbound(Connection):
    def __init__(self, client: Client, place: _Place) -> None:
        super().__init__()
        self.usable = True
        self.idle_since = 0.0
        self._loop = asyncio.get_running_loop()
        self._client = client
        self._place = place
        self._retire_at = time.monotonic() + LIFE_SECONDS
        self._parser = httptools.HttpResponseParser(self)
        # Small servers get these wrong, and no other message can be smuggled by them on our own connection.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )
        # Gives the response or the error. None while no answer is due.
        self._answer: asyncio.Future[Response | HttpError] | None = None
        self._heads = 0
        self._sending = self._ends_with_close = False

    async def exchange(self, head: bytes, body: Sequence[bytes], size: int) -> Response:
        if not self.usable:
            raise _Closed("the connection was closed with no answer")
        answer: asyncio.Future[Response | HttpError] = self._loop.create_future()
        self._answer, self._heads = answer, 0
        try:
            if size <= _SLICE:
                self.transport.write(b"".join((head, *body)))
            else:
                await self._send_in_slices((head, *body), answer)
            result = await answer
        except BaseException:
            response = answer.result() if answer.done() and not answer.cancelled() else None
            # After a whole answer, the connection may be another request's already.
            if not (isinstance(response, Response) and response.body.complete and size <= _SLICE):
                self.close()
            raise
        if isinstance(result, HttpError):
            raise result
        return result

    def abandon(self) -> None:
        if self._body and self.usable:
            self._body.discard()
            self.idle_since = time.monotonic()
            self._client.draining.add(self)

    def close(self) -> None:
        if self.usable:
            self.usable = False
            self.transport.abort()

    def data_received(self, data: bytes) -> None:
        self._framing_bytes += len(data)
        try:
            self._parser.feed_data(data)
            if self._framing_bytes:
                self._check_head_size()
        except (httptools.HttpParserError, httptools.HttpParserUpgrade, HttpError):
            self._fail(HttpError("its answer is not valid HTTP, or has too large a head"))
            self.close()
        if self._body and self._body.discarded > _MAX_DISCARDED:
            self.close()

    def connection_lost(self, error: Exception | None) -> None:
        self.usable = False
        self._client.draining.discard(self)
        if self._body and self._ends_with_close and error is None:
            self._body.finish()
        super().connection_lost(error)
        self._fail((HttpError if self._heads else _Closed)("the connection was closed with no answer"))
        del self._parser  # it refers back to us, and the cycle would keep both until the next collection

    def on_message_begin(self) -> None:
        self._heads += 1
        self._fields = []
        if self._answer is None or self._heads > _MAX_INTERIM_ANSWERS:
            raise HttpError

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status < 200 or self._answer is None:
            return
        fields, headers, body = self._take_head()
        self._ends_with_close = (
            "content-length" not in headers and "chunked" not in headers.get("transfer-encoding", "").lower()
        )
        answer, self._answer = self._answer, None
        if not answer.done():
            answer.set_result(Response(status, fields, headers, body, self))
        if self._sending and status >= 300:
            self.resume_writing()

    def on_message_complete(self) -> None:
        if self._body is None:
            return
        self._body.finish()
        self._body = None
        self._client.draining.discard(self)
        self.idle_since = time.monotonic()
        if self._sending:
            return
        if self._parser.should_keep_alive() and self.idle_since < self._retire_at:
            self._client.idle.setdefault(self._place, []).append(self)
        else:
            self.close()

    async def _send_in_slices(
        self, parts: Sequence[bytes], answer: asyncio.Future[Response | HttpError]
    ) -> None:
        """At most a slice waits in the transport. A refusal ends it early, but an early success does not."""
        self._sending = True
        self.transport.set_write_buffer_limits(high=1)
        views = [memoryview(each) for each in parts]
        for piece in (
            view[start : start + _SLICE] for view in views for start in range(0, len(view), _SLICE)
        ):
            result = answer.result() if answer.done() else None
            if self.transport.is_closing() or (isinstance(result, Response) and result.status >= 300):
                break
            self.transport.write(piece)
            await (self._drained or asyncio.sleep(0))
        self._sending = False
        if answer.done():
            self._retire_at = 0  # the peer may not have read it all
            if self._body is None:
                self.close()

    def _fail(self, error: HttpError) -> None:
        answer, self._answer = self._answer, None
        if answer and not answer.done():
            answer.set_result(error)
        if self._body:
            self._body.fail(error)
