"""Keeps a streaming pull open on one subscription, and hands each message to a handler."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import structlog
from grpc.aio import EOF

from dataplane.pubsub.acks import Acks, HeldMessage
from dataplane.pubsub.queues import ACK_DEADLINE_SECONDS, Flow, Handler
from reconcilers.cloud.errors import PubSubError
from reconcilers.cloud.pubsub import PubSub, message_type
from reconcilers.runtime.process.clock import backoff

log = structlog.get_logger()

_TICK_SECONDS = 0.5
_CLOSING_SECONDS = 2
_STUCK_SECONDS = 1.5


@dataclass
class _Stream:
    cutoff: asyncio.Timeout
    closing: asyncio.Event = field(default_factory=asyncio.Event)
    # When the service last sent anything, or when we last began to listen for it.
    heard: float = field(default_factory=time.monotonic)
    reading: bool = True

    def close(self) -> None:
        """Closes only our half, so that messages on their way still reach us and can be given back at once."""
        if not self.closing.is_set():
            self.closing.set()
            if self.reading:
                self.cut_soon()

    def cut_soon(self) -> None:
        self.cutoff.reschedule(asyncio.get_running_loop().time() + _CLOSING_SECONDS)


class StreamingReceiver:
    """Implements `dataplane.pubsub.queues.Receiver`."""

    # The service answers each ping. A stream that has said nothing for longer than that is opened again.
    ping_seconds = 15.0

    def __init__(self, pubsub: PubSub, subscription: str, handler: Handler, flow: Flow) -> None:
        self.last_message = self.listening_since = 0.0
        self.error = ""
        self.missing = False
        self._pubsub = pubsub
        self._name = pubsub.subscription(subscription)
        self._handler = handler
        self._flow = flow
        self._tasks = asyncio.TaskGroup()
        self._acks = Acks(pubsub, self._name, flow.memory, self._tasks)
        self._stopping = asyncio.Event()
        self._stream: _Stream | None = None
        self._tending = False

    @property
    def holding(self) -> int:
        return len(self._acks.held)

    def stop(self) -> None:
        self._stopping.set()
        if self._stream:
            self._stream.close()

    async def run(self) -> None:
        failures = 0
        async with self._tasks:
            while not self._stopping.is_set():
                if not self._has_room():
                    await self._pause(0.05)
                    continue
                began = time.monotonic()
                try:
                    await self._pull()
                    failures = 0
                except PubSubError as error:
                    # The service ends healthy streams with UNAVAILABLE from time to time, and a token runs out.
                    worked = self.last_message > began or time.monotonic() - began > 5
                    failures = 1 if worked else failures + 1
                    self.missing = error.code == "NOT_FOUND"
                    if failures >= 3 or error.code not in ("UNAVAILABLE", "UNAUTHENTICATED", "NOT_FOUND"):
                        self._complain(str(error))
                await self._pause(backoff(failures, 0.05, 5) if failures else 0.01)

    def _complain(self, error: str) -> None:
        if error != self.error:
            log.warning("cannot pull", subscription=self._name, error=error)
        self.error = error

    def _has_room(self) -> bool:
        return self._flow.memory.has_room and len(self._acks.held) < self._flow.most_held

    async def _pause(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._stopping.wait()

    async def _pull(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as cutoff:
                self._stream = stream = _Stream(cutoff)
                self._acks.start_stream()
                try:
                    async with self._pubsub.streaming_pull(self._name, self._requests(stream)) as call:
                        await call.wait_for_connection()
                        self.listening_since = time.monotonic()
                        while (batch := self._hold(await call.read())) is not None:
                            await self._hand_over(stream, batch)
                finally:
                    self._stream, self.listening_since = None, 0
                    stream.closing.set()

    async def _requests(self, stream: _Stream) -> AsyncIterator[Any]:
        request = message_type("StreamingPullRequest")
        yield request(
            subscription=self._name,
            stream_ack_deadline_seconds=ACK_DEADLINE_SECONDS,
            max_outstanding_messages=self._flow.window_messages,
            max_outstanding_bytes=self._flow.window_bytes,
            protocol_version=1,
        )
        pinged = 0.0
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(self.ping_seconds):
                    await stream.closing.wait()
            if stream.reading and stream.heard < pinged:
                stream.close()
            if stream.closing.is_set():
                return
            pinged = time.monotonic()
            yield request()

    def _hold(self, response: Any) -> deque[HeldMessage] | None:
        """Many streams can receive at once, so what finds no room goes straight back. None at the stream's end."""
        if response is EOF:
            return None
        now, acks, batch = time.monotonic(), self._acks, deque[HeldMessage]()
        wanted = self._has_room() and not self._stopping.is_set()
        for received in response.received_messages:
            self.last_message = now
            if wanted:
                batch.append(acks.hold(received, now))
            else:
                acks.send_soon(received.ack_id, 0)
        self.error = ""
        if batch and not self._tending:
            self._tending = True
            self._tasks.create_task(self._tend())
        return batch

    async def _hand_over(self, stream: _Stream, batch: deque[HeldMessage]) -> None:
        # The handler may take its time, and must not be cut off with messages in hand.
        stream.reading = False
        if stream.closing.is_set():
            stream.cutoff.reschedule(None)
        full = not batch and not self._has_room()
        while batch:
            await self._handler(batch.popleft())
        stream.reading, stream.heard = True, time.monotonic()
        if stream.closing.is_set():
            stream.cut_soon()
        elif full or not self._has_room():
            stream.close()

    async def _tend(self) -> None:
        while self._tending:
            await asyncio.sleep(_TICK_SECONDS)
            self._acks.extend_deadlines()
            if not self._has_room():
                self._flow.make_room()
            self._look_past_clog()
            self._tending = bool(self._acks.held)

    def _look_past_clog(self) -> None:
        """Flow control counts for each stream, so a new stream gets past messages that are going nowhere."""
        flow, acks = self._flow, self._acks
        if self._stream is None or not flow.window_messages:
            return
        long_ago = time.monotonic() - _STUCK_SECONDS
        stuck = [each.size for each in acks.held if acks.stream_opened < each.arrived < long_ago]
        count, size = len(stuck) + acks.put_off, sum(stuck) + acks.put_off_bytes
        if (count * 2 >= flow.window_messages or size * 2 >= flow.window_bytes) and flow.wants_more():
            self._stream.close()
