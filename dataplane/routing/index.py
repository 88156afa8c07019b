"""Finds the Triggers that an event may match, without looking at the other Triggers."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Generic, TypeVar

from dataplane.routing.index_terms import Clause, Term
from reconcilers.eventing.filters.cesql.values import EvaluationError, to_integer

T = TypeVar("T")


class Index(Generic[T]):
    """Each item is filed under the clause that it shares with the fewest others."""

    def __init__(self, items: Iterable[tuple[T, list[Clause]]]) -> None:
        items = list(items)
        shared = Counter(term for _, clauses in items for clause in clauses for term in clause)

        def crowding(clause: Clause) -> int:
            return sum(shared[term] if term.value else len(items) + 1 for term in clause)

        self._always: list[T] = []
        self._filed: defaultdict[tuple[str, str, str], list[T]] = defaultdict(list)
        # For each attribute, the ways to look it up: how, and with how many of its characters.
        self._probes: defaultdict[str, set[tuple[str, int]]] = defaultdict(set)
        for item, clauses in items:
            if not clauses:
                self._always.append(item)
                continue
            for term in min(clauses, key=crowding):
                self._file(term, item)

    def candidates(self, attributes: Mapping[str, str]) -> Iterable[T]:
        found = dict.fromkeys(self._always)
        for name in self._probes.keys() & attributes.keys():
            value = attributes[name]
            for how, length in self._probes[name]:
                if filed := self._filed.get((name, how, _part(value, how, length))):
                    found.update(dict.fromkeys(filed))
        return found

    def _file(self, term: Term, item: T) -> None:
        self._filed[term].append(item)
        self._probes[term.attribute].add(
            (term.how, len(term.value) if term.how in ("prefix", "suffix") else 0)
        )


def _part(value: str, how: str, length: int) -> str:
    if how == "prefix":
        return value[:length]
    if how == "suffix":
        return value[-length:] if length else ""
    if how == "integer":
        with suppress(EvaluationError):
            return str(to_integer(value))
    return value
