"""Services, and who may reach each port. Egress is open, since subscribers and the API server can be anywhere."""

from controlplane.install.installation import (
    HEALTH_CHECK_POLICY,
    MANAGER,
    NAME_LABEL,
    WEB,
    WEBHOOK,
    Document,
    Installation,
)
from controlplane.install.objects.workloads import HTTP_PORT, MANAGER_PORT, METRICS_PORT
from controlplane.webhook import identity as webhook

# The namespace of the collectors on GKE Standard, and on Autopilot.
_GKE_COLLECTORS = ("gmp-system", "gke-gmp-system")


def services(install: Installation) -> list[Document]:
    def service(name: str, pod: str, port: int, target: str) -> Document:
        spec = {
            "selector": {NAME_LABEL: pod},
            "ports": [{"name": target, "port": port, "targetPort": target}],
        }
        return install.document("v1", "Service", name, spec=spec)

    return [
        service(WEB, install.web_pod, 80, "http"),
        service(webhook.SERVICE, WEBHOOK, webhook.SERVICE_PORT, "https"),
        *(service(each.name, each.name, 80, "http") for each in install.selection.workloads),
    ]


def health_check_policies(install: Installation) -> list[Document]:
    """GKE's Gateway would ask for `/`, where the dashboard wants a token and the data plane has nothing."""
    check = {
        "type": "HTTP",
        "httpHealthCheck": {"portSpecification": "USE_SERVING_PORT", "requestPath": "/readyz"},
    }
    return [
        install.document(
            HEALTH_CHECK_POLICY.api_version,
            HEALTH_CHECK_POLICY.name,
            name,
            spec={"default": {"config": check}, "targetRef": {"group": "", "kind": "Service", "name": name}},
        )
        for name in (WEB, *(each.name for each in install.selection.workloads))
        if install.gke_gateway
    ]


def network_policies(install: Installation) -> list[Document]:
    namespaces = (install.monitoring_namespace, *(_GKE_COLLECTORS if install.gke_monitoring else ()))
    monitoring = [
        {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": each}}} for each in namespaces
    ]
    dashboard = {"podSelector": {"matchLabels": {NAME_LABEL: install.web_pod}}}
    ingress = {
        MANAGER: [_allow(MANAGER_PORT, dashboard, *monitoring)],
        # The API server is no pod on most clusters, so no selector can name it. No port is named either,
        # since old and new pods may differ in theirs while an upgrade runs.
        WEBHOOK: [{"ports": [{"protocol": "TCP"}]}],
    }
    # The dashboard asks for a token itself, and a load balancer's addresses are not known here.
    ingress.setdefault(install.web_pod, []).append(_allow(HTTP_PORT))
    for workload in install.selection.workloads:
        ingress[workload.name] = [_allow(HTTP_PORT), _allow(METRICS_PORT, *monitoring)]
    return [
        install.document(
            "networking.k8s.io/v1",
            "NetworkPolicy",
            name,
            spec={
                "podSelector": {"matchLabels": {NAME_LABEL: name}},
                "policyTypes": ["Ingress"],
                "ingress": rules,
            },
        )
        for name, rules in ingress.items()
    ]


def _allow(port: int, *peers: Document) -> Document:
    """From anywhere, if there are no `peers`."""
    return {"ports": [{"protocol": "TCP", "port": port}], **({"from": list(peers)} if peers else {})}
