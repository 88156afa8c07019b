"""A source that reads a subscription, once its namespace has been given what it watches."""

import dataclasses
from typing import NamedTuple

from msgspec.structs import replace

from reconcilers.api import Address, Context, Failed, Stalled
from reconcilers.eventing.queues import specs
from reconcilers.eventing.queues.admin import Subscription
from reconcilers.eventing.queues.provisioner import TopicLost, provisioner
from reconcilers.eventing.queues.retention import find, leave_behind, retention_of
from reconcilers.eventing.queues.specs import QueueSpec, Retention
from reconcilers.eventing.queues.user_topics import TOPIC_NOT_ALLOWED, is_granted, refusal, rule_for
from reconcilers.eventing.reports.backlogs import backlogs
from reconcilers.eventing.settings import SOURCE_POLICY, SourcePolicy
from reconcilers.eventing.sources.gcp.adapter import (
    SUBSCRIPTION_READY,
    GoogleAdapter,
    PullSubscription,
    S,
    blaming,
    project_of,
    report_ignored_identity,
    spec_of,
)
from reconcilers.eventing.sources.types import PullConfig


class Grant(NamedTuple):
    """The rule that would give a namespace what a source watches, and the list in `spec.sources` that it goes in."""

    field: str
    rule: object

    def command(self, policy: SourcePolicy | None) -> str:
        return SOURCE_POLICY.grant_command(policy, self.field, self.rule)


class Pulling(GoogleAdapter[S, PullConfig]):
    config = PullConfig
    unconfigured = ("NoSubscription", "It starts to pull once it has a subscription")

    def missing_grant(self, source: S, policy: SourcePolicy, own_project: str) -> Grant | None:
        """None if a rule gives the namespace what the source watches."""
        raise NotImplementedError

    async def refusal(self, ctx: Context, source: S, command: str) -> Stalled | None:
        """For a source that no rule covers. None if a label gives it what it watches."""
        raise NotImplementedError

    def needs_no_grant(self, source: S, policy: SourcePolicy, own_project: str) -> bool:
        """Whether the source goes on as it is, if it was running before anything took a grant."""
        return True

    async def wanted(self, ctx: Context, source: S, spec: QueueSpec, retention: Retention) -> Subscription:
        """The subscription to have, on a topic that should exist by now."""
        raise NotImplementedError

    async def configure(
        self, ctx: Context, source: S, before: PullConfig | None, sink: Address | None
    ) -> PullConfig | None:
        report_ignored_identity(ctx, source)
        provision, spec = ctx.use(provisioner), spec_of(ctx, source)
        name = provision.admin.pubsub.subscription
        # If the subscription cannot be checked, the route stays, and what the subscription holds is still delivered.
        config = before
        async with ctx.step(SUBSCRIPTION_READY, keep_going=True):
            with blaming(self.topic_name(ctx, source)):
                if await self._predates_grants(ctx, source):
                    spec = dataclasses.replace(spec, labels={specs.UNGRANTED: "true"})
                elif refused := await self._refused(ctx, source):
                    config = None
                    raise refused
                made = await self._subscribe(ctx, source, spec)
            ctx.set_status(
                project_id=project_of(ctx, source),
                topic_id=made.topic.rpartition("/")[2],
                subscription_id=made.id.rpartition("/")[2],
            )
            ctx.use(backlogs).add_source(source, "source", made.id)
            lost = [each.id for each in provision.index.held_by(spec) if each.lost_topic]
            config = PullConfig(name(made.id), tuple(map(name, lost)))
            await self.subscribed(ctx, source, made.topic)
        return config

    async def subscribed(self, ctx: Context, source: S, topic: str) -> None:
        """Called once what is published on the topic is kept."""

    async def finalize(self, ctx: Context, source: S, retention: Retention) -> None:
        provision = ctx.use(provisioner)
        await provision.wait_listed(ctx)
        had = source.status.subscription_id or provision.index.held_by(spec_of(ctx, source))
        try:
            if had or (not source.faults and not await self._refused(ctx, source)):
                await self.release(ctx, source, retention)
        except Failed as failure:
            # A source that was always denied has nothing to clean up, and must not be stuck.
            if source.status.subscription_id or getattr(failure.__cause__, "code", "") != "PERMISSION_DENIED":
                raise
        await self.remove_parts(ctx, source)

    def topic_name(self, ctx: Context, source: S) -> str:
        return ctx.use(provisioner).admin.pubsub.topic(self.topic_id(ctx, source))

    async def _refused(self, ctx: Context, source: S) -> Stalled | None:
        policy = await ctx.section(SOURCE_POLICY)
        grant = self.missing_grant(source, policy or SourcePolicy(), ctx.settings.project)
        return await self.refusal(ctx, source, grant.command(policy)) if grant else None

    async def _predates_grants(self, ctx: Context, source: S) -> bool:
        """0.2.0 and knative-gcp asked for no grant. What they set up goes on, and its subscription gets a label."""
        if found := await self.reported(ctx, source):
            if found.labels.get(specs.OWNER) == source.metadata.uid:
                return specs.UNGRANTED in found.labels
            if "cluster" in found.labels or found.topic != self.topic_id(ctx, source):
                return False
        elif not (held := ctx.use(provisioner).index.held_by(spec_of(ctx, source))):
            return False
        elif held[0].namespace_uid:
            return held[0].ungranted
        policy = await ctx.section(SOURCE_POLICY) or SourcePolicy()
        return self.needs_no_grant(source, policy, ctx.settings.project)

    async def _subscribe(self, ctx: Context, source: S, spec: QueueSpec) -> Subscription:
        provision, retention = ctx.use(provisioner), await retention_of(ctx, source)
        await self.adopt(ctx, source, spec, retention)
        wanted, reported = await self.wanted(ctx, source, spec, retention), source.status.subscription_id
        while True:
            provision.use(ctx, wanted.id)
            try:
                if await provision.ensure_subscription(ctx, SUBSCRIPTION_READY, wanted) and reported:
                    message = f"The subscription {reported} was gone or on another topic, so {wanted.id} starts empty"
                    ctx.event("SubscriptionRecreated", message)
                return wanted
            except TopicLost:
                # Only once the topic is back. Until then the route stays, and the messages are still delivered.
                await provision.admin.get_topic(wanted.topic)
                wanted, reported = replace(wanted, id=await leave_behind(ctx, spec, retention, wanted.id)), ""


class OnUsersTopic(Pulling[S]):
    """The topic is someone else's. It is never created or deleted."""

    parts = (PullSubscription,)

    def missing_grant(self, source: S, policy: SourcePolicy, own_project: str) -> Grant | None:
        asked = source.metadata.namespace, source.spec.project or own_project, self.topic(source), own_project
        return None if is_granted(policy.allowed_topics, *asked) else Grant("allowedTopics", rule_for(*asked))

    async def refusal(self, ctx: Context, source: S, command: str) -> Stalled | None:
        namespace, topics = source.metadata.namespace, ctx.use(provisioner).user_topics
        if await topics.given_to(ctx, "source", self.topic_id(ctx, source)) == namespace:
            return None
        if spec_of(ctx, source).location:
            ctx.requeue_after(60)  # no list shows a label in another project
        return Stalled(TOPIC_NOT_ALLOWED, refusal("read", self.topic_name(ctx, source), namespace, command))

    async def wanted(self, ctx: Context, source: S, spec: QueueSpec, retention: Retention) -> Subscription:
        topic = self.topic_id(ctx, source)
        return Subscription(await find(ctx, spec, retention, "", topic), spec.labels_for(retention), topic)
