"""Finds the targets that an event may match, without looking at the others.

A target is filed under simple terms from its filters. For `type = 'a' AND region IN ('x', 'y')` there are two clauses:
(type is a), and (region is x, or region is y). An event that passes the filters meets every clause, but an event that
meets them need not pass.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import accumulate
from typing import Generic, Literal, NamedTuple, TypeVar

from reconcilers.eventing.filters.cesql import InvalidExpression
from reconcilers.eventing.filters.cesql.like import Pattern
from reconcilers.eventing.filters.cesql.syntax import Node
from reconcilers.eventing.filters.cesql.values import EvaluationError, to_integer
from reconcilers.eventing.filters.matching import AS_SENT, expression
from reconcilers.eventing.targets.model import Target
from reconcilers.eventing.types import Filter

_MAX_TERMS = 256


class Term(NamedTuple):
    """A test of one attribute. An empty prefix asks only that the attribute is present."""

    attribute: str
    how: Literal["exact", "prefix", "suffix", "integer"]
    value: str


# An event meets a clause if it meets any one of its terms.
Clause = tuple[Term, ...]


def clauses_for(target: Target) -> list[Clause]:
    if target.filters:
        clauses = [clause for each in target.filters for clause in _of_filter(each)]
        # Any few clauses will do, and the index holds them in memory.
        totals = accumulate(map(len, clauses := sorted(clauses, key=len)))
        return [clause for clause, total in zip(clauses, totals, strict=True) if total <= _MAX_TERMS]
    wanted = target.filter_attributes.items()
    return [(Term(name, "exact" if value else "prefix", value),) for name, value in wanted]


def _of_filter(entry: Filter) -> list[Clause]:
    clauses: list[Clause] = [(Term(name, "exact", value),) for name, value in entry.exact.items()]
    clauses += [(Term(name, "prefix", value),) for name, value in entry.prefix.items()]
    clauses += [(Term(name, "suffix", value),) for name, value in entry.suffix.items()]
    clauses += [clause for each in entry.all for clause in _of_filter(each)]
    if entry.any:
        clauses += _either([_of_filter(each) for each in entry.any])
    if entry.cesql:
        try:
            clauses += _of_sql(expression(entry.cesql).tree)
        except InvalidExpression:
            clauses.append(())
    return clauses


def _either(branches: list[list[Clause]]) -> list[Clause]:
    """Any one clause from each branch will do. Branches tend to have the same shape, so pair them by position."""
    if not all(branches):
        return []
    ways = min(max(map(len, branches)), 4)
    return [tuple(term for each in branches for term in each[way % len(each)]) for way in range(ways)]


def _of_sql(node: Node) -> list[Clause]:
    if node.operator == "AND":
        return [clause for each in node.operands for clause in _of_sql(each)]
    if node.operator == "OR":
        return _either([_of_sql(each) for each in node.operands])
    if node.operator == "EXISTS":
        return [(Term(node.value, "prefix", ""),)]
    names = [each.value for each in node.operands if each.operator == "attribute"]
    literals = [each.value for each in node.operands if each.operator == "literal"]
    if not names:
        return []
    name, leads = names[0], node.operands[0].operator == "attribute"
    if node.operator == "LIKE":
        pattern = Pattern(node.value)
        return [(Term(name, "prefix", pattern.prefix),), (Term(name, "suffix", pattern.suffix),)]
    compares = node.operator == "=" or (node.operator == "IN" and leads)
    if compares and len(literals) == len(node.operands) - 1:
        if all(type(each) is str for each in literals):
            return [tuple(Term(name, "exact", each) for each in literals)]
        if node.operator == "=" and leads and type(literals[0]) is int:
            return [(Term(name, "integer", str(literals[0])),)]
    # The first operand is always evaluated, and a missing attribute is an error.
    return [(Term(name, "prefix", ""),)] if leads else []


T = TypeVar("T")


class Index(Generic[T]):
    """Each item is filed under the clause that it shares with the fewest others."""

    def __init__(self, items: Iterable[tuple[T, list[Clause]]]) -> None:
        items = list(items)
        shared = Counter(term for _, clauses in items for clause in clauses for term in clause)

        def crowding(clause: Clause) -> int:
            return sum(shared[term] if term.value else len(items) + 1 for term in clause)

        self._always: list[T] = []
        self._filed: defaultdict[tuple[str, str, str], dict[T, None]] = defaultdict(dict)
        # For each attribute and its text as sent, the ways to look it up: how, and with how many of its characters.
        self._probes: defaultdict[str, set[tuple[str, int]]] = defaultdict(set)
        for item, clauses in items:
            if not clauses:
                self._always.append(item)
                continue
            for term in min(clauses, key=crowding):
                self._file(term, item)

    def candidates(self, attributes: Mapping[str, str]) -> Iterable[T]:
        found = dict.fromkeys(self._always)
        for key, text in attributes.items():
            for how, length in self._probes.get(key, ()):
                if filed := self._filed.get((key.removeprefix(AS_SENT), how, _part(text, how, length))):
                    found.update(filed)
        return found

    def _file(self, term: Term, item: T) -> None:
        self._filed[term][item] = None
        for key in (term.attribute, AS_SENT + term.attribute):
            self._probes[key].add((term.how, len(term.value) if term.how in ("prefix", "suffix") else 0))


def _part(value: str, how: str, length: int) -> str:
    if how == "prefix":
        return value[:length]
    if how == "suffix":
        return value[-length:] if length else ""
    if how == "integer":
        with suppress(EvaluationError):
            return str(to_integer(value))
    return value
