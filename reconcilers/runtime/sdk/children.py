"""Tells whose child an object is, and whether the child is ready."""

from reconcilers.kube.objects import Object, Status
from reconcilers.runtime.sdk.conditions import READY
from reconcilers.runtime.sdk.outcomes import Stalled

# On each child, the owner that it was made for. Backup tools drop owner references, but keep annotations.
MADE_FOR = "pilothouse.dev/made-for"


def owner_name(owner: Object) -> str:
    return f"{owner.KIND.resource}/{owner.key}"


def is_far(child_namespace: str, owner: Object) -> bool:
    """Kubernetes lets an object in a namespace own only objects of that namespace."""
    return owner.metadata.namespace not in ("", child_namespace)


def owned_by(child: Object, owner: Object) -> bool:
    """Whether `Context.ensure` made `child` for `owner`, or for an earlier object of the same kind and name.

    A child that lost its owner reference, as in a restore, still counts unless it has another controller.
    """
    controller = next((each for each in child.metadata.owner_references if each.controller), None)
    if controller is None:
        return child.metadata.annotations.get(MADE_FOR) == owner_name(owner)
    if is_far(child.metadata.namespace, owner):
        # The reference is to a namesake in the child's own namespace.
        return controller.uid == owner.metadata.uid
    named = (controller.api_version.rpartition("/")[0], controller.kind, controller.name)
    return named == (owner.KIND.group, owner.KIND.name, owner.metadata.name)


def require_ready(child: Object, condition: str = READY) -> None:
    """Raises `Stalled` unless the child's `condition` is True for its current spec.

    The step then shows the child's own status, reason and message, and the next pass comes when the child changes.
    The child's type must declare a `status` that is a `Status`.
    """
    named, status = f"{child.KIND.name} {child.metadata.name}", getattr(child, "status", None)
    if not isinstance(status, Status):
        raise TypeError(f"the type of {named} needs the field `status: api.Status = api.Status()`")
    if child.deleting:
        raise Stalled("ChildDeleting", f"{named} is being deleted", "Unknown")
    found = status.condition(condition)
    observed = (found and found.observed_generation) or status.observed_generation
    if found is None or 0 < observed < child.metadata.generation:
        raise Stalled("ChildPending", f"{named} has not reported on its current spec yet", "Unknown")
    if found.status != "True":
        message = f"{named}: {found.message or f'{condition} is {found.status}'}"
        raise Stalled(
            found.reason or "ChildNotReady", message, "False" if found.status == "False" else "Unknown"
        )
