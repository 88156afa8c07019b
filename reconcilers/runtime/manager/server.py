"""The manager's HTTP endpoints: probes, metrics, and detail for the dashboard."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import structlog

from reconcilers.kube.errors import ApiError
from reconcilers.kube.objects import Key
from reconcilers.runtime.manager.manager import Manager
from reconcilers.runtime.process.http.server import Request, Response, Server, json_response, text_response
from reconcilers.runtime.process.reports import ObjectDetail
from reconcilers.runtime.process.serving import Probes

log = structlog.get_logger()

_DETAILED_KEYS = 500
_BODY_SECONDS = 10


@asynccontextmanager
async def serve(manager: Manager, host: str, port: int) -> AsyncIterator[None]:
    probes = Probes(
        manager.metrics.registry, {"watches": manager.unhealthy}, {"controllers": manager.unready}
    )

    async def handle(request: Request) -> Response:
        if request.method == "GET" and request.path.startswith("/detail/"):
            return manager.heartbeat.refusal(request) or _detail(manager, request)
        if request.method == "POST" and request.path.startswith("/detail/shared/"):
            return manager.heartbeat.refusal(request) or await _answer(manager, request)
        return await probes.handle(request)

    async with Server(handle).listening(host, port) as manager.address:
        log.info("listening", address=manager.address)
        yield


async def _answer(manager: Manager, request: Request) -> Response:
    shared = manager.exposed.telemetry.get(request.path.removeprefix("/detail/shared/"))
    if shared is None or shared.answer is None:
        return text_response(404, "no running controller answers this")
    try:
        # Only the holder of the detail token gets this far.
        body = await request.read(lambda _: None, _BODY_SECONDS)
        return json_response(await shared.answer(request.query, body))
    except ApiError as refusal:
        return text_response(refusal.status, str(refusal))


def _detail(manager: Manager, request: Request) -> Response:
    query, supervisors, shared = request.query, manager.supervisors, manager.exposed.telemetry
    match request.path.split("/")[2:]:
        case ["controllers", name] if name in supervisors:
            return json_response(supervisors[name].report(_DETAILED_KEYS))
        case ["controllers", name, "object"] if name in supervisors:
            key = Key(query.get("namespace", ""), query.get("name", ""))
            return json_response(supervisors[name].results.details.get(key, ObjectDetail()))
        case ["shared", name] if name in shared and (detail := shared[name].detail):
            return json_response(detail(query))
    return text_response(404, "no running controller has such detail")
