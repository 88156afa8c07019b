"""Checks for `doctor` before a move from knative-gcp or an upgrade: what still runs, and what would stop."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import ClassVar

import msgspec

from reconcilers.api import (
    CONTROL_PLANE_KEY,
    Client,
    ControlPlane,
    Deployment,
    Finding,
    Kind,
    NotFound,
    Object,
    Review,
    Settings,
)
from reconcilers.eventing.queues.specs import RETRY_QUEUE_READY
from reconcilers.eventing.queues.user_topics import TOPIC_GIVEN, is_granted, rule_for
from reconcilers.eventing.settings import POLICY, SOURCE_POLICY, EventingPolicy
from reconcilers.eventing.sources.admission import validate_cloud_pubsub
from reconcilers.eventing.sources.gcp.pubsub import PullSubscription
from reconcilers.eventing.sources.types import CloudPubSubSource
from reconcilers.eventing.types import TRIGGER_FINALIZER, Broker, Trigger

_EVENTS = "events.cloud.google.com"


class CloudStorageSource(Object, frozen=True):
    KIND: ClassVar[Kind] = Kind(_EVENTS, "v1", "CloudStorageSource", "cloudstoragesources")


class CloudSchedulerSource(Object, frozen=True):
    KIND: ClassVar[Kind] = Kind(_EVENTS, "v1", "CloudSchedulerSource", "cloudschedulersources")


class CloudAuditLogsSource(Object, frozen=True):
    KIND: ClassVar[Kind] = Kind(_EVENTS, "v1", "CloudAuditLogsSource", "cloudauditlogssources")


class CloudBuildSource(Object, frozen=True):
    KIND: ClassVar[Kind] = Kind(_EVENTS, "v1", "CloudBuildSource", "cloudbuildsources")


_REPLACEMENTS: dict[type[Object], str] = {
    CloudStorageSource: "a notification of the bucket on a topic, and a CloudPubSubSource",
    CloudSchedulerSource: "a PingSource",
    CloudAuditLogsSource: "a log sink to a topic, and a CloudPubSubSource",
    CloudBuildSource: "a CloudPubSubSource on the topic cloud-builds",
    PullSubscription: "a CloudPubSubSource",
}


async def check_what_a_move_stops(client: Client, settings: Settings) -> AsyncIterator[Finding]:
    findings = [each async for each in _unserved_kinds(client)]
    findings += [each async for each in _refused_sources(client, settings)]
    for each in findings or [Finding("ok", "no source or channel depends on knative-gcp")]:
        yield each


async def _unserved_kinds(client: Client) -> AsyncIterator[Finding]:
    for kind, replacement in _REPLACEMENTS.items():
        try:
            found, _ = await client.list(kind)
        except NotFound:
            continue
        for each in found:
            # A PullSubscription with an owner is a part of a source, which is named itself.
            if kind is not PullSubscription or not each.metadata.owner_references:
                message = f"{kind.KIND.name} {each.key} stops with knative-gcp, since Pilothouse does not run its kind"
                yield Finding("warning", message, f"replace it with {replacement}")


async def _refused_sources(client: Client, settings: Settings) -> AsyncIterator[Finding]:
    try:
        sources, _ = await client.list(CloudPubSubSource)
    except NotFound:
        return
    policy = SOURCE_POLICY.read(await client.get(ControlPlane, CONTROL_PLANE_KEY))[0]
    rules = policy.allowed_topics if policy else None
    for source in sources:
        named, project = f"CloudPubSubSource {source.key}", source.spec.project or settings.project
        asked = source.metadata.namespace, project, source.spec.topic, settings.project
        goes_on = rules is None and project == settings.project and source.status.subscription_id
        running = source.status.is_true("Deployed") and source.status.is_true(RETRY_QUEUE_READY)
        if faults := source.faults or tuple(validate_cloud_pubsub(Review(source, None, settings))):
            yield Finding("warning", f"{named} stops with knative-gcp: {faults[0]}", "correct or recreate it")
        elif not (goes_on or running or is_granted(rules, *asked)):
            message = (
                f"{named} stops with knative-gcp, unless {source.spec.topic} in {project} is given to it"
            )
            yield Finding(
                "warning", message, SOURCE_POLICY.grant_command(policy, "allowedTopics", rule_for(*asked))
            )


async def check_sink_topics(client: Client, settings: Settings) -> AsyncIterator[Finding]:
    """Names each `pubsub://` sink that no rule gives to its namespace, and that does not resolve by its label."""
    policy = POLICY.read(await client.get(ControlPlane, CONTROL_PLANE_KEY))[0] or EventingPolicy()
    owners: list[Broker | Trigger] = []
    with suppress(NotFound):
        owners += [each for each in (await client.list(Broker))[0] if each.ours]
        triggers, _ = await client.list(Trigger)
        owners += [each for each in triggers if TRIGGER_FINALIZER in each.metadata.finalizers]
    for owner in owners:
        sink = owner.spec.delivery.dead_letter_sink if owner.spec.delivery else None
        if sink is None or not sink.uri.startswith("pubsub://"):
            continue
        topic, resolved = sink.uri.removeprefix("pubsub://"), owner.status.condition("DeadLetterSinkResolved")
        asked = owner.metadata.namespace, settings.project, topic, settings.project
        if not is_granted(policy.allowed_sink_topics, *asked) and not (
            resolved and resolved.reason == TOPIC_GIVEN
        ):
            message = f"{owner.KIND.name} {owner.key} holds its events until it is given the topic {topic} of its sink"
            rule = msgspec.to_builtins(rule_for(*asked))
            yield Finding("warning", message, patch={"eventing": {"allowedSinkTopics": [rule]}})


_NAMESPACES = ("cloud-run-events", "events-system")
_LABEL = "events.cloud.google.com/release"
_PULLERS = ("default-brokercell-fanout", "default-brokercell-retry")


async def check_knative_gcp(client: Client, settings: Settings) -> AsyncIterator[Finding]:
    for name in ("controller", *_PULLERS):
        deployments, _ = await client.list(Deployment, fields=f"metadata.name={name}")
        for each in deployments:
            namespace = each.metadata.namespace
            if name in _PULLERS:
                harm = "takes events from the same queues, and delivers them by its own routes"
            elif namespace in _NAMESPACES or _LABEL in each.metadata.labels:
                harm = "would fight ours over Brokers, Triggers and their queues"
            else:
                continue
            if each.spec.replicas:
                fix = f"kubectl -n {namespace} scale deployment {name} --replicas=0"
                yield Finding("failed", f"knative-gcp's {each.key} {harm}", fix)
