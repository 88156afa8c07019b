"""The measurements. Each contestant gets a sandbox of its own, so that none inherits another's etcd."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from benchmarks.triggers.stage import Stage, cpu_seconds, peak_mebibytes, staged, trigger_metric
from controlplane.sandbox.process import Command, Process
from controlplane.sandbox.waiting import eventually

IDLE_SECONDS = 10
SAMPLES = 15
_PASSES = "controller_runtime_reconcile_total"

CONTESTANTS: dict[str, Callable[[Stage], Process]] = {
    "floor": lambda stage: stage.start_peer("floor", "benchmarks.triggers.floor"),
    "kopf": lambda stage: stage.start_peer(
        "kopf",
        "kopf",
        "run",
        "--standalone",
        "--all-namespaces",
        "--quiet",
        "-m",
        "benchmarks.triggers.with_kopf",
    ),
    "Pilothouse": Stage.start_pilothouse,
}


@dataclass
class Result:
    wall: float
    cpu: float
    memory: float
    writes: int
    api_server_cpu: float
    # Pilothouse only.
    afterwards: dict[str, float] = field(default_factory=dict)


def race(name: str, triggers: int, brokers: int) -> Result:
    with staged(triggers, brokers) as stage:
        api_server = stage.sandbox.cluster.processes["kube-apiserver"].pid
        writes, api_server_cpu, started = stage.writes(), cpu_seconds(api_server), time.monotonic()
        process = CONTESTANTS[name](stage)
        try:
            wall = stage.wait_ready(triggers, process) - started
            result = Result(
                wall,
                cpu_seconds(process.pid),
                peak_mebibytes(process.pid),
                api_server_cpu=cpu_seconds(api_server) - api_server_cpu,
                writes=stage.writes() - writes,
            )
            if isinstance(process, Command):
                result.afterwards = _afterwards(stage, process, triggers)
            return result
        finally:
            process.kill()


def latency_when_empty() -> float:
    with staged(0) as stage:
        manager = stage.start_pilothouse()
        stage.sandbox.api.wait("Broker", "broker-0", "bench")
        return _median_latency(stage, manager, lambda: None)


def _afterwards(stage: Stage, manager: Command, triggers: int) -> dict[str, float]:
    pubsub = stage.sandbox.pubsub
    _wait_until_idle(manager)
    before = stage.writes()
    time.sleep(IDLE_SECONDS)
    idle_writes = stage.writes() - before

    before, calls = stage.writes(), pubsub.calls.total()
    manager.stop()
    manager = stage.start_pilothouse()
    eventually(lambda: trigger_metric(manager, _PASSES) >= triggers, 600)
    _wait_until_idle(manager)
    restart = {
        "restart writes": stage.writes() - before,
        "restart calls": pubsub.calls.total() - calls,
        "restart memory": peak_mebibytes(manager.pid),
    }

    def begin_resync() -> None:
        # Coming back from Unmanaged queues every object, at the priority of a resync.
        for state in ("Unmanaged", "Managed"):
            _wait_until_idle(manager)
            passes = trigger_metric(manager, _PASSES)
            stage.sandbox.api.patch("ControlPlane", "cluster", "", {"spec": {"managementState": state}})
        while trigger_metric(manager, _PASSES) < passes + triggers / 20:
            time.sleep(0.01)

    busy: list[bool] = []
    latencies = {
        "latency": _median_latency(stage, manager, lambda: None),
        "resync latency": _median_latency(
            stage, manager, begin_resync, lambda: busy.append(trigger_metric(manager, "workqueue_depth") > 0)
        ),
    }
    return {"idle writes": idle_writes, **restart, **latencies, "inside resync": sum(busy)}


def _median_latency(
    stage: Stage, manager: Command, before: Callable[[], None], after: Callable[[], None] = lambda: None
) -> float:
    """Create to Ready, for Triggers that come one at a time."""
    seconds = []
    for _ in range(SAMPLES):
        _wait_until_idle(manager)
        before()
        count, started = len(stage.ready), time.monotonic()
        stage.create_trigger(count)
        seconds.append(stage.wait_ready(count + 1, manager) - started)
        after()
    return statistics.median(seconds)


def _wait_until_idle(manager: Command) -> None:
    passes = -1.0
    while passes != (passes := trigger_metric(manager, _PASSES)) or trigger_metric(
        manager, "workqueue_depth"
    ):
        time.sleep(0.5)
