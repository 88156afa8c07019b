"""The messages that we hold of one subscription. Tells Pub/Sub, in batches, that we have them and how they ended.

It says so in calls of their own. The stream could carry it, but Google's clients gave that up: what is written to a
stream that has broken is lost without a word.
"""

import asyncio
import time
from collections import defaultdict
from itertools import takewhile
from typing import Any

import structlog

from dataplane.limits import tuning
from dataplane.pubsub.queues import ACK_DEADLINE_SECONDS, Flow
from reconcilers.cloud.errors import Missing, PubSubError
from reconcilers.cloud.pubsub import PubSub, message_type
from reconcilers.runtime.process.clock import sleep

log = structlog.get_logger()

# A request may have 512 KiB, and the service's ack IDs have about 200 bytes.
_IDS_A_CALL = 1000


class HeldMessage:
    """Implements `Received`."""

    __slots__ = (
        "_acks",
        "ack_id",
        "arrived",
        "attributes",
        "data",
        "expires",
        "id",
        "ordering_key",
        "published",
        "repeated",
        "size",
        "weight",
    )

    def __init__(self, acks: "Acks", received: Any, now: float) -> None:
        self._acks = acks
        message = received.message
        published, attributes = message.publish_time, message.attributes
        self.ack_id: str = received.ack_id
        self.id: str = message.message_id
        self.ordering_key: str = message.ordering_key
        # Copies, or one slow message would keep its whole batch in memory.
        self.data: bytes = message.data
        self.attributes: dict[str, str] = {key: attributes[key] for key in attributes}
        self.published: float = published.seconds + published.nanos / 1e9
        self.arrived = now
        # When it last came again while we held it.
        self.repeated = 0.0
        self.expires = now + ACK_DEADLINE_SECONDS
        # What it takes of the stream's window, and of our memory.
        self.size = len(self.data) + len("".join(self.attributes.values()))
        self.weight = self.size + acks.numbers.overhead_bytes

    def ack(self) -> None:
        self._acks.release(self, None)

    def redeliver(self, after: int = 0) -> None:
        self._acks.release(self, min(after, 600))

    def absorb(self, again: Any) -> None:
        self.ack_id, self.expires, self.repeated = again.ack_id, again.expires, again.arrived
        self._acks.forget(again)
        self._acks.send_soon(self.ack_id, ACK_DEADLINE_SECONDS)

    def charge(self, size: int) -> None:
        self.weight += size
        self._acks.memory.take(size)

    def forget_content(self) -> None:
        self.data, self.attributes = b"", {}
        self.weight, before = self._acks.numbers.bare_bytes, self.weight
        self._acks.memory.give_back(before - self.weight)


class Acks:
    def __init__(
        self,
        pubsub: PubSub,
        subscription: str,
        flow: Flow,
        tasks: asyncio.TaskGroup,
        numbers: tuning.PubSub,
        flushing: set["Acks"],
    ) -> None:
        """`flushing` is shared by all subscriptions, and holds those that have had something to say of late."""
        self.numbers = numbers
        self.held: set[HeldMessage] = set()
        self.memory = flow.memory
        # Messages of the open stream that we gave back with a delay. They go on counting against its window.
        self.put_off = self.put_off_bytes = 0
        self.stream_opened = 0.0
        self._pubsub = pubsub
        self._subscription = subscription
        self._tasks = tasks
        # The new deadline of each ack ID, or None to acknowledge it. A later word replaces an earlier one.
        self._unsent: dict[str, int | None] = {}
        # What is in `_unsent` still takes that much of the stream's window.
        self._unsent_bytes = 0
        self._flow = flow
        self._flushing = flushing
        self._urgent = asyncio.Event()
        self._stream_open = self._closed = False
        # The held messages that have had no receipt, oldest first.
        self._new: dict[HeldMessage, None] = {}
        self._receipts_due = False
        self._released = asyncio.Event()

    async def wait_until_fewer_than(self, count: int) -> None:
        while len(self.held) >= count:
            self._released.clear()
            await self._released.wait()

    def start_stream(self) -> None:
        self.stream_opened, self.put_off, self.put_off_bytes = time.monotonic(), 0, 0
        self._stream_open = True

    def end_stream(self) -> None:
        """Pub/Sub may now deliver again whatever it has not heard about, so nothing waits for company."""
        self._stream_open = False
        self._urgent.set()

    def close(self) -> None:
        """Nothing more is sent. Messages are still held only if a shutdown ran out of time."""
        self._closed = True

    def hold(self, received: Any, now: float) -> HeldMessage:
        message = HeldMessage(self, received, now)
        self.held.add(message)
        self.memory.take(message.weight)
        if not self._receipts_due:
            self._receipts_due = True
            asyncio.get_running_loop().call_later(self.numbers.receipt_seconds, self._send_receipts)
        self._new[message] = None
        return message

    def _send_receipts(self) -> None:
        """Without one, the service would keep the message from others for ten minutes if we died.

        Most messages are acknowledged before their receipt is due, and need none.
        """
        now, wait = time.monotonic(), self.numbers.receipt_seconds
        for message in list(takewhile(lambda each: now - each.arrived > wait * 0.75, self._new)):
            del self._new[message]
            self.send_soon(message.ack_id, ACK_DEADLINE_SECONDS)
        self._receipts_due = bool(self._new)
        if oldest := next(iter(self._new), None):
            asyncio.get_running_loop().call_later(oldest.arrived + wait - now, self._send_receipts)

    def forget(self, message: HeldMessage) -> None:
        self.held.remove(message)
        self._new.pop(message, None)
        self._released.set()
        self.memory.give_back(message.weight)

    def release(self, message: HeldMessage, deadline: int | None) -> None:
        self.forget(message)
        self.send_soon(message.ack_id, deadline)
        self._unsent_bytes += message.size
        # Pub/Sub holds back a key's next messages until it hears of this one, and all once the window is full.
        flow, part = self._flow, self.numbers.unsent_part_of_window
        if (
            message.ordering_key
            or len(self._unsent) > flow.window_messages * part
            or self._unsent_bytes > flow.window_bytes * part
        ):
            self._urgent.set()
        if deadline and message.arrived > self.stream_opened:
            self.put_off += 1
            self.put_off_bytes += message.size

    def extend_deadlines(self) -> None:
        now = time.monotonic()
        for message in self.held:
            if message.expires - now < ACK_DEADLINE_SECONDS * 0.6:
                message.expires = now + ACK_DEADLINE_SECONDS
                self.send_soon(message.ack_id, ACK_DEADLINE_SECONDS)

    def send_soon(self, ack_id: str, deadline: int | None) -> None:
        self._unsent[ack_id] = deadline
        if deadline is not None or not self._stream_open:
            self._urgent.set()
        if self not in self._flushing and not self._closed:
            self._flushing.add(self)
            self._tasks.create_task(self._flush())

    async def _flush(self) -> None:
        numbers = self.numbers
        await asyncio.sleep(numbers.first_flush_seconds)
        while self._unsent:
            # A call costs more CPU than an event does, so the more subscriptions are busy, the longer each one gathers.
            pause = min(len(self._flushing) / numbers.flushes_a_second, numbers.max_flush_seconds)
            if pause > numbers.flush_seconds:
                await sleep(pause - numbers.flush_seconds, self._urgent)
            calls = [self._tasks.create_task(self._send(*each)) for each in self._take_unsent()]
            await asyncio.sleep(numbers.flush_seconds)
            if not all(call.done() for call in calls):
                # A receipt that overtook a later word on the same message would undo that word.
                await asyncio.wait(calls, timeout=1)
        self._flushing.remove(self)

    def _take_unsent(self) -> list[tuple[list[str], int | None]]:
        by_deadline: defaultdict[int | None, list[str]] = defaultdict(list)
        for ack_id, deadline in self._unsent.items():
            by_deadline[deadline].append(ack_id)
        self._unsent, self._unsent_bytes = {}, 0
        self._urgent.clear()
        return [
            (ids[start : start + _IDS_A_CALL], deadline)
            for deadline, ids in by_deadline.items()
            for start in range(0, len(ids), _IDS_A_CALL)
        ]

    async def _send(self, ack_ids: list[str], deadline: int | None) -> None:
        method = "Acknowledge" if deadline is None else "ModifyAckDeadline"
        request = message_type(f"{method}Request")(subscription=self._subscription, ack_ids=ack_ids)
        if deadline is not None:
            request.ack_deadline_seconds = deadline
        tries = self.numbers.ack_tries if deadline is None else self.numbers.deadline_tries
        try:
            await self._pubsub.call(method, request, timeout=self.numbers.ack_seconds, tries=tries)
        except Missing:
            pass
        except PubSubError as error:
            log.warning("messages may be delivered again", subscription=self._subscription, error=str(error))
