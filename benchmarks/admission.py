"""What both webhooks add to a create, against the same creates on a cluster without them.

Two sandboxes run side by side and take turns, so that the machine's noise falls on both alike.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack

from controlplane.sandbox import Sandbox
from controlplane.sandbox.api import Document
from controlplane.sandbox.process import free_port
from controlplane.sandbox.waiting import eventually

MOST_ADDED = 0.5
WARM_UP = 100
TURN = 10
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


def measure(
    bare: Sandbox, guarded: Sandbox, make: Callable[[str], Document], count: int
) -> list[list[float]]:
    """Milliseconds for each create, without the webhooks and with them."""
    times: dict[Sandbox, list[float]] = {bare: [], guarded: []}
    for first in range(0, WARM_UP + count, TURN):
        for sandbox, taken in times.items():
            for number in range(first, first + TURN):
                document = make(f"n{number}")
                started = time.perf_counter()
                created = sandbox.api.create(document)
                taken.append((time.perf_counter() - started) * 1000)
                if (created["spec"] != document["spec"]) != (sandbox is guarded):
                    sys.exit("the defaults are missing where the webhook runs, or present where it does not")
    return [each[WARM_UP:] for each in times.values()]


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.admission", description=__doc__)
    parser.add_argument("--creates", type=int, default=600, help="of each kind, on each cluster")
    flags = parser.parse_args(argv)

    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="pilothouse-bench-"))
        bare, guarded = (stack.enter_context(Sandbox(f"{directory}/{name}")) for name in ("bare", "guarded"))
        address = f"127.0.0.1:{free_port()}"
        guarded.run("runwebhook", f"--address={address}", f"--url=https://{address}").wait_for("ready")
        dry_run = guarded.api.path("Trigger", "", "default") + "?dryRun=All"
        eventually(lambda: guarded.api.request("POST", dry_run, trigger("probe"))["metadata"]["labels"])
        for sandbox in (bare, guarded):
            sandbox.api.create(broker("default"))

        print("| Kind | Median without, ms | Median with, ms | Added | p99 without, ms | p99 with, ms |")
        print("|---|---|---|---|---|---|")
        worst = 0.0
        for make in (broker, trigger, domain_mapping):
            times = measure(bare, guarded, make, flags.creates)
            without, with_ = map(statistics.median, times)
            tails = " | ".join(f"{statistics.quantiles(each, n=100)[98]:.2f}" for each in times)
            print(
                f"| {make('x')['kind']} | {without:.2f} | {with_:.2f} | {with_ / without - 1:+.0%} | {tails} |"
            )
            worst = max(worst, with_ / without - 1)
    if worst >= MOST_ADDED:
        sys.exit(f"the webhooks add {worst:.0%} to a create, and the target is under {MOST_ADDED:.0%}")


if __name__ == "__main__":
    main(sys.argv[1:])
