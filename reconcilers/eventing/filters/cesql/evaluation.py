"""Checks a tree and evaluates it. Evaluation stops at the first error, as the specification allows."""

import difflib
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from reconcilers.eventing.filters.cesql.functions import FUNCTIONS
from reconcilers.eventing.filters.cesql.like import Pattern
from reconcilers.eventing.filters.cesql.meter import Meter
from reconcilers.eventing.filters.cesql.syntax import InvalidExpression, Node, parse
from reconcilers.eventing.filters.cesql.values import (
    CASTS,
    HIGHEST,
    LOWEST,
    EvaluationError,
    Scalar,
    in_range,
    to_boolean,
    to_string,
)

Attributes = Mapping[str, Scalar]

_STEPS_FOR_A_NODE = 3
_STEPS_FOR_AN_OPERATION = 10


class Evaluated(NamedTuple):
    value: Scalar
    error: EvaluationError | None = None


class Expression:
    """Raises InvalidExpression for bad syntax, or a call that no function takes."""

    def __init__(self, text: str) -> None:
        self.tree = parse(text)
        self.nodes = 0
        for node in _walk(self.tree):
            _check(node)
            self.nodes += 1
        self.result = _result_type(self.tree)
        self._patterns: dict[str, Pattern] = {}

    def evaluate(self, attributes: Attributes, meter: Meter | None = None) -> Evaluated:
        """Raises OverBudget once `meter` has run out."""
        meter = meter or Meter()
        meter.spend(self.nodes * _STEPS_FOR_A_NODE)
        try:
            return Evaluated(_Evaluation(attributes, meter, self._patterns).value_of(self.tree))
        except EvaluationError as failure:
            if failure.origin is self.tree and failure.value is not None:
                return Evaluated(failure.value, failure)
            return Evaluated((self.result or bool)(), failure)


@lru_cache(maxsize=1024)
def check(expression: str) -> str | None:
    """What is wrong with a filter's expression, or None."""
    try:
        result = Expression(expression).result
    except InvalidExpression as error:
        return f"not valid CloudEvents SQL: {error}"
    if result in (int, str):
        found = "an integer" if result is int else "a string"
        return f"the result is {found}, so no event would pass: compare it with something"
    return None


def _divide(left: int, right: int) -> int:
    if right == 0:
        raise EvaluationError("math", "division by zero")
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


def _invert(value: Scalar) -> bool:
    # The conformance kit wants this error of NOT, though an integer casts to a boolean elsewhere.
    if type(value) is int:
        raise EvaluationError("cast", "NOT takes a boolean, not an integer", True)
    return not to_boolean(value)


class _Operator(NamedTuple):
    run: Callable[..., Scalar]
    # What each operand is cast to. None takes any type.
    operands: tuple[type | None, ...]
    result: type


def _arithmetic(compute: Callable[[int, int], int]) -> _Operator:
    return _Operator(lambda left, right: in_range(compute(left, right)), (int, int), int)


_OPERATORS = {
    "NOT": _Operator(_invert, (None,), bool),
    "negative": _Operator(lambda number: in_range(-number), (int,), int),
    "+": _arithmetic(operator.add),
    "-": _arithmetic(operator.sub),
    "*": _arithmetic(operator.mul),
    "/": _arithmetic(_divide),
    "%": _arithmetic(lambda left, right: left - right * _divide(left, right)),
    "<": _Operator(operator.lt, (int, int), bool),
    "<=": _Operator(operator.le, (int, int), bool),
    ">": _Operator(operator.gt, (int, int), bool),
    ">=": _Operator(operator.ge, (int, int), bool),
    "=": _Operator(lambda left, right: CASTS[type(right)](left) == right, (None, None), bool),
    "!=": _Operator(lambda left, right: CASTS[type(right)](left) != right, (None, None), bool),
}
_LOGIC: dict[str, Callable[[Any], bool]] = {"AND": all, "OR": any, "XOR": lambda each: sum(each) % 2 == 1}


def _walk(tree: Node) -> Iterator[Node]:
    left = [tree]
    while left:
        node = left.pop()
        yield node
        left += node.operands[::-1]


def _check(node: Node) -> None:
    if node.operator == "literal" and isinstance(node.value, int) and not LOWEST <= node.value <= HIGHEST:
        raise InvalidExpression(f"{str(node.value)[:40]} does not fit in a 32-bit integer")
    if node.operator != "call":
        return
    if (function := FUNCTIONS.get(node.value)) is None:
        nearest = difflib.get_close_matches(node.value[:40], FUNCTIONS, 1)
        hint = f"; did you mean {nearest[0]}?" if nearest else ""
        raise InvalidExpression(f"there is no function {node.value[:40]}{hint}")
    if function.parameters(len(node.operands)) is None:
        raise InvalidExpression(f"there is no function {node.value} with {len(node.operands)} arguments")


def _result_type(node: Node) -> type | None:
    """None for an attribute, whose type only an event can tell."""
    if node.operator in ("literal", "attribute"):
        return type(node.value) if node.operator == "literal" else None
    if node.operator == "call":
        return FUNCTIONS[node.value].result
    return _OPERATORS[node.operator].result if node.operator in _OPERATORS else bool


class _Evaluation:
    """One expression on one event."""

    __slots__ = ("_attributes", "_meter", "_patterns")

    def __init__(self, attributes: Attributes, meter: Meter, patterns: dict[str, Pattern]) -> None:
        self._attributes = attributes
        self._meter = meter
        self._patterns = patterns

    def value_of(self, node: Node) -> Any:
        name = node.operator
        if name == "literal":
            return node.value
        if name == "attribute":
            if (value := self._attributes.get(node.value)) is None:
                raise EvaluationError("missingAttribute", f"the event has no attribute {node.value}")
            return self._metered(value)
        if name in _OPERATORS:
            return self._apply(node, _OPERATORS[name].run, _OPERATORS[name].operands)
        if name in _LOGIC:
            return _LOGIC[name](to_boolean(self.value_of(each)) for each in node.operands)
        if name == "call":
            function = FUNCTIONS[node.value]
            return self._metered(
                self._apply(node, function.run, function.parameters(len(node.operands)) or ())
            )
        if name == "EXISTS":
            return node.value in self._attributes
        subject = self.value_of(node.operands[0])
        if name == "LIKE":
            if node.value not in self._patterns:
                self._patterns[node.value] = Pattern(node.value)
            return self._patterns[node.value].matches(to_string(subject), self._meter)
        cast = CASTS[type(subject)]
        return any(cast(self.value_of(member)) == subject for member in node.operands[1:])

    def _apply(self, node: Node, function: Callable[..., Scalar], types: Sequence[type | None]) -> Scalar:
        self._meter.spend(_STEPS_FOR_AN_OPERATION)
        arguments = []
        for operand, wanted in zip(node.operands, types, strict=True):
            value = self.value_of(operand)
            arguments.append(value if wanted is None else CASTS[wanted](value))
        try:
            return function(*arguments)
        except EvaluationError as failure:
            failure.origin = node
            raise

    def _metered(self, value: Scalar) -> Scalar:
        """Each string is used once, by a function or a cast whose time is linear in it. That use is paid here."""
        if isinstance(value, str) and len(value) > 16:
            self._meter.spend(len(value) // (64 if value.isascii() else 8))
        return value
