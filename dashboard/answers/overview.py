"""The first look: who you are, how many objects are in which state, and the unhealthy ones by root cause."""

from collections import Counter
from typing import NamedTuple

from dashboard.answers.paging import Query
from dashboard.model.access import Rights, Viewer
from dashboard.model.cluster import ReadModel
from dashboard.model.diagnosis.causes import is_unverified
from dashboard.model.diagnosis.grouping import CauseGroup
from dashboard.model.diagnosis.outages import outages_first
from dashboard.model.objects.entries import Entry
from dashboard.model.values import Health, Ref, Shown

_MAX_GROUPS = 50


class KindCount(Shown, frozen=True):
    kind: str
    # False while the cluster lacks its CRD.
    installed: bool
    total: int
    ready: int
    progressing: int
    failing: int
    deleting: int
    # These are counted under their health too.
    paused: int = 0


class ObjectOverview(Shown, frozen=True):
    kinds: list[KindCount]
    # The first 50 of `causeCount`: outages, then failures, then by how many objects each holds up. An outage holds
    # up no object of its own, so its `count` is 0.
    causes: list[CauseGroup]
    cause_count: int


class Grouped(NamedTuple):
    largest: list[CauseGroup]
    # The objects in every group, by the group's id.
    members: dict[str, list[Entry]]


async def get_overview(viewer: Viewer, query: Query) -> ObjectOverview:
    """Count the objects that you may see, and group the unhealthy ones by root cause."""
    rights, model = await viewer.rights(), viewer.model
    largest, members = await grouped(model, rights)
    causes = outages_first(model.outages(rights.control_plane), largest)
    return ObjectOverview(
        kind_counts(model, rights), causes[:_MAX_GROUPS], len(causes) + len(members) - len(largest)
    )


def kind_counts(model: ReadModel, rights: Rights, namespace: str = "") -> list[KindCount]:
    rows = []
    visible = (
        ref
        for ref in model.objects.held
        if namespace in ("", ref.namespace) and rights.covers(ref.kind, ref.namespace)
    )
    paused = Counter(ref.kind for ref in visible)
    for kind in model.kinds:
        if not kind.kind.namespaced and kind.label not in rights.everywhere:
            continue
        counts = Counter[Health]()
        for each, there in model.objects.counts(kind.label).items():
            if namespace in ("", each) and rights.covers(kind.label, each):
                counts.update(there)
        states = {each.lower(): counts[each] for each in Health}
        rows.append(
            KindCount(kind.label, model.is_served(kind), counts.total(), **states, paused=paused[kind.label])
        )
    return rows


async def grouped(model: ReadModel, rights: Rights) -> Grouped:
    return await model.once(("grouped", rights), lambda: _group(model, rights))


async def _group(model: ReadModel, rights: Rights) -> Grouped:
    grouping = model.grouping(rights)
    async with grouping.lock:
        entries = model.objects.entries.copy()
        unhealthy = [
            each for ref, each in model.objects.unhealthy.items() if rights.covers(ref.kind, ref.namespace)
        ]

        obstacles = model.obstacles(rights.control_plane, rights.covers)
        # Without a manager, that one outage speaks for all objects.
        for kind in filter(obstacles.may_stop, model.kinds) if model.fleet().managers else ():
            ready = model.objects.scan(kind.label, rights.namespaces(kind.label), None, Health.READY)
            unhealthy += (each for each in ready if is_unverified(each, obstacles))

        def find(ref: Ref) -> Entry | None:
            return entries.get(ref) if rights.covers(ref.kind, ref.namespace) else None

        await grouping.update(unhealthy, find, obstacles)
        return Grouped(grouping.largest(_MAX_GROUPS), grouping.members)


class Session(Shown, frozen=True):
    user: str
    groups: list[str]


async def get_session(viewer: Viewer, query: Query) -> Session:
    """Show whom the cluster takes you for."""
    return Session(viewer.user.username, list(viewer.user.groups))
