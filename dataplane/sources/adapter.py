"""What a kind of source is written against. It makes events, and knows nothing of retries or queues."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import msgspec

from dataplane.cloudevents.binding import EncodedEvent
from dataplane.cloudevents.event import Event
from dataplane.cloudevents.messages import Attempts
from dataplane.delivery.policy import DeliveryResult, Interrupted
from dataplane.limits.budget import Budget
from dataplane.parts import Parts
from dataplane.routing.routes import Source
from dataplane.sources.schedules import Schedules

Config = TypeVar("Config", bound=msgspec.Struct)


@dataclass(frozen=True)
class SourceContext:
    """One source, for as long as its config stays the same."""

    source: Source
    parts: Parts
    # For the messages that it holds.
    memory: Budget
    schedules: Schedules
    # Set when the adapter is to make no more events, and to return.
    stopping: asyncio.Event

    def event(self, id: str, time: str, data: bytes, **attributes: str) -> Event:
        """With the attributes that all of this source's events have."""
        return Event(
            {**attributes, **self.source.entry.attributes, "specversion": "1.0", "id": id, "time": time}, data
        )

    async def send(self, event: Event, charge: Callable[[int], None] = lambda _: None) -> bool:
        """Whether the sink has it, or it is queued or a dead letter. If not, offer it again later.

        Raises TooLarge if the sink did not take it and no queue has room for it.
        """
        parts, sink = self.parts, self.source.sink
        if turn := parts.scheduler.turn(
            sink.namespace, self.source, parts.tuning.turns.retry_cost + (len(event.data) >> 10)
        ):
            await turn
        if sink.gone or parts.dispatcher.draining:
            return False
        try:
            await parts.dispatcher.dispatch(sink, EncodedEvent(event, charge), _no_attempts(event))
        except Interrupted:
            return False
        return True

    async def give_up(self, event: Event, why: str) -> bool:
        """Makes it a dead letter without an attempt. Answers and raises as `send` does."""
        dispatcher, sink = self.parts.dispatcher, self.source.sink
        # A paused source sends nothing, and one that is not ready may not know its dead-letter sink.
        if not sink.open or dispatcher.draining:
            return False
        encoded, result = EncodedEvent(event, lambda _: None), DeliveryResult(error=why)
        try:
            if again := await dispatcher.give_up(sink, encoded, _no_attempts(event), result, self.source):
                await dispatcher.requeue(sink, again.event, again.attempts)
        except Interrupted:
            return False
        return True


def _no_attempts(event: Event) -> Attempts:
    return Attempts(int(time.time()), key=f"{event.attributes['id']}@{event.attributes['time']}")


@dataclass(frozen=True)
class Adapter(Generic[Config]):
    kind: str
    # The struct that the kind's controller stores as the source's config.
    config: type[Config]
    run: Callable[[SourceContext, Config], Coroutine[Any, Any, None]]
