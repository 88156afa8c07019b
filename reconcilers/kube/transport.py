"""HTTP/1.1 to the API server over kept connections, directly or through a proxy. llhttp reads the answers.

A general client costs the manager a quarter of its CPU, for redirects, cookies and forms that it never meets.
"""

import asyncio
import re
import socket
import ssl
import time
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self
from urllib.parse import SplitResult, unquote, urlsplit
from weakref import WeakSet

import httptools
from aiohappyeyeballs import AddrInfoType, start_connection

_CONNECT_SECONDS = 30
_IDLE_SECONDS = 15
_NEXT_ADDRESS_SECONDS = 0.25
_MAX_UNREAD = 1 << 20
# OpenSSL's buffer grows to a connection's largest write and stays so, which would add up over the whole pool.
_LARGEST_WRITE = 16_384
# A peer that vanished is noticed after 30 + 3 * 5 idle seconds.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


class Exchange(asyncio.Protocol):
    """A connection, and the answer that is arriving on it. Leaving its `with` block gives it back or closes it.

    Its waits raise OSError, which is TimeoutError once the request's time is up. `on_` methods are llhttp's callbacks.
    """

    def __init__(self, idle: list["Exchange"]) -> None:
        self.status = 0
        self.headers: dict[bytes, bytes] = {}
        self._idle = idle
        self._loop = asyncio.get_running_loop()
        self._parser: Any = httptools.HttpResponseParser(self)
        self._pieces: list[bytes] = []
        self._unread = 0
        self._complete = self._reusable = self._congested = self._paused = False
        self._error: OSError | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._take()
        if self._complete and self._reusable and not self._error:
            self._end_after(_IDLE_SECONDS)
            self._idle.append(self)
        else:
            self.close()

    async def send(self, head: bytes, body: bytes, seconds: float) -> None:
        """Returns once the answer's head is in."""
        self.status, self.headers, self._complete = 0, {}, False
        self._end_after(seconds)
        request, sent = head + body, 0
        try:
            while not self.status:
                if sent < len(request) and not (self._congested or self._error):
                    self.transport.write(request[sent : (sent := sent + _LARGEST_WRITE)])
                else:
                    await self._wait()
        except BaseException:
            self.close()
            raise
        self._reusable = self._reusable and sent >= len(request)

    async def next_piece(self) -> bytes:
        """What has arrived of the body since the last call. Empty at its end."""
        while not (self._pieces or self._complete):
            await self._wait()
        return self._take()

    async def read(self) -> bytes:
        pieces = []
        while piece := await self.next_piece():
            pieces.append(piece)
        return b"".join(pieces)

    def close(self, error: OSError | None = None) -> None:
        if self._error is None:
            self._error = error or ConnectionError("the connection was closed")
            # The parser refers back to us, and the cycle would keep the connection's buffers.
            self._parser = None
            self.transport.abort()
            if self._timer:
                self._timer.cancel()
            with suppress(ValueError):
                self._idle.remove(self)
            self._wake()

    def hand_over(self) -> None:
        """For a tunnel, whose socket is now another's."""
        if self._timer:
            self._timer.cancel()

    def connection_made(self, transport: Any) -> None:
        self.transport: asyncio.Transport = transport

    def connection_lost(self, error: Exception | None) -> None:
        ends_with_close = self.status and self.headers.keys().isdisjoint(
            (b"content-length", b"transfer-encoding")
        )
        if ends_with_close and error is None and self._error is None:
            self._complete = True
        self.close(error if isinstance(error, OSError) else None)

    def data_received(self, data: bytes) -> None:
        try:
            if self._parser:
                self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.close(OSError("its answer is not valid HTTP"))
        if self._unread > _MAX_UNREAD and not (self._paused or self._error):
            self._paused = True
            self.transport.pause_reading()
        self._wake()

    def pause_writing(self) -> None:
        self._congested = True

    def resume_writing(self) -> None:
        self._congested = False
        self._wake()

    def on_message_begin(self) -> None:
        if self._complete:
            raise ValueError("an answer that nobody asked for")

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self.status, self._reusable = status, self._parser.should_keep_alive()

    def on_body(self, piece: bytes) -> None:
        self._pieces.append(piece)
        self._unread += len(piece)

    def on_message_complete(self) -> None:
        self._complete = bool(self.status)

    def _take(self) -> bytes:
        arrived, self._pieces, self._unread = b"".join(self._pieces), [], 0
        if self._paused and not self._error:
            self._paused = False
            self.transport.resume_reading()
        return arrived

    def _end_after(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_later(seconds, self.close, TimeoutError())

    async def _wait(self) -> None:
        if self._error:
            raise self._error
        self._waiter = self._loop.create_future()
        await self._waiter

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


class Transport:
    """It has no limit on connections: each watch holds one, and the workers bound the rest."""

    def __init__(self, server: str, tls: ssl.SSLContext, server_name: str | None, proxy: str | None) -> None:
        self._server, self._proxy = urlsplit(server), urlsplit(proxy) if proxy else None
        self._tls = tls if self._server.scheme == "https" else None
        self._server_name = server_name or self._server.hostname
        # Without TLS there is no tunnel, and the proxy is given each whole URL.
        forwarding = None if self._tls else self._proxy
        self._prefix = server if forwarding else self._server.path
        self._fixed_lines = f"Host: {self._server.netloc.rpartition('@')[2]}\r\n{_login(forwarding)}"
        self._idle: list[Exchange] = []
        self._all: WeakSet[Exchange] = WeakSet()

    async def send(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes, seconds: float
    ) -> Exchange:
        """`target` is the encoded path and query. `seconds` is for the whole answer. Raises OSError."""
        if " " in target or _CONTROL.search("".join((target, *headers.values()))):
            raise ValueError("a path or a header holds a line break or another control character")
        lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        length = "" if method == "GET" else f"Content-Length: {len(body)}\r\n"
        head = f"{method} {self._prefix}{target} HTTP/1.1\r\n{self._fixed_lines}{lines}{length}\r\n".encode()
        deadline = time.monotonic() + seconds
        if self._idle:
            exchange = self._idle.pop()
            try:
                await exchange.send(head, body, seconds)
                return exchange
            except ConnectionError:
                # It may have been closing as we wrote. Only these are safe to send twice.
                if method not in ("GET", "PUT", "DELETE"):
                    raise
        async with asyncio.timeout(min(deadline - time.monotonic(), _CONNECT_SECONDS)):
            exchange = await self._connect()
        self._all.add(exchange)
        await exchange.send(head, body, deadline - time.monotonic())
        return exchange

    def close(self) -> None:
        for each in list(self._all):
            each.close()

    async def _connect(self) -> Exchange:
        if self._proxy is None:
            return await self._dial(self._server, self._tls, self._server_name)
        proxy_tls = ssl.create_default_context() if self._proxy.scheme == "https" else None
        outer = await self._dial(self._proxy, proxy_tls, self._proxy.hostname)
        if self._tls is None:
            return outer
        host = self._server.hostname or ""
        place = f"{f'[{host}]' if ':' in host else host}:{self._server.port or 443}"
        head = f"CONNECT {place} HTTP/1.1\r\nHost: {place}\r\n{_login(self._proxy)}\r\n"
        await outer.send(head.encode(), b"", _CONNECT_SECONDS)
        try:
            if outer.status != 200:
                raise OSError(f"the proxy answered {outer.status}")
            inner, loop = Exchange(self._idle), asyncio.get_running_loop()
            secured = await loop.start_tls(
                outer.transport, inner, self._tls, server_hostname=self._server_name
            )
        except BaseException:
            outer.close()
            raise
        outer.hand_over()
        inner.connection_made(secured)
        return inner

    async def _dial(self, url: SplitResult, tls: ssl.SSLContext | None, name: str | None) -> Exchange:
        loop, port = asyncio.get_running_loop(), url.port or (443 if tls else 80)
        try:
            addresses: Any = await loop.getaddrinfo(url.hostname, port, type=socket.SOCK_STREAM)
            sock = await start_connection(
                addresses, happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS, socket_factory=_keep_alive_socket
            )
            _, exchange = await loop.create_connection(
                lambda: Exchange(self._idle), sock=sock, ssl=tls, server_hostname=name if tls else None
            )
        except OSError as error:
            raise OSError(
                f"cannot connect to {url.hostname}:{port}: {str(error) or type(error).__name__}"
            ) from error
        return exchange


def _login(proxy: SplitResult | None) -> str:
    if proxy is None or proxy.username is None:
        return ""
    login = b64encode(f"{unquote(proxy.username)}:{unquote(proxy.password or '')}".encode())
    return f"Proxy-Authorization: Basic {login.decode()}\r\n"


def _keep_alive_socket(address: AddrInfoType) -> socket.socket:
    sock = socket.socket(*address[:3])
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for option, value in _KEEP_ALIVE.items():
        if hasattr(socket, option):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return sock
