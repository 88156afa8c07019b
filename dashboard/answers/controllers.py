"""Controllers: their descriptors, and what each is doing on each replica."""

import time
from typing import Annotated, Any

from msgspec import Meta

from dashboard.answers.paging import Page, Paged, Query, Search, holds_words, page_by_name
from dashboard.model.access import Viewer
from dashboard.model.replicas.fleet import Fleet, ReplicaController
from dashboard.model.replicas.history import Sample
from dashboard.model.values import Ref, Refusal, Shown
from reconcilers.runtime.manager.permissions import manager_grants
from reconcilers.runtime.process.masking import mask_text
from reconcilers.runtime.process.reports import State
from reconcilers.runtime.sdk.control_plane import ControlPlane
from reconcilers.runtime.sdk.descriptor import Descriptor
from reconcilers.runtime.sdk.gates import suggestion

_MAX_FAILING = 100


class ControllerQuery(Paged, frozen=True):
    q: Search = ""
    state: Annotated[State | None, Meta(description="Only controllers in this state.")] = None


class ControllerPath(Query, frozen=True):
    name: str


class Controller(Shown, frozen=True):
    """`state` is null while no live manager replica reports on the controller. The counts then mean nothing."""

    name: str
    summary: str
    kind: str
    aliases: list[str]
    required_feature_gates: list[str]
    disabled_by_default: bool
    cloud_provider_controller: bool
    requires_special_handling: bool
    reads: list[str]
    writes: list[str]
    field_manager: str
    # False if only a manager has it. Its state is known then, and the fields from its descriptor mean nothing.
    described: bool
    state: State | None
    reason: str
    queue_depth: int
    failing_count: int
    # How long its code has held up every other controller on the acting replica, and where and when it last did.
    blocked_seconds: float
    blocked_at: str
    blocked_time: str


class ReplicaState(Shown, frozen=True):
    replica: str
    leader: bool
    stale: bool
    state: State
    reason: str
    queue_depth: int
    active: int
    workers: int
    reconciles: int
    errors: int
    restarts: int


class Permission(Shown, frozen=True):
    resource: str
    verbs: list[str]
    # Empty for the whole cluster.
    namespace: str
    names: list[str]


class FailingObject(Shown, frozen=True):
    resource: Ref
    message: str
    failures: int


class ControllerDetail(Controller, frozen=True):
    conditions: list[str]
    finalizer: str
    resync_seconds: float
    # Whether each required gate is on. Null while no manager reports.
    gates: dict[str, bool | None]
    permissions: list[Permission]
    cloud_permissions: list[str]
    replicas: list[ReplicaState]
    # The worst 100 of the keys whose last pass failed, in the namespaces that you may see.
    failing: list[FailingObject]
    # False if some of `failingCount` may be left out because of your rights.
    sees_all_failing: bool
    # False for a kind without a status, whose objects have no pages.
    kind_is_shown: bool
    labels: str
    # The last 15 minutes, or since this web replica started.
    history: list[Sample]


async def list_controllers(viewer: Viewer, query: ControllerQuery) -> Page[Controller]:
    """List every controller in the registry, with its state and the reason for it."""
    await viewer.require_control_plane()
    wanted = holds_words(query.q)
    rows = [_controller(viewer, each) for each in _descriptors(viewer).values()]
    chosen = (each for each in rows if query.state in (None, each.state) and wanted(_search_text(each)))
    return page_by_name(query, chosen, lambda each: each.name)


def _descriptors(viewer: Viewer) -> dict[str, Descriptor[Any]]:
    """Ours, and a stand-in for each controller that only a manager has, such as that of a plug-in that failed there."""
    known = {each.name: each for each in viewer.model.registry.descriptors}
    for name in {
        report.name for each in viewer.model.fleet().managers for report in each.report.controllers
    } - known.keys():
        summary = (
            "Only a manager has this controller, so the dashboard knows its state but not its descriptor."
        )
        known[name] = Descriptor(
            name=name, summary=summary, kind=ControlPlane, reconcile=_never_run, resync_seconds=0
        )
    return known


async def _never_run(*_: object) -> None:
    raise NotImplementedError


def _search_text(row: Controller) -> str:
    traits = (
        *(f"alias {each}" for each in row.aliases),
        *(f"gate {each}" for each in row.required_feature_gates),
    )
    return " ".join((row.name, row.summary, row.kind, row.state or "", row.reason, *traits)).lower()


async def get_controller(viewer: Viewer, path: ControllerPath) -> ControllerDetail:
    """Show one controller, by name or alias."""
    await viewer.require_control_plane()
    model = viewer.model
    descriptor = model.registry.find(path.name) or _descriptors(viewer).get(path.name)
    if descriptor is None:
        typed = path.name[:100]
        raise Refusal(404, f"unknown controller {typed!r}{suggestion(typed, model.registry.spellings)}")
    fleet, brief = model.fleet(), _controller(viewer, descriptor)
    acting = fleet.acting(descriptor.name)
    failing = acting.report.failing if acting else ()
    if acting and acting.report.failing_count > len(failing):
        failing = (await model.details.controller(acting.replica, descriptor.name) or acting.report).failing
    # The kind of a controller that is not described is unknown, and so is who may see its objects.
    failing = failing if brief.described else ()
    allowed = await viewer.listable(descriptor.kind.KIND, (each.namespace for each in failing))
    failures = [
        FailingObject(Ref(brief.kind, each.namespace, each.name), mask_text(each.message), each.failures)
        for each in failing
        if allowed is None or descriptor.is_operator or each.namespace in allowed
    ]
    return ControllerDetail(
        **{name: getattr(brief, name) for name in brief.__struct_fields__},
        conditions=list(
            dict.fromkeys(
                [*descriptor.conditions, *descriptor.advisory_conditions, *descriptor.operator_conditions]
            )
        ),
        finalizer=descriptor.finalizer,
        resync_seconds=descriptor.resync_seconds,
        gates={
            gate.name: acting.replica.report.gates.get(gate.name) if acting else None
            for gate in descriptor.gates
        },
        permissions=_permissions(descriptor, model.namespace),
        cloud_permissions=list(descriptor.cloud_permissions),
        replicas=[_replica_state(fleet, each) for each in fleet.on_replicas(descriptor.name)],
        failing=failures[:_MAX_FAILING],
        sees_all_failing=brief.described and (allowed is None or descriptor.is_operator),
        kind_is_shown=model.kinds.of(descriptor.kind.KIND) is not None,
        labels=descriptor.labels,
        history=model.history.samples(descriptor.name, time.time()),
    )


def _controller(viewer: Viewer, descriptor: Descriptor[Any]) -> Controller:
    acting, own = viewer.model.fleet().acting(descriptor.name), descriptor.kind.KIND
    shown = viewer.model.kinds.of(own)
    return Controller(
        name=descriptor.name,
        summary=descriptor.summary,
        kind=shown.label if shown else own.name,
        aliases=list(descriptor.aliases),
        required_feature_gates=[gate.name for gate in descriptor.gates],
        disabled_by_default=descriptor.disabled_by_default,
        cloud_provider_controller=descriptor.cloud_provider,
        requires_special_handling=descriptor.requires_special_handling,
        reads=list(dict.fromkeys([own.resource, *(each.kind.KIND.resource for each in descriptor.reads)])),
        writes=list(dict.fromkeys([own.resource, *(each.kind.KIND.resource for each in descriptor.writes)])),
        field_manager=descriptor.field_manager,
        described=viewer.model.registry.find(descriptor.name) is not None,
        state=acting.report.state if acting else None,
        reason=mask_text(acting.report.reason) if acting else "no manager replica reports on it",
        queue_depth=acting.report.queue_depth if acting else 0,
        blocked_seconds=acting.report.blocked_seconds if acting else 0,
        blocked_at=acting.report.blocked_at if acting else "",
        blocked_time=acting.report.blocked_time if acting else "",
        failing_count=acting.report.failing_count if acting else 0,
    )


def _replica_state(fleet: Fleet, instance: ReplicaController) -> ReplicaState:
    replica, report = instance
    return ReplicaState(
        replica.identity,
        replica.report.leader,
        replica.identity in fleet.stale,
        report.state,
        mask_text(report.reason),
        report.queue_depth,
        report.active,
        report.workers,
        report.reconciles,
        report.errors,
        report.restarts,
    )


def _permissions(descriptor: Descriptor[Any], namespace: str) -> list[Permission]:
    """The controller's own permissions, and those that the manager needs to watch for it."""
    for_all = manager_grants([], per_controller=False)
    verbs: dict[tuple[str, bool, tuple[str, ...]], set[str]] = {}
    for grant in manager_grants([descriptor], per_controller=False):
        if grant not in for_all:
            resource = "/".join(filter(None, (grant.kind.resource, grant.subresource)))
            verbs.setdefault((resource, grant.own_namespace, grant.names), set()).update(grant.verbs)
    return [
        Permission(resource, sorted(each), namespace if own_namespace else "", list(names))
        for (resource, own_namespace, names), each in verbs.items()
    ]
