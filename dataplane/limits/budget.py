"""Shares a limited thing, such as memory or streams, among namespaces and their inlets or targets.

An inlet or target is refused once it holds as much as is still free, so alone it gets about half. A namespace is
refused once it holds twice what is still free, so alone it gets about two thirds. The rest is left for others.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import Hashable

import msgspec

from dataplane.limits.tuning import KIB


class TooLarge(ValueError):
    pass


class Overloaded(Exception):
    pass


class Budget:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0
        self.by_namespace: defaultdict[str, int] = defaultdict(int)
        self.by_holder: defaultdict[Hashable, int] = defaultdict(int)
        self.waiting: dict[str, deque[tuple[Share, int, asyncio.Future[None]]]] = {}

    def share(self, namespace: str, holder: Hashable) -> "Share":
        """`holder` must belong to that namespace alone."""
        return Share(self, namespace, holder)

    def has_room(self, namespace: str) -> bool:
        return self.by_namespace.get(namespace, 0) < 2 * (self.limit - self.used)

    def serve_waiting(self) -> None:
        """The namespaces that hold the least go first."""
        for namespace in sorted(self.waiting, key=lambda each: self.by_namespace.get(each, 0)):
            line = self.waiting[namespace]
            for _ in range(len(line)):
                if not self.has_room(namespace):
                    break
                share, size, granted = waiter = line.popleft()
                if granted.done():
                    continue
                if share.has_room:
                    share.take(size)
                    granted.set_result(None)
                else:
                    line.append(waiter)
            if not line:
                del self.waiting[namespace]


class Share(msgspec.Struct, frozen=True):
    """One holder's part of a budget."""

    budget: Budget
    namespace: str
    holder: Hashable

    @property
    def has_room(self) -> bool:
        budget = self.budget
        free = budget.limit - budget.used
        if budget.used < free:
            return True
        return budget.by_holder.get(self.holder, 0) < free and budget.has_room(self.namespace)

    def take(self, size: int) -> None:
        """Takes it whether or not there is room."""
        budget = self.budget
        budget.used += size
        budget.by_namespace[self.namespace] += size
        budget.by_holder[self.holder] += size

    async def wait_and_take(self, size: int) -> None:
        if self.has_room:
            return self.take(size)
        granted = asyncio.get_running_loop().create_future()
        self.budget.waiting.setdefault(self.namespace, deque()).append((self, size, granted))
        try:
            await granted
        except asyncio.CancelledError:
            if not granted.cancelled():
                self.give_back(size)
            raise
        return None

    def give_back(self, size: int) -> None:
        budget = self.budget
        budget.used -= size
        budget.by_namespace[self.namespace] -= size
        budget.by_holder[self.holder] = left = budget.by_holder[self.holder] - size
        if not left:
            del budget.by_holder[self.holder]
            if not budget.by_namespace[self.namespace]:
                del budget.by_namespace[self.namespace]
        if budget.waiting:
            budget.serve_waiting()


class Reservation:
    """The memory of one request or reply while it is read and published. Raises Overloaded."""

    __slots__ = ("_max_bytes", "_share", "_size")
    # Stands for the connection, the headers and the task.
    _OVERHEAD = 32 * KIB

    def __init__(self, share: Share, max_bytes: int) -> None:
        self._share = share
        self._max_bytes = max_bytes
        self._size = 0
        self.grow(self._OVERHEAD)

    def release(self) -> None:
        self._share.give_back(self._size)

    def grow(self, size: int) -> None:
        """Call it for each piece of the body. Raises TooLarge too."""
        check_length(self._size - self._OVERHEAD + size, self._max_bytes)
        if not self._share.has_room:
            raise Overloaded("too much is in flight: try again shortly")
        self._share.take(size)
        self._size += size


def check_length(length: int, max_bytes: int) -> None:
    if length > max_bytes:
        raise TooLarge(f"the body is over Pub/Sub's limit of {max_bytes:,} bytes")
