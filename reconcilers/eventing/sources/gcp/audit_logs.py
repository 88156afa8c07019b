"""cloudauditlogssource-controller: routes a project's audit log entries to a CloudAuditLogsSource's own topic."""

import glob
import json
import re
from typing import ClassVar

from reconcilers.api import CloudResource, Context, FieldError, Kind, Review, Stalled
from reconcilers.cloud.endpoints import LOGGING
from reconcilers.cloud.rest import google_rest
from reconcilers.eventing.admission import Faults
from reconcilers.eventing.queues import specs
from reconcilers.eventing.queues.provisioner import provisioner
from reconcilers.eventing.queues.user_topics import fits
from reconcilers.eventing.settings import SOURCE_POLICY, AuditLogRule, SourcePolicy
from reconcilers.eventing.sources.admission import validate_google_source
from reconcilers.eventing.sources.gcp import methods
from reconcilers.eventing.sources.gcp.adapter import (
    SUBSCRIPTION_READY,
    TOPIC_READY,
    google_controller,
    in_pubsub,
    project_of,
)
from reconcilers.eventing.sources.gcp.own_topic import WithOwnTopic
from reconcilers.eventing.sources.gcp.pulling import Grant
from reconcilers.eventing.sources.types import (
    AUDIT_LOG,
    AUDIT_LOGS,
    GoogleSource,
    GoogleSpec,
    GoogleStatus,
    google_attributes,
    google_kind,
)

_NAME = re.compile(r"[\w./:-]{1,256}", re.ASCII)
_MAX_RESOURCE, _MAX_SINK_ID = 1024, 100


class CloudAuditLogsSpec(GoogleSpec, frozen=True):
    service_name: str = ""
    method_name: str = ""
    resource_name: str = ""


class CloudAuditLogsStatus(GoogleStatus, frozen=True):
    stackdriver_sink: str = ""


class CloudAuditLogsSource(GoogleSource, frozen=True):
    KIND: ClassVar[Kind] = google_kind("CloudAuditLogsSource")

    spec: CloudAuditLogsSpec = CloudAuditLogsSpec()
    status: CloudAuditLogsStatus = CloudAuditLogsStatus()


class CloudAuditLogs(WithOwnTopic[CloudAuditLogsSource]):
    kind, condition = CloudAuditLogsSource, "SinkReady"

    def attributes(self, ctx: Context, source: CloudAuditLogsSource) -> dict[str, str]:
        """The data plane adds each entry's log to the source."""
        project = f"{AUDIT_LOGS}projects/{project_of(ctx, source)}"
        return google_attributes("audit", "google.cloud.audit.log.v1.written", project)

    def feed_id(self, source: CloudAuditLogsSource) -> str:
        return source.status.stackdriver_sink

    def missing_grant(
        self, source: CloudAuditLogsSource, policy: SourcePolicy, own_project: str
    ) -> Grant | None:
        spec, namespace, project = source.spec, source.metadata.namespace, source.spec.project or own_project
        if any(
            fits(namespace, rule.namespaces)
            and fits(project, rule.projects or (own_project,))
            and fits(spec.service_name, rule.services)
            and fits(spec.method_name, rule.methods or ("*",))
            and fits(spec.resource_name, rule.resources or ("*",))
            for rule in policy.allowed_audit_logs or ()
        ):
            return None
        resources = (glob.escape(spec.resource_name),) if spec.resource_name else ()
        projects = () if project == own_project else (project,)
        return Grant(
            "allowedAuditLogs",
            AuditLogRule((namespace,), (spec.service_name,), (spec.method_name,), resources, projects),
        )

    async def refusal(self, ctx: Context, source: CloudAuditLogsSource, command: str) -> Stalled:
        logs = f"the audit logs of {source.spec.method_name} in {project_of(ctx, source)}"
        return Stalled(
            "AuditLogsNotAllowed", f"This namespace may not read {logs}. An admin can run: {command}"
        )

    async def ensure_feed(self, ctx: Context, source: CloudAuditLogsSource, topic: str) -> None:
        rest, project, id = ctx.use(google_rest), project_of(ctx, source), sink_id(source)
        wanted = {"destination": f"pubsub.googleapis.com/{topic}", "filter": sink_filter(source.spec)}
        if (sink := await rest.find(methods.GET_SINK, project, id)) is None:
            body = {"name": id, **wanted}
            sink = await rest.call(methods.CREATE_SINK, project, body=body, uniqueWriterIdentity="true")
            if source.status.stackdriver_sink:
                ctx.event("SinkRecreated", f"The log sink {id} was gone, so entries until now may be missing")
        elif not wanted.items() <= sink.items() or sink.get("disabled") or sink.get("exclusions"):
            mask = "destination,filter,disabled,exclusions"
            sink = await rest.call(
                methods.UPDATE_SINK, project, id, body=wanted, uniqueWriterIdentity="true", updateMask=mask
            )
            ctx.event(
                "SinkRepaired", f"The log sink {id} had been changed, so entries until now may be missing"
            )
        ctx.set_status(stackdriver_sink=id)
        await ctx.use(provisioner).admin.let_publish(topic, sink["writerIdentity"])

    async def delete_feed(self, ctx: Context, source: CloudAuditLogsSource, topic: str) -> None:
        await ctx.use(google_rest).find(methods.DELETE_SINK, project_of(ctx, source), sink_id(source))


def sink_id(source: CloudAuditLogsSource) -> str:
    uid = source.metadata.uid
    return f"{specs.stem(specs.source_subscription(source).own_id)[: _MAX_SINK_ID - len(uid) - 1]}_{uid}"


def sink_filter(spec: CloudAuditLogsSpec) -> str:
    """In knative-gcp's order, so that an adopted sink needs no update."""
    fields = {
        "methodName": spec.method_name,
        "serviceName": spec.service_name,
        "resourceName": spec.resource_name,
        '"@type"': AUDIT_LOG,
    }
    return " AND ".join(
        f"protoPayload.{name}={json.dumps(value, ensure_ascii=False)}"
        for name, value in fields.items()
        if value
    )


def _validate(review: Review[CloudAuditLogsSource]) -> Faults:
    spec = review.object.spec
    for path, text, example in (
        ("spec.serviceName", spec.service_name, "pubsub.googleapis.com"),
        ("spec.methodName", spec.method_name, "google.pubsub.v1.Publisher.CreateTopic"),
    ):
        if not _NAME.fullmatch(text):
            fault = f'"{text[:80]}" will not do' if text else "is required"
            yield FieldError(path, f"{fault}; write one exact name, such as {example}")
    if not spec.resource_name.isprintable() or len(spec.resource_name.encode()) > _MAX_RESOURCE:
        yield FieldError("spec.resourceName", f"must be one line of at most {_MAX_RESOURCE} bytes")
    yield from validate_google_source(review)


def _cloud_resources(source: CloudAuditLogsSource) -> list[CloudResource]:
    id = source.status.stackdriver_sink
    name = f"projects/{source.status.project_id}/sinks/{id}"
    return [CloudResource("Cloud Logging", "Log sink", name)] * bool(id) + in_pubsub(source)


CLOUD_AUDIT_LOGS_SOURCE = google_controller(
    CloudAuditLogs(),
    _validate,
    summary="Gives each CloudAuditLogsSource a topic, and a log sink to it.",
    conditions=(SUBSCRIPTION_READY, TOPIC_READY, CloudAuditLogs.condition),
    sections=(SOURCE_POLICY,),
    shared=(google_rest,),
    settings=LOGGING,
    cloud_resources=_cloud_resources,
)
