"""The pure parts: validation, backends, routes and readiness."""

import hashlib
from datetime import timedelta

import pytest

from controlplane.sandbox.authority import Authority
from controlplane.webhook.certificates import new_keyring
from reconcilers.domainmapping.admission import validate
from reconcilers.domainmapping.backends import AddressableStatus, Backend, backend_at, port_of
from reconcilers.domainmapping.readiness import readiness
from reconcilers.domainmapping.routes import render, route_name
from reconcilers.domainmapping.settings import DomainMappingSettings, GatewayRef
from reconcilers.domainmapping.tls import distrust, fault_in
from reconcilers.domainmapping.types import Address, DomainMapping, HTTPRoute, KnativeIngress, Ref
from reconcilers.kube.core import Secret
from reconcilers.kube.decoding import convert
from reconcilers.runtime.process import clock
from reconcilers.runtime.sdk.admission import Review
from reconcilers.runtime.sdk.outcomes import Stalled
from reconcilers.runtime.sdk.settings import Settings
from tests.controlplane.webhook.objects import SERVICE, mapping

PROTOCOL, OLD_PROTOCOL = "networking.knative.dev/http-protocol", "networking.knative.dev/httpOption"
SUFFIX = ".shop.svc.cluster.local"
WEB = Backend("web", "web" + SUFFIX)


def typed(name="app.example.com", metadata=None, **spec):
    document = mapping(name, "shop", **spec)
    document["metadata"] |= metadata or {}
    return convert(DomainMapping, document)


@pytest.mark.parametrize(
    ("obj", "paths"),
    [
        (typed("a" * 63 + ".com", {"annotations": {PROTOCOL: "REDIRECTED"}}), []),
        (typed("notcluster.local"), []),
        (typed("a" * 64 + ".com"), ["metadata.name"]),
        (typed("localhost"), ["metadata.name"]),
        (typed("web.shop.svc.cluster.local"), ["metadata.name"]),
        (typed(metadata={"generateName": "app."}), ["metadata.generateName"]),
        (typed(metadata={"annotations": {OLD_PROTOCOL: "off"}}), [f"metadata.annotations[{OLD_PROTOCOL}]"]),
        (typed(ref=None, tls={}), ["spec.ref", "spec.tls.secretName"]),
        (typed(ref={"group": "g"}), [f"spec.ref.{each}" for each in ("apiVersion", "kind", "name", "group")]),
        (typed(ref={**SERVICE, "namespace": "bank"}), ["spec.ref.namespace"]),
    ],
)
def test_validation_names_each_wrong_field(obj, paths):
    assert [each.path for each in validate(Review(obj, None, Settings({})))] == paths


@pytest.mark.parametrize(
    "url",
    [
        "",
        f"http://web{SUFFIX}/path",
        f"http://web{SUFFIX}:8080",
        f"http://a.web{SUFFIX}",
        f"http://web{SUFFIX}.example.com",
        "http://web.bank.svc.cluster.local",
    ],
)
def test_address_that_is_no_plain_service_of_the_namespace_does_not_resolve(url):
    with pytest.raises(Stalled):
        backend_at(Ref(), AddressableStatus(Address(url)), SUFFIX)


def test_named_address_beats_the_first_which_beats_the_single_one():
    one, first, named = (Address(f"http://{each}{SUFFIX}", each) for each in ("one", "first", "named"))
    status = AddressableStatus(one, (first, named))
    assert [backend_at(Ref(address=each), status, SUFFIX).service for each in ("named", "")] == [
        "named",
        "first",
    ]
    with pytest.raises(Stalled, match='no address named "other"'):
        backend_at(Ref(address="other"), status, SUFFIX)


def test_port_is_80_or_the_only_one():
    assert [port_of(Ref(), each) for each in ([], [80, 443], [8080])] == [80, 80, 8080]
    with pytest.raises(Stalled, match="443, 8080"):
        port_of(Ref(), [443, 8080])


def test_long_domain_gets_a_route_name_of_63_characters():
    domain = "a" * 60 + ".com"
    assert route_name(domain[1:]) == domain[1:]
    assert route_name(domain) == "a" * 31 + hashlib.md5(domain.encode()).hexdigest()


def test_knative_ingress_carries_tls_the_older_protocol_annotation_and_the_chosen_class():
    annotations = {
        OLD_PROTOCOL: "redirected",
        PROTOCOL: "enabled",
        "networking.knative.dev/ingress-class": "mine",
    }
    obj = typed(metadata={"annotations": annotations}, tls={"secretName": "tls"})
    (body,) = render(obj, WEB, DomainMappingSettings(route="KnativeIngress")).values()
    assert body["spec"]["httpOption"] == "Redirected"
    assert body["spec"]["tls"] == [
        {"hosts": ["app.example.com"], "secretName": "tls", "secretNamespace": "shop"}
    ]
    assert body["spec"]["rules"][0]["http"]["paths"][0]["rewriteHost"] == WEB.host
    assert body["metadata"]["annotations"]["networking.knative.dev/ingress.class"] == "mine"
    assert "networking.knative.dev/ingress-class" not in body["metadata"]["annotations"]


@pytest.mark.parametrize(
    ("tls", "redirect_from", "parents"),
    [
        (None, [], [["Gateway"]]),
        ({"secretName": "tls"}, [], [["Gateway", "ListenerSet"]]),
        ({"secretName": "tls"}, ["http"], [["Gateway"], ["ListenerSet"]]),
    ],
)
def test_http_routes_attach_where_the_protocol_needs_them(tls, redirect_from, parents):
    obj = typed(metadata={"annotations": {PROTOCOL: "redirected"}}, tls=tls)
    settings = DomainMappingSettings(gateway=GatewayRef("infra", "public"), tls_listener="ListenerSet")
    rendered = render(obj, WEB, settings, redirect_from)
    specs = [body["spec"] for slot, body in rendered.items() if slot.shape is HTTPRoute]
    assert [[each["kind"] for each in spec["parentRefs"]] for spec in specs] == parents


def parent(generation=2, accepted="True", resolved="True", **ref):
    conditions = [
        {"type": type, "status": status, "reason": f"Why{type}", "observedGeneration": generation}
        for type, status in (("Accepted", accepted), ("ResolvedRefs", resolved))
    ]
    return {"parentRef": {"name": "public", **ref}, "conditions": conditions}


@pytest.mark.parametrize(
    ("parents", "status", "reason"),
    [
        ([], "Unknown", "IngressNotConfigured"),
        ([parent()], "True", ""),
        ([parent(generation=1)], "Unknown", "IngressNotConfigured"),
        ([parent(generation=1, accepted="False"), parent()], "True", ""),
        ([parent(namespace="infra")], "Unknown", "IngressNotConfigured"),
        ([parent(name="other", accepted="False"), parent()], "True", ""),
        ([parent(accepted="Unknown", resolved="False")], "False", "WhyResolvedRefs"),
    ],
)
def test_http_route_counts_only_current_conditions_of_our_parents(parents, status, reason):
    document = {
        "metadata": {"name": "r", "namespace": "shop", "generation": 2},
        "spec": {"parentRefs": [{"name": "public", "namespace": "shop"}]},
        "status": {"parents": parents},
    }
    verdict = readiness([convert(HTTPRoute, document)])
    assert (verdict.status, verdict.reason) == (status, reason)


@pytest.mark.parametrize(("observed", "reason"), [(1, "IngressNotConfigured"), (2, "DomainConflict")])
def test_knative_ingress_is_believed_for_its_current_generation(observed, reason):
    conditions = [{"type": "Ready", "status": "False", "reason": "DomainConflict"}]
    document = {
        "metadata": {"generation": 2},
        "status": {"observedGeneration": observed, "conditions": conditions},
    }
    assert readiness([convert(KnativeIngress, document)]).reason == reason


def test_secret_needs_a_certificate_and_its_key_however_the_files_were_saved():
    ring = new_keyring(frozenset({"app.example.com"}), clock.now())
    chain, key = ring.serving.certificate_pem + ring.ca.certificate_pem, ring.serving.key_pem

    def fault(certificate, key):
        return fault_in(Secret(data={"tls.crt": certificate, "tls.key": key}))

    assert fault(*(b"\xef\xbb\xbf" + each.replace(b"\n", b"\r\n") for each in (chain, key))) == ""
    assert fault(chain, b"") == "has no tls.key"
    assert "no PEM certificate" in fault(key, chain)
    assert "no unencrypted PEM key" in fault(chain, chain)


@pytest.mark.parametrize(
    ("host", "days", "reason"),
    [
        ("APP.example.com", 0, ""),
        ("*.example.com", 0, ""),
        ("*.app.example.com", 0, "CertificateNameMismatch"),
        ("*.com", 0, "CertificateNameMismatch"),
        ("127.0.0.1", 0, "CertificateNameMismatch"),
        ("app.example.com", 31, "CertificateExpired"),
        ("app.example.com", -31, "CertificateNotYetValid"),
    ],
)
def test_certificate_is_judged_as_a_browser_would(host, days, reason):
    secret = Secret(data={"tls.crt": Authority().issue(host)["tls.crt"].encode()})
    assert distrust(secret, "app.example.com", clock.now() + timedelta(days=days)).reason == reason
