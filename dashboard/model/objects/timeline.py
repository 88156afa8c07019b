"""Pure: an object's edits and condition changes.

Each version of an object inherits what was seen of the one before. For the time before that, the object itself
tells each field manager's last write and each condition's last turn.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import msgspec

from dashboard.model.objects.kinds import Document
from dashboard.model.values import Shown
from reconcilers.kube.objects import Condition, ManagedFieldsEntry
from reconcilers.runtime.process import clock
from reconcilers.runtime.process.masking import mask_text

MAX_CHANGES = 30
_MAX_EDITS = 10
_MAX_FIELDS = 8
_MAX_TEXT = 300


class Moment(Shown, frozen=True):
    """`subject` is the field manager of an edit, the type of a condition, or the source of an Event."""

    time: str
    what: Literal["Created", "Edit", "Condition", "Event"]
    subject: str
    # A condition's status, or an Event's type.
    status: str = ""
    reason: str = ""
    message: str = ""
    # The spec's fields that an edit changed. Empty if the edit was not seen, but inferred from `managedFields`.
    fields: tuple[str, ...] = ()


class Version(NamedTuple):
    document: Document
    conditions: Sequence[Condition]
    # What was recorded up to this version, oldest first.
    recorded: tuple[Moment, ...] = ()


def record(before: Version, after: Version) -> tuple[Moment, ...]:
    """What to keep for `after`: all that is known of `before` and that `after` would no longer tell."""
    kept = list(before.recorded)
    old, new = before.document, after.document
    if not any(each.what != "Condition" for each in kept) and new.metadata.generation > 1:
        # A manager's time moves with each write, also of a label, so fix the earlier ones now.
        kept += _inferred_edits(old)
    if old.spec != new.spec:
        writer = max(
            _spec_writers(new), key=lambda each: (each not in _spec_writers(old), each.time), default=None
        )
        fields = tuple(mask_text(path)[:_MAX_TEXT] for path in _differences(_spec(old), _spec(new), "spec"))
        # Whoever only removes a field leaves no trace in `managedFields`.
        known = writer is not None and writer not in _spec_writers(old)
        time, manager = (writer.time, writer.manager) if writer and known else (clock.timestamp(), "")
        kept.append(Moment(time, "Edit", manager, fields=fields[:_MAX_FIELDS]))
    now = {each.type: each for each in after.conditions}
    for was in before.conditions:
        if (then := now.get(was.type)) and (was.status, was.reason) != (then.status, then.reason):
            if not any(each.what == "Condition" and each.subject == was.type for each in kept):
                kept.append(_turn(was, was.last_transition_time))
            kept.append(
                _turn(then, then.last_transition_time if was.status != then.status else clock.timestamp())
            )
    # A condition that flaps must not push the edits out.
    edits = [each for each in kept if each.what != "Condition"][-_MAX_EDITS:]
    turns = [each for each in kept if each.what == "Condition"][len(edits) - MAX_CHANGES :]
    return (*edits, *turns)


def edits(version: Version) -> list[Moment]:
    """The creation and the edits of the spec, oldest first."""
    return [each for each in version.recorded if each.what != "Condition"] or _inferred_edits(
        version.document
    )


def turns(version: Version) -> list[Moment]:
    recorded = [each for each in version.recorded if each.what == "Condition"]
    seen = {each.subject for each in recorded}
    unchanged = (each for each in version.conditions if each.type not in seen)
    return [*(_turn(each, each.last_transition_time) for each in unchanged), *recorded]


def _turn(condition: Condition, time: str) -> Moment:
    message = condition.message[:_MAX_TEXT]
    return Moment(time, "Condition", condition.type[:_MAX_TEXT], condition.status, condition.reason, message)


def _inferred_edits(document: Document) -> list[Moment]:
    created, writers = document.metadata.creation_timestamp, _spec_writers(document)
    if document.metadata.generation <= 1:
        return [Moment(created, "Created", writers[0].manager if writers else "")]
    later = sorted((each for each in writers if each.time), key=lambda each: each.time)
    return [Moment(created, "Created", ""), *(Moment(each.time, "Edit", each.manager) for each in later)]


def _spec_writers(document: Document) -> list[ManagedFieldsEntry]:
    entries = msgspec.json.decode(document.metadata.managed_fields, type=list[ManagedFieldsEntry] | None)
    return [each for each in entries or () if "f:spec" in each.fields_v1]


def _spec(document: Document) -> Any:
    try:
        return msgspec.json.decode(document.spec)
    except (RecursionError, msgspec.DecodeError):
        return None


def _differences(old: Any, new: Any, path: str) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict) and path.count(".") < 6:
        for name in {**old, **new}:
            yield from _differences(old.get(name), new.get(name), f"{path}.{name}")
    elif old != new:
        yield path
