"""Stands our controllers down while Config Connector's manager runs: two managers would fight."""

from typing import ClassVar

from reconcilers.alloydb.policy import SECTION, Policy
from reconcilers.api import Kind, Object, Reader, StandDown, Value

FINALIZER = "cnrm.cloud.google.com/finalizer"

_MANAGER = "cnrm-controller-manager"
_NAMESPACE = "cnrm-system"


class _Wanted(Value, frozen=True):
    replicas: int = 1


class _Running(Value, frozen=True):
    replicas: int = 0


class StatefulSet(Object, frozen=True):
    KIND: ClassVar[Kind] = Kind("apps", "v1", "StatefulSet", "statefulsets")

    spec: _Wanted = _Wanted()
    status: _Running = _Running()


def _runs_the_manager(workload: StatefulSet) -> bool:
    # In namespaced mode there is one for each namespace, with a suffix. A pod that is stopping still counts.
    return workload.metadata.name.startswith(_MANAGER) and bool(
        workload.spec.replicas or workload.status.replicas
    )


async def stand_down(reader: Reader) -> StandDown | None:
    workloads = await reader.list(StatefulSet, _NAMESPACE, view=_runs_the_manager)
    manager = next(filter(_runs_the_manager, workloads), None)
    if manager is None:
        return None
    policy = await reader.section(SECTION) or Policy()
    return StandDown(
        f"Config Connector's manager runs here (StatefulSet {manager.key}); stop it, or hand namespaces "
        "over in spec.alloydb.takeOverNamespaces of the ControlPlane",
        frozenset(policy.take_over_namespaces),
    )
