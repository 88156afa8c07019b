"""The election of the one manager that writes, and the fence that stops it when its Lease runs out."""

import asyncio
import contextlib
import math
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import structlog

from reconcilers.kube.client import Client
from reconcilers.kube.errors import ApiError, Conflict
from reconcilers.kube.objects import Key
from reconcilers.runtime.process.election import LeaseLock

log = structlog.get_logger()

LEASE_NAME = "pilothouse-controller-manager"


class LeadershipLost(BaseException):
    """Ends the process. Not an Exception, so that no handler can hide it and write on."""


@dataclass(frozen=True)
class Timing:
    lease_seconds: float = 15
    renew_deadline: float = 10
    retry_seconds: float = 2


class Leadership:
    """With no `timing` there is no election, and this replica leads as soon as it runs."""

    def __init__(
        self,
        client: Client,
        namespace: str,
        identity: str,
        timing: Timing | None,
        catch_up: Callable[[], Awaitable[None]],
    ) -> None:
        self.elected = asyncio.Event()
        self._catch_up = catch_up
        self._has_led = False
        self._key = Key(namespace, LEASE_NAME)
        self._lock = LeaseLock(client, self._key, identity, math.ceil((timing or Timing()).lease_seconds))
        self._identity = identity
        self._timing = timing
        self._valid_until = -math.inf
        if timing is None:
            self._valid_until = math.inf

    @property
    def leading(self) -> bool:
        return time.monotonic() < self._valid_until

    def check(self) -> float:
        """Call it right before any write. A process that was frozen past its Lease stops here.

        Returns the seconds until another replica could lead. As a call's deadline, that keeps the call from
        landing after its successor's. Without an election, it is the default length of a Lease.
        """
        if not self.leading:
            raise LeadershipLost("the leader's Lease was not renewed in time")
        if self._timing is None:
            return Timing.lease_seconds
        margin = self._timing.lease_seconds - self._timing.renew_deadline
        return self._valid_until + margin - time.monotonic()

    async def run(self) -> None:
        """Stand for election, then keep renewing. Raises LeadershipLost."""
        if (timing := self._timing) is None:
            self.elected.set()
            return
        stood_by = False
        while not await self._attempt(timing, timing.renew_deadline):
            stood_by = True
            await asyncio.sleep(timing.retry_seconds * random.uniform(1, 1.2))
        log.info("became the leader", identity=self._identity)
        self._has_led = True
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_renewing(timing))
            if stood_by:
                # A standby's watch may have stalled, and then it has not seen what the last leader did.
                await self._catch_up()
            self.elected.set()

    async def _keep_renewing(self, timing: Timing) -> None:
        while True:
            await asyncio.sleep(min(timing.retry_seconds, self._valid_until - time.monotonic()))
            self.check()
            # Half, so that one request on a dead connection leaves time for another.
            await self._attempt(timing, min(self._valid_until - time.monotonic(), timing.renew_deadline / 2))

    async def release(self) -> None:
        """Let a standby take over at once. Call it only when all writing has stopped."""
        if not self._has_led or not self.leading:
            return
        self._valid_until = -math.inf
        with contextlib.suppress(ApiError, TimeoutError):
            async with asyncio.timeout(2):
                await self._lock.release()

    async def _attempt(self, timing: Timing, seconds: float) -> bool:
        # Counted from before the request: the others start their wait no earlier than that.
        started = time.monotonic()
        try:
            async with asyncio.timeout(seconds):
                won = await self._lock.hold() is not None
        except Conflict:
            return False
        except (ApiError, TimeoutError) as error:
            log.warning("cannot take or renew the leader's Lease", lease=str(self._key), error=repr(error))
            return False
        if won:
            self._valid_until = started + timing.renew_deadline
        elif self._has_led:
            self._valid_until = -math.inf
            raise LeadershipLost("another replica holds the leader's Lease")
        return won
