"""The senders and the subscriber. They use bare sockets, to leave the cores to what is measured."""

import asyncio
import statistics
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import closing
from typing import NamedTuple, TypeVar

import psutil

from dataplane.limits.tuning import Tuning

T = TypeVar("T")

SENDERS = 200
ATTRIBUTES = {"ce-specversion": "1.0", "ce-source": "/bench", "ce-type": "com.example.wanted"}
WARM_UP = 1000
_LAST_ACKS_SECONDS = Tuning().pubsub.max_flush_seconds + 0.2
# Events from this id on have one key, and the subscriber refuses them.
_STUCK_IDS = 90_000_000
_NOTE = b"x" * 993


def body_of(id: int) -> bytes:
    return b'{"order": %8d, "note": "%b"}' % (id, _NOTE)


BODY_BYTES = len(body_of(0))


class Side(NamedTuple):
    pids: tuple[int, ...]
    addresses: tuple[str, ...]
    # Of its Brokers, which get the events in rotation. A bare loop has none, and is told how many events to publish.
    paths: tuple[str, ...] = ()
    # How many times each event arrives.
    copies: int = 1
    senders: int = SENDERS
    # For each sender: the loopback address that it sends from, and its token.
    sources: tuple[str, ...] = ()
    tokens: tuple[str, ...] = ()
    # Over how many values of `partitionkey` its events are spread.
    keys: int = 0
    # How many events wait behind one that the subscriber refuses.
    stuck: int = 0


class Throughput(NamedTuple):
    per_second: float
    cpu_microseconds: float


class Latency(NamedTuple):
    """From sending an event to the arrival of its last copy, in milliseconds."""

    p50: float
    p99: float


class Load:
    def __init__(self) -> None:
        self._missing = 0
        self._complete = asyncio.Event()
        self._sent: dict[int, float] = {}
        self._arrived: dict[int, float] = {}

    async def serving(self, port: int, work: Callable[["Load"], Awaitable[T]]) -> T:
        """Does the work while the subscriber listens."""
        with closing(await asyncio.start_server(self._subscribe, "127.0.0.1", port, backlog=4096)):
            return await work(self)

    async def flat_out(self, side: Side, count: int) -> Throughput:
        """From the first event sent to the last delivered, after a few that open the connections to the subscriber."""
        await self._run(side, WARM_UP // side.copies, rate=0)
        settle = _LAST_ACKS_SECONDS if len(side.paths) > 1 else 0.3
        await asyncio.sleep(settle)
        processes = [psutil.Process(pid) for pid in side.pids]
        cpu, began = _cpu_seconds(processes), time.monotonic()
        await self._run(side, count, rate=0)
        seconds = time.monotonic() - began
        await asyncio.sleep(settle)  # the last acknowledgements are part of the cost
        return Throughput(count / seconds, (_cpu_seconds(processes) - cpu) / count * 1e6)

    async def stick(self, side: Side) -> None:
        await self._post(side, side.stuck, rate=0, first=_STUCK_IDS)

    async def at_rate(self, side: Side, count: int, rate: float) -> Latency:
        await self._run(side, count, rate)
        return self._latency()

    async def one_after_another(self, side: Side, count: int) -> Latency:
        self._sent.clear()
        async with asyncio.timeout(120):
            connection = await _Connection.open(side, 0)
            for id in range(count):
                self._expect(side.copies)
                self._sent[id] = time.monotonic()
                await connection.post(id)
                await self._complete.wait()
            connection.writer.close()
        return self._latency()

    def _expect(self, count: int) -> None:
        assert self._missing == 0, f"the last round delivered {-self._missing} events too many"
        self._missing = count
        self._complete.clear()

    def _latency(self) -> Latency:
        waits = [(self._arrived[id] - sent) * 1000 for id, sent in self._sent.items()]
        return Latency(statistics.median(waits), statistics.quantiles(waits, n=100, method="inclusive")[98])

    async def _run(self, side: Side, count: int, rate: float) -> None:
        self._expect(count * side.copies)
        self._sent.clear()
        async with asyncio.timeout(120):
            await (self._post(side, count, rate) if side.paths else _order(side, count))
            await self._complete.wait()

    async def _post(self, side: Side, count: int, rate: float, first: int = 0) -> None:
        connections = [await _Connection.open(side, number) for number in range(side.senders)]
        ids, began = iter(range(first, first + count)), time.monotonic()

        async def send(connection: _Connection) -> None:
            for id in ids:
                if rate:
                    await asyncio.sleep(began + id / rate - time.monotonic())
                # An event that is sent late, because every sender was waiting, counts from when it was due.
                self._sent[id] = min(time.monotonic(), began + id / rate) if rate else 0
                await connection.post(id)
            connection.writer.close()

        await asyncio.gather(*map(send, connections))

    async def _subscribe(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                await reader.readuntil(b"\r\n\r\n")
                body = await reader.readexactly(BODY_BYTES)
                id = int(body[10:18])
                assert body == body_of(id)
                if id >= _STUCK_IDS:
                    writer.write(b"HTTP/1.1 503 Stuck\r\nContent-Length: 0\r\n\r\n")
                    continue
                self._arrived[id] = time.monotonic()
                writer.write(b"HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n")
                self._missing -= 1
                if self._missing == 0:
                    self._complete.set()
        except (asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            writer.close()


class _Connection(NamedTuple):
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    fields: bytes
    side: Side

    @classmethod
    async def open(cls, side: Side, number: int) -> "_Connection":
        address = side.addresses[number % len(side.addresses)]
        headers = {
            **ATTRIBUTES,
            "Host": address,
            "Content-Type": "application/json",
            "Content-Length": BODY_BYTES,
        }
        if side.tokens:
            headers["Authorization"] = f"Bearer {side.tokens[number]}"
        source = (side.sources[number], 0) if side.sources else None
        fields = "".join(f"{name}: {value}\r\n" for name, value in headers.items()).encode()
        return cls(*await asyncio.open_connection(*address.split(":"), local_addr=source), fields, side)

    async def post(self, id: int) -> None:
        keys, path = self.side.keys, self.side.paths[id % len(self.side.paths)].encode()
        key = b"ce-partitionkey: %d\r\n" % (id % keys if id < _STUCK_IDS else -1) if keys else b""
        self.writer.write(
            b"POST %b HTTP/1.1\r\n%b%bce-id: %d\r\n\r\n%b" % (path, self.fields, key, id, body_of(id))
        )
        answer = await self.reader.readuntil(b"\r\n\r\n")
        assert answer.startswith(b"HTTP/1.1 202"), answer


async def _order(side: Side, count: int) -> None:
    reader, writer = await asyncio.open_connection(*side.addresses[0].split(":"))
    writer.write(b"%d\n" % count)
    await reader.readline()
    writer.close()


def _cpu_seconds(processes: Iterable[psutil.Process]) -> float:
    return sum(sum(each.cpu_times()[:2]) for each in processes)
