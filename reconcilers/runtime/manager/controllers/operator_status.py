"""operator-status-controller: rolls all conditions up into three, and clears away the stranded ones."""

import contextlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, cast

from msgspec import Meta

from reconcilers.kube.errors import Conflict
from reconcilers.kube.objects import ConditionStatus, Value
from reconcilers.runtime.manager.controllers import stranded
from reconcilers.runtime.manager.controllers.rollup import TYPES, roll_up
from reconcilers.runtime.manager.environment import ManagerEnvironment
from reconcilers.runtime.process import clock
from reconcilers.runtime.sdk.context import Context
from reconcilers.runtime.sdk.control_plane import CONTROL_PLANE_KEY, ControlPlane, Section
from reconcilers.runtime.sdk.descriptor import Descriptor, Write
from reconcilers.runtime.sdk.environment import Environment


class Inertia(Value, frozen=True):
    degraded_seconds: Annotated[
        int, Meta(ge=0, description="How long a fault lasts before Degraded is True.")
    ] = 120
    unavailable_seconds: Annotated[
        int, Meta(ge=0, description="How long one lasts before Available is False.")
    ] = 30


INERTIA = Section("inertia", Inertia, "Keeps a blip from paging anybody. 0 turns it off.")


# A report starts a pass by itself. This is for a controller that catches up and has nothing new to report.
_REPORTING_POLL_SECONDS = 1


@asynccontextmanager
async def manager(env: Environment) -> AsyncIterator[ManagerEnvironment]:
    assert isinstance(env, ManagerEnvironment)
    yield env


async def reconcile(ctx: Context, control_plane: ControlPlane) -> None:
    # Read through the context, so that a change of status starts a pass too.
    control_plane = await ctx.get(ControlPlane, CONTROL_PLANE_KEY.name) or control_plane
    _roll_up(ctx, control_plane)
    with contextlib.suppress(Conflict):  # the change that won starts the next pass
        await _clean_up(ctx.use(manager), control_plane)


def _roll_up(ctx: Context, control_plane: ControlPlane) -> None:
    if (state := control_plane.management_state) != "Managed":
        for type in TYPES:
            ctx.mark(type, "Unknown", state, f"spec.managementState is {state}")
        return
    inertia = INERTIA.read(control_plane)[0] or Inertia()
    status = control_plane.status
    seconds = {
        "Degraded": inertia.degraded_seconds,
        # Only from True, so that a start never looks available early.
        "Available": inertia.unavailable_seconds if status.is_true("Available") else 0,
        "Progressing": 0,
    }
    silent = any(each.overdue for name, each in ctx.use(manager).reporting.items() if name != ctx.name)
    if silent:
        ctx.requeue_after(_REPORTING_POLL_SECONDS)
    for type in TYPES:
        # After a restart, what was known stands while the controllers catch up.
        known = (stored := status.condition(type)) is not None and stored.status != "Unknown"
        result, due = roll_up(type, status.conditions, seconds[type], clock.now(), known or not silent)
        ctx.mark(type, cast(ConditionStatus, result.status), result.reason, result.message)
        if due is not None:
            ctx.requeue_after(due)


async def _clean_up(env: ManagerEnvironment, live: ControlPlane) -> None:
    def cached(written: ControlPlane) -> ControlPlane:
        env.cache.observe(written)
        return written

    client, selection = env.client, env.selection
    known = {each.field_manager for each in selection.registry.descriptors}
    for name in stranded.managers_to_release(live, selection.enabled):
        if selection.registry.broken and name not in known:
            continue  # it may be a controller of the broken plug-in, which was not removed
        live = cached(
            await client.derive(field_manager=name).apply(
                ControlPlane, CONTROL_PLANE_KEY, {}, subresource="status"
            )
        )
    if patch := stranded.takeover_patch(live, selection.enabled):
        live = cached(await client.patch(ControlPlane, CONTROL_PLANE_KEY, patch))
    silent = [each for each in selection.registry.descriptors if env.reporting[each.name].silent]
    if patch := stranded.removal_patch(live, silent):
        cached(await client.patch(ControlPlane, CONTROL_PLANE_KEY, patch, subresource="status"))


OPERATOR_STATUS = Descriptor(
    name="operator-status-controller",
    summary="Rolls all conditions up into Available, Progressing and Degraded, and removes stranded ones.",
    kind=ControlPlane,
    reconcile=reconcile,
    conditions=TYPES,
    always_managed=True,
    sections=(INERTIA,),
    writes=(Write(ControlPlane, ("patch",), names=(CONTROL_PLANE_KEY.name,)),),
    shared=(manager,),
    workers=1,
)
