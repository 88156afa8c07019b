"""Runs every PingSource while this replica holds the ticks' Lease, and records there what has been sent.

The holder needs no fencing. Two replicas that both think that they hold it only send a tick twice, under one id.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

import msgspec
import structlog
from aiolimiter import AsyncLimiter

from dataplane.delivery.parts import Parts
from dataplane.routing.routes import Routes, SourceRoute
from dataplane.sources.sending import report
from dataplane.sources.ticking import LATE_TICKS_OF_A_NAMESPACE, Ticking
from reconcilers.eventing.reports.observations import Reason
from reconcilers.kube.client import Client
from reconcilers.kube.errors import ApiError
from reconcilers.kube.objects import Key, Value
from reconcilers.runtime.process.clock import sleep
from reconcilers.runtime.process.election import LeaseLock

log = structlog.get_logger()

_STANDBY_SECONDS, _RENEW_SECONDS = 1, 2
_CALL_SECONDS = 3
_LEASE_SECONDS = 6
_SENT = "pilothouse.dev/ticks-sent"
# An object's annotations hold 256 KiB.
_MAX_BEHIND = 3000


class TicksSent(Value, frozen=True):
    """Unix seconds. Every tick up to `through` is done, except for the sources in `behind`, by uid."""

    through: int = 0
    behind: dict[str, int] = {}

    def of(self, uid: str) -> int:
        return self.behind.get(uid, self.through)


def ticks_sent(due: Mapping[str, int], now: int) -> TicksSent:
    """From each source's first tick that is not done. Where that does not fit, it errs towards sending again."""
    behind = sorted((tick - 1, uid) for uid, tick in due.items() if tick <= now)
    through = behind[_MAX_BEHIND][0] if len(behind) > _MAX_BEHIND else now
    return TicksSent(through, {uid: done for done, uid in behind[:_MAX_BEHIND]})


def tick_lease(client: Client, namespace: str, identity: str) -> LeaseLock:
    return LeaseLock(client, Key(namespace, "pilothouse-ticks"), identity, _LEASE_SECONDS)


class Ticker:
    def __init__(self, routes: Routes, parts: Parts, lease: LeaseLock) -> None:
        self._routes = routes
        self._parts = parts
        self._lease = lease
        # What had been sent when we took the Lease. None while we do not hold it.
        self._inherited: TicksSent | None = None
        self._running: dict[SourceRoute, tuple[Ticking, asyncio.Task[None]]] = {}
        self._late_ticks: defaultdict[str, AsyncLimiter] = defaultdict(
            lambda: AsyncLimiter(LATE_TICKS_OF_A_NAMESPACE, 1)
        )
        # The Unix time as of which the config is known to have had every source.
        self._complete_at = 0
        self._stopping = asyncio.Event()

    def follow_config(self) -> None:
        for route, (ticking, task) in list(self._running.items()):
            if route.gone or ticking.written_as != (route.ping.schedule, route.ping.timezone):
                task.cancel()
                del self._running[route]
        if self._inherited is not None:
            for route in self._pings():
                if route not in self._running:
                    self._start(route, self._inherited.of(route.entry.id))

    def stop(self) -> None:
        self._stopping.set()

    async def run(self) -> None:
        while not self._stopping.is_set():
            with suppress(ApiError, TimeoutError):
                async with asyncio.timeout(_CALL_SECONDS):
                    await (self._try_to_lead() if self._inherited is None else self._renew())
            await sleep(_RENEW_SECONDS if self._running else _STANDBY_SECONDS, self._stopping)
        if self._inherited is not None:
            with suppress(ApiError, TimeoutError):
                async with asyncio.timeout(_CALL_SECONDS):
                    await self._renew(release=True)
            self._step_down()

    def _pings(self) -> list[SourceRoute]:
        return [each for each in self._routes.sources.values() if each.entry.kind == "PingSource"]

    async def _try_to_lead(self) -> None:
        if self._pings() and (lease := await self._lease.hold()) is not None:
            try:
                sent = msgspec.json.decode(lease.metadata.annotations.get(_SENT, "{}"), type=TicksSent)
            except msgspec.DecodeError:
                sent = TicksSent()
            log.info("this replica sends the ticks")
            self._inherited, self._complete_at = sent, sent.through
            self.follow_config()

    async def _renew(self, release: bool = False) -> None:
        now, freshness = int(time.time()), self._parts.freshness
        await freshness.confirm(time.monotonic())
        if not freshness.failures:
            self._complete_at = now
        release = release or not self._pings()
        due = {route.entry.id: ticking.due for route, (ticking, _) in self._running.items()}
        sent = {_SENT: msgspec.json.encode(ticks_sent(due, self._complete_at)).decode()}
        if release:
            await self._lease.release(sent)
        if release or await self._lease.hold(sent) is None:
            self._step_down()

    def _start(self, route: SourceRoute, done_through: int) -> None:
        try:
            ticking = Ticking(route, self._parts, self._late_ticks[route.namespace], done_through)
        except ValueError as error:
            report(route, Reason.TICKS_DROPPED, f"this replica cannot read the schedule: {error}")
        else:
            self._running[route] = ticking, self._parts.tasks.create_task(ticking.run())

    def _step_down(self) -> None:
        self._inherited = None
        for _, task in self._running.values():
            task.cancel()
        self._running.clear()
        self._late_ticks.clear()
