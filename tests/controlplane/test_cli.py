"""The command line itself: which commands there are, completion, and kubectl's plug-in."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from controlplane.sandbox.binaries import program

ROOT = Path(__file__).parents[2]


def run(*words):
    return subprocess.run([sys.executable, ROOT / "manage.py", *words], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("word", "hint"), [("migrate", "did you mean"), ("wyh", "'why'"), ("-n", "flags go after")]
)
def test_what_is_not_our_command_is_one_line(word, hint):
    done = run(word)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1) and hint in done.stderr


def test_bash_completes_commands_and_their_flags():
    script = (
        run("completion", "bash").stdout
        + """
        complete_line() {
          COMP_WORDS=(pilothouse "$@"); COMP_CWORD=$#
          $(complete -p pilothouse | sed 's/.*-F \\([^ ]*\\).*/\\1/')
          echo "${COMPREPLY[@]}"
        }
        complete_line runweb; complete_line why --ex
    """
    )
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["runweb", "runwebhook", "--exit-code"]


@pytest.mark.sandbox
def test_kubectl_runs_us_as_a_plug_in(tmp_path):
    module, function = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"][
        "kubectl-pilothouse"
    ].split(":")
    script = tmp_path / "kubectl-pilothouse"
    script.write_text(f"#!{sys.executable}\nfrom {module} import {function}\n{function}()\n")
    script.chmod(0o755)
    env = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}", "PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [program("kubectl"), "pilothouse", "why", "--help"], capture_output=True, text=True, env=env
    )
    assert done.stdout.startswith("usage: kubectl pilothouse why")
