"""The plug-in in examples/plugin, installed as a package of its own and run beside the AlloyDB controllers."""

import ast
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml

from controlplane.sandbox.sandbox import KubectlFailed
from reconcilers import api
from tests.e2e.packages import install, run

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin"


@pytest.fixture
def catalog():
    entries = {}

    class Handler(BaseHTTPRequestHandler):
        def do_PUT(self):
            entries[self.path] = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.answer(204)

        def do_DELETE(self):
            self.answer(204 if entries.pop(self.path, None) else 404)

        def answer(self, status):
            self.send_response(status)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", entries
        server.shutdown()


def test_example_is_short_and_uses_only_public_names():
    source = (EXAMPLE / "team_databases.py").read_text()
    nodes = list(ast.walk(ast.parse(source)))
    ours = [
        each for each in nodes if isinstance(each, ast.ImportFrom) and each.module.startswith("reconcilers")
    ]
    assert [ast.unparse(each) for each in ours] == ["from reconcilers import api"]
    used = [each for each in nodes if isinstance(each, ast.Attribute) and isinstance(each.value, ast.Name)]
    assert {each.attr for each in used if each.value.id == "api"} <= set(api.__all__)
    assert {each.attr for each in used if each.value.id == "ctx"} <= set(dir(api.Context))
    assert len(source.splitlines()) < 90 and not list(EXAMPLE.glob("*.yaml"))


def test_team_database_is_made_resized_and_cleaned_up(tmp_path, new_sandbox, manage, catalog, eventually):
    package = install(Path(shutil.copytree(EXAMPLE, tmp_path / "plugin")))
    manifests = yaml.safe_load_all(
        run(package, "manifests", "--image=p", "--project=p", "--skip-crds=none")[1]
    )
    crds = [each for each in manifests if each["metadata"]["name"] == "teamdatabases.example.com"]
    sandbox = new_sandbox(extra_crds=crds, controller_manager=True)
    url, entries = catalog
    manage(
        "runcontrollers",
        "--address=127.0.0.1:0",
        sandbox=sandbox,
        env={"PYTHONPATH": str(package / "site"), "CATALOG_URL": url},
    )

    def instances():
        return [each["machine_config"]["cpu_count"] for name, each in cloud.items() if "/instances/" in name]

    def patch(**spec):
        sandbox.kubectl("patch", "teamdatabase/orders", "--type=merge", "-p", json.dumps({"spec": spec}))

    cloud = sandbox.alloydb.resources
    sandbox.api.create(
        {"apiVersion": "example.com/v1", "kind": "TeamDatabase", "metadata": {"name": "orders"}}
    )
    ready = sandbox.api.wait("TeamDatabase", "orders", "default")
    assert ready["spec"] == {"region": "europe-west1", "size": "small"}
    assert (instances(), entries) == ([2], {"/default/orders": {"size": "small"}})
    heading, row = (line.split() for line in sandbox.kubectl("get", "teamdatabases").splitlines())
    assert heading == ["NAME", "SIZE", "READY", "REASON", "AGE"] and row[:3] == ["orders", "small", "True"]
    password = sandbox.api.get("Secret", "orders", "default")["data"]

    patch(size="large")
    sandbox.api.wait("TeamDatabase", "orders", "default")
    assert (instances(), entries) == ([8], {"/default/orders": {"size": "large"}})
    assert sandbox.api.get("Secret", "orders", "default")["data"] == password
    with pytest.raises(KubectlFailed, match=r"spec\.region: Forbidden: is immutable"):
        patch(region="us-east1")

    sandbox.api.delete("TeamDatabase", "orders", "default")
    eventually(lambda: [name.split("/")[4] for name in list(cloud)] == ["backups"])
    eventually(lambda: not entries and sandbox.api.get("Secret", "orders", "default") is None)
