"""A stand-in for a gateway, which accepts every HTTPRoute and carries no traffic."""

import threading
from contextlib import suppress

from controlplane.sandbox.api import Api
from controlplane.sandbox.demo.stage import Stage
from controlplane.sandbox.gateway import ROUTE_KINDS, gateway_document, report, route_crd
from reconcilers.domainmapping.types import Gateway
from reconcilers.kube.errors import ApiError
from reconcilers.runtime.sdk.control_plane import CONTROL_PLANE_KEY, ControlPlane


def gateway(stage: Stage) -> None:
    api = stage.sandbox.api
    stage.sandbox.install_crds([route_crd(kind) for kind in (*ROUTE_KINDS, Gateway.KIND)])
    api.apply(gateway_document(stage.sandbox.create_namespace("infra"), "public"))
    settings = {
        "apiVersion": ControlPlane.KIND.api_version,
        "kind": ControlPlane.KIND.name,
        "metadata": {"name": CONTROL_PLANE_KEY.name},
        "spec": {
            "domainMapping": {
                "gateway": {"namespace": "infra", "name": "public"},
                "autocreateClusterDomainClaims": True,
            }
        },
    }
    api.apply(settings, manager="demo-domains")
    stop = threading.Event()
    threading.Thread(target=_accept_routes, args=(api, stop), daemon=True).start()
    stage.stack.callback(stop.set)
    stage.notes.append("A stand-in gateway accepts the routes of DomainMappings. It carries no traffic.")


def _accept_routes(api: Api, stop: threading.Event) -> None:
    reported: set[tuple[str, int]] = set()
    while not stop.wait(1):
        with suppress(ApiError):
            for route in [each for kind in ROUTE_KINDS for each in api.list(kind.resource)]:
                version = (route["metadata"]["uid"], route["metadata"]["generation"])
                if version not in reported:
                    report(api, route)
                    reported.add(version)
