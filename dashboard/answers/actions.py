"""Reconcile now, pause and resume. Each is an annotation and an Event, both written with the user's own token."""

import enum
from typing import Annotated

from msgspec import Meta

from dashboard.answers.resource import ObjectPath
from dashboard.answers.resources import locate
from dashboard.model.access import Viewer
from dashboard.model.objects.kinds import Document, ShownKind
from dashboard.model.values import Ref, Refusal, Shown
from reconcilers.kube.client import BearerToken, Client
from reconcilers.kube.errors import ApiError
from reconcilers.runtime.process import clock
from reconcilers.runtime.sdk.control_plane import ControlPlane
from reconcilers.runtime.sdk.descriptor import PAUSED, RECONCILE_NOW
from reconcilers.runtime.sdk.events import leave_event

_COMPONENT = "pilothouse-dashboard"


class Action(enum.StrEnum):
    RECONCILE = "reconcile"
    PAUSE = "pause"
    RESUME = "resume"


_EVENTS = {
    Action.RECONCILE: ("ReconcileRequested", "{} asked for a reconcile"),
    Action.PAUSE: ("Paused", "{} paused {}"),
    Action.RESUME: ("Resumed", "{} resumed {}"),
}


class ActionPath(ObjectPath, frozen=True):
    action: Action
    part: Annotated[
        str, Meta(max_length=63, description="Pause or resume only this part, such as `delivery`.")
    ] = ""


class ActionResult(Shown, frozen=True):
    """`eventRecorded` is false if the action was taken, but you could not create its Event."""

    resource: Ref
    action: Action
    event_recorded: bool


async def act(viewer: Viewer, path: ActionPath) -> ActionResult:
    """Reconcile an object now, or pause or resume it. You need `patch` on the object."""
    kind, ref = locate(viewer, path.kind, path.namespace, path.name)
    if path.action is Action.PAUSE and kind.kind == ControlPlane.KIND:
        raise Refusal(
            400, "the ControlPlane is not paused this way; set its spec.managementState to Unmanaged"
        )
    patch = {"metadata": {"annotations": _annotations(kind, path.action, path.part)}}
    entry = await viewer.readable(ref) if path.part else None
    if entry and entry.unattended:
        raise Refusal(
            409, f"its reconciling is paused, so its {path.part} would not change; resume that first"
        )
    try:
        written = await _client(viewer).patch(kind.document, ref.key, patch)
    except ApiError as error:
        status = (
            400 if error.status in (400, 422) else error.status if error.status in (401, 403, 404) else 503
        )
        raise Refusal(status, str(error)) from None
    reason, message = _EVENTS[path.action]
    try:
        await record_event(
            viewer,
            written,
            reason,
            message.format(viewer.user.username, f"its {path.part}" if path.part else "it"),
        )
    except ApiError:
        return ActionResult(ref, path.action, False)
    return ActionResult(ref, path.action, True)


def _client(viewer: Viewer) -> Client:
    return viewer.model.client.derive(field_manager=_COMPONENT, credentials=BearerToken(viewer.token))


def _annotations(kind: ShownKind, action: Action, part: str) -> dict[str, str | None]:
    if part:
        switch = next((each for each in kind.parts if each.part == part), None)
        if switch is None or action is Action.RECONCILE:
            parts = ", ".join(each.part for each in kind.parts) or "none"
            raise Refusal(
                400, f"part: it goes with pause and resume, and those of a {kind.label} are: {parts}"
            )
        return {switch.annotation: switch.value if action is Action.PAUSE else None}
    name, value = kind.pause
    if action is Action.RECONCILE:
        return {RECONCILE_NOW: clock.micro_timestamp()}
    return {name: value} if action is Action.PAUSE else {name: None, PAUSED: None}


async def record_event(viewer: Viewer, obj: Document, reason: str, message: str) -> None:
    """Leaves an Event on the object, with the user's own token. Raises ApiError."""
    await leave_event(_client(viewer), obj, reason, message, _COMPONENT)
