import argparse
import asyncio
import json
from dataclasses import replace
from pathlib import Path

from django.core.management.base import CommandParser

from controlplane.command import AsyncCommand
from controlplane.install import flags as install_flags
from controlplane.install.argocd import health_checks
from controlplane.install.helm.writer import write_chart
from controlplane.install.installation import (
    IMAGE_PLACEHOLDER,
    PROJECT_PLACEHOLDER,
    WEBHOOK_PORT,
    Document,
    Installation,
    is_ours,
)
from controlplane.install.manifests import manifests
from controlplane.install.objects.grafana import board
from controlplane.install.objects.monitoring import alert_rules
from controlplane.install.printing import as_yaml
from reconcilers.kube.client import connect
from reconcilers.kube.core import CustomResourceDefinition
from reconcilers.kube.errors import ApiError, ConfigurationError
from reconcilers.kube.objects import Key
from reconcilers.runtime.sdk.gates import FlagError, suggestion
from reconcilers.runtime.sdk.settings import parse_list

_CRD = CustomResourceDefinition.KIND.name
_ASK_SECONDS = 10
# Under its default name, kubectl would take over what a client-side apply wrote, with no conflict.
_UNCHECKED = (
    "No cluster answered, so every CRD is included. Name those that another installs in --skip-crds.",
    "`kubectl apply --server-side --field-manager=pilothouse` refuses to replace them.",
)


class Command(AsyncCommand):
    help = "Print the install as YAML. Needs no cluster, but if one answers, CRDs that others put there are left out."
    default_log_level = "error"

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        install_flags.add_installation_flags(parser)
        add = parser.add_argument
        add(
            "--image",
            type=install_flags.image_name,
            default=IMAGE_PLACEHOLDER,
            help="built from the Dockerfile",
        )
        add("--set", action="append", default=[], metavar="NAME=VALUE", help="a setting; may be repeated")
        add(
            "--web-deployment",
            action=argparse.BooleanOptionalAction,
            help="give the dashboard its own pods, apart from the manager's; default: with single sign-on",
        )
        add(
            "--monitoring-namespace",
            type=install_flags.namespace_name,
            default="monitoring",
            help="whose pods may scrape metrics; default: monitoring",
        )
        add("--prometheus-operator", action="store_true", help="add a PodMonitor and a PrometheusRule")
        add(
            "--gke-monitoring",
            action="store_true",
            help="add a PodMonitoring and Rules for GKE's managed Prometheus, and let its collectors in",
        )
        add("--gke-gateway", action="store_true", help="add the HealthCheckPolicies that GKE's Gateway needs")
        add(
            "--webhook-port",
            type=install_flags.pod_port,
            default=WEBHOOK_PORT,
            help=f"on which the API server must reach the webhook's pods; default: {WEBHOOK_PORT}",
        )
        add(
            "--aggregate-all-kinds",
            action="store_true",
            help="let view, edit and admin also use the kinds that reach the cloud with Pilothouse's identity",
        )
        add(
            "--skip-crds",
            action="extend",
            type=parse_list,
            metavar="LIST",
            help="the CRDs or API groups to leave out, or `none`; with it, no cluster is asked",
        )
        part = parser.add_mutually_exclusive_group().add_argument
        part("--crds", action="store_true", help="print the CRDs alone")
        part("--alerts", action="store_true", help="print the alerts alone, as a Prometheus rule file")
        part("--grafana", action="store_true", help="print the Grafana board alone, as JSON")
        part(
            "--argocd",
            action="store_true",
            help="print Argo CD's health checks alone, as a patch for argocd-cm",
        )
        part(
            "--helm",
            type=Path,
            metavar="DIR",
            help="write a Helm chart there, whose default values are these flags",
        )

    async def run(self, flags: argparse.Namespace) -> None:
        install = install_flags.installation_from(vars(flags))
        install = replace(
            install,
            image=flags.image,
            settings=install_flags.settings_from(install.selection.registry, flags.set),
            web_deployment=flags.web_deployment,
            monitoring_namespace=flags.monitoring_namespace,
            prometheus_operator=flags.prometheus_operator,
            gke_monitoring=flags.gke_monitoring,
            gke_gateway=flags.gke_gateway,
            webhook_port=flags.webhook_port,
            aggregate_all_kinds=flags.aggregate_all_kinds,
        )
        for cause in install.selection.registry.broken.values():
            self.stderr.write(
                f"The output lacks the CRDs, roles and ControlPlane sections of one plug-in: {cause}"
            )
        if flags.alerts or flags.argocd:
            self.stdout.write(as_yaml([(alert_rules if flags.alerts else health_checks)(install)]), ending="")
        elif flags.grafana:
            self.stdout.write(json.dumps(board(install), indent=2))
        elif flags.helm:
            _named(install, flags.skip_crds or (), [])
            write_chart(install, flags.helm, [each for each in flags.skip_crds or () if each != "none"])
            self.stdout.write(f"Wrote the chart to {flags.helm}.")
        else:
            await self._print(install, flags)

    async def _print(self, install: Installation, flags: argparse.Namespace) -> None:
        documents = [each for each in manifests(install) if each["kind"] == _CRD or not flags.crds]
        notes = [] if flags.crds else _placeholders(install)
        for note in notes:
            # A comment goes unseen when the output is piped into kubectl.
            self.stderr.write(note)
        ours = [each for each in documents if each["kind"] == _CRD]
        if flags.skip_crds is not None:
            skipped = _named(install, flags.skip_crds, ours)
        else:
            try:
                skipped = await _installed_by_others(flags, ours)
            except (ConfigurationError, ApiError, TimeoutError) as error:
                if flags.kubeconfig or flags.context:
                    raise ConfigurationError(str(error) or "the cluster does not answer") from None
                skipped = []
                notes += _UNCHECKED
                if not isinstance(
                    error, ConfigurationError
                ):  # there is a cluster, so this may be piped into it
                    self.stderr.write("\n".join([str(error) or "the cluster does not answer", *_UNCHECKED]))
        notes += [
            f"Left out: the CRD {each['metadata']['name']}, which another installs." for each in skipped
        ]
        comment = "".join(f"# {line}\n" for line in notes)
        self.stdout.write(comment + as_yaml(each for each in documents if each not in skipped), ending="")


def _placeholders(install: Installation) -> list[str]:
    unset = {
        "image": install.image == IMAGE_PLACEHOLDER,
        "project": install.project == PROJECT_PLACEHOLDER and install.needs_project,
    }
    return [f"The {name} is a placeholder: give --{name}." for name, missing in unset.items() if missing]


def _named(install: Installation, names: tuple[str, ...], crds: list[Document]) -> list[Document]:
    kinds = [each.KIND for each in install.selection.registry.types_with_crds]
    known = ("none", *(name for each in kinds for name in (each.resource, each.group)))
    for name in names:
        if name not in known:
            raise FlagError(
                f"--skip-crds: {name!r} is no CRD or group that can be left out{suggestion(name, known)}"
            )
    return [each for each in crds if each["metadata"]["name"] in names or each["spec"]["group"] in names]


async def _installed_by_others(flags: argparse.Namespace, crds: list[Document]) -> list[Document]:
    async with asyncio.timeout(_ASK_SECONDS), connect(flags.kubeconfig, context=flags.context) as client:
        return [
            each
            for each in crds
            if (found := await client.get(CustomResourceDefinition, Key("", each["metadata"]["name"])))
            and not is_ours(found.metadata.labels)
        ]
