"""Runs the scenarios in `signed_in/`, each file in a network namespace of its own that has only loopback."""

import subprocess
import sys
from pathlib import Path

import pytest

from controlplane.sandbox.isolation import isolated
from tests.production.tools import glewlwyd

SCENARIOS = Path(__file__).with_name("signed_in")


@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", ["permissions", "tokens", "commands", "real_provider"])
def test_signed_in(name, tmp_path):
    if name == "real_provider":
        glewlwyd()  # which cannot be downloaded from inside
    options = ["-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'inside'}"]
    argv = isolated(sys.executable, "-m", "pytest", *options, str(SCENARIOS / f"{name}.py"))
    done = subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=880)
    print(done.stdout)
    assert done.returncode == 0, "the output below names the scenario that failed"
