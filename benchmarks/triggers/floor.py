"""The floor: a bare loop of the calls that no controller can avoid. No watch, no cache, no targets-config."""

import asyncio
import base64
import os
import ssl
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import aiohttp
import msgspec
import uvloop

from benchmarks.triggers.job import Queues, ready_status

WORKERS = 32
GROUP = "/apis/eventing.knative.dev/v1"


async def main(config: Any) -> None:
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    tls = ssl.create_default_context(cadata=base64.b64decode(cluster["certificate-authority-data"]).decode())
    queues = Queues()
    async with aiohttp.ClientSession(
        cluster["server"],
        connector=aiohttp.TCPConnector(ssl=tls),
        headers={"Authorization": f"Bearer {user['token']}"},
        skip_auto_headers=("Accept-Encoding",),
        raise_for_status=True,
    ) as session:

        async def patch(path: str, body: Any, content_type: str) -> None:
            headers = {"Content-Type": f"application/{content_type}"}
            async with session.patch(path, data=msgspec.json.encode(body), headers=headers) as response:
                await response.read()

        async def work(triggers: Iterator[Any]) -> None:
            for trigger in triggers:
                metadata = trigger["metadata"]
                path = f"{GROUP}/namespaces/{metadata['namespace']}/triggers/{metadata['name']}"
                await patch(path, {"metadata": {"finalizers": ["googlecloud"]}}, "merge-patch+json")
                await queues.create(metadata)
                status = {
                    "apiVersion": trigger["apiVersion"],
                    "kind": "Trigger",
                    "metadata": {"name": metadata["name"]},
                    "status": ready_status(metadata, trigger["spec"]),
                }
                await patch(f"{path}/status?fieldManager=floor&force=true", status, "apply-patch+yaml")

        async with session.get(f"{GROUP}/triggers") as response:
            triggers = iter(msgspec.json.decode(await response.read())["items"])
        await asyncio.gather(*(work(triggers) for _ in range(WORKERS)))
    await asyncio.Event().wait()  # stays, so that its CPU and memory can be read


if __name__ == "__main__":
    uvloop.run(main(msgspec.json.decode(Path(os.environ["KUBECONFIG"]).read_bytes())))
