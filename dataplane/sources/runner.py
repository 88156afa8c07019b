"""Runs each source's adapter, and starts it anew when its config changes."""

import asyncio
from typing import Any

from dataplane.limits.budget import Budget
from dataplane.parts import Parts
from dataplane.routing.routes import Source
from dataplane.sources.adapter import Adapter, SourceContext
from dataplane.sources.gcp import AUDIT, BUILD, SCHEDULER, STORAGE
from dataplane.sources.ping import PING
from dataplane.sources.pubsub import PUBSUB
from dataplane.sources.schedules import Schedules
from reconcilers.eventing.targets import protobuf

ADAPTERS: dict[str, Adapter[Any]] = {
    each.kind: each for each in (PING, PUBSUB, STORAGE, BUILD, AUDIT, SCHEDULER)
}


class SourceRunner:
    def __init__(self, parts: Parts, memory: Budget, schedules: Schedules) -> None:
        self._parts = parts
        self._memory = memory
        self._schedules = schedules
        self._running: dict[Source, tuple[bytes, asyncio.Event]] = {}
        self._stopped = False

    def follow_config(self) -> None:
        for source, (config, stopping) in list(self._running.items()):
            if source.sink.gone or source.entry.config != config:
                stopping.set()
                del self._running[source]
        for source in self._parts.routes.sources.values():
            # A kind that a later release added is left to that release's replicas.
            if source not in self._running and source.entry.kind in ADAPTERS and not self._stopped:
                self._start(source, ADAPTERS[source.entry.kind])

    def stop(self) -> None:
        self._stopped = True
        for _, stopping in self._running.values():
            stopping.set()

    def _start(self, source: Source, adapter: Adapter[Any]) -> None:
        context = SourceContext(source, self._parts, self._memory, self._schedules, asyncio.Event())
        self._running[source] = source.entry.config, context.stopping
        self._parts.tasks.create_task(
            adapter.run(context, protobuf.decode(adapter.config, source.entry.config))
        )
