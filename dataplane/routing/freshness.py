"""Makes sure that the targets-config is not older than an event. One version read serves all who wait."""

import asyncio
import time
from collections.abc import Awaitable, Callable

import structlog

from dataplane.limits import tuning
from reconcilers.kube.errors import ApiError
from reconcilers.runtime.process.clock import sleep

log = structlog.get_logger()


class Freshness:
    """Times are `time.monotonic()`."""

    def __init__(self, refresh: Callable[[float], Awaitable[object]], numbers: tuning.Freshness) -> None:
        """`refresh` takes a timeout, and brings the config up to the stored version or raises ApiError."""
        self.failures = 0
        # When the last read began that succeeded.
        self.confirmed_at = 0.0
        self._refresh = refresh
        self._numbers = numbers
        self._wanted = asyncio.Event()
        self._read = asyncio.Event()

    @property
    def outage(self) -> bool:
        """Whether this replica cannot reach the API server. Others may."""
        return self.failures >= self._numbers.failures_of_an_outage

    async def confirm(self, since: float) -> bool:
        """Waits until the config is as new as it was at `since`. False if that cannot be known, in an outage."""
        while self.confirmed_at < since and not self.outage:
            self._wanted.set()
            await self._read.wait()
        return self.confirmed_at >= since

    async def run(self) -> None:
        numbers = self._numbers
        while True:
            await self._read_version()
            self._wanted.clear()  # those who still wait ask again
            self._read.set()
            self._read.clear()
            await asyncio.sleep(
                numbers.pause_after_failure_seconds if self.failures else numbers.pause_seconds
            )
            await sleep(0 if self.failures else numbers.idle_seconds, self._wanted)

    async def _read_version(self) -> None:
        began, was_outage = time.monotonic(), self.outage
        try:
            # A config that is missing or garbled holds no newer target than the last good one.
            await self._refresh(self._numbers.read_seconds)
        except ApiError as error:
            self.failures += 1
            if self.outage and not was_outage:
                log.warning("delivering with the last targets-config", error=str(error))
        else:
            if was_outage:
                log.info("the targets-config is current again")
            self.failures, self.confirmed_at = 0, began
