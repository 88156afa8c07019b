import pytest

from reconcilers.kube.objects import Condition
from reconcilers.runtime.sdk.conditions import MAX_MESSAGE, condition, roll_up


@pytest.mark.parametrize(
    ("dependents", "ready"),
    [
        ([], ("True", "")),
        ([("True", "Fine")], ("True", "")),
        ([("Unknown", "A"), ("False", "B"), ("False", "C")], ("False", "B")),
        ([("True", ""), ("Unknown", "NotChecked"), ("Unknown", "A")], ("Unknown", "A")),
    ],
)
def test_ready_carries_the_worst_dependents_reason(dependents, ready):
    result = roll_up(Condition("X", *each) for each in dependents)
    assert (result.status, result.reason) == ready


def test_message_is_capped_and_holds_no_password():
    message = condition("X", "False", "R", "GET https://me:p@ss@host/a@b " + "x" * 5000).message
    assert message.startswith("GET https://***@host/a@b ")
    assert len(message) == MAX_MESSAGE
