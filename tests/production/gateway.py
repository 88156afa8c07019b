"""Traefik outside the cluster, a backend, and sites to map to it.

GATEWAY_API_CRDS names a folder with the Gateway API's own CRDs, to use in place of our loose ones.
"""

import base64
import http.client
import itertools
import json
import os
import socket
import ssl
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import yaml

from controlplane.sandbox.gateway import route_crd
from controlplane.sandbox.process import Process, free_port
from controlplane.sandbox.waiting import eventually
from controlplane.webhook.certificates import new_keyring
from reconcilers.domainmapping.types import GATEWAY_API, ReferenceGrant
from reconcilers.kube.objects import Kind
from reconcilers.runtime.process import clock
from tests.controlplane.webhook.objects import control_plane, mapping
from tests.production.tools import tool

serial = itertools.count()


def document(api_version, kind, name, namespace="", **fields):
    return {
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {"name": name, "namespace": namespace},
        **fields,
    }


def gateway_crds():
    if folder := os.environ.get("GATEWAY_API_CRDS"):
        return [yaml.load(each.read_bytes(), yaml.CSafeLoader) for each in Path(folder).glob("*.yaml")]
    plurals = {"GatewayClass": "gatewayclasses", "BackendTLSPolicy": "backendtlspolicies"}
    names = (*plurals, "Gateway", "HTTPRoute", "GRPCRoute", "TLSRoute")
    kinds = [
        Kind(GATEWAY_API, "v1", each, plurals.get(each, f"{each.lower()}s"), each != "GatewayClass")
        for each in names
    ]
    grants = route_crd(ReferenceGrant.KIND)
    grants["spec"]["versions"].append(grants["spec"]["versions"][0] | {"name": "v1", "storage": False})
    return [*map(route_crd, kinds), grants]


class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.dumps([self.headers["Host"], self.headers["K-Original-Host"], self.path]).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def traefik(sandbox):
    """Serves the Gateway infra/public. The sandbox needs `gateway_crds()`."""
    api, version = sandbox.api, f"{GATEWAY_API}/v1"
    sandbox.http_port, sandbox.https_port = free_port(), free_port()
    api.apply(
        document(version, "GatewayClass", "traefik", spec={"controllerName": "traefik.io/gateway-controller"})
    )
    everyone = {"namespaces": {"from": "All"}}
    web = {"name": "web", "port": sandbox.http_port, "protocol": "HTTP", "allowedRoutes": everyone}
    spec = {"gatewayClassName": "traefik", "listeners": [web]}
    api.apply(document(version, "Gateway", "public", sandbox.create_namespace("infra"), spec=spec))
    argv = [
        tool("traefik"),
        "--global.checkNewVersion=false",
        "--global.sendAnonymousUsage=false",
        f"--entryPoints.web.address=127.0.0.1:{sandbox.http_port}",
        f"--entryPoints.secure.address=127.0.0.1:{sandbox.https_port}",
        "--providers.kubernetesGateway.statusAddress.ip=127.0.0.1",
        "--providers.providersThrottleDuration=100ms",
    ]
    with (
        Process("traefik", argv, sandbox.directory / "traefik.log", sandbox.env),
        ThreadingHTTPServer(("127.0.0.1", 0), Echo) as backend,
    ):
        threading.Thread(target=backend.serve_forever, daemon=True).start()
        sandbox.backend_port = backend.server_port
        yield
        backend.shutdown()


def configure(cluster, **settings):
    gateway = {"namespace": "infra", "name": "public"}
    chosen = {"gateway": gateway, "httpsPort": cluster.https_port, "autocreateClusterDomainClaims": True}
    cluster.api.apply(control_plane(domainMapping=chosen | settings))


def listeners(cluster):
    return [
        each.get("hostname") for each in cluster.api.get("Gateway", "public", "infra")["spec"]["listeners"]
    ]


class Site:
    """A namespace with a backend, a domain and a certificate for it."""

    def __init__(self, cluster, namespace=None):
        self.cluster, self.api, number = cluster, cluster.api, next(serial)
        self.namespace, self.domain = (
            namespace or cluster.create_namespace(f"site-{number}"),
            f"s{number}.example.com",
        )
        self.where = ("DomainMapping", self.domain, self.namespace)
        self.ring = new_keyring(frozenset({self.domain}), clock.now())
        self.api.apply(
            document("v1", "Service", "web", self.namespace, spec={"ports": [{"name": "http", "port": 80}]})
        )
        endpoints = document(
            "discovery.k8s.io/v1", "EndpointSlice", "web", self.namespace, addressType="FQDN"
        )
        endpoints["metadata"]["labels"] = {"kubernetes.io/service-name": "web"}
        endpoints["endpoints"] = [{"addresses": ["127.0.0.1"], "conditions": {"ready": True}}]
        self.api.apply(endpoints | {"ports": [{"name": "http", "port": cluster.backend_port}]})
        self.store_certificate()

    def store_certificate(self):
        pair = {"tls.crt": self.ring.serving.certificate_pem, "tls.key": self.ring.serving.key_pem}
        data = {name: base64.b64encode(pem).decode() for name, pem in pair.items()}
        self.api.apply(
            document("v1", "Secret", self.domain, self.namespace, type="kubernetes.io/tls", data=data)
        )

    def map(self, annotations=None, tls=True):
        made = mapping(self.domain, self.namespace, **{"tls": {"secretName": self.domain}} if tls else {})
        made["metadata"]["annotations"] = annotations or {}
        self.api.apply(made)

    def get(self, scheme):
        """The status, and the redirect's target or what the backend saw. The certificate is verified."""
        port = self.cluster.https_port if scheme == "https" else self.cluster.http_port
        with closing(http.client.HTTPConnection(self.domain, port)) as connection:
            try:
                connection.sock = socket.create_connection(("127.0.0.1", port), 10)
                if scheme == "https":
                    trust = ssl.create_default_context(cadata=self.ring.ca.certificate_pem.decode())
                    connection.sock = trust.wrap_socket(connection.sock, server_hostname=self.domain)
                connection.request("GET", "/cart")
                answer = connection.getresponse()
            except OSError as error:
                return 0, str(error)
            return answer.status, json.load(answer) if answer.status == 200 else answer.getheader("Location")

    def answers(self, scheme, *expected):
        reached = (200, [f"web.{self.namespace}.svc.cluster.local", self.domain, "/cart"])

        def check():
            assert self.get(scheme) == (expected or reached)
            return True

        eventually(check)

    def delete(self):
        self.api.delete(*self.where)
        eventually(lambda: self.api.get(*self.where) is None)
