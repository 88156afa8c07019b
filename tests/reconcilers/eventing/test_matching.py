import msgspec
import pytest

from reconcilers.eventing.matching import explain
from reconcilers.eventing.targets.model import Target
from reconcilers.eventing.types import Filter

EVENT = {"type": "order.paid", "amount": "5", "note": ""}


@pytest.mark.parametrize(
    ("attributes", "filters", "reason"),
    [
        ({}, [], None),
        ({"type": "order.paid", "note": ""}, [], None),
        ({"type": "Order.paid"}, [], 'type must be "Order.paid", and is "order.paid"'),
        ({"subject": ""}, [], "subject must be present, and the event has none"),
        ({"type": "overridden"}, [{"prefix": {"type": "order."}}, {"suffix": {"type": ".paid"}}], None),
        (
            {},
            [{"exact": {"amount": "5"}}, {"prefix": {"a": "b"}}],
            'a must start with "b", and the event has none',
        ),
        (
            {},
            [{"all": [{"exact": {"amount": "5"}}, {"suffix": {"amount": "0"}}]}],
            'amount must end with "0", and is "5"',
        ),
        ({}, [{"any": [{"cesql": "missing"}, {"exact": {"amount": "5"}}]}], None),
        ({}, [{"any": [{"cesql": "FALSE"}]}], "no entry of any matches (cesql FALSE is not true)"),
        ({}, [{"not": {"exact": {"subject": "a"}}}], None),
        ({}, [{"not": {"cesql": "amount = 5"}}], "the filter under not matches"),
        ({}, [{"cesql": "NOT 1"}], "cesql NOT 1 fails: NOT takes a boolean, not an integer"),
        ({}, [{"cesql": "("}], "cesql is not valid: it ends too early"),
    ],
)
def test_a_miss_has_its_reason(attributes, filters, reason):
    filters = msgspec.convert(filters, tuple[Filter, ...])
    assert (
        explain(Target("id", "t", "ns", "b", filter_attributes=attributes, filters=filters), EVENT) == reason
    )
