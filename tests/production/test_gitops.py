"""The chart under real Helm, and Argo CD's health checks under a real Lua."""

import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import product

import pytest
import yaml

from controlplane.sandbox.waiting import eventually
from tests.e2e.pods import ROOT, Container, install_wheel, publish_tokens, start_containers
from tests.e2e.test_install import CLASS, eventing
from tests.production.installing import manifests
from tests.production.tools import tool
from tests.releases import LAST_RELEASE, files_of

IMAGE = "example.com/pilothouse:1"
ACCOUNT = "a@p.iam.gserviceaccount.com"


@pytest.fixture(scope="module")
def chart(tmp_path_factory):
    folder = tmp_path_factory.mktemp("helm") / "chart"
    manifests(f"--helm={folder}")
    return folder


@pytest.fixture
def helm(tmp_path):
    def run(*args, values=None, env=None):
        (tmp_path / "values.json").write_text(json.dumps(values))
        argv = [tool("helm"), *args, *([f"--values={tmp_path / 'values.json'}"] if values else [])]
        environ = os.environ | {"HOME": str(tmp_path)} | (env or {})
        return subprocess.run(argv, env=environ, capture_output=True, text=True, timeout=200)

    return run


def comparable(text):
    """Objects by kind and name, without what may differ in order or spelling alone."""
    objects = {}
    for each in filter(None, yaml.load_all(text, yaml.CSafeLoader)):
        if each["kind"] == "Namespace" or "helm.sh/hook" in each["metadata"].get("annotations", {}):
            continue
        if "rules" in each:
            lists = ("apiGroups", "resources", "verbs", "resourceNames")
            each["rules"] = {
                one for rule in each["rules"] for one in product(*(rule.get(k, [""]) for k in lists))
            }
        if each["kind"] == "ConfigMap":
            each["data"] = {
                group["name"]: group for group in yaml.safe_load(each["data"]["alerts.yaml"])["groups"]
            }
        if each["kind"] == "Deployment":
            for container in each["spec"]["template"]["spec"]["containers"]:
                container["env"].sort(key=lambda variable: variable["name"])
        objects[each["kind"], each["metadata"]["name"]] = each
    return objects


@pytest.mark.parametrize(
    ("values", "flags"),
    [
        ({}, []),
        ({"cloudProvider": "none"}, ["--cloud-provider=none"]),
        ({"featureGates": {"AlloyDB": False}}, ["--feature-gates=AlloyDB=false"]),
        (
            {"controllers": {"alloydb-connection-controller": True, "broker-controller": False}},
            ["--controllers=*,alloydb-connection-controller,-broker-controller"],
        ),
        ({"googleServiceAccounts": {"manager": ACCOUNT}}, [f"--google-service-account={ACCOUNT}"]),
        (
            {
                "settings": {
                    "PILOTHOUSE_BROKER_BUFFER_MIB": 512,
                    "PILOTHOUSE_BROKER_DRAIN_SECONDS": "60",
                    "PILOTHOUSE_TARGETS_LIMIT": 33554432,
                    "PILOTHOUSE_CLUSTER_DOMAIN": "$(HOME)",
                },
                "sso": {
                    "issuerUrl": "https://id.example.com",
                    "clientId": "web",
                    "clientSecretKey": "secret",
                },
            },
            [
                "--set=PILOTHOUSE_BROKER_BUFFER_MIB=512",
                "--set=PILOTHOUSE_BROKER_DRAIN_SECONDS=60",
                "--set=PILOTHOUSE_TARGETS_LIMIT=33554432",
                "--set=PILOTHOUSE_CLUSTER_DOMAIN=$(HOME)",
                "--set=PILOTHOUSE_OIDC_ISSUER_URL=https://id.example.com",
                "--set=PILOTHOUSE_OIDC_CLIENT_ID=web",
                "--set=PILOTHOUSE_OIDC_CLIENT_SECRET_FILE=/etc/pilothouse-oidc/secret",
            ],
        ),
        ({"webhookPort": "9443", "gkeGateway": True}, ["--webhook-port=9443", "--gke-gateway"]),
        (
            {"controllers": {"broker-controller": "false"}, "featureGates": {"AlloyDB": "false"}},
            ["--controllers=*,-broker-controller", "--feature-gates=AlloyDB=false"],
        ),
        (
            {
                "image": {"registry": "example.com", "repository": "pilothouse", "tag": 1},
                "settings": {"PILOTHOUSE_CLUSTER_DOMAIN": None},
                **dict.fromkeys(("controllers", "sso", "resources", "tolerations", "imagePullSecrets")),
                "enabled": True,
                "fullnameOverride": "",
                "x-anchors": [1],
            },
            [],
        ),
        ({"skipCrds": ["eventing.knative.dev"]}, ["--skip-crds=eventing.knative.dev"]),
    ],
)
def test_the_chart_renders_what_manifests_prints(helm, chart, values, flags):
    rendered = helm("template", chart, "--namespace=123", values={"image": IMAGE, "project": "p"} | values)
    assert rendered.returncode == 0, rendered.stderr
    printed = manifests(f"--image={IMAGE}", "--project=p", "--namespace=123", *flags)
    assert comparable(rendered.stdout) == comparable(printed)


def test_placement_pull_secrets_and_resources_reach_every_pod(helm, chart):
    placement = {
        "imagePullSecrets": [{"name": "registry"}],
        "nodeSelector": {"pool": "system"},
        "tolerations": [{"operator": "Exists"}],
        "priorityClassName": "high",
    }
    values = {"image": IMAGE, "project": "p", "resources": {"webhook": {"requests": {"cpu": 1}}}} | placement
    assert helm("lint", "--strict", chart, values=values).returncode == 0
    documents = filter(None, yaml.load_all(helm("template", chart, values=values).stdout, yaml.CSafeLoader))
    pods = {
        each["metadata"]["name"]: each["spec"]["template"]["spec"]
        for each in documents
        if each["kind"] in ("Deployment", "Job")
    }
    assert len(pods) == 4 and all(placement.items() <= each.items() for each in pods.values())
    assert pods["pilothouse-webhook"]["containers"][0]["resources"]["requests"] == {
        "cpu": 1,
        "memory": "160Mi",
    }


def test_an_umbrella_chart_turns_it_on_and_gives_pods_labels_volumes_and_variables(helm, chart, tmp_path):
    umbrella = tmp_path / "umbrella"
    shutil.copytree(chart, umbrella / "charts" / "pilothouse")
    dependency = {"name": "pilothouse", "version": "*", "condition": "pilothouse.enabled"}
    about = {"apiVersion": "v2", "name": "umbrella", "version": "1.0.0", "dependencies": [dependency]}
    (umbrella / "Chart.yaml").write_text(json.dumps(about))
    key = {
        "extraVolumes": [{"name": "key", "emptyDir": {}}],
        "extraVolumeMounts": [{"name": "key", "mountPath": "/key"}],
    }
    ours = {
        "enabled": True,
        "image": IMAGE,
        "project": "p",
        "commonLabels": {"team": "platform"},
        "podLabels": {"sidecar.istio.io/inject": False, "app.kubernetes.io/name": "mine"},
        "podAnnotations": {"revision": 7},
        "nodeSelector": {"iam.gke.io/gke-metadata-server-enabled": True},
        "extraEnv": [{"name": "GOOGLE_CLOUD_PROJECT", "value": 5}],
        "containers": {"manager": key},
    }
    values = {"pilothouse": ours, "global": {"imagePullSecrets": ["registry"]}}
    done = helm("template", umbrella, "--api-versions=networking.gke.io/v1/HealthCheckPolicy", values=values)
    assert done.returncode == 0, done.stderr
    objects = comparable(done.stdout)
    assert {each["metadata"]["labels"]["team"] for each in objects.values()} == {"platform"}
    assert sorted(name for kind, name in objects if kind == "HealthCheckPolicy") == [
        "pilothouse-broker",
        "pilothouse-web",
    ]
    pod = objects["Deployment", "pilothouse-manager"]["spec"]["template"]
    labels = {
        "sidecar.istio.io/inject": "false",
        "app.kubernetes.io/name": "pilothouse-manager",
        "team": "platform",
    }
    assert labels.items() <= pod["metadata"]["labels"].items()
    assert pod["metadata"]["annotations"]["revision"] == "7"
    assert pod["spec"]["nodeSelector"] == {"iam.gke.io/gke-metadata-server-enabled": "true"}
    assert pod["spec"]["imagePullSecrets"] == [{"name": "registry"}]
    manager, web = pod["spec"]["containers"]
    assert [each["value"] for each in manager["env"] if each["name"] == "GOOGLE_CLOUD_PROJECT"] == ["5"]
    assert ["/key" in str(each["volumeMounts"]) for each in (manager, web)] == [True, False]
    assert key["extraVolumes"][0] in pod["spec"]["volumes"]
    assert helm("template", umbrella, values={"pilothouse": {"enabled": False}}).stdout.strip() == ""


def test_upgrade_that_reuses_the_values_of_the_last_release_gets_what_is_new(
    helm, chart, new_sandbox, tmp_path
):
    sandbox = new_sandbox(crds=False)
    manifests(f"--helm={tmp_path / 'old'}", source=files_of(LAST_RELEASE))
    chosen = {"image": IMAGE, "project": "p", "featureGates": {"AlloyDB": False}}
    for *args, values in (
        ("install", "pilothouse", tmp_path / "old", chosen),
        ("upgrade", "pilothouse", chart, "--reuse-values", f"--set=image={IMAGE}.1", None),
    ):
        done = helm(*args, f"--namespace={sandbox.namespace}", values=values, env=sandbox.env)
        assert done.returncode == 0, done.stderr
    (webhook,) = sandbox.api.get("Deployment", "pilothouse-webhook", sandbox.namespace)["spec"]["template"][
        "spec"
    ]["containers"]
    assert (webhook["image"], webhook["ports"][0]["containerPort"]) == (f"{IMAGE}.1", 10250)
    assert "--feature-gates=AlloyDB=false" in webhook["args"]
    assert sandbox.api.get("ClusterRole", "pilothouse-eventpolicy-controller")


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"image": ""}, "set the value image"),
        ({"image": {"tag": "1"}}, "image.repository"),
        ({"fullnameOverride": "mine"}, "fullnameOverride"),
        ({"project": ""}, "set the value project"),
        ({"controllers": {"brokers": False}}, "brokers"),
        ({"settings": {"PILOTHOUSE_TYPO": 1}}, "PILOTHOUSE_TYPO"),
        ({"sso": {"issuerUrl": "https://id.example.com"}}, "sso.clientId"),
    ],
)
def test_a_wrong_value_is_refused_by_name(helm, chart, values, named):
    done = helm("template", chart, values={"image": IMAGE, "project": "p"} | values)
    assert done.returncode and named in done.stderr


def test_helm_installs_upgrades_and_uninstalls_and_nothing_is_stuck_or_lost(
    helm, chart, new_sandbox, tmp_path
):
    sandbox = new_sandbox(crds=False, controller_manager=True)
    api, programs, namespace = sandbox.api, install_wheel(tmp_path), sandbox.namespace
    settings = {
        name: value
        for name, value in sandbox.env.items()
        if name not in ("KUBECONFIG", "GOOGLE_CLOUD_PROJECT", "PILOTHOUSE_NAMESPACE")
    }
    values = {"image": IMAGE, "project": sandbox.project, "settings": settings}

    def release(verb, *args, **more):
        done = helm(verb, "pilothouse", *args, f"--namespace={namespace}", env=sandbox.env, **more)
        assert done.returncode == 0, done.stderr

    def editor_may(verb, resource):
        question = ("auth", "can-i", verb, resource, "--as=ann", "-n", "shop")
        return sandbox.kubectl(*question, check=False).startswith("yes")

    objects = [
        ("Broker", "orders"),
        ("Trigger", "audit"),
        ("AlloyDBCluster", "orders"),
        ("AlloyDBUser", "orders-app"),
    ]
    with ExitStack() as stack:
        stack.enter_context(publish_tokens(sandbox))
        release("install", chart, values=values)
        containers = start_containers(sandbox, programs, stack)
        sandbox.create_namespace("shop")
        sandbox.kubectl("create", "rolebinding", "ann", "--clusterrole=edit", "--user=ann", "-n", "shop")
        eventually(lambda: editor_may("create", "triggers"))
        assert editor_may("create", "pingsources") and not editor_may("create", "cloudpubsubsources")
        assert not editor_may("create", "alloydbclusters") and not editor_may("get", "alloydbusers")
        sandbox.kubectl("apply", "-n", "shop", "-f", ROOT / "examples" / "alloydb")
        api.apply(eventing("Broker", "orders", {}, annotations={CLASS: "googlecloud"}))
        api.apply(
            eventing("Trigger", "audit", {"broker": "orders", "subscriber": {"uri": "http://127.0.0.1:1/"}})
        )
        for each in objects:
            api.wait(*each, "shop", timeout=120)
        crds, topics = len(api.list("CustomResourceDefinition")), set(sandbox.pubsub.topics)

        release(
            "upgrade",
            chart,
            values=values | {"image": f"{IMAGE}.1", "featureGates": {"DomainMapping": False}},
        )
        assert {
            each["spec"]["template"]["spec"]["containers"][0]["image"]
            for each in api.list("Deployment", namespace)
        } == {f"{IMAGE}.1"}
        assert api.get("ClusterRole", "pilothouse-domainmapping-controller") is None

        with ThreadPoolExecutor(1) as pool:
            uninstalling = pool.submit(release, "uninstall")
            job = eventually(lambda: api.get("Job", "pilothouse-uninstall", namespace))
            for each in containers.values():
                each.stop()
            api.delete("Trigger", "audit", "shop")  # stuck, with no manager
            pod = job["spec"]["template"]["spec"]
            hook = stack.enter_context(Container(sandbox, programs, pod, pod["containers"][0], {}))
            assert hook.wait() == 0, hook.log
            complete(api, job)
            uninstalling.result()

    assert api.list("MutatingWebhookConfiguration") == api.list("ValidatingWebhookConfiguration") == []
    assert "pilothouse" not in sandbox.kubectl(
        "get", "clusterroles,clusterrolebindings,roles,deployments,jobs", "-A", "-oname"
    )
    assert len(api.list("CustomResourceDefinition")) == crds and api.get("AlloyDBCluster", "orders", "shop")
    assert "deletionTimestamp" not in api.get("Namespace", namespace)["metadata"]
    api.delete("Namespace", "shop")
    eventually(lambda: not api.get("Namespace", "shop"), 120)
    assert sandbox.alloydb.count("Delete*") == 0 and set(sandbox.pubsub.topics) == topics


def complete(api, job):
    """Writes what the Job controller would."""
    now = job["metadata"]["creationTimestamp"]
    conditions = [{"type": each, "status": "True"} for each in ("SuccessCriteriaMet", "Complete")]
    status = {"startTime": now, "completionTime": now, "succeeded": 1, "conditions": conditions}
    api.patch_status("Job", job["metadata"]["name"], job["metadata"]["namespace"], status)


def as_lua(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"[{json.dumps(key)}] = {as_lua(each)}" for key, each in value.items()) + "}"
    return "{" + ", ".join(map(as_lua, value)) + "}" if isinstance(value, list) else json.dumps(value)


def reporting(*conditions, observed=2, **fields):
    listed = [dict(zip(("type", "status", "reason"), each.split(), strict=False)) for each in conditions]
    return {"status": {"observedGeneration": observed, "conditions": listed}, **fields}


@pytest.fixture(scope="module")
def checks():
    return {
        key.rpartition("_")[2]: script
        for key, script in yaml.safe_load(manifests("--argocd"))["data"].items()
    }


@pytest.mark.parametrize(
    ("kind", "obj", "health"),
    [
        ("Trigger", {}, "Progressing"),
        ("Trigger", reporting("Ready True"), "Healthy"),
        ("Broker", reporting("Ready True", observed=1), "Progressing"),
        ("PingSource", reporting("Ready True"), "Healthy"),
        ("CloudPubSubSource", reporting("Ready False TopicNotFound"), "Degraded"),
        ("DomainMapping", reporting("Ready Unknown IngressNotConfigured"), "Progressing"),
        ("DomainMapping", reporting("Ready False SecretNotFound"), "Degraded"),
        ("AlloyDBInstance", reporting("Ready False Updating"), "Progressing"),
        ("AlloyDBCluster", reporting("Ready False DataLost"), "Degraded"),
        (
            "AlloyDBUser",
            {"metadata": {"annotations": {"cnrm.cloud.google.com/actuation-mode": "Paused"}}},
            "Suspended",
        ),
        ("ControlPlane", {}, "Progressing"),
        ("ControlPlane", reporting("Available True", "Degraded False"), "Healthy"),
        ("ControlPlane", reporting("Available True", "Degraded True"), "Degraded"),
        ("ControlPlane", reporting("Available Unknown", spec={"managementState": "Unmanaged"}), "Suspended"),
    ],
)
def test_argo_cd_is_told_how_an_object_stands(checks, kind, obj, health):
    whole = as_lua({"kind": kind, "metadata": {"generation": 2}} | obj)
    # Like Argo CD, this gives the script no library.
    script = f"""
        local env = {{obj = {whole}, ipairs = ipairs, pairs = pairs}}
        local answer = assert(load([==[{checks[kind]}]==], "check", "t", env))()
        io.write(answer.status, " ", type(answer.message))"""
    assert subprocess.check_output([tool("lua"), "-"], input=script, text=True) == f"{health} string"
