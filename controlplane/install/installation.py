"""What one install consists of: the choices that were made, and the names that everything else relies on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from dashboard.web.settings import OIDC_ISSUER_URL
from reconcilers.kube.core import ConfigMap, Deployment, Secret, Service, ServiceAccount
from reconcilers.kube.objects import Kind
from reconcilers.runtime.manager.selection import Selection

Document = dict[str, Any]

# Each is the name of a Deployment and of its ServiceAccount, and of its Service if it has one.
MANAGER = "pilothouse-manager"
WEB = "pilothouse-web"
WEBHOOK = "pilothouse-webhook"

# On all that `manifests` prints. It is how our CRDs are told from Knative's and Config Connector's.
PART_OF = {"app.kubernetes.io/part-of": "pilothouse"}
OURS = ",".join(f"{key}={value}" for key, value in PART_OF.items())
NAME_LABEL = "app.kubernetes.io/name"
VERSION_LABEL = "app.kubernetes.io/version"

# The API server of a private GKE cluster may reach pods only on this port and on 443.
WEBHOOK_PORT = 10250

IMAGE_PLACEHOLDER = "registry.invalid/pilothouse:set-with-image-flag"
PROJECT_PLACEHOLDER = "set-with-project-flag"


@dataclass(frozen=True)
class Installation:
    selection: Selection
    namespace: str
    # The flags that gave `selection`, for the processes that must come to the same one.
    selection_flags: tuple[str, ...] = ()
    image: str = IMAGE_PLACEHOLDER
    project: str = PROJECT_PLACEHOLDER
    # The Google service account behind each of our ServiceAccounts that has one.
    google_accounts: Mapping[str, str] = field(default_factory=dict)
    settings: Mapping[str, str] = field(default_factory=dict)
    # Whether the dashboard has pods of its own. None: only with single sign-on, by which it is exposed.
    web_deployment: bool | None = None
    monitoring_namespace: str = "monitoring"
    prometheus_operator: bool = False
    gke_monitoring: bool = False
    gke_gateway: bool = False
    webhook_port: int = WEBHOOK_PORT
    aggregate_all_kinds: bool = False

    @property
    def needs_project(self) -> bool:
        return any(each.needs_project for each in self.selection.enabled)

    @property
    def per_controller(self) -> bool:
        """Whether each controller has an identity of its own."""
        return any(each.requires_special_handling for each in self.selection.enabled)

    @property
    def single_sign_on(self) -> bool:
        return bool(self.settings.get(OIDC_ISSUER_URL.name))

    @property
    def web_is_sidecar(self) -> bool:
        return not (self.single_sign_on if self.web_deployment is None else self.web_deployment)

    @property
    def web_pod(self) -> str:
        return MANAGER if self.web_is_sidecar else WEB

    def document(self, api_version: str, kind: str, name: str, **fields: Any) -> Document:
        """An object in our namespace."""
        identity = {"name": name, "namespace": self.namespace}
        return {"apiVersion": api_version, "kind": kind, "metadata": identity, **fields}


def is_ours(labels: Mapping[str, str]) -> bool:
    return PART_OF.items() <= labels.items()


def labelled(document: Document) -> Document:
    labels = {**document["metadata"].get("labels", {}), **PART_OF}
    return {**document, "metadata": {**document["metadata"], "labels": labels}}


def kept(document: Document) -> Document:
    """Marks an object whose deletion would take users' objects with it, so that Helm and Argo CD leave it."""
    marks = {"helm.sh/resource-policy": "keep", "argocd.argoproj.io/sync-options": "Delete=false,Prune=false"}
    annotations = {**document["metadata"].get("annotations", {}), **marks}
    return {**document, "metadata": {**document["metadata"], "annotations": annotations}}


_RBAC = "rbac.authorization.k8s.io"

POD = Kind("", "v1", "Pod", "pods")
CLUSTER_ROLE = Kind(_RBAC, "v1", "ClusterRole", "clusterroles", namespaced=False)
HEALTH_CHECK_POLICY = Kind("networking.gke.io", "v1", "HealthCheckPolicy", "healthcheckpolicies")
# What an install is made of, apart from its namespace and CRDs, in the order of removal.
INSTALLED = (
    Deployment.KIND,
    Kind("monitoring.coreos.com", "v1", "PrometheusRule", "prometheusrules"),
    Kind("monitoring.coreos.com", "v1", "PodMonitor", "podmonitors"),
    Kind("monitoring.googleapis.com", "v1", "Rules", "rules"),
    Kind("monitoring.googleapis.com", "v1", "PodMonitoring", "podmonitorings"),
    Kind("autoscaling", "v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers"),
    Kind("policy", "v1", "PodDisruptionBudget", "poddisruptionbudgets"),
    Kind("networking.k8s.io", "v1", "NetworkPolicy", "networkpolicies"),
    HEALTH_CHECK_POLICY,
    Service.KIND,
    ConfigMap.KIND,
    Secret.KIND,
    Kind(_RBAC, "v1", "RoleBinding", "rolebindings"),
    Kind(_RBAC, "v1", "Role", "roles"),
    Kind(_RBAC, "v1", "ClusterRoleBinding", "clusterrolebindings", namespaced=False),
    CLUSTER_ROLE,
    ServiceAccount.KIND,
)
