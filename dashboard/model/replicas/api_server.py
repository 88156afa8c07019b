"""Tells a silent API server from silent replicas. A watch that hangs looks just like a quiet cluster."""

import asyncio
import time

from reconcilers.kube.cache import Cache
from reconcilers.kube.client import Client
from reconcilers.kube.core import Lease
from reconcilers.kube.errors import ApiError
from reconcilers.kube.informer import Informer
from reconcilers.runtime.process.replicas import REPLICA_LABEL

# Every replica renews its Lease more often than this, so while any runs, nothing is ever asked.
_SILENT_SECONDS = 7
_ANSWER_SECONDS = 4


class ApiServerCheck:
    def __init__(self, client: Client, cache: Cache, leases: Informer[Lease], namespace: str) -> None:
        # Why the API server counts as down, or nothing.
        self.problem = ""
        self._client = client
        self._cache = cache
        self._leases = leases
        self._namespace = namespace
        self._heard = time.monotonic()
        leases.subscribe(self._hear)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(1)
            if self.problem or time.monotonic() - self._heard > _SILENT_SECONDS:
                self.problem = await self._ask()
                self._hear()

    def _hear(self, *_: object) -> None:
        self._heard = time.monotonic()

    async def _ask(self) -> str:
        heard = self._heard
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                leases, _ = await self._client.list(Lease, self._namespace, labels=REPLICA_LABEL)
                if any(
                    (seen := self._leases.get(each.key)) is None or seen.version < each.version
                    for each in leases
                ):
                    await asyncio.sleep(1)
                    if self._heard == heard:
                        # The API server has news that our watch does not bring, so the others may hang too.
                        await self._cache.refresh()
        except TimeoutError:
            return f"A request got no answer within {_ANSWER_SECONDS} s."
        except ApiError as error:
            return "" if error.status in (403, 404) else str(error)
        return ""
