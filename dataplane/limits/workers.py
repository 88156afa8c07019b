"""Runs many short coroutines at once on tasks that are used again. A new task would cost a tenth of a delivery."""

import asyncio
from collections.abc import Coroutine
from typing import Any

Work = Coroutine[Any, Any, None]


class Workers:
    def __init__(self, tasks: asyncio.TaskGroup, max_idle: int) -> None:
        self._tasks = tasks
        self._max_idle = max_idle
        self._idle: list[asyncio.Future[Work | None]] = []

    def start(self, work: Work) -> None:
        if self._idle and not (worker := self._idle.pop()).done():
            worker.set_result(work)
        else:
            self._tasks.create_task(self._serve(work))

    def stop(self) -> None:
        """From now on, each task ends with its work."""
        self._max_idle = 0
        while self._idle:
            if not (worker := self._idle.pop()).done():
                worker.set_result(None)

    async def _serve(self, work: Work | None) -> None:
        loop = asyncio.get_running_loop()
        while work:
            await work
            if len(self._idle) >= self._max_idle:
                return
            self._idle.append(woken := loop.create_future())
            work = await woken
