"""Shares informers: one watch for each kind and scope, started by its first user and ended after its last."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from reconcilers.kube.client import Client
from reconcilers.kube.informer import WATCH_SECONDS, Informer
from reconcilers.kube.objects import Object, T


class Scope(NamedTuple):
    """What one informer follows. With no namespace, it follows all of the cache's."""

    shape: type[Object]
    namespace: str = ""
    name: str = ""
    labels: str = ""


@dataclass
class _Shared:
    informer: Informer[Any]
    task: asyncio.Task[None]
    users: int = 0


class Cache:
    """Use it as `async with Cache(client) as cache`, which owns the watch tasks."""

    def __init__(
        self, client: Client, namespaces: Sequence[str] = (), watch_seconds: tuple[int, int] = WATCH_SECONDS
    ) -> None:
        self.namespaces = tuple(namespaces)
        self._client = client
        self._watch_seconds = watch_seconds
        self._shared: dict[Scope, _Shared] = {}
        self._ending: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        tasks = [each.task for each in self._shared.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, *self._ending, return_exceptions=True)

    @contextmanager
    def watch(
        self, shape: type[T], namespace: str = "", *, name: str = "", labels: str = ""
    ) -> Iterator[Informer[T]]:
        """Hold an informer for the length of a `with` block. It may not have synced yet."""
        scope = Scope(shape, namespace, name, labels)
        try:
            yield self.acquire(scope)
        finally:
            self.release(scope)

    def acquire(self, scope: Scope) -> Informer[Any]:
        if scope not in self._shared:
            everywhere = self.namespaces if scope.shape.KIND.namespaced else ()
            informer = Informer(
                self._client,
                scope.shape,
                (scope.namespace,) if scope.namespace else everywhere or ("",),
                labels=scope.labels,
                fields=f"metadata.name={_escaped(scope.name)}" if scope.name else "",
                watch_seconds=self._watch_seconds,
            )
            self._shared[scope] = _Shared(informer, asyncio.create_task(informer.run()))
        shared = self._shared[scope]
        shared.users += 1
        return shared.informer

    def release(self, scope: Scope) -> None:
        shared = self._shared[scope]
        shared.users -= 1
        if shared.users == 0:
            del self._shared[scope]
            shared.task.cancel()
            self._ending.add(shared.task)
            shared.task.add_done_callback(self._ending.discard)

    def observe(self, written: Object) -> None:
        """Hand the answer to a write to the informers that cover it."""
        shape, (namespace, name) = type(written), written.key
        for scope in {Scope(shape), Scope(shape, namespace), Scope(shape, namespace, name)}:
            if scope in self._shared:
                self._shared[scope].informer.observe(written)

    async def refresh(self) -> None:
        """Return once every synced informer holds a list that was made after this call."""
        await asyncio.gather(*(each.refresh() for each in self.informers()))

    def informers(self) -> list[Informer[Any]]:
        return [each.informer for each in self._shared.values()]

    def dead_watches(self) -> list[str]:
        """The watches whose task ended, which only a bug can cause."""
        return [
            f"{scope.shape.KIND.resource}: {each.task.exception()!r}"
            for scope, each in self._shared.items()
            if each.task.done() and not each.task.cancelled()
        ]


def _escaped(value: str) -> str:
    return value.replace("\\", "\\\\").replace(",", "\\,").replace("=", "\\=")
