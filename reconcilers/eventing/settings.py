"""The settings of Brokers, Triggers and sources, and their sections of the ControlPlane."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from ipaddress import ip_network
from typing import Annotated
from urllib.parse import urlsplit

from msgspec import Meta

from reconcilers.api import (
    FieldError,
    Key,
    Section,
    Setting,
    Settings,
    Value,
    parse_bool,
    parse_count,
    parse_list,
)
from reconcilers.cloud.endpoints import PUBSUB_SETTINGS
from reconcilers.eventing.targets.reader import SIZE_LIMIT
from reconcilers.eventing.types import DEFAULT_MODE, Mode


def _base_url(text: str) -> str:
    if text and (urlsplit(text).scheme not in ("http", "https") or not urlsplit(text).hostname):
        raise ValueError("write an absolute http or https URL")
    return text.rstrip("/")


def _interval(text: str) -> int:
    if parse_count(text) == 0:
        raise ValueError("write 1 or more")
    return int(text)


BROKER_URL = Setting(
    "PILOTHOUSE_BROKER_URL",
    "",
    "The base of Broker addresses. If unset, the Service `pilothouse-broker` in Pilothouse's namespace.",
    _base_url,
)
ADMIN_RATE = Setting(
    "PILOTHOUSE_PUBSUB_ADMIN_RATE",
    "4800",
    "Pub/Sub admin calls a minute, of the project's 6,000. 0 lifts the budget.",
    parse_count,
)
VERIFY_SECONDS = Setting(
    "PILOTHOUSE_PUBSUB_VERIFY_SECONDS",
    "60",
    "How often all topics and subscriptions are listed, to find drift, and kept queues and dead letters are looked at.",
    _interval,
)
QUOTA = Setting(
    "PILOTHOUSE_PUBSUB_QUOTA",
    "10000",
    "How many topics, and how many subscriptions, the project may have. The last tenth is for small namespaces. "
    "0 holds nothing back.",
    parse_count,
)
REGIONS = Setting(
    "PILOTHOUSE_PUBSUB_REGIONS",
    "",
    "The regions, separated by commas, in which topics may store messages. If unset, the organization's policy.",
    parse_list,
)
CROSS_NAMESPACE = Setting(
    "PILOTHOUSE_ALLOW_CROSS_NAMESPACE_REFS",
    "false",
    "Whether a subscriber or dead-letter `ref` may name another namespace.",
    parse_bool,
)
KEEP_DEAD_LETTERS = Setting(
    "PILOTHOUSE_KEEP_DEAD_LETTERS",
    "true",
    "Whether a Broker or a source keeps the events that are given up and have no sink. Its annotation overrides this.",
    parse_bool,
)
BACKLOG_SECONDS = Setting(
    "PILOTHOUSE_BACKLOG_SECONDS",
    "60",
    "How often the backlogs of busy queues are read from Cloud Monitoring. 0 never reads them.",
    parse_count,
)

SETTINGS = (
    BROKER_URL,
    ADMIN_RATE,
    VERIFY_SECONDS,
    QUOTA,
    REGIONS,
    CROSS_NAMESPACE,
    KEEP_DEAD_LETTERS,
    BACKLOG_SECONDS,
    SIZE_LIMIT,
    *PUBSUB_SETTINGS,
)


class TopicRule(Value, frozen=True, forbid_unknown_fields=True):
    namespaces: Annotated[tuple[str, ...], Meta(description="Names, in which * stands for any text.")]
    topics: Annotated[tuple[str, ...], Meta(description="Topic IDs, in which * stands for any text.")]
    projects: Annotated[
        tuple[str, ...], Meta(description="Project IDs, likewise. Default: Pilothouse's own.")
    ] = ()


class BucketRule(Value, frozen=True, forbid_unknown_fields=True):
    namespaces: Annotated[tuple[str, ...], Meta(description="Names, in which * stands for any text.")]
    buckets: Annotated[tuple[str, ...], Meta(description="Bucket names, likewise.")]
    projects: Annotated[
        tuple[str, ...],
        Meta(description="Where the source's topic may be made. Default: Pilothouse's own project."),
    ] = ()


class AuditLogRule(Value, frozen=True, forbid_unknown_fields=True):
    namespaces: Annotated[tuple[str, ...], Meta(description="Names, in which * stands for any text.")]
    services: Annotated[tuple[str, ...], Meta(description="Values of serviceName, likewise.")]
    methods: Annotated[
        tuple[str, ...], Meta(description="Values of methodName, likewise. Default: all.")
    ] = ()
    resources: Annotated[
        tuple[str, ...], Meta(description="Values of resourceName, likewise. Default: all.")
    ] = ()
    projects: Annotated[
        tuple[str, ...], Meta(description="Project IDs, likewise. Default: Pilothouse's own.")
    ] = ()


class DestinationRule(Value, frozen=True, forbid_unknown_fields=True):
    namespaces: Annotated[tuple[str, ...], Meta(description="Names, in which * stands for any text.")]
    hosts: Annotated[tuple[str, ...], Meta(description="Host names, likewise, or addresses and CIDRs.")]


class EventingPolicy(Value, frozen=True):
    broker_classes: Annotated[
        tuple[str, ...],
        Meta(description="Other Broker classes to serve while their own controller is not running."),
    ] = ()
    default_authorization_mode: Annotated[
        Mode, Meta(description="Who may send to a Broker that no EventPolicy applies to.")
    ] = DEFAULT_MODE
    inherit_queues_from: Annotated[
        tuple[str, ...],
        Meta(
            description="Clusters whose retained queues may be taken over, each by the uid of its kube-system."
        ),
    ] = ()
    allowed_sink_topics: Annotated[
        tuple[TopicRule, ...] | None,
        Meta(
            description="Which namespaces may name which topics as a pubsub:// sink, beside those labelled for them."
        ),
    ] = None
    allowed_destinations: Annotated[
        tuple[DestinationRule, ...] | None,
        Meta(
            description="Where namespaces may deliver, beside their own Services, Brokers and public addresses."
        ),
    ] = None


class SourcePolicy(Value, frozen=True, forbid_unknown_fields=True):
    allowed_topics: Annotated[
        tuple[TopicRule, ...] | None,
        Meta(description="Which namespaces may read which topics, beside those labelled for them."),
    ] = None
    allowed_buckets: Annotated[
        tuple[BucketRule, ...] | None,
        Meta(description="Which namespaces may watch which buckets, beside those labelled for them."),
    ] = None
    allowed_audit_logs: Annotated[
        tuple[AuditLogRule, ...] | None, Meta(description="Which namespaces may read which audit logs.")
    ] = None


def _topic_faults(field: str, rules: Iterable[TopicRule] | None) -> Iterator[FieldError]:
    for index, rule in enumerate(rules or ()):
        if any("/" in each for each in rule.topics):
            fix = "takes bare IDs, such as uploads-*; the project goes in projects"
            yield FieldError(f"{field}[{index}].topics", fix)


def _validate_eventing(policy: EventingPolicy) -> Iterator[FieldError]:
    yield from _topic_faults("allowedSinkTopics", policy.allowed_sink_topics)
    for index, rule in enumerate(policy.allowed_destinations or ()):
        if not all(map(_is_host_or_network, rule.hosts)):
            fix = "takes names such as *.corp.example, or CIDRs such as 10.8.0.0/16, with no scheme, port or path"
            yield FieldError(f"allowedDestinations[{index}].hosts", fix)


def _validate_sources(policy: SourcePolicy) -> Iterator[FieldError]:
    yield from _topic_faults("allowedTopics", policy.allowed_topics)
    for index, rule in enumerate(policy.allowed_buckets or ()):
        if any("/" in each for each in rule.buckets):
            yield FieldError(
                f"allowedBuckets[{index}].buckets", "takes bare names, such as shop-*, with no gs://"
            )


def _is_host_or_network(text: str) -> bool:
    with suppress(ValueError):
        return bool(ip_network(text, strict=False))
    return re.fullmatch(r"[\w*.-]*[a-zA-Z*][\w*.-]*", text, re.ASCII) is not None and not re.match(
        r"[\d.]+\*", text
    )


POLICY = Section(
    "eventing", EventingPolicy, "Which Brokers are served, and what events may reach.", _validate_eventing
)
SOURCE_POLICY = Section(
    "sources",
    SourcePolicy,
    "Which topics, buckets and audit logs sources may watch.",
    _validate_sources,
)


def broker_base(settings: Settings) -> str:
    return (
        settings[BROKER_URL] or f"http://pilothouse-broker.{settings.namespace}.svc.{settings.cluster_domain}"
    )


def broker_address(settings: Settings, inlet: Key | str) -> str:
    """From an inlet's key in the targets-config."""
    return f"{broker_base(settings)}/{inlet}"
