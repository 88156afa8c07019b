"""The runtime's record of one pass: what it read, marked, raised and wrote. Controllers never see it."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any, cast

import msgspec

from reconcilers.kube.errors import ApiError, Conflict, NotFound
from reconcilers.kube.objects import Condition, ConditionStatus, Key, Object, Status, T, status_of
from reconcilers.runtime.loop.containment import gravest
from reconcilers.runtime.loop.dependencies import Dependencies, Interest
from reconcilers.runtime.loop.environment import LoopEnvironment
from reconcilers.runtime.loop.events import EventRecorder
from reconcilers.runtime.loop.workers import Worker
from reconcilers.runtime.process.logs import describe
from reconcilers.runtime.process.reports import NO_STATUS_SUBRESOURCE, ObjectDetail
from reconcilers.runtime.sdk.conditions import READY, condition, good_status
from reconcilers.runtime.sdk.descriptor import Descriptor
from reconcilers.runtime.sdk.environment import Shared
from reconcilers.runtime.sdk.outcomes import Failed, Outcome, Superseded, Waiting


@dataclass(frozen=True)
class Wiring:
    """The parts of one running controller that all its passes share."""

    descriptor: Descriptor[Any]
    env: LoopEnvironment
    dependencies: Dependencies
    wake: Callable[[Key], None]
    events: EventRecorder
    shared: Mapping[Shared[Any], Any]
    threads: Executor
    # For each key, the fingerprints of the children that its last pass found equal to their bodies.
    equal_children: dict[Key, tuple[bytes, ...]] = field(default_factory=dict)


class ReadState:
    def __init__(self, wiring: Wiring, key: Key) -> None:
        self.wiring = wiring
        self.key = key
        self.started = time.monotonic()
        self.interests: set[Interest] = set()
        self.next_pass: float | None = None

    def requeue_after(self, seconds: float) -> None:
        self.next_pass = seconds if self.next_pass is None else min(self.next_pass, seconds)


class PassState(ReadState):
    def __init__(
        self, wiring: Wiring, key: Key, obj: Object, worker: Worker, *, changed: bool, requested: bool
    ) -> None:
        super().__init__(wiring, key)
        self.descriptor = wiring.descriptor
        self.object = obj
        self.worker = worker
        self.changed = changed
        self.requested = requested
        self.status: Status = status_of(obj)
        self.marks: dict[str, Condition] = {}
        self.errors: list[Exception] = []
        self.equal_children: list[bytes] = []
        self.metadata_lock = asyncio.Lock()
        self.detail: ObjectDetail | None = None
        # The versions of the object that this pass wrote. Their arrival through the watch starts no pass.
        self.own_versions: set[int] = set()

    def mark(self, type: str, status: ConditionStatus, reason: str = "", message: str = "") -> None:
        descriptor = self.descriptor
        declared = type in descriptor.conditions or type in descriptor.advisory_conditions
        if not declared and (type != READY or descriptor.is_operator):
            raise TypeError(
                f"{descriptor.name} sets {type} without declaring it in its descriptor's `conditions`"
            )
        self.marks[type] = condition(type, status, reason, message)

    def fail(self, error: Exception, type: str | None, failure: str = "SyncError") -> None:
        """Records an exception under the condition `type`. One that a step has recorded is not recorded again."""
        error = cast(Exception, gravest(error))
        if any(error is each for each in self.errors):
            return
        self.errors.append(error)
        if isinstance(error, Waiting):
            self.requeue_after(error.after)
        if type is None:
            return
        outcome = error if isinstance(error, Outcome) else Failed(failure, describe(error))
        status = outcome.status
        if self.descriptor.is_operator and status == good_status(type):
            status = "True"
        self.mark(type, status, outcome.reason, str(outcome))

    def saw(self, written: T) -> T:
        """Hands the answer to a write to the cache, so that no later read is older than the write."""
        self.wiring.env.cache.observe(written)
        return written

    async def patch_metadata(self, changes: Mapping[str, Any]) -> None:
        patch = {"metadata": {**changes, "resourceVersion": self.object.metadata.resource_version}}
        await self._write_own(self.wiring.env.client.patch(type(self.object), self.object.key, patch))

    async def apply_status(self, status: Status | None) -> None:
        """None gives up whatever we own of the status."""
        client, shape, key = self.wiring.env.client, type(self.object), self.object.key
        # The uid does not guard a status apply. The resourceVersion does.
        body: dict[str, Any] = {"metadata": {"resourceVersion": self.object.metadata.resource_version}}
        if status is not None:
            body["status"] = status
        try:
            await self._write_own(client.apply(shape, key, body, subresource="status"))
        except Superseded as superseded:
            await self._require_status_subresource(superseded)
            raise
        except ApiError as error:
            if status is not None or error.status != 422:
                raise
            # The server makes null of a map that an earlier controller began and that is now empty, and refuses that.
            await self._write_own(client.patch(shape, key, {**body, "status": None}, subresource="status"))
        if status is not None and status_of(self.object) != status:
            # An apply cannot remove what an earlier controller wrote, and each pass would try again.
            left = msgspec.to_builtins(status_of(self.object)).keys() - msgspec.to_builtins(status).keys()
            guard = {"resourceVersion": self.object.metadata.resource_version}
            patch = {"metadata": guard, "status": dict.fromkeys(left)}
            if left:
                await self._write_own(client.patch(shape, key, patch, subresource="status"))

    async def _require_status_subresource(self, superseded: Superseded) -> None:
        """The server answers 404 both for an object that is gone, and for a CRD that lacks the subresource."""
        obj = self.object
        if isinstance(superseded.__cause__, NotFound) and (
            await self.wiring.env.client.get_version(obj.KIND, obj.key) == obj.metadata.resource_version
        ):
            message = f"the CRD {obj.KIND.resource} {NO_STATUS_SUBRESOURCE}, so no status can be stored"
            self.wiring.events.record(obj, "NoStatusSubresource", message)
            raise Failed("NoStatusSubresource", message)

    async def _write_own(self, write: Awaitable[Object]) -> None:
        try:
            self.object = await write
        except (Conflict, NotFound) as error:
            raise Superseded from error
        self.own_versions.add(self.object.version)
        self.saw(self.object)
