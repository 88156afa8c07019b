"""What `pilothouse events` and the data plane's `/detail/dead-letters/` routes say about dead letters.

The routes take the replica's detail token, and check no user's rights: the caller does that. Under
`/detail/dead-letters/NAMESPACE/TRIGGER`:

- `GET` gives a `Listing`, with at most `limit` letters (default 100), newest first;
- `GET /events` gives the same with each letter's `content`, as far as 16 MiB of data go;
- `POST /replay` and `POST /purge` give a `Result`.

Each takes a `Selection` as its query. A refusal is plain text, with 400, 404, 409 (the Broker keeps no dead letters,
or the Trigger has no queue), 429 or 503. A call takes 1 to 30 s. Two readers of one Broker's dead letters would each
see a part, so send all calls for a Broker to the same replica, which lets them take turns.
"""

from reconcilers.api import Value

ROUTE = "/detail/dead-letters"


class Selection(Value, frozen=True):
    """A field that is left out selects every letter."""

    # One letter's `key`.
    key: str = ""
    # The event's own attributes.
    id: str = ""
    type: str = ""
    source: str = ""
    # Seconds since the event was given up.
    older_than: float = 0
    newer_than: float = 0


class Content(Value, frozen=True):
    """What only those may see who may read payloads. In JSON, bytes are base64."""

    attributes: dict[str, str]
    data: bytes
    # The start of the body of the subscriber's last answer.
    answer: bytes


class DeadLetter(Value, frozen=True):
    # Pub/Sub's message ID. Events may share an `id`, but letters never share a key.
    key: str
    # Empty for an event that was set aside before it was matched.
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
    # False if the queue was too long to read to its end.
    complete: bool


class Result(Value, frozen=True):
    # Replayed or purged.
    count: int
    # False if time ran out, or the queue was too long. Call again for the rest.
    complete: bool
