"""Defaults and validation for PingSources, and what all kinds of source share."""

import base64
import re
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from reconcilers.api import Admission, Default, Deployment, FieldError, Lookup, Review
from reconcilers.eventing.admission import (
    Faults,
    ref_default,
    size_faults,
    validate_delivery,
    validate_destination,
)
from reconcilers.eventing.annotations import (
    DELIVERY_SPEC,
    ON_SOURCES,
    annotation_path,
    delivery_spec_of,
    validate_annotations,
)
from reconcilers.eventing.sources.schedule import BadSchedule, schedule_of
from reconcilers.eventing.sources.stand_down import KNATIVE_EVENTING, running
from reconcilers.eventing.sources.types import (
    DEFAULT_SCHEDULE,
    PingSource,
    PingSpec,
    SourceSpec,
)

_PROJECT = re.compile(r"([a-z0-9.-]{1,63}:)?[a-z0-9][a-z0-9-]{0,29}")
_EXTENSION = re.compile(r"[a-z0-9]{1,250}")
_RESERVED = (
    "id",
    "source",
    "type",
    "specversion",
    "time",
    "datacontenttype",
    "dataschema",
    "data",
    "kgcphops",
)
# An event must fit in a Broker's queue, whose messages have 100 attributes of 1,024 bytes.
_MOST_EXTENSIONS, _LONGEST_VALUE = 80, 1024


def payload_of(spec: PingSpec) -> bytes:
    """Raises ValueError if `dataBase64` is not base64. As for Go's decoder, it may have line breaks."""
    return spec.data.encode() or base64.b64decode(re.sub(r"[\r\n]", "", spec.data_base64), validate=True)


def default_ping(review: Review[PingSource]) -> Iterator[Default]:
    source = review.object
    if not source.spec.schedule:
        yield Default(("spec", "schedule"), DEFAULT_SCHEDULE)
    yield from ref_default(source.spec.sink, ("spec", "sink"), source.metadata.namespace)


def validate_ping(review: Review[PingSource]) -> Faults:
    spec = review.object.spec
    yield from validate_source(review)
    # Apart, so that a wrong zone does not hide a wrong schedule.
    for path, text, zone in (
        ("spec.timezone", DEFAULT_SCHEDULE, spec.timezone),
        ("spec.schedule", spec.schedule or DEFAULT_SCHEDULE, spec.timezone and "UTC"),
    ):
        try:
            schedule_of(text, zone)
        except BadSchedule as error:
            yield FieldError(path, str(error))
    if not (
        spec.content_type.isascii() and spec.content_type.isprintable() and len(spec.content_type) <= 256
    ):
        yield FieldError("spec.contentType", "is no media type; write one such as application/json")
    yield from _payload(spec)


def validate_google_source(
    review: Review[Any], meaning: Callable[[str, Any], object] = lambda _, value: value
) -> Faults:
    """What knative-gcp's kinds have. `meaning` gets a field's name and value, and makes equal what means the same."""
    spec = review.object.spec
    yield from validate_source(review)
    if spec.project and not _PROJECT.fullmatch(spec.project):
        yield FieldError("spec.project", "is no project ID; write one such as my-project, or leave it out")
    if review.old is None:
        return
    for field, name in zip(spec.__struct_fields__, spec.__struct_encode_fields__, strict=True):
        before, after = (meaning(field, getattr(each, field)) for each in (review.old.spec, spec))
        if before != after and field not in SourceSpec.__struct_fields__:
            yield FieldError(f"spec.{name}", "cannot be changed; delete and recreate the source")


def _delivery(review: Review[Any]) -> Faults:
    source, path = review.object, annotation_path(DELIVERY_SPEC)
    yield from validate_annotations(source)
    if (delivery := delivery_spec_of(source)) is None and DELIVERY_SPEC in source.metadata.annotations:
        fix = """must be a Trigger's spec.delivery as JSON, such as {"retry": 3, "timeout": "PT30S"}"""
        yield FieldError(path, fix)
    for fault in validate_delivery(review, delivery):
        yield FieldError(path + fault.path.removeprefix("spec.delivery"), fault.message)


def validate_source(review: Review[Any]) -> Faults:
    """What all kinds have: the sink, the overrides and the annotations."""
    yield from size_faults(review) or _sink_and_overrides(review)
    yield from _delivery(review)


def _sink_and_overrides(review: Review[Any]) -> Faults:
    spec, path = review.object.spec, "spec.ceOverrides.extensions"
    if spec.sink is None:
        yield FieldError("spec.sink", "is required; give a ref, a uri or both")
    else:
        yield from validate_destination(review, spec.sink, "spec.sink")
    extensions = spec.ce_overrides.extensions if spec.ce_overrides else {}
    if len(extensions) > _MOST_EXTENSIONS:
        yield FieldError(path, f"has over {_MOST_EXTENSIONS} entries; remove some")
    for name, value in extensions.items():
        if not _EXTENSION.fullmatch(name.lower()):
            yield FieldError(
                f"{path}[{name}]", "is no attribute name; use only letters and digits, such as team"
            )
        elif name.lower() in _RESERVED:
            yield FieldError(
                f"{path}[{name}]", "is an attribute that the source sets itself; use another name"
            )
        elif not value.isprintable() or len(value.encode()) > _LONGEST_VALUE:
            yield FieldError(f"{path}[{name}]", f"must be one line of at most {_LONGEST_VALUE} bytes")


def _payload(spec: PingSpec) -> Faults:
    if spec.data and spec.data_base64:
        yield FieldError("spec.dataBase64", "may not be set together with spec.data; keep one of them")
        return
    path = "spec.data" if spec.data else "spec.dataBase64"
    try:
        payload = payload_of(spec)
    except ValueError:
        yield FieldError(path, "is not base64; write text such as aGVsbG8=, or use spec.data")
        return
    if payload and spec.content_type.lower() == "application/json":
        try:
            msgspec.json.decode(payload, type=msgspec.Raw)
        except (msgspec.DecodeError, RecursionError) as error:
            yield FieldError(
                path, f'is not the JSON that spec.contentType promises ({error}); write it like {{"a": 1}}'
            )


async def _knative_eventing_is_absent(_: Review[PingSource], lookup: Lookup) -> bool:
    return not any([running(await lookup(Deployment, key)) for key in KNATIVE_EVENTING])


PING_ADMISSION = Admission(
    kind=PingSource,
    default=default_ping,
    validate=validate_ping,
    annotations=ON_SOURCES,
    applies=_knative_eventing_is_absent,
    reads=(Deployment,),
)
