"""Bounds how many passes of a controller work at once, and shares the workers among namespaces."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from reconcilers.runtime.process.fairness import FairQueue

# One worker in this many is kept for namespaces that have no pass at work.
_RESERVED_SHARE = 8


class Workers:
    def __init__(self, size: int, on_free: Callable[[], None] = lambda: None) -> None:
        self.busy = 0
        self._size = size
        self._unreserved = size - size // _RESERVED_SHARE
        self._on_free = on_free
        self._held: Counter[str] = Counter()
        # Parked passes that want a worker again. They go before new passes.
        self._resuming: FairQueue[asyncio.Future[None]] = FairQueue()

    @property
    def full(self) -> bool:
        return self.busy >= self._size

    def admits(self, namespace: str) -> bool:
        return self.busy < (self._unreserved if namespace in self._held else self._size)

    def take(self, namespace: str) -> None:
        self.busy += 1
        self._held[namespace] += 1

    async def wait_and_take(self, namespace: str) -> None:
        if self.admits(namespace):
            self.take(namespace)
            return
        granted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._resuming.add(namespace, granted)
        try:
            await asyncio.shield(granted)
        except asyncio.CancelledError:
            if granted.done():
                self.give_back(namespace)
            else:
                self._resuming.remove(namespace, granted)
            raise

    def give_back(self, namespace: str) -> None:
        self.busy -= 1
        self._held[namespace] -= 1
        if not self._held[namespace]:
            del self._held[namespace]
        while not self.full and (turn := self._resuming.next_namespace(self.admits)) is not None:
            self.take(turn)
            self._resuming.take(turn).set_result(None)
        self._on_free()


class Worker:
    """One pass's hold on a worker, which it gives up while it is parked."""

    def __init__(self, workers: Workers, namespace: str) -> None:
        self._workers = workers
        self._namespace = namespace
        # A pass may park in several of its tasks at once.
        self._parked = 0
        self._holding = True
        workers.take(namespace)

    @asynccontextmanager
    async def parked(self) -> AsyncIterator[None]:
        self._parked += 1
        self.release()
        try:
            yield
        finally:
            self._parked -= 1
            if not self._parked:
                await self._workers.wait_and_take(self._namespace)
                self.release()  # another of its tasks may have resumed meanwhile
                self._holding = True

    def release(self) -> None:
        if self._holding:
            self._holding = False
            self._workers.give_back(self._namespace)
