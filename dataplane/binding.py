"""CloudEvents over HTTP, in binary and structured mode."""

import re
from collections.abc import Mapping
from urllib.parse import quote, unquote

from dataplane import structured
from dataplane.event import Event, InvalidEvent, require_context

_NAME = re.compile(r"[a-z0-9]+")
_FORBIDDEN = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_TIME = re.compile(
    r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])T([01]\d|2[0-3]):[0-5]\d:([0-5]\d|60)(\.\d+)?(Z|[+-]\d\d:\d\d)",
    re.ASCII | re.IGNORECASE,
)
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)"')
# The binding also encodes inner spaces and quotes, but receivers that do not decode would then get other text.
_NEEDS_ENCODING = re.compile(r'[^ -$&-~]+|\A[ "]| \Z')


def is_event(headers: Mapping[str, str]) -> bool:
    return "ce-specversion" in headers or _is_structured(headers.get("Content-Type", ""))


def decode(headers: Mapping[str, str], body: bytes) -> Event:
    """`headers` ignores case. Raises InvalidEvent."""
    content_type = headers.get("Content-Type", "")
    if _is_structured(content_type):
        if (media_type := structured.media_type(content_type)) != structured.CONTENT_TYPE:
            raise InvalidEvent(
                f"{media_type[:80]!r} is not supported: send one event as {structured.CONTENT_TYPE}"
            )
        attributes, body = structured.decode(body)
    else:
        attributes = _attributes_in(headers)
        if content_type:
            attributes["datacontenttype"] = content_type
    attributes.pop("kgcphops", None)
    _validate(attributes)
    return Event(attributes, body, trace_in(headers))


def encode(event: Event, as_json: bool = False) -> tuple[dict[str, str], bytes]:
    headers = dict(event.trace or trace_in(event.attributes))
    # In binary mode, data that is itself an event would be taken for this one.
    if as_json or _is_structured(event.attributes.get("datacontenttype", "")):
        headers["Content-Type"] = structured.CONTENT_TYPE
        return headers, structured.encode(event)
    for name, value in event.attributes.items():
        if name == "datacontenttype":
            headers["Content-Type"] = value
        else:
            headers["ce-" + name] = _NEEDS_ENCODING.sub(_percent_encoded, value)
    return headers, event.data


def trace_in(fields: Mapping[str, str]) -> dict[str, str]:
    """A broken trace context is left behind, as W3C Trace Context asks. It never costs the event."""
    parent = fields.get("traceparent")
    if not parent or not _TRACEPARENT.fullmatch(parent):
        return {}
    state = fields.get("tracestate", "")
    if 0 < len(state) <= 1024 and is_header_text(state):
        return {"traceparent": parent, "tracestate": state}
    return {"traceparent": parent}


def is_attribute_name(name: str) -> bool:
    return name != "data" and _NAME.fullmatch(name) is not None


def is_header_text(text: str) -> bool:
    return text.isascii() and text.isprintable()


def _is_structured(content_type: str) -> bool:
    return content_type[:23].lower() == "application/cloudevents"


def _percent_encoded(match: re.Match[str]) -> str:
    return quote(match[0], safe="")


def _attributes_in(headers: Mapping[str, str]) -> dict[str, str]:
    attributes: dict[str, str] = {}
    for header, value in headers.items():
        header = header.lower()
        if not header.startswith("ce-"):
            continue
        if value.startswith('"') and (quoted := _QUOTED.fullmatch(value)):
            value = re.sub(r"\\(.)", r"\1", quoted[1])
        if "%" in value:
            try:
                value = unquote(value, errors="strict")
            except UnicodeError:
                raise InvalidEvent(f"{header[:40]!r} is not percent-encoded UTF-8: write % as %25") from None
        if attributes.setdefault(header[3:], value) != value:
            raise InvalidEvent(f"{header[:40]!r} is given twice, with different values")
    if not attributes:
        raise InvalidEvent(
            "no ce- headers: send ce-specversion, ce-id, ce-source and ce-type, "
            f"or a body of type {structured.CONTENT_TYPE}"
        )
    return attributes


def _validate(attributes: dict[str, str]) -> None:
    require_context(attributes)
    if attributes["specversion"] != "1.0":
        raise InvalidEvent(f"specversion is {attributes['specversion'][:20]!r}, and only 1.0 is supported")
    for name, value in attributes.items():
        if not is_attribute_name(name):
            raise InvalidEvent(f"{name[:40]!r} is no attribute name: use a-z and 0-9 only, and not 'data'")
        if not value.isprintable() and _FORBIDDEN.search(value):
            raise InvalidEvent(f"the attribute {name[:40]} holds a control character, or is not UTF-8")
    if "time" in attributes and not _TIME.fullmatch(attributes["time"]):
        raise InvalidEvent("time is not an RFC 3339 timestamp, such as 2024-05-01T12:00:00Z")
    if not is_header_text(attributes.get("datacontenttype", "")):
        raise InvalidEvent("the content type must be printable ASCII")
