"""Turns a struct into the structural schema that a CRD takes, with its defaults and immutable fields."""

from collections.abc import Iterator
from typing import Any

import msgspec

from controlplane.install.installation import Document
from reconcilers.kube.errors import ConfigurationError
from reconcilers.kube.objects import IMMUTABLE_KEY, Object

# A field with one of these names is written `__name__` in a rule.
_CEL_KEYWORDS = frozenset(
    "true false null in as break const continue else for function if import let loop package namespace return "  # noqa: SIM905
    "var void while".split()
)
_REFUSAL = {
    "message": "is immutable; put the old value back, or create a new object",
    "reason": "FieldValueForbidden",
}
_CEL_ESCAPES = (("__", "__underscores__"), (".", "__dot__"), ("-", "__dash__"), ("/", "__slash__"))


def object_schema(shape: type[Object]) -> Document:
    """The schema of a whole kind. Its defaults are the struct's, except in the status."""
    properties = {}
    for field in msgspec.structs.fields(shape):
        if field.name not in Object.__struct_fields__:
            schema = schema_of(field.type, defaults=field.name != "status")
            properties[field.encode_name] = _with_empty_default(schema)
    root: Document = {"type": "object", "properties": properties}
    if rules := [_neither_set_nor_unset(path) for path in _take_immutable(root, (), shape.KIND.name)]:
        root["x-kubernetes-validations"] = rules
    return root


def schema_of(annotation: Any, *, defaults: bool = False) -> Document:
    schema = msgspec.json.schema(annotation)
    return _structural(schema, schema.get("$defs", {}), defaults)


def _structural(node: Document, definitions: Document, defaults: bool) -> Document:
    """JSON Schema as a CRD takes it: with no references and no null."""
    node = {key: value for key, value in node.items() if key not in ("$defs", "title")}
    if "anyOf" in node:
        (only,) = (each for each in node.pop("anyOf") if each != {"type": "null"})
        return _structural({**only, **node}, definitions, defaults)
    if "$ref" in node:
        return _structural(
            {**definitions[node.pop("$ref").rpartition("/")[2]], **node}, definitions, defaults
        )
    default = node.pop("default", None)
    # An empty default says nothing, and would only clutter every stored object.
    if defaults and default not in (None, "", 0, (), [], {}):
        node["default"] = default
    if "enum" in node:
        node.setdefault("type", "string")
    if "type" not in node or (
        node["type"] == "object" and not node.keys() & {"properties", "additionalProperties"}
    ):
        node["x-kubernetes-preserve-unknown-fields"] = True
    if node.get("additionalProperties") is False:
        del node["additionalProperties"]
    if not node.get("required"):
        node.pop("required", None)
    if "properties" in node:
        node["properties"] = {
            name: _structural(each, definitions, defaults) for name, each in node["properties"].items()
        }
        if default is not None:
            node = _with_empty_default(node)
    for key in ("items", "additionalProperties"):
        if isinstance(node.get(key), dict):
            node[key] = _structural(node[key], definitions, defaults)
    return node


def _with_empty_default(node: Document) -> Document:
    """The server fills in a field's default only if the object around it is there."""
    defaulted = any("default" in each for each in node.get("properties", {}).values())
    return {"default": {}, **node} if defaulted and "required" not in node else node


def _take_immutable(node: Document, path: tuple[str, ...] | None, kind: str) -> Iterator[tuple[str, ...]]:
    """The paths of the immutable fields, whose marks it replaces with a rule. `path` is None inside a list or a map."""
    if node.pop(IMMUTABLE_KEY, False):
        if path is None:
            raise ConfigurationError(
                f"{kind} has an IMMUTABLE field inside a list or map; mark the whole list or map"
            )
        node["x-kubernetes-validations"] = [{"rule": "self == oldSelf", **_REFUSAL}]
        yield path
    for name, child in node.get("properties", {}).items():
        yield from _take_immutable(child, None if path is None else (*path, name), kind)
    for key in ("items", "additionalProperties"):
        if isinstance(node.get(key), dict):
            yield from _take_immutable(node[key], None, kind)


def _neither_set_nor_unset(path: tuple[str, ...]) -> Document:
    """A rule for the root, since the field's own rule does not run when the field is set or unset."""
    is_set = "".join(f".?{_cel_name(name)}" for name in path) + ".hasValue()"
    return {
        "rule": f"self{is_set} == oldSelf{is_set}",
        "fieldPath": "".join(f"['{name}']" if "." in name else f".{name}" for name in path),
        **_REFUSAL,
    }


def _cel_name(name: str) -> str:
    if name in _CEL_KEYWORDS:
        return f"__{name}__"
    for character, escape in _CEL_ESCAPES:
        name = name.replace(character, escape)
    return name
