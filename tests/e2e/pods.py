"""Stands in for the kubelet: runs each container of the stored Deployments as a process, from the wheel.

There is no container here, so three things differ from a pod. Addresses move to free ports on loopback, the webhook
registers by URL since no Service can be reached, and the folder of the token is under one of the container's own.
"""

import base64
import json
import os
import re
import site
import ssl
import subprocess
import sys
import urllib.request
from pathlib import Path

from controlplane.sandbox.binaries import program
from controlplane.sandbox.process import Process, free_port
from controlplane.sandbox.waiting import eventually

ROOT = Path(__file__).parents[2]
APPLY = ("apply", "--server-side", "--field-manager=pilothouse")

_MOVE_THE_ROOT = """
import os
if root := os.environ.get("CONTAINER_ROOT"):
    try:
        from reconcilers.kube import kubeconfig
        kubeconfig.POD_FOLDER = root / kubeconfig.POD_FOLDER.relative_to("/")
    except ImportError:  # a release up to 0.2.0
        from kubernetes.aio.config import incluster_config as config
        config.SERVICE_TOKEN_FILENAME = root + config.SERVICE_TOKEN_FILENAME
        config.SERVICE_CERT_FILENAME = root + config.SERVICE_CERT_FILENAME
"""


def install_wheel(folder, source=ROOT):
    """A virtual environment with the wheel, which borrows this one's libraries."""

    def run(*args):
        subprocess.run([sys.executable, "-m", *args], check=True, capture_output=True, cwd=folder)

    run("build", "--wheel", "--no-isolation", f"--outdir={folder}", source)
    run("venv", "--without-pip", "venv")
    (wheel,) = folder.glob("*.whl")
    run("pip", "--python=venv/bin/python", "install", "--no-deps", "--no-index", wheel)
    (packages,) = folder.glob("venv/lib/*/site-packages")
    (packages / "container_root.py").write_text(_MOVE_THE_ROOT)
    (packages / "borrowed.pth").write_text("\n".join([*site.getsitepackages(), "import container_root"]))
    return folder / "venv" / "bin"


class Install:
    def __init__(self, sandbox, programs):
        self.sandbox, self.api, self.programs = sandbox, sandbox.api, programs

    def pilothouse(self, *args):
        env = {**os.environ, **self.sandbox.env, "PYTHONPATH": ""}
        argv = [self.programs / "pilothouse", *args]
        return subprocess.run(argv, env=env, cwd=self.programs, capture_output=True, text=True, timeout=180)

    def doctor(self, *args):
        """What is not well, by check."""
        done = self.pilothouse("doctor", "-o", "json", *args)
        findings = json.loads(done.stdout)["findings"]
        assert done.returncode == any(each["result"] == "failed" for each in findings)
        return {each["check"]: each for each in findings if each["result"] in ("failed", "warning")}

    def apply(self, *flags):
        """Whatever the server warns of is an error."""
        for_pods = self.sandbox.env.keys() - {"KUBECONFIG", "GOOGLE_CLOUD_PROJECT", "PILOTHOUSE_NAMESPACE"}
        settings = [f"--set={name}={self.sandbox.env[name]}" for name in sorted(for_pods)]
        settings.append("--set=PILOTHOUSE_BACKLOG_SECONDS=2")
        printed = self.pilothouse("manifests", "--image=example.com/pilothouse:1", *settings, *flags)
        assert printed.returncode == 0, printed.stderr
        self.sandbox.kubectl(*APPLY, "--warnings-as-errors", "-f-", stdin=printed.stdout)


def publish_tokens(sandbox):
    """The parts of kube-controller-manager that fill in a token Secret and kube-root-ca.crt."""
    flags = [
        f"--kubeconfig={sandbox.kubeconfig}",
        "--controllers=serviceaccount-token-controller,root-ca-certificate-publisher-controller",
        f"--service-account-private-key-file={sandbox.cluster.directory / 'accounts.key'}",
        f"--root-ca-file={sandbox.cluster.authority}",
        "--leader-elect=false",
        "--secure-port=0",
    ]
    return Process("tokens", [program("kube-controller-manager"), *flags], sandbox.directory / "tokens.log")


class Container(Process):
    def __init__(self, sandbox, programs, pod, spec, ports, webhook_url=None):
        self.spec = spec
        self.ports = {each["name"]: ports.get(each["name"]) or free_port() for each in spec.get("ports", ())}
        moved = {str(each["containerPort"]): self.ports[each["name"]] for each in spec.get("ports", ())}
        args = [
            re.sub(r"=(?:0\.0\.0\.0)?:(\d+)$", lambda m: f"=127.0.0.1:{moved[m[1]]}", each)
            for each in spec["args"]
        ]
        if args[0] == "runwebhook":
            args.append(f"--url={webhook_url or self.url('https')}")

        self.programs, self.root = programs, sandbox.directory / f"{spec['name']}-{free_port()}"
        self._sandbox, self._pod = sandbox, pod
        self.files = {}
        self.fill_volumes()
        self.env = {
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": str(sandbox.cluster.port),
            **{each["name"]: each["value"] for each in spec["env"]},
        }
        super().__init__(spec["name"], self.argv([*spec["command"], *args]), self.root / "log")

    def argv(self, command):
        env = {"PATH": self.programs, "HOME": self.root, "CONTAINER_ROOT": self.root, **self.env}
        command = [each.replace("=/var/run/", f"={self.root}/var/run/") for each in command]
        return ["env", "-i", *(f"{name}={value}" for name, value in env.items()), *command]

    def folder_of(self, mount):
        return self.root / mount["mountPath"].lstrip("/")

    def is_shared(self, mount):
        mounts = [each["name"] for container in self._pod["containers"] for each in container["volumeMounts"]]
        return mounts.count(mount["name"]) > 1

    def fill_volumes(self):
        """As the kubelet does, it replaces each file in one step, and gets a new token each time."""
        volumes = {each["name"]: each for each in self._pod["volumes"]}
        for mount in self.spec["volumeMounts"]:
            folder = self.folder_of(mount)
            if self.is_shared(mount) and not folder.exists():
                (shared := self._sandbox.directory / "volumes" / mount["name"]).mkdir(
                    parents=True, exist_ok=True
                )
                folder.parent.mkdir(parents=True, exist_ok=True)
                folder.symlink_to(shared)
            folder.mkdir(parents=True, exist_ok=True)
            for name, text in _contents(self._sandbox, self._pod, volumes[mount["name"]]).items():
                (folder / "draft").write_text(text)
                (folder / "draft").replace(folder / name)
                self.files[name] = text

    def url(self, port):
        return f"{'https' if port == 'https' else 'http'}://127.0.0.1:{self.ports[port]}"

    def get(self, port, path, token=None):
        request = urllib.request.Request(self.url(port) + path)
        if token:
            request.add_header("Authorization", f"Bearer {token}")
        # The kubelet does not verify a probe's certificate either.
        with urllib.request.urlopen(
            request, timeout=30, context=ssl._create_unverified_context()
        ) as response:
            return response.read().decode()

    def wait_for_probes(self):
        def passes(probe):
            assert self.url(probe["port"]).startswith(f"{probe['scheme'].lower()}:")
            try:
                return self.get(probe["port"], probe["path"])
            except OSError:
                return None

        start = self.spec["startupProbe"]
        seconds = start["periodSeconds"] * start["failureThreshold"]
        for name in ("startupProbe", "livenessProbe", "readinessProbe"):
            self.wait_until(
                lambda name=name: passes(self.spec[name]["httpGet"]), f"its {name} passed", seconds
            )


def start_containers(sandbox, programs, stack, runtime=Container):
    """One replica of each Deployment, once it is ready, by the containers' names."""
    containers = {}
    for deployment in sandbox.api.list("Deployment", sandbox.namespace):
        pod = deployment["spec"]["template"]["spec"]
        for spec in pod["containers"]:
            ports = {"http": int(sandbox.broker_address.split(":")[1])} if spec["name"] == "broker" else {}
            containers[spec["name"]] = stack.enter_context(runtime(sandbox, programs, pod, spec, ports))
    for each in containers.values():
        each.wait_for_probes()
    return containers


def _contents(sandbox, pod, volume):
    def data(kind, name, keys):
        return eventually(
            lambda: {
                each["path"]: (sandbox.api.get(kind, name, sandbox.namespace) or {})["data"][each["key"]]
                for each in keys
            }
        )

    if secret := volume.get("secret"):
        name = secret["secretName"]
        if "items" in secret:
            encoded = data("Secret", name, secret["items"])
        else:
            encoded = sandbox.api.get("v1/Secret", name, sandbox.namespace)["data"]
        return {name: base64.b64decode(value).decode() for name, value in encoded.items()}
    files = {}
    for source in volume.get("projected", {}).get("sources", ()):
        if token := source.get("serviceAccountToken"):
            files[token["path"]] = sandbox.token_for(pod["serviceAccountName"], sandbox.namespace)
        else:
            files |= data("ConfigMap", source["configMap"]["name"], source["configMap"]["items"])
    return files
