"""A TCP proxy on loopback that can stall or cut its connections, as a bad network does."""

import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self


@dataclass(eq=False)
class _Link:
    client: socket.socket
    server: socket.socket
    flowing: threading.Event = field(default_factory=threading.Event)


class Proxy:
    def __init__(self, target_port: int) -> None:
        self._target = ("127.0.0.1", target_port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        self._links: set[_Link] = set()
        self._stall_new = self._refuse_new = self._closed = False
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def connections(self) -> int:
        return len(self._links)

    def stall(self, new: bool = True) -> None:
        """Hold every byte, and keep the connections open. With `new=False`, later connections work."""
        self._stall_new = new
        for link in list(self._links):
            link.flowing.clear()

    def cut(self, new: bool = False) -> None:
        """Close every open connection. With `new=True`, later ones too, until `resume`."""
        self._refuse_new = new
        for link in list(self._links):
            self._drop(link)

    def resume(self) -> None:
        self._stall_new = self._refuse_new = False
        for link in list(self._links):
            link.flowing.set()

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self.cut(new=True)
            with suppress(OSError):
                socket.create_connection(("127.0.0.1", self.port)).close()  # wakes `accept`

    def _accept(self) -> None:
        with self._listener:
            while not self._closed:
                client, _ = self._listener.accept()
                link = _Link(client, socket.socket())
                if self._refuse_new or link.server.connect_ex(self._target):
                    client.close()
                    link.server.close()
                    continue
                if not self._stall_new:
                    link.flowing.set()
                self._links.add(link)
                threading.Thread(target=self._serve, args=(link,), daemon=True).start()

    def _serve(self, link: _Link) -> None:
        with link.client, link.server:
            back = threading.Thread(target=self._pump, args=(link, link.server, link.client), daemon=True)
            back.start()
            self._pump(link, link.client, link.server)
            back.join()

    def _pump(self, link: _Link, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                link.flowing.wait()
                sink.sendall(data)
        link.flowing.wait()
        self._drop(link)

    def _drop(self, link: _Link) -> None:
        self._links.discard(link)
        for end in (link.client, link.server):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        link.flowing.set()
