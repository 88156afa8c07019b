"""Pub/Sub's admin API, in our own values and behind a budget. An ID in another project is a full name."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any
from weakref import WeakValueDictionary

from aiolimiter import AsyncLimiter

from reconcilers.api import ConfigurationError, Environment, Key, Namespace, Read, Value
from reconcilers.cloud.pubsub import PubSub, message_type, open_pubsub
from reconcilers.eventing.queues.specs import DAY, OUR_PREFIX, is_ordered, namespace_in
from reconcilers.eventing.settings import ADMIN_RATE

PUBSUB_READS = (Read(Namespace, names=("kube-system",), uncached=True),)
PERMISSIONS = (
    *(
        f"pubsub.{kind}.{verb}"
        for kind in ("topics", "subscriptions")
        for verb in ("create", "get", "list", "update", "delete")
    ),
    "pubsub.topics.attachSubscription",
    # To look into a queue, and to replay what it holds.
    *(f"pubsub.snapshots.{verb}" for verb in ("create", "delete", "seek")),
    "pubsub.subscriptions.consume",
    "pubsub.topics.publish",
)
LOST_TOPIC = "_deleted-topic_"
# The most that Pub/Sub allows. It forgets older messages in silence, so all that ends sooner is ours to end and count.
MAX_RETENTION = 31 * DAY

_CALL_SECONDS = 30
_PAGE_SIZE = 1000
_PUBLISHER = "roles/pubsub.publisher"


class Topic(Value, frozen=True):
    id: str
    labels: dict[str, str]
    regions: tuple[str, ...] = ()
    # For how many seconds it keeps every message, acknowledged or not.
    retention: int = 0


class Subscription(Value, frozen=True):
    id: str
    labels: dict[str, str]
    # LOST_TOPIC once the topic is deleted or detached.
    topic: str
    backoff: tuple[float, float] | None = None
    # What the service takes 0 to mean, though some emulators refuse 0. The data plane sets its own on each message.
    ack_deadline: int = 10
    retention: int = MAX_RETENTION
    retain_acked: bool = False
    exactly_once: bool = False
    # The idle seconds after which Pub/Sub deletes it. 0 is never, because a healthy retry queue is idle.
    ttl: int = 0
    # These two would take events away from the data plane, so we never set them.
    dead_letter_topic: str = ""
    push_endpoint: str = ""

    def settings(self) -> dict[str, object]:
        """What can be changed, but for the labels, by its path in an update mask."""
        return {
            "retry_policy": self.backoff,
            "ack_deadline_seconds": self.ack_deadline,
            "message_retention_duration": self.retention,
            "retain_acked_messages": self.retain_acked,
            "enable_exactly_once_delivery": self.exactly_once,
            "expiration_policy": self.ttl,
            "dead_letter_policy": self.dead_letter_topic,
            "push_config": self.push_endpoint,
        }


class AdminBudget:
    """Keeps calls under a rate. Namespaces take turns, so a thousand calls of one delay another's call by one."""

    def __init__(self, per_minute: int) -> None:
        # A second's worth at a time, since a minute's worth in one burst could double a minute's calls.
        burst = max(per_minute // 60, 1)
        self._limiter = AsyncLimiter(burst, 60 * burst / per_minute)
        self._turn = asyncio.Lock()
        self._lines: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def spend(self, namespace: str) -> None:
        # Locks are first come, first served, and only the head of each namespace's line waits for the turn.
        async with self._lines.setdefault(namespace, asyncio.Lock()), self._turn:
            await self._limiter.acquire()


class PubSubAdmin:
    def __init__(
        self,
        pubsub: PubSub,
        cluster: str = "",
        per_minute: int = 0,
        check_leadership: Callable[[], float] = lambda: _CALL_SECONDS,
    ) -> None:
        self.pubsub = pubsub
        # The value of the `cluster` label: the uid of the namespace kube-system.
        self.cluster = cluster
        self._check_leadership = check_leadership
        self._budget = AdminBudget(per_minute) if per_minute else None

    async def ping(self, timeout: float) -> None:
        """Outside the budget, or a long wait for it would look like an outage."""
        request = message_type("ListTopicsRequest")(project=self.pubsub.project, page_size=1)
        await self.pubsub.call("ListTopics", request, timeout=timeout)

    async def create_topic(self, topic: Topic) -> None:
        await self._call("CreateTopic", topic.id, self._topic_message(topic))

    async def get_topic(self, id: str) -> Topic:
        return _topic(await self.request("GetTopic", id, topic=self.pubsub.topic(id)))

    async def update_topic(self, topic: Topic, paths: list[str]) -> None:
        await self.request(
            "UpdateTopic", topic.id, topic=self._topic_message(topic), update_mask={"paths": paths}
        )

    async def delete_topic(self, id: str) -> None:
        await self.request("DeleteTopic", id, topic=self.pubsub.topic(id))

    async def let_publish(self, topic: str, member: str) -> None:
        """Leaves the rest of the topic's policy alone. Its etag makes the write fail if that has changed meanwhile."""
        name = self.pubsub.topic(topic)
        # An older version would lose the bindings that have a condition.
        policy = await self.request(
            "GetIamPolicy", topic, resource=name, options={"requested_policy_version": 3}
        )
        bindings = (
            each for each in policy.bindings if each.role == _PUBLISHER and not each.HasField("condition")
        )
        binding = next(bindings, None) or policy.bindings.add(role=_PUBLISHER)
        if member not in binding.members:
            binding.members.append(member)
            await self.request("SetIamPolicy", topic, resource=name, policy=policy)

    async def create_subscription(self, subscription: Subscription) -> None:
        await self._call("CreateSubscription", subscription.id, self._subscription_message(subscription))

    async def get_subscription(self, id: str) -> Subscription:
        return self._subscription(
            await self.request("GetSubscription", id, subscription=self.pubsub.subscription(id))
        )

    async def update_subscription(self, subscription: Subscription, paths: list[str]) -> None:
        message = self._subscription_message(subscription)
        await self.request(
            "UpdateSubscription", subscription.id, subscription=message, update_mask={"paths": paths}
        )

    async def delete_subscription(self, id: str) -> None:
        await self.request("DeleteSubscription", id, subscription=self.pubsub.subscription(id))

    async def topics(self) -> AsyncIterator[Topic]:
        async for page in self._pages("ListTopics", self.pubsub.project):
            for each in page.topics:
                yield _topic(each)

    async def subscriptions(self, project: str = "") -> AsyncIterator[Subscription]:
        """`project` is `projects/ID`."""
        async for page in self._pages("ListSubscriptions", project or self.pubsub.project):
            for each in page.subscriptions:
                yield self._subscription(each)

    async def request(self, method: str, id: str, **fields: Any) -> Any:
        return await self._call(method, id, message_type(f"{method}Request")(**fields))

    async def _pages(self, method: str, project: str) -> AsyncIterator[Any]:
        token = ""
        while True:
            page = await self.request(method, "", project=project, page_size=_PAGE_SIZE, page_token=token)
            yield page
            if not (token := page.next_page_token):
                return

    async def _call(self, method: str, id: str, request: Any) -> Any:
        """One try, because the work queue does the retrying. The call is charged to the namespace in `id`."""
        if self._budget is not None:
            await self._budget.spend(namespace_in(id) if is_ours(id) else "")
        return await self.pubsub.call(method, request, timeout=min(self._check_leadership(), _CALL_SECONDS))

    def _topic_message(self, topic: Topic) -> Any:
        message = message_type("Topic")(name=self.pubsub.topic(topic.id), labels=topic.labels)
        if topic.retention:
            message.message_retention_duration.seconds = topic.retention
        if topic.regions:
            message.message_storage_policy.allowed_persistence_regions.extend(topic.regions)
        return message

    def _subscription_message(self, subscription: Subscription) -> Any:
        message = message_type("Subscription")(
            name=self.pubsub.subscription(subscription.id),
            topic=self.pubsub.topic(subscription.topic),
            labels=subscription.labels,
            ack_deadline_seconds=subscription.ack_deadline,
            message_retention_duration={"seconds": subscription.retention},
            retain_acked_messages=subscription.retain_acked,
            enable_exactly_once_delivery=subscription.exactly_once,
            enable_message_ordering=is_ordered(subscription.id),
            # With no ttl it never expires. With no policy at all it would, after 31 idle days.
            expiration_policy={"ttl": {"seconds": subscription.ttl}} if subscription.ttl else {},
        )
        if subscription.backoff is not None:
            least, greatest = subscription.backoff
            message.retry_policy.minimum_backoff.FromTimedelta(timedelta(seconds=least))
            message.retry_policy.maximum_backoff.FromTimedelta(timedelta(seconds=greatest))
        return message

    def _subscription(self, message: Any) -> Subscription:
        backoff = None
        if message.HasField("retry_policy"):
            least, greatest = message.retry_policy.minimum_backoff, message.retry_policy.maximum_backoff
            backoff = (least.ToTimedelta().total_seconds(), greatest.ToTimedelta().total_seconds())
        return Subscription(
            id=message.name.removeprefix(self.pubsub.subscription("")),
            labels=dict(message.labels),
            topic=LOST_TOPIC if message.detached else message.topic.removeprefix(self.pubsub.topic("")),
            backoff=backoff,
            ack_deadline=message.ack_deadline_seconds,
            retention=message.message_retention_duration.seconds,
            retain_acked=message.retain_acked_messages,
            exactly_once=message.enable_exactly_once_delivery,
            ttl=message.expiration_policy.ttl.seconds if message.HasField("expiration_policy") else 31 * DAY,
            dead_letter_topic=message.dead_letter_policy.dead_letter_topic,
            push_endpoint=message.push_config.push_endpoint,
        )


def is_ours(id: str) -> bool:
    return id.rpartition("/")[2].startswith(OUR_PREFIX)


def _topic(message: Any) -> Topic:
    regions = tuple(sorted(message.message_storage_policy.allowed_persistence_regions))
    return Topic(
        message.name.rpartition("/")[2],
        dict(message.labels),
        regions,
        message.message_retention_duration.seconds,
    )


@asynccontextmanager
async def pubsub_admin(env: Environment) -> AsyncIterator[PubSubAdmin]:
    kube_system = await env.client.get(Namespace, Key("", "kube-system"))
    if kube_system is None:
        raise ConfigurationError("the namespace kube-system does not exist, and its uid names this cluster")
    async with open_pubsub(env.settings) as pubsub:
        yield PubSubAdmin(pubsub, kube_system.metadata.uid, env.settings[ADMIN_RATE], env.check_leadership)
