import msgspec
import pytest

from reconcilers.eventing.filters.cesql import Meter, OverBudget
from reconcilers.eventing.filters.cesql.meter import MOST_STEPS
from reconcilers.eventing.filters.matching import Matcher, explain
from reconcilers.eventing.targets.model import Target
from reconcilers.eventing.types import Filter

EVENT = {"type": "order.paid", "amount": "5", "note": ""}


@pytest.mark.parametrize(
    ("attributes", "filters", "reason"),
    [
        ({}, [], None),
        ({"type": "overridden"}, [{}, {"not": {}}, {"not": {"any": [{}]}}], None),
        ({}, [{"any": [{}, {"cesql": "FALSE"}]}], "no entry of any matches (cesql FALSE is not true)"),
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


def any_of_fifteen(expression):
    return Matcher(Target("id", "t", "ns", "b", filters=(Filter(any=(Filter(cesql=expression),) * 15),)))


@pytest.mark.parametrize(
    "expression",
    [" OR ".join(["CONCAT(x,x,x,x) LIKE '%" + "_" * 470 + "b%'"] * 8), "x IN (" + "1," * 2040 + "1)"],
    ids=["underscores", "most-nodes"],
)
def test_largest_specs_fit_the_budget(expression):
    assert not any_of_fifteen(expression).matches({"x": "a" * 1024}, Meter())


@pytest.mark.parametrize(
    "test", ["CONCAT(x,x,x,x) LIKE '%é_b%'", "LOWER(UPPER(LOWER(CONCAT(x,x,x,x)))) = ''"]
)
def test_matching_stops_at_its_budget_and_says_so(test):
    matcher, meter = any_of_fifteen(" OR ".join([test] * 80)), Meter()
    with pytest.raises(OverBudget):
        matcher.matches({"x": "é" * 1024}, meter)
    assert meter.steps < MOST_STEPS + 5000
    assert "parked, because its filters take over 200,000 steps" in matcher.explain({"x": "é" * 1024})
    assert not matcher.matches({"x": "é"}, Meter())
