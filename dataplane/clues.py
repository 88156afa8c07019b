"""Pure: the simple facts without which an event cannot pass a Trigger's filters."""

from typing import Literal, NamedTuple

from reconcilers.eventing.cesql import InvalidExpression
from reconcilers.eventing.cesql.like import Pattern
from reconcilers.eventing.cesql.syntax import Node
from reconcilers.eventing.matching import expression
from reconcilers.eventing.targets.model import Target
from reconcilers.eventing.types import Filter


class Clue(NamedTuple):
    """An empty prefix says only that the attribute is present."""

    attribute: str
    how: Literal["exact", "prefix", "suffix", "integer"]
    value: str


# At least one of its clues holds for every event that passes.
Choice = tuple[Clue, ...]


def choices_for(target: Target) -> list[Choice]:
    if target.filters:
        return [choice for each in target.filters for choice in _of_filter(each)]
    wanted = target.filter_attributes.items()
    return [(Clue(name, "exact" if value else "prefix", value),) for name, value in wanted]


def _of_filter(entry: Filter) -> list[Choice]:
    choices: list[Choice] = [(Clue(name, "exact", value),) for name, value in entry.exact.items()]
    choices += [(Clue(name, "prefix", value),) for name, value in entry.prefix.items()]
    choices += [(Clue(name, "suffix", value),) for name, value in entry.suffix.items()]
    choices += [choice for each in entry.all for choice in _of_filter(each)]
    if entry.any:
        choices += _either([_of_filter(each) for each in entry.any])
    if entry.cesql:
        try:
            choices += _of_sql(expression(entry.cesql).tree)
        except InvalidExpression:
            choices.append(())
    return choices


def _either(branches: list[list[Choice]]) -> list[Choice]:
    """Any one choice from each branch will do. Branches tend to have the same shape, so pair them by position."""
    if not all(branches):
        return []
    ways = min(max(map(len, branches)), 4)
    return [tuple(clue for each in branches for clue in each[way % len(each)]) for way in range(ways)]


def _of_sql(node: Node) -> list[Choice]:
    if node.operator == "AND":
        return [choice for each in node.operands for choice in _of_sql(each)]
    if node.operator == "OR":
        return _either([_of_sql(each) for each in node.operands])
    if node.operator == "EXISTS":
        return [(Clue(node.value, "prefix", ""),)]
    names = [each.value for each in node.operands if each.operator == "attribute"]
    literals = [each.value for each in node.operands if each.operator == "literal"]
    if not names:
        return []
    name, leads = names[0], node.operands[0].operator == "attribute"
    if node.operator == "LIKE":
        pattern = Pattern(node.value)
        return [(Clue(name, "prefix", pattern.prefix),), (Clue(name, "suffix", pattern.suffix),)]
    compares = node.operator == "=" or (node.operator == "IN" and leads)
    if compares and len(literals) == len(node.operands) - 1:
        if all(type(each) is str for each in literals):
            return [tuple(Clue(name, "exact", each) for each in literals)]
        if node.operator == "=" and leads and type(literals[0]) is int:
            return [(Clue(name, "integer", str(literals[0])),)]
    # The first operand is always evaluated, and a missing attribute is an error.
    return [(Clue(name, "prefix", ""),)] if leads else []
