import pytest

from reconcilers.api import convert
from reconcilers.eventing.policies.rules import applies, faults
from reconcilers.eventing.policies.types import EventPolicy
from tests.reconcilers.eventing.policies.documents import BROKERS, account, policy

CHANNELS = {"apiVersion": "messaging.knative.dev/v1", "kind": "Channel"}


def read(*sources, **spec):
    return convert(EventPolicy, policy("shop", "p", *sources, **spec))


def selecting(*rules, **labels):
    rules = [dict(zip(("key", "operator", "values"), each, strict=False)) for each in rules]
    return [{"selector": BROKERS | {"matchLabels": labels, "matchExpressions": rules}}]


@pytest.mark.parametrize(
    "subject", ["*", account("a"), account("a", "b.c"), account("a", "web-*"), "system:serviceaccount:a-*"]
)
def test_subject_is_accepted(subject):
    assert list(faults(read(subject))) == []


@pytest.mark.parametrize(
    ("spec", "path"),
    [
        *(
            ({"from": [{"sub": each}]}, "spec.from[0].sub")
            for each in (
                "shop:app",
                account("*", "app"),
                account("A", "b"),
                account("a", ""),
                account("a", "b\n"),
            )
        ),
        ({"from": [{}]}, "spec.from[0]"),
        ({"from": [{"sub": "*", "ref": BROKERS | {"name": "b"}}]}, "spec.from[0]"),
        ({"from": [{"ref": BROKERS}]}, "spec.from[0].ref.name"),
        ({"filters": [{"exact": {"Type": "x"}}]}, "spec.filters[0].exact[Type]"),
        ({"filters": [{"cesql": "type ="}]}, "spec.filters[0].cesql"),
        ({"filters": [{"exact": {"type": "x" * 20_000}}]}, "spec"),
    ],
)
def test_wrong_field_is_refused_by_name(spec, path):
    assert [each.path for each in faults(read(**spec))] == [path]


@pytest.mark.parametrize(
    ("to", "expected"),
    [
        ([], True),
        ([{"ref": BROKERS | {"name": "orders"}}], True),
        ([{"ref": BROKERS | {"name": "other"}}], False),
        ([{"ref": CHANNELS | {"name": "orders"}}], False),
        ([{"selector": CHANNELS}], False),
        (selecting(), True),
        (selecting(team="shop"), True),
        (selecting(team="ops"), False),
        (selecting(("team", "In", ["a", "shop"]), ("tier", "DoesNotExist")), True),
        (selecting(("team", "NotIn", ["shop"])), False),
        (selecting(("tier", "NotIn", ["a"]), ("team", "Exists")), True),
        (selecting(("tier", "Exists")), False),
    ],
)
def test_policy_applies_by_name_or_label(to, expected):
    assert list(faults(read(to=to))) == []
    assert applies(read(to=to), "orders", {"team": "shop"}) == expected


@pytest.mark.parametrize(
    ("to", "path"),
    [
        ({}, "spec.to[0]"),
        ({"reff": BROKERS}, "spec.to[0].reff"),
        ({"ref": BROKERS}, "spec.to[0].ref.name"),
        ({"ref": BROKERS | {"name": "other", "namespace": "theirs"}}, "spec.to[0].ref.namespace"),
        ({"ref": BROKERS | {"name": "other", "kind": "broker"}}, "spec.to[0].ref"),
        ({"ref": BROKERS | {"name": "other", "apiVersion": "v1"}}, "spec.to[0].ref"),
        ({"selector": {"kind": "Broker"}}, "spec.to[0].selector.apiVersion"),
        ({"selector": BROKERS | {"matchLabels": {"team": 1}}}, "spec.to[0].selector.matchLabels"),
        (selecting(team="a b")[0], "spec.to[0].selector.matchLabels[team]"),
        (selecting(("team", "in", ["a"]))[0], "spec.to[0].selector.matchExpressions[0].operator"),
        (selecting(("team", "In"))[0], "spec.to[0].selector.matchExpressions[0].values"),
        (selecting(("", "Exists"))[0], "spec.to[0].selector.matchExpressions[0].key"),
    ],
)
def test_policy_with_a_wrong_target_is_refused_and_if_stored_applies_to_every_broker(to, path):
    assert next(faults(read(to=[to]))).path == path
    assert applies(read(to=[to]), "orders", {})
