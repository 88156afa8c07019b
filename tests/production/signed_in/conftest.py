"""The scenarios in this folder sign in with Google's real library. `../test_sign_in.py` runs them in isolation.

To run one: python -m controlplane.sandbox.isolation pytest tests/production/signed_in/tokens.py
"""

import secrets

import pytest

from controlplane.sandbox.isolation import require_isolation
from tests.dataplane.rig import Rig, Subscribers
from tests.sandbox.iam import SignedInCloud
from tests.sandbox.iam.accounts import TOKEN_PREFIX


@pytest.fixture(scope="session", autouse=True)
def isolation():
    require_isolation()


@pytest.fixture(scope="session")
def session_cloud(sandbox):
    sandbox.alloydb.operations.seconds = 0.05
    with SignedInCloud(sandbox) as cloud:
        yield cloud


@pytest.fixture
def cloud(session_cloud, sandbox):
    yield session_cloud
    session_cloud.accounts.token_seconds = 3600
    for log in sandbox.directory.glob("*.log"):
        text = log.read_text()
        assert TOKEN_PREFIX not in text and "PRIVATE KEY" not in text, f"{log} holds a secret"


@pytest.fixture
def account(cloud):
    """Makes an account that no other test has."""
    return lambda granted=(): cloud.account(f"a{secrets.token_hex(4)}", granted)


@pytest.fixture
def rig(sandbox, manage):
    """With nothing started."""
    with Subscribers() as subscribers:
        yield Rig(sandbox, manage, subscribers)


@pytest.fixture
def run(manage):
    """Runs a command to its end, and gives its exit code and its output."""

    def run(env, *args):
        command = manage(*map(str, args), env=env)
        return command.wait(120), command.log

    return run
