"""What a namespace can take of the shared things. Each test counts work or bytes."""

import asyncio
import time
from datetime import timedelta
from types import SimpleNamespace

import pytest

from dataplane.cloudevents.binding import EncodedEvent
from dataplane.limits.budget import Budget
from dataplane.limits.scheduler import Scheduler
from dataplane.limits.tuning import MIB, Tuning
from reconcilers.eventing.filters.matching import Matcher
from reconcilers.eventing.queues.notes import LetterCause
from reconcilers.eventing.targets.model import Delivery
from reconcilers.eventing.types import Filter
from reconcilers.runtime.process import clock
from tests.dataplane.simulation import HANG, event, simulated

COSTLY = " OR ".join(["LOWER(UPPER(LOWER(CONCAT(x,x,x,x)))) = ''"] * 80)
OVER_BUDGET = (Filter(any=(Filter(cesql=COSTLY),) * 15),)


def peer(silent_seconds, *handling):
    renewed = clock.timestamp(clock.now() - timedelta(seconds=silent_seconds))
    return SimpleNamespace(report=SimpleNamespace(extra={"handling": handling}), renewed=renewed)


def fill(budget, namespace, holders):
    shares = [budget.share(namespace, (namespace, number)) for number in range(holders)]
    while open_shares := [each for each in shares if each.has_room]:
        open_shares[0].take(1)
    return budget.by_namespace[namespace]


def test_one_holder_gets_half_and_a_namespace_two_thirds_however_many_holders_it_has():
    assert fill(Budget(900), "a", 1) == 450
    budget = Budget(900)
    assert [fill(budget, namespace, 50) for namespace in "abc"] == [600, 200, 67]


@simulated
async def test_waiters_of_a_namespace_that_holds_little_go_first(_):
    budget, order = Budget(10), []
    greedy = budget.share("greedy", "g")
    greedy.take(10)

    async def wait(namespace):
        await budget.share(namespace, object()).wait_and_take(1)
        order.append(namespace)

    tasks = [asyncio.create_task(wait(each)) for each in ("greedy", "greedy", "quiet")]
    await asyncio.sleep(1)
    tasks[0].cancel()
    greedy.give_back(9)
    await asyncio.sleep(1)
    assert (order, budget.used) == (["quiet", "greedy"], 3)


@pytest.mark.parametrize("greedy_brokers", [1, 100])
@simulated
async def test_a_quiet_namespace_waits_for_one_round_of_a_flood(_, greedy_brokers):
    scheduler, started = Scheduler(Tuning().turns), []

    async def work(namespace, broker):
        if turn := scheduler.turn(namespace, broker, 50):
            await turn
        started.append(namespace)

    await asyncio.gather(
        *(work("greedy", number % greedy_brokers) for number in range(5000)), work("quiet", 0)
    )
    assert started.index("quiet") <= 2 * Tuning().turns.round / 50


@simulated
async def test_costly_filters_yield_after_each_trigger(world, monkeypatch):
    tried, matches = [], Matcher.matches

    def counted(matcher, attributes, meter):
        tried.append(attributes["id"])
        if attributes["id"] == "greedy":
            meter.steps += 100_000
            asyncio.get_running_loop()._selector.now += 0.01
        return matches(matcher, attributes, meter)

    monkeypatch.setattr(Matcher, "matches", counted)
    for number in range(100):
        world.trigger(f"t{number}", namespace="greedy")
    world.trigger("quiet")
    world.start()
    world.send(event("first"))
    world.send(event("greedy"), namespace="greedy")
    while "greedy" not in tried:
        await asyncio.sleep(0.001)
    before = tried.count("greedy")
    world.send(event("quiet"))
    await asyncio.sleep(5)
    assert tried[: tried.index("quiet")].count("greedy") - before <= 1
    assert tried.count("greedy") == 100


@simulated
async def test_an_event_past_the_matching_budget_is_parked_until_the_filters_can_judge_it(world):
    for name in ("mended", "refused"):
        world.trigger(name, filters=OVER_BUDGET)
    world.trigger("plain")
    replica = world.start()
    world.send(event(x="é" * 512))
    await asyncio.sleep(5)
    assert (world.ids("plain"), world.ids("mended"), len(world.queues.held("mended"))) == (["1"], [], 1)
    assert replica.outcome("mended")[0] == "MatchingBudgetExceeded"
    world.trigger("mended", filters=(Filter(cesql="x LIKE 'é%'"),))
    world.trigger("refused", filters=(Filter(cesql="x LIKE 'b%'"),))
    await asyncio.sleep(30)
    assert (world.ids("mended"), world.ids("refused"), world.queues.held("refused")) == (["1"], [], [])
    assert replica.outcome("mended") == replica.outcome("refused") == ("", "")


@simulated
async def test_compiled_filters_are_bounded_and_still_match_past_the_bound(world):
    for number in range(30):
        world.trigger(f"t{number}", filters=(Filter(cesql=f"LENGTH(id) < {number + 2}"),))
    replica = world.start(filters_compiled_bytes=20_000)
    world.send()
    await asyncio.sleep(5)
    assert all(world.ids(f"t{number}") == ["1"] for number in range(30))
    assert 0 < replica.parts.filters.compiled.used < 12_000
    world.broker(targets={})
    assert replica.parts.filters.compiled.used == 0


@pytest.mark.parametrize(("content_type", "copied"), [("application/json", 0), ("image/png", 4 * MIB + 2)])
def test_an_events_data_is_copied_at_most_once_for_all_its_triggers_and_dead_letters(content_type, copied):
    charged = []
    sent = event(data=b'"%b"' % (b"x" * (3 * MIB - 2)), datacontenttype=content_type)
    parcel = EncodedEvent(sent, charged.append)
    parcels = [parcel, *(parcel.of(sent.extended(knativeerrorcode=str(code))) for code in range(100))]
    pieces = [piece for each in parcels for as_json in (False, True) for piece in each.request(as_json)[1]]
    large = {id(piece): len(piece) for piece in pieces if len(piece) > MIB}
    assert (sum(large.values()), sum(charged)) == (3 * MIB + copied, copied)


@pytest.mark.parametrize("limit", [100, 2], ids=["out-of-connections", "out-of-memory"])
@simulated
async def test_hanging_subscribers_take_only_their_namespaces_share_of_connections_and_memory(world, limit):
    for number in range(40):
        world.trigger(f"t{number}", HANG, namespace="greedy", max_in_flight=limit)
    world.trigger("quiet", 503, delivery=Delivery(retry=1))
    replica = world.start(delivery_max_connections=300)
    world.send(*(event(number, b"x" * 50_000) for number in range(100)), namespace="greedy")
    await asyncio.sleep(20)
    assert min(200, 40 * limit) <= replica.parts.dispatcher.connections.used <= 240
    assert 16 * MIB * (limit == 2) <= replica.memory["retry"].used + replica.memory["slow"].used < 66 * MIB
    began = time.monotonic()
    world.send(*map(event, range(50)))
    await asyncio.sleep(5)
    assert len(world.ids("quiet")) == 100
    assert world.times("quiet")[-1] - began < 1.5


@pytest.mark.parametrize("known_to_hang", [True, False])
@simulated
async def test_hanging_subscribers_do_not_hold_up_their_namespaces_other_retries(world, known_to_hang):
    for number in range(40):
        world.trigger(f"t{number}", HANG, paused=not known_to_hang, filter_attributes={"type": "large"})
    world.trigger("sound", 503, filter_attributes={"type": "test"}, delivery=Delivery(retry=1))
    replica = world.start()
    world.send(*(event(number, b"x" * 500_000, type="large") for number in range(60)))
    await asyncio.sleep(10)
    for number in range(40):
        world.trigger(f"t{number}", HANG, filter_attributes={"type": "large"})
    await asyncio.sleep(90)
    assert replica.memory["slow"].used > 16 * MIB
    world.send()
    await asyncio.sleep(5)
    first, second = world.times("sound")
    assert second - first < 1.5


@pytest.mark.parametrize(("deaths", "delivered"), [(1, ["1", "2"]), (2, ["2"])])
@simulated
async def test_a_large_event_that_two_replicas_died_of_is_set_aside(world, deaths, delivered):
    world.trigger("a")
    killer, _ = world.send(event("1", b"x" * MIB), event("2", b"x" * MIB))
    await asyncio.sleep(21)
    replica = world.start()
    replica.peers = None  # it has only just started
    await asyncio.sleep(3)
    assert world.ids("a") == []
    replica.peers = [peer(15, killer.id)] * deaths + [peer(0, killer.id)]
    await asyncio.sleep(5)
    assert (world.ids("a"), len(world.letters())) == (delivered, deaths - 1)
    assert len(replica.parts.poison.for_report()) == len(delivered)


@simulated
async def test_a_backlog_of_large_events_that_no_replica_died_of_is_not_slowed(world):
    world.trigger("a")
    world.send(*(event(number, b"x" * MIB) for number in range(20)))
    await asyncio.sleep(60)
    replica = world.start()
    replica.peers = [peer(0), peer(100)]
    await asyncio.sleep(1)
    assert (len(world.ids("a")), replica.parts.poison.for_report()) == (20, [])


@simulated
async def test_an_event_that_trips_a_bug_is_set_aside_and_stops_no_other(world):
    world.trigger("a", lambda got: 202 // int(got.attributes["id"]))
    replica = world.start()
    world.send(event(0), event(1))
    await asyncio.sleep(200)
    assert (world.ids("a"), world.queues.held("shop")) == (["0", "1"], [])
    assert world.letters() == [LetterCause("", 0, "the data plane failed on it; its log has the details")]
    assert replica.outcome("shop")[0] == "EventSetAside"
