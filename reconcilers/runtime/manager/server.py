"""The manager's HTTP endpoints: probes, metrics, and detail for the dashboard."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec
import structlog
from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.log import server_logger
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from reconcilers.kube.objects import Key
from reconcilers.runtime.manager.manager import Manager
from reconcilers.runtime.manager.supervisor import Supervisor
from reconcilers.runtime.process.http.listening import cannot_listen, listening_socket, reachable_address
from reconcilers.runtime.process.reports import ObjectDetail

log = structlog.get_logger()

_DETAILED_KEYS = 500
_BAD_HTTP = (HttpProcessingError, web.RequestPayloadError, ConnectionError)


@asynccontextmanager
async def serve(manager: Manager, host: str, port: int) -> AsyncIterator[None]:
    """The handlers share the controllers' event loop, so a blocked loop fails `/healthz` by not answering."""

    async def healthz(_: web.Request) -> web.Response:
        return _probe(manager.unhealthy())

    async def readyz(_: web.Request) -> web.Response:
        return _probe(manager.unready())

    async def metrics(_: web.Request) -> web.Response:
        body = generate_latest(manager.metrics.registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    def require_token(request: web.Request) -> None:
        if not manager.heartbeat.authorizes(request.headers.get("Authorization", "")):
            raise web.HTTPUnauthorized(text="send the token from this replica's Lease\n")

    def supervisor_for(request: web.Request) -> Supervisor:
        require_token(request)
        if (supervisor := manager.supervisors.get(request.match_info["name"])) is None:
            raise web.HTTPNotFound(text="no such controller\n")
        return supervisor

    async def controller(request: web.Request) -> web.Response:
        return _json(supervisor_for(request).report(_DETAILED_KEYS))

    async def object_detail(request: web.Request) -> web.Response:
        key = Key(request.query.get("namespace", ""), request.query.get("name", ""))
        return _json(supervisor_for(request).results.details.get(key, ObjectDetail()))

    async def shared_detail(request: web.Request) -> web.Response:
        require_token(request)
        telemetry = manager.exposed.telemetry.get(request.match_info["name"])
        if telemetry is None or telemetry.detail is None:
            raise web.HTTPNotFound(text="no running controller has such detail\n")
        return _json(telemetry.detail(request.query))

    app = web.Application()
    app.router.add_get("/healthz", healthz)
    app.router.add_get("/readyz", readyz)
    app.router.add_get("/metrics", metrics)
    app.router.add_get("/detail/controllers/{name}", controller)
    app.router.add_get("/detail/controllers/{name}/object", object_detail)
    app.router.add_get("/detail/shared/{name}", shared_detail)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    manager.address = await _listen(runner, host, port)
    try:
        log.info("listening", address=manager.address)
        yield
    finally:
        await runner.cleanup()


async def _listen(runner: web.AppRunner, host: str, port: int) -> str:
    """Returns the address at which other pods reach the server."""
    server_logger.addFilter(_is_our_fault)
    await runner.setup()
    try:
        await web.SockSite(runner, listening_socket(host, port), backlog=1024).start()
        return reachable_address(host, runner.addresses[0][1])
    except OSError as error:
        await runner.cleanup()
        raise cannot_listen(host, port, error) from None


def _is_our_fault(record: logging.LogRecord) -> bool:
    """Broken HTTP has had its 400. Logging it would let senders flood the log, and would quote their headers."""
    return not (record.exc_info and isinstance(record.exc_info[1], _BAD_HTTP))


def _probe(problems: list[str]) -> web.Response:
    return web.Response(text="\n".join(problems or ["ok"]) + "\n", status=503 if problems else 200)


def _json(value: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), content_type="application/json")
