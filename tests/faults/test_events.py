"""The short runs of `tests.faults.events`."""

import pytest

from tests.faults.events import FAULTS, Storm, storm_in


def test_no_event_is_lost_on_ordinary_days_and_the_check_would_notice(new_sandbox):
    faults = (
        Storm.pause_or_resume,
        Storm.replace_a_trigger,
        Storm.add_a_trigger_while_a_replica_is_cut_off,
        Storm.delete_a_namespace,
        *[Storm.move_the_clock_by_six_days] * 4,
    )
    with storm_in(new_sandbox(seed=1, movable_clock=True), seed=1) as storm:
        storm.run(400, faults)
        counts = storm.check()
        (_, held, _), (_, _, expired) = counts["shop/paused"], counts["shop/flaky"]
        assert held > 300 and expired > 0
        assert [each for name, each in counts.items() if name.endswith("/down")] == [(0, 0, 30)]

        storm.pubsub.delete_subscription(storm.shop.entry().targets["paused"].retry_queue.topic)
        with pytest.raises(AssertionError, match="paused lost"):
            storm.check()


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_every_accepted_event_is_delivered_held_or_reported_under_each_fault(new_sandbox):
    with storm_in(new_sandbox(seed=1, movable_clock=True), seed=1) as storm:
        storm.run(2000, FAULTS)
        counts = storm.check()
    assert counts["shop/replaced"][0] > 1000
    assert counts["shop/paused"][1] > 1000
