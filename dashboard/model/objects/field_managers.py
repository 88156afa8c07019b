"""Reads `metadata.managedFields`: who owns which condition, and who owns which field."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from reconcilers.kube.managed_fields import owned_conditions
from reconcilers.kube.objects import ManagedFieldsEntry


class Owner(NamedTuple):
    manager: str
    operation: str
    subresource: str
    time: str
    # None where the list is atomic, and this manager owns all of it.
    types: frozenset[str] | None

    def owns(self, type: str) -> bool:
        return self.types is None or type in self.types


def condition_owners(entries: Sequence[ManagedFieldsEntry]) -> tuple[Owner, ...]:
    owners = []
    for entry in entries:
        claimed = entry.fields_v1.get("f:status", {}).get("f:conditions")
        if claimed is None:
            continue
        types = frozenset(owned_conditions(entry))
        if types or not claimed:
            owners.append(Owner(entry.manager, entry.operation, entry.subresource, entry.time, types or None))
    return tuple(owners)


def field_paths(fields: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """The leaves of a `fieldsV1` set, written as `status.conditions[type=Ready].reason`."""
    for key, inside in fields.items():
        if key == ".":
            continue
        path = prefix + _step(key)
        if inside.keys() - {"."}:
            yield from field_paths(inside, path)
        else:
            yield path.removeprefix(".")


def finalizer_owners(entries: Sequence[ManagedFieldsEntry]) -> dict[str, str]:
    """The manager that added each finalizer."""
    return {
        json.loads(key[2:]): entry.manager
        for entry in entries
        for key in entry.fields_v1.get("f:metadata", {}).get("f:finalizers", ())
        if key.startswith("v:")
    }


def _step(key: str) -> str:
    form, text = key[0], key[2:]
    if form == "f":
        return f"[{json.dumps(text)}]" if "." in text or "/" in text else f".{text}"
    if form == "k":
        return "[" + ",".join(f"{name}={value}" for name, value in json.loads(text).items()) + "]"
    return f"[{text}]"
