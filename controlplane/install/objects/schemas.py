"""Turns a struct into the structural schema that a CRD takes, with its defaults and immutable fields."""

import inspect
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
from msgspec import inspect as types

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
# The formats `date-time` and `duration` are Go's, and take other texts than msgspec does.
_DAY = r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])[Tt ]"
_TIME = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d+)?"
_ZONE = {True: r"([Zz]|[+-]\d\d:?\d\d)", False: "", None: r"([Zz]|[+-]\d\d:?\d\d)?"}
_SPAN = r"\d+(\.\d+)?"
_CLOCK = rf"T({_SPAN}H({_SPAN}M)?({_SPAN}S)?|{_SPAN}M({_SPAN}S)?|{_SPAN}S)"
_BYTES = {"type": "string", "pattern": "^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"}
_SCALARS: dict[type, Document] = {
    types.BoolType: {"type": "boolean"},
    types.BytesType: _BYTES,
    types.ByteArrayType: _BYTES,
    # With `format` beside `type`, the server takes any list for a string.
    types.DateType: {"type": "string", "anyOf": [{"format": "date"}]},
    types.UUIDType: {"type": "string", "anyOf": [{"format": "uuid"}]},
    types.TimeDeltaType: {"type": "string", "pattern": rf"(?i)^[+-]?P({_SPAN}D({_CLOCK})?|{_CLOCK})$"},
    # As Kubernetes has its quantities, since no schema takes both a string and a fraction.
    types.DecimalType: {
        "x-kubernetes-int-or-string": True,
        "pattern": r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$",
    },
}
_CHOICES = {str: "string", int: "integer", bool: "boolean"}
_PAIRS: list[tuple[tuple[str, str], Document]] = [
    (("integer", "string"), {"x-kubernetes-int-or-string": True}),
    (("integer", "number"), {"type": "number"}),
]
# Look-arounds, back-references, atomic groups, possessive repeats, and flags that Go lacks.
_NOT_IN_RE2 = re.compile(r"\(\?(<?[=!]|[>(#]|P=|[ims]*[auxL])|\\[1-9Z]|[*+?}]\+")


def object_schema(shape: type[Object]) -> Document:
    """The schema of a whole kind. Its defaults are the struct's, except in the status. Raises ConfigurationError."""
    properties = {}
    for field in msgspec.structs.fields(shape):
        if field.name not in Object.__struct_fields__:
            path = f"{shape.KIND.name}.{field.encode_name}"
            properties[field.encode_name] = _with_empty_default(
                schema_of(field.type, path, defaults=field.name != "status")
            )
    root: Document = {"type": "object", "properties": properties}
    if rules := [_neither_set_nor_unset(path) for path in _take_immutable(root, (), shape.KIND.name)]:
        root["x-kubernetes-validations"] = rules
    return root


def schema_of(annotation: Any, path: str, *, defaults: bool = False) -> Document:
    try:
        described = types.type_info(annotation)
    except TypeError as error:
        raise ConfigurationError(f"{path}: {error}") from None
    # An object is read without a part that is null, so only what lies inside need allow for that.
    return _never_null(_Place(path, defaults).schema(described))


@dataclass(frozen=True)
class _Place:
    path: str
    defaults: bool
    # The classes that it lies in.
    inside: tuple[type, ...] = ()

    def refusal(self, what: str, instead: str) -> ConfigurationError:
        return ConfigurationError(f"{self.path}: a CRD cannot describe {what}; {instead}")

    def schema(self, of: types.Type) -> Document:
        match of:
            case types.Metadata():
                return self.schema(of.type) | _without(of.extra_json_schema or {}, "examples", "title")
            case types.UnionType():
                return self._union(of.types)
            case types.AnyType() | types.RawType():
                return {"x-kubernetes-preserve-unknown-fields": True, "nullable": True}
            case types.IntType() | types.FloatType():
                return _number(of)
            case types.StrType():
                return _given(
                    type="string", minLength=of.min_length, maxLength=of.max_length, pattern=self._re2(of)
                )
            case types.LiteralType():
                return self._choice(of.values)
            case types.EnumType():
                return self._choice([each.value for each in of.cls])
            case types.CollectionType() | types.TupleType():
                return self._array(of)
            case types.DictType():
                return self._map(of)
            case types.StructType(array_like=False) | types.DataclassType() | types.TypedDictType():
                return self._object(of)
        if any(getattr(of, name, None) is not None for name in ("min_length", "max_length")):
            raise self.refusal("the length of bytes", "check it in the descriptor's admission")
        if isinstance(of, types.DateTimeType | types.TimeType):
            day = _DAY if isinstance(of, types.DateTimeType) else ""
            return {"type": "string", "pattern": f"^{day}{_TIME}{_ZONE[of.tz]}$"}
        if type(of) in _SCALARS:
            return dict(_SCALARS[type(of)])
        name = getattr(of, "cls", type(of)).__name__.removesuffix("Type")
        raise self.refusal(f"the type {name}", "use a Value, a scalar, a tuple or a dict")

    def _union(self, members: Sequence[types.Type]) -> Document:
        schemas = [self.schema(each) for each in members if not isinstance(each, types.NoneType)]
        nullable = len(schemas) < len(members)
        if len(schemas) == 1:
            return _or_null(schemas[0]) if nullable else schemas[0]
        for pair, both in _PAIRS:
            if len(schemas) == 2 and all({"type": each} in schemas for each in pair):
                return _or_null(both) if nullable else dict(both)
        raise self.refusal(
            "this union", "use plain `int | str` or `int | float`, or one optional field for each type"
        )

    def _choice(self, values: Sequence[Any]) -> Document:
        kinds = {type(each) for each in values} - {type(None)}
        if len(kinds) != 1 or not kinds <= _CHOICES.keys():
            raise self.refusal("choices of mixed types", "make them all strings, or all integers")
        schema = {"type": _CHOICES[kinds.pop()], "enum": sorted(set(values) - {None})}
        return _or_null(schema) if None in values else schema

    def _array(self, of: types.CollectionType | types.TupleType) -> Document:
        inner = replace(self, path=f"{self.path}[]")
        if isinstance(of, types.TupleType):
            first, *rest = [inner.schema(each) for each in of.item_types] or [_SCALARS[types.BoolType]]
            if any(each != first for each in rest):
                raise self.refusal("a tuple of different types", "use a Value with named fields")
            return {
                "type": "array",
                "items": first,
                "minItems": len(of.item_types),
                "maxItems": len(of.item_types),
            }
        is_set = isinstance(of, types.SetType | types.FrozenSetType)
        if is_set and (of.min_length, of.max_length) != (None, None):
            raise self.refusal("the size of a set", "use a tuple")
        return _given(
            type="array", items=inner.schema(of.item_type), minItems=of.min_length, maxItems=of.max_length
        )

    def _map(self, of: types.DictType) -> Document:
        if of.key_type not in (types.StrType(), types.AnyType()):
            raise self.refusal(
                "rules for a dict's keys", "use plain str keys, and check them in the admission"
            )
        values = replace(self, path=f"{self.path}[]").schema(of.value_type)
        content = {"additionalProperties": values}
        if isinstance(of.value_type, types.AnyType):
            content = {"x-kubernetes-preserve-unknown-fields": True}  # type: ignore[dict-item]
        return _given(type="object", minProperties=of.min_length, maxProperties=of.max_length) | content

    def _object(self, of: types.StructType | types.DataclassType | types.TypedDictType) -> Document:
        if of.cls in self.inside:
            raise self.refusal("a type that contains itself", "use dict[str, Any] there")
        properties = {
            each.encode_name: _Place(
                f"{self.path}.{each.encode_name}", self.defaults, (*self.inside, of.cls)
            )._field(each)
            for each in of.fields
        }
        if isinstance(of, types.StructType) and of.tag_field:
            properties[of.tag_field] = self._choice([of.tag])
        # A dataclass without a docstring has its signature for one.
        text = inspect.cleandoc(of.cls.__doc__ or "") if isinstance(of, types.StructType) else ""
        required = [each.encode_name for each in of.fields if each.required]
        return _given(
            type="object", description=text or None, properties=properties or None, required=required or None
        )

    def _field(self, field: types.Field) -> Document:
        schema = self.schema(field.type)
        default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
        if default is None:
            # The server drops a null, which then reads as this default.
            return _never_null(schema)
        if default is msgspec.NODEFAULT or default is msgspec.UNSET or not self.defaults:
            return schema
        written = msgspec.json.decode(msgspec.json.encode(default))
        # An empty default says nothing, and would only clutter every stored object.
        if written and _fits(written, schema):
            schema["default"] = written
        return _with_empty_default(schema)

    def _re2(self, of: types.StrType) -> str | None:
        if of.pattern and (found := _NOT_IN_RE2.search(re.sub(r"\\[^1-9Z]", "_", of.pattern))):
            raise self.refusal(
                f"a pattern with {found[0]}", "write it in RE2's syntax, which the API server uses"
            )
        return of.pattern


def _number(of: types.IntType | types.FloatType) -> Document:
    return _given(
        type="integer" if isinstance(of, types.IntType) else "number",
        minimum=of.ge if of.gt is None else of.gt,
        maximum=of.le if of.lt is None else of.lt,
        exclusiveMinimum=of.gt is not None or None,
        exclusiveMaximum=of.lt is not None or None,
        multipleOf=of.multiple_of,
    )


def _fits(default: Any, schema: Document) -> bool:
    """The server refuses a whole CRD for one default outside its field's range, such as -1 for "not set"."""
    if not isinstance(default, int | float):
        return True
    low, high = schema.get("minimum", -math.inf), schema.get("maximum", math.inf)
    on_a_bound = (default == low and "exclusiveMinimum" in schema) or (
        default == high and "exclusiveMaximum" in schema
    )
    return bool(low <= default <= high) and not on_a_bound


def _given(**keywords: Any) -> Document:
    return {key: value for key, value in keywords.items() if value is not None}


def _without(schema: Document, *keys: str) -> Document:
    return {key: value for key, value in schema.items() if key not in keys}


def _or_null(schema: Document) -> Document:
    """The server holds a null against `enum`, even one that lists it, but not against `allOf`."""
    choices = {"allOf": [{"enum": schema["enum"]}]} if "enum" in schema else {}
    return {**_without(schema, "enum"), **choices, "nullable": True}


def _never_null(schema: Document) -> Document:
    return {**_without(schema, "nullable", "allOf"), **schema.get("allOf", [{}])[0]}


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
