"""Shares the event loop among namespaces, and among the inlets of a namespace.

The loop runs all that is ready before it looks at its sockets again. With a thousand events ready, each step of a
quiet inlet's event would wait behind all of them. So work asks for a turn before it starts, and each round of the
loop starts only a little work, taken from the namespaces in rotation.

`CpuThrottle` is for the other sort of work: rare pieces of unknown length, which it times, and after which it rests.
"""

import asyncio
import time
from collections import deque
from collections.abc import Hashable

from dataplane.limits import tuning

_Line = deque[tuple[int, "asyncio.Future[None]"]]


class Scheduler:
    def __init__(self, numbers: tuning.Turns) -> None:
        self._numbers = numbers
        self.round = self._left = numbers.round
        self._round_open = False
        self._last_inlet: Hashable = None
        self._shared_until = 0.0
        # Both levels rotate: whoever was served moves to the end.
        self._waiting: dict[str, dict[Hashable, _Line]] = {}

    def turn(
        self, namespace: str, inlet: Hashable, cost: int, line: Hashable = None
    ) -> "asyncio.Future[None] | None":
        """None if the work may start at once, and otherwise a future to await. Work with a `line` waits apart."""
        if inlet is not self._last_inlet:
            self._last_inlet, self._shared_until = inlet, time.monotonic() + self._numbers.alone_after_seconds
            self.round, self._left = self._numbers.round, min(self._left, self._numbers.round)
        if not self._round_open:
            self._round_open = True
            asyncio.get_running_loop().call_soon(self._next_round)
        if self._left > 0 and not self._waiting:
            self._left -= cost
            return None
        granted = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(namespace, {}).setdefault(line or inlet, deque()).append((cost, granted))
        return granted

    def _next_round(self) -> None:
        self.round = self._left = (
            self._numbers.round if time.monotonic() < self._shared_until else self._numbers.round_alone
        )
        self._round_open = bool(self._waiting)
        while self._waiting and self._left > 0:
            self._serve(next(iter(self._waiting)))
        if self._round_open:
            asyncio.get_running_loop().call_soon(self._next_round)

    def _serve(self, namespace: str) -> None:
        """Grants half a round to the namespace's next line, or all that the line waits for."""
        lines = self._waiting.pop(namespace)
        key = next(iter(lines))
        line, until = lines.pop(key), self._left - self.round // 2
        while line and self._left > until:
            cost, granted = line.popleft()
            if not granted.done():
                self._left -= cost
                granted.set_result(None)
        if line:
            lines[key] = line
        if lines:
            self._waiting[namespace] = lines


class Allowance:
    """For one task that starts many small pieces of work in a row. It asks for half a round at a time."""

    def __init__(self, scheduler: Scheduler, namespace: str, inlet: Hashable) -> None:
        self._scheduler = scheduler
        self._namespace = namespace
        self._inlet = inlet
        self._credit = 0

    def turn(self, cost: int) -> "asyncio.Future[None] | None":
        self._credit -= cost
        if self._credit >= 0:
            return None
        half = self._scheduler.round // 2
        asked, self._credit = half - self._credit, half
        return self._scheduler.turn(self._namespace, self._inlet, asked, line=self)
