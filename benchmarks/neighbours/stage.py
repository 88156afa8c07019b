"""A fresh sandbox with two tenants, and processes that are killed past their memory limit, as in a pod."""

import multiprocessing
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from benchmarks.triggers.stage import peak_mebibytes
from controlplane.sandbox.api import Document
from controlplane.sandbox.process import Command, Process, free_port
from controlplane.sandbox.sandbox import Sandbox
from controlplane.sandbox.waiting import eventually
from tests.releases import files_of

GREEDY, QUIET = "greedy", "quiet"


class Figure(NamedTuple):
    measure: str
    alone: float | None
    beside: float
    most: float | None = None


class _CommandOf(Command):
    def __init__(self, checkout: Path, args: list[str], log: Path, env: dict[str, str]) -> None:
        Process.__init__(self, args[0], [sys.executable, "-u", checkout / "manage.py", *args], log, env)


class Stage:
    def __init__(self, stack: ExitStack, commit: str) -> None:
        self.stack = stack
        self.sandbox = stack.enter_context(Sandbox(stack.enter_context(tempfile.TemporaryDirectory())))
        self.api = self.sandbox.api
        # The emulators run in this process, so load and probes get processes of their own.
        self.pool = ProcessPoolExecutor(3, multiprocessing.get_context("spawn"))
        stack.callback(self.pool.shutdown, wait=False, cancel_futures=True)
        self.killed: list[str] = []
        self._checkout = files_of(commit) if commit else Path(__file__).parents[2]
        self._limits = self._memory_limits()
        self._ended = threading.Event()
        stack.callback(self._ended.set)
        self.sandbox.pubsub.limits.topics = self.sandbox.pubsub.limits.subscriptions = None
        for namespace in (GREEDY, QUIET):
            self.sandbox.create_namespace(namespace)
            self.api.create(broker(namespace))

    def start(self, command: str, *flags: str, **env: str) -> Command:
        flags = flags or ("--address=127.0.0.1:0",)
        log = self.sandbox.directory / f"{command}.log"
        process = _CommandOf(self._checkout, [command, *flags], log, {**self.sandbox.env, **env})
        self.stack.callback(process.kill)
        threading.Thread(target=self._kill_past_limit, args=(process,), daemon=True).start()
        process.wait_for("listening", 600)
        return process

    def start_webhook(self) -> Command:
        address = f"127.0.0.1:{free_port()}"
        webhook = self.start("runwebhook", f"--address={address}", f"--url=https://{address}")
        dry_run = self.api.path("Trigger", "", QUIET) + "?dryRun=All"
        eventually(lambda: "labels" in self.api.request("POST", dry_run, trigger(QUIET, "probe"))["metadata"])
        return webhook

    def token_of(self, namespace: str, account: str, rule: Document) -> str:
        """Of a ServiceAccount that has only that right, in its own namespace."""
        rbac = "rbac.authorization.k8s.io"
        common = {"apiVersion": f"{rbac}/v1", "metadata": {"name": account, "namespace": namespace}}
        subject = {"kind": "ServiceAccount", "name": account, "namespace": namespace}
        role = {"apiGroup": rbac, "kind": "Role", "name": account}
        self.api.apply({**common, "kind": "Role", "rules": [rule]})
        self.api.apply({**common, "kind": "RoleBinding", "subjects": [subject], "roleRef": role})
        return self.sandbox.token_for(account, namespace)

    def create(self, documents: Iterable[Document]) -> None:
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(lambda each: bool(self.api.create(each)), documents))

    def create_ready(self, triggers: list[Document]) -> None:
        self.create(triggers)
        for each in reversed(triggers):
            self.api.wait("Trigger", each["metadata"]["name"], each["metadata"]["namespace"], timeout=300)

    def _memory_limits(self) -> dict[str, int]:
        """MiB by command, from the install."""
        printed = self.sandbox.run("manifests", "--image=pilothouse", "--project=p", "--skip-crds=none")
        printed.wait()
        deployments = [each for each in yaml.safe_load_all(printed.log) if each["kind"] == "Deployment"]
        return {
            container["args"][0]: int(container["resources"]["limits"]["memory"].removesuffix("Mi"))
            for deployment in deployments
            for container in deployment["spec"]["template"]["spec"]["containers"]
        }

    def _kill_past_limit(self, process: Command) -> None:
        with suppress(OSError, KeyError):  # it has ended
            while not self._ended.wait(0.1):
                if peak_mebibytes(process.pid) > self._limits[process.name]:
                    self.killed.append(process.name)
                    process.kill()


Case = Callable[[Stage], Iterator[Figure]]


@contextmanager
def staged(commit: str) -> Iterator[Stage]:
    with ExitStack() as stack:
        yield Stage(stack, commit)


def broker(namespace: str) -> Document:
    annotations = {"eventing.knative.dev/broker.class": "googlecloud"}
    metadata = {"name": "default", "namespace": namespace, "annotations": annotations}
    return {"apiVersion": "eventing.knative.dev/v1", "kind": "Broker", "metadata": metadata, "spec": {}}


def trigger(
    namespace: str, name: str, uri: str = "http://127.0.0.1:1/", type: str = "", **spec: Any
) -> Document:
    spec |= {"broker": "default", "subscriber": {"uri": uri}}
    if type:
        spec["filter"] = {"attributes": {"type": type}}
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "eventing.knative.dev/v1", "kind": "Trigger", "metadata": metadata, "spec": spec}


def any_of(expressions: Iterable[str]) -> list[Document]:
    return [{"any": [{"cesql": each} for each in expressions]}]
