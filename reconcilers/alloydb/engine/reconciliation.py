"""One pass over an object whose resource is to exist: create it, adopt it, update it, or find nothing to do."""

import random

from msgspec.structs import replace

from reconcilers.alloydb.admin.diff import Desired, digest_of, mask_of, show
from reconcilers.alloydb.admin.fields import LABELS
from reconcilers.alloydb.admin.mapping import from_api
from reconcilers.alloydb.admin.order import activity
from reconcilers.alloydb.annotations import interval_of, is_paused, may_recreate
from reconcilers.alloydb.engine import operations
from reconcilers.alloydb.engine.assessment import (
    MAX_TRIES,
    Assessment,
    assess,
    check_access,
    lost_message,
    next_mutation,
    resolve,
)
from reconcilers.alloydb.engine.memory import after, recall
from reconcilers.alloydb.engine.session import Session
from reconcilers.alloydb.records import (
    MEMORY,
    OPERATION,
    Memory,
    Operation,
    encode,
    is_from_config_connector,
    is_lost,
    is_replaced,
    memory_of,
    operation_of,
    pinned_name,
)
from reconcilers.alloydb.types import Resource
from reconcilers.api import Comparison, Context, Stalled, Waiting

# A condition's message is cut at its end, where the command stands.
_MAX_HINDRANCE = 500


async def reconcile(ctx: Context, obj: Resource) -> None:
    interval = interval_of(obj)
    ctx.requeue_after(next_check(obj))
    session = await Session.open(ctx, obj)
    try:
        await _reconcile(session, interval)
    except (Stalled, Waiting) as hindrance:
        hides_loss = hindrance.reason.startswith("Dependency") or hindrance.reason == "UpdateFailed"
        if not (hides_loss and is_lost(session.obj)) or may_recreate(session.obj):
            raise
        if isinstance(hindrance, Waiting):
            ctx.requeue_after(hindrance.after)
        why = f"It cannot be restored yet: {str(hindrance)[:_MAX_HINDRANCE]}"
        raise await _data_lost(session, f"{lost_message(pinned_name(session.obj))}. {why}") from None
    ctx.mark("Ready", "True", "UpToDate", "The resource is up to date")


async def _data_lost(session: Session, message: str) -> Stalled:
    return Stalled(
        "DataLost", f"{message}. {await session.adapter.recovery_advice(session.client, session.obj)}"
    )


async def _reconcile(session: Session, interval: float) -> None:
    with operations.reported(session):
        state, operation = await _follow_operation(session)
        if operation and state == "running":
            session.ctx.requeue_after(operations.poll_delay(operation.started))
        desired = await resolve(session.adapter, session.resolver, session.obj)
        if interval or operation or not await _left_alone(session, desired):
            async with session.turn(desired.name):
                await _converge(session, desired, state, operation)
    await session.adapter.check_outputs(session.resolver, session.obj, desired.password)


def next_check(obj: Resource) -> float:
    return (interval_of(obj) or 600) * random.uniform(0.5, 1.5)


async def _follow_operation(session: Session) -> tuple[str, Operation | None]:
    """Learns how the stored operation stands, and remembers what a finished one did. It follows no reference."""
    operation = operation_of(session.obj)
    if operation is None:
        return "", None
    session.resolver.check_project(session.obj, operation.target)
    state = await operations.poll(session, operation)
    operation = operation_of(session.obj) or operation
    if operation.may_have_created and state != "running":
        async with session.turn(operation.target):
            actual = await session.adapter.find(session.client, operation.target)
            if actual and actual.get("state") == "CREATING":
                return "running", operation
            if actual:
                # The status takes over as the record of what to delete before the annotation goes.
                await check_access(
                    session.adapter, session.resolver, session.client, session.obj, operation.target, actual
                )
                await session.pin(operation.target, actual)
                state = "done"
    if state == "lost" and operation.creates:
        await operations.store(session, None)
    elif state in ("done", "lost"):
        memory = memory_of(session.obj) or Memory(operation.owner, operation.target)
        memory = after(memory, operation, succeeded=state == "done")
        await session.ctx.annotate({MEMORY: encode(memory), OPERATION: None})
    return state, operation


async def _left_alone(session: Session, desired: Desired) -> bool:
    """With drift repair off, only an edit reaches the cloud. Labels and Secrets do not raise the generation."""
    obj = session.obj
    current = obj.status.is_true("Ready") and obj.status.observed_generation == obj.metadata.generation
    if not current or not pinned_name(obj) or session.ctx.requested or is_paused(obj):
        return False
    labels = desired.values.get(LABELS, {})
    memory = recall(obj, desired, {"labels": labels})
    if memory_of(obj) is None:
        if not is_from_config_connector(obj):
            return False
        memory = replace(memory, labels=digest_of(labels))
    edited = any((memory.sent.get(path) or "") != value for path, value in desired.unreadable.items())
    if edited or memory.labels != digest_of(labels):
        return False
    await session.ctx.annotate({MEMORY: encode(memory)})
    return True


async def _converge(session: Session, desired: Desired, state: str, operation: Operation | None) -> None:
    ctx, adapter = session.ctx, session.adapter
    found = await assess(adapter, session.resolver, session.client, session.obj, desired)
    in_flight = operation if state == "running" else None
    rows = [
        Comparison(adapter.path_of(session.obj, row.field), show(row.desired), show(row.actual), row.differs)
        for row in found.rows
    ]
    ctx.compare(rows, in_flight.name if in_flight else "")
    await _observe(session, found, creating=bool(in_flight and in_flight.creates))
    if in_flight:
        raise operations.running(session, in_flight)
    if found.loss:
        raise await _data_lost(session, found.loss)
    if found.conflicts:
        raise Stalled("UpdateFailed", "; ".join(map(str, found.conflicts)))
    if operation and operation.target != desired.name and operations.may_still_land(operation):
        raise operations.running(session, operation)

    mutation = await next_mutation(adapter, session.resolver, session.obj, found)
    if mutation is None:
        await _settle(session, found)
        return
    if is_paused(session.obj):
        changed = ", ".join(row.field for row in rows if row.differs)
        pending = f"the creation of {desired.name}" if mutation.creates else f"an update of {changed}"
        raise Stalled("Paused", f"actuation-mode is Paused, which holds back {pending}")
    await operations.begin(session, mutation, desired.digest, found.sends(mutation))


async def _settle(session: Session, found: Assessment) -> None:
    """No call is left to make, but the resource may still not be serving."""
    actual = found.actual or {}
    if doing := activity(actual):
        raise operations.waiting(session, "Updating", f"the resource is {doing}")
    await operations.store(session, None)
    if (state := actual.get("state")) != "READY":
        reason = "Updating" if state == "MAINTENANCE" else "UpdateFailed"
        message = f"the resource matches the spec, but its state is {state}"
        if found.memory.failure:
            advice = "To try again, delete this object and apply it again"
            message = (
                f"the create failed: {found.memory.failure}. It left a resource that is {state}. {advice}"
            )
        raise operations.waiting(session, reason, message)
    if found.given_up:
        fields = ", ".join(f"{row.field.path} (it is {show(row.actual)})" for row in found.given_up)
        message = (
            f"AlloyDB accepted the update {MAX_TRIES} times, but still reports another value for {fields}"
        )
        raise Stalled("UpdateFailed", f"{message}; it is not sent again until the spec changes")
    if awaited := session.adapter.awaits(found.desired, actual):
        raise operations.waiting(session, "DependencyNotReady", awaited)


async def _observe(session: Session, found: Assessment, creating: bool) -> None:
    """Records what the assessment saw, in the status and in the memory."""
    obj, name, actual = session.obj, found.desired.name, found.actual
    pinned = pinned_name(obj)
    if found.loss or (actual is None and pinned and session.adapter.holds_data):
        # The status keeps the old uid, by which the lost cluster's backups are still known to be this tenant's.
        await session.ctx.annotate({MEMORY: encode(replace(found.memory, lost=True))})
    elif actual is None or creating:
        # A create that fails leaves nothing, and then the spec must still be free to change.
        session.set_status(pinned, actual or {})
    elif pinned or not found.conflicts:
        # With a conflict it is more likely a clash of names, and deleting this object must not delete the resource.
        if is_replaced(obj, actual.get("uid", "")):
            session.ctx.event("Replaced", f"{name} was deleted and made again outside Pilothouse")
        await session.ctx.annotate({MEMORY: encode(_updated_memory(session, found))})
        await session.pin(name, actual)


def _updated_memory(session: Session, found: Assessment) -> Memory:
    memory, actual, differing = found.memory, found.actual or {}, mask_of(found.rows)
    fixed = from_api((field for field in session.adapter.fields if not field.mask), actual)
    tries = {path: count for path, count in memory.tries.items() if path in differing}
    return replace(
        memory,
        fixed={field.path: value for field, value in fixed.items()},
        labels=memory.labels if LABELS.mask in differing else digest_of(found.desired.values.get(LABELS, {})),
        tries=tries,
        tried=memory.tried if tries else "",
        failure="" if actual.get("state") == "READY" else memory.failure,
        lost=False,
    )
