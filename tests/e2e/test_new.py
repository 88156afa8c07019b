"""`pilothouse new`, from the wheel in an environment of its own."""

import subprocess
import sys

import pytest
import yaml

from controlplane.sandbox.process import Process, free_port
from tests.dashboard.world import Visitor
from tests.e2e.pods import ROOT, install_wheel


@pytest.mark.slow
def test_the_new_packages_test_passes_and_its_kind_shows_in_the_dashboard(tmp_path, new_sandbox, eventually):
    programs = install_wheel(tmp_path)

    def run(*args, cwd=tmp_path / "access-policy"):
        done = subprocess.run(args, cwd=cwd, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run(programs / "pilothouse", "new", "access-policy", "--group=acme.example", cwd=tmp_path)
    run(programs / "python", "-m", "pip", "install", "--no-build-isolation", "--no-index", ".")
    assert "1 passed" in run(programs / "python", "-m", "pytest", "-p", "no:django")

    printed = yaml.safe_load_all(run(programs / "pilothouse", "manifests", "--crds", "--skip-crds=none"))
    sandbox = new_sandbox(extra_crds=[each for each in printed if each["spec"]["group"] == "acme.example"])
    sandbox.api.apply(
        {
            "apiVersion": "acme.example/v1",
            "kind": "AccessPolicy",
            "metadata": {"name": "one", "namespace": "default"},
        }
    )
    address = f"127.0.0.1:{free_port()}"
    with Process(
        "web", [programs / "pilothouse", "runweb", f"--address={address}"], tmp_path / "log", sandbox.env
    ) as web:
        web.wait_until(lambda: "Dashboard:" in web.log, "it served")
        rows = Visitor(f"http://{address}", sandbox.token).rows("resources/", kind="accesspolicies")
    assert [each["name"] for each in rows] == ["one"]


@pytest.mark.parametrize(
    ("name", "words"), [("Shop", "is no name"), ("broker", "installed already"), ("taken", "File exists")]
)
def test_a_name_that_cannot_work_is_one_line_and_overwrites_nothing(tmp_path, name, words):
    (tmp_path / "taken").mkdir()
    done = subprocess.run(
        [sys.executable, ROOT / "manage.py", "new", name], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode and words in done.stderr.splitlines()[-1]
    assert [each.name for each in tmp_path.rglob("*")] == ["taken"]
