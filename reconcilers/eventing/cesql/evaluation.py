"""Compiles a tree into closures. Evaluation stops at the first error, as the specification allows."""

import difflib
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from reconcilers.eventing.cesql.functions import FUNCTIONS
from reconcilers.eventing.cesql.like import Pattern
from reconcilers.eventing.cesql.syntax import InvalidExpression, Node, parse
from reconcilers.eventing.cesql.values import CASTS, HIGHEST, LOWEST, Failure, Scalar, in_range, to_boolean

Attributes = Mapping[str, Scalar]
Step = Callable[[Attributes], Any]


class Outcome(NamedTuple):
    value: Scalar
    error: Failure | None = None


class Expression:
    """Raises InvalidExpression for bad syntax, or a call that no function takes."""

    def __init__(self, text: str) -> None:
        self.tree = parse(text)
        self._run, self.result = _compile(self.tree)

    def evaluate(self, attributes: Attributes) -> Outcome:
        try:
            return Outcome(self._run(attributes))
        except Failure as failure:
            if failure.origin is self.tree and failure.value is not None:
                return Outcome(failure.value, failure)
            return Outcome((self.result or bool)(), failure)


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
        raise Failure("math", "division by zero")
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide,
    "%": lambda left, right: left - right * _divide(left, right),
}
_ORDER = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_LOGIC: dict[str, Callable[[Any], bool]] = {"AND": all, "OR": any, "XOR": lambda each: sum(each) % 2 == 1}


def _compile(node: Node) -> tuple[Step, type | None]:
    """The step, and its result's type if that is known before an event is."""
    name, value = node.operator, node.value
    if name == "literal":
        if isinstance(value, int) and not LOWEST <= value <= HIGHEST:
            raise InvalidExpression(f"{str(value)[:40]} does not fit in a 32-bit integer")
        return (lambda _: value), type(value)
    if name == "attribute":
        return _attribute(value), None
    if name == "EXISTS":
        return (lambda event: value in event), bool
    if name == "call":
        return _call(node)
    if name == "NOT":
        return _apply(node, _invert, [None]), bool
    if name == "negative":
        return _apply(node, lambda number: in_range(-number), [int]), int
    if name == "LIKE":
        return _apply(node, Pattern(value).matches, [str]), bool
    if name == "IN":
        return _among(*(_cast(each, None) for each in node.operands)), bool
    if name in _LOGIC:
        combine, steps = _LOGIC[name], [_cast(each, bool) for each in node.operands]
        return (lambda event: combine(step(event) for step in steps)), bool
    if name in _ARITHMETIC:
        compute = _ARITHMETIC[name]
        return _apply(node, lambda left, right: in_range(compute(left, right)), [int, int]), int
    if name in _ORDER:
        return _apply(node, _ORDER[name], [int, int]), bool
    wanted = name == "="
    return _apply(node, lambda left, right: (CASTS[type(right)](left) == right) is wanted, [None, None]), bool


def _cast(node: Node, wanted: type | None) -> Step:
    step, given = _compile(node)
    if wanted in (None, given):
        return step
    cast = CASTS[wanted or str]
    return lambda event: cast(step(event))


def _apply(node: Node, function: Callable[..., Scalar], types: Any) -> Step:
    steps = [_cast(operand, wanted) for operand, wanted in zip(node.operands, types, strict=True)]

    def apply(event: Attributes) -> Scalar:
        arguments = [step(event) for step in steps]
        try:
            return function(*arguments)
        except Failure as failure:
            failure.origin = node
            raise

    return apply


def _attribute(name: str) -> Step:
    def read(event: Attributes) -> Scalar:
        if (value := event.get(name)) is None:
            raise Failure("missingAttribute", f"the event has no attribute {name}")
        return value

    return read


def _call(node: Node) -> tuple[Step, type]:
    if (function := FUNCTIONS.get(node.value)) is None:
        nearest = "".join(
            f"; did you mean {each}?" for each in difflib.get_close_matches(node.value, FUNCTIONS, 1)
        )
        raise InvalidExpression(f"there is no function {node.value[:40]}{nearest}")
    if (types := function.parameters(len(node.operands))) is None:
        raise InvalidExpression(f"there is no function {node.value} with {len(node.operands)} arguments")
    return _apply(node, function.run, types), function.result


def _invert(value: Scalar) -> bool:
    # The conformance kit wants this error of NOT, though an integer casts to a boolean elsewhere.
    if type(value) is int:
        raise Failure("cast", "NOT takes a boolean, not an integer", True)
    return not to_boolean(value)


def _among(subject: Step, *members: Step) -> Step:
    def among(event: Attributes) -> bool:
        value = subject(event)
        cast = CASTS[type(value)]
        return any(cast(member(event)) == value for member in members)

    return among
