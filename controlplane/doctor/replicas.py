"""Whether each process reports in, whether the leader runs every enabled controller, and who else does its job."""

from collections.abc import AsyncIterator

from controlplane.doctor.findings import REAPPLY, Cluster, some
from controlplane.install.installation import MANAGER, WEBHOOK
from controlplane.install.survey import live_replicas, rival_of
from reconcilers.runtime.process.reports import State
from reconcilers.runtime.sdk.feature import Finding


async def check_replicas(cluster: Cluster) -> AsyncIterator[Finding]:
    install = cluster.install
    if cluster.manager is None:
        yield Finding("skipped", "nothing is installed yet")
        return
    reports = [each.report for each in await live_replicas(cluster.client, install.namespace)]
    roles = {
        "manager": MANAGER,
        "webhook": WEBHOOK,
        **{each.role: each.name for each in install.selection.workloads},
    }
    for role, deployment in roles.items():
        if count := sum(each.role == role for each in reports):
            yield Finding("ok", f"{deployment}: {count} reporting")
        else:
            fix = f"read `kubectl -n {install.namespace} describe pod -l app.kubernetes.io/name={deployment}`"
            yield Finding("failed", f"no replica of {deployment} reports", f"{fix}, and the pods' logs")

    logs = f"read `kubectl -n {install.namespace} logs -l app.kubernetes.io/name={MANAGER} --tail=100`"
    leader = next((each for each in reports if each.leader), None)
    if leader is None:
        if any(each.role == "manager" for each in reports):
            yield Finding("failed", "no manager leads", f"a takeover lasts about 17 s; after that, {logs}")
        return
    running = {each.name for each in leader.controllers if not each.state.off}
    if differing := sorted(running ^ {each.name for each in install.selection.enabled}):
        fix = "give doctor the --controllers, --feature-gates and --cloud-provider of the install"
        yield Finding("warning", f"the manager's flags and doctor's differ on {some(differing)}", fix)
    for each in leader.controllers:
        descriptor = install.selection.registry.find(each.name)
        if each.state is State.FAILED:
            yield Finding("failed", f"{each.name} crashed: {each.reason}", logs)
        elif each.state is State.WAITING and not (descriptor and await rival_of(cluster.client, descriptor)):
            yield Finding(
                "warning", f"{each.name} waits: {each.reason}", f"for a CRD or a permission, {REAPPLY}"
            )


async def check_rivals(cluster: Cluster) -> AsyncIterator[Finding]:
    for descriptor in cluster.install.selection.enabled:
        if rival := await rival_of(cluster.client, descriptor):
            fix = f"to leave the job to it, add -{descriptor.name} to --controllers; to take over, stop it"
            yield Finding("warning", f"{descriptor.name} stands down: {rival.message}", fix)
