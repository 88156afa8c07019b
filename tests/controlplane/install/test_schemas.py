"""The CRD that is generated from a struct, as the real API server enforces it."""

from typing import Annotated

import pytest

from controlplane.install.objects.crds import crds
from controlplane.install.objects.schemas import object_schema
from reconcilers import api
from reconcilers.runtime.manager.registry import Registry
from tests.reconcilers.runtime.harness import descriptor


class Disk(api.Value, frozen=True):
    gigabytes: int = 10
    namespace: Annotated[str, api.IMMUTABLE] = ""


class MachineSpec(api.Value, frozen=True):
    disk: Disk = Disk()
    spare: Disk | None = None
    zones: Annotated[tuple[str, ...], api.IMMUTABLE] = ("a",)
    paused: bool = False


class Machine(api.Object, frozen=True):
    KIND = api.Kind("example.com", "v1", "Machine", "machines", crd="generated")
    spec: MachineSpec = MachineSpec()
    status: api.Status = api.Status()


def test_defaults_are_filled_in_and_immutable_fields_cannot_be_changed_set_or_unset(sandbox, namespace):
    sandbox.install_crds(crds(Registry([descriptor(None, kind=Machine)]))[1:])

    def create(name, **more):
        metadata = {"name": name, "namespace": namespace}
        return sandbox.api.create(
            {"apiVersion": "example.com/v1", "kind": "Machine", "metadata": metadata, **more}
        )

    assert create("bare")["spec"] == {"disk": {"gigabytes": 10}, "zones": ["a"]}
    create("named", spec={"disk": {"namespace": "x"}})
    assert sandbox.api.patch(
        "Machine", "named", namespace, {"spec": {"disk": {"gigabytes": 20}, "paused": True}}
    )
    for name, spec, field in [
        ("bare", {"zones": ["b"]}, "spec.zones"),
        ("bare", {"disk": {"namespace": "x"}}, "spec.disk.namespace"),
        ("named", {"disk": None}, "spec.disk.namespace"),
    ]:
        with pytest.raises(api.ApiError, match=f"{field}: Forbidden: is immutable"):
            sandbox.api.patch("Machine", name, namespace, {"spec": spec})


def test_immutable_field_inside_a_list_is_refused_with_the_fix():
    class Rack(api.Object, frozen=True):
        KIND = api.Kind("example.com", "v1", "Rack", "racks", crd="generated")
        spec: tuple[Disk, ...] = ()

    with pytest.raises(api.ConfigurationError, match="mark the whole list"):
        object_schema(Rack)
