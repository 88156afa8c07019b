"""Which retry queues get a stream, and when."""

import asyncio
import statistics
import time
from itertools import pairwise

import pytest

from dataplane.cloudevents import messages
from dataplane.cloudevents.messages import Attempts
from dataplane.retry.streams import MOST_STREAMS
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
        most = max(most, len(replica.retrier.stays))
    assert (world.ids("t299"), most <= 34) == (["1"], True)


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
        most = max(most, len(replica.retrier.stays))
    waits = {name: world.times(name)[1] - world.times(name)[0] for name in (*names, "quiet")}
    assert (waits["quiet"] < 1.2, statistics.median(waits.values()) < 3, most <= MOST_STREAMS) == (True,) * 3


@simulated
async def test_a_shutdown_gives_back_what_is_not_due(world):
    world.trigger("a", 500, delivery=Delivery(backoff_seconds=8))
    replica = world.start()
    world.send()
    await asyncio.sleep(1)
    assert replica.memory["retry"].used > 0
    replica.retrier.stop()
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
