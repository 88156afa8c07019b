"""Conditions, grouped by the field manager that owns them."""

import enum
from typing import Annotated

from msgspec import Meta

from dashboard.answers.paging import Page, holds_words, page
from dashboard.answers.resources import ObjectQuery, matching
from dashboard.model.access import Viewer
from dashboard.model.diagnosis.causes import is_unverified
from dashboard.model.objects.entries import ROLL_UP, Entry
from dashboard.model.objects.field_managers import Owner
from dashboard.model.replicas.fleet import Fleet
from dashboard.model.values import Health, Ref, Shown
from reconcilers.kube.objects import Condition
from reconcilers.runtime.process.reports import State
from reconcilers.runtime.sdk.control_plane import INSTANCE

_UNKNOWN = Owner("", "", "", "", frozenset())


class Flag(enum.StrEnum):
    STALE = "Stale"
    CO_OWNED = "CoOwned"
    NO_RUNNING_OWNER = "NoRunningOwner"


class ConditionQuery(ObjectQuery, frozen=True):
    manager: Annotated[
        str,
        Meta(max_length=128, description="Only the conditions of field managers with this in their name."),
    ] = ""
    flag: Annotated[Flag | None, Meta(description="Only conditions with this flag.")] = None


class OwnedCondition(Shown, frozen=True):
    type: str
    status: str
    health: Health
    reason: str
    message: str
    since: str
    flags: list[Flag]
    co_owners: list[str]


class ManagerConditions(Shown, frozen=True):
    """`manager` is empty where `managedFields` names no owner. `controller` is empty if it is not ours."""

    manager: str
    operation: str
    subresource: str
    time: str
    controller: str
    # The list is atomic, so this manager owns all of it.
    whole_list: bool
    conditions: list[OwnedCondition]


class ObjectConditions(Shown, frozen=True):
    resource: Ref
    health: Health
    managers: list[ManagerConditions]
    # No controller keeps its status current, so `health` is only the last that is known.
    stale: bool


async def list_conditions(viewer: Viewer, query: ConditionQuery) -> Page[ObjectConditions]:
    """List objects with their conditions, grouped by field manager."""
    obstacles = viewer.model.obstacles(True)
    fleet = obstacles.fleet if await viewer.may_see_control_plane() else None
    grouped = (
        (entry, by_manager(entry, fleet, query.flag, query.manager, query.q))
        for entry in await matching(viewer, query, text=_search_text)
        if entry.conditions
    )
    return page(
        query,
        (each for each in grouped if each[1]),
        lambda each: each[0].ref.path,
        lambda each: ObjectConditions(
            each[0].ref, each[0].health, each[1], is_unverified(each[0], obstacles)
        ),
    )


def _search_text(entry: Entry) -> str:
    """All that the page shows of the object's conditions."""
    words = map(_words, entry.conditions)
    return " ".join((str(entry.ref), *words, *(each.manager for each in entry.owners))).lower()


def _words(condition: Condition) -> str:
    return f"{condition.type} {condition.status} {condition.reason} {condition.message}"


def by_manager(
    entry: Entry, fleet: Fleet | None, flag: Flag | None = None, manager: str = "", search: str = ""
) -> list[ManagerConditions]:
    """The object's conditions by field manager. Without `fleet`, no owner is flagged as not running."""
    # A filter may have to pass over every object, and most have one owner and no flag.
    if flag and len(entry.owners) == 1 and not _is_flagged(entry, fleet):
        return []
    if manager and all(manager.lower() not in each.manager.lower() for each in entry.owners):
        return []
    groups, wanted = [], holds_words(search)
    summaries_first = sorted(entry.conditions, key=lambda each: each.type not in ("Ready", *ROLL_UP))
    for owner in (*sorted(entry.owners, key=lambda each: (not each.owns("Available"), each[:2])), _UNKNOWN):
        if manager.lower() not in owner.manager.lower():
            continue
        controller = entry.kind.field_managers.get(owner.manager, "")
        of_owner = _owner_flags(owner, controller, fleet)
        owned = []
        for condition in summaries_first:
            owners = [each for each in entry.owners if each.owns(condition.type)] or [_UNKNOWN]
            flags = of_owner | _condition_flags(entry, condition, owners)
            found = not search or wanted(f"{entry.ref} {owner.manager} {_words(condition)}".lower())
            if found and owner in owners and (flag is None or flag in flags):
                owned.append(
                    _owned(entry, condition, flags, [each.manager for each in owners if each != owner])
                )
        if owned:
            groups.append(ManagerConditions(*owner[:4], controller, owner.types is None, owned))
    # The ControlPlane has many field managers, so put those with a bad condition first.
    return sorted(groups, key=lambda group: all(each.health is Health.READY for each in group.conditions))


def _is_flagged(entry: Entry, fleet: Fleet | None) -> bool:
    (owner,) = entry.owners
    generation = entry.metadata.generation
    old = (
        entry.behind
        or entry.unattended
        or any(0 < each.observed_generation < generation for each in entry.conditions)
    )
    return old or bool(_owner_flags(owner, entry.kind.field_managers.get(owner.manager, ""), fleet))


def _owner_flags(owner: Owner, controller: str, fleet: Fleet | None) -> set[Flag]:
    if fleet is None or not owner.manager.startswith(f"{INSTANCE}-") or fleet.is_running(controller):
        return set()
    # A replica that went silent while it ran the controller may have missed anything since.
    silent = any(each.report.state is State.RUNNING for each in fleet.on_replicas(controller))
    return {Flag.NO_RUNNING_OWNER, Flag.STALE} if silent else {Flag.NO_RUNNING_OWNER}


def _condition_flags(entry: Entry, condition: Condition, owners: list[Owner]) -> set[Flag]:
    flags = {Flag.CO_OWNED} if len(owners) > 1 else set()
    if entry.behind or entry.unattended or 0 < condition.observed_generation < entry.metadata.generation:
        flags.add(Flag.STALE)
    return flags


def _owned(entry: Entry, condition: Condition, flags: set[Flag], co_owners: list[str]) -> OwnedCondition:
    return OwnedCondition(
        condition.type,
        condition.status,
        entry.health_of(condition),
        condition.reason,
        condition.message,
        condition.last_transition_time,
        sorted(flags),
        co_owners,
    )
