"""A fresh sandbox with waiting Triggers, and the means to measure a process in it from outside."""

import http.client
import os
import ssl
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import psutil
from prometheus_client.parser import text_string_to_metric_families

from controlplane.sandbox.process import Command, Process, free_port
from controlplane.sandbox.sandbox import Sandbox

CHECKOUT = Path(__file__).parents[2]
NAMESPACE = "bench"
_WRITES = {"POST", "PUT", "PATCH", "APPLY", "DELETE"}


class _Condition(msgspec.Struct):
    type: str
    status: str


class _Status(msgspec.Struct):
    conditions: list[_Condition] = []


class _Metadata(msgspec.Struct, rename="camel"):
    name: str = ""
    resource_version: str = ""


class _Object(msgspec.Struct):
    metadata: _Metadata
    status: _Status | str = ""


class _Event(msgspec.Struct):
    object: _Object


class Stage:
    def __init__(self, sandbox: Sandbox, triggers: int, brokers: int) -> None:
        self.sandbox = sandbox
        # When each Trigger was first seen Ready.
        self.ready: dict[str, float] = {}
        self._progress = threading.Condition()
        self._brokers = brokers
        sandbox.pubsub.limits.topics = sandbox.pubsub.limits.subscriptions = None
        sandbox.create_namespace(NAMESPACE)
        for number in range(brokers):
            annotations = {"eventing.knative.dev/broker.class": "googlecloud"}
            sandbox.api.create(_document("Broker", f"broker-{number}", {}, annotations))
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(self.create_trigger, range(triggers)))
        version = sandbox.api.request("GET", sandbox.api.path("Trigger") + "?limit=1")["metadata"][
            "resourceVersion"
        ]
        threading.Thread(target=self._watch, args=(version,), daemon=True).start()

    def create_trigger(self, number: int) -> str:
        spec = {
            "broker": f"broker-{number % self._brokers}",
            "filter": {"attributes": {"type": f"com.example.order.{number}"}},
            "subscriber": {"uri": f"http://subscriber-{number}.{NAMESPACE}.svc.cluster.local/"},
        }
        self.sandbox.api.create(_document("Trigger", f"trigger-{number}", spec, {}))
        return f"trigger-{number}"

    def start_peer(self, name: str, module_and_arguments: str) -> Process:
        argv = [sys.executable, "-m", *module_and_arguments.split()]
        return Process(name, argv, self.sandbox.directory / f"{name}.log", self.env_for(CHECKOUT))

    def run(self, files: Path, *arguments: str) -> None:
        argv = [sys.executable, files / "manage.py", *arguments]
        subprocess.run(argv, env={**os.environ, **self.env_for(files)}, capture_output=True, check=True)

    def env_for(self, files: Path) -> dict[str, str]:
        return {**self.sandbox.env, "PYTHONPATH": str(files)}

    def wait_ready(self, count: int, process: Process, timeout: float = 1800) -> float:
        """When the last of `count` Triggers turned Ready."""
        deadline = time.monotonic() + timeout
        with self._progress:
            while len(self.ready) < count:
                if process.returncode is not None or time.monotonic() > deadline:
                    raise RuntimeError(
                        f"{process.name} got {len(self.ready)} of {count} Ready:\n{process.tail()}"
                    )
                self._progress.wait(1)
            return max(self.ready.values())

    def writes(self) -> int:
        """By the API server's own count: every kind but Leases, refused ones too."""
        lines = (
            line
            for line in self.sandbox.api.metrics().splitlines()
            if line.startswith("apiserver_request_total")
        )
        return sum(
            int(sample.value)
            for family in text_string_to_metric_families("\n".join(lines))
            for sample in family.samples
            if sample.labels["verb"] in _WRITES and sample.labels["resource"] != "leases"
        )

    def _watch(self, version: str) -> None:
        cluster = self.sandbox.cluster
        tls = ssl.create_default_context(cafile=cluster.authority)
        decode = msgspec.json.Decoder(_Event).decode
        with suppress(OSError, http.client.HTTPException):  # the sandbox has ended
            while True:
                connection = http.client.HTTPSConnection("127.0.0.1", cluster.port, context=tls)
                path = f"{self.sandbox.api.path('Trigger')}?watch=true&resourceVersion={version}"
                connection.request("GET", path, headers={"Authorization": f"Bearer {cluster.token}"})
                for line in connection.getresponse():
                    seen = decode(line).object
                    version = seen.metadata.resource_version
                    if (
                        isinstance(seen.status, _Status)
                        and _Condition("Ready", "True") in seen.status.conditions
                    ):
                        with self._progress:
                            self.ready.setdefault(seen.metadata.name, time.monotonic())
                            self._progress.notify()


class Server(Process):
    """One of our servers with its default flags, from the files of any version."""

    def __init__(self, stage: Stage, files: Path, command: str) -> None:
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        argv = [sys.executable, str(files / "manage.py"), command, f"--address=127.0.0.1:{port}"]
        super().__init__(
            command, argv, stage.sandbox.directory / f"{command}-{port}.log", stage.env_for(files)
        )

    def wait_ready(self) -> None:
        deadline = time.monotonic() + 60
        while self.returncode is None and time.monotonic() < deadline:
            with suppress(OSError), urllib.request.urlopen(f"{self.url}/readyz", timeout=10):
                return
            time.sleep(0.01)
        raise RuntimeError(f"{self.name} did not turn ready:\n{self.tail()}")


@contextmanager
def staged(triggers: int, brokers: int = 1) -> Iterator[Stage]:
    with tempfile.TemporaryDirectory() as directory, Sandbox(directory) as sandbox:
        yield Stage(sandbox, triggers, brokers)


def cpu_seconds(pid: int) -> float:
    times = psutil.Process(pid).cpu_times()
    return times.user + times.system


def peak_mebibytes(pid: int) -> float:
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 1024


def trigger_metric(manager: Server | Command, name: str) -> float:
    """The sum of a metric's series for trigger-controller."""
    with urllib.request.urlopen(f"{manager.url}/metrics") as response:
        lines = response.read().decode().splitlines()
    wanted = (
        line for line in lines if line.startswith(name + "{") and 'controller="trigger-controller"' in line
    )
    return sum(float(line.rpartition(" ")[2]) for line in wanted)


def _document(kind: str, name: str, spec: dict[str, Any], annotations: dict[str, str]) -> dict[str, Any]:
    metadata = {"name": name, "namespace": NAMESPACE, "annotations": annotations}
    return {"apiVersion": "eventing.knative.dev/v1", "kind": kind, "metadata": metadata, "spec": spec}
