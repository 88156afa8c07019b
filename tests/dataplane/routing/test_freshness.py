import asyncio
import time

import pytest
from msgspec.structs import replace

from dataplane.limits.tuning import Tuning
from dataplane.routing.freshness import Freshness
from reconcilers.eventing.targets.model import Queue
from reconcilers.kube.errors import ApiError
from tests.dataplane.simulation import event, simulated


@simulated
async def test_only_a_read_that_began_later_confirms_and_one_read_serves_all(world):
    began = []

    async def read(_):
        began.append(time.monotonic())
        await asyncio.sleep(1)

    freshness = Freshness(read, Tuning().freshness)
    world.tasks.create_task(freshness.run())
    await asyncio.sleep(0.5)
    since = time.monotonic()
    await asyncio.gather(*(freshness.confirm(since) for _ in range(1000)))
    assert len(began) == 2
    assert began[1] > since


@simulated
async def test_five_failures_in_a_row_are_an_outage_in_which_nobody_waits_long(world):
    async def read(_):
        raise ApiError(503, "Unavailable", "down")

    freshness = Freshness(read, Tuning().freshness)
    world.tasks.create_task(freshness.run())
    assert not await freshness.confirm(time.monotonic())
    assert freshness.failures == 5
    await asyncio.wait_for(freshness.confirm(time.monotonic()), 0.5)


@simulated
async def test_an_event_is_delivered_before_the_version_read_and_acknowledged_after_it(world):
    world.trigger("old")
    world.trigger("no-queue", ready=False, retry_queue=Queue("no-queue", "no-queue"))
    world.trigger("refiltered", filter_attributes={"type": "other"})
    replica = world.start()
    await asyncio.sleep(1)
    world.watch_works, world.api_server = False, (answered := asyncio.Event()).wait
    for name in ("new", "no-queue", "refiltered"):
        world.trigger(name)
    world.trigger("old", max_in_flight=7)
    world.send()
    await asyncio.sleep(1)
    assert (world.ids("old"), world.ids("new"), len(world.queues.held("shop"))) == (["1"], [], 1)
    answered.set()
    await asyncio.sleep(1)
    assert [world.ids(name) for name in ("old", "new", "no-queue", "refiltered")] == [["1"]] * 4
    assert (world.queues.held("shop"), replica.stats("no-queue").missed) == ([], 0)


@simulated
async def test_the_events_of_a_broker_that_left_the_config_stay_queued(world):
    world.trigger("a")
    world.start()
    await asyncio.sleep(1)
    world.config = replace(world.config, brokers={}, version="99")
    world.send(event())
    await asyncio.sleep(5)
    assert len(world.queues.held("shop")) == 1


@pytest.mark.parametrize("older_triggers", [1, 130])
@simulated
async def test_a_replica_that_is_cut_off_serves_the_old_triggers_and_a_new_one_gets_all_later(
    world, older_triggers
):
    old = [f"old{number}" for number in range(older_triggers)]
    for name in old:
        world.trigger(name)
    replica = world.start()
    replica.cut_off = True
    world.trigger("new")
    world.send(*map(event, range(10)))
    await asyncio.sleep(5)
    everything = list("0123456789")
    assert ([world.ids(name) for name in old], world.ids("new")) == ([everything] * len(old), [])
    await asyncio.sleep(200)
    world.start()
    replica.fanout.stop()
    await asyncio.sleep(601)
    assert [world.ids(name) for name in (*old, "new")] == [everything] * (len(old) + 1)
    assert world.queues.held("shop") == []
