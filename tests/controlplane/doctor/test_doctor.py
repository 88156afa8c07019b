"""What doctor says of a cluster that is not fit for an install. tests/e2e/test_install.py has the installed one."""

import io
import json
from contextlib import contextmanager, suppress

import pytest
import yaml
from django.core.management import CommandError, call_command

from controlplane.doctor.versions import judge_kubernetes
from controlplane.install.installation import HEALTH_CHECK_POLICY
from controlplane.install.objects.crds import crds
from controlplane.sandbox.gateway import route_crd
from reconcilers import registry
from reconcilers.domainmapping.types import HTTPRoute

CRDS = {each["metadata"]["name"]: each for each in crds(registry.load())}


@pytest.fixture(scope="module")
def cluster(module_new_sandbox):
    return module_new_sandbox(crds=False)


@pytest.fixture
def run(cluster, monkeypatch):
    for name, value in cluster.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("controlplane.command.configure_logging", lambda level: None)

    def run(*args):
        out = io.StringIO()
        with suppress(CommandError):
            call_command(*args, stdout=out)
        return out.getvalue()

    return run


@pytest.fixture
def doctor(run):
    def troubles(checks, *flags):
        findings = json.loads(run("doctor", f"--checks={checks}", "-ojson", *flags))["findings"]
        found = [each for each in findings if each["result"] in ("failed", "warning")]
        assert all(each["fix"] for each in found)
        return [f"{each['result']}: {each['message']} => {each['fix']}" for each in found]

    return troubles


@contextmanager
def workload(cluster, kind, namespace, name, labels=None):
    cluster.create_namespace(namespace)
    template = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c", "image": "i"}]}}
    metadata = {"name": name, "namespace": namespace, "labels": labels or {}}
    spec = {"selector": {"matchLabels": {"a": "b"}}, "template": template}
    cluster.api.apply({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec})
    yield
    cluster.api.delete(kind, name, namespace)


@pytest.mark.parametrize(
    ("version", "result"),
    [("v1.29.15-gke.100", "failed"), ("v1.30.0", "ok"), ("v1.4.0", "failed"), ("v1.100.1+k3s1", "ok")],
)
def test_kubernetes_must_be_recent(version, result):
    assert judge_kubernetes(version).result == result


def test_installer_without_rights_is_told_so(cluster, doctor):
    cluster.kubectl("create", "clusterrole", "looker", "--verb=get", "--resource=deployments")
    cluster.kubectl(
        "create", "clusterrolebinding", "looker", "--clusterrole=looker", "--serviceaccount=default:me"
    )
    rbac, rivals = doctor("rbac,rivals", f"--kubeconfig={cluster.kubeconfig_for(cluster.token_for('me'))}")
    assert rbac.startswith("failed: you may not create namespaces")
    assert "could not check" in rivals and rivals.endswith("run doctor as a cluster-admin")


def test_without_a_cluster_the_project_is_still_checked(run):
    lines = run("doctor", "--kubeconfig=/no/such/file").splitlines()
    assert [line.split()[:2] for line in lines] == [
        ["failed", "cluster"],
        ["Fix:", "make"],
        ["ok", "google-apis"],
        ["ok", "google-manager"],
        ["ok", "google-broker"],
    ]


def test_crd_that_we_cannot_use_or_that_is_outdated_fails(cluster, doctor):
    theirs, ours = (
        json.loads(json.dumps(CRDS[f"{each}.eventing.knative.dev"])) for each in ("brokers", "triggers")
    )
    theirs["metadata"]["labels"] = {}
    theirs["spec"]["versions"][0]["name"] = "v1beta1"
    del ours["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    cluster.install_crds([theirs, ours])
    first, second = doctor("crds")
    assert "does not serve v1 => upgrade the project that installed it" in first
    assert "triggers.eventing.knative.dev has another schema" in second


def test_knative_gcp_fails_until_the_fix_is_run(cluster, doctor):
    with (
        workload(cluster, "Deployment", "cloud-run-events", "controller"),
        workload(cluster, "Deployment", "cloud-run-events", "default-brokercell-fanout"),
        workload(cluster, "Deployment", "metallb-system", "controller"),
    ):
        findings = sorted(doctor("rivals"))
        found, standing_down = findings[:2], findings[2:]
        assert all("-controller stands down: knative-gcp" in each for each in standing_down)
        assert sum(each.startswith("warning: cloud") for each in standing_down) == 5
        assert [each.partition("/")[0] for each in found] == ["failed: knative-gcp's cloud-run-events"] * 2
        assert doctor("rivals", "--cloud-provider=none") == []
        for each in found:
            cluster.kubectl(*each.partition("=> kubectl ")[2].split())
        assert doctor("rivals") == []


def test_config_connector_and_serving_are_warned_of(cluster, doctor):
    serving = {"app.kubernetes.io/name": "knative-serving"}
    with (
        workload(cluster, "StatefulSet", "cnrm-system", "cnrm-controller-manager"),
        workload(cluster, "Deployment", "knative-serving", "controller", serving),
    ):
        found = "\n".join(doctor("rivals"))
    assert "warning: alloydb-cluster-controller stands down: Config Connector" in found
    assert "warning: domainmapping-controller stands down: Knative Serving" in found


def test_uninstall_leaves_config_connector_its_finalizer(cluster, run):
    cluster.install_crds([CRDS["alloydbclusters.alloydb.cnrm.cloud.google.com"]])
    finalizers = ["cnrm.cloud.google.com/finalizer", "example.com/backup"]
    metadata = {"name": "db", "finalizers": finalizers}
    document = {"apiVersion": "alloydb.cnrm.cloud.google.com/v1beta1", "kind": "AlloyDBCluster"}
    spec = {"location": "europe-west1", "projectRef": {"external": "p"}}
    cluster.api.apply({**document, "metadata": metadata, "spec": spec})

    def after_uninstall():
        assert "is uninstalled" in run("uninstall", "--yes")
        return cluster.api.get("AlloyDBCluster", "db", "default")["metadata"]["finalizers"]

    with workload(cluster, "StatefulSet", "cnrm-system", "cnrm-controller-manager"):
        assert after_uninstall() == finalizers
    assert after_uninstall() == ["example.com/backup"]


def test_uninstall_frees_a_crd_that_was_deleted_with_no_manager(cluster, run, doctor, eventually):
    name = "alloydbinstances.alloydb.cnrm.cloud.google.com"
    cluster.install_crds([CRDS[name]])
    metadata = {"name": "db", "finalizers": ["cnrm.cloud.google.com/finalizer"]}
    document = {"apiVersion": "alloydb.cnrm.cloud.google.com/v1beta1", "kind": "AlloyDBInstance"}
    cluster.api.apply({**document, "metadata": metadata, "spec": {"clusterRef": {"name": "db"}}})
    cluster.api.delete("CustomResourceDefinition", name)
    assert any(f"{name} is being deleted" in each for each in doctor("crds"))
    assert f"released 1 {name}" in run("uninstall", "--yes")
    eventually(lambda: cluster.api.get("CustomResourceDefinition", name) is None)


def test_webhook_whose_service_is_gone_fails_until_the_fix_is_run(cluster, doctor):
    rule = {
        "operations": ["CREATE"],
        "apiGroups": ["eventing.knative.dev"],
        "apiVersions": ["*"],
        "resources": ["*"],
    }
    webhook = {
        "name": "webhook.events.cloud.google.com",
        "clientConfig": {"service": {"namespace": "cloud-run-events", "name": "webhook"}},
        "rules": [rule],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    document = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
    cluster.api.apply({**document, "metadata": {"name": webhook["name"]}, "webhooks": [webhook]})
    (found,) = doctor("webhook")
    assert "cloud-run-events/webhook, which does not exist" in found
    cluster.kubectl(*found.split("`")[1].split()[1:])
    assert doctor("webhook") == []


def test_missing_google_permission_comes_with_the_command_that_grants_it(cluster, doctor, monkeypatch):
    monkeypatch.setattr(
        cluster.pubsub, "denied_permissions", {"alloydb.clusters.delete", "pubsub.topics.publish"}
    )
    accounts = [
        f"--{flag}google-service-account={flag}a@p.iam.gserviceaccount.com" for flag in ("", "broker-")
    ]
    manager, broker = doctor("google-manager,google-broker", *accounts)
    assert "needs alloydb.clusters.delete, pubsub.topics.publish in" in manager
    assert "--member=serviceAccount:a@p.iam.gserviceaccount.com --role=roles/alloydb.admin" in manager
    assert broker.endswith(":broker-a@p.iam.gserviceaccount.com --role=roles/pubsub.publisher")
    assert "alloydb" not in doctor("google-manager", "--feature-gates=AlloyDB=false")[0]
    assert "PERMISSION_DENIED" in doctor("google-manager", "--project=another")[0]


def test_api_that_is_off_comes_with_the_command_that_enables_it(cluster, doctor, monkeypatch):
    monkeypatch.setattr(cluster.pubsub, "disabled_apis", {"alloydb.googleapis.com"})
    (found,) = doctor("google-apis")
    assert found.endswith(f"=> gcloud services enable alloydb.googleapis.com --project={cluster.project}")
    assert doctor("google-apis", "--feature-gates=AlloyDB=false") == []


def test_gke_needs_workload_identity_on_each_node_pool_and_health_checks_for_a_route(cluster, doctor, run):
    assert doctor("gke") == []
    for pool, more in (("old", {}), ("new", {"iam.gke.io/gke-metadata-server-enabled": "true"})):
        metadata = {"name": pool, "labels": {"cloud.google.com/gke-nodepool": pool, **more}}
        cluster.api.apply({"apiVersion": "v1", "kind": "Node", "metadata": metadata})
    (found,) = doctor("gke")
    assert "node-pools update old" in found and "update new" not in found

    cluster.install_crds([route_crd(HTTPRoute.KIND), route_crd(HEALTH_CHECK_POLICY)])
    metadata = {"name": "dashboard", "namespace": cluster.namespace}
    cluster.api.apply({"apiVersion": HTTPRoute.KIND.api_version, "kind": "HTTPRoute", "metadata": metadata})
    (found,) = doctor("gke", "--cloud-provider=none")
    printed = yaml.safe_load_all(run("manifests", found.split()[-1], "--skip-crds=none"))
    for each in (each for each in printed if each["kind"] == "HealthCheckPolicy"):
        cluster.api.apply(each)
    assert doctor("gke", "--cloud-provider=none") == []
