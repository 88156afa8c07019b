"""One pass over an object that is being deleted. Returning lets the finalizer go. No reference is resolved."""

from reconcilers.alloydb import names
from reconcilers.alloydb.admin.diff import digest_of
from reconcilers.alloydb.admin.order import Unreachable
from reconcilers.alloydb.annotations import deletion_errors, is_abandoned, is_paused, is_protected
from reconcilers.alloydb.engine import last_backup, operations, protection
from reconcilers.alloydb.engine.assessment import check_access
from reconcilers.alloydb.engine.memory import after
from reconcilers.alloydb.engine.session import Session
from reconcilers.alloydb.holders import described, other_holder
from reconcilers.alloydb.records import (
    MEMORY,
    Memory,
    encode,
    held_name,
    is_replaced,
    operation_of,
)
from reconcilers.alloydb.types import Resource
from reconcilers.api import NOT_GRANTED, Context, CustomResourceDefinition, Namespace, Stalled

# A held deletion is looked at again this often, since the CRD is not watched.
_HELD_SECONDS = 15


async def finalize(ctx: Context, obj: Resource) -> None:
    name = held_name(obj)
    if not name and not is_paused(obj):
        return
    crd = await ctx.fetch(CustomResourceDefinition, obj.KIND.resource)
    if crd is None or crd.deleting:
        ctx.event("Abandoned", f"the CRD is being deleted, so {name or 'the resource'} is left as it is")
        return
    ctx.requeue_after(_HELD_SECONDS)
    if is_paused(obj):
        raise Stalled("Paused", "actuation-mode is Paused, which holds back the deletion")
    if errors := list(deletion_errors(obj)):
        raise Stalled("DeleteFailed", f"the deletion is held: {'; '.join(map(str, errors))}")
    if is_abandoned(obj):
        if is_protected(obj):
            await protection.check_abandon(await Session.open(ctx, obj), name)
        ctx.event("Abandoned", f"deletion-policy is abandon, so {name} is left as it is", warning=False)
        return
    session = await Session.open(ctx, obj)
    session.resolver.check_project(obj, name)
    with operations.reported(session):
        deleted = await _await_operation(session)
        async with session.turn(name):
            try:
                await _delete(session, name, deleted)
            except Unreachable as unreachable:
                await _give_up_with_the_namespace(session, name, unreachable)


async def _await_operation(session: Session) -> bool:
    """Waits for the stored operation, and says whether it was a delete that succeeded."""
    operation = operation_of(session.obj)
    if operation is None:
        return False
    state = await operations.poll(session, operation)
    if state == "running":
        session.ctx.compare((), operation.name)
        raise operations.running(session, operation)
    return state == "done" and operation.verb == "delete"


async def _delete(session: Session, name: str, deleted: bool) -> None:
    ctx, obj, adapter = session.ctx, session.obj, session.adapter
    actual = await adapter.find(session.client, name)
    if actual is None:
        operation = operation_of(obj)
        if operation and operation.creates and operations.may_still_land(operation):
            raise operations.waiting(session, "Deleting", "waiting to see whether an unanswered create lands")
        ctx.event("Deleted", f"{name} is gone", warning=False)
        return
    uid = actual.get("uid", "")
    if (deleted and (not uid or uid != obj.status.uid)) or (adapter.holds_data and is_replaced(obj, uid)):
        ctx.event("Deleted", f"{name} was deleted; the new resource of that name is left as it is")
        return
    if holder := await other_holder(session.resolver, obj, name, uid):
        ctx.event("Abandoned", f"{name} is left as it is: {described(holder, obj)} manages it")
        return
    try:
        await check_access(adapter, session.resolver, session.client, obj, name, actual)
    except Stalled as refusal:
        if refusal.reason not in (NOT_GRANTED, "DependencyInvalid"):
            raise
        ctx.event("Abandoned", f"{name} is left as it is: it is not this namespace's")
        return
    # The delete takes the place of the stored create, which may be the only record of the name.
    await session.pin(name, actual)
    if (operation := operation_of(obj)) and operation.may_have_created:
        memory = after(Memory(operation.owner, name), operation, succeeded=True)
        await ctx.annotate({MEMORY: encode(memory)})
    going = await _is_namespace_going(session)
    if going and adapter.outlives_namespace:
        ctx.event("Abandoned", f"its namespace is being deleted, so {name} stays in the cloud", lasting=True)
        return
    cluster = adapter.cluster_of(name, actual)
    await protection.check_delete(session, name, cluster)
    mutation = adapter.deletion(obj, name, actual)
    if isinstance(mutation, str):
        ctx.event("Abandoned", mutation)
        return
    if causes := await adapter.ends_database(session.resolver, session.obj, actual, going):
        # The backup comes as late as it can, so that it lacks as little as it can.
        await operations.await_turn(session, mutation)
        await last_backup.ensure(session, cluster, causes)
    await operations.begin(session, mutation, digest_of(bool(mutation.options)), {})


async def _is_namespace_going(session: Session) -> bool:
    namespace = await session.ctx.fetch(Namespace, session.obj.metadata.namespace)
    return namespace is not None and namespace.deleting


async def _give_up_with_the_namespace(session: Session, name: str, unreachable: Unreachable) -> None:
    """A namespace that is being deleted can create nothing, so a wait for an instance would block it for good."""
    await protection.check_delete(session, name, names.cluster_of(name))
    if not await _is_namespace_going(session):
        raise Unreachable(f"{unreachable}, or for that cluster to be deleted")
    session.ctx.event(
        "Abandoned", f"{name} cannot be reached without an instance, so it stays in its cluster"
    )
