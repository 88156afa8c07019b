"""The body of an incoming request or answer. Little of it is buffered before somebody asks for it."""

import asyncio
import zlib
from collections.abc import Callable
from contextlib import suppress

# With this much unread, the connection stops reading from its socket.
_MAX_UNREAD = 64 << 10
_INFLATED_PIECE = 256 << 10
_MAX_STREAMS = 1024


class HttpError(Exception):
    """The exchange failed. The message quotes neither the URL, which may hold a credential, nor the peer."""

    def __init__(self, message: str = "", errno: int | None = None) -> None:
        super().__init__(message)
        # Of the system call that failed, if one did.
        self.errno = errno


class UnknownEncoding(HttpError):
    pass


class Body:
    __slots__ = (
        "_arrived",
        "_encoding",
        "_error",
        "_pieces",
        "_transport",
        "_unread",
        "complete",
        "discarded",
    )

    def __init__(self, transport: asyncio.Transport, encoding: str) -> None:
        self.complete = False
        # How many bytes were thrown away since `discard`, or -1 before it.
        self.discarded = -1
        self._transport = transport
        self._encoding = encoding
        self._pieces: list[bytes] = []
        self._unread = 0
        self._error: HttpError | None = None
        self._arrived: asyncio.Future[None] | None = None

    async def read(self, charge: Callable[[int], None]) -> bytes:
        """The whole body, decompressed. `charge` gets each piece's size, and must raise to set a limit."""
        if self.complete and not self._encoding:
            charge(self._unread)
            whole = b"".join(self._pieces)
            self._pieces.clear()
            return whole
        pieces: list[bytes] = []
        await self._read_into(pieces, charge)
        return b"".join(pieces)

    async def read_start(self, size: int, seconds: float) -> bytes:
        """Up to `size` bytes: as many as arrive in time and can be decoded."""
        pieces: list[bytes] = []

        def stop_when_full(_: int) -> None:
            if sum(map(len, pieces)) >= size:
                raise HttpError

        with suppress(HttpError, TimeoutError):
            async with asyncio.timeout(seconds):
                await self._read_into(pieces, stop_when_full)
        return b"".join(pieces)[:size]

    def discard(self) -> None:
        """Throws away what has arrived and what will, so that the connection can be used again."""
        self.discarded = max(self.discarded, 0)
        self._pieces.clear()
        if not self.complete:
            self._resume()

    async def wait_complete(self) -> None:
        while not self.complete:
            await self._wait()

    def feed(self, piece: bytes) -> None:
        if self.discarded >= 0:
            self.discarded += len(piece)
            return
        self._pieces.append(piece)
        self._unread += len(piece)
        if self._unread > _MAX_UNREAD:
            self._transport.pause_reading()
        if self._arrived:
            self._wake()

    def finish(self) -> None:
        self.complete = True
        if self._unread > _MAX_UNREAD:
            self._resume()
        if self._arrived:
            self._wake()

    def fail(self, error: HttpError) -> None:
        if not self.complete and self._error is None:
            self._error = error
            self._wake()

    async def _read_into(self, pieces: list[bytes], charge: Callable[[int], None]) -> None:
        codings = [each for each in self._encoding.lower().replace(",", " ").split() if each != "identity"]
        if codings not in ([], ["gzip"], ["x-gzip"], ["deflate"]):
            raise UnknownEncoding("the Content-Encoding must be gzip or deflate, or be left out")
        inflater = _Inflater() if codings else None
        while self._pieces or not self.complete:
            if not self._pieces:
                await self._wait()
                continue
            # Joined, since a chunked body may come a byte at a time.
            arrived = b"".join(self._pieces)
            self._pieces.clear()
            self._unread = 0
            if inflater is None:
                pieces.append(arrived)
                charge(len(arrived))
                continue
            while arrived or inflater.has_more:
                piece, left = inflater.inflate(arrived)
                pieces.append(piece)
                # Input that inflates to nothing must run into the limit too.
                charge(len(piece) or len(arrived) - len(left))
                arrived = left
                await asyncio.sleep(0)
        if inflater and inflater.unfinished:
            raise HttpError("the compressed body is cut short")

    async def _wait(self) -> None:
        if self._error:
            raise self._error
        self._resume()
        self._arrived = asyncio.get_running_loop().create_future()
        await self._arrived

    def _resume(self) -> None:
        if not self._transport.is_closing():
            self._transport.resume_reading()

    def _wake(self) -> None:
        arrived, self._arrived = self._arrived, None
        if arrived and not arrived.done():
            arrived.set_result(None)


class _Inflater:
    """Reads gzip and zlib streams, and the bare deflate stream that some senders use, a bounded piece at a time."""

    def __init__(self) -> None:
        self.has_more = False
        self._streams = 0
        self._stream: zlib._Decompress | None = None

    @property
    def unfinished(self) -> bool:
        return self._stream is not None and not self._stream.eof

    def inflate(self, data: bytes) -> tuple[bytes, bytes]:
        """The next piece, and the input that is left."""
        if self._stream is None or self._stream.eof:
            self._streams += 1
            if self._streams > _MAX_STREAMS:
                raise HttpError(f"the body is more than {_MAX_STREAMS} compressed streams")
            has_header = data[0] == 0x1F or data[0] & 0xF == zlib.DEFLATED
            self._stream = zlib.decompressobj(32 + zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
        try:
            piece = self._stream.decompress(data, _INFLATED_PIECE)
        except zlib.error:
            raise HttpError("the body is not in its declared encoding") from None
        self.has_more = len(piece) == _INFLATED_PIECE and not self._stream.eof
        return piece, self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
