"""Implements `sdk.Reader` on the watch cache. What a pass reads, found or not, is watched from then on."""

import builtins
from collections.abc import Callable, Hashable
from functools import cache
from types import MethodType
from typing import Any, TypeVar

from msgspec.structs import replace

from reconcilers.kube.cache import Scope
from reconcilers.kube.errors import Forbidden, NotFound
from reconcilers.kube.informer import Informer
from reconcilers.kube.objects import Key, Object, T, as_kind
from reconcilers.kube.store import Index, index_value
from reconcilers.runtime.loop.dependencies import Interest, by_key, everything
from reconcilers.runtime.loop.state import ReadState
from reconcilers.runtime.sdk.context import View
from reconcilers.runtime.sdk.control_plane import CONTROL_PLANE_KEY, ControlPlane, Section
from reconcilers.runtime.sdk.descriptor import SENSITIVE, Read, Watch
from reconcilers.runtime.sdk.environment import Shared
from reconcilers.runtime.sdk.outcomes import Failed, KindUnavailable, Stalled
from reconcilers.runtime.sdk.settings import Settings

S = TypeVar("S")

CONTROL_PLANE_SCOPE = Scope(ControlPlane)
_DISCOVERY_RETRY_SECONDS = 10
_shape_for = cache(as_kind)


def _spec(control_plane: ControlPlane) -> object:
    return control_plane.spec


class _Indexed(Object, frozen=True):
    """Stands in the cache for an object that may not be cached, such as a Secret, with what an index gave for it."""

    value: Hashable = None


def _indexed_value(obj: _Indexed) -> Hashable:
    return obj.value


@cache
def _only_the_value_of(index: Index[Any]) -> Callable[[Object], _Indexed]:
    def reduce(obj: Object) -> _Indexed:
        return _Indexed(replace(obj.metadata, labels={}, annotations={}), value=index_value(index, obj))

    return reduce


class CacheReader:
    def __init__(self, state: ReadState) -> None:
        self._state = state
        self._wiring = state.wiring
        self._env = state.wiring.env
        self._key = state.key

    @property
    def name(self) -> str:
        return self._wiring.descriptor.name

    @property
    def settings(self) -> Settings:
        return self._env.settings

    def use(self, shared: Shared[S]) -> S:
        value: S = self._wiring.shared[shared]
        return value

    def requeue_after(self, seconds: float) -> None:
        self._state.requeue_after(seconds)

    def waker(self) -> Callable[[], None]:
        # A shared value may keep one for each object, and a `partial` is five times the size.
        return MethodType(self._wiring.wake, self._key)

    async def get(
        self, shape: type[T], name: str, namespace: str | None = None, *, view: View | None = None
    ) -> T | None:
        return await self._get(self._declared(shape), self._key_for(shape, name, namespace), view)  # type: ignore[return-value]

    async def get_any(
        self, shape: type[T], api_version: str, kind: str, name: str, namespace: str | None = None
    ) -> T | None:
        if not self._wiring.descriptor.reads_any:
            raise TypeError(f"{self.name} must declare reads_any to read kinds that users name")
        found = await self._env.discovery.find(api_version, kind, self._state.started)
        if found is None:
            self.requeue_after(_DISCOVERY_RETRY_SECONDS)
            message = (
                f"the cluster serves no kind {kind!r} in {api_version!r}; check both, or install its CRD"
            )
            raise KindUnavailable("KindNotServed", message)
        if found.resource in ("secrets", "configmaps"):
            raise KindUnavailable("KindForbidden", f"a reference may not name a {found.name}")
        typed = _shape_for(shape, found)
        return await self._get(Read(typed, Watch.ON_DEMAND), self._key_for(typed, name, namespace), None)  # type: ignore[return-value]

    async def list(
        self, shape: type[T], namespace: str = "", *, labels: str = "", view: View | None = None
    ) -> builtins.list[T]:
        read = self._declared(shape)
        if read.watch is Watch.BY_NAME:
            raise TypeError(f"{self.name} reads {shape.KIND.name} by name, so it cannot list them")
        warm = read.watch is Watch.WARM and not labels
        scope = self._scope(read, Key(namespace, "")) if warm else Scope(shape, namespace, labels=labels)
        informer = await self._track(Interest(scope, everything, None, view))
        return await self._whole([obj for _, obj in sorted(informer.objects.items())], namespace)

    async def find(
        self,
        shape: type[T],
        index: Index[T],
        value: Hashable,
        namespace: str = "",
        *,
        view: View | None = None,
    ) -> builtins.list[T]:
        read = self._declared(shape)
        if read.watch is not Watch.BY_NAME:
            informer = await self._track(Interest(self._scope(read, Key(namespace, "")), index, value, view))
            return await self._whole(informer.find(index, value), namespace)
        searched = self.settings.namespace if read.own_namespace else namespace
        scope = Scope(shape, searched, reduce=_only_the_value_of(index))
        informer = await self._track(Interest(scope, _indexed_value, value, everything))
        keys = [each.key for each in informer.find(_indexed_value, value)]
        found = [await self.get(shape, key.name, key.namespace, view=view) for key in keys]
        return [each for each in found if each is not None]

    async def fetch(self, shape: type[T], name: str, namespace: str | None = None) -> T | None:
        self._declared(shape)
        return await self._env.client.get(shape, self._key_for(shape, name, namespace))

    async def section(self, section: Section[S]) -> S | None:
        await self._track_quietly(Interest(CONTROL_PLANE_SCOPE, by_key, CONTROL_PLANE_KEY, _spec))
        value, faults = section.read(self._env.control_plane.get(CONTROL_PLANE_KEY))
        if faults:
            raise Stalled("InvalidControlPlane", "ControlPlane cluster: " + "; ".join(map(str, faults)))
        return value

    def _key_for(self, shape: type[Object], name: str, namespace: str | None) -> Key:
        if not shape.KIND.namespaced:
            return Key("", name)
        namespace = namespace or self._key.namespace
        if not namespace:
            raise TypeError(f"give the namespace of {shape.KIND.name} {name!r}")
        return Key(namespace, name)

    def _declared(self, shape: type[Object]) -> Read:
        descriptor = self._wiring.descriptor
        for read in descriptor.reads:
            if read.kind is shape:
                return read
        if shape in (descriptor.kind, ControlPlane):
            return Read(shape, Watch.BY_NAME if shape.KIND.resource in SENSITIVE else Watch.WARM)
        raise TypeError(
            f"{self.name} reads {shape.KIND.name} without declaring it in its descriptor's `reads`"
        )

    def _scope(self, read: Read, key: Key) -> Scope:
        if read.watch is Watch.BY_NAME:
            return Scope(read.kind, *key)
        if read.own_namespace:
            return Scope(read.kind, self.settings.namespace)
        if (
            read.kind is (descriptor := self._wiring.descriptor).kind
            and descriptor.labels
            and read not in descriptor.reads
        ):
            return Scope(read.kind, labels=descriptor.labels)
        limited_to = self._env.cache.namespaces
        return Scope(read.kind, key.namespace if limited_to and key.namespace not in limited_to else "")

    async def _get(self, read: Read, key: Key, view: View | None) -> Object | None:
        if not key.name:
            return None
        informer = await self._track(Interest(self._scope(read, key), by_key, key, view))
        found: Object | None = informer.get(key)
        return found and await self._env.cache.whole(found)

    async def _whole(self, cached: builtins.list[T], namespace: str) -> builtins.list[T]:
        whole = self._env.cache.whole
        found = [await whole(each) for each in cached if namespace in ("", each.metadata.namespace)]
        return [each for each in found if each is not None]

    async def _track_quietly(self, interest: Interest) -> Informer[Any]:
        self._state.interests.add(interest)
        return await self._wiring.dependencies.track(self._key, interest)

    async def _track(self, interest: Interest) -> Informer[Any]:
        informer = await self._track_quietly(interest)
        if not informer.synced:
            await informer.recheck_missing(self._state.started)
        if informer.synced:
            return informer
        if isinstance(informer.error, NotFound):
            raise KindUnavailable("KindNotServed", informer.problem)
        if isinstance(informer.error, Forbidden):
            raise KindUnavailable("KindForbidden", informer.problem)
        raise Failed("WatchFailed", informer.problem, "Unknown")
