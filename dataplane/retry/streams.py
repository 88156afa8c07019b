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
from typing import cast

from dataplane.limits.budget import Budget
from dataplane.parts import Parts
from dataplane.retry.consumer import AttemptLog, RetryConsumer
from dataplane.routing.routes import Route
from reconcilers.runtime.process.clock import sleep
from reconcilers.runtime.process.fairness import FairQueue

# The namespace that pays for the sweep.
_NOBODY = ""


@dataclass
class _Expected:
    """What we know to be in a queue that has no stream."""

    count: int = 0
    # 0 if it is unknown.
    size: int = 0


@dataclass
class OpenStream:
    consumer: RetryConsumer
    payer: str
    # Taken from the budget for opening, until the first answer has come.
    opening: int


class RetryStreams:
    def __init__(self, parts: Parts, memory: Budget, slow_memory: Budget) -> None:
        """Targets that hang or are slow use `slow_memory`, so that they hold up only each other."""
        self.open: dict[Route, OpenStream] = {}
        self._parts = parts
        self._numbers = numbers = parts.tuning.retry
        self._memory = {False: memory, True: slow_memory}
        self._streams = Budget(numbers.max_streams)
        self._opening = Budget(numbers.opening_bytes)
        self._log = AttemptLog(numbers.remembered_events)
        self._wanted: FairQueue[Route] = FairQueue()
        self._expected: dict[Route, _Expected] = {}
        # At the last change of the config: each target that has a queue, with its `refilled_at` if it is receivable.
        self._known: dict[Route, int | None] = {}
        self._receivable = 0
        self._round: deque[Route] = deque()
        # By Unix second: the queues to look at then, each with the size of its largest message.
        self._alarms: dict[int, dict[Route, int]] = {}
        self._alarm_times: list[int] = []
        self._stopping = asyncio.Event()

    def wake(self, route: Route, due: float = 0, size: int = 0) -> None:
        """Its queue holds a message of that size, which is due at that Unix time."""
        if due > time.time() + self._numbers.hold_seconds:
            self._set_alarm(route, due - self._numbers.hold_seconds / 2, size)
        elif stream := self.open.get(route):
            stream.consumer.expect(certain=size > 0)
        elif route.receivable and not self._parts.dispatcher.throttle(route).concurrency.has_connection:
            self._set_alarm(route, time.time() + self._numbers.turn_seconds, size)
        elif route.receivable:
            expected = self._expected.setdefault(route, _Expected())
            expected.count, expected.size = expected.count + (size > 0), max(expected.size, size)
            self._wanted.add(route.namespace, route)
            self._open_wanted()

    def follow_config(self) -> None:
        """A target that is ready or unpaused again may have parked events. So may one that took over a queue."""
        routes = (route for route in self._parts.routes if route.had_queue)
        before, self._known = (
            self._known,
            {each: each.target.refilled_at if each.receivable else None for each in routes},
        )
        self._receivable = sum(each is not None for each in self._known.values())
        for route in [route for route, stream in self.open.items() if stream.consumer.outdated]:
            self._close(route)
            before[route] = None
        for route, refilled_at in self._known.items():
            inherited = not route.target.retry_queue.subscription.endswith(route.target.id)
            if refilled_at is not None and refilled_at != before.get(route, None if inherited else 0):
                self.wake(route)

    def stop(self) -> None:
        self._stopping.set()
        for route in list(self.open):
            self._close(route)

    async def run(self) -> None:
        while not self._stopping.is_set():
            self._tick()
            pause = self._numbers.busy_tick_seconds if self._wanted else self._numbers.tick_seconds
            await sleep(pause, self._stopping)

    def _tick(self) -> None:
        while self._alarm_times and self._alarm_times[0] <= time.time():
            for route, size in self._alarms.pop(heapq.heappop(self._alarm_times)).items():
                self.wake(route, size=size)
        self._make_room()
        self._close_finished()
        self._open_wanted()
        self._sweep()

    def _make_room(self) -> None:
        """In a namespace that is out of memory, the targets that have turned out slow give theirs back."""
        memory, dispatcher = self._memory[False], self._parts.dispatcher
        if short := {each for each in memory.by_namespace if not memory.has_room(each)}:
            for route in cast(list[Route], list(memory.by_holder)):
                if route.namespace in short and self._is_slow(route):
                    dispatcher.sideline(route)
            for namespace in short:
                dispatcher.make_room(namespace)

    def _set_alarm(self, route: Route, when: float, size: int) -> None:
        if (second := math.floor(when)) not in self._alarms:
            heapq.heappush(self._alarm_times, second)
        sizes = self._alarms.setdefault(second, {})
        sizes[route] = max(sizes.get(route, 0), size)

    def _is_slow(self, route: Route) -> bool:
        stats = self._parts.routes.stats.targets.get(route.subject)
        slow = (
            stats and max(stats.latency, stats.unanswered_seconds) > self._parts.tuning.delivery.stuck_seconds
        )
        return bool(slow) or self._parts.dispatcher.throttle(route).sidelined

    def _close_finished(self) -> None:
        numbers, now, waiting = self._numbers, time.monotonic(), {route.namespace for route in self._expected}
        all_taken = bool(waiting) and numbers.max_streams - len(self.open) < numbers.sweep_streams
        unvisited = self._receivable > len(self.open)
        for route, stream in list(self.open.items()):
            consumer, age = stream.consumer, now - stream.consumer.opened
            if consumer.answered or age > (1 if stream.opening > numbers.unknown_opening_bytes else 0.25):
                self._end_opening(route, stream)
            consumer.tick(now)
            quiet, sidelined = consumer.quiet_seconds(now), self._parts.dispatcher.throttle(route).sidelined
            if not self._is_slow(route) if consumer.slow else sidelined:  # it now belongs in the other memory
                self._close(route)
                self._set_alarm(route, time.time(), consumer.largest)
            elif all_taken or stream.payer in waiting:
                drained = consumer.answered and consumer.owed <= 0 and quiet > numbers.drained_seconds
                if drained or min(quiet, age) > numbers.look_seconds or age > numbers.turn_seconds:
                    self._close(route)
                    if consumer.may_have_more:
                        self._set_alarm(route, time.time() + 1, consumer.largest)
                    elif (
                        consumer.owed > 0 and consumer.largest
                    ):  # perhaps it is in the subscription's own backoff
                        self._set_alarm(route, time.time() + numbers.hold_seconds, 0)
            elif (
                unvisited
                and age > numbers.look_seconds
                and quiet > numbers.linger_seconds
                and not consumer.holding
            ):
                self._close(route)

    def _open_wanted(self) -> None:
        while (namespace := self._wanted.next_namespace(self._may_open)) is not None:
            route = self._wanted.take(namespace)
            expected, limit = self._expected.pop(route), self._parts.dispatcher.throttle(route).concurrency
            crowded = len(self.open) > self._numbers.max_streams / 2
            # A target that can start no delivery would only hoard more messages.
            if (crowded and limit.full) or not limit.has_connection or not self._has_memory(route):
                self._set_alarm(route, time.time() + self._numbers.turn_seconds, expected.size)
            else:
                self._open(route, namespace, expected)

    def _may_open(self, namespace: str) -> bool:
        return all(
            budget.has_room(namespace) for budget in (self._streams, self._opening, self._memory[False])
        )

    def _has_memory(self, route: Route) -> bool:
        return self._memory[self._is_slow(route)].has_room(route.namespace)

    def _sweep(self) -> None:
        now, numbers = time.monotonic(), self._numbers
        looking = sum(
            each.consumer.quiet_seconds(now) > numbers.linger_seconds for each in self.open.values()
        )
        if looking >= numbers.sweep_streams or self._wanted:
            return
        if not self._round and self._receivable > len(self.open):
            # Shuffled, so that replicas do not all look at the same queues.
            waiting = [route for route in self._parts.routes if route not in self.open and route.receivable]
            self._round.extend(random.sample(waiting, len(waiting)))
        for _ in range(min(numbers.sweep_streams - looking, len(self._round))):
            if self._may_open(_NOBODY):
                self._open(self._round.popleft(), _NOBODY, None)

    def _open(self, route: Route, payer: str, expected: _Expected | None) -> None:
        if not route.receivable or route in self.open or self._stopping.is_set():
            return
        slow, opening = self._is_slow(route), self._numbers.unknown_opening_bytes
        consumer = RetryConsumer(
            route, self._parts, self._memory[slow], slow, self._log, self.wake, self._stopping
        )
        if expected:
            consumer.expect(certain=False)
            consumer.owed, consumer.largest = expected.count, expected.size
            opening = max(expected.size, self._numbers.min_opening_bytes) if expected.size else opening
        self.open[route] = OpenStream(consumer, payer, opening)
        self._streams.share(payer, route).take(1)
        self._opening.share(payer, route).take(opening)
        self._parts.tasks.create_task(consumer.run())

    def _end_opening(self, route: Route, stream: OpenStream) -> None:
        self._opening.share(stream.payer, route).give_back(stream.opening)
        stream.opening = 0

    def _close(self, route: Route) -> None:
        stream = self.open.pop(route)
        self._end_opening(route, stream)
        self._streams.share(stream.payer, route).give_back(1)
        stream.consumer.stop()
        self._parts.dispatcher.forget_if_unused(route)
        if route.retry_queue_error:
            self._set_alarm(route, time.time() + self._numbers.hold_seconds, stream.consumer.largest)
