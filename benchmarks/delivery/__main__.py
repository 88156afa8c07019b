"""Events a second, CPU and latency through `runbroker`, beside bare loops and, with --against, an earlier commit.

The sides take turns, so that noise falls on all alike. Each figure is the median of the rounds, and each ratio is
taken round by round. Exits 1 if a target is missed.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

from benchmarks.delivery.identity import BY_ADDRESS, BY_TOKEN, NOBODY, api_calls, known_senders
from benchmarks.delivery.load import BODY_BYTES, SENDERS, at_once
from benchmarks.delivery.order import BESIDE_STUCK, KEYS, LATENCY, ORDERED, UNORDERED, run_order_rounds
from benchmarks.delivery.rounds import (
    ALONE,
    CPU,
    HALF_P50,
    HALF_P99,
    MEMORY,
    OLD_ONE,
    OLD_TEN,
    ONE,
    RATE,
    TEN,
    Figures,
    run_rounds,
)
from benchmarks.delivery.sides import Stage
from controlplane.sandbox import Sandbox
from controlplane.sandbox.process import free_port
from tests.releases import FIRST_RELEASE, files_of

MANY = "`runbroker`, many Triggers that do not match"
SHARED = "`runbroker`, ten busy Brokers"
LOOPS = {"Bare loop, standard client": "standard", "Bare loop, batched client": "batched"}
REPLICAS = {"`runbroker`, two replicas": 2, "`runbroker`, four replicas": 4}
# Four processes that share nothing but the machine. They show what taking turns on its cores costs.
APART = "four installs at once"
# The most that the checkout may take, as a multiple of the first release's figure. Against any later commit, 1.
TARGETS = {(ONE, CPU): 0.6, (TEN, CPU): 0.4, (ONE, ALONE): 0.2, (ONE, MEMORY): 1.0, (TEN, MEMORY): 1.0}
# The most CPU an event with several replicas, as a multiple of that with one.
LEVEL = 1.25
# The most that knowing the sender may take: CPU as a multiple, and memory on top.
IDENTITY_CPU, IDENTITY_MIB = 1.1, 15
# The most that order may take: CPU as a multiple of none, and latency beside a stuck key as a multiple of without.
ORDER_CPU, STUCK_LATENCY = 4, 2


def ratio(figures: Figures, side: str, peer: str, measured: str) -> float:
    return statistics.median(
        a / b for a, b in zip(figures[side, measured], figures[peer, measured], strict=True)
    )


def shown(values: list[float]) -> str:
    middle = statistics.median(values)
    return f"{middle:,.0f}" if middle >= 20 else f"{middle:.1f}"


def verdict(value: float, most: float | None) -> str:
    return " | " if most is None else f"{most:g} | {'met' if value <= most else 'MISSED'}"


def beside_loops(figures: Figures) -> list[str]:
    lines = [
        "| Side | Events/s | Of standard | Of batched | CPU µs an event | Memory MiB |",
        "|---|--:|--:|--:|--:|--:|",
    ]
    for name in (*LOOPS, ONE, MANY, SHARED):
        shares = (f"{ratio(figures, name, loop, RATE):.2f}" for loop in LOOPS)
        cells = (
            name,
            shown(figures[name, RATE]),
            *shares,
            shown(figures[name, CPU]),
            shown(figures[name, MEMORY]),
        )
        lines.append(f"| {' | '.join(cells)} |")
    return lines


def beside_commit(figures: Figures, commit: str) -> list[str]:
    lines = [
        f"| Matching Triggers | Measure | {commit} | Checkout | Ratio | Target | |",
        "|---|---|--:|--:|--:|--:|---|",
    ]
    for title, new, old in (("One", ONE, OLD_ONE), ("Ten", TEN, OLD_TEN)):
        for measured in (CPU, RATE, ALONE, HALF_P50, HALF_P99, MEMORY):
            value = ratio(figures, new, old, measured)
            cells = f"{shown(figures[old, measured])} | {shown(figures[new, measured])} | {value:.2f}"
            most = TARGETS.get((new, measured))
            most = most if commit == FIRST_RELEASE or most is None else 1
            lines.append(f"| {title} | {measured} | {cells} | {verdict(value, most)} |")
    lines += [
        "",
        "| Replicas | Events/s | CPU µs an event | Of one | Target | |",
        "|---|--:|--:|--:|--:|---|",
    ]
    for name, title in {ONE: 1, **REPLICAS, APART: "4 installs of one replica each"}.items():
        value = ratio(figures, name, ONE, CPU)
        cells = f"{shown(figures[name, RATE])} | {shown(figures[name, CPU])} | {value:.2f}"
        lines.append(f"| {title} | {cells} | {verdict(value, LEVEL if name in REPLICAS else None)} |")
    return lines


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.delivery", description=__doc__)
    parser.add_argument("--against", metavar="COMMIT", help="also run this commit, and two and four replicas")
    parser.add_argument(
        "--events", type=int, default=8000, help="in each round; a quarter of it for ten Triggers"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--unmatched", type=int, default=1000, help="Triggers that do not match")
    parser.add_argument(
        "--identity", action="store_true", help="instead, measure what knowing the sender costs"
    )
    parser.add_argument("--pods", type=int, default=5000, help="for --identity; 1,000 or more")
    parser.add_argument("--policies", type=int, default=1000, help="for --identity; 200 or more")
    parser.add_argument("--order", action="store_true", help="instead, measure what order costs")
    flags = parser.parse_args(argv)
    lines = (with_identity if flags.identity else with_order if flags.order else with_peers)(flags)
    print(
        f"{flags.events:,} events of {BODY_BYTES:,} bytes from {SENDERS} senders, {flags.rounds} rounds, "
        f"{os.cpu_count()} cores, Pub/Sub emulated.\n"
    )
    print("\n".join(lines))
    if misses := sum("MISSED" in line for line in lines):
        sys.exit(f"missed: {misses}")


def with_identity(flags: argparse.Namespace) -> list[str]:
    """Pods and policies are watched across a cluster, so the peer has one of its own."""
    with ExitStack() as stack:
        empty, full = (
            stack.enter_context(Sandbox(stack.enter_context(tempfile.TemporaryDirectory()))) for _ in range(2)
        )
        sink = f"http://127.0.0.1:{(port := free_port())}/"
        sides = {NOBODY: Stage(empty, stack, sink).data_plane("nobody")}
        sides |= known_senders(full, Stage(full, stack, sink), flags.pods, flags.policies)
        pool = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
        calls = api_calls(full)
        figures = pool.submit(run_rounds, sides, port, flags.events, flags.rounds).result()
        calls = api_calls(full) - calls
    lines = [
        "| Sender known | CPU µs an event | Ratio | Target | | More memory, MiB | Target | |",
        "|---|--:|--:|--:|---|--:|--:|---|",
    ]
    for name in sides:
        cpu, measured = ratio(figures, name, NOBODY, CPU), name in (BY_ADDRESS, BY_TOKEN)
        memory = statistics.median(figures[name, MEMORY]) - statistics.median(figures[NOBODY, MEMORY])
        cells = f"{cpu:.2f} | {verdict(cpu, IDENTITY_CPU if measured else None)} | {memory:.1f}"
        cells += f" | {verdict(memory, IDENTITY_MIB if measured else None)}"
        lines.append(f"| {name} | {shown(figures[name, CPU])} | {cells} |")
    events = 2 * flags.rounds * flags.events
    return [*lines, "", f"{events:,} events cost {calls:,.0f} API calls, with {SENDERS} tokens to review."]


def with_order(flags: argparse.Namespace) -> list[str]:
    with ExitStack() as stack:
        sandbox = stack.enter_context(Sandbox(stack.enter_context(tempfile.TemporaryDirectory())))
        stage = Stage(sandbox, stack, f"http://127.0.0.1:{(port := free_port())}/")
        sides = {
            name: stage.data_plane(f"side{number}", ordered=name != UNORDERED)._replace(keys=KEYS)
            for number, name in enumerate((UNORDERED, ORDERED, BESIDE_STUCK))
        }
        pool = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
        figures = pool.submit(run_order_rounds, sides, port, flags.events, flags.rounds).result()
    measures = (RATE, CPU, LATENCY, MEMORY)
    lines = [f"| Trigger | {' | '.join(measures)} |", "|---|--:|--:|--:|--:|"]
    lines += [f"| {name} | {' | '.join(shown(figures[name, each]) for each in measures)} |" for name in sides]
    cpu, latency = ratio(figures, ORDERED, UNORDERED, CPU), ratio(figures, BESIDE_STUCK, ORDERED, LATENCY)
    return [
        *lines,
        "",
        "| Measure | Ratio | Target | |",
        "|---|--:|--:|---|",
        f"| CPU, of unordered | {cpu:.2f} | {verdict(cpu, ORDER_CPU)} |",
        f"| Latency beside a stuck key, of without | {latency:.2f} | {verdict(latency, STUCK_LATENCY)} |",
    ]


def with_peers(flags: argparse.Namespace) -> list[str]:
    with ExitStack() as stack:
        sandbox, port = (
            stack.enter_context(Sandbox(stack.enter_context(tempfile.TemporaryDirectory()))),
            free_port(),
        )
        stage = Stage(sandbox, stack, f"http://127.0.0.1:{port}/")
        sides = {name: stage.bare_loop(kind) for name, kind in LOOPS.items()}
        sides[SHARED] = stage.data_plane("shared", brokers=10)
        sides[MANY] = stage.data_plane("many", unmatched=flags.unmatched)
        sides[ONE] = stage.data_plane("new")
        if flags.against:
            old = files_of(flags.against)
            sides[OLD_ONE] = stage.data_plane("old", old)
            sides |= {
                name: stage.data_plane(f"new{count}", replicas=count) for name, count in REPLICAS.items()
            }
            sides[APART] = at_once([stage.data_plane(f"apart{number}") for number in range(4)])
            sides[TEN] = stage.data_plane("ten", matching=10)
            sides[OLD_TEN] = stage.data_plane("old-ten", old, matching=10)
        # The emulator runs in this process, so the load gets one of its own.
        pool = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
        figures = pool.submit(run_rounds, sides, port, flags.events, flags.rounds).result()
    return beside_loops(figures) + (["", *beside_commit(figures, flags.against)] if flags.against else [])


if __name__ == "__main__":
    main(sys.argv[1:])
