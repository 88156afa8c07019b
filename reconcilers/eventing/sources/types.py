"""What the kinds of source, and the data plane, have in common. A spec refuses an unknown field by name."""

from pathlib import Path
from typing import Annotated, ClassVar

from reconcilers.api import Destination, Gate, Kind, Object, Stage, Status, Value
from reconcilers.eventing.types import LARGEST_SPEC, Auth

GATE = Gate("EventSources", Stage.BETA, "PingSources, and the five sources of Google Cloud.")

PING_TYPE = "dev.knative.sources.ping"
MESSAGE_TYPE = "google.cloud.pubsub.topic.v1.messagePublished"
# By the attribute `eventType` of a bucket's message.
OBJECT_TYPES = {
    "OBJECT_FINALIZE": "google.cloud.storage.object.v1.finalized",
    "OBJECT_DELETE": "google.cloud.storage.object.v1.deleted",
    "OBJECT_ARCHIVE": "google.cloud.storage.object.v1.archived",
    "OBJECT_METADATA_UPDATE": "google.cloud.storage.object.v1.metadataUpdated",
}
BUCKETS, AUDIT_LOGS = "//storage.googleapis.com/projects/_/buckets/", "//cloudaudit.googleapis.com/"
AUDIT_LOG = "type.googleapis.com/google.cloud.audit.AuditLog"
DEFAULT_SCHEDULE = "* * * * *"
# The key in `ReplicaReport.extra` by which a data-plane replica says that it runs sources.
RUNS_SOURCES = "runsSources"


def _kind(group: str, name: str) -> Kind:
    plural = f"{name.lower()}s"
    crd = Path(__file__).parents[1] / "crds" / f"{plural}.yaml"
    return Kind(group, "v1", name, plural, crd=crd, condition_fields=("severity",), largest_spec=LARGEST_SPEC)


class Overrides(Value, frozen=True, forbid_unknown_fields=True):
    extensions: dict[str, str] = {}


class SourceSpec(Value, frozen=True, forbid_unknown_fields=True):
    sink: Destination | None = None
    ce_overrides: Overrides | None = None


class EventAttributes(Value, frozen=True):
    type: str = ""
    source: str = ""


class SourceStatus(Status, frozen=True):
    sink_uri: str = ""
    ce_attributes: tuple[EventAttributes, ...] = ()


class Source(Object, frozen=True):
    spec: SourceSpec = SourceSpec()
    status: SourceStatus = SourceStatus()


class PingSpec(SourceSpec, frozen=True):
    schedule: str = ""
    timezone: str = ""
    content_type: str = ""
    data: str = ""
    data_base64: str = ""


class PingConfig(Value, frozen=True):
    """What the data plane's adapter is given."""

    schedule: Annotated[str, 8] = ""
    timezone: Annotated[str, 9] = ""
    data: Annotated[bytes, 10] = b""
    # Unix seconds. No tick before this is owed, because the schedule was another or none.
    since: Annotated[int, 11] = 0


class PingStatus(SourceStatus, frozen=True):
    auth: Auth | None = None


class PingSource(Source, frozen=True):
    KIND: ClassVar[Kind] = _kind("sources.knative.dev", "PingSource")

    spec: PingSpec = PingSpec()
    status: PingStatus = PingStatus()


class SecretKey(Value, frozen=True, forbid_unknown_fields=True):
    name: str = ""
    key: str = ""
    optional: bool = False


class GoogleSpec(SourceSpec, frozen=True):
    project: str = ""
    # These two have no effect. knative-gcp's webhook fills one of them in, so they cannot be refused.
    secret: SecretKey | None = None
    service_account_name: str = ""


class GoogleStatus(SourceStatus, frozen=True):
    project_id: str = ""
    topic_id: str = ""
    subscription_id: str = ""


class GoogleSource(Source, frozen=True):
    spec: GoogleSpec = GoogleSpec()
    status: GoogleStatus = GoogleStatus()


class PullConfig(Value, frozen=True):
    """What the data plane's adapter is given. Subscriptions are named in full, as they may be in another project."""

    subscription: Annotated[str, 12] = ""
    # Earlier subscriptions that lost their topic, and may still hold messages.
    draining: Annotated[tuple[str, ...], 13] = ()


class SchedulerConfig(PingConfig, frozen=True):
    # knative-gcp's, if the source was adopted.
    subscription: Annotated[str, 12] = ""


def google_kind(name: str) -> Kind:
    return _kind("events.cloud.google.com", name)


def google_attributes(product: str, type: str, source: str) -> dict[str, str]:
    schemas = (
        "https://raw.githubusercontent.com/googleapis/google-cloudevents/master/proto/google/events/cloud"
    )
    return {
        "type": type,
        "source": source,
        "dataschema": f"{schemas}/{product}/v1/data.proto",
        "datacontenttype": "application/json",
    }
