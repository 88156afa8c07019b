"""Between a spec and the API's messages, by a field table. Messages are in their JSON form."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from reconcilers.alloydb.admin.fields import LABELS, Field
from reconcilers.alloydb.annotations import MADE_FOR, MANAGED_BY_LABEL
from reconcilers.alloydb.types import Password, Ref, Resource

Message = dict[str, Any]
Values = Mapping[Field, Any]

MANAGED_LABEL = {"managed-by-cnrm": "true"}


def value_at(message: Message, path: str) -> Any:
    node: Any = message
    for step in path.split("."):
        node = node.get(step) if isinstance(node, dict) else None
    return node


def put(message: Message, path: str, value: Any) -> None:
    *parents, last = path.split(".")
    for step in parents:
        message = message.setdefault(step, {})
    message[last] = value


def cloud_labels(obj: Resource) -> dict[str, str]:
    labels = {key: value for key, value in obj.metadata.labels.items() if "/" not in key and key != MADE_FOR}
    return labels if obj.metadata.annotations.get(MANAGED_BY_LABEL) == "false" else labels | MANAGED_LABEL


def from_spec(table: Iterable[Field], obj: Resource) -> dict[Field, Any]:
    """The fields that the object sets. References and passwords are not resolved."""
    document = {"spec": msgspec.json.decode(msgspec.json.encode(obj.spec))}
    values = {}
    for field in table:
        value = cloud_labels(obj) if field is LABELS else value_at(document, field.path)
        if value is not None:
            shape = Ref if field.refers else Password if field.secret else None
            values[field] = msgspec.convert(value, shape) if shape else value
    return values


def to_spec(table: Iterable[Field], message: Message) -> Message:
    """The spec that manages every field which the message has."""
    document: Message = {"spec": {}}
    for field, value in from_api(table, message).items():
        if field is not LABELS:
            put(document, field.path, {"external": value} if field.refers else value)
    spec: Message = document["spec"]
    return spec


def to_api(values: Values) -> Message:
    message: Message = {}
    for field, value in values.items():
        if field.api:
            put(message, field.api, value)
    return message


def from_api(table: Iterable[Field], message: Message) -> dict[Field, Any]:
    values = {field: value_at(message, field.api) for field in table if not field.secret}
    return {field: value for field, value in values.items() if value is not None}


def carried_over(values: Values, actual: Message, mask: Iterable[str]) -> Message:
    """The parts of the resource that an update replaces whole, although the spec sets only some of each."""
    named = (field for field in values if field.mask in mask)
    whole = (field for field in named if field is LABELS or ("." in field.api and "." not in field.mask))
    return {name: actual.get(name) for name in (field.api.partition(".")[0] for field in whole)}


def update_body(values: Values, actual: Message, mask: Iterable[str]) -> Message:
    """Only what `mask` names. Where a path replaces a whole message, the spec is laid over the actual one."""
    message = {name: copy.deepcopy(kept) for name, kept in carried_over(values, actual, mask).items() if kept}
    if message and "etag" in actual:
        message["etag"] = actual["etag"]
    for field, value in values.items():
        if field.mask in mask:
            put(message, field.api, value)
            if field.displaces:
                parent, _, other = field.displaces.rpartition(".")
                value_at(message, parent).pop(other, None)
    return message


def encryption_info(holder: Message) -> tuple[Message, ...]:
    return list_of_one(holder.get("encryptionInfo"), "encryptionType", "kmsKeyVersions")


def list_of_one(message: Message | None, *declared: str) -> tuple[Message, ...]:
    """A message as the CRDs' status holds it. With an undeclared field, the API server refuses the whole status."""
    kept = {key: message[key] for key in declared if message and message.get(key)}
    return (kept,) if kept else ()
