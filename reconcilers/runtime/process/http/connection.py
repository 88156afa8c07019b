"""What both ends of a connection do: collect a message's header fields within limits, and write with back-pressure."""

import asyncio
import re
from collections.abc import Iterable
from typing import cast

from reconcilers.runtime.process.http.body import Body, HttpError

Fields = list[tuple[str, str]]

# Roomier than Pub/Sub's limits on attributes, so that passing those gets a 413 with its reason.
MAX_FIELDS = 256
MAX_HEAD_BYTES = 512 << 10

_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


def encode_fields(fields: Iterable[tuple[str, str]]) -> bytes:
    """Header lines for `Client.post`. Raises ValueError for text that could break out of its line."""
    pairs = list(fields)
    names, values = "".join([name for name, _ in pairs]), "".join([value for _, value in pairs])
    if pairs and (not _NAME.fullmatch(names) or _CONTROL.search(values)):
        raise ValueError("a header holds a line break or another control character")
    return "".join([f"{name}: {value}\r\n" for name, value in pairs]).encode(errors="surrogateescape")


class Connection(asyncio.Protocol):
    """The `on_` methods are llhttp's callbacks."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self.lost = False
        self._fields: Fields = []
        # The body that is arriving.
        self._body: Body | None = None
        # Bytes since the last head or piece of a body. It also bounds trailers and chunk extensions.
        self._framing_bytes = 0
        self._drained: asyncio.Future[None] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def on_header(self, name: bytes, value: bytes) -> None:
        self._fields.append(
            (name.decode("latin-1").lower(), value.rstrip(b" \t").decode("utf-8", "surrogateescape"))
        )

    def on_body(self, piece: bytes) -> None:
        self._framing_bytes = 0
        if self._body:
            self._body.feed(piece)

    def pause_writing(self) -> None:
        self._drained = asyncio.get_running_loop().create_future()

    def resume_writing(self) -> None:
        drained, self._drained = self._drained, None
        if drained and not drained.done():
            drained.set_result(None)

    def connection_lost(self, error: Exception | None) -> None:
        self.lost = True
        self.resume_writing()
        if self._body:
            self._body.fail(HttpError("the body is cut short"))

    def _check_head_size(self) -> None:
        if self._framing_bytes > MAX_HEAD_BYTES or len(self._fields) > MAX_FIELDS:
            raise HttpError(f"the head is over {MAX_FIELDS} fields or {MAX_HEAD_BYTES >> 10} KiB")

    def _take_head(self) -> tuple[Fields, dict[str, str], Body]:
        """The fields in order, the first value of each, and the body that follows them."""
        self._framing_bytes = 0
        self._check_head_size()
        fields, self._fields = self._fields, []
        headers = dict(fields[::-1])
        self._body = Body(self.transport, headers.get("content-encoding", ""))
        return fields, headers, self._body
