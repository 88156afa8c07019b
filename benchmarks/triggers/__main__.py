"""The manager with many waiting Triggers, and start-up: against the floor, and against an earlier release."""

import argparse
import compileall
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from benchmarks.figures import ratios, report, shown, table, verdict
from benchmarks.triggers import measures as m
from benchmarks.triggers.stage import CHECKOUT
from tests.releases import LAST_RELEASE, files_of

_HEADS = ("Measure", "Median (range)", "At most")


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.triggers", description=__doc__)
    add = parser.add_argument
    add("--triggers", type=int, default=2000, help="0 measures only start-up")
    add("--brokers", type=int, default=1, help="how many Brokers they are spread over")
    add("--rounds", type=int, default=3, help="start-up gets three times as many")
    add("--against", default=LAST_RELEASE, metavar="COMMIT")
    add("--kopf", action="store_true", help="add the same job written with kopf")
    add("--restart", action="store_true", help="add what an idle manager, a restart and a resync cost")
    flags = parser.parse_args(argv)
    versions = {m.OURS: CHECKOUT, flags.against: files_of(flags.against)}
    for files in versions.values():
        # As in an image. Otherwise the version that was just unpacked would pay for compiling.
        for package in ("controlplane", "dashboard", "dataplane", "reconcilers"):
            compileall.compile_dir(files / package, quiet=1)
    report(_tables(versions, flags))


def _tables(versions: Mapping[str, Path], flags: argparse.Namespace) -> Iterator[str]:
    old, starts = flags.against, m.starts(versions, 3 * flags.rounds)
    yield table(
        ("From start to ready", "Seconds", f"{old}, seconds", "Ratio", "At most"),
        (
            (each, shown(ours), shown(theirs), *_judged(ratios(ours, theirs), 0.7))
            for each in (m.MANAGER, m.DATA_PLANE, m.WHY)
            for ours, theirs in [(starts[m.OURS, each], starts[old, each])]
        ),
    )
    if not flags.triggers:
        return

    names, races = (
        [m.FLOOR, *[m.KOPF] * flags.kopf, old, m.OURS],
        defaultdict[tuple[str, str], list[float]](list),
    )
    for name in m.in_turns(names, flags.rounds):
        for measure, value in m.race(
            name, versions.get(name), flags.triggers, flags.brokers, flags.restart
        ).items():
            races[name, measure].append(value)
    columns = (m.WALL, m.CPU, m.MEMORY, m.WRITES, m.SERVER_CPU)
    yield table(
        (f"{flags.triggers:,} Triggers", *columns),
        ((name, *(shown(races[name, each]) for each in columns)) for name in names),
    )
    yield table(_HEADS, _verdicts(races, old, starts[m.OURS, m.FIRST][0]))


def _verdicts(races: m.Figures, old: str, first: float) -> Iterator[tuple[str, ...]]:
    for label, measure, peer, most in (
        ("CPU", m.CPU, old, 0.85),
        ("Peak memory", m.MEMORY, old, 0.85),
        ("Time to Ready", m.WALL, m.FLOOR, 1.25),
        ("CPU", m.CPU, m.KOPF, 0.5),
        ("Peak memory", m.MEMORY, m.KOPF, None),
    ):
        if (peer, measure) in races:
            yield (
                f"{label}, against {peer}",
                *_judged(ratios(races[m.OURS, measure], races[peer, measure]), most),
            )
    for measure, limit in (
        (m.WRITES, 2.1),
        (m.IDLE_WRITES, 0),
        (m.RESTART_WRITES, 0),
        (m.RESTART_CALLS, 199),
        (m.RESTART_MEMORY, None),
    ):
        if (m.OURS, measure) in races:
            yield measure, *_judged(races[m.OURS, measure], limit)
    for measure in (m.ONE_MORE, m.IN_RESYNC):
        if times := races.get((m.OURS, measure)):
            yield (
                f"{measure}, against {first:.0f} ms when empty",
                *_judged([each / first for each in times], 2),
            )


def _judged(values: list[float], most: float | None) -> tuple[str, str]:
    return shown(values), verdict(values, most)


if __name__ == "__main__":
    main(sys.argv[1:])
