"""cloudpubsubsource-controller: subscribes a CloudPubSubSource to its topic, or adopts knative-gcp's subscription."""

import re
from contextlib import suppress
from typing import ClassVar

from msgspec.structs import replace

from reconcilers.api import Context, FieldError, Kind, Review, parse_duration
from reconcilers.eventing.admission import TOPIC_ID, Faults
from reconcilers.eventing.queues.admin import Subscription
from reconcilers.eventing.queues.specs import OUR_PREFIX, QueueSpec, Retention
from reconcilers.eventing.settings import SOURCE_POLICY, SourcePolicy
from reconcilers.eventing.sources.admission import validate_google_source
from reconcilers.eventing.sources.gcp.adapter import SUBSCRIPTION_READY, google_controller
from reconcilers.eventing.sources.gcp.pulling import OnUsersTopic
from reconcilers.eventing.sources.types import (
    MESSAGE_TYPE,
    GoogleSource,
    GoogleSpec,
    google_attributes,
    google_kind,
)

_DEFAULTS = {"ack_deadline": "30s", "retention_duration": "168h"}
# durationpy also takes a sign, days and longer units. The original does not.
_GO_UNITS = re.compile(r"0|[0-9.][0-9.nuµmsh]{0,62}[msh]")


class CloudPubSubSpec(GoogleSpec, frozen=True):
    topic: str = ""
    ack_deadline: str = ""
    retention_duration: str = ""
    retain_acked_messages: bool = False


class CloudPubSubSource(GoogleSource, frozen=True):
    KIND: ClassVar[Kind] = google_kind("CloudPubSubSource")

    spec: CloudPubSubSpec = CloudPubSubSpec()


class CloudPubSub(OnUsersTopic[CloudPubSubSource]):
    kind = CloudPubSubSource

    def topic(self, source: CloudPubSubSource) -> str:
        return source.spec.topic

    def attributes(self, ctx: Context, source: CloudPubSubSource) -> dict[str, str]:
        return google_attributes(
            "pubsub", MESSAGE_TYPE, f"//pubsub.googleapis.com/{self.topic_name(ctx, source)}"
        )

    def needs_no_grant(self, source: CloudPubSubSource, policy: SourcePolicy, own_project: str) -> bool:
        # Where 0.2.0 asked for a rule, an upgrade must not lift that.
        return policy.allowed_topics is None and source.spec.project in ("", own_project)

    async def wanted(
        self, ctx: Context, source: CloudPubSubSource, spec: QueueSpec, retention: Retention
    ) -> Subscription:
        deadline, kept = (
            int(parse_duration(getattr(source.spec, name) or each)) for name, each in _DEFAULTS.items()
        )
        return replace(
            await super().wanted(ctx, source, spec, retention),
            ack_deadline=max(deadline, 10),
            retention=kept,
            retain_acked=source.spec.retain_acked_messages,
        )


def go_seconds(text: str) -> float | None:
    """None unless it is a Go duration, such as `1h30m`."""
    with suppress(ValueError, OverflowError):
        return parse_duration(text) if _GO_UNITS.fullmatch(text) else None
    return None


def _validate(review: Review[CloudPubSubSource]) -> Faults:
    spec = review.object.spec
    if not TOPIC_ID.fullmatch(spec.topic):
        fix = "write the bare ID of a topic, such as uploads, and give its project in spec.project"
        yield FieldError(
            "spec.topic",
            f'"{spec.topic[:80]}" is no topic ID; {fix}' if spec.topic else f"is required; {fix}",
        )
    elif spec.topic.lower().startswith(OUR_PREFIX):
        yield FieldError(
            "spec.topic", f"may not be a {OUR_PREFIX} topic, which is a Broker's or a Trigger's own"
        )
    for path, text, least, most, example in (
        ("spec.ackDeadline", spec.ack_deadline, 0, 600, "up to 10m, such as 30s"),
        ("spec.retentionDuration", spec.retention_duration, 600, 168 * 3600, "from 10m to 168h, such as 24h"),
    ):
        if text and ((seconds := go_seconds(text)) is None or not least <= seconds <= most):
            yield FieldError(path, f'"{text[:40]}" will not do; write a duration {example}')
    yield from validate_google_source(review, _meaning)


def _meaning(field: str, value: object) -> object:
    return go_seconds(str(value or _DEFAULTS[field])) if field in _DEFAULTS else value


CLOUD_PUBSUB_SOURCE = google_controller(
    CloudPubSub(),
    _validate,
    _DEFAULTS,
    summary="Subscribes each CloudPubSubSource to its topic, and routes the messages to its sink.",
    conditions=(SUBSCRIPTION_READY,),
    sections=(SOURCE_POLICY,),
)
