"""A source that has a topic of its own, and a feed that Google publishes to it: a notification or a log sink.

The feed is made last and deleted first. The topic goes when its subscription does, as a Broker's does.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from reconcilers.api import Context, Failed, Waiting
from reconcilers.cloud.errors import GoogleError
from reconcilers.eventing.queues.admin import Subscription
from reconcilers.eventing.queues.provisioner import provisioner
from reconcilers.eventing.queues.retention import find
from reconcilers.eventing.queues.specs import QueueSpec, Retention
from reconcilers.eventing.settings import SourcePolicy
from reconcilers.eventing.sources.gcp.adapter import TOPIC_READY, S, in_project, spec_of
from reconcilers.eventing.sources.gcp.pulling import Pulling


class WithOwnTopic(Pulling[S]):
    # The condition of the feed.
    condition: str
    # The reason for NOT_FOUND.
    not_found = "CallRefused"

    def feed_id(self, source: S) -> str:
        """As the status reports it."""
        raise NotImplementedError

    async def ensure_feed(self, ctx: Context, source: S, topic: str) -> None:
        """Leaves exactly one feed to the topic, which is named in full. Raises GoogleError."""
        raise NotImplementedError

    async def delete_feed(self, ctx: Context, source: S, topic: str) -> None:
        """`topic` is empty if the source is long gone, and a later one of its name has taken that over."""
        raise NotImplementedError

    def needs_no_grant(self, source: S, policy: SourcePolicy, own_project: str) -> bool:
        # Without a feed it has watched nothing, and we would make one with our own rights.
        return bool(self.feed_id(source))

    async def wanted(self, ctx: Context, source: S, spec: QueueSpec, retention: Retention) -> Subscription:
        provision, id = ctx.use(provisioner), await find(ctx, spec, retention, "")
        topic, labels = self._topic_of(ctx, source, id), spec.labels_for(retention)
        provision.use(ctx, topic)
        # Under the same ID, since Google goes on trying to publish there.
        made = await provision.ensure_topic(ctx, TOPIC_READY, topic, labels, routed=False, remake=True)
        if made and provision.index.get(id):
            await provision.get_subscription(id)  # which shows that it has lost its topic
        ctx.mark(TOPIC_READY, "True")
        return Subscription(id, labels, topic)

    async def subscribed(self, ctx: Context, source: S, topic: str) -> None:
        async with ctx.step(self.condition, keep_going=True):
            with self._blaming():
                await self.ensure_feed(ctx, source, ctx.use(provisioner).admin.pubsub.topic(topic))

    async def release(self, ctx: Context, source: S, retention: Retention) -> None:
        provision, spec = ctx.use(provisioner), spec_of(ctx, source)
        await self.adopt(ctx, source, spec, retention)
        held = provision.index.held_by(spec)
        topic = self._topic_of(ctx, source, held[0].id if held else "")
        try:
            with self._blaming():
                name = "" if not held and _is_read(ctx, spec, topic) else provision.admin.pubsub.topic(topic)
                await self.delete_feed(ctx, source, name)
        except Waiting:
            # A source that was always denied has no feed, and must not be stuck.
            if self.feed_id(source):
                raise
        await super().release(ctx, source, retention)
        if not _is_read(ctx, spec, topic):
            await provision.delete_topic(topic)

    def _topic_of(self, ctx: Context, source: S, subscription: str) -> str:
        """A subscription that was adopted or taken over brings its topic with it."""
        stored, spec = ctx.use(provisioner).index.get(subscription), spec_of(ctx, source)
        if stored and not stored.lost_topic:
            return stored.topic or stored.id
        # Without a subscription of its own, the status may be a copy of another cluster's.
        if stored and spec.could_be(spec.location + source.status.topic_id):
            return in_project(ctx, source, source.status.topic_id)
        return self.topic_id(ctx, source)

    @contextmanager
    def _blaming(self) -> Iterator[None]:
        """A refusal is the tenant's or the admin's to mend, and must not degrade the controller."""
        try:
            yield
        except GoogleError as error:
            if error.code == "PERMISSION_DENIED":
                message = f"The call takes the permission {error.permission}. {error}"
                raise Waiting("PermissionDenied", message, "False", after=30) from None
            if error.code == "NOT_FOUND":
                raise Waiting(self.not_found, str(error), "False", after=30) from None
            if error.code in ("INVALID_ARGUMENT", "RESOURCE_EXHAUSTED"):
                raise Waiting("CallRefused", str(error), "False", after=30) from None
            raise Failed("CallFailed", str(error), "Unknown") from None


def _is_read(ctx: Context, spec: QueueSpec, topic: str) -> bool:
    return any((each.topic or each.id) == topic for each in ctx.use(provisioner).index.named_like(spec))
