"""The nine controllers against a real HTTPS server, each under its own generated role."""

import base64
import json
import secrets
from datetime import timedelta

import pytest
import yaml

from controlplane.install.objects.rbac import MANAGER, manager_rbac
from controlplane.sandbox.oauth import NAME, OAuthServer
from controlplane.sandbox.waiting import eventually
from reconcilers.registry import load
from reconcilers.runtime.manager.selection import select

pytestmark = pytest.mark.slow

NINE = [each for each in load().descriptors if any(gate.name == "OAuthServerHealth" for gate in each.gates)]
THEIRS = {type for each in NINE for type in each.operator_conditions}
INGRESS = "networking.k8s.io/v1/Ingress"
RENDERED = [("Secret", "oauth-session"), ("Secret", "webhook-authentication-integrated-oauth")] + [
    ("ConfigMap", name) for name in ("oauth-config", "oauth-service-ca", "oauth-metadata")
]
PROBES_FAIL = {
    "OAuthServerRouteEndpointAccessibleControllerAvailable": "EndpointUnavailable",
    "OAuthServerRouteEndpointAccessibleControllerDegraded": "SyncError",
    "WellKnownAvailable": "NotReady",
    "WellKnownReadyControllerDegraded": "SyncError",
}


class Watched:
    def __init__(self, sandbox, server, manager):
        self.api, self.server, self.manager, self.namespace = sandbox.api, server, manager, server.namespace

    def conditions(self):
        found = self.api.get("ControlPlane", "cluster").get("status", {}).get("conditions", [])
        return {each["type"]: each for each in found}

    def expect(self, wrong):
        """Exactly these of the nine's conditions are bad, with these reasons. Returns their messages."""

        def matches():
            conditions = {type: each for type, each in self.conditions().items() if type in THEIRS}
            assert set(conditions) == THEIRS
            bad = {
                t: c
                for t, c in conditions.items()
                if c["status"] != ("True" if t.endswith("Available") else "False")
            }
            assert {type: each["reason"] for type, each in bad.items()} == wrong
            return [each["message"] for each in bad.values()] or True

        return eventually(matches)

    def configure(self, **spec):
        self.api.patch("ControlPlane", "cluster", "", {"spec": spec})

    def probe_now(self):
        annotations = {"pilothouse.dev/reconcile-requested-at": secrets.token_hex(4)}
        self.api.patch("ControlPlane", "cluster", "", {"metadata": {"annotations": annotations}})

    def data(self, kind, name):
        found = eventually(lambda: self.api.get(kind, name, self.namespace)).get("data", {})
        return {
            key: base64.b64decode(value).decode() if kind == "Secret" else value
            for key, value in found.items()
        }


@pytest.fixture(scope="module")
def watched(module_new_sandbox, module_manage):
    sandbox = module_new_sandbox()
    controllers = ",".join(
        ["serviceaccount-token", "operator-status-controller", *(each.name for each in NINE)]
    )
    for each in manager_rbac(
        select(load(), controllers, "AllAlpha=true").enabled, sandbox.namespace, per_controller=True
    ):
        sandbox.api.apply(each)
    with OAuthServer(sandbox, sandbox.create_namespace("oauth")) as server:
        manager = module_manage(
            "runcontrollers",
            f"--controllers={controllers}",
            "--feature-gates=OAuthServerHealth=true",
            "--use-service-account-credentials",
            f"--kubeconfig={sandbox.kubeconfig_for(sandbox.token_for(MANAGER, sandbox.namespace))}",
            "--address=127.0.0.1:0",
            sandbox=sandbox,
        )
        eventually(lambda: sandbox.api.get("ControlPlane", "cluster"))
        yield Watched(sandbox, server, manager)


@pytest.fixture
def w(watched):
    """Each test starts by repairing what the last one broke, which also shows that every condition clears."""
    watched.server.stage_objects()
    watched.server.suffer("")
    inertia = {"degradedSeconds": 0, "unavailableSeconds": 0}
    watched.configure(oauthServer=watched.server.section, managementState="Managed", inertia=inertia)
    watched.probe_now()
    watched.expect({})
    return watched


def test_healthy_server_has_its_objects_rendered_and_no_secret_shows(w):
    assert len(NINE) == 9
    w.api.wait("ControlPlane", "cluster", type="Available")
    session = w.data("Secret", "oauth-session")
    assert {name: len(value) for name, value in session.items()} == {"authentication": 64, "encryption": 32}
    assert (
        json.loads(w.data("ConfigMap", "oauth-config")["config.json"])["serviceURL"]
        == "https://oauth-server.oauth.svc"
    )
    assert w.data("ConfigMap", "oauth-service-ca") == {"service-ca.crt": w.server.authority.pem}
    assert json.loads(w.data("ConfigMap", "oauth-metadata")["oauthMetadata"]) == {
        "issuer": w.server.issuer,
        "authorization_endpoint": f"{w.server.issuer}/oauth/authorize",
        "token_endpoint": f"{w.server.issuer}/oauth/token",
        "response_types_supported": ["code"],
    }
    key = w.api.get("Secret", "oauth-client-cert", "oauth")["data"]["tls.key"]
    eventually(lambda: key in w.data("Secret", RENDERED[1][1])["kubeConfig"])
    kubeconfig = yaml.safe_load(w.data("Secret", RENDERED[1][1])["kubeConfig"])
    assert kubeconfig["clusters"][0]["cluster"]["server"] == f"{w.server.issuer}/tokenreview"
    shown = w.manager.log + json.dumps(w.conditions())
    assert key not in shown and session["encryption"] not in shown


@pytest.mark.parametrize(
    ("fault", "more", "cause"),
    [
        ("stopped", {}, "cannot connect"),
        ("expired", {"RouterCertsDegraded": "InvalidServerCertRouterCerts"}, "expired"),
        ("wrong-host", {"RouterCertsDegraded": "InvalidServerCertRouterCerts"}, "localhost"),
    ],
)
def test_fault_of_the_server_turns_exactly_its_conditions(w, fault, more, cause):
    w.server.suffer(fault)
    w.probe_now()
    eventually(lambda: all(cause in message for message in w.expect(PROBES_FAIL | more)))
    w.api.wait("ControlPlane", "cluster", type="Available", status="False")
    eventually(lambda: "WellKnownReadyController_SyncError" in w.conditions()["Degraded"]["reason"])


def test_probes_repeat_by_themselves_and_an_unchanged_fault_is_not_written_again(w):
    def failures():
        return len(w.manager.records("pass failed"))

    w.server.suffer("stopped")
    w.expect(PROBES_FAIL)
    eventually(
        lambda: all(w.conditions()[type]["reason"].count("::") == 1 for type in ("Available", "Degraded"))
    )
    eventually(lambda: w.conditions()["Degraded"]["message"].count("cannot connect") == 2)
    before, seen = w.conditions(), failures()
    eventually(lambda: failures() >= seen + 2)
    assert w.conditions() == before


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((302, ""), "the answer is 302"),
        ((200, "<html>"), "no JSON object"),
        ((200, '{"issuer": "https://other"}'), "issuer is https://other, not https://localhost"),
        ((200, " " * 2**21), "over 1 MiB"),
    ],
    ids=["redirect", "html", "other issuer", "huge"],
)
def test_wrong_discovery_document_is_not_ready(w, monkeypatch, answer, cause):
    monkeypatch.setitem(w.server.answers, "/.well-known/oauth-authorization-server", answer)
    w.probe_now()
    assert (
        cause
        in w.expect({"WellKnownAvailable": "NotReady", "WellKnownReadyControllerDegraded": "SyncError"})[0]
    )


@pytest.mark.parametrize(
    ("kind", "name", "patch", "wrong"),
    [
        (
            "v1/Node",
            "ingress-node",
            {"spec": {"unschedulable": True}},
            {"ReadyIngressNodesAvailable": "NoReadyIngressNodes"},
        ),
        ("v1/Pod", NAME, None, {"IngressStatePodsDegraded": "UnhealthyPods"}),
        ("EndpointSlice", NAME, None, {"IngressStateEndpointsDegraded": "MissingEndpoints"}),
        ("EndpointSlice", NAME, {"endpoints": []}, {"IngressStateEndpointsDegraded": "MissingSubsets"}),
        (
            "EndpointSlice",
            NAME,
            {"endpoints": [{"addresses": ["192.0.2.1"], "conditions": {"ready": False}}]},
            {"IngressStateEndpointsDegraded": "NonReadyEndpoints"},
        ),
        (
            "v1/Service",
            NAME,
            None,
            {"OAuthConfigServiceDegraded": "GetFailed", "OAuthServiceDegraded": "GetFailed"},
        ),
        (INGRESS, NAME, {"spec": {"rules": [{"host": "other"}]}}, {"RouterCertsDegraded": "NoIngressDomain"}),
        (
            INGRESS,
            NAME,
            None,
            {
                "OAuthConfigRouteDegraded": "NotFound",
                "OAuthServerRouteEndpointAccessibleControllerAvailable": "ResourceNotFound",
                "RouteDegraded": "FailedGet",
                "RouterCertsDegraded": "NoIngressConfig",
                "WellKnownAvailable": "PrereqsNotReady",
            },
        ),
        ("Secret", "oauth-ingress-cert", None, {"RouterCertsDegraded": "NoRouterCertSecret"}),
        (
            "Secret",
            "oauth-ingress-cert",
            {"data": {"tls.crt": None}},
            {"RouterCertsDegraded": "MissingRouterCertsPEM"},
        ),
        (
            "Secret",
            "oauth-ingress-cert",
            {"stringData": {"tls.crt": "x"}},
            {"RouterCertsDegraded": "MalformedRouterCertsPEM"},
        ),
        (
            "ConfigMap",
            "oauth-ca",
            {"data": {"ca-bundle.crt": "x"}},
            {
                "OAuthServerRouteEndpointAccessibleControllerAvailable": "ResourceNotFound",
                "RouterCertsDegraded": "MalformedIngressCACertsPem",
                "WebhookAuthenticatorControllerDegraded": "SyncError",
                "WellKnownAvailable": "PrereqsNotReady",
            },
        ),
        ("Secret", "oauth-serving-cert", None, {"SystemServiceCAConfigDegraded": "MissingSystemServingCert"}),
        (
            "Secret",
            "oauth-serving-cert",
            {"data": {"ca.crt": None}},
            {"SystemServiceCAConfigDegraded": "MissingCA"},
        ),
        (
            "Secret",
            "oauth-serving-cert",
            {"stringData": {"ca.crt": "x"}},
            {"SystemServiceCAConfigDegraded": "InvalidServingCert"},
        ),
        (
            "Secret",
            "oauth-client-cert",
            None,
            {
                "AuthenticatorCertKeyProgressing": "WaitingForCertKey",
                "WebhookAuthenticatorControllerDegraded": "SyncError",
            },
        ),
        (
            "Secret",
            "oauth-client-cert",
            {"stringData": {"tls.key": "x"}},
            {"WebhookAuthenticatorControllerDegraded": "SyncError"},
        ),
    ],
)
def test_broken_input_turns_exactly_its_conditions_and_is_named(w, kind, name, patch, wrong):
    w.api.patch(kind, name, w.namespace, patch) if patch else w.api.delete(kind, name, w.namespace)
    assert all(kind == "v1/Node" or f"oauth/{name}" in message for message in w.expect(wrong))


def test_certificate_that_expires_while_nothing_changes_is_noticed(w):
    pair = w.server.authority.issue("localhost", lasting=timedelta(seconds=3))
    w.server.put("v1/Secret", "oauth-ingress-cert", stringData=pair)
    assert "expired at" in w.expect({"RouterCertsDegraded": "InvalidServerCertRouterCerts"})[0]


def test_private_ca_is_not_among_the_systems_roots(w):
    w.configure(oauthServer={"caConfigMapName": None})
    w.expect(PROBES_FAIL | {"RouterCertsDegraded": "InvalidServerCertRouterCerts"})


def test_session_keys_are_kept_while_valid_and_rendered_objects_are_repaired(w):
    session, metadata = w.data("Secret", "oauth-session"), w.data("ConfigMap", "oauth-metadata")
    w.api.patch("ConfigMap", "oauth-metadata", "oauth", {"data": {"oauthMetadata": "{}"}})
    w.api.delete("ConfigMap", "oauth-config", "oauth")
    eventually(
        lambda: w.data("ConfigMap", "oauth-metadata") == metadata and w.data("ConfigMap", "oauth-config")
    )
    assert w.data("Secret", "oauth-session") == session
    w.api.patch("Secret", "oauth-session", "oauth", {"data": None})
    assert eventually(lambda: w.data("Secret", "oauth-session")) != session


def test_removed_deletes_only_what_was_rendered_and_releases_the_conditions(w):
    w.configure(managementState="Removed")
    eventually(lambda: THEIRS.isdisjoint(w.conditions()))
    assert not any(w.api.get(kind, name, "oauth") for kind, name in RENDERED)
    assert w.api.get("Secret", "oauth-serving-cert", "oauth") and w.api.get("ConfigMap", "oauth-ca", "oauth")


def test_without_the_section_the_conditions_are_released(w):
    w.configure(oauthServer=None)
    eventually(lambda: THEIRS.isdisjoint(w.conditions()))
    assert w.conditions()["Degraded"]["status"] == "False"
