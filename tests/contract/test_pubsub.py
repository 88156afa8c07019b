import asyncio
import time

import pytest
from msgspec.structs import replace

from dataplane.cloudevents.messages import MAX_BATCH_BYTES
from reconcilers.cloud.errors import Exists, Missing, PubSubError
from reconcilers.eventing.deadletters.letters import Result, Selection
from reconcilers.eventing.deadletters.reader import LetterReader
from reconcilers.eventing.queues.admin import PubSubAdmin, Subscription, Topic
from reconcilers.eventing.queues.browser import Limits, QueueBrowser, published
from tests.contract.cleaning import listed
from tests.contract.target import until

DAY = 86400


@pytest.fixture
def admin(queues, target):
    """The manager's own way to Pub/Sub, so that the requests are those that it sends."""
    return PubSubAdmin(queues.pubsub, "cluster")


async def test_queue_comes_back_as_the_manager_made_it(admin, target):
    id = f"{target.new_id()}_name.space_".ljust(255, "x")
    labels = {"owner": "0" * 63, "name_hash": "a-b_c", "empty": ""}
    topic, subscription = Topic(id, labels, target.regions[:1]), Subscription(id, labels, id, (0.5, 600))
    await admin.create_topic(topic)
    await admin.create_subscription(subscription)
    assert await admin.get_topic(id) == topic
    assert await admin.get_subscription(id) == subscription, "a difference would be mended for ever"
    with pytest.raises(Exists):
        await admin.create_topic(topic)
    with pytest.raises(Exists):
        await admin.create_subscription(subscription)


async def test_manager_states_the_ack_deadline_that_the_service_would_choose(
    admin, queues, target, monkeypatch
):
    topic, unstated = await queues.new_topic(), queues.pubsub.subscription(target.new_id())
    await queues.call("CreateSubscription", name=unstated, topic=topic)
    chosen = (await queues.call("GetSubscription", subscription=unstated)).ack_deadline_seconds
    sent, call = [], queues.pubsub.call
    monkeypatch.setattr(
        queues.pubsub, "call", lambda *args, **more: sent.append(args[1]) or call(*args, **more)
    )
    await admin.create_subscription(Subscription(target.new_id(), {}, topic.rpartition("/")[2]))
    assert [each.ack_deadline_seconds for each in sent] == [chosen] == [10]


async def test_update_replaces_the_masked_fields_and_no_others(admin, target):
    id = target.new_id()
    topic, subscription = (
        Topic(id, {"old": "1"}, target.regions[:1]),
        Subscription(id, {"old": "1"}, id, (1, 2)),
    )
    await admin.create_topic(topic)
    await admin.create_subscription(subscription)
    await admin.update_topic(Topic(id, {"new": "2"}), ["labels"])
    await admin.update_subscription(Subscription(id, {"new": "2"}, id), ["retry_policy"])

    async def updated():
        found = await admin.get_topic(id), await admin.get_subscription(id)
        return found == (replace(topic, labels={"new": "2"}), replace(subscription, backoff=None))

    assert await until(updated, target.seconds)


async def test_subscription_keeps_messages_for_a_week_and_expires_unless_told_not_to(queues):
    _, usual = await queues.new_queue()
    _, lasting = await queues.new_queue(expiration_policy={})
    usual, lasting = [await queues.call("GetSubscription", subscription=each) for each in (usual, lasting)]
    assert usual.message_retention_duration.seconds == 7 * DAY
    assert usual.expiration_policy.ttl.seconds == 31 * DAY
    assert lasting.HasField("expiration_policy") and not lasting.expiration_policy.HasField("ttl")


async def test_retained_queue_may_expire_as_soon_as_its_messages_do(queues):
    _, name = await queues.new_queue(expiration_policy={})
    change = {"name": name, "expiration_policy": {"ttl": {"seconds": 7 * DAY}}}
    await queues.call("UpdateSubscription", subscription=change, update_mask={"paths": ["expiration_policy"]})
    assert (await queues.call("GetSubscription", subscription=name)).expiration_policy.ttl.seconds == 7 * DAY


async def test_what_does_not_exist_is_not_found(queues, target):
    topic, subscription = queues.pubsub.topic(target.new_id()), queues.pubsub.subscription(target.new_id())
    for method, fields in (
        ("GetTopic", {"topic": topic}),
        ("DeleteTopic", {"topic": topic}),
        ("Publish", {"topic": topic, "messages": [{"data": b"x"}]}),
        ("CreateSubscription", {"name": subscription, "topic": topic}),
        ("GetSubscription", {"subscription": subscription}),
        ("DeleteSubscription", {"subscription": subscription}),
    ):
        with pytest.raises(Missing):
            await queues.call(method, **fields)
    with pytest.raises(Missing):
        async with queues.stream(subscription) as stream:
            await stream.take()


async def test_pages_of_a_list_hold_each_resource_once(queues, target):
    made = [await queues.new_queue() for _ in range(3)]

    async def all_listed():
        found = [
            name
            for noun in ("Topic", "Subscription")
            for name in await listed(queues.pubsub, noun, target.prefix, page_size=2)
        ]
        return all(found.count(name) == 1 for pair in made for name in pair)

    assert await until(all_listed, target.seconds)


async def test_subscription_outlives_its_topic_with_its_messages_and_never_attaches_again(queues, target):
    topic, name = await queues.new_queue()
    await queues.publish(topic, b"before")
    await queues.call("DeleteTopic", topic=topic)

    async def detached():
        return (await queues.call("GetSubscription", subscription=name)).topic == "_deleted-topic_"

    await until(detached, target.seconds)
    await queues.call("CreateTopic", name=topic)
    assert await detached()
    async with queues.stream(name) as stream:
        assert (await stream.take()).message.data == b"before"


async def test_message_arrives_whole_with_an_id_and_the_time_of_its_publishing(queues):
    topic, name = await queues.new_queue()
    attributes = {f"ce-a{number}": "" for number in range(98)} | {"Content-Type": "é" * 512, "k" * 256: "v"}
    await queues.call(
        "Publish", topic=topic, messages=[{"data": bytes(range(256)), "attributes": attributes}]
    )
    async with queues.stream(name) as stream:
        received = await stream.take()
    assert (received.message.data, dict(received.message.attributes)) == (bytes(range(256)), attributes)
    assert received.message.message_id and abs(received.message.publish_time.seconds - time.time()) < 600
    assert len(received.ack_id) < 500, "a thousand are sent in one request, which may have 512 KiB"


async def test_event_without_data_and_the_largest_batch_are_taken(queues):
    topic, name = await queues.new_queue()
    await queues.call("Publish", topic=topic, messages=[{"attributes": {"ce-id": "1"}}])
    await queues.publish(topic, bytes(MAX_BATCH_BYTES))
    async with queues.stream(name) as stream:
        sizes = {len((await stream.take()).message.data) for _ in range(2)}
    assert sizes == {0, MAX_BATCH_BYTES}
    await queues.publish(topic, *[b"x"] * 1000)


@pytest.mark.parametrize(
    "messages",
    [
        pytest.param([{}], id="empty"),
        pytest.param([{"data": b"x"}] * 1001, id="1001 messages"),
        pytest.param([{"attributes": {f"a{number}": "" for number in range(101)}}], id="101 attributes"),
        pytest.param([{"attributes": {"a": "x" * 1025}}], id="long value"),
        pytest.param([{"attributes": {"a" * 257: ""}}], id="long key"),
        pytest.param([{"attributes": {"googx": ""}}], id="reserved key"),
    ],
)
async def test_publish_past_a_limit_is_refused_for_good(queues, messages):
    topic = await queues.new_topic()
    with pytest.raises(PubSubError) as refusal:
        await queues.call("Publish", topic=topic, messages=messages)
    assert refusal.value.code == "INVALID_ARGUMENT"


async def test_idle_stream_answers_a_ping(queues):
    _, name = await queues.new_queue()
    async with queues.stream(name) as stream:
        assert await stream.take_all_that_came() == []


async def test_message_that_is_given_back_comes_again_and_one_that_is_acknowledged_does_not(queues):
    topic, name = await queues.new_queue()
    await queues.publish(topic, b"a", b"b")
    async with queues.stream(name) as stream:
        done, failed = await stream.take(), await stream.take()
        await queues.call("Acknowledge", subscription=name, ack_ids=[done.ack_id])
        await queues.set_deadline(name, failed, 0)
        assert (await stream.take()).message.message_id == failed.message.message_id
        assert await stream.take_all_that_came() == []


@pytest.mark.parametrize(
    ("deadline", "policy"),
    [(2, {}), (0, {"retry_policy": {"minimum_backoff": {"seconds": 2}, "maximum_backoff": {"seconds": 2}}})],
    ids=["by its deadline", "by the retry policy"],
)
async def test_message_can_be_put_off(queues, deadline, policy):
    topic, name = await queues.new_queue(**policy)
    await queues.publish(topic, b"later")
    async with queues.stream(name) as stream:
        received = await stream.take()
        began = time.monotonic()
        await queues.set_deadline(name, received, deadline)
        assert (await stream.take()).message.data == b"later"
    assert time.monotonic() - began > 1


async def test_flow_control_counts_for_each_stream(queues):
    topic, name = await queues.new_queue()
    for number in range(20):
        await queues.publish(topic, b"%d" % number)
    async with queues.stream(name, max_outstanding_messages=2) as clogged:
        held = [await clogged.take(), *await clogged.take_all_that_came()]
        assert len(held) < 20
        async with queues.stream(name, max_outstanding_messages=2) as fresh:
            assert (await fresh.take()).message.data not in {each.message.data for each in held}


async def test_snapshot_tells_the_age_of_the_oldest_unacknowledged_message(queues, target):
    topic, name = await queues.new_queue(enable_exactly_once_delivery=True)
    assert await queues.oldest(name) == pytest.approx(time.time(), abs=20), "an empty queue gives the present"
    await queues.publish(topic, b"a")
    (held,) = await queues.pull(name)
    published = held.message.publish_time.ToNanoseconds() / 1e9
    await asyncio.sleep(1.1)
    assert published - 1 <= await queues.oldest(name) <= published, "a message that is held counts"
    await queues.call("Acknowledge", subscription=name, ack_ids=[held.ack_id])

    async def moved_on():
        return await queues.oldest(name) > published

    assert await until(moved_on, target.seconds)


async def test_new_subscription_that_seeks_to_a_snapshot_reads_the_backlog_and_leaves_it_there(
    queues, target
):
    topic, name = await queues.new_queue(enable_exactly_once_delivery=True)
    await queues.publish(topic, b"acknowledged")
    await queues.call("Acknowledge", subscription=name, ack_ids=[(await queues.pull(name))[0].ack_id])
    await queues.publish(topic, b"waiting")
    cursor = queues.pubsub.subscription(target.new_id())
    await queues.call("CreateSubscription", name=cursor, topic=topic)
    async with queues.snapshot(name) as snapshot:
        await queues.call("Seek", subscription=cursor, snapshot=snapshot.name)
    (copy,) = await queues.pull(cursor)
    await queues.call("Acknowledge", subscription=cursor, ack_ids=[copy.ack_id])
    (original,) = await queues.pull(name)
    assert copy.message == original.message, "with the same ID and time, though the snapshot is gone"
    assert copy.message.data == b"waiting"


async def test_a_request_has_one_ordering_key_of_up_to_1024_bytes(queues):
    topic = await queues.new_topic()
    await queues.publish(topic, b"a", key="k" * 1024)
    for keys in (["k" * 1025], ["a", "b"]):
        with pytest.raises(PubSubError, match=r"INVALID_ARGUMENT|FAILED_PRECONDITION"):
            await queues.call(
                "Publish", topic=topic, messages=[{"data": b"a", "ordering_key": key} for key in keys]
            )


async def test_a_key_stays_with_the_stream_that_holds_it_and_comes_again_from_what_was_given_back(queues):
    topic, subscription = await queues.new_queue(enable_message_ordering=True)
    await queues.publish(topic, b"1", b"2", key="held")
    async with queues.stream(subscription) as first:
        one, two = await first.take(), await first.take()
        await queues.set_deadline(subscription, one, 60)
    assert (one.message.data, two.message.data) == (b"1", b"2")
    await queues.call("Acknowledge", subscription=subscription, ack_ids=[two.ack_id])
    await queues.publish(topic, b"3", key="held")
    await queues.publish(topic, b"other", key="free")
    async with queues.stream(subscription) as second:
        # The service may give the held key back when its stream closes, but only from its start.
        seen = [(await second.take()).message.data]
        await queues.set_deadline(subscription, one, 0)
        while not {b"3", b"other"} <= set(seen):
            seen.append((await second.take()).message.data)
    assert [each for each in dict.fromkeys(seen) if each != b"other"] == [b"1", b"2", b"3"]


async def test_dead_letters_are_listed_whole_shown_and_replayed(admin, queues, target):
    (topic, name), (retry_topic, retry) = (
        await queues.new_queue(enable_exactly_once_delivery=True),
        await queues.new_queue(),
    )
    await queues.publish(topic, b"a", b"b", b"c")

    def reader(**selection):
        return LetterReader(admin, name, None, Selection(**selection), Limits(seconds=target.seconds))

    async def all_three():
        return (found := await reader().list(10, content=True)).total == 3 and found

    listing = await until(all_three, target.seconds)
    assert listing.complete, listing.problem
    keys = {each.content.data: each.key for each in listing.letters}
    assert await reader(key=keys[b"b"]).replay(lambda _: retry_topic) == Result(1, True)
    assert [each.message.data for each in await queues.pull(retry)] == [b"b"]
    assert await reader().purge() == Result(2, True), "what was replayed stays away"
    assert await until(QueueBrowser(admin, name, Limits()).is_empty, target.seconds)


async def test_new_subscription_seeks_back_into_what_its_topic_retains(admin, queues, target):
    id = target.new_id()
    await admin.create_topic(Topic(id, {}, retention=31 * DAY))
    await admin.create_subscription(Subscription(id, {}, id))
    name, times = queues.pubsub.subscription(id), {}
    for data in (b"early", b"late"):
        await queues.publish(queues.pubsub.topic(id), data)
        (received,) = await queues.pull(name)
        await queues.call("Acknowledge", subscription=name, ack_ids=[received.ack_id])
        times[data] = published(received.message)
        await asyncio.sleep(0.01)
    found = []

    async def note(message):
        found.append(message.data)

    browser = QueueBrowser(admin, id, Limits(seconds=target.seconds))
    assert await browser.read_history(times[b"late"] - 0.001, times[b"late"] + 0.001, note)
    assert found == [b"late"]
