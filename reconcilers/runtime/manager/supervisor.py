"""Starts one controller when it can run, restarts it if it crashes, and reports its state with the reason."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, ExitStack
from typing import Any

import structlog
from msgspec.structs import replace

from reconcilers.kube.errors import NotFound
from reconcilers.kube.informer import Informer
from reconcilers.kube.objects import Condition
from reconcilers.runtime.loop.controller import Controller
from reconcilers.runtime.loop.metrics import ControllerMetrics, Metrics
from reconcilers.runtime.loop.results import Results
from reconcilers.runtime.loop.vanished import Vanished
from reconcilers.runtime.manager.blocking import Blocked
from reconcilers.runtime.manager.condition_writer import ConditionWriter
from reconcilers.runtime.manager.environment import ManagerEnvironment
from reconcilers.runtime.manager.selection import Decision
from reconcilers.runtime.manager.shared import SharedValues
from reconcilers.runtime.process.clock import backoff
from reconcilers.runtime.process.logs import describe
from reconcilers.runtime.process.masking import mask_text
from reconcilers.runtime.process.reports import ControllerReport, State
from reconcilers.runtime.sdk.control_plane import CONTROL_PLANE_KEY
from reconcilers.runtime.sdk.descriptor import Descriptor, Watch

log = structlog.get_logger()

_SYNCING = Decision(State.WAITING, "waiting for its caches to sync")
# A failure that sweeps through many objects becomes a few status writes, not one for each.
_AGGREGATE_SECONDS = 1.0
_SUMMARY_MESSAGE = 300
_STEADY_SECONDS = 300


class Supervisor:
    def __init__(
        self,
        descriptor: Descriptor[Any],
        env: ManagerEnvironment,
        shared: SharedValues,
        metrics: Metrics,
        status_turn: asyncio.Lock,
        on_change: Callable[[], None],
    ) -> None:
        self.descriptor = descriptor
        # Set once it runs, or it is known that it will not for now.
        self.started = asyncio.Event()
        self.blocked = Blocked()
        self._env = env
        self._shared = shared
        self._on_change = on_change
        chosen = env.selection.decisions[descriptor.name]
        self._chosen = chosen
        self._decision = chosen if chosen.state.off else _SYNCING
        self._metrics = None if chosen.state.off else ControllerMetrics(metrics, descriptor.name)
        pause = 0 if descriptor.is_operator else _AGGREGATE_SECONDS
        self._status = ConditionWriter(
            env.client, env.control_plane, self._wanted_conditions, status_turn, pause
        )
        self.results = Results(descriptor, self._status.changed)
        self._controller: Controller | None = None
        self._informers: list[Informer[Any]] = []
        self._restarts = self._quick_crashes = 0
        self._stopping = False
        self._look_again = asyncio.Event()

    @property
    def decision(self) -> Decision:
        if self._controller is None:
            return self._decision
        if pause := self._controller.pause:
            return Decision(State.WAITING, pause)
        behind = next((each.problem for each in self._informers if each.error), "")
        return Decision(State.RUNNING, behind or self._controller.caveat or self._chosen.reason)

    @property
    def settled(self) -> bool:
        """Whether the controller's caches have synced, or it is known to wait for a CRD or a permission."""
        return self._decision is not _SYNCING

    @property
    def overdue(self) -> bool:
        state = self.decision.state
        expected = state is State.RUNNING or (not state.off and not self.started.is_set())
        return expected and not self._status.current

    @property
    def silent(self) -> bool:
        return self.decision.state.off or self._wanted_conditions() == []

    def report(self, failing: int) -> ControllerReport:
        report = ControllerReport(self.descriptor.name, *self.decision, restarts=self._restarts)
        if self._metrics is None:
            return report
        controller, worst = self._controller, self.results.worst(failing)
        return replace(
            report,
            queue_depth=len(controller.queue) if controller else 0,
            active=controller.queue.workers.busy if controller else 0,
            workers=self.descriptor.workers,
            reconciles=self._metrics.reconciles,
            errors=self._metrics.errors,
            seconds=round(self._metrics.seconds, 4),
            blocked_seconds=self.blocked.seconds,
            blocked_at=self.blocked.place,
            blocked_time=self.blocked.time,
            failing_count=len(self.results.failing),
            failing=tuple(replace(each, message=each.message[:_SUMMARY_MESSAGE]) for each in worst),
        )

    def stop(self) -> None:
        """Start no more passes. `run` returns when those under way have ended."""
        self._stopping = True
        self._look_again.set()

    async def run(self, after: Sequence["Supervisor"] = ()) -> None:
        """Start the controller after those in `after`, and keep it running until `stop`."""
        if self._decision.state.off:
            self._record(self._decision)
            return
        with ExitStack() as stack:
            objects = self._watch_inputs(stack)
            vanished = Vanished(self.descriptor, objects)
            stack.callback(objects.subscribe(vanished.object_changed))
            async with asyncio.TaskGroup() as tasks:
                companions = [
                    tasks.create_task(self._await_election(after)),
                    tasks.create_task(self._report()),
                ]
                while not self._stopping:
                    self._look_again.clear()
                    if obstacle := self._obstacle(after):
                        self._record(obstacle)
                        await self._look_again.wait()
                    else:
                        await self._run_until_crash(objects, vanished)
                for task in companions:
                    task.cancel()

    def _watch_inputs(self, stack: ExitStack) -> Informer[Any]:
        cache, own_namespace = self._env.cache, self._env.settings.namespace
        objects = stack.enter_context(cache.watch(self.descriptor.kind, labels=self.descriptor.labels))
        self._informers = [objects] + [
            stack.enter_context(cache.watch(read.kind, own_namespace if read.own_namespace else ""))
            for read in self.descriptor.reads
            if read.watch is Watch.WARM and not read.uncached
        ]
        for informer in {*self._informers, self._env.control_plane}:
            stack.callback(informer.on_state_change(self._look_again.set))
        return objects

    async def _await_election(self, after: Sequence["Supervisor"]) -> None:
        for event in (self._env.leadership.elected, *(each.started for each in after)):
            await event.wait()
            self._look_again.set()

    async def _report(self) -> None:
        await self._env.leadership.elected.wait()
        await self._status.run()

    def _obstacle(self, after: Sequence["Supervisor"] = ()) -> Decision | None:
        needed, control_plane = list(self._informers), self._env.control_plane
        # The ControlPlane may hold limits, so it must be read, unless the cluster has no such kind.
        if not isinstance(control_plane.error, NotFound):
            needed.append(control_plane)
        unsynced = [each for each in needed if not each.synced]
        if refused := next(
            (each for each in unsynced if each.error and each.error.status in (403, 404)), None
        ):
            return Decision(State.WAITING, refused.problem)
        if unsynced:
            return _SYNCING
        if not self._env.leadership.elected.is_set():
            return Decision(State.STANDBY, "this replica is not the leader")
        if first := next((each for each in after if not each.started.is_set()), None):
            return Decision(State.WAITING, f"starts after {first.descriptor.name}")
        return None

    async def _run_until_crash(self, objects: Informer[Any], vanished: Vanished) -> None:
        began = time.monotonic()
        try:
            await self._run_controller(objects, vanished)
        except Exception as error:
            self._restarts += 1
            self._quick_crashes = self._quick_crashes + 1 if time.monotonic() - began < _STEADY_SECONDS else 1
            cause = mask_text(describe(error))
            log.exception("controller crashed", controller=self.descriptor.name)
            self.results.crashed(cause)
            self._record(Decision(State.FAILED, f"restarting after: {cause}"))
            self._look_again.clear()
            waking = asyncio.get_running_loop().call_later(
                backoff(self._quick_crashes, 1, 60), self._look_again.set
            )
            if not self._stopping:
                await self._look_again.wait()
            waking.cancel()

    async def _run_controller(self, objects: Informer[Any], vanished: Vanished) -> None:
        descriptor, env = self.descriptor, self._env
        assert self._metrics is not None
        if token := env.tokens.get(descriptor.name):
            await token.header()
        async with AsyncExitStack() as stack:
            hosted = {
                each: await stack.enter_async_context(self._shared.use(each, env))
                for each in descriptor.shared
            }
            values = {function: each.value.result() for function, each in hosted.items()}
            for each in hosted.values():
                each.task.add_done_callback(lambda _: self._look_again.set())
            controller = Controller(
                descriptor, env, objects, vanished, values, self.results, self._metrics, self._log_state
            )
            stack.callback(setattr, self, "_controller", None)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(controller.run())
                self._controller = controller
                self._record(Decision(State.RUNNING, self._chosen.reason))
                while not self._stopping and self._obstacle() is None:
                    for each in hosted.values():
                        if each.task.done():
                            each.task.result()
                    self._look_again.clear()
                    await self._look_again.wait()
                controller.queue.close()

    def _wanted_conditions(self) -> list[Condition] | None:
        live = self._env.control_plane.get(CONTROL_PLANE_KEY)
        return self.results.conditions(live.status.conditions if live else ())

    def _record(self, decision: Decision) -> None:
        changed, self._decision = decision != self._decision, decision
        if decision is not _SYNCING and decision.state is not State.STANDBY:
            self.started.set()
        if changed or decision.state.off:
            self._log_state()

    def _log_state(self) -> None:
        state, reason = self.decision
        log.info("controller state", controller=self.descriptor.name, state=state, reason=reason)
        self._on_change()
