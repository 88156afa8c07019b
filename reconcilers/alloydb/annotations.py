"""The annotations that users set: Config Connector's, and our own. And the label that we put on what we make."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from reconcilers.api import FieldError, Object

DELETION_POLICY = "cnrm.cloud.google.com/deletion-policy"
ACTUATION_MODE = "cnrm.cloud.google.com/actuation-mode"
INTERVAL = "cnrm.cloud.google.com/reconcile-interval-in-seconds"
DELETION_PROTECTION = "pilothouse.dev/deletion-protection"
ALLOW_RECREATE = "pilothouse.dev/allow-recreate"
# The uid of a lost cluster that may be restored from the source it came from. It is spent once the uid changes.
RESTORE_LOST = "pilothouse.dev/restore-lost"
MANAGED_BY_LABEL = "pilothouse.dev/managed-by-label"
CONNECTION_SECRET = "pilothouse.dev/connection-secret"
# Not set by users: by it the connection controller tells the user controller, which owns the status.
CONNECTION_PROBLEM = "pilothouse.dev/connection-secret-problem"
SKIP_LAST_BACKUP = "pilothouse.dev/skip-last-backup"
OURS = (
    DELETION_PROTECTION,
    ALLOW_RECREATE,
    RESTORE_LOST,
    MANAGED_BY_LABEL,
    CONNECTION_SECRET,
    CONNECTION_PROBLEM,
    SKIP_LAST_BACKUP,
)
# A cloud label on the clusters and backups that we create. By it they stay their namespace's once no object is left.
MADE_FOR = "pilothouse-namespace"

_DELETION_CHOICES = {DELETION_POLICY: ("abandon", "delete"), ACTUATION_MODE: ("Paused", "Reconciling")}
_SWITCHES = dict.fromkeys(
    (DELETION_PROTECTION, ALLOW_RECREATE, MANAGED_BY_LABEL, SKIP_LAST_BACKUP), ("true", "false")
)


def is_paused(obj: Object) -> bool:
    return obj.metadata.annotations.get(ACTUATION_MODE) == "Paused"


def is_abandoned(obj: Object) -> bool:
    return obj.metadata.annotations.get(DELETION_POLICY) == "abandon"


def is_protected(obj: Object) -> bool:
    """A mistyped value protects too, and so does a label written in place of the annotation."""
    marks = (obj.metadata.annotations, obj.metadata.labels)
    return any(each.get(DELETION_PROTECTION, "false") != "false" for each in marks)


def may_recreate(obj: Object) -> bool:
    return obj.metadata.annotations.get(ALLOW_RECREATE) == "true"


def skips_last_backup(obj: Object) -> bool:
    return obj.metadata.annotations.get(SKIP_LAST_BACKUP) == "true"


def made_for(resource: Mapping[str, Any]) -> str:
    return str(resource.get("labels", {}).get(MADE_FOR, ""))


def interval_of(obj: Object) -> int:
    return int(obj.metadata.annotations.get(INTERVAL, "600"))


def deletion_errors(obj: Object) -> Iterator[FieldError]:
    """The wrong values that hold a deletion, since they leave open what the user wants."""
    return _wrong_choices(obj, _DELETION_CHOICES)


def annotation_errors(obj: Object) -> Iterator[FieldError]:
    yield from _wrong_choices(obj, {**_DELETION_CHOICES, **_SWITCHES})
    text = obj.metadata.annotations.get(INTERVAL, "0")
    if not re.fullmatch(r"\+?[0-9]{1,10}", text) or int(text) >= 2**31:
        message = f"{text!r} is not valid; write whole seconds from 0 to 2147483647"
        yield FieldError(annotation_path(INTERVAL), message)


def annotation_path(annotation: str) -> str:
    return f"metadata.annotations[{annotation}]"


def _wrong_choices(obj: Object, allowed: dict[str, tuple[str, str]]) -> Iterator[FieldError]:
    for annotation, choices in allowed.items():
        value = obj.metadata.annotations.get(annotation)
        if value is not None and value not in choices:
            yield FieldError(
                annotation_path(annotation), f"{value!r} is not valid; write {' or '.join(choices)}"
            )
