"""Sums up what the defaults stop as one patch of the ControlPlane."""

import json
import shlex
from collections.abc import Iterable
from typing import Any

import msgspec

from controlplane.doctor.findings import Cluster
from reconcilers.runtime.sdk.control_plane import CONTROL_PLANE_KEY, ControlPlane
from reconcilers.runtime.sdk.feature import Finding


async def one_patch(cluster: Cluster, findings: Iterable[Finding]) -> list[Finding]:
    """A merge patch replaces a list whole, so it repeats the rules that are there."""
    if not (patches := [json.loads(msgspec.json.encode(each.patch)) for each in findings if each.patch]):
        return []
    stored = await cluster.client.get(ControlPlane, CONTROL_PLANE_KEY) or ControlPlane()
    spec: dict[str, dict[str, Any]] = {}
    for section, fields in (each for patch in patches for each in patch.items()):
        wanted = spec.setdefault(section, {})
        for name, value in fields.items():
            if isinstance(value, list):
                rules = wanted.get(name) or stored.spec.get(section, {}).get(name) or []
                value = rules + [each for each in value if each not in rules]
            wanted[name] = value
    patch = shlex.quote(json.dumps({"spec": spec}))
    command = f"kubectl patch controlplane {CONTROL_PLANE_KEY.name} --type=merge -p {patch}"
    return [
        Finding(
            "warning",
            "this patch keeps the above running; before an upgrade, apply the new CRDs first",
            command,
        )
    ]
