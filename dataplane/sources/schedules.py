"""One replica runs every source that has a schedule. It holds a Lease, and records there which ticks are done.

The holder needs no fencing. Two replicas that both think that they hold it only send a tick twice, under one id.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec
import structlog
from aiolimiter import AsyncLimiter

from dataplane.parts import Parts
from dataplane.routing.routes import Source
from reconcilers.kube.errors import ApiError
from reconcilers.kube.objects import Value
from reconcilers.runtime.process.clock import sleep
from reconcilers.runtime.process.election import LeaseLock

log = structlog.get_logger()

LEASE = "pilothouse-ticks"
_SENT = "pilothouse.dev/ticks-sent"


class TicksSent(Value, frozen=True):
    """Unix seconds. Every tick up to `through` is done, except for the sources in `behind`, by uid."""

    through: int = 0
    behind: dict[str, int] = {}

    def of(self, uid: str) -> int:
        return self.behind.get(uid, self.through)


def ticks_sent(due: Mapping[str, int], now: int, max_behind: int) -> TicksSent:
    """From each source's first tick that is not done. Where that does not fit, it errs towards sending again."""
    behind = sorted((tick - 1, uid) for uid, tick in due.items() if tick <= now)
    through = behind[max_behind][0] if len(behind) > max_behind else now
    return TicksSent(through, {uid: done for done, uid in behind[:max_behind]})


@dataclass
class Progress:
    """How far one source has come, in Unix seconds. Its job keeps this current."""

    next: int
    # Set when this replica holds the Lease no longer.
    term_over: asyncio.Event
    sending: set[int] = field(default_factory=set)

    @property
    def first_open(self) -> int:
        return min(self.sending, default=self.next)


Job = Callable[[Progress], Coroutine[Any, Any, None]]


class Schedules:
    def __init__(self, parts: Parts, lease: LeaseLock) -> None:
        self._numbers = numbers = parts.tuning.sources
        self.late_ticks = defaultdict[str, AsyncLimiter](
            lambda: AsyncLimiter(numbers.late_ticks_a_namespace, 1)
        )
        self._parts = parts
        self._lease = lease
        self._jobs: dict[Source, Job] = {}
        self._running: dict[Source, asyncio.Task[None]] = {}
        self._progress: dict[Source, Progress] = {}
        # What had been sent when we took the Lease. None while we do not hold it.
        self._inherited: TicksSent | None = None
        self._term_over = asyncio.Event()
        # The Unix time as of which the config is known to have had every source.
        self._complete_at = 0
        self._stopping = asyncio.Event()

    async def while_leading(self, source: Source, job: Job, stopping: asyncio.Event) -> None:
        """Until `stopping`, runs the job whenever this replica holds the Lease."""
        self._end(source)
        self._jobs[source] = job
        self._start(source)
        await stopping.wait()
        if self._jobs.get(source) is job:
            del self._jobs[source]
            self._end(source)

    def stop(self) -> None:
        self._stopping.set()

    async def run(self) -> None:
        while not self._stopping.is_set():
            await self._call(self._try_to_lead() if self._inherited is None else self._renew())
            pause = self._numbers.renew_seconds if self._running else self._numbers.standby_seconds
            await sleep(pause, self._stopping)
        if self._inherited is not None:
            await self._call(self._renew(release=True))
            self._step_down()

    async def _call(self, call: Coroutine[Any, Any, None]) -> None:
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(self._numbers.call_seconds):
                await call

    async def _try_to_lead(self) -> None:
        if self._jobs and (lease := await self._lease.hold()) is not None:
            try:
                sent = msgspec.json.decode(lease.metadata.annotations.get(_SENT, "{}"), type=TicksSent)
            except msgspec.DecodeError:
                sent = TicksSent()
            log.info("this replica sends the ticks")
            self._inherited, self._complete_at, self._term_over = sent, sent.through, asyncio.Event()
            for source in self._jobs:
                self._start(source)

    async def _renew(self, release: bool = False) -> None:
        now = int(time.time())
        if await self._parts.freshness.confirm(time.monotonic()):
            self._complete_at = now
        release = release or not self._jobs
        self._progress = {source: each for source, each in self._progress.items() if not source.sink.gone}
        due = {source.entry.id: each.first_open for source, each in self._progress.items()}
        sent = {
            _SENT: msgspec.json.encode(ticks_sent(due, self._complete_at, self._numbers.max_behind)).decode()
        }
        if release:
            await self._lease.release(sent)
        if release or await self._lease.hold(sent) is None:
            self._step_down()

    def _start(self, source: Source) -> None:
        if self._inherited is not None:
            fresh = Progress(self._inherited.of(source.entry.id) + 1, self._term_over)
            job = self._jobs[source](self._progress.setdefault(source, fresh))
            self._running[source] = self._parts.tasks.create_task(job)

    def _end(self, source: Source) -> None:
        if task := self._running.pop(source, None):
            task.cancel()

    def _step_down(self) -> None:
        self._inherited = None
        self._term_over.set()
        for source in list(self._running):
            self._end(source)
        self._progress.clear()
        self.late_ticks.clear()
