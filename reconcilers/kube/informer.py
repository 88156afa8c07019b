"""Keeps a Store equal to the cluster: list, watch, resume, and list again when the watch is too old."""

import asyncio
import random
import time
from collections.abc import Callable, Sequence
from contextlib import aclosing, suppress

import structlog

from reconcilers.kube.client import Client, WatchEvent
from reconcilers.kube.decoding import decode
from reconcilers.kube.errors import ApiError, Expired, Forbidden, NotFound
from reconcilers.kube.objects import Object, T
from reconcilers.kube.store import Store

log = structlog.get_logger()

WATCH_SECONDS = (300, 600)
_FIRST_DELAY = 0.1
_MAX_DELAY = 5.0


class Informer(Store[T]):
    """One stream a namespace, or a single one for the whole cluster, all feeding one store."""

    def __init__(
        self,
        client: Client,
        shape: type[T],
        namespaces: Sequence[str] = ("",),
        *,
        labels: str = "",
        fields: str = "",
        watch_seconds: tuple[int, int] = WATCH_SECONDS,
        reduce: Callable[[T], T] = lambda obj: obj,
        page_size: int = 0,
    ) -> None:
        super().__init__()
        self.shape = shape
        self._client = client
        self._labels = labels
        self._fields = fields
        self._watch_seconds = watch_seconds
        self._reduce = reduce
        self._page_size = page_size
        # How far each stream has come. None until its first list.
        self._positions: dict[str, int | None] = dict.fromkeys(namespaces)
        # The streams that owe a fresh list, and a way to end the watch of each.
        self._stale = set(namespaces)
        self._interrupts: dict[str, asyncio.Timeout] = {}
        self._errors: dict[str, ApiError] = {}
        # When each failing stream last began a try, and the time since which a reader wants another.
        self._tried: dict[str, float] = {}
        self._retry_wanted = float("-inf")
        self._pauses: set[asyncio.Timeout] = set()
        self._state_changed = asyncio.Event()
        self._state_handlers: list[Callable[[], None]] = []

    @property
    def synced(self) -> bool:
        """Whether the store holds a whole list. That stays so through an outage, but not a refusal."""
        return None not in self._positions.values()

    @property
    def error(self) -> ApiError | None:
        """Why the store may be behind right now."""
        return next(iter(self._errors.values()), None)

    @property
    def problem(self) -> str:
        """The error in a user's words, or nothing."""
        resource = self.shape.KIND.resource
        if isinstance(self.error, NotFound):
            return f"the cluster does not serve {resource} {self.shape.KIND.version}; install its CRD"
        if isinstance(self.error, Forbidden):
            return f"not allowed to list and watch {resource}: {self.error}"
        return f"cannot watch {resource}: {self.error}" if self.error else ""

    def on_state_change(self, handler: Callable[[], None]) -> Callable[[], None]:
        """Call `handler` when `synced` or `error` changes. Returns the function that ends that."""
        self._state_handlers.append(handler)
        return lambda: self._state_handlers.remove(handler)

    async def wait_synced(self) -> None:
        while not self.synced:
            await self._state_changed.wait()

    async def wait_settled(self) -> None:
        """Return once it is synced, or it is known why not."""
        while not self.synced and self.error is None:
            await self._state_changed.wait()

    async def recheck_missing(self, since: float) -> None:
        """If the kind was not served, returns only after a try that began after `since`, on the monotonic clock.

        A CRD may have been installed during the pause between two tries. Callers share one try.
        """
        while isinstance(self.error, NotFound) and any(self._tried[each] < since for each in self._errors):
            self._retry_wanted = max(self._retry_wanted, since)
            for pause in self._pauses:
                if not pause.expired():
                    pause.reschedule(0)
            await self._state_changed.wait()

    async def refresh(self) -> None:
        """List again, as when it must be certain that the watch has not stalled."""
        if not self.synced:
            return
        self._stale.update(self._positions)
        for interrupt in self._interrupts.values():
            if not interrupt.expired():
                interrupt.reschedule(0)
        while self._stale and self.synced:
            await self._state_changed.wait()

    def observe(self, written: T) -> None:
        """Take in the answer to our own write, so that no read is older than it while the watch catches up."""
        stream = "" if "" in self._positions else written.metadata.namespace
        position = self._positions.get(stream)
        cached = self.get(written.key)
        if position is None or (cached is not None and cached.version > written.version):
            return
        # Past this version, the stream has already told us all there is, a later delete included.
        if cached is not None or (written.version > position and not self._labels):
            self.put(self._reduce(written))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as streams:
            for namespace in self._positions:
                streams.create_task(self._follow(namespace))

    async def _follow(self, namespace: str) -> None:
        delay = _FIRST_DELAY
        while True:
            started = time.monotonic()
            wait = 0.0
            try:
                async with asyncio.timeout(None) as self._interrupts[namespace]:
                    try:
                        if namespace in self._stale:
                            await self._list(namespace)
                        await self._watch(namespace)
                    finally:
                        del self._interrupts[namespace]
            except (Expired, TimeoutError):
                self._stale.add(namespace)
            except ApiError as error:
                wait = error.retry_after
                # "Too large resource version": etcd was restored, and our position lies in its future.
                if error.status in (403, 404, 504):
                    self._stale.add(namespace)
                if isinstance(error, Forbidden | NotFound):
                    self._positions[namespace] = None
                self._tried[namespace] = started
                self._set_error(namespace, error)
                self._wake_waiters()
            if time.monotonic() - started > 1 and namespace not in self._errors:
                delay = _FIRST_DELAY
                continue
            if started >= self._retry_wanted:
                await self._pause(max(wait, delay * random.uniform(0.5, 1)))
            delay = min(delay * 2, _MAX_DELAY)

    async def _pause(self, seconds: float) -> None:
        """Sleeps, but `recheck_missing` may cut it short."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds) as pause:
                self._pauses.add(pause)
                try:
                    await asyncio.Event().wait()
                finally:
                    self._pauses.discard(pause)

    async def _list(self, namespace: str) -> None:
        before = {key: obj for key, obj in self.objects.items() if namespace in ("", key.namespace)}
        objects, version = await self._client.list(
            self.shape,
            namespace,
            labels=self._labels,
            fields=self._fields,
            reduce=self._reduce,
            page_size=self._page_size,
        )
        for obj in objects:
            cached = self.get(obj.key)
            written_meanwhile = cached is not before.pop(obj.key, None)
            if not (written_meanwhile and cached is not None and cached.version > obj.version):
                self.put(obj)
        self.remove(before)
        if self._positions[namespace] is None:
            self._errors.pop(namespace, None)
        self._positions[namespace] = int(version)
        self._stale.discard(namespace)
        self._announce()

    async def _watch(self, namespace: str) -> None:
        stream = self._client.watch(
            self.shape,
            namespace,
            str(self._positions[namespace]),
            labels=self._labels,
            fields=self._fields,
            seconds=random.randint(*self._watch_seconds),
        )
        async with aclosing(stream):
            async for event in stream:
                if event is None:
                    self._set_error(namespace, None)
                else:
                    self._positions[namespace] = self._take(event)

    def _take(self, event: WatchEvent) -> int:
        if event.type == "BOOKMARK":
            return decode(Object, event.object).version
        obj = decode(self.shape, event.object)
        cached = self.get(obj.key)
        if event.type == "DELETED":
            if cached is not None and cached.version <= obj.version:
                self.remove([obj.key])
        elif cached is None or cached.version < obj.version:
            self.put(self._reduce(obj))
        return obj.version

    def _set_error(self, namespace: str, error: ApiError | None) -> None:
        previous = self._errors.pop(namespace, None)
        if error is not None:
            self._errors[namespace] = error
        if type(previous) is not type(error):
            resource = self.shape.KIND.resource
            if error is None:
                log.info("watch recovered", resource=resource)
            else:
                log.warning("watch failed", resource=resource, problem=self.problem)
            self._announce()

    def _wake_waiters(self) -> None:
        self._state_changed.set()
        self._state_changed = asyncio.Event()

    def _announce(self) -> None:
        self._wake_waiters()
        for handler in list(self._state_handlers):
            handler()
