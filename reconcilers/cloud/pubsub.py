"""The Pub/Sub client, for the admin API and the data API alike.

It sends raw protobuf messages, since the wrappers of Google's library cost more than all the rest of a call.
"""

import asyncio
import importlib
import math
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from operator import attrgetter
from typing import Any
from urllib.parse import quote

from reconcilers.api import Settings, backoff
from reconcilers.cloud.channels import Endpoint
from reconcilers.cloud.endpoints import PUBSUB
from reconcilers.cloud.errors import NO_TOKEN, PubSubError, pubsub_error
from reconcilers.cloud.messages import message_class
from reconcilers.cloud.token import NoToken

_PUBLISHER, _SUBSCRIBER = "google.pubsub.v1.Publisher", "google.pubsub.v1.Subscriber"
_IAM = "google.iam.v1.IAMPolicy"
# For each method: its service, the request's field that Google routes by, and the answer's type if we read it.
_METHODS = {
    "CreateTopic": (_PUBLISHER, "name", ""),
    "GetTopic": (_PUBLISHER, "topic", "Topic"),
    "UpdateTopic": (_PUBLISHER, "topic.name", ""),
    "DeleteTopic": (_PUBLISHER, "topic", ""),
    "ListTopics": (_PUBLISHER, "project", "ListTopicsResponse"),
    "GetIamPolicy": (_IAM, "resource", "Policy"),
    "SetIamPolicy": (_IAM, "resource", ""),
    "Publish": (_PUBLISHER, "topic", ""),
    "CreateSubscription": (_SUBSCRIBER, "name", ""),
    "GetSubscription": (_SUBSCRIBER, "subscription", "Subscription"),
    "UpdateSubscription": (_SUBSCRIBER, "subscription.name", ""),
    "DeleteSubscription": (_SUBSCRIBER, "subscription", ""),
    "ListSubscriptions": (_SUBSCRIBER, "project", "ListSubscriptionsResponse"),
    "CreateSnapshot": (_SUBSCRIBER, "name", "Snapshot"),
    "DeleteSnapshot": (_SUBSCRIBER, "snapshot", ""),
    "Seek": (_SUBSCRIBER, "subscription", ""),
    "Pull": (_SUBSCRIBER, "subscription", "PullResponse"),
    "Acknowledge": (_SUBSCRIBER, "subscription", ""),
    "ModifyAckDeadline": (_SUBSCRIBER, "subscription", ""),
}
# Those that roles/pubsub.editor lacks.
_PERMISSIONS = {"GetIamPolicy": "pubsub.topics.getIamPolicy", "SetIamPolicy": "pubsub.topics.setIamPolicy"}
# The codes on which Google's own client publishes again, and those that a new token can mend.
_TRANSIENT = {
    NO_TOKEN,
    "UNAUTHENTICATED",
    "ABORTED",
    "CANCELLED",
    "DEADLINE_EXCEEDED",
    "INTERNAL",
    "RESOURCE_EXHAUSTED",
    "UNAVAILABLE",
    "UNKNOWN",
}
# Google allows 100 streams on a connection, and further calls would wait.
_STREAMS_A_CHANNEL = 80


@cache
def message_type(name: str) -> Any:
    """The protobuf class of that name in `google.pubsub.v1`, such as `PublishRequest`, or in `google.iam.v1`."""
    if name == "Policy" or "IamPolicy" in name:
        module = "policy_pb2" if name == "Policy" else "iam_policy_pb2"
        return getattr(importlib.import_module(f"google.iam.v1.{module}"), name)
    return message_class(name)


class PubSub:
    """Get one from `open_pubsub`."""

    def __init__(self, endpoint: Endpoint, project: str) -> None:
        self.project = f"projects/{project}"
        self._endpoint = endpoint
        self._channel = endpoint.open_channel()
        self._stubs = {
            method: self._channel.unary_unary(f"/{service}/{method}")
            for method, (service, _, _) in _METHODS.items()
        }
        self._streams: Counter[Any] = Counter()

    async def close(self) -> None:
        for channel in (self._channel, *self._streams):
            await channel.close(None)

    async def sign_in(self) -> None:
        """Gets the first token ahead of the first call. Raises ConfigurationError."""
        await self._endpoint.headers(math.inf)

    def topic(self, id: str) -> str:
        return id if id.startswith("projects/") else f"{self.project}/topics/{id}"

    def subscription(self, id: str) -> str:
        """A full name, which may be in another project, stays as it is."""
        return id if id.startswith("projects/") else f"{self.project}/subscriptions/{id}"

    async def call(self, method: str, request: Any, *, timeout: float, tries: int = 1) -> Any:
        """Raises PubSubError. A transient failure is tried again, up to `tries` in all and within `timeout`."""
        from grpc.aio import AioRpcError

        _, field, answer_type = _METHODS[method]
        routing, body = _routing(field, attrgetter(field)(request)), request.SerializeToString()
        del request  # it may hold 10 MB, and so does `body`
        deadline, failures = time.monotonic() + timeout, 0
        while True:
            try:
                headers = await self._endpoint.headers(deadline - time.monotonic())
                answer = await self._stubs[method](
                    body, timeout=deadline - time.monotonic(), metadata=routing + headers
                )
                return message_type(answer_type).FromString(answer) if answer_type else None
            except NoToken as error:
                code, detail = NO_TOKEN, str(error)
            except AioRpcError as error:
                code, detail = error.code().name, error.details() or ""
                self._endpoint.note_failure(code, headers)
            failures += 1
            pause = backoff(failures, longest=2)
            if failures >= tries or code not in _TRANSIENT or time.monotonic() + pause >= deadline:
                raise pubsub_error(code, detail, _PERMISSIONS.get(method, ""))
            await asyncio.sleep(pause)

    @asynccontextmanager
    async def streaming_pull(self, subscription: str, requests: AsyncIterator[Any]) -> AsyncIterator[Any]:
        """The open call. A failure while it is read leaves the block as a PubSubError."""
        from grpc.aio import AioRpcError

        try:
            headers = await self._endpoint.headers(math.inf)
        except NoToken as error:
            raise PubSubError(NO_TOKEN, str(error)) from None
        channel = next((each for each, count in self._streams.items() if count < _STREAMS_A_CHANNEL), None)
        channel = channel or self._endpoint.open_channel()
        stub = channel.stream_stream(
            "/google.pubsub.v1.Subscriber/StreamingPull",
            message_type("StreamingPullRequest").SerializeToString,
            message_type("StreamingPullResponse").FromString,
        )
        call = stub(requests, metadata=_routing("subscription", subscription) + headers)
        self._streams[channel] += 1
        try:
            yield call
        except AioRpcError as error:
            self._endpoint.note_failure(error.code().name, headers)
            raise pubsub_error(error.code().name, error.details() or "") from None
        except asyncio.CancelledError:
            # gRPC cancels a call whose request could not be written, and a read then raises this.
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise PubSubError("UNAVAILABLE", "the stream broke") from None
        finally:
            self._streams[channel] -= 1
            call.cancel()


@asynccontextmanager
async def open_pubsub(settings: Settings) -> AsyncIterator[PubSub]:
    # In a thread, so that a leader goes on renewing its Lease.
    await asyncio.to_thread(importlib.import_module, "grpc.aio")
    endpoint = await Endpoint.find(PUBSUB, settings)
    pubsub = PubSub(endpoint, settings.project)
    try:
        yield pubsub
    finally:
        await pubsub.close()


def _routing(field: str, name: str) -> tuple[tuple[str, str], ...]:
    return (("x-goog-request-params", f"{field}={quote(name)}"),)
