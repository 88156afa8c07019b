"""What the manager hands to one controller's loop. Shared values see the part that `sdk.Environment` lists."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from reconcilers.kube.cache import Cache
from reconcilers.kube.client import Client
from reconcilers.kube.discovery import Discovery
from reconcilers.kube.informer import Informer
from reconcilers.runtime.loop.exposed import Exposed
from reconcilers.runtime.process.fairness import CpuThrottle
from reconcilers.runtime.sdk.control_plane import CONTROL_PLANE_KEY, ControlPlane
from reconcilers.runtime.sdk.environment import S, Shared, Telemetry
from reconcilers.runtime.sdk.settings import Settings


@dataclass(frozen=True)
class LoopEnvironment:
    # With the controller's field manager and credentials. It checks leadership before each write.
    client: Client
    cache: Cache
    discovery: Discovery
    settings: Settings
    control_plane: Informer[ControlPlane]
    leadership_check: Callable[[], float]
    # One for all controllers, since they share the event loop.
    time_share: CpuThrottle
    shared_value: Callable[[Shared[Any]], Any]
    exposed: Exposed = field(default_factory=Exposed, kw_only=True)

    @property
    def management_state(self) -> str:
        control_plane = self.control_plane.get(CONTROL_PLANE_KEY)
        return control_plane.management_state if control_plane else "Managed"

    def use(self, shared: Shared[S]) -> S:
        value: S = self.shared_value(shared)
        return value

    def is_enabled(self, controller: str) -> bool:
        return True

    def check_leadership(self) -> float:
        return self.leadership_check()

    def expose(self, telemetry: Telemetry) -> AbstractContextManager[None]:
        return self.exposed.expose(telemetry)

    def report_outage(self, service: str, problem: str) -> None:
        self.exposed.report_outage(service, problem)
