"""What differs between a resolved spec and the cloud, and the update mask that follows."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from dataclasses import field as attribute
from typing import Any

from reconcilers.alloydb.admin.fields import Field
from reconcilers.alloydb.admin.mapping import Message, Values, from_api

HIDDEN = "(sensitive)"


@dataclass(frozen=True)
class Desired:
    """A spec with its references resolved."""

    name: str
    values: Values = attribute(repr=False)
    # What is stored in place of a password, to tell when it changes.
    password_mark: str = attribute(default="", repr=False)

    def storable(self, field: Field) -> Any:
        return self.password_mark if field.secret else self.values[field]

    @property
    def password(self) -> str:
        return next((value for field, value in self.values.items() if field.secret), "")

    @property
    def unreadable(self) -> dict[str, Any]:
        return {field.path: self.storable(field) for field in self.values if not field.readable}

    @property
    def digest(self) -> str:
        return digest_of([self.name, {field.path: self.storable(field) for field in self.values}])


@dataclass(frozen=True)
class Row:
    """One managed field. A password is in neither of its values."""

    field: Field
    desired: Any
    actual: Any
    differs: bool


def compare(desired: Desired, actual: Message | None, sent: Mapping[str, Any]) -> list[Row]:
    """An unreadable field that the answer lacks is compared with `sent`, which holds what was last sent."""
    found = from_api(desired.values, actual or {})
    rows = []
    for field in desired.values:
        wanted = desired.storable(field)
        has = None if actual is None else found.get(field, None if field.readable else sent.get(field.path))
        differs = actual is None or not field.same(wanted, has)
        if field.secret:
            wanted, has = HIDDEN, has and HIDDEN
        rows.append(Row(field, wanted, has, differs))
    return rows


def mask_of(rows: Iterable[Row]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(row.field.mask for row in rows if row.differs and row.field.mask))


def digest_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def show(value: Any) -> str:
    return "(unset)" if value is None else HIDDEN if value is HIDDEN else json.dumps(value, sort_keys=True)
