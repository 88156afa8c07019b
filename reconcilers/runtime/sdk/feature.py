"""A feature as one value: its controllers, and what it adds to the commands and the dashboard."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from reconcilers.kube.objects import Kind
from reconcilers.runtime.sdk.access import Client
from reconcilers.runtime.sdk.control_plane import INSTANCE
from reconcilers.runtime.sdk.descriptor import Descriptor
from reconcilers.runtime.sdk.settings import Setting, Settings


@dataclass(frozen=True)
class Grant:
    """Allows `verbs` on a kind, in the whole cluster or with `own_namespace` only in Pilothouse's."""

    kind: Kind
    verbs: tuple[str, ...]
    own_namespace: bool = False
    names: tuple[str, ...] = ()
    subresource: str = ""


@dataclass(frozen=True, kw_only=True, eq=False)
class Workload:
    """A process that runs beside the manager, from the same image.

    The install gives it a Deployment, an autoscaler, a Service, a network policy and an identity. It must serve
    its traffic, `/healthz` and `/readyz` on `--address`, and `/metrics` on `--metrics-address`.
    """

    # The `role` in its replicas' reports.
    role: str
    # The `pilothouse` command that starts it.
    command: str
    # It is installed only if this controller is enabled.
    installed_with: Descriptor[Any]
    cpu: str
    memory_mib: int
    memory_limit_mib: Callable[[Settings], int]
    # How long it goes on working after SIGTERM.
    drain_seconds: Callable[[Settings], int]
    needs_project: bool = False
    # What does not work while no replica runs, as a sentence for the dashboard.
    outage: str = ""
    # The settings that only this process reads.
    settings: tuple[Setting[Any], ...] = ()
    grants: tuple[Grant, ...] = ()
    # Each Google permission that it needs, with the smallest role that has it.
    cloud_permissions: Mapping[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """The name of its Deployment, Service and ServiceAccount."""
        return f"{INSTANCE}-{self.role}"


class Finding(NamedTuple):
    """One line of `doctor`'s output. A `failed` one makes the command exit 1."""

    result: Literal["ok", "skipped", "warning", "failed"]
    message: str
    fix: str = ""
    # Or fields of the ControlPlane's sections. `doctor` prints a check's as one patch, with lists added up.
    patch: Mapping[str, Mapping[str, Any]] = {}


class Check(NamedTuple):
    """A check for `doctor`. With the name of a built-in check, its findings are listed under that one."""

    name: str
    # It gets a client with the caller's own credentials, and must write nothing.
    run: Callable[[Client, Settings], AsyncIterator[Finding]]


class Plan(Protocol):
    """What applying some manifests would do."""

    @property
    def sound(self) -> bool:
        """False if anything would be refused, or cannot be told."""

    def lines(self) -> Iterable[str]:
        """The plan as text for a terminal."""


# Gets the caller's own client, the settings, every document given to `plan`, and the namespace for documents that
# name none. It must write nothing.
Planner = Callable[[Client, Settings, Sequence[dict[str, Any]], str], Awaitable[Plan]]


class Export(NamedTuple):
    """Manifests for standard output, and notes for standard error, such as what was left out."""

    documents: Sequence[dict[str, Any]]
    notes: Sequence[str] = ()


class Exporter(NamedTuple):
    """Describes existing cloud resources as manifests, for `export`."""

    # The names that it takes, for people and as a pattern.
    form: str
    pattern: re.Pattern[str]
    # Gets the settings, the name, and the objects' namespace, which may be empty. It must write nothing.
    run: Callable[[Settings, str, str], Awaitable[Export]]


@dataclass(frozen=True, kw_only=True, eq=False)
class Feature:
    """What the registry lists, and what a plug-in's entry point may name.

    Its checks, alerts and board apply only while one of its controllers is enabled.
    """

    name: str
    descriptors: tuple[Descriptor[Any], ...]
    workloads: tuple[Workload, ...] = ()
    checks: tuple[Check, ...] = ()
    planner: Planner | None = None
    exporter: Exporter | None = None
    # Its own commands, each a name and `module:Class` of a Django command. They are imported only when they run.
    commands: Mapping[str, str] = field(default_factory=dict)
    # Its own routes and pages, as `module:NAME` of a `dashboard.features.Pages`. The manager never imports it.
    pages: str = ""
    # A Prometheus rule file. A group with the name of a workload is installed only with that workload.
    alerts: Path | None = None
    # A YAML file of `rows` for the Grafana board. Each has a `title`, and `panels` of `title`, `query` and `legend`.
    board: Path | None = None
    # The role that `doctor` advises for a missing permission, by that permission or by its service (`pubsub`).
    cloud_roles: Mapping[str, str] = field(default_factory=dict)
    # Permissions that the manager can do without, each with what happens then. `doctor` only warns of these.
    optional_cloud_permissions: Mapping[str, str] = field(default_factory=dict)
