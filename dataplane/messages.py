"""An event as a Pub/Sub message, in knative-gcp's form, and where it stands in its retries."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from dataplane import structured
from dataplane.binding import is_attribute_name, is_header_text, trace_in
from dataplane.event import MOST_HOPS, Event, InvalidEvent, TooLarge, require_context

MOST_BYTES = 10_000_000
# A request also holds the topic's name.
MOST_BATCH_BYTES = MOST_BYTES - 512
_MOST_ATTRIBUTES = 100
# A new event leaves room for its progress and for the three attributes of a dead letter.
_SPARE_ATTRIBUTES, _SPARE_BYTES = 4, 2560
_PROGRESS = "pilothouse-progress"


class Progress(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Times are Unix seconds. Once `sink_attempts` is above 0, only the dead-letter sink is tried."""

    first_seen: float
    attempts: int = 0
    not_before: float = 0
    sink_attempts: int = 0


class Message(NamedTuple):
    data: bytes
    attributes: dict[str, str]
    size: int


def encode(event: Event, progress: Progress | None = None, *, new: bool = False) -> Message:
    """Raises TooLarge, so that Pub/Sub never refuses a whole batch for one message."""
    attributes = {"ce-" + name: value for name, value in event.attributes.items()}
    if content_type := attributes.pop("ce-datacontenttype", None):
        attributes["Content-Type"] = content_type
    attributes.update(event.trace)
    if event.hops != MOST_HOPS:
        attributes["ce-kgcphops"] = str(event.hops)
    if progress:
        attributes[_PROGRESS] = msgspec.json.encode(progress).decode()

    if len(attributes) > (most := _MOST_ATTRIBUTES - new * _SPARE_ATTRIBUTES):
        raise TooLarge(f"the event has {len(attributes) - most} attributes more than Pub/Sub has room for")
    size = len(event.data) + 16
    for key, value in attributes.items():
        length = len(value) if value.isascii() else len(value.encode())
        if len(key) > 256 or length > 1024:
            raise TooLarge(f"{key[:40]} is past Pub/Sub's limits of 256 bytes a name and 1,024 bytes a value")
        size += len(key) + length + 9
    if size > (most := MOST_BATCH_BYTES - new * _SPARE_BYTES):
        raise TooLarge(
            f"with its attributes, the event is {size - most} bytes more than Pub/Sub has room for"
        )
    return Message(event.data, attributes, size)


def decode(data: bytes, fields: Mapping[str, str]) -> Event:
    """Raises InvalidEvent. It asks less than ingress does, because others may have queued the event."""
    content_type = fields.get("Content-Type", "")
    if "ce-specversion" not in fields and structured.media_type(content_type) == structured.CONTENT_TYPE:
        attributes, data = structured.decode(data)
    else:
        attributes = {key[3:].lower(): fields[key] for key in fields if key.startswith("ce-")}
        if content_type:
            attributes["datacontenttype"] = content_type
    require_context(attributes)
    if not all(map(is_attribute_name, attributes)) or not is_header_text(
        attributes.get("datacontenttype", "")
    ):
        raise InvalidEvent("an attribute's name or the content type cannot be sent in a header")
    hops = attributes.pop("kgcphops", "")
    left = min(int(hops), MOST_HOPS) if hops.isdecimal() and len(hops) < 10 else MOST_HOPS
    return Event(attributes, data, trace_in(fields), left)


def progress_in(fields: Mapping[str, str], published: float) -> Progress:
    try:
        return msgspec.json.decode(fields.get(_PROGRESS, ""), type=Progress)
    except msgspec.DecodeError:
        return Progress(published, attempts=1)  # knative-gcp queued it, after one failure
