"""What becomes of one event for one Trigger."""

import asyncio
import time
from itertools import count, pairwise

import pytest
from structlog.testing import capture_logs

from dataplane.cloudevents import messages
from dataplane.cloudevents.event import ERROR_EXTENSIONS
from dataplane.delivery.policy import DeliveryResult, Postponed
from dataplane.delivery.throttle import ReplicaIndex
from reconcilers.eventing.deadletters.letters import content_of
from reconcilers.eventing.queues.notes import LetterCause
from reconcilers.eventing.targets.model import Delivery, Queue
from tests.dataplane.simulation import HANG, event, simulated

MANY = {f"x{number}": "v" for number in range(91)}


@simulated
async def test_health_shows_a_failure_for_a_window_and_a_subscriber_that_hangs(world):
    world.trigger("a", 503)
    replica = world.start()
    assert replica.outcome("a") is None
    world.send()
    await asyncio.sleep(0.5)
    assert replica.outcome("a") == ("SubscriberFailing", "HTTP 503")
    world.trigger("a", 202)
    await asyncio.sleep(20)
    assert (world.ids("a"), replica.outcome("a")) == (["1", "1"], ("SubscriberFailing", "HTTP 503"))
    await asyncio.sleep(45)
    assert replica.outcome("a") == ("", "")
    world.trigger("a", HANG)
    world.send()
    await asyncio.sleep(25)
    assert replica.outcome("a") == ("", "")
    await asyncio.sleep(10)
    assert replica.outcome("a") == ("SubscriberHanging", "no answer for over 30 s")


@pytest.mark.parametrize(
    ("every", "status", "reasons"),
    [
        (10, 503, {"SubscriberFailing"}),
        (2, 503, {"SubscriberFailing"}),
        (100, 503, {""}),
        (100, 400, {"DeadLettered"}),
    ],
)
@simulated
async def test_health_is_steady_under_a_steady_share_of_refusals(world, every, status, reasons):
    posts, seen = count(1), set()
    world.trigger("a", lambda _: 202 if next(posts) % every else status)
    replica = world.start()
    for second in range(200):
        world.send(*map(event, range(10)))
        await asyncio.sleep(1)
        seen |= {replica.outcome("a")[0]} if second > 10 else set()
    assert seen == reasons


@simulated
async def test_silence_between_long_retries_is_not_health(world):
    world.trigger("a", 503, delivery=Delivery(backoff_seconds=600))
    replica = world.start()
    world.send()
    await asyncio.sleep(500)
    assert replica.outcome("a") == ("SubscriberFailing", "HTTP 503")


@simulated
async def test_the_replicas_own_error_costs_no_attempt_and_does_not_blame_the_subscriber(world):
    def out_of_descriptors(_):
        raise Postponed("ReplicaFailing", "Too many open files")

    world.trigger("a", out_of_descriptors, delivery=Delivery(retry=0))
    replica = world.start()
    world.send()
    await asyncio.sleep(100)
    assert replica.outcome("a") == ("ReplicaFailing", "Too many open files")
    assert (replica.stats("a").failed, world.letters(), len(world.queues.held("a"))) == (0, [], 1)
    assert len(world.ids("a")) < 30
    world.subscribers.answers["a"] = 202
    await asyncio.sleep(80)
    assert (replica.stats("a").delivered, replica.outcome("a")) == (1, ("", ""))


@simulated
async def test_a_deleted_triggers_deliveries_are_cut_off_and_their_events_kept(world):
    world.trigger("a", HANG, retain=True)
    replica = world.start()
    world.send(*map(event, range(50)))
    await asyncio.sleep(1)
    assert replica.parts.dispatcher.connections.used == 50
    world.trigger("a", HANG, retain=True, ready=False, address="")
    await asyncio.sleep(6)
    assert (replica.parts.dispatcher.connections.used, len(world.queues.held("a"))) == (0, 50)


@simulated
async def test_an_event_whose_queue_went_during_its_delivery_becomes_a_dead_letter(world):
    world.trigger("a", HANG, retain=True)
    world.start()
    world.send()
    await asyncio.sleep(1)
    world.queues.refusals["a"] = "NOT_FOUND"
    world.delete("a")
    await asyncio.sleep(10)
    assert world.letters() == [LetterCause("a", 0, "its target was deleted during the delivery")]


@simulated
async def test_an_event_that_is_given_up_is_kept_as_it_was_with_its_trigger_and_error(world):
    world.trigger("a", 400)
    replica = world.start()
    world.send(sent := event(data=b"data", **MANY))
    await asyncio.sleep(5)
    (letter,) = world.queues.held("shop-letters")
    kept = messages.decode(letter.data, letter.attributes)
    assert (kept.data, kept.attributes.keys() - sent.attributes.keys()) == (b"data", {"knativearrivaltime"})
    assert (world.letters(), content_of(letter).answer) == (
        [LetterCause("a", 400, "HTTP 400")],
        b"why",
    )
    assert (replica.outcome("a"), replica.stats("a").dropped) == (("DeadLettered", "HTTP 400"), 0)


@pytest.mark.parametrize("off_for", ["trigger", "broker"])
@simulated
async def test_with_dead_letters_turned_off_it_is_dropped_and_logged(world, off_for):
    world.trigger("a", 400, drop_dead_letters=off_for == "trigger")
    if off_for == "broker":
        world.broker(dead_letter_queue=Queue())
    replica = world.start()
    with capture_logs() as logs:
        world.send(event("order-7"))
        await asyncio.sleep(5)
    assert (world.letters(), replica.stats("a").dropped, replica.outcome("a")[0]) == ([], 1, "Dropped")
    assert [(each["event"], each["id"], each["source"]) for each in logs] == [
        ("delivery failed", "order-7", "/test"),
        ("event dropped", "order-7", "/test"),
    ]


@simulated
async def test_the_log_is_bounded_and_says_what_it_left_out(world):
    world.trigger("a", 400)
    world.start()
    with capture_logs() as logs:
        world.send(*map(event, range(500)))
        await asyncio.sleep(5)
        world.send()
        await asyncio.sleep(1)
    lines = [each for each in logs if each["event"] == "event dead-lettered"]
    assert (len(lines), lines[-1]["skipped"]) == (21, 480)


@simulated
async def test_while_the_dead_letters_cannot_be_written_it_waits_and_the_subscriber_is_not_asked_again(world):
    world.trigger("a", 400)
    world.queues.refusals["shop-letters"] = "PERMISSION_DENIED"
    replica = world.start()
    world.send()
    await asyncio.sleep(20)
    assert (replica.outcome("a")[0], len(world.queues.held("a"))) == ("DeadLetterSinkFailing", 1)
    world.queues.refusals.clear()
    await asyncio.sleep(60)
    (letter,) = world.queues.held("shop-letters")
    assert (world.ids("a"), world.letters(), world.queues.held("a")) == (
        ["1"],
        [LetterCause("a", 400, "HTTP 400")],
        [],
    )
    assert not any("knativeerror" in key for key in letter.attributes)


@simulated
async def test_a_sink_topic_that_does_not_exist_is_named(world):
    world.trigger("a", 400, delivery=Delivery(dead_letter_address="pubsub://nowhere"))
    world.queues.refusals["nowhere"] = "NOT_FOUND"
    replica = world.start()
    world.send()
    await asyncio.sleep(5)
    assert replica.outcome("a") == (
        "DeadLetterTopicMissing",
        "dead-letter sink: the topic nowhere does not exist",
    )
    assert len(world.queues.held("a")) == 1


@simulated
async def test_an_event_with_95_attributes_passes_a_broker_sink_a_retry_and_a_second_giving_up(world):
    sink = Delivery(dead_letter_address="http://broker/shop/b")
    world.trigger("a", lambda got: 202 if "knativeerrorcode" in got.attributes else 400, delivery=sink)
    world.trigger("b", 500, filter_attributes={"knativeerrorcode": ""}, delivery=Delivery(retry=1))
    world.start()
    world.send(event(**MANY))
    await asyncio.sleep(30)
    assert [each.event.hops for each in world.subscribers.posts["b"]] == [254, 254]
    assert world.subscribers.posts["b"][0].event.attributes.keys() >= {*ERROR_EXTENSIONS, *MANY}
    assert (world.letters(), world.queues.held("a")) == ([LetterCause("b", 500, "HTTP 500")], [])


@simulated
async def test_a_letter_that_is_too_large_for_its_sink_is_kept_by_the_broker(world):
    world.trigger("a", 400, delivery=Delivery(dead_letter_address="sink"))
    world.subscribers.answers["sink"] = 413
    world.start()
    world.send()
    await asyncio.sleep(30)
    assert (world.ids("sink"), world.letters()) == (
        ["1"],
        [LetterCause("a", 400, "HTTP 400; sink: HTTP 413")],
    )


@simulated
async def test_a_dead_letter_that_runs_out_of_hops_is_kept_and_counts_as_no_delivery(world):
    world.trigger("a", 400, delivery=Delivery(dead_letter_address="http://broker/shop/b"))
    replica = world.start()
    world.send()
    await asyncio.sleep(60)
    assert (len(world.ids("a")), len(world.letters()), replica.stats("a").delivered) == (255, 1, 0)
    assert replica.outcome("a")[0] == "ReplyLoop"


@simulated
async def test_a_plain_chain_of_255_events_works(world):
    numbers = count(2)
    world.trigger("a", lambda _: event(number) if (number := next(numbers)) <= 255 else 202)
    replica = world.start()
    world.send()
    await asyncio.sleep(60)
    assert (replica.stats("a").delivered, world.letters(), replica.outcome("a")) == (255, [], ("", ""))


@pytest.mark.parametrize(("own", "expected"), [({}, "order-7"), ({"partitionkey": "own"}, "own")])
@simulated
async def test_a_reply_keeps_its_events_key_unless_it_sets_one(world, own, expected):
    world.trigger("a", event("reply", type="reply", **own), filter_attributes={"type": "test"})
    world.trigger("b", filter_attributes={"type": "reply"})
    world.start()
    world.send(event(partitionkey="order-7"))
    await asyncio.sleep(1)
    assert [each.event.attributes["partitionkey"] for each in world.subscribers.posts["b"]] == [expected]


@simulated
async def test_replies_that_branch_share_one_budget_and_other_events_have_their_own(world):
    for name in "ab":
        world.trigger(name, event("reply"))
    replica = world.start(replies=500)
    for sent in (1, 2):
        world.send()
        await asyncio.sleep(60)
        assert sum(replica.stats(name).replies for name in "ab") == 500 * sent
    assert [replica.outcome(name)[0] for name in "ab"] == ["ReplyLoop"] * 2
    assert [world.queues.held(name) for name in ("shop", "a", "b")] == [[]] * 3


@pytest.mark.parametrize(("cap", "wait"), [(None, 600), (0, 1), (30, 30), (7200, 3600)])
@simulated
async def test_retry_after_is_honoured_up_to_retry_after_max(world, cap, wait):
    delivery = Delivery(retry=1, retry_after_max_seconds=cap)
    world.trigger("a", DeliveryResult(429, "HTTP 429", retry_after=3600), delivery=delivery)
    world.start()
    world.send()
    await asyncio.sleep(wait + 20)
    first, second = world.times("a")
    assert wait <= second - first < wait + 1


@simulated
async def test_a_paused_trigger_keeps_its_events_at_no_cost_in_attempts(world):
    world.trigger("a", 500, delivery=Delivery(retry=1))
    replica = world.start()
    world.send(event("failed-once"))
    await asyncio.sleep(0.5)
    world.trigger("a", paused=True, delivery=Delivery(retry=1))
    world.send(event("new"))
    await asyncio.sleep(300)
    assert (world.ids("a"), len(world.queues.held("a")), replica.stats("a").parked) == (["failed-once"], 2, 1)
    world.trigger("a", 500, delivery=Delivery(retry=1))
    await asyncio.sleep(3)
    assert (world.ids("a"), len(world.letters())) == (["failed-once"] * 2 + ["new"] * 2, 2)


@pytest.mark.parametrize(("rate", "replicas"), [(0.5, 3), (10, 1), (10, 2), (200, 4)])
@simulated
async def test_the_pace_holds_over_all_replicas(world, rate, replicas):
    total = int(rate * 8)
    world.trigger("a", max_per_second=rate)
    world.trigger("free")
    for number in range(replicas):
        world.start(ReplicaIndex(number, replicas))
    began = time.monotonic()
    world.send(*map(event, range(total)))
    await asyncio.sleep(60)
    times = world.times("a")
    assert len(times) == total
    assert world.times("free")[-1] - began < 2
    assert all(sum(start <= each < start + 2 for each in times) <= 2.03 * rate + 1 for start in times[::5])


@simulated
async def test_a_new_pace_applies_to_events_that_wait(world):
    world.trigger("a", max_per_second=0.01)
    world.start()
    world.send(*map(event, range(20)))
    await asyncio.sleep(10)
    assert len(world.ids("a")) <= 2
    world.trigger("a", max_per_second=5)
    await asyncio.sleep(6)
    assert len(world.ids("a")) == 20
    assert min(b - a for a, b in pairwise(world.times("a")[3:])) > 0.15


@simulated
async def test_an_event_for_a_trigger_that_has_no_queue_yet_is_counted_as_missed(world):
    world.trigger("a", ready=False, retry_queue=Queue("a", "a"))
    replica = world.start()
    world.send()
    await asyncio.sleep(1)
    assert (replica.stats("a").missed, replica.stats("a").parked, world.queues.held("shop")) == (1, 0, [])


@pytest.mark.parametrize("retain", [True, False])
@simulated
async def test_a_delivery_that_fails_after_its_trigger_was_deleted_reaches_a_retained_queue(world, retain):
    world.trigger("a", HANG, retain=retain, delivery=Delivery(timeout_seconds=5))
    world.start()
    world.send()
    await asyncio.sleep(1)
    world.delete("a")
    await asyncio.sleep(10)
    assert (len(world.queues.held("a")), world.queues.held("shop")) == (retain, [])


@simulated
async def test_a_restored_brokers_old_events_reach_each_trigger_once_as_it_is_restored(world):
    world.send(event("old"))
    await asyncio.sleep(100)
    world.broker(inherited_at=int(time.time()))
    world.start()
    await asyncio.sleep(40)
    world.trigger("a")
    world.send(event("new"))
    await asyncio.sleep(1)
    assert world.ids("a") == ["new"]
    await asyncio.sleep(120)
    assert (world.ids("a"), world.queues.held("shop"), world.letters()) == (["new", "old"], [], [])


@simulated
async def test_the_first_trigger_to_be_restored_does_not_take_old_events_from_the_next(world):
    world.send(event("old"))
    await asyncio.sleep(100)
    world.broker(inherited_at=int(time.time()))
    world.trigger("a")
    world.start()
    await asyncio.sleep(20)
    world.trigger("b")
    await asyncio.sleep(100)
    assert (world.ids("a"), world.ids("b"), world.queues.held("shop")) == (["old"], ["old"], [])


@simulated
async def test_an_old_event_that_no_restored_trigger_takes_becomes_a_dead_letter(world):
    world.send()
    await asyncio.sleep(100)
    world.broker(inherited_at=int(time.time()))
    world.start()
    await asyncio.sleep(1300)
    assert ([each.target for each in world.letters()], world.queues.held("shop")) == ([""], [])


@simulated
async def test_an_awaited_trigger_gets_what_its_filters_pass_once_it_is_back(world):
    world.trigger("a", ready=False, awaited=True, address="")
    replica = world.start()
    world.send(event("wanted"), event("other", type="other"))
    await asyncio.sleep(5)
    assert (len(world.queues.held("a")), replica.outcome("a")) == (2, None)
    world.trigger("a", filter_attributes={"type": "test"})
    await asyncio.sleep(5)
    assert (world.ids("a"), world.queues.held("a")) == (["wanted"], [])
