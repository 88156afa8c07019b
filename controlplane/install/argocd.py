"""Argo CD's health checks for our kinds, as a patch for its ConfigMap `argocd-cm`."""

from pathlib import Path

from controlplane.install.installation import Document, Installation
from reconcilers.runtime.sdk.control_plane import ControlPlane
from reconcilers.runtime.sdk.descriptor import PAUSED


def health_checks(install: Installation) -> Document:
    script = Path(__file__).with_name("health.lua").read_text()
    descriptors = [each for each in install.selection.enabled if each.kind.KIND.crd]
    checks = {}
    for kind in dict.fromkeys([ControlPlane.KIND, *(each.kind.KIND for each in descriptors)]):
        own = [each for each in descriptors if kind == each.kind.KIND]
        pauses = _table(dict([(PAUSED, "true"), *(each.pause for each in own)]))
        under_way = _table({reason: "true" for each in own for reason in each.progress_reasons})
        checks[f"resource.customizations.health.{kind.group}_{kind.name}"] = (
            f"local pauses = {pauses}\nlocal under_way = {under_way}\n{script}"
        )
    return {"data": checks}


def _table(values: dict[str, str]) -> str:
    return "{" + ", ".join(f'["{key}"] = "{value}"' for key, value in values.items()) + "}"
