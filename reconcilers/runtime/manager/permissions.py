"""The RBAC that follows from a descriptor. Watches use the manager's identity, and writes the controller's."""

from collections.abc import Iterable
from typing import Any

from reconcilers.kube.core import Event, Lease, ServiceAccount
from reconcilers.runtime.sdk.control_plane import CONTROL_PLANE_KEY, ControlPlane
from reconcilers.runtime.sdk.descriptor import Descriptor
from reconcilers.runtime.sdk.feature import Grant

# ClusterRoles with one of these labels say which kinds a reference may name.
DUCK_LABELS = ("duck.knative.dev/addressable", "duck.knative.dev/source")
_WATCH = ("list", "watch")


def controller_grants(descriptor: Descriptor[Any]) -> list[Grant]:
    """What the controller's own identity does: writes, Events and uncached reads."""
    own = descriptor.kind.KIND
    grants = [Grant(ControlPlane.KIND, ("patch",), names=(CONTROL_PLANE_KEY.name,), subresource="status")]
    if not descriptor.is_operator:
        grants += [
            Grant(own, ("get", "patch")),
            Grant(own, ("patch",), subresource="status"),
            Grant(Event.KIND, ("create", "patch")),
        ]
    grants += [Grant(each.kind.KIND, ("get",), each.own_namespace, each.names) for each in descriptor.reads]
    grants += [
        Grant(each.kind.KIND, each.verbs, each.own_namespace, each.names, each.subresource)
        for each in descriptor.writes
    ]
    return grants


def manager_grants(descriptors: Iterable[Descriptor[Any]], *, per_controller: bool) -> list[Grant]:
    """What the manager's identity does. Unless `per_controller`, that includes all that the controllers do."""
    grants = [
        Grant(Lease.KIND, ("create", "delete", "get", "list", "patch", "update"), own_namespace=True),
        Grant(ControlPlane.KIND, ("create", *_WATCH)),
    ]
    accounts = []
    for descriptor in descriptors:
        grants.append(Grant(descriptor.kind.KIND, _WATCH))
        grants += [
            Grant(each.kind.KIND, _WATCH, each.own_namespace, each.names)
            for each in descriptor.reads
            if not each.uncached
        ]
        if per_controller and not descriptor.requires_special_handling:
            accounts.append(descriptor.name)
        else:
            grants += controller_grants(descriptor)
    if accounts:
        grants += [
            Grant(ServiceAccount.KIND, ("create", "get"), own_namespace=True),
            Grant(ServiceAccount.KIND, ("create",), True, tuple(accounts), "token"),
        ]
    return grants
