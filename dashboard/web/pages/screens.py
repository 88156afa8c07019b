"""Collects the values for each page's template, from the same functions that answer the API."""

import time
from collections import Counter
from typing import Any, Literal
from urllib.parse import urlencode

import msgspec

from dashboard.answers import (
    admission,
    conditions,
    controllers,
    gates,
    overview,
    replicas,
    resource,
    resources,
)
from dashboard.answers.paging import Paged, Query
from dashboard.drawing.plots import plots
from dashboard.model.access import Viewer
from dashboard.model.objects.entries import ROLL_UP
from dashboard.model.replicas.history import STEP_SECONDS
from dashboard.model.values import Health, Refusal
from reconcilers.runtime.process.reports import State

Screen = dict[str, Any]
_ALL = 500


class ObjectTab(resource.ObjectPath, frozen=True):
    tab: Literal["summary", "timeline", "fields", "yaml"] = "summary"


async def overview_screen(viewer: Viewer, query: Query) -> Screen:
    screen: Screen = {"title": "Overview", "overview": await overview.get_overview(viewer, query)}
    screen["sees_all"] = (await viewer.rights()).everywhere >= {each.label for each in viewer.model.kinds}
    groups = (await overview.grouped(viewer.model, await viewer.rights())).members.values()
    screen["unattended"] = sorted(
        {each.ref.kind for group in groups for each in group if each.health is Health.READY}
    )
    screen["empty_kinds"] = [
        each for each in screen["overview"].kinds if not each.total and each.kind != "ControlPlane"
    ]
    screen["sees_any"] = any(each.total for each in screen["overview"].kinds)
    if await viewer.may_see_control_plane():
        entry, fleet = viewer.model.control_plane(), viewer.model.fleet()
        owned = (
            [each for group in conditions.by_manager(entry, None) for each in group.conditions]
            if entry
            else []
        )
        states = Counter(each.state for each in (await _all_controllers(viewer)))
        screen["system"] = {
            "roll_up": [
                next((each for each in owned if each.type == type), {"type": type}) for type in ROLL_UP
            ],
            "running": states[State.RUNNING],
            "stuck": states[State.WAITING] + states[State.FAILED],
            "total": states.total(),
            "managers": len(fleet.managers),
            # The roll-up turns only some minutes after the conditions that it sums up.
            "wrong": sum(each.health is Health.FAILING and each.type not in ROLL_UP for each in owned),
            "leader": any(each.report.leader for each in fleet.managers),
            "live": len(fleet.replicas) - len(fleet.stale),
            "stale": len(fleet.stale),
        }
    return screen


async def resources_screen(viewer: Viewer, query: resources.ResourceQuery) -> Screen:
    page, counts = await resources.list_resources(viewer, query), await _tab_counts(viewer, query)
    obstacles = viewer.model.obstacles(in_detail=False)
    shown = (each for each in viewer.model.kinds if viewer.model.objects.counts(each.label))
    # Ready is only what the objects say, so the tab must not claim more while nothing checks them.
    doubted = obstacles.fleet is None or any(
        obstacles.may_stop(each)
        for each in shown
        if not query.kind or each is viewer.model.kinds.named(query.kind)
    )
    tabs = [
        {
            "label": "Last seen Ready" if doubted and health is Health.READY else health or "All",
            "count": counts[health or "total"],
            "url": link(query, health=health or "", paused="", after=""),
            "current": health == query.health and not query.paused,
        }
        for health in (None, *Health)
    ]
    paused = {
        "count": counts["paused"],
        "url": link(query, health="", paused="true", after=""),
        "current": query.paused,
    }
    return {
        "title": "Resources",
        "page": page,
        "tabs": [*tabs, {"label": "Paused", **paused}],
        **await _filters(viewer, query),
    }


async def _tab_counts(viewer: Viewer, query: resources.ResourceQuery) -> Counter[str]:
    """What each tab would list. Only a search or a cause takes a look at every object."""
    counts, model = Counter[str](), viewer.model
    if query.q or query.cause:
        everything = msgspec.structs.replace(query, health=None, paused=False, after="")
        for entry in await resources.selected(viewer, everything):
            counts.update(("total", entry.health, *(["paused"] if entry.ref in model.objects.held else [])))
        return counts
    for each in overview.kind_counts(model, await viewer.rights(query.namespace), query.namespace):
        if not query.kind or model.kinds.named(query.kind).label == each.kind:
            counts.update({name: getattr(each, name.lower()) for name in ("total", "paused", *Health)})
    return counts


async def resource_screen(viewer: Viewer, path: ObjectTab) -> Screen:
    detail = await resource.get_resource(viewer, path)
    return {
        "title": f"{detail.kind} {detail.name}",
        "object": detail,
        "tab": path.tab,
        "sees_control_plane": await viewer.may_see_control_plane(),
    }


async def conditions_screen(viewer: Viewer, query: conditions.ConditionQuery) -> Screen:
    # Each object is a table of its own here.
    short = msgspec.structs.replace(query, limit=min(query.limit, 20))
    return {
        "title": "Conditions",
        "page": await conditions.list_conditions(viewer, short),
        "flags": list(conditions.Flag),
        "sees_control_plane": await viewer.may_see_control_plane(),
        **await _filters(viewer, query),
    }


async def controllers_screen(viewer: Viewer, query: controllers.ControllerQuery) -> Screen:
    page = await controllers.list_controllers(viewer, query)
    states = Counter(each.state for each in await _all_controllers(viewer, query.q))
    tabs = [
        {
            "label": state or "All",
            "count": states[state] if state else states.total(),
            "url": link(query, state=state or "", after=""),
            "current": state == query.state,
        }
        for state in (None, *State)
        if state in (None, query.state) or states[state]
    ]
    return {
        "title": "Controllers",
        "page": page,
        "query": query,
        "tabs": tabs,
        "first": link(query, after=""),
    }


async def controller_screen(viewer: Viewer, path: controllers.ControllerPath) -> Screen:
    controller = await controllers.get_controller(viewer, path)
    now = int(time.time()) // STEP_SECONDS * STEP_SECONDS
    return {"title": controller.name, "controller": controller, "plots": plots(controller.history, now)}


async def gates_screen(viewer: Viewer, flags: gates.Flags) -> Screen:
    screen = {
        "title": "Feature gates",
        "page": await gates.list_gates(viewer, Paged(limit=_ALL)),
        "flags": list(gates.flag_values(viewer, flags).values()),
    }
    try:
        return {**screen, "preview": await gates.preview_flags(viewer, flags)}
    except Refusal as refusal:
        return {**screen, "problem": str(refusal)}


async def replicas_screen(viewer: Viewer, query: replicas.ReplicaQuery) -> Screen:
    page = await replicas.list_replicas(viewer, query)
    return {"title": "Replicas", "page": page, "query": query, "first": link(query, after="")}


async def admission_screen(viewer: Viewer, query: Query) -> Screen:
    return {"title": "Admission", "webhook": await admission.get_admission(viewer, query)}


def link(query: Query, **changes: str) -> str:
    """The same page with some parameters changed."""
    parameters = {**msgspec.to_builtins(query), **changes}
    return "?" + urlencode({name: value for name, value in parameters.items() if value})


async def _all_controllers(viewer: Viewer, search: str = "") -> list[controllers.Controller]:
    return (
        await controllers.list_controllers(viewer, controllers.ControllerQuery(search, limit=_ALL))
    ).results


async def _filters(viewer: Viewer, query: resources.ObjectQuery) -> Screen:
    model, namespaces = viewer.model, await viewer.known_namespaces()
    return {
        "query": query,
        "first": link(query, after=""),
        "filtered": link(query, after="", limit="") != "?",
        "kind": model.kinds.named(query.kind).label if query.kind else "",
        "kinds": [each.label for each in model.kinds],
        "namespaces": sorted((namespaces | {query.namespace}) - {""}),
    }
