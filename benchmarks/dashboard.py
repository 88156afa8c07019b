"""The dashboard with many Triggers and open sockets, beside the same with 100 Triggers.

Two sandboxes run side by side and take turns, so that noise falls on both alike. There is no manager: the
Triggers are created with their status, and one in twenty waits for a Broker that does not exist.
"""

import argparse
import asyncio
import copy
import itertools
import re
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack
from typing import Any

import aiohttp
import psutil
import uvloop

from benchmarks.figures import ratios, shown
from controlplane.install.objects.crds import crds
from controlplane.sandbox import Sandbox
from reconcilers import registry
from reconcilers.eventing.targets import layout, wire
from reconcilers.eventing.targets.model import BrokerEntry, Target
from reconcilers.kube.client import connect
from reconcilers.kube.core import ConfigMap
from reconcilers.kube.objects import Key

FEW = 100
LISTS = (
    "/resources/",
    "/resources/?health=Ready&kind=Trigger&namespace=team-0",
    "/conditions/",
    "/targets/",
    "/api/v1/resources/",
)
# Each of these shows the message of the Trigger that is changed.
WATCHED = ("/", "/resources/", "/conditions/", "/resources/Trigger/team-0/t-00000/", "/api/v1/resources/")
CHURN_PER_SECOND = 20


def namespace_of(number: int) -> str:
    return f"team-{number // 1000}"


def status(reason: str = "", message: str = "") -> dict[str, Any]:
    good = (
        "DeadLetterSinkResolved",
        "DependencyReady",
        "SubscriberResolved",
        "SubscriptionReady",
        "TopicReady",
    )
    verdict = {"status": "False", "reason": reason, "message": message} if reason else {"status": "True"}
    conditions = [{"type": type, "status": "True"} for type in good]
    conditions += [{"type": type, **verdict} for type in ("BrokerReady", "Ready")]
    return {"conditions": [{**each, "lastTransitionTime": "2026-01-01T00:00:00Z"} for each in conditions]}


class Side:
    def __init__(self, stack: ExitStack, triggers: int) -> None:
        # Without the status subresource a Trigger and its status are one write, which halves the set-up.
        definitions = copy.deepcopy(crds(registry.load()))
        for definition in definitions:
            for version in definition["spec"]["versions"]:
                version.pop("subresources", None)
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        self.sandbox = stack.enter_context(Sandbox(directory, crds=False, extra_crds=definitions))
        self.triggers = triggers
        for namespace in {namespace_of(number) for number in range(triggers)}:
            self.sandbox.create_namespace(namespace)
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(self._create, range(triggers)))
        uvloop.run(self._store_targets())
        self.web = self.sandbox.run("runweb", "--address=127.0.0.1:0")
        self.url = self.web.url

    def change(self, number: int, message: str) -> None:
        patch = {"status": status("Changed", message)}
        self.sandbox.api.patch("Trigger", f"t-{number:05}", namespace_of(number), patch)

    def watches(self) -> int:
        counts = re.findall(
            r'^apiserver_longrunning_requests\{.*verb="WATCH".*\} (\d+)', self.sandbox.api.metrics(), re.M
        )
        return sum(map(int, counts))

    def _create(self, number: int) -> None:
        orphan = number % 20 == 19
        self.sandbox.api.create(
            {
                "apiVersion": "eventing.knative.dev/v1",
                "kind": "Trigger",
                "metadata": {"name": f"t-{number:05}", "namespace": namespace_of(number)},
                "spec": {
                    "broker": "absent" if orphan else f"b-{number}" if number == 0 else "default",
                    "subscriber": {"uri": f"http://s-{number}.invalid/"},
                },
                "status": status("BrokerDoesNotExist", 'Broker "absent" does not exist')
                if orphan
                else status(),
            }
        )

    async def _store_targets(self) -> None:
        records = {}
        for number in range(self.triggers):
            namespace, name = namespace_of(number), f"t-{number:05}"
            broker = BrokerEntry(namespace, "default", namespace, ready=True)
            target = Target(
                name, name, namespace, "default", f"http://s-{number}.invalid/", {"type": name}, ready=True
            )
            records[layout.Slot(broker.key, "")] = wire.encode_header(broker)
            records[layout.Slot(broker.key, name)] = wire.encode_target(target)
        size = sum(layout.weight(*each) for each in records.items())
        planned, shards = layout.plan(records, size, layout.Layout(), records.keys())
        contents = {name: {layout.TARGETS: data} for name, data in shards.items()} | {
            layout.ROOT: planned.root
        }
        async with connect(str(self.sandbox.kubeconfig)) as client:
            for name, data in contents.items():
                await client.create(ConfigMap, Key(self.sandbox.namespace, name), {"binaryData": data})


class Viewers:
    """One side's HTTP session and its open sockets."""

    def __init__(self, side: Side, session: aiohttp.ClientSession, tasks: asyncio.TaskGroup) -> None:
        self.side = side
        self.readers: list[asyncio.Task[None]] = []
        self._session, self._tasks = session, tasks
        self._latest: list[str] = []
        self._heard = asyncio.Condition()

    async def open(self, sockets: int) -> None:
        while len(self._latest) < sockets:
            socket = await self._session.ws_connect(
                "/ws/", params={"watch": WATCHED[len(self._latest) % len(WATCHED)]}
            )
            self._latest.append(await socket.receive_str())
            self.readers.append(self._tasks.create_task(self._read(len(self._latest) - 1, socket)))

    async def time_page(self, path: str) -> float:
        started = time.perf_counter()
        async with self._session.get(path, raise_for_status=True) as response:
            assert b"t-000" in await response.read(), f"{path} lists no Trigger"
        return time.perf_counter() - started

    async def time_change(self) -> float:
        """From before the write until the last socket has shown it."""
        started, marker = time.perf_counter(), f"change {time.time_ns()}"
        await asyncio.to_thread(self.side.change, 0, marker)
        async with asyncio.timeout(60), self._heard:
            await self._heard.wait_for(lambda: all(marker in each for each in self._latest))
        return time.perf_counter() - started

    async def churn(self) -> None:
        for turn in itertools.count():
            write = asyncio.to_thread(self.side.change, 1 + turn % 40, f"churn {turn}")
            await asyncio.gather(write, asyncio.sleep(1 / CHURN_PER_SECOND))

    async def _read(self, index: int, socket: aiohttp.ClientWebSocketResponse) -> None:
        async with socket:
            async for message in socket:
                if message.data.startswith('{"type":"update"'):
                    async with self._heard:
                        self._latest[index] = message.data
                        self._heard.notify_all()


async def compare(sides: list[Side], sockets: int, rounds: int) -> None:
    def row(what: str, turns: list[list[float]]) -> None:
        few, many = zip(*turns, strict=True)
        print(f"| {what} | {shown(few)} | {shown(many)} | {shown(ratios(many, few))} |")

    async with AsyncExitStack() as stack, asyncio.TaskGroup() as tasks:
        both = []
        for side in sides:
            headers = {"Authorization": f"Bearer {side.sandbox.token}"}
            both.append(
                Viewers(
                    side,
                    await stack.enter_async_context(aiohttp.ClientSession(side.url, headers=headers)),
                    tasks,
                )
            )
        print(f"| | {FEW} Triggers | {sides[1].triggers:,} Triggers | Ratio |\n|---|--:|--:|--:|")
        for count in (1, sockets):
            for each in both:
                await each.open(count)
            row(f"Watches on the API server, {count} open", [[each.watches() for each in sides]])
        for path in LISTS:
            row(
                f"`{path}`, ms", [[1000 * await each.time_page(path) for each in both] for _ in range(rounds)]
            )
        what = f"A change on all {sockets} sockets"
        row(f"{what}, ms", [[1000 * await each.time_change() for each in both] for _ in range(10)])
        churn = [tasks.create_task(each.churn()) for each in both]
        amid = [[1000 * await each.time_change() for each in both] for _ in range(10)]
        row(f"{what}, amid {CHURN_PER_SECOND} others a second, ms", amid)
        for task in churn:
            task.cancel()
        row(
            "Memory of runweb, MiB",
            [[psutil.Process(each.web.pid).memory_info().rss / 2**20 for each in sides]],
        )
        for reader in (reader for each in both for reader in each.readers):
            reader.cancel()


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="benchmarks.dashboard", description=__doc__)
    parser.add_argument("--triggers", type=int, default=10_000)
    parser.add_argument("--sockets", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=25, help="requests for each page")
    flags = parser.parse_args(argv)
    with ExitStack() as stack:
        sides = [Side(stack, FEW), Side(stack, flags.triggers)]
        uvloop.run(compare(sides, flags.sockets, flags.rounds))


if __name__ == "__main__":
    main(sys.argv[1:])
