"""Lists, replays and purges a Broker's dead letters, for `pilothouse events` and for the replicas' routes.

A queue cannot be browsed. So we receive every letter, hold on to them all until no more come, and then give back
those that were not replayed or purged. If we are killed meanwhile, the queue gets them back by itself.
"""

import asyncio
import heapq
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from dataplane.cloudevents import messages
from dataplane.cloudevents.event import Event, InvalidEvent
from dataplane.cloudevents.messages import LetterCause as Failure
from dataplane.limits.budget import Share
from dataplane.limits.tuning import MIB
from dataplane.pubsub.queues import Flow, Queues, Received
from reconcilers.cloud.errors import PubSubError
from reconcilers.eventing.reports.dead_letters import Content, DeadLetter, Listing, Result, Selection
from reconcilers.runtime.process import clock

# The queue is taken to be read when it has been silent this long: before its first letter, and after one.
_FIRST_SECONDS, _QUIET_SECONDS = 2.0, 1.0
_MOST_CONTENT_BYTES = 16 * MIB
_MOST_REPLAYING, _MOST_REPLAYING_BYTES = 500, 8 * MIB


class Unreadable(Exception):
    """The queue cannot be read or written. The message says why."""


@dataclass(frozen=True)
class Limits:
    """Past any of these, the work ends and is reported as not complete."""

    memory: Share
    most_letters: int
    seconds: float


class DeadLetters:
    def __init__(
        self, queues: Queues, subscription: str, trigger: str | None, selection: Selection, limits: Limits
    ) -> None:
        """A `trigger` of None takes the letters of the whole Broker. Use each instance for one call."""
        # Letters that the selection has matched so far, and those of them that were replayed or purged.
        self.matched = self.removed = 0
        self._queues = queues
        self._subscription = subscription
        self._trigger = trigger
        self._selection = selection
        self._limits = limits
        self._began = time.time()
        self._held: list[Received] = []
        self._last_letter = 0.0
        self._busy = self._busy_bytes = 0
        self._ending = False
        self._error = ""
        self._tasks = asyncio.TaskGroup()

    async def list(self, limit: int, *, content: bool) -> Listing:
        newest: list[tuple[float, str, DeadLetter]] = []
        size = 0

        async def note(received: Received, event: Event, failure: Failure) -> None:
            nonlocal size
            letter = _describe(received, event, failure, content)
            heapq.heappush(newest, (received.published, received.id, letter))
            size += letter.size * content
            while len(newest) > limit or size > _MOST_CONTENT_BYTES:
                size -= heapq.heappop(newest)[2].size * content
            self._keep(received)

        complete = await self._read(note)
        return Listing(tuple(letter for *_, letter in sorted(newest, reverse=True)), self.matched, complete)

    async def purge(self) -> Result:
        async def destroy(received: Received, *_: object) -> None:
            received.ack()
            self.removed += 1

        complete = await self._read(destroy)
        return Result(self.removed, complete)

    async def replay(self, topic_for: Callable[[str], str]) -> Result:
        """`topic_for` gives the topic for a letter's Trigger, or an empty string to leave the letter alone."""

        async def start(received: Received, _: Event, failure: Failure) -> None:
            if not (topic := topic_for(failure.target)):
                return self._keep(received)
            while self._busy >= _MOST_REPLAYING or self._busy_bytes >= _MOST_REPLAYING_BYTES:  # noqa: ASYNC110
                await asyncio.sleep(0.005)
            self._busy, self._busy_bytes = self._busy + 1, self._busy_bytes + len(received.data)
            self._tasks.create_task(self._republish(received, topic))
            return None

        complete = await self._read(start)
        return Result(self.removed, complete)

    async def _republish(self, received: Received, topic: str) -> None:
        """The letter is removed only once the Trigger's queue has the event."""
        size, message = len(received.data), messages.as_replayed(received, time.time())
        try:
            await self._queues.publish(topic, message, self._limits.memory.namespace)
        except PubSubError as error:
            self._error = f"after {self.removed:,} events: {error}"
            received.redeliver()
        else:
            received.ack()
            self.removed += 1
        self._busy, self._busy_bytes = self._busy - 1, self._busy_bytes - size

    async def _read(self, act: Callable[[Received, Event, Failure], Awaitable[None]]) -> bool:
        """Calls `act` for each selected letter. Returns whether the queue was read to its end."""

        async def take(received: Received) -> None:
            # Letters that come after our start are left alone: a replayed event may fail again at once.
            if self._ending or received.published > self._began:
                return self._keep(received)
            event, failure = _open(received)
            if self._selects(received, event, failure):
                self.matched += 1
                await act(received, event, failure)
            else:
                self._keep(received)
            self._last_letter = time.monotonic()
            return await asyncio.sleep(0) if len(self._held) % 16 == 0 else None

        flow = Flow(
            self._limits.memory, window_messages=0, window_bytes=0, max_held=self._limits.most_letters
        )
        receiver = self._queues.receiver(self._subscription, take, flow)
        began, complete = time.monotonic(), False
        async with self._tasks:
            self._tasks.create_task(receiver.run())
            while not self._error and not complete and not self._ending:
                await asyncio.sleep(0.05)
                now = time.monotonic()
                self._error = self._error or receiver.error
                full = len(self._held) >= flow.max_held or (not flow.memory.has_room and not self._busy)
                self._ending |= full or now - began > self._limits.seconds
                quiet = now - max(self._last_letter, receiver.listening_since or now)
                quiet_enough = quiet > (_QUIET_SECONDS if self._last_letter else _FIRST_SECONDS)
                complete = quiet_enough and not self._busy and not self._ending
            self._ending = True
            receiver.stop()
            while self._held:
                self._held.pop().redeliver()
        if self._error and receiver.missing:
            raise Unreadable("the Broker keeps no dead letters, or its queues are in another project")
        if self._error:
            raise Unreadable(self._error)
        return complete

    def end_early(self) -> None:
        """The call then returns soon, with what it has done so far."""
        self._ending = True

    def _keep(self, received: Received) -> None:
        if self._ending:
            return received.redeliver()
        received.forget_content()
        return self._held.append(received)

    def _selects(self, received: Received, event: Event, failure: Failure) -> bool:
        wanted, age = self._selection, self._began - received.published
        return (
            self._trigger in (None, failure.target)
            and wanted.key in ("", received.id)
            and all(
                getattr(wanted, name) in ("", event.attributes.get(name)) for name in ("id", "type", "source")
            )
            and age >= wanted.older_than
            and (not wanted.newer_than or age <= wanted.newer_than)
        )


def _open(received: Received) -> tuple[Event, Failure]:
    failure = messages.cause_in(received.attributes) or Failure("", 0, "something else published it here")
    try:
        return messages.decode(received.data, received.attributes), failure
    except InvalidEvent:
        return Event({}, received.data), failure


def _describe(received: Received, event: Event, failure: Failure, content: bool) -> DeadLetter:
    return DeadLetter(
        key=received.id,
        trigger=failure.target,
        id=event.attributes.get("id", ""),
        source=event.attributes.get("source", ""),
        type=event.attributes.get("type", ""),
        time=clock.timestamp(datetime.fromtimestamp(received.published, UTC)),
        attempts=messages.attempts_in(received).made,
        status=failure.status,
        error=failure.error,
        size=len(event.data),
        content=Content(event.attributes, event.data, messages.answer_in(received.attributes))
        if content
        else None,
    )
