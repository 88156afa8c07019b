"""cloudstoragesource-controller: has a bucket announce its changes on a CloudStorageSource's own topic."""

import re
from typing import Any, ClassVar

from reconcilers.api import CloudResource, Context, Failed, FieldError, Kind, Review, Stalled
from reconcilers.cloud.endpoints import STORAGE
from reconcilers.cloud.errors import GoogleError
from reconcilers.cloud.rest import google_rest
from reconcilers.eventing.admission import Faults
from reconcilers.eventing.queues.provisioner import provisioner
from reconcilers.eventing.queues.user_topics import NAMESPACE_LABEL, fits
from reconcilers.eventing.settings import SOURCE_POLICY, BucketRule, SourcePolicy
from reconcilers.eventing.sources.admission import validate_google_source
from reconcilers.eventing.sources.gcp import methods
from reconcilers.eventing.sources.gcp.adapter import (
    SUBSCRIPTION_READY,
    TOPIC_READY,
    google_controller,
    in_pubsub,
    spec_of,
)
from reconcilers.eventing.sources.gcp.own_topic import WithOwnTopic
from reconcilers.eventing.sources.gcp.pulling import Grant
from reconcilers.eventing.sources.types import (
    BUCKETS,
    OBJECT_TYPES,
    GoogleSource,
    GoogleSpec,
    GoogleStatus,
    google_attributes,
    google_kind,
)

_ALL_TYPES = tuple(OBJECT_TYPES.values())
_BUCKET = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{1,220}[A-Za-z0-9]")
_MAX_OBJECT_NAME = 1024
_NOT_ALLOWED = "BucketNotAllowed"


class CloudStorageSpec(GoogleSpec, frozen=True):
    bucket: str = ""
    event_types: tuple[str, ...] = ()
    object_name_prefix: str = ""


class CloudStorageStatus(GoogleStatus, frozen=True):
    notification_id: str = ""


class CloudStorageSource(GoogleSource, frozen=True):
    KIND: ClassVar[Kind] = google_kind("CloudStorageSource")

    spec: CloudStorageSpec = CloudStorageSpec()
    status: CloudStorageStatus = CloudStorageStatus()


class CloudStorage(WithOwnTopic[CloudStorageSource]):
    kind, condition, not_found = CloudStorageSource, "NotificationReady", "BucketNotFound"

    def attributes(self, ctx: Context, source: CloudStorageSource) -> dict[str, str]:
        return google_attributes("storage", self.types(source)[0], BUCKETS + source.spec.bucket)

    def types(self, source: CloudStorageSource) -> tuple[str, ...]:
        return tuple(dict.fromkeys(source.spec.event_types)) or _ALL_TYPES

    def feed_id(self, source: CloudStorageSource) -> str:
        return source.status.notification_id

    def missing_grant(
        self, source: CloudStorageSource, policy: SourcePolicy, own_project: str
    ) -> Grant | None:
        namespace, bucket, project = (
            source.metadata.namespace,
            source.spec.bucket,
            source.spec.project or own_project,
        )
        if any(
            fits(namespace, rule.namespaces)
            and fits(bucket, rule.buckets)
            and fits(project, rule.projects or (own_project,))
            for rule in policy.allowed_buckets or ()
        ):
            return None
        return Grant(
            "allowedBuckets",
            BucketRule((namespace,), (bucket,), () if project == own_project else (project,)),
        )

    async def refusal(self, ctx: Context, source: CloudStorageSource, command: str) -> Stalled | None:
        namespace, bucket = source.metadata.namespace, source.spec.bucket
        refused = f"This namespace may not watch gs://{bucket}"
        # A bucket's label cannot give the right to make a topic in another project.
        if spec_of(ctx, source).location:
            message = f"{refused} through the project {source.spec.project}. An admin can run: {command}"
            return Stalled(_NOT_ALLOWED, message)
        try:
            found = await ctx.use(google_rest).call(methods.GET_BUCKET, bucket)
            if found.get("labels", {}).get(NAMESPACE_LABEL) == namespace:
                return None
        except GoogleError as error:
            if error.code not in ("NOT_FOUND", "PERMISSION_DENIED", "INVALID_ARGUMENT"):
                raise Failed("CallFailed", str(error), "Unknown") from None
            refused += f", whose label could not be read with {error.permission} ({error})"
        ctx.requeue_after(60)
        label = f"{NAMESPACE_LABEL}={namespace}"
        return Stalled(_NOT_ALLOWED, f"{refused}. An admin can label the bucket {label}, or run: {command}")

    async def ensure_feed(self, ctx: Context, source: CloudStorageSource, topic: str) -> None:
        rest, bucket, reported = ctx.use(google_rest), source.spec.bucket, source.status.notification_id
        wanted: dict[str, Any] = {
            "topic": _reference(topic),
            "payload_format": "JSON_API_V1",
            "event_types": [name for name, type in OBJECT_TYPES.items() if type in self.types(source)],
        }
        if source.spec.object_name_prefix:
            wanted["object_name_prefix"] = source.spec.object_name_prefix
        project = (await rest.call(methods.GET_BUCKET, bucket))["projectNumber"]
        agent = (await rest.call(methods.GET_SERVICE_AGENT, project))["email_address"]
        await ctx.use(provisioner).admin.let_publish(topic, f"serviceAccount:{agent}")

        found = await _notifications(ctx, bucket, topic)
        right = [each for each in found if _effect(each) == _effect(wanted)]
        kept = min(right, key=lambda each: each["id"] != reported, default=None)
        if kept is None:
            kept = await rest.call(methods.CREATE_NOTIFICATION, bucket, body=wanted)
            if reported:
                message = f"The notification {reported} was gone or wrong, so changes until now may not be announced"
                ctx.event("NotificationRecreated", message)
        ctx.set_status(notification_id=kept["id"])
        for each in found:
            if each is not kept:
                await rest.find(methods.DELETE_NOTIFICATION, bucket, each["id"])

    async def delete_feed(self, ctx: Context, source: CloudStorageSource, topic: str) -> None:
        bucket = source.spec.bucket
        for each in await _notifications(ctx, bucket, topic) if _BUCKET.fullmatch(bucket) else ():
            await ctx.use(google_rest).find(methods.DELETE_NOTIFICATION, bucket, each["id"])


async def _notifications(ctx: Context, bucket: str, topic: str) -> list[dict[str, Any]]:
    """Google names them, so only its topic finds one whose answer was lost. A missing bucket has none."""
    listed = await ctx.use(google_rest).find(methods.LIST_NOTIFICATIONS, bucket) or {}
    return [each for each in listed.get("items", ()) if each["topic"] == _reference(topic)]


def _reference(topic: str) -> str:
    return f"//pubsub.googleapis.com/{topic}"


def _effect(notification: dict[str, Any]) -> object:
    types = set(notification.get("event_types") or OBJECT_TYPES)
    return types, notification["payload_format"], notification.get("object_name_prefix", "")


def _validate(review: Review[CloudStorageSource]) -> Faults:
    spec = review.object.spec
    if not _BUCKET.fullmatch(spec.bucket):
        fault = f'"{spec.bucket[:80]}" is no bucket name' if spec.bucket else "is required"
        yield FieldError(
            "spec.bucket", f"{fault}; write one such as shop-invoices, with no gs:// and no path"
        )
    for index, type in enumerate(spec.event_types):
        if type not in _ALL_TYPES:
            yield FieldError(f"spec.eventTypes[{index}]", f"must be one of {', '.join(_ALL_TYPES)}")
    if len(spec.object_name_prefix.encode()) > _MAX_OBJECT_NAME or re.search(
        "[\r\n]", spec.object_name_prefix
    ):
        yield FieldError("spec.objectNamePrefix", f"must be one line of at most {_MAX_OBJECT_NAME} bytes")
    yield from validate_google_source(
        review, lambda field, value: set(value or _ALL_TYPES) if field == "event_types" else value
    )


def _cloud_resources(source: CloudStorageSource) -> list[CloudResource]:
    id = source.status.notification_id
    name = f"projects/_/buckets/{source.spec.bucket}/notificationConfigs/{id}"
    return [CloudResource("Cloud Storage", "Notification", name)] * bool(id) + in_pubsub(source)


CLOUD_STORAGE_SOURCE = google_controller(
    CloudStorage(),
    _validate,
    {"event_types": list(_ALL_TYPES)},
    summary="Gives each CloudStorageSource a topic, and a notification on its bucket.",
    conditions=(SUBSCRIPTION_READY, TOPIC_READY, CloudStorage.condition),
    sections=(SOURCE_POLICY,),
    shared=(google_rest,),
    settings=STORAGE,
    cloud_resources=_cloud_resources,
)
