"""Makes sure that the targets-config is not older than an event. One version read serves all who wait."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import structlog

from reconcilers.kube.errors import ApiError

log = structlog.get_logger()

_READ_SECONDS = 2
_PAUSE_SECONDS = 0.1
_PAUSE_AFTER_FAILURE = 0.25
# Finds new Brokers even when the watch is stalled and no event asks.
_IDLE_SECONDS = 5
# One failure may be one bad connection. This many in a row mean that no Trigger is turning Ready either.
_FAILURES_OF_AN_OUTAGE = 5


class Freshness:
    """Times are `time.monotonic()`."""

    def __init__(self, refresh: Callable[[float], Awaitable[object]]) -> None:
        """`refresh` takes a timeout, and brings the config up to the stored version or raises ApiError."""
        self.failures = 0
        # When the last read began that succeeded, or that failed during an outage.
        self.confirmed_at = 0.0
        self._refresh = refresh
        self._wanted = asyncio.Event()
        self._read = asyncio.Event()

    async def confirm(self, since: float) -> None:
        """Returns once the config is as new as it was at `since`, or the API server has been found down."""
        while self.confirmed_at < since:
            self._wanted.set()
            await self._read.wait()

    async def run(self) -> None:
        while True:
            began = time.monotonic()
            await self._read_version()
            if not 0 < self.failures < _FAILURES_OF_AN_OUTAGE:
                self.confirmed_at = began
            self._wanted.clear()  # those who still wait ask again
            self._read.set()
            self._read.clear()
            await asyncio.sleep(_PAUSE_AFTER_FAILURE if self.failures else _PAUSE_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(0 if self.failures else _IDLE_SECONDS):
                    await self._wanted.wait()

    async def _read_version(self) -> None:
        try:
            # A config that is missing or garbled holds no newer Trigger than the last good one.
            await self._refresh(_READ_SECONDS)
        except ApiError as error:
            self.failures += 1
            if self.failures == _FAILURES_OF_AN_OUTAGE:
                log.warning("delivering with the last targets-config", error=str(error))
        else:
            if self.failures >= _FAILURES_OF_AN_OUTAGE:
                log.info("the targets-config is current again")
            self.failures = 0
