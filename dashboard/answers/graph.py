"""An object's neighbourhood: what depends on it, what it depends on, and what it has in the cloud."""

from collections.abc import Mapping, Sequence

from dashboard.model.diagnosis.causes import is_unverified
from dashboard.model.diagnosis.explanations import Cause
from dashboard.model.diagnosis.obstacles import Obstacles
from dashboard.model.objects.entries import Entry
from dashboard.model.values import Health, Ref, Shown
from reconcilers.runtime.sdk.descriptor import CloudResource

_MAX_DEPENDENTS = 6


class Node(Shown, frozen=True):
    """`column` is 0 for the object, negative for its dependents and positive for what it needs."""

    id: str
    column: int
    kind: str
    name: str
    # Null for what Pilothouse does not watch or you may not see, unless a cause names it.
    health: Health | None
    note: str
    # Set where the node has a page.
    resource: Ref | None = None
    cloud: bool = False


class Edge(Shown, frozen=True):
    source: str
    target: str
    health: Health | None = None
    # Whether events are moving along it.
    active: bool = False


class Graph(Shown, frozen=True):
    nodes: list[Node]
    edges: list[Edge]


def object_graph(
    entry: Entry,
    visible: Mapping[Ref, Entry],
    dependents: Sequence[Entry],
    causes: Sequence[Cause],
    cloud: Sequence[CloudResource],
    obstacles: Obstacles,
) -> Graph:
    blamed = {each.subject: each.reason for each in reversed(causes)}
    nodes = {entry.ref: _node(entry, 0, obstacles)}
    edges = []
    reached = [entry]
    for current in reached:
        column = nodes[current.ref].column + 1
        for ref in dict.fromkeys(each.ref for each in current.dependencies):
            if ref not in nodes and ref in visible:
                nodes[ref] = _node(visible[ref], column, obstacles)
                reached.append(visible[ref])
            elif ref not in nodes:
                health = Health.FAILING if ref in blamed else None
                nodes[ref] = Node(str(ref), column, ref.kind, ref.name, health, blamed.get(ref, ""))
            edges.append(Edge(str(current.ref), str(ref), nodes[ref].health))

    needed = [
        Node(each.name, 1, f"{each.service} {each.kind}", each.name.rpartition("/")[2], None, "", cloud=True)
        for each in cloud
    ]
    edges += [Edge(str(entry.ref), each.id) for each in needed]

    worst_first = sorted(
        (each for each in dependents if each.ref not in nodes),
        key=lambda each: (each.health is Health.READY, each.ref),
    )
    needing = [_node(each, -1, obstacles) for each in worst_first[:_MAX_DEPENDENTS]]
    if rest := worst_first[_MAX_DEPENDENTS:]:
        unhealthy = sum(each.health is not Health.READY for each in rest)
        needing.append(
            Node("more", -1, "Other dependents", f"{len(rest):,} more", None, f"{unhealthy:,} not Ready")
        )
    edges += [Edge(each.id, str(entry.ref), nodes[entry.ref].health) for each in needing]
    return Graph([*needing, *nodes.values(), *needed], edges)


def _node(entry: Entry, column: int, obstacles: Obstacles) -> Node:
    if entry.health is Health.READY and is_unverified(entry, obstacles):
        return Node(str(entry.ref), column, entry.ref.kind, entry.ref.name, None, "Unknown now", entry.ref)
    reason = entry.verdict.reason if entry.verdict and entry.health is Health.FAILING else ""
    return Node(
        str(entry.ref),
        column,
        entry.ref.kind,
        entry.ref.name,
        entry.health,
        reason or entry.health,
        entry.ref,
    )
