"""Reads a URL, looks up its host, and opens a socket to an address that the caller's rule allows."""

import asyncio
import base64
import os
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from aiohappyeyeballs import AddrInfoType, start_connection
from yarl import URL

from reconcilers.runtime.process.http.body import HttpError
from reconcilers.runtime.process.http.connection import encode_fields

DNS_SECONDS = 10.0
# A look-up blocks its thread, for as long as a tenant's own name server likes.
_THREADS = 64
_LOOKUPS_FOR_A_NAMESPACE = 4
_NEXT_ADDRESS_SECONDS = 0.25

# Gets each address before it is dialled, and raises OSError to refuse it.
SocketFactory = Callable[[AddrInfoType], socket.socket]


class Origin(NamedTuple):
    host: str
    port: int
    secure: bool


@lru_cache(maxsize=4096)
def read_url(text: str) -> tuple[Origin, bytes]:
    """Where to connect, and the first lines of a POST to the URL."""
    try:
        url = URL(text)
        if url.scheme not in ("http", "https") or not url.raw_host or not url.port:
            raise ValueError
        fields = [("Host", url.host_port_subcomponent or ""), ("User-Agent", "pilothouse")]
        if url.raw_user is not None or url.raw_password is not None:
            login = base64.b64encode(f"{url.user or ''}:{url.password or ''}".encode("latin-1"))
            fields.append(("Authorization", f"Basic {login.decode()}"))
        start = f"POST {url.raw_path_qs} HTTP/1.1\r\n".encode("ascii") + encode_fields(fields)
    except ValueError:
        raise HttpError("the address is not a valid HTTP URL") from None
    return Origin(url.raw_host, url.port, url.scheme == "https"), start


class Dialler:
    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_THREADS, "dns")
        self._turns: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        # By namespace too, so that none waits in another's line. An answer is kept for `DNS_SECONDS`.
        self._lookups: dict[tuple[str, Origin], tuple[float, asyncio.Task[list[Any] | Exception]]] = {}

    async def dial(self, origin: Origin, namespace: str, sockets: SocketFactory) -> socket.socket:
        """Raises HttpError."""
        try:
            return await start_connection(
                await self._addresses(origin, namespace),
                happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS,
                socket_factory=sockets,
            )
        except UnicodeError:
            raise HttpError("the address is not a valid HTTP URL") from None
        except OSError as error:
            refused = isinstance(error, ConnectionError) and error.errno
            reason = os.strerror(error.errno or 0) if refused else error.strerror or error
            raise HttpError(f"cannot connect to {origin.host}:{origin.port}: {reason}", error.errno) from None

    def forget_old_answers(self) -> None:
        old = time.monotonic() - DNS_SECONDS
        self._lookups = {
            key: each for key, each in self._lookups.items() if each[0] > old or not each[1].done()
        }

    def close(self) -> None:
        for _, lookup in self._lookups.values():
            lookup.cancel()
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _addresses(self, origin: Origin, namespace: str) -> list[Any]:
        look_up = partial(socket.getaddrinfo, origin.host, origin.port, type=socket.SOCK_STREAM)
        with suppress(socket.gaierror):
            return look_up(flags=socket.AI_NUMERICHOST)
        key = (namespace, origin)
        if key not in self._lookups:
            self._lookups[key] = (time.monotonic(), asyncio.create_task(self._ask(look_up, namespace)))
        answer = await asyncio.shield(self._lookups[key][1])
        if isinstance(answer, Exception):
            self._lookups.pop(key, None)
            raise answer
        return answer

    async def _ask(self, look_up: Callable[[], list[Any]], namespace: str) -> list[Any] | Exception:
        """An error is returned, since every caller may have given up by then."""
        turn = self._turns.setdefault(namespace, asyncio.Semaphore(_LOOKUPS_FOR_A_NAMESPACE))
        async with turn:
            try:
                return await asyncio.get_running_loop().run_in_executor(self._threads, look_up)
            except OSError as error:
                return error
