"""cloudpubsubsource-controller: subscribes a CloudPubSubSource to its topic, or adopts knative-gcp's subscription."""

import dataclasses
from contextlib import suppress
from typing import ClassVar

from msgspec.structs import replace

from reconcilers.api import (
    Address,
    CloudResource,
    Context,
    Failed,
    Kind,
    Object,
    Read,
    Stalled,
    Waiting,
    Watch,
    Write,
    parse_duration,
)
from reconcilers.cloud.errors import PubSubError
from reconcilers.eventing.queues import specs
from reconcilers.eventing.queues.admin import Subscription
from reconcilers.eventing.queues.provisioner import TopicLost, provisioner
from reconcilers.eventing.queues.retention import find, leave_behind, release, retention_of
from reconcilers.eventing.queues.specs import QueueSpec, Retention
from reconcilers.eventing.queues.user_topics import TOPIC_NOT_ALLOWED, is_granted, refusal, rule_for
from reconcilers.eventing.reports.backlogs import backlogs
from reconcilers.eventing.settings import SOURCE_POLICY, SourcePolicy
from reconcilers.eventing.sources.admission import CLOUD_PUBSUB_ADMISSION
from reconcilers.eventing.sources.controller import Adapter, source_controller
from reconcilers.eventing.sources.stand_down import KNATIVE_GCP
from reconcilers.eventing.sources.types import (
    DEFAULT_ACK_DEADLINE,
    DEFAULT_RETENTION,
    MESSAGE_SCHEMA,
    MESSAGE_TYPE,
    CloudPubSubSource,
    PullConfig,
)

# knative-gcp's name for it, so that an adopted source is left with no stale condition.
SUBSCRIPTION_READY = "PullSubscriptionReady"
_OWN_IDENTITY = "OwnIdentityUsed"
# These are the tenant's to mend, and must not degrade the controller.
_TENANTS_FAULTS = {"NOT_FOUND": "TopicNotFound", "PERMISSION_DENIED": "TopicDenied"}


class PullSubscription(Object, frozen=True):
    """knative-gcp gives each source one, of the same name. It owns the pod that pulls the messages."""

    KIND: ClassVar[Kind] = Kind(
        "internal.events.cloud.google.com", "v1", "PullSubscription", "pullsubscriptions"
    )


class CloudPubSub(Adapter[CloudPubSubSource, PullConfig]):
    kind, config = CloudPubSubSource, PullConfig
    original = ("knative-gcp", KNATIVE_GCP)
    finalizer = CloudPubSubSource.KIND.resource
    unconfigured = ("NoSubscription", "It starts to pull once it has a subscription")

    def attributes(self, ctx: Context, source: CloudPubSubSource) -> dict[str, str]:
        return {
            "type": MESSAGE_TYPE,
            "source": f"//pubsub.googleapis.com/{_topic(ctx, source)}",
            "dataschema": MESSAGE_SCHEMA,
            "datacontenttype": "application/json",
        }

    async def configure(
        self, ctx: Context, source: CloudPubSubSource, before: PullConfig | None, sink: Address | None
    ) -> PullConfig | None:
        _report_ignored_identity(ctx, source)
        provision, project = ctx.use(provisioner), _project(ctx, source)
        # If the subscription cannot be checked, the route stays, and what the subscription holds is still delivered.
        config = before
        async with ctx.step(SUBSCRIPTION_READY, keep_going=True):
            try:
                earlier = await _reads_from_before_grants(ctx, source)
                if not earlier and (why := await _refusal(ctx, source)):
                    config = None
                    raise Stalled(TOPIC_NOT_ALLOWED, why)
                id = await _subscribe(ctx, source, earlier)
            except (Failed, PubSubError) as failure:
                raise _blamed(failure, _topic(ctx, source)) from None
            ctx.set_status(
                project_id=project, topic_id=source.spec.topic, subscription_id=id.rpartition("/")[2]
            )
            ctx.use(backlogs).add_source(source, "source", id)
            lost = [each.id for each in provision.index.held_by(_spec(ctx, source)) if each.lost_topic]
            name = provision.admin.pubsub.subscription
            return PullConfig(name(id), tuple(map(name, lost)))
        return config

    async def deployed(self, ctx: Context, source: CloudPubSubSource) -> None:
        if not ctx.status.subscription_id.endswith(source.metadata.uid):  # type: ignore[attr-defined]
            await _remove_pull_subscription(ctx, source)

    async def finalize(self, ctx: Context, source: CloudPubSubSource, retention: Retention) -> None:
        try:
            if source.status.subscription_id or (not source.faults and not await _refusal(ctx, source)):
                await _adopt(ctx, source, _spec(ctx, source), retention)
                await release(ctx, _spec(ctx, source), retention)
        except Failed as failure:
            # A source that was always denied has nothing to clean up, and must not be stuck.
            if source.status.subscription_id or _blamed(failure, "").reason != "TopicDenied":
                raise
        await _remove_pull_subscription(ctx, source)


async def _subscribe(ctx: Context, source: CloudPubSubSource, ungranted: bool) -> str:
    """The subscription's ID, once it exists as the spec asks. It lies in the topic's project, as knative-gcp's does."""
    provision, spec, topic = ctx.use(provisioner), _spec(ctx, source), _topic_id(ctx, source)
    spec = dataclasses.replace(spec, labels={specs.UNGRANTED: "true"} if ungranted else {})
    retention = await retention_of(ctx, source)
    await _adopt(ctx, source, spec, retention)
    wanted = Subscription(
        await find(ctx, spec, retention, "", topic),
        spec.labels_for(retention),
        topic,
        ack_deadline=max(int(parse_duration(source.spec.ack_deadline or DEFAULT_ACK_DEADLINE)), 10),
        retention=int(parse_duration(source.spec.retention_duration or DEFAULT_RETENTION)),
        retain_acked=source.spec.retain_acked_messages,
    )
    reported = source.status.subscription_id
    while True:
        provision.use(ctx, wanted.id)
        try:
            if await provision.ensure_subscription(ctx, SUBSCRIPTION_READY, wanted) and reported:
                message = (
                    f"The subscription {reported} was gone or on another topic, so {wanted.id} starts empty"
                )
                ctx.event("SubscriptionRecreated", message)
            return wanted.id
        except TopicLost:
            # Only once the topic is back. Until then the route stays, and the messages are still delivered.
            await provision.admin.get_topic(topic)
            wanted, reported = replace(wanted, id=await leave_behind(ctx, spec, retention, wanted.id)), ""


async def _adopt(ctx: Context, source: CloudPubSubSource, spec: QueueSpec, retention: Retention) -> None:
    """Finds a subscription that the index cannot place: knative-gcp's, or one in another project."""
    provision = ctx.use(provisioner)
    await provision.wait_listed(ctx)
    if spec.location and not provision.index.held_by(spec):
        with suppress(PubSubError):
            await provision.list_other_project(_project(ctx, source))
    id = spec.location + source.status.subscription_id
    if (
        provision.index.held_by(spec)
        or not spec.could_be(id)
        or not (found := await provision.get_subscription(id))
    ):
        return
    owner, here = found.labels.get(specs.OWNER), provision.admin.cluster
    if owner == source.metadata.uid:
        provision.reserve(id, found.labels, found.topic)
    elif not owner and found.labels.get("cluster", here) == here and found.topic == _topic_id(ctx, source):
        provision.reserve(id, spec.labels_for(retention), found.topic)
        ctx.event("SubscriptionAdopted", f"Took over the subscription {id}, with its messages", warning=False)


def _blamed(failure: Failed | PubSubError, topic: str) -> Failed | Waiting:
    cause = failure.__cause__ if isinstance(failure, Failed) else failure
    if isinstance(cause, PubSubError) and cause.code in _TENANTS_FAULTS:
        return Waiting(_TENANTS_FAULTS[cause.code], f"{topic}: {cause}", "False", after=30)
    return Failed("SubscriptionReconcileFailed", str(cause or failure), "Unknown")


def _project(ctx: Context, source: CloudPubSubSource) -> str:
    return source.spec.project or ctx.settings.project


def _topic(ctx: Context, source: CloudPubSubSource) -> str:
    return f"projects/{_project(ctx, source)}/topics/{source.spec.topic}"


def _topic_id(ctx: Context, source: CloudPubSubSource) -> str:
    return _topic(ctx, source).removeprefix(f"projects/{ctx.settings.project}/topics/")


def _spec(ctx: Context, source: CloudPubSubSource) -> QueueSpec:
    project = _project(ctx, source)
    return specs.source_subscription(source, "" if project == ctx.settings.project else project)


async def _refusal(ctx: Context, source: CloudPubSubSource) -> str:
    """Why the namespace may not read the topic, if it may not."""
    namespace, policy = source.metadata.namespace, await ctx.section(SOURCE_POLICY)
    asked = namespace, _project(ctx, source), source.spec.topic, ctx.settings.project
    if is_granted(policy.allowed_topics if policy else None, *asked):
        return ""
    if await ctx.use(provisioner).user_topics.given_to(ctx, "source", _topic_id(ctx, source)) == namespace:
        return ""
    if _spec(ctx, source).location:
        ctx.requeue_after(60)  # no list shows a label in another project
    command = SOURCE_POLICY.grant_command(policy, "allowedTopics", rule_for(*asked))
    return refusal("read", _topic(ctx, source), namespace, command)


async def _reads_from_before_grants(ctx: Context, source: CloudPubSubSource) -> bool:
    """0.2.0 and knative-gcp needed no grant for our project's topics. What they set up goes on, and gets a label."""
    provision, spec = ctx.use(provisioner), _spec(ctx, source)
    await provision.wait_listed(ctx)
    if spec.location:
        return False
    if held := provision.index.held_by(spec):
        if held[0].namespace_uid:
            return held[0].ungranted
    else:
        id = source.status.subscription_id
        theirs = await provision.get_subscription(id) if spec.could_be(id) else None
        if theirs is None or "cluster" in theirs.labels or theirs.topic != source.spec.topic:
            return False
    return (await ctx.section(SOURCE_POLICY) or SourcePolicy()).allowed_topics is None


def _report_ignored_identity(ctx: Context, source: CloudPubSubSource) -> None:
    given = {"spec.secret": source.spec.secret, "spec.serviceAccountName": source.spec.service_account_name}
    if ignored := [path for path, value in given.items() if value]:
        message = (
            f"Pilothouse reads with its own Google identity, so these have no effect: {', '.join(ignored)}"
        )
        if ctx.status.condition(_OWN_IDENTITY) is None:
            ctx.event("IdentityIgnored", message)
        ctx.mark(_OWN_IDENTITY, "False", "IdentityIgnored", message)


async def _remove_pull_subscription(ctx: Context, source: CloudPubSubSource) -> None:
    """With knative-gcp stopped, nothing else would remove its finalizer, and its pod would go on pulling."""
    found = await ctx.fetch(PullSubscription, source.metadata.name)
    if found is None or all(each.uid != source.metadata.uid for each in found.metadata.owner_references):
        return
    others = [each for each in found.metadata.finalizers if each != PullSubscription.KIND.resource]
    await ctx.patch(found, {"metadata": {"finalizers": others}})
    await ctx.delete(found)
    ctx.event(
        "PullSubscriptionRemoved",
        "Removed knative-gcp's PullSubscription, and with it its pod",
        warning=False,
    )


def _cloud_resources(source: CloudPubSubSource) -> list[CloudResource]:
    status = source.status
    names = {"Topic": f"topics/{status.topic_id}", "Subscription": f"subscriptions/{status.subscription_id}"}
    made = names.items() if status.subscription_id else ()
    return [CloudResource("Pub/Sub", kind, f"projects/{status.project_id}/{name}") for kind, name in made]


CLOUD_PUBSUB_SOURCE = source_controller(
    CloudPubSub(),
    summary="Subscribes each CloudPubSubSource to its topic, and routes the messages to its sink.",
    admission=CLOUD_PUBSUB_ADMISSION,
    conditions=(SUBSCRIPTION_READY,),
    advisory_conditions=(_OWN_IDENTITY,),
    reads=(Read(PullSubscription, Watch.ON_DEMAND, uncached=True),),
    writes=(Write(PullSubscription, ("patch", "delete")),),
    sections=(SOURCE_POLICY,),
    # No list shows a subscription in another project, so each is read by itself. That is how a deleted topic shows.
    resync_seconds=60,
    cloud_resources=_cloud_resources,
)
