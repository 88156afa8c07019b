"""A root cause as a value, and the words and the next step for each kind of cause. `causes.py` finds them."""

import re
from collections.abc import Sequence
from typing import Any

import structlog

from dashboard.model.diagnosis.obstacles import Obstacle, Termination
from dashboard.model.objects import timeline
from dashboard.model.objects.entries import Entry
from dashboard.model.values import Health, Ref, Shown
from reconcilers.kube.objects import Condition
from reconcilers.runtime.process.masking import mask_text
from reconcilers.runtime.sdk.descriptor import Descriptor, Fault

log = structlog.get_logger()

_MAX_NAMED = 10
CONTROLLER = "Controller"

# The command that grants, at the end of a refusal. Other messages may end in a tenant's own text.
_GRANT = re.compile(
    r"(kubectl patch controlplane cluster --type=json -p '[^'\n]*'|echo '[^'\n]*' \| kubectl create -f -)$"
)
_REFUSALS = ("NotGranted", "NotAllowed")


class Hop(Shown, frozen=True):
    """An object on the way to a cause, and the condition that points onwards."""

    resource: Ref
    condition: str
    reason: str
    message: str


class Edit(Shown, frozen=True):
    """The last change to a spec before a fault began. `fields` is empty where they are not known."""

    resource: Ref
    created: bool
    manager: str
    time: str
    fields: tuple[str, ...]


class Cause(Shown, frozen=True):
    """`subject` is what is wrong: an object, or with the kind `Controller`, a controller."""

    subject: Ref
    reason: str
    message: str
    next_step: str
    # The controller or field manager that reported it or has to act.
    owner: str
    since: str
    path: tuple[Hop, ...] = ()
    # Whether `subject` is an object that exists and that you may see.
    subject_seen: bool = False
    last_edit: Edit | None = None
    # False if the reason may have come later than `since`, which is then when the condition last turned.
    since_exact: bool = True


def last_edit(entry: Entry, since: str, exact: bool) -> Edit | None:
    edits = timeline.edits(entry.version)
    earlier = [each for each in edits if since and each.time[:19] <= since[:19]]
    # If the start is not known, a later edit may lie on either side of it.
    if not earlier or (not exact and earlier != edits):
        return None
    edit = earlier[-1]
    return Edit(entry.ref, edit.what == "Created", edit.subject, edit.time, edit.fields)


def reporter_of(entry: Entry, condition: Condition) -> tuple[str, Descriptor[Any] | None]:
    """The field manager that owns the condition, and its controller if it is one of ours."""
    manager = next((each.manager for each in entry.owners if each.owns(condition.type)), "")
    controller = next((each for each in entry.kind.controllers if each.field_manager == manager), None)
    return manager, controller


def reported_cause(entry: Entry, condition: Condition, subject: Ref) -> Cause:
    manager, controller = reporter_of(entry, condition)
    advisers = [controller] if controller else entry.kind.controllers
    step = advice(entry, advisers, condition.reason, condition.message, subject)
    since, exact = entry.began(condition)
    if grant := _GRANT.search(condition.message):
        step = f"An administrator can allow it: {grant[0]}" if condition.reason.endswith(_REFUSALS) else step
    if entry.is_control_plane and manager in entry.kind.field_managers:
        subject = Ref(CONTROLLER, "", entry.kind.field_managers[manager])
        step = step or f"Mend what the message names. The page of {subject.name} lists all that fails."
    if not step and subject != entry.ref:
        step = f"Create or mend {subject}, or make the {entry.ref.kind} refer to another."
    elif not step and entry.health_of(condition) is Health.PROGRESSING:
        step = f"Wait. If it does not move, read its Events: {kubectl('describe', entry.ref)}"
    elif not step:
        step = f"Mend what the message names. Its spec and Events: {kubectl('describe', entry.ref)}"
    return Cause(
        subject,
        condition.reason or condition.type,
        condition.message or f"{condition.type} is {condition.status}.",
        fill_in(step, entry.ref, subject),
        entry.kind.field_managers.get(manager, manager),
        since,
        (hop(entry, condition),) if subject != entry.ref else (),
        subject == entry.ref,
        last_edit(entry, since, exact),
        exact,
    )


def advice(entry: Entry, advisers: Sequence[Descriptor[Any]], reason: str, message: str, subject: Ref) -> str:
    """The descriptors' next step, still with its placeholders. Empty if they have none."""
    for key in (f"{reason}/{subject.kind}", reason):
        for each in advisers:
            if isinstance(step := each.next_steps.get(key), str):
                return step
            try:
                if step and (made := step(Fault(entry.typed(each), message, subject.kind, *subject.key))):
                    return made
            except Exception:
                # An object that trips its controller's code is one that users will want to see.
                log.exception(
                    "a descriptor could not make a next step", controller=each.name, object=str(entry.ref)
                )
    return ""


def namespace_cause(entry: Entry, going: Termination, step: str, owner: str) -> Cause:
    """One cause for all that a deleted namespace still holds. Their own messages tell only of what stays."""
    subject = Ref("Namespace", "", entry.ref.namespace)
    message = (
        f"The namespace {subject.name} is being deleted, which cannot be undone. The objects that this holds up are "
        "held back, and what they stand for still runs. Nothing else in it is held: its Secrets and all other objects "
        "are deleted, with what they stood for."
    )
    if going.gone:
        more = f" and {len(going.gone) - _MAX_NAMED} more" if len(going.gone) > _MAX_NAMED else ""
        message += f" Gone so far: {', '.join(f'{each.kind} {each.name}' for each in going.gone[:_MAX_NAMED])}{more}."
    step = fill_in(step, entry.ref, subject)
    return Cause(
        subject, "NamespaceTerminating", message, step, owner, going.since, (hop(entry, entry.verdict),)
    )


def missing_cause(entry: Entry, subject: Ref) -> Cause:
    reason = f"{subject.kind}DoesNotExist"
    step = (
        advice(entry, entry.kind.controllers, reason, "", subject)
        or f"Create {subject} before you resume the {entry.ref.kind}."
    )
    message = f"{subject} does not exist. The paused object's own conditions do not show that."
    return Cause(subject, reason, message, fill_in(step, entry.ref, subject), "", "", (hop(entry, None),))


def fill_in(step: str, ref: Ref, subject: Ref) -> str:
    """Puts names into a descriptor's next step. A name from a spec can be any text, and must not reach a shell."""
    safe = subject.name if re.fullmatch(r"[a-z0-9][a-z0-9.-]*", subject.name) else "NAME"
    names = {"kind": ref.kind.lower(), "namespace": ref.namespace, "name": ref.name, "subject": safe}
    return re.sub(r"\{(kind|namespace|name|subject)\}", lambda match: names[match[1]], step)


def blocked_cause(entry: Entry, obstacle: Obstacle) -> Cause:
    subject = Ref(CONTROLLER, "", obstacle.controller) if obstacle.controller else entry.ref
    path = (hop(entry, entry.verdict),) if obstacle.controller else ()
    return Cause(
        subject,
        obstacle.reason,
        obstacle.message,
        obstacle.next_step,
        obstacle.owner,
        "",
        path,
        subject == entry.ref,
    )


def paused_cause(entry: Entry, annotation: str, owner: str) -> Cause:
    told = entry.verdict if entry.verdict and entry.verdict.reason == "Paused" else None
    effect = ", so its conditions are only the last that were written" if entry.unattended else ""
    message = told.message if told else f"The annotation {annotation} pauses it{effect}."
    if entry.unattended and (parts := [each.part for each in entry.kind.parts]):
        message += (
            f" That does not pause its {' or '.join(parts)}, and no change to that takes effect meanwhile."
        )
    then = (
        "Resuming it lets its deletion go ahead, with all that this removes"
        if entry.document.deleting
        else "Resume it"
    )
    step = f"{then}: {kubectl('annotate', entry.ref)} {annotation}-"
    return Cause(
        entry.ref,
        "Paused",
        message,
        step,
        owner,
        told.last_transition_time if told else "",
        subject_seen=True,
    )


def unreported_cause(entry: Entry) -> Cause:
    owner = entry.kind.controllers[0].name if entry.kind.controllers else ""
    message = (
        "No controller has reported on its latest spec."
        if entry.behind
        else "No controller has reported on it."
    )
    reason, step = (
        "NotReconciled",
        f"Wait a few seconds. If nothing changes, read its Events: {kubectl('describe', entry.ref)}",
    )
    if unclaimed := entry.not_claimed():
        (reason, message), owner = unclaimed, ""
        step = fill_in(
            advice(entry, entry.kind.controllers, reason, message, entry.ref) or step, entry.ref, entry.ref
        )
    since = "" if entry.behind else entry.metadata.creation_timestamp
    return Cause(entry.ref, reason, mask_text(message), step, owner, since, subject_seen=True)


def unserved_warnings(entry: Entry) -> list[str]:
    """A status that is another controller's stays as it is when that controller stops, and we cannot tell."""
    if entry.verdict is None or (unclaimed := entry.not_claimed()) is None:
        return []
    writer = reporter_of(entry, entry.verdict)[0] or "another controller"
    step = fill_in(advice(entry, entry.kind.controllers, *unclaimed, entry.ref), entry.ref, entry.ref)
    told = f"Pilothouse does not serve it. This is the status that {writer} last wrote, which may have stopped since."
    return [f"{told} If it has: {step}" if step else told]


def hop(entry: Entry, condition: Condition | None) -> Hop:
    if condition is None:
        return Hop(entry.ref, "", "", "")
    return Hop(entry.ref, condition.type, condition.reason, condition.message)


def kubectl(verb: str, ref: Ref) -> str:
    return f"kubectl {verb} {ref.kind.lower()} {ref.name}" + (f" -n {ref.namespace}" if ref.namespace else "")
