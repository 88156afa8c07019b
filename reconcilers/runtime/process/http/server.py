"""The HTTP server. It calls the handler once a request's head is in, and reads the body only on demand."""

import asyncio
import errno
import resource
import socket
import ssl
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus
from itertools import islice
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

import httptools
import msgspec
import structlog

from reconcilers.runtime.process.http.body import Body, HttpError
from reconcilers.runtime.process.http.connection import Connection, Fields, encode_fields
from reconcilers.runtime.process.http.listening import cannot_listen, listening_socket, reachable_address

log = structlog.get_logger()

HEAD_SECONDS = 30.0
# For a connection that has been used. Longer than load balancers keep one, so that they close it first.
IDLE_SECONDS = 3630
# How long the rest of a refused body is read. Closing at once would keep the sender from reading the refusal.
_LINGER_SECONDS = 10
_MAX_PIPELINED = 32
MAX_CONNECTIONS = 20_000
_ACCEPTS_AT_ONCE = 64
_TEXT = (("Content-Type", "text/plain; charset=utf-8"),)


class Response(NamedTuple):
    status: int = 200
    body: bytes = b""
    headers: tuple[tuple[str, str], ...] = ()


def text_response(status: int, text: str, headers: tuple[tuple[str, str], ...] = ()) -> Response:
    return Response(status, f"{text}\n".encode(errors="replace"), (*_TEXT, *headers))


def json_response(value: object, status: int = 200) -> Response:
    return Response(status, msgspec.json.encode(value), (("Content-Type", "application/json"),))


class Request:
    """Header names are in lower case. `fields` has them all in order, and `headers` the first value of each."""

    __slots__ = (
        "_target",
        "_transport",
        "body",
        "continued",
        "fields",
        "headers",
        "keep_alive",
        "method",
        "path",
        "peer",
    )

    def __init__(
        self,
        method: str,
        target: bytes,
        head: tuple[Fields, dict[str, str], Body],
        keep_alive: bool,
        transport: asyncio.Transport,
        peer: str,
    ) -> None:
        self.method = method
        # The connection's source address.
        self.peer = peer
        self.fields, self.headers, self.body = head
        self.keep_alive = keep_alive
        # False while the sender waits for our word before it sends the body.
        self.continued = "expect" not in self.headers or self.headers["expect"].lower() != "100-continue"
        self._target = httptools.parse_url(target if target != b"*" else b"/")
        self.path = unquote((self._target.path or b"/").decode(errors="replace"))
        self._transport = transport

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl((self._target.query or b"").decode(errors="replace"), keep_blank_values=True))

    @property
    def content_length(self) -> int:
        """0 if the body is chunked or absent."""
        return int(self.headers.get("content-length", 0))

    async def read(self, charge: Callable[[int], None], seconds: float) -> bytes:
        """As `Body.read`. Raises HttpError if the body is broken, and TimeoutError if it takes over `seconds`."""
        if self.body.complete:
            return await self.body.read(charge)
        if not self.continued and not self._transport.is_closing():
            self.continued = True
            self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        async with asyncio.timeout(seconds):
            return await self.body.read(charge)


Handler = Callable[[Request], Awaitable[Response]]


def connection_limit(wanted: int) -> int:
    """The other half of the descriptors is for what the process dials."""
    return min(wanted, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)


class Server:
    """At its limit of connections, a new one takes the place of one of the peer that holds the most."""

    def __init__(self, handler: Handler, max_connections: int = MAX_CONNECTIONS) -> None:
        self.handler = handler
        self.closing = False
        self.connections: dict[_Inbound, asyncio.Task[None]] = {}
        self._limit = connection_limit(max_connections)
        # The connections that count against the limit, oldest first.
        self._by_peer: dict[str, dict[_Inbound, None]] = {}
        self._held = 0

    async def listen(self, host: str, port: int, tls: ssl.SSLContext | None = None) -> str:
        """Returns the address at which other pods reach it."""
        try:
            self._listener = listening_socket(host, port)
            address = reachable_address(host, self._listener.getsockname()[1])
        except OSError as error:
            raise cannot_listen(host, port, error) from None
        self._tls = tls
        self._listener.setblocking(False)
        self._start_accepting()
        self._sweeper = asyncio.create_task(self._sweep())
        return address

    @asynccontextmanager
    async def listening(
        self, host: str, port: int, tls: ssl.SSLContext | None = None, drain_seconds: float = 1
    ) -> AsyncIterator[str]:
        """`listen` and `close` around a block."""
        address = await self.listen(host, port, tls)
        try:
            yield address
        finally:
            await self.close(drain_seconds)

    async def close(self, drain_seconds: float) -> None:
        """Stops listening, and gives the requests under way that long to get their answers."""
        if not self.closing:
            asyncio.get_running_loop().remove_reader(self._listener.fileno())
        self.closing = True
        self._listener.close()
        self._sweeper.cancel()
        for connection in self.connections:
            connection.wake()
            if not connection.connected:
                connection.abort()
        if self.connections:
            _, late = await asyncio.wait(self.connections.values(), timeout=drain_seconds)
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)

    def _start_accepting(self) -> None:
        if not self.closing:
            asyncio.get_running_loop().add_reader(self._listener.fileno(), self._accept)

    def _accept(self) -> None:
        """By hand, since asyncio's server tells nobody of a connection until its TLS handshake is over."""
        loop = asyncio.get_running_loop()
        for _ in range(_ACCEPTS_AT_ONCE):
            try:
                accepted, address = self._listener.accept()
            except OSError as error:
                if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM):
                    self._evict()
                    loop.remove_reader(self._listener.fileno())
                    loop.call_later(0.05, self._start_accepting)
                return
            if self._held >= self._limit:
                self._evict()
            connection = _Inbound(self, accepted, address[0].removeprefix("::ffff:"))
            self._by_peer.setdefault(connection.peer, {})[connection] = None
            self._held += 1
            self.connections[connection] = loop.create_task(connection.run(self._tls))

    def _evict(self) -> None:
        if held := max(self._by_peer.values(), key=len, default=None):
            victim = next((each for each in islice(held, 100) if each.idle), None) or next(iter(held))
            self.release(victim)
            victim.abort()

    def release(self, connection: "_Inbound") -> None:
        if connection in (held := self._by_peer.get(connection.peer, {})):
            del held[connection]
            self._held -= 1
            if not held:
                del self._by_peer[connection.peer]

    async def _sweep(self) -> None:
        """One timer for all connections, since a timer for each request would cost more than parsing it."""
        while True:
            await asyncio.sleep(HEAD_SECONDS / 6)
            now = time.monotonic()
            for connection in [each for each in self.connections if each.deadline < now]:
                connection.abort()


class _Inbound(Connection):
    def __init__(self, server: Server, accepted: socket.socket, peer: str) -> None:
        super().__init__()
        self.peer = peer
        self.connected = False
        self.deadline = time.monotonic() + HEAD_SECONDS
        self._socket = accepted
        self._server = server
        self._parser = httptools.HttpRequestParser(self)
        self._target = b""
        # The first is being answered.
        self._requests: deque[Request] = deque()
        # Whether more requests can come, and what to say after the last if the input was broken.
        self._open = True
        self._refusal: Response | None = None
        self._upgrade_asked = self._reframing = False
        self._woken: asyncio.Future[None] | None = None

    @property
    def idle(self) -> bool:
        return not self._requests

    async def run(self, tls: ssl.SSLContext | None) -> None:
        try:
            with suppress(OSError):  # a handshake that failed
                await asyncio.get_running_loop().connect_accepted_socket(lambda: self, self._socket, ssl=tls)
                self.connected = True
            if self.connected:
                await self._serve()
        finally:
            del self._server.connections[self]
            self._server.release(self)

    def abort(self) -> None:
        if self.connected:
            self.transport.abort()
        else:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

    def data_received(self, data: bytes) -> None:
        if not self._open:
            return
        self._framing_bytes += len(data)
        try:
            while data:
                data = self._parse(data)
            if self._target or self._fields or self._body:
                self._check_head_size()
                if not self._requests:
                    self.deadline = min(self.deadline, time.monotonic() + HEAD_SECONDS)
        except (httptools.HttpParserError, HttpError) as error:
            cause = error.__context__ if isinstance(error.__context__, HttpError) else error
            self._end_input(str(cause) if isinstance(cause, HttpError) else "it is not valid HTTP/1.1")

    def eof_received(self) -> bool:
        self._end_input("")
        # A sender may close its half, and still wait for the answer. asyncio's TLS has no half-closed state.
        return self.transport.can_write_eof()

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        self._end_input("")

    def wake(self) -> None:
        woken, self._woken = self._woken, None
        if woken and not woken.done():
            woken.set_result(None)

    def on_url(self, piece: bytes) -> None:
        self._target += piece

    def on_headers_complete(self) -> None:
        parser, target, self._target = self._parser, self._target, b""
        if self._reframing:
            self._reframing, self._fields = False, []
            return
        if len(self._requests) >= _MAX_PIPELINED:
            raise HttpError(f"over {_MAX_PIPELINED} requests wait for an answer on this connection")
        head, self._body = self._take_head(), None
        request = Request(
            parser.get_method().decode(), target, head, parser.should_keep_alive(), self.transport, self.peer
        )
        if not request.continued and parser.get_http_version() == "1.0":
            request.continued = True
        self._body, self._upgrade_asked = request.body, parser.should_upgrade()
        self._requests.append(request)
        self.wake()

    def on_message_complete(self) -> None:
        if self._body and not self._upgrade_asked:
            self._body.finish()
            self._body = None
        self._fields = []  # trailers

    def _parse(self, data: bytes) -> bytes:
        """Returns what must be fed again."""
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            # Java's client offers HTTP/2 on each POST. We decline, but httptools has skipped the body by then. So a
            # new parser gets a head with only the framing, and then the body.
            framing = (
                each
                for each in self._requests[-1].fields
                if each[0] in ("content-length", "transfer-encoding")
            )
            self._parser = httptools.HttpRequestParser(self)
            self._upgrade_asked, self._reframing = False, True
            return b"POST / HTTP/1.1\r\n%b\r\n%b" % (encode_fields(framing), data[upgrade.args[0] :])
        return b""

    def _end_input(self, fault: str) -> None:
        if self._body:
            self._body.fail(HttpError(fault or "the body is cut short"))
        elif fault and self._open:
            self._refusal = text_response(400, f"the request is refused: {fault}")
        self._open = False
        self.wake()

    async def _serve(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            while not self.lost:
                if self._requests:
                    if not await self._answer(self._requests[0]):
                        break
                    self._requests.popleft()
                elif self._open and not self._server.closing:
                    self._woken = loop.create_future()
                    await self._woken
                else:
                    if self._refusal:
                        self._write(self._refusal, b"close", "GET")
                    break
        finally:
            self.transport.close()
            if self.transport.get_write_buffer_size():
                loop.call_later(_LINGER_SECONDS, self.transport.abort)

    async def _answer(self, request: Request) -> bool:
        """Returns whether the connection can take another request."""
        self.deadline = float("inf")
        try:
            response = await self._server.handler(request)
        except Exception:
            log.exception("a request failed", method=request.method)
            response = text_response(500, "the request failed: see the log")
        body = request.body
        body.discard()
        keep = (
            request.keep_alive
            and not self._server.closing
            and (body.complete or (request.continued and self._open))
        )
        self._write(response, b"keep-alive" if keep else b"close", request.method)
        self.deadline = time.monotonic() + HEAD_SECONDS
        if not body.complete:
            with suppress(HttpError, TimeoutError):
                async with asyncio.timeout(_LINGER_SECONDS):
                    await body.wait_complete()
        if self._drained:
            await self._drained
        self.deadline = time.monotonic() + (HEAD_SECONDS if self._target else IDLE_SECONDS)
        return keep and body.complete

    def _write(self, response: Response, connection: bytes, method: str) -> None:
        if not self.transport.is_closing():
            head = _head(response.status, response.headers, len(response.body), connection, int(time.time()))
            self.transport.write(head if method == "HEAD" else head + response.body)


@lru_cache(maxsize=64)
def _head(
    status: int, headers: tuple[tuple[str, str], ...], length: int, connection: bytes, second: int
) -> bytes:
    fields = [("Date", formatdate(second, usegmt=True)), *headers]
    if status not in (204, 304):
        fields.append(("Content-Length", str(length)))
    line = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\n".encode()
    return b"%b%bConnection: %b\r\n\r\n" % (line, encode_fields(fields), connection)
