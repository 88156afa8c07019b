"""All that the data plane asks of a queue: publish, receive, and then acknowledge or redeliver after a delay.

The rest of this package implements it on Pub/Sub. The unit tests implement it in memory.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

from dataplane.cloudevents.messages import Message, Stored
from dataplane.limits.budget import Share

# After a replica dies, the messages that it held wait this long for another replica.
ACK_DEADLINE_SECONDS = 20


class Received(Stored, Protocol):
    """A message that is ours, and counts against our memory, until `ack` or `redeliver` is called once."""

    ordering_key: str
    # `time.monotonic()`.
    arrived: float

    def ack(self) -> None: ...

    def redeliver(self, after: int = 0) -> None:
        """Gives the message back. The queue delivers it again after that many seconds, at most 600."""

    def absorb(self, again: "Received") -> None:
        """The queue has delivered this message again. From now on, what we say of this one counts for that one."""

    def charge(self, size: int) -> None:
        """Counts a copy of the data against our memory too."""

    def forget_content(self) -> None:
        """Frees the data and the attributes. The message stays ours."""


@dataclass(frozen=True)
class Flow:
    """How much a receiver takes."""

    # Pays for the messages that the receiver holds. While it has no room, the receiver takes no more.
    memory: Share
    # What the queue may have outstanding on one stream. 0 is no limit.
    window_messages: int
    window_bytes: int
    # Over all the streams that the receiver has opened.
    max_held: int
    # Whether to look past a window that is full of messages that are stuck or not due.
    wants_more: Callable[[], bool] = lambda: True
    # Called twice a second while the receiver can take no more.
    make_room: Callable[[], None] = lambda: None
    # Told why the receiver cannot receive, and an empty string once that is over.
    on_error: Callable[[str], None] = lambda _: None


# Called for each message, one at a time. The next message waits until it returns.
Handler = Callable[[Received], Awaitable[None]]


class Receiver(Protocol):
    # When the last message arrived, by `time.monotonic()`, or 0.
    last_message: float
    # Since when it has had a stream open without a failure, or 0 while it has none.
    listening_since: float
    # Why it cannot receive, if it cannot.
    error: str
    # Whether its last failure was that the queue does not exist.
    missing: bool

    @property
    def holding(self) -> int: ...

    @property
    def starved(self) -> bool:
        """Whether it gave back its last messages for want of memory."""

    async def run(self) -> None:
        """Returns after `stop`, once the queue has been told what became of every message."""

    def reopen(self) -> None:
        """Replaces its stream with a new one."""

    def stop(self) -> None:
        """Takes no more messages."""


class Queues(Protocol):
    def publish(self, topic: str, message: Message, namespace: str) -> Awaitable[None]:
        """Done once the queue has the message. Raises PubSubError. The namespace pays for the call."""

    def receiver(self, subscription: str, handler: Handler, flow: Flow) -> Receiver: ...
