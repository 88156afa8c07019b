"""Runs an ASGI application under uvicorn, on the caller's event loop."""

import asyncio
import contextlib
import socket
import ssl
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any

import structlog
import uvicorn

from dashboard.web.feed import SEND_SECONDS
from dashboard.web.prefix import Application
from reconcilers.kube.errors import ConfigurationError
from reconcilers.runtime.process.http.listening import cannot_listen, listening_socket
from reconcilers.runtime.process.http.server import IDLE_SECONDS, connection_limit

log = structlog.get_logger()

_LOOK_SECONDS = 2
_MAX_CLIENT_MESSAGE = 4096
MAX_CONNECTIONS = 2000


async def follow_renewals(context: ssl.SSLContext, certificate: str, key: str) -> None:
    """New connections get the new certificate, and open ones stay."""
    loaded, problem = None, ""
    while True:
        await asyncio.sleep(_LOOK_SECONDS)
        try:
            contents = [await asyncio.to_thread(Path(each).read_bytes) for each in (certificate, key)]
            if contents != loaded:
                loaded = None
                # Try the pair on a spare context first, because a refused pair leaves its context unable to serve.
                for each in (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), context):
                    each.load_cert_chain(certificate, key, password="")
            loaded, problem = contents, ""
        except OSError as error:
            if str(error) != problem:
                log.warning("keeping the last certificate", certificate=certificate, error=str(error))
            problem = str(error)


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The command owns the signals."""
        yield

    async def on_tick(self, counter: int) -> bool:
        """Past the limit, the peer that holds the most connections loses some. uvicorn would refuse everyone."""
        connections: set[Any] = self.server_state.connections
        if (excess := len(connections) - connection_limit(MAX_CONNECTIONS)) > 0:
            by_peer: dict[str, list[Any]] = {}
            for each in connections:
                by_peer.setdefault(each.client[0] if each.client else "", []).append(each)
            for each in max(by_peer.values(), key=len)[:excess]:
                each.transport.abort()
        return await super().on_tick(counter)


@contextlib.asynccontextmanager
async def serve(
    application: Application, host: str, port: int, certificate: str | None = None, key: str | None = None
) -> AsyncIterator[str]:
    """Yields the server's URL. Requests are not logged: the sign-in link's code is in its URL."""
    config = uvicorn.Config(
        application,
        interface="asgi3",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        ssl_certfile=certificate,
        ssl_keyfile=key,
        ws="websockets-sansio",
        ws_max_size=_MAX_CLIENT_MESSAGE,
        ws_ping_interval=SEND_SECONDS / 2,
        ws_ping_timeout=SEND_SECONDS,
        timeout_keep_alive=IDLE_SECONDS,
        timeout_graceful_shutdown=3,
    )
    try:
        config.load()
    except OSError as error:
        raise ConfigurationError(
            f"cannot use the certificate {certificate} with the key {key}: {error}"
        ) from None
    server = _Server(config)
    with _listen(host, port) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        renewing = None
        if config.ssl and certificate and key:
            renewing = asyncio.create_task(follow_renewals(config.ssl, certificate, key))
        shown = "localhost" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        address = f"{shown}:{listener.getsockname()[1]}"
        log.info("listening", address=address)
        try:
            yield f"{'https' if certificate else 'http'}://{address}"
        finally:
            if renewing:
                renewing.cancel()
            server.should_exit = True
            await serving


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = listening_socket(host, port)
    except OSError as error:
        raise cannot_listen(host, port, error) from None
    # A close waits for the buffer to drain, so only the kernel can end a connection whose peer never reads.
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 2 * SEND_SECONDS * 1000)
    return listener
