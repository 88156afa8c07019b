"""The same job written with kopf, as its documentation advises, with Events off and no peering.

It does less than Pilothouse: its config is compressed JSON in one ConfigMap, which it does not wait for.
"""

import asyncio
import base64
import json
import os
import ssl
import zlib
from pathlib import Path
from typing import Any

import aiohttp
import kopf

from benchmarks.triggers.job import Queues, ready_status

CONFIG = json.loads(Path(os.environ["KUBECONFIG"]).read_text())
CLUSTER, USER = CONFIG["clusters"][0]["cluster"], CONFIG["users"][0]["user"]


@kopf.on.login()
def login(**_: Any) -> kopf.ConnectionInfo:
    return kopf.ConnectionInfo(
        server=CLUSTER["server"], ca_data=CLUSTER["certificate-authority-data"].encode(), token=USER["token"]
    )


@kopf.on.startup()
async def start(settings: kopf.OperatorSettings, memo: kopf.Memo, **_: Any) -> None:
    settings.posting.enabled = False
    settings.persistence.finalizer = "googlecloud"
    settings.persistence.progress_storage = kopf.AnnotationsProgressStorage()
    memo.queues, memo.targets, memo.changed = Queues(), {}, asyncio.Event()
    memo.writer = asyncio.create_task(write_config(memo))


@kopf.index("eventing.knative.dev", "v1", "brokers")
async def brokers(namespace: str, name: str, annotations: Any, **_: Any) -> Any:
    return {(namespace, name): annotations.get("eventing.knative.dev/broker.class")}


@kopf.on.create("eventing.knative.dev", "v1", "triggers")
async def create(meta: Any, spec: Any, patch: kopf.Patch, memo: kopf.Memo, brokers: Any, **_: Any) -> None:
    if "googlecloud" not in brokers.get((meta["namespace"], spec["broker"]), ()):
        raise kopf.TemporaryError("no Broker", delay=1)
    queue = await memo.queues.create(meta)
    memo.targets[meta["uid"]] = {"queue": queue, **spec}
    memo.changed.set()
    patch.status.update(ready_status(meta, spec))


@kopf.on.delete("eventing.knative.dev", "v1", "triggers")
async def delete(meta: Any, memo: kopf.Memo, **_: Any) -> None:
    """Its presence is what makes kopf add the finalizer."""
    memo.targets.pop(meta["uid"], None)
    memo.changed.set()


async def write_config(memo: kopf.Memo) -> None:
    tls = ssl.create_default_context(cadata=base64.b64decode(CLUSTER["certificate-authority-data"]).decode())
    headers = {"Authorization": f"Bearer {USER['token']}", "Content-Type": "application/apply-patch+yaml"}
    url = f"{CLUSTER['server']}/api/v1/namespaces/default/configmaps/targets?fieldManager=kopf"
    async with aiohttp.ClientSession(headers=headers, raise_for_status=True) as session:
        while True:
            await memo.changed.wait()
            memo.changed.clear()
            data = base64.b64encode(zlib.compress(json.dumps(memo.targets).encode(), 1)).decode()
            body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "targets"}}
            async with session.patch(url, data=json.dumps(body | {"binaryData": {"targets": data}}), ssl=tls):
                await asyncio.sleep(5)
