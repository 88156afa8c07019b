"""Both controllers and `cleanup` on a real API server, each controller under its generated RBAC."""

import base64
import itertools
import json
import shlex
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from controlplane.install.objects.rbac import manager_rbac
from controlplane.sandbox.authority import Authority
from controlplane.sandbox.gateway import ROUTE_KINDS, gateway_document, report, route_crd
from controlplane.sandbox.process import free_port
from controlplane.sandbox.waiting import eventually
from controlplane.webhook.certificates import new_keyring
from reconcilers.domainmapping.leftovers import CONDITION
from reconcilers.domainmapping.types import Gateway, ReferenceGrant
from reconcilers.registry import load
from reconcilers.runtime.manager.selection import select
from reconcilers.runtime.process import clock
from tests.controlplane.webhook.objects import control_plane, mapping

CONTROLLERS = "serviceaccount-token,domainmapping,domainmapping-leftovers-controller"
INGRESS = "ingresses.networking.internal.knative.dev"
GATEWAY = {"namespace": "infra", "name": "public"}
SERVING = "knative-serving"
LEASE = "{}.knative.dev.serving.pkg.reconciler.domainmapping.reconciler.00-of-01"
serial = itertools.count()


def document(api_version, kind, name, namespace, labels=None, **fields):
    metadata = {"name": name, "namespace": namespace, "labels": labels or {}}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def service(name, namespace, *ports):
    spec = {"ports": [{"name": f"p{each}", "port": each} for each in ports]}
    return document("v1", "Service", name, namespace, spec=spec)


def claim(domain, namespace):
    spec = {"namespace": namespace}
    return document("networking.internal.knative.dev/v1alpha1", "ClusterDomainClaim", domain, "", spec=spec)


def lease(name, seconds=600):
    spec = {"holderIdentity": "pod", "leaseDurationSeconds": seconds, "renewTime": clock.micro_timestamp()}
    return document("coordination.k8s.io/v1", "Lease", name, SERVING, spec=spec)


def deployment(name, **labels):
    pod = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "main", "image": "none"}]}}
    spec = {"selector": {"matchLabels": {"app": name}}, "template": pod}
    return document("apps/v1", "Deployment", name, SERVING, labels, spec=spec)


class Tenant:
    """A namespace with the Service `web`, and a domain of its own."""

    def __init__(self, sandbox):
        self.api = sandbox.api
        self.namespace = sandbox.create_namespace(f"tenant-{next(serial)}")
        self.domain = f"{self.namespace}.example.com"
        self.where = ("DomainMapping", self.domain, self.namespace)
        self.mark = {
            "pilothouse.dev/made-for": f"domainmappings.serving.knative.dev/{self.namespace}/{self.domain}"
        }
        self.api.apply(service("web", self.namespace, 80))

    def map(self, annotations=None, **spec):
        made = mapping(self.domain, self.namespace, **spec)
        made["metadata"]["annotations"] = annotations or {}
        return self.api.apply(made)

    def wait(self, status="True", reason=None):
        return self.api.wait(*self.where, status=status, reason=reason)

    def route(self, kind="HTTPRoute", suffix=""):
        return self.api.get(kind, self.domain + suffix, self.namespace)

    def accept(self, kind="HTTPRoute", suffix="", refusal=""):
        report(self.api, eventually(lambda: self.route(kind, suffix)), refusal)

    def says(self, words):
        eventually(lambda: words in self.api.condition(*self.where)["message"])

    def secret(self, certificate, key):
        data = {"tls.crt": base64.b64encode(certificate).decode(), "tls.key": base64.b64encode(key).decode()}
        self.api.apply(document("v1", "Secret", "tls", self.namespace, data=data))

    def delete(self):
        self.api.delete(*self.where)
        eventually(lambda: self.api.get(*self.where) is None)


@pytest.fixture(scope="module")
def cluster(module_new_sandbox, module_manage):
    sandbox = module_new_sandbox(
        audit=True,
        extra_crds=[route_crd(kind) for kind in (*ROUTE_KINDS[:2], Gateway.KIND, ReferenceGrant.KIND)],
    )
    sandbox.create_namespace(SERVING)
    sandbox.create_namespace(GATEWAY["namespace"])
    for each in manager_rbac(select(load(), CONTROLLERS).enabled, sandbox.namespace, per_controller=True):
        sandbox.api.apply(each)
    # What kube-controller-manager would gather from the ClusterRoles that are labelled as addressable.
    rule = {"apiGroups": ["eventing.knative.dev"], "resources": ["brokers"], "verbs": ["list", "watch"]}
    sandbox.api.patch("ClusterRole", "pilothouse-addressable-reader", "", {"rules": [rule]})
    kubeconfig = sandbox.kubeconfig_for(sandbox.token_for("pilothouse-manager", sandbox.namespace))
    flags = (
        f"--kubeconfig={kubeconfig}",
        f"--controllers={CONTROLLERS}",
        "--use-service-account-credentials",
    )
    sandbox.manager = module_manage("runcontrollers", "--address=127.0.0.1:0", *flags, sandbox=sandbox)
    return sandbox


def configure(cluster, **settings):
    cluster.api.apply(gateway_document(**settings.get("gateway") or GATEWAY))
    chosen = {
        "gateway": GATEWAY,
        "tlsListener": "ListenerSet",
        "autocreateClusterDomainClaims": True,
        **settings,
    }
    cluster.api.apply(
        control_plane(domainMapping={key: value for key, value in chosen.items() if value is not None})
    )


@pytest.fixture
def tenant(cluster):
    configure(cluster)
    return Tenant(cluster)


def test_mapping_is_not_ready_without_its_gateway_whatever_its_route_last_said(cluster, tenant):
    tenant.map()
    tenant.accept()
    tenant.wait()
    where = ("gateways.gateway.networking.k8s.io", GATEWAY["name"], GATEWAY["namespace"])
    cluster.api.patch_status(
        *where, {"conditions": [{"type": "Programmed", "status": "False", "reason": "NoAddress"}]}
    )
    tenant.wait("False", "GatewayNotReady")
    cluster.api.delete(*where)
    tenant.wait("False", "GatewayNotFound")
    configure(cluster)
    tenant.wait()


def test_readiness_follows_the_current_generation_of_the_route_and_deleting_releases_the_claim(
    cluster, tenant
):
    tenant.map()
    tenant.wait("Unknown", "IngressNotConfigured")
    tenant.accept(refusal="NotAllowedByListeners")
    tenant.wait("False", "NotAllowedByListeners")
    tenant.accept()
    status = tenant.wait()["status"]
    assert status["url"] == status["address"]["url"] == f"http://{tenant.domain}"
    assert {
        each["type"]: each.get("reason") for each in status["conditions"] if each["status"] == "True"
    } == {
        "CertificateProvisioned": "TLSNotEnabled",
        **dict.fromkeys(["DomainClaimed", "IngressReady", "Ready", "ReferenceResolved"]),
    }

    tenant.api.apply(service("next", tenant.namespace, 8080))
    tenant.map(ref={"apiVersion": "v1", "kind": "Service", "name": "next"})
    tenant.wait("Unknown", "IngressNotConfigured")
    (backend,) = tenant.route()["spec"]["rules"][0]["backendRefs"]
    assert (backend["name"], backend["port"]) == ("next", 8080)
    tenant.accept()
    tenant.wait()

    tenant.delete()
    assert tenant.route() is None and tenant.api.get("ClusterDomainClaim", tenant.domain) is None
    calls = [
        each for each in cluster.audit_events() if each.get("objectRef", {}).get("name") == tenant.domain
    ]
    ours = [each for each in calls if each["user"]["username"].endswith(":domainmapping-controller")]
    writes = [(each["verb"], each["objectRef"]["resource"]) for each in ours if each["verb"] != "get"]
    assert writes.count(("patch", "httproutes")) == 2
    assert [each[1] for each in writes if each[0] == "delete"] == ["httproutes", "clusterdomainclaims"]


def test_edited_route_is_repaired_and_a_foreign_one_is_left_alone(tenant):
    foreign = document("gateway.networking.k8s.io/v1", "HTTPRoute", tenant.domain, tenant.namespace, spec={})
    foreign = tenant.api.create(foreign)
    tenant.map()
    tenant.wait("False", "NotOwned")
    tenant.delete()
    assert tenant.route() == foreign
    tenant.map(annotations={"team": "checkout"})
    tenant.api.delete("HTTPRoute", tenant.domain, tenant.namespace)
    eventually(
        lambda: (tenant.route() or {})["metadata"]["annotations"] == {"team": "checkout", **tenant.mark}
    )
    tenant.api.patch(
        "HTTPRoute", tenant.domain, tenant.namespace, {"spec": {"hostnames": ["else.example.com"]}}
    )
    eventually(lambda: tenant.route()["spec"]["hostnames"] == [tenant.domain])
    tenant.map()
    eventually(lambda: tenant.route()["metadata"]["annotations"] == tenant.mark)


def test_route_that_was_restored_without_its_owner_reference_is_taken_back(tenant):
    tenant.map()
    tenant.accept()
    saved = tenant.route()
    tenant.delete()
    kept = {key: saved["metadata"][key] for key in ("name", "namespace", "annotations")}
    restored = tenant.api.create({**saved, "metadata": kept})
    owner = tenant.map()
    tenant.accept()
    tenant.wait()
    route = tenant.route()["metadata"]
    assert route["uid"] == restored["metadata"]["uid"]
    assert [each["uid"] for each in route["ownerReferences"]] == [owner["metadata"]["uid"]]


def test_domain_is_denied_by_default_and_the_refusal_gives_the_claim(cluster, tenant):
    configure(cluster, autocreateClusterDomainClaims=None)
    tenant.map()
    tenant.wait("False", "NotGranted")
    _, claim, _, *command = shlex.split(tenant.api.condition(*tenant.where)["message"].partition("it: ")[2])
    assert tenant.route() is None
    cluster.kubectl(*command[1:], stdin=claim)
    tenant.accept()
    tenant.wait()


def test_claim_that_was_made_for_a_mapping_stays_once_no_more_are_made(cluster, tenant):
    tenant.map()
    tenant.accept()
    configure(cluster, autocreateClusterDomainClaims=None)
    other = Tenant(cluster)
    other.map()
    other.wait("False", "NotGranted")
    tenant.delete()
    tenant.map()
    eventually(lambda: tenant.api.condition(*tenant.where, type="DomainClaimed").get("status") == "True")


def test_certificate_that_expires_or_is_for_another_name_is_not_ready_but_stays_served(tenant):
    def use(*hosts, **options):
        pair = Authority().issue(*hosts, **options)
        tenant.secret(pair["tls.crt"].encode(), pair["tls.key"].encode())

    use("other.example.com")
    tenant.map(tls={"secretName": "tls"})
    tenant.wait("False", "CertificateNameMismatch")
    use("*.example.com", lasting=timedelta(seconds=2))
    tenant.wait("False", "CertificateExpired")
    assert tenant.route() and tenant.route("ListenerSet")


def test_gkes_gateway_takes_15_certificates_and_its_classic_class_only_the_original_host(cluster, tenant):
    configure(cluster, gateway=GATEWAY | {"name": "gke"}, tlsListener=None)
    gateway = gateway_document("infra", "gke", "gke-l7-gxlb")
    theirs = {
        "name": "theirs",
        "protocol": "HTTPS",
        "tls": {"certificateRefs": [{"name": str(each)} for each in range(15)]},
    }
    gateway["spec"]["listeners"].append(theirs)
    cluster.api.apply(gateway)
    tenant.map()
    tenant.wait("False", "GatewayCannotRewrite")
    assert tenant.route() is None
    preserved = {"pilothouse.dev/preserve-host": "true"}
    tenant.map(preserved)
    tenant.accept()
    tenant.wait()
    assert "filters" not in tenant.route()["spec"]["rules"][0]

    pair = Authority().issue(tenant.domain)
    tenant.secret(pair["tls.crt"].encode(), pair["tls.key"].encode())
    tenant.map(preserved, tls={"secretName": "tls"})
    tenant.says("has 15 certificates")
    theirs["tls"]["certificateRefs"].pop()
    cluster.api.apply(gateway)
    eventually(lambda: tenant.domain in str(cluster.api.get(Gateway.KIND.resource, "gke", "infra")["spec"]))
    tenant.delete()


def test_tls_needs_a_usable_secret_and_brings_a_listener_and_redirects_once_that_serves(tenant):
    ring = new_keyring(frozenset({tenant.domain}), clock.now())
    tenant.map({"networking.knative.dev/http-protocol": "Redirected"}, tls={"secretName": "tls"})
    assert tenant.wait("False", "SecretNotFound")["status"]["url"] == f"https://{tenant.domain}"
    tenant.secret(ring.serving.certificate_pem, ring.ca.key_pem)
    tenant.wait("False", "SecretInvalid")
    tenant.secret(ring.serving.certificate_pem, ring.serving.key_pem)
    tenant.accept()
    tenant.accept("ListenerSet", refusal="NotAllowed")
    tenant.wait("False", "NotAllowed")
    assert tenant.route(suffix="-redirect") is None
    assert [each["kind"] for each in tenant.route()["spec"]["parentRefs"]] == ["Gateway", "ListenerSet"]
    tenant.accept("ListenerSet")
    tenant.accept(suffix="-redirect")
    eventually(lambda: tenant.route()["metadata"]["generation"] == 2)
    tenant.accept()
    tenant.wait()
    assert [each["kind"] for each in tenant.route()["spec"]["parentRefs"]] == ["ListenerSet"]
    assert [each["sectionName"] for each in tenant.route(suffix="-redirect")["spec"]["parentRefs"]] == [
        "http"
    ]
    tenant.map()
    eventually(lambda: tenant.route("ListenerSet") is None and tenant.route(suffix="-redirect") is None)


def test_target_is_watched_and_must_be_a_service_of_the_same_namespace(tenant):
    where = ("Broker", "target", tenant.namespace)
    tenant.map(ref={"apiVersion": "eventing.knative.dev/v1", "kind": "Broker", "name": "target"})
    tenant.wait("False", "ResolveFailed")
    tenant.api.create(document("eventing.knative.dev/v1", *where))
    tenant.says("has no address")
    tenant.api.patch_status(*where, {"address": {"url": "http://web.kube-system.svc.cluster.local"}})
    tenant.says("maps only to")
    assert tenant.route() is None
    tenant.api.patch_status(*where, {"address": {"url": f"http://web.{tenant.namespace}.svc.cluster.local/"}})
    tenant.accept()
    tenant.wait()


def test_invalid_mapping_that_got_past_the_webhook_claims_nothing(tenant):
    tenant.map(ref={"apiVersion": "v1", "kind": "Service", "name": "web", "namespace": "kube-system"})
    tenant.wait("False", "InvalidSpec")
    assert tenant.api.get("ClusterDomainClaim", tenant.domain) is None


def test_namespaces_that_race_for_a_domain_end_with_one_owner_and_the_other_takes_over(cluster, tenant):
    api, rivals = cluster.api, [tenant.namespace, Tenant(cluster).namespace]
    domains = [f"race-{number}.example.com" for number in range(6)]
    with ThreadPoolExecutor(2) as pool:
        for domain in domains:
            list(pool.map(api.create, [mapping(domain, each) for each in rivals]))
    for domain in domains:
        winner = eventually(lambda domain=domain: api.get("ClusterDomainClaim", domain))["spec"]["namespace"]
        (loser,) = set(rivals) - {winner}
        api.wait("DomainMapping", domain, winner, "DomainClaimed")
        api.wait("DomainMapping", domain, loser, "DomainClaimed", "False", "DomainAlreadyClaimed")
        assert api.get("HTTPRoute", domain, loser) is None
        api.delete("DomainMapping", domain, winner)
        api.wait("DomainMapping", domain, loser, "DomainClaimed")
        assert api.get("ClusterDomainClaim", domain)["spec"]["namespace"] == loser
        assert api.get("HTTPRoute", domain, loser) and not api.get("HTTPRoute", domain, winner)


def test_claim_of_an_admin_decides_who_has_the_route_and_outlives_the_mapping(cluster, tenant):
    configure(cluster, autocreateClusterDomainClaims=False, servingNamespace="")
    eventually(lambda: "servingNamespace" in cluster.manager.log)
    configure(cluster, autocreateClusterDomainClaims=False)
    tenant.map()
    tenant.says("no ClusterDomainClaim gives")
    cluster.api.apply(claim(tenant.domain, tenant.namespace))
    eventually(tenant.route)
    cluster.api.apply(claim(tenant.domain, "default"))
    tenant.says("another namespace")
    assert tenant.api.condition(*tenant.where)["message"].endswith("another namespace")
    assert tenant.route() is None
    cluster.api.apply(claim(tenant.domain, tenant.namespace))
    eventually(tenant.route)
    tenant.delete()
    assert cluster.api.get("ClusterDomainClaim", tenant.domain)


def test_changing_the_kind_of_route_keeps_the_old_one_until_the_new_one_can_be_made(cluster, tenant):
    tenant.map()
    eventually(tenant.route)
    cluster.api.apply(control_plane(domainMapping={"autocreateClusterDomainClaims": True}))
    tenant.wait("False", "GatewayNotConfigured")
    configure(cluster, route="KnativeIngress", ingressClass="kourier")
    tenant.wait("False", "RouteAPIMissing")
    assert tenant.route()
    cluster.install_crds([route_crd(ROUTE_KINDS[2])])
    tenant.accept(INGRESS)
    tenant.wait()
    assert tenant.route() is None
    assert tenant.route(INGRESS)["metadata"]["annotations"] == {
        "networking.knative.dev/ingress.class": "kourier",
        **tenant.mark,
    }
    configure(cluster)
    eventually(lambda: tenant.route() and not tenant.route(INGRESS))


def state(cluster):
    records = cluster.manager.records("controller state")
    return [each["reason"] for each in records if each["controller"] == "domainmapping-controller"][-1]


def test_stands_down_while_serving_runs_and_starts_when_its_lease_runs_out(cluster, tenant):
    cluster.api.apply(deployment("controller", **{"app.kubernetes.io/name": "knative-serving"}))
    eventually(lambda: "the Deployment knative-serving/controller" in state(cluster))
    made = tenant.map()
    cluster.api.apply(lease(LEASE.format("controller")))
    cluster.api.patch("Deployment", "controller", SERVING, {"spec": {"replicas": 0}})
    eventually(lambda: "the Lease" in state(cluster))
    assert cluster.api.get(*tenant.where) == made
    cluster.api.apply(lease(LEASE.format("controller"), seconds=1))
    tenant.wait("Unknown", "IngressNotConfigured")


@pytest.mark.slow
def test_leftovers_are_reported_and_cleanup_removes_only_them(cluster, tenant, manage):
    def cleanup(*flags):
        command = manage("cleanup", *flags, sandbox=cluster)
        return command.wait(), command.log.splitlines()

    def configuration(kind, name):
        rule = {"apiGroups": ["serving.knative.dev"], "apiVersions": ["*"], "resources": ["domainmappings"]}
        webhook = {
            "name": name,
            "clientConfig": {"url": f"https://127.0.0.1:{free_port()}"},
            "rules": [{**rule, "operations": ["*"]}],
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        return document(
            "admissionregistration.k8s.io/v1", f"{kind}WebhookConfiguration", name, "", webhooks=[webhook]
        )

    api = cluster.api
    leftovers = [
        configuration("Mutating", "webhook.domainmapping.serving.knative.dev"),
        configuration("Validating", "validation.webhook.domainmapping.serving.knative.dev"),
        deployment("domainmapping-webhook"),
        deployment("domain-mapping"),
        service("domainmapping-webhook", SERVING, 443),
        document("v1", "Secret", "domainmapping-webhook-certs", SERVING),
        lease("domainmapping-webhook.defaultingwebhook.00-of-01"),
        lease(LEASE.format("domainmapping")),
    ]
    current = [
        deployment("webhook"),
        service("webhook", SERVING, 443),
        lease("webhook.defaultingwebhook.00-of-01"),
    ]
    for each in (*leftovers, *current):
        api.apply(each)
    places = [
        (each["kind"], each["metadata"]["name"], each["metadata"]["namespace"])
        for each in leftovers + current
    ]
    names = [
        f"{kind} {namespace}/{name}".replace(" /", " ") for kind, name, namespace in places[: len(leftovers)]
    ]
    eventually(
        lambda: api.condition("ControlPlane", "cluster", type=CONDITION)["message"].endswith(", ".join(names))
    )
    api.wait("ControlPlane", "cluster", type=CONDITION, reason="LeftoversFound")
    eventually(lambda: "standing down" in state(cluster))
    assert "failed calling webhook" in cluster.kubectl(
        "create", "-f-", stdin=json.dumps(mapping("a.b")), check=False
    )

    code, lines = cleanup()
    assert code == 1 and "older than 1.11" in "".join(lines)
    assert cleanup("--dry-run", "--force") == (0, [f"would remove {each}" for each in names])
    assert all(api.get(*each) for each in places)
    api.apply(lease(LEASE.format("controller")))
    assert cleanup() == (0, [f"removed {each}" for each in names])
    assert [each for each in places if api.get(*each)] == places[len(leftovers) :]
    api.wait("ControlPlane", "cluster", type=CONDITION, status="False")
    api.delete("Lease", LEASE.format("controller"), SERVING)
    eventually(
        lambda: (
            "DomainMapping"
            in cluster.kubectl("create", "-oyaml", "-f-", stdin=json.dumps(mapping("a.b")), check=False)
            and api.get("DomainMapping", "a.b", "default")
        )
    )
    assert [
        each["requestURI"]
        for each in cluster.audit_events()
        if each["responseStatus"]["code"] == 403 and "serviceaccount:" in each["user"]["username"]
    ] == []
