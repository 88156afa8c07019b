"""CPU, calls, events a second and latency through `runbroker`, each beside a peer that takes turns with it.

A figure is the median of the rounds, with their range. Exits 1 if a target is missed.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from benchmarks.delivery.identity import BY_ADDRESS, BY_TOKEN, NOBODY, api_calls, known_senders
from benchmarks.delivery.load import SENDERS
from benchmarks.delivery.rounds import ALONE, CALLS, CPU, MEMORY, P50, P99, RATE, Figures, take_turns
from benchmarks.delivery.sides import Stage
from benchmarks.figures import ratios, report, shown, table, verdict
from controlplane.sandbox import Sandbox
from controlplane.sandbox.process import free_port
from tests.releases import LAST_RELEASE, files_of

# The most that knowing the sender may take: CPU as a multiple, and memory on top.
IDENTITY_CPU, IDENTITY_MIB = 1.1, 15
# The most that order may take: CPU as a multiple of none, and latency beside a stuck key as a multiple of without.
ORDER_CPU, STUCK_LATENCY = 4, 2
KEYS, STUCK_EVENTS = 1000, 10_000


@contextmanager
def staged(port: int) -> Iterator[tuple[Sandbox, Stage]]:
    with tempfile.TemporaryDirectory() as folder, Sandbox(folder) as sandbox, ExitStack() as stack:
        yield sandbox, Stage(sandbox, stack, f"http://127.0.0.1:{port}/")


def by_side(figures: Figures, title: str, measures: tuple[str, ...]) -> str:
    names = dict.fromkeys(name for name, _ in figures)
    return table(
        (title, *measures), ((name, *(shown(figures[name, each]) for each in measures)) for name in names)
    )


def beside_release(
    title: str, targets: dict[str, float], flags: argparse.Namespace, *, part: int = 1, **shape: Any
) -> str:
    """`targets` are the most that the checkout may take, as a multiple of the release's."""
    with staged(port := free_port()) as (sandbox, stage):
        sides = {
            "old": stage.data_plane("old", files_of(flags.against), **shape),
            "new": stage.data_plane("new", **shape),
        }
        figures = take_turns(sandbox, sides, port, flags.events // part, flags.rounds, latency=flags.latency)
    rows = []
    for each in (CPU, CALLS, RATE, MEMORY, *((ALONE, P50, P99) if flags.latency else ())):
        old, new = figures["old", each], figures["new", each]
        rows.append(
            (
                each,
                shown(old),
                shown(new),
                shown(ratios(new, old)),
                verdict(ratios(new, old), targets.get(each)),
            )
        )
    return table((title, flags.against, "Checkout", "Ratio", "Target"), rows)


def beside_loops(flags: argparse.Namespace) -> str:
    with staged(port := free_port()) as (sandbox, stage):
        sides = {f"Bare loop, {kind} client": stage.bare_loop(kind) for kind in ("standard", "batched")}
        sides["`runbroker`"] = stage.data_plane("new")
        sides["`runbroker`, 1,000 Triggers that do not match"] = stage.data_plane("many", unmatched=1000)
        return by_side(
            take_turns(sandbox, sides, port, flags.events, flags.rounds), "Side", (RATE, CPU, MEMORY)
        )


def with_identity(flags: argparse.Namespace) -> str:
    """Pods and policies are watched across a cluster, so the peer has one of its own."""
    with staged(port := free_port()) as (_, empty), staged(port) as (sandbox, stage):
        sides = {NOBODY: empty.data_plane("nobody")} | known_senders(
            sandbox, stage, flags.pods, flags.policies
        )
        calls = api_calls(sandbox)
        figures = take_turns(sandbox, sides, port, flags.events, flags.rounds)
        calls = api_calls(sandbox) - calls
    rows = []
    for name in (BY_ADDRESS, BY_TOKEN):
        cpu = ratios(figures[name, CPU], figures[NOBODY, CPU])
        memory = [a - b for a, b in zip(figures[name, MEMORY], figures[NOBODY, MEMORY], strict=True)]
        rows.append(
            (name, shown(cpu), verdict(cpu, IDENTITY_CPU), shown(memory), verdict(memory, IDENTITY_MIB))
        )
    cost = f"{2 * flags.rounds * flags.events:,} events cost {calls:,.0f} API calls, with {SENDERS} tokens to review."
    return (
        table(("Sender known", "CPU an event", "Target", "More memory, MiB", "Target"), rows) + f"\n{cost}\n"
    )


def with_order(flags: argparse.Namespace) -> str:
    unordered, ordered, stuck = "Unordered", "Ordered", "Ordered, beside a stuck key"
    with staged(port := free_port()) as (sandbox, stage):
        sides = {
            unordered: stage.data_plane("unordered")._replace(keys=KEYS),
            ordered: stage.data_plane("ordered", ordered=True)._replace(keys=KEYS),
            stuck: stage.data_plane("stuck", ordered=True)._replace(keys=KEYS, stuck=STUCK_EVENTS),
        }
        figures = take_turns(sandbox, sides, port, flags.events // 2, flags.rounds, latency=True)
    cpu = ratios(figures[ordered, CPU], figures[unordered, CPU])
    latency = ratios(figures[stuck, P50], figures[ordered, P50])
    rows = [
        ("CPU, of unordered", shown(cpu), verdict(cpu, ORDER_CPU)),
        ("Latency beside a stuck key, of without", shown(latency), verdict(latency, STUCK_LATENCY)),
    ]
    return (
        by_side(figures, "Trigger", (RATE, CPU, P50, MEMORY))
        + "\n"
        + table(("Measure", "Ratio", "Target"), rows)
    )


CASES: dict[str, Callable[[argparse.Namespace], str]] = {
    "one-trigger": partial(beside_release, "One Trigger", {CPU: 1}),
    "ten-triggers": partial(beside_release, "Ten Triggers", {CPU: 1}, part=4, matching=10),
    "100-brokers": partial(
        beside_release, "100 Brokers", {CPU: 0.6, CALLS: 0.5}, part=2, brokers=100, unmatched=0
    ),
    "500-brokers": partial(beside_release, "500 Brokers", {CPU: 0.4}, part=2, brokers=500, unmatched=0),
    "loops": beside_loops,
    "order": with_order,
    "identity": with_identity,
}


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.delivery", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; default: all")
    parser.add_argument(
        "--against", default=LAST_RELEASE, metavar="COMMIT", help="the peer of the first four cases"
    )
    parser.add_argument("--events", type=int, default=8000, help="in a round; the costly cases send a part")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--latency", action="store_true", help="also time events in the first four cases")
    parser.add_argument("--pods", type=int, default=5000, help="for identity; 1,000 or more")
    parser.add_argument("--policies", type=int, default=1000, help="for identity; 200 or more")
    flags = parser.parse_args(argv)
    if unknown := set(flags.cases) - set(CASES):
        parser.error(f"there is no case {min(unknown)}; choose from {', '.join(CASES)}")
    report(CASES[name](flags) for name in flags.cases or CASES)


if __name__ == "__main__":
    main(sys.argv[1:])
