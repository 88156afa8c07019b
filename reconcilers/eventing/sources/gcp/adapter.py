"""What all of knative-gcp's kinds share: a project, a subscription that may be the original's, and its leftovers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, ClassVar, TypeVar

from reconcilers.api import (
    Admission,
    CloudResource,
    Context,
    Default,
    Descriptor,
    Failed,
    Kind,
    Object,
    Read,
    Review,
    Value,
    Waiting,
    Watch,
    Write,
)
from reconcilers.cloud.errors import PubSubError
from reconcilers.eventing.admission import Faults, ref_default
from reconcilers.eventing.annotations import ON_SOURCES
from reconcilers.eventing.queues import specs
from reconcilers.eventing.queues.admin import Subscription
from reconcilers.eventing.queues.provisioner import provisioner
from reconcilers.eventing.queues.retention import release
from reconcilers.eventing.queues.specs import QueueSpec, Retention
from reconcilers.eventing.sources.controller import Adapter, source_controller
from reconcilers.eventing.sources.stand_down import KNATIVE_GCP
from reconcilers.eventing.sources.types import GoogleSource

S = TypeVar("S", bound=GoogleSource)
C = TypeVar("C", bound=Value)

# knative-gcp's names, so that an adopted source is left with no stale condition.
SUBSCRIPTION_READY, TOPIC_READY = "PullSubscriptionReady", "TopicReady"
_OWN_IDENTITY = "OwnIdentityUsed"
# These are the tenant's to mend, and must not degrade the controller.
_TENANTS_FAULTS = {"NOT_FOUND": "TopicNotFound", "PERMISSION_DENIED": "TopicDenied"}
_INTERNAL = "internal.events.cloud.google.com"


class PullSubscription(Object, frozen=True):
    """knative-gcp gives each source one, of the same name. It owns the pod that pulls the messages."""

    KIND: ClassVar[Kind] = Kind(_INTERNAL, "v1", "PullSubscription", "pullsubscriptions")


class TopicObject(Object, frozen=True):
    """Likewise, for a source that has a topic of its own."""

    KIND: ClassVar[Kind] = Kind(_INTERNAL, "v1", "Topic", "topics")


class GoogleAdapter(Adapter[S, C]):
    original = ("knative-gcp", KNATIVE_GCP)
    # The objects that knative-gcp makes for a source of the kind.
    parts: tuple[type[Object], ...] = (PullSubscription, TopicObject)

    def topic(self, source: S) -> str:
        """The bare ID of the topic that knative-gcp would subscribe to."""
        return specs.source_subscription(source).own_id

    def topic_id(self, ctx: Context, source: S) -> str:
        return in_project(ctx, source, self.topic(source))

    async def deployed(self, ctx: Context, source: S) -> None:
        id = ctx.status.subscription_id  # type: ignore[attr-defined]
        if id and not id.endswith(source.metadata.uid):
            await self.remove_parts(ctx, source)

    async def reported(self, ctx: Context, source: S) -> Subscription | None:
        """The subscription that the status names, if the index cannot place it: knative-gcp's, or another project's."""
        provision, spec = ctx.use(provisioner), spec_of(ctx, source)
        await provision.wait_listed(ctx)
        id = spec.location + source.status.subscription_id
        if provision.index.held_by(spec) or not spec.could_be(id):
            return None
        return await provision.get_subscription(id)

    async def adopt(self, ctx: Context, source: S, spec: QueueSpec, retention: Retention) -> None:
        """From then on, the index has the source's subscription if there is one."""
        provision = ctx.use(provisioner)
        await provision.wait_listed(ctx)
        if spec.location and not provision.index.held_by(spec):
            with suppress(PubSubError):
                await provision.list_other_project(project_of(ctx, source))
        if (found := await self.reported(ctx, source)) is None:
            return
        owner, here = found.labels.get(specs.OWNER), provision.admin.cluster
        if owner == source.metadata.uid:
            provision.reserve(found.id, found.labels, found.topic)
        elif (
            not owner
            and found.labels.get("cluster", here) == here
            and found.topic == self.topic_id(ctx, source)
        ):
            provision.reserve(found.id, spec.labels_for(retention), found.topic)
            message = f"Took over the subscription {found.id}, with its messages"
            ctx.event("SubscriptionAdopted", message, warning=False)

    async def release(self, ctx: Context, source: S, retention: Retention) -> None:
        await self.adopt(ctx, source, spec_of(ctx, source), retention)
        await release(ctx, spec_of(ctx, source), retention)

    async def remove_parts(self, ctx: Context, source: S) -> None:
        """With knative-gcp stopped, nothing else would remove their finalizers, and its pod would go on pulling."""
        for kind in self.parts:
            found = await ctx.fetch(kind, source.metadata.name)
            if found and any(each.uid == source.metadata.uid for each in found.metadata.owner_references):
                others = [each for each in found.metadata.finalizers if each != kind.KIND.resource]
                await ctx.patch(found, {"metadata": {"finalizers": others}})
                await ctx.delete(found)
                message = f"Removed knative-gcp's {kind.KIND.name} object, and any pod that it owned"
                ctx.event(f"{kind.KIND.name}Removed", message, warning=False)


def project_of(ctx: Context, source: GoogleSource) -> str:
    return source.spec.project or ctx.settings.project


def spec_of(ctx: Context, source: GoogleSource) -> QueueSpec:
    """The subscription lies in the source's project, as knative-gcp's does."""
    project = project_of(ctx, source)
    return specs.source_subscription(source, "" if project == ctx.settings.project else project)


def in_project(ctx: Context, source: GoogleSource, topic: str) -> str:
    """The topic as the provisioner names it."""
    project = project_of(ctx, source)
    return topic if project == ctx.settings.project else f"projects/{project}/topics/{topic}"


@contextmanager
def blaming(topic: str) -> Iterator[None]:
    """Turns what Pub/Sub answers about the topic or its subscription into an outcome."""
    try:
        yield
    except (Failed, PubSubError) as failure:
        cause = failure.__cause__ if isinstance(failure, Failed) else failure
        if not isinstance(cause, PubSubError):
            raise
        if cause.code in _TENANTS_FAULTS:
            raise Waiting(_TENANTS_FAULTS[cause.code], f"{topic}: {cause}", "False", after=30) from None
        raise Failed("SubscriptionReconcileFailed", str(cause), "Unknown") from None


def report_ignored_identity(ctx: Context, source: GoogleSource) -> None:
    given = {"spec.secret": source.spec.secret, "spec.serviceAccountName": source.spec.service_account_name}
    if ignored := [path for path, value in given.items() if value]:
        message = f"Pilothouse uses its own Google identity, so these have no effect: {', '.join(ignored)}"
        if ctx.status.condition(_OWN_IDENTITY) is None:
            ctx.event("IdentityIgnored", message)
        ctx.mark(_OWN_IDENTITY, "False", "IdentityIgnored", message)


def in_pubsub(source: GoogleSource) -> list[CloudResource]:
    status = source.status
    names = {"Topic": f"topics/{status.topic_id}", "Subscription": f"subscriptions/{status.subscription_id}"}
    made = names.items() if status.subscription_id else ()
    return [CloudResource("Pub/Sub", kind, f"projects/{status.project_id}/{name}") for kind, name in made]


def google_controller(
    adapter: GoogleAdapter[S, Any],
    validate: Callable[[Review[S]], Faults],
    defaults: dict[str, Any] = {},  # noqa: B006
    **own: Any,
) -> Descriptor[S]:
    """`defaults` are for fields of the spec, by their names in Python."""

    def default(review: Review[S]) -> Iterator[Default]:
        spec = review.object.spec
        for field, name in zip(spec.__struct_fields__, spec.__struct_encode_fields__, strict=True):
            if field in defaults and not getattr(spec, field):
                yield Default(("spec", name), defaults[field])
        yield from ref_default(spec.sink, ("spec", "sink"), review.object.metadata.namespace)

    adapter.finalizer = adapter.kind.KIND.resource
    return source_controller(
        adapter,
        admission=Admission(kind=adapter.kind, default=default, validate=validate, annotations=ON_SOURCES),
        advisory_conditions=(_OWN_IDENTITY,),
        reads=tuple(Read(each, Watch.ON_DEMAND, uncached=True) for each in adapter.parts),
        writes=tuple(Write(each, ("patch", "delete")) for each in adapter.parts),
        # No list of ours shows a notification, a log sink or another project, so each pass reads them.
        resync_seconds=60,
        **{"cloud_resources": in_pubsub, **own},
    )
