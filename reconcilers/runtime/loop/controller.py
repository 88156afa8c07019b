"""One controller's loop: turns changes into keys, keys into passes, and each pass's end into the next."""

import asyncio
import random
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any

import structlog

from reconcilers.kube.errors import ApiError
from reconcilers.kube.informer import Informer
from reconcilers.kube.objects import Key, Object, status_of
from reconcilers.runtime.loop.containment import contained
from reconcilers.runtime.loop.dependencies import Dependencies
from reconcilers.runtime.loop.environment import LoopEnvironment
from reconcilers.runtime.loop.events import EventRecorder
from reconcilers.runtime.loop.metrics import ControllerMetrics
from reconcilers.runtime.loop.passes import object_pass, operator_pass, vanished_pass
from reconcilers.runtime.loop.queue import Priority, WorkQueue
from reconcilers.runtime.loop.reader import CacheReader
from reconcilers.runtime.loop.results import Results
from reconcilers.runtime.loop.state import PassState, ReadState, Wiring
from reconcilers.runtime.loop.vanished import Vanished
from reconcilers.runtime.loop.workers import Worker
from reconcilers.runtime.process.clock import backoff
from reconcilers.runtime.process.logs import describe
from reconcilers.runtime.sdk.conditions import READY
from reconcilers.runtime.sdk.control_plane import ControlPlane
from reconcilers.runtime.sdk.descriptor import PAUSED, RECONCILE_NOW, Descriptor, StandDown
from reconcilers.runtime.sdk.environment import Shared
from reconcilers.runtime.sdk.outcomes import Outcome, Stalled, Superseded, Waiting

log = structlog.get_logger()

# The key under which the descriptor's `stand_down` check is queued. No object has it.
_STAND_DOWN = Key("", "")
_UNDECIDED = StandDown("checking whether another controller does this job")
# While a real change is in a pass, resyncs start this far apart, which leaves the event loop to the change.
_GIVE_WAY_SECONDS = 0.01


class Controller:
    def __init__(
        self,
        descriptor: Descriptor[Any],
        env: LoopEnvironment,
        objects: Informer[Any],
        vanished: Vanished,
        shared: Mapping[Shared[Any], Any],
        results: Results,
        metrics: ControllerMetrics,
        on_pause_change: Callable[[], None],
    ) -> None:
        self.queue = WorkQueue(descriptor.workers)
        self._descriptor = descriptor
        self._env = env
        self._objects = objects
        self._vanished = vanished
        self._results = results
        self._metrics = metrics
        self._on_pause_change = on_pause_change
        wake = partial(self.queue.add, priority=Priority.BACKLOG)
        self._wiring = Wiring(
            descriptor,
            env,
            Dependencies(env.cache, wake),
            wake,
            EventRecorder(env.client, descriptor.name),
            shared,
            # Its own, so that blocked calls hold up neither other controllers nor the event loop's DNS look-ups.
            ThreadPoolExecutor(descriptor.workers, descriptor.name),
        )
        self._stand_down = _UNDECIDED if descriptor.stand_down else None
        # For each key in a pass, the versions that arrived meanwhile. Those that it did not write need another.
        self._arrived: dict[Key, set[int]] = {}
        self._requested: set[Key] = set()
        self._changes_in_pass = 0
        self._counted_adds = 0

    @property
    def pause(self) -> str:
        """Why the controller leaves its objects alone, or an empty string."""
        if (state := self._management_state) != "Managed":
            return f"paused: the ControlPlane's managementState is {state}"
        stand_down = self._stand_down
        return (
            f"standing down: {stand_down.message}" if stand_down and not stand_down.except_namespaces else ""
        )

    @property
    def caveat(self) -> str:
        """Says in which namespaces the controller runs, if it stands down in the others."""
        if not self._stand_down:
            return ""
        return f"only in {', '.join(sorted(self._stand_down.except_namespaces))}: {self._stand_down.message}"

    async def run(self) -> None:
        """Returns once `queue` is closed and the passes under way have ended."""
        with ExitStack() as stack:
            stack.callback(self._wiring.dependencies.close)
            stack.callback(self._wiring.threads.shutdown, wait=False, cancel_futures=True)
            stack.callback(self.queue.close)
            stack.callback(self._objects.subscribe(self._object_changed))
            self._vanished.attended = True
            stack.callback(setattr, self._vanished, "attended", False)
            stack.callback(self._env.control_plane.subscribe(self._control_plane_changed))
            async with asyncio.TaskGroup() as tasks:
                events = tasks.create_task(self._wiring.events.run())
                if self._descriptor.labels:
                    await self._notice_the_unselected()
                if self._descriptor.stand_down:
                    self.queue.add(_STAND_DOWN)
                else:
                    self._queue_all()
                await self._dispatch()
                await self._wiring.events.flush()
                events.cancel()

    @property
    def _management_state(self) -> str:
        return "Managed" if self._descriptor.always_managed else self._env.management_state

    def _queue_all(self) -> None:
        for key, obj in self._objects.objects.items():
            status = status_of(obj)
            settled = status.is_true(READY) and status.observed_generation == obj.metadata.generation
            self.queue.add(key, Priority.RESYNC if settled and not obj.deleting else Priority.BACKLOG)
        for key in self._vanished.objects:
            self.queue.add(key, Priority.BACKLOG)
        self._notice_if_caught_up()

    def _notice_if_caught_up(self) -> None:
        if self.queue.idle and self._management_state == "Managed":
            self._results.caught_up()

    def _object_changed(self, old: Object | None, new: Object | None) -> None:
        obj = new or old
        assert obj is not None
        if old and new:
            asked = new.metadata.annotations.get(RECONCILE_NOW)
            if asked != old.metadata.annotations.get(RECONCILE_NOW):
                self._requested.add(obj.key)
            elif self._descriptor.is_operator and _same_but_for_status(old, new):
                return
        if new and obj.key in self._arrived:
            self._arrived[obj.key].add(new.version)
            return
        self.queue.add(obj.key)
        if obj.key not in self._arrived:  # else that pass looks when it ends
            self._notice_if_vanished(obj)

    def _notice_if_vanished(self, obj: Object) -> None:
        if key := self._vanished.notice(obj):
            self.queue.add(key)

    async def _notice_the_unselected(self) -> None:
        """An object may have lost its labels, and kept our finalizer, while no manager ran."""
        for each in await self._env.cache.list_metadata(self._descriptor.kind.KIND):
            self._notice_if_vanished(each)

    def _control_plane_changed(self, old: ControlPlane | None, new: ControlPlane | None) -> None:
        before, after = (each.management_state if each else "Managed" for each in (old, new))
        if before != after:
            self._queue_all()
            self._on_pause_change()

    async def _dispatch(self) -> None:
        async with asyncio.TaskGroup() as passes:
            while await self.queue.wait():
                only_resyncs = self.queue.most_urgent is Priority.RESYNC
                if only_resyncs:
                    await asyncio.sleep(_GIVE_WAY_SECONDS if self._changes_in_pass else 0)
                if await self.queue.wait():
                    key, priority = self.queue.take()
                    passes.create_task(self._work(key, priority, Worker(self.queue.workers, key.namespace)))

    async def _work(self, key: Key, priority: Priority, worker: Worker) -> None:
        self._changes_in_pass += priority is Priority.CHANGE
        obj = self._vanished.objects.get(key) or self._objects.get(key)
        try:
            if key == _STAND_DOWN:
                await self._check_stand_down()
            elif obj is not None and self._may_touch(obj):
                await self._reconcile(key, obj, worker, priority is Priority.CHANGE)
            else:
                self._wiring.dependencies.keep_only(key, set())
                self._wiring.equal_children.pop(key, None)
                self._requested.discard(key)
                self._vanished.objects.pop(key, None)
                if obj is None or self._management_state == "Managed":  # a pause leaves Degraded as it is
                    self._results.forget(key)
        finally:
            self._changes_in_pass -= priority is Priority.CHANGE
            worker.release()
            self.queue.done(key)
        self._metrics.adds.inc(self.queue.adds - self._counted_adds)
        self._counted_adds = self.queue.adds
        self._notice_if_caught_up()

    def _may_touch(self, obj: Object) -> bool:
        if self._stand_down and obj.metadata.namespace not in self._stand_down.except_namespaces:
            return False
        if self._descriptor.is_operator:
            return self._management_state != "Unmanaged"
        return self._management_state == "Managed" and obj.metadata.annotations.get(PAUSED) != "true"

    async def _check_stand_down(self) -> None:
        assert self._descriptor.stand_down is not None
        state = ReadState(self._wiring, _STAND_DOWN)
        try:
            async with asyncio.timeout(self._descriptor.deadline_seconds):
                verdict = await contained(
                    partial(self._descriptor.stand_down, CacheReader(state)), self._descriptor.name
                )
            if verdict and self._descriptor.on_stand_down:
                self._descriptor.on_stand_down(self._env)
        except Exception as error:
            verdict = StandDown(f"cannot tell whether another controller does this job: {describe(error)}")
            state.requeue_after(5)
        self._wiring.dependencies.keep_only(_STAND_DOWN, state.interests)
        if state.next_pass is not None:
            self.queue.add_after(_STAND_DOWN, state.next_pass, Priority.CHANGE)
        if verdict != self._stand_down:
            self._stand_down = verdict
            self._queue_all()
            self._on_pause_change()

    async def _reconcile(self, key: Key, obj: Object, worker: Worker, changed: bool) -> None:
        state = PassState(self._wiring, key, obj, worker, changed=changed, requested=key in self._requested)
        self._requested.discard(key)
        arrived = self._arrived[key] = set()
        superseded = False
        try:
            await self._run_pass(state)
        except Superseded:
            superseded = True
        except Exception as error:
            state.fail(error, None)
        finally:
            del self._arrived[key]
        self._wiring.dependencies.keep_only(key, state.interests)
        if state.equal_children:
            self._wiring.equal_children[key] = tuple(state.equal_children)
        if key not in self._vanished.objects:
            self._notice_if_vanished(state.object)
        elif not superseded and not state.errors:
            del self._vanished.objects[key]
            self.queue.add(key)  # once more, to forget it
        if state.requested and superseded:
            self._requested.add(key)
        if arrived - state.own_versions:
            self.queue.add(key)
        self._metrics.record(self._schedule(key, state, superseded), time.monotonic() - state.started)

    async def _run_pass(self, state: PassState) -> None:
        if self._descriptor.is_operator:
            self._results.hold(await operator_pass(state, self._management_state == "Removed"))
        elif state.key in self._vanished.objects:
            # It may have got its labels back while it waited.
            back = self._objects.get(state.object.key)
            if back is None or back.metadata.uid != state.object.metadata.uid:
                await vanished_pass(state)
        else:
            if (whole := await self._env.cache.whole(state.object)) is None:
                raise Superseded
            state.object, state.status = whole, status_of(whole)
            await object_pass(state)

    def _schedule(self, key: Key, state: PassState, superseded: bool) -> str:
        """Set the key's timer for how its pass ended, and name that result as controller-runtime does."""
        resync = self._descriptor.resync_seconds
        if superseded:
            # The change is on its way through the watch. This timer is for a watch that has stalled.
            self.queue.add_after(key, random.uniform(1, 2), Priority.BACKLOG)
            return "requeue"
        # An operator controller has no Ready to carry an outcome that no step caught.
        expected = (Waiting,) if self._descriptor.is_operator and not state.marks else (Waiting, Stalled)
        error = next((each for each in state.errors if not isinstance(each, expected)), None)
        if state.errors and state.detail is None:
            self._results.outdate(key)
        failures = self._results.record(key, describe(error) if error else None, state.detail)
        if error is not None:
            bug = not isinstance(error, Outcome | ApiError)
            trace = error if bug and failures == 1 else None
            log.warning(
                "pass failed",
                controller=self._descriptor.name,
                object=str(key),
                error=describe(error),
                exc_info=trace,
            )
            longest = min(resync or 300, 300)
            delay = (
                longest
                if isinstance(error, ApiError) and error.permanent
                else backoff(failures, longest=longest)
            )
            self.queue.add_after(key, min(delay, state.next_pass or delay), Priority.BACKLOG)
            return "error"
        if state.next_pass is not None:
            self.queue.add_after(key, state.next_pass, Priority.BACKLOG)
            return "requeue_after"
        if resync:
            self.queue.add_after(key, resync * random.uniform(0.8, 1.2), Priority.RESYNC)
        return "success"


def _same_but_for_status(old: Object, new: Object) -> bool:
    before, after = old.metadata, new.metadata
    return (before.generation, before.annotations, before.labels) == (
        after.generation,
        after.annotations,
        after.labels,
    )
