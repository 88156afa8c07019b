"""Defaults and validation for Brokers and Triggers. The webhook and the controllers run the same functions."""

import re
import ssl
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgspec

from reconcilers.api import (
    Admission,
    Default,
    Destination,
    FieldError,
    Lookup,
    ObjectReference,
    Review,
    is_http_url,
)
from reconcilers.eventing.annotations import (
    ON_BROKERS,
    ON_TRIGGERS,
    annotation_path,
    validate_annotations,
    warn_of_other_classes,
)
from reconcilers.eventing.filters import cesql
from reconcilers.eventing.queues.specs import OUR_PREFIX
from reconcilers.eventing.settings import CROSS_NAMESPACE
from reconcilers.eventing.targets.delivery import (
    DEFAULT_BACKOFF_DELAY,
    DEFAULT_BACKOFF_POLICY,
    duration_seconds,
)
from reconcilers.eventing.types import (
    BROKER_CLASS,
    BROKER_CLASS_ANNOTATION,
    BROKER_LABEL,
    DEPENDENCY_ANNOTATION,
    LARGEST_SPEC,
    SERVED_CLASS_NOTE,
    Broker,
    DeliverySpec,
    Filter,
    Trigger,
    broker_of,
)

DEEPEST_FILTER = 16
MOST_RETRIES = 2**31 - 1

_ATTRIBUTE = re.compile(r"[a-z][a-z0-9]*")
_LABEL_VALUE = re.compile(r"[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?")
TOPIC_ID = re.compile(r"(?!goog)[A-Za-z][A-Za-z0-9._~+%-]{2,254}")
_BLANK_OR_CONTROL = re.compile(r"[\x00-\x20\x7f]")
_DIALECTS = [(each.name, each.encode_name) for each in msgspec.structs.fields(Filter)]

Faults = Iterator[FieldError]


def default_broker(review: Review[Broker]) -> Iterator[Default]:
    yield from _delivery_defaults(review.object.spec.delivery, review.object.metadata.namespace)


def default_trigger(review: Review[Trigger]) -> Iterator[Default]:
    metadata, spec = review.object.metadata, review.object.spec
    if _LABEL_VALUE.fullmatch(spec.broker) and metadata.labels.get(BROKER_LABEL) != spec.broker:
        yield Default(("metadata", "labels", BROKER_LABEL), spec.broker)
    yield from ref_default(spec.subscriber, ("spec", "subscriber"), metadata.namespace)
    yield from _delivery_defaults(spec.delivery, metadata.namespace)


def validate_broker(review: Review[Broker]) -> Faults:
    broker, old = review.object, review.old
    if old is not None and old.ours != broker.ours:
        yield FieldError(
            annotation_path(BROKER_CLASS_ANNOTATION), "cannot be changed; delete and recreate the Broker"
        )
    if old is not None and old.spec.config != broker.spec.config:
        yield FieldError("spec.config", "cannot be changed; delete and recreate the Broker")
    yield from size_faults(review) or validate_delivery(review, broker.spec.delivery)
    yield from validate_annotations(broker)


def validate_trigger(review: Review[Trigger]) -> Faults:
    trigger, spec = review.object, review.object.spec
    if not spec.broker:
        yield FieldError("spec.broker", "is required; name the Broker to receive events from")
    if review.old is not None and review.old.spec.broker not in ("", spec.broker):
        yield FieldError("spec.broker", "cannot be changed; delete and recreate the Trigger")
    if too_large := size_faults(review):
        yield from too_large
        return
    if spec.subscriber is None:
        yield FieldError("spec.subscriber", "is required; give a ref, a uri or both")
    else:
        yield from validate_destination(review, spec.subscriber, "spec.subscriber")
    for name in spec.filter.attributes if spec.filter else ():
        yield from _attribute_name(name, "spec.filter.attributes")
    yield from validate_filters(spec.filters)
    yield from validate_delivery(review, spec.delivery)
    yield from _annotations(trigger)


def dependency_of(trigger: Trigger) -> ObjectReference | None:
    """What the dependency annotation names. None if it is absent or malformed."""
    if (text := trigger.metadata.annotations.get(DEPENDENCY_ANNOTATION)) is None:
        return None
    try:
        ref = msgspec.json.decode(text, type=ObjectReference)
    except msgspec.DecodeError:
        return None
    complete = ref.api_version and ref.kind and ref.name
    return ref if complete and ref.namespace in ("", trigger.metadata.namespace) else None


def _annotations(trigger: Trigger) -> Faults:
    annotations = trigger.metadata.annotations
    if DEPENDENCY_ANNOTATION in annotations and dependency_of(trigger) is None:
        fix = 'must name an object in this namespace, as {"apiVersion": "…", "kind": "…", "name": "…"}'
        yield FieldError(annotation_path(DEPENDENCY_ANNOTATION), fix)
    yield from validate_annotations(trigger)


def size_faults(review: Review[Any]) -> list[FieldError]:
    if len(msgspec.json.encode(review.object.spec)) <= LARGEST_SPEC:
        return []
    return [
        FieldError("spec", f"is over {LARGEST_SPEC // 1024} KiB; use fewer filters or a shorter CA bundle")
    ]


def ref_default(destination: Destination | None, path: tuple[str, ...], namespace: str) -> Iterator[Default]:
    if destination is not None and destination.ref is not None and not destination.ref.namespace:
        yield Default((*path, "ref", "namespace"), namespace)


def _delivery_defaults(delivery: DeliverySpec | None, namespace: str) -> Iterator[Default]:
    if delivery is None:
        return
    if not delivery.backoff_policy:
        yield Default(("spec", "delivery", "backoffPolicy"), DEFAULT_BACKOFF_POLICY)
    if not delivery.backoff_delay:
        yield Default(("spec", "delivery", "backoffDelay"), DEFAULT_BACKOFF_DELAY)
    yield from ref_default(delivery.dead_letter_sink, ("spec", "delivery", "deadLetterSink"), namespace)


def validate_delivery(review: Review[Any], delivery: DeliverySpec | None) -> Faults:
    if delivery is None:
        return
    if delivery.retry is not None and not 0 <= delivery.retry <= MOST_RETRIES:
        yield FieldError(
            "spec.delivery.retry", f"{delivery.retry} is out of range; write 0 to {MOST_RETRIES}"
        )
    if delivery.backoff_policy not in ("", "linear", "exponential"):
        message = f'"{delivery.backoff_policy}" is no policy; write linear or exponential'
        yield FieldError("spec.delivery.backoffPolicy", message)
    if delivery.format not in ("", "json", "binary"):
        yield FieldError("spec.delivery.format", f'"{delivery.format}" is no format; write binary or json')
    for name, text in (
        ("backoffDelay", delivery.backoff_delay),
        ("timeout", delivery.timeout),
        ("retryAfterMax", delivery.retry_after_max),
    ):
        seconds = duration_seconds(text) if text else 1
        if seconds is None:
            example = f"PT{text.upper()}" if duration_seconds(f"PT{text.upper()}") else "it like PT5S"
            yield FieldError(
                f"spec.delivery.{name}", f'"{text}" is not an ISO 8601 duration; write {example}'
            )
        elif seconds < 0 or (seconds == 0 and name == "timeout"):
            yield FieldError(f"spec.delivery.{name}", f'"{text}" is too short; write it like PT5S')
    if (sink := delivery.dead_letter_sink) is None:
        return
    path = "spec.delivery.deadLetterSink"
    if sink.ref is None and sink.uri.startswith("pubsub://"):
        topic = sink.uri.removeprefix("pubsub://")
        if not TOPIC_ID.fullmatch(topic):
            yield FieldError(
                f"{path}.uri", "must be pubsub://TOPIC, with the ID of a topic in Pilothouse's project"
            )
        elif topic.startswith(OUR_PREFIX):
            yield FieldError(
                f"{path}.uri", f"may not name a {OUR_PREFIX} topic, which is a Broker's or a Trigger's own"
            )
    else:
        yield from validate_destination(review, sink, path)


def validate_destination(review: Review[Any], destination: Destination, path: str) -> Faults:
    # The uri is never quoted back: it may hold a password.
    ref, uri = destination.ref, destination.uri
    if ref is None and not uri:
        yield FieldError(path, "needs a ref, a uri or both")
    elif _BLANK_OR_CONTROL.search(uri):
        yield FieldError(f"{path}.uri", "holds a space or a control character; percent-encode it")
    elif ref is None and not is_http_url(uri):
        yield FieldError(f"{path}.uri", "must be an absolute http or https URL, unless there is a ref")
    elif ref is not None and re.match(r"//|[A-Za-z][A-Za-z0-9+.-]*:", uri):
        yield FieldError(f"{path}.uri", "must be relative, such as /path, when there is a ref")
    if destination.ca_certs and not _holds_certificates(destination.ca_certs):
        yield FieldError(f"{path}.CACerts", "must hold one or more PEM certificates")
    if destination.audience.lower().startswith(
        ("https://kubernetes.default", "https://container.googleapis.com/")
    ):
        yield FieldError(
            f"{path}.audience",
            "is the API server's; write what the receiver expects, such as billing",
        )
    elif len(destination.audience) > 512:
        yield FieldError(f"{path}.audience", "must have at most 512 characters")
    elif destination.audience and re.match(r"[^/]*//[^/]*@", uri):
        yield FieldError(
            f"{path}.audience",
            "cannot go with a password in the uri; keep one of them",
        )
    if ref is None:
        return
    for name, value in (("apiVersion", ref.api), ("kind", ref.kind), ("name", ref.name)):
        if not value:
            yield FieldError(f"{path}.ref.{name}", "is required")
    if ref.group and ref.api.rpartition("/")[0] != ref.group:
        yield FieldError(f"{path}.ref.group", "is not the group of apiVersion; keep one of the two")
    if ref.api_version == "v1" and ref.kind in ("Secret", "ConfigMap"):
        yield FieldError(f"{path}.ref.kind", f"a {ref.kind} has no address; name a Service or an addressable")
    if ref.namespace not in ("", review.object.metadata.namespace) and not review.settings[CROSS_NAMESPACE]:
        yield FieldError(
            f"{path}.ref.namespace", f"must be this object's own, unless {CROSS_NAMESPACE.name} is true"
        )


@lru_cache(maxsize=32)
def _holds_certificates(pem: str) -> bool:
    try:
        # Real bundles have a BOM, or comments, that are not ASCII.
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(
            cadata=pem.encode("ascii", "ignore").decode()
        )
    except (ssl.SSLError, ValueError, TypeError):
        return False
    return True


def _attribute_name(name: str, path: str) -> Faults:
    if not _ATTRIBUTE.fullmatch(name):
        yield FieldError(
            f"{path}[{name}]", "is no attribute name; use lower-case letters and digits, a letter first"
        )


def validate_filters(filters: tuple[Filter, ...]) -> Faults:
    for index, entry in enumerate(filters):
        yield from _filter(entry, f"spec.filters[{index}]", 1)


def _filter(entry: Filter, path: str, depth: int) -> Faults:
    if depth > DEEPEST_FILTER:
        yield FieldError(path, f"is nested more than {DEEPEST_FILTER} deep; flatten it")
        return
    used = [dialect for field, dialect in _DIALECTS if getattr(entry, field)]
    if len(used) > 1:
        yield FieldError(
            path,
            f"has {' and '.join(used)}; use one of them, or put each in an entry of its own",
        )
    for dialect, pairs in (("exact", entry.exact), ("prefix", entry.prefix), ("suffix", entry.suffix)):
        for name, value in pairs.items():
            yield from _attribute_name(name, f"{path}.{dialect}")
            if not value:
                yield FieldError(f"{path}.{dialect}[{name}]", "may not be empty")
    for dialect, entries in (("all", entry.all), ("any", entry.any)):
        for index, nested in enumerate(entries):
            yield from _filter(nested, f"{path}.{dialect}[{index}]", depth + 1)
    if entry.not_ is not None:
        yield from _filter(entry.not_, f"{path}.not", depth + 1)
    if entry.cesql and (fault := cesql.check(entry.cesql)):
        yield FieldError(f"{path}.cesql", fault)


async def _broker_is_ours(review: Review[Broker], _: Lookup) -> bool:
    return review.object.ours or (review.old is not None and review.old.ours)


async def _trigger_is_ours(review: Review[Trigger], lookup: Lookup) -> bool:
    """A Trigger is judged unless its Broker is known to have another class."""
    for trigger in filter(None, (review.object, review.old)):
        broker = await lookup(Broker, broker_of(trigger))
        if broker is None or broker.ours:
            return True
    return False


def _is_ours(variable: str) -> str:
    """`Broker.ours` in CEL."""
    named = f"{variable}.metadata.?annotations[?'{BROKER_CLASS_ANNOTATION}'].orValue('')"
    served = f"{variable}.?status.?annotations[?'{SERVED_CLASS_NOTE}'].orValue('')"
    return f"{named} in ['', '{BROKER_CLASS}', {served}]"


BROKER_ADMISSION = Admission(
    kind=Broker,
    default=default_broker,
    validate=validate_broker,
    warn=warn_of_other_classes,
    annotations=ON_BROKERS,
    applies=_broker_is_ours,
    match=f"{_is_ours('object')} || (oldObject != null && {_is_ours('oldObject')})",
)
TRIGGER_ADMISSION = Admission(
    kind=Trigger,
    default=default_trigger,
    validate=validate_trigger,
    warn=warn_of_other_classes,
    annotations=ON_TRIGGERS,
    applies=_trigger_is_ours,
    reads=(Broker,),
)
