"""Pure: an object's edits and condition changes.

Each version of an object inherits what was seen of the one before. For the time before that, the object itself
tells each field manager's last write and each condition's last turn.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import msgspec

from dashboard.model.objects.field_managers import field_paths
from dashboard.model.objects.kinds import Document
from dashboard.model.values import Shown
from reconcilers.kube.objects import Condition, ManagedFieldsEntry
from reconcilers.runtime.process import clock
from reconcilers.runtime.process.masking import mask_text
from reconcilers.runtime.sdk.descriptor import Switch

_WRITES = ("Created", "Edit")
_MAX_ACTS = 10
_MAX_TURNS = 20
_MAX_FIELDS = 8
_MAX_TEXT = 300


class Moment(Shown, frozen=True):
    """`subject` is an edit's field manager, a condition's type, an Event's source, or what was paused."""

    time: str
    what: Literal["Created", "Edit", "Paused", "Resumed", "Deleted", "Condition", "Event"]
    subject: str
    # A condition's status, or an Event's type.
    status: str = ""
    reason: str = ""
    message: str = ""
    # The spec's fields that an edit changed. Empty if the edit was not seen, but inferred from `managedFields`.
    fields: tuple[str, ...] = ()


class Log(NamedTuple):
    """What was seen of an object, oldest first. Nothing after `complete_since` is missing."""

    complete_since: str
    acts: tuple[Moment, ...] = ()
    turns: tuple[Moment, ...] = ()


class Version(NamedTuple):
    document: Document
    conditions: Sequence[Condition]
    log: Log


def begin(document: Document, conditions: Sequence[Condition]) -> Log:
    """For the first version that is seen."""
    untouched = document.metadata.generation <= 1 and not conditions
    return Log(document.metadata.creation_timestamp if untouched else clock.timestamp())


def record(
    before: Version, new: Document, conditions: Sequence[Condition], switches: Sequence[Switch]
) -> Log:
    """The log of the next version: all that is known of `before`, and that the next would no longer tell."""
    old, now = before.document, clock.timestamp()
    acts, turns = [*before.log.acts], [*before.log.turns]
    if new.metadata.generation > 1 and not any(each.what in _WRITES for each in acts):
        # A manager's time moves with each write, also of a label, so fix the earlier ones now.
        acts += _inferred_edits(old)
    if old.spec != new.spec:
        acts.append(_edit(old, new, now))
    was_paused, is_paused = paused(old, switches), paused(new, switches)
    acts += (Moment(now, "Paused", each) for each in is_paused if each not in was_paused)
    acts += (Moment(now, "Resumed", each) for each in was_paused if each not in is_paused)
    by_type = {each.type: each for each in conditions}
    for was in before.conditions:
        if (then := by_type.get(was.type)) and (was.status, was.reason) != (then.status, then.reason):
            if not any(each.subject == was.type for each in turns):
                turns.append(_turn(was, was.last_transition_time))
            turns.append(_turn(then, then.last_transition_time if was.status != then.status else now))
    # Each has its own bound, so that a condition that flaps cannot push the edits out.
    kept = [each[-most:] for each, most in ((acts, _MAX_ACTS), (turns, _MAX_TURNS))]
    cut = (each[0].time for each, whole in zip(kept, (acts, turns), strict=True) if len(each) < len(whole))
    # After a break in the watch, one version can hold several edits.
    gap = [now] if new.metadata.generation > old.metadata.generation + 1 else []
    return Log(max([before.log.complete_since, *cut, *gap]), *map(tuple, kept))


def paused(document: Document, switches: Sequence[Switch]) -> list[str]:
    annotations = document.metadata.annotations
    return [each.part for each in switches if annotations.get(each.annotation) == each.value]


def began(log: Log, condition: Condition) -> tuple[str, bool]:
    """When the condition took its reason, and whether that was seen. Its own time moves only with its status."""
    last = next((each for each in reversed(log.turns) if each.subject == condition.type), None)
    time = max(last.time if last else "", condition.last_transition_time)
    return time, last is not None or time >= log.complete_since


def edits(version: Version) -> list[Moment]:
    """The creation and the edits of the spec, oldest first."""
    return [each for each in version.log.acts if each.what in _WRITES] or _inferred_edits(version.document)


def moments(version: Version) -> list[Moment]:
    """All but the Events. What users did comes before what the conditions made of it."""
    deleted, log = version.document.metadata.deletion_timestamp, version.log
    seen = {each.subject for each in log.turns}
    return [
        *edits(version),
        *(each for each in log.acts if each.what not in _WRITES),
        *([Moment(deleted, "Deleted", "")] if deleted else []),
        *(_turn(each, each.last_transition_time) for each in version.conditions if each.type not in seen),
        *log.turns,
    ]


def _edit(old: Document, new: Document, now: str) -> Moment:
    fields = tuple(mask_text(path)[:_MAX_TEXT] for path in _differences(_spec(old), _spec(new), "spec"))
    before = {(each.manager, each.operation): each for each in _spec_writers(old)}

    def wrote(entry: ManagedFieldsEntry) -> bool:
        # Whoever only removes a field leaves no trace. The entry that shrinks is that of the field's earlier owner.
        was = before.get((entry.manager, entry.operation))
        return (
            was is None
            or was.time != entry.time
            or not {*field_paths(entry.fields_v1)} <= {*field_paths(was.fields_v1)}
        )

    writer = max(filter(wrote, _spec_writers(new)), key=lambda each: each.time, default=None)
    time, manager = (writer.time or now, writer.manager) if writer else (now, "")
    return Moment(time, "Edit", manager, fields=fields[:_MAX_FIELDS])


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
