"""Publishes in batches that grow with the load: what arrives while calls are out goes in the next one."""

import asyncio
from collections import deque
from dataclasses import dataclass, field

from dataplane.messages import MOST_BATCH_BYTES, Message
from dataplane.pubsub.connection import Connection, PublishRequest, PubSubError

_MOST_MESSAGES = 1000
_CALLS_A_TOPIC = 4
_LINGER_SECONDS = 0.002


@dataclass
class _Outbox:
    waiting: deque[tuple[Message, asyncio.Future[None]]] = field(default_factory=deque)
    senders: int = 0
    gathering: bool = False


class Publisher:
    """Its callers' budgets bound what waits here."""

    def __init__(self, connection: Connection, tasks: asyncio.TaskGroup) -> None:
        self._connection = connection
        self._tasks = tasks
        self._outboxes: dict[str, _Outbox] = {}

    def publish(self, topic: str, message: Message) -> asyncio.Future[None]:
        """Done once Pub/Sub has the message. Raises PubSubError."""
        outbox = self._outboxes.get(topic) or self._outboxes.setdefault(topic, _Outbox())
        stored: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        outbox.waiting.append((message, stored))
        if not outbox.gathering and outbox.senders < _CALLS_A_TOPIC:
            outbox.senders += 1
            outbox.gathering = True
            self._tasks.create_task(self._drain(topic, outbox))
        return stored

    async def _drain(self, topic: str, outbox: _Outbox) -> None:
        await asyncio.sleep(_LINGER_SECONDS)
        outbox.gathering = False
        while outbox.waiting:
            await self._send_batch(topic, outbox)
        outbox.senders -= 1
        if not outbox.senders:
            del self._outboxes[topic]

    async def _send_batch(self, topic: str, outbox: _Outbox) -> None:
        request = PublishRequest(topic=self._connection.topic(topic))
        futures: list[asyncio.Future[None]] = []
        room = MOST_BATCH_BYTES
        while outbox.waiting and len(futures) < _MOST_MESSAGES and outbox.waiting[0][0].size <= room:
            message, stored = outbox.waiting.popleft()
            if not stored.done():
                request.messages.add(data=message.data, attributes=message.attributes)
                futures.append(stored)
                room -= message.size
        failure = None
        try:
            if futures:
                await self._connection.call("Publisher/Publish", request)
        except PubSubError as error:
            failure = error
        for stored in futures:
            if stored.done():
                continue
            if failure:
                stored.set_exception(failure.with_traceback(None))
            else:
                stored.set_result(None)
