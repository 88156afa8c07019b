"""Runs every selected controller behind one Lease, and knows whether the process is healthy and ready."""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

import structlog

from reconcilers.kube.cache import Cache
from reconcilers.kube.client import Client
from reconcilers.kube.core import Lease
from reconcilers.kube.discovery import Discovery
from reconcilers.kube.errors import ApiError, Conflict
from reconcilers.kube.informer import Informer
from reconcilers.kube.objects import Condition, Key
from reconcilers.runtime.loop.exposed import Exposed
from reconcilers.runtime.loop.metrics import Metrics
from reconcilers.runtime.manager import blocking
from reconcilers.runtime.manager.conflicts import refuse_rivals
from reconcilers.runtime.manager.environment import ManagerEnvironment
from reconcilers.runtime.manager.leader import Leadership, Timing
from reconcilers.runtime.manager.metrics import ManagerCollector
from reconcilers.runtime.manager.selection import Selection
from reconcilers.runtime.manager.shared import SharedValues
from reconcilers.runtime.manager.supervisor import Supervisor
from reconcilers.runtime.process import clock
from reconcilers.runtime.process.fairness import CpuThrottle
from reconcilers.runtime.process.memory import trim_forever
from reconcilers.runtime.process.replicas import REPLICA_LABEL, Heartbeat
from reconcilers.runtime.process.reports import ReplicaReport
from reconcilers.runtime.process.serving import running
from reconcilers.runtime.process.tokens import AccountToken
from reconcilers.runtime.sdk.control_plane import CONTROL_PLANE_KEY, ControlPlane
from reconcilers.runtime.sdk.settings import Settings

log = structlog.get_logger()

_DRAIN_SECONDS = 15
_REPORTED_KEYS = 5
# A killed replica's Lease stays this long, so that it shows as stale before it goes.
_DEAD_REPLICA_SECONDS = 300


@dataclass(frozen=True)
class Options:
    # None runs without leader election.
    election: Timing | None = None
    use_service_account_credentials: bool = False
    namespaces: Sequence[str] = ()


class Manager:
    def __init__(self, client: Client, selection: Selection, settings: Settings, options: Options) -> None:
        self.address = ""
        self.metrics = Metrics()
        self.heartbeat = Heartbeat(client, settings.namespace, self.report)
        self.exposed = Exposed(self.heartbeat.publish_soon)
        self.supervisors: dict[str, Supervisor] = {}
        self._control_plane: Informer[ControlPlane] | None = None
        self._selection = selection
        self._settings = settings
        self._options = options
        self._cache = Cache(client, options.namespaces, trim_outside=settings.namespace)
        self._leadership = Leadership(
            client, settings.namespace, self.heartbeat.identity, options.election, self._cache.refresh
        )
        self._client = client.derive(before_write=self._leadership.check)
        self.metrics.registry.register(self.exposed)
        self.metrics.registry.register(ManagerCollector(self.report, client, self._conditions))

    def report(self) -> ReplicaReport:
        return ReplicaReport(
            role="manager",
            address=self.address,
            leader=self._leadership.leading,
            elects=self._options.election is not None,
            project=self._settings.project,
            namespaces=self._cache.namespaces,
            flags=self._selection.flags,
            outages=tuple(self.exposed.outages.values()),
            gates=self._selection.gates,
            controllers=tuple(each.report(_REPORTED_KEYS) for each in self.supervisors.values()),
        )

    def unhealthy(self) -> str:
        return "; ".join(f"dead watch of {each}" for each in self._cache.dead_watches())

    def unready(self) -> str:
        if not self.supervisors:
            return "starting"
        return "; ".join(
            f"{name}: {each.decision.reason}" for name, each in self.supervisors.items() if not each.settled
        )

    async def run(self, stop: asyncio.Event) -> None:
        """Returns after `stop` is set. Raises LeadershipLost or ConfigurationError, inside an exception group."""
        async with self._cache:
            with self._cache.watch(ControlPlane) as control_plane:
                self._control_plane = control_plane
                self._build_supervisors(control_plane)
                async with running(
                    self._lead(),
                    self.heartbeat.run(),
                    self._keep_control_plane(control_plane),
                    self._sweep_replicas(),
                    trim_forever(),
                ) as tasks:
                    with blocking.watching(self.supervisors):
                        await self._run_controllers(tasks, stop)
        await self._leadership.release()

    async def _run_controllers(self, tasks: asyncio.TaskGroup, stop: asyncio.Event) -> None:
        supervisors = self.supervisors.values()
        special = [each for each in supervisors if each.descriptor.requires_special_handling]
        controllers = [tasks.create_task(each.run()) for each in special]
        controllers += [
            tasks.create_task(each.run(after=special)) for each in supervisors if each not in special
        ]
        await stop.wait()
        log.info("stopping")
        for supervisor in supervisors:
            supervisor.stop()
        if controllers:
            await asyncio.wait(controllers, timeout=_DRAIN_SECONDS)
        for task in controllers:
            task.cancel()

    async def _lead(self) -> None:
        # Our report first, so that of two managers that start together at least one sees the other.
        await self.heartbeat.tried.wait()
        await refuse_rivals(self._client, self._settings.namespace, self.report())
        await self._leadership.run()

    def _build_supervisors(self, control_plane: Informer[ControlPlane]) -> None:
        tokens = {
            each.name: AccountToken(self._client, Key(self._settings.namespace, each.name))
            for each in self._selection.enabled
            if self._options.use_service_account_credentials
            and not each.requires_special_handling
            # The install has no account for the stand-in of a broken plug-in.
            and each.name not in self._selection.registry.broken
        }
        shared, discovery, status_turn = SharedValues(), Discovery(self._client), asyncio.Lock()
        time_share = CpuThrottle()
        for descriptor in self._selection.registry.descriptors:
            env = ManagerEnvironment(
                client=self._client.derive(
                    field_manager=descriptor.field_manager, credentials=tokens.get(descriptor.name)
                ),
                cache=self._cache,
                discovery=discovery,
                settings=self._settings,
                leadership=self._leadership,
                control_plane=control_plane,
                selection=self._selection,
                tokens=tokens,
                reporting=self.supervisors,
                leadership_check=self._leadership.check,
                time_share=time_share,
                shared_value=shared.value_of,
                exposed=self.exposed,
            )
            supervisor = Supervisor(
                descriptor, env, shared, self.metrics, status_turn, self.heartbeat.publish_soon
            )
            self.supervisors[descriptor.name] = supervisor

    def _conditions(self) -> tuple[Condition, ...]:
        found = self._control_plane and self._control_plane.get(CONTROL_PLANE_KEY)
        return found.status.conditions if found else ()

    async def _keep_control_plane(self, control_plane: Informer[ControlPlane]) -> None:
        await self._leadership.elected.wait()
        changed = asyncio.Event()
        control_plane.subscribe(lambda _old, _new: changed.set())
        control_plane.on_state_change(changed.set)
        while True:
            changed.clear()
            if control_plane.synced and control_plane.get(CONTROL_PLANE_KEY) is None:
                try:
                    # With a spec, so that the object has managedFields from the start.
                    body = {"spec": {"managementState": "Managed"}}
                    with contextlib.suppress(Conflict):
                        await self._client.create(ControlPlane, CONTROL_PLANE_KEY, body)
                except ApiError as error:
                    log.warning("cannot create the ControlPlane", error=str(error))
                    await asyncio.sleep(5)
                    continue
            await changed.wait()

    async def _sweep_replicas(self) -> None:
        await self._leadership.elected.wait()
        while True:
            try:
                leases, _ = await self._client.list(Lease, self._settings.namespace, labels=REPLICA_LABEL)
                for lease in leases:
                    if clock.seconds_since(lease.spec.renew_time) > _DEAD_REPLICA_SECONDS:
                        await self._client.delete(
                            Lease.KIND, lease.key, version=lease.metadata.resource_version
                        )
            except ApiError as error:
                log.warning("cannot remove the Leases of dead replicas", error=str(error))
            await asyncio.sleep(60)
