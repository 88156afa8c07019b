"""What a replica learns from the reports on the other replicas' Leases."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from dataplane.delivery.rate import Seat
from dataplane.routing.routes import Route, Routes
from reconcilers.eventing.reports.traffic import traffic_of
from reconcilers.kube.client import Client
from reconcilers.kube.core import Lease
from reconcilers.kube.errors import ApiError
from reconcilers.runtime.process.replicas import REPLICA_LABEL, Replica, read_replica

ROLE = "broker"
_PAUSE_SECONDS = 2
# A new replica takes no paced slot until the others have had time to see it and to move over.
_JOINING_SECONDS = 2 * _PAUSE_SECONDS


class Peers:
    def __init__(self, client: Client, namespace: str, identity: str, routes: Routes) -> None:
        # The others, or None until their Leases have first been asked for.
        self.replicas: list[Replica] | None = None
        self._client = client
        self._namespace = namespace
        self._identity = identity
        self._routes = routes
        self._started = time.monotonic()
        self._seat: Seat | None = None
        self._writes: set[tuple[str, Route, int, str]] = set()

    def seat(self) -> Seat | None:
        """This replica's place among those that deliver, or None while it is joining them."""
        if time.monotonic() - self._started > _JOINING_SECONDS:
            return self._seat or Seat(0, 1)
        return self._seat if self._seat == Seat(0, 1) else None

    async def run(self, wake: Callable[[Route], None]) -> None:
        """`wake` hears of retry queues that others wrote to. That is only a hint: the sweep finds the rest."""
        while True:
            with suppress(ApiError):
                leases, _ = await self._client.list(Lease, self._namespace, labels=f"{REPLICA_LABEL}={ROLE}")
                everyone = filter(None, map(read_replica, leases))
                self.replicas = [each for each in everyone if each.identity != self._identity]
                self._take_seat(self.replicas)
                self._follow_writes(self.replicas, wake)
            self.replicas = self.replicas or []
            await asyncio.sleep(_PAUSE_SECONDS)

    def _take_seat(self, replicas: list[Replica]) -> None:
        others = [
            each.identity
            for each in replicas
            if not each.stale and not {"fanout", "retry"}.isdisjoint(each.report.serving)
        ]
        self._seat = Seat(sum(other < self._identity for other in others), len(others) + 1)

    def _follow_writes(self, replicas: list[Replica], wake: Callable[[Route], None]) -> None:
        writes = {
            (replica.identity, route, each.retried + each.parked + each.replayed, each.last_error_time)
            for replica in replicas
            for each in traffic_of(replica.report).triggers
            if (each.failed or each.parked or each.replayed)
            and (broker := self._routes.brokers.get(f"{each.namespace}/{each.broker}"))
            and (route := broker.routes.get(each.name))
        }
        for _, route, _, _ in writes - self._writes:
            wake(route)
        self._writes = writes
