"""What a replica learns from the reports on the other replicas' Leases."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from dataplane.delivery.throttle import ReplicaIndex
from dataplane.routing.routes import Route, Routes
from reconcilers.eventing.reports.traffic import TargetTraffic, traffic_of
from reconcilers.eventing.targets.model import source_key
from reconcilers.eventing.types import inlet_key
from reconcilers.kube.client import Client
from reconcilers.kube.core import Lease
from reconcilers.kube.errors import ApiError
from reconcilers.runtime.process.replicas import REPLICA_LABEL, Replica, read_replica

ROLE = "broker"
_ALONE = ReplicaIndex(0, 1)


class Peers:
    def __init__(self, client: Client, namespace: str, identity: str, routes: Routes, seconds: float) -> None:
        # The others, or None until their Leases have first been asked for.
        self.replicas: list[Replica] | None = None
        # Hears of retry queues that others wrote to. That is only a hint: the sweep finds the rest.
        self.on_written: Callable[[Route], None] = lambda _: None
        self._client = client
        self._namespace = namespace
        self._identity = identity
        self._routes = routes
        self._seconds = seconds
        self._started = time.monotonic()
        self._index: ReplicaIndex | None = None
        self._writes: set[tuple[str, Route, int, str]] = set()

    def index(self) -> ReplicaIndex | None:
        """None until the others have had time to see this replica, and to move over."""
        if time.monotonic() - self._started > 2 * self._seconds:
            return self._index or _ALONE
        return self._index if self._index == _ALONE else None

    async def run(self) -> None:
        while True:
            with suppress(ApiError):
                leases, _ = await self._client.list(Lease, self._namespace, labels=f"{REPLICA_LABEL}={ROLE}")
                everyone = filter(None, map(read_replica, leases))
                self.replicas = [each for each in everyone if each.identity != self._identity]
                self._take_place(self.replicas)
                self._follow_writes(self.replicas)
            self.replicas = self.replicas or []
            await asyncio.sleep(self._seconds)

    def _take_place(self, replicas: list[Replica]) -> None:
        others = [
            each.identity
            for each in replicas
            if not each.stale and not {"fanout", "retry"}.isdisjoint(each.report.serving)
        ]
        self._index = ReplicaIndex(sum(other < self._identity for other in others), len(others) + 1)

    def _follow_writes(self, replicas: list[Replica]) -> None:
        writes = {
            (replica.identity, route, each.retried + each.parked, each.last_error_time)
            for replica in replicas
            for each in traffic_of(replica.report).targets
            if (each.failed or each.parked) and (route := self._route_of(each))
        }
        for _, route, _, _ in writes - self._writes:
            self.on_written(route)
        self._writes = writes

    def _route_of(self, seen: TargetTraffic) -> Route | None:
        if inlet := self._routes.inlets.get(inlet_key(seen.namespace, seen.inlet)):
            return inlet.routes.get(seen.name)
        source = self._routes.sources.get(source_key(seen.kind, seen.namespace, seen.name))
        return source.sink if source else None
