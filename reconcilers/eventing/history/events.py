"""The events in a Broker's topic as a reader sees them, and which of them a Trigger and a user's selectors pass."""

import asyncio
import time
from datetime import UTC, datetime

from reconcilers.api import Value
from reconcilers.eventing.deadletters.letters import content_of, is_requeued
from reconcilers.eventing.filters.cesql import Meter, OverBudget
from reconcilers.eventing.filters.matching import AS_SENT, Matcher
from reconcilers.eventing.queues.browser import Message, published
from reconcilers.eventing.queues.notes import AS_SENT_PIECES, texts_in
from reconcilers.eventing.targets.model import Target

_WORK_SECONDS = 0.005


class PassingEvent(Value, frozen=True):
    # When the Broker took it, in RFC 3339.
    time: str
    attributes: dict[str, str]
    # Of the data, in bytes. `data` may be cut.
    size: int
    data: bytes


def passing(message: Message, max_bytes: int | None = None) -> PassingEvent:
    content = content_of(message)
    return PassingEvent(
        rfc3339(published(message)), content.attributes, len(content.data), content.data[:max_bytes]
    )


def rfc3339(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def filtered_attributes(message: Message) -> dict[str, str]:
    """What a filter sees: each attribute, and the text of its header where that was percent-encoded."""
    as_sent = {AS_SENT + name: text for name, text in texts_in(AS_SENT_PIECES, message.attributes).items()}
    return content_of(message, with_data=False).attributes | as_sent


class Sieve:
    """A Trigger's filters, run so that they take at most half of the event loop. With no Trigger, all events pass."""

    def __init__(self, target: Target | None) -> None:
        self._matcher = Matcher(target) if target else None
        self._worked = 0.0

    async def passes(self, message: Message) -> bool | None:
        """None if the filters cannot tell within their budget."""
        return not is_requeued(message) and await self.matches(filtered_attributes(message))

    async def matches(self, attributes: dict[str, str]) -> bool | None:
        if self._worked > _WORK_SECONDS:
            await asyncio.sleep(self._worked)
            self._worked = 0
        began = time.monotonic()
        try:
            return self._matcher is None or self._matcher.matches(attributes, Meter())
        except OverBudget:
            return None
        finally:
            self._worked += time.monotonic() - began
