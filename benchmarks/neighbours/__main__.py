"""Runs each greedy tenant beside a quiet one, under the manifests' memory limits. Exits 1 on a miss."""

import argparse
import statistics
import sys
import traceback
from collections import defaultdict
from collections.abc import Iterator

from benchmarks.figures import report, shown, table, verdict
from benchmarks.neighbours import control_plane, dashboard, delivery
from benchmarks.neighbours.stage import Case, Figure, staged

CASES: dict[str, Case] = {
    each.__name__: each for each in (*delivery.CASES, *control_plane.CASES, *dashboard.CASES)
}


def figures_of(case: Case, commit: str) -> Iterator[Figure | str]:
    """The figures, and a text for whatever kept the case from finishing."""
    with staged(commit) as stage:
        try:
            yield from case(stage)
        except Exception as error:
            traceback.print_exc()
            yield f"{type(error).__name__}: {error}".splitlines()[0][:200]
        yield from (f"{name} went over its memory limit, and was killed" for name in stage.killed)


def case_table(case: Case, commit: str, rounds: int) -> str:
    """Each round measures the quiet tenant alone, and then beside the greedy one, in a new sandbox."""
    measured: defaultdict[str, list[Figure]] = defaultdict(list)
    rows = []
    for figure in (each for _ in range(rounds) for each in figures_of(case, commit)):
        if isinstance(figure, str):
            rows.append((figure, "", "", "MISSED"))
        else:
            measured[figure.measure].append(figure)
    for measure, figures in measured.items():
        alone = [each.alone for each in figures if each.alone is not None]
        most = [each.most for each in figures if each.most is not None]
        beside = [each.beside for each in figures]
        target = verdict(beside, statistics.median(most) if most else None)
        rows.append((measure, shown(alone) if alone else "", shown(beside), target))
    return table((case.__doc__ or "", "Alone", "Beside it", "Target"), rows)


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.neighbours", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"default: all of {', '.join(CASES)}")
    parser.add_argument(
        "--commit", default="", help="run the processes of this commit instead of the checkout's"
    )
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args(argv)
    if unknown := set(flags.cases) - set(CASES):
        parser.error(f"there is no case {', '.join(unknown)}")

    report(case_table(CASES[name], flags.commit, flags.rounds) for name in flags.cases or CASES)


if __name__ == "__main__":
    main(sys.argv[1:])
