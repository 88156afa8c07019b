"""Implements `sdk.Context` on the state of a pass. The interface has the documentation of each method."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ParamSpec, TypeVar

from msgspec.structs import replace

from reconcilers.kube.client import Body
from reconcilers.kube.errors import Conflict
from reconcilers.kube.objects import Condition, ConditionStatus, Object, Status, T
from reconcilers.runtime.loop import far_children
from reconcilers.runtime.loop.children import converge, fingerprint, wanted_document
from reconcilers.runtime.loop.reader import CacheReader
from reconcilers.runtime.loop.state import PassState
from reconcilers.runtime.process.reports import Comparison, ObjectDetail
from reconcilers.runtime.sdk.children import is_far
from reconcilers.runtime.sdk.conditions import AS_EXPECTED, good_status

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(slots=True)
class _Step:
    state: PassState
    type: str
    failure: str
    success: str
    keep_going: bool
    before: Condition | None = None

    async def __aenter__(self) -> None:
        self.before = self.state.marks.get(self.type)

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> bool:
        state = self.state
        if isinstance(error, Exception):
            state.fail(error, self.type, self.failure)
            return self.keep_going
        if error is None and state.marks.get(self.type) is self.before:
            if state.descriptor.is_operator:
                state.mark(self.type, good_status(self.type), self.success or AS_EXPECTED)
            else:
                state.mark(self.type, "True", self.success)
        return False


class PassContext(CacheReader):
    _state: PassState

    @property
    def object(self) -> Object:
        return self._state.object

    @property
    def status(self) -> Status:
        return self._state.status

    @property
    def requested(self) -> bool:
        return self._state.requested

    @property
    def changed(self) -> bool:
        return self._state.changed

    def step(
        self, type: str, *, failure: str = "SyncError", success: str = "", keep_going: bool = False
    ) -> _Step:
        return _Step(self._state, type, failure, success, keep_going)

    def mark(self, type: str, status: ConditionStatus, reason: str = "", message: str = "") -> None:
        self._state.mark(type, status, reason, message)

    def set_status(self, **fields: Any) -> None:
        self._state.status = replace(self._state.status, **fields)

    async def save_status(self) -> None:
        await self._state.apply_status(self._state.status)

    def event(self, reason: str, message: str, *, warning: bool = True, lasting: bool = False) -> None:
        self._wiring.events.record(self.object, reason, message, warning=warning, lasting=lasting)

    def compare(self, comparisons: Iterable[Comparison], operation: str = "") -> None:
        self._state.detail = ObjectDetail(tuple(comparisons), operation)

    def check_leadership(self) -> float:
        return self._env.check_leadership()

    async def park(self, awaitable: Awaitable[R]) -> R:
        async with self._state.worker.parked():
            return await awaitable

    async def run_blocking(self, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        call = partial(function, *args, **kwargs)
        return await asyncio.get_running_loop().run_in_executor(self._wiring.threads, call)

    async def annotate(self, annotations: Mapping[str, str | None]) -> None:
        stored = self.object.metadata.annotations
        if any(stored.get(name) != value for name, value in annotations.items()):
            await self._state.patch_metadata({"annotations": dict(annotations)})

    async def ensure(
        self, shape: type[T], name: str, body: Body, namespace: str | None = None, *, adopt: bool = False
    ) -> T:
        state, key = self._state, self._key_for(shape, name, namespace)
        wanted = wanted_document(shape.KIND, body, self.object, key.namespace)
        if is_far(key.namespace, self.object):
            await far_children.remember(state, shape.KIND, key)
        child = await self.get(shape, name, namespace)
        known = (*self._wiring.equal_children.get(self._key, ()), *state.equal_children)
        if child is None or fingerprint(child, wanted) not in known:
            child = await converge(
                self._env.client, shape, key, wanted, self.object, adopt=adopt, saw=state.saw
            )
        state.equal_children.append(fingerprint(child, wanted))
        return child

    async def apply(self, shape: type[T], name: str, body: Body, namespace: str | None = None) -> T:
        return self._state.saw(
            await self._env.client.apply(shape, self._key_for(shape, name, namespace), body)
        )

    async def create(self, shape: type[T], name: str, body: Body, namespace: str | None = None) -> T:
        return self._state.saw(
            await self._env.client.create(shape, self._key_for(shape, name, namespace), body)
        )

    async def patch(self, obj: T, changes: Mapping[str, Any]) -> T:
        metadata = {**changes.get("metadata", {}), "resourceVersion": obj.metadata.resource_version}
        return self._state.saw(
            await self._env.client.patch(type(obj), obj.key, {**changes, "metadata": metadata})
        )

    async def delete(self, obj: Object, *, unchanged: bool = False) -> None:
        version = obj.metadata.resource_version if unchanged else ""
        try:
            await self._env.client.delete(obj.KIND, obj.key, uid=obj.metadata.uid, version=version)
        except Conflict:
            if unchanged:
                raise
