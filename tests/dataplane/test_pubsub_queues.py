"""The publisher and the receiver, against the emulator."""

import asyncio
from types import SimpleNamespace

import pytest

from controlplane.sandbox.pubsub import PubSubEmulator
from controlplane.sandbox.waiting import eventually
from dataplane.cloudevents.messages import Message
from dataplane.limits.budget import Budget
from dataplane.limits.tuning import MIB, PubSub, Tuning
from dataplane.pubsub.queues import Flow
from dataplane.pubsub.receiver import PubSubQueues
from reconcilers.cloud.pubsub import open_pubsub
from reconcilers.runtime.sdk.settings import Settings


@pytest.fixture
def emulator():
    with PubSubEmulator("p") as emulator:
        emulator.create_topic("orders")
        emulator.create_subscription("orders", "orders")
        yield emulator


def client(emulator):
    return open_pubsub(Settings({"PUBSUB_EMULATOR_HOST": emulator.address}, "p"))


async def test_a_stream_that_answers_pings_is_kept_and_a_silent_one_is_opened_again(emulator):
    got = asyncio.Queue()
    async with client(emulator) as pubsub, asyncio.TaskGroup() as tasks:
        flow = Flow(Budget(MIB).share("n", "b"), 10, MIB, 10)
        receiver = PubSubQueues(pubsub, tasks, PubSub(ping_seconds=0.5)).receiver("orders", got.put, flow)
        tasks.create_task(receiver.run())
        await asyncio.sleep(1.7)  # three pings
        assert emulator.calls["StreamingPull"] == 1
        emulator.silence_streams()
        emulator.publish("orders", b"late")
        (await asyncio.wait_for(got.get(), 20)).ack()
        receiver.stop()
    assert (emulator.calls["StreamingPull"], emulator.backlog("orders")) == (2, [])


async def test_a_message_that_had_no_receipt_is_held_for_ten_minutes(emulator):
    got = asyncio.Queue()
    async with client(emulator) as pubsub, asyncio.TaskGroup() as tasks:
        flow = Flow(Budget(MIB).share("n", "b"), 10, MIB, 10)
        receiver = PubSubQueues(pubsub, tasks, Tuning().pubsub).receiver("orders", got.put, flow)
        tasks.create_task(receiver.run())
        with emulator.fail("ModifyAckDeadline", "PERMISSION_DENIED"):
            emulator.publish("orders", b"a")
            first = await got.get()
            emulator.advance(590)
            emulator.publish("orders", b"b")
            second = await got.get()
            emulator.advance(20)
            third = await got.get()
        assert [each.data for each in (first, second, third)] == [b"a", b"b", b"a"]
        for each in (first, second, third):
            each.ack()
        receiver.stop()


async def acknowledge_all(emulator, numbers, window, count, *, key=""):
    """Publishes each message once the one before has arrived and been acknowledged."""
    got = asyncio.Queue()
    async with client(emulator) as pubsub, asyncio.TaskGroup() as tasks, asyncio.timeout(30):
        flow = Flow(Budget(MIB).share("n", "b"), window, MIB, window)
        receiver = PubSubQueues(pubsub, tasks, numbers).receiver("keyed" if key else "orders", got.put, flow)
        tasks.create_task(receiver.run())
        for _ in range(count):
            emulator.publish("orders", b"a", key=key)
            (await got.get()).ack()
        receiver.stop()


# As on a replica with so many busy subscriptions that acknowledgements would wait for minutes.
CROWDED = PubSub(flushes_a_second=0.001, max_flush_seconds=300, receipt_seconds=20)


async def test_a_trickle_needs_no_receipts_and_shares_one_acknowledgement_which_a_stop_sends(emulator):
    await acknowledge_all(emulator, CROWDED, window=1000, count=20)
    assert (emulator.calls["ModifyAckDeadline"], emulator.calls["Acknowledge"]) == (0, 1)
    assert emulator.backlog("orders") == []


async def test_acknowledgements_that_a_full_window_or_a_key_waits_for_are_not_gathered(emulator):
    await acknowledge_all(emulator, CROWDED, window=4, count=12)
    emulator.create_subscription("keyed", "orders", enable_message_ordering=True)
    await acknowledge_all(emulator, CROWDED, window=1000, count=3, key="k")
    assert emulator.backlog("keyed") == []


async def test_a_namespaces_requests_are_bounded_and_hold_up_neither_others_nor_its_own_senders(emulator):
    large = Message(b"x" * 5_000_000, {}, 5_000_000)
    for number in range(30):
        emulator.create_topic(f"stuck{number}")
    emulator.create_topic("cre-bkr_greedy")
    async with client(emulator) as pubsub, asyncio.TaskGroup() as tasks:
        queues = PubSubQueues(pubsub, tasks, Tuning().pubsub)
        with emulator.delay("Publish", 60, matching="stuck") as held:
            stuck = [queues.publish(f"stuck{number}", large, "greedy") for number in range(30)]
            await asyncio.to_thread(eventually, lambda: held.hits >= 7)
            await queues.publish("orders", Message(b"quiet", {}, 5), "quiet")
            await asyncio.wait_for(queues.publish("cre-bkr_greedy", Message(b"new", {}, 3), "greedy"), 30)
            assert (held.hits, queues.request_bytes) == (7, 35_000_000)
        await asyncio.gather(*stuck)
    assert (emulator.calls["Publish"], queues.request_bytes) == (32, 0)


async def test_retries_to_many_topics_gather_and_hold_up_no_inlet_key_or_other_namespace(emulator):
    retries, message = [f"cre-tgr_{number}" for number in range(60)], Message(b"a", {}, 1)
    for topic in (*retries, "cre-bkr_a", "cre-ch_a"):
        emulator.create_topic(topic)
    async with client(emulator) as pubsub, asyncio.TaskGroup() as tasks, asyncio.timeout(30):
        queues = PubSubQueues(pubsub, tasks, PubSub(calls_a_second_of_a_crowd=0.1, max_crowd_seconds=300))
        for topic in retries:
            queues.publish(topic, message, "greedy")
        await queues.publish("cre-bkr_a", message, "greedy")
        await queues.publish("cre-ch_a", message, "greedy")
        await queues.publish("orders", Message(b"a", {}, 2, "key"), "greedy")
        await queues.publish("orders", message, "quiet")
        assert emulator.count("Publish", "cre-tgr") == 0
        queues.abandon()


@pytest.mark.soak
async def test_a_publish_outlasts_a_service_that_is_slow_for_fifteen_seconds(emulator):
    async with client(emulator) as pubsub, asyncio.TaskGroup() as tasks:
        with emulator.delay("Publish", 15):
            await PubSubQueues(pubsub, tasks, Tuning().pubsub).publish("orders", Message(b"slow", {}, 4), "n")
    assert [each.data for each in emulator.backlog("orders")] == [b"slow"]


@pytest.mark.soak
async def test_a_publish_gets_past_a_connection_that_a_nat_has_forgotten(emulator):
    """Only a keep-alive ping that goes unanswered can tell. The admin calls use the same kind of channel."""
    writers, forgotten = [], set()

    async def relay(reader, writer):
        while data := await reader.read(65536):
            if writer not in forgotten:
                writer.write(data)

    async def connect(reader, writer):
        upstream_reader, upstream_writer = await asyncio.open_connection(*emulator.address.split(":"))
        writers.extend((writer, upstream_writer))
        await asyncio.gather(
            relay(reader, upstream_writer), relay(upstream_reader, writer), return_exceptions=True
        )

    async with await asyncio.start_server(connect, "127.0.0.1", 0) as nat:
        through_nat = SimpleNamespace(address=f"127.0.0.1:{nat.sockets[0].getsockname()[1]}")
        async with client(through_nat) as pubsub, asyncio.TaskGroup() as tasks:
            queues = PubSubQueues(pubsub, tasks, Tuning().pubsub)
            await queues.publish("orders", Message(b"before", {}, 6), "n")
            forgotten.update(writers)
            await queues.publish("orders", Message(b"after", {}, 5), "n")
        for each in writers:
            each.close()
    assert [each.data for each in emulator.backlog("orders")] == [b"before", b"after"]
