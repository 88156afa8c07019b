"""Finds the Triggers that an event may match, at a cost that does not grow with those that it does not."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Generic, TypeVar

from dataplane.clues import Choice, Clue
from reconcilers.eventing.cesql.values import Failure, to_integer

T = TypeVar("T")


class Index(Generic[T]):
    """Each item is filed under the choice that it shares with the fewest others."""

    def __init__(self, items: Iterable[tuple[T, list[Choice]]]) -> None:
        items = list(items)
        shared = Counter(clue for _, choices in items for choice in choices for clue in choice)

        def crowding(choice: Choice) -> int:
            return sum(shared[clue] if clue.value else len(items) + 1 for clue in choice)

        self._always: list[T] = []
        self._filed: defaultdict[tuple[str, str, str], list[T]] = defaultdict(list)
        # For each attribute, the ways to look it up: how, and with how many of its characters.
        self._probes: defaultdict[str, set[tuple[str, int]]] = defaultdict(set)
        for item, choices in items:
            if not choices:
                self._always.append(item)
                continue
            for clue in min(choices, key=crowding):
                self._file(clue, item)

    def candidates(self, attributes: Mapping[str, str]) -> Iterable[T]:
        found = dict.fromkeys(self._always)
        for name in self._probes.keys() & attributes.keys():
            value = attributes[name]
            for how, length in self._probes[name]:
                if filed := self._filed.get((name, how, _part(value, how, length))):
                    found.update(dict.fromkeys(filed))
        return found

    def _file(self, clue: Clue, item: T) -> None:
        self._filed[clue].append(item)
        self._probes[clue.attribute].add(
            (clue.how, len(clue.value) if clue.how in ("prefix", "suffix") else 0)
        )


def _part(value: str, how: str, length: int) -> str:
    if how == "prefix":
        return value[:length]
    if how == "suffix":
        return value[-length:] if length else ""
    if how == "integer":
        with suppress(Failure):
            return str(to_integer(value))
    return value
