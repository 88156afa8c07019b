"""The JSON format of CloudEvents."""

import base64
import codecs

import msgspec

from dataplane.event import Event, InvalidEvent

CONTENT_TYPE = "application/cloudevents+json"

_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_scalar = msgspec.json.Decoder(str | bool | int | None).decode
_any_json = msgspec.json.Decoder(msgspec.Raw).decode
_MOST_MEMBERS = 1000


def media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def decode(body: bytes) -> tuple[dict[str, str], bytes]:
    try:
        members = _members(body.removeprefix(codecs.BOM_UTF8))
    except (ValueError, RecursionError) as error:
        raise InvalidEvent(f"a structured event must be a JSON object: {error}") from None
    data, encoded = members.pop("data", None), members.pop("data_base64", None)
    if len(members) > _MOST_MEMBERS:
        raise InvalidEvent(f"it has {len(members)} attributes")
    attributes = {name: text for name, raw in members.items() if (text := _text(name, raw)) is not None}
    if data is not None and bytes(data) == b"null" and "datacontenttype" not in attributes:
        data = None
    if encoded is not None and (text := _text("data_base64", encoded)) is not None:
        if data is not None and bytes(data) != b"null":
            raise InvalidEvent("it has both data and data_base64: send one")
        try:
            return attributes, base64.b64decode(text, validate=True)
        except ValueError:
            raise InvalidEvent("data_base64 is not base64") from None
    if data is None:
        return attributes, b""
    raw = bytes(data)
    if _is_json(attributes.setdefault("datacontenttype", "application/json")) or raw[:1] in b"{[":
        return attributes, raw
    return attributes, (_text("data", data) or "").encode() if raw[:1] in b'"n' else raw


def encode(event: Event) -> bytes:
    members: dict[str, object] = dict(event.attributes)
    if event.data:
        members.update(_data_member(event.data, event.attributes.get("datacontenttype", "")))
    return msgspec.json.encode(members)


def _data_member(data: bytes, content_type: str) -> dict[str, object]:
    try:
        if _is_json(content_type):
            data.decode()
            return {"data": _any_json(data)}
        if media_type(content_type).startswith("text/"):
            return {"data": data.decode()}
    except (ValueError, RecursionError):
        pass  # not what its type says, so only base64 keeps it whole
    return {"data_base64": data}


def _is_json(content_type: str) -> bool:
    return media_type(content_type).endswith(("/json", "+json"))


def _text(name: str, raw: msgspec.Raw) -> str | None:
    try:
        value = _scalar(raw)
    except ValueError:
        raise InvalidEvent(f"{name[:40]!r} must be a string in UTF-8, an integer or a boolean") from None
    return value if value is None or isinstance(value, str) else str(value).lower()
