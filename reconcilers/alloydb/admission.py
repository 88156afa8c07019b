"""Admission for every kind: its adapter's checks, and the fields that lock once the resource exists.

A review cannot ask the cloud. It goes by the status and by what the controller last saw, and the
controller checks again against the resource itself.
"""

from collections.abc import Iterator
from typing import Any

from reconcilers.alloydb import names
from reconcilers.alloydb.adapters.adapter import Adapter
from reconcilers.alloydb.adapters.validation import IMMUTABLE, Errors
from reconcilers.alloydb.admin.fields import Field
from reconcilers.alloydb.annotations import OURS
from reconcilers.alloydb.records import MEMORY, OPERATION, memory_of, pinned_name
from reconcilers.alloydb.types import R, Ref, Resource
from reconcilers.api import Admission, Default, FieldError, Review


def admission_of(adapter: Adapter[R]) -> Admission[R]:
    return Admission(
        kind=adapter.shape,
        validate=lambda review: errors_of(adapter, review.object, review.old),
        default=_keep_records,
        warn=lambda review: adapter.warnings(review.object, review.old),
        annotations=(*OURS, OPERATION, MEMORY),
        reason="UpdateFailed",
    )


def _keep_records(review: Review[R]) -> Iterator[Default]:
    """`kubectl replace` drops our annotations, and with them what tells an edited password from the old one.

    A controller never removes the memory, so an update that does is not ours.
    """
    before, now = review.old.metadata.annotations if review.old else {}, review.object.metadata.annotations
    if MEMORY in before and MEMORY not in now:
        for name in (MEMORY, OPERATION):
            if name in before and name not in now:
                yield Default(("metadata", "annotations", name), before[name])


def errors_of(adapter: Adapter[R], obj: R, old: R | None = None) -> list[FieldError]:
    errors = list(adapter.errors(obj))
    further: list[FieldError] = []
    # A controller checks a stored object, which has a version and comes without `old`.
    if old is not None or not obj.metadata.resource_version:
        further += adapter.new_errors(obj, old)
    if old is not None and (name := pinned_name(old)):
        further += (*_renamed(adapter, obj, old, name), *_changed(adapter, obj, old))
    reported = {error.path for error in errors}
    return errors + [error for error in further if error.path not in reported]


def _renamed(adapter: Adapter[R], obj: R, old: R, name: str) -> Errors:
    for (path, new, within), before in zip(adapter.name_parts(obj), adapter.name_parts(old), strict=True):
        actual = within(name)
        if isinstance(new, Ref) and new.name:
            allowed = _may_refer(new, before.value, actual, old)
        elif isinstance(new, Ref):
            allowed = new.external.removeprefix("projects/") == actual.removeprefix("projects/")
        else:
            allowed = new == actual
        if new != before.value and not allowed:
            yield FieldError(path, f"{IMMUTABLE}: this object stands for {name}; make another object instead")


def _changed(adapter: Adapter[R], obj: R, old: R) -> Errors:
    new_values, old_values, memory = adapter.written(obj), adapter.written(old), memory_of(old)
    if memory and memory.lost:
        return
    for field in adapter.fields:
        new, before = new_values.get(field), old_values.get(field)
        if field.mask or new == before or (field.removable and new is None):
            continue
        if memory and memory.fixed:
            actual = (memory.fixed if field.readable else memory.sent).get(field.path)
        else:
            actual = old.status.observed_state.get(field.api) or _literal(before)
        if not adapter.may_change(field, obj, old, actual) and not _agrees(field, new, before, actual, old):
            has = f": the resource has {actual}" if actual else " once the resource exists"
            yield FieldError(adapter.path_of(obj, field), IMMUTABLE + has)


def _agrees(field: Field, new: Any, before: Any, actual: Any, old: Resource) -> bool:
    if isinstance(new, Ref) and not new.external:
        return _may_refer(new, before, actual or "", old)
    if actual is None and isinstance(before, Ref) and isinstance(new, Ref) and before.name:
        return _may_refer(before, None, new.external, old)
    return field.same(_literal(new), actual)


def _may_refer(new: Ref, before: Any, actual: str, old: Resource) -> bool:
    """Whether a reference by name, which a review cannot follow, may well lead to `actual`."""
    respelled = isinstance(before, Ref) and before.key(old) == new.key(old)
    ready = old.status.condition("Ready")
    # An earlier edit may have broken the reference, and then this one must be able to mend it.
    broken = ready is not None and (ready.reason == "DependencyNotFound" or IMMUTABLE in ready.message)
    return respelled or broken or new.name == names.id_of(actual)


def _literal(value: Any) -> Any:
    return (value.external or None) if isinstance(value, Ref) else value
