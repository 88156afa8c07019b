"""The Job that Helm or Argo CD runs once it has removed a release. It frees what the stopped processes held."""

from controlplane.install.installation import POD, Document, Installation
from controlplane.install.objects.rbac import identity
from controlplane.install.objects.workloads import job
from controlplane.webhook.configurations import CONFIGURATIONS
from reconcilers.kube.core import Deployment, Lease
from reconcilers.runtime.sdk.control_plane import ControlPlane
from reconcilers.runtime.sdk.descriptor import Watch
from reconcilers.runtime.sdk.feature import Grant

NAME = "pilothouse-uninstall"


def uninstall_hook(install: Installation) -> list[Document]:
    """Its objects exist only while it runs. They lack our label, or it would wait for its own pod to stop."""
    *rights, work = (
        *identity(NAME, NAME, install.namespace, _grants(install)),
        job(install, NAME, ["uninstall", "--yes", "--release-only"]),
    )
    for weight, documents in enumerate((rights, [work])):
        for each in documents:
            each["metadata"]["annotations"] = {
                "helm.sh/hook": "post-delete",
                "helm.sh/hook-weight": str(weight),
                "helm.sh/hook-delete-policy": "before-hook-creation,hook-succeeded",
            }
    return [*rights, work]


def _grants(install: Installation) -> list[Grant]:
    # Of all controllers, as one that has been turned off may have left finalizers.
    holding = [each for each in install.selection.registry.descriptors if each.finalizer]
    asked_by_stand_down = (
        read.kind.KIND
        for each in holding
        if each.stand_down
        for read in each.reads
        if read.watch is not Watch.BY_NAME and not read.uncached
    )
    return [
        *(Grant(each.kind.KIND, ("get", "list", "patch")) for each in holding),
        *(
            Grant(kind, ("get", "list"))
            for kind in (ControlPlane.KIND, Deployment.KIND, *asked_by_stand_down)
        ),
        *(Grant(each.KIND, ("get", "delete"), names=(each.NAME,)) for each in CONFIGURATIONS),
        *(Grant(kind, ("list",), own_namespace=True) for kind in (POD, Lease.KIND)),
    ]
