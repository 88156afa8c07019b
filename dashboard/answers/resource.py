"""All that is known of one object."""

from functools import partial
from typing import Any

from dashboard.answers.conditions import ManagerConditions, by_manager
from dashboard.answers.graph import Graph, object_graph
from dashboard.answers.paging import Query
from dashboard.answers.resources import Resource, locate, summary
from dashboard.model.access import Viewer
from dashboard.model.diagnosis.causes import Diagnosis
from dashboard.model.diagnosis.explanations import Cause
from dashboard.model.masking import mask_object
from dashboard.model.objects import timeline
from dashboard.model.objects.entries import Entry
from dashboard.model.objects.field_managers import field_paths
from dashboard.model.objects.timeline import Moment
from dashboard.model.values import Ref, Refusal, Shown
from reconcilers.kube.core import Event
from reconcilers.runtime.process.masking import MASK, mask_text
from reconcilers.runtime.sdk.descriptor import CloudResource

_MAX_EVENTS = 50
_MAX_REACHED = 50


class ObjectPath(Query, frozen=True):
    kind: str
    namespace: str
    name: str


class ObjectEvent(Shown, frozen=True):
    name: str
    type: str
    reason: str
    message: str
    count: int
    source: str
    time: str


class ManagerFields(Shown, frozen=True):
    manager: str
    operation: str
    subresource: str
    time: str
    controller: str
    fields: list[str]


class FieldComparison(Shown, frozen=True):
    field: str
    desired: str
    actual: str
    differs: bool


class Actual(Shown, frozen=True):
    """What the controller saw outside the cluster on its last pass, and the operation that runs there."""

    operation: str
    comparisons: list[FieldComparison]
    # False while the controller has not compared the latest spec, has stopped looking, or its last pass failed first.
    current: bool


class ResourceDetail(Resource, frozen=True):
    api_version: str
    controllers: list[str]
    # Whether you may reconcile, pause and resume it.
    may_act: bool
    # What `pause/` stops: `reconciling`, or for a kind with a pause of its own, `changes`.
    pause_stops: str
    # The parts of its work that `pause/?part=` can stop by themselves.
    parts: list[str]
    causes: list[Cause]
    graph: Graph
    conditions: list[ManagerConditions]
    fields: list[ManagerFields]
    # Null if you may not list Events there.
    events: list[ObjectEvent] | None
    cloud_resources: list[CloudResource]
    actual: Actual | None
    object: dict[str, Any]
    # Newest first. Before `timelineSince`, only each condition's last turn and each manager's last write are known.
    timeline: list[Moment]
    timeline_since: str


async def get_resource(viewer: Viewer, path: ObjectPath) -> ResourceDetail:
    """Show one object, with why it is not Ready. Write `-` as the namespace of a cluster-scoped one."""
    model, entry = viewer.model, await require_entry(viewer, path)
    sees_control_plane = await viewer.may_see_control_plane()
    obstacles = model.obstacles(sees_control_plane)
    if entry.ref.namespace in obstacles.terminating:
        obstacles = model.obstacles(sees_control_plane, (await viewer.rights(entry.ref.namespace)).covers)
    visible = await _reachable(viewer, entry)
    causes = Diagnosis(visible.get, obstacles, await _absent(viewer, entry)).causes(entry)
    project = model.fleet().project or "{project}"
    cloud = [
        CloudResource(each.service, each.kind, each.name.replace("{project}", project))
        for each in entry.cloud_resources()
    ]
    brief, whole, events = summary(entry, obstacles), await model.whole(entry), await _events(viewer, entry)
    return ResourceDetail(
        **{name: getattr(brief, name) for name in brief.__struct_fields__},
        api_version=entry.kind.kind.api_version,
        controllers=[each.name for each in entry.kind.controllers],
        may_act=await viewer.may("patch", entry.kind.kind, *entry.key),
        pause_stops=next(each.part for each in entry.kind.switches if each.annotation == entry.kind.pause[0]),
        parts=[each.part for each in entry.kind.parts],
        causes=causes,
        graph=object_graph(entry, visible, await _dependents(viewer, entry), causes, cloud, obstacles),
        conditions=by_manager(entry, obstacles.fleet if sees_control_plane else None),
        fields=_fields(whole),
        events=events,
        cloud_resources=cloud,
        actual=await _actual(viewer, entry, brief.stale),
        object=mask_object(whole.body(), entry.kind.sensitive),
        timeline=_timeline(entry, events or []),
        timeline_since=entry.log.complete_since,
    )


async def require_entry(viewer: Viewer, path: ObjectPath) -> Entry:
    """Refuses before it looks, so that the answer does not tell whether the object exists."""
    kind, ref = locate(viewer, path.kind, path.namespace, path.name)
    if not await viewer.may_read(kind, ref):
        raise viewer.forbidden("get", kind.kind, ref.namespace)
    entry = viewer.model.objects.entries.get(ref)
    if entry is None:
        raise Refusal(404, f"{ref} does not exist")
    return entry


async def _reachable(viewer: Viewer, start: Entry) -> dict[Ref, Entry]:
    found, queue = {start.ref: start}, [start]
    for entry in queue:
        for ref, _ in entry.dependencies:
            if ref not in found and len(found) < _MAX_REACHED and (target := await viewer.readable(ref)):
                found[ref] = target
                queue.append(target)
    return found


async def _absent(viewer: Viewer, entry: Entry) -> set[Ref]:
    model = viewer.model
    return {
        ref
        for ref, _ in entry.dependencies
        if ref not in model.objects.entries
        and (kind := model.kinds.get(ref.kind))
        and await viewer.may_read(kind, ref)
    }


async def _dependents(viewer: Viewer, entry: Entry) -> list[Entry]:
    dependents = viewer.model.objects.dependents(entry.ref)
    places = {(each.kind, each.ref.namespace) for each in dependents}
    allowed = {
        (kind, namespace) for kind, namespace in places if await viewer.may("list", kind.kind, namespace)
    }
    return [each for each in dependents if (each.kind, each.ref.namespace) in allowed]


def _timeline(entry: Entry, events: list[ObjectEvent]) -> list[Moment]:
    told = (
        Moment(each.time, "Event", each.source, each.type, each.reason, each.message)
        for each in reversed(events)
    )
    # Times have whole seconds, so within one second an edit counts as the cause, and an Event as the effect.
    moments = [*timeline.moments(entry.version), *told]
    return sorted(moments, key=lambda each: each.time[:19])[::-1]


def _fields(entry: Entry) -> list[ManagerFields]:
    return [
        ManagerFields(
            each.manager,
            each.operation,
            each.subresource,
            each.time,
            entry.kind.field_managers.get(each.manager, ""),
            [mask_text(path) for path in field_paths(each.fields_v1)],
        )
        for each in entry.managed_fields()
    ]


async def _events(viewer: Viewer, entry: Entry) -> list[ObjectEvent] | None:
    # Events about a cluster-scoped object are kept in `default`.
    namespace = entry.ref.namespace or "default"
    if not await viewer.may("list", Event.KIND, namespace):
        return None
    events = [
        ObjectEvent(
            each.metadata.name,
            each.type,
            each.reason,
            mask_text(each.message),
            each.count or 1,
            each.source.component or each.reporting_component,
            each.last_timestamp or each.event_time or each.metadata.creation_timestamp,
        )
        for each in sorted(viewer.model.events(entry), key=lambda each: -each.version)
        if each.metadata.namespace == namespace
    ]
    return events[:_MAX_EVENTS]


async def _actual(viewer: Viewer, entry: Entry, stale: bool) -> Actual | None:
    model = viewer.model
    for controller in () if entry.is_control_plane else entry.kind.controllers:
        acting = model.fleet().acting(controller.name)
        if acting is None:
            continue
        # Viewers of this very version of the object share the answer, until the next tick.
        detail = await model.once(
            (entry, controller), partial(model.details.object, acting.replica, controller.name, entry.key)
        )
        if detail and (detail.comparisons or detail.operation):
            comparisons = [
                FieldComparison(each.field, MASK, MASK, each.differs)
                if {each.field, f"spec.{each.field}"}.intersection(controller.sensitive)
                else FieldComparison(
                    each.field, mask_text(each.desired), mask_text(each.actual), each.differs
                )
                for each in detail.comparisons
            ]
            current = not (entry.behind or stale or detail.outdated)
            return Actual(detail.operation, sorted(comparisons, key=lambda each: not each.differs), current)
    return None
