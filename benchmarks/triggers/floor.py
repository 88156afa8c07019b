"""The floor: the two writes and two Pub/Sub calls that no controller can avoid, each in its cheapest form.

It has no watch, no cache, no targets-config and no client library, and it asks for the shortest answers.
"""

import asyncio
import base64
import os
import ssl
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httptools
import msgspec
import uvloop

from benchmarks.triggers.job import Queues, ready_status

WORKERS = 32
GROUP = "/apis/eventing.knative.dev/v1"
METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"


class Connection(asyncio.Protocol):
    """One request at a time."""

    def __init__(self, token: str) -> None:
        self._token = token
        self._parser = httptools.HttpResponseParser(self)
        self._body: list[bytes] = []

    async def request(self, method: str, path: str, document: Any = None) -> bytes:
        body = msgspec.json.encode(document) if document else b""
        head = (
            f"{method} {path} HTTP/1.1\r\nHost: api\r\nAuthorization: Bearer {self._token}\r\n"
            f"Accept: {METADATA_ONLY if document else 'application/json'}\r\n"
            f"Content-Type: application/merge-patch+json\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        self._body, self._answered = [], asyncio.get_running_loop().create_future()
        self._transport.write(head.encode() + body)
        if await self._answered != 200:
            raise RuntimeError(b"".join(self._body))
        return b"".join(self._body)

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, chunk: bytes) -> None:
        self._body.append(chunk)

    def on_message_complete(self) -> None:
        self._answered.set_result(self._parser.get_status_code())


async def main(config: Any) -> None:
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    tls = ssl.create_default_context(cadata=base64.b64decode(cluster["certificate-authority-data"]).decode())
    server, queues = urlsplit(cluster["server"]), Queues()

    async def connect() -> Connection:
        connection = Connection(user["token"])
        await asyncio.get_running_loop().create_connection(
            lambda: connection, server.hostname, server.port, ssl=tls
        )
        return connection

    async def work(triggers: Iterator[Any]) -> None:
        api = await connect()
        for trigger in triggers:
            metadata = trigger["metadata"]
            path = f"{GROUP}/namespaces/{metadata['namespace']}/triggers/{metadata['name']}"
            await api.request("PATCH", path, {"metadata": {"finalizers": ["googlecloud"]}})
            await queues.create(metadata)
            await api.request("PATCH", f"{path}/status", {"status": ready_status(metadata, trigger["spec"])})

    listed = await (await connect()).request("GET", f"{GROUP}/triggers")
    triggers = iter(msgspec.json.decode(listed)["items"])
    await asyncio.gather(*(work(triggers) for _ in range(WORKERS)))
    await asyncio.Event().wait()  # stays, so that its CPU and memory can be read


if __name__ == "__main__":
    uvloop.run(main(msgspec.json.decode(Path(os.environ["KUBECONFIG"]).read_bytes())))
