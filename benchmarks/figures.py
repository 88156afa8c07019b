"""How every benchmark shows what it measured over its rounds."""

import statistics
import sys
from collections.abc import Iterable, Sequence


def shown(values: Sequence[float]) -> str:
    """The median, and the range in brackets."""
    middle = statistics.median(values)
    digits = 0 if middle >= 20 else 1 if middle >= 3 else 2
    if len(values) == 1:
        return f"{middle:,.{digits}f}"
    return f"{middle:,.{digits}f} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"


def ratios(ours: Sequence[float], peers: Sequence[float]) -> list[float]:
    """Round by round, so that a slow minute falls on both."""
    return [one / other for one, other in zip(ours, peers, strict=True)]


def verdict(values: Sequence[float], most: float | None) -> str:
    return "" if most is None else f"{most:.4g}, {'met' if statistics.median(values) <= most else 'MISSED'}"


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heads, ["---"] * len(heads), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines) + "\n"


def report(tables: Iterable[str]) -> None:
    """Prints each as it comes, and exits 1 if a target was missed."""
    misses = 0
    for each in tables:
        print(each, flush=True)
        misses += each.count("MISSED")
    if misses:
        sys.exit(f"missed: {misses}")
