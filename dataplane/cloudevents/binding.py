"""CloudEvents over HTTP, in binary and structured mode.

The specification percent-encodes header values, but the Go and Java SDKs neither encode nor decode them. Only passing
a header on as it came serves both kinds of sender, so an event keeps that text beside the decoded value.
"""

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from urllib.parse import quote, unquote

from msgspec.structs import replace

from dataplane.cloudevents import structured
from dataplane.cloudevents.event import MAX_HOPS, Event, InvalidEvent, require_context
from reconcilers.runtime.process.http.connection import encode_fields

_FORBIDDEN = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_TIME = re.compile(
    r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])T([01]\d|2[0-3]):[0-5]\d:([0-5]\d|60)(\.\d+)?(Z|[+-]\d\d:\d\d)",
    re.ASCII | re.IGNORECASE,
)
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)"')
# The binding also encodes inner spaces and quotes, but receivers that do not decode would then get other text.
_NEEDS_ENCODING = re.compile(r'[^ -$&-~]+|\A[ "]| \Z')
_PLAIN = re.compile(r"[!#$&-~]*")

# The headers that Knative passes on to subscribers.
_PASSED_ON = re.compile(r"x-request-id|retry-after|(knative|x-b3)-[\w-]*", re.ASCII)
MAX_PASSED_ON_BYTES = 4096

# Goes with each delivery, so that a loop runs out of hops by whatever address the event comes back into a Broker.
CHAIN_HEADER = "pilothouse-chain"
_CHAIN = re.compile(r"(\d{1,3}) ([\w-]{1,64})", re.ASCII)
# On ingress's refusal of an event that is part of a loop.
LOOP_HEADER = "pilothouse-loop"

# Header lines, and the body in pieces.
Encoded = tuple[bytes, tuple[bytes, ...]]


def is_event(headers: Mapping[str, str]) -> bool:
    return "ce-specversion" in headers or is_structured(headers.get("content-type", ""))


def decode(fields: Sequence[tuple[str, str]], headers: Mapping[str, str], body: bytes) -> Event:
    """`fields` has every header, and `headers` the first of each name, all in lower case. Raises InvalidEvent."""
    content_type = headers.get("content-type", "")
    as_sent: dict[str, str] = {}
    if is_structured(content_type):
        if (media_type := structured.media_type(content_type)) != structured.CONTENT_TYPE:
            raise InvalidEvent(
                f"{media_type[:80]!r} is not supported: send one event as {structured.CONTENT_TYPE}"
            )
        attributes, body = structured.decode(body)
    else:
        attributes = _attributes_in(fields)
        if not _PLAIN.fullmatch("".join(attributes.values())):
            as_sent = {name: text for name, text in attributes.items() if _NEEDS_ENCODING.search(text)}
            attributes |= {name: _decoded(text) for name, text in as_sent.items()}
            as_sent = {
                name: text for name, text in as_sent.items() if name not in ("datacontenttype", "kgcphops")
            }
        if content_type:
            attributes["datacontenttype"] = content_type
    attributes.pop("kgcphops", None)
    validate(attributes)
    return Event(attributes, body, trace_in(headers), as_sent, passed_on=passed_on_in(fields))


class EncodedEvent:
    """An event on its way out. It is encoded once for each mode, however many targets get it."""

    __slots__ = ("_binary", "_charge", "_data_member", "_structured", "event")

    def __init__(self, event: Event, charge: Callable[[int], None] = lambda _: None) -> None:
        """`charge` is told the size of any copy of the data."""
        self.event = event
        self._charge = charge
        self._binary: Encoded | None = None
        self._structured: Encoded | None = None
        self._data_member: list[tuple[bytes, bytes]] = []

    def of(self, variant: Event) -> "EncodedEvent":
        """For an event with the same data and other attributes, such as this one's dead letter."""
        encoded = EncodedEvent(variant, self._charge)
        encoded._data_member = self._data_member
        return encoded

    def request(self, as_json: bool) -> Encoded:
        if self._binary and not as_json:
            return self._binary
        event = self.event
        content_type = event.attributes.get("datacontenttype", "")
        # In binary mode, data that is itself an event would be taken for this one.
        if not as_json and not is_structured(content_type):
            self._binary = _binary_lines(event), (event.data,)
            return self._binary
        if self._structured is None:
            if event.data and not self._data_member:
                self._data_member.append(member := structured.encode_data(event.data, content_type))
                self._charge(0 if member[1] is event.data else len(member[1]))
            fields = [*_context_fields(event), ("Content-Type", structured.CONTENT_TYPE)]
            body = structured.encode(event.attributes, self._data_member[0] if event.data else None)
            self._structured = encode_fields(fields), body
        return self._structured


def chain_of(event: Event) -> str:
    return f"{event.hops} {event.origin}"


def chained(event: Event, chain: str) -> Event | None:
    """The event at that place in a chain, or None if the text names none."""
    found = _CHAIN.fullmatch(chain)
    return replace(event, hops=min(int(found[1]), MAX_HOPS), origin=found[2]) if found else None


def cause_of(event: Event, headers: Mapping[str, str]) -> Event | None:
    """What an event at ingress follows from, if it has been through a Broker before."""
    if CHAIN_HEADER in headers and (cause := chained(event, headers[CHAIN_HEADER])):
        return cause
    if "knativearrivaltime" not in event.attributes:
        return None
    # An application has sent on what it got, without our header.
    names = "\n".join(event.attributes.get(name, "") for name in ("source", "id", "time"))
    return replace(event, origin=hashlib.blake2b(names.encode(), digest_size=12).hexdigest())


def trace_in(fields: Mapping[str, str]) -> dict[str, str]:
    """A broken trace context is left behind, as W3C Trace Context asks. It never costs the event."""
    parent = fields.get("traceparent")
    if not parent or not _TRACEPARENT.fullmatch(parent):
        return {}
    state = fields.get("tracestate", "")
    if 0 < len(state) <= 1024 and is_header_text(state):
        return {"traceparent": parent, "tracestate": state}
    return {"traceparent": parent}


def passed_on_in(fields: Iterable[tuple[str, str]]) -> dict[str, str]:
    """A header that is not plain text or finds no room is left behind. It never costs the event."""
    kept: dict[str, str] = {}
    room = MAX_PASSED_ON_BYTES
    for name, text in fields:
        if name[:1] not in "krx":  # few headers get past this, and it is quick
            continue
        if (size := len(name) + len(text)) <= room and _PASSED_ON.fullmatch(name) and is_header_text(text):
            kept[name] = f"{kept[name]}, {text}" if name in kept else text
            room -= size
    return kept


def are_attribute_names(attributes: Mapping[str, str]) -> bool:
    text = "".join(attributes)
    return (
        text.isascii()
        and text.isalnum()
        and text == text.lower()
        and "data" not in attributes
        and "" not in attributes
    )


def is_header_text(text: str) -> bool:
    return text.isascii() and text.isprintable()


def is_structured(content_type: str) -> bool:
    return content_type[:23].lower() == "application/cloudevents"


def validate(attributes: dict[str, str]) -> None:
    require_context(attributes)
    if attributes["specversion"] != "1.0":
        raise InvalidEvent(f"specversion is {attributes['specversion'][:20]!r}, and only 1.0 is supported")
    if not are_attribute_names(attributes) or not "".join(attributes.values()).isprintable():
        for name, value in attributes.items():
            if not are_attribute_names({name: value}):
                raise InvalidEvent(
                    f"{name[:40]!r} is no attribute name: use a-z and 0-9 only, and not 'data'"
                )
            if _FORBIDDEN.search(value):
                raise InvalidEvent(f"the attribute {name[:40]} holds a control character, or is not UTF-8")
    if "time" in attributes and not _TIME.fullmatch(attributes["time"]):
        raise InvalidEvent("time is not an RFC 3339 timestamp, such as 2024-05-01T12:00:00Z")
    if not is_header_text(attributes.get("datacontenttype", "")):
        raise InvalidEvent("the content type must be printable ASCII")


def _context_fields(event: Event) -> Iterable[tuple[str, str]]:
    fields = event.passed_on | (event.trace or trace_in(event.attributes))
    if event.origin:
        fields[CHAIN_HEADER] = chain_of(event)
    return fields.items()


def _binary_lines(event: Event) -> bytes:
    """The names and the content type were checked when the event was decoded."""
    values, lines = event.attributes.copy(), ""
    for name, value in _context_fields(event):
        lines += f"{name}: {value}\r\n"
    if content_type := values.pop("datacontenttype", None):
        lines += f"Content-Type: {content_type}\r\n"
    if event.as_sent or not _PLAIN.fullmatch("".join(values.values())):
        values = {name: _NEEDS_ENCODING.sub(_percent_encoded, value) for name, value in values.items()}
        values |= {name: text for name, text in event.as_sent.items() if not _FORBIDDEN.search(text)}
    for name, value in values.items():
        lines += f"ce-{name}: {value}\r\n"
    return lines.encode()


def _percent_encoded(match: re.Match[str]) -> str:
    return quote(match[0], safe="")


def _decoded(text: str) -> str:
    """Text that is not a valid encoding of a valid value, such as `50%de`, is the value itself."""
    value = re.sub(r"\\(.)", r"\1", quoted[1]) if (quoted := _QUOTED.fullmatch(text)) else text
    try:
        decoded = unquote(value, errors="strict")
    except UnicodeError:
        return value
    return value if _FORBIDDEN.search(decoded) else decoded


def _attributes_in(fields: Iterable[tuple[str, str]]) -> dict[str, str]:
    attributes: dict[str, str] = {}
    for header, text in fields:
        if header[:3] == "ce-":
            first = attributes.setdefault(header[3:], text)
            if first is not text and _decoded(first) != _decoded(text):
                raise InvalidEvent(f"{header[:40]!r} is given twice, with different values")
    if not attributes:
        raise InvalidEvent(
            "no ce- headers: send ce-specversion, ce-id, ce-source and ce-type, "
            f"or a body of type {structured.CONTENT_TYPE}"
        )
    return attributes
