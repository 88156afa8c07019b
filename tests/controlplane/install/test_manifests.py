import io
import re

import pytest
import yaml
from django.core.management import CommandError, call_command

from controlplane.install.installation import INSTALLED, NAME_LABEL
from controlplane.install.printing import as_yaml
from controlplane.sandbox.sandbox import KubectlFailed
from controlplane.webhook import identity as webhook
from tests.e2e.pods import APPLY, ROOT

ACCOUNT = "manager@p.iam.gserviceaccount.com"
BROKERS = "brokers.eventing.knative.dev"
VARIANTS = [(), ("--web-deployment",), ("--cloud-provider=none",)]


@pytest.fixture(autouse=True)
def no_cluster(monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    monkeypatch.delenv("GOOGLE_CLOUD_PROJECT", raising=False)
    monkeypatch.delenv("PILOTHOUSE_NAMESPACE", raising=False)
    monkeypatch.setattr("controlplane.command.configure_logging", lambda level: None)


def printed(*flags):
    out = io.StringIO()
    call_command("manifests", *flags, stdout=out)
    return out.getvalue()


def by_kind(*flags):
    found = {}
    for each in yaml.load_all(printed(*flags), yaml.CSafeLoader):
        found.setdefault(each["kind"], {})[each["metadata"]["name"]] = each
    return found


def pod(found, name):
    return found["Deployment"][name]["spec"]["template"]["spec"]


def test_with_no_flags_and_no_cluster_it_names_its_placeholders_and_prints_no_anchor():
    text = printed()
    assert text.startswith("# The image is a placeholder: give --image.\n# The project is a placeholder")
    assert not any(getattr(event, "anchor", None) for event in yaml.parse(text, yaml.CSafeLoader))
    assert printed("--image=i", "--project=p", "--skip-crds=none").startswith(
        "apiVersion: v1\nkind: Namespace"
    )


@pytest.mark.parametrize("text", ["y", "n", "1e3", "0o17", "1_000", "no", "007"])
def test_text_that_kubectl_would_read_as_another_type_is_quoted(text):
    assert as_yaml([{"value": text}]) == f"value: '{text}'\n"


def rule_for(policy, port):
    """One that names no port holds for all."""
    (rule,) = (each for each in policy["spec"]["ingress"] if each["ports"][0].get("port", port) == port)
    return rule


@pytest.mark.parametrize("flags", VARIANTS)
def test_each_service_leads_to_a_port_that_its_network_policy_opens(flags):
    found = by_kind(*flags)
    assert found["NetworkPolicy"].keys() == found["PodDisruptionBudget"].keys() == found["Deployment"].keys()
    reached = {}
    for name, service in found["Service"].items():
        target, (port,) = service["spec"]["selector"][NAME_LABEL], service["spec"]["ports"]
        ports = {
            each["name"]: each["containerPort"]
            for c in pod(found, target)["containers"]
            for each in c["ports"]
        }
        reached[name] = (port["port"], ports[port["targetPort"]])
        assert "from" not in rule_for(found["NetworkPolicy"][target], reached[name][1])
    assert reached[webhook.SERVICE] == (webhook.SERVICE_PORT, 10250)


@pytest.mark.parametrize("flags", VARIANTS)
def test_only_the_dashboard_and_monitoring_reach_the_managers_own_port(flags):
    found = by_kind("--monitoring-namespace=watchers", *flags)
    (port,) = pod(found, "pilothouse-manager")["containers"][0]["ports"]
    rule = rule_for(found["NetworkPolicy"]["pilothouse-manager"], port["containerPort"])
    assert rule["from"] == [
        {"podSelector": {"matchLabels": found["Service"]["pilothouse-web"]["spec"]["selector"]}},
        {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "watchers"}}},
    ]


def test_gkes_collectors_may_reach_each_port_that_they_are_told_to_scrape():
    found = by_kind("--gke-monitoring")
    scraped = {each["port"] for each in found["PodMonitoring"]["pilothouse"]["spec"]["endpoints"]}
    for name, policy in found["NetworkPolicy"].items():
        (port,) = (
            each for c in pod(found, name)["containers"] for each in c["ports"] if each["name"] in scraped
        )
        rule = rule_for(policy, port["containerPort"])
        assert "from" not in rule or all(
            f"'{each}'" in str(rule) for each in ("gmp-system", "gke-gmp-system")
        )


def test_a_placeholder_is_also_named_on_standard_error():
    errors = io.StringIO()
    call_command("manifests", "--project=p", stdout=io.StringIO(), stderr=errors)
    assert errors.getvalue() == "The image is a placeholder: give --image.\n"


def test_kinds_that_reach_the_cloud_join_the_built_in_roles_only_by_a_flag():
    def editable(*flags):
        return {each["resources"][0] for each in by_kind(*flags)["ClusterRole"]["pilothouse-edit"]["rules"]}

    assert {"brokers", "triggers", "pingsources", "domainmappings"} <= editable()
    assert not [each for each in editable() if each.startswith(("alloydb", "cloudpubsub"))]
    assert {"alloydbclusters", "alloydbusers"} <= editable("--aggregate-all-kinds")


def test_a_chart_is_not_written_over_other_files(tmp_path):
    (tmp_path / "values.yaml").write_text("mine")
    with pytest.raises(CommandError, match="holds other files"):
        printed(f"--helm={tmp_path}")
    assert (tmp_path / "values.yaml").read_text() == "mine"


def test_sidecar_shares_only_its_own_token_with_the_manager():
    spec = pod(by_kind(), "pilothouse-manager")
    manager, web = ({each["name"] for each in c["volumeMounts"]} for c in spec["containers"])
    assert manager & web == {"web-token"} and spec["automountServiceAccountToken"] is False


SSO = "--set=PILOTHOUSE_OIDC_ISSUER_URL=https://id.example.com"


def test_single_sign_on_can_keep_the_sidecar_whose_token_is_in_no_secret():
    found = by_kind(SSO, "--no-web-deployment")
    assert len(pod(found, "pilothouse-manager")["containers"]) == 2 and "Secret" not in found


@pytest.mark.parametrize("flag", ["--web-deployment", SSO])
def test_dashboard_apart_has_no_lasting_token_and_no_google_identity(flag):
    found = by_kind(flag, f"--google-service-account={ACCOUNT}")
    assert "Secret" not in found
    assert pod(found, "pilothouse-web")["serviceAccountName"] == "pilothouse-web"
    assert len(pod(found, "pilothouse-manager")["containers"]) == 1
    bound = {name for name, each in found["ServiceAccount"].items() if ACCOUNT in str(each)}
    assert bound == {"pilothouse-manager", "pilothouse-broker"}


def test_what_is_turned_off_brings_no_crd_role_workload_or_alert():
    text = printed("--controllers=alloydb-cluster-controller,alloydb-instance-controller")
    assert (
        "--use-service-account-credentials" in text and "name: pilothouse-alloydb-cluster-controller" in text
    )
    for absent in (f"name: {BROKERS}", "trigger-controller", "pilothouse-broker"):
        assert absent not in text


def test_without_the_token_controller_the_manager_holds_the_roles_itself():
    found = by_kind("--controllers=-serviceaccount-token,*")
    assert (
        "--use-service-account-credentials" not in pod(found, "pilothouse-manager")["containers"][0]["args"]
    )
    assert "triggers/status" in str(found["ClusterRole"]["pilothouse-manager"]["rules"])


def test_settings_reach_the_pods_and_size_them():
    flags = ["--set=PILOTHOUSE_BROKER_BUFFER_MIB=512", "--set=PILOTHOUSE_BROKER_DRAIN_SECONDS=60"]
    spec = pod(by_kind(*flags, "--set=PILOTHOUSE_CLUSTER_DOMAIN=$(HOME)"), "pilothouse-broker")
    assert spec["terminationGracePeriodSeconds"] > 5 + 60 + 8
    assert spec["containers"][0]["resources"]["limits"] == {"memory": "2048Mi"}
    assert {"name": "PILOTHOUSE_CLUSTER_DOMAIN", "value": "$$(HOME)"} in spec["containers"][0]["env"]


def test_skipped_crds_add_up_over_repeated_flags():
    text = printed("--crds", f"--skip-crds={BROKERS}", "--skip-crds=alloydb.cnrm.cloud.google.com")
    assert "name: triggers." in text and f"name: {BROKERS}" not in text and "name: alloydb" not in text


def test_another_namespace_is_used_throughout():
    assert "pilothouse-system" not in printed("--namespace=platform")


def test_uninstall_knows_every_kind_that_is_printed():
    kinds = by_kind().keys() | by_kind("--prometheus-operator", "--gke-monitoring", "--gke-gateway").keys()
    # An install that was upgraded may still have the Secret with the dashboard's lasting token.
    assert kinds - {"Namespace", "CustomResourceDefinition"} | {"Secret"} == {each.name for each in INSTALLED}


def test_every_alert_says_what_to_do_and_is_in_the_manual():
    rules = [rule for group in yaml.safe_load(printed("--alerts"))["groups"] for rule in group["rules"]]
    assert all(rule["annotations"]["action"] and rule["labels"]["severity"] for rule in rules)
    documented = re.findall(
        r"^\| `(Pilothouse\w+)`", (ROOT / "docs" / "operations.md").read_text(), re.MULTILINE
    )
    assert documented == [rule["alert"] for rule in rules]


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--set=PILOTHOUSE_TARGET_LIMIT=1", "PILOTHOUSE_TARGETS_LIMIT"),
        ("--set=PILOTHOUSE_BROKER_BUFFER_MIB=1", "128 or more"),
        ("--set=PILOTHOUSE_NAMESPACE=x", "use --namespace"),
        ("--set=PILOTHOUSE_BROKER_URL", "write NAME=VALUE"),
        ("--namespace=Platform", "not a namespace"),
        ("--image=", "not an image"),
        ("--project=projects/p", "not a project ID"),
        ("--google-service-account=manager", "iam.gserviceaccount.com"),
        ("--skip-crds=broker.eventing.knative.dev", BROKERS),
        ("--kubeconfig=/no/such/file", "no kubeconfig at"),
    ],
)
def test_wrong_flag_is_refused_with_its_fix(flag, message):
    with pytest.raises(CommandError, match=message):
        printed(flag)


def test_anothers_crd_is_left_alone(new_sandbox, monkeypatch):
    sandbox = new_sandbox(crds=False)
    offline = printed("--crds")
    theirs = by_kind("--crds")["CustomResourceDefinition"][BROKERS]
    theirs["metadata"]["labels"] = {"app.kubernetes.io/name": "knative-eventing"}
    theirs["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] = "Knative's"
    sandbox.kubectl("apply", "-f-", stdin=as_yaml([theirs]))
    before = sandbox.api.wait("CustomResourceDefinition", BROKERS, type="Established")

    with pytest.raises(KubectlFailed, match="conflict"):
        sandbox.kubectl(*APPLY, "-f-", stdin=offline)
    sandbox.kubectl(*APPLY, "-f-", stdin=printed("--crds", "--skip-crds=eventing.knative.dev"))
    monkeypatch.setenv("KUBECONFIG", str(sandbox.kubeconfig))
    online = printed("--web-deployment")
    assert re.findall(r"# Left out: the CRD (\S+),", online) == [BROKERS]
    sandbox.kubectl(*APPLY, "--warnings-as-errors", "-f-", stdin=online)

    assert sandbox.api.get("CustomResourceDefinition", BROKERS) == before


def test_knatives_controller_may_make_and_subscribe_to_our_channels_if_we_run_them():
    def ducks(*flags):
        return {
            label: {
                verb for rule in role["rules"] if rule["resources"] == ["channels"] for verb in rule["verbs"]
            }
            for role in by_kind(*flags)["ClusterRole"].values()
            for label in role["metadata"]["labels"]
            if label.startswith("duck.knative.dev/")
        }

    granted = ducks()
    assert granted["duck.knative.dev/addressable"] == {"get", "list", "watch"}
    assert granted["duck.knative.dev/channelable"] > {"create", "patch", "delete", "watch"}
    assert ducks("--controllers=*,-channel-controller") == {}
