"""Publishes in batches that grow with the load. A lone message goes at once, and a busy topic gathers a batch."""

import asyncio
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Any

from dataplane.cloudevents.messages import Message
from dataplane.limits import tuning
from dataplane.limits.budget import Budget, Share
from reconcilers.cloud.errors import PubSubError, pubsub_error
from reconcilers.cloud.pubsub import PubSub, message_type
from reconcilers.eventing.queues.specs import INLET_PREFIXES

# Pub/Sub's limit on a request.
_MAX_MESSAGES = 1000

_Entry = tuple[Message, "asyncio.Future[None]"]


@dataclass
class _Outbox:
    topic: str
    # Pub/Sub takes only one in a request.
    ordering_key: str
    share: Share
    # It holds retries or dead letters, for which no sender waits.
    patient: bool
    waiting: deque[_Entry] = field(default_factory=deque)
    senders: int = 0
    gathering: bool = False


class Publisher:
    """What waits here is not copied yet, and its callers' budgets bound it."""

    def __init__(self, pubsub: PubSub, tasks: asyncio.TaskGroup, numbers: tuning.PubSub) -> None:
        self._numbers = numbers
        # The size of the requests that are out.
        self.request_bytes = 0
        self._to_inlets, self._to_others = Budget(numbers.inlet_request_bytes), Budget(numbers.request_bytes)
        self._senders: set[asyncio.Task[None]] = set()
        # By namespace: its patient outboxes.
        self._crowds: Counter[str] = Counter()
        self._pubsub = pubsub
        self._tasks = tasks
        self._outboxes: dict[tuple[str, str, str], _Outbox] = {}

    def publish(self, topic: str, message: Message, namespace: str) -> "asyncio.Future[None]":
        if (outbox := self._outboxes.get(key := (namespace, topic, message.ordering_key))) is None:
            to_inlet = topic.startswith(INLET_PREFIXES)
            share = (self._to_inlets if to_inlet else self._to_others).share(namespace, key[:2])
            patient = not (to_inlet or message.ordering_key)
            outbox = self._outboxes[key] = _Outbox(topic, message.ordering_key, share, patient)
            self._crowds[namespace] += patient
        stored: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        outbox.waiting.append((message, stored))
        if not outbox.gathering and outbox.senders < self._numbers.calls_a_topic:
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
            if outbox.patient:
                await self._wait_in_a_crowd(outbox.share.namespace)
            if busy or len(outbox.waiting) > 1:
                await _gather(outbox.waiting, self._numbers)
            usual = self._numbers.keyed_batch_bytes if outbox.ordering_key else self._numbers.batch_bytes
            room = max(outbox.waiting[0][0].size, usual)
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
            del self._outboxes[outbox.share.namespace, outbox.topic, outbox.ordering_key]
            if outbox.patient:
                self._crowds[outbox.share.namespace] -= 1

    async def _wait_in_a_crowd(self, namespace: str) -> None:
        numbers = self._numbers
        if (crowd := self._crowds[namespace]) > numbers.crowd_of_topics:
            await asyncio.sleep(min(crowd / numbers.calls_a_second_of_a_crowd, numbers.max_crowd_seconds))

    async def _send_batch(self, outbox: _Outbox, room: int) -> None:
        (batch, size), failure = _take_batch(outbox.waiting, room), None
        self.request_bytes += size
        try:
            await self._pubsub.call(
                "Publish",
                self._request(outbox.topic, batch),
                timeout=self._numbers.publish_seconds,
                tries=self._numbers.publish_tries,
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
            attributes = add(data=message.data, ordering_key=message.ordering_key or None).attributes
            for key, value in message.attributes.items():  # twice as fast as passing the dictionary
                attributes[key] = value
        return request


async def _gather(waiting: deque[_Entry], numbers: tuning.PubSub) -> None:
    before = 0
    for _ in range(numbers.gather_steps):
        if not before < len(waiting) < numbers.gathered_enough:
            return
        before = len(waiting)
        await asyncio.sleep(numbers.gather_step_seconds)


def _take_batch(waiting: deque[_Entry], room: int) -> tuple[list[_Entry], int]:
    batch: list[_Entry] = []
    size = 0
    while waiting and len(batch) < _MAX_MESSAGES and size + waiting[0][0].size <= room:
        batch.append(waiting.popleft())
        size += batch[-1][0].size
    return batch, size
