"""Listing, replaying and purging, against the emulator at its least kind."""

import asyncio
import math
from dataclasses import replace

import pytest

from controlplane.sandbox.pubsub import KIND, PubSubEmulator, Unkindness
from dataplane.cloudevents import messages
from dataplane.cloudevents.event import Event
from reconcilers.api import Forbidden, Settings
from reconcilers.cloud.pubsub import open_pubsub
from reconcilers.eventing.deadletters.letters import Result, Selection, parse_age
from reconcilers.eventing.deadletters.reader import Disposal, LetterReader, Refused, dispose
from reconcilers.eventing.queues.admin import PubSubAdmin, Subscription, Topic
from reconcilers.eventing.queues.browser import Limits, QueueBrowser
from reconcilers.eventing.queues.notes import LetterCause

QUEUE = "cre-dlq_shop_default_1"
DAY = 86400


class Letters:
    def __init__(self, emulator, admin):
        self.emulator, self.admin = emulator, admin

    def give_up(self, *ids, trigger="a", type="test", key=""):
        for id in ids:
            event = Event({"specversion": "1.0", "id": str(id), "source": "/test", "type": type}, b"data")
            failure = LetterCause(trigger, 400, "HTTP 400")
            letter = messages.encode_dead_letter(event, messages.Attempts(1, 2, key=key), failure, b"why")
            self.emulator.publish(QUEUE, letter.data, letter.attributes)
        self.emulator.advance(0.01, date_too=True)

    def reader(self, trigger="a", limits=Limits(), **selection):  # noqa: B008
        return LetterReader(self.admin, QUEUE, trigger, Selection(**selection), limits)

    def ids(self, queue=QUEUE):
        return sorted(each.attributes["ce-id"] for each in self.emulator.backlog(queue))


@pytest.fixture
async def letters():
    with PubSubEmulator("p", Unkindness(seed=1, late_seconds=0.3)) as emulator:
        async with open_pubsub(Settings({"PUBSUB_EMULATOR_HOST": emulator.address}, "p")) as pubsub:
            admin = PubSubAdmin(pubsub)
            for id in (QUEUE, "retry-a"):
                await admin.create_topic(Topic(id, {}))
                await admin.create_subscription(Subscription(id, {}, id, exactly_once=True))
            yield Letters(emulator, admin)
        assert (len(emulator.subscriptions), emulator.snapshots) == (2, {}), "a reader left something behind"


async def test_looking_selects_pages_and_removes_nothing(letters):
    letters.give_up("old")
    letters.give_up("old", trigger="b")
    letters.emulator.advance(3600, date_too=True)
    letters.give_up(1)
    letters.give_up(2, type="other")
    for selection, ids in [
        ({}, ["2", "1", "old"]),
        ({"id": "1"}, ["1"]),
        ({"type": "other"}, ["2"]),
        ({"source": "/else"}, []),
        ({"older_than": 600}, ["old"]),
        ({"newer_than": 600, "type": "test"}, ["1"]),
    ]:
        listing = await letters.reader(**selection).list(10)
        assert [each.id for each in listing.letters] == ids
        assert (listing.total, listing.complete, listing.next) == (len(ids), True, "")
        assert not any(each.content for each in listing.letters)
    first = await letters.reader(None).list(3)
    second = await letters.reader(None).list(3, after=first.next)
    assert [(each.id, each.trigger) for each in (*first.letters[2:], *second.letters)] == [
        ("old", "b"),
        ("old", "a"),
    ]
    assert (first.total, second.total, second.next) == (4, 4, "")
    (old,) = (await letters.reader(id="old").list(10, content=True)).letters
    assert (old.content.data, old.content.answer, old.attempts, old.status) == (b"data", b"why", 2, 400)
    assert len(letters.ids()) == 4


async def test_readers_at_once_each_see_every_letter_once_among_a_crowd_of_others(letters):
    letters.give_up(*range(2500))
    letters.give_up(*range(11), trigger="few")
    listings = await asyncio.gather(*(letters.reader(each).list(5000) for each in ("a", "a", "a", "few")))
    assert [(len(each.letters), each.total, each.complete) for each in listings] == [
        (2500, 2500, True)
    ] * 3 + [(11, 11, True)]


async def test_a_slow_first_answer_is_not_taken_for_the_end(letters):
    letters.give_up(1)
    with letters.emulator.behaving(replace(KIND, late_message=1, late_seconds=600)):
        impatient = await letters.reader(limits=Limits(seconds=0.5)).list(10)
        assert (impatient.total, impatient.complete) == (0, False)
        pulls, reading = letters.emulator.calls["Pull"], asyncio.create_task(letters.reader().list(10))
        while letters.emulator.calls["Pull"] < pulls + 2:
            await asyncio.sleep(0.05)
        letters.emulator.advance(600)
        listing = await reading
    assert (listing.total, listing.complete) == (1, True)


@pytest.mark.parametrize("obstacle", ["too long", "too old", "no permission"])
async def test_a_reading_that_is_not_known_to_be_whole_says_why(letters, obstacle):
    letters.give_up(*range(5))
    limits = Limits(messages=3 if obstacle == "too long" else 100, quiet=0.5)
    if obstacle == "too old":
        letters.emulator.advance(8 * DAY, date_too=True)
    with letters.emulator.fail(
        "CreateSubscription", "PERMISSION_DENIED", times=int(obstacle == "no permission")
    ):
        listing = await letters.reader(limits=limits, before="2100-01-01T00:00:00Z").list(10)
    assert not listing.complete
    assert {"too long": "ended", "too old": "seven days", "no permission": "editor"}[
        obstacle
    ] in listing.problem
    assert obstacle == "too long" or listing.total == 5
    assert len(letters.ids()) == 5


async def test_a_purge_takes_exactly_the_letters_that_were_listed(letters):
    letters.give_up(*range(10))
    letters.give_up("theirs", trigger="b")
    shown = await letters.reader(newer_than=600).list(3)
    # Meanwhile another letter comes, and those that were shown grow older than the selection allows.
    letters.give_up("new")
    letters.emulator.advance(3600, date_too=True)
    assert await letters.reader(newer_than=600, before=shown.read).purge(shown.digest) == Result(10, True)
    assert letters.ids() == ["new", "theirs"]


async def test_nothing_is_done_if_the_letters_are_no_longer_those_that_were_listed(letters):
    letters.give_up(1, 2)
    shown = await letters.reader().list(10)
    assert await letters.reader(key=shown.letters[0].key).purge() == Result(1, True)
    letters.give_up(3)
    with pytest.raises(Refused, match="now matches 2 dead letters, and not the same"):
        await letters.reader().purge(shown.digest)
    assert letters.ids() == ["1", "3"]


async def test_letters_are_not_said_to_be_purged_if_pubsub_refuses_the_acknowledgement(letters):
    letters.give_up(1, 2)
    with letters.emulator.fail("Acknowledge", "PERMISSION_DENIED", matching=QUEUE):
        result = await letters.reader().purge()
    assert (result.count, result.complete) == (0, False)
    assert "2 of 2 are still there" in result.problem and "PERMISSION_DENIED" in result.problem
    assert await letters.reader().purge() == Result(2, True), "they were given back at once"


async def test_a_replay_sends_each_letter_once_as_a_fresh_event_and_leaves_those_without_a_queue(letters):
    letters.give_up(*range(1200))
    letters.give_up("homeless", trigger="gone")
    result = await letters.reader(None).replay({"a": "retry-a", "gone": ""}.get)
    assert (result.count, result.complete) == (1200, False) and "1 dead letter stayed" in result.problem
    assert (letters.ids(), letters.ids("retry-a")) == (["homeless"], sorted(map(str, range(1200))))
    again = letters.emulator.backlog("retry-a")[0]
    assert messages.decode(again.data, again.attributes).data == b"data"
    assert messages.is_replayed(again)


async def test_an_event_that_was_given_up_twice_is_one_letter(letters):
    letters.give_up(1, 1, key="queued once")
    letters.give_up(1, trigger="b", key="queued once")
    (letter,) = (await letters.reader().list(10)).letters
    assert await letters.reader(None, key=letter.key).replay(lambda _: "retry-a") == Result(1, True)
    assert (letters.ids(), letters.ids("retry-a")) == (["1"], ["1"])


async def test_a_replay_that_cannot_publish_loses_nothing(letters):
    letters.give_up(1, 2)
    with letters.emulator.fail("Publish", "PERMISSION_DENIED"):
        result = await letters.reader().replay(lambda _: "retry-a")
    assert (result.count, result.complete, letters.ids()) == (0, False, ["1", "2"])


async def test_two_purges_of_one_queue_do_not_wait_for_each_other_for_ever(letters):
    letters.give_up(*range(50))
    letters.give_up(*range(50), trigger="b")
    assert await asyncio.gather(*(letters.reader(each).purge() for each in "ab")) == [Result(50, True)] * 2


async def test_a_queue_is_known_to_be_empty_only_if_it_is(letters):
    browser = QueueBrowser(letters.admin, QUEUE, Limits())
    assert await browser.is_empty()
    letters.give_up(1)
    assert not await browser.is_empty(), "the letter is as new as the present, but does not move on with it"
    letters.emulator.advance(7 * DAY, date_too=True)
    assert (await browser.oldest(), await browser.is_empty()) == (-math.inf, False)


async def test_nothing_is_destroyed_unless_an_event_says_so_first(letters):
    async def refuse(reason, message):
        raise Forbidden(403, "no Events for you")

    letters.give_up(1)
    with pytest.raises(Refused, match="nothing was purged, because no Event could be left"):
        await dispose(Disposal.PURGE, "me", Selection(), refuse, letters.reader().purge)
    assert letters.ids() == ["1"]


@pytest.mark.parametrize(("text", "seconds"), [("", 0), ("90", 90), ("2h", 7200), (" 1D12H ", 129600)])
def test_an_age_is_seconds_or_a_duration(text, seconds):
    assert parse_age(text) == seconds


@pytest.mark.parametrize("text", ["soon", "-5m", "2 h", "9" * 39 + "h", "nan"])
def test_what_is_no_age_is_refused_with_an_example(text):
    with pytest.raises(ValueError, match="such as 90s"):
        parse_age(text)
