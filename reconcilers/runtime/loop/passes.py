"""One pass, in the order that makes it safe: claim, finalizer, the controller's function, then status."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import replace

from reconcilers.kube.objects import Condition, Status, status_of
from reconcilers.runtime.loop import far_children
from reconcilers.runtime.loop.containment import contained
from reconcilers.runtime.loop.context import PassContext
from reconcilers.runtime.loop.state import PassState
from reconcilers.runtime.process import clock
from reconcilers.runtime.sdk.admission import Review
from reconcilers.runtime.sdk.conditions import AS_EXPECTED, NOT_CHECKED, READY, good_status, merge, roll_up
from reconcilers.runtime.sdk.context import Context
from reconcilers.runtime.sdk.descriptor import Claim
from reconcilers.runtime.sdk.outcomes import Failed, Stalled, Waiting

R = TypeVar("R")


async def object_pass(state: PassState) -> None:
    """Errors of the controller's own functions end up in `state.errors`. Those of our writes are raised."""
    claim = await _call(state, state.descriptor.claim) if state.descriptor.claim else Claim.MANAGE
    if claim is None:
        # It is not known to be ours, so it is not ours to write to.
        return
    if claim is Claim.IGNORE:
        if state.marks:
            await _write_status(state)
    elif claim is Claim.RELEASE or state.object.deleting:
        await _let_go(state)
    else:
        await _call(state, lambda ctx, _: _manage(state, ctx))
        for type in state.descriptor.conditions:
            if type != READY and type not in state.marks:
                state.mark(type, "Unknown", NOT_CHECKED, "An earlier step must pass first")
        await _write_status(state)


async def vanished_pass(state: PassState) -> None:
    """Cleans up after an object that is gone although it held our finalizer, or that no longer has the labels."""
    # A standby may have noted it long ago, and a restore of etcd brings an object back with its uid.
    current = await PassContext(state).fetch(state.descriptor.kind, state.object.metadata.name)
    if current is not None and current.metadata.uid == state.object.metadata.uid:
        if state.descriptor.labels:
            state.object, state.status = current, status_of(current)
            await _let_go(state)
        return
    if not state.descriptor.finalize_vanished:
        return
    claim = await _call(state, state.descriptor.claim) if state.descriptor.claim else Claim.MANAGE
    if state.descriptor.finalize and claim in (Claim.MANAGE, Claim.RELEASE):
        await _call(state, state.descriptor.finalize)


async def operator_pass(state: PassState, removed: bool) -> list[Condition] | None:
    """The conditions to hold on the ControlPlane, `<Name>Degraded` aside. None gives them all up."""
    claim = await _call(state, state.descriptor.claim) if state.descriptor.claim else Claim.MANAGE
    if claim is Claim.IGNORE and not removed:
        return None
    if claim is Claim.RELEASE or removed:
        state.errors.clear()
        if state.descriptor.finalize:
            await _call(state, state.descriptor.finalize)
        if not state.errors:
            return None
    elif claim is not None:
        await _call(state, state.descriptor.reconcile)
    # A pass that failed before it marked anything has learnt nothing, so the last word stands.
    last = status_of(state.object) if state.errors and not state.marks else Status()
    return [
        state.marks.get(type) or last.condition(type) or Condition(type, good_status(type), AS_EXPECTED)
        for type in state.descriptor.conditions
    ]


async def _call(state: PassState, function: Callable[[Context, Any], Awaitable[R]]) -> R | None:
    outside_a_step = None if state.descriptor.is_operator else READY
    deadline = asyncio.timeout(state.descriptor.deadline_seconds)
    try:
        async with deadline:
            return await contained(partial(function, PassContext(state), state.object), state.descriptor.name)
    except Exception as error:
        late = Failed(
            "DeadlineExceeded", f"the pass took over {state.descriptor.deadline_seconds:g} s", "Unknown"
        )
        state.fail(late if deadline.expired() else error, outside_a_step)
        return None


async def _manage(state: PassState, ctx: Context) -> None:
    admission, faults = state.descriptor.admission, list(state.object.faults)
    if admission is not None and not faults:
        async with state.wiring.env.time_share.turn(state.key.namespace):
            faults = list(admission.validate(Review(state.object, None, ctx.settings)))
    if faults:
        raise Stalled(admission.reason if admission else "InvalidSpec", "; ".join(map(str, faults)))
    finalizers = state.object.metadata.finalizers
    if state.descriptor.finalizer and state.descriptor.finalizer not in finalizers:
        await state.patch_metadata({"finalizers": [*finalizers, state.descriptor.finalizer]})
    await state.descriptor.reconcile(ctx, state.object)


async def _let_go(state: PassState) -> None:
    descriptor, held = state.descriptor, set(state.object.metadata.finalizers)
    ours = descriptor.finalizers if descriptor.finalize else {descriptor.children_finalizer}
    if ours.isdisjoint(held):
        return
    if descriptor.finalize and held & ours - {descriptor.children_finalizer}:
        await _call(state, descriptor.finalize)
    if descriptor.children_finalizer in held and not state.errors:
        await _call(state, lambda *_: far_children.delete_all(state))
    if state.errors:
        await _write_status(state)
        return
    if descriptor.has_status and not state.object.deleting:
        # The object lives on, so it must not be left with our word that it is Ready.
        await (_write_status(state) if state.marks else state.apply_status(None))
    # A guarded patch, since an apply cannot remove a finalizer that another manager added.
    await state.patch_metadata(
        {"finalizers": [each for each in state.object.metadata.finalizers if each not in ours]}
    )


async def _write_status(state: PassState) -> None:
    obj, marks = state.object, dict(state.marks)
    if not state.descriptor.has_status:
        # An Event is then the only place for what went wrong.
        for each in (each for each in marks.values() if each.status == "False"):
            state.wiring.events.record(obj, each.reason, each.message)
        return
    stored = status_of(obj)
    if READY not in marks:
        marks[READY] = roll_up(marks[type] for type in state.descriptor.conditions if type in marks)
    allowed = obj.KIND.condition_fields
    for type in state.descriptor.advisory_conditions:
        if type in marks and "severity" in allowed:
            marks[type] = replace(marks[type], severity="Warning")
    if "observedGeneration" in allowed:
        marks = {
            type: replace(each, observed_generation=obj.metadata.generation) for type, each in marks.items()
        }

    conditions = merge(stored.conditions, marks, clock.timestamp())
    status = replace(state.status, conditions=conditions, observed_generation=obj.metadata.generation)
    if status == stored:
        return
    await state.apply_status(status)
    ready = marks[READY]
    news = status.condition(READY) != stored.condition(READY)
    only_waiting = state.errors and all(isinstance(each, Waiting) for each in state.errors)
    if news and ready.status == "False" and not only_waiting:
        since = (status.condition(READY) or ready).last_transition_time
        state.wiring.events.record(state.object, ready.reason, ready.message, since=since)
