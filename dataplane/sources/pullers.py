"""Keeps a stream open for each CloudPubSubSource that has a sink. Every replica pulls, and Pub/Sub shares the work."""

import asyncio

from dataplane.delivery.parts import Parts
from dataplane.limits.budget import Budget
from dataplane.routing.routes import Routes, SourceRoute
from dataplane.sources.pulling import Pulling

_REPORT_SECONDS = 2


class Pullers:
    def __init__(self, routes: Routes, parts: Parts, memory: Budget) -> None:
        self._routes = routes
        self._parts = parts
        self._memory = memory
        self._running: dict[SourceRoute, Pulling] = {}
        self._stopped = False

    def follow_config(self) -> None:
        for route, pulling in list(self._running.items()):
            if not route.open or route.pull.subscription != pulling.subscription:
                self._running.pop(route).stop()
        for route in self._routes.sources.values():
            if route.open and route.pull.subscription and route not in self._running and not self._stopped:
                self._running[route] = Pulling(route, self._parts, self._memory)

    def stop(self) -> None:
        self._stopped = True
        for pulling in self._running.values():
            pulling.stop()

    async def report_streams(self) -> None:
        while True:
            await asyncio.sleep(_REPORT_SECONDS)
            for pulling in self._running.values():
                pulling.report_stream()
