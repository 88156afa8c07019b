"""The CRDs that we ship: from the features' files or their structs, and the ControlPlane's from their sections."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from controlplane.install.installation import Document, labelled
from controlplane.install.objects.schemas import object_schema, schema_of
from reconcilers.kube.objects import Kind, Object
from reconcilers.runtime.manager.registry import Registry
from reconcilers.runtime.sdk.control_plane import CONTROL_PLANE_KEY, MANAGEMENT_STATES, ControlPlane, Section
from reconcilers.runtime.sdk.descriptor import Descriptor

_CONDITION = {
    "type": "object",
    "required": ["type", "status", "lastTransitionTime"],
    "properties": {
        "type": {"type": "string", "maxLength": 316},
        "status": {"type": "string", "enum": ["True", "False", "Unknown"]},
        "lastTransitionTime": {"type": "string", "format": "date-time"},
        "reason": {"type": "string"},
        "message": {"type": "string"},
    },
}


def crds(registry: Registry, enabled: Iterable[Descriptor[Any]] | None = None) -> list[Document]:
    """With `enabled`, the kinds that only other controllers use are left out."""
    shapes = (registry if enabled is None else Registry(enabled)).types_with_crds
    return [labelled(each) for each in (_control_plane_crd(registry), *map(_crd_of, shapes))]


def _crd_of(shape: type[Object]) -> Document:
    if isinstance(shape.KIND.crd, Path):
        written: Document = yaml.load(shape.KIND.crd.read_bytes(), yaml.CSafeLoader)
        return written
    columns = [
        *({"name": each.name, "type": each.type, "jsonPath": each.json_path} for each in shape.KIND.columns),
        _column("Ready", "Ready", "status"),
        _column("Reason", "Ready", "reason"),
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
    ]
    return _crd(shape.KIND, object_schema(shape), columns)


def _control_plane_crd(registry: Registry) -> Document:
    management_state = {
        "type": "string",
        "enum": list(MANAGEMENT_STATES),
        "description": "Unmanaged pauses the feature controllers. Removed also deletes what they rendered.",
    }
    sections = {section.name: _section_schema(section) for section in registry.sections}
    conditions = {
        "type": "array",
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["type"],
        "items": _CONDITION,
    }
    schema = {
        "type": "object",
        "description": "The settings and the health of Pilothouse. Each controller owns its own conditions.",
        "x-kubernetes-validations": [
            {
                "rule": f"self.metadata.name == '{CONTROL_PLANE_KEY.name}'",
                "message": f"the name must be {CONTROL_PLANE_KEY.name}",
            }
        ],
        "properties": {
            "spec": {"type": "object", "properties": {"managementState": management_state, **sections}},
            "status": {"type": "object", "properties": {"conditions": conditions}},
        },
    }
    columns = [
        *(_column(type, type, "status") for type in ("Available", "Progressing", "Degraded")),
        {**_column("Since", "Available", "lastTransitionTime"), "type": "date"},
        _column("Reason", "Degraded", "reason"),
        {**_column("Message", "Degraded", "message"), "priority": 1},
    ]
    return _crd(ControlPlane.KIND, schema, columns)


def _crd(kind: Kind, schema: Document, columns: list[Document]) -> Document:
    version = {
        "name": kind.version,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": columns,
        "schema": {"openAPIV3Schema": schema},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": kind.resource},
        "spec": {
            "group": kind.group,
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "names": {"kind": kind.name, "plural": kind.plural, "singular": kind.name.lower()},
            "versions": [version],
        },
    }


def _column(name: str, condition: str, field: str) -> Document:
    return {
        "name": name,
        "type": "string",
        "jsonPath": f'.status.conditions[?(@.type=="{condition}")].{field}',
    }


def _section_schema(section: Section[Any]) -> Document:
    # With no defaults: the webhook fills those in, and only into a section that is there.
    return {**schema_of(section.shape, f"ControlPlane.spec.{section.name}"), "description": section.summary}
