"""Pure: a dead letter as it is stored, as it is shown, and how a user selects some."""

import base64
import hashlib
import time
from contextlib import suppress
from datetime import datetime

from reconcilers.api import Object, Value, parse_duration, timestamp
from reconcilers.eventing.queues.browser import Message, published
from reconcilers.eventing.queues.notes import ANSWER, NOTES, PACKED, LetterCause, Notes, notes_in, unpacked
from reconcilers.eventing.types import Broker, Trigger

# For a message with none, which knative-gcp queued after one failure.
_NO_NOTES = Notes(0, attempts=1)
_NO_CAUSE = LetterCause("", 0, "")


class Selection(Value, frozen=True):
    """A field that is left out selects every letter."""

    # One letter's `key`.
    key: str = ""
    # The event's own attributes.
    id: str = ""
    type: str = ""
    source: str = ""
    # Seconds from when the event was given up until `before`.
    older_than: float = 0
    newer_than: float = 0
    # In RFC 3339, such as a listing's `read`. The default is the present.
    before: str = ""
    # Likewise, the earliest.
    since: str = ""


class Content(Value, frozen=True):
    """What only those may see who may read payloads. In JSON, bytes are base64."""

    attributes: dict[str, str]
    data: bytes
    # The start of the body of the subscriber's last answer.
    answer: bytes


class DeadLetter(Value, frozen=True):
    # Events may share an `id`, but letters never share a key.
    key: str
    # As `letter_owner` gives it.
    trigger: str
    id: str
    source: str
    type: str
    # When it was given up, in RFC 3339.
    time: str
    attempts: int
    # The subscriber's last status, or 0 if there was no answer.
    status: int
    error: str
    # Of the data, in bytes.
    size: int
    content: Content | None = None


class Listing(Value, frozen=True):
    letters: tuple[DeadLetter, ...]
    # All that the selection matches, which is what a replay or a purge would take.
    total: int
    # True only if the queue is known to have been read to its end. Else `problem` says why not.
    complete: bool
    problem: str
    # Letters that were given up after this time are left out.
    read: str
    # Stands for the keys of the `total` letters.
    digest: str
    # Where the next page starts, if there is one.
    next: str


class Result(Value, frozen=True):
    # Replayed or purged, as Pub/Sub has confirmed.
    count: int
    # False if selected letters may be left. `problem` then says why.
    complete: bool
    problem: str = ""


def letter_owner(obj: Object) -> str:
    """A Trigger's name or a source's `KIND/NAME`. Empty for a Broker, whose own letters never reached a Trigger."""
    if isinstance(obj, Broker | Trigger):
        return obj.metadata.name if isinstance(obj, Trigger) else ""
    return f"{obj.KIND.name}/{obj.metadata.name}"


def parse_age(text: str) -> float:
    """Seconds, from a number or a duration such as 2h. Raises ValueError."""
    with suppress(ValueError, OverflowError):
        if 0 <= (seconds := parse_duration(text.strip().lower() or "0")) <= 1e9:
            return seconds
    raise ValueError(f"{text[:40]!r} is no age; write one such as 90s, 15m, 2h or 1d12h")


def parse_time(text: str) -> float:
    """Unix seconds, from RFC 3339. Raises ValueError."""
    with suppress(ValueError, OverflowError):
        if (moment := datetime.fromisoformat(text.upper())).tzinfo and moment.year >= 2000:
            return moment.timestamp()
    raise ValueError(f"{text[:40]!r} is no time; write one such as 2026-01-31T12:00:00Z")


def identify(message: Message) -> tuple[str, str]:
    """The letter's owner and key. An event that Pub/Sub repeated may have been given up twice, and is one letter."""
    notes = _notes_on(message)
    owner = (notes.cause or _NO_CAUSE).target
    return owner, hashlib.sha256(f"{owner} {notes.key}".encode()).hexdigest()[
        :20
    ] if notes.key else message.message_id


def _notes_on(message: Message) -> Notes:
    return notes_in(message.attributes) or _NO_NOTES


def selects(selection: Selection, message: Message, key: str, before: float) -> bool:
    age, attributes = before - published(message), message.attributes
    wanted = (("ce-id", selection.id), ("ce-type", selection.type), ("ce-source", selection.source))
    return (
        selection.key in ("", key)
        and age > selection.older_than
        and (not selection.since or published(message) >= parse_time(selection.since))
        and (not selection.newer_than or age <= selection.newer_than)
        and all(attributes.get(name) == value for name, value in wanted if value)
    )


def describe(message: Message, with_content: bool) -> DeadLetter:
    notes, fields = _notes_on(message), message.attributes
    cause = notes.cause or _NO_CAUSE
    return DeadLetter(
        key=identify(message)[1],
        trigger=cause.target,
        id=fields.get("ce-id", ""),
        source=fields.get("ce-source", ""),
        type=fields.get("ce-type", ""),
        time=timestamp(published(message)),
        attempts=notes.attempts,
        status=cause.status,
        error=cause.error,
        size=len(message.data),
        content=content_of(message) if with_content else None,
    )


def as_replayed(message: Message, now: float) -> dict[str, str]:
    """The attributes of the event that the letter was, with no attempts made and a new chain of replies."""
    fields = {key: value for key, value in message.attributes.items() if key not in (ANSWER, "ce-kgcphops")}
    return fields | {NOTES: f"[{int(now)}]"}


def is_requeued(message: Message) -> bool:
    """Whether a message in a Broker's topic is a copy, which the data plane made for Triggers that it did not know."""
    return bool(_notes_on(message).key)


def as_from_history(message: Message, mark: dict[str, str], matched: bool) -> dict[str, str]:
    """The attributes of a Broker's event for one Trigger's queue. Unless `matched`, the data plane matches it first."""
    fields = (
        as_replayed(message, 0) | mark | {NOTES: f"[{int(time.time())},0,0,0,{str(not matched).lower()}]"}
    )
    # Ingress has left room for these two, but what is optional may have filled it.
    optional = [key for key in fields if not key.startswith("ce-") and key not in ("Content-Type", NOTES)]
    return {key: value for key, value in fields.items() if len(fields) <= 100 or key not in optional}


def counted(number: int, noun: str = "dead letter") -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def content_of(message: Message, *, with_data: bool = True) -> Content:
    fields, data, answer = dict(message.attributes), message.data if with_data else b"", b""
    attributes = {
        key[3:]: value for key, value in fields.items() if key[:3] == "ce-" and key != "ce-kgcphops"
    }
    if content_type := fields.get("Content-Type") or fields.get("content-type"):
        attributes["datacontenttype"] = content_type
    with suppress(ValueError):
        answer = base64.b64decode(fields.get(ANSWER, ""))
    with suppress(KeyError, ValueError):
        data = unpacked(data, fields[PACKED])
    # A source's subscription holds plain messages.
    return Content(attributes if "id" in attributes else fields, data, answer)
