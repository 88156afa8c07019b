"""The routes through which the dashboard reaches dead letters."""

import asyncio
from collections.abc import Callable
from weakref import WeakKeyDictionary

import msgspec

from dataplane.deadletters.reader import DeadLetters, Limits, Unreadable
from dataplane.limits.budget import Budget
from dataplane.limits.tuning import MIB
from dataplane.pubsub.queues import Queues
from dataplane.routing.routes import Route, Routes
from reconcilers.eventing.reports.dead_letters import ROUTE, Listing, Result, Selection
from reconcilers.runtime.process.http.server import Request, Response, text_response

_MOST_LETTERS = 50_000
_MEMORY_BYTES = 96 * MIB
_SECONDS = 20
_WAIT_SECONDS = 8
# Calls at once, of which a namespace gets about two thirds. Each may build an answer of over 16 MiB.
_MOST_CALLS = 8
_ACTIONS = {("GET", ""), ("GET", "events"), ("POST", "replay"), ("POST", "purge")}


class _Query(Selection, frozen=True, forbid_unknown_fields=True):
    limit: int = 100


class DeadLetterRoutes:
    def __init__(self, routes: Routes, queues: Queues, wake: Callable[[Route], None]) -> None:
        self._routes = routes
        self._queues = queues
        self._wake = wake
        self._memory = Budget(_MEMORY_BYTES)
        self._calls = Budget(_MOST_CALLS)
        self._reading: WeakKeyDictionary[object, asyncio.Lock] = WeakKeyDictionary()

    async def handle(self, request: Request) -> Response:
        namespace, _, rest = request.path.removeprefix(f"{ROUTE}/").partition("/")
        name, _, action = rest.partition("/")
        if (request.method, action) not in _ACTIONS:
            return text_response(404, "not found")
        try:
            query = msgspec.convert(request.query, _Query, strict=False)
        except msgspec.ValidationError as error:
            return text_response(400, f"the selection is not valid: {error}")
        if not (0 <= query.limit <= 1000 and query.older_than >= 0 and query.newer_than >= 0):
            return text_response(400, "limit must be from 0 to 1000, and an age must be 0 or more")
        if (route := self._find(namespace, name)) is None:
            return text_response(404, "the data plane does not know this Trigger")
        if not route.parent.entry.dead_letter_queue.ready:
            return text_response(409, "the Broker keeps no dead letters")
        if action == "replay" and not route.target.retry_queue.ready:
            return text_response(409, "the Trigger has no queue to replay into")
        calls = self._calls.share(namespace, route.parent)
        if not calls.has_room:
            return text_response(429, "too many others are reading dead letters: try again shortly")
        calls.take(1)
        try:
            return await self._in_turn(route, action, query)
        finally:
            calls.give_back(1)

    def _find(self, namespace: str, name: str) -> Route | None:
        found = [
            each
            for each in self._routes
            if each.inlet and (each.namespace, each.target.name) == (namespace, name)
        ]
        return max(found, key=lambda route: route.target.ready, default=None)

    async def _in_turn(self, route: Route, action: str, query: _Query) -> Response:
        """Two readers of one queue would each see only a part of it."""
        reading = self._reading.setdefault(route.parent, asyncio.Lock())
        try:
            await asyncio.wait_for(reading.acquire(), _WAIT_SECONDS)
        except TimeoutError:
            return text_response(429, "someone else is reading this Broker's dead letters: try again shortly")
        try:
            answer = await self._act(route, action, query)
        except Unreadable as error:
            return text_response(503, str(error))
        finally:
            reading.release()
        return Response(200, msgspec.json.encode(answer), (("Content-Type", "application/json"),))

    async def _act(self, route: Route, action: str, query: _Query) -> Listing | Result:
        limits = Limits(self._memory.share(route.namespace, route.parent), _MOST_LETTERS, _SECONDS)
        subscription = route.parent.entry.dead_letter_queue.subscription
        letters = DeadLetters(self._queues, subscription, route.target.name, query, limits)
        if action == "purge":
            return await letters.purge()
        if action != "replay":
            return await letters.list(query.limit, content=action == "events")
        try:
            return await letters.replay(lambda _: route.target.retry_queue.topic)
        finally:
            self._wake(route)
