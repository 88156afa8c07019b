"""The alert rules, and for the Prometheus Operator what makes it scrape us."""

from pathlib import Path

import yaml

from controlplane.install.installation import BROKER, PART_OF, Document, Installation
from controlplane.install.printing import as_yaml

_ALERTS = "pilothouse-alerts"


def alert_rules(install: Installation) -> Document:
    """A Prometheus rule file."""
    groups = yaml.safe_load(Path(__file__).with_name("alerts.yaml").read_bytes())["groups"]
    return {"groups": [each for each in groups if each["name"] != BROKER or install.has_data_plane]}


def monitoring(install: Installation) -> list[Document]:
    rules = alert_rules(install)
    if not install.prometheus_operator:
        return [install.document("v1", "ConfigMap", _ALERTS, data={"alerts.yaml": as_yaml([rules])})]
    endpoints = [
        # The data plane's own `namespace` label is the tenant's.
        {"port": "metrics", "honorLabels": True},
        # The webhook's CA rotates, and a scrape sends no credential.
        {"port": "https", "scheme": "https", "tlsConfig": {"insecureSkipVerify": True}},
    ]
    scraping = {"selector": {"matchLabels": PART_OF}, "podMetricsEndpoints": endpoints}
    return [
        install.document("monitoring.coreos.com/v1", "PodMonitor", "pilothouse", spec=scraping),
        install.document("monitoring.coreos.com/v1", "PrometheusRule", _ALERTS, spec=rules),
    ]
