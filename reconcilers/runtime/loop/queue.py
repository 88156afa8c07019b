"""The work queue. It holds each key once, lets real changes go first, and gives namespaces turns."""

import asyncio
import enum

from reconcilers.kube.objects import Key
from reconcilers.runtime.loop.timers import Timers
from reconcilers.runtime.loop.workers import Workers
from reconcilers.runtime.process.fairness import FairQueue

# One pick in this many goes to a less urgent key, so that a steady stream of changes starves nothing.
_FAIR_SHARE = 16


class Priority(enum.IntEnum):
    CHANGE = 0  # the object itself changed
    BACKLOG = 1  # something that it read changed, a retry is due, or it was found unfinished at start
    RESYNC = 2


class WorkQueue:
    """It offers a key only when `workers` has a worker for the key's namespace."""

    def __init__(self, workers: int = 1) -> None:
        self.adds = 0
        self._wake = asyncio.Event()
        self.workers = Workers(workers, self._wake.set)
        self._lanes: tuple[FairQueue[Key], ...] = tuple(FairQueue() for _ in Priority)
        self._waiting: dict[Key, Priority] = {}
        # The keys in a pass, each with the priority at which it was added again meanwhile.
        self._active: dict[Key, Priority | None] = {}
        self._timers = Timers(self.add)
        self._closed = False
        self._picks = 0

    def __len__(self) -> int:
        return len(self._waiting)

    @property
    def idle(self) -> bool:
        return not self._waiting and not self._active

    @property
    def most_urgent(self) -> Priority | None:
        return next((priority for priority in Priority if self._lanes[priority]), None)

    def add(self, key: Key, priority: Priority = Priority.CHANGE) -> None:
        if key in self._active:
            again = self._active[key]
            self._active[key] = priority if again is None else min(again, priority)
            return
        queued = self._waiting.get(key)
        if queued is None:
            self.adds += 1
        elif queued <= priority:
            return
        else:
            self._lanes[queued].remove(key.namespace, key)
        self._waiting[key] = priority
        self._lanes[priority].add(key.namespace, key)
        self._wake.set()

    def add_after(self, key: Key, seconds: float, priority: Priority) -> None:
        """Each key has one timer, which this replaces and the key's next pass cancels."""
        if not self._closed:
            self._timers.set(key, seconds, priority)

    async def wait(self) -> bool:
        """Returns True once there is a key to take, and False once the queue is closed."""
        while not self._closed and not self._offers():
            self._wake.clear()
            await self._wake.wait()
        return not self._closed

    def take(self) -> tuple[Key, Priority]:
        """The next key. Call `done` when its pass ends."""
        self._picks += 1
        (lane, namespace), *less_urgent = self._offers()
        rounds, place = divmod(self._picks, _FAIR_SHARE)
        if place == 0 and less_urgent:
            lane, namespace = less_urgent[rounds % len(less_urgent)]
        key = lane.take(namespace)
        self._active[key] = None
        self._timers.cancel(key)
        return key, self._waiting.pop(key)

    def done(self, key: Key) -> None:
        if (again := self._active.pop(key)) is not None:
            self.add(key, again)

    def close(self) -> None:
        self._closed = True
        self._wake.set()
        self._timers.clear()

    def _offers(self) -> list[tuple[FairQueue[Key], str]]:
        """Each lane that has a key to start now, most urgent first, with the namespace whose turn it is."""
        if self.workers.full:
            return []
        turns = ((lane, lane.next_namespace(self.workers.admits)) for lane in self._lanes)
        return [(lane, namespace) for lane, namespace in turns if namespace is not None]
