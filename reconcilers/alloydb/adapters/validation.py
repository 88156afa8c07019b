"""Checks of single values, which the adapters' validation is made of."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from reconcilers.alloydb import names
from reconcilers.alloydb.admin.fields import INT32, LABELS, Field, Refers
from reconcilers.alloydb.types import Password, Ref
from reconcilers.api import FieldError

Errors = Iterator[FieldError]

IMMUTABLE = "is immutable"
OBJECT_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")
EXTERNAL = {
    Refers.NETWORK: (names.NETWORK, "projects/PROJECT/global/networks/NAME"),
    Refers.KEY: (names.KEY, "projects/PROJECT/locations/LOCATION/keyRings/RING/cryptoKeys/KEY"),
    Refers.CLUSTER: (names.CLUSTER, "projects/PROJECT/locations/LOCATION/clusters/ID"),
}
_LABEL_KEY = re.compile(r"[a-z][a-z0-9_-]{0,62}")
_LABEL_VALUE = re.compile(r"[a-z0-9_-]{0,63}")
_MAX_LABELS = 64


def field_errors(path: str, field: Field, value: Any) -> Errors:
    """The checks that follow from the field table."""
    if field is LABELS:
        yield from label_errors(path, value)
    elif field.refers:
        yield from ref_errors(path, value, *EXTERNAL[field.refers])
    elif field.secret:
        yield from _password_errors(path, value)
    elif field.choices:
        yield from choice_errors(path, value, field.choices)
    elif field.between and not field.between[0] <= value <= field.between[1]:
        least, most = field.between
        bounds = f"at least {least}" if most == INT32 and value < least else f"{least} to {most}"
        yield FieldError(path, f"{value} is out of range; write {bounds}")


def ref_errors(path: str, ref: Ref | None, external: re.Pattern[str], form: str) -> Errors:
    if ref is None:
        yield FieldError(path, "is required")
    elif bool(ref.external) == bool(ref.name) or (ref.external and ref.namespace):
        yield FieldError(path, "needs either external, or name with an optional namespace")
    elif ref.external and not external.fullmatch(ref.external):
        yield FieldError(f"{path}.external", f"{ref.external!r} is not valid; write {form}")
    else:
        for part, name in (("name", ref.name), ("namespace", ref.namespace)):
            if name and not OBJECT_NAME.fullmatch(name):
                yield FieldError(f"{path}.{part}", f"{name!r} is no name of a Kubernetes object")


def choice_errors(path: str, value: Any, choices: tuple[str, ...]) -> Errors:
    if value not in choices:
        yield FieldError(path, f"{value!r} is not valid; write one of {', '.join(choices)}")


def label_errors(path: str, labels: Mapping[str, str]) -> Errors:
    if len(labels) > _MAX_LABELS:
        yield FieldError(path, f"makes {len(labels)} cloud labels, and Google allows {_MAX_LABELS}")
        return
    for key, value in labels.items():
        if not _LABEL_KEY.fullmatch(key) or not _LABEL_VALUE.fullmatch(value):
            rule = "use up to 63 lower-case letters, digits, _ and -, and start the key with a letter"
            way_out = " (a key with a / stays in Kubernetes)" if path == "metadata.labels" else ""
            yield FieldError(f"{path}[{key}]", f"is no Google Cloud label; {rule}{way_out}")


def _password_errors(path: str, password: Password) -> Errors:
    source = password.secret_key_ref
    if (password.value is None) == (password.value_from is None):
        yield FieldError(path, "needs exactly one of value and valueFrom.secretKeyRef")
    elif password.value == "":
        yield FieldError(f"{path}.value", "is empty")
    elif password.value_from and not (source and source.key and OBJECT_NAME.fullmatch(source.name)):
        yield FieldError(f"{path}.valueFrom.secretKeyRef", "needs the name of a Secret, and a key")
