"""The emulator, through Google's own client."""

import queue
import threading
from dataclasses import replace

import pytest
from google.api_core import exceptions
from google.cloud import pubsub_v1
from google.pubsub_v1 import PublisherClient, StreamingPullRequest

from controlplane.sandbox.pubsub import KIND, PubSubEmulator

TOPIC, SUBSCRIPTION = "projects/p/topics/orders", "projects/p/subscriptions/orders"


@pytest.fixture
def emulator(monkeypatch):
    with PubSubEmulator("p") as emulator:
        monkeypatch.setenv("PUBSUB_EMULATOR_HOST", emulator.address)
        emulator.create_topic("orders")
        yield emulator


@pytest.fixture
def publisher(emulator):
    client = pubsub_v1.PublisherClient()
    yield client
    client.transport.close()


@pytest.fixture
def subscriber(emulator):
    with pubsub_v1.SubscriberClient() as client:
        yield client


def subscribe(subscriber, **fields):
    return subscriber.create_subscription({"name": SUBSCRIPTION, "topic": TOPIC, **fields})


def pull(subscriber):
    with pytest.warns(DeprecationWarning, match="return_immediately"):
        request = {"subscription": SUBSCRIPTION, "max_messages": 10, "return_immediately": True}
        return subscriber.pull(request).received_messages


@pytest.mark.parametrize(
    "fields",
    [
        {"name": "projects/p/subscriptions/ab"},
        {"name": "projects/p/subscriptions/google"},
        {"name": "projects/p/subscriptions/" + "a" * 256},
        {"name": TOPIC},
        {"labels": {"name": "a.b"}},
        {"labels": {"Name": "a"}},
        {"labels": {"name": "a" * 64}},
        {"ack_deadline_seconds": 9},
        {"message_retention_duration": {"seconds": 599}},
        {"expiration_policy": {"ttl": {"seconds": 86400}}},
        {"retry_policy": {"maximum_backoff": {"seconds": 601}}},
        {"retry_policy": {"minimum_backoff": {"seconds": 2}, "maximum_backoff": {"seconds": 1}}},
        {"dead_letter_policy": {"dead_letter_topic": TOPIC, "max_delivery_attempts": 4}},
    ],
    ids=lambda fields: str(fields)[:50],
)
def test_what_the_service_refuses_is_refused(subscriber, fields):
    with pytest.raises(exceptions.InvalidArgument):
        subscribe(subscriber, **fields)


def test_defaults_and_masks(subscriber):
    made = subscribe(subscriber, labels={"a": "1"})
    assert (made.ack_deadline_seconds, made.expiration_policy.ttl.days) == (10, 31)
    given = {"name": SUBSCRIPTION, "labels": {"b": "2"}, "expiration_policy": {}, "ack_deadline_seconds": 99}
    changed = subscriber.update_subscription(
        subscription=given, update_mask={"paths": ["labels", "expiration_policy"]}
    )
    assert (changed.labels, changed.ack_deadline_seconds) == ({"b": "2"}, 10)
    assert "ttl" not in changed.expiration_policy
    for paths in ([], ["topic"], ["retryPolicy"]):
        with pytest.raises(exceptions.InvalidArgument):
            subscriber.update_subscription(subscription=given, update_mask={"paths": paths})


def test_a_subscription_never_reattaches_to_a_deleted_topic(emulator, publisher, subscriber):
    subscribe(subscriber)
    publisher.delete_topic(topic=TOPIC)
    with pytest.raises(exceptions.NotFound):
        publisher.delete_topic(topic=TOPIC)
    publisher.create_topic(name=TOPIC)
    publisher.publish(TOPIC, b"lost").result()
    assert subscriber.get_subscription(subscription=SUBSCRIPTION).topic == "_deleted-topic_"
    assert emulator.backlog("orders") == []


def test_lists_are_paged_and_limits_can_be_lifted(emulator, publisher):
    emulator.limits.topics = 2
    publisher.create_topic(name=f"{TOPIC}2")
    publisher.create_topic(name="projects/other/topics/orders")
    with pytest.raises(exceptions.ResourceExhausted):
        publisher.create_topic(name=f"{TOPIC}3")
    emulator.limits.topics = None
    publisher.create_topic(name=f"{TOPIC}3")
    pages = publisher.list_topics({"project": "projects/p", "page_size": 2}).pages
    assert [[topic.name for topic in page.topics] for page in pages] == [[TOPIC, f"{TOPIC}2"], [f"{TOPIC}3"]]

    emulator.limits.admin_calls_per_minute = 1
    publisher.get_topic(topic=TOPIC)
    with pytest.raises(exceptions.ResourceExhausted):
        publisher.get_topic(topic=TOPIC)
    emulator.advance(61)
    publisher.get_topic(topic=TOPIC)


@pytest.mark.parametrize(("after", "exists"), [(False, False), (True, True)])
def test_a_fault_comes_before_or_after_the_effect(emulator, publisher, after, exists):
    emulator.fail("Create*", "PERMISSION_DENIED", "no", matching="new", times=1, after=after)
    publisher.create_topic(name="projects/p/topics/other")
    with pytest.raises(exceptions.PermissionDenied, match="no"):
        publisher.create_topic(name="projects/p/topics/new")
    assert (emulator.topic("new") is not None) == exists
    assert (emulator.calls["CreateTopic"], emulator.count("*", "new")) == (2, 1)
    with pytest.raises(exceptions.AlreadyExists):
        publisher.create_topic(name=TOPIC)


@pytest.mark.parametrize(
    "messages",
    [
        [],
        [{}],
        [{"data": b"x"}] * 1001,
        [{"data": b"x" * 10_000_000}],
        [{"attributes": {str(n): "" for n in range(101)}}],
        [{"attributes": {"k" * 257: ""}}],
        [{"attributes": {"k": "é" * 513}}],
    ],
)
def test_a_publish_past_a_limit_is_refused(publisher, messages):
    with pytest.raises(exceptions.InvalidArgument):
        PublisherClient.publish(publisher, topic=TOPIC, messages=messages)


def test_deadlines_backoff_and_acks(emulator, subscriber):
    emulator.publish("orders", b"before the subscription")
    subscribe(subscriber, ack_deadline_seconds=100, retry_policy={"minimum_backoff": {"seconds": 100}})
    emulator.publish("orders", b"a")
    (first,) = pull(subscriber)
    assert (first.message.data, first.delivery_attempt) == (b"a", 0)

    def comes_back_after(seconds):
        emulator.advance(seconds - 30)
        assert not pull(subscriber)
        emulator.advance(30)
        (again,) = pull(subscriber)
        return again.ack_id

    second = comes_back_after(100 + 100)
    subscriber.acknowledge(subscription=SUBSCRIPTION, ack_ids=[first.ack_id])
    subscriber.modify_ack_deadline(subscription=SUBSCRIPTION, ack_ids=[second], ack_deadline_seconds=500)
    third = comes_back_after(500 + 200)
    subscriber.modify_ack_deadline(subscription=SUBSCRIPTION, ack_ids=[third], ack_deadline_seconds=0)
    subscriber.acknowledge(subscription=SUBSCRIPTION, ack_ids=[comes_back_after(400)])
    assert emulator.backlog("orders") == []


def test_streaming_pull_keeps_to_flow_control_and_ends_with_its_subscription(
    emulator, subscriber, eventually
):
    subscribe(subscriber)
    for number in range(3):
        emulator.publish("orders", b"%d" % number)
    got = queue.Queue()
    stream = subscriber.subscribe(
        SUBSCRIPTION, got.put, flow_control=pubsub_v1.types.FlowControl(max_messages=2)
    )
    held = [got.get(timeout=30), got.get(timeout=30)]
    (spare,) = pull(subscriber)
    subscriber.modify_ack_deadline(subscription=SUBSCRIPTION, ack_ids=[spare.ack_id], ack_deadline_seconds=0)
    for message in held:
        message.ack()
    got.get(timeout=30).ack()
    eventually(lambda: not emulator.backlog("orders"))
    emulator.delete_subscription("orders")
    assert isinstance(stream.exception(timeout=30), exceptions.NotFound)


def only(**chances):
    return replace(KIND, late_seconds=100, **chances)


def acknowledge(subscriber, received):
    subscriber.acknowledge(subscription=SUBSCRIPTION, ack_ids=[each.ack_id for each in received], retry=None)


@pytest.mark.parametrize("exactly_once", [False, True])
@pytest.mark.parametrize("chance", ["again_while_held", "again_after_ack"])
def test_a_message_comes_again_unless_delivery_is_exactly_once(emulator, subscriber, chance, exactly_once):
    emulator.unkindness = only(**{chance: 1})
    subscribe(subscriber, ack_deadline_seconds=600, enable_exactly_once_delivery=exactly_once)
    emulator.publish("orders", b"a")
    first = pull(subscriber)
    if chance == "again_after_ack":
        acknowledge(subscriber, first)
    emulator.advance(100)
    assert [each.message for each in pull(subscriber)] == ([] if exactly_once else [first[0].message])


def test_an_ack_is_refused_by_chance_or_when_it_is_late_for_exactly_once(emulator, subscriber):
    subscribe(subscriber, enable_exactly_once_delivery=True)
    emulator.publish("orders", b"a")
    held = pull(subscriber)
    with emulator.behaving(only(ack_refused=1)), pytest.raises(exceptions.ServiceUnavailable):
        acknowledge(subscriber, held)
    emulator.advance(11)
    with pytest.raises(exceptions.InvalidArgument):
        acknowledge(subscriber, held)
    assert len(emulator.backlog("orders")) == 1


def test_a_new_message_and_one_that_was_given_back_come_late(emulator, subscriber):
    emulator.unkindness = only(late_message=1)
    subscribe(subscriber)
    emulator.publish("orders", b"a")
    for _ in range(2):
        assert not pull(subscriber)
        emulator.advance(100)
        (held,) = pull(subscriber)
        subscriber.modify_ack_deadline(
            subscription=SUBSCRIPTION, ack_ids=[held.ack_id], ack_deadline_seconds=0
        )


def test_a_stream_starts_late_and_what_it_held_comes_again_when_it_closes(emulator, subscriber, eventually):
    emulator.unkindness = only(late_stream=1, again_at_close=1)
    subscribe(subscriber)
    emulator.publish("orders", b"a")
    requests, got = queue.Queue(), queue.Queue()
    requests.put(StreamingPullRequest(subscription=SUBSCRIPTION, stream_ack_deadline_seconds=600))
    threading.Thread(target=lambda: got.put(subscriber.streaming_pull(iter(requests.get, None)))).start()
    eventually(emulator.streams)
    (spare,) = pull(subscriber)
    subscriber.modify_ack_deadline(subscription=SUBSCRIPTION, ack_ids=[spare.ack_id], ack_deadline_seconds=0)
    emulator.advance(100)
    stream = got.get(timeout=30)
    assert len(next(stream).received_messages) == 1
    assert not pull(subscriber)
    requests.put(None)
    assert eventually(lambda: pull(subscriber))[0].message.data == b"a"


def test_one_seed_gives_one_order(emulator, subscriber):
    def order(seed):
        emulator.unkindness = only(seed=seed, reordered=0.5)
        subscribe(subscriber)
        for number in range(10):
            emulator.publish("orders", b"%d" % number)
        found = [each.message.data for each in pull(subscriber)]
        emulator.delete_subscription("orders")
        return found

    first = order(1)
    assert first == order(1) != order(2)
    assert first != sorted(first)


def test_retention_counts_from_publication_and_a_snapshot_needs_an_hour_of_life(emulator, subscriber):
    subscribe(subscriber)
    emulator.publish("orders", b"a")
    emulator.advance(7 * 86400 - 3000, date_too=True)
    with pytest.raises(exceptions.FailedPrecondition):
        subscriber.create_snapshot(name="projects/p/snapshots/late", subscription=SUBSCRIPTION)
    assert len(pull(subscriber)) == 1
    emulator.advance(3001, date_too=True)
    assert emulator.backlog("orders") == []
    assert [each.data for each in emulator.expired()] == [b"a"]
