"""One Trigger's limit on deliveries in flight, and the short line in front of it."""

import asyncio
import time
from collections import deque

from dataplane.budget import MIB

_MOST_BYTES = 16 * MIB
_PATIENCE_SECONDS = 1.0


class Lane:
    """A waiting event holds back its whole Broker, so it waits only while the subscriber keeps up."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.in_flight = 0
        self.latency = 0.0
        self._bytes = 0
        self._moved = 0.0
        self._line: deque[tuple[asyncio.Future[bool], int]] = deque()
        self._impatient: deque[tuple[asyncio.Future[bool], float]] = deque()
        self._timer: asyncio.TimerHandle | None = None

    @property
    def full(self) -> bool:
        return self.in_flight >= self.limit or self._bytes >= _MOST_BYTES

    async def enter(self, size: int, patient: bool) -> bool:
        """False if the event should be parked. After True, call `leave`."""
        now = time.monotonic()
        if not self.full:
            self._admit(size, now)
            return True
        turn = asyncio.get_running_loop().create_future()
        if patient:
            self._line.append((turn, size))
        else:
            pace = max(self.latency, now - self._moved) / max(self.in_flight, 1)
            if (len(self._impatient) + 1) * pace > _PATIENCE_SECONDS:
                return False
            self._line.append((turn, size))
            self._impatient.append((turn, now + _PATIENCE_SECONDS))
            if self._timer is None:
                self._turn_away()
        admitted: bool = await turn
        return admitted

    def leave(self, size: int) -> None:
        self.in_flight -= 1
        self._bytes -= size
        self.resize(self.limit)

    def observe(self, seconds: float) -> None:
        self.latency += (seconds - self.latency) * (0.1 if self.latency else 1)

    def resize(self, limit: int) -> None:
        self.limit = limit
        while self._line and not self.full:
            turn, size = self._line.popleft()
            if not turn.done():
                self._admit(size, time.monotonic())
                turn.set_result(True)
        while self._impatient and self._impatient[0][0].done():
            self._impatient.popleft()

    def _admit(self, size: int, now: float) -> None:
        self.in_flight += 1
        self._bytes += size
        self._moved = now

    def _turn_away(self) -> None:
        now = time.monotonic()
        while self._impatient and self._impatient[0][1] <= now:
            turn, _ = self._impatient.popleft()
            if not turn.done():
                turn.set_result(False)
        self._timer = None
        if self._impatient:
            wait = max(0.02, self._impatient[0][1] - now)
            self._timer = asyncio.get_running_loop().call_later(wait, self._turn_away)
