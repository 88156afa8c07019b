"""Keeps one namespace from delaying the others: in a queue, and on the event loop."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager
from typing import Generic, TypeVar

Item = TypeVar("Item", bound=Hashable)


def _any(_: str) -> bool:
    return True


class FairQueue(Generic[Item]):
    """Within a namespace, items leave in the order in which they came. Each item is held once."""

    def __init__(self) -> None:
        self._lines: OrderedDict[str, OrderedDict[Item, None]] = OrderedDict()
        self._size = 0

    def __len__(self) -> int:
        return self._size

    def add(self, namespace: str, item: Item) -> None:
        line = self._lines.get(namespace)
        if line is None:
            line = self._lines[namespace] = OrderedDict()
        self._size += item not in line
        line[item] = None

    def remove(self, namespace: str, item: Item) -> None:
        line = self._lines[namespace]
        del line[item]
        self._size -= 1
        if not line:
            del self._lines[namespace]

    def next_namespace(self, allowed: Callable[[str], bool] = _any) -> str | None:
        """Whose turn it is, among the `allowed` namespaces that have an item."""
        return next(filter(allowed, self._lines), None)

    def take(self, namespace: str) -> Item:
        """The namespace's oldest item. The namespace then goes to the back."""
        item = next(iter(self._lines[namespace]))
        self._lines.move_to_end(namespace)
        self.remove(namespace, item)
        return item

    def drop_from_longest(self) -> Item:
        """Removes the newest item of the namespace that has the most."""
        namespace = max(self._lines, key=lambda each: len(self._lines[each]))
        item = next(reversed(self._lines[namespace]))
        self.remove(namespace, item)
        return item


# This much work runs back to back. After it, the loop rests for `_REST` of the time that the work took.
_BURST_SECONDS = 0.005
_REST = 0.5


class CpuThrottle:
    """Light work runs at once. Heavy work queues by namespace, so each namespace waits for one piece of another's."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._waiting: FairQueue[asyncio.Future[None]] = FairQueue()
        self._rested_at = float("-inf")
        # Whether a turn is under way, has been granted, or is about to be.
        self._taken = False

    @asynccontextmanager
    async def turn(self, namespace: str) -> AsyncIterator[None]:
        """The block must not await."""
        if self._taken or self._clock() < self._rested_at:
            await self._wait(namespace)
        started = self._clock()
        try:
            yield
        finally:
            worked = self._clock() - started
            self._rested_at = max(self._rested_at, started - _BURST_SECONDS) + worked * (1 + _REST)
            self._pass_on()

    async def _wait(self, namespace: str) -> None:
        granted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.add(namespace, granted)
        if not self._taken:
            self._pass_on()
        try:
            await granted
        except asyncio.CancelledError:
            if not granted.cancelled():
                self._pass_on()
            raise

    def _pass_on(self) -> None:
        self._taken = bool(self._waiting)
        if self._taken:
            asyncio.get_running_loop().call_later(max(0, self._rested_at - self._clock()), self._grant)

    def _grant(self) -> None:
        while (namespace := self._waiting.next_namespace()) is not None:
            if not (granted := self._waiting.take(namespace)).cancelled():
                granted.set_result(None)
                return
        self._taken = False
