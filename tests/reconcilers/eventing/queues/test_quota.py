from contextlib import ExitStack, suppress

import pytest

from reconcilers.api import Waiting
from reconcilers.eventing.queues.quota import Quota


def take_all(quota, namespace):
    """How many the namespace gets if it asks for all at once."""
    taken = 0
    with ExitStack() as creating, suppress(Waiting):
        while taken < 20_000:
            creating.enter_context(quota.room_for(f"cre-tgr_{namespace}_t_1"))
            taken += 1
    quota.count(f"cre-tgr_{namespace}_t_1", taken)
    return taken


@pytest.mark.parametrize("others", [0, 4000])
def test_a_greedy_namespace_leaves_a_tenth_of_which_no_other_takes_more_than_a_tenth(others):
    quota = Quota("Topic", 10_000)
    quota.others = others
    assert [take_all(quota, each) for each in ("greedy", "second", "third")] == [9000 - others, 100, 100]
    quota.count("cre-tgr_greedy_t_1", -500)
    assert take_all(quota, "greedy") == 300


def test_no_limit_refuses_nothing():
    assert take_all(Quota("Topic", 0), "greedy") == 20_000
