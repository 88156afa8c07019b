"""An event as a queue's message, in knative-gcp's form, with our own notes on it.

Pub/Sub allows 100 attributes, and an event may have 99 once it is a dead letter. So every note that must not be lost
shares one attribute, and the rest is written only where there is room.
"""

import base64
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count, takewhile

import msgspec

from dataplane.cloudevents import structured
from dataplane.cloudevents.binding import are_attribute_names, is_header_text, trace_in
from dataplane.cloudevents.event import (
    ERROR_EXTENSIONS,
    MAX_BYTES,
    MOST_HOPS,
    Event,
    InvalidEvent,
    TooLarge,
    require_context,
)
from dataplane.pubsub.queues import Message, Received

# A request also holds the topic's name.
MOST_BATCH_BYTES = MAX_BYTES - 512
_MOST_ATTRIBUTES = 100
_LONGEST_KEY, _LONGEST_VALUE = 256, 1024
# A new event leaves room for our notes and for the three extensions of a dead letter.
_SPARE_ATTRIBUTES, _SPARE_BYTES = 4, 2560
_NOTES = "pilothouse-progress"
_ANSWER = "pilothouse-answer"
_AS_SENT = "pilothouse-as-sent-"


class Attempts(msgspec.Struct, frozen=True, gc=False):
    """Where an event stands with one Trigger. Times are Unix seconds. `_Notes` starts with these fields."""

    first_seen: float
    made: int = 0
    not_before: float = 0
    # Once this is above 0, the subscriber has been given up, and only the dead letter is retried.
    on_sink: int = 0
    # The Trigger's filters were too costly for this event, so it is not known yet whether it matches.
    unmatched: bool = False


class Failure(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Why an event is among its Broker's dead letters."""

    # Empty for an event that was set aside before it was matched.
    trigger: str
    status: int
    error: str


class _Notes(msgspec.Struct, array_like=True, gc=False):
    """A JSON array. The first release reads its first four members and skips the others, so only append."""

    first_seen: float
    attempts: int = 0
    not_before: float = 0
    sink_attempts: int = 0
    unmatched: bool = False
    hops: int = MOST_HOPS
    origin: str = ""
    failure: Failure | None = None


_read_notes = msgspec.json.Decoder(_Notes).decode
_read_as_sent = msgspec.json.Decoder(dict[str, str]).decode


def encode_new(event: Event) -> Message:
    """For a Broker's queue. Raises TooLarge unless the event would still fit as a dead letter."""
    # Those of the three that it has already would be replaced, and so need no room of their own.
    present = [name for name in ERROR_EXTENSIONS if name in event.attributes]
    spare_bytes = _SPARE_BYTES - sum(len(name) + len(event.attributes[name]) for name in present)
    fields, size = _required(event, {}, _SPARE_ATTRIBUTES - len(present), spare_bytes)
    if event.origin:
        size += _add(fields, _notes(event, Attempts(0)))
    return _with_optional(event, fields, size)


def encode_retry(event: Event, attempts: Attempts) -> Message:
    """Raises TooLarge, but only for an event that did not come through our ingress."""
    return _with_optional(event, *_required(event, _notes(event, attempts)))


def encode_dead_letter(event: Event, attempts: Attempts, failure: Failure, answer: bytes) -> Message:
    fields, size = _required(event, _notes(event, attempts, failure))
    return _with_optional(event, fields, size, base64.b64encode(answer[:768]).decode())


def encode_plain(event: Event) -> Message:
    """For a user's own topic, without any notes of ours."""
    return _with_optional(Event(event.attributes, event.data, event.trace), *_required(event, {}))


def as_dead_letter(received: Received, attempts: Attempts, failure: Failure) -> Message:
    """A message that is not safe to decode, unchanged but for our notes. Raises TooLarge."""
    fields = received.attributes | _notes(Event({}), attempts, failure)
    size = len(received.data) + _size(fields) + 16
    if len(fields) > _MOST_ATTRIBUTES or size > MOST_BATCH_BYTES:
        raise TooLarge("the message has no room for our notes")
    return Message(received.data, fields, size)


def as_replayed(received: Received, now: float) -> Message:
    """A dead letter as the event that it was, with no attempts made and a new chain of replies."""
    fields = {key: value for key, value in received.attributes.items() if key not in (_ANSWER, "ce-kgcphops")}
    fields |= _notes(Event({}), Attempts(int(now)))
    return Message(received.data, fields, len(received.data) + _size(fields) + 16)


def decode(data: bytes, fields: Mapping[str, str], message_id: str = "") -> Event:
    """Raises InvalidEvent. It asks less than ingress does, because others may have queued the event."""
    # Google's own CloudEvents binding spells it in lower case.
    content_type = fields.get("Content-Type") or fields.get("content-type", "")
    if "ce-specversion" not in fields and structured.media_type(content_type) == structured.CONTENT_TYPE:
        attributes, data = structured.decode(data)
    else:
        attributes = {key[3:].lower(): value for key, value in fields.items() if key[:3] == "ce-"}
        if content_type:
            attributes["datacontenttype"] = content_type
    require_context(attributes)
    if not are_attribute_names(attributes) or not is_header_text(attributes.get("datacontenttype", "")):
        raise InvalidEvent("an attribute's name or the content type cannot be sent in a header")

    hops, origin = MOST_HOPS, message_id
    if notes := _notes_in(fields):
        hops, origin = min(notes.hops, MOST_HOPS), notes.origin or origin
    if (left := attributes.pop("kgcphops", "")).isdecimal() and len(left) < 10:
        hops = min(int(left), MOST_HOPS)
    as_sent = _as_sent_in(fields, attributes) if _AS_SENT + "0" in fields else {}
    return Event(attributes, data, trace_in(fields), as_sent, hops, origin)


def attempts_in(fields: Mapping[str, str], published: float) -> Attempts:
    if (notes := _notes_in(fields)) is None:
        return Attempts(published, made=1)  # knative-gcp queued it, after one failure
    return Attempts(notes.first_seen, notes.attempts, notes.not_before, notes.sink_attempts, notes.unmatched)


def failure_in(fields: Mapping[str, str]) -> Failure | None:
    notes = _notes_in(fields)
    return notes.failure if notes else None


def answer_in(fields: Mapping[str, str]) -> bytes:
    try:
        return base64.b64decode(fields.get(_ANSWER, ""))
    except ValueError:
        return b""


def _notes(event: Event, attempts: Attempts, failure: Failure | None = None) -> dict[str, str]:
    notes = (*msgspec.structs.astuple(attempts), event.hops, event.origin, failure)
    return {_NOTES: msgspec.json.encode(notes).decode()}


def _notes_in(fields: Mapping[str, str]) -> _Notes | None:
    try:
        return _read_notes(fields[_NOTES]) if _NOTES in fields else None
    except msgspec.DecodeError:
        return None


def _required(
    event: Event, notes: dict[str, str], spare_attributes: int = 0, spare_bytes: int = 0
) -> tuple[dict[str, str], int]:
    """The limits are checked here, so that Pub/Sub never refuses a whole batch for one message."""
    fields = {"ce-" + name: value for name, value in event.attributes.items()}
    if content_type := fields.pop("ce-datacontenttype", None):
        fields["Content-Type"] = content_type
    fields.update(notes)
    if len(fields) > (most := _MOST_ATTRIBUTES - spare_attributes):
        raise TooLarge(f"the event has {len(fields) - most} attributes more than Pub/Sub has room for")
    size = _size(fields)
    if size > _LONGEST_KEY:
        for key, value in fields.items():
            if len(key) > _LONGEST_KEY or len(value.encode()) > _LONGEST_VALUE:
                raise TooLarge(
                    f"{key[:40]} is past Pub/Sub's limits of 256 bytes a name and 1,024 bytes a value"
                )
    size += len(event.data) + 16
    if size > (most := MOST_BATCH_BYTES - spare_bytes):
        raise TooLarge(
            f"with its attributes, the event is {size - most} bytes more than Pub/Sub has room for"
        )
    return fields, size


def _with_optional(event: Event, fields: dict[str, str], size: int, answer: str = "") -> Message:
    if event.trace or event.as_sent or answer or event.hops != MOST_HOPS:
        for more in _optional(event, answer):
            if len(fields) + len(more) <= _MOST_ATTRIBUTES and size + _size(more) <= MOST_BATCH_BYTES:
                size += _add(fields, more)
    return Message(event.data, fields, size)


def _optional(event: Event, answer: str) -> Iterator[dict[str, str]]:
    """The most important first."""
    if event.hops != MOST_HOPS:
        yield {"ce-kgcphops": str(event.hops)}  # the notes have it too, but knative-gcp reads only this
    yield event.trace
    if event.as_sent:
        text = json.dumps(event.as_sent, separators=(",", ":"))  # ASCII, so it can be cut anywhere
        starts = enumerate(range(0, len(text), _LONGEST_VALUE))
        yield {f"{_AS_SENT}{number}": text[start : start + _LONGEST_VALUE] for number, start in starts}
    if answer:
        yield {_ANSWER: answer}


def _as_sent_in(fields: Mapping[str, str], attributes: dict[str, str]) -> dict[str, str]:
    pieces = takewhile(bool, (fields.get(f"{_AS_SENT}{number}", "") for number in count()))
    with suppress(msgspec.DecodeError):
        return {name: text for name, text in _read_as_sent("".join(pieces)).items() if name in attributes}
    return {}


def _add(fields: dict[str, str], more: dict[str, str]) -> int:
    fields.update(more)
    return _size(more)


def _size(fields: dict[str, str]) -> int:
    return len("".join(fields)) + len("".join(fields.values()).encode()) + 9 * len(fields)
