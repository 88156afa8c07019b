"""`runcontrollers` and `controllers` as a user runs them: flags, probes, metrics, elections and identities."""

import json
import signal
import urllib.error
import urllib.request

import pytest
import yaml

from controlplane.sandbox.api import Api
from controlplane.sandbox.process import Command
from reconcilers.kube.errors import Forbidden
from reconcilers.registry import load
from tests.reconcilers.eventing.cluster import DELETE, Eventing

QUICK = (
    "--leader-elect-lease-duration=6s",
    "--leader-elect-renew-deadline=5s",
    "--leader-elect-retry-period=250ms",
)


@pytest.fixture
def offline(tmp_path):
    def run(*args, **env):
        env = {
            "KUBECONFIG": str(tmp_path / "none"),
            "PUBSUB_EMULATOR_HOST": "127.0.0.1:1",
            "GOOGLE_CLOUD_PROJECT": "p",
            **env,
        }
        command = Command(args, tmp_path / "log", env)
        return command.wait(), command.log

    return run


def fetch(url):
    try:
        with urllib.request.urlopen(url) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def test_help_lists_every_controller_and_marks_the_gated_and_the_off(offline):
    code, text = offline("runcontrollers", "--help", "--feature-gates=AllBeta=false")
    assert code == 0 and all(each.name in text for each in load().descriptors)
    assert "alloydb-instance-controller (gate AlloyDB" in text
    assert "pubsub-orphan-controller (cloud provider" in text


@pytest.mark.parametrize(
    ("flags", "env", "code", "message"),
    [
        (["--controllers=triger"], {}, 2, "did you mean 'trigger'"),
        (["--feature-gates=AloyDB=true"], {}, 2, "did you mean 'AlloyDB'"),
        (
            ["--controllers=broker", "--use-service-account-credentials"],
            {},
            2,
            "serviceaccount-token-controller",
        ),
        ([], {"GOOGLE_CLOUD_PROJECT": ""}, 1, "no Google Cloud project ID"),
        (
            [],
            {"PILOTHOUSE_PUBSUB_ADMIN_RATE": "fast"},
            1,
            "PILOTHOUSE_PUBSUB_ADMIN_RATE='fast': write a whole number",
        ),
        ([], {}, 1, "no kubeconfig at"),
    ],
)
def test_wrong_start_is_one_clear_line(offline, flags, env, code, message):
    result = offline("runcontrollers", *flags, **env)
    assert (result[0], len(result[1].splitlines())) == (code, 1) and message in result[1]


def test_help_lists_our_commands_and_not_djangos(offline):
    code, text = offline("help")
    assert code == 0 and "runcontrollers" in text and "migrate" not in text


def test_controllers_command_needs_no_cluster(offline):
    _, text = offline("controllers", "-o", "json", "--controllers=*,-broker", "--cloud-provider=none")
    states = {each["name"]: each["state"] for each in json.loads(text)["controllers"]}
    assert [states[f"{name}-controller"] for name in ("broker", "trigger", "operator-status")] == [
        "Disabled",
        "Skipped",
        "Running",
    ]


@pytest.mark.slow
def test_standby_is_ready_and_takes_over_on_sigterm_and_from_a_frozen_leader(
    sandbox, namespace, manage, eventually
):
    def start():
        return e.start("--leader-elect=true", *QUICK).manager

    def holder():
        return sandbox.api.get("Lease", "pilothouse-controller-manager", namespace)["spec"].get(
            "holderIdentity"
        )

    e = Eventing(sandbox, namespace, manage)
    first = start()
    first.wait_for("became the leader")
    second = start()
    eventually(lambda: fetch(f"{second.url}/readyz") == (200, "ok\n"))
    assert {each["state"] for each in second.records("controller state")} == {"Standby", "Disabled"}
    assert (
        'leader_election_master_status{name="pilothouse-controller-manager"} 0'
        in fetch(f"{second.url}/metrics")[1]
    )

    identity = holder()
    assert first.stop() == 0
    assert holder() != identity, "it gives up the Lease, so that nobody waits for it to run out"
    assert not [each for each in sandbox.api.list("Lease", namespace) if identity in each["metadata"]["name"]]
    e.broker()
    e.wait("Broker", "default")

    start().wait_for("listening")
    second.signal(signal.SIGSTOP)
    e.trigger("meanwhile")
    e.wait("Trigger", "meanwhile")
    second.signal(signal.SIGCONT)
    assert second.wait() == 1 and "lost leadership" in second.tail(1)


def test_second_manager_with_other_namespaces_is_refused_with_the_reason(sandbox, namespace, manage):
    e = Eventing(sandbox, namespace, manage).start()
    e.broker()
    e.wait("Broker", "default")
    flags = ("--controllers=broker,trigger", "--leader-elect=false", "--address=127.0.0.1:0")
    rival = manage("runcontrollers", *flags, "--namespace=other", env={"PILOTHOUSE_NAMESPACE": namespace})
    assert rival.wait() == 1
    assert f"runs with --namespace={namespace}, and this one with --namespace=other" in rival.tail(1)
    assert not [each for each in rival.records("controller state") if each["state"] == "Running"]


def test_probes_and_metrics(sandbox, namespace, manage, eventually):
    proxy = sandbox.proxy()
    e = Eventing(sandbox, namespace, manage)
    kubeconfig = sandbox.kubeconfig_for(proxy=proxy)
    proxy.cut(new=True)
    url = e.start(f"--kubeconfig={kubeconfig}").manager.url
    assert (fetch(f"{url}/healthz")[0], fetch(f"{url}/readyz")[0]) == (200, 503)
    assert fetch(f"{url}/detail/controllers/broker-controller")[0] == 401
    proxy.resume()
    e.broker()
    e.wait("Broker", "default")
    eventually(
        lambda: (
            'reconcile_total{controller="broker-controller",result="success"} 1.0'
            in fetch(f"{url}/metrics")[1]
        )
    )
    eventually(
        lambda: (
            'pilothouse_condition{status="False",type="BrokerControllerDegraded"} 1'
            in fetch(f"{url}/metrics")[1]
        )
    )
    names = {line.partition("{")[0] for line in fetch(f"{url}/metrics")[1].splitlines()}
    assert names >= {
        "controller_runtime_reconcile_errors_total",
        "controller_runtime_reconcile_time_seconds_bucket",
        "controller_runtime_active_workers",
        "controller_runtime_max_concurrent_reconciles",
        "workqueue_depth",
        "workqueue_adds_total",
        "workqueue_retries_total",
        "rest_client_requests_total",
    }
    assert len(e.manager.records()) == len(e.manager.log.splitlines()), "every line is JSON"


@pytest.mark.slow
def test_each_controller_writes_under_its_own_identity_and_no_further(
    new_sandbox, manage, offline, eventually
):
    sandbox = new_sandbox(crds=False, audit=True)
    documents = list(yaml.safe_load_all(offline("manifests")[1]))
    sandbox.install_crds([each for each in documents if each["kind"] == "CustomResourceDefinition"])
    for each in documents:
        if "Role" in each["kind"]:
            sandbox.api.apply(each)
    kubeconfig = sandbox.kubeconfig_for(sandbox.token_for("pilothouse-manager", sandbox.namespace))
    manager = manage(
        "runcontrollers",
        f"--kubeconfig={kubeconfig}",
        "--address=127.0.0.1:0",
        "--use-service-account-credentials",
        sandbox=sandbox,
    )

    e = Eventing(sandbox, "default", manage)
    e.broker()
    trigger = e.trigger("t", annotations=DELETE)
    e.trigger("lost", subscriber={"ref": {"apiVersion": "v1", "kind": "Service", "name": "none"}})
    e.trigger("forbidden", subscriber={"ref": {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "x"}})
    e.wait("Trigger", "t")
    e.wait("Trigger", "forbidden", status="False", reason="KindForbidden")
    eventually(lambda: e.events("lost"))
    e.delete("Trigger", "t")
    assert e.has_queue(trigger) == (False, False)
    sandbox.api.wait("ControlPlane", "cluster", type="Available")
    started = [
        each["controller"] for each in manager.records("controller state") if each["state"] == "Running"
    ]
    assert started[0] == "serviceaccount-token-controller"

    prefix = f"system:serviceaccount:{sandbox.namespace}:"
    ours = [each for each in sandbox.audit_events() if each["user"]["username"].startswith(prefix)]
    refused = {each["objectRef"]["resource"] for each in ours if each["responseStatus"]["code"] == 403}
    assert refused == {"daemonsets"}
    for resource in ("broker", "trigger"):
        writers = {
            each["user"]["username"]
            for each in ours
            if each["verb"] == "patch" and each["objectRef"]["resource"] == f"{resource}s"
        }
        assert writers == {f"{prefix}{resource}-controller"}

    for account, kind, name in (
        ("trigger-controller", "Broker", "default"),
        ("pilothouse-manager", "Trigger", "lost"),
    ):
        api = Api(
            sandbox.cluster.port, sandbox.cluster.authority, sandbox.token_for(account, sandbox.namespace)
        )
        with pytest.raises(Forbidden):
            api.patch(kind, name, "default", {"metadata": {"labels": {"a": "b"}}})
