"""Pure: the parts of Pilothouse, and the services under it, that do not work. Each holds up every tenant."""

import re
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from dashboard.model.diagnosis.explanations import CONTROLLER, Cause
from dashboard.model.diagnosis.grouping import CauseGroup
from dashboard.model.replicas.fleet import Fleet
from dashboard.model.values import Health, Ref
from reconcilers.kube.objects import Kind
from reconcilers.runtime.manager.registry import Registry
from reconcilers.runtime.process.masking import mask_text
from reconcilers.runtime.process.reports import State
from reconcilers.runtime.sdk.feature import Workload

PROCESS, SERVICE = "Process", "Service"
NO_MANAGER, NO_LEADER, NO_WEBHOOK, NO_API_SERVER = (
    "NoManager",
    "NoLeader",
    "NoWebhook",
    "ApiServerUnavailable",
)
# While this exists, the API server refuses the writes that no webhook replica answers for.
WEBHOOK_CONFIGURATION = "validation.webhook.pilothouse.dev"
WEBHOOK_KIND = Kind(
    "admissionregistration.k8s.io",
    "v1",
    "ValidatingWebhookConfiguration",
    "validatingwebhookconfigurations",
    False,
)
_TELL = "Tell whoever runs Pilothouse."


class Expected(NamedTuple):
    """What should be running, beyond the manager."""

    webhook: bool
    workloads: Sequence[Workload]


def needed_workloads(registry: Registry, fleet: Fleet, occupied: Container[Kind]) -> list[Workload]:
    """Those whose controller is not turned off, and whose kind is among the `occupied`, which have objects."""
    return [
        each
        for each in registry.workloads
        if each.installed_with.kind.KIND in occupied
        and not ((acting := fleet.acting(each.installed_with.name)) and acting.report.state.off)
    ]


def outages_first(found: Sequence[Cause], groups: Sequence[CauseGroup]) -> list[CauseGroup]:
    """Each outage as a group of no objects, then the groups for which no outage speaks already."""
    everywhere = {each.reason for each in found if each.subject.kind == PROCESS}
    crashed = {(each.reason, each.subject) for each in found}
    rest = (
        each
        for each in groups
        if each.cause.reason not in everywhere and (each.cause.reason, each.cause.subject) not in crashed
    )
    return [*(CauseGroup(_id(each), each, 1, Health.FAILING, 0, {}, []) for each in found), *rest]


def outages(
    fleet: Fleet, expected: Expected, namespace: str, api_problem: str, in_detail: bool
) -> list[Cause]:
    """The widest first. Without `in_detail`, they say what does not work, and nothing of replicas or controllers."""
    if api_problem:
        # The replicas' reports come through the API server too, so their silence says nothing now.
        message = (
            "The Kubernetes API server or its etcd does not answer, so all that is shown may be out of date."
        )
        step = "Check the cluster's control plane: kubectl get --raw '/readyz?verbose'"
        message += f" {api_problem}" if in_detail else ""
        return [Cause(Ref(SERVICE, "", "Kubernetes API"), NO_API_SERVER, message, step, "", "")]
    found = list(_processes(fleet, expected, namespace))
    for outage in (outage for each in fleet.managers for outage in each.report.outages):
        message = f"The manager cannot reach {outage.service}." + (
            f" {mask_text(outage.message)}" if in_detail else ""
        )
        step = (
            "Check Google Cloud's status and the manager's network, then its permissions: pilothouse doctor"
        )
        found.append(
            Cause(Ref(SERVICE, "", outage.service), "ServiceUnavailable", message, step, "", outage.since)
        )
    if in_detail:
        return [*found, *_crashes(fleet, namespace)]
    return [Cause(each.subject, each.reason, each.message, _TELL, "", each.since) for each in found]


def _id(outage: Cause) -> str:
    return re.sub(r"\W+", "-", f"{outage.reason} {outage.subject.name}").lower()


def _processes(fleet: Fleet, expected: Expected, namespace: str) -> Iterator[Cause]:
    def silent(role: str, command: str, reason: str, message: str) -> Cause:
        last = max((each.renewed for each in fleet.replicas if each.report.role == role), default="")
        step = f"Start {command}, or see why it stopped: kubectl get pods -n {namespace}"
        return Cause(Ref(PROCESS, "", command), reason, message, step, "", last)

    effect = "Nothing is reconciled, and each object's state is only the last that was written."
    if not fleet.managers:
        yield silent("manager", "runcontrollers", NO_MANAGER, f"No manager replica is reporting. {effect}")
    elif not any(each.report.leader for each in fleet.managers):
        step = f"If it lasts over 15 seconds, see who holds the Lease: kubectl get leases -n {namespace}"
        yield Cause(
            Ref(PROCESS, "", "runcontrollers"), NO_LEADER, f"No manager is the leader. {effect}", step, "", ""
        )
    for each in expected.workloads:
        if not fleet.live(each.role):
            message = f"No {each.command} replica is reporting. {each.outage}".strip()
            yield silent(each.role, each.command, "WorkloadDown", message)
    if expected.webhook and not fleet.live("webhook"):
        message = "No webhook replica is reporting. Writes to the kinds that it admits are refused."
        yield silent("webhook", "runwebhook", NO_WEBHOOK, message)


def _crashes(fleet: Fleet, namespace: str) -> Iterator[Cause]:
    for name in sorted({report.name for each in fleet.managers for report in each.report.controllers}):
        if (acting := fleet.acting(name)) and acting.report.state is State.FAILED:
            message = f"{name} is failed: {mask_text(acting.report.reason)}"
            step = f"Read the manager's log: kubectl logs -n {namespace} deployment/pilothouse-manager"
            yield Cause(Ref(CONTROLLER, "", name), "ControllerFailed", message, step, name, "")
