from dataclasses import replace
from pkgutil import resolve_name

import pytest

from reconcilers.registry import FEATURES, built_in
from reconcilers.runtime.manager.registry import Registry

DESCRIPTORS = built_in().descriptors


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "widgets"}, "ending in -controller"),
        ({"name": "broker-controller", "aliases": ()}, "'broker-controller' is declared 2 times"),
        ({"name": "other-controller", "aliases": ("trigger",)}, "'trigger' is declared 2 times"),
    ],
)
def test_a_name_that_is_malformed_or_taken_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        Registry([*DESCRIPTORS, replace(DESCRIPTORS[0], **changes)])


def test_aliases_that_users_know_go_on_working():
    aliases = {alias for each in DESCRIPTORS for alias in each.aliases}
    assert aliases == {"broker", "trigger", "domainmapping", "serviceaccount-token"}


def test_only_the_token_controller_requires_special_handling():
    assert [each.name for each in DESCRIPTORS if each.requires_special_handling] == [
        "serviceaccount-token-controller"
    ]


def test_every_controller_and_gate_has_a_one_line_summary():
    assert [
        each.name for each in (*DESCRIPTORS, *built_in().gates) if len(each.summary.splitlines()) != 1
    ] == []


def test_the_commands_and_pages_that_features_name_exist():
    paths = [path for each in FEATURES for path in (*each.commands.values(), each.pages) if path]
    assert {type(resolve_name(each)).__name__ for each in paths} == {"type", "Pages"}
