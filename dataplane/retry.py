"""Pulls the retry queues. Most are empty, so a stream is open only on those that hold something, and a few more."""

import asyncio
import heapq
import math
import random
import time
from collections import deque
from contextlib import suppress

from dataplane import messages, policy
from dataplane.budget import MIB, Budget
from dataplane.courier import Courier
from dataplane.event import InvalidEvent
from dataplane.pubsub.connection import Connection
from dataplane.pubsub.leases import LEASE_SECONDS, Lease
from dataplane.pubsub.puller import Puller, Window
from dataplane.routes import Route, Routes
from dataplane.sender import Interrupted

_MOST_STREAMS = 200
_SWEEP_STREAMS = 32
_LOOK_SECONDS = 3
# Long enough to see the messages of a replica that has just died.
_LINGER_SECONDS = LEASE_SECONDS + 10
_TURN_SECONDS = 30
# A shorter wait is spent in memory, which is exact. A longer one is left to Pub/Sub.
_HOLD_SECONDS = 10
_TICK_SECONDS = 0.5


class Retrier:
    def __init__(
        self,
        routes: Routes,
        connection: Connection,
        courier: Courier,
        budget: Budget,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self.visits: dict[Route, _Visit] = {}
        self.connection = connection
        self.courier = courier
        self.budget = budget
        self._routes = routes
        self._tasks = tasks
        self._wanted: dict[Route, None] = {}
        self._unready: set[Route] = set()
        self._round: deque[Route] = deque()
        self._alarms: dict[int, set[Route]] = {}
        self._alarm_times: list[int] = []
        self._stopped = False

    def wake(self, route: Route, due: float = 0) -> None:
        """Its queue holds something, which is due at that Unix time."""
        if due > time.time() + _HOLD_SECONDS:
            second = math.floor(due - _HOLD_SECONDS / 2)
            if second not in self._alarms:
                heapq.heappush(self._alarm_times, second)
            self._alarms.setdefault(second, set()).add(route)
        elif visit := self.visits.get(route):
            visit.expected = time.monotonic()
        elif _pullable(route):
            self._wanted[route] = None
            self._open_wanted()

    def follow_config(self) -> None:
        """A Trigger that is ready again may have parked events."""
        was_unready = self._unready
        self._unready = {route for route in self._routes if route.had_queue and not _pullable(route)}
        for route in was_unready - self._unready:
            self.wake(route)

    def stop(self) -> None:
        self._stopped = True
        for route in list(self.visits):
            self.visits.pop(route).puller.stop()

    async def run(self) -> None:
        while not self._stopped:
            while self._alarm_times and self._alarm_times[0] <= time.time():
                for route in self._alarms.pop(heapq.heappop(self._alarm_times)):
                    self.wake(route)
            self._close_finished()
            self._open_wanted()
            self._sweep()
            await asyncio.sleep(_TICK_SECONDS)

    def _close_finished(self) -> None:
        now = time.monotonic()
        crowded = len(self._wanted)
        unvisited = sum(len(each.routes) for each in self._routes.brokers.values()) - len(self._unready)
        others = unvisited > len(self.visits)
        for route, visit in list(self.visits.items()):
            idle = visit.idle_seconds(now)
            looked = idle > _LOOK_SECONDS and now - visit.opened > _LOOK_SECONDS
            if _pullable(route) and crowded and (looked or now - visit.opened > _TURN_SECONDS):
                crowded -= 1
                if not looked:
                    self._wanted[route] = None
            elif _pullable(route) and not (others and looked and idle > _LINGER_SECONDS):
                continue
            self.visits.pop(route).puller.stop()

    def _open_wanted(self) -> None:
        while self._wanted and len(self.visits) < _MOST_STREAMS:
            route = next(iter(self._wanted))
            del self._wanted[route]
            self._open(route, time.monotonic())

    def _sweep(self) -> None:
        now = time.monotonic()
        looking = sum(visit.idle_seconds(now) > _LINGER_SECONDS for visit in self.visits.values())
        room = min(_SWEEP_STREAMS - looking, _MOST_STREAMS - len(self.visits))
        if room > 0 and not self._round:
            # Shuffled, so that replicas do not all look at the same queues.
            waiting = [route for route in self._routes if route not in self.visits and _pullable(route)]
            self._round.extend(random.sample(waiting, len(waiting)))
        for _ in range(min(room, len(self._round))):
            self._open(self._round.popleft(), -math.inf)

    def _open(self, route: Route, expected: float) -> None:
        if _pullable(route) and route not in self.visits and not self._stopped:
            self.visits[route] = _Visit(self, route, expected)
            self._tasks.create_task(self.visits[route].puller.run())


def _pullable(route: Route) -> bool:
    return not route.gone and route.target.ready and route.target.retry_queue.ready


class _Visit:
    """One stay on one queue."""

    def __init__(self, retrier: Retrier, route: Route, expected: float) -> None:
        self.opened = time.monotonic()
        self.expected = expected
        self._retrier = retrier
        self._route = route
        # Twice the limit keeps a subscriber busy, and leaves the rest to other replicas.
        size = min(max(2 * route.lane.limit, 20), 1000)
        self.puller = Puller(
            retrier.connection,
            route.target.retry_queue.subscription,
            self._handle,
            retrier.budget,
            Window(messages=size, bytes=4 * MIB, most_held=2000),
            wants_more=lambda: not route.lane.full,
        )

    def idle_seconds(self, now: float) -> float:
        return 0 if self.puller.holding else now - max(self.expected, self.puller.last_message)

    async def _handle(self, lease: Lease) -> int | None:
        route, message, retrier = self._route, lease.message, self._retrier
        try:
            event = messages.decode(message.data, message.attributes)
        except InvalidEvent as error:
            retrier.courier.drop(route, f"a message in the retry queue is no CloudEvent: {error}")
            return None
        progress = messages.progress_in(message.attributes, message.publish_time.seconds)
        wait = min(progress.not_before - time.time(), policy.LONGEST_WAIT)
        # When a deadline passes, the subscription's own backoff comes on top, and must not make it much later.
        extra = min(route.target.delivery.backoff_seconds, policy.LONGEST_WAIT)
        if wait > max(_HOLD_SECONDS, extra - _HOLD_SECONDS):
            retrier.wake(route, time.time() + wait)
            return max(int(wait - extra - _HOLD_SECONDS / 2), 1)
        if wait > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    await self.puller.stopping.wait()
                return 0
        if not _pullable(route):
            return 0
        try:
            await retrier.courier.deliver(route, event, progress, patient=True)
        except Interrupted:
            return 0
        return 0 if route.gone else None
