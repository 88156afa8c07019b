"""One install whose containers run from the image, and each feature's main journey through it.

The tests share the install and run in order: the tokens are replaced first, and Prometheus is asked last.
"""

import base64
import json
import math
import re
import subprocess
import urllib.request
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from controlplane.sandbox.oauth import OAuthServer
from controlplane.sandbox.sandbox import KubectlFailed
from controlplane.sandbox.waiting import eventually
from tests.controlplane.webhook.objects import control_plane
from tests.dashboard.browsing import Visits, launch, live, row
from tests.dashboard.provider import CLIENT_ID, CLIENT_SECRET, Provider
from tests.dataplane.rig import Subscribers, event_headers
from tests.e2e.pods import ROOT, publish_tokens, start_containers
from tests.e2e.test_install import CLASS, eventing
from tests.production.gateway import Site, configure, document, gateway_crds, traefik
from tests.production.image import ImageContainer, run
from tests.production.installing import install, manifests
from tests.production.prometheus import Prometheus
from tests.production.test_alerts import CASES
from tests.reconcilers.eventing.sources import BROKER, ping_source, pubsub_source

# The first test waits for the build.
pytestmark = [pytest.mark.timeout(1200), pytest.mark.filterwarnings("ignore::DeprecationWarning")]

SELECTION = ("--controllers=*,alloydb-connection-controller", "--feature-gates=OAuthServerHealth=true")
TOKEN_ID = "authentication.kubernetes.io/credential-id"


@pytest.fixture(scope="module")
def world(image, module_new_sandbox, tmp_path_factory):
    with ExitStack() as stack:
        provider = stack.enter_context(Provider(tmp_path_factory.mktemp("provider")))
        trust = [
            f"--oidc-issuer-url={provider.url}",
            f"--oidc-client-id={CLIENT_ID}",
            f"--oidc-ca-file={provider.ca_file}",
            "--oidc-username-prefix=sso:",
        ]
        sandbox = module_new_sandbox(
            crds=False, extra_crds=gateway_crds(), controller_manager=True, audit=True, api_server_flags=trust
        )
        stack.enter_context(publish_tokens(sandbox))
        settings = {
            "BACKLOG_SECONDS": 2,
            "OIDC_ISSUER_URL": provider.url,
            "OIDC_CLIENT_ID": CLIENT_ID,
            "OIDC_CLIENT_SECRET_FILE": "/etc/pilothouse-oidc/secret",
            "OIDC_CA_FILE": "/etc/pilothouse-oidc/ca.crt",
        }
        flags = [f"--set=PILOTHOUSE_{name}={value}" for name, value in settings.items()]
        install(sandbox, "localhost/pilothouse", *SELECTION, *flags)
        files = {"secret": CLIENT_SECRET, "ca.crt": provider.ca_file.read_text()}
        sandbox.api.apply(document("v1", "Secret", "pilothouse-oidc", sandbox.namespace, stringData=files))
        containers = start_containers(sandbox, image, stack, ImageContainer)
        sandbox.create_namespace("shop")
        yield SimpleNamespace(
            sandbox=sandbox,
            api=sandbox.api,
            stack=stack,
            containers=containers,
            subscribers=stack.enter_context(Subscribers()),
            prometheus=stack.enter_context(Prometheus(sandbox, containers)),
        )


def pilothouse(world, *args):
    """A command of a user's, run from the image. Nothing of this checkout is there but `examples`."""
    mounts = ["--perms", "1777", "--tmpfs", "/tmp", "--ro-bind", ROOT / "examples", "/tmp/examples"]
    kubeconfig = world.sandbox.kubeconfig_for()
    kubeconfig.chmod(0o644)
    mounts += ["--ro-bind", kubeconfig, "/tmp/kubeconfig"]
    env = world.sandbox.env | {"KUBECONFIG": "/tmp/kubeconfig"}
    return run(*world.containers["manager"].programs.argv(["pilothouse", *args], env, mounts), timeout=180)


def subscribe(world, name, **spec):
    subscriber = {"uri": world.subscribers.url(name)}
    world.api.apply(eventing("Trigger", name, {"broker": "orders", "subscriber": subscriber, **spec}))
    world.api.wait("Trigger", name, "shop")


def send(world, id, type):
    address = world.api.get("Broker", "orders", "shop")["status"]["address"]["url"]
    request = urllib.request.Request(address, b"paid", event_headers(id, type))
    assert urllib.request.urlopen(request, timeout=30).status == 202


def token_ids(world, account, since=""):
    """The tokens with which the account began requests."""
    return {
        each["user"]["extra"][TOKEN_ID][0]
        for each in world.sandbox.audit_events()
        if each["user"].get("username", "").endswith(f":pilothouse-system:{account}")
        and each["requestReceivedTimestamp"] > since
    }


def test_image_runs_its_entry_point_and_holds_no_tool_for_tests_or_builds(image):
    assert "runcontrollers" in run(*image.argv([*image.config["Entrypoint"], *image.config["Cmd"]]))
    listed = run(*image.argv(["pip", "list", "--format=json"]))
    pinned = re.findall(r"^[\w-]+", (ROOT / "requirements.txt").read_text(), re.MULTILINE)
    assert {each["name"].lower().replace("_", "-") for each in json.loads(listed)} == {*pinned, "pilothouse"}


def test_every_module_imports_and_none_has_to_be_compiled(image):
    script = """if True:
        import importlib, os, pkgutil, sys, django
        django.setup()
        for name in ("controlplane", "dashboard", "dataplane", "reconcilers"):
            for each in pkgutil.walk_packages(importlib.import_module(name).__path__, f"{name}."):
                if ".sandbox" not in each.name:
                    importlib.import_module(each.name)
        import kubernetes.aio.client.rest
        specs = [each.__spec__ for each in list(sys.modules.values()) if getattr(each, "__spec__", None)]
        ours = [each.cached for each in specs if (each.cached or "").startswith("/opt/")]
        print(len(ours) > 1000, [each for each in ours if not os.path.exists(each)])"""
    env = {"DJANGO_SETTINGS_MODULE": "controlplane.settings"}
    assert run(*image.argv(["python", "-c", script], env)) == "True []\n"


def test_a_plug_in_is_added_as_the_docs_say(builder, image, tmp_path):
    documented = re.search(r"```dockerfile\nFROM \S+\n(.*?)```", (ROOT / "docs/install.md").read_text(), re.S)
    (tmp_path / "Dockerfile").write_text(f"FROM localhost/pilothouse\n{documented[1]}")
    run("cp", "-r", ROOT / "examples" / "plugin", tmp_path / "greeter")
    extended = builder.build("localhost/extended", tmp_path)
    assert "teamdatabases" in run(*extended.argv(["pilothouse", "manifests", "--crds", "--skip-crds=none"]))


def test_each_container_is_process_1_of_user_65532_and_can_write_only_to_tmp(world):
    assert world.containers.keys() == {"manager", "web", "webhook", "broker"}
    for each in world.containers.values():
        lines = Path(f"/proc/{each.first_process.pid}/status").read_text().splitlines()
        status = {name: values for name, *values in map(str.split, lines)}
        assert status["Uid:"] == status["Gid:"] == ["65532"] * 4
        assert status["NSpid:"][-1] == "1" and int(status["CapEff:"][0], 16) == 0
    probe = each.argv(["sh", "-c", "touch /tmp/file && touch /var/tmp/file"])
    assert "/var/tmp/file': Read-only" in subprocess.run(probe, capture_output=True, text=True).stderr


def test_each_process_takes_up_a_rotated_token(world):
    """The journeys below therefore run on tokens that came after the start."""
    world.tokens = {}
    for name in ("manager", "webhook", "broker"):
        container = world.containers[name]
        container.fill_volumes()
        claims = json.loads(base64.urlsafe_b64decode(container.files["token"].split(".")[1] + "=="))
        world.tokens[f"pilothouse-{name}"] = f"JTI={claims['jti']}"
    for account, new in world.tokens.items():
        eventually(lambda account=account, new=new: new in token_ids(world, account), 180, account)
    world.rotated_at = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%f}Z"


def test_events_are_filtered_retried_given_up_and_replayed(world):
    world.api.apply(eventing("Broker", "orders", {}, annotations={CLASS: "googlecloud"}))
    got, answers = world.subscribers.received, world.subscribers.answers
    answers["billing"] = 503
    subscribe(world, "audit", filters=[{"cesql": "type LIKE 'order.%'"}])
    subscribe(
        world,
        "billing",
        filter={"attributes": {"type": "order.paid"}},
        delivery={"retry": 1, "backoffDelay": "PT0.1S"},
    )
    send(world, "1", "other")
    send(world, "2", "order.paid")
    assert eventually(lambda: [(each.id, each.body) for each in got["audit"]])[0] == ("2", b"paid")

    letters = ("trigger/billing", "-n", "shop")
    eventually(lambda: len(got["billing"]) >= 2)
    eventually(lambda: "order.paid" in pilothouse(world, "events", "list", *letters), 120)
    answers["billing"], before = 202, len(got["billing"])
    pilothouse(world, "events", "replay", *letters)
    assert eventually(lambda: got["billing"][before:])[0].id == "2"


def test_a_schedule_and_a_topic_feed_the_broker(world):
    sink = {"ref": BROKER | {"name": "orders"}}
    subscribe(world, "everything")
    world.sandbox.pubsub.create_topic("invoices", labels={"pilothouse-namespace": "shop"})
    world.api.apply(ping_source("shop", "tick", schedule="* * * * * *", timezone="Europe/Berlin", sink=sink))
    world.api.apply(pubsub_source("shop", "invoices", "invoices", sink=sink))
    world.api.wait("CloudPubSubSource", "invoices", "shop")
    world.sandbox.pubsub.publish("invoices", b"due")
    types = {"dev.knative.sources.ping", "google.cloud.pubsub.topic.v1.messagePublished"}
    eventually(
        lambda: types <= {each.headers["ce-type"] for each in world.subscribers.received["everything"]}
    )


def test_webhook_refuses_a_bad_object(world):
    spec = {
        "broker": "orders",
        "subscriber": {"uri": "http://127.0.0.1/"},
        "delivery": {"backoffDelay": "5s"},
    }
    with pytest.raises(KubectlFailed, match="write PT5S"):
        world.sandbox.kubectl("apply", "-f-", stdin=json.dumps(eventing("Trigger", "bad", spec)))


def test_a_database_is_planned_made_resized_exported_and_deleted(world):
    api, cloud = world.api, world.sandbox.alloydb
    assert "Plan: 5 create." in pilothouse(world, "plan", "-f", "/tmp/examples/alloydb")
    world.sandbox.kubectl("apply", "-n", "shop", "-f", ROOT / "examples" / "alloydb")
    wish = {"metadata": {"annotations": {"pilothouse.dev/connection-secret": "connection"}}}
    api.patch("AlloyDBUser", "orders-app", "shop", wish)
    for each in (("AlloyDBInstance", "orders-reports"), ("AlloyDBBackup", "orders-first")):
        api.wait(*each, "shop", timeout=120)
    uri = eventually(lambda: api.get("v1/Secret", "connection", "shop"))["data"]["uri"]
    assert base64.b64decode(uri).startswith(b"postgresql://orders-app:replace-this-too@")

    api.patch("AlloyDBInstance", "orders-primary", "shop", {"spec": {"machineConfig": {"cpuCount": 8}}})
    api.wait("AlloyDBInstance", "orders-primary", "shop")
    cluster = api.get("AlloyDBCluster", "orders", "shop")["status"]["externalRef"]
    assert "cpuCount: 8" in pilothouse(world, "export", cluster)

    assert f"{cluster}/instances/orders-reports" in cloud.resources
    api.delete("AlloyDBInstance", "orders-reports", "shop")
    eventually(lambda: not api.get("AlloyDBInstance", "orders-reports", "shop"))
    assert f"{cluster}/instances/orders-reports" not in cloud.resources


def test_https_reaches_a_backend_through_traefik_and_a_domain_mapping(world):
    world.stack.enter_context(traefik(world.sandbox))
    configure(world.sandbox)
    site = Site(world.sandbox)
    site.map()
    world.api.wait(*site.where)
    site.answers("https")
    configure(world.sandbox, autocreateClusterDomainClaims=False)


def test_the_oauth_servers_health_is_reported(world):
    server = world.stack.enter_context(OAuthServer(world.sandbox, world.sandbox.create_namespace("oauth")))
    world.api.apply(control_plane(oauthServer=server.section), manager="oauth")
    world.api.wait("ControlPlane", "cluster", type="WellKnownAvailable")
    server.suffer("expired")
    world.api.wait("ControlPlane", "cluster", type="RouterCertsDegraded")
    server.suffer("")
    world.api.wait("ControlPlane", "cluster", type="RouterCertsDegraded", status="False")
    world.api.wait("ControlPlane", "cluster", type="Available")


def test_a_user_signs_on_and_watches_the_dashboard_live(world):
    world.sandbox.kubectl(
        "create", "rolebinding", "ann", "--clusterrole=view", "--user=sso:ann", "-n", "shop"
    )
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        visit = Visits(launch(playwright), world.containers["web"].url("http"), world.sandbox.token)
        page = visit("/resources/?kind=Trigger", token="", ignore_https_errors=True)
        page.get_by_role("link", name="Use single sign-on").click()
        page.get_by_placeholder("sub").fill("ann")
        page.get_by_role("button", name="Authorize").click()
        expect(live(page).locator(".user")).to_have_text("sso:ann")
        world.api.apply(
            eventing("Trigger", "lost", {"broker": "none", "subscriber": {"uri": "http://127.0.0.1:1/"}})
        )
        expect(row(page, "lost")).to_contain_text("BrokerDoesNotExist")
        expect(visit("/api/").locator(".opblock").first).to_be_visible()
        assert visit.close() == []


def test_why_names_the_cause_and_doctor_finds_nothing_wrong(world):
    assert "BrokerDoesNotExist" in pilothouse(world, "why", "trigger/lost", "-n", "shop")
    world.api.delete("Trigger", "lost", "shop")
    findings = json.loads(pilothouse(world, "doctor", "-o", "json", *SELECTION))["findings"]
    assert findings and [each for each in findings if each["result"] in ("failed", "warning")] == []
    for name in ("manager", "broker"):
        assert f"google-{name}" in world.containers[name].exec(
            "pilothouse", "doctor", f"--checks=google-{name}"
        )


def test_no_process_went_back_to_its_old_token_or_was_refused(world):
    for account, new in world.tokens.items():
        assert token_ids(world, account, world.rotated_at) == {new}
    refused = {
        (each["user"].get("username"), each["verb"], each["requestURI"])
        for each in world.sandbox.audit_events()
        if ":pilothouse-system:" in each["user"].get("username", "")
        and each.get("responseStatus", {}).get("code") == 403
    }
    assert refused == set()


def test_every_query_of_the_grafana_board_returns_data(world):
    panels = [each for each in json.loads(manifests("--grafana"))["panels"] if each["type"] != "row"]
    assert len(panels) >= 20
    for panel in panels:
        (target,) = panel["targets"]

        query = target["expr"].replace("$__rate_interval", "10m")

        def drawn(expression=query):
            return [labels for labels, value in world.prometheus.query(expression) if not math.isnan(value)]

        labels = eventually(drawn, message=panel["title"])[0]
        assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) - {"exported_namespace"} <= labels.keys()


def test_the_series_in_the_alerts_cases_are_shaped_as_the_real_ones(world):
    for series in (each for case in CASES.values() for each in (*case["fires"], *case["quiet"])):
        name, labels = series.partition("{")[0], set(re.findall(r'(\w+)="', series)) - {"exported_namespace"}
        assert any(labels <= real.keys() for real, _ in world.prometheus.query(name)), series


def test_prometheus_scrapes_each_pod_and_notices_when_they_stop_cleanly(world):
    def critical():
        return {labels["alertname"] for labels, _ in world.prometheus.query('ALERTS{severity="critical"}')}

    eventually(lambda: [value for _, value in world.prometheus.query("up")] == [1, 1, 1] and not critical())
    rules = [rule for group in world.prometheus.get("rules")["groups"] for rule in group["rules"]]
    assert {rule["name"]: rule["health"] for rule in rules} == dict.fromkeys(CASES, "ok")
    for each in world.containers.values():
        assert each.stop() == 0, each.tail()
        assert "Read-only file system" not in each.log and "Traceback" not in each.log, each.log
    eventually(
        lambda: critical() == {"PilothouseNoLeader", "PilothouseWebhookDown", "PilothouseDataPlaneDown"}
    )
