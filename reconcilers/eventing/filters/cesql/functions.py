"""The built-in functions."""

from collections.abc import Callable
from dataclasses import dataclass

from reconcilers.eventing.filters.cesql.values import (
    EvaluationError,
    Scalar,
    in_range,
    to_boolean,
    to_integer,
    to_string,
)

# Nested calls of CONCAT_WS would otherwise grow a string exponentially.
_LONGEST_STRING = 4096


@dataclass(frozen=True)
class Function:
    run: Callable[..., Scalar]
    result: type
    # None takes any type.
    required: tuple[type | None, ...]
    optional: tuple[type, ...] = ()
    rest: type | None = None

    def parameters(self, count: int) -> tuple[type | None, ...] | None:
        """The types of a call with `count` arguments, or None if there is no such call."""
        types = (*self.required, *self.optional, *([self.rest] * count if self.rest else []))
        return types[:count] if len(self.required) <= count <= len(types) else None


def _join(delimiter: str, *parts: str) -> str:
    if sum(map(len, parts)) + len(delimiter) * (len(parts) - 1) > _LONGEST_STRING:
        raise EvaluationError("functionEvaluation", f"a joined string is over {_LONGEST_STRING} characters")
    return delimiter.join(parts)


def _left(text: str, count: int) -> str:
    if count < 0:
        raise EvaluationError("functionEvaluation", f"LEFT cannot take {count} characters", text)
    return text[:count]


def _right(text: str, count: int) -> str:
    if count < 0:
        raise EvaluationError("functionEvaluation", f"RIGHT cannot take {count} characters", text)
    return text[-count:] if count else ""


def _substring(text: str, position: int, length: int | None = None) -> str:
    if abs(position) > len(text):
        raise EvaluationError("functionEvaluation", f"SUBSTRING starts at {position}, outside the string")
    if length is not None and length < 0:
        raise EvaluationError("functionEvaluation", f"SUBSTRING cannot take {length} characters")
    return text[position - 1 if position > 0 else position :][:length] if position else ""


FUNCTIONS = {
    "ABS": Function(lambda number: in_range(abs(number)), int, (int,)),
    "BOOL": Function(to_boolean, bool, (None,)),
    "CONCAT": Function(lambda *parts: _join("", *parts), str, (), rest=str),
    "CONCAT_WS": Function(_join, str, (str,), rest=str),
    "INT": Function(to_integer, int, (None,)),
    "LEFT": Function(_left, str, (str, int)),
    "LENGTH": Function(len, int, (str,)),
    "LOWER": Function(str.lower, str, (str,)),
    "RIGHT": Function(_right, str, (str, int)),
    "STRING": Function(to_string, str, (None,)),
    "SUBSTRING": Function(_substring, str, (str, int), optional=(int,)),
    "TRIM": Function(str.strip, str, (str,)),
    "UPPER": Function(str.upper, str, (str,)),
}
