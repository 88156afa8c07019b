"""Structs with numbered fields as proto3 messages. The descriptors are built from the annotations, on first use."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar, get_args, get_origin

import msgspec
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

S = TypeVar("S", bound=msgspec.Struct)

_Proto = descriptor_pb2.FieldDescriptorProto
_SCALARS = {
    str: _Proto.TYPE_STRING,
    bytes: _Proto.TYPE_BYTES,
    bool: _Proto.TYPE_BOOL,
    int: _Proto.TYPE_INT64,
    float: _Proto.TYPE_DOUBLE,
}


class _Field(NamedTuple):
    name: str
    # Between the struct's value and the message's, where they differ.
    write: Callable[[Any], Any] | None = None
    read: Callable[[Any], Any] | None = None
    # If the value is a struct: it is left out while it equals this.
    absent: object = None
    # The field that says that the value is not None.
    flag: str = ""


def encode(value: msgspec.Struct) -> bytes:
    """Equal values give equal bytes."""
    return bytes(_schema(type(value))[0](**_keywords(value)).SerializeToString(deterministic=True))


def decode(shape: type[S], data: bytes) -> S:
    """Raises protobuf's DecodeError. Fields that the struct lacks are skipped."""
    return _struct(shape, _schema(shape)[0].FromString(data))


def unknown_fields(shape: type[msgspec.Struct], data: bytes) -> bytes:
    """The fields of `data` that the struct lacks, still encoded."""
    message = _schema(shape)[0].FromString(data)
    for field, _ in message.ListFields():
        message.ClearField(field.name)
    return bytes(message.SerializeToString())


def _keywords(value: msgspec.Struct) -> dict[str, Any]:
    keywords = {}
    for name, write, _, absent, flag in _schema(type(value))[1]:
        each = getattr(value, name)
        if flag:
            keywords[flag] = each is not None
        if each and each != absent:
            keywords[name] = write(each) if write else each
    return keywords


def _struct(shape: type[S], message: Any) -> S:
    values = {}
    for name, _, read, absent, flag in _schema(shape)[1]:
        if absent is not None and not message.HasField(name):
            values[name] = absent
        elif not flag or getattr(message, flag):
            values[name] = read(getattr(message, name)) if read else getattr(message, name)
    return shape(**values)


@cache
def _schema(shape: type[msgspec.Struct]) -> tuple[Any, list[_Field]]:
    file = descriptor_pb2.FileDescriptorProto(name="schema.proto", syntax="proto3")
    fields = _describe(shape, file.message_type.add(name="Message"), ".Message")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Message")), fields


def _describe(shape: type[msgspec.Struct], message: Any, path: str) -> list[_Field]:
    fields = []
    for each in msgspec.structs.fields(shape):
        if not hasattr(each.type, "__metadata__"):
            continue
        held, number, *flag = get_args(each.type)
        if flag:
            field = _add(message, path, each.name, number, get_args(held)[0])
            fields.append(field._replace(flag=_add(message, path, f"has_{each.name}", flag[0], bool).name))
        else:
            field = _add(message, path, each.name, number, held)
            nested = isinstance(each.default, msgspec.Struct)
            fields.append(field._replace(absent=each.default) if nested else field)
    return fields


def _add(message: Any, path: str, name: str, number: int, held: Any) -> _Field:
    field, inner = message.field.add(name=name, number=number), name.title().replace("_", "")
    if held in _SCALARS:
        field.type = _SCALARS[held]
        return _Field(name)
    if get_origin(held) is dict:
        field.label, field.type_name = _Proto.LABEL_REPEATED, f"{path}.{inner}Entry"
        entry = message.nested_type.add(name=f"{inner}Entry", options={"map_entry": True})
        _add(entry, field.type_name, "key", 1, str)
        value = _add(entry, field.type_name, "value", 2, get_args(held)[1])
        return _Field(name, value.write and partial(_mapped, value.write), partial(_mapped, value.read))
    if get_origin(held) is None:
        field.type_name = f"{path}.{inner}"
        _describe(held, message.nested_type.add(name=inner), field.type_name)
        return _Field(name, _keywords, partial(_struct, held))
    field.type, from_json = _Proto.TYPE_BYTES, msgspec.json.Decoder(held).decode
    return _Field(
        name, partial(msgspec.json.encode, order="deterministic"), lambda text: from_json(text or b"[]")
    )


def _mapped(convert: Callable[[Any], Any] | None, items: Any) -> dict[str, Any]:
    return {key: convert(items[key]) if convert else items[key] for key in sorted(items)}
