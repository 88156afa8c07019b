"""The WebSocket. It watches one URL, and sends that URL's answer whenever it differs from the last one sent.

Nothing is queued: the next message is made only when the last has left, from the state at that moment.
"""

import asyncio
import contextlib
import time
from typing import Any
from urllib.parse import unquote

import msgspec
import structlog
from channels.generic.websocket import AsyncWebsocketConsumer
from django.core.exceptions import TooManyFieldsSent
from django.http import QueryDict, parse_cookie
from django.urls import Resolver404, resolve

from dashboard.model.access import Viewer, identify
from dashboard.model.cluster import ReadModel
from dashboard.model.values import Refusal
from dashboard.web.api.views import Reading
from dashboard.web.auth.credentials import credentials_in
from dashboard.web.errors import API
from dashboard.web.handlers import Handler
from dashboard.web.pages.views import Fragments
from dashboard.web.prefix import without_prefix

log = structlog.get_logger()

SEND_SECONDS = 10
_HEARTBEAT_SECONDS = 5
# A close code is this plus the HTTP status.
_CLOSE = 4000


class Feed(AsyncWebsocketConsumer):
    def __init__(self, fragments: Fragments) -> None:
        super().__init__()
        self._fragments = fragments
        self._tasks = asyncio.TaskGroup()
        self._pushing: asyncio.Task[None] | None = None

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        self._model: ReadModel = scope["site"].model
        async with self._tasks:
            await super().__call__(scope, receive, send)

    async def connect(self) -> None:
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in self.scope["headers"]}
        self._credentials = credentials_in(
            headers.get("authorization", ""), parse_cookie(headers.get("cookie", ""))
        )
        try:
            _check_origin(headers)
            await identify(self._model, *self._credentials)
            self._aim(self.scope["query_string"])
        except Refusal as refusal:
            await self._decline(refusal)
            return
        await self.accept()
        self._pushing = self._tasks.create_task(self._serve())

    async def disconnect(self, code: int) -> None:
        if self._pushing is not None:
            self._pushing.cancel()

    def _aim(self, query_string: bytes) -> None:
        try:
            self._path, _, query = QueryDict(query_string).get("watch", f"{API}resources/").partition("?")
            self._parameters = QueryDict(query)
            match = resolve(without_prefix(unquote(self._path)))
        except (Resolver404, TooManyFieldsSent):
            raise Refusal(404, "watch: there is no such route") from None
        view = getattr(match.func, "cls", None)
        handler = view.handler if view and issubclass(view, Reading) else getattr(match.func, "handler", None)
        if not isinstance(handler, Handler):
            raise Refusal(400, "watch: this route cannot be watched")
        self._handler, self._arguments = handler, match.kwargs

    async def _decline(self, refusal: Refusal) -> None:
        headers = [(b"content-type", b"application/json")]
        await self.base_send(
            {"type": "websocket.http.response.start", "status": refusal.status, "headers": headers}
        )
        body = msgspec.json.encode(refusal.body)
        await self.base_send({"type": "websocket.http.response.body", "body": body, "more_body": False})

    async def _serve(self) -> None:
        # An OSError means that the client has gone.
        with contextlib.suppress(OSError):
            try:
                await self._push()
            except TimeoutError:
                log.info("dropped a socket that reads too slowly", path=self._path)
                await self.close(_CLOSE + 408)

    async def _push(self) -> None:
        last, sent = b"", 0.0
        while True:
            tick = self._model.next_tick()
            try:
                viewer = await identify(self._model, *self._credentials, following=True)
                message = msgspec.json.encode(await self._message(viewer))
            except Refusal as refusal:
                await self._deliver(msgspec.json.encode({"type": "error", "error": refusal.body.error}))
                await self.close(_CLOSE + refusal.status)
                return
            if message != last or time.monotonic() - sent > _HEARTBEAT_SECONDS:
                await self._deliver(message if message != last else b'{"type":"heartbeat"}')
                last, sent = message, time.monotonic()
            await tick.wait()

    async def _message(self, viewer: Viewer) -> dict[str, Any]:
        template = self._handler.template
        try:
            value = await self._handler.call(viewer, self._path, self._arguments, self._parameters)
            message = {"type": "update", "stale": self._model.staleness()}
        except Refusal as refusal:
            if refusal.status == 503:
                raise
            # The object may come, and the right may be granted, so the socket stays.
            value = {"error": refusal.body.error}
            if not template:
                return {"type": "error", **value}
            template, message = "pages/refusal.html", {"type": "update", "stale": []}
        return (
            {**message, "html": self._fragments.render(template, value)}
            if template
            else {**message, "data": value}
        )

    async def _deliver(self, message: bytes) -> None:
        async with asyncio.timeout(SEND_SECONDS):
            await self.send(message.decode())


def _check_origin(headers: dict[str, str]) -> None:
    """Any site's script may open a socket to us, with our cookie. Only browsers send an Origin."""
    origin = headers.get("origin")
    if origin is not None and origin.partition("://")[2].lower() != headers.get("host", "").lower():
        raise Refusal(403, "the socket's Origin is not this host; a proxy must pass the Host header on")
