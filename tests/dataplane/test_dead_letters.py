import asyncio
import math

import pytest

from dataplane.deadletters.reader import DeadLetters, Limits, Unreadable
from dataplane.limits.budget import Budget
from dataplane.limits.tuning import MIB
from reconcilers.eventing.reports.dead_letters import Result, Selection
from tests.dataplane.simulation import event, simulated


def letters(world, trigger="a", most=1000, **selection):
    limits = Limits(Budget(64 * MIB).share("shop", ""), most, math.inf)
    return DeadLetters(world.queues, "shop-letters", trigger, Selection(**selection), limits)


async def give_up_some(world):
    """Of each of two Triggers: `old` an hour ago, and `1` and `2` just now."""
    for name in "ab":
        world.trigger(name, 400)
    world.start()
    world.send(event("old", b"data"))
    await asyncio.sleep(3600)
    for each in (event(1), event(2, type="other")):
        world.send(each)
        await asyncio.sleep(1)


@simulated
async def test_looking_selects_and_removes_nothing(world):
    await give_up_some(world)
    for selection, ids in [
        ({}, ["2", "1", "old"]),
        ({"id": "1"}, ["1"]),
        ({"type": "other"}, ["2"]),
        ({"source": "/else"}, []),
        ({"older_than": 600}, ["old"]),
        ({"newer_than": 600, "type": "test"}, ["1"]),
    ]:
        listing = await letters(world, **selection).list(10, content=False)
        assert ([each.id for each in listing.letters], listing.total, listing.complete) == (
            ids,
            len(ids),
            True,
        )
        assert not any(each.content for each in listing.letters)
    newest = await letters(world, None).list(2, content=False)
    assert ([each.id for each in newest.letters], newest.total, len(world.letters())) == (["2", "2"], 6, 6)
    (old,) = (await letters(world, id="old").list(10, content=True)).letters
    assert (old.content.data, old.content.answer, old.attempts, old.status) == (b"data", b"why", 1, 400)


@simulated
async def test_a_replay_reaches_that_trigger_alone_and_takes_each_letter_once_even_if_it_fails_again(world):
    await give_up_some(world)
    assert await letters(world).replay(lambda name: name) == Result(3, True)
    first, *_, again = (each.event for each in world.subscribers.posts["a"] if each.event.data)
    assert (len(world.ids("a")), len(world.ids("b")), len(world.letters())) == (6, 3, 6)
    assert (again.attributes, again.data) == (first.attributes, first.data)


@simulated
async def test_a_replay_that_cannot_publish_loses_nothing(world):
    await give_up_some(world)
    world.queues.refusals["a"] = "PERMISSION_DENIED"
    with pytest.raises(Unreadable, match="PERMISSION_DENIED"):
        await letters(world).replay(lambda name: name)
    assert len(world.letters()) == 6


@simulated
async def test_a_purge_takes_only_what_is_selected(world):
    await give_up_some(world)
    assert await letters(world, newer_than=600).purge() == Result(2, True)
    assert sorted(each.target for each in world.letters()) == ["a", "b", "b", "b"]


@simulated
async def test_a_queue_that_is_too_long_is_not_reported_as_read(world):
    await give_up_some(world)
    assert not (await letters(world, most=3).list(10, content=False)).complete
