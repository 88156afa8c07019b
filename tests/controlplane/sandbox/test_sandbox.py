import itertools
import random
import signal
import subprocess

import psutil
import pytest

from controlplane.sandbox import Sandbox
from controlplane.sandbox.api import Api
from controlplane.sandbox.process import Command, free_port
from reconcilers.kube.errors import ConfigurationError, Expired, Forbidden, Unreachable


def config_map(name, namespace, **metadata):
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, "namespace": namespace, **metadata},
    }


def test_client_and_kubectl_see_the_same_objects(sandbox, namespace):
    sandbox.api.apply(config_map("a", namespace))
    sandbox.api.patch("ConfigMap", "a", namespace, {"data": {"k": "v"}})
    assert sandbox.kubectl("get", "cm", "a", "-n", namespace, "-o", "jsonpath={.data.k}") == "v"
    assert [each["metadata"]["name"] for each in sandbox.api.list("configmaps", namespace)] == ["a"]
    assert sandbox.api.delete("ConfigMap", "a", namespace)
    assert sandbox.api.get("ConfigMap", "a", namespace) is None


def test_an_accounts_token_has_no_rights_of_its_own(sandbox, namespace):
    api = Api(sandbox.cluster.port, sandbox.cluster.authority, sandbox.token_for("nobody", namespace))
    with pytest.raises(Forbidden, match=f"system:serviceaccount:{namespace}:nobody"):
        api.list("Secret", namespace)


def test_a_directory_in_use_is_refused_and_left_alone(sandbox):
    with pytest.raises(ConfigurationError, match="a sandbox is running"), Sandbox(sandbox.directory):
        pass
    assert (sandbox.directory / "env").exists()


def test_proxy_stalls_and_cuts(sandbox):
    with sandbox.proxy() as proxy:
        ask = [f"--kubeconfig={sandbox.kubeconfig_for(proxy=proxy)}", "get", "--raw=/readyz"]
        proxy.stall()
        assert sandbox.kubectl(*ask, "--request-timeout=300ms", check=False) != "ok"
        proxy.cut(new=True)
        with pytest.raises(Unreachable):
            Api(proxy.port, sandbox.cluster.authority, sandbox.token).metrics()
        proxy.resume()
        assert sandbox.kubectl(*ask) == "ok"


def test_restart_compaction_audit_and_garbage_collection(new_sandbox, eventually):
    sandbox = new_sandbox(crds=False, audit=True, controller_manager=True)
    owner = sandbox.api.apply(config_map("owner", "default"))["metadata"]
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": owner["uid"]}
    sandbox.api.apply(config_map("owned", "default", ownerReferences=[reference]))
    sandbox.api.delete("ConfigMap", "owner", "default")
    eventually(lambda: sandbox.api.get("ConfigMap", "owned", "default") is None)
    assert any(each["verb"] == "delete" and "/owner" in each["requestURI"] for each in sandbox.audit_events())

    sandbox.stop_api_server()
    with pytest.raises(Unreachable):
        sandbox.api.metrics()
    sandbox.compact()
    sandbox.start_api_server()
    assert sandbox.api.get("Namespace", sandbox.namespace)
    with pytest.raises(Expired):
        sandbox.api.list("ConfigMap", resourceVersion=owner["resourceVersion"], resourceVersionMatch="Exact")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.sandbox
@pytest.mark.slow
def test_command_writes_env_and_leaves_no_process(tmp_path, eventually, number):
    directory = tmp_path / "with space"
    with Command(["sandbox", "--dir", str(directory)], tmp_path / "log") as command:
        command.wait_until((directory / "env").exists, "it wrote env")
        script = '. "$0/env" && kubectl get controlplanes && kubectl get namespace "$PILOTHOUSE_NAMESPACE"'
        subprocess.run(["sh", "-c", script, directory], check=True)
        children = psutil.Process(command.pid).children(recursive=True)
        assert {"etcd", "kube-apiserver"} <= {child.name() for child in children}
        command.signal(number)
        assert command.wait() == (0 if number == signal.SIGTERM else -number)
    eventually(lambda: not any(map(alive, children)))


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_port_that_was_handed_out_is_not_handed_out_again_before_it_is_used(monkeypatch):
    first = free_port()
    picks = itertools.chain([first], range(31_999, 15_000, -1))
    monkeypatch.setattr(random.SystemRandom, "randrange", lambda *_: next(picks))
    assert free_port() != first
