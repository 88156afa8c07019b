"""Decides which retry queues to receive from. Most are empty, so only a few hundred have a stream at a time.

A queue is wanted when this replica or another has written to it, or when a message in it falls due. Namespaces take
turns at the free streams. The other queues are swept slowly, for what nobody told us about.
"""

import asyncio
import heapq
import math
import random
import time
from collections import deque
from dataclasses import dataclass

from dataplane.delivery.parts import Parts
from dataplane.limits.budget import KIB, MIB, Budget
from dataplane.pubsub.queues import ACK_DEADLINE_SECONDS
from dataplane.retry.consumer import HOLD_SECONDS, Visit, can_receive
from dataplane.routing.routes import Route, Routes
from reconcilers.runtime.process.fairness import FairQueue

MOST_STREAMS = 200
_SWEEP_STREAMS = 32
# How long a stream gets to show that its queue is empty.
_LOOK_SECONDS = 3
# Long enough to see the messages of a replica that has just died.
_LINGER_SECONDS = ACK_DEADLINE_SECONDS + 10
# While other queues wait: how long a busy queue keeps its stream, and how long one that has given what it owed.
_TURN_SECONDS, _DRAINED_SECONDS = 5, 0.15
_TICK_SECONDS, _BUSY_TICK_SECONDS = 0.5, 0.05
# A new stream's first answer arrives before we can refuse it, so streams are opened only as fast as memory allows.
_OPENING_BYTES = 64 * MIB
_LEAST_OPENING, _UNKNOWN_OPENING = 256 * KIB, 4 * MIB
# The `events` command replays into a retry queue without telling us.
_REPLAY_LOOK_SECONDS = 10
# The namespace that pays for the sweep.
_NOBODY = ""


@dataclass
class _Expected:
    """What we know to be in a queue that has no stream."""

    count: int = 0
    # 0 if it is unknown.
    size: int = 0


@dataclass
class _Stay:
    visit: Visit
    payer: str
    # Taken from the budget for opening, until the first answer has come.
    opening: int


class Retrier:
    def __init__(self, routes: Routes, parts: Parts, memory: Budget) -> None:
        self.stays: dict[Route, _Stay] = {}
        self._routes = routes
        self._parts = parts
        self._memory = memory
        self._streams = Budget(MOST_STREAMS)
        self._opening = Budget(_OPENING_BYTES)
        self._wanted: FairQueue[Route] = FairQueue()
        self._expected: dict[Route, _Expected] = {}
        # Whether each Trigger that has a queue could be received from, at the last change of the config.
        self._known: dict[Route, bool] = {}
        self._receivable = 0
        self._round: deque[Route] = deque()
        self._next_replay_look = 0.0
        # By Unix second: the queues to look at then, each with the size of its largest message.
        self._alarms: dict[int, dict[Route, int]] = {}
        self._alarm_times: list[int] = []
        self._stopping = asyncio.Event()

    def wake(self, route: Route, due: float = 0, size: int = 0) -> None:
        """Its queue holds a message of that size, which is due at that Unix time."""
        if due > time.time() + HOLD_SECONDS:
            self._set_alarm(route, due - HOLD_SECONDS / 2, size)
        elif stay := self.stays.get(route):
            stay.visit.expect(certain=size > 0)
        elif can_receive(route) and not self._parts.courier.has_connection(route):
            self._set_alarm(route, time.time() + _TURN_SECONDS, size)
        elif can_receive(route):
            expected = self._expected.setdefault(route, _Expected())
            expected.count, expected.size = expected.count + (size > 0), max(expected.size, size)
            self._wanted.add(route.namespace, route)
            self._open_wanted()

    def follow_config(self) -> None:
        """A Trigger that is ready or unpaused again may have parked events. So may one that took over a queue."""
        before, self._known = (
            self._known,
            {route: can_receive(route) for route in self._routes if route.had_queue},
        )
        self._receivable = sum(self._known.values())
        for route in [route for route, stay in self.stays.items() if stay.visit.outdated]:
            self._close(route)
            before[route] = False
        for route, receivable in self._known.items():
            inherited = not route.target.retry_queue.subscription.endswith(route.target.id)
            if receivable and not before.get(route, not inherited):
                self.wake(route)

    def stop(self) -> None:
        self._stopping.set()
        for route in list(self.stays):
            self._close(route)

    async def run(self) -> None:
        while not self._stopping.is_set():
            self.tick()
            await asyncio.sleep(_BUSY_TICK_SECONDS if self._wanted else _TICK_SECONDS)

    def tick(self) -> None:
        while self._alarm_times and self._alarm_times[0] <= time.time():
            for route, size in self._alarms.pop(heapq.heappop(self._alarm_times)).items():
                self.wake(route, size=size)
        self._close_finished()
        self._open_wanted()
        self._sweep()

    def _set_alarm(self, route: Route, when: float, size: int) -> None:
        if (second := math.floor(when)) not in self._alarms:
            heapq.heappush(self._alarm_times, second)
        sizes = self._alarms.setdefault(second, {})
        sizes[route] = max(sizes.get(route, 0), size)

    def _close_finished(self) -> None:
        now, waiting = time.monotonic(), {route.namespace for route in self._expected}
        all_taken = bool(waiting) and MOST_STREAMS - len(self.stays) < _SWEEP_STREAMS
        unvisited = self._receivable > len(self.stays)
        for route, stay in list(self.stays.items()):
            visit, age = stay.visit, now - stay.visit.opened
            if visit.answered or age > (1 if stay.opening > _UNKNOWN_OPENING else 0.25):
                self._end_opening(route, stay)
            visit.note_stream(now)
            quiet = visit.quiet_seconds(now)
            if all_taken or stay.payer in waiting:
                drained = visit.answered and visit.owed <= 0 and quiet > _DRAINED_SECONDS
                if drained or min(quiet, age) > _LOOK_SECONDS or age > _TURN_SECONDS:
                    self._close(route)
                    if visit.may_have_more:
                        self._set_alarm(route, time.time() + 1, visit.largest)
                    elif visit.owed > 0 and visit.largest:  # perhaps it is in the subscription's own backoff
                        self._set_alarm(route, time.time() + HOLD_SECONDS, 0)
            elif unvisited and age > _LOOK_SECONDS and quiet > _LINGER_SECONDS and not visit.holding:
                self._close(route)

    def _open_wanted(self) -> None:
        while (namespace := self._wanted.next_namespace(self._may_open)) is not None:
            route = self._wanted.take(namespace)
            expected = self._expected.pop(route)
            crowded = len(self.stays) > MOST_STREAMS / 2
            # A Trigger that can start no delivery would only hoard more messages.
            if (crowded and route.lane.full) or not self._parts.courier.has_connection(route):
                self._set_alarm(route, time.time() + _TURN_SECONDS, expected.size)
            else:
                self._open(route, namespace, expected)

    def _may_open(self, namespace: str) -> bool:
        return all(budget.has_room(namespace) for budget in (self._streams, self._opening, self._memory))

    def _sweep(self) -> None:
        now = time.monotonic()
        if now > self._next_replay_look:
            self._next_replay_look = now + _REPLAY_LOOK_SECONDS
            active = (route for broker in self._routes.brokers.values() for route in broker.active)
            likely = [route for route in active if route.tally.dead_lettered]
            self._round.extendleft(random.sample(likely, min(len(likely), _SWEEP_STREAMS)))
        looking = sum(stay.visit.quiet_seconds(now) > _LINGER_SECONDS for stay in self.stays.values())
        if looking >= _SWEEP_STREAMS or self._wanted:
            return
        if not self._round and self._receivable > len(self.stays):
            # Shuffled, so that replicas do not all look at the same queues.
            waiting = [route for route in self._routes if route not in self.stays and can_receive(route)]
            self._round.extend(random.sample(waiting, len(waiting)))
        for _ in range(min(_SWEEP_STREAMS - looking, len(self._round))):
            if self._may_open(_NOBODY):
                self._open(self._round.popleft(), _NOBODY, None)

    def _open(self, route: Route, payer: str, expected: _Expected | None) -> None:
        if not can_receive(route) or route in self.stays or self._stopping.is_set():
            return
        visit = Visit(route, self._parts, self._memory, self.wake, self._stopping)
        opening = _UNKNOWN_OPENING
        if expected:
            visit.expect(certain=False)
            visit.owed, visit.largest = expected.count, expected.size
            opening = max(expected.size, _LEAST_OPENING) if expected.size else _UNKNOWN_OPENING
        self.stays[route] = _Stay(visit, payer, opening)
        self._streams.share(payer, route).take(1)
        self._opening.share(payer, route).take(opening)
        self._parts.tasks.create_task(visit.run())

    def _end_opening(self, route: Route, stay: _Stay) -> None:
        self._opening.share(stay.payer, route).give_back(stay.opening)
        stay.opening = 0

    def _close(self, route: Route) -> None:
        stay = self.stays.pop(route)
        self._end_opening(route, stay)
        self._streams.share(stay.payer, route).give_back(1)
        stay.visit.stop()
        if route.retry_queue_error:
            self._set_alarm(route, time.time() + HOLD_SECONDS, stay.visit.largest)
