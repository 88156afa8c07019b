"""Proves that the config was current at some moment, with one version read for all who wait at the time."""

import asyncio
import time
from contextlib import suppress

import structlog

from reconcilers.eventing.targets.reader import TargetsReader
from reconcilers.kube.errors import ApiError

log = structlog.get_logger()

_READ_SECONDS = 2
_PAUSE_SECONDS = 0.05
_PAUSE_AFTER_FAILURE = 0.25
# Finds new Brokers even when the watch is stalled and no event asks.
_IDLE_SECONDS = 5
# One failure may be one bad connection. This many in a row mean that no Trigger is turning Ready either.
_FAILURES_OF_AN_OUTAGE = 5
_PATIENCE_SECONDS = 1


class Freshness:
    """Times are `time.monotonic()`."""

    def __init__(self, reader: TargetsReader) -> None:
        self.failures = 0
        self._reader = reader
        # When the last read began that succeeded, or that failed during an outage.
        self._settled = 0.0
        self._wanted = asyncio.Event()
        self._read = asyncio.Event()
        self._read_or_slow = asyncio.Event()

    async def settle(self, since: float) -> None:
        """Returns once the config is as new as it was at `since`, or the API server has been found down."""
        while self._settled < since:
            self._wanted.set()
            await self._read.wait()

    async def try_to_settle(self, since: float) -> bool:
        """The same, but soon gives up and returns False."""
        while self._settled < since and not self.failures and time.monotonic() - since < _PATIENCE_SECONDS:
            self._wanted.set()
            await self._read_or_slow.wait()
        return self._settled >= since

    async def run(self) -> None:
        while True:
            self._wanted.clear()
            began = time.monotonic()
            slow = asyncio.get_running_loop().call_later(_PATIENCE_SECONDS, _pulse, self._read_or_slow)
            await self._confirm()
            slow.cancel()
            if not 0 < self.failures < _FAILURES_OF_AN_OUTAGE:
                self._settled = began
            self._wanted.clear()  # those who still wait ask again
            _pulse(self._read)
            _pulse(self._read_or_slow)
            await asyncio.sleep(_PAUSE_AFTER_FAILURE if self.failures else _PAUSE_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(0 if self.failures else _IDLE_SECONDS):
                    await self._wanted.wait()

    async def _confirm(self) -> None:
        try:
            # A config that is missing or garbled holds no newer Trigger than the last good one.
            await self._reader.confirm(_READ_SECONDS)
        except ApiError as error:
            self.failures += 1
            if self.failures == _FAILURES_OF_AN_OUTAGE:
                log.warning("delivering with the last targets-config", error=str(error))
        else:
            if self.failures >= _FAILURES_OF_AN_OUTAGE:
                log.info("the targets-config is current again")
            self.failures = 0


def _pulse(event: asyncio.Event) -> None:
    event.set()
    event.clear()
