"""An event as a queue's message, in knative-gcp's form, with our own notes on it.

Pub/Sub allows 100 attributes, and an event may have 99 once it is a dead letter. So every note that must not be lost
shares one attribute, and the rest is written only where there is room.
"""

import base64
import hashlib
import json
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Protocol

import msgspec
from msgspec.structs import replace

from dataplane.cloudevents import structured
from dataplane.cloudevents.binding import (
    CHAIN_HEADER,
    are_attribute_names,
    chain_of,
    is_header_text,
    passed_on_in,
    trace_in,
)
from dataplane.cloudevents.event import (
    ERROR_EXTENSIONS,
    MAX_BYTES,
    MAX_HOPS,
    PARTITION_KEY,
    Event,
    InvalidEvent,
    require_context,
)
from dataplane.limits.budget import TooLarge
from reconcilers.eventing.queues.notes import (
    ANSWER,
    AS_SENT_PIECES,
    NOTES,
    PACKED,
    LetterCause,
    from_pieces,
    notes_in,
    texts_in,
    unpacked,
)
from reconcilers.eventing.targets.model import Target

# A request also holds the topic's name.
MAX_BATCH_BYTES = MAX_BYTES - 512
_MAX_ATTRIBUTES = 100
_MAX_KEY, _MAX_VALUE = 256, 1024
# A new event leaves room for our notes and for the three extensions of a dead letter.
_SPARE_ATTRIBUTES, _SPARE_BYTES = 4, 2560
_PASSED_ON = "pilothouse-headers-"
_SERVED = "pilothouse-served-"
_FIRST_AS_SENT, _FIRST_PASSED_ON, _FIRST_SERVED = AS_SENT_PIECES + "0", _PASSED_ON + "0", _SERVED + "0"
_MARK_LENGTH = 8
_NO_MARKS = frozenset[str]()


class Message(msgspec.Struct, frozen=True, gc=False):
    data: bytes
    attributes: dict[str, str]
    # At least what it adds to a publish request.
    size: int
    ordering_key: str = ""


class Stored(Protocol):
    """A message that came from a queue."""

    id: str
    data: bytes
    attributes: dict[str, str]
    # Unix seconds.
    published: float


class Attempts(msgspec.Struct, frozen=True, gc=False):
    """Where an event stands with one target. Times are Unix seconds."""

    first_seen: float
    made: int = 0
    not_before: float = 0
    # Once this is above 0, the subscriber has been given up, and only the dead letter is retried.
    on_sink: int = 0
    # The target's filters have yet to judge the event.
    unmatched: bool = False
    # The same in all the messages that carry this event from one attempt to the next.
    key: str = ""


def encode_new(event: Event, served: Iterable[str] = ()) -> Message:
    """For an inlet's queue. Raises TooLarge unless the event would still fit as a dead letter.

    `served` are the marks of the targets that have it already. One whose mark finds no room gets it a second time.
    """
    # Those of the three that it has already would be replaced, and so need no room of their own.
    present = [name for name in ERROR_EXTENSIONS if name in event.attributes]
    spare_bytes = _SPARE_BYTES - sum(len(name) + len(event.attributes[name]) for name in present)
    fields, size = _required(event, {}, _SPARE_ATTRIBUTES - len(present), spare_bytes)
    if event.origin:
        size += _add(fields, _notes(event, Attempts(0)))
    return (
        _with_optional(event, fields, size, *_served(served))
        if served
        else _with_optional(event, fields, size)
    )


def encode_in_order(event: Event, inlet: str, ordered: Sequence[tuple[Target, bool]]) -> dict[str, Message]:
    """A new event by topic. The inlet's queue keeps no order, so each ordered target's own queue gets it at once.

    Beside each target stands whether its filters have yet to judge the event.
    """
    writes = {inlet: encode_new(event, [served_mark(target) for target, _ in ordered])}
    for target, unmatched in ordered:
        attempts = Attempts(int(time.time()), unmatched=unmatched)
        writes[target.order_queue.topic] = encode_ordered(event, attempts)
    return writes


def encode_served(event: Event, attempts: Attempts, served: Iterable[str]) -> Message:
    """For its inlet's queue again."""
    return _with_optional(event, *_required(event, _notes(event, attempts)), *_served(served))


def encode_ordered(event: Event, attempts: Attempts) -> Message:
    message, key = encode_retry(event, attempts), event.attributes[PARTITION_KEY]
    return Message(message.data, message.attributes, message.size + len(key.encode()), key)


def _served(marks: Iterable[str]) -> Iterator[dict[str, str]]:
    return ({name: piece} for name, piece in _in_pieces(_SERVED, "".join(sorted(marks))).items())


def served_mark(target: Target) -> str:
    """Says on a message that this target has the event. It stays the same when a Trigger is restored."""
    name = target.retry_queue.topic or target.id
    return base64.b64encode(
        hashlib.blake2b(name.encode(), digest_size=_MARK_LENGTH * 6 // 8).digest()
    ).decode()


def encode_retry(event: Event, attempts: Attempts) -> Message:
    """Raises TooLarge, but only for an event that did not come through our ingress."""
    event, packing = _packed(event)
    return _with_optional(event, *_required(event, _notes(event, attempts) | packing))


def encode_dead_letter(event: Event, attempts: Attempts, cause: LetterCause, answer: bytes) -> Message:
    event, packing = _packed(event)
    fields, size = _required(event, _notes(event, attempts, cause) | packing)
    return _with_optional(
        event, fields, size, {ANSWER: base64.b64encode(answer[:768]).decode()} if answer else {}
    )


def encode_plain(event: Event) -> Message:
    """For a user's own topic. Our only note is the event's chain, in case a source brings it back."""
    chain = {CHAIN_HEADER: chain_of(event)} if event.origin else {}
    return _with_optional(Event(event.attributes, event.data, event.trace), *_required(event, {}), chain)


def copy_of(received: Stored) -> Message:
    return Message(received.data, received.attributes, len(received.data) + _size(received.attributes) + 16)


def as_dead_letter(received: Stored, attempts: Attempts, cause: LetterCause) -> Message:
    """A message that is not safe to decode, unchanged but for our notes. Raises TooLarge."""
    fields = received.attributes | _notes(Event({}), attempts, cause)
    size = len(received.data) + _size(fields) + 16
    if len(fields) > _MAX_ATTRIBUTES or size > MAX_BATCH_BYTES:
        raise TooLarge("the message has no room for our notes")
    return Message(received.data, fields, size)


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

    hops, origin = MAX_HOPS, message_id
    if notes := notes_in(fields):
        hops, origin = MAX_HOPS if notes.hops is None else min(notes.hops, MAX_HOPS), notes.origin or origin
    if (left := attributes.pop("kgcphops", "")).isdecimal() and len(left) < 10:
        hops = min(int(left), MAX_HOPS)
    if PACKED in fields:
        try:
            data = unpacked(data, fields[PACKED])
        except ValueError:
            raise InvalidEvent(f"{PACKED} is not two numbers") from None
    as_sent, passed_on = {}, {}
    if _FIRST_AS_SENT in fields:
        as_sent = {
            name: text for name, text in texts_in(AS_SENT_PIECES, fields).items() if name in attributes
        }
    if _FIRST_PASSED_ON in fields:
        passed_on = passed_on_in(texts_in(_PASSED_ON, fields).items())
    return Event(attributes, data, trace_in(fields), as_sent, hops, origin, passed_on)


def attempts_in(received: Stored) -> Attempts:
    """Of a message in a retry queue."""
    if (notes := notes_in(received.attributes)) is None:
        return Attempts(
            received.published, made=1, key=_key(received)
        )  # knative-gcp queued it, after one failure
    progress = notes.first_seen, notes.attempts, notes.not_before, notes.sink_attempts, notes.unmatched
    return Attempts(*progress, notes.key or _key(received))


def progress_in(received: Stored) -> tuple[Attempts, frozenset[str], bool]:
    """Of a message in an inlet's queue: also the marks of the targets that have it, and whether it was queued again."""
    fields, marks = received.attributes, _NO_MARKS
    if _FIRST_SERVED in fields:
        text = from_pieces(_SERVED, fields)
        marks = frozenset(text[start : start + _MARK_LENGTH] for start in range(0, len(text), _MARK_LENGTH))
    if (notes := notes_in(fields)) is None or not notes.key:
        return Attempts(int(received.published), key=_key(received)), marks, False
    return Attempts(notes.first_seen, key=notes.key), marks, True


def is_replayed(received: Stored) -> bool:
    """Whoever replays a dead letter writes only the first of the notes."""
    return "," not in received.attributes.get(NOTES, ",")


def _key(received: Stored) -> str:
    """A message's ID is unique only within its topic."""
    return f"{received.id}@{int(received.published)}"


def _notes(event: Event, attempts: Attempts, cause: LetterCause | None = None) -> dict[str, str]:
    *progress, key = msgspec.structs.astuple(attempts)
    notes = (*progress, event.hops, event.origin, cause, key)
    return {NOTES: msgspec.json.encode(notes).decode()}


def _required(
    event: Event, notes: dict[str, str], spare_attributes: int = 0, spare_bytes: int = 0
) -> tuple[dict[str, str], int]:
    """The limits are checked here, so that Pub/Sub never refuses a whole batch for one message."""
    fields = {"ce-" + name: value for name, value in event.attributes.items()}
    if content_type := fields.pop("ce-datacontenttype", None):
        fields["Content-Type"] = content_type
    fields.update(notes)
    if len(fields) > (most := _MAX_ATTRIBUTES - spare_attributes):
        raise TooLarge(f"the event has {len(fields) - most} attributes more than Pub/Sub has room for")
    size = _size(fields)
    if size > _MAX_KEY:
        for key, value in fields.items():
            if len(key) > _MAX_KEY or len(value.encode()) > _MAX_VALUE:
                raise TooLarge(
                    f"{key[:40]} is past Pub/Sub's limits of 256 bytes a name and 1,024 bytes a value"
                )
    size += len(event.data) + 16
    if size > (most := MAX_BATCH_BYTES - spare_bytes):
        raise TooLarge(
            f"with its attributes, the event is {size - most} bytes more than Pub/Sub has room for"
        )
    return fields, size


def _with_optional(event: Event, fields: dict[str, str], size: int, *extras: dict[str, str]) -> Message:
    if event.trace or event.as_sent or event.passed_on or extras or event.hops != MAX_HOPS:
        for more in _optional(event, extras):
            if len(fields) + len(more) <= _MAX_ATTRIBUTES and size + _size(more) <= MAX_BATCH_BYTES:
                size += _add(fields, more)
    return Message(event.data, fields, size)


def _optional(event: Event, extras: Iterable[dict[str, str]]) -> Iterator[dict[str, str]]:
    """The most important first."""
    if event.hops != MAX_HOPS:
        yield {"ce-kgcphops": str(event.hops)}  # the notes have it too, but knative-gcp reads only this
    yield event.trace
    yield _texts_in_pieces(AS_SENT_PIECES, event.as_sent)
    yield from extras
    yield _texts_in_pieces(_PASSED_ON, event.passed_on)


def _texts_in_pieces(prefix: str, texts: dict[str, str]) -> dict[str, str]:
    return _in_pieces(prefix, json.dumps(texts, separators=(",", ":"))) if texts else {}


def _in_pieces(prefix: str, text: str) -> dict[str, str]:
    """The text must be ASCII, which can be cut anywhere."""
    starts = enumerate(range(0, len(text), _MAX_VALUE))
    return {f"{prefix}{number}": text[start : start + _MAX_VALUE] for number, start in starts}


def _packed(event: Event) -> tuple[Event, dict[str, str]]:
    """A source's event holds a Pub/Sub message in base64, a third larger. To fit again, that part is stored decoded."""
    data, member = event.data, b'"data":"'
    if len(data) > MAX_BATCH_BYTES - 4 * _SPARE_BYTES and (start := data.find(member) + len(member)) >= len(
        member
    ):
        text = data[start : (end := data.find(b'"', start))]
        with suppress(ValueError):
            if base64.b64encode(raw := base64.b64decode(text)) == text:
                return replace(event, data=data[:start] + raw + data[end:]), {
                    PACKED: f"{start},{start + len(raw)}"
                }
    return event, {}


def _add(fields: dict[str, str], more: dict[str, str]) -> int:
    fields.update(more)
    return _size(more)


def _size(fields: dict[str, str]) -> int:
    return len("".join(fields)) + len("".join(fields.values()).encode()) + 9 * len(fields)
