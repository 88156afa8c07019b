"""Pure: the objects that carry a domain. Server defaults are spelled out, so that a second pass writes nothing."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from reconcilers.api import Stalled
from reconcilers.domainmapping.backends import Backend
from reconcilers.domainmapping.settings import DomainMappingSettings
from reconcilers.domainmapping.types import (
    GATEWAY_API,
    LISTENER_ON,
    DomainMapping,
    HTTPRoute,
    KnativeIngress,
    ListenerSet,
    ReferenceGrant,
    Route,
)

Document = dict[str, Any]

LISTENER_PREFIX = "pilothouse-"

_INGRESS_CLASS = "networking.knative.dev/ingress.class"
_INGRESS_CLASS_RESPELLED = "networking.knative.dev/ingress-class"
_NOT_PASSED_ON = (
    "kubectl.kubernetes.io/last-applied-configuration",
    _INGRESS_CLASS_RESPELLED,
    "networking.knative.dev/certificate-class",
    LISTENER_ON,
)
_ORIGINAL_HOST = "K-Original-Host"
_EVERY_PATH = [{"path": {"type": "PathPrefix", "value": "/"}}]


class Slot(NamedTuple):
    shape: type[Route]
    name: str


def route_name(text: str) -> str:
    """As Knative shortens it, so that we find the Ingress that Serving made."""
    return (
        text if len(text) <= 63 else text[:31] + hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()
    )


def slots(mapping: DomainMapping) -> list[Slot]:
    """The routes that the mapping may own, under any settings."""
    name = route_name(mapping.domain)
    return [
        Slot(HTTPRoute, name),
        redirect_slot(mapping),
        Slot(ListenerSet, name),
        Slot(KnativeIngress, name),
    ]


def render(
    mapping: DomainMapping,
    backend: Backend,
    settings: DomainMappingSettings,
    redirect_from: Sequence[str] = (),
) -> dict[Slot, Document]:
    """In the order to write them, parents first.

    `redirect_from` names the Gateway's listeners that are to send requests on to HTTPS.
    """
    name, own = route_name(mapping.domain), mapping.metadata
    annotations = {key: value for key, value in own.annotations.items() if key not in _NOT_PASSED_ON}
    if settings.route == "KnativeIngress":
        chosen = own.annotations.get(_INGRESS_CLASS) or own.annotations.get(_INGRESS_CLASS_RESPELLED)
        annotations[_INGRESS_CLASS] = chosen or settings.ingress_class
        specs = {Slot(KnativeIngress, name): _ingress(mapping, backend)}
    else:
        specs = _gateway_api(mapping, backend, settings, redirect_from)
    labels = {
        **own.labels,
        "serving.knative.dev/domainMappingUID": own.uid,
        "serving.knative.dev/domainMappingNamespace": own.namespace,
    }
    metadata = {"labels": labels, "annotations": annotations}
    return {slot: {"metadata": metadata, "spec": spec} for slot, spec in specs.items()}


def redirect_slot(mapping: DomainMapping) -> Slot:
    return Slot(HTTPRoute, route_name(f"{mapping.domain}-redirect"))


def grant_slot(mapping: DomainMapping) -> Slot:
    return Slot(ReferenceGrant, route_name(mapping.domain))


def listener_name(mapping: DomainMapping) -> str:
    """The name of the mapping's listener on the Gateway itself."""
    return LISTENER_PREFIX + hashlib.sha256(str(mapping.key).encode()).hexdigest()[:20]


def listener(mapping: DomainMapping, settings: DomainMappingSettings) -> Document:
    assert mapping.spec.tls is not None
    namespace, name = mapping.metadata.namespace, "https"
    secret = {"group": "", "kind": "Secret", "name": mapping.spec.tls.secret_name}
    admitted: Document = {"from": "Same"}
    if settings.gateway_with_listeners:
        name, secret["namespace"] = listener_name(mapping), namespace
        admitted = {
            "from": "Selector",
            "selector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        }
    return {
        "name": name,
        "hostname": mapping.domain,
        "port": settings.https_port,
        "protocol": "HTTPS",
        "allowedRoutes": {"namespaces": admitted},
        "tls": {"mode": "Terminate", "certificateRefs": [secret]},
    }


def _ingress(mapping: DomainMapping, backend: Backend) -> Document:
    hosts, namespace = [mapping.domain], mapping.metadata.namespace
    split = {
        "serviceName": backend.service,
        "serviceNamespace": namespace,
        "servicePort": backend.port,
        "percent": 100,
        "appendHeaders": {_ORIGINAL_HOST: mapping.domain},
    }
    rewrite: Document = {} if mapping.preserves_host else {"rewriteHost": backend.host}
    http = {"paths": [rewrite | {"splits": [split]}]}
    spec: Document = {
        "httpOption": "Redirected" if mapping.redirected else "Enabled",
        "rules": [{"hosts": hosts, "visibility": "ExternalIP", "http": http}],
    }
    if tls := mapping.spec.tls:
        spec["tls"] = [{"hosts": hosts, "secretName": tls.secret_name, "secretNamespace": namespace}]
    return spec


def _gateway_api(
    mapping: DomainMapping, backend: Backend, settings: DomainMappingSettings, redirect_from: Sequence[str]
) -> dict[Slot, Document]:
    name, tls, gateway = route_name(mapping.domain), mapping.spec.tls, settings.gateway
    if gateway is None:
        raise Stalled(
            "GatewayNotConfigured", "The ControlPlane names no Gateway in spec.domainMapping.gateway"
        )
    whole = {"group": GATEWAY_API, "kind": "Gateway", "namespace": gateway.namespace, "name": gateway.name}
    header = {"name": _ORIGINAL_HOST, "value": mapping.domain}
    forward = {
        "filters": [
            {"type": "URLRewrite", "urlRewrite": {"hostname": backend.host}},
            {"type": "RequestHeaderModifier", "requestHeaderModifier": {"set": [header]}},
        ],
        "backendRefs": [
            {"group": "", "kind": "Service", "name": backend.service, "port": backend.port, "weight": 1}
        ],
    }
    if mapping.preserves_host:
        del forward["filters"]

    def route(parents: list[Document], rule: Document) -> Document:
        return {
            "parentRefs": parents,
            "hostnames": [mapping.domain],
            "rules": [{"matches": _EVERY_PATH, **rule}],
        }

    if tls is None:
        return {Slot(HTTPRoute, name): route([whole], forward)}
    # An HTTPRoute cannot hold a certificate, so the mapping brings a listener of its own.
    specs: dict[Slot, Document] = {}
    if settings.gateway_with_listeners:
        specs[grant_slot(mapping)] = {
            "from": [{"group": GATEWAY_API, "kind": "Gateway", "namespace": gateway.namespace}],
            "to": [{"group": "", "kind": "Secret", "name": tls.secret_name}],
        }
        secure, both = whole | {"sectionName": listener_name(mapping)}, [whole]
    else:
        specs[Slot(ListenerSet, name)] = {"parentRef": whole, "listeners": [listener(mapping, settings)]}
        secure = {"group": GATEWAY_API, "kind": "ListenerSet", "name": name}
        both = [whole, secure]
    if redirect_from:
        port = {} if settings.client_port == 443 else {"port": settings.client_port}
        redirect = {
            "type": "RequestRedirect",
            "requestRedirect": {"scheme": "https", **port, "statusCode": 301},
        }
        plain = [whole | {"sectionName": each} for each in redirect_from]
        specs[redirect_slot(mapping)] = route(plain, {"filters": [redirect]})
    return specs | {Slot(HTTPRoute, name): route([secure] if redirect_from else both, forward)}
