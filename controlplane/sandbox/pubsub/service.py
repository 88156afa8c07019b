"""The data API (publish, pull, streaming pull, acks), and the controls that a test has over it."""

import itertools
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import grpc
from google.iam.v1.iam_policy_pb2 import TestIamPermissionsRequest, TestIamPermissionsResponse  # type: ignore[import-untyped]
from google.protobuf.empty_pb2 import Empty
from google.protobuf.wrappers_pb2 import StringValue

from controlplane.sandbox.emulator import Code, Refusal
from controlplane.sandbox.pubsub import rules
from controlplane.sandbox.pubsub.admin import PUBLISHER, SUBSCRIBER, Admin, raw
from controlplane.sandbox.pubsub.backlog import Backlog, Holder, Stored
from controlplane.sandbox.pubsub.unkindness import KIND, Dice, Unkindness

_PULL_WAIT_SECONDS = 1.0
# Until the client confirms a streamed message with a ModifyAckDeadline, the stream's own deadline does not apply.
_UNCONFIRMED_SECONDS = 600
_PROJECTS = "google.cloud.resourcemanager.v3.Projects"

PublishResponse = raw("PublishResponse")
PullResponse = raw("PullResponse")
StreamingPullResponse = raw("StreamingPullResponse")


@dataclass(eq=False)
class _Stream:
    subscription: str
    backlog: Backlog
    holder: Holder
    answers_pings: bool
    # No message comes before this, on the emulator's clock.
    first_at: float
    pinged: bool = False
    silent: bool = False
    ended: bool = False
    refusal: Refusal | None = None

    def end(self, refusal: Refusal | None = None) -> None:
        with self.backlog.changed:
            self.ended, self.refusal = True, self.refusal or refusal
            self.backlog.changed.notify_all()


class PubSubEmulator(Admin):
    """The controls take a bare ID in `project`, or a full name. What they do is not counted as a call."""

    def __init__(self, project: str, unkindness: Unkindness = KIND) -> None:
        super().__init__(unkindness)
        self.project = project
        self._message_ids = itertools.count(10**15)
        self._streams: set[_Stream] = set()
        self.serve(PUBLISHER, "Publish", raw("PublishRequest"), self._publish)
        self.serve(SUBSCRIBER, "Pull", raw("PullRequest"), self._pull)
        self.serve(SUBSCRIBER, "Acknowledge", raw("AcknowledgeRequest"), self._acknowledge)
        self.serve(SUBSCRIBER, "ModifyAckDeadline", raw("ModifyAckDeadlineRequest"), self._modify_deadline)
        self.serve_stream(SUBSCRIBER, "StreamingPull", raw("StreamingPullRequest"), self._streaming_pull)
        # What `doctor` asks Service Usage. No other call looks at it.
        self.disabled_apis: set[str] = set()
        self.serve("google.api.serviceusage.v1.ServiceUsage", "GetService", StringValue, self._get_service)
        self.serve(_PROJECTS, "TestIamPermissions", TestIamPermissionsRequest, self._test_permissions)

    def topic(self, name: str) -> Any:
        """The stored message itself, or None. To change it is to stage drift."""
        return self.topics.get(self._full(name, "topics"))

    def subscription(self, name: str) -> Any:
        return self.subscriptions.get(self._full(name, "subscriptions"))

    def create_topic(self, name: str, **fields: Any) -> None:
        with self.lock:
            self._create_topic(raw("Topic")(name=self._full(name, "topics"), **fields))

    def create_subscription(self, name: str, topic: str, **fields: Any) -> None:
        names = {"name": self._full(name, "subscriptions"), "topic": self._full(topic, "topics")}
        with self.lock:
            self._create_subscription(raw("Subscription")(**names, **fields))

    def delete_topic(self, name: str) -> None:
        with self.lock:
            self._delete_topic(self._full(name, "topics"))

    def delete_subscription(self, name: str) -> None:
        with self.lock:
            self._delete_subscription(self._full(name, "subscriptions"))

    def publish(self, topic: str, data: bytes, attributes: Mapping[str, str] = {}, key: str = "") -> None:
        request = raw("PublishRequest")(topic=self._full(topic, "topics"))
        request.messages.add(data=data, attributes=attributes, ordering_key=key)
        with self.lock:
            self._publish(request)

    def backlog(self, subscription: str) -> list[Any]:
        """The messages that are not acknowledged yet."""
        with self.lock:
            return [
                each.message for each in self._backlogs[self._full(subscription, "subscriptions")].stored()
            ]

    def expired(self) -> list[Any]:
        """The messages that ran out of retention in the subscriptions that exist."""
        with self.lock:
            for backlog in self._backlogs.values():
                backlog.expire()
            return [message for backlog in self._backlogs.values() for message in backlog.expired]

    @contextmanager
    def behaving(self, unkindness: Unkindness, matching: str = "") -> Iterator[None]:
        """Within the block, the subscriptions whose names hold `matching` have other chances. So have new ones."""
        usual = self.unkindness
        try:
            self._set_unkindness(unkindness, matching)
            yield
        finally:
            self._set_unkindness(usual, "")

    def streams(self, matching: str = "") -> int:
        with self.lock:
            return sum(matching in stream.subscription for stream in self._streams)

    def close_streams(self) -> None:
        """As the service does from time to time."""
        with self.lock:
            for stream in self._streams:
                stream.end(Refusal(Code.UNAVAILABLE, "The service was unable to fulfill your request."))

    def silence_streams(self, matching: str = "") -> None:
        """The streams that are open stay open, but never deliver or answer a ping again."""
        with self.lock:
            for stream in self._streams:
                stream.silent |= matching in stream.subscription

    def advance(self, seconds: float, *, date_too: bool = False) -> None:
        """Makes leases, backoffs and retention run out sooner. `Sandbox.move_clock` moves the date too."""
        with self.lock:
            self._skipped += seconds
            self._date_skipped += seconds * date_too
            for backlog in self._backlogs.values():
                backlog.changed.notify_all()

    def _set_unkindness(self, unkindness: Unkindness, matching: str) -> None:
        with self.lock:
            self.unkindness = unkindness
            for name, backlog in self._backlogs.items():
                if matching in name:
                    backlog.dice = Dice(unkindness, name)

    def _full(self, name: str, collection: str) -> str:
        return name if "/" in name else f"projects/{self.project}/{collection}/{name}"

    def _backlog(self, name: str) -> Backlog:
        return self._backlogs[self._subscription(name).name]

    def _get_service(self, name: Any) -> Any:
        """A Service with only its `state`, which is field 4: DISABLED is 1, and ENABLED is 2."""
        return Empty.FromString(
            bytes([4 << 3, 1 if name.value.rpartition("/")[2] in self.disabled_apis else 2])
        )

    def _test_permissions(self, request: Any) -> Any:
        if request.resource != f"projects/{self.project}":
            raise Refusal(Code.PERMISSION_DENIED, "The caller does not have permission")
        held = [each for each in request.permissions if each not in self.denied_permissions]
        return TestIamPermissionsResponse(permissions=held)

    def _publish(self, request: Any) -> Any:
        self._topic(request.topic)
        rules.check_publish(request)
        now = int(self.date() * 1e9)
        for message in request.messages:
            message.message_id = str(next(self._message_ids))
            message.publish_time.seconds, message.publish_time.nanos = divmod(now, 10**9)
        stored = list(map(Stored, request.messages, itertools.repeat(self.now())))
        for subscription in self._attached[request.topic]:
            self._backlogs[subscription].add(stored)
        if self._retention_of(request.topic):
            self._history(request.topic).extend(stored)
        for snapshot in self.snapshots.values():
            if snapshot.topic == request.topic:
                snapshot.messages.extend(stored)
        return PublishResponse(message_ids=[message.message_id for message in request.messages])

    def _pull(self, request: Any) -> Any:
        rules.check_range("max_messages", request.max_messages, 1, float("inf"))
        until = time.monotonic() + (0 if request.return_immediately else _PULL_WAIT_SECONDS)
        while True:
            settings, backlog = self._subscription(request.subscription), self._backlog(request.subscription)
            limit = min(request.max_messages, 1000)
            leased = backlog.lease(limit, settings.ack_deadline_seconds, Holder())
            if leased or (left := until - time.monotonic()) <= 0:
                return _received(PullResponse(), leased)
            backlog.changed.wait(min(left, backlog.seconds_to_next_timer()))

    def _acknowledge(self, request: Any) -> Empty:
        rules.check_ack_request(request)
        backlog = self._backlog(request.subscription)
        if backlog.dice.roll("ack_refused"):
            raise Refusal(Code.UNAVAILABLE, "The service was unable to fulfill your request.")
        late = backlog.settings.enable_exactly_once_delivery and not backlog.are_current(request.ack_ids)
        backlog.acknowledge(request.ack_ids)
        if late:
            raise rules.invalid("Some acknowledgement ids in the request were invalid.")
        return Empty()

    def _modify_deadline(self, request: Any) -> Empty:
        rules.check_ack_request(request)
        rules.check_range("ack_deadline_seconds", request.ack_deadline_seconds, 0, 600)
        self._backlog(request.subscription).set_deadline(request.ack_ids, request.ack_deadline_seconds)
        return Empty()

    def _streaming_pull(self, requests: Iterator[Any], context: grpc.ServicerContext) -> Iterator[Any]:
        first = next(requests, None)
        if first is None:
            return
        self.admit("StreamingPull", first)
        rules.check_range("stream_ack_deadline_seconds", first.stream_ack_deadline_seconds, 10, 600)
        holder = Holder(first.max_outstanding_messages, first.max_outstanding_bytes)
        with self.lock:
            backlog = self._backlog(first.subscription)
            first_at = self.now() + backlog.dice.lateness("late_stream")
            stream = _Stream(first.subscription, backlog, holder, first.protocol_version >= 1, first_at)
            self._take_request(stream, first)
            self._streams.add(stream)
        try:
            if context.add_callback(stream.end):
                threading.Thread(target=self._read_requests, args=(stream, requests), daemon=True).start()
                while (leased := self._next_batch(stream)) is not None:
                    yield _received(StreamingPullResponse(), leased)
        finally:
            with self.lock:
                self._streams.discard(stream)
                backlog.close(holder)
        if stream.refusal:
            raise stream.refusal

    def _next_batch(self, stream: _Stream) -> list[tuple[str, Any]] | None:
        """An empty batch answers a ping, and None ends the stream."""
        with self.lock:
            while not stream.ended:
                if stream.silent:
                    stream.backlog.changed.wait(60)
                    continue
                if self._backlog(stream.subscription) is not stream.backlog:
                    raise Refusal(Code.NOT_FOUND, "The subscription was deleted.")
                early = stream.first_at - self.now()
                leased = [] if early > 0 else stream.backlog.lease(1000, _UNCONFIRMED_SECONDS, stream.holder)
                if leased or stream.pinged:
                    stream.pinged = False
                    return leased
                stream.backlog.changed.wait(
                    min(60, early if early > 0 else stream.backlog.seconds_to_next_timer())
                )
            return None

    def _read_requests(self, stream: _Stream, requests: Iterator[Any]) -> None:
        try:
            with suppress(grpc.RpcError):
                for request in requests:
                    if (
                        request.subscription
                        or request.max_outstanding_messages
                        or request.max_outstanding_bytes
                        or request.protocol_version
                    ):
                        raise rules.invalid(
                            "Only the first request may set the subscription, flow control and protocol."
                        )
                    with self.lock:
                        stream.pinged |= stream.answers_pings
                        self._take_request(stream, request)
            stream.end()
        except Refusal as refusal:
            stream.end(refusal)

    def _take_request(self, stream: _Stream, request: Any) -> None:
        if len(request.modify_deadline_ack_ids) != len(request.modify_deadline_seconds):
            raise rules.invalid("modify_deadline_ack_ids and modify_deadline_seconds differ in length.")
        if request.stream_ack_deadline_seconds:
            rules.check_range("stream_ack_deadline_seconds", request.stream_ack_deadline_seconds, 10, 600)
        stream.backlog.acknowledge(request.ack_ids)
        for ack_id, deadline in zip(
            request.modify_deadline_ack_ids, request.modify_deadline_seconds, strict=True
        ):
            rules.check_range("modify_deadline_seconds", deadline, 0, 600)
            stream.backlog.set_deadline([ack_id], deadline)


def _received(response: Any, leased: list[tuple[str, Any]]) -> Any:
    for ack_id, message in leased:
        response.received_messages.add(ack_id=ack_id, message=message)
    return response
