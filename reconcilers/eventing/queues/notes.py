"""A queued message, and our own attributes on it. The data plane writes them, and a list or a replay reads them."""

import base64
from collections.abc import Mapping
from contextlib import suppress
from itertools import count, takewhile

import msgspec

NOTES = "pilothouse-progress"
# The start of the subscriber's last answer, in base64.
ANSWER = "pilothouse-answer"
# `START,END` of a part of the data that the event has in base64, and the message has decoded.
PACKED = "pilothouse-base64"
# The prefix of the pieces that hold headers' texts as they were sent, where those were percent-encoded.
AS_SENT_PIECES = "pilothouse-as-sent-"


class Outgoing(msgspec.Struct, frozen=True):
    """A message to publish."""

    topic: str
    data: bytes
    attributes: dict[str, str]
    ordering_key: str = ""


class LetterCause(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Why an event is among the dead letters."""

    # Empty for an event that was set aside before it was matched.
    target: str
    status: int
    error: str


class Notes(msgspec.Struct, array_like=True, gc=False):
    """A JSON array. Earlier releases skip the members that they do not know, so only append."""

    first_seen: float
    attempts: int = 0
    not_before: float = 0
    sink_attempts: int = 0
    unmatched: bool = False
    # How many more events may follow from this one. None if it starts a chain.
    hops: int | None = None
    origin: str = ""
    cause: LetterCause | None = None
    # The same on all copies of one queued event.
    key: str = ""


_read = msgspec.json.Decoder(Notes).decode
_read_texts = msgspec.json.Decoder(dict[str, str]).decode


def notes_in(fields: Mapping[str, str]) -> Notes | None:
    try:
        return _read(fields[NOTES]) if NOTES in fields else None
    except msgspec.DecodeError:
        return None


def from_pieces(prefix: str, fields: Mapping[str, str]) -> str:
    """A text that is too long for one attribute is cut into several, numbered from 0."""
    return "".join(takewhile(bool, (fields.get(f"{prefix}{number}", "") for number in count())))


def texts_in(prefix: str, fields: Mapping[str, str]) -> dict[str, str]:
    with suppress(msgspec.DecodeError):
        return _read_texts(from_pieces(prefix, fields))
    return {}


def unpacked(data: bytes, span: str) -> bytes:
    """Raises ValueError unless `span` is two numbers."""
    start, end = map(int, span.split(","))
    return data[:start] + base64.b64encode(data[start:end]) + data[end:]
