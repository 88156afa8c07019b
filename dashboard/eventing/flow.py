"""Events on their way from sources through one Broker and its Triggers to their subscribers."""

from functools import partial
from itertools import chain, islice

from dashboard.answers.graph import Edge, Graph, Node
from dashboard.answers.paging import Search, holds_words
from dashboard.eventing.backlogs import Backlog
from dashboard.eventing.deliveries import (
    DELIVERS,
    FAILS,
    UNKNOWN,
    Deliveries,
    TargetFlow,
    has_failed,
    source_kinds,
)
from dashboard.eventing.model import eventing
from dashboard.eventing.targets import BrokerPath, names_in, require_broker, search_text
from dashboard.model.access import Viewer
from dashboard.model.values import Health, Ref, Shown, duration, rate
from reconcilers.eventing.reports.traffic import InletTraffic
from reconcilers.eventing.targets.model import BrokerEntry
from reconcilers.runtime.process.masking import mask_text

_MAX_LISTED = 50
_MAX_DRAWN = 10


class FlowQuery(BrokerPath, frozen=True):
    q: Search = ""


class Flow(Shown, frozen=True):
    """`triggers` has up to 50 of the Broker's `triggerCount`, the failing and the busiest first.

    Each live data-plane replica counts from its own start, the earliest of which is `countedSince`. Unless `serving`,
    no replica reports, and the counts and rates mean nothing.
    """

    broker: Ref
    address: str
    serving: bool
    rate: float
    accepted: int
    refused: int
    unmatched: int
    trigger_count: int
    triggers: list[TargetFlow]
    graph: Graph
    counted_since: str
    backlog: Backlog
    # Null if the Broker keeps none.
    dead_letters: Backlog | None
    # Up to 50 of the sources whose sink it is, the failing and the busiest first.
    sources: list[TargetFlow]
    # And of the namespace's sources whose sink is broken, or is no Broker there.
    other_sources: list[TargetFlow]
    # From subscribers, and from Triggers that pass events on. With `accepted`, these are all that came in.
    replies: int


async def get_flow(viewer: Viewer, query: FlowQuery) -> Flow:
    """Show one Broker's traffic, for each of its Triggers and sources."""
    entry = await require_broker(viewer, query)
    broker, deliveries = (
        Ref("Broker", entry.namespace, entry.name),
        await Deliveries.read(viewer, entry.namespace),
    )
    own = (each for each in deliveries.traffic.inlets if Ref(each.kind, each.namespace, each.name) == broker)
    intake = next(own, InletTraffic(kind=broker.kind, namespace=entry.namespace, name=entry.name))
    chosen, serving = _triggers(viewer, entry, deliveries, query.q), bool(deliveries.replicas)
    feeding, others = await _sources(viewer, broker, deliveries)
    health = (
        Health.FAILING if has_failed(viewer, broker) else Health.READY if entry.ready else Health.PROGRESSING
    )
    note = f"{rate(intake.rate)} accepted" if serving else UNKNOWN
    node = Node(str(broker), 0, broker.kind, broker.name, health if serving else None, note, broker)
    left = _source_graph(node, feeding, serving)
    right = _graph(node, len(entry.targets), _by_name(chosen[:_MAX_DRAWN]), serving)
    return Flow(
        broker,
        mask_text(entry.address),
        serving,
        intake.rate,
        intake.accepted,
        intake.refused,
        intake.unmatched,
        len(entry.targets),
        _by_name(chosen),
        Graph([*right.nodes, *left.nodes], [*right.edges, *left.edges]),
        deliveries.counted_since,
        deliveries.backlogs.of(entry.name, "broker"),
        deliveries.backlogs.of(entry.name, "dead_letters") if entry.dead_letter_queue.topic else None,
        _by_name(feeding[:_MAX_LISTED]),
        _by_name(others[:_MAX_LISTED]),
        intake.replies,
    )


def _by_name(flows: list[TargetFlow]) -> list[TargetFlow]:
    """Rates choose which are shown, but not their order: rows that swap places cannot be read."""
    return sorted(flows, key=lambda each: each.resource)


def _triggers(viewer: Viewer, entry: BrokerEntry, deliveries: Deliveries, search: str) -> list[TargetFlow]:
    ref, wanted = partial(Ref, "Trigger", entry.namespace), holds_words(search)
    seen = {
        each.name: each
        for each in deliveries.seen.values()
        if (each.namespace, each.inlet) == (entry.namespace, entry.name) and each.name in entry.targets
    }
    busy = sorted(
        seen,
        key=lambda name: (not (seen[name].failure_rate or has_failed(viewer, ref(name))), -seen[name].rate),
    )
    quiet = (name for name in names_in(eventing(viewer), entry) if name not in seen)
    found = (
        name for name in chain(busy, quiet) if not search or wanted(search_text(entry, entry.targets[name]))
    )
    return [deliveries.of(ref(name), entry.targets[name]) for name in islice(found, _MAX_LISTED)]


async def _sources(
    viewer: Viewer, broker: Ref, deliveries: Deliveries
) -> tuple[list[TargetFlow], list[TargetFlow]]:
    """Those that feed the Broker or are meant to, and those that feed no Broker of the namespace."""
    model, namespace = eventing(viewer), broker.namespace
    kinds = [each for each in source_kinds(viewer) if namespace in viewer.model.objects.counts(each.label)]
    visible = [each for each in kinds if await viewer.may("list", each.kind, namespace)]
    inlets = {each.address: each.name for each in model.brokers.values() if each.namespace == namespace}
    feeding: list[TargetFlow] = []
    others: list[TargetFlow] = []
    for entry in (
        entry for each in visible for entry in viewer.model.objects.scan(each.label, [namespace], None, None)
    ):
        sink = model.target_of(entry)
        fed = inlets.get(sink.address.rstrip("/")) if sink and sink.address else None
        meant = not (sink and sink.address) and any(each.ref == broker for each in entry.dependencies)
        if fed in (None, broker.name):
            (feeding if fed or meant else others).append(deliveries.of(entry.ref, sink))
    for flows in (feeding, others):
        flows.sort(key=lambda each: (each.health is not Health.FAILING, -round(each.rate)))
    return feeding, others


def _graph(broker: Node, trigger_count: int, triggers: list[TargetFlow], serving: bool) -> Graph:
    nodes, edges = [broker], []
    subscribers: dict[str, list[TargetFlow]] = {}
    for each in triggers:
        id, moving = str(each.resource), bool(each.rate or each.failure_rate)
        attempting = each.state in (DELIVERS, FAILS)
        health = each.health if serving else None
        note = f"{rate(each.rate)} delivered" if attempting else each.state
        nodes.append(Node(id, 1, "Trigger", each.resource.name, health, note, each.resource))
        # Events do reach a Trigger whose subscriber fails.
        edges.append(Edge(broker.id, id, Health.READY if attempting else health, moving))
        if each.subscriber:
            subscribers.setdefault(each.subscriber, []).append(each)
            edges.append(Edge(id, each.subscriber, health, moving))
    if rest := trigger_count - len(triggers):
        nodes.append(Node("more", 1, "Other Triggers", f"{rest:,} more", None, ""))
        edges.append(Edge(broker.id, "more"))
    return Graph([*nodes, *(_subscriber(*each, serving) for each in subscribers.items())], edges)


def _source_graph(broker: Node, sources: list[TargetFlow], serving: bool) -> Graph:
    nodes, edges = [], []
    for each in _by_name(sources[:_MAX_DRAWN]):
        ref, health = each.resource, each.health if serving else None
        note = f"{rate(each.rate)} sent" if each.state == DELIVERS else each.reason or each.state
        nodes.append(Node(str(ref), -1, ref.kind, ref.name, health, note, ref))
        edges.append(Edge(str(ref), broker.id, health, bool(each.rate)))
    if rest := len(sources) - len(nodes):
        nodes.append(Node("more-sources", -1, "Other sources", f"{rest:,} more", None, ""))
        edges.append(Edge("more-sources", broker.id))
    return Graph(nodes, edges)


def _subscriber(address: str, flows: list[TargetFlow], serving: bool) -> Node:
    host, _, path = address.partition("://")[2].partition("?")[0].partition("/")
    host = host.partition(".svc.")[0]
    node = partial(Node, address, 2, *((host, f"/{path}") if path else ("Subscriber", host)))
    if any(each.health is Health.FAILING for each in flows):
        failing = sum(each.failure_rate for each in flows)
        return node(Health.FAILING, f"{rate(failing)} failing" if failing else "The last event failed")
    if any(each.delivered for each in flows):
        return node(Health.READY, f"Answers in {duration(max(each.latency_seconds for each in flows))}")
    return node(None, "Nothing delivered yet" if serving else UNKNOWN)
