import asyncio
import time

import pytest

from dataplane.delivery.concurrency import Lane
from dataplane.limits.budget import MIB
from tests.dataplane.simulation import simulated


@simulated
async def test_places_are_given_in_order_as_others_leave_or_the_limit_grows(_):
    lane = Lane(1)
    assert (lane.try_enter(1), lane.try_enter(1)) == (True, False)
    waiting = [asyncio.create_task(lane.enter(1, briefly=False)) for _ in range(3)]
    await asyncio.sleep(600)
    lane.leave(1)
    await asyncio.sleep(1)
    assert [each.done() for each in waiting] == [True, False, False]
    lane.resize(3)
    assert (await asyncio.gather(*waiting), lane.occupied) == ([True] * 3, 3)


@simulated
async def test_bytes_fill_a_lane_too(_):
    lane = Lane(100)
    assert [lane.try_enter(9 * MIB) for _ in range(3)] == [True, True, False]


@pytest.mark.parametrize(("latency", "waited"), [(0.1, 1), (5, 0)])
@simulated
async def test_a_first_attempt_waits_a_second_at_most_and_not_at_all_behind_a_slow_subscriber(
    _, latency, waited
):
    lane, began = Lane(1), time.monotonic()
    lane.observe(latency)
    lane.try_enter(1)
    assert not await lane.enter(1, briefly=True)
    assert time.monotonic() - began == pytest.approx(waited, abs=0.05)
    lane.leave(1)
    assert lane.occupied == 0
