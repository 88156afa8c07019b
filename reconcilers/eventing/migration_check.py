"""Checks for `doctor` before a move from knative-gcp or an upgrade: what still runs, and what would stop."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from reconcilers.api import (
    CONTROL_PLANE_KEY,
    Client,
    ControlPlane,
    Deployment,
    Descriptor,
    Finding,
    NotFound,
    Object,
    Review,
    Settings,
)
from reconcilers.cloud.errors import GoogleError
from reconcilers.cloud.rest import open_rest
from reconcilers.eventing.queues.specs import RETRY_QUEUE_READY
from reconcilers.eventing.queues.user_topics import TOPIC_GIVEN, is_granted, rule_for
from reconcilers.eventing.settings import POLICY, SOURCE_POLICY, EventingPolicy, SourcePolicy
from reconcilers.eventing.sources.gcp.adapter import PullSubscription
from reconcilers.eventing.sources.gcp.audit_logs import CLOUD_AUDIT_LOGS_SOURCE, CloudAuditLogs
from reconcilers.eventing.sources.gcp.build import CLOUD_BUILD_SOURCE, CloudBuild
from reconcilers.eventing.sources.gcp.methods import LIST_JOBS, LIST_LOCATIONS
from reconcilers.eventing.sources.gcp.pubsub import CLOUD_PUBSUB_SOURCE, CloudPubSub
from reconcilers.eventing.sources.gcp.pulling import Pulling
from reconcilers.eventing.sources.gcp.scheduler import (
    CLOUD_SCHEDULER_SOURCE,
    JOB_PREFIX,
    CloudSchedulerSource,
    deletion,
    job_of,
)
from reconcilers.eventing.sources.gcp.storage import CLOUD_STORAGE_SOURCE, CloudStorage
from reconcilers.eventing.sources.types import Source
from reconcilers.eventing.types import TRIGGER_FINALIZER, Broker, Trigger

T = TypeVar("T", bound=Object)

_KINDS: tuple[Descriptor[Any], ...] = (
    CLOUD_PUBSUB_SOURCE,
    CLOUD_STORAGE_SOURCE,
    CLOUD_SCHEDULER_SOURCE,
    CLOUD_BUILD_SOURCE,
    CLOUD_AUDIT_LOGS_SOURCE,
)
_PULLING: dict[type[Object], Pulling[Any]] = {
    each.kind: each for each in (CloudPubSub(), CloudStorage(), CloudBuild(), CloudAuditLogs())
}


async def check_what_a_move_stops(client: Client, settings: Settings) -> AsyncIterator[Finding]:
    findings = [each async for each in _refused_sources(client, settings)]
    for each in await _listed(client, PullSubscription) or ():
        # One with an owner is a part of a source.
        if not each.metadata.owner_references:
            message = (
                f"PullSubscription {each.key} stops with knative-gcp, since Pilothouse does not run its kind"
            )
            findings.append(Finding("warning", message, "replace it with a CloudPubSubSource"))
    for finding in findings or [Finding("ok", "no source or channel depends on knative-gcp")]:
        yield finding


async def _listed(client: Client, kind: type[T]) -> list[T] | None:
    """None without the kind's CRD."""
    try:
        return (await client.list(kind))[0]
    except NotFound:
        return None


async def _refused_sources(client: Client, settings: Settings) -> AsyncIterator[Finding]:
    stored = SOURCE_POLICY.read(await client.get(ControlPlane, CONTROL_PLANE_KEY))[0]
    policy = stored or SourcePolicy()
    for descriptor in _KINDS:
        assert descriptor.admission is not None
        adapter = _PULLING.get(descriptor.kind)
        for source in await _listed(client, descriptor.kind) or ():
            stops = f"{source.KIND.name} {source.key} stops with knative-gcp"
            if faults := source.faults or tuple(
                descriptor.admission.validate(Review(source, None, settings))
            ):
                yield Finding("warning", f"{stops}: {faults[0]}", "correct or recreate it")
            elif adapter and (grant := adapter.missing_grant(source, policy, settings.project)):
                goes_on = source.status.subscription_id and adapter.needs_no_grant(
                    source, policy, settings.project
                )
                if not goes_on and not _is_ours(source):
                    yield Finding(
                        "warning", f"{stops}, unless it is given what it watches", grant.command(stored)
                    )


def _is_ours(source: Source) -> bool:
    return source.status.is_true("Deployed") and source.status.is_true(RETRY_QUEUE_READY)


async def check_scheduler_jobs(client: Client, settings: Settings) -> AsyncIterator[Finding]:
    """Names knative-gcp's Cloud Scheduler jobs whose sources we tick now, or are gone."""
    sources = await _listed(client, CloudSchedulerSource) or []
    projects = {each.spec.project or settings.project for each in sources if each.status.job_name}
    if await _listed(client, PullSubscription) is not None:
        projects.add(settings.project)
    by_job = {JOB_PREFIX + each.metadata.uid: each for each in sources}
    for project in sorted(projects):
        try:
            jobs, doubt = await _jobs_in(project, settings), ""
        except GoogleError as error:
            named = (each for each in sources if (each.spec.project or settings.project) == project)
            jobs = [job_of(each, project) for each in named if each.status.job_name]
            doubt = f", unless it has been deleted ({error})"
        for job in jobs:
            source = by_job.get(job.rpartition("/")[2])
            if source is None or _is_ours(source):
                why = (
                    f"Pilothouse ticks {source.key} itself" if source else "this cluster has no source for it"
                )
                yield Finding(
                    "warning", f"the Cloud Scheduler job {job} is left over{doubt}: {why}", deletion(job)
                )


async def _jobs_in(project: str, settings: Settings) -> list[str]:
    async with open_rest(settings) as rest:
        locations = await rest.list(LIST_LOCATIONS, "locations", project)
        jobs = [
            job
            for each in locations
            for job in await rest.list(LIST_JOBS, "jobs", project, each["locationId"])
        ]
    return [each["name"] for each in jobs if f"/jobs/{JOB_PREFIX}" in each["name"]]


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
