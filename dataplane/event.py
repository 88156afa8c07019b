"""A CloudEvent as it passes through: string attributes, and data that is never parsed."""

from datetime import UTC, datetime

import msgspec

MOST_HOPS = 255


class InvalidEvent(ValueError):
    """The message says why, for the sender."""


class TooLarge(ValueError):
    pass


class Event(msgspec.Struct, frozen=True, gc=False):
    # Context attributes and extensions, `datacontenttype` among them.
    attributes: dict[str, str]
    data: bytes = b""
    # The `traceparent` and `tracestate` headers that it came with.
    trace: dict[str, str] = {}
    # How many more replies may follow from it.
    hops: int = MOST_HOPS

    def extended(self, **attributes: str) -> "Event":
        return Event(self.attributes | attributes, self.data, self.trace, self.hops)

    def arriving(self) -> "Event":
        return self.extended(knativearrivaltime=datetime.now(UTC).isoformat().replace("+00:00", "Z"))

    def following(self, cause: "Event") -> "Event":
        """This event as the next link in the chain of `cause`."""
        return Event(self.attributes, self.data, self.trace or cause.trace, cause.hops - 1).arriving()


def require_context(attributes: dict[str, str]) -> None:
    for name in ("specversion", "id", "source", "type"):
        if not attributes.get(name):
            raise InvalidEvent(f"the required attribute {name} is missing or empty")
