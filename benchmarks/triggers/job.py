"""What the two peers do for each Trigger: the same Pub/Sub calls and the same status as Pilothouse."""

import asyncio
import os
from datetime import UTC, datetime
from typing import Any

import grpc

from reconcilers.cloud.messages import message_class

CONDITIONS = (
    "BrokerReady",
    "DeadLetterSinkResolved",
    "DependencyReady",
    "Ready",
    "SubscriberResolved",
    "SubscriptionReady",
    "TargetsConfigReady",
    "TopicReady",
)


class Queues:
    def __init__(self) -> None:
        channel = grpc.aio.insecure_channel(os.environ["PUBSUB_EMULATOR_HOST"])
        self._create_topic = channel.unary_unary("/google.pubsub.v1.Publisher/CreateTopic")
        self._create_subscription = channel.unary_unary("/google.pubsub.v1.Subscriber/CreateSubscription")
        # kopf handles every object at once, and a gRPC server cancels calls past about a thousand waiting.
        self._calls = asyncio.Semaphore(64)
        self._project = f"projects/{os.environ['GOOGLE_CLOUD_PROJECT']}"

    async def create(self, metadata: Any) -> str:
        id = f"cre-tgr_{metadata['namespace']}_{metadata['name']}_{metadata['uid']}"
        labels = {"resource": "triggers", "namespace": metadata["namespace"], "name": metadata["name"]}
        topic = message_class("Topic")(name=f"{self._project}/topics/{id}", labels=labels)
        subscription = message_class("Subscription")(
            name=f"{self._project}/subscriptions/{id}",
            topic=topic.name,
            labels=labels,
            expiration_policy={},
            retry_policy={"minimum_backoff": {"seconds": 1}, "maximum_backoff": {"seconds": 600}},
        )
        async with self._calls:
            await self._create_topic(topic.SerializeToString())
            await self._create_subscription(subscription.SerializeToString())
        return id


def ready_status(metadata: Any, spec: Any) -> dict[str, Any]:
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {
        "observedGeneration": metadata["generation"],
        "subscriberUri": spec["subscriber"]["uri"],
        "conditions": [{"type": type, "status": "True", "lastTransitionTime": now} for type in CONDITIONS],
    }
