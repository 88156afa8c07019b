"""A PingSource at work: sends its ticks in order, and keeps trying each until it is too old."""

import asyncio
import time
import uuid
from contextlib import suppress
from datetime import UTC, datetime

from aiolimiter import AsyncLimiter

from dataplane.cloudevents.binding import Parcel
from dataplane.cloudevents.event import Event
from dataplane.delivery.parts import Parts
from dataplane.delivery.result import Interrupted
from dataplane.routing.routes import SourceRoute
from dataplane.sources.sending import report, send
from reconcilers.eventing.reports.observations import Reason
from reconcilers.eventing.sources.schedule import schedule_of
from reconcilers.eventing.sources.types import PingConfig
from reconcilers.eventing.targets import protobuf
from reconcilers.eventing.targets.model import SourceEntry
from reconcilers.runtime.process import clock
from reconcilers.runtime.process.clock import backoff

OLDEST_TICK_SECONDS = 3600
# A tick that is this late is paced, so that the end of an outage brings no storm.
_LATE_SECONDS = 5
_LATE_TICKS_OF_A_SOURCE, LATE_TICKS_OF_A_NAMESPACE = 5, 100
_LONGEST_BACKOFF = 30
# The system's clock may be set while we sleep.
_LONGEST_SLEEP = 30
_DROPPED_REPORT = 15
_MOST_COUNTED = 1000


def event_of(source: SourceEntry, tick: int) -> Event:
    id = uuid.uuid5(uuid.NAMESPACE_URL, f"{source.id}/{tick}")
    moment = clock.timestamp(datetime.fromtimestamp(tick, UTC))
    return Event(
        {**source.attributes, "specversion": "1.0", "id": str(id), "time": moment},
        protobuf.decode(PingConfig, source.config).data,
    )


class Ticking:
    def __init__(
        self, route: SourceRoute, parts: Parts, late_ticks: AsyncLimiter, done_through: float
    ) -> None:
        """Raises ValueError for a schedule that this release cannot read. The namespace shares `late_ticks`."""
        entry = route.ping
        self.written_as = (entry.schedule, entry.timezone)
        self._route = route
        self._parts = parts
        self._late_ticks = late_ticks
        self._schedule = schedule_of(*self.written_as)
        # The first tick that the sink does not have yet.
        self.due = self._schedule.tick_after(max(done_through, entry.since))

    async def run(self) -> None:
        failures = 0
        with suppress(Interrupted):
            while True:
                if (early := self.due - time.time()) > 0:
                    await asyncio.sleep(min(early, _LONGEST_SLEEP))
                elif -early > OLDEST_TICK_SECONDS:
                    self._drop_old_ticks()
                elif self._route.open and await self._send(late=-early > _LATE_SECONDS):
                    failures, self.due = 0, self._schedule.tick_after(self.due)
                else:
                    failures = failures + 1 if self._route.open else 1
                    await asyncio.sleep(backoff(failures, first=1, longest=_LONGEST_BACKOFF))

    async def _send(self, late: bool) -> bool:
        if late:
            await asyncio.sleep(1 / _LATE_TICKS_OF_A_SOURCE)
            await self._late_ticks.acquire()
        answer = await send(self._parts, self._route, Parcel(event_of(self._route.entry, self.due)))
        return not answer.error

    def _drop_old_ticks(self) -> None:
        first, oldest, count = event_of(self._route.entry, self.due), time.time() - OLDEST_TICK_SECONDS, 0
        while self.due <= oldest and count < _MOST_COUNTED:
            self.due, count = self._schedule.tick_after(self.due), count + 1
        self.due = max(self.due, self._schedule.tick_after(oldest))
        self._route.tally.dropped += count
        message = f"{count}{' or more' if count == _MOST_COUNTED else ''}, from {first.attributes['time']} on"
        self._parts.event_log.write("ticks dropped", self._route, first, ticks=message)
        report(self._route, Reason.TICKS_DROPPED, message, hold=_DROPPED_REPORT)
