"""Stands in for a gateway, which the sandbox lacks: the route kinds, and the statuses that one would write."""

from controlplane.sandbox.api import Api, Document
from reconcilers.domainmapping.types import Gateway, HTTPRoute, KnativeIngress, ListenerSet
from reconcilers.kube.objects import Kind
from reconcilers.runtime.process import clock

ROUTE_KINDS = (HTTPRoute.KIND, ListenerSet.KIND, KnativeIngress.KIND)


def route_crd(kind: Kind) -> Document:
    """A CRD that takes any spec. Never install it in a real cluster."""
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    schema = anything
    if kind.name == "Gateway":
        # As in the real CRD, so that a server-side apply owns single listeners.
        listener = {**anything, "required": ["name"], "properties": {"name": {"type": "string"}}}
        by_name = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]}
        spec = {**anything, "properties": {"listeners": {"type": "array", "items": listener, **by_name}}}
        schema = {**anything, "properties": {"spec": spec}}
    version = {
        "name": kind.version,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": schema},
    }
    # The API server wants this of every CRD in a k8s.io group.
    approval = {"api-approved.kubernetes.io": "unapproved, a stand-in for the sandbox"}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": kind.resource, "annotations": approval},
        "spec": {
            "group": kind.group,
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "names": {"kind": kind.name, "plural": kind.plural},
            "versions": [version],
        },
    }


def gateway_document(namespace: str, name: str, gateway_class: str = "sandbox") -> Document:
    """Install `route_crd(Gateway.KIND)` first."""
    return {
        "apiVersion": Gateway.KIND.api_version,
        "kind": "Gateway",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {
            "gatewayClassName": gateway_class,
            "listeners": [{"name": "http", "protocol": "HTTP", "port": 80}],
        },
    }


def report(api: Api, route: Document, refusal: str = "") -> None:
    """Write that the route's current generation works, or with `refusal` as the reason, that it does not."""
    metadata, generation = route["metadata"], route["metadata"]["generation"]

    def conditions(*types: str) -> list[Document]:
        shared = {"status": "False" if refusal else "True", "lastTransitionTime": clock.timestamp()}
        current = {} if types == ("Ready",) else {"observedGeneration": generation}
        return [
            {"type": each, "reason": refusal or each, "message": "", **shared, **current} for each in types
        ]

    status: Document
    if route["kind"] == HTTPRoute.KIND.name:
        entry = {
            "controllerName": "pilothouse.dev/sandbox",
            "conditions": conditions("Accepted", "ResolvedRefs"),
        }
        status = {"parents": [{"parentRef": each, **entry} for each in route["spec"]["parentRefs"]]}
    elif route["kind"] == ListenerSet.KIND.name:
        status = {"conditions": conditions("Accepted", "Programmed")}
    else:
        status = {"observedGeneration": generation, "conditions": conditions("Ready")}
    api.patch_status(
        f"{route['apiVersion']}/{route['kind']}", metadata["name"], metadata["namespace"], status
    )
