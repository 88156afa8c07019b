"""The life of one install, from the wheel. The tests share a cluster, and the last one uninstalls."""

import base64
import json
import re
import tomllib
import urllib.request
from contextlib import ExitStack

import pytest
import yaml

from controlplane.sandbox.sandbox import KubectlFailed
from tests.dataplane.rig import Subscribers, event_headers
from tests.e2e.pods import ROOT, Install, install_wheel, publish_tokens, start_containers
from tests.reconcilers.eventing.sources import ping_source

pytestmark = pytest.mark.slow

CLASS = "eventing.knative.dev/broker.class"
DATABASES = [("AlloyDBCluster", "orders"), ("AlloyDBInstance", "orders-primary")]


def eventing(kind, name, spec, **metadata):
    metadata = {"name": name, "namespace": "shop", **metadata}
    return {"apiVersion": "eventing.knative.dev/v1", "kind": kind, "metadata": metadata, "spec": spec}


@pytest.fixture(scope="module")
def install(module_new_sandbox, tmp_path_factory):
    sandbox = module_new_sandbox(crds=False, controller_manager=True, audit=True)
    with ExitStack() as stack:
        stack.enter_context(publish_tokens(sandbox))
        install = Install(sandbox, install_wheel(tmp_path_factory.mktemp("wheel")))
        install.before = install.doctor()
        install.apply()
        install.subscribers = stack.enter_context(Subscribers())
        install.containers = start_containers(sandbox, install.programs, stack)

        sandbox.create_namespace("shop")
        sandbox.kubectl("apply", "-n", "shop", "-f", ROOT / "examples" / "alloydb")
        install.api.apply(eventing("Broker", "orders", {}, annotations={CLASS: "googlecloud"}))
        subscriber = {"uri": install.subscribers.url("audit")}
        install.api.apply(eventing("Trigger", "audit", {"broker": "orders", "subscriber": subscriber}))
        for kind, name in [("Broker", "orders"), ("Trigger", "audit"), *DATABASES]:
            install.api.wait(kind, name, "shop", timeout=120)
        yield install


def test_wheel_holds_every_file_that_is_not_code(install):
    (packages,) = install.programs.parent.glob("lib/*/site-packages")
    places = {"templates": "dashboard/templates", "examples": "controlplane/sandbox/examples"}
    for folder in ("controlplane", "dashboard", "dataplane", "reconcilers", *places):
        for path in (ROOT / folder).rglob("*"):
            if path.is_file() and path.suffix not in (".py", ".pyc"):
                assert (packages / places.get(folder, folder) / path.relative_to(ROOT / folder)).is_file()


def test_version_is_ours_and_not_djangos(install):
    ours = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    for args in (["--version"], ["why", "--version"]):
        assert install.pilothouse(*args).stdout == f"pilothouse {ours}\n"


def test_pods_are_admitted_where_restricted_is_enforced(install):
    namespace = install.sandbox.namespace

    def create(spec):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec}
        install.api.request("POST", f"/api/v1/namespaces/{namespace}/pods?dryRun=All", pod)

    for deployment in install.api.list("Deployment", namespace):
        spec = deployment["spec"]["template"]["spec"]
        create(spec)
    with pytest.raises(Exception, match='violates PodSecurity "restricted'):
        create({**spec, "securityContext": {}})


def test_event_reaches_its_subscriber(install, eventually):
    address = install.api.get("Broker", "orders", "shop")["status"]["address"]["url"]
    request = urllib.request.Request(address, b"paid", event_headers("42"))
    assert urllib.request.urlopen(request, timeout=30).status == 202
    (got,) = eventually(lambda: install.subscribers.received["audit"][:1])
    assert (got.id, got.body) == ("42", b"paid")


def test_webhook_refuses_a_bad_object(install):
    spec = {
        "broker": "orders",
        "subscriber": {"uri": "http://127.0.0.1/"},
        "delivery": {"backoffDelay": "5s"},
    }
    with pytest.raises(KubectlFailed, match=r"is not an ISO 8601 duration; write PT5S"):
        install.sandbox.kubectl("apply", "-f-", stdin=json.dumps(eventing("Trigger", "bad", spec)))


def test_dashboard_serves_pages_their_files_and_the_api(install, eventually):
    web, token = install.containers["web"], install.sandbox.token
    files = re.findall(r'(?:href|src)="(/static/[^"]+)"', web.get("http", "/sign-in/"))
    assert files and all(web.get("http", each) for each in files)
    eventually(lambda: "audit" in web.get("http", "/api/v1/resources/", token))
    replicas = json.loads(web.get("http", "/api/v1/replicas/", token))["results"]
    assert {each["role"] for each in replicas} == {"manager", "webhook", "broker"}


def test_sidecar_holds_its_own_token_which_expires_and_writes_nothing(install):
    web = install.containers["web"]
    token = (web.folder_of(web.spec["volumeMounts"][0]) / "token").read_text()
    claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
    assert claims["exp"] - claims["iat"] == 3600
    review = {"spec": {"token": token}}
    answer = install.api.request("POST", "/apis/authentication.k8s.io/v1/tokenreviews", review)
    user = answer["status"]["user"]["username"]
    assert user == "system:serviceaccount:pilothouse-system:pilothouse-web"
    for verb, resource in (("get", "secrets"), ("patch", "triggers"), ("create", "serviceaccounts")):
        question = ["auth", "can-i", verb, resource, f"--as={user}", "-n", install.sandbox.namespace]
        assert install.sandbox.kubectl(*question, check=False).startswith("no")


def test_no_process_is_refused_anything(install):
    ours = [
        each
        for each in install.sandbox.audit_events()
        if ":pilothouse-system:" in each["user"].get("username", "")
    ]
    accounts = {each["user"]["username"].rpartition(":")[2] for each in ours}
    assert {"pilothouse-web", "pilothouse-webhook", "pilothouse-broker", "trigger-controller"} <= accounts
    refused = [each for each in ours if each.get("responseStatus", {}).get("code") == 403]
    assert {(each["user"]["username"], each["verb"], each["requestURI"]) for each in refused} == set()


def test_alerts_use_only_metrics_that_are_served(install, eventually):
    urllib.request.urlopen(
        urllib.request.Request(
            f"http://{install.sandbox.broker_address}/shop/orders", b"", event_headers("43")
        )
    )
    stored = install.api.get("ConfigMap", "pilothouse-alerts", install.sandbox.namespace)["data"][
        "alerts.yaml"
    ]
    expressions = " ".join(
        rule["expr"] for group in yaml.safe_load(stored)["groups"] for rule in group["rules"]
    )
    unquoted = re.sub(r'"[^"]*"', "", expressions)
    used = set(re.findall(r"\b[a-z]+(?:_[a-z]+)+\b(?!\()", unquoted)) - {"exported_namespace"}
    assert len(used) > 8
    # A source's series exist only while there is a source.
    install.api.apply(
        ping_source("shop", "yearly", schedule="@yearly", sink={"uri": install.subscribers.url("tick")})
    )

    def served():
        ports = {"manager": "metrics", "broker": "metrics", "webhook": "https"}
        text = "".join(install.containers[name].get(port, "/metrics") for name, port in ports.items())
        assert used <= set(re.findall(r"^\w+", text, re.MULTILINE))
        return True

    eventually(served)
    install.api.delete("PingSource", "yearly", "shop")


def test_doctor_finds_nothing_wrong_before_or_after(install):
    assert install.before == install.doctor() == {}


def test_doctor_names_what_was_broken_and_applying_again_mends_it(install):
    install.api.delete("ClusterRoleBinding", "pilothouse-broker")
    found = install.doctor("--checks=rbac,crds")
    assert list(found) == ["rbac"]
    assert found["rbac"]["message"].startswith("pilothouse-broker may not ")
    assert "list pods" in found["rbac"]["message"]
    install.apply()
    assert install.doctor("--checks=rbac") == {}


def test_uninstall_leaves_nothing_stuck_and_deletes_no_database(install, eventually):
    api, sandbox = install.api, install.sandbox
    finalizers = ["brokers.eventing.knative.dev"]
    api.apply(eventing("Broker", "theirs", {}, annotations={CLASS: "Kafka"}, finalizers=finalizers))
    topics = set(sandbox.pubsub.topics)

    assert "would release 1 triggers" in install.pilothouse("uninstall").stdout
    assert (
        "give --namespace=pilothouse-system"
        in install.pilothouse("uninstall", "--yes", "--namespace=x").stderr
    )
    assert len(api.list("Deployment", sandbox.namespace)) == 3

    install.containers["webhook"].stop()
    found = install.doctor("--checks=webhook,replicas")
    assert "failed calling webhook" in found["webhook"]["message"]
    assert found["replicas"]["message"] == "no replica of pilothouse-webhook reports"

    early = install.pilothouse("uninstall", "--yes", "--timeout=0")
    assert early.returncode == 1 and "still running" in early.stderr
    assert api.get("Trigger", "audit", "shop")["metadata"]["finalizers"]
    assert api.list("Deployment", sandbox.namespace) == []
    assert [each.stop() for each in install.containers.values()] == [0] * 4
    api.delete("AlloyDBInstance", "orders-reports", "shop")  # stuck, with no manager

    done = install.pilothouse("uninstall", "--yes")
    assert done.returncode == 0, done.stderr
    assert "shop/orders-reports was being deleted" in done.stdout
    assert api.list("MutatingWebhookConfiguration") == api.list("ValidatingWebhookConfiguration") == []
    left = sandbox.kubectl(
        "get", "clusterroles,clusterrolebindings,roles,services,hpa,pdb,netpol", "-A", "-oname"
    )
    assert "pilothouse" not in left
    assert api.get("Broker", "theirs", "shop")["metadata"]["finalizers"] == finalizers
    assert all(api.get(kind, name, "shop") for kind, name in DATABASES)
    api.patch("Trigger", "audit", "shop", {"spec": {"filter": {"attributes": {"type": "written"}}}})

    api.patch("Broker", "theirs", "shop", {"metadata": {"finalizers": None}})
    last_steps = re.findall(r"^  kubectl (.*)", done.stdout, re.MULTILINE)
    for step in last_steps:
        sandbox.kubectl(*step.split(), "--wait=false")
    api.delete("Namespace", "shop")
    eventually(lambda: not api.list("CustomResourceDefinition"))
    eventually(lambda: not api.get("Namespace", "shop") and not api.get("Namespace", sandbox.namespace), 120)
    assert sandbox.alloydb.count("Create*") == 5 and sandbox.alloydb.count("Delete*") == 0
    assert set(sandbox.pubsub.topics) == topics
