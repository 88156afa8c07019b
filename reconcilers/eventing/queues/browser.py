"""Looks into a queue, and takes chosen messages out of it. The manager and `pilothouse events` both use this.

Silence does not mean that a queue is empty. But a new snapshot expires seven days after the publication of the
subscription's oldest unacknowledged message, so making one tells that time. A reader seeks a subscription of its
own to a snapshot, acknowledges what it reads there, and has seen all once nothing older than its start is left.
"""

import asyncio
import math
import secrets
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from cachetools import LRUCache

from reconcilers.cloud.errors import PubSubError
from reconcilers.cloud.pubsub import message_type
from reconcilers.eventing.queues.admin import LOST_TOPIC, PubSubAdmin, Subscription
from reconcilers.eventing.queues.notes import Outgoing
from reconcilers.eventing.queues.specs import ALIVE_UNTIL, CURSOR_PREFIX, DAY, namespace_in

SNAPSHOT_SECONDS = 7 * DAY
# A reader that has been silent this long is taken to be dead, and the manager deletes its subscription.
CURSOR_SECONDS = 120
_BATCH = 1000
_MAX_PUBLISH_BYTES = 9_000_000
# Google says that a seek has taken full effect after a minute.
_SEEK_SECONDS = 60
# How far our clock may be from Pub/Sub's.
_SKEW_SECONDS = 20
_NO_CURSOR = {
    "FAILED_PRECONDITION": "the queue holds messages that are seven days old, or has lost its topic",
    "PERMISSION_DENIED": "a reader needs the permissions of roles/pubsub.editor for a subscription of its own",
    "RESOURCE_EXHAUSTED": "the project has no room for a subscription of the reader's own",
}

# A raw PubsubMessage.
Message = Any


@dataclass(frozen=True)
class Limits:
    """Past any of these, the work ends and is reported as not complete."""

    seconds: float = math.inf
    messages: int = 500_000
    # How long to wait for a message that is known to be in the queue. Someone else may hold it.
    patience: float = 75
    # How much silence ends a reading when nothing says where the queue ends.
    quiet: float = 4


class Reading(NamedTuple):
    # Unix seconds. A whole reading has shown all that the queue held from before then.
    as_of: float
    # Why it may not be whole, or empty.
    doubt: str


def moved(message: Message, topic: str) -> Outgoing:
    return Outgoing(topic, message.data, dict(message.attributes), message.ordering_key)


def published(message: Message) -> float:
    return float(message.publish_time.seconds + message.publish_time.nanos / 1e9)


def _in_requests(messages: list[Message]) -> list[list[Message]]:
    batches: list[list[Message]] = []
    size = math.inf
    for message in messages:
        if (size := size + message.ByteSize()) > _MAX_PUBLISH_BYTES:
            batches.append([])
            size = message.ByteSize()
        batches[-1].append(message)
    return batches


class QueueBrowser:
    """Each method raises PubSubError. Use an instance for one piece of work, as its time limit runs from the start."""

    def __init__(self, admin: PubSubAdmin, id: str, limits: Limits) -> None:
        self.id = id
        # The IDs of the messages that Pub/Sub has confirmed as taken out.
        self.removed: set[str] = set()
        self._admin = admin
        self._limits = limits
        self._deadline = time.monotonic() + limits.seconds

    @property
    def ended(self) -> bool:
        return time.monotonic() >= self._deadline

    def end_early(self) -> None:
        """The running call then returns soon, with what it has done so far."""
        self._deadline = 0

    async def oldest(self, id: str = "") -> float:
        """When the oldest message was published: the present if there is none, and -inf if Pub/Sub will not say."""
        try:
            async with self._snapshot(id or self.id) as (_, oldest):
                return oldest
        except PubSubError as error:
            if error.code != "FAILED_PRECONDITION":
                raise
            return -math.inf

    async def is_empty(self) -> bool:
        """True only if that is known. The time of a message stands still, while the present moves on."""
        if (before := await self.oldest()) < time.time() - _SKEW_SECONDS:
            return False
        await asyncio.sleep(1.1)
        return await self.oldest() >= before + 1

    async def read(self, visit: Callable[[Message, float], None]) -> Reading:
        """Calls `visit` once for each message, with the reading's `as_of`. Nothing is removed."""

        async def note(message: Message) -> None:
            visit(message, as_of)

        began = False
        try:
            if (topic := (await self._admin.get_subscription(self.id)).topic) == LOST_TOPIC:
                raise PubSubError("FAILED_PRECONDITION", "the topic is gone")
            async with self._cursor(topic) as cursor:
                as_of = await self.oldest(cursor)
                async with self._snapshot(self.id) as (snapshot, oldest):
                    if oldest >= as_of:
                        return Reading(as_of, "")
                    await self._admin.request("Seek", cursor, subscription=cursor, snapshot=snapshot)
                    began = True
                    whole = await self._read_cursor(cursor, as_of, oldest + 1, note)
                    return Reading(as_of, "" if whole else "the reading was ended before it had seen all")
        except PubSubError as error:
            if began or error.code not in _NO_CURSOR:
                raise
            doubt = _NO_CURSOR[error.code]

        async def look(batch: Sequence[Message]) -> Sequence[Message]:
            for each in batch:
                if published(each) < as_of:
                    visit(each, as_of)
            return ()

        as_of = time.time()
        await self.take(look, patience=self._limits.quiet)
        return Reading(as_of, doubt)

    async def read_history(
        self, since: float, before: float, visit: Callable[[Message], Awaitable[None]]
    ) -> bool:
        """Calls `visit` once for each message of those times that the queue's topic retains. True if that was all."""
        async with self._cursor(self.id) as cursor:
            sought = await self.oldest(cursor)
            moment = {"seconds": int(since), "nanos": int(since % 1 * 1e6) * 1000}
            await self._admin.request("Seek", cursor, subscription=cursor, time=moment)
            return await self._read_cursor(cursor, before, sought, visit)

    async def follow(self) -> AsyncGenerator[list[Message]]:
        """What is published to the queue's topic, each message once, in batches. The first, empty, marks the start."""
        seen: LRUCache[str, bool] = LRUCache(20 * _BATCH)
        async with self._cursor(self.id) as cursor:
            yield []
            while True:
                batch = await self._pull(cursor)
                await self._acknowledge(cursor, batch)
                fresh = {
                    each.message.message_id: each.message
                    for each in batch
                    if each.message.message_id not in seen
                }
                seen.update(dict.fromkeys(fresh, True))
                yield sorted(fresh.values(), key=published)

    async def take(
        self,
        choose: Callable[[Sequence[Message]], Awaitable[Sequence[Message]]],
        done: Callable[[], Awaitable[bool]] | None = None,
        patience: float | None = None,
    ) -> bool:
        """Removes the messages that `choose` returns, until `done` says so, or nothing new has come for a while.

        Each message is offered once. The others are held meanwhile, so that the queue shows what lies behind them.
        """
        seen: set[str] = set()
        chosen: set[str] = set()
        held: list[str] = []
        began = time.time()
        patience, news = patience or self._limits.patience, time.monotonic()
        try:
            while not self.ended and time.monotonic() - news < patience and len(seen) < self._limits.messages:
                batch = await self._pull(self.id)
                fresh = {each.message.message_id: each.message for each in batch}
                fresh = {id: message for id, message in fresh.items() if id not in seen}
                seen.update(fresh)
                ack_ids = [each.ack_id for each in batch]
                held += ack_ids
                await self._set_deadline(ack_ids, 60)
                if fresh:
                    chosen.update(each.message_id for each in await choose(list(fresh.values())))
                # What is published meanwhile would keep us here for ever.
                if any(published(each) < began for each in fresh.values()):
                    news = time.monotonic()
                going = [each for each in batch if each.message.message_id in chosen]
                if await self._acknowledge(self.id, going):
                    self.removed.update(each.message.message_id for each in going)
                    held[len(held) - len(batch) :] = set(ack_ids) - {each.ack_id for each in going}
                if done and (going or not batch) and await done():
                    return True
                if done and not batch:
                    # Someone else may be after these, and hold what we are after.
                    await self._give_back(held)
            return False
        finally:
            await self._give_back(held)

    async def publish(self, messages: Iterable[Outgoing]) -> None:
        """At most a thousand for one topic. Those of one ordering key keep their order."""
        # A request has one topic and one ordering key.
        groups: defaultdict[tuple[str, str], list[Message]] = defaultdict(list)
        for each in messages:
            groups[each.topic, each.ordering_key].append(
                message_type("PubsubMessage")(
                    data=each.data, attributes=each.attributes, ordering_key=each.ordering_key
                )
            )
        for (topic, _), group in groups.items():
            for batch in _in_requests(group):
                await self._call("Publish", topic=self._admin.pubsub.topic(topic), messages=batch)

    async def _read_cursor(
        self, cursor: str, before: float, sought: float, visit: Callable[[Message], Awaitable[None]]
    ) -> bool:
        """A cursor that a seek has not reached yet looks empty. A message from before `sought` shows that it has."""
        seen: set[str] = set()
        began, news = time.time(), time.monotonic()
        first, asked = math.inf, -math.inf
        while not self.ended and time.monotonic() - news < self._limits.patience:
            batch = await self._pull(cursor)
            # At once, as `visit` may outlast the deadline. Nothing is lost if we die: the cursor is ours alone.
            await self._acknowledge(cursor, batch)
            for message in (each.message for each in batch):
                first = min(first, published(message))
                if message.message_id not in seen and published(message) < before:
                    seen.add(message.message_id)
                    await visit(message)
            if len(seen) > self._limits.messages:
                break
            now = time.monotonic()
            news = now if batch else news
            reached = first < sought or time.time() - began > _SEEK_SECONDS
            if reached and (not batch or now - asked > (0.5 if len(batch) < _BATCH else 5)):
                asked = now
                if await self.oldest(cursor) >= before:
                    return True
        return False

    @asynccontextmanager
    async def _cursor(self, topic: str) -> AsyncIterator[str]:
        """A subscription of our own. If we are killed the manager deletes it, or else Pub/Sub does in a week."""
        id = self._beside("subscriptions")

        def alive() -> Subscription:
            labels = {ALIVE_UNTIL: str(int(time.time()) + CURSOR_SECONDS)}
            return Subscription(id, labels, topic, retention=7 * DAY, ttl=7 * DAY)

        async def stay_alive() -> None:
            while True:
                await asyncio.sleep(CURSOR_SECONDS / 4)
                with suppress(PubSubError):
                    await self._admin.update_subscription(alive(), ["labels"])

        staying = asyncio.create_task(stay_alive())
        try:
            await self._admin.create_subscription(alive())
            yield id
        finally:
            staying.cancel()
            with suppress(PubSubError):
                await self._admin.delete_subscription(id)

    @asynccontextmanager
    async def _snapshot(self, id: str) -> AsyncIterator[tuple[str, float]]:
        name, subscription = self._beside("snapshots"), self._admin.pubsub.subscription(id)
        made = await self._admin.request("CreateSnapshot", id, name=name, subscription=subscription)
        try:
            yield name, made.expire_time.ToMicroseconds() / 1e6 - SNAPSHOT_SECONDS
        finally:
            with suppress(PubSubError):
                await self._admin.request("DeleteSnapshot", id, snapshot=name)

    def _beside(self, collection: str) -> str:
        """A new name in the queue's project."""
        project = self._admin.pubsub.subscription(self.id).partition("/subscriptions/")[0]
        id = f"{CURSOR_PREFIX}_{namespace_in(self.id)}_reader_{secrets.token_hex(8)}"
        return f"{project}/{collection}/{id}"

    async def _pull(self, id: str) -> Sequence[Any]:
        fields = {"subscription": self._admin.pubsub.subscription(id), "max_messages": _BATCH}
        try:
            return list((await self._call("Pull", seconds=5, **fields)).received_messages)
        except PubSubError as error:
            # The service holds a pull for as long as it has nothing to give.
            if error.code != "DEADLINE_EXCEEDED":
                raise
            return []

    async def _acknowledge(self, id: str, batch: Sequence[Any]) -> bool:
        """False if a lease had run out, so that it is not known which of them are gone."""
        fields: dict[str, Any] = {
            "subscription": self._admin.pubsub.subscription(id),
            "ack_ids": [each.ack_id for each in batch],
        }
        try:
            if batch:
                await self._call("Acknowledge", **fields)
        except PubSubError as error:
            if error.code != "INVALID_ARGUMENT":
                raise
            return False
        return True

    async def _set_deadline(self, ack_ids: Sequence[str], seconds: int) -> None:
        """If this fails, the messages come back a little sooner or later."""
        name = self._admin.pubsub.subscription(self.id)
        with suppress(PubSubError):
            for start in range(0, len(ack_ids), _BATCH):
                ids = ack_ids[start : start + _BATCH]
                await self._call(
                    "ModifyAckDeadline", subscription=name, ack_ids=ids, ack_deadline_seconds=seconds
                )

    async def _give_back(self, held: list[str]) -> None:
        await self._set_deadline(held, 0)
        held.clear()

    async def _call(self, method: str, seconds: float = 20, **fields: Any) -> Any:
        request = message_type(f"{method}Request")(**fields)
        return await self._admin.pubsub.call(method, request, timeout=seconds, tries=5)
