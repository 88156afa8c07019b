"""Starts what is measured. Each side has a namespace and a config of its own, so none pays for another's Triggers."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from benchmarks.delivery.load import ATTRIBUTES, Side
from controlplane.sandbox import Sandbox
from controlplane.sandbox.process import Process, free_port

CHECKOUT = Path(__file__).parents[2]


class Stage:
    def __init__(self, sandbox: Sandbox, stack: ExitStack, sink_url: str) -> None:
        self._sandbox, self._stack, self._sink_url = sandbox, stack, sink_url

    def bare_loop(self, kind: str) -> Side:
        self._sandbox.pubsub.create_topic(kind)
        self._sandbox.pubsub.create_subscription(kind, kind, ack_deadline_seconds=60)
        port = free_port()
        argv = ["-m", "benchmarks.delivery.bare_loops", kind, str(port), self._sink_url]
        process = self._start(kind, argv, {"PYTHONPATH": str(CHECKOUT)}, "ready")
        return Side((process.pid,), (f"127.0.0.1:{port}",))

    def data_plane(
        self,
        namespace: str,
        files: Path = CHECKOUT,
        *,
        replicas: int = 1,
        brokers: int = 1,
        matching: int = 1,
        unmatched: int = 1,
        ordered: bool = False,
    ) -> Side:
        """Each Broker has that many Triggers that match the events, and that many that do not."""
        names = [f"b{number}" for number in range(brokers)]
        self._create_triggers(namespace, names, matching, unmatched, ordered)
        addresses = tuple(f"127.0.0.1:{free_port()}" for _ in range(replicas))
        env = {"PILOTHOUSE_NAMESPACE": namespace, "PYTHONPATH": str(files)}
        command = [str(files / "manage.py"), "runbroker"]
        pids = tuple(
            self._start(f"{namespace}-{number}", [*command, f"--address={address}"], env, "listening").pid
            for number, address in enumerate(addresses)
        )
        return Side(pids, addresses, tuple(f"/{namespace}/{name}" for name in names), matching)

    def _start(self, name: str, argv: list[str], env: dict[str, str], ready: str) -> Process:
        log = self._sandbox.directory / f"{name}.log"
        process = Process(name, [sys.executable, "-u", *argv], log, {**self._sandbox.env, **env})
        self._stack.callback(process.kill)
        process.wait_until(lambda: ready in process.log, "it was ready")
        return process

    def _create_triggers(
        self, namespace: str, brokers: list[str], matching: int, unmatched: int, ordered: bool
    ) -> None:
        api, wanted = self._sandbox.api, {"filter": {"attributes": {"type": ATTRIBUTES["ce-type"]}}}
        self._sandbox.create_namespace(namespace)

        def create(kind: str, name: str, spec: dict[str, Any], **metadata: Any) -> None:
            metadata |= {"name": name, "namespace": namespace}
            api.create(
                {"apiVersion": "eventing.knative.dev/v1", "kind": kind, "metadata": metadata, "spec": spec}
            )

        filters = [wanted] * matching + [unmatched_filter(number) for number in range(unmatched)]
        triggers = {
            f"{broker}-{number}": {"broker": broker, **each}
            for broker in brokers
            for number, each in enumerate(filters)
        }
        flags = ["--controllers=broker,trigger", "--leader-elect=false", f"--namespace={namespace}"]
        env = {"PILOTHOUSE_NAMESPACE": namespace}
        with self._sandbox.run("runcontrollers", "--address=127.0.0.1:0", *flags, env=env):
            for name in brokers:
                create("Broker", name, {}, annotations={"eventing.knative.dev/broker.class": "googlecloud"})
            for name, spec in triggers.items():
                annotations = {"pilothouse.dev/delivery-order": "ordered"} if ordered else {}
                create(
                    "Trigger", name, {**spec, "subscriber": {"uri": self._sink_url}}, annotations=annotations
                )
            for name in reversed(triggers):
                api.wait("Trigger", name, namespace, timeout=300)


def unmatched_filter(number: int) -> dict[str, Any]:
    """Every dialect, and some that share the event's type or source."""
    return [
        {"filter": {"attributes": {"type": f"com.example.other{number}"}}},
        {"filter": {"attributes": {"type": ATTRIBUTES["ce-type"], "subject": f"s{number}"}}},
        {"filters": [{"prefix": {"type": f"com.example.{number}."}}]},
        {"filters": [{"any": [{"suffix": {"type": f".{number}"}}, {"exact": {"source": f"/{number}"}}]}]},
        {"filters": [{"cesql": f"source = '/bench' AND type LIKE 'org.{number}.%'"}]},
    ][number % 5]
