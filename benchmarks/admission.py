"""The time of a create through both webhooks, against a canned server's and against a cluster with no webhooks.

Three sandboxes take turns, so that the machine's noise falls on all alike. The third shows the floor: it has the same
configurations, but its server reads nothing and sends a canned answer. What that adds, any webhook server would.
"""

import argparse
import asyncio
import base64
import multiprocessing
import ssl
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

import uvloop

from benchmarks.figures import ratios, report, shown, table, verdict
from controlplane.sandbox import Sandbox
from controlplane.sandbox.api import Document
from controlplane.sandbox.process import free_port
from controlplane.sandbox.waiting import eventually
from controlplane.webhook import identity
from reconcilers.kube.errors import ApiError

MOST_OF_THE_FLOOR = 1.3
WARM_UP = 100
TURN, ROUNDS = 10, 5
SERVICE = {"apiVersion": "v1", "kind": "Service", "name": "web"}


def broker(name: str) -> Document:
    annotations = {"eventing.knative.dev/broker.class": "googlecloud"}
    return {
        "apiVersion": "eventing.knative.dev/v1",
        "kind": "Broker",
        "metadata": {"name": name, "annotations": annotations},
        "spec": {"delivery": {"retry": 3}},
    }


def trigger(name: str) -> Document:
    attributes = {"type": "com.example.order.placed"}
    return {
        "apiVersion": "eventing.knative.dev/v1",
        "kind": "Trigger",
        "metadata": {"name": name},
        "spec": {"broker": "default", "filter": {"attributes": attributes}, "subscriber": {"ref": SERVICE}},
    }


def domain_mapping(name: str) -> Document:
    return {
        "apiVersion": "serving.knative.dev/v1beta1",
        "kind": "DomainMapping",
        "metadata": {"name": f"{name}.example.com"},
        "spec": {"ref": SERVICE},
    }


class Canned(asyncio.Protocol):
    PATCH = base64.b64encode(b'[{"op":"add","path":"/metadata/labels","value":{"floor":"true"}}]')
    ANSWER = b'{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"uid":"%s","allowed":true%s}}'

    def connection_made(self, transport) -> None:
        self.transport, self.pending = transport, b""

    def data_received(self, data: bytes) -> None:
        self.pending += data
        if self.pending.endswith(b"}\n"):
            request, self.pending = self.pending, b""
            patch = b',"patchType":"JSONPatch","patch":"%s"' % self.PATCH
            uid = request.partition(b'"uid":"')[2][:36]
            body = self.ANSWER % (uid, patch if request.startswith(b"POST /defaulting") else b"")
            head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n" % len(
                body
            )
            self.transport.write(head + body)


def serve_floor(port: int, pem: str) -> None:
    async def serve() -> None:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(pem)
        server = await asyncio.get_running_loop().create_server(Canned, "127.0.0.1", port, ssl=tls)
        await server.serve_forever()

    uvloop.run(serve())


def start_webhook(sandbox: Sandbox, port: int):
    command = sandbox.run("runwebhook", f"--address=127.0.0.1:{port}", f"--url=https://127.0.0.1:{port}")
    command.wait_for("ready")
    return command


def start_floor(sandbox: Sandbox, stack: ExitStack) -> None:
    """The real webhook registers itself, and the canned one takes its port and its certificate."""
    port, pem = free_port(), sandbox.directory / "floor.pem"
    start_webhook(sandbox, port).stop()
    data = sandbox.api.get("Secret", identity.SECRET, sandbox.namespace)["data"]
    pem.write_bytes(base64.b64decode(data["server-cert.pem"]) + base64.b64decode(data["server-key.pem"]))
    server = multiprocessing.get_context("spawn").Process(target=serve_floor, args=(port, str(pem)))
    server.start()
    stack.callback(server.kill)


def patches(sandbox: Sandbox) -> bool:
    with suppress(ApiError):
        path = sandbox.api.path("Trigger", "", "default") + "?dryRun=All"
        return "labels" in sandbox.api.request("POST", path, trigger("probe"))["metadata"]
    return False


def measure(sandboxes: list[Sandbox], make: Callable[[str], Document], count: int) -> list[list[float]]:
    """For each sandbox, each round's median create in milliseconds. The first is the one without webhooks."""
    times: dict[Sandbox, list[float]] = {each: [] for each in sandboxes}
    for first in range(0, WARM_UP + count, TURN):
        for sandbox, taken in times.items():
            for number in range(first, first + TURN):
                document = make(f"n{number}")
                started = time.perf_counter()
                created = sandbox.api.create(document)
                taken.append((time.perf_counter() - started) * 1000)
                patched = created["spec"] != document["spec"] or "labels" in created["metadata"]
                if patched == (sandbox is sandboxes[0]):
                    sys.exit("a patch is missing where a webhook runs, or present where none does")
    size = count // ROUNDS
    starts = range(WARM_UP, WARM_UP + size * ROUNDS, size)
    return [[statistics.median(each[start : start + size]) for start in starts] for each in times.values()]


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.admission", description=__doc__)
    parser.add_argument("--creates", type=int, default=300, help="of each kind, on each cluster")
    flags = parser.parse_args(argv)

    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="pilothouse-bench-"))
        sandboxes = [
            stack.enter_context(Sandbox(f"{directory}/{name}")) for name in ("bare", "ours", "floor")
        ]
        _, ours, floor = sandboxes
        start_floor(floor, stack)
        start_webhook(ours, free_port())
        eventually(lambda: patches(ours) and patches(floor))
        for sandbox in sandboxes:
            sandbox.api.create(broker("default"))

        rows = []
        for make in (broker, trigger, domain_mapping):
            without, with_ours, with_floor = measure(sandboxes, make, flags.creates)
            against = ratios(with_ours, with_floor)
            figures = map(shown, (without, with_ours, with_floor, against))
            rows.append((make("x")["kind"], *figures, verdict(against, MOST_OF_THE_FLOOR)))
    heads = (
        "Kind",
        "Without webhooks, ms",
        "With ours, ms",
        "With the canned server, ms",
        "Of that",
        "Target",
    )
    report([table(heads, rows)])


if __name__ == "__main__":
    main(sys.argv[1:])
