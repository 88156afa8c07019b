"""Pub/Sub's admin API, in our own values and behind a budget."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any
from weakref import WeakValueDictionary

from aiolimiter import AsyncLimiter

from reconcilers.api import ConfigurationError, Environment, Key, Namespace, Read, Value
from reconcilers.cloud.pubsub import PubSub, message_type, open_pubsub
from reconcilers.eventing.queues.specs import OUR_PREFIX, namespace_in
from reconcilers.eventing.settings import ADMIN_RATE

PUBSUB_READS = (Read(Namespace, names=("kube-system",), uncached=True),)
PERMISSIONS = (
    *(
        f"pubsub.{kind}.{verb}"
        for kind in ("topics", "subscriptions")
        for verb in ("create", "get", "list", "update", "delete")
    ),
    "pubsub.topics.attachSubscription",
)

_CALL_SECONDS = 30
_PAGE_SIZE = 1000
# What the service takes 0 to mean, though some emulators refuse 0. The data plane sets its own on each message.
_ACK_DEADLINE_SECONDS = 10


class Topic(Value, frozen=True):
    id: str
    labels: dict[str, str]
    regions: tuple[str, ...] = ()


class Subscription(Value, frozen=True):
    id: str
    labels: dict[str, str]
    # The topic's ID. Once the topic is deleted or detached, something else.
    topic: str
    backoff: tuple[float, float] | None = None
    # Settings that would take events away from the data plane, by their mask path.
    hazards: tuple[str, ...] = ()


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
    def __init__(self, env: Environment, pubsub: PubSub, cluster: str) -> None:
        # The value of the `cluster` label: the uid of the namespace kube-system.
        self.cluster = cluster
        self._pubsub = pubsub
        self._check_leadership = env.check_leadership
        self._budget = AdminBudget(env.settings[ADMIN_RATE]) if env.settings[ADMIN_RATE] else None

    async def ping(self, timeout: float) -> None:
        """Outside the budget, or a long wait for it would look like an outage."""
        request = message_type("ListTopicsRequest")(project=self._pubsub.project, page_size=1)
        await self._pubsub.call("ListTopics", request, timeout=timeout)

    async def create_topic(self, topic: Topic) -> None:
        await self.call("CreateTopic", topic.id, self._topic_message(topic))

    async def get_topic(self, id: str) -> Topic:
        return _topic(await self.request("GetTopic", id, topic=self._pubsub.topic(id)))

    async def update_topic(self, topic: Topic, paths: list[str]) -> None:
        await self.request(
            "UpdateTopic", topic.id, topic=self._topic_message(topic), update_mask={"paths": paths}
        )

    async def delete_topic(self, id: str) -> None:
        await self.request("DeleteTopic", id, topic=self._pubsub.topic(id))

    async def create_subscription(self, subscription: Subscription) -> None:
        await self.call("CreateSubscription", subscription.id, self._subscription_message(subscription))

    async def get_subscription(self, id: str) -> Subscription:
        return _subscription(
            await self.request("GetSubscription", id, subscription=self._pubsub.subscription(id))
        )

    async def update_subscription(self, subscription: Subscription, paths: list[str]) -> None:
        message = self._subscription_message(subscription)
        await self.request(
            "UpdateSubscription", subscription.id, subscription=message, update_mask={"paths": paths}
        )

    async def delete_subscription(self, id: str) -> None:
        await self.request("DeleteSubscription", id, subscription=self._pubsub.subscription(id))

    async def topics(self) -> AsyncIterator[Topic]:
        async for page in self._pages("ListTopics"):
            for each in page.topics:
                yield _topic(each)

    async def subscriptions(self) -> AsyncIterator[Subscription]:
        async for page in self._pages("ListSubscriptions"):
            for each in page.subscriptions:
                yield _subscription(each)

    async def _pages(self, method: str) -> AsyncIterator[Any]:
        token = ""
        while True:
            page = await self.request(
                method, "", project=self._pubsub.project, page_size=_PAGE_SIZE, page_token=token
            )
            yield page
            if not (token := page.next_page_token):
                return

    async def request(self, method: str, id: str, **fields: Any) -> Any:
        return await self.call(method, id, message_type(f"{method}Request")(**fields))

    async def call(self, method: str, id: str, request: Any) -> Any:
        """One try, because the work queue does the retrying. The call is charged to the namespace in `id`."""
        if self._budget is not None:
            await self._budget.spend(namespace_in(id) if id.startswith(OUR_PREFIX) else "")
        return await self._pubsub.call(method, request, timeout=min(self._check_leadership(), _CALL_SECONDS))

    def _topic_message(self, topic: Topic) -> Any:
        message = message_type("Topic")(name=self._pubsub.topic(topic.id), labels=topic.labels)
        if topic.regions:
            message.message_storage_policy.allowed_persistence_regions.extend(topic.regions)
        return message

    def _subscription_message(self, subscription: Subscription) -> Any:
        message = message_type("Subscription")(
            name=self._pubsub.subscription(subscription.id),
            topic=self._pubsub.topic(subscription.topic),
            labels=subscription.labels,
            ack_deadline_seconds=_ACK_DEADLINE_SECONDS,
            # With no ttl it never expires. With no policy at all it would, after 31 idle days.
            expiration_policy={},
        )
        if subscription.backoff is not None:
            least, greatest = subscription.backoff
            message.retry_policy.minimum_backoff.FromTimedelta(timedelta(seconds=least))
            message.retry_policy.maximum_backoff.FromTimedelta(timedelta(seconds=greatest))
        return message


def _topic(message: Any) -> Topic:
    regions = tuple(sorted(message.message_storage_policy.allowed_persistence_regions))
    return Topic(message.name.rpartition("/")[2], dict(message.labels), regions)


def _subscription(message: Any) -> Subscription:
    backoff = None
    if message.HasField("retry_policy"):
        least, greatest = message.retry_policy.minimum_backoff, message.retry_policy.maximum_backoff
        backoff = (least.ToTimedelta().total_seconds(), greatest.ToTimedelta().total_seconds())
    hazards = {
        "expiration_policy": not message.HasField("expiration_policy")
        or message.expiration_policy.HasField("ttl"),
        "dead_letter_policy": message.dead_letter_policy.dead_letter_topic,
        "push_config": message.push_config.push_endpoint,
    }
    topic = "" if message.detached else message.topic.rpartition("/")[2]
    present = tuple(path for path, there in hazards.items() if there)
    return Subscription(message.name.rpartition("/")[2], dict(message.labels), topic, backoff, present)


@asynccontextmanager
async def pubsub_admin(env: Environment) -> AsyncIterator[PubSubAdmin]:
    kube_system = await env.client.get(Namespace, Key("", "kube-system"))
    if kube_system is None:
        raise ConfigurationError("the namespace kube-system does not exist, and its uid names this cluster")
    async with open_pubsub(env.settings) as pubsub:
        yield PubSubAdmin(env, pubsub, kube_system.metadata.uid)
