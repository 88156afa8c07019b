"""Lists of objects."""

from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Annotated

from msgspec import Meta

from dashboard.answers.overview import grouped
from dashboard.answers.paging import Namespace, Page, Paged, Search, holds_words, page
from dashboard.model.access import Viewer
from dashboard.model.diagnosis.causes import is_unverified
from dashboard.model.diagnosis.obstacles import Obstacles
from dashboard.model.objects import timeline
from dashboard.model.objects.entries import Entry
from dashboard.model.objects.kinds import ShownKind
from dashboard.model.values import Health, Ref, Refusal, Shown
from reconcilers.kube.objects import Key


class ObjectQuery(Paged, frozen=True):
    kind: Annotated[str, Meta(max_length=320, description="Only this kind, such as Trigger or triggers.")] = (
        ""
    )
    namespace: Namespace = ""
    q: Search = ""


class ResourceQuery(ObjectQuery, frozen=True):
    health: Annotated[Health | None, Meta(description="Only objects in this state.")] = None
    cause: Annotated[
        str, Meta(max_length=64, description="Only objects in the overview's group with this `id`.")
    ] = ""
    paused: Annotated[bool, Meta(description="Only objects that are paused, wholly or in part.")] = False


class Resource(Shown, frozen=True):
    """While `stale`, no controller keeps the object's status current, so `health` is only the last that is known."""

    kind: str
    namespace: str
    name: str
    health: Health
    paused: bool
    reason: str
    message: str
    since: str
    created: str
    stale: bool
    # What its annotations ask to have paused, such as `reconciling` or `delivery`.
    paused_parts: list[str]


async def list_resources(viewer: Viewer, query: ResourceQuery) -> Page[Resource]:
    """List the objects that you may see, by kind, namespace and name."""
    entries, obstacles = await selected(viewer, query), viewer.model.obstacles(in_detail=False)
    return page(query, entries, lambda each: each.ref.path, lambda each: summary(each, obstacles))


async def selected(viewer: Viewer, query: ResourceQuery) -> Iterator[Entry]:
    """Like `matching`, with all of the query's filters."""
    groups = await grouped(viewer.model, await viewer.rights(query.namespace)) if query.cause else None
    members = {each.ref for each in groups.members.get(query.cause, ())} if groups else None
    held = viewer.model.objects.held
    return (
        each
        for each in await matching(viewer, query, query.health)
        if (members is None or each.ref in members) and (not query.paused or each.ref in held)
    )


async def matching(
    viewer: Viewer,
    query: ObjectQuery,
    health: Health | None = None,
    text: Callable[[Entry], str] = attrgetter("search_text"),
) -> Iterator[Entry]:
    """Consume the result before the next `await`, because it iterates over the live index."""
    model = viewer.model
    kinds = [model.kinds.named(query.kind, 400)] if query.kind else list(model.kinds)
    rights = await viewer.rights(query.namespace)
    if query.namespace and not any(
        [await viewer.may("list", each.kind, _inside(each, query.namespace)) for each in kinds]
    ):
        raise viewer.forbidden("list", kinds[-1].kind, query.namespace)
    start, after = _start(viewer, query.after)
    wanted = holds_words(query.q)
    return (
        entry
        for kind in kinds
        if kind.rank >= start
        for entry in model.objects.scan(
            kind.label, rights.namespaces(kind.label), after if kind.rank == start else None, health
        )
        if not query.q or wanted(text(entry))
    )


def summary(entry: Entry, obstacles: Obstacles) -> Resource:
    verdict, deleted = entry.verdict, entry.metadata.deletion_timestamp
    return Resource(
        entry.ref.kind,
        entry.ref.namespace,
        entry.ref.name,
        entry.health,
        bool(entry.pauses),
        verdict.reason if verdict else "",
        verdict.message if verdict else "",
        deleted or (timeline.began(entry.log, verdict)[0] if verdict else ""),
        entry.metadata.creation_timestamp,
        is_unverified(entry, obstacles),
        entry.paused_parts,
    )


def locate(viewer: Viewer, kind: str, namespace: str, name: str) -> tuple[ShownKind, Ref]:
    found = viewer.model.kinds.named(kind)
    return found, Ref(found.label, _inside(found, namespace), name)


def _inside(kind: ShownKind, namespace: str) -> str:
    # Asked with a namespace, the API server would count a Role in it towards a cluster-scoped kind.
    return namespace if kind.kind.namespaced else ""


def _start(viewer: Viewer, after: str) -> tuple[int, Key | None]:
    if not after:
        return 0, None
    label, *key = after.split("/")
    kind = viewer.model.kinds.get(label)
    if kind is None or len(key) != 2:
        raise Refusal(400, "after: this is no position in the list; take it from `next`")
    return kind.rank, Key(*key)
