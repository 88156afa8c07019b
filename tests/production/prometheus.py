"""A real Prometheus with our alert rules, which scrapes each pod as its `prometheus.io/` annotations say."""

import json
import urllib.parse
import urllib.request

from controlplane.install.installation import WEB
from controlplane.sandbox.process import Process, free_port
from tests.production.tools import tool


class Prometheus(Process):
    def __init__(self, sandbox, containers):
        folder, self.port = sandbox.directory, free_port()
        rules = sandbox.api.get("ConfigMap", "pilothouse-alerts", sandbox.namespace)["data"]["alerts.yaml"]
        (folder / "alerts.yaml").write_text(rules)
        config = {
            "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
            "rule_files": ["alerts.yaml"],
            "scrape_configs": [
                _job(each, containers)
                for each in sandbox.api.list("Deployment")
                if each["metadata"]["name"] != WEB
            ],
        }
        (folder / "prometheus.json").write_text(json.dumps(config))
        flags = [
            f"--config.file={folder / 'prometheus.json'}",
            f"--storage.tsdb.path={folder / 'series'}",
            f"--web.listen-address=127.0.0.1:{self.port}",
        ]
        super().__init__("prometheus", [tool("prometheus"), *flags], folder / "prometheus.log")
        self.wait_until(lambda: "Server is ready" in self.log, "it was ready")

    def get(self, path, **query):
        url = f"http://127.0.0.1:{self.port}/api/v1/{path}?{urllib.parse.urlencode(query)}"
        with urllib.request.urlopen(url, timeout=60) as answer:
            return json.load(answer)["data"]

    def query(self, expression):
        """The labels and the value of each series."""
        found = self.get("query", query=expression)["result"]
        return [(each["metric"], float(each["value"][1])) for each in found]


def _job(deployment, containers):
    pod = deployment["spec"]["template"]
    hints = {
        key.removeprefix("prometheus.io/"): value for key, value in pod["metadata"]["annotations"].items()
    }
    assert hints["scrape"] == "true"
    (port,) = [
        containers[spec["name"]].ports[each["name"]]
        for spec in pod["spec"]["containers"]
        for each in spec["ports"]
        if str(each["containerPort"]) == hints["port"]
    ]
    return {
        "job_name": deployment["metadata"]["name"],
        "scheme": hints["scheme"],
        "tls_config": {"insecure_skip_verify": True},
        "static_configs": [{"targets": [f"127.0.0.1:{port}"]}],
    }
