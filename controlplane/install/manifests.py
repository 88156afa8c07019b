"""The whole install, in the order in which it is applied."""

from controlplane.install.installation import Document, Installation, kept, labelled
from controlplane.install.objects.crds import crds
from controlplane.install.objects.monitoring import monitoring
from controlplane.install.objects.network import health_check_policies, network_policies, services
from controlplane.install.objects.rbac import duck_roles, identities, tenant_roles
from controlplane.install.objects.workloads import workloads


def manifests(install: Installation) -> list[Document]:
    levels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn", "audit")}
    definitions = crds(install.selection.registry, install.selection.enabled)
    documents = [
        kept(
            {
                "apiVersion": "v1",
                "kind": "Namespace",
                "metadata": {"name": install.namespace, "labels": levels},
            }
        ),
        *map(kept, definitions),
        *identities(install),
        *tenant_roles(install),
        *duck_roles(install, definitions),
        *network_policies(install),
        *services(install),
        *health_check_policies(install),
        *workloads(install),
        *monitoring(install),
    ]
    return [labelled(each) for each in documents]
