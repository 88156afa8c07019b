"""A CloudEvent as it passes through: string attributes, and data that is never parsed."""

import time
from functools import lru_cache

import msgspec
from msgspec.structs import replace

MAX_HOPS = 255
# Pub/Sub's limit on a publish request.
MAX_BYTES = 10_000_000
# The extension by which events are ordered.
PARTITION_KEY = "partitionkey"
# The extensions that an event gains when it is sent to a dead-letter sink.
ERROR_EXTENSIONS = ("knativeerrordest", "knativeerrorcode", "knativeerrordata")


class InvalidEvent(ValueError):
    """The message says why, for the sender."""


class Event(msgspec.Struct, frozen=True, gc=False):
    # Context attributes and extensions, decoded, with `datacontenttype` among them.
    attributes: dict[str, str]
    data: bytes = b""
    # The `traceparent` and `tracestate` headers that it came with.
    trace: dict[str, str] = {}
    # The text of its `ce-` headers as they were sent, for those that were quoted, encoded or not ASCII.
    as_sent: dict[str, str] = {}
    # How many more events its chain of replies may have, this one included.
    hops: int = MAX_HOPS
    # Names the event from which this one descends through replies: the ID of that event's message.
    origin: str = ""
    # The other headers that it came with and that Knative passes on.
    passed_on: dict[str, str] = {}

    def extended(self, **attributes: str) -> "Event":
        as_sent = self.as_sent and {
            name: text for name, text in self.as_sent.items() if name not in attributes
        }
        return replace(self, attributes=self.attributes | attributes, as_sent=as_sent)

    def with_attribute_of(self, other: "Event", name: str) -> "Event":
        as_sent = {name: other.as_sent[name]} if name in other.as_sent else {}
        return replace(
            self, attributes={**self.attributes, name: other.attributes[name]}, as_sent=self.as_sent | as_sent
        )

    def without_error_extensions(self) -> "Event":
        kept = {name: value for name, value in self.attributes.items() if name not in ERROR_EXTENSIONS}
        return replace(self, attributes=kept)

    def arriving(self) -> "Event":
        seconds, nanoseconds = divmod(time.time_ns(), 1_000_000_000)
        return self.extended(knativearrivaltime=f"{_date_and_time(seconds)}.{nanoseconds // 1000:06}Z")

    def following(self, cause: "Event") -> "Event":
        """This event as the next link in the chain of `cause`."""
        trace = self.trace or cause.trace
        return replace(self, trace=trace, hops=cause.hops - 1, origin=cause.origin)


def require_context(attributes: dict[str, str]) -> None:
    for name in ("specversion", "id", "source", "type"):
        if not attributes.get(name):
            raise InvalidEvent(f"the required attribute {name} is missing or empty")


@lru_cache(maxsize=1)
def _date_and_time(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
