"""What the replicas' reports add up to: who leads, and what state each controller is really in."""

from collections.abc import Iterable
from typing import NamedTuple

from reconcilers.runtime.process.replicas import Replica
from reconcilers.runtime.process.reports import ControllerReport, State

# Where replicas differ, the state that comes first here is the controller's.
_PRECEDENCE = (
    State.RUNNING,
    State.FAILED,
    State.WAITING,
    State.STANDBY,
    State.GATED,
    State.SKIPPED,
    State.DISABLED,
)


class ReplicaController(NamedTuple):
    """One controller, as one replica reports it."""

    replica: Replica
    report: ControllerReport


def _authority(instance: ReplicaController) -> tuple[bool, bool, int]:
    state = instance.report.state
    return state is not State.RUNNING, not instance.replica.report.leader, _PRECEDENCE.index(state)


class Fleet:
    """The replicas at one moment. A stale replica is listed, but its report is ignored."""

    def __init__(self, replicas: Iterable[Replica]) -> None:
        self.replicas = sorted(replicas, key=lambda each: (each.report.role, each.identity))
        self.stale = {each.identity for each in self.replicas if each.stale}
        self.managers = self.live("manager")
        self._instances: dict[str, list[ReplicaController]] = {}
        for replica in self.replicas:
            for report in replica.report.controllers:
                self._instances.setdefault(report.name, []).append(ReplicaController(replica, report))
        self._acting = {
            name: min(
                (each for each in instances if each.replica.identity not in self.stale),
                key=_authority,
                default=None,
            )
            for name, instances in self._instances.items()
        }

    def live(self, role: str) -> list[Replica]:
        return [
            each for each in self.replicas if each.report.role == role and each.identity not in self.stale
        ]

    def on_replicas(self, controller: str) -> list[ReplicaController]:
        return self._instances.get(controller, [])

    def acting(self, controller: str) -> ReplicaController | None:
        """The report of the live replica that runs the controller, or else the leader's, or else any live one's."""
        return self._acting.get(controller)

    def is_running(self, controller: str) -> bool:
        acting = self.acting(controller)
        return acting is not None and acting.report.state is State.RUNNING

    @property
    def project(self) -> str:
        return next((each.report.project for each in self.managers if each.report.project), "")
