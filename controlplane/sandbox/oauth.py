"""A small HTTPS OAuth server on loopback, with the objects that a real one behind an Ingress would have."""

import json
import ssl
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from controlplane.sandbox.api import Document
from controlplane.sandbox.authority import Authority
from controlplane.sandbox.process import free_port
from controlplane.sandbox.sandbox import Sandbox

FAULTS = ("stopped", "expired", "wrong-host")
NAME = "oauth-server"
NODE_LABELS = {"pilothouse.dev/ingress": "true"}


class OAuthServer:
    """A context manager. It answers the health and discovery paths, and issues no tokens."""

    def __init__(self, sandbox: Sandbox, namespace: str) -> None:
        self.namespace = namespace
        self.authority = Authority()
        self._sandbox = sandbox
        self._port = free_port()
        self.issuer = f"https://localhost:{self._port}"
        discovery = {
            "issuer": self.issuer,
            "authorization_endpoint": f"{self.issuer}/oauth/authorize",
            "token_endpoint": f"{self.issuer}/oauth/token",
        }
        # By path: status and body. A 3xx points at the health path.
        self.answers = {
            "/healthz": (200, "ok"),
            "/.well-known/oauth-authorization-server": (200, json.dumps(discovery)),
        }
        self._server: ThreadingHTTPServer | None = None

    def __enter__(self) -> Self:
        self.stage_objects()
        self.suffer("")
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    @property
    def section(self) -> Document:
        """For the ControlPlane's `spec.oauthServer`."""
        return {
            "issuer": self.issuer,
            "namespace": self.namespace,
            "caConfigMapName": "oauth-ca",
            "ingressNodeSelector": NODE_LABELS,
        }

    def suffer(self, fault: str) -> None:
        """One of FAULTS, or nothing to repair it. A bad certificate is both served and put in the Secret."""
        self._stop()
        host = "elsewhere.invalid" if fault == "wrong-host" else "localhost"
        pair = self.authority.issue(host, lasting=timedelta(days=-1 if fault == "expired" else 30))
        self.put("v1/Secret", "oauth-ingress-cert", stringData=pair)
        if fault != "stopped":
            self._serve(pair)

    def put(self, kind: str, name: str, labels: Document | None = None, **fields: Any) -> None:
        api_version, _, kind = kind.rpartition("/")
        metadata = {"name": name, "namespace": self.namespace, "labels": labels or {}}
        self._sandbox.api.apply({"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields})

    def stage_objects(self) -> None:
        """No kubelet or ingress controller runs here, so the statuses are written too."""
        api, ca = self._sandbox.api, self.authority.pem
        self.put("v1/Node", "ingress-node", NODE_LABELS, spec={"unschedulable": False})
        api.patch_status("v1/Node", "ingress-node", "", {"conditions": [{"type": "Ready", "status": "True"}]})
        self.put("v1/Pod", NAME, spec={"containers": [{"name": "server", "image": NAME}]})
        container = {
            "name": "server",
            "image": NAME,
            "ready": True,
            "restartCount": 0,
            "state": {"running": {}},
        }
        api.patch_status(
            "v1/Pod", NAME, self.namespace, {"phase": "Running", "containerStatuses": [container]}
        )
        self.put("v1/Service", NAME, spec={"ports": [{"port": 443}]})
        # An EndpointSlice refuses loopback. This address is reserved for examples, and nothing dials it.
        endpoint = {"addresses": ["192.0.2.1"], "targetRef": {"kind": "Pod", "name": NAME}}
        labels = {"kubernetes.io/service-name": NAME}
        self.put("discovery.k8s.io/v1/EndpointSlice", NAME, labels, addressType="IPv4", endpoints=[endpoint])
        tls = {"hosts": ["localhost"], "secretName": "oauth-ingress-cert"}
        self.put("networking.k8s.io/v1/Ingress", NAME, spec={"rules": [{"host": "localhost"}], "tls": [tls]})
        status = {"loadBalancer": {"ingress": [{"ip": "127.0.0.1"}]}}
        api.patch_status("networking.k8s.io/v1/Ingress", NAME, self.namespace, status)
        self.put("v1/ConfigMap", "oauth-ca", data={"ca-bundle.crt": ca})
        serving = self.authority.issue(f"{NAME}.{self.namespace}.svc")
        self.put("v1/Secret", "oauth-serving-cert", stringData={**serving, "ca.crt": ca})
        self.put("v1/Secret", "oauth-client-cert", stringData=self.authority.issue("kube-apiserver"))

    def _serve(self, pair: dict[str, str]) -> None:
        answers = self.answers

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                status, body = answers.get(self.path, (404, ""))
                self.send_response(status)
                self.send_header("Location", "/healthz")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body.encode())

            def log_message(self, *_: object) -> None:
                pass

        class Server(ThreadingHTTPServer):
            def handle_error(self, *_: object) -> None:
                """A client that refuses our certificate is expected."""

        file = self._sandbox.cluster.directory / f"oauth-{self._port}.pem"
        file.write_text("".join(pair.values()))
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(file)
        self._server = server = Server(("127.0.0.1", self._port), Handler)
        server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()

    def _stop(self) -> None:
        if self._server is not None:
            self._server.shutdown()
            self._server.server_close()
            self._server = None
