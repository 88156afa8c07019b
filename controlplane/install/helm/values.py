"""The chart's values: one JSON Schema, whose defaults come from the flags of `manifests` and make `values.yaml`."""

import textwrap
from collections.abc import Sequence
from typing import Any

from controlplane.install.flags import declared_settings
from controlplane.install.installation import (
    IMAGE_PLACEHOLDER,
    MANAGER,
    PROJECT_PLACEHOLDER,
    Document,
    Installation,
)
from controlplane.install.objects.workloads import OIDC_SECRET
from controlplane.install.printing import as_yaml
from reconcilers.runtime.manager.controllers.serviceaccount_token import SERVICEACCOUNT_TOKEN
from reconcilers.runtime.manager.selection import CLOUD_PROVIDERS
from reconcilers.runtime.process.reports import State
from reconcilers.runtime.sdk.descriptor import Descriptor
from reconcilers.runtime.sdk.gates import Stage
from reconcilers.runtime.sdk.settings import NAMESPACE

_TEXT = {"type": "string"}
# `--set` makes numbers and booleans of some texts, and `--set-string` texts of all.
_SCALAR = {"type": ["string", "number", "boolean"]}
_SWITCH = {"enum": [True, False, "true", "false"]}
_QUANTITIES = {"type": "object", "additionalProperties": {"type": ["string", "number"]}}


def optional_controllers(install: Installation) -> list[Descriptor[Any]]:
    """Those that a value turns on or off. The token controller shapes every role, so only a flag decides it."""
    registry = install.selection.registry
    return [
        each
        for each in registry.descriptors
        if each is not SERVICEACCOUNT_TOKEN and each.name not in registry.broken
    ]


def schema(install: Installation, skipped_crds: Sequence[str]) -> Document:
    selection, registry = install.selection, install.selection.registry
    accounts = {"manager": MANAGER} | {each.role: each.name for each in registry.workloads}
    resources = _closed({"requests": _QUANTITIES, "limits": _QUANTITIES})
    kinds = [each.KIND for each in registry.types_with_crds]
    crds = sorted({name for each in kinds for name in (each.group, each.resource)})
    gates = {
        each.name: {**_SWITCH, "default": selection.gates[each.name], "description": each.summary}
        | ({"enum": [True, "true"]} if each.stage is Stage.GA else {})
        for each in registry.gates
    }
    settings = {
        name: {**_SCALAR, "description": each.summary}
        for name, each in declared_settings(registry).items()
        if name != NAMESPACE.name
    }
    properties = {
        "image": _text(
            _unless(install.image, IMAGE_PLACEHOLDER),
            "The image, built from the Dockerfile. Required. It may also be a map of repository, and tag or digest.",
        )
        | _closed(dict.fromkeys(("registry", "repository", "tag", "digest", "pullPolicy"), _SCALAR))
        | {"type": ["string", "object"]},
        "imagePullPolicy": _text("", "Empty leaves it to Kubernetes.")
        | {"enum": ["", "Always", "IfNotPresent", "Never"]},
        "imagePullSecrets": _list(
            _closed({"name": _TEXT}) | {"type": ["string", "object"]},
            "Secrets for the registry, each as NAME or {name: NAME}.",
        ),
        "cloudProvider": _text(
            selection.flags["cloud-provider"], "With none, controllers that need Google Cloud are off."
        )
        | {"enum": list(CLOUD_PROVIDERS)},
        "project": _text(
            _unless(install.project, PROJECT_PLACEHOLDER), "The Google Cloud project, for Pub/Sub."
        ),
        "googleServiceAccounts": _closed(
            {role: _text(install.google_accounts.get(name, "")) for role, name in accounts.items()},
            "For Workload Identity. An empty one is the manager's.",
        ),
        "controllers": _closed(
            {
                each.name: {
                    **_SWITCH,
                    "default": selection.decisions[each.name].state is not State.DISABLED,
                }
                for each in optional_controllers(install)
            },
            "Roles, CRDs, workloads and alerts follow from the controllers that are on.",
        ),
        "featureGates": _closed(gates, "A controller runs only if its gates are on."),
        "settings": _closed(settings, "Environment variables, by their names in the reference.")
        | {"default": dict(install.settings)},
        "sso": _closed(
            {
                "issuerUrl": _text("", "The OpenID Connect provider. Empty turns single sign-on off.")
                | {"pattern": "^(https://.+)?$"},
                "clientId": _text("", "The API server must accept it as an audience.")
                | {"type": ["string", "integer"]},
                "scopes": _list(_TEXT, "Empty asks for openid, email and profile."),
                "secretName": _text(OIDC_SECRET, "A Secret of yours, which holds the two keys below."),
                "clientSecretKey": _text("", "The key with the client's secret. Empty for a public client."),
                "caKey": _text("", "The key with the provider's CA. Empty trusts the public CAs."),
            },
            "Single sign-on to the dashboard.",
        ),
        "resources": _closed(
            {name: resources | {"default": {}} for name in (*accounts, "web", "webhook")},
            "For each container, requests and limits that replace the built-in ones.",
        ),
        "webhookPort": {
            "type": ["integer", "string"],
            "pattern": "^[0-9]{4,5}$",
            "minimum": 1024,
            "maximum": 65535,
            "default": install.webhook_port,
            "description": "On which the API server must reach the webhook's pods.",
        },
        "gkeGateway": {
            **_SWITCH,
            "default": install.gke_gateway,
            "description": "Adds HealthCheckPolicies even if Helm cannot see that the cluster has that kind.",
        },
        "commonLabels": _texts("For all objects and pods."),
        "commonAnnotations": _texts("For all objects."),
        "podLabels": _texts("For all pods, as are the next ten."),
        "podAnnotations": _texts(),
        **_extras(),
        "nodeSelector": _texts(),
        "tolerations": _list({"type": "object"}),
        "affinity": {"type": "object", "default": {}},
        "topologySpreadConstraints": _list(
            {"type": "object"}, "Empty spreads the replicas over nodes and zones."
        ),
        "priorityClassName": _text(""),
        "containers": _closed(
            {name: _closed(_extras()) | {"default": {}} for name in (*accounts, "web", "webhook")},
            "For one container alone: extraEnv, extraEnvFrom, extraVolumes and extraVolumeMounts.",
        ),
        "skipCrds": _list({"enum": crds}, "The CRDs or API groups that another installs.")
        | {"default": list(skipped_crds)},
        # A chart that depends on this one hands these down. `enabled` is for its `condition`.
        "global": {"type": "object"},
        "enabled": _SWITCH,
        "exports": {"type": "object"},
        # The names are fixed, since the processes find each other by them.
        **{key: {"enum": ["", "pilothouse"]} for key in ("nameOverride", "fullnameOverride")},
    }
    # Keys that start with `x-` are where people keep YAML anchors.
    root = {**_closed(properties), "patternProperties": {"^x-": {}}}
    return {"$schema": "http://json-schema.org/draft-07/schema#", **root}


def nullable(node: Document) -> Document:
    """The schema with null allowed for every key, which is how Helm's users unset one."""

    def or_null(child: Document) -> Document:
        if "enum" in child:
            child = child | {"enum": [*child["enum"], None]}
        if kind := child.get("type"):
            child = child | {"type": [*([kind] if isinstance(kind, str) else kind), "null"]}
        return nullable(child)

    if isinstance(others := node.get("additionalProperties"), dict):
        node = node | {"additionalProperties": or_null(others)}
    if "properties" in node:
        node = node | {"properties": {name: or_null(each) for name, each in node["properties"].items()}}
    return node


def as_commented_yaml(node: Document) -> str:
    text = ""
    for name, child in node["properties"].items():
        comment = f"# {child['description']}\n" if "description" in child else ""
        if "default" in child:
            text += comment + as_yaml([{name: child["default"]}])
        elif child.get("properties"):
            text += f"{comment}{name}:\n{textwrap.indent(as_commented_yaml(child), '  ')}"
    return text


def _unless(value: str, placeholder: str) -> str:
    return "" if value == placeholder else value


def _described(node: Document, description: str) -> Document:
    return node | {"description": description} if description else node


def _text(default: str, description: str = "") -> Document:
    return _described({**_TEXT, "default": default}, description)


def _list(items: Document, description: str = "") -> Document:
    return _described({"type": "array", "items": items, "default": []}, description)


def _texts(description: str = "") -> Document:
    return _described({"type": "object", "additionalProperties": _SCALAR, "default": {}}, description)


def _extras() -> Document:
    named = {"type": "object", "required": ["name"]}
    return {
        "extraEnv": _list(named),
        "extraEnvFrom": _list({"type": "object"}),
        "extraVolumes": _list(named),
        "extraVolumeMounts": _list(named),
    }


def _closed(properties: Document, description: str = "") -> Document:
    return _described(
        {"type": "object", "additionalProperties": False, "properties": properties}, description
    )
