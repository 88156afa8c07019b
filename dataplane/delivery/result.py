"""What came of sending one event."""

import msgspec


class Answer(msgspec.Struct, frozen=True, gc=False):
    # 0 if there was no usable answer.
    status: int = 0
    # Empty after a success.
    error: str = ""
    # The start of a refusal's body.
    body: bytes = b""
    retry_after: float = 0
    # The event, or its reply, was not published because it is part of a loop.
    loops: bool = False


class Interrupted(Exception):
    """We gave up on the answer, through no fault of the delivery."""
