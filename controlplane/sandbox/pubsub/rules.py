"""Pub/Sub's rules for names, labels, ranges, messages and update masks."""

import re
from typing import Any

from controlplane.sandbox.emulator import Code, Refusal

DAY = 86400

_NAME = re.compile(
    r"projects/[^/]+/(topics|subscriptions|snapshots)/(?!goog)[A-Za-z][A-Za-z0-9_.~+%-]{2,254}"
)
_REGION = re.compile(r"[a-z]+-[a-z]+[0-9]+")

TOPIC_MUTABLE = {"labels", "message_storage_policy", "message_retention_duration", "kms_key_name"}
SUBSCRIPTION_MUTABLE = {
    "labels",
    "ack_deadline_seconds",
    "retain_acked_messages",
    "message_retention_duration",
    "expiration_policy",
    "retry_policy",
    "dead_letter_policy",
    "push_config",
    "enable_exactly_once_delivery",
}


def invalid(message: str) -> Refusal:
    return Refusal(Code.INVALID_ARGUMENT, message)


def check_name(name: str, collection: str) -> None:
    match = _NAME.fullmatch(name)
    if not match or match[1] != collection:
        raise invalid(f"Invalid resource name given (name={name}).")


def check_range(field: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise invalid(f"The value for {field} is out of bounds: {value:g} is not in [{low:g}, {high:g}].")


def seconds(duration: Any) -> float:
    return float(duration.seconds + duration.nanos / 1e9)


def check_topic(topic: Any) -> None:
    check_name(topic.name, "topics")
    _check_labels(topic.labels)
    for region in topic.message_storage_policy.allowed_persistence_regions:
        if not _REGION.fullmatch(region):
            raise invalid(f"The message storage policy names an unknown region: {region}.")
    if topic.HasField("message_retention_duration"):
        check_range("message_retention_duration", seconds(topic.message_retention_duration), 600, 31 * DAY)


def complete_subscription(subscription: Any) -> None:
    """Fill in the service's defaults, and check the result."""
    check_name(subscription.name, "subscriptions")
    _check_labels(subscription.labels)
    subscription.state = subscription.ACTIVE
    subscription.push_config.SetInParent()
    subscription.ack_deadline_seconds = subscription.ack_deadline_seconds or 10
    check_range("ack_deadline_seconds", subscription.ack_deadline_seconds, 10, 600)

    if not subscription.HasField("message_retention_duration"):
        subscription.message_retention_duration.seconds = 7 * DAY
    retention = seconds(subscription.message_retention_duration)
    check_range("message_retention_duration", retention, 600, 31 * DAY)

    if not subscription.HasField("expiration_policy"):
        subscription.expiration_policy.ttl.seconds = 31 * DAY
    if subscription.expiration_policy.HasField("ttl"):
        ttl = seconds(subscription.expiration_policy.ttl)
        check_range("expiration_policy.ttl", ttl, max(DAY, retention), float("inf"))

    if subscription.HasField("retry_policy"):
        policy = subscription.retry_policy
        for field, default in (("minimum_backoff", 10), ("maximum_backoff", 600)):
            if not policy.HasField(field):
                getattr(policy, field).seconds = default
            check_range(field, seconds(getattr(policy, field)), 0, 600)
        if seconds(policy.minimum_backoff) > seconds(policy.maximum_backoff):
            raise invalid("The minimum_backoff of a retry policy cannot exceed its maximum_backoff.")

    if subscription.HasField("dead_letter_policy"):
        policy = subscription.dead_letter_policy
        check_name(policy.dead_letter_topic, "topics")
        policy.max_delivery_attempts = policy.max_delivery_attempts or 5
        check_range("max_delivery_attempts", policy.max_delivery_attempts, 5, 100)


def check_publish(request: Any) -> None:
    check_range("message_count", len(request.messages), 1, 1000)
    if request.ByteSize() > 10_000_000:
        raise invalid("Request payload size exceeds the limit: 10000000 bytes.")
    if len(keys := {message.ordering_key for message in request.messages}) > 1:
        raise invalid("In a single publish request, all messages must have the same ordering key.")
    if len(keys.pop().encode()) > 1024:
        raise invalid("The ordering key is longer than 1024 bytes.")
    for message in request.messages:
        attributes = message.attributes
        if not attributes and not message.data:
            raise invalid("Each message must contain either non-empty data, or at least one attribute.")
        check_range("num_attributes", len(attributes), 0, 100)
        for key in attributes:
            if not 0 < len(key.encode()) <= 256 or key.startswith("goog"):
                raise invalid(f"The attribute key {key[:300]!r} is empty, too long or reserved.")
            if len(attributes[key].encode()) > 1024:
                raise invalid(f"The attribute {key!r} has a value that is longer than 1024 bytes.")


def check_ack_request(request: Any) -> None:
    if not request.ack_ids:
        raise invalid("You have not specified an ack ID in the request.")
    if request.ByteSize() > 524_288:
        raise invalid("Request payload size exceeds the limit: 524288 bytes.")


def updated(stored: Any, given: Any, mask: Any, mutable: set[str]) -> Any:
    """A copy of `stored` with the masked fields of `given`."""
    if not mask.paths:
        raise invalid("The update_mask must be set, and must contain a non-empty paths list.")
    for path in mask.paths:
        if not type(mask)(paths=[path]).IsValidForDescriptor(stored.DESCRIPTOR):
            raise invalid(f"Invalid update_mask: {path} is not a known {stored.DESCRIPTOR.name} field.")
        if path.partition(".")[0] not in mutable:
            raise invalid(f"Invalid update_mask: the field {path} is not mutable.")
    result = type(stored)()
    result.CopyFrom(stored)
    mask.MergeMessage(given, result, replace_message_field=True, replace_repeated_field=True)
    return result


def _check_labels(labels: Any) -> None:
    if len(labels) > 64:
        raise invalid("A resource can have at most 64 labels.")
    for key, value in labels.items():
        if not key[:1].isalpha() or not _is_label_text(key):
            raise invalid(f'Invalid labels: the key "{key}" does not conform to the rules for labels.')
        if not _is_label_text(value):
            raise invalid(f'Invalid labels: the value "{value}" does not conform to the rules for labels.')


def _is_label_text(text: str) -> bool:
    return len(text) <= 63 and all(c in "_-" or (c.isalnum() and not c.isupper()) for c in text)
