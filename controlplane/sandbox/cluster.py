"""Runs etcd, kube-apiserver and, if asked, kube-controller-manager, with their files in one directory."""

import base64
import http.client
import json
import secrets
import shutil
from collections.abc import Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from controlplane.sandbox.api import Api
from controlplane.sandbox.binaries import program
from controlplane.sandbox.process import Process, free_port
from reconcilers.kube.errors import ApiError

_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "None", "users": ["system:apiserver"]}, {"level": "Metadata"}],
}


class Cluster:
    def __init__(self, directory: Path, audit: bool, flags: Sequence[str]) -> None:
        self.directory = directory
        self.port = free_port()
        self.token = secrets.token_urlsafe(24)
        self.authority = directory / "certificates" / "apiserver.crt"
        self.audit_log = directory / "audit.log"
        self.processes: dict[str, Process] = {}
        self._etcd_port = free_port()
        self._flags = list(flags)
        self._audit = audit

    @cached_property
    def api(self) -> Api:
        return Api(self.port, self.authority, self.token)

    def start(self) -> None:
        """Starts an empty cluster, and does not wait for it."""
        shutil.rmtree(self.directory, ignore_errors=True)
        self.directory.mkdir(mode=0o700)
        (self.directory / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        (self.directory / "audit.json").write_text(json.dumps(_AUDIT_POLICY))
        (self.directory / "accounts.key").write_bytes(
            ec.generate_private_key(ec.SECP256R1()).private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.TraditionalOpenSSL,
                serialization.NoEncryption(),
            )
        )
        clients, peers = f"http://127.0.0.1:{self._etcd_port}", f"http://127.0.0.1:{free_port()}"
        etcd = self._run(
            "etcd",
            f"--data-dir={self.directory / 'etcd'}",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            "--heartbeat-interval=20",
            "--election-timeout=100",
            "--unsafe-no-fsync",
        )
        etcd.wait_until(self._etcd_answers, "it was ready")
        self.start_api_server()

    def start_api_server(self) -> None:
        key = self.directory / "accounts.key"
        audit = [f"--audit-policy-file={self.directory / 'audit.json'}", f"--audit-log-path={self.audit_log}"]
        self._run(
            "kube-apiserver",
            f"--etcd-servers=http://127.0.0.1:{self._etcd_port}",
            f"--cert-dir={self.authority.parent}",
            f"--secure-port={self.port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--token-auth-file={self.directory / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-cluster-ip-range=10.0.0.0/16",
            "--disable-admission-plugins=ServiceAccount",
            *(audit if self._audit else []),
            *self._flags,
        )

    def wait_until_ready(self) -> None:
        self.processes["kube-apiserver"].wait_until(self._api_server_answers, "it was ready")

    def stop_api_server(self) -> None:
        self.processes.pop("kube-apiserver").kill()

    def start_controller_manager(self, kubeconfig: Path) -> None:
        self._run(
            "kube-controller-manager",
            f"--kubeconfig={kubeconfig}",
            "--controllers=garbage-collector-controller,namespace-controller,clusterrole-aggregation-controller",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=200",
            "--kube-api-burst=400",
        )

    def compact(self) -> None:
        revision = self._ask_etcd("range", {"key": "AA=="})["header"]["revision"]
        self._ask_etcd("compaction", {"revision": revision, "physical": True})

    def kubeconfig(self, token: str, port: int) -> str:
        authority = base64.b64encode(self.authority.read_bytes()).decode()
        cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority-data": authority}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "sandbox", "user": {"token": token}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
        }
        return json.dumps(config, indent=2)

    def stop(self) -> None:
        # Nothing is kept, and a graceful API server would wait for every open watch.
        while self.processes:
            self.processes.popitem()[1].kill()
        shutil.rmtree(self.directory / "etcd", ignore_errors=True)

    def _run(self, name: str, *flags: str) -> Process:
        self.processes[name] = Process(name, [program(name), *flags], self.directory / f"{name}.log")
        return self.processes[name]

    def _ask_etcd(self, call: str, body: object) -> Any:
        with closing(http.client.HTTPConnection("127.0.0.1", self._etcd_port, timeout=30)) as connection:
            connection.request("POST", f"/v3/kv/{call}", json.dumps(body))
            return json.load(connection.getresponse())

    def _etcd_answers(self) -> bool:
        try:
            return "header" in self._ask_etcd("range", {"key": "AA=="})
        except (OSError, ValueError):
            return False

    def _api_server_answers(self) -> bool:
        try:
            # The key is written after the certificate, so the certificate is whole by then.
            if not self.authority.with_suffix(".key").exists():
                return False
            self.api.raw("GET", "/readyz")
            for name in ("default", "kube-system"):
                self.api.raw("GET", f"/api/v1/namespaces/{name}")
        except ApiError:
            return False
        return True
