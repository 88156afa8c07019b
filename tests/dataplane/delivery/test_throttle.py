import asyncio
import time

import pytest

from dataplane.delivery.throttle import ConcurrencyLimit
from dataplane.limits.budget import Budget
from dataplane.limits.tuning import MIB, Delivery
from tests.dataplane.simulation import simulated


def limit_of(count):
    return ConcurrencyLimit(Budget(1000).share("n", "t"), Delivery(max_in_flight=count))


@simulated
async def test_places_are_given_in_order_as_others_leave_or_the_limit_grows(_):
    limit = limit_of(1)
    assert (limit.try_enter(1), limit.try_enter(1)) == (True, False)
    waiting = [asyncio.create_task(limit.enter(1)) for _ in range(3)]
    await asyncio.sleep(600)
    limit.leave(1)
    await asyncio.sleep(1)
    assert [each.done() for each in waiting] == [True, False, False]
    limit.resize(3)
    assert (await asyncio.gather(*waiting), limit.occupied) == ([True] * 3, 3)


@simulated
async def test_bytes_fill_the_limit_too(_):
    limit = limit_of(100)
    assert [limit.try_enter(9 * MIB) for _ in range(3)] == [True, True, False]


@pytest.mark.parametrize(("latency", "waited"), [(0.1, 1), (5, 0)])
@simulated
async def test_a_first_attempt_waits_a_second_at_most_and_not_at_all_behind_a_slow_subscriber(
    _, latency, waited
):
    limit, began = limit_of(1), time.monotonic()
    limit.try_enter(1)
    assert not await limit.enter_briefly(1, latency)
    assert time.monotonic() - began == pytest.approx(waited, abs=0.05)
    limit.leave(1)
    assert limit.occupied == 0
