"""cloudpubsubsource-controller: a CloudPubSubSource's subscription, its sink, and its route."""

from typing import ClassVar

from msgspec.structs import replace

from reconcilers.api import (
    CloudResource,
    Context,
    Descriptor,
    Kind,
    Namespace,
    Object,
    Read,
    Stalled,
    Watch,
    Write,
)
from reconcilers.eventing.annotations import retains
from reconcilers.eventing.queues.admin import PERMISSIONS
from reconcilers.eventing.queues.provisioner import provisioner
from reconcilers.eventing.reports.backlogs import backlogs
from reconcilers.eventing.reports.delivery_health import delivery_health
from reconcilers.eventing.routing import ROUTING_WRITES, routing
from reconcilers.eventing.settings import SETTINGS
from reconcilers.eventing.sources import sinks
from reconcilers.eventing.sources.admission import CLOUD_PUBSUB_ADMISSION
from reconcilers.eventing.sources.next_steps import NEXT_STEPS
from reconcilers.eventing.sources.policy import POLICY, SourcePolicy
from reconcilers.eventing.sources.routes import routes_of
from reconcilers.eventing.sources.stand_down import KNATIVE_GCP, reads_of, stand_down_for
from reconcilers.eventing.sources.subscription import Subscription
from reconcilers.eventing.sources.types import (
    GATE,
    MESSAGE_SCHEMA,
    MESSAGE_TYPE,
    CloudPubSubSource,
    PullConfig,
)
from reconcilers.eventing.targets import protobuf

# knative-gcp's name for it, so that an adopted source is left with no stale condition.
SUBSCRIPTION_READY = "PullSubscriptionReady"
_OWN_IDENTITY = "OwnIdentityUsed"

cloud_pubsub_routes = routes_of(CloudPubSubSource)


class PullSubscription(Object, frozen=True):
    """knative-gcp gives each source one, of the same name. It owns the pod that pulls the messages."""

    KIND: ClassVar[Kind] = Kind(
        "internal.events.cloud.google.com", "v1", "PullSubscription", "pullsubscriptions"
    )


async def reconcile(ctx: Context, source: CloudPubSubSource) -> None:
    routes, subscription = ctx.use(cloud_pubsub_routes), Subscription(ctx, source)
    sink = await sinks.resolve_sink(ctx, source)
    attributes = {
        "type": MESSAGE_TYPE,
        "source": f"//pubsub.googleapis.com/{subscription.topic}",
        "dataschema": MESSAGE_SCHEMA,
        "datacontenttype": "application/json",
    }
    entry = sinks.entry_for(ctx, source, sink, attributes)
    sinks.report_health(ctx, routes, sink)
    _report_ignored_identity(ctx, source)

    # If the subscription cannot be checked, the route stays, and what the subscription holds is still delivered.
    name = protobuf.decode(PullConfig, routed.config).subscription if (routed := routes.get(source)) else ""
    async with ctx.step(SUBSCRIPTION_READY, keep_going=True):
        if not await _is_allowed(ctx, source, subscription):
            name = ""
            raise Stalled(
                "TopicNotAllowed", f"The ControlPlane does not let this namespace read {subscription.topic}"
            )
        id = await subscription.ensure()
        name = subscription.name(id)
        ctx.set_status(project_id=subscription.project, topic_id=source.spec.topic, subscription_id=id)
        ctx.use(backlogs).sources[source.key] = id
    async with ctx.step(sinks.DEPLOYED):
        await sinks.stored(
            ctx,
            routes.put(replace(entry, config=protobuf.encode(PullConfig(name))))
            if name
            else routes.remove(source),
        )
        if not name:
            raise Stalled("NoSubscription", "It starts to pull once it has a subscription", "Unknown")
        if name != subscription.name(subscription.own_id) and routes.is_served(ctx):
            await _remove_pull_subscription(ctx, source)


async def finalize(ctx: Context, source: CloudPubSubSource) -> None:
    subscription, retain = Subscription(ctx, source), retains(source)
    await sinks.stored(ctx, ctx.use(cloud_pubsub_routes).remove(source))
    if retain is None:
        namespace = await ctx.fetch(Namespace, source.metadata.namespace)
        retain = bool(namespace and retains(namespace))
    if subscription.reported_id or (not source.faults and await _is_allowed(ctx, source, subscription)):
        await subscription.release(retain=retain)
    await _remove_pull_subscription(ctx, source)
    ctx.use(backlogs).sources.pop(source.key, None)


async def _is_allowed(ctx: Context, source: CloudPubSubSource, subscription: Subscription) -> bool:
    policy = await ctx.section(POLICY) or SourcePolicy()
    return policy.allows(
        source.metadata.namespace, subscription.project, source.spec.topic, ctx.settings.project
    )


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


CLOUD_PUBSUB_SOURCE = Descriptor(
    name="cloudpubsubsource-controller",
    summary="Subscribes each CloudPubSubSource to its topic, and routes the messages to its sink.",
    kind=CloudPubSubSource,
    reconcile=reconcile,
    finalize=finalize,
    # knative-gcp's name too, so an adopted source has it already.
    finalizer=CloudPubSubSource.KIND.resource,
    finalize_vanished=True,
    gates=(GATE,),
    cloud_provider=True,
    needs_project=True,
    cloud_permissions=PERMISSIONS,
    stand_down=stand_down_for(KNATIVE_GCP, "knative-gcp runs the CloudPubSubSources here"),
    on_stand_down=lambda env: env.use(cloud_pubsub_routes).remove_all(),
    conditions=(sinks.SINK_PROVIDED, SUBSCRIPTION_READY, sinks.DEPLOYED),
    advisory_conditions=(*sinks.HEALTH_CONDITIONS, _OWN_IDENTITY),
    health_conditions=sinks.HEALTH_CONDITIONS,
    condition_name="CloudPubSubSourceController",
    reads=(
        *sinks.SOURCE_READS,
        reads_of(KNATIVE_GCP),
        Read(Namespace, Watch.ON_DEMAND, uncached=True),
        Read(PullSubscription, Watch.ON_DEMAND, uncached=True),
    ),
    reads_any=True,
    writes=(*ROUTING_WRITES, Write(PullSubscription, ("patch", "delete"))),
    shared=(provisioner, routing, delivery_health, backlogs, cloud_pubsub_routes),
    sections=(POLICY,),
    settings=SETTINGS,
    admission=CLOUD_PUBSUB_ADMISSION,
    # No list shows a subscription in another project, so each is read by itself. That is how a deleted topic shows.
    resync_seconds=60,
    refers_to=sinks.refers_to,
    cloud_resources=_cloud_resources,
    next_steps=NEXT_STEPS,
)
