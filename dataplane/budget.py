"""Bounds on memory. Nobody gets more who holds as much as is still free, so one tenant cannot take it all."""

from collections.abc import Hashable

from aiohttp import StreamReader

from dataplane.event import TooLarge
from dataplane.messages import MOST_BYTES

MIB = 1 << 20


class Overloaded(Exception):
    pass


class Budget:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0
        self._held: dict[Hashable, int] = {}

    def has_room(self, holder: Hashable) -> bool:
        return self._held.get(holder, 0) < self.limit - self.used

    def take(self, holder: Hashable, size: int) -> None:
        self.used += size
        self._held[holder] = self._held.get(holder, 0) + size

    def give_back(self, holder: Hashable, size: int) -> None:
        self.used -= size
        if left := self._held.pop(holder, 0) - size:
            self._held[holder] = left


class Claim:
    """One request's part of a budget, for the length of a `with` block. Raises Overloaded."""

    # Stands for the connection, the headers and the task.
    _OVERHEAD = 32 << 10

    def __init__(self, budget: Budget, holder: Hashable) -> None:
        self._budget = budget
        self._holder = holder
        self._size = 0

    def __enter__(self) -> "Claim":
        self._grow(self._OVERHEAD)
        return self

    def __exit__(self, *_: object) -> None:
        self._budget.give_back(self._holder, self._size)

    async def read(self, body: StreamReader) -> bytes:
        chunks = []
        while chunk := await body.readany():
            check_length(self._size - self._OVERHEAD + len(chunk))
            self._grow(len(chunk))
            chunks.append(chunk)
        return b"".join(chunks)

    def _grow(self, size: int) -> None:
        if not self._budget.has_room(self._holder):
            raise Overloaded("too much is in flight: try again shortly")
        self._budget.take(self._holder, size)
        self._size += size


def check_length(length: int) -> None:
    if length > MOST_BYTES:
        raise TooLarge(f"the body is over Pub/Sub's limit of {MOST_BYTES:,} bytes")
