"""Child processes that write to a log file and never outlive us."""

import json
import os
import random
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

from controlplane.sandbox.waiting import eventually
from reconcilers.kube.errors import ConfigurationError

T = TypeVar("T")

_CLAIMS: list[socket.socket] = []
_MAX_CLAIMS = 64

# Names a file with one float: the seconds that a command adds to the date. Leases and Kubernetes' times stay real.
CLOCK_FILE = "SANDBOX_CLOCK_FILE"
_FOLLOW_CLOCK = f"""
import mmap, os, time
with open(os.environ["{CLOCK_FILE}"], "r+b") as file:
    skipped, real = memoryview(mmap.mmap(file.fileno(), 8)).cast("d"), time.time_ns
time.time_ns = lambda: real() + int(skipped[0] * 1e9)
time.time = lambda: real() / 1e9 + skipped[0]
"""


class ProcessFailed(ConfigurationError):
    pass


def free_port() -> int:
    """A port below the ephemeral range, so that no outgoing connection takes it while its server restarts."""
    while True:
        port = random.SystemRandom().randrange(15000, 32000)
        with socket.socket() as probe, socket.socket(socket.AF_UNIX) as claim, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            # A name that no other process can take, so that a sandbox beside ours does not pick the port too.
            claim.bind(f"\0pilothouse-port-{port}")
            _CLAIMS.append(claim.dup())
            if len(_CLAIMS) > _MAX_CLAIMS:
                _CLAIMS.pop(0).close()
            return port


class Process:
    def __init__(self, name: str, argv: Sequence[str | Path], log: Path, env: Mapping[str, str] = {}) -> None:
        self.name = name
        self.log_path = log
        with log.open("wb") as output:
            self._child = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env={**os.environ, **env},
                process_group=0,
            )
        # However we end, SIGKILL included, the guard's stdin closes and it ends the child's process group.
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", "trap '' HUP; read _; kill -s KILL 0"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=self._child.pid,
        )
        self.pid = self._child.pid

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def returncode(self) -> int | None:
        return self._child.poll()

    @property
    def log(self) -> str:
        """All that it has written to stdout and stderr."""
        return self.log_path.read_text(errors="replace")

    def tail(self, lines: int = 20) -> str:
        return "\n".join(self.log.splitlines()[-lines:])

    def wait_until(self, check: Callable[[], T | None], what: str, timeout: float = 120) -> T:
        """Like `eventually`, but gives up as soon as the process has ended."""

        def check_while_alive() -> T | None:
            code = self.returncode
            result = check()
            if not result and code is not None:
                raise ProcessFailed(f"{self.name} exited with {code} before {what}:\n{self.tail()}")
            return result

        try:
            return eventually(check_while_alive, timeout)
        except AssertionError:
            raise ProcessFailed(f"{self.name}: {timeout:g} s passed before {what}:\n{self.tail()}") from None

    def signal(self, number: int) -> None:
        self._child.send_signal(number)

    def wait(self, timeout: float = 60) -> int:
        self._child.wait(timeout)
        return self.kill()

    def stop(self, grace: float = 30) -> int:
        """SIGTERM, then SIGKILL if that is not enough. Returns the exit code."""
        self.signal(signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(grace)
        return self.kill()

    def kill(self) -> int:
        self._child.kill()
        code = self._child.wait()
        if self._guard.returncode is None:
            self._guard.communicate()
        return code


class Command(Process):
    """One of our own commands, as `manage.py` runs it."""

    def __init__(self, args: Sequence[str], log: Path, env: Mapping[str, str] = {}) -> None:
        root = Path(__file__).parents[2]
        paths = filter(None, [str(root), env.get("PYTHONPATH") or os.environ.get("PYTHONPATH")])
        entry = "import sys; sys.argv[0] = 'manage.py'; from controlplane.cli import main; main()"
        entry = _FOLLOW_CLOCK * (CLOCK_FILE in env) + entry
        env = {**env, "PYTHONPATH": os.pathsep.join(paths), "PYTHONUNBUFFERED": "1"}
        super().__init__(args[0], [sys.executable, "-P", "-c", entry, *args], log, env)

    def records(self, event: str | None = None) -> list[dict[str, Any]]:
        """Its structured log lines, or those with the given `event`."""
        found = []
        for line in self.log.splitlines():
            if line.startswith("{"):
                with suppress(ValueError):
                    found.append(json.loads(line))
        return [record for record in found if event in (None, record.get("event"))]

    def wait_for(self, event: str, timeout: float = 120) -> dict[str, Any]:
        return self.wait_until(lambda: self.records(event), f"it logged {event!r}", timeout)[0]

    @cached_property
    def address(self) -> str:
        """HOST:PORT, once it listens."""
        return str(self.wait_for("listening")["address"])

    @property
    def url(self) -> str:
        return f"http://{self.address}"
