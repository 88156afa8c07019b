"""A CloudPubSubSource's subscription: finding or making it, keeping it right, and deleting or retaining it."""

import time
from contextlib import suppress
from typing import Any

import structlog

from reconcilers.api import Context, Failed, Waiting
from reconcilers.cloud.errors import Exists, Missing, PubSubError
from reconcilers.cloud.pubsub import message_type
from reconcilers.eventing.annotations import DELETION_POLICY
from reconcilers.eventing.queues import specs as queues
from reconcilers.eventing.queues.provisioner import provisioner
from reconcilers.eventing.sources.admission import go_seconds
from reconcilers.eventing.sources.types import DEFAULT_ACK_DEADLINE, DEFAULT_RETENTION, CloudPubSubSource

log = structlog.get_logger()

PREFIX = "cre-src"
_DELETED_TOPIC = "_deleted-topic_"
_SHORTEST_ACK_DEADLINE = 10
_LOOK_AGAIN_SECONDS = 30


class Subscription:
    """For one pass over one source. It lies in the topic's project, where knative-gcp puts it too."""

    def __init__(self, ctx: Context, source: CloudPubSubSource) -> None:
        self.project = source.spec.project or ctx.settings.project
        self.topic = f"projects/{self.project}/topics/{source.spec.topic}"
        self.own_id = queues.id_for(PREFIX, source)
        self._ctx = ctx
        self._source = source
        self._provision = ctx.use(provisioner)
        self._admin = self._provision.admin

    @property
    def reported_id(self) -> str:
        """The ID in the status. Whoever may write the status can name no other name's subscription."""
        id = self._source.status.subscription_id
        return id if queues.stem(id) == queues.stem(self.own_id) and "/" not in id else ""

    def name(self, id: str) -> str:
        return f"projects/{self.project}/subscriptions/{id}"

    async def ensure(self) -> str:
        """Its ID, once it exists as the spec asks."""
        try:
            id, actual = await self._find()
            if actual is not None and (actual.topic != self.topic or actual.detached):
                await self._remove_detached(id)
                actual = None
            if actual is None:
                await self._create(id)
            else:
                await self._update(id, actual, self._wanted(id))
            return id
        except PubSubError as error:
            # These two are the tenant's to mend, and must not degrade the controller.
            if reason := {"NOT_FOUND": "TopicNotFound", "PERMISSION_DENIED": "TopicDenied"}.get(error.code):
                raise Waiting(reason, f"{self.topic}: {error}", "False", after=_LOOK_AGAIN_SECONDS) from None
            raise Failed("SubscriptionReconcileFailed", str(error), "Unknown") from None

    async def release(self, *, retain: bool) -> None:
        try:
            id, actual = await self._find(retained_too=False)
            if actual is not None:
                await (self._retain(id, actual) if retain else self._delete(id))
        except PubSubError as error:
            # A source that was always denied has nothing to clean up, and must not be stuck.
            if self.reported_id or error.code != "PERMISSION_DENIED":
                raise Failed("SubscriptionDeletionFailed", str(error)) from None

    async def _find(self, retained_too: bool = True) -> tuple[str, Any]:
        """The ID to use, and the subscription if it exists: the reported one, our own, or a retained one."""
        ids = [self.reported_id, self.own_id]
        if self.project == self._ctx.settings.project:
            await self._provision.wait_listed(self._ctx)
            kept = self._provision.kept.like(self.own_id, self._source.metadata.name)
            ids += [
                each.id
                for each in kept
                if each.owner == self._source.metadata.uid or (each.retain and retained_too)
            ]
        for id in dict.fromkeys(filter(None, ids)):
            with suppress(Missing):
                actual = await self._admin.request("GetSubscription", id, subscription=self.name(id))
                if id == self.own_id or self._may_adopt(actual):
                    return id, actual
        return self.own_id, None

    def _may_adopt(self, actual: Any) -> bool:
        if actual.labels.get("cluster", self._admin.cluster) != self._admin.cluster:
            return False
        ours = actual.labels.get(queues.OWNER) == self._source.metadata.uid
        return bool(actual.topic == self.topic or (ours and actual.topic == _DELETED_TOPIC))

    def _wanted(self, id: str) -> Any:
        spec, metadata = self._source.spec, self._source.metadata
        ack_deadline = go_seconds(spec.ack_deadline or DEFAULT_ACK_DEADLINE) or 0
        return message_type("Subscription")(
            name=self.name(id),
            topic=self.topic,
            labels=queues.naming_labels(self._source)
            | {
                "cluster": self._admin.cluster,
                queues.OWNER: metadata.uid,
                queues.NAME_HASH: queues.name_hash(metadata.name),
            },
            ack_deadline_seconds=max(int(ack_deadline), _SHORTEST_ACK_DEADLINE),
            message_retention_duration={
                "seconds": int(go_seconds(spec.retention_duration or DEFAULT_RETENTION) or 0)
            },
            retain_acked_messages=spec.retain_acked_messages,
            # With no ttl it never expires. With no policy at all it would, after 31 idle days.
            expiration_policy={},
        )

    async def _create(self, id: str) -> None:
        with suppress(Exists):
            await self._admin.call("CreateSubscription", id, self._wanted(id))
        if self.reported_id:
            message = (
                f"The subscription {self.reported_id} was gone or on another topic, so {id} starts empty"
            )
            self._ctx.event("SubscriptionRecreated", message)

    async def _remove_detached(self, id: str) -> None:
        """Only once the topic is back. Until then, the messages that it holds are still delivered."""
        await self._admin.request("GetTopic", id, topic=self.topic)
        log.warning(
            "deleted a subscription that had lost its topic, with any messages in it", subscription=id
        )
        await self._admin.request("DeleteSubscription", id, subscription=self.name(id))

    async def _update(self, id: str, actual: Any, wanted: Any) -> None:
        owner = actual.labels.get(queues.OWNER)
        wanted.labels.update(
            {name: value for name, value in actual.labels.items() if name not in queues.OUR_LABELS}
        )
        fields = (
            "labels",
            "ack_deadline_seconds",
            "message_retention_duration",
            "retain_acked_messages",
            "expiration_policy",
        )
        paths = [each for each in fields if getattr(actual, each) != getattr(wanted, each)]
        paths += ["push_config"] if actual.push_config.push_endpoint else []
        if not paths:
            return
        await self._admin.request("UpdateSubscription", id, subscription=wanted, update_mask={"paths": paths})
        if self.project == self._ctx.settings.project:
            self._provision.reserve(id, dict(wanted.labels))
        if owner != self._source.metadata.uid:
            self._ctx.event(
                "SubscriptionAdopted", f"Took over the subscription {id}, with its messages", warning=False
            )

    async def _retain(self, id: str, actual: Any) -> None:
        wanted = self._wanted(id)
        until = int(time.time()) + queues.RETAINED_SECONDS
        wanted.labels.update({queues.RETAIN: "true", queues.RETAINED_UNTIL: str(until)})
        wanted.expiration_policy.ttl.seconds = queues.RETAINED_SECONDS
        await self._update(id, actual, wanted)
        self._ctx.event("QueueRetained", f"Kept its subscription ({id}) for seven days", warning=False)

    async def _delete(self, id: str) -> None:
        with suppress(Missing):
            await self._admin.request("DeleteSubscription", id, subscription=self.name(id))
        log.warning("deleted a subscription, with any messages in it", subscription=id)
        advice = f"To keep it, set {DELETION_POLICY} to retain before you delete"
        self._ctx.event(
            "QueueDeleted", f"Deleted its subscription ({id}), with any messages that waited. {advice}"
        )
