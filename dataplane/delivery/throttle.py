"""One target's limits: on deliveries in flight in this replica, and on deliveries a second over all replicas."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from dataplane.limits import tuning
from dataplane.limits.budget import Share
from reconcilers.eventing.targets.model import Target


class ConcurrencyLimit:
    """With a short line in front of it. Past its namespace's share of `connections`, the limit is one."""

    def __init__(self, connections: Share, numbers: tuning.Delivery) -> None:
        self.limit = numbers.max_in_flight
        self.occupied = 0
        self._connections = connections
        self._numbers = numbers
        self._bytes = 0
        self.last_entry = 0.0
        self._line: deque[tuple[asyncio.Future[bool], int]] = deque()
        # Those in the line that give up, each with the time at which it does.
        self._deadlines: deque[tuple[asyncio.Future[bool], float]] = deque()
        self._timer: asyncio.TimerHandle | None = None

    @property
    def has_connection(self) -> bool:
        return not self.occupied or self._connections.budget.has_room(self._connections.namespace)

    @property
    def full(self) -> bool:
        return (
            self.occupied >= self.limit
            or self._bytes >= self._numbers.in_flight_bytes
            or not self.has_connection
        )

    def try_enter(self, size: int) -> bool:
        """After True, call `leave`."""
        if self.full:
            return False
        self.occupied += 1
        self._bytes += size
        self._connections.take(1)
        self.last_entry = time.monotonic()
        return True

    async def enter(self, size: int) -> bool:
        return self.try_enter(size) or await self._join_line(size)

    async def enter_briefly(self, size: int, latency: float) -> bool:
        """False if the wait takes, or at that time to answer would take, too long for a first attempt."""
        now, longest = time.monotonic(), self._numbers.first_wait_seconds
        seconds_each = max(latency, now - self.last_entry) / max(self.occupied, 1)
        if not self.has_connection or (len(self._deadlines) + 1) * seconds_each > longest:
            return False
        self._deadlines.append((place := self._join_line(size), now + longest))
        if self._timer is None:
            self._turn_away_overdue()
        return await place

    def leave(self, size: int) -> None:
        self.occupied -= 1
        self._bytes -= size
        self._connections.give_back(1)
        if self._line:
            self.admit_waiting()

    def resize(self, limit: int) -> None:
        self.limit = limit or self._numbers.max_in_flight
        self.admit_waiting()

    def admit_waiting(self) -> None:
        while self._line and not self.full:
            place, size = self._line.popleft()
            if not place.done():
                place.set_result(self.try_enter(size))
        while self._deadlines and self._deadlines[0][0].done():
            self._deadlines.popleft()

    def turn_away_all(self) -> None:
        while self._line:
            if not (place := self._line.popleft()[0]).done():
                place.set_result(False)

    def _join_line(self, size: int) -> "asyncio.Future[bool]":
        self._line.append((place := asyncio.get_running_loop().create_future(), size))
        return place

    def _turn_away_overdue(self) -> None:
        now = time.monotonic()
        while self._deadlines and self._deadlines[0][1] <= now:
            place, _ = self._deadlines.popleft()
            if not place.done():
                place.set_result(False)
        self._timer = None
        if self._deadlines:
            wait = max(self._numbers.deadline_tick_seconds / 2, self._deadlines[0][1] - now)
            self._timer = asyncio.get_running_loop().call_later(wait, self._turn_away_overdue)


class ReplicaIndex(NamedTuple):
    """This replica's place among the replicas that deliver."""

    number: int
    of: int


class RateLimit:
    """Holds over all replicas, without a word between them.

    The clock is cut into slots of one delivery each, and the replicas own the slots in rotation. At 10 a second with
    two replicas, one may deliver in the even tenths of a second and the other in the odd ones.
    """

    def __init__(self, index: Callable[[], ReplicaIndex | None], numbers: tuning.Delivery) -> None:
        """`index` gives None while this replica is still joining the others."""
        self.rate = 0.0
        self.waiting = 0
        self._index = index
        self._numbers = numbers
        self._last_slot = 0
        self._line = asyncio.Lock()

    def set_rate(self, rate: float) -> None:
        if rate != self.rate:
            self.rate, self._last_slot = rate, 0

    async def wait(self, wanted: Callable[[], bool], *, briefly: bool) -> bool:
        """False once the delivery is not `wanted`, or with `briefly` if the wait is too long for a first attempt."""
        recheck = self._numbers.rate_recheck_seconds
        if briefly:
            if (index := self._index()) is None:
                return False
            if not self.waiting and not self._take_slot(index):
                return True
            if (self.waiting + 1) * index.of / self.rate > self._numbers.first_wait_seconds:
                return False
        self.waiting += 1
        try:
            async with self._line:
                while wanted():
                    if not self.rate:
                        return True
                    if not (wait := self._take_slot(index) if (index := self._index()) else recheck):
                        return True
                    await asyncio.sleep(min(wait + 0.001, recheck))
                return False
        finally:
            self.waiting -= 1

    def _take_slot(self, index: ReplicaIndex) -> float:
        """0 if a delivery may start now, and otherwise the seconds until this replica's next slot."""
        now = time.time()
        slot = max(self._last_slot + 1, math.floor((now - self._numbers.rate_catch_up_seconds) * self.rate))
        slot += (index.number - slot) % index.of
        if (wait := slot / self.rate - now) > 0:
            return wait
        self._last_slot = slot
        return 0


class Throttle:
    def __init__(self, concurrency: ConcurrencyLimit, rate: RateLimit) -> None:
        self.concurrency = concurrency
        self.rate = rate
        # Until then, by `time.monotonic()`, all its events go through its queue, because its deliveries got stuck.
        self.sidelined_until = 0.0

    @property
    def sidelined(self) -> bool:
        return time.monotonic() < self.sidelined_until

    @property
    def keeps_up(self) -> bool:
        return not self.concurrency.full and not self.rate.waiting

    def follow(self, target: Target) -> None:
        self.concurrency.resize(target.max_in_flight)
        self.rate.set_rate(target.max_per_second)
