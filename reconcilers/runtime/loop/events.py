"""Writes Kubernetes Events in the background. Repeats are folded, and a namespace's storm drops only its own."""

import asyncio
import hashlib
import time
from dataclasses import dataclass
from typing import Any

import structlog
from aiolimiter import AsyncLimiter
from cachetools import LRUCache

from reconcilers.kube.client import Client
from reconcilers.kube.errors import ApiError
from reconcilers.kube.objects import Key, Object
from reconcilers.runtime.process import clock
from reconcilers.runtime.process.fairness import FairQueue
from reconcilers.runtime.process.masking import mask_text
from reconcilers.runtime.sdk.events import MAX_MESSAGE, event_body, event_key, store_event

log = structlog.get_logger()

_BURST = 25
_BURST_SECONDS = 12.5
_BACKLOG = 100
_REMEMBERED = 2000
_REPEAT_SECONDS = 300
_LAST_WORDS_SECONDS = 1


@dataclass
class _Series:
    first: str
    count: int = 0
    sent: float = float("-inf")


class EventRecorder:
    def __init__(self, client: Client, component: str) -> None:
        self._client = client
        self._component = component
        self._series: LRUCache[Key, _Series] = LRUCache(_REMEMBERED)
        self._outbox: FairQueue[Key] = FairQueue()
        self._bodies: dict[Key, tuple[dict[str, Any], bool]] = {}
        self._arrived = asyncio.Event()
        self._drained = asyncio.Event()
        self._drained.set()
        self._limiter = AsyncLimiter(_BURST, _BURST_SECONDS)

    def record(
        self,
        obj: Object,
        reason: str,
        message: str,
        *,
        warning: bool = True,
        lasting: bool = False,
        since: str = "",
    ) -> None:
        """A fault that has ended and come back has another `since`, and so gets an Event of its own."""
        message = mask_text(message)[:MAX_MESSAGE]
        # The same news has the same name, so it folds into one Event across restarts too.
        digest = hashlib.sha256(f"{obj.metadata.uid}\n{reason}\n{message}{since}".encode()).hexdigest()[:16]
        key = event_key(obj, digest)
        series = self._series.setdefault(key, _Series(clock.timestamp()))
        series.count += 1
        if time.monotonic() - series.sent < _REPEAT_SECONDS:
            return
        series.sent = time.monotonic()
        if lasting:
            log.info(reason, kind=obj.KIND.name, object=str(obj.key), message=message)
        body = event_body(obj, reason, message, self._component, warning)
        body |= {"count": series.count, "firstTimestamp": series.first}
        self._outbox.add(key.namespace, key)
        self._bodies[key] = body, lasting
        if len(self._outbox) > _BACKLOG:
            dropped = self._outbox.drop_from_longest()
            del self._bodies[dropped]
            self._series.pop(dropped, None)  # so that its next repeat is sent
        self._drained.clear()
        self._arrived.set()

    async def run(self) -> None:
        while True:
            await self._arrived.wait()
            await self._limiter.acquire()
            key = self._outbox.take(self._outbox.next_namespace() or "")
            try:
                await store_event(self._client.apply, key, *self._bodies.pop(key))
            except ApiError as error:
                log.debug("dropped an Event", name=str(key), error=str(error))
            if not self._outbox:
                self._arrived.clear()
                self._drained.set()

    async def flush(self) -> None:
        """Give what is queued a moment to go out."""
        if not await clock.sleep(_LAST_WORDS_SECONDS, self._drained):
            log.debug("dropped Events at shutdown", count=len(self._outbox))
