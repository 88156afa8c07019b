import pytest

from dataplane.cloudevents.messages import Attempts
from dataplane.delivery.http import seconds_to_wait
from dataplane.delivery.policy import DeliveryResult, next_attempt, next_sink_attempt
from reconcilers.eventing.targets.addresses import ANYWHERE, address_in, refusal
from reconcilers.eventing.targets.model import Delivery

WEEK = 7 * 86400


def test_which_statuses_are_retried():
    statuses = [0, *range(300, 700)]
    retried = [each for each in statuses if next_attempt(Delivery(), Attempts(0), DeliveryResult(each), 0)]
    assert retried == [0, 404, 408, 409, 429, *range(500, 600)]


@pytest.mark.parametrize(
    ("delivery", "waits"),
    [
        (Delivery(retry=0), []),
        (Delivery(retry=3, backoff_seconds=2, linear=True), [2, 4, 6]),
        (Delivery(retry=5, backoff_seconds=100), [100, 200, 400, 600, 600]),
        (Delivery(retry=2, backoff_seconds=0), [0, 0]),
    ],
)
def test_the_waits_between_attempts(delivery, waits):
    attempts, found = Attempts(0), []
    while attempts := next_attempt(delivery, attempts, DeliveryResult(500), 0):
        found.append(attempts.not_before)
    assert found == waits


def test_without_a_count_retries_go_on_for_a_week_and_never_spin():
    assert next_attempt(Delivery(), Attempts(0, 5000), DeliveryResult(500), WEEK - 1).not_before == WEEK + 599
    assert next_attempt(Delivery(), Attempts(0, 5000), DeliveryResult(500), WEEK) is None
    assert next_attempt(Delivery(backoff_seconds=0), Attempts(0), DeliveryResult(500), 0).not_before > 0


def test_the_week_of_retries_starts_with_the_first_attempt():
    assert next_attempt(Delivery(), Attempts(0), DeliveryResult(500), 3 * WEEK).first_seen == 3 * WEEK


def test_a_sink_is_retried_whatever_it_answers_and_however_long():
    later = next_sink_attempt(Delivery(retry=0), Attempts(0, 1, 0, 2), DeliveryResult(400), 2 * WEEK)
    assert later == Attempts(0, 1, 2 * WEEK + 4, 3)


@pytest.mark.parametrize(
    ("header", "wait"),
    [("30", 30), ("9" * 5000, 600), ("Thu, 01 Jan 1970 00:02:00 GMT", 120), ("0", 1), ("-5", 1), ("soon", 1)],
    ids=lambda each: str(each)[:10],
)
def test_retry_after_lengthens_the_wait_within_the_cap(header, wait):
    answer = DeliveryResult(503, retry_after=seconds_to_wait(header, 0))
    assert next_attempt(Delivery(), Attempts(0), answer, 0).not_before == wait


PUBLIC = ["8.8.8.8", "2001:4860:4860::8888", "::ffff:8.8.8.8"]
INSIDE = [
    "10.0.0.1",
    "172.16.0.1",
    "192.168.0.1",
    "100.64.0.1",
    "240.0.0.1",
    "fd00::1",
    "::ffff:10.0.0.1",
    "64:ff9b::a00:1",
]
# Public by their numbers, but in the cluster's ranges.
CLUSTER = ["34.118.224.9", "::ffff:34.118.224.9"]
LOOPBACK = ["127.0.0.1", "127.9.9.9", "::1", "::ffff:127.0.0.1", "0.0.0.0", "::"]
NEVER = ["169.254.1.1", "fe80::1%eth0", "::ffff:169.254.1.1", "64:ff9b::a9fe:101", "fd20:ce::254"]


@pytest.mark.parametrize(
    ("networks", "allow_loopback", "reached"),
    [
        ((), False, PUBLIC),
        ((), True, PUBLIC + LOOPBACK),
        (("10.0.0.1",), False, [*PUBLIC, "10.0.0.1", "::ffff:10.0.0.1", "64:ff9b::a00:1"]),
        (("34.118.0.0/16", "169.254.0.0/16"), False, PUBLIC + CLUSTER),
        (ANYWHERE, False, PUBLIC + INSIDE + CLUSTER),
    ],
)
def test_the_address_rule(networks, allow_loopback, reached):
    hosts = PUBLIC + INSIDE + CLUSTER + LOOPBACK + NEVER
    assert [
        each for each in hosts if not refusal(address_in(each), networks, ["34.118.224.0/20"], allow_loopback)
    ] == reached
