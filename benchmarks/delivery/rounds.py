"""The rounds of measuring. The emulator runs in this process, so the load gets one of its own."""

import multiprocessing
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor

import psutil
import uvloop

from benchmarks.delivery.load import WARM_UP, Load, Side
from controlplane.sandbox import Sandbox

# By side and measure, one number for each round.
Figures = dict[tuple[str, str], list[float]]

RATE, CPU, MEMORY, CALLS = "Events/s", "CPU µs an event", "Memory MiB", "Calls to Pub/Sub an event"
P50, P99, ALONE = "p50 at 200 a second, ms", "p99 at 200 a second, ms", "A lone event, ms"
_STEADY_RATE = 200


def take_turns(
    sandbox: Sandbox, sides: dict[str, Side], port: int, events: int, rounds: int, *, latency: bool = False
) -> Figures:
    figures: Figures = defaultdict(list)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for side in sides.values():
            if side.stuck:
                pool.submit(_stick, side, port).result()
        for number in range(rounds):
            for name, side in list(sides.items())[:: -1 if number % 2 else 1]:
                sandbox.pubsub.history.clear()
                measured = pool.submit(_flat_out, side, port, events).result()
                if side.paths:
                    calls = sandbox.pubsub.count(matching=f"_{side.paths[0].split('/')[1]}_")
                    measured[CALLS] = calls / (events + WARM_UP // side.copies)
                if latency:
                    measured |= pool.submit(_steady, side, port).result()
                measured[MEMORY] = sum(psutil.Process(pid).memory_info().rss for pid in side.pids) / 2**20
                for measure, value in measured.items():
                    figures[name, measure].append(value)
    return figures


def _stick(side: Side, port: int) -> None:
    uvloop.run(Load().serving(port, lambda load: load.stick(side)))


def _flat_out(side: Side, port: int, events: int) -> dict[str, float]:
    result = uvloop.run(Load().serving(port, lambda load: load.flat_out(side, events)))
    return {RATE: result.per_second, CPU: result.cpu_microseconds}


def _steady(side: Side, port: int) -> dict[str, float]:
    async def measure(load: Load) -> dict[str, float]:
        steady = await load.at_rate(side, 2 * _STEADY_RATE, _STEADY_RATE)
        return {P50: steady.p50, P99: steady.p99, ALONE: (await load.one_after_another(side, 30)).p50}

    return uvloop.run(Load().serving(port, measure))
