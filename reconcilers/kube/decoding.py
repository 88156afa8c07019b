"""JSON to typed objects. A field of the wrong type costs that field, never the object or its neighbours."""

import re
from functools import cache, lru_cache
from typing import Any, TypeVar

import msgspec
from msgspec.structs import force_setattr

from reconcilers.kube.objects import Condition, FieldError, Object, T, status_of


def share_parts(obj: Object) -> None:
    """Swaps parts for equal ones in place, so it changes nothing that a reader could see."""
    for name in ("namespace", "creation_timestamp", "finalizers"):
        force_setattr(obj.metadata, name, _shared(getattr(obj.metadata, name)))
    if (status := status_of(obj)).conditions:
        force_setattr(status, "conditions", _shared_conditions(status.conditions))


# Not `sys.intern`: in Python 3.12, what it holds is never freed.
@lru_cache(maxsize=512)
def _shared(value: Any) -> Any:
    return value


@lru_cache(maxsize=128)
def _shared_conditions(conditions: tuple[Condition, ...]) -> tuple[Condition, ...]:
    for each in conditions:
        for name in ("type", "status", "reason", "message", "last_transition_time"):
            force_setattr(each, name, _shared(getattr(each, name)))
    return conditions


V = TypeVar("V")

UNSUPPORTED = "is not supported; check the spelling, or remove it"
TOO_LARGE = "is far over"

_MAX_FAULTS = 20
_MAX_KEPT_FIELD = 1024
_DEEPEST = 100
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[\[\]{}]')
_UNKNOWN_FIELD = re.compile(r"Object contains unknown field `(.*)`", re.DOTALL)
_WHERE = re.compile(r"(?P<what>.*) - at (?:`key` in )?`\$(?P<path>.*)`", re.DOTALL)
_PATH_STEP = re.compile(r"\.([^.\[]+)|\[(\d+)\]|\[\.\.\.\]")


@cache
def _decoder(shape: type[T]) -> msgspec.json.Decoder[T]:
    return msgspec.json.Decoder(shape)


def decode(shape: type[T], body: bytes | msgspec.Raw) -> T:
    kind = getattr(shape, "KIND", None)
    limit = kind.largest_spec if kind and "spec" in shape.__struct_fields__ else 0
    if not limit or len(body) <= 2 * limit:
        return _decode(shape, body)
    # A megabyte of `{},` would become hundreds of megabytes of structs.
    parts = raw_parts(body)
    if _is_far_over(parts.get("status"), limit):
        del parts["status"]
    if not _is_far_over(parts.get("spec"), limit):
        return _decode(shape, msgspec.json.encode(parts))
    parts["spec"] = _short_fields(shape, parts["spec"])
    obj = _decode(shape, msgspec.json.encode(parts))
    fault = FieldError("spec", f"{TOO_LARGE} {limit // 1024} KiB; shorten its lists and texts")
    return msgspec.structs.replace(obj, faults=(fault,))


def raw_parts(body: bytes | msgspec.Raw) -> dict[str, msgspec.Raw]:
    """The top-level fields of an object, still undecoded."""
    try:
        return msgspec.json.decode(body, type=dict[str, msgspec.Raw])
    except RecursionError:
        return msgspec.json.decode(shallow(bytes(body)), type=dict[str, msgspec.Raw])


def _is_far_over(part: msgspec.Raw | None, limit: int) -> bool:
    # The API server writes each of `<`, `>` and `&` as six characters.
    return part is not None and len(part) - 5 * bytes(part).count(b"\\u00") > 2 * limit


def _short_fields(shape: type[T], spec: msgspec.Raw) -> msgspec.Raw:
    """The spec's short fields of those that its type declares. They may still tell whose the object is."""
    known = _fields_of(shape, "spec") or ()
    fields = raw_parts(spec) if bytes(memoryview(spec)[:1]) == b"{" else {}
    short = {name: fields[name] for name in known if name in fields and len(fields[name]) <= _MAX_KEPT_FIELD}
    return msgspec.Raw(msgspec.json.encode(short))


def _fields_of(shape: Any, name: str) -> tuple[str, ...] | None:
    """The JSON names of the fields of one part of `shape`, if that part is a struct."""
    part = next((each.type for each in msgspec.structs.fields(shape) if each.encode_name == name), None)
    return getattr(part, "__struct_encode_fields__", None)


def _decode(shape: type[T], body: bytes | msgspec.Raw) -> T:
    try:
        obj: T = _decoder(shape).decode(body)
    except (msgspec.ValidationError, RecursionError):
        obj = convert(shape, msgspec.json.decode(shallow(bytes(body))))
    share_parts(obj)
    return obj


def shallow(body: bytes) -> bytes:
    """The JSON with `null` for whatever is nested too deep. The API server takes more than Python's stack does."""
    kept, depth, start = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(body):
        if token[0] in b"[{":
            depth += 1
            if depth == _DEEPEST + 1:
                kept.append(body[start : token.start()] + b"null")
        elif token[0] in b"]}":
            if depth == _DEEPEST + 1:
                start = token.end()
            depth -= 1
    return b"".join([*kept, body[start:]])


def convert(shape: type[T], document: dict[str, Any]) -> T:
    """Reads plain JSON values as a typed object. Fields of the wrong type are left out, and listed in its `faults`."""
    obj, faults = salvage(shape, document)
    # We overwrite a garbled status, so it is nobody's to fix.
    faults = [fault for fault in faults if not fault.path.startswith("status")]
    return msgspec.structs.replace(obj, faults=tuple(faults)) if faults else obj


def salvage(shape: type[V], document: dict[str, Any], prefix: str = "") -> tuple[V, list[FieldError]]:
    """Read `document` as `shape` without its misfit fields, and say which those were."""
    faults: list[FieldError] = []
    while True:
        try:
            return msgspec.convert(document, shape), faults
        except msgspec.ValidationError as error:
            where = _WHERE.fullmatch(str(error))
            what, path = (where["what"], where["path"]) if where else (str(error), "")
            steps, message = _steps(path), what[0].lower() + what[1:]
            path, in_a_map, _ = path.partition("[...]")
            if not in_a_map and (unknown := _UNKNOWN_FIELD.fullmatch(what)):
                steps.append(unknown[1])
                path, message = f"{path}.{unknown[1]}", UNSUPPORTED
            if not steps:
                raise
            if len(faults) < _MAX_FAULTS:
                faults.append(FieldError((prefix + path).lstrip("."), message))
            else:
                # Enough were named. Go on in large steps, but keep the sound fields, such as an object's owner.
                steps = steps[:2]
                document = _without_unknown_fields(shape, document, str(steps[0]), keep=steps[-1])
            document = _without(document, steps)


def _without_unknown_fields(
    shape: Any, document: dict[str, Any], name: str, keep: str | int
) -> dict[str, Any]:
    known = _fields_of(shape, name)
    if known is None or not isinstance(document[name], dict):
        return document
    return {
        **document,
        name: {key: value for key, value in document[name].items() if key in known or key == keep},
    }


def _steps(path: str) -> list[str | int]:
    steps: list[str | int] = []
    for name, index in _PATH_STEP.findall(path):
        if not name and not index:
            break  # msgspec does not name a map's key, so the whole map goes
        steps.append(name or int(index))
    return steps


def _without(node: Any, steps: list[str | int]) -> Any:
    copy = node.copy() if isinstance(node, dict) else list(node)
    if len(steps) == 1:
        del copy[steps[0]]  # type: ignore[arg-type]
    else:
        copy[steps[0]] = _without(node[steps[0]], steps[1:])  # type: ignore[index]
    return copy
