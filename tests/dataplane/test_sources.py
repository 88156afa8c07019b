"""Ticks and messages on their way to a sink, in skipped time."""

import asyncio
import base64
import json
import os
import time
from collections import Counter
from datetime import datetime

import pytest

from dataplane.cloudevents import messages
from dataplane.cloudevents.messages import Message
from dataplane.sources.schedules import ticks_sent
from reconcilers.eventing.queues.notes import LetterCause
from reconcilers.eventing.sources.types import PingConfig, PullConfig
from reconcilers.eventing.targets.model import Delivery, Queue
from tests.dataplane.simulation import HANG, simulated

EVERY_MINUTE, EVERY_SECOND = "* * * * *", "* * * * * *"


def ping(world, name, schedule, answer=202, missed=0, **sink):
    world.source(name, "PingSource", PingConfig(schedule, since=int(time.time() - missed)), answer, **sink)


def pull(world, answer=202, **sink):
    world.source("s", "CloudPubSubSource", PullConfig("sub"), answer, **sink)
    return world.start()


def publish(world, data, **attributes):
    return world.queues.put("sub", Message(data, attributes, 1))


def tick_times(world, name):
    return [each.event.attributes["time"] for each in world.subscribers.posts[name]]


@simulated
async def test_tick_has_one_id_on_every_try_and_another_for_each_tick_and_source(world):
    ping(world, "a", EVERY_MINUTE, lambda _: 202 if len(world.ids("a")) % 2 == 0 else 503)
    ping(world, "b", EVERY_MINUTE)
    world.start()
    await asyncio.sleep(180)
    assert list(Counter(world.ids("a")).values()) == [2, 2, 2]
    assert len({*world.ids("a"), *world.ids("b")}) == 6
    assert tick_times(world, "b") == tick_times(world, "a")[::2]


@simulated
async def test_a_final_answer_makes_a_tick_a_dead_letter_and_blocks_no_later_one(world):
    ping(world, "a", EVERY_MINUTE, lambda _: 400 if len(world.ids("a")) == 1 else 202)
    replica = world.start()
    await asyncio.sleep(180)
    assert (replica.stats("a").delivered, world.letters()) == (
        2,
        [LetterCause("PingSource/a", 400, "HTTP 400")],
    )


@simulated
async def test_ticks_wait_for_their_sink_for_longer_than_an_hour(world):
    ping(world, "a", "*/10 * * * *", 503)
    replica = world.start()
    await asyncio.sleep(7200)
    assert replica.outcome("a") == ("SinkFailing", "HTTP 503")
    world.subscribers.answers["a"] = 202
    await asyncio.sleep(1200)
    assert (replica.stats("a").delivered, replica.stats("a").dropped, replica.outcome("a")) == (
        14,
        0,
        ("", ""),
    )


@simulated
async def test_a_job_that_takes_over_a_minute_runs_once(world):
    ping(world, "a", "0 * * * *", lambda _: asyncio.sleep(65, 200))
    replica = world.start()
    await asyncio.sleep(3600)
    assert (len(world.ids("a")), replica.stats("a").delivered) == (1, 1)


@simulated
async def test_a_daily_tick_is_sent_however_late_and_says_so(world):
    ping(world, "a", "@daily", missed=3 * 86400)
    replica = world.start()
    await asyncio.sleep(5)
    assert (replica.stats("a").delivered, replica.outcome("a")[0]) == (3, "TicksLate")
    await asyncio.sleep(70)
    assert replica.outcome("a") == ("", "")


@simulated
async def test_long_outage_ends_in_a_report_and_no_storm(world):
    names = [f"s{number}" for number in range(50)]
    for name in names:
        ping(world, name, EVERY_MINUTE, missed=86400)
    replica = world.start()
    await asyncio.sleep(5)
    assert {replica.outcome(name)[0] for name in names} == {"TicksDropped"}
    await asyncio.sleep(55)
    assert min(replica.stats(name).delivered for name in names) >= 60
    assert max(Counter(int(moment) for name in names for moment in world.times(name)).values()) <= 200
    assert max(Counter(map(int, world.times("s0"))).values()) <= 6


@simulated
async def test_sources_that_tick_faster_than_their_namespaces_pace_still_catch_up(world):
    names = [f"s{number}" for number in range(200)]
    for name in names:
        ping(world, name, EVERY_SECOND, missed=20)
    world.start()
    await asyncio.sleep(25)
    behind = [time.time() - datetime.fromisoformat(tick_times(world, name)[-1]).timestamp() for name in names]
    assert max(behind) < 1.1


@simulated
async def test_sink_that_hangs_delays_no_other_source_and_its_ticks_stay_owed(world):
    ping(world, "stuck", EVERY_SECOND, HANG)
    ping(world, "sound", EVERY_SECOND)
    replica, began = world.start(), time.time()
    await asyncio.sleep(30.5)
    assert replica.stats("sound").delivered == 30
    assert json.loads(world.lease.metadata.annotations["pilothouse.dev/ticks-sent"])["behind"][
        "stuck"
    ] == int(began)


@simulated
async def test_a_change_of_the_data_sends_no_tick_twice(world):
    since = int(time.time())
    world.source("a", "PingSource", PingConfig(EVERY_SECOND, since=since))
    world.start()
    await asyncio.sleep(10.5)
    world.source("a", "PingSource", PingConfig(EVERY_SECOND, data=b"new", since=since))
    await asyncio.sleep(10)
    assert [each.event.data for each in world.subscribers.posts["a"]] == [b""] * 10 + [b"new"] * 10


def test_record_of_ticks_never_claims_one_that_is_not_done():
    due = {f"uid-{number}": 1000 + number for number in range(6000)}
    for now in (500, 2000, 9000):
        sent = ticks_sent(due, now, 3000)
        assert all(sent.of(uid) < tick for uid, tick in due.items())
        assert len(sent.behind) <= 3000
    assert ticks_sent({"late": 990, "on-time": 1060}, 1000, 3000).of("on-time") == 1000


@simulated
async def test_a_message_is_retried_as_its_delivery_says_and_keeps_its_ordering_key(world):
    pull(world, 503, delivery=Delivery(retry=2))
    publish(world, b"x").ordering_key = "order-7"
    await asyncio.sleep(100)
    assert (world.queues.held("sub"), len(world.ids("s"))) == ([], 3)
    assert world.letters() == [LetterCause("CloudPubSubSource/s", 503, "HTTP 503")]
    assert json.loads(world.subscribers.posts["s"][2].event.data)["message"]["orderingKey"] == "order-7"
    assert world.subscribers.posts["s"][2].event.attributes["partitionkey"] == "order-7"


@pytest.mark.parametrize("status", [400, 503])
@simulated
async def test_refused_messages_do_not_starve_good_ones(world, status):
    replica = pull(world, lambda got: 202 if b"good" in got.data else status)
    for _ in range(1500):
        publish(world, b"x")
    for _ in range(5):
        publish(world, b"x", kind="good")
    await asyncio.sleep(5)
    assert (replica.stats("s").delivered, world.queues.held("sub")) == (5, [])


@simulated
async def test_without_a_queue_a_refused_message_stays_in_its_subscription(world):
    pull(world, 503, retry_queue=Queue())
    publish(world, b"x")
    await asyncio.sleep(60)
    assert len(world.queues.held("sub")) == 1
    world.subscribers.answers["s"] = 202
    await asyncio.sleep(10)
    assert world.queues.held("sub") == []


@simulated
async def test_a_message_that_is_too_large_for_a_broker_in_base64_becomes_a_whole_dead_letter(world):
    pull(world, address=world.broker().address)
    publish(world, data := os.urandom(9_900_000))
    await asyncio.sleep(5)
    (letter,) = world.queues.held("shop-letters")
    kept = messages.decode(letter.data, letter.attributes)
    assert base64.b64decode(json.loads(kept.data)["message"]["data"]) == data
    assert world.queues.held("sub") == []


@simulated
async def test_a_message_that_no_queue_has_room_for_is_kept_and_reported_and_blocks_no_other(world):
    replica = pull(world, address=world.broker().address)
    world.trigger("t")
    large = publish(world, bytes(10_000_000))
    for _ in range(200):
        publish(world, b"small")
        await asyncio.sleep(1)
        assert replica.outcome("s")[0] == "MessageTooLarge"
    assert (world.queues.held("sub"), len(world.ids("t"))) == ([large], 200)
    assert f"message {large.id} is 13,333," in replica.outcome("s")[1]


@simulated
async def test_a_loop_through_a_dead_letter_topic_and_a_source_ends(world):
    world.trigger("t", 400, delivery=Delivery(dead_letter_address="pubsub://sub"))
    world.trigger("u", 400, delivery=Delivery(dead_letter_address="pubsub://sub"))
    world.source("s", "CloudPubSubSource", PullConfig("sub"), address=world.broker().address)
    replica = world.start(replies=50)
    world.send()
    await asyncio.sleep(60)
    assert (len(world.ids("t")), replica.outcome("s")[0], world.queues.held("sub")) == (51, "ReplyLoop", [])
