"""Runs the checks. One that cannot be made is a finding, and the others go on."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Collection

from controlplane.doctor import google
from controlplane.doctor.crds import check_crds
from controlplane.doctor.findings import Cluster
from controlplane.doctor.gke import check_gke
from controlplane.doctor.rbac import check_rbac
from controlplane.doctor.replicas import check_replicas, check_rivals
from controlplane.doctor.upgrade import one_patch
from controlplane.doctor.versions import check_versions
from controlplane.doctor.webhook import check_webhook
from controlplane.install.installation import MANAGER, Installation
from reconcilers.kube.client import connect
from reconcilers.kube.core import Deployment
from reconcilers.kube.errors import ApiError, ConfigurationError, Forbidden
from reconcilers.kube.objects import Key
from reconcilers.runtime.manager.registry import Registry
from reconcilers.runtime.sdk.feature import Finding, Workload
from reconcilers.runtime.sdk.settings import NAMESPACE, Settings

_BUILT_IN: dict[str, Callable[[Cluster], AsyncIterator[Finding]]] = {
    "versions": check_versions,
    "crds": check_crds,
    "rbac": check_rbac,
    "replicas": check_replicas,
    "webhook": check_webhook,
    "rivals": check_rivals,
    "gke": check_gke,
}
_NOTHING_FOUND = {
    "rivals": "no other controller does the job of one of ours",
    "upgrade": "the defaults stop no object",
}


def check_names(registry: Registry) -> tuple[str, ...]:
    return (
        *_cluster_checks(registry),
        "google-apis",
        "google-manager",
        *(_google_check(each) for each in registry.workloads),
    )


async def examine(
    install: Installation, kubeconfig: str | None, checks: Collection[str], context: str | None = None
) -> AsyncIterator[tuple[str, Finding]]:
    registry = install.selection.registry
    for cause in registry.broken.values():
        yield "plugins", Finding("failed", cause)
    if names := [each for each in _cluster_checks(registry) if each in checks]:
        try:
            async with connect(kubeconfig, "pilothouse-doctor", context) as client:
                cluster = Cluster(
                    client, install, await client.get(Deployment, Key(install.namespace, MANAGER))
                )
                for name in names:
                    for finding in await _run(cluster, name):
                        yield name, finding
        except (ApiError, ConfigurationError) as error:
            yield "cluster", _could_not_check(error)
    if "google-apis" in checks:
        yield "google-apis", await asyncio.to_thread(google.check_apis, install)
    if "google-manager" in checks:
        yield "google-manager", await asyncio.to_thread(google.check_manager, install)
    for workload in registry.workloads:
        if _google_check(workload) in checks:
            yield _google_check(workload), await asyncio.to_thread(google.check_workload, install, workload)


def _cluster_checks(registry: Registry) -> list[str]:
    of_features = (check.name for each in registry.features for check in each.checks)
    return list(dict.fromkeys([*_BUILT_IN, *of_features]))


def _google_check(workload: Workload) -> str:
    return f"google-{workload.role}"


async def _run(cluster: Cluster, name: str) -> list[Finding]:
    """The findings of the enabled features' checks of this name, then those of the built-in one."""
    settings = Settings(
        {**os.environ, **cluster.install.settings, NAMESPACE.name: cluster.install.namespace},
        cluster.install.project,
    )
    features = cluster.install.selection.features
    runs = [
        check.run(cluster.client, settings)
        for each in features
        for check in each.checks
        if check.name == name
    ]
    if name in _BUILT_IN:
        runs.append(_BUILT_IN[name](cluster))
    if not runs:
        return [Finding("skipped", "these flags turn its feature off")]
    findings = []
    try:
        for run in runs:
            async for finding in run:
                findings.append(
                    finding._replace(fix=finding.fix or "the patch below") if finding.patch else finding
                )
        findings += await one_patch(cluster, findings)
    except ApiError as error:
        findings.append(_could_not_check(error))
    return findings or [Finding("ok", _NOTHING_FOUND.get(name, "nothing is wrong"))]


def _could_not_check(error: Exception) -> Finding:
    forbidden = isinstance(error, Forbidden)
    fix = (
        "run doctor as a cluster-admin" if forbidden else "make sure that `kubectl get namespaces` works here"
    )
    return Finding("failed", f"could not check: {error}", fix)
