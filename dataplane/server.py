"""Listens for HTTP, with aiohttp's bare server: routing is one look at the path."""

import logging
from collections.abc import Awaitable, Callable

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.log import server_logger

from reconcilers.kube.errors import ConfigurationError
from reconcilers.runtime.replicas import reachable_address

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


async def listen(
    handler: Handler, host: str, port: int, drain_seconds: float
) -> tuple[web.ServerRunner, str]:
    """The runner, whose `cleanup` lets open requests finish, and the address at which others reach it."""
    server_logger.addFilter(_is_our_fault)
    # Roomier than Pub/Sub's limits on attributes, so that passing those gets a 413 with its reason.
    server = web.Server(handler, access_log=None, max_headers=256, max_field_size=16384)
    runner = web.ServerRunner(server, shutdown_timeout=drain_seconds)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port, backlog=1024).start()
    except OSError as error:
        raise ConfigurationError(
            f"cannot listen on {host}:{port}: {error.strerror}; change the address"
        ) from None
    return runner, reachable_address(host, runner.addresses[0][1])


def _is_our_fault(record: logging.LogRecord) -> bool:
    """Broken HTTP has had its 400. Logging it would let senders flood the log, and would quote their headers."""
    return not (
        record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | web.RequestPayloadError)
    )
