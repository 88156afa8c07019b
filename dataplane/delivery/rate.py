"""Holds a Trigger to `pilothouse.dev/max-per-second` over all replicas, without a word between them.

The clock is cut into slots of one delivery each, and the replicas own the slots in rotation. At 10 a second with two
replicas, one may deliver in the even tenths of a second and the other in the odd ones.
"""

import asyncio
import math
import time
from collections.abc import Callable
from typing import NamedTuple

from dataplane.delivery.concurrency import LONGEST_WAIT

# Timers are late by a few milliseconds, and at a high rate the slots that passed meanwhile must not be lost.
_CATCH_UP_SECONDS = 0.02
_RECHECK_SECONDS = 0.25


class Seat(NamedTuple):
    """This replica's place among the replicas that deliver."""

    number: int
    of: int


class Pace:
    def __init__(self) -> None:
        self.rate = 0.0
        self.waiting = 0
        self._last_slot = 0
        self._line = asyncio.Lock()

    def set_rate(self, rate: float) -> None:
        if rate != self.rate:
            self.rate, self._last_slot = rate, 0

    def take_slot(self, seat: Seat, now: float) -> float:
        """0 if a delivery may start now, and otherwise the seconds until this replica's next slot."""
        slot = max(self._last_slot + 1, math.floor((now - _CATCH_UP_SECONDS) * self.rate))
        slot += (seat.number - slot) % seat.of
        if (wait := slot / self.rate - now) > 0:
            return wait
        self._last_slot = slot
        return 0

    async def wait(
        self, seat: Callable[[], Seat | None], wanted: Callable[[], bool], *, briefly: bool
    ) -> bool:
        """False once the delivery is not `wanted`, or with `briefly` if the wait would be over LONGEST_WAIT."""
        if briefly:
            if (now_seat := seat()) is None:
                return False
            if not self.waiting and not self.take_slot(now_seat, time.time()):
                return True
            if (self.waiting + 1) * now_seat.of / self.rate > LONGEST_WAIT:
                return False
        self.waiting += 1
        try:
            async with self._line:
                while wanted():
                    if not self.rate:
                        return True
                    wait = self.take_slot(now_seat, time.time()) if (now_seat := seat()) else _RECHECK_SECONDS
                    if not wait:
                        return True
                    await asyncio.sleep(min(wait + 0.001, _RECHECK_SECONDS))
                return False
        finally:
            self.waiting -= 1
