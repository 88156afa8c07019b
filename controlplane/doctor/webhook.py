"""Whether the API server reaches our webhook, and whether a dead one stands in the way of our kinds."""

from collections.abc import AsyncIterator
from typing import Any

from controlplane.doctor.findings import Cluster
from controlplane.install.installation import WEBHOOK, WEBHOOK_PORT
from controlplane.install.survey import list_all
from controlplane.webhook.configurations import CONFIGURATIONS, Configuration
from reconcilers.kube.client import path_of
from reconcilers.kube.core import Service
from reconcilers.kube.errors import ApiError, Conflict, NotFound
from reconcilers.kube.objects import Key, Kind
from reconcilers.runtime.sdk.control_plane import CONTROL_PLANE_KEY, ControlPlane
from reconcilers.runtime.sdk.feature import Finding


async def check_webhook(cluster: Cluster) -> AsyncIterator[Finding]:
    registered = 0
    for shape in CONFIGURATIONS:
        for configuration in await list_all(cluster.client, shape):
            registered += configuration.metadata.name == shape.NAME
            if finding := await _dead(cluster, configuration):
                yield finding
    logs = f"read `kubectl -n {cluster.install.namespace} logs deployment/{WEBHOOK}`"
    if registered == len(CONFIGURATIONS):
        yield await _reachable(cluster, logs)
    elif cluster.manager:
        yield Finding("failed", "the webhook has not registered, so nothing is defaulted or validated", logs)
    else:
        yield Finding("skipped", "ours is not installed yet")


async def _reachable(cluster: Cluster, logs: str) -> Finding:
    """Only the API server's own path to the webhook matters, so it is asked to use it, in a dry run."""
    kind = ControlPlane.KIND
    probe = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": CONTROL_PLANE_KEY.name}}
    try:
        await cluster.client.request("POST", path_of(kind), params={"dryRun": "All"}, body=probe)
    except Conflict:
        pass  # found out only after admission
    except NotFound:
        return Finding("skipped", f"it cannot be tried without the CRD {kind.resource}")
    except ApiError as error:
        if "failed calling webhook" not in str(error):
            raise
        firewall = f"let the control plane reach the webhook's pods on their --webhook-port, by default {WEBHOOK_PORT}"
        return Finding("failed", str(error), f"{logs}. If its pods are ready, {firewall}")
    return Finding("ok", "the API server reaches the webhook")


async def _dead(cluster: Cluster, configuration: Configuration) -> Finding | None:
    kinds = [each.kind.KIND for each in cluster.install.selection.enabled]
    for webhook in configuration.webhooks:
        service = webhook["clientConfig"].get("service")
        blocked = [kind for kind in kinds if any(_covers(rule, kind) for rule in webhook.get("rules", ()))]
        if not (service and blocked and webhook["failurePolicy"] == "Fail"):
            continue
        key = Key(service["namespace"], service["name"])
        if await cluster.client.get(Service, key) is None:
            name = f"{configuration.KIND.name.lower()} {configuration.metadata.name}"
            return Finding(
                "failed",
                f"{name} sends {blocked[0].resource} to the Service {key}, which does not exist",
                f"restore the Service, or if it was uninstalled, run `kubectl delete {name}`",
            )
    return None


def _covers(rule: dict[str, Any], kind: Kind) -> bool:
    return not (
        {"*", kind.group}.isdisjoint(rule["apiGroups"])
        or {"*", "*/*", kind.plural, f"{kind.plural}/*"}.isdisjoint(rule["resources"])
    )
