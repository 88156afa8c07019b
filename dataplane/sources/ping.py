"""A PingSource at work: an event for each tick of its schedule."""

import asyncio
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from dataplane.cloudevents.event import Event
from dataplane.sources.adapter import Adapter, SourceContext
from dataplane.sources.schedules import Progress
from reconcilers.eventing.reports.observations import Reason
from reconcilers.eventing.sources.schedule import BadSchedule, Schedule, schedule_of
from reconcilers.eventing.sources.types import PingConfig
from reconcilers.runtime.process import clock
from reconcilers.runtime.process.clock import sleep


async def run_schedule(context: SourceContext, config: PingConfig) -> None:
    try:
        schedule = schedule_of(config.schedule, config.timezone)
    except BadSchedule as error:
        return context.source.sink.stats.health.follow(
            Reason.TICKS_DROPPED, f"this replica cannot read the schedule: {error}"
        )

    def event_of(tick: int) -> Event:
        id = uuid.uuid5(uuid.NAMESPACE_URL, f"{context.source.entry.id}/{tick}")
        return context.event(str(id), _timestamp(tick), config.data)

    job = partial(PingJob, context, schedule, event_of, config.since)
    return await context.schedules.while_leading(
        context.source, lambda progress: job(progress).run(), context.stopping
    )


class PingJob:
    """No tick waits for the answer to an earlier one."""

    def __init__(
        self,
        context: SourceContext,
        schedule: Schedule,
        event_of: Callable[[int], Event],
        since: int,
        progress: Progress,
    ) -> None:
        self._context = context
        self._numbers = context.parts.tuning.sources
        self._schedule = schedule
        self._event_of = event_of
        self._progress = progress
        progress.next = schedule.tick_after(max(progress.first_open - 1, since))
        progress.sending.clear()

    async def run(self) -> None:
        progress, numbers, sink = self._progress, self._numbers, self._context.source.sink
        await self._drop_excess()
        while True:
            late = time.time() - progress.next
            if late < 0:
                await asyncio.sleep(min(-late, numbers.max_sleep_seconds))
            elif len(progress.sending) >= numbers.max_owed_ticks or not (sink.open or sink.had_queue):
                await asyncio.sleep(numbers.standby_seconds)  # they have nowhere to go
                await self._drop_excess()
            else:
                following = self._schedule.tick_after(progress.next)
                if late > numbers.late_seconds:
                    sink.stats.health.fault(Reason.TICKS_LATE, f"by over {numbers.late_seconds:g} s")
                    await self._pace(following - progress.next)
                progress.sending.add(progress.next)
                self._context.parts.tasks.create_task(self._send(progress.next, progress.term_over))
                progress.next = following

    async def _pace(self, gap: float) -> None:
        """Whatever the namespace's limit, a source sends at twice its schedule's rate, and so catches up."""
        await asyncio.sleep(pause := 1 / self._numbers.late_ticks_a_source)
        with suppress(TimeoutError):
            async with asyncio.timeout(gap / 2 - pause):
                await self._context.schedules.late_ticks[self._context.source.namespace].acquire()

    async def _send(self, tick: int, term_over: asyncio.Event) -> None:
        while not await self._context.send(self._event_of(tick)):
            if await sleep(self._numbers.offer_again_seconds, term_over):
                return
        self._progress.sending.discard(tick)

    async def _drop_excess(self) -> None:
        """Nothing is dropped while few ticks are owed, so a daily job runs however late it is."""
        numbers, progress, now = self._numbers, self._progress, time.time()
        first, oldest = progress.next, now - numbers.old_tick_seconds
        tick, owed, old = first, 0, 0
        while first <= oldest and tick <= now and owed <= numbers.max_owed_ticks:
            tick, owed, old = self._schedule.tick_after(tick), owed + 1, old + (tick <= oldest)
            await asyncio.sleep(0)
        if owed > numbers.max_owed_ticks:
            progress.next, sink = self._schedule.tick_after(oldest), self._context.source.sink
            message = f"{old}{' or more' if old == owed else ''}, from {_timestamp(first)} on"
            sink.stats.dropped += old
            sink.stats.health.fault(Reason.TICKS_DROPPED, message, sink.stats.health.window)
            self._context.parts.event_log.write(
                "ticks dropped", sink.subject, self._event_of(first), ticks=message
            )


def _timestamp(tick: int) -> str:
    return clock.timestamp(tick)


PING = Adapter("PingSource", PingConfig, run_schedule)
