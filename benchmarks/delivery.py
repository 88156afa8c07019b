"""Events a second and CPU per event through `runbroker`, beside bare loops on Google's two clients.

A bare loop publishes from its own process, pulls and POSTs. It has no HTTP ingress, filters or retries.
The sides take turns, so that noise falls on all alike, and each figure is the median of the rounds.
"""

import argparse
import asyncio
import functools
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
import psutil
import uvloop

from controlplane.sandbox import Sandbox
from controlplane.sandbox.process import Process, free_port
from controlplane.sandbox.waiting import eventually

SENDERS = 200
BODY = b'{"order": 1, "note": "%s"}' % (b"x" * 1000)
ATTRIBUTES = {"ce-specversion": "1.0", "ce-source": "/bench", "ce-type": "com.example.wanted"}
_API_VERSION = "eventing.knative.dev/v1"


class Side(NamedTuple):
    name: str
    pid: int
    send: Callable[[int], Awaitable[None]]


class Sink:
    """The subscriber. It and the senders use bare sockets, to leave the cores to what is measured."""

    def __init__(self) -> None:
        self.missing = 0
        self.complete = asyncio.Event()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                await reader.readuntil(b"\r\n\r\n")
                assert await reader.readexactly(len(BODY)) == BODY
                writer.write(b"HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n")
                self.missing -= 1
                if self.missing == 0:
                    self.complete.set()
        except (asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            writer.close()


async def post_events(address: str, path: str, count: int) -> None:
    ids = iter(range(count))
    headers = {**ATTRIBUTES, "Host": address, "Content-Type": "application/json", "Content-Length": len(BODY)}
    head = f"POST {path} HTTP/1.1\r\n" + "".join(f"{name}: {value}\r\n" for name, value in headers.items())

    async def sender() -> None:
        reader, writer = await asyncio.open_connection(*address.split(":"))
        for id in ids:
            writer.write(f"{head}ce-id: {id}\r\n\r\n".encode() + BODY)
            answer = await reader.readuntil(b"\r\n\r\n")
            assert answer.startswith(b"HTTP/1.1 202"), answer
        writer.close()

    await asyncio.gather(*(sender() for _ in range(SENDERS)))


async def order_events(port: int, count: int) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(b"%d\n" % count)
    await reader.readline()
    writer.close()


Publish = Callable[[int], Awaitable[object]]
Post = Callable[[bytes, Any], Awaitable[None]]


def standard_loop(topic: str, subscription: str, post: Post) -> Publish:
    """The client that Google's guides use, with its own batching and lease keeping."""
    from google.cloud import pubsub_v1

    loop = asyncio.get_running_loop()
    publisher = pubsub_v1.PublisherClient()

    async def deliver(message: Any) -> None:
        await post(message.data, message.attributes)
        message.ack()

    def publish_all(count: int) -> None:
        # All at once, which is its fastest way: no sender waits for an answer.
        for stored in [publisher.publish(topic, BODY, **attributes_of(id)) for id in range(count)]:
            stored.result()

    pubsub_v1.SubscriberClient().subscribe(
        subscription, lambda message: asyncio.run_coroutine_threadsafe(deliver(message), loop)
    )
    return lambda count: asyncio.to_thread(publish_all, count)


def batched_loop(topic: str, subscription: str, post: Post) -> Publish:
    """Google's generated asyncio client, called with whole batches, and with no leases kept."""
    from google import pubsub_v1

    publisher, subscriber = pubsub_v1.PublisherAsyncClient(), pubsub_v1.SubscriberAsyncClient()

    async def pull(count: int) -> None:
        while count > 0:
            batch = (await subscriber.pull(subscription=subscription, max_messages=SENDERS)).received_messages
            if received := list(batch):
                await asyncio.gather(*(post(each.message.data, each.message.attributes) for each in received))
                await subscriber.acknowledge(subscription=subscription, ack_ids=[e.ack_id for e in received])
                count -= len(received)

    async def publish(count: int) -> None:
        for start in range(0, count, SENDERS):
            ids = range(start, min(start + SENDERS, count))
            await publisher.publish(
                topic=topic, messages=[{"data": BODY, "attributes": attributes_of(id)} for id in ids]
            )

    return lambda count: asyncio.gather(publish(count), pull(count))


LOOPS = {"standard": standard_loop, "batched": batched_loop}


def attributes_of(id: int) -> dict[str, str]:
    return {**ATTRIBUTES, "Content-Type": "application/json", "ce-id": str(id)}


async def bare_loop(kind: str, port: str, sink_url: str) -> None:
    """Runs in a process of its own, and publishes as many events as it is told to."""
    project = f"projects/{os.environ['GOOGLE_CLOUD_PROJECT']}"
    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=100))

    async def post(data: bytes, attributes: Any) -> None:
        async with session.post(sink_url, data=data, headers=dict(attributes)) as response:
            response.raise_for_status()

    async def take_order(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await publish(int(await reader.readline()))
        writer.write(b"\n")

    publish = LOOPS[kind](f"{project}/topics/{kind}", f"{project}/subscriptions/{kind}", post)
    server = await asyncio.start_server(take_order, "127.0.0.1", int(port))
    print("ready", flush=True)
    await server.serve_forever()


def unmatched_filter(number: int) -> dict[str, Any]:
    """Every dialect, and some that share the event's type or source."""
    return [
        {"filter": {"attributes": {"type": f"com.example.other{number}"}}},
        {"filter": {"attributes": {"type": ATTRIBUTES["ce-type"], "subject": f"s{number}"}}},
        {"filters": [{"prefix": {"type": f"com.example.{number}."}}]},
        {"filters": [{"any": [{"suffix": {"type": f".{number}"}}, {"exact": {"source": f"/{number}"}}]}]},
        {"filters": [{"cesql": f"source = '/bench' AND type LIKE 'org.{number}.%'"}]},
    ][number % 5]


def start_broker(sandbox: Sandbox, unmatched: int, sink_url: str) -> Side:
    """A namespace, a config and a replica for each side, so that none pays for another's Triggers."""
    namespace = sandbox.create_namespace(f"unmatched-{unmatched}")
    env = {"PILOTHOUSE_NAMESPACE": namespace}

    def create(kind: str, name: str, spec: dict[str, Any], **metadata: Any) -> None:
        metadata |= {"name": name, "namespace": namespace}
        sandbox.api.create({"apiVersion": _API_VERSION, "kind": kind, "metadata": metadata, "spec": spec})

    def ready() -> int:
        statuses = [each.get("status", {}) for each in sandbox.api.list("Trigger", namespace)]
        return sum(
            c["type"] == "Ready" and c["status"] == "True" for s in statuses for c in s.get("conditions", [])
        )

    flags = ["--controllers=broker,trigger", "--leader-elect=false", f"--namespace={namespace}"]
    with sandbox.run("runcontrollers", "--address=127.0.0.1:0", *flags, env=env):
        create("Broker", "bench", {}, annotations={"eventing.knative.dev/broker.class": "googlecloud"})
        spec = {"broker": "bench", "subscriber": {"uri": sink_url}}
        create("Trigger", "wanted", {**spec, "filter": {"attributes": {"type": ATTRIBUTES["ce-type"]}}})
        for number in range(unmatched):
            create("Trigger", f"other-{number}", {**spec, **unmatched_filter(number)})
        eventually(lambda: ready() == unmatched + 1, 300)
    replica = sandbox.run("runbroker", "--address=127.0.0.1:0", env=env)
    send = functools.partial(post_events, replica.address, f"/{namespace}/bench")
    return Side(f"runbroker, {unmatched:,} not matching", replica.pid, send)


def start_bare_loop(sandbox: Sandbox, stack: ExitStack, kind: str, sink_url: str) -> Side:
    sandbox.pubsub.create_topic(kind)
    sandbox.pubsub.create_subscription(kind, kind, ack_deadline_seconds=60)
    port = free_port()
    argv = [sys.executable, "-m", "benchmarks.delivery", "--bare-loop", kind, str(port), sink_url]
    env = {**sandbox.env, "PYTHONPATH": str(Path(__file__).parents[1])}
    process = Process("the bare loop", argv, sandbox.directory / f"{kind}.log", env)
    stack.callback(process.kill)
    process.wait_until(lambda: "ready" in process.log, "it was ready")
    return Side(f"Bare loop, {kind} client", process.pid, functools.partial(order_events, port))


async def measure(side: Side, sink: Sink, count: int) -> tuple[float, float]:
    """Events a second, from the first sent to the last delivered, and the side's CPU seconds for each."""
    process = psutil.Process(side.pid)
    assert sink.missing == 0, f"the last round delivered {-sink.missing} events too many"
    sink.missing = count
    sink.complete.clear()
    cpu, began = sum(process.cpu_times()[:2]), time.monotonic()
    async with asyncio.timeout(120):
        await side.send(count)
        await sink.complete.wait()
    seconds = time.monotonic() - began
    await asyncio.sleep(0.2)  # the last acks are part of the cost
    return count / seconds, (sum(process.cpu_times()[:2]) - cpu) / count


async def compare(sides: list[Side], port: int, count: int, rounds: int) -> None:
    sink = Sink()
    server = await asyncio.start_server(sink.serve, "127.0.0.1", port, backlog=1024)
    for side in sides:
        await measure(side, sink, 1000)
    results = [[await measure(side, sink, count) for side in sides] for _ in range(rounds)]
    server.close()

    print(
        f"{count:,} events of {len(BODY):,} bytes, {rounds} rounds, {os.cpu_count()} cores, Pub/Sub emulated.\n"
    )
    print("| Side | Events/s | Range | Of standard | Of batched | CPU µs/event | Memory MiB |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for place, side in enumerate(sides):
        rates, costs = zip(*(each[place] for each in results), strict=True)
        shares = [statistics.median(each[place][0] / each[loop][0] for each in results) for loop in (0, 1)]
        memory = psutil.Process(side.pid).memory_info().rss / 2**20
        print(
            f"| {side.name} | {statistics.median(rates):,.0f} | {min(rates):,.0f} to {max(rates):,.0f} "
            f"| {shares[0]:.2f} | {shares[1]:.2f} | {statistics.median(costs) * 1e6:,.0f} | {memory:,.0f} |"
        )
    ratio = statistics.median(each[3][0] / each[2][0] for each in results)
    print(f"\nWith many Triggers that do not match, the rate is {ratio:.2f} of that with one.")


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="benchmarks.delivery", description=__doc__)
    parser.add_argument("--events", type=int, default=4000, help="in each round")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--unmatched", type=int, default=1000, help="Triggers that do not match")
    parser.add_argument("--bare-loop", nargs=3, help=argparse.SUPPRESS)
    flags = parser.parse_args(argv)
    if flags.bare_loop:
        uvloop.run(bare_loop(*flags.bare_loop))
        return
    with ExitStack() as stack:
        sandbox = stack.enter_context(Sandbox(stack.enter_context(tempfile.TemporaryDirectory())))
        port = free_port()
        sink_url = f"http://127.0.0.1:{port}/"
        sides = [
            *(start_bare_loop(sandbox, stack, kind, sink_url) for kind in LOOPS),
            start_broker(sandbox, 1, sink_url),
            start_broker(sandbox, flags.unmatched, sink_url),
        ]
        uvloop.run(compare(sides, port, flags.events, flags.rounds))


if __name__ == "__main__":
    main(sys.argv[1:])
