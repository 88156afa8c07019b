"""Other controllers that do the job of one of ours."""

from collections.abc import AsyncIterator

from controlplane.doctor.findings import Finding, Patient
from controlplane.install.survey import list_all, rival_of
from reconcilers.eventing.broker import BROKER
from reconcilers.eventing.trigger import TRIGGER
from reconcilers.kube.core import Deployment

_KNATIVE_GCP_NAMESPACES = ("cloud-run-events", "events-system")
_KNATIVE_GCP_LABEL = "events.cloud.google.com/release"
_KNATIVE_GCP_PULLERS = ("default-brokercell-fanout", "default-brokercell-retry")


async def check_rivals(patient: Patient) -> AsyncIterator[Finding]:
    enabled = patient.install.selection.enabled
    findings = (
        [each async for each in _knative_gcp(patient)] if BROKER in enabled or TRIGGER in enabled else []
    )
    for descriptor in enabled:
        if rival := await rival_of(patient.client, descriptor):
            fix = f"to leave the job to it, add -{descriptor.name} to --controllers; to take over, stop it"
            findings.append(Finding("warning", f"{descriptor.name} stands down: {rival.message}", fix))
    for finding in findings or [Finding("ok", "no other controller does the job of one of ours")]:
        yield finding


async def _knative_gcp(patient: Patient) -> AsyncIterator[Finding]:
    """Ours do not stand down for it, so these are failures."""
    for name in ("controller", *_KNATIVE_GCP_PULLERS):
        for each in await list_all(patient.client, Deployment, fields=f"metadata.name={name}"):
            namespace = each.metadata.namespace
            if name in _KNATIVE_GCP_PULLERS:
                harm = "takes events from the same queues, and delivers them by its own routes"
            elif namespace in _KNATIVE_GCP_NAMESPACES or _KNATIVE_GCP_LABEL in each.metadata.labels:
                harm = "would fight ours over Brokers, Triggers and their queues"
            else:
                continue
            if each.spec.replicas:
                fix = f"kubectl -n {namespace} scale deployment {name} --replicas=0"
                yield Finding("failed", f"knative-gcp's {each.key} {harm}", fix)
