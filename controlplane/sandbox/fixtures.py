"""A pytest plugin: sandboxes, namespaces, and our commands as child processes."""

import os
import secrets
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import pytest

from controlplane.sandbox import waiting
from controlplane.sandbox.process import Command
from controlplane.sandbox.sandbox import Sandbox

_COMMANDS = pytest.StashKey[list[Command]]()
_SEED = int(os.environ.get("SANDBOX_SEED", "3"))


class Runner:
    """Starts commands, and ends them with the fixture. Their logs are shown when a test fails."""

    def __init__(self, request: pytest.FixtureRequest) -> None:
        self._request = request
        self._shown = request.config.stash.setdefault(_COMMANDS, [])
        self._started: list[Command] = []

    def __call__(self, *args: str, env: Mapping[str, str] = {}, sandbox: Sandbox | None = None) -> Command:
        target: Sandbox = sandbox or self._request.getfixturevalue("sandbox")
        command = target.run(*args, env=env)
        self._started.append(command)
        self._shown.append(command)
        return command

    def close(self) -> None:
        # SIGTERM first, so that a leader gives up its Lease for the next test.
        for command in reversed(self._started):
            command.stop(grace=10)
            self._shown.remove(command)


@pytest.fixture(scope="session")
def sandbox(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Sandbox]:
    """Shared by all tests: keep to your own namespace, and do not stop it."""
    with Sandbox(tmp_path_factory.mktemp("sandbox"), seed=_SEED) as shared:
        yield shared


def _new_sandbox(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Callable[..., Sandbox]]:
    """Call it with the options of `Sandbox` to get a running one of your own."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(
            Sandbox(tmp_path_factory.mktemp("sandbox"), **{"seed": _SEED, **options})
        )


def _manage(request: pytest.FixtureRequest) -> Iterator[Runner]:
    """`manage("runweb", "--address=127.0.0.1:0").url`"""
    runner = Runner(request)
    yield runner
    runner.close()


new_sandbox = pytest.fixture(_new_sandbox, name="new_sandbox")
module_new_sandbox = pytest.fixture(_new_sandbox, name="module_new_sandbox", scope="module")
manage = pytest.fixture(_manage, name="manage")
module_manage = pytest.fixture(_manage, name="module_manage", scope="module")


@pytest.fixture
def namespace(sandbox: Sandbox) -> str:
    return sandbox.create_namespace(f"test-{secrets.token_hex(4)}")


@pytest.fixture(scope="session")
def eventually() -> Callable[..., Any]:
    return waiting.eventually


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed:
        for command in item.config.stash.get(_COMMANDS, []):
            report.sections.append((f"Log of {command.name} ({command.log_path})", command.tail(40)))
    return report
