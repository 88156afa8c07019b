"""Shares informers: one watch for each kind and scope, started by its first user and ended after its last."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from reconcilers.kube.client import Client
from reconcilers.kube.informer import WATCH_SECONDS, Informer
from reconcilers.kube.named import Changes, NamedInformer, versions_of
from reconcilers.kube.objects import Key, Kind, Object, T, as_kind
from reconcilers.kube.trimming import trim

# For each kind, how many single objects get a connection of their own.
OWN_CONNECTIONS = 16


class Scope(NamedTuple):
    """What one informer follows. With no namespace, it follows all of the cache's."""

    shape: type[Object]
    namespace: str = ""
    name: str = ""
    labels: str = ""
    # Maps each object to the smaller one that is cached in its place.
    reduce: Callable[[Any], Object] | None = None


@dataclass
class _Shared:
    informer: Informer[Any]
    task: asyncio.Task[None]
    # The watch of versions that it follows, if it has no connection of its own.
    follows: Scope | None
    users: int = 0


class Cache:
    """Use it as `async with Cache(client) as cache`, which owns the watch tasks.

    With `trim_outside`, the objects of every other namespace are cached without large annotations and labels.
    `whole` gets them back.
    """

    def __init__(
        self,
        client: Client,
        namespaces: Sequence[str] = (),
        watch_seconds: tuple[int, int] = WATCH_SECONDS,
        *,
        trim_outside: str | None = None,
    ) -> None:
        self.namespaces = tuple(namespaces)
        self._client = client
        self._watch_seconds = watch_seconds
        self._trim_outside = trim_outside
        self._shared: dict[Scope, _Shared] = {}
        # The scopes that select by label in all namespaces.
        self._selecting: dict[type[Object], set[Scope]] = {}
        self._ending: set[asyncio.Task[None]] = set()
        self._own_connections: Counter[Kind] = Counter()
        self._changes: dict[Scope, Changes] = {}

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
        """Holds an informer for the length of a `with` block. It may not have synced yet."""
        scope = Scope(shape, namespace, name, labels)
        try:
            yield self.acquire(scope)
        finally:
            self.release(scope)

    def acquire(self, scope: Scope) -> Informer[Any]:
        if scope not in self._shared:
            self._shared[scope] = self._start(scope)
            if scope.labels and not scope.namespace:
                self._selecting.setdefault(scope.shape, set()).add(scope)
        shared = self._shared[scope]
        shared.users += 1
        return shared.informer

    def release(self, scope: Scope) -> None:
        shared = self._shared[scope]
        shared.users -= 1
        if shared.users:
            return
        del self._shared[scope]
        self._selecting.get(scope.shape, set()).discard(scope)
        self._changes.pop(scope, None)
        shared.task.cancel()
        self._ending.add(shared.task)
        shared.task.add_done_callback(self._ending.discard)
        if shared.follows:
            self.release(shared.follows)
        elif scope.name:
            self._own_connections[scope.shape.KIND] -= 1

    def observe(self, written: Object) -> None:
        """Hands the answer to a write to the informers that cover it."""
        shape, (namespace, name) = type(written), written.key
        for scope in {Scope(shape), Scope(shape, namespace), Scope(shape, namespace, name)}:
            if scope in self._shared:
                self._shared[scope].informer.observe(written)
        for scope in self._selecting.get(shape, ()):
            # Only the API server knows whether other labels still match.
            informer = self._shared[scope].informer
            if (cached := informer.get(written.key)) and cached.metadata.labels == written.metadata.labels:
                informer.observe(written)

    async def whole(self, cached: T) -> T | None:
        """The object with all its annotations and labels. A trimmed one is read again, and is None if it is gone."""
        if not cached.metadata.trimmed:
            return cached
        # By a list, since the right to watch a kind does not include the right to get it.
        found, _ = await self._client.list(
            type(cached), cached.metadata.namespace, fields=_named(cached.metadata.name)
        )
        return next((each for each in found if each.metadata.uid == cached.metadata.uid), None)

    async def list_metadata(self, kind: Kind) -> list[Object]:
        """All objects of the kind in the cache's namespaces, read now, with their metadata only."""
        shape, namespaces = as_kind(Object, kind), self.namespaces if kind.namespaced else ()
        return [
            obj
            for each in namespaces or ("",)
            for obj in (await self._client.list(shape, each, reduce=trim))[0]
        ]

    async def refresh(self) -> None:
        """Returns once every synced informer holds a list that was made after this call."""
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

    def _start(self, scope: Scope) -> _Shared:
        kind = scope.shape.KIND
        everywhere = self.namespaces if kind.namespaced else ()
        arguments = (
            self._client,
            scope.shape,
            (scope.namespace,) if scope.namespace else everywhere or ("",),
        )
        options: dict[str, Any] = {
            "labels": scope.labels,
            "fields": _named(scope.name) if scope.name else "",
            "watch_seconds": self._watch_seconds,
            "reduce": scope.reduce or self._trim,
        }
        informer: Informer[Any]
        follows = None
        if scope.name and self._own_connections[kind] >= OWN_CONNECTIONS:
            covered = not everywhere or scope.namespace in everywhere
            follows = Scope(versions_of(kind), "" if covered else scope.namespace)
            versions = self.acquire(follows)
            if follows not in self._changes:
                self._changes[follows] = Changes(versions)
            key = Key(scope.namespace, scope.name)
            informer = NamedInformer(self._changes[follows], key, *arguments, **options)
        else:
            self._own_connections[kind] += bool(scope.name)
            informer = Informer(*arguments, **options)
        return _Shared(informer, asyncio.create_task(informer.run()), follows)

    def _trim(self, obj: T) -> T:
        return (
            obj
            if self._trim_outside is None or obj.metadata.namespace in ("", self._trim_outside)
            else trim(obj)
        )


def _named(name: str) -> str:
    return "metadata.name=" + name.replace("\\", "\\\\").replace(",", "\\,").replace("=", "\\=")
