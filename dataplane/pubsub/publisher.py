"""Publishes in batches that grow with the load. A lone message goes at once, and a busy topic gathers a batch."""

import asyncio
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from dataplane.limits.budget import MIB, Budget, Share
from dataplane.pubsub.queues import Message
from reconcilers.cloud.errors import PubSubError, pubsub_error
from reconcilers.cloud.pubsub import PubSub, message_type
from reconcilers.eventing.queues.specs import PREFIXES

_MOST_MESSAGES = 1000
_CALLS_A_TOPIC = 4
# A call costs as much CPU as several events do. So while a topic is busy and more keeps coming, a batch waits.
_GATHER_STEP_SECONDS, _GATHER_STEPS, _GATHERED_ENOUGH = 0.003, 6, 100
_CALL_SECONDS = 60
# The pauses between them add up to about 5 s.
_TRIES = 8
# A request is a copy of its messages. An event that fails for 100 Triggers is copied 100 times, a few at a time.
_REQUEST_BYTES = 48 * MIB
# Brokers' queues have a budget apart, so that senders do not wait behind their namespace's retries.
_BROKER_REQUEST_BYTES = 32 * MIB
# A batch has room for this much, or for one larger message. So at most 40 calls are out, of the 100 that Google
# allows on a connection.
_BATCH_BYTES = 2 * MIB

_Entry = tuple[Message, "asyncio.Future[None]"]


@dataclass
class _Outbox:
    topic: str
    share: Share
    waiting: deque[_Entry] = field(default_factory=deque)
    senders: int = 0
    gathering: bool = False


class Publisher:
    """What waits here is not copied yet, and its callers' budgets bound it."""

    def __init__(self, pubsub: PubSub, tasks: asyncio.TaskGroup) -> None:
        # The size of the requests that are out.
        self.request_bytes = 0
        self._to_brokers, self._to_others = Budget(_BROKER_REQUEST_BYTES), Budget(_REQUEST_BYTES)
        self._senders: set[asyncio.Task[None]] = set()
        self._pubsub = pubsub
        self._tasks = tasks
        self._outboxes: dict[tuple[str, str], _Outbox] = {}

    def publish(self, topic: str, message: Message, namespace: str) -> "asyncio.Future[None]":
        if (outbox := self._outboxes.get(key := (namespace, topic))) is None:
            budget = self._to_brokers if topic.startswith(PREFIXES["brokers"]) else self._to_others
            outbox = self._outboxes[key] = _Outbox(topic, budget.share(namespace, key))
        stored: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        outbox.waiting.append((message, stored))
        if not outbox.gathering and outbox.senders < _CALLS_A_TOPIC:
            outbox.senders += 1
            outbox.gathering = True
            self._senders.add(sender := self._tasks.create_task(self._drain(outbox)))
            sender.add_done_callback(self._senders.discard)
        return stored

    def abandon(self) -> None:
        """Ends the calls that are out. For a shutdown, once nobody waits for them."""
        for sender in self._senders:
            sender.cancel()

    async def _drain(self, outbox: _Outbox) -> None:
        busy = outbox.senders > 1
        while outbox.waiting:
            if busy or len(outbox.waiting) > 1:
                await _gather(outbox.waiting)
            room = max(outbox.waiting[0][0].size, _BATCH_BYTES)
            await outbox.share.wait_and_take(room)
            outbox.gathering = False
            try:
                await self._send_batch(outbox, room)
            finally:
                outbox.share.give_back(room)
            if outbox.gathering:  # another sender has the next batch
                break
            outbox.gathering = busy = bool(outbox.waiting)
        outbox.senders -= 1
        if not outbox.senders:
            del self._outboxes[outbox.share.namespace, outbox.topic]

    async def _send_batch(self, outbox: _Outbox, room: int) -> None:
        (batch, size), failure = _take_batch(outbox.waiting, room), None
        self.request_bytes += size
        try:
            await self._pubsub.call(
                "Publish", self._request(outbox.topic, batch), timeout=_CALL_SECONDS, tries=_TRIES
            )
        except PubSubError as error:
            failure = error.code, error.detail
        finally:
            self.request_bytes -= size
        for _, stored in batch:
            if stored.done():
                continue
            if failure:
                # One each: a shared exception would gather every waiter's frames, and their events with them.
                stored.set_exception(pubsub_error(*failure))
            else:
                stored.set_result(None)

    def _request(self, topic: str, batch: list[_Entry]) -> Any:
        request = message_type("PublishRequest")(topic=self._pubsub.topic(topic))
        add = request.messages.add
        for message, _ in batch:
            attributes = add(data=message.data).attributes
            for key, value in message.attributes.items():  # twice as fast as passing the dictionary
                attributes[key] = value
        return request


async def _gather(waiting: deque[_Entry]) -> None:
    before = 0
    for _ in range(_GATHER_STEPS):
        if not before < len(waiting) < _GATHERED_ENOUGH:
            return
        before = len(waiting)
        await asyncio.sleep(_GATHER_STEP_SECONDS)


def _take_batch(waiting: deque[_Entry], room: int) -> tuple[list[_Entry], int]:
    batch: list[_Entry] = []
    size = 0
    while waiting and len(batch) < _MOST_MESSAGES and size + waiting[0][0].size <= room:
        batch.append(waiting.popleft())
        size += batch[-1][0].size
    return batch, size
