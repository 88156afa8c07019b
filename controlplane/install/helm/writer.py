"""Writes a Helm chart whose objects are those of `manifests`.

The templates are fixed. They read `install.json`, which lists every object and RBAC rule with the controllers that
need it, and they lay the values over that.
"""

import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import yaml

from controlplane.install.helm import values as helm_values
from controlplane.install.installation import PROJECT_PLACEHOLDER, Document, Installation
from controlplane.install.manifests import manifests
from controlplane.install.objects.hook import uninstall_hook
from controlplane.install.objects.monitoring import alert_rules
from controlplane.install.objects.workloads import OIDC_SECRET
from controlplane.install.printing import as_yaml
from controlplane.version import release
from reconcilers.kube.errors import ConfigurationError
from reconcilers.runtime.manager.controllers.serviceaccount_token import SERVICEACCOUNT_TOKEN
from reconcilers.runtime.manager.selection import select
from reconcilers.runtime.sdk.feature import Workload
from reconcilers.runtime.sdk.settings import Settings

# The templates replace these.
_NAMESPACE = "RELEASE-NAMESPACE"
_SELECTION = "SELECTION-FLAGS"
_WEBHOOK_PORT = 65123
# Two values of a setting, large enough to be past any floor.
_PROBES = (256, 512)


def write_chart(install: Installation, folder: Path, skipped_crds: Sequence[str]) -> None:
    about = {
        "apiVersion": "v2",
        "name": "pilothouse",
        "description": "Pilothouse's controllers, webhook, data plane and dashboard",
        "version": release(),
        "appVersion": release(),
        "kubeVersion": ">=1.30.0-0",
    }
    schema = helm_values.schema(install, skipped_crds)
    values = helm_values.as_commented_yaml(schema)
    # `helm upgrade --reuse-values` leaves out a new chart's values.yaml, so the templates lay these under the values.
    facts = _facts(install) | {"defaults": yaml.safe_load(values)}
    files = {
        "Chart.yaml": as_yaml([about]),
        "values.yaml": values,
        "values.schema.json": json.dumps(helm_values.nullable(schema), indent=2) + "\n",
        "install.json": json.dumps(facts, indent=1) + "\n",
    }
    try:
        if folder.exists() and any(folder.iterdir()) and not (folder / "install.json").exists():
            raise ConfigurationError(
                f"{folder} holds other files; give a new folder, or one that --helm wrote"
            )
        shutil.copytree(
            Path(__file__).with_name("chart"), folder, dirs_exist_ok=True, copy_function=shutil.copyfile
        )
        for name, text in files.items():
            (folder / name).write_text(text)
    except OSError as error:
        raise ConfigurationError(f"cannot write the chart to {folder}: {error.strerror or error}") from None


def _facts(install: Installation) -> Document:
    facts = _facts_of_one_layout(install)
    if install.web_deployment is None:
        # The values decide on single sign-on, so the chart holds the objects of both layouts.
        plain, apart = (
            facts["objects"],
            _facts_of_one_layout(replace(install, web_deployment=True))["objects"],
        )
        facts["objects"] = [
            *(each if each in apart else {**each, "sso": False} for each in plain),
            *({**each, "sso": True} for each in apart if each not in plain),
        ]
    return facts


def _facts_of_one_layout(install: Installation) -> Document:
    registry, optional = install.selection.registry, helm_values.optional_controllers(install)
    gates = ",".join(f"{gate.name}=true" for gate in registry.gates)
    always = [SERVICEACCOUNT_TOKEN.name if install.per_controller else ""]

    def running(*names: str) -> Installation:
        return replace(
            install,
            selection=select(registry, ",".join([*always, *names]), gates),
            namespace=_NAMESPACE,
            selection_flags=(_SELECTION,),
            project=PROJECT_PLACEHOLDER,
            google_accounts={},
            settings={},
            gke_gateway=True,
            webhook_port=_WEBHOOK_PORT,
        )

    everything = running(*(each.name for each in optional))
    # An empty name stands for the install without any optional controller.
    installs = {"": running()} | {each.name: running(each.name) for each in optional}
    documents = {name: {_identity(each): each for each in manifests(one)} for name, one in installs.items()}
    objects = []
    for document in manifests(everything):
        found = {
            name: each[_identity(document)] for name, each in documents.items() if _identity(document) in each
        }
        entry: Document = {"when": _when(list(found)), "document": document}
        if "rules" in document:
            entry["rules"] = _parts({name: each["rules"] for name, each in found.items()})
        # Helm must not own the namespace, or removing the release would delete it.
        if document["kind"] != "Namespace":
            objects.append(entry)
    return {
        "objects": [*objects, *({"when": [], "document": each} for each in uninstall_hook(everything))],
        "alerts": _parts({name: alert_rules(each)["groups"] for name, each in installs.items()}),
        "controllers": {
            each.name: {
                "default": not each.disabled_by_default,
                "gates": [gate.name for gate in each.gates],
                "needsCloud": each.cloud_provider,
                "needsProject": each.needs_project,
            }
            for each in optional
        },
        "turnedOff": [] if install.per_controller else [f"-{SERVICEACCOUNT_TOKEN.name}"],
        "gates": {gate.name: gate.default for gate in registry.gates},
        "growth": {each.role: list(_growth(each)) for each in registry.workloads},
        "ssoVolume": OIDC_SECRET,
    }


def _identity(document: Document) -> tuple[str, str]:
    return document["kind"], document["metadata"]["name"]


def _when(controllers: list[str]) -> list[str]:
    """The controllers of which one must be enabled. Empty means always."""
    return [] if "" in controllers else controllers


def _parts(by_controller: dict[str, list[Document]]) -> list[Document]:
    needed_by: dict[str, list[str]] = {}
    for name, parts in by_controller.items():
        for part in parts:
            needed_by.setdefault(json.dumps(part), []).append(name)
    return [{"when": _when(names), "part": json.loads(part)} for part, names in needed_by.items()]


def _growth(workload: Workload) -> Iterator[Document]:
    """How a workload's memory limit and grace period rise with a setting, as a line that a template can evaluate."""
    measures: dict[str, Callable[[Settings], int]] = {
        "memory": workload.memory_limit_mib,
        "grace": workload.drain_seconds,
    }
    for setting in workload.settings:
        for what, measure in measures.items():
            try:
                low, high = (measure(Settings({setting.name: str(each)})) for each in _PROBES)
            except ConfigurationError as error:
                raise ConfigurationError(f"cannot size {workload.name} in a chart: {error}") from None
            if slope := (high - low) / (_PROBES[1] - _PROBES[0]):
                above_default = low - slope * _PROBES[0] - measure(Settings({}))
                yield {"setting": setting.name, "what": what, "slope": slope, "offset": above_default}
