"""One Trigger's limit on deliveries in flight, and the short line in front of it."""

import asyncio
import time
from collections import deque

from dataplane.limits.budget import MIB

_MOST_BYTES = 16 * MIB
# A first attempt that waits holds back its whole Broker, so it is parked rather than wait longer than this.
LONGEST_WAIT = 1.0


class Lane:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.occupied = 0
        # A moving average of the subscriber's time to answer.
        self.latency = 0.0
        self._bytes = 0
        self._last_entry = 0.0
        self._line: deque[tuple[asyncio.Future[bool], int]] = deque()
        # Those in the line that give up, each with the time at which it does.
        self._deadlines: deque[tuple[asyncio.Future[bool], float]] = deque()
        self._timer: asyncio.TimerHandle | None = None

    @property
    def full(self) -> bool:
        return self.occupied >= self.limit or self._bytes >= _MOST_BYTES

    def try_enter(self, size: int) -> bool:
        """After True, call `leave`."""
        if self.occupied >= self.limit or self._bytes >= _MOST_BYTES:
            return False
        self.occupied += 1
        self._bytes += size
        self._last_entry = time.monotonic()
        return True

    async def enter(self, size: int, *, briefly: bool) -> bool:
        """Waits for a place. With `briefly`, returns False if that takes, or would take, over LONGEST_WAIT."""
        if self.try_enter(size):
            return True
        now, place = time.monotonic(), asyncio.get_running_loop().create_future()
        if briefly:
            seconds_each = max(self.latency, now - self._last_entry) / max(self.occupied, 1)
            if (len(self._deadlines) + 1) * seconds_each > LONGEST_WAIT:
                return False
            self._deadlines.append((place, now + LONGEST_WAIT))
            if self._timer is None:
                self._turn_away_overdue()
        self._line.append((place, size))
        admitted: bool = await place
        return admitted

    def leave(self, size: int) -> None:
        self.occupied -= 1
        self._bytes -= size
        if self._line:
            self._admit_waiting()

    def observe(self, seconds: float) -> None:
        self.latency += (seconds - self.latency) * (0.1 if self.latency else 1)

    def resize(self, limit: int) -> None:
        self.limit = limit
        self._admit_waiting()

    def _admit_waiting(self) -> None:
        while self._line and not self.full:
            place, size = self._line.popleft()
            if not place.done():
                place.set_result(self.try_enter(size))
        while self._deadlines and self._deadlines[0][0].done():
            self._deadlines.popleft()

    def _turn_away_overdue(self) -> None:
        now = time.monotonic()
        while self._deadlines and self._deadlines[0][1] <= now:
            place, _ = self._deadlines.popleft()
            if not place.done():
                place.set_result(False)
        self._timer = None
        if self._deadlines:
            wait = max(0.02, self._deadlines[0][1] - now)
            self._timer = asyncio.get_running_loop().call_later(wait, self._turn_away_overdue)
