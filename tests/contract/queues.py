"""Short ways to call Pub/Sub, for the contract's tests."""

import asyncio
from contextlib import asynccontextmanager

from reconcilers.cloud.pubsub import message_type
from tests.contract.target import until

_BARE_REQUESTS = {"CreateTopic": "Topic", "CreateSubscription": "Subscription"}


class Queues:
    def __init__(self, target, pubsub):
        self.target, self.pubsub = target, pubsub

    async def call(self, method, **fields):
        request = message_type(_BARE_REQUESTS.get(method, f"{method}Request"))(**fields)
        return await self.pubsub.call(method, request, timeout=self.target.seconds)

    async def new_topic(self, **fields):
        name = self.pubsub.topic(self.target.new_id())
        await self.call("CreateTopic", name=name, **fields)
        return name

    async def new_queue(self, **fields):
        """The names of a new topic and of a subscription on it."""
        topic, name = await self.new_topic(), self.pubsub.subscription(self.target.new_id())
        await self.call("CreateSubscription", name=name, topic=topic, ack_deadline_seconds=60, **fields)
        return topic, name

    async def publish(self, topic, *bodies, key=""):
        await self.call(
            "Publish", topic=topic, messages=[{"data": each, "ordering_key": key} for each in bodies]
        )

    async def set_deadline(self, subscription, received, seconds):
        fields = {"ack_ids": [received.ack_id], "ack_deadline_seconds": seconds}
        await self.call("ModifyAckDeadline", subscription=subscription, **fields)

    async def pull(self, subscription):
        async def once():
            return (await self.call("Pull", subscription=subscription, max_messages=10)).received_messages

        return await until(once, self.target.seconds)

    @asynccontextmanager
    async def snapshot(self, subscription):
        name = f"{self.pubsub.project}/snapshots/{self.target.new_id()}"
        try:
            yield await self.call("CreateSnapshot", name=name, subscription=subscription)
        finally:
            await self.call("DeleteSnapshot", snapshot=name)

    async def oldest(self, subscription):
        async with self.snapshot(subscription) as snapshot:
            return snapshot.expire_time.ToNanoseconds() / 1e9 - 7 * 86400

    @asynccontextmanager
    async def stream(self, subscription, **fields):
        requests, request = asyncio.Queue(), message_type("StreamingPullRequest")
        requests.put_nowait(
            request(subscription=subscription, stream_ack_deadline_seconds=60, protocol_version=1, **fields)
        )

        async def sent():
            while True:
                yield await requests.get()

        async with (
            asyncio.timeout(self.target.seconds),
            self.pubsub.streaming_pull(subscription, sent()) as call,
        ):
            yield Stream(call, lambda: requests.put_nowait(request()))


class Stream:
    def __init__(self, call, ping):
        self.read, self.ping = call.read, ping
        self._arrived = []

    async def take(self):
        while not self._arrived:
            self._arrived += (await self.read()).received_messages
        return self._arrived.pop(0)

    async def take_all_that_came(self):
        """Up to the answer to a ping."""
        self.ping()
        while more := (await self.read()).received_messages:
            self._arrived += more
        arrived, self._arrived = self._arrived, []
        return arrived
