"""The measurements. Each race gets a sandbox of its own, so that no contestant inherits another's etcd."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from benchmarks.triggers.stage import (
    CHECKOUT,
    NAMESPACE,
    Server,
    Stage,
    cpu_seconds,
    peak_mebibytes,
    staged,
    trigger_metric,
)
from controlplane.sandbox.waiting import eventually

# By contestant and measure, one number for each round.
Figures = dict[tuple[str, str], list[float]]

OURS, FLOOR, KOPF = "Pilothouse", "floor", "kopf"
WALL, CPU, MEMORY, WRITES, SERVER_CPU = "Wall s", "CPU s", "Peak MiB", "API writes each", "API server CPU s"
MANAGER, DATA_PLANE, WHY = "The manager", "The data plane", "`pilothouse why`"
ONE_MORE, FIRST, IN_RESYNC = "One new Trigger", "The same in an empty cluster", "One during a resync"
IDLE_WRITES, RESTART_WRITES = "Writes in 10 idle seconds", "Writes after a restart"
RESTART_CALLS, RESTART_MEMORY = "Pub/Sub calls after a restart", "Peak MiB after a restart"

_SAMPLES = 7
_PASSES = "controller_runtime_reconcile_total"
_PEERS = {
    FLOOR: "benchmarks.triggers.floor",
    KOPF: "kopf run --standalone --all-namespaces --quiet -m benchmarks.triggers.with_kopf",
}


def in_turns(names: Sequence[str], rounds: int) -> Iterator[str]:
    """Each round begins with another, so that none always follows the same."""
    for round in range(rounds):
        yield from (*names[round % len(names) :], *names[: round % len(names)])


def race(name: str, files: Path | None, triggers: int, brokers: int, restart: bool) -> dict[str, float]:
    """From the start of the process until all the waiting Triggers are Ready. A peer has no `files`."""
    with staged(triggers, brokers) as stage:
        api_server = stage.sandbox.cluster.processes["kube-apiserver"].pid
        writes, server_cpu, started = stage.writes(), cpu_seconds(api_server), time.monotonic()
        process = Server(stage, files, "runcontrollers") if files else stage.start_peer(name, _PEERS[name])
        with process:
            found = {
                WALL: stage.wait_ready(triggers, process) - started,
                CPU: cpu_seconds(process.pid),
                MEMORY: peak_mebibytes(process.pid),
                SERVER_CPU: cpu_seconds(api_server) - server_cpu,
                WRITES: (stage.writes() - writes) / triggers,
            }
            if isinstance(process, Server) and name == OURS:
                found[ONE_MORE] = _median_latency(stage, process)
                found |= _after_a_restart(stage, process, triggers) if restart else {}
            return found


def starts(versions: Mapping[str, Path], rounds: int) -> Figures:
    """In a cluster that has next to nothing. A server has started once `/readyz` passes, and `why` once it ends."""
    figures: Figures = defaultdict(list)
    with staged(0) as stage:
        with Server(stage, CHECKOUT, "runcontrollers") as manager:
            stage.sandbox.api.wait("Broker", "broker-0", NAMESPACE)
            figures[OURS, FIRST].append(_median_latency(stage, manager))
            manager.stop()
        for name in in_turns(list(versions), rounds):
            for measure, command in ((MANAGER, "runcontrollers"), (DATA_PLANE, "runbroker")):
                started = time.monotonic()
                with Server(stage, versions[name], command) as server:
                    server.wait_ready()
                    figures[name, measure].append(time.monotonic() - started)
                    server.stop()
            started = time.monotonic()
            stage.run(versions[name], "why", "trigger/trigger-0", f"--namespace={NAMESPACE}")
            figures[name, WHY].append(time.monotonic() - started)
    return figures


def _after_a_restart(stage: Stage, manager: Server, triggers: int) -> dict[str, float]:
    _wait_until_idle(manager)
    writes = stage.writes()
    time.sleep(10)
    found: dict[str, float] = {IDLE_WRITES: stage.writes() - writes}

    writes, calls = stage.writes(), stage.sandbox.pubsub.calls.total()
    manager.stop()
    with Server(stage, CHECKOUT, "runcontrollers") as manager:
        manager.wait_ready()
        eventually(lambda: trigger_metric(manager, _PASSES) >= triggers, 600)
        _wait_until_idle(manager)
        found[RESTART_WRITES] = stage.writes() - writes
        found[RESTART_CALLS] = stage.sandbox.pubsub.calls.total() - calls
        found[RESTART_MEMORY] = peak_mebibytes(manager.pid)

        def begin_resync() -> None:
            # Coming back from Unmanaged queues every object, at the priority of a resync.
            for state in ("Unmanaged", "Managed"):
                _wait_until_idle(manager)
                passes = trigger_metric(manager, _PASSES)
                stage.sandbox.api.patch("ControlPlane", "cluster", "", {"spec": {"managementState": state}})
            while trigger_metric(manager, _PASSES) < passes + triggers / 20:
                time.sleep(0.01)

        return found | {IN_RESYNC: _median_latency(stage, manager, begin_resync)}


def _median_latency(stage: Stage, manager: Server, before: Callable[[], None] = lambda: None) -> float:
    """Create to Ready in milliseconds, for Triggers that come one at a time."""
    seconds = []
    for _ in range(_SAMPLES):
        _wait_until_idle(manager)
        before()
        count, started = len(stage.ready), time.monotonic()
        stage.create_trigger(count)
        seconds.append(stage.wait_ready(count + 1, manager) - started)
    return statistics.median(seconds) * 1000


def _wait_until_idle(manager: Server) -> None:
    passes = -1.0
    while passes != (passes := trigger_metric(manager, _PASSES)) or trigger_metric(
        manager, "workqueue_depth"
    ):
        time.sleep(0.5)
