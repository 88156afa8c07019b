"""Deadlines for thousands of requests behind one timer. `asyncio.timeout` would cost a tenth of a delivery."""

import asyncio
import time
from collections.abc import Hashable
from typing import Self

from dataplane.delivery.policy import Interrupted
from dataplane.routing.routes import Route


class Deadline:
    """A `with` block that is ended by TimeoutError when its time is up, or by Interrupted."""

    __slots__ = ("_all", "_error", "_task", "began", "ends", "group", "route")

    def __init__(self, deadlines: "Deadlines", seconds: float, route: Route, group: Hashable) -> None:
        self._all, self.route, self.group = deadlines, route, group
        self.began = time.monotonic()
        self.ends = self.began + seconds
        self._task = asyncio.current_task()
        self._error: type[Exception] | None = None

    def __enter__(self) -> Self:
        self._all.watch(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._all.running.discard(self)
        # If the task was cancelled from outside as well, that cancellation goes on.
        if self._error and self._task and not self._task.uncancel():
            raise self._error from None

    def cut(self, error: type[Exception]) -> None:
        if self._task and not self._error:
            self._error = error
            self._task.cancel()


class Deadlines:
    def __init__(self, tick_seconds: float) -> None:
        self._tick_seconds = tick_seconds
        self.running: set[Deadline] = set()
        self._ticking = False

    def watch(self, deadline: Deadline) -> None:
        self.running.add(deadline)
        if not self._ticking:
            self._ticking = True
            asyncio.get_running_loop().call_later(self._tick_seconds, self._tick)

    def interrupt(self, route: Route | None = None) -> None:
        """That target's requests, or else all."""
        for each in self.running:
            if route in (None, each.route):
                each.cut(Interrupted)

    def interrupt_slow(self, group: Hashable, seconds: float) -> set[Route]:
        """The group's requests that have taken that long. Returns their targets."""
        long_ago = time.monotonic() - seconds
        slow = [each for each in self.running if each.group == group and each.began < long_ago]
        for each in slow:
            each.cut(Interrupted)
        return {each.route for each in slow}

    def _tick(self) -> None:
        now = time.monotonic()
        for each in self.running:
            if each.ends <= now:
                each.cut(TimeoutError)
        self._ticking = bool(self.running)
        if self._ticking:
            asyncio.get_running_loop().call_later(self._tick_seconds, self._tick)
