"""The admin API: topics, subscriptions and snapshots, within a project's limits."""

import base64
import re
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from google.iam.v1 import iam_policy_pb2, policy_pb2  # type: ignore[import-untyped]
from google.protobuf.empty_pb2 import Empty
from google.pubsub_v1 import types

from controlplane.sandbox.emulator import Code, Emulator, Refusal
from controlplane.sandbox.pubsub import rules
from controlplane.sandbox.pubsub.backlog import Backlog, Stored
from controlplane.sandbox.pubsub.ordering import OrderedBacklog
from controlplane.sandbox.pubsub.unkindness import Dice, Unkindness

PUBLISHER = "google.pubsub.v1.Publisher"
SUBSCRIBER = "google.pubsub.v1.Subscriber"
_IAM = "google.iam.v1.IAMPolicy"
DELETED_TOPIC = "_deleted-topic_"


def raw(name: str) -> Any:
    """The protobuf class under one of the client library's wrappers, which are slow."""
    return getattr(types, name).pb()


@dataclass
class Limits:
    """For each project. None lifts one. The real quota of admin calls is 6,000 a minute."""

    topics: int | None = 10_000
    subscriptions: int | None = 10_000
    snapshots: int | None = 5000
    admin_calls_per_minute: int | None = None


class _Snapshot(NamedTuple):
    name: str
    topic: str
    # The backlog that it was made from, and all that has been published since.
    messages: list[Stored]


class Admin(Emulator):
    def __init__(self, unkindness: Unkindness) -> None:
        super().__init__()
        # For the subscriptions that are made from now on.
        self.unkindness = unkindness
        self.limits = Limits()
        # Raw protobuf messages, by full name.
        self.topics: dict[str, Any] = {}
        self.subscriptions: dict[str, Any] = {}
        self.snapshots: dict[str, _Snapshot] = {}
        # The IAM policies of the topics that have one.
        self.policies: dict[str, Any] = {}
        # What `doctor` hears from Resource Manager. Of Pub/Sub's calls, only those on policies look at it.
        self.denied_permissions: set[str] = set()
        self._attached: dict[str, set[str]] = {}
        # What the topics with a retention keep.
        self._histories: dict[str, deque[Stored]] = {}
        self._backlogs: dict[str, Backlog] = {}
        self._sizes: Counter[tuple[str, str]] = Counter()
        self._admin_calls: deque[float] = deque()
        # How far the timers have been moved on, and how far the date.
        self._skipped = self._date_skipped = 0.0
        for service, method, request, handler in (
            (PUBLISHER, "CreateTopic", "Topic", self._create_topic),
            (PUBLISHER, "GetTopic", "", lambda request: self._topic(request.topic)),
            (PUBLISHER, "UpdateTopic", "", self._update_topic),
            (PUBLISHER, "DeleteTopic", "", lambda request: self._delete_topic(request.topic)),
            (PUBLISHER, "ListTopics", "", self._list_topics),
            (PUBLISHER, "ListTopicSubscriptions", "", self._list_topic_subscriptions),
            (SUBSCRIBER, "CreateSubscription", "Subscription", self._create_subscription),
            (SUBSCRIBER, "GetSubscription", "", lambda request: self._subscription(request.subscription)),
            (SUBSCRIBER, "UpdateSubscription", "", self._update_subscription),
            (SUBSCRIBER, "DeleteSubscription", "", lambda r: self._delete_subscription(r.subscription)),
            (SUBSCRIBER, "ListSubscriptions", "", self._list_subscriptions),
            (SUBSCRIBER, "CreateSnapshot", "", self._create_snapshot),
            (SUBSCRIBER, "DeleteSnapshot", "", self._delete_snapshot),
            (SUBSCRIBER, "Seek", "", self._seek),
        ):
            self.serve(service, method, raw(request or f"{method}Request"), self._within_quota(handler))
        self.serve(
            _IAM, "GetIamPolicy", iam_policy_pb2.GetIamPolicyRequest, self._within_quota(self._get_policy)
        )
        self.serve(
            _IAM, "SetIamPolicy", iam_policy_pb2.SetIamPolicyRequest, self._within_quota(self._set_policy)
        )

    def may_publish(self, topic: str, member: str) -> bool:
        """By the topic's own policy. Only the emulators of other services ask."""
        bindings = self.policies[topic].bindings if topic in self.policies else ()
        return any(each.role == "roles/pubsub.publisher" and member in each.members for each in bindings)

    def now(self) -> float:
        return time.monotonic() + self._skipped

    def date(self) -> float:
        """In Unix seconds."""
        return time.time() + self._date_skipped

    def _within_quota(self, handler: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def metered(request: Any) -> Any:
            if (quota := self.limits.admin_calls_per_minute) is not None:
                while self._admin_calls and self._admin_calls[0] < self.now() - 60:
                    self._admin_calls.popleft()
                if len(self._admin_calls) >= quota:
                    message = "Quota exceeded for quota metric 'Administrator operations' per minute."
                    raise Refusal(Code.RESOURCE_EXHAUSTED, message)
                self._admin_calls.append(self.now())
            return handler(request)

        return metered

    def _topic(self, name: str) -> Any:
        return _find(self.topics, name, "topics")

    def _subscription(self, name: str) -> Any:
        return _find(self.subscriptions, name, "subscriptions")

    def _store(self, stored: dict[str, Any], resource: Any, limit: int | None) -> None:
        _, project, collection, short = resource.name.split("/")
        if resource.name in stored:
            raise Refusal(Code.ALREADY_EXISTS, f"Resource already exists in the project (resource={short}).")
        if limit is not None and self._sizes[project, collection] >= limit:
            message = f"Your project has exceeded a limit: (type={collection}-per-project, maximum={limit})."
            raise Refusal(Code.RESOURCE_EXHAUSTED, message)
        self._sizes[project, collection] += 1
        stored[resource.name] = resource

    def _forget(self, stored: dict[str, Any], name: str) -> Empty:
        _, project, collection, _ = name.split("/")
        self._sizes[project, collection] -= 1
        del stored[name]
        return Empty()

    def _create_topic(self, topic: Any) -> Any:
        rules.check_topic(topic)
        self._store(self.topics, topic, self.limits.topics)
        self._attached[topic.name] = set()
        return topic

    def _update_topic(self, request: Any) -> Any:
        stored = self._topic(request.topic.name)
        topic = rules.updated(stored, request.topic, request.update_mask, rules.TOPIC_MUTABLE)
        rules.check_topic(topic)
        self._history(topic.name)
        self.topics[topic.name] = topic
        return topic

    def _delete_topic(self, name: str) -> Empty:
        self._topic(name)
        self._histories.pop(name, None)
        self.policies.pop(name, None)
        for subscription in self._attached.pop(name):
            self.subscriptions[subscription].topic = DELETED_TOPIC
        return self._forget(self.topics, name)

    def _policy(self, topic: str, permission: str) -> Any:
        if permission in self.denied_permissions:
            raise Refusal(Code.PERMISSION_DENIED, "User not authorized to perform this action.")
        return self.policies.get(self._topic(topic).name) or policy_pb2.Policy(etag=b"0")

    def _get_policy(self, request: Any) -> Any:
        return self._policy(request.resource, "pubsub.topics.getIamPolicy")

    def _set_policy(self, request: Any) -> Any:
        stored, policy = self._policy(request.resource, "pubsub.topics.setIamPolicy"), request.policy
        if policy.etag not in (b"", stored.etag):
            raise Refusal(Code.ABORTED, "There were concurrent policy changes.")
        if not all(":" in member for each in policy.bindings for member in each.members):
            raise rules.invalid(
                "A member is of an unknown type. Please set a valid type prefix for the member."
            )
        policy.etag = b"%d" % (int(stored.etag) + 1)
        self.policies[request.resource] = policy
        return policy

    def _create_subscription(self, subscription: Any) -> Any:
        rules.complete_subscription(subscription)
        self._topic(subscription.topic)
        self._store(self.subscriptions, subscription, self.limits.subscriptions)
        self._attached[subscription.topic].add(subscription.name)
        changed, dice = threading.Condition(self.lock), Dice(self.unkindness, subscription.name)
        backlog = OrderedBacklog if subscription.enable_message_ordering else Backlog
        self._backlogs[subscription.name] = backlog(subscription, changed, self.now, dice, self._retention_of)
        return subscription

    def _update_subscription(self, request: Any) -> Any:
        stored = self._subscription(request.subscription.name)
        changed = rules.updated(stored, request.subscription, request.update_mask, rules.SUBSCRIPTION_MUTABLE)
        rules.complete_subscription(changed)
        # A longer retention brings back nothing that has run out.
        self._backlogs[changed.name].expire()
        self.subscriptions[changed.name] = self._backlogs[changed.name].settings = changed
        return changed

    def _delete_subscription(self, name: str) -> Empty:
        self._attached.get(self._subscription(name).topic, set()).discard(name)
        self._backlogs.pop(name).changed.notify_all()
        return self._forget(self.subscriptions, name)

    def _create_snapshot(self, request: Any) -> Any:
        rules.check_name(request.name, "snapshots")
        topic = self._subscription(request.subscription).topic
        messages = self._backlogs[request.subscription].stored()
        oldest = messages[0].message.publish_time.ToNanoseconds() / 1e9 if messages else self.date()
        # The documentation does not say what the service does without a topic, so nothing may count on it.
        if topic == DELETED_TOPIC or oldest + 7 * rules.DAY < self.date() + 3600:
            raise Refusal(
                Code.FAILED_PRECONDITION, "The subscription has no topic, or its backlog is too old."
            )
        self._store(self.snapshots, _Snapshot(request.name, topic, messages), self.limits.snapshots)
        snapshot = raw("Snapshot")(name=request.name, topic=topic)
        snapshot.expire_time.FromMilliseconds(int((oldest + 7 * rules.DAY) * 1000))
        return snapshot

    def _delete_snapshot(self, request: Any) -> Empty:
        return self._forget(self.snapshots, _find(self.snapshots, request.snapshot, "snapshots").name)

    def _seek(self, request: Any) -> Any:
        if request.HasField("time"):
            return self._seek_to_time(self._subscription(request.subscription), request.time.ToNanoseconds())
        snapshot = _find(self.snapshots, request.snapshot, "snapshots")
        if snapshot.topic != self._subscription(request.subscription).topic:
            raise Refusal(Code.FAILED_PRECONDITION, "The snapshot is of another topic.")
        self._backlogs[request.subscription].replace(snapshot.messages)
        return raw("SeekResponse")()

    def _seek_to_time(self, subscription: Any, nanoseconds: int) -> Any:
        backlog = self._backlogs[subscription.name]
        retained = {
            each.message.message_id: each for each in (*self._history(subscription.topic), *backlog.stored())
        }
        later = (
            each
            for _, each in sorted(retained.items())
            if each.message.publish_time.ToNanoseconds() >= nanoseconds
        )
        backlog.replace(list(later))
        return raw("SeekResponse")()

    def _history(self, topic: str) -> deque[Stored]:
        """Without what has run out."""
        seconds = self._retention_of(topic)
        history = self._histories.setdefault(topic, deque())
        while history and (not seconds or history[0].published < self.now() - seconds):
            history.popleft()
        return history

    def _retention_of(self, topic: str) -> float:
        return rules.seconds(self.topics[topic].message_retention_duration) if topic in self.topics else 0

    def _list_topics(self, request: Any) -> Any:
        names, token = _page(_in_project(self.topics, request.project), request)
        return raw("ListTopicsResponse")(topics=[self.topics[name] for name in names], next_page_token=token)

    def _list_subscriptions(self, request: Any) -> Any:
        names, token = _page(_in_project(self.subscriptions, request.project), request)
        found = [self.subscriptions[name] for name in names]
        return raw("ListSubscriptionsResponse")(subscriptions=found, next_page_token=token)

    def _list_topic_subscriptions(self, request: Any) -> Any:
        names, token = _page(self._attached[self._topic(request.topic).name], request)
        return raw("ListTopicSubscriptionsResponse")(subscriptions=names, next_page_token=token)


def _find(stored: dict[str, Any], name: str, collection: str) -> Any:
    if name not in stored:
        rules.check_name(name, collection)
        raise Refusal(Code.NOT_FOUND, f"Resource not found (resource={name.rpartition('/')[2]}).")
    return stored[name]


def _in_project(names: Iterable[str], project: str) -> list[str]:
    if not re.fullmatch(r"projects/[^/]+", project):
        raise rules.invalid(f"Invalid resource name given (name={project}).")
    prefix = f"{project}/"
    return [name for name in names if name.startswith(prefix)]


def _page(names: Iterable[str], request: Any) -> tuple[list[str], str]:
    rules.check_range("page_size", request.page_size, 0, float("inf"))
    try:
        after = base64.b64decode(request.page_token, validate=True).decode()
    except ValueError:
        raise rules.invalid("Invalid page_token.") from None
    size = min(request.page_size or 100, 1000)
    rest = sorted(name for name in names if name > after)
    return rest[:size], base64.b64encode(rest[size - 1].encode()).decode() if len(rest) > size else ""
