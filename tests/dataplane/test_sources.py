"""Ticks and messages on their way to a sink, in skipped time."""

import asyncio
import time
from collections import Counter

from aiolimiter import AsyncLimiter

from dataplane.pubsub.queues import Message
from dataplane.routing.routes import SourceRoute
from dataplane.sources.pulling import Pulling
from dataplane.sources.ticker import ticks_sent
from dataplane.sources.ticking import LATE_TICKS_OF_A_NAMESPACE, Ticking
from reconcilers.eventing.sources.types import PingConfig, PullConfig
from reconcilers.eventing.targets import protobuf
from reconcilers.eventing.targets.model import SourceEntry, Target
from tests.dataplane.simulation import HANG, simulated

ATTRIBUTES = {"type": "t", "source": "/s"}


def entry(name, kind, address, config):
    sink = Target(name, name, "shop", "", address, ready=True)
    return SourceEntry(name, kind, name, "shop", sink, ATTRIBUTES, config=protobuf.encode(config))


def ping(world, name, schedule, missed=0, limiter=None):
    route = SourceRoute(entry(name, "PingSource", name, PingConfig(schedule)))
    parts = (world.replicas or [world.start()])[0].parts
    world.tasks.create_task(
        Ticking(route, parts, limiter or AsyncLimiter(100, 1), time.time() - missed).run()
    )
    return route


def pull(world, sink):
    replica, route = world.start(), SourceRoute(entry("s", "CloudPubSubSource", sink, PullConfig("sub")))
    Pulling(route, replica.parts, replica.memory["fanout"])
    return route


def tick_times(world, name):
    return [each.event.attributes["time"] for each in world.subscribers.posts[name]]


@simulated
async def test_tick_has_one_id_on_every_try_and_another_for_each_tick_and_source(world):
    world.subscribers.answers["a"] = lambda _: 202 if len(world.ids("a")) % 2 == 0 else 400
    ping(world, "a", "* * * * *")
    ping(world, "b", "* * * * *")
    await asyncio.sleep(180)
    assert list(Counter(world.ids("a")).values()) == [2, 2, 2]
    assert (
        len({*world.ids("a"), *world.ids("b")}) == 6 and tick_times(world, "b") == tick_times(world, "a")[::2]
    )


@simulated
async def test_ticks_wait_an_hour_for_their_sink_and_older_ones_are_dropped_and_reported(world):
    world.subscribers.answers["a"] = 503
    route = ping(world, "a", "* * * * *")
    await asyncio.sleep(1800)
    assert (route.tally.dropped, route.tally.outcome.reason) == (0, "SinkFailing")
    await asyncio.sleep(2400)
    world.subscribers.answers["a"] = 202
    await asyncio.sleep(600)
    assert route.tally.dropped + route.tally.delivered == 80 and route.tally.dropped in (10, 11)
    assert tick_times(world, "a") == sorted(tick_times(world, "a")) and route.tally.outcome.reason == ""


@simulated
async def test_long_outage_ends_in_a_report_and_no_storm(world):
    limiter = AsyncLimiter(LATE_TICKS_OF_A_NAMESPACE, 1)
    routes = [ping(world, f"s{number}", "* * * * *", missed=86400, limiter=limiter) for number in range(50)]
    await asyncio.sleep(5)
    assert {each.tally.outcome.reason for each in routes} == {"TicksDropped"}
    await asyncio.sleep(55)
    assert all(each.tally.delivered >= 60 for each in routes)
    by_second = Counter(int(moment) for number in range(50) for moment in world.times(f"s{number}"))
    assert max(by_second.values()) <= 2 * LATE_TICKS_OF_A_NAMESPACE
    assert max(Counter(map(int, world.times("s0"))).values()) <= 6


@simulated
async def test_sink_that_hangs_delays_no_other_source(world):
    world.subscribers.answers["stuck"] = HANG
    ping(world, "stuck", "* * * * * *")
    sound = ping(world, "sound", "* * * * * *")
    await asyncio.sleep(30.5)
    assert (len(world.ids("stuck")), sound.tally.delivered) == (1, 30)


def test_record_of_ticks_never_claims_one_that_is_not_done():
    due = {f"uid-{number}": 1000 + number for number in range(6000)}
    for now in (500, 2000, 9000):
        sent = ticks_sent(due, now)
        assert all(sent.of(uid) < tick for uid, tick in due.items()) and len(sent.behind) <= 3000
    assert ticks_sent({"late": 990, "on-time": 1060}, 1000).of("on-time") == 1000


@simulated
async def test_message_is_acknowledged_only_on_a_2xx_and_tried_ever_more_rarely(world):
    world.subscribers.answers["sink"] = 400
    route = pull(world, "sink")
    world.queues.put("sub", Message(b"x", {}, 1))
    await asyncio.sleep(100)
    assert (len(world.queues.held("sub")), len(world.ids("sink")), route.tally.outcome.reason) == (
        1,
        7,
        "SinkFailing",
    )
    world.subscribers.answers["sink"] = 204
    await asyncio.sleep(100)
    assert (world.queues.held("sub"), route.tally.outcome.reason) == ([], "")


@simulated
async def test_backlog_behind_a_dead_sink_is_tried_slowly(world):
    world.subscribers.answers["sink"] = 503
    pull(world, "sink")
    for _ in range(5000):
        world.queues.put("sub", Message(b"x", {}, 1))
    await asyncio.sleep(60)
    assert len(world.ids("sink")) < 1000


@simulated
async def test_message_too_large_in_base64_is_kept_and_reported_and_blocks_no_other(world):
    route = pull(world, world.broker().address)
    world.trigger("t")
    large = world.queues.put("sub", Message(bytes(8_000_000), {}, 1))
    for _ in range(200):
        world.queues.put("sub", Message(b"small", {}, 1))
        await asyncio.sleep(1)
        assert route.tally.outcome.reason == "MessageTooLarge"
    assert (world.queues.held("sub"), len(world.ids("t"))) == ([large], 200)
    assert f"message {large.id} is 10,666," in route.tally.outcome.message
