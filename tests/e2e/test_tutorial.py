"""The tutorial's own files, of today and of the first release, installed as a package and run on today's code."""

import json
import os
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
import yaml

from controlplane.sandbox.process import free_port
from controlplane.sandbox.sandbox import KubectlFailed
from tests.e2e.packages import install, run
from tests.releases import first_release

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def files_in(checkout):
    tutorial = (checkout / "docs" / "tutorial.md").read_text()
    blocks = re.findall(r"```(?:python|toml)\n(.*?)```", tutorial, re.DOTALL)
    return dict(zip(("greeter.py", "pyproject.toml", "test_greeter.py"), blocks, strict=True))


@pytest.fixture(scope="module", params=["today", "first-release"])
def package(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("greeter")
    for name, text in files_in(ROOT if request.param == "today" else first_release()).items():
        (folder / name).write_text(text)
    return install(folder)


def test_controller_is_under_forty_lines():
    assert len(files_in(ROOT)["greeter.py"].splitlines()) < 40


def test_tutorials_test_passes(package):
    env = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), str(package / "site")])}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "test_greeter.py"],
        cwd=package,
        env=env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "1 passed" in done.stdout, done.stdout


def test_extension_appears_in_help_rbac_the_webhook_the_api_and_the_dashboard(
    package, new_sandbox, manage, eventually
):
    assert "greeting-controller (gate Greetings)" in run(package, "runcontrollers", "--help")[1]
    manifests = run(package, "manifests", "--image=pilothouse", "--project=p", "--skip-crds=none")[1]
    documents = {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(manifests)}
    assert {"configmaps", "greetings/status"} <= {
        rule["resources"][0] for rule in documents["ClusterRole", "pilothouse-greeting-controller"]["rules"]
    }

    sandbox = new_sandbox(extra_crds=[documents["CustomResourceDefinition", "greetings.example.com"]])
    options = {"sandbox": sandbox, "env": {"PYTHONPATH": str(package / "site")}}
    address = f"127.0.0.1:{free_port()}"
    manage("runwebhook", f"--address={address}", f"--url=https://{address}", **options)
    web = manage("runweb", "--address=127.0.0.1:0", **options)

    def greeting(**spec):
        return json.dumps(
            {"apiVersion": "example.com/v1", "kind": "Greeting", "metadata": {"name": "ada"}, "spec": spec}
        )

    def refusal():
        try:
            sandbox.kubectl("create", "--dry-run=server", "-f", "-", stdin=greeting())
        except KubectlFailed as error:
            return "spec.who: is required; name someone to greet" in str(error)

    def fetch(path):
        request = urllib.request.Request(web.url + path, headers={"Authorization": f"Bearer {sandbox.token}"})
        with urllib.request.urlopen(request) as response:
            return response.read().decode()

    eventually(refusal)
    sandbox.kubectl("create", "-f", "-", stdin=greeting(who="Ada"))
    eventually(
        lambda: (
            [each["name"] for each in json.loads(fetch("/api/v1/resources/?kind=Greeting"))["results"]]
            == ["ada"]
        )
    )
    assert "Writes a ConfigMap for each Greeting." in fetch("/controllers/")
