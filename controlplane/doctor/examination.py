"""Runs the checks. One that cannot be made is a finding, and the others go on."""

import asyncio
from collections.abc import AsyncIterator, Collection

from controlplane.doctor import google
from controlplane.doctor.crds import check_crds
from controlplane.doctor.findings import Check, Finding, Patient
from controlplane.doctor.rbac import check_rbac
from controlplane.doctor.replicas import check_replicas
from controlplane.doctor.rivals import check_rivals
from controlplane.doctor.versions import check_versions
from controlplane.doctor.webhook import check_webhook
from controlplane.install.installation import MANAGER, Installation
from reconcilers.kube.client import connect
from reconcilers.kube.core import Deployment
from reconcilers.kube.errors import ApiError, ConfigurationError, Forbidden
from reconcilers.kube.objects import Key

_OF_THE_CLUSTER: dict[str, Check] = {
    "versions": check_versions,
    "crds": check_crds,
    "rbac": check_rbac,
    "replicas": check_replicas,
    "webhook": check_webhook,
    "rivals": check_rivals,
}
_OF_THE_PROJECT = {"google-manager": google.check_manager, "google-broker": google.check_data_plane}
CHECKS = (*_OF_THE_CLUSTER, *_OF_THE_PROJECT)


async def examine(
    install: Installation, kubeconfig: str | None, checks: Collection[str]
) -> AsyncIterator[tuple[str, Finding]]:
    if of_the_cluster := {name: check for name, check in _OF_THE_CLUSTER.items() if name in checks}:
        try:
            async with connect(kubeconfig, "pilothouse-doctor") as client:
                patient = Patient(
                    client, install, await client.get(Deployment, Key(install.namespace, MANAGER))
                )
                for name, check in of_the_cluster.items():
                    try:
                        async for finding in check(patient):
                            yield name, finding
                    except ApiError as error:
                        yield name, _could_not_check(error)
        except (ApiError, ConfigurationError) as error:
            yield "cluster", _could_not_check(error)
    for name, ask in _OF_THE_PROJECT.items():
        if name in checks:
            for finding in await asyncio.to_thread(ask, install):
                yield name, finding


def _could_not_check(error: Exception) -> Finding:
    forbidden = isinstance(error, Forbidden)
    fix = (
        "run doctor as a cluster-admin" if forbidden else "make sure that `kubectl get namespaces` works here"
    )
    return Finding("failed", f"could not check: {error}", fix)
