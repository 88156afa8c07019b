"""The alert rules, and what makes the Prometheus Operator or GKE's collectors scrape us."""

from pathlib import Path

import yaml

from controlplane.install.installation import PART_OF, Document, Installation
from controlplane.install.printing import as_yaml

_ALERTS = "pilothouse-alerts"


def alert_rules(install: Installation) -> Document:
    """A Prometheus rule file."""
    selection = install.selection
    files = [
        Path(__file__).with_name("alerts.yaml"),
        *(each.alerts for each in selection.features if each.alerts),
    ]
    groups = [group for each in files for group in yaml.load(each.read_bytes(), yaml.CSafeLoader)["groups"]]
    absent = {each.name for each in selection.registry.workloads if each not in selection.workloads}
    return {"groups": [each for each in groups if each["name"] not in absent]}


def monitoring(install: Installation) -> list[Document]:
    rules = alert_rules(install)
    documents = [
        *(_for_the_operator(install, rules) if install.prometheus_operator else ()),
        *(_for_gke(install, rules) if install.gke_monitoring else ()),
    ]
    return documents or [install.document("v1", "ConfigMap", _ALERTS, data={"alerts.yaml": as_yaml([rules])})]


def _for_the_operator(install: Installation, rules: Document) -> list[Document]:
    endpoints = [
        # Where a metric has a `namespace` label of its own, that is the tenant's.
        {"port": "metrics", "honorLabels": True},
        # The webhook's CA rotates, and a scrape sends no credential.
        {"port": "https", "scheme": "https", "tlsConfig": {"insecureSkipVerify": True}},
    ]
    scraping = {"selector": {"matchLabels": PART_OF}, "podMetricsEndpoints": endpoints}
    return [
        install.document("monitoring.coreos.com/v1", "PodMonitor", "pilothouse", spec=scraping),
        install.document("monitoring.coreos.com/v1", "PrometheusRule", _ALERTS, spec=rules),
    ]


def _for_gke(install: Installation, rules: Document) -> list[Document]:
    """Managed Service for Prometheus keeps `namespace` for the pod's, so a tenant's is `exported_namespace`."""
    endpoints = [
        {"port": "metrics", "interval": "30s"},
        {"port": "https", "interval": "30s", "scheme": "https", "tls": {"insecureSkipVerify": True}},
    ]
    scraping = {"selector": {"matchLabels": PART_OF}, "endpoints": endpoints}
    return [
        install.document("monitoring.googleapis.com/v1", "PodMonitoring", "pilothouse", spec=scraping),
        install.document("monitoring.googleapis.com/v1", "Rules", _ALERTS, spec=rules),
    ]
