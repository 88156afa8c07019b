"""Every ServiceAccount and role of an install, and the roles that let tenants use our kinds."""

from collections.abc import Iterable, Sequence
from typing import Any

from controlplane.install.installation import MANAGER, WEB, WEBHOOK, Document, Installation
from controlplane.webhook import identity as webhook
from dashboard import identity as dashboard
from reconcilers.runtime.manager import sidecar
from reconcilers.runtime.manager.permissions import DUCK_LABELS, controller_grants, manager_grants
from reconcilers.runtime.sdk.descriptor import Descriptor
from reconcilers.runtime.sdk.feature import Grant

_RBAC = "rbac.authorization.k8s.io"
_DUCKS = "pilothouse-addressable-reader"
# Keeps our own roles out of that one. Deleting a part makes Kubernetes write the whole, even just after its delete.
_FOR_KNATIVE = "pilothouse.dev/for-knative"


def manager_rbac(
    descriptors: Sequence[Descriptor[Any]], namespace: str, *, per_controller: bool
) -> list[Document]:
    grants = [*manager_grants(descriptors, per_controller=per_controller), *sidecar.GRANTS]
    documents = identity(MANAGER, MANAGER, namespace, grants)
    if any(each.reads_any for each in descriptors):
        others = [{"key": _FOR_KNATIVE, "operator": "DoesNotExist"}]
        selectors = [{"matchLabels": {label: "true"}, "matchExpressions": others} for label in DUCK_LABELS]
        documents += [
            _rbac("ClusterRole", _DUCKS, aggregationRule={"clusterRoleSelectors": selectors}),
            _binding("ClusterRole", _DUCKS, "", MANAGER, namespace),
        ]
    for each in descriptors:
        if per_controller and not each.requires_special_handling:
            documents += identity(each.name, each.field_manager, namespace, controller_grants(each))
    return documents


def identity(account: str, role: str, namespace: str, grants: Sequence[Grant]) -> list[Document]:
    """A ServiceAccount, with a ClusterRole and a Role of the name `role` as far as the grants need them."""
    metadata = {"name": account, "namespace": namespace}
    documents: list[Document] = [{"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}]
    for kind, scope in (("ClusterRole", ""), ("Role", namespace)):
        if found := rules(each for each in grants if each.own_namespace == bool(scope)):
            documents += [
                _rbac(kind, role, scope, rules=found),
                _binding(kind, role, scope, account, namespace),
            ]
    return documents


def cluster_role(name: str, grants: Iterable[Grant]) -> Document:
    return _rbac("ClusterRole", name, rules=rules(grants))


def rules(grants: Iterable[Grant]) -> list[Document]:
    verbs: dict[tuple[str, str, tuple[str, ...]], set[str]] = {}
    for grant in grants:
        resource = "/".join(filter(None, (grant.kind.plural, grant.subresource)))
        verbs.setdefault((grant.kind.group, resource, grant.names), set()).update(grant.verbs)
    return [
        {"apiGroups": [group], "resources": [resource], "verbs": sorted(allowed)}
        | ({"resourceNames": list(names)} if names else {})
        for (group, resource, names), allowed in sorted(verbs.items())
    ]


def _binding(kind: str, role: str, scope: str, account: str, namespace: str) -> Document:
    return _rbac(
        f"{kind}Binding",
        role,
        scope,
        roleRef={"apiGroup": _RBAC, "kind": kind, "name": role},
        subjects=[{"kind": "ServiceAccount", "name": account, "namespace": namespace}],
    )


def _rbac(kind: str, name: str, namespace: str = "", **fields: Any) -> Document:
    metadata = {"name": name, "namespace": namespace} if namespace else {"name": name}
    return {"apiVersion": f"{_RBAC}/v1", "kind": kind, "metadata": metadata, **fields}


_WORKLOAD_IDENTITY = "iam.gke.io/gcp-service-account"


def identities(install: Installation) -> list[Document]:
    selection, namespace = install.selection, install.namespace
    loaded = [each for each in selection.enabled if each.name not in selection.registry.broken]
    documents = [
        *manager_rbac(loaded, namespace, per_controller=install.per_controller),
        *identity(WEB, WEB, namespace, dashboard.grants(selection.registry)),
        *identity(WEBHOOK, WEBHOOK, namespace, webhook.grants(selection.registry)),
    ]
    for workload in selection.workloads:
        documents += identity(workload.name, workload.name, namespace, workload.grants)
    for account in (each for each in documents if each["kind"] == "ServiceAccount"):
        account["automountServiceAccountToken"] = False
        if email := install.google_accounts.get(account["metadata"]["name"]):
            account["metadata"]["annotations"] = {_WORKLOAD_IDENTITY: email}
    return documents


_READ = ("get", "list", "watch")
_VERBS = {"view": _READ, "edit": (*_READ, "create", "update", "patch", "delete", "deletecollection")}
_AGGREGATED_TO = {"view": ("view",), "edit": ("edit", "admin")}


def tenant_roles(install: Installation) -> list[Document]:
    """ClusterRoles that Kubernetes adds to `view`, `edit` and `admin`."""
    kinds = dict.fromkeys(
        each.kind.KIND
        for each in install.selection.enabled
        if each.kind.KIND.namespaced
        and each.kind.KIND.crd
        and (each.open_to_tenants or install.aggregate_all_kinds)
    )
    roles = []
    for name, verbs in _VERBS.items() if kinds else ():
        role = cluster_role(f"pilothouse-{name}", (Grant(kind, verbs) for kind in kinds))
        role["metadata"]["labels"] = {
            f"rbac.authorization.k8s.io/aggregate-to-{each}": "true" for each in _AGGREGATED_TO[name]
        }
        roles.append(role)
    return roles


_SUBSCRIBABLE = "messaging.knative.dev/subscribable"
_DUCK_VERBS = {"addressable": _READ, "channelable": (*_READ, "create", "update", "patch", "delete")}


def duck_roles(install: Installation, definitions: Iterable[Document]) -> list[Document]:
    """ClusterRoles that Knative adds to its controller's, so that it can make our kinds of channel and subscribe."""
    names = {each["metadata"]["name"] for each in definitions if _SUBSCRIBABLE in each["metadata"]["labels"]}
    kinds = [each.kind.KIND for each in install.selection.enabled if each.kind.KIND.resource in names]
    roles = []
    for duck, verbs in _DUCK_VERBS.items() if kinds else ():
        role = cluster_role(f"pilothouse-{duck}-channels", (Grant(kind, verbs) for kind in kinds))
        role["metadata"]["labels"] = {f"duck.knative.dev/{duck}": "true", _FOR_KNATIVE: "true"}
        roles.append(role)
    return roles
