"""The short run: each fault once, and proof that the suite notices a broken runtime."""

import pytest

from tests.faults import faults
from tests.faults.run import started

pytestmark = pytest.mark.slow


@pytest.mark.timeout(600)
def test_nothing_is_lost_under_any_fault(tmp_path):
    with started(tmp_path, seed=1) as run:
        for fault in faults.FAULTS:
            run.round(fault)
        assert run.history.versions > len(faults.FAULTS)


@pytest.mark.parametrize(
    ("sabotage", "fault", "complaint"),
    [
        (
            "drop_the_finalizer_although_clean_up_failed",
            faults.fail_cloud_calls_before_they_take_effect,
            "leaked: {'",
        ),
        ("write_the_config_from_a_half_filled_memory", faults.kill_the_leader, "lost live entries"),
        ("lead_for_ever", faults.freeze_the_leader, "a deposed leader started a new write"),
    ],
)
def test_suite_fails_when_the_runtime_is_broken(tmp_path, sabotage, fault, complaint):
    with started(tmp_path, seed=1, sabotage=sabotage) as run, pytest.raises(AssertionError, match=complaint):
        fault(run)
        run.patience = 15  # a leak never settles
        run.check()
