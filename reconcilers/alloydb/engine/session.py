"""What a controller works with in one pass: its adapter, the shared client, the cluster's turn, and the policy."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

from msgspec.structs import asdict

from reconcilers.alloydb import names
from reconcilers.alloydb.adapters import ADAPTERS
from reconcilers.alloydb.adapters.adapter import Adapter
from reconcilers.alloydb.admin.client import AlloyDB, CloudError, open_client
from reconcilers.alloydb.holders import standing
from reconcilers.alloydb.policy import SECTION
from reconcilers.alloydb.records import pinned_name
from reconcilers.alloydb.references import Resolver
from reconcilers.alloydb.types import R, Resource
from reconcilers.api import Context, Environment, Key, KindUnavailable, Object, Settings
from reconcilers.cloud.outages import watch_service

T = TypeVar("T", bound=Object)


class Cloud:
    """What the AlloyDB controllers share. Google's client is loaded only when the first object needs it."""

    def __init__(self, settings: Settings, stack: AsyncExitStack) -> None:
        self.turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._settings = settings
        self._stack = stack
        self._opening = asyncio.Lock()
        self._client: AlloyDB | None = None

    async def client(self) -> AlloyDB:
        async with self._opening:
            if self._client is None:
                self._client = await self._stack.enter_async_context(open_client(self._settings))
        return self._client

    async def ping(self, timeout: float) -> None:
        if self._client is not None:
            await self._client.ping(timeout)


@asynccontextmanager
async def cloud(env: Environment) -> AsyncIterator[Cloud]:
    async with AsyncExitStack() as stack, asyncio.TaskGroup() as tasks:
        shared = Cloud(env.settings, stack)
        watching = tasks.create_task(watch_service(env, "AlloyDB", shared.ping, CloudError))
        try:
            yield shared
        finally:
            watching.cancel()


@dataclass(frozen=True)
class _Watched:
    ctx: Context

    async def get(self, shape: type[T], key: Key) -> T | None:
        return await self.ctx.get(shape, key.name, key.namespace)

    async def find(self, shape: type[R], index: Callable[[Resource], str], value: str) -> Sequence[R]:
        try:
            return await self.ctx.find(shape, index, value, view=standing)
        except KindUnavailable as unavailable:
            if unavailable.missing:
                return ()
            raise


async def resolver_of(ctx: Context) -> Resolver:
    return Resolver(_Watched(ctx), await ctx.section(SECTION), ctx.settings.project, ADAPTERS)


@dataclass(frozen=True)
class Session:
    ctx: Context
    adapter: Adapter[Any]
    client: AlloyDB
    resolver: Resolver

    @classmethod
    async def open(cls, ctx: Context, obj: Resource) -> "Session":
        return cls(ctx, ADAPTERS[type(obj)], await ctx.use(cloud).client(), await resolver_of(ctx))

    @property
    def obj(self) -> Resource:
        """The object, as of our last write to it."""
        return cast(Resource, self.ctx.object)

    @property
    def failure(self) -> str:
        return "DeleteFailed" if self.obj.deleting else "UpdateFailed"

    @property
    def busy(self) -> str:
        return "Deleting" if self.obj.deleting else "Updating"

    @property
    def blocked(self) -> str:
        return "DeleteFailed" if self.obj.deleting else "DependencyNotReady"

    def set_status(self, name: str, actual: dict[str, Any]) -> None:
        fields = asdict(self.adapter.status(name, actual))
        del fields["conditions"], fields["observed_generation"]
        self.ctx.set_status(**fields)

    async def pin(self, name: str, actual: dict[str, Any]) -> None:
        """Sets the status, and stores it at once if it names the resource, or this uid, for the first time."""
        self.set_status(name, actual)
        if not pinned_name(self.obj) or self.obj.status.uid != actual.get("uid", ""):
            await self.ctx.save_status()

    @asynccontextmanager
    async def turn(self, name: str) -> AsyncIterator[None]:
        """Held from looking at a cluster to calling, so that two objects never both find it idle or unheld.

        It is not held while an operation runs: from then on the cloud itself shows that it is busy.
        """
        lock = self.ctx.use(cloud).turns.setdefault(names.cluster_of(name), asyncio.Lock())
        async with AsyncExitStack() as stack:
            taking = stack.enter_async_context(lock)
            await (self.ctx.park(taking) if lock.locked() else taking)
            yield
