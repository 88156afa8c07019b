"""Whether each CRD that the enabled controllers need is there, whose it is, and whether we can use it."""

from collections.abc import AsyncIterator
from typing import Any

from controlplane.doctor.findings import REAPPLY, Cluster, some
from controlplane.install.installation import Document, is_ours
from controlplane.install.objects.crds import crds
from reconcilers.kube.core import CustomResourceDefinition
from reconcilers.kube.objects import Key, Status
from reconcilers.runtime.sdk.feature import Finding


class _Definition(CustomResourceDefinition, frozen=True):
    spec: dict[str, Any] = {}
    status: Status = Status()


async def check_crds(cluster: Cluster) -> AsyncIterator[Finding]:
    selection = cluster.install.selection
    missing, current, unusable = [], [], set()
    for kind in dict.fromkeys(each.kind.KIND for each in selection.enabled if each.has_status):
        found = await cluster.client.get(_Definition, Key("", kind.resource))
        for version in found.spec["versions"] if found else ():
            if version["name"] == kind.version and "status" not in version.get("subresources", {}):
                unusable.add(kind.resource)
                fix = f"add `subresources: {{status: {{}}}}` to its version {kind.version}, where the CRD comes from"
                yield Finding(
                    "failed", f"{kind.resource} has no status subresource, so no status is stored", fix
                )
    for wanted in crds(selection.registry, selection.enabled):
        name = wanted["metadata"]["name"]
        found = await cluster.client.get(_Definition, Key("", name))
        if name in unusable:
            continue
        if found is None:
            missing.append(name)
        elif finding := _judge(name, found, wanted):
            yield finding
        else:
            current.append(name)
    if current:
        yield Finding("ok", f"current: {some(current)}")
    if missing and cluster.manager:
        yield Finding("failed", f"missing: {some(missing)}", REAPPLY)
    elif missing:
        yield Finding("ok", f"the install will add {some(missing)}")


def _judge(name: str, found: _Definition, wanted: Document) -> Finding | None:
    """None if it is ours, and as we would install it."""
    if found.deleting:
        fix = "its objects wait for finalizers: keep the manager running, or run `pilothouse uninstall`"
        return Finding("failed", f"{name} is being deleted", fix)
    if not found.status.is_true("Established"):
        return Finding("failed", f"{name} is not established", f"read why in `kubectl describe crd {name}`")
    ours = is_ours(found.metadata.labels)
    served = {each["name"]: each for each in found.spec["versions"] if each["served"]}
    for version in wanted["spec"]["versions"]:
        theirs = served.get(version["name"])
        fix = REAPPLY if ours else "upgrade the project that installed it"
        if theirs is None:
            return Finding("failed", f"{name} does not serve {version['name']}", fix)
        if ours and theirs["schema"] != version["schema"]:
            return Finding("failed", f"{name} has another schema than this version's", fix)
    if ours:
        return None
    return Finding(
        "ok", f"{name} is another's, and usable. Away from the cluster, give manifests --skip-crds={name}"
    )
