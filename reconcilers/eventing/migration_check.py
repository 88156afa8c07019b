"""Checks for `doctor` on a move from knative-gcp: whether it still runs, and what would stop with it."""

from collections.abc import AsyncIterator
from typing import ClassVar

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
from reconcilers.eventing.sources.admission import validate_cloud_pubsub
from reconcilers.eventing.sources.cloud_pubsub import PullSubscription
from reconcilers.eventing.sources.policy import POLICY, SourcePolicy
from reconcilers.eventing.sources.types import CloudPubSubSource

_EVENTS = "events.cloud.google.com"


class CloudStorageSource(Object, frozen=True):
    KIND: ClassVar[Kind] = Kind(_EVENTS, "v1", "CloudStorageSource", "cloudstoragesources")


class CloudSchedulerSource(Object, frozen=True):
    KIND: ClassVar[Kind] = Kind(_EVENTS, "v1", "CloudSchedulerSource", "cloudschedulersources")


class CloudAuditLogsSource(Object, frozen=True):
    KIND: ClassVar[Kind] = Kind(_EVENTS, "v1", "CloudAuditLogsSource", "cloudauditlogssources")


class CloudBuildSource(Object, frozen=True):
    KIND: ClassVar[Kind] = Kind(_EVENTS, "v1", "CloudBuildSource", "cloudbuildsources")


class Channel(Object, frozen=True):
    KIND: ClassVar[Kind] = Kind("messaging.cloud.google.com", "v1beta1", "Channel", "channels")


_REPLACEMENTS: dict[type[Object], str] = {
    CloudStorageSource: "a notification of the bucket on a topic, and a CloudPubSubSource",
    CloudSchedulerSource: "a PingSource",
    CloudAuditLogsSource: "a log sink to a topic, and a CloudPubSubSource",
    CloudBuildSource: "a CloudPubSubSource on the topic cloud-builds",
    Channel: "a Broker, with a Trigger for each subscriber",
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
    policy = POLICY.read(await client.get(ControlPlane, CONTROL_PLANE_KEY))[0] or SourcePolicy()
    for source in sources:
        named, project = f"CloudPubSubSource {source.key}", source.spec.project or settings.project
        if faults := source.faults or tuple(validate_cloud_pubsub(Review(source, None, settings))):
            yield Finding("warning", f"{named} stops with knative-gcp: {faults[0]}", "correct or recreate it")
        elif not policy.allows(source.metadata.namespace, project, source.spec.topic, settings.project):
            message = (
                f"{named} stops with knative-gcp, since it may not read {source.spec.topic} in {project}"
            )
            yield Finding("warning", message, "add a rule to spec.sources.allowedTopics on the ControlPlane")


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
