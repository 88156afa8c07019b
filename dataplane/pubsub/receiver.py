"""Keeps a streaming pull open on one subscription, and hands each message to a handler."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any

import structlog
from grpc.aio import EOF

from dataplane.limits import tuning
from dataplane.pubsub.acks import Acks, HeldMessage
from dataplane.pubsub.publisher import Publisher
from dataplane.pubsub.queues import ACK_DEADLINE_SECONDS, Flow, Handler, Receiver
from reconcilers.cloud.errors import PubSubError
from reconcilers.cloud.pubsub import PubSub, message_type
from reconcilers.runtime.process.clock import backoff, sleep

log = structlog.get_logger()


class PubSubQueues(Publisher):
    """Implements `Queues`."""

    def __init__(self, pubsub: PubSub, tasks: asyncio.TaskGroup, numbers: tuning.PubSub) -> None:
        super().__init__(pubsub, tasks, numbers)
        self._flushing: set[Acks] = set()

    def receiver(self, subscription: str, handler: Handler, flow: Flow) -> Receiver:
        return StreamingReceiver(self._pubsub, subscription, handler, flow, self._numbers, self._flushing)


@dataclass
class _Stream:
    cutoff: asyncio.Timeout
    closing_seconds: float
    on_close: Callable[[], None]
    # Its window is wider by what we hold and has come again, or that would fill each new stream anew.
    more_messages: int
    more_bytes: int
    closing: asyncio.Event = field(default_factory=asyncio.Event)
    # When the service last sent anything, or when we last began to listen for it.
    heard: float = field(default_factory=time.monotonic)
    reading: bool = True
    # Once it is set, all that it brings goes back, since a later message of a key must not overtake an earlier one.
    refused: bool = False

    def close(self) -> None:
        """Closes only our half, so that messages on their way still reach us and can be given back at once."""
        if not self.closing.is_set():
            self.on_close()
            self.closing.set()
            if self.reading:
                self.cut_soon()

    def cut_soon(self) -> None:
        self.cutoff.reschedule(asyncio.get_running_loop().time() + self.closing_seconds)


class StreamingReceiver:
    """Implements `Receiver`.

    Many streams can receive at once, so what finds no memory goes straight back. Each time costs the message a longer
    backoff. So the next stream is opened only once the memory for it is reserved.
    """

    def __init__(
        self,
        pubsub: PubSub,
        subscription: str,
        handler: Handler,
        flow: Flow,
        numbers: tuning.PubSub,
        flushing: set[Acks],
    ) -> None:
        self.last_message = self.listening_since = 0.0
        self.error = ""
        self.missing = False
        self._pubsub = pubsub
        self._name = pubsub.subscription(subscription)
        self._handler = handler
        self._flow = flow
        self._numbers = numbers
        self._tasks = asyncio.TaskGroup()
        self._acks = Acks(pubsub, self._name, flow, self._tasks, numbers, flushing)
        self._stopping = asyncio.Event()
        self._stream: _Stream | None = None
        self._waiting: asyncio.Timeout | None = None
        self._tending = False
        # The size of what last found no room, and the memory that we hold for it.
        self._refused = self._reserved = 0

    @property
    def holding(self) -> int:
        return len(self._acks.held)

    @property
    def starved(self) -> bool:
        return self._refused > 0

    def stop(self) -> None:
        if self._waiting and not self._stopping.is_set():
            self._waiting.reschedule(0)
        self._stopping.set()
        self._complain("")
        self.reopen()

    def reopen(self) -> None:
        if self._stream:
            self._stream.close()

    async def run(self) -> None:
        async with self._tasks:
            with closing(self._acks):
                await self._pull_until_stopped()
                await self._acks.wait_until_fewer_than(1)

    async def _pull_until_stopped(self) -> None:
        failures, numbers = 0, self._numbers
        while not self._stopping.is_set() and await self._wait_for_room():
            began = time.monotonic()
            try:
                await self._pull()
                failures = 0
            except PubSubError as error:
                # The service ends healthy streams with UNAVAILABLE from time to time, and a token runs out.
                worked = self.last_message > began or time.monotonic() - began > numbers.worked_seconds
                failures = 1 if worked else failures + 1
                self.missing = error.code == "NOT_FOUND"
                passing = error.code in ("UNAVAILABLE", "UNAUTHENTICATED", "NOT_FOUND")
                if not self._stopping.is_set() and (failures >= numbers.failures_to_report or not passing):
                    self._complain(str(error))
            self._end_reservation()
            await sleep(backoff(failures, 0.05, 5) if failures else 0.01, self._stopping)
        self._end_reservation()

    def _complain(self, error: str) -> None:
        if error != self.error:
            if error:
                log.warning("cannot pull", subscription=self._name, error=error)
            self.error = error
            self._flow.on_error(error)

    def _has_room(self) -> bool:
        return self._flow.memory.has_room and len(self._acks.held) < self._flow.max_held

    async def _wait_for_room(self) -> bool:
        """False if it was stopped meanwhile."""
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as self._waiting:
                await self._acks.wait_until_fewer_than(self._flow.max_held)
                await self._flow.memory.wait_and_take(size := self._refused + 1)
                self._reserved = size
        self._waiting = None
        if self._refused:
            asyncio.get_running_loop().call_later(self._numbers.reserve_seconds, self._end_reservation)
        else:
            self._end_reservation()
        return not self._stopping.is_set()

    def _end_reservation(self) -> None:
        if self._reserved:
            reserved, self._reserved = self._reserved, 0
            self._flow.memory.give_back(reserved)

    async def _pull(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as cutoff:
                repeats = [
                    each.size for each in self._acks.held if each.repeated and self._flow.window_messages
                ]
                self._stream = stream = _Stream(
                    cutoff, self._numbers.closing_seconds, self._acks.end_stream, len(repeats), sum(repeats)
                )
                self._acks.start_stream()
                try:
                    async with self._pubsub.streaming_pull(self._name, self._requests(stream)) as call:
                        await call.wait_for_connection()
                        self.listening_since = time.monotonic()
                        while (batch := self._hold(stream, await call.read())) is not None:
                            await self._hand_over(stream, batch)
                finally:
                    self._stream, self.listening_since = None, 0
                    self._acks.end_stream()
                    stream.closing.set()

    async def _requests(self, stream: _Stream) -> AsyncIterator[Any]:
        request = message_type("StreamingPullRequest")
        yield request(
            subscription=self._name,
            stream_ack_deadline_seconds=ACK_DEADLINE_SECONDS,
            max_outstanding_messages=self._flow.window_messages + stream.more_messages,
            max_outstanding_bytes=self._flow.window_bytes + stream.more_bytes,
            protocol_version=1,
        )
        pinged = 0.0
        while not await sleep(self._numbers.ping_seconds, stream.closing):
            if stream.reading and stream.heard < pinged:
                stream.close()
                return
            pinged = time.monotonic()
            yield request()

    def _hold(self, stream: _Stream, response: Any) -> deque[HeldMessage] | None:
        """None at the stream's end."""
        if response is EOF:
            return None
        self._complain("")
        now, acks, arrived = time.monotonic(), self._acks, response.received_messages
        if not arrived:
            return deque()
        self.last_message = now
        if stream.refused or not (self._reserved or self._has_room()):
            self._refused, stream.refused = response.ByteSize(), True
            for received in arrived:
                acks.send_soon(received.ack_id, 0)
            return deque()
        batch, self._refused = deque(acks.hold(received, now) for received in arrived), 0
        self._end_reservation()
        if not self._tending:
            self._tending = True
            asyncio.get_running_loop().call_later(self._numbers.tend_seconds, self._tend)
        return batch

    async def _hand_over(self, stream: _Stream, batch: deque[HeldMessage]) -> None:
        # The handler may take its time, and must not be cut off with messages in hand.
        stream.reading = False
        if stream.closing.is_set():
            stream.cutoff.reschedule(None)
        while batch:
            await self._handler(batch.popleft())
        stream.reading, stream.heard = True, time.monotonic()
        if stream.closing.is_set():
            stream.cut_soon()
        elif stream.refused or not (self._reserved or self._has_room()):
            stream.close()
        elif self._acks.put_off:
            self._look_past_clog(0, 0)

    def _tend(self) -> None:
        acks = self._acks
        acks.extend_deadlines()
        if not self._has_room():
            self._flow.make_room()
        long_ago = time.monotonic() - self._numbers.clog_seconds
        stuck = [
            each.size for each in acks.held if acks.stream_opened < (each.repeated or each.arrived) < long_ago
        ]
        self._look_past_clog(len(stuck), sum(stuck))
        self._tending = bool(acks.held)
        if self._tending:
            asyncio.get_running_loop().call_later(self._numbers.tend_seconds, self._tend)

    def _look_past_clog(self, stuck: int, stuck_bytes: int) -> None:
        """Flow control counts for each stream, so a new stream gets past messages that are going nowhere."""
        if (stream := self._stream) is None:
            return
        flow, acks = self._flow, self._acks
        count, size = (
            stuck + acks.put_off - stream.more_messages,
            stuck_bytes + acks.put_off_bytes - stream.more_bytes,
        )
        clogged = count * 2 >= flow.window_messages or size * 2 >= flow.window_bytes
        if flow.window_messages and clogged and flow.wants_more():
            stream.close()
