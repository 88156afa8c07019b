"""Deadlines for thousands of requests behind one timer. `asyncio.timeout` would cost a tenth of a delivery."""

import asyncio
import time
from collections.abc import Hashable
from typing import Self

from dataplane.delivery.result import Interrupted

_TICK_SECONDS = 0.05


class Deadline:
    """A `with` block that is ended by TimeoutError when its time is up, or by Interrupted."""

    __slots__ = ("_all", "_error", "_task", "began", "ends", "group")

    def __init__(self, deadlines: "Deadlines", seconds: float, group: Hashable) -> None:
        self._all, self.group = deadlines, group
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
    def __init__(self) -> None:
        self.running: set[Deadline] = set()
        self._ticking = False

    def watch(self, deadline: Deadline) -> None:
        self.running.add(deadline)
        if not self._ticking:
            self._ticking = True
            asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)

    def interrupt_all(self) -> None:
        for each in self.running:
            each.cut(Interrupted)

    def interrupt_slow(self, group: Hashable, seconds: float) -> None:
        long_ago = time.monotonic() - seconds
        for each in self.running:
            if each.group is group and each.began < long_ago:
                each.cut(Interrupted)

    def _tick(self) -> None:
        now = time.monotonic()
        for each in self.running:
            if each.ends <= now:
                each.cut(TimeoutError)
        self._ticking = bool(self.running)
        if self._ticking:
            asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)
