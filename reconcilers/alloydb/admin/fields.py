"""A row of a kind's field table, which says how one spec field meets the API.

Mapping in both directions, the diff, the update mask, range checks and immutability all follow from the table.
"""

import enum
import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

INT32 = 2**31 - 1


class Refers(enum.Enum):
    NETWORK = enum.auto()
    KEY = enum.auto()
    CLUSTER = enum.auto()


@dataclass(frozen=True, eq=False)
class Field:
    # Dotted, from the top of the object.
    path: str
    # Dotted, in the JSON form of the API's message. Empty if the message has no such field.
    api: str
    # Empty if the field is immutable.
    mask: str
    # Whether Get can be relied on to return it.
    readable: bool = True
    # The first release took the field for readable, and so kept no record of what it sent.
    once_readable: bool = False
    # Although it is immutable, it may be taken out of the spec.
    removable: bool = False
    secret: bool = False
    refers: Refers | None = None
    # Turns a value that is not empty into the form in which two are compared.
    canonical: Callable[[Any], Any] = lambda value: value
    # The other member of the API's oneof, which setting this field removes.
    displaces: str = ""
    choices: tuple[str, ...] = ()
    between: tuple[int, int] | None = None

    def same(self, one: Any, other: Any) -> bool:
        """`false`, `0`, `[]` and `{}` equal an absent value, as the API does not tell them apart."""
        if not one or not other:
            return not one and not other
        return bool(self.canonical(one) == self.canonical(other))


LABELS = Field("metadata.labels", "labels", "labels")


def seconds(duration: str) -> Decimal:
    return Decimal(duration.removesuffix("s"))


def snake_case(path: str) -> str:
    return re.sub("[A-Z]", lambda letter: "_" + letter[0].lower(), path)


def leaf(path: str, **facts: Any) -> Field:
    """A field that is updated by its own mask path."""
    return Field(f"spec.{path}", path, snake_case(path), **facts)


def part(path: str, **facts: Any) -> Field:
    """A field that is updated by replacing the top-level message that it is part of."""
    return Field(f"spec.{path}", path.removesuffix("Ref"), snake_case(path.partition(".")[0]), **facts)


def fixed(path: str, **facts: Any) -> Field:
    """A field that is set only at creation."""
    return Field(f"spec.{path}", path.removesuffix("Ref"), "", **facts)
