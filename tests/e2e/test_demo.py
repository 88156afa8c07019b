import json
import re
import signal
import urllib.request
from pathlib import Path

import psutil

from controlplane.sandbox.process import Command


def test_demo_signs_in_moves_events_stages_faults_and_leaves_nothing(tmp_path, eventually):
    with Command(["demo"], tmp_path / "log") as demo:
        link = demo.wait_until(
            lambda: re.search(r"Sign in: ((http://[^/]+)\S+)\n", demo.log), "it printed a link"
        )
        browser = urllib.request.build_opener(urllib.request.HTTPCookieProcessor())
        assert "sign-in" not in browser.open(link[1]).url

        def resource(kind, name):
            return json.dumps(json.load(browser.open(f"{link[2]}/api/v1/resources/{kind}/shop/{name}/")))

        eventually(lambda: "BrokerDoesNotExist" in resource("Trigger", "returns-audit"))
        eventually(lambda: "analytics-postgres" in resource("AlloyDBInstance", "analytics-primary"))

        def domain_is_ready():
            listed = json.load(browser.open(f"{link[2]}/api/v1/resources/?kind=DomainMapping"))["results"]
            return [each["health"] for each in listed] == ["Ready"]

        eventually(domain_is_ready)
        eventually(
            lambda: json.load(browser.open(f"{link[2]}/api/v1/admission/"))["certificates"][0]["expires"]
        )

        # Shipping gets only what billing replies, so this is the whole way round.
        metrics = re.search(r"Broker at (http://[^/]+)", demo.log)[1] + "/metrics"
        shipped = r'outcome="delivered",trigger="shipping"\} [1-9]'
        eventually(lambda: re.search(shipped, browser.open(metrics).read().decode()))

        env = Path(re.search(r"source (\S+)", demo.log)[1])
        assert env.exists()
        children = psutil.Process(demo.pid).children(recursive=True)
        demo.signal(signal.SIGINT)
        assert demo.wait() == 0
    assert [child for child in children if child.is_running()] == []
    assert not env.parent.exists()
