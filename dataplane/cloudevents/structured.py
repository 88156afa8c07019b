"""The JSON format of CloudEvents."""

import base64
import codecs

import msgspec

from dataplane.cloudevents.event import InvalidEvent

CONTENT_TYPE = "application/cloudevents+json"

_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_scalar = msgspec.json.Decoder(str | bool | int | None).decode
_any_json = msgspec.json.Decoder(msgspec.Raw).decode
_MAX_MEMBERS = 1000
# Outside the data. Pub/Sub has room for 100 values of 1,024 characters.
_MAX_QUOTES = 110_000
_CONTROL = bytes(set(range(32)) - set(b"\t\n\r"))


class _Data(msgspec.Struct):
    data: msgspec.Raw = msgspec.Raw()


_only_data = msgspec.json.Decoder(_Data).decode


def media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def decode(body: bytes) -> tuple[dict[str, str], bytes]:
    try:
        body = body.removeprefix(codecs.BOM_UTF8)
        if len(body) > 2 * _MAX_QUOTES:
            _check_member_count(body)
        members = _members(body)
    except (ValueError, RecursionError) as error:
        raise InvalidEvent(f"a structured event must be a JSON object: {error}") from None
    data, encoded = members.pop("data", None), members.pop("data_base64", None)
    if len(members) > _MAX_MEMBERS:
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


def encode_data(data: bytes, content_type: str) -> tuple[bytes, bytes]:
    """The name of the member that holds the data, and its value as JSON. JSON data is not copied."""
    try:
        if _is_json(content_type):
            data.decode()
            _any_json(data)
            return b"data", data
        # A control character takes six bytes in JSON.
        if (
            media_type(content_type).startswith("text/")
            and len(data) - len(data.translate(None, _CONTROL)) < 4096
        ):
            return b"data", msgspec.json.encode(data.decode())
    except (ValueError, RecursionError):
        pass  # not what its type says, so only base64 keeps it whole
    return b"data_base64", msgspec.json.encode(data)


def encode(attributes: dict[str, str], data: tuple[bytes, bytes] | None) -> tuple[bytes, ...]:
    """The body, in pieces. `data` comes from `encode_data`."""
    members = msgspec.json.encode(attributes)
    return (b'%b,"%b":' % (members[:-1], data[0]), data[1], b"}") if data else (members,)


def _check_member_count(body: bytes) -> None:
    """A body with a million members must be refused before a dictionary is built for them."""
    only = _only_data(body)
    if body.count(b'"') - bytes(only.data).count(b'"') > _MAX_QUOTES:
        raise ValueError("it has too many attributes")


def _is_json(content_type: str) -> bool:
    return media_type(content_type).endswith(("/json", "+json"))


def _text(name: str, raw: msgspec.Raw) -> str | None:
    try:
        value = _scalar(raw)
    except ValueError:
        raise InvalidEvent(f"{name[:40]!r} must be a string in UTF-8, an integer or a boolean") from None
    return value if value is None or isinstance(value, str) else str(value).lower()
