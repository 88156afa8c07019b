"""What a GKE cluster needs: Workload Identity on its node pools, and health checks for its load balancers."""

from collections.abc import AsyncIterator
from contextlib import suppress

from controlplane.doctor.findings import Cluster, some
from controlplane.install.installation import HEALTH_CHECK_POLICY
from reconcilers.kube.errors import NotFound
from reconcilers.kube.objects import Kind, Object, as_kind
from reconcilers.runtime.sdk.feature import Finding

_Node = as_kind(Object, Kind("", "v1", "Node", "nodes", namespaced=False))
_Route = as_kind(Object, Kind("gateway.networking.k8s.io", "v1", "HTTPRoute", "httproutes"))
_HealthCheckPolicy = as_kind(Object, HEALTH_CHECK_POLICY)
_POOL = "cloud.google.com/gke-nodepool"
_METADATA_SERVER = "iam.gke.io/gke-metadata-server-enabled"


async def check_gke(cluster: Cluster) -> AsyncIterator[Finding]:
    nodes, _ = await cluster.client.list(_Node, labels=_POOL)
    if not nodes:
        yield Finding("skipped", "this is no GKE cluster, or it has no nodes")
        return
    labels = [each.metadata.labels for each in nodes]
    without = sorted({each[_POOL] for each in labels if each.get(_METADATA_SERVER) != "true"})
    if without and any(each.cloud_permissions for each in cluster.install.selection.enabled):
        commands = (
            f"gcloud container clusters update CLUSTER --workload-pool={cluster.install.project}.svc.id.goog",
            *(
                f"gcloud container node-pools update {each} --cluster=CLUSTER --workload-metadata=GKE_METADATA"
                for each in without
            ),
        )
        message = f"the node pools {some(without)} lack Workload Identity, so pods there act as their node"
        yield Finding("warning", message, "; ".join(commands))
    with suppress(NotFound):
        routes, _ = await cluster.client.list(_Route, cluster.install.namespace)
        if routes and not (await cluster.client.list(_HealthCheckPolicy, cluster.install.namespace))[0]:
            message = (
                "an HTTPRoute leads to Pilothouse, and GKE's load balancer would take its pods for unhealthy"
            )
            yield Finding("warning", message, "install with --gke-gateway")
