"""A controller's facts in one value: the source of `--help`, RBAC, webhook rules, the API and the dashboard."""

import enum
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple

from reconcilers.kube.objects import Object, T, Value
from reconcilers.runtime.sdk.admission import Admission
from reconcilers.runtime.sdk.context import Context, Reader
from reconcilers.runtime.sdk.control_plane import INSTANCE, ControlPlane, Section
from reconcilers.runtime.sdk.environment import Environment, Shared
from reconcilers.runtime.sdk.gates import Gate
from reconcilers.runtime.sdk.settings import Setting

# With the value "true", the object is left alone until the annotation goes.
PAUSED = "pilothouse.dev/paused"
# Any new value starts a pass in which `ctx.requested` is true.
RECONCILE_NOW = "pilothouse.dev/reconcile-requested-at"

# Too many, too large and too private to cache across the cluster.
SENSITIVE = ("secrets", "configmaps")


class Watch(enum.Enum):
    """How a kind that a controller reads is cached."""

    # All objects, from before the controller starts. Without the kind's CRD, the controller waits.
    WARM = "warm"
    # All objects, from the first read until the last. Without the kind's CRD, a read raises KindUnavailable.
    ON_DEMAND = "on-demand"
    # As ON_DEMAND, but only the objects that passes have read are kept.
    BY_NAME = "by-name"


@dataclass(frozen=True)
class Read:
    """A kind that the controller reads, beside its own. The manager's RBAC follows from it."""

    kind: type[Object]
    watch: Watch = Watch.WARM
    # Only in the namespace that Pilothouse runs in.
    own_namespace: bool = False
    # Only these names. Needs Watch.BY_NAME, or uncached reads.
    names: tuple[str, ...] = ()
    # Read only by `ctx.fetch`, so the manager needs no right to watch it.
    uncached: bool = False

    def __post_init__(self) -> None:
        sensitive = self.kind.KIND.resource in SENSITIVE
        if sensitive and self.watch is not Watch.BY_NAME and not self.uncached:
            raise ValueError(f"{self.kind.KIND.name}s are never cached across the cluster: use Watch.BY_NAME")


@dataclass(frozen=True)
class Write:
    """A kind that the controller writes, beside its own. The controller's RBAC follows from it."""

    kind: type[Object]
    # An apply that creates its object needs `create` as well as `patch`.
    verbs: tuple[str, ...] = ("create", "patch", "delete")
    own_namespace: bool = False
    names: tuple[str, ...] = ()
    subresource: str = ""


class Claim(enum.Enum):
    """Whether an object is the controller's."""

    MANAGE = enum.auto()
    # No longer: finalize it if it holds our finalizer, then let it go.
    RELEASE = enum.auto()
    # Write nothing, except conditions that the `claim` function itself marked.
    IGNORE = enum.auto()


class StandDown(NamedTuple):
    """Says that another controller does this job. Ours then writes nothing outside `except_namespaces`."""

    message: str
    except_namespaces: frozenset[str] = frozenset()


class Reference(Value, frozen=True):
    """An object that another depends on. `condition` is the dependent's condition that fails if this is wrong."""

    api_version: str
    kind: str
    namespace: str
    name: str
    condition: str = "Ready"


class CloudResource(Value, frozen=True):
    """A resource outside the cluster that an object stands for. The object's page lists it."""

    service: str
    kind: str
    # In full where the object knows it. A `{project}` in it stands for the manager's project.
    name: str


class Switch(NamedTuple):
    """An annotation and the value with which it pauses one part of an object's work, such as its `delivery`."""

    part: str
    annotation: str
    value: str


@dataclass(frozen=True)
class Fault(Generic[T]):
    """What a next step is made from. Text from it may be anything, so pass it through `shlex.quote` for a command."""

    object: T
    message: str
    # What is at fault: the object itself, or one that it refers to.
    subject_kind: str
    subject_namespace: str
    subject_name: str


# What to do about a reason: a text, or a function that makes one from the case at hand.
NextStep = str | Callable[[Fault[Any]], str]


@dataclass(frozen=True, kw_only=True, eq=False)
class Descriptor(Generic[T]):
    """All that the runtime knows of a controller. `--help`, RBAC, the webhook and the dashboard follow from it.

    With `kind=ControlPlane` it is an operator controller: its `conditions` go on that object, beside others'.
    """

    # It ends in `-controller`.
    name: str
    summary: str
    kind: type[T]
    reconcile: Callable[[Context, T], Awaitable[None]]

    # Other names for it in `--controllers`.
    aliases: tuple[str, ...] = ()
    gates: tuple[Gate, ...] = ()
    disabled_by_default: bool = False
    # It is skipped under `--cloud-provider=none`.
    cloud_provider: bool = False
    # It needs `settings.project`, so the manager does not start without a Google Cloud project.
    needs_project: bool = False
    # Starts before the others, with the manager's own credentials.
    requires_special_handling: bool = False
    # Goes on whatever `spec.managementState` says.
    always_managed: bool = False
    # Says whether another controller in the cluster does this job. It runs again when what it read changes.
    stand_down: Callable[[Reader], Awaitable[StandDown | None]] | None = None
    # Called when `stand_down` says so, to stop work that would go on outside any pass.
    on_stand_down: Callable[[Environment], None] | None = None

    # A label selector, such as `example.com/copy=true`. Other objects of the kind are neither watched nor shown.
    # An object that stops matching is finalized.
    labels: str = ""
    # Says whether an object is this controller's, where others share the kind. Without it, all are.
    claim: Callable[[Context, T], Awaitable[Claim]] | None = None
    # Cleans up after a deleted object. For an operator controller, it runs when `managementState` is Removed.
    finalize: Callable[[Context, T], Awaitable[None]] | None = None
    # It is added before the first `reconcile`, and removed once `finalize` has ended without an exception.
    finalizer: str = ""
    # Left by a controller that ours replaces: never added, and removed with our own.
    inherited_finalizers: tuple[str, ...] = ()
    # The API server lets a delete that began before our finalizer landed go through. With this, `finalize` runs
    # for such an object too. It cannot write to the object then, and the finalizer may have been removed by hand.
    finalize_vanished: bool = False

    # The types of its steps. `Ready` blames the first that fails, unless `Ready` is itself one of them.
    conditions: tuple[str, ...] = ()
    # Reported with severity Warning, and left out of `Ready`.
    advisory_conditions: tuple[str, ...] = ()
    # Those of `advisory_conditions` that make the object unhealthy in `why` and the dashboard while they are False.
    health_conditions: tuple[str, ...] = ()
    # `<Name>` in `<Name>Degraded`, if it is not the name in CamelCase.
    condition_name: str = ""

    # The other kinds that it touches. An undeclared read is refused.
    reads: tuple[Read, ...] = ()
    writes: tuple[Write, ...] = ()
    # It reads kinds that users name at run time, by `ctx.get_any`.
    reads_any: bool = False
    # Values that outlive a pass, such as a client. `ctx.use` returns one.
    shared: tuple[Shared[Any], ...] = ()
    settings: tuple[Setting[Any], ...] = ()
    sections: tuple[Section[Any], ...] = ()
    # Its `validate` also runs before each pass, so `reconcile` sees only valid objects.
    admission: Admission[T] | None = None
    # The Google permissions that `doctor` checks.
    cloud_permissions: tuple[str, ...] = ()
    # Whether the install adds the kind to the roles `view`, `edit` and `admin`. Leave it False if an object can
    # name cloud resources, which the controller then reaches with its own identity.
    open_to_tenants: bool = False

    # How many passes may work at once.
    workers: int = 16
    # The mean time between passes over an object in which nothing changed. 0: never.
    resync_seconds: float = 600
    # A pass that takes longer is cancelled, and fails with `DeadlineExceeded`.
    deadline_seconds: float = 120

    # The objects that an object depends on. `why` and the dashboard follow them to the root cause.
    refers_to: Callable[[T], Iterable[Reference]] = lambda _: ()
    cloud_resources: Callable[[T], Iterable[CloudResource]] = lambda _: ()
    # What to do about a condition, by its reason, or by `REASON/KIND` for one kind of object at fault. `{kind}`,
    # `{namespace}` and `{name}` stand for the object, and `{subject}` for the name of what is at fault. A command
    # after ": " at the end is set apart for copying. Where the step depends on the case, give a function that makes it.
    # `REASON/Namespace` is for a deletion that is held while the object's namespace is being deleted.
    next_steps: Mapping[str, NextStep] = field(default_factory=dict)
    # The reasons with which a False condition only says that work is under way, so that the object is Progressing.
    progress_reasons: tuple[str, ...] = ()
    # The reason with which `Ready` says that one of `refers_to` is at fault, even if its message names none.
    dependency_reason: str = ""
    # For an object that the controller leaves alone and that has no status: a reason and a message that say why.
    not_claimed: Callable[[T], tuple[str, str] | None] = lambda _: None
    # Dotted paths whose values are never shown.
    sensitive: tuple[str, ...] = ()
    # The annotation and value that pause an object. The runtime enforces only its own.
    pause: tuple[str, str] = (PAUSED, "true")
    # Annotations by which the controller pauses a part of the work. Each gets a button on the object's page.
    switches: tuple[Switch, ...] = ()

    def __post_init__(self) -> None:
        if not self.is_operator and (self.finalize is None) != (not self.finalizer):
            raise ValueError(f"{self.name}: give both `finalize` and `finalizer`, or neither")

    @property
    def is_operator(self) -> bool:
        return self.kind.KIND == ControlPlane.KIND

    @property
    def field_manager(self) -> str:
        return f"{INSTANCE}-{self.name}"

    @property
    def children_finalizer(self) -> str:
        """Held by an object that has children outside its namespace."""
        return f"children.pilothouse.dev/{self.name}"

    @property
    def finalizers(self) -> set[str]:
        """All that it removes."""
        return {self.finalizer, *self.inherited_finalizers, self.children_finalizer} - {""}

    @property
    def has_status(self) -> bool:
        return "status" in self.kind.__struct_fields__

    @property
    def degraded_condition(self) -> str:
        return (self.condition_name or self.name.title().replace("-", "")) + "Degraded"

    @property
    def operator_conditions(self) -> tuple[str, ...]:
        """The types that it owns on the ControlPlane."""
        return (*(self.conditions if self.is_operator else ()), self.degraded_condition)

    @property
    def kinds(self) -> tuple[type[Object], ...]:
        """Every type that it reads or writes, its own first."""
        touched: tuple[type[Object], ...] = (
            self.kind,
            *(each.kind for each in self.reads),
            *(each.kind for each in self.writes),
        )
        return tuple(dict.fromkeys(touched))
