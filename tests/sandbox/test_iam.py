"""What can be checked of signing in without signing in. The rest is in tests/production."""

import socket

import pytest

from controlplane.sandbox.emulator import Refusal
from controlplane.sandbox.isolation import METADATA_ADDRESS
from reconcilers import registry
from reconcilers.api import ConfigurationError
from tests.production.signed_in.documented import permissions, roles
from tests.sandbox.iam import SignedInCloud
from tests.sandbox.iam.accounts import Accounts
from tests.sandbox.iam.permissions import ROLES, Need


def test_docs_list_what_doctor_checks_and_their_roles_hold_it():
    known = registry.load()
    manager = {
        name for feature in known.features for each in feature.descriptors for name in each.cloud_permissions
    }
    manager |= {name for feature in known.features for name in feature.optional_cloud_permissions}
    (data_plane,) = known.workloads
    assert (permissions("manager"), permissions("data plane")) == (manager, set(data_plane.cloud_permissions))
    for who, account in (("manager", "pilothouse-manager"), ("data plane", "pilothouse-broker")):
        assert permissions(who) <= {name for role in roles(account) for name in ROLES[role]}


@pytest.mark.parametrize(
    ("interfaces", "unset", "complaint"),
    [
        (["lo", "eth0"], "", "has eth0 beside loopback"),
        (["lo"], "GCE_METADATA_HOST", "GCE_METADATA_HOST is not the sandbox's"),
        (["lo"], "GCE_METADATA_IP", "GCE_METADATA_IP is not the sandbox's"),
    ],
)
def test_signed_in_cloud_refuses_to_exist_outside_isolation(monkeypatch, interfaces, unset, complaint):
    monkeypatch.setattr(socket, "if_nameindex", lambda: list(enumerate(interfaces)))
    for name in ("GCE_METADATA_HOST", "GCE_METADATA_IP"):
        monkeypatch.setenv(name, "" if name == unset else METADATA_ADDRESS)
    with pytest.raises(ConfigurationError, match=complaint):
        SignedInCloud(None)


def test_grant_holds_only_for_its_account_its_permissions_and_its_project():
    accounts, publish = Accounts(), "pubsub.topics.publish"
    accounts.grant("a", "projects/p", ["roles/pubsub.publisher"])
    assert accounts.holds("a", Need(publish, "projects/p/topics/t"))
    assert not accounts.holds("b", Need(publish, "projects/p/topics/t"))
    assert not accounts.holds("a", Need(publish, "projects/p2/topics/t"))
    assert not accounts.holds("a", Need("pubsub.topics.get", "projects/p/topics/t"))


def test_only_a_current_bearer_token_is_taken():
    accounts = Accounts()
    current, _ = accounts.issue("a")
    accounts.token_seconds = 0
    expired, _ = accounts.issue("a")
    assert accounts.authenticate(f"Bearer {current}") == "a"
    for header in ("", current, f"Basic {current}", f"Bearer {expired}"):
        with pytest.raises(Refusal, match="invalid authentication"):
            accounts.authenticate(header)
