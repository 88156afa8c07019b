"""Carries out the replays that are on record, a portion at a time, so that live events never wait behind many.

Pub/Sub gives a history in no order. So each round reads what is left of it, keeps the earliest events that fit in
memory, and sends those in order. The record then needs only the position of the last event that was sent.
"""

import asyncio
import hashlib
import heapq
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakValueDictionary

import structlog
from msgspec.structs import replace

from reconcilers.api import ApiError, Environment, Failed, Key, leave_event, sleep
from reconcilers.cloud.errors import Missing, PubSubError
from reconcilers.eventing.deadletters.letters import as_from_history, counted
from reconcilers.eventing.history.events import rfc3339
from reconcilers.eventing.history.replay import MARK, Position, Record, Replay, record_id
from reconcilers.eventing.queues import specs
from reconcilers.eventing.queues.admin import Subscription
from reconcilers.eventing.queues.browser import Limits, Message, QueueBrowser
from reconcilers.eventing.queues.notes import Outgoing
from reconcilers.eventing.queues.provisioner import provisioner
from reconcilers.eventing.routing import routing
from reconcilers.eventing.targets.model import Target
from reconcilers.eventing.types import Trigger

log = structlog.get_logger()

_ROUND_BYTES = 16 << 20
_PORTION = 500
_AT_ONCE = 3
# How long a portion may take to leave the queue before the next follows, or a waiting replay gives up its turn.
_PATIENCE_SECONDS = 30
# How long a finished replay stays on record, for whoever follows it.
_DONE_SECONDS = 600
_LIMITS = Limits(messages=2_000_000)


class _Event(NamedTuple):
    position: Position
    data: bytes
    attributes: dict[str, str]

    def __lt__(self, other: tuple[object, ...]) -> bool:
        """Reversed, so that a heap gives up the latest."""
        return self.position > other[0]  # type: ignore[operator]

    @property
    def weight(self) -> int:
        return len(self.data) + 500 + 150 * len(self.attributes)


class Runner:
    def __init__(self, env: Environment) -> None:
        self.look_now = asyncio.Event()
        self._env = env
        self._provision = env.use(provisioner)
        self._admin = self._provision.admin
        self._config = env.use(routing).writer
        self._running: set[str] = set()
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._by_namespace: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def run(self, seconds: float) -> None:
        namespaces = self._env.cache.namespaces
        async with asyncio.TaskGroup() as tasks:
            while True:
                await sleep(seconds, self.look_now)
                self.look_now.clear()
                for each in self._provision.index if self._env.management_state == "Managed" else ():
                    if each.id.startswith(specs.REPLAY_PREFIX) and each.id not in self._running:
                        watched = not namespaces or specs.namespace_in(each.id) in namespaces
                        if watched and each.cluster == self._admin.cluster:
                            self._running.add(each.id)
                            tasks.create_task(self._see_through(each.id))

    async def _see_through(self, id: str) -> None:
        own = self._by_namespace.setdefault(specs.namespace_in(id), asyncio.Lock())
        try:
            more = True
            while more:
                async with own, self._turns:
                    more = await self._round(id)
        except (PubSubError, Failed, KeyError, ValueError) as error:
            log.warning("a replay of history is held up", replay=id, error=str(error))
        finally:
            self._running.discard(id)

    async def _round(self, id: str) -> bool:
        """True if another round is due at once."""
        if (stored := await self._provision.get_subscription(id)) is None:
            return False
        record, target = Record.from_labels(stored.labels), self._target(stored)
        if target is None or 0 < record.ended / 1e6 < time.time() - _DONE_SECONDS:
            await self._provision.delete(id)
        if target is None or record.ended or not _takes_events(target):
            return False
        events, left = await self._earliest(stored, record, target)
        record = record._replace(total=record.sent + left)
        with suppress(Missing):
            while events and (target := self._target(stored)) and _takes_events(target):
                if not await self._is_on_record(id, record):
                    return False
                size = max(min(int(2 * target.max_per_second or _PORTION), _PORTION), 1)
                portion, events = events[:size], events[size:]
                queues = await self._send(target, portion)
                record = record._replace(after=portion[-1].position, sent=record.sent + len(portion))
                await self._save(stored, record)
                if record.sent != record.total and not await self._wait_for(queues, target, record):
                    return True
            if record.sent == record.total and target:
                self._provision.refill(target.retry_queue.topic)
                await self._save(stored, record._replace(ended=int(time.time() * 1e6)))
                await self._say_done(target, record)
            return record.sent != record.total and not events
        return False

    async def _earliest(
        self, stored: Subscription, record: Record, target: Target
    ) -> tuple[list[_Event], int]:
        """The next events in order, and how many are left in all."""
        heap: list[_Event] = []
        weight = left = 0
        # Once an event has had to go, no later one may stay: the round would leave a gap.
        limit: Position | None = None
        mark = {f"ce-{MARK}": rfc3339(record.started / 1e6)}

        async def keep(message: Message, matches: bool) -> None:
            nonlocal weight, left, limit
            left += 1
            if limit is None or Position.of(message) < limit:
                event = _Event(Position.of(message), message.data, as_from_history(message, mark, matches))
                heapq.heappush(heap, event)
                weight += event.weight
            while weight > _ROUND_BYTES and len(heap) > 1:
                latest = heapq.heappop(heap)
                weight, limit = weight - latest.weight, latest.position

        if not await Replay(self._admin, stored.topic, target).scan(record, _LIMITS, keep):
            raise ValueError(
                f"the history could not be read to its end; it may hold over {_LIMITS.messages:,} events"
            )
        return sorted(heap, key=lambda each: each.position), left

    async def _send(self, target: Target, portion: Sequence[_Event]) -> set[str]:
        """Returns the queues that it wrote to."""
        messages = [_outgoing(target, event) for event in portion]
        await QueueBrowser(self._admin, target.retry_queue.topic, _LIMITS).publish(messages)
        self._announce(target)
        return {each.topic for each in messages}

    async def _wait_for(self, queues: set[str], target: Target, record: Record) -> bool:
        """Until the portion has left the queues. False if the next must not follow: it would use up a rate limit."""
        sent, began, limited = time.time(), time.monotonic(), bool(target.max_per_second)
        for queue in queues:
            await asyncio.sleep(1 if limited else 0.1)
            while await QueueBrowser(self._admin, queue, _LIMITS).oldest() < sent:
                if (waited := time.monotonic() - began) > _PATIENCE_SECONDS * (20 if limited else 1):
                    return not limited
                if waited > 5 and not await self._is_on_record(record_id(target.retry_queue.topic), record):
                    return False
                self._announce(target)
                await asyncio.sleep(min(0.3 + waited / 4, 5))
        return True

    def _announce(self, target: Target) -> None:
        """Each time rewrites the targets-config, and a replica goes on reading a queue for a while anyway."""
        if time.time() - self._provision.refilled_at(target.retry_queue.topic) / 1000 > 10:
            self._provision.refill(target.retry_queue.topic)

    async def _is_on_record(self, id: str, record: Record) -> bool:
        """False if it has been cancelled, even if another has been started since."""
        return (await self._admin.get_subscription(id)).labels.get("started") == str(record.started)

    async def _save(self, stored: Subscription, record: Record) -> None:
        if not await self._is_on_record(stored.id, record):
            raise Missing("NOT_FOUND", "the replay was cancelled")
        await self._admin.update_subscription(
            replace(stored, labels=stored.labels | record.labels()), ["labels"]
        )

    async def _say_done(self, target: Target, record: Record) -> None:
        log.info("replayed history", namespace=target.namespace, trigger=target.name, count=record.sent)
        with suppress(ApiError):
            if trigger := await self._env.client.get(Trigger, Key(target.namespace, target.name)):
                message = f"Queued {counted(record.sent, 'event')} from the Broker's history"
                await leave_event(self._env.client, trigger, "HistoryReplayed", message, "pilothouse")

    def _target(self, stored: Subscription) -> Target | None:
        namespace, name = specs.namespace_in(stored.id), specs.name_in(stored.id)
        # A long name is cut in an ID.
        brokers = (
            key
            for key in self._config.broker_keys()
            if key.startswith(f"{namespace}/{specs.name_in(stored.topic)}")
        )
        targets = (
            self._config.target(key, each)
            for key in brokers
            for each in self._config.target_names(key)
            if each.startswith(name)
        )
        return next(
            (each for each in targets if each and record_id(each.retry_queue.topic) == stored.id), None
        )


def _takes_events(target: Target) -> bool:
    return target.ready and not target.paused


def _outgoing(target: Target, event: _Event) -> Outgoing:
    """With an ordering key of the replay's own, so that no live event of that key waits for it."""
    if target.in_order and (key := event.attributes.get("ce-partitionkey")):
        own_key = f"replay:{hashlib.sha256(key.encode()).hexdigest()}"
        return Outgoing(target.order_queue.topic, event.data, event.attributes, own_key)
    return Outgoing(target.retry_queue.topic, event.data, event.attributes)
