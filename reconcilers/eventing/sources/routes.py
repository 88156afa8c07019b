"""Keeps the sources' routes in the targets-config in step with their objects, and knows if a replica runs them."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from reconcilers.api import (
    ApiError,
    Context,
    Environment,
    Informer,
    Key,
    Lease,
    Object,
    Shared,
    Superseded,
    read_replica,
)
from reconcilers.eventing.queues.provisioner import provisioner
from reconcilers.eventing.reports.delivery_health import DATA_PLANE_LEASES, delivery_health
from reconcilers.eventing.routing import Pending, routing
from reconcilers.eventing.sources.types import RUNS_SOURCES
from reconcilers.eventing.targets.model import SourceEntry, source_key, split_key

_LOOK_SECONDS = 1


class SourceRoutes:
    """The routes of one kind of source."""

    def __init__(
        self, env: Environment, kind: type[Object], sources: Informer[Object], leases: Informer[Lease]
    ) -> None:
        self._env = env
        self._kind = kind
        self._sources = sources
        self._leases = leases
        self._writer = env.use(routing).writer
        self._served = self._any_replica_serves()
        self._stale_finalizer = ""
        self._wakers: dict[Key, Callable[[], None]] = {}

    def get(self, source: Object) -> SourceEntry | None:
        entry = self._writer.source(self._key(source.key))
        return entry if entry and entry.id == source.metadata.uid else None

    def put(self, entry: SourceEntry) -> Pending:
        current = self._sources.get(Key(entry.namespace, entry.name))
        if current is None or current.metadata.uid != entry.id:
            raise Superseded
        self._stale_finalizer = ""
        self._writer.put_source(entry)
        return self._writer.pending(entry.key)

    def remove(self, source: Object) -> Pending:
        if self.get(source):
            self._writer.remove_source(self._key(source.key))
        return self._writer.pending(self._key(source.key))

    def any_in(self, namespace: str) -> bool:
        """Whether a source of any kind has a route there."""
        return any(split_key(key)[1] == namespace for key in self._writer.source_keys())

    def stand_down(self, finalizer: str) -> None:
        """Stops the sources. The controller that takes over would never remove `finalizer`, so we do."""
        self._stale_finalizer = finalizer
        for key in self._routed():
            self._writer.remove_source(self._key(key))

    def is_served(self, ctx: Context) -> bool:
        """Whether a data-plane replica runs sources. A change starts another pass."""
        self._wakers[ctx.object.key] = ctx.waker()
        return self._served

    async def remove_leftovers(self) -> None:
        """The routes of sources that were deleted while no manager ran."""
        for key in self._routed():
            source = self._sources.get(key) or await self._env.client.get(self._kind, key)
            if source is None or self.get(source) is None:
                self._writer.remove_source(self._key(key))

    def source_changed(self, old: Object | None, new: Object | None) -> None:
        self._env.use(provisioner).object_changed(old, new)
        if old is not None and new is None:
            self._writer.remove_source(self._key(old.key))
            self._wakers.pop(old.key, None)
            self._env.use(delivery_health).forget(old.metadata.uid)

    async def follow_replicas(self) -> None:
        """By polling, since a replica that is killed sends no word: its Lease just runs out."""
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            if self._stale_finalizer:
                with suppress(ApiError):
                    await self._remove_finalizers()
            if self._wakers and self._served != (served := self._any_replica_serves()):
                self._served = served
                for wake in self._wakers.values():
                    wake()

    async def _remove_finalizers(self) -> None:
        for source in list(self._sources.objects.values()):
            if self._stale_finalizer in (held := source.metadata.finalizers):
                others = [each for each in held if each != self._stale_finalizer]
                patch = {
                    "metadata": {"finalizers": others, "resourceVersion": source.metadata.resource_version}
                }
                await self._env.client.patch(self._kind, source.key, patch)
        self._stale_finalizer = ""

    def _any_replica_serves(self) -> bool:
        replicas = filter(None, map(read_replica, self._leases.objects.values()))
        return any(each.report.extra.get(RUNS_SOURCES) and not each.stale for each in replicas)

    def _key(self, key: Key) -> str:
        return source_key(self._kind.KIND.name, *key)

    def _routed(self) -> list[Key]:
        parts = map(split_key, self._writer.source_keys())
        keys = (Key(namespace, name) for kind, namespace, name in parts if kind == self._kind.KIND.name)
        return [key for key in keys if key.namespace in (self._env.cache.namespaces or (key.namespace,))]


def routes_of(kind: type[Object]) -> Shared[SourceRoutes]:
    """List `routing` and `delivery_health` before it in a descriptor's `shared`."""

    @asynccontextmanager
    async def source_routes(env: Environment) -> AsyncIterator[SourceRoutes]:
        with (
            env.cache.watch(kind) as sources,
            env.cache.watch(Lease, env.settings.namespace, labels=DATA_PLANE_LEASES) as leases,
        ):
            routes = SourceRoutes(env, kind, sources, leases)
            unsubscribe = sources.subscribe(routes.source_changed)
            try:
                await routes.remove_leftovers()
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(routes.follow_replicas())
                    yield routes
            finally:
                unsubscribe()

    return source_routes
