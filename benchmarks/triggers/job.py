"""What the two peers do for each Trigger: the same Pub/Sub calls and the same status as Pilothouse."""

import asyncio
import os
from datetime import UTC, datetime
from typing import Any

import grpc
from google import pubsub_v1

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
        self._publisher, self._subscriber = (
            client(
                transport=client.get_transport_class("grpc_asyncio")(
                    channel=grpc.aio.insecure_channel(os.environ["PUBSUB_EMULATOR_HOST"])
                )
            )
            for client in (pubsub_v1.PublisherAsyncClient, pubsub_v1.SubscriberAsyncClient)
        )
        # kopf handles every object at once, and a gRPC server cancels calls past about a thousand waiting.
        self._calls = asyncio.Semaphore(64)
        self._project = f"projects/{os.environ['GOOGLE_CLOUD_PROJECT']}"

    async def create(self, metadata: Any) -> str:
        async with self._calls:
            return await self._create(metadata)

    async def _create(self, metadata: Any) -> str:
        id = f"cre-tgr_{metadata['namespace']}_{metadata['name']}_{metadata['uid']}"
        labels = {"resource": "triggers", "namespace": metadata["namespace"], "name": metadata["name"]}
        topic = f"{self._project}/topics/{id}"
        await self._publisher.create_topic(request={"name": topic, "labels": labels})
        await self._subscriber.create_subscription(
            request={
                "name": f"{self._project}/subscriptions/{id}",
                "topic": topic,
                "labels": labels,
                "expiration_policy": {},
                "retry_policy": {"minimum_backoff": {"seconds": 1}, "maximum_backoff": {"seconds": 600}},
            }
        )
        return id


def ready_status(metadata: Any, spec: Any) -> dict[str, Any]:
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {
        "observedGeneration": metadata["generation"],
        "subscriberUri": spec["subscriber"]["uri"],
        "conditions": [{"type": type, "status": "True", "lastTransitionTime": now} for type in CONDITIONS],
    }
