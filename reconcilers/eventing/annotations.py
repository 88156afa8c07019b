"""Pure: the `pilothouse.dev/` annotations of inlets, Triggers and sources, their meanings and valid values."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from reconcilers.api import FieldError, Object, Review, Settings, Switch, parse_duration, parse_list
from reconcilers.eventing.settings import KEEP_DEAD_LETTERS
from reconcilers.eventing.types import MAX_IN_FLIGHT_ANNOTATION, Broker, DeliverySpec, Trigger

DELIVERY = "pilothouse.dev/delivery"
DELIVERY_SWITCH = Switch("delivery", DELIVERY, "paused")
# On a source, which has no `spec.delivery`: the same, as JSON.
DELIVERY_SPEC = "pilothouse.dev/delivery-spec"
MAX_PER_SECOND = "pilothouse.dev/max-per-second"
DEAD_LETTERS = "pilothouse.dev/dead-letters"
DELETION_POLICY = "pilothouse.dev/deletion-policy"
DELIVERY_ORDER, KAFKA_ORDER = "pilothouse.dev/delivery-order", "kafka.eventing.knative.dev/delivery.order"
# The handles of an ordered Trigger's stuck events that are to become dead letters.
GIVE_UP = "pilothouse.dev/give-up"

HISTORY = "pilothouse.dev/history"
# Those that each kind honours. Admission warns of any other.
ON_BROKERS = (DEAD_LETTERS, DELETION_POLICY, HISTORY)
_ON_TARGETS = (DEAD_LETTERS, DELETION_POLICY, DELIVERY, MAX_PER_SECOND, MAX_IN_FLIGHT_ANNOTATION)
ON_TRIGGERS = (*_ON_TARGETS, DELIVERY_ORDER, KAFKA_ORDER, GIVE_UP)
# Those of a target hold for each of its subscribers.
ON_CHANNELS = _ON_TARGETS
ON_SOURCES = (*_ON_TARGETS, DELIVERY_SPEC)
# Those of other Broker classes, such as kafka.eventing.knative.dev/.
_OTHER_CLASS = re.compile(r"[a-z0-9-]+\.eventing\.knative\.dev/.+")
_HISTORY_SECONDS = (600, 31 * 86400)
MAX_IN_FLIGHT = 10_000
_RATES = (0.01, 100_000)
_CHOICES = {
    DELIVERY: ("paused", "active"),
    DEAD_LETTERS: ("keep", "drop"),
    DELETION_POLICY: ("retain", "delete"),
    DELIVERY_ORDER: ("ordered", "unordered"),
    KAFKA_ORDER: ("ordered", "unordered"),
}
_ONLY_ON_TRIGGERS = (DELIVERY, MAX_PER_SECOND)


def is_paused(target: Object) -> bool:
    return _word(target, DELIVERY) == "paused"


def is_ordered(trigger: Object) -> bool:
    return (_word(trigger, DELIVERY_ORDER) or _word(trigger, KAFKA_ORDER)) == "ordered"


def given_up(trigger: Object) -> tuple[str, ...]:
    return parse_list(_word(trigger, GIVE_UP))


def max_in_flight(target: Object) -> int:
    """0 if it sets no limit."""
    return int(target.metadata.annotations.get(MAX_IN_FLIGHT_ANNOTATION, 0))


def max_per_second(target: Object) -> float:
    """0 if it sets no limit."""
    return float(_word(target, MAX_PER_SECOND) or 0)


def keeps_dead_letters(settings: Settings, keeper: Object, trigger: Object | None = None) -> bool:
    """A Broker's or a source's annotation overrides the setting. A Trigger can only opt out."""
    if trigger is not None and _word(trigger, DEAD_LETTERS) == "drop":
        return False
    return (
        _word(keeper, DEAD_LETTERS) != "drop" if _word(keeper, DEAD_LETTERS) else settings[KEEP_DEAD_LETTERS]
    )


def delivery_spec_of(source: Object) -> DeliverySpec | None:
    """None if the annotation is absent or malformed. Admission refuses the latter."""
    try:
        return msgspec.json.decode(source.metadata.annotations.get(DELIVERY_SPEC, ""), type=DeliverySpec)
    except (msgspec.DecodeError, RecursionError):
        return None


def history_of(broker: Broker) -> int:
    """In seconds. 0 if the annotation is absent or wrong."""
    with suppress(ValueError, OverflowError):
        seconds, (least, most) = parse_duration(_word(broker, HISTORY)[:40]), _HISTORY_SECONDS
        return int(seconds) if least <= seconds <= most else 0
    return 0


def warn_of_other_classes(review: Review[Any]) -> Iterator[str]:
    for name in review.object.metadata.annotations:
        if _OTHER_CLASS.fullmatch(name) and name not in ON_TRIGGERS:
            yield f"the annotation {name[:150]} is another Broker class's, and has no effect here"


def retains(obj: Object) -> bool | None:
    """None if the object has no deletion policy. A misspelt policy retains, so that a typing error loses nothing."""
    policy = _word(obj, DELETION_POLICY)
    return policy != "delete" if policy else None


def annotation_path(name: str) -> str:
    return f"metadata.annotations[{name}]"


def validate_annotations(owner: Object) -> Iterator[FieldError]:
    annotations = owner.metadata.annotations
    for name, choices in _CHOICES.items():
        if name in annotations and _word(owner, name) not in choices:
            yield FieldError(annotation_path(name), f"must be {' or '.join(choices)}")
    if not isinstance(owner, Trigger):
        for name in filter(annotations.__contains__, (DELIVERY_ORDER, KAFKA_ORDER, GIVE_UP)):
            yield FieldError(annotation_path(name), "has an effect only on a Trigger")
    elif len(handles := given_up(owner)) > 100 or not all(
        re.fullmatch("[0-9a-f]{8}", each) for each in handles
    ):
        fix = "takes up to 100 handles from the Trigger's condition Delivering, such as 3fa9c2d1"
        yield FieldError(annotation_path(GIVE_UP), fix)
    if isinstance(owner, Broker):
        if HISTORY in annotations and not history_of(owner):
            yield FieldError(
                annotation_path(HISTORY), "must be from 10m to 31d, Pub/Sub's limit, such as 72h"
            )
        for name in filter(annotations.__contains__, _ONLY_ON_TRIGGERS):
            yield FieldError(annotation_path(name), "has no effect on a Broker; put it on the Triggers")
        return
    limit = annotations.get(MAX_IN_FLIGHT_ANNOTATION)
    if limit is not None and not (re.fullmatch(r"[0-9]{1,5}", limit) and 1 <= int(limit) <= MAX_IN_FLIGHT):
        yield FieldError(
            annotation_path(MAX_IN_FLIGHT_ANNOTATION), f"must be a number from 1 to {MAX_IN_FLIGHT}"
        )
    rate, (least, most) = _word(owner, MAX_PER_SECOND), _RATES
    if MAX_PER_SECOND in annotations and not (
        re.fullmatch(r"[0-9]{1,6}(\.[0-9]{1,6})?", rate) and least <= float(rate) <= most
    ):
        fix = f"must be a number from {least} to {most}; to hold all events, set {DELIVERY} to paused"
        yield FieldError(annotation_path(MAX_PER_SECOND), fix)


def _word(obj: Object, name: str) -> str:
    return obj.metadata.annotations.get(name, "").strip().lower()
