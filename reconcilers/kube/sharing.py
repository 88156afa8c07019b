"""Lets objects share their equal parts. Conditions alone are half of a decoded Trigger, and mostly alike."""

from functools import lru_cache
from typing import Any

from msgspec.structs import force_setattr

from reconcilers.kube.objects import Condition, Object, status_of


def share_parts(obj: Object) -> None:
    """Swaps parts for equal ones in place, so it changes nothing that a reader could see."""
    for name in ("namespace", "creation_timestamp", "finalizers"):
        force_setattr(obj.metadata, name, _shared(getattr(obj.metadata, name)))
    if (status := status_of(obj)).conditions:
        force_setattr(status, "conditions", _shared_conditions(status.conditions))


# Not `sys.intern`: in Python 3.12, what it holds is never freed.
@lru_cache(maxsize=512)
def _shared(value: Any) -> Any:
    return value


@lru_cache(maxsize=128)
def _shared_conditions(conditions: tuple[Condition, ...]) -> tuple[Condition, ...]:
    for each in conditions:
        for name in ("type", "status", "reason", "message", "last_transition_time"):
            force_setattr(each, name, _shared(getattr(each, name)))
    return conditions
