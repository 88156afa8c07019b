"""The ControlPlane resource: where controllers report, and where each feature has a section of settings."""

import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import msgspec

from reconcilers.kube.decoding import salvage
from reconcilers.kube.objects import FieldError, Key, Kind, ManagedMeta, Object, Status

S = TypeVar("S")

# The key of the one ControlPlane.
CONTROL_PLANE_KEY = Key("", "cluster")
# The reason of a condition whose message ends in a `Section.grant_command`.
NOT_GRANTED = "NotGranted"
INSTANCE = "pilothouse"
MANAGEMENT_STATES = ("Managed", "Unmanaged", "Removed")


class ControlPlane(Object, frozen=True):
    """The cluster-scoped object that holds the features' settings and the controllers' conditions."""

    KIND: ClassVar[Kind] = Kind(
        "pilothouse.dev", "v1alpha1", "ControlPlane", "controlplanes", namespaced=False
    )

    metadata: ManagedMeta = ManagedMeta()
    # Left undecoded: each feature reads its own Section of it.
    spec: dict[str, Any] = {}
    status: Status = Status()

    @property
    def management_state(self) -> str:
        return str(self.spec.get("managementState") or "Managed")


@dataclass(frozen=True)
class Section(Generic[S]):
    """Declares `spec.<name>` of the ControlPlane. The CRD's schema and its defaults come from the struct `shape`.

    Annotate fields with `msgspec.Meta(description=...)`, which `kubectl explain` shows.
    """

    name: str
    shape: type[S]
    summary: str
    # Paths are relative to the section.
    validate: Callable[[S], Iterable[FieldError]] = lambda _: ()

    def read(self, control_plane: ControlPlane | None) -> tuple[S | None, list[FieldError]]:
        """The section, or None if it is absent, and all that is wrong with it."""
        document = control_plane.spec.get(self.name) if control_plane else None
        if document is None:
            return None, []
        path = f"spec.{self.name}"
        try:
            value, faults = salvage(self.shape, document, path)
        except msgspec.ValidationError as error:
            return None, [FieldError(path, str(error))]
        broken = (
            FieldError(f"{path}.{each.path}".rstrip("."), each.message) for each in self.validate(value)
        )
        return value, [*faults, *broken]

    def grant_command(self, current: S | None, field: str, *rules: object) -> str:
        """The command that adds rules to a list in the section, whose default must be None.

        It shows no other rule, and if the list has been started since, it fails rather than replace that.
        """
        path, stored = f"/spec/{self.name}", msgspec.to_builtins(current)
        if stored and stored.get(field) is not None:
            steps = [{"op": "add", "path": f"{path}/{field}/-", "value": rule} for rule in rules]
        else:
            path, value = (path, {field: rules}) if stored is None else (f"{path}/{field}", rules)
            steps = [{"op": "test", "path": path, "value": None}, {"op": "add", "path": path, "value": value}]
        patch = shlex.quote(msgspec.json.encode(steps).decode())
        return f"kubectl patch controlplane {CONTROL_PLANE_KEY.name} --type=json -p {patch}"
