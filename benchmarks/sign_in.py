"""What TLS and tokens cost `runbroker`: one replica that signs in, beside one on the emulator's plain port.

Run it as `python -m controlplane.sandbox.isolation python -m benchmarks.sign_in`. The two take turns, and each ratio
is the median of the rounds' ratios. Events are batched under load, so a lone sender, whose every event is a call of its
own, shows the cost of a call best.
"""

import argparse
import asyncio
import tempfile
import time
from collections.abc import Mapping
from typing import NamedTuple

import psutil
import uvloop

from benchmarks.figures import ratios, shown
from controlplane.sandbox import Sandbox
from controlplane.sandbox.process import Command, free_port
from tests.sandbox.iam import SignedInCloud

BODY = b"x" * 1000
_API_VERSION = "eventing.knative.dev/v1"
_BROKERS = 20


class Load(NamedTuple):
    name: str
    senders: int
    brokers: int
    events: int


LOADS = (
    Load("200 senders, 1 Broker", 200, 1, 4000),
    Load(f"200 senders, {_BROKERS} Brokers", 200, _BROKERS, 2000),
    Load("1 sender", 1, 1, 400),
)


class Side(NamedTuple):
    namespace: str
    replica: Command


class Sink:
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


def start(sandbox: Sandbox, name: str, sink_port: int, identity: Mapping[str, str]) -> Side:
    namespace = sandbox.create_namespace(name)
    env = {"PILOTHOUSE_NAMESPACE": namespace}
    flags = ["--controllers=broker,trigger", "--leader-elect=false", f"--namespace={namespace}"]
    annotations = {"eventing.knative.dev/broker.class": "googlecloud"}
    with sandbox.run("runcontrollers", "--address=127.0.0.1:0", *flags, env=env):
        for number in range(_BROKERS):
            metadata = {"name": f"b{number}", "namespace": namespace, "annotations": annotations}
            spec = {"broker": f"b{number}", "subscriber": {"uri": f"http://127.0.0.1:{sink_port}/"}}
            sandbox.api.create({"apiVersion": _API_VERSION, "kind": "Broker", "metadata": metadata})
            sandbox.api.create(
                {"apiVersion": _API_VERSION, "kind": "Trigger", "metadata": metadata, "spec": spec}
            )
        for number in range(_BROKERS):
            sandbox.api.wait("Trigger", f"b{number}", namespace)
    replica = sandbox.run("runbroker", "--address=127.0.0.1:0", env={**env, **identity})
    replica.wait_until(lambda: sandbox.pubsub.streams(f"_{namespace}_") >= _BROKERS, "it pulled")
    return Side(namespace, replica)


async def measure(side: Side, sink: Sink, load: Load) -> tuple[float, float]:
    """Events a second, from the first sent to the last delivered, and the replica's CPU seconds for each."""
    ids, process = iter(range(load.events)), psutil.Process(side.replica.pid)
    headers = f"Host: b\r\nce-specversion: 1.0\r\nce-source: /b\r\nce-type: t\r\nContent-Length: {len(BODY)}"

    async def send() -> None:
        reader, writer = await asyncio.open_connection(*side.replica.address.split(":"))
        for id in ids:
            head = f"POST /{side.namespace}/b{id % load.brokers} HTTP/1.1\r\n{headers}\r\nce-id: {id}\r\n\r\n"
            writer.write(head.encode() + BODY)
            answer = await reader.readuntil(b"\r\n\r\n")
            assert answer.startswith(b"HTTP/1.1 202"), answer
        writer.close()

    assert sink.missing == 0, f"the last round delivered {-sink.missing} events too many"
    sink.missing = load.events
    sink.complete.clear()
    cpu, began = sum(process.cpu_times()[:2]), time.monotonic()
    async with asyncio.timeout(120):
        await asyncio.gather(*(send() for _ in range(load.senders)), sink.complete.wait())
    seconds = time.monotonic() - began
    await asyncio.sleep(0.7)  # the last acks are part of the cost
    return load.events / seconds, (sum(process.cpu_times()[:2]) - cpu) / load.events


async def compare(plain: Side, signed_in: Side, port: int, rounds: int) -> None:
    sink = Sink()
    server = await asyncio.start_server(sink.serve, "127.0.0.1", port, backlog=1024)
    print("| Load | Events/s, plain | Signed in | Ratio | CPU µs/event, plain | Signed in | Ratio |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for load in LOADS:
        results: dict[Side, list[tuple[float, float]]] = {plain: [], signed_in: []}
        for number in range(rounds + 1):
            for side in (plain, signed_in) if number % 2 else (signed_in, plain):
                results[side].append(await measure(side, sink, load))
        cells = [load.name]
        for place, unit in ((0, 1), (1, 1e6)):
            # The first round warms up.
            before, after = (
                [each[place] * unit for each in results[side][1:]] for side in (plain, signed_in)
            )
            cells += map(shown, (before, after, ratios(after, before)))
        print(f"| {' | '.join(cells)} |", flush=True)
    server.close()


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks.sign_in", description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Sandbox(folder) as sandbox, SignedInCloud(sandbox) as cloud:
        port, account = (
            free_port(),
            cloud.account("broker", ["roles/pubsub.publisher", "roles/pubsub.subscriber"]),
        )
        plain = start(sandbox, "plain", port, {})
        signed_in = start(sandbox, "signed-in", port, cloud.workload_identity(account))
        uvloop.run(compare(plain, signed_in, port, flags.rounds))
        assert len(cloud.accounts.used[account]) == 2, "the replica did not sign in"


if __name__ == "__main__":
    main()
