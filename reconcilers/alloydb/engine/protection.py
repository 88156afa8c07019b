"""Deletion protection. It reads from the API server, not from a cache, and whatever it cannot read holds the delete."""

from reconcilers.alloydb.admin.order import listed
from reconcilers.alloydb.annotations import DELETION_POLICY, DELETION_PROTECTION, is_abandoned, is_protected
from reconcilers.alloydb.engine import operations
from reconcilers.alloydb.engine.session import Session
from reconcilers.alloydb.holders import in_cluster
from reconcilers.alloydb.types import Resource
from reconcilers.api import Namespace, Object, Waiting

_KEEP = f"To keep the resource and drop only the object, annotate the object with {DELETION_POLICY}=abandon"


async def check_delete(session: Session, name: str, cluster: str) -> None:
    """Raises if the object, a related object or the Namespace of either protects the resource."""
    protector = await _protector(session, session.obj)
    for other in () if protector else await _related(session, cluster, session.adapter.protected_by):
        protector = protector or await _protector(session, other)
    if protector:
        raise _held(
            session, f"{name} is protected by {_named(protector)}. {_how_to_lift(protector)}. {_KEEP}"
        )


async def check_abandon(session: Session, name: str) -> None:
    """Keeps a protected cluster's object for as long as it is all that protects an instance or a user."""
    members = await _related(session, name, session.adapter.contains)
    if exposed := [
        each.metadata.name for each in members if not is_abandoned(each) and not is_protected(each)
    ]:
        message = f"this object protects {listed(exposed)}; annotate those with {DELETION_POLICY}=abandon too"
        raise _held(session, f"{message}. {_how_to_lift(session.obj)}")


async def _related(session: Session, name: str, shapes: tuple[type[Resource], ...]) -> list[Resource]:
    objects, namespace = session.resolver.objects, session.obj.metadata.namespace
    cached = [each for shape in shapes for each in await in_cluster(objects, shape, name, namespace)]
    current = [await session.ctx.fetch(type(each), each.key.name, each.key.namespace) for each in cached]
    return [each for each in current if each is not None]


async def _protector(session: Session, obj: Resource) -> Object | None:
    if is_protected(obj):
        return obj
    namespace = await session.ctx.fetch(Namespace, obj.metadata.namespace)
    if namespace is None:
        gone = f"Namespace {obj.metadata.namespace} is gone, so it is unknown whether it was protected"
        raise _held(session, f"{gone}. Create it again. {_KEEP}")
    return namespace if is_protected(namespace) else None


def _named(obj: Object) -> str:
    return f"{obj.KIND.name} {obj.key}"


def _how_to_lift(protector: Object) -> str:
    verb = "label" if DELETION_PROTECTION in protector.metadata.labels else "annotate"
    place = f" -n {protector.metadata.namespace}" if protector.metadata.namespace else ""
    command = f"kubectl {verb} {protector.KIND.name.lower()} {protector.metadata.name}{place} {DELETION_PROTECTION}-"
    return f"To lift the protection, run `{command}`"


def _held(session: Session, message: str) -> Waiting:
    session.ctx.event("DeletionProtected", message)
    return operations.waiting(session, "DeletionProtected", message)
