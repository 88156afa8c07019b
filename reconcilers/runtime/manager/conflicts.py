"""Refuses to start beside a manager of the same install that was given other namespaces.

The two would share the targets-config and the ControlPlane's conditions, and undo each other's writes. Under
leader election one of them would stand by for good, and its namespaces would get no passes.
"""

import asyncio

import structlog

from reconcilers.kube.client import Client
from reconcilers.kube.core import Lease
from reconcilers.kube.errors import ApiError, ConfigurationError, Forbidden
from reconcilers.runtime.process.replicas import REPLICA_LABEL, Replica, read_replica
from reconcilers.runtime.process.reports import ReplicaReport

log = structlog.get_logger()

_POLL_SECONDS = 0.5


async def refuse_rivals(client: Client, namespace: str, ours: ReplicaReport) -> None:
    """Raises ConfigurationError once a rival renews its report. A killed manager's report is waited out."""
    first_seen: dict[str, str] = {}
    while True:
        try:
            leases, _ = await client.list(Lease, namespace, labels=f"{REPLICA_LABEL}={ours.role}")
        except Forbidden as error:
            log.warning("cannot look for other managers", error=str(error))
            return
        except ApiError:
            await asyncio.sleep(_POLL_SECONDS)
            continue
        others = [each for each in map(read_replica, leases) if each is not None and not each.stale]
        rivals = [each for each in others if not _may_coexist(ours, each.report)]
        if not rivals:
            return
        for rival in rivals:
            if first_seen.setdefault(rival.identity, rival.renewed) != rival.renewed:
                raise ConfigurationError(_refusal(ours, rival))
        await asyncio.sleep(_POLL_SECONDS)


def _may_coexist(one: ReplicaReport, other: ReplicaReport) -> bool:
    mine, theirs = set(one.namespaces), set(other.namespaces)
    overlap = not mine or not theirs or bool(mine & theirs)
    # The second case is a rolling update that changes the list. Only one of the two leads at a time.
    return mine == theirs or (overlap and one.elects and other.elects)


def _refusal(ours: ReplicaReport, rival: Replica) -> str:
    def scope(report: ReplicaReport) -> str:
        return f"--namespace={','.join(report.namespaces)}" if report.namespaces else "all namespaces"

    return (
        f"the manager {rival.identity} runs with {scope(rival.report)}, and this one with {scope(ours)}; they would "
        "overwrite each other's routes and conditions. Give one manager all the namespaces, or stop the other first"
    )
