"""cloudschedulersource-controller: gives a CloudSchedulerSource's schedule to the data plane. It makes no job.

An adopted source has a job and a subscription of knative-gcp's. The data plane delivers what waits in the subscription.
"""

import re
import time
from typing import ClassVar

from msgspec.structs import replace

from reconcilers.api import Address, Context, FieldError, Kind, Review
from reconcilers.cloud.endpoints import SCHEDULER
from reconcilers.eventing.admission import Faults
from reconcilers.eventing.queues.provisioner import provisioner
from reconcilers.eventing.queues.retention import find, retention_of
from reconcilers.eventing.queues.specs import Retention
from reconcilers.eventing.sources.admission import validate_google_source
from reconcilers.eventing.sources.gcp.adapter import (
    SUBSCRIPTION_READY,
    GoogleAdapter,
    blaming,
    google_controller,
    project_of,
    report_ignored_identity,
    spec_of,
)
from reconcilers.eventing.sources.schedule import BadSchedule, schedule_of
from reconcilers.eventing.sources.types import (
    GoogleSource,
    GoogleSpec,
    GoogleStatus,
    SchedulerConfig,
    google_attributes,
    google_kind,
)

JOB_PREFIX = "cre-scheduler-"
_JOB_READY = "JobReady"
_LOCATION = re.compile(r"[a-z][a-z0-9-]{0,62}")


class CloudSchedulerSpec(GoogleSpec, frozen=True):
    location: str = ""
    schedule: str = ""
    data: str = ""


class CloudSchedulerStatus(GoogleStatus, frozen=True):
    # Only knative-gcp sets it.
    job_name: str = ""


class CloudSchedulerSource(GoogleSource, frozen=True):
    KIND: ClassVar[Kind] = google_kind("CloudSchedulerSource")

    spec: CloudSchedulerSpec = CloudSchedulerSpec()
    status: CloudSchedulerStatus = CloudSchedulerStatus()


class CloudScheduler(GoogleAdapter[CloudSchedulerSource, SchedulerConfig]):
    kind, config = CloudSchedulerSource, SchedulerConfig
    unconfigured = ("NoSink", "It starts to tick once it has a sink")

    def attributes(self, ctx: Context, source: CloudSchedulerSource) -> dict[str, str]:
        job = f"//cloudscheduler.googleapis.com/{job_of(source, project_of(ctx, source))}"
        return google_attributes("scheduler", "google.cloud.scheduler.job.v1.executed", job)

    async def configure(
        self, ctx: Context, source: CloudSchedulerSource, before: SchedulerConfig | None, sink: Address | None
    ) -> SchedulerConfig | None:
        report_ignored_identity(ctx, source)
        ctx.set_status(project_id=project_of(ctx, source))
        ctx.mark(_JOB_READY, "True")
        subscription = before.subscription if before else ""
        async with ctx.step(SUBSCRIPTION_READY, keep_going=True):
            with blaming(self.topic_id(ctx, source)):
                subscription = await self._inherited(ctx, source)
        if sink is None and before is None:
            return None
        spec = source.spec
        since = before.since if before and before.schedule == spec.schedule else int(time.time())
        return SchedulerConfig(spec.schedule, "", spec.data.encode(), since, subscription)

    async def finalize(self, ctx: Context, source: CloudSchedulerSource, retention: Retention) -> None:
        if source.status.subscription_id:
            await self.release(ctx, source, retention)
        if source.status.job_name:
            command = deletion(job_of(source, project_of(ctx, source)))
            ctx.event("JobLeftOver", f"If knative-gcp's job is still there, run: {command}", lasting=True)
        await self.remove_parts(ctx, source)

    async def _inherited(self, ctx: Context, source: CloudSchedulerSource) -> str:
        """The full name of knative-gcp's subscription, for as long as it exists."""
        provision, spec, retention = (
            ctx.use(provisioner),
            spec_of(ctx, source),
            await retention_of(ctx, source),
        )
        if source.status.subscription_id:
            await self.adopt(ctx, source, spec, retention)
        id = await find(ctx, spec, retention, "")
        if not provision.index.get(id) or (actual := await provision.get_subscription(id)) is None:
            return ""
        provision.use(ctx, id)
        wanted = replace(actual, labels=spec.labels_for(retention), exactly_once=False)
        await provision.ensure_subscription(ctx, SUBSCRIPTION_READY, wanted)
        ctx.set_status(subscription_id=id.rpartition("/")[2], topic_id=actual.topic.rpartition("/")[2])
        return provision.admin.pubsub.subscription(id)


def deletion(job: str) -> str:
    *_, project, _, location, _, id = job.split("/")
    return f"gcloud scheduler jobs delete {id} --location={location} --project={project}"


def job_of(source: CloudSchedulerSource, project: str) -> str:
    location = source.spec.location if _LOCATION.fullmatch(source.spec.location) else "LOCATION"
    return f"projects/{project}/locations/{location}/jobs/{JOB_PREFIX}{source.metadata.uid}"


def _validate(review: Review[CloudSchedulerSource]) -> Faults:
    spec = review.object.spec
    if not _LOCATION.fullmatch(spec.location):
        fault = f'"{spec.location[:80]}" is no region' if spec.location else "is required"
        yield FieldError("spec.location", f"{fault}; write one such as us-central1")
    if len(spec.schedule.split()) != 5 or "=" in spec.schedule:
        yield FieldError("spec.schedule", 'must be five cron fields, in UTC, such as "*/5 * * * *"')
    else:
        try:
            schedule_of(spec.schedule, "")
        except BadSchedule as error:
            yield FieldError("spec.schedule", str(error))
    if not spec.data:
        yield FieldError("spec.data", "is required; give the text that each event is to carry")
    yield from validate_google_source(review)


CLOUD_SCHEDULER_SOURCE = google_controller(
    CloudScheduler(),
    _validate,
    summary="Resolves each CloudSchedulerSource's sink, and gives its schedule to the data plane.",
    conditions=(SUBSCRIPTION_READY, _JOB_READY),
    settings=SCHEDULER,
)
