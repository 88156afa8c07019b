"""Which retry queues get a stream, and when."""

import asyncio
import random
import statistics
import time
from itertools import pairwise

import pytest

from dataplane.cloudevents import messages
from dataplane.cloudevents.messages import Attempts
from dataplane.limits.tuning import DAY, Tuning
from reconcilers.eventing.deadletters.letters import as_replayed
from reconcilers.eventing.targets.model import Delivery
from tests.dataplane.simulation import event, simulated


@simulated
async def test_short_and_long_waits_are_kept_among_many_idle_queues(world):
    for number in range(300):
        world.trigger(f"idle{number}", filter_attributes={"type": "none"})
    world.trigger("a", 500, delivery=Delivery(retry=4, backoff_seconds=4))
    world.start()
    world.send()
    await asyncio.sleep(70)
    assert [b - a for a, b in pairwise(world.times("a"))] == pytest.approx([4, 8, 16, 32], abs=0.1)


@simulated
async def test_the_sweep_finds_what_nobody_reported_with_few_streams(world):
    names = [f"t{number}" for number in range(300)]
    for name in names:
        world.trigger(name)
    replica, most = world.start(), 0
    world.queues.put("t299", messages.encode_retry(event(), Attempts(time.time())))
    for _ in range(40):
        await asyncio.sleep(1)
        most = max(most, len(replica.retry_streams.open))
    assert world.ids("t299") == ["1"]
    assert most <= 34


@simulated
async def test_a_thousand_failing_triggers_delay_nobody_elses_retry_and_their_own_little(world):
    names = [f"t{number}" for number in range(1000)]
    for name in names:
        world.trigger(name, 503, namespace="greedy", delivery=Delivery(retry=1))
    world.trigger("quiet", 503, delivery=Delivery(retry=1))
    replica, most = world.start(), 0
    world.send(namespace="greedy")
    await asyncio.sleep(0.3)
    world.send()
    for _ in range(100):
        await asyncio.sleep(0.1)
        most = max(most, len(replica.retry_streams.open))
    waits = {name: world.times(name)[1] - world.times(name)[0] for name in (*names, "quiet")}
    assert waits["quiet"] < 1.2
    assert statistics.median(waits.values()) < 3
    assert most <= Tuning().retry.max_streams


@simulated
async def test_a_shutdown_gives_back_what_is_not_due(world):
    world.trigger("a", 500, delivery=Delivery(backoff_seconds=8))
    replica = world.start()
    world.send()
    await asyncio.sleep(1)
    assert replica.memory["retry"].used > 0
    replica.retry_streams.stop()
    await asyncio.sleep(0.1)
    assert (replica.memory["retry"].used, len(world.queues.queues["a"].ready)) == (0, 1)


@pytest.mark.parametrize("idle_triggers", [0, 300])
@simulated
async def test_a_retry_queue_that_cannot_be_pulled_shows_although_first_attempts_succeed(
    world, idle_triggers
):
    for number in range(idle_triggers):
        world.trigger(f"idle{number}", filter_attributes={"type": "none"})
    answers = iter([503])
    world.trigger("a", lambda _: next(answers, 202), delivery=Delivery(retry=3))
    world.queues.queues["a"].pull_error = "PERMISSION_DENIED"
    replica = world.start()
    world.send(event("retried"))
    for number in range(10):
        await asyncio.sleep(10)
        world.send(event(number))
        await asyncio.sleep(1)
        assert replica.outcome("a") == ("CannotPull", "PERMISSION_DENIED")
    world.queues.queues["a"].pull_error = ""
    await asyncio.sleep(20)
    assert (replica.outcome("a"), world.ids("a").count("retried")) == (("", ""), 2)


# So that weeks pass in few steps.
SLOW_TICKS = {
    "retry_tick_seconds": 600,
    "freshness_idle_seconds": 3600,
    "reports_seconds": 3600,
    "renewal_check_seconds": 600,
    "sources_standby_seconds": 3600,
    "delivery_rate_recheck_seconds": 600,
}


@pytest.mark.parametrize("held_by", [{"paused": True}, {"ready": False}, {"max_per_second": 1 / 20_000}])
@simulated
async def test_no_event_runs_out_in_a_queue_that_is_held_back_for_weeks(world, held_by):
    world.trigger("a", **held_by)
    replica = world.start(**SLOW_TICKS, retry_max_held=2)
    world.send(*map(event, range(100)))
    await asyncio.sleep(16 * DAY if "max_per_second" not in held_by else 8 * DAY)
    world.trigger("a")
    await asyncio.sleep(1200)
    assert world.ids("a") == sorted(map(str, range(100)))
    assert replica.stats("a").renewed > 100


@pytest.mark.parametrize("replicas", [1, 3])
@simulated
async def test_messages_that_come_again_do_not_multiply_a_failing_event(world, replicas):
    chance = random.Random(1).random
    world.trigger("a", 503, delivery=Delivery(retry=70, backoff_seconds=0.01, linear=True))
    world.queues.queues["a"].repeats = lambda: chance() < 0.05
    for _ in range(replicas):
        world.start()
    world.send(*map(event, range(30)))
    await asyncio.sleep(300)
    assert 30 * 71 <= len(world.ids("a")) <= 30 * 71 * replicas
    assert 30 <= len(world.letters()) <= 30 * replicas


@simulated
async def test_a_replay_is_read_as_soon_as_the_config_says_so(world):
    for number in range(1000):
        world.trigger(f"idle{number}", filter_attributes={"type": "none"})
    world.trigger("a")
    replica = world.start(retry_sweep_streams=0)
    letter = world.queues.put("letters", messages.encode_new(event()))
    world.queues.put("a", messages.Message(letter.data, as_replayed(letter, time.time()), 0))
    await asyncio.sleep(5)
    assert world.ids("a") == []
    world.trigger("a", refilled_at=1)
    await asyncio.sleep(0.5)
    assert (world.ids("a"), replica.stats("a").replayed) == (["1"], 1)
