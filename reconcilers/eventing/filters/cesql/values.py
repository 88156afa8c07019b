"""The three types, the casts between them, and the errors of evaluation."""

import re
from collections.abc import Callable
from typing import Any

Scalar = str | int | bool

LOWEST, HIGHEST = -(2**31), 2**31 - 1
_INTEGER = re.compile(r"([+-]?)(?=[0-9])0*+([0-9]{0,10})")


class EvaluationError(Exception):
    """`kind` is the specification's name for the error. `value` is the result that goes with it, if not zero."""

    def __init__(self, kind: str, message: str, value: Scalar | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.value = value
        self.origin: object = None


def to_string(value: Scalar) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def to_integer(value: Scalar) -> int:
    if not isinstance(value, str):
        return int(value)
    if (match := _INTEGER.fullmatch(value)) and LOWEST <= (
        number := int(f"{match[1]}0{match[2]}")
    ) <= HIGHEST:
        return number
    raise EvaluationError("cast", f"{value[:40]!r} is not a 32-bit integer")


def to_boolean(value: Scalar) -> bool:
    if not isinstance(value, str):
        return bool(value)
    if len(value) <= 5 and value.lower() in ("true", "false"):
        return value.lower() == "true"
    raise EvaluationError("cast", f"{value[:40]!r} is neither true nor false")


CASTS: dict[type, Callable[[Scalar], Any]] = {str: to_string, int: to_integer, bool: to_boolean}


def in_range(number: int) -> int:
    if not LOWEST <= number <= HIGHEST:
        raise EvaluationError("math", f"{number} does not fit in 32 bits", max(LOWEST, min(number, HIGHEST)))
    return number
