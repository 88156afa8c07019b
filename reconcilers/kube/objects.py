"""Kubernetes objects as frozen typed values, and the kinds that name them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

import msgspec

# The three values of a condition's status.
ConditionStatus = Literal["True", "False", "Unknown"]


class Value(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    """The base of specs and their parts. In JSON, fields are in camelCase and left out while at their default."""


class Key(NamedTuple):
    """Where an object lives. The namespace is empty for a cluster-scoped one."""

    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class Column(NamedTuple):
    """A column of `kubectl get`, such as `Column("Size", ".spec.size")`. `type` is that of the CRD's column."""

    name: str
    json_path: str
    type: str = "string"


@dataclass(frozen=True)
class Kind:
    """Names a Kubernetes kind, and says where its CRD comes from."""

    group: str
    version: str
    name: str
    plural: str
    namespaced: bool = True
    # The file of the kind's CRD, or "generated" to have one made from its struct. None: someone else installs it.
    crd: Path | Literal["generated"] | None = field(default=None, compare=False)
    # Which of `severity` and `observedGeneration` the kind's schema allows inside a condition.
    condition_fields: tuple[str, ...] = field(default=(), compare=False)
    # For a generated CRD: the columns to show before Ready, Reason and Age.
    columns: tuple[Column, ...] = field(default=(), compare=False)
    # A spec of over twice this many bytes is never decoded, and makes the object invalid. 0: no limit.
    largest_spec: int = field(default=0, compare=False)

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    @property
    def resource(self) -> str:
        """The name that kubectl and CRDs use, such as `brokers.eventing.knative.dev`."""
        return f"{self.plural}.{self.group}" if self.group else self.plural


class FieldError(Value, frozen=True):
    """What is wrong with one field, such as `spec.size`, and how to correct it."""

    path: str
    message: str

    def __str__(self) -> str:
        return f"{self.path}: {self.message}"


class OwnerReference(Value, frozen=True):
    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool = False


class ObjectMeta(Value, frozen=True):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: str = ""
    deletion_timestamp: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[OwnerReference, ...] = ()
    # Set by a cache that left out some annotations or labels to save memory.
    trimmed: bool = msgspec.field(default=False, name="-trimmed")


class ManagedFieldsEntry(Value, frozen=True):
    manager: str = ""
    operation: str = ""
    api_version: str = ""
    time: str = ""
    fields_type: str = ""
    fields_v1: dict[str, Any] = {}
    subresource: str = ""


class ManagedMeta(ObjectMeta, frozen=True):
    """Metadata with `managedFields`. They outweigh the rest of an object, so declare this only if you read them."""

    managed_fields: tuple[ManagedFieldsEntry, ...] = ()


class Condition(Value, frozen=True):
    """One entry of `status.conditions`."""

    type: str
    status: str
    reason: str = ""
    message: str = ""
    last_transition_time: str = ""
    severity: str = ""
    observed_generation: int = 0


class Status(Value, frozen=True):
    """The status that the runtime writes. Subclass it to add fields of your own."""

    conditions: tuple[Condition, ...] = ()
    observed_generation: int = 0

    def condition(self, type: str) -> Condition | None:
        """The condition of this type, or None."""
        return next((each for each in self.conditions if each.type == type), None)

    def is_true(self, type: str) -> bool:
        """Whether the condition of this type is there and True."""
        found = self.condition(type)
        return found is not None and found.status == "True"


class Object(Value, frozen=True):
    """The base of every kind's type. A subclass sets `KIND` and adds `spec` and `status`, with defaults."""

    KIND: ClassVar[Kind]

    metadata: ObjectMeta = ObjectMeta()
    # The fields that had the wrong type, and were left out so that the rest could be read.
    faults: tuple[FieldError, ...] = msgspec.field(default=(), name="-faults")

    @property
    def key(self) -> Key:
        return Key(self.metadata.namespace, self.metadata.name)

    @property
    def deleting(self) -> bool:
        return bool(self.metadata.deletion_timestamp)

    @property
    def version(self) -> int:
        """The resourceVersion as a number. Within one resource, a later write has a higher one."""
        return int(self.metadata.resource_version or 0)


T = TypeVar("T", bound=Object)


def as_kind(shape: type[T], kind: Kind) -> type[T]:
    """A type that reads objects of `kind` into the fields of `shape`. Keep it: caches are shared by type."""
    made: type[T] = type(shape)(kind.name, (shape,), {"KIND": kind, "__module__": shape.__module__})  # type: ignore[misc]
    return made


def status_of(obj: Object) -> Status:
    status = getattr(obj, "status", None)
    return status if isinstance(status, Status) else Status()


IMMUTABLE_KEY = "x-pilothouse-immutable"

# As `region: Annotated[str, IMMUTABLE] = ""`, the API server refuses to change, set or unset the field.
IMMUTABLE = msgspec.Meta(extra_json_schema={IMMUTABLE_KEY: True})
