"""What order costs: in CPU over many keys, and in latency and memory beside a key that is stuck."""

from collections import defaultdict

import psutil
import uvloop

from benchmarks.delivery.load import Load, Side
from benchmarks.delivery.rounds import CPU, MEMORY, RATE, Figures

UNORDERED, ORDERED, BESIDE_STUCK = "Unordered", "Ordered", "Ordered, beside a stuck key"
LATENCY = "p50 at 200 a second, ms"
KEYS, STUCK_EVENTS = 1000, 10_000


async def _measure(sides: dict[str, Side], port: int, events: int, rounds: int) -> Figures:
    load, figures = Load(), defaultdict(list)
    await load.listen(port)
    await load.stick(sides[BESIDE_STUCK], STUCK_EVENTS)
    for _ in range(rounds):
        for name, side in sides.items():
            result, latency = await load.flat_out(side, events), await load.at_rate(side, 400, 200)
            memory = psutil.Process(side.pids[0]).memory_info().rss / 2**20
            for measured, value in zip(
                (RATE, CPU, MEMORY, LATENCY), (*result, memory, latency.p50), strict=True
            ):
                figures[name, measured].append(value)
    return figures


def run_order_rounds(sides: dict[str, Side], port: int, events: int, rounds: int) -> Figures:
    return uvloop.run(_measure(sides, port, events, rounds))
