"""Events on their way from one Broker through its Triggers to their subscribers, summed over the data plane."""

from functools import partial
from itertools import chain, islice

from dashboard.answers.graph import Edge, Graph, Node
from dashboard.answers.paging import Search, holds_words
from dashboard.eventing.backlogs import Backlog, Backlogs, backlogs_in
from dashboard.eventing.model import eventing
from dashboard.eventing.sources import SourceFlow, source_flows, sources_into
from dashboard.eventing.targets import BrokerPath, names_in, require_broker, search_text
from dashboard.model.access import Viewer
from dashboard.model.values import Health, Ref, Shown, duration, rate
from reconcilers.eventing.reports.delivery_health import ACCEPTING, DELIVERING
from reconcilers.eventing.reports.traffic import InletTraffic, TargetTraffic
from reconcilers.eventing.targets.model import Target
from reconcilers.runtime.process.masking import mask_text

_MAX_LISTED = 50
_MAX_DRAWN = 10
_UNKNOWN = "Unknown: no data plane"


class FlowQuery(BrokerPath, frozen=True):
    q: Search = ""


class TriggerFlow(Shown, frozen=True):
    """Rates are per second. `parked` events were queued without an attempt, and `missed` ones never reached a queue."""

    resource: Ref
    subscriber: str
    health: Health
    rate: float
    failure_rate: float
    delivered: int
    retried: int
    dead_lettered: int
    dropped: int
    latency_seconds: float
    last_error: str
    last_error_time: str
    # In a few words, what becomes of its events now.
    state: str
    in_flight: int
    parked: int
    replayed: int
    missed: int
    # Its dead letters go to a sink, and not to its Broker's own.
    has_sink: bool
    backlog: Backlog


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
    triggers: list[TriggerFlow]
    graph: Graph
    counted_since: str
    backlog: Backlog
    # Null if the Broker keeps none.
    dead_letters: Backlog | None
    # Up to 50 of the sources whose sink it is, the failing and the busiest first.
    sources: list[SourceFlow]


async def get_flow(viewer: Viewer, query: FlowQuery) -> Flow:
    """Show one Broker's traffic, for each of its Triggers."""
    model, entry = eventing(viewer), await require_broker(viewer, query)
    traffic = await model.traffic_in(entry.namespace)
    own = (each for each in traffic.inlets if (each.namespace, each.name) == (entry.namespace, entry.name))
    intake = next(own, InletTraffic(kind="Broker", namespace=entry.namespace, name=entry.name))
    seen = {
        each.name: each
        for each in traffic.targets
        if (each.namespace, each.inlet) == (entry.namespace, entry.name) and each.name in entry.targets
    }
    backlogs, replicas = await backlogs_in(viewer, entry.namespace), viewer.model.fleet().live("broker")
    busy = sorted(
        seen,
        key=lambda name: (
            not seen[name].failure_rate and not has_failed(viewer, Ref("Trigger", entry.namespace, name)),
            -seen[name].rate,
        ),
    )
    quiet = (name for name in names_in(model, entry) if name not in seen)
    wanted = holds_words(query.q)
    found = (
        name for name in chain(busy, quiet) if not query.q or wanted(search_text(entry, entry.targets[name]))
    )
    chosen = [
        _trigger(viewer, entry.targets[name], seen.get(name), backlogs) for name in islice(found, _MAX_LISTED)
    ]
    broker = Ref("Broker", entry.namespace, entry.name)
    health = (
        Health.FAILING if has_failed(viewer, broker) else Health.READY if entry.ready else Health.PROGRESSING
    )
    note = f"{rate(intake.rate)} accepted" if replicas else _UNKNOWN
    node = Node(str(broker), 0, "Broker", broker.name, health if replicas else None, note, broker)
    sources = await source_flows(viewer, entry.namespace, await sources_into(viewer, entry))
    sources.sort(key=lambda each: (each.health is not Health.FAILING, -round(each.rate)))
    drawn = sorted(chosen[:_MAX_DRAWN], key=lambda each: each.resource)
    left, right = (
        _source_graph(node, sources, bool(replicas)),
        _graph(node, len(entry.targets), drawn, bool(replicas)),
    )
    return Flow(
        broker,
        mask_text(entry.address),
        bool(replicas),
        intake.rate,
        intake.accepted,
        intake.refused,
        intake.unmatched,
        len(entry.targets),
        # Rates choose which are shown, but not their order: rows that swap places cannot be read.
        sorted(chosen, key=lambda each: each.resource),
        Graph([*right.nodes, *left.nodes], [*right.edges, *left.edges]),
        min((each.started for each in replicas), default=""),
        backlogs.of(entry.name, "broker"),
        backlogs.of(entry.name, "dead_letters") if entry.dead_letter_queue.topic else None,
        sources[:_MAX_LISTED],
    )


async def trigger_flow(viewer: Viewer, target: Target) -> TriggerFlow:
    """The caller has checked that the viewer may see the Trigger."""
    traffic, key = await eventing(viewer).traffic_in(target.namespace), (target.namespace, target.name)
    seen = next((each for each in traffic.targets if each.inlet and (each.namespace, each.name) == key), None)
    return _trigger(viewer, target, seen, await backlogs_in(viewer, target.namespace))


def has_failed(viewer: Viewer, ref: Ref) -> bool:
    """Whether the object's last event failed. A failure rate cannot tell that, as it falls back to zero by itself."""
    entry = viewer.model.objects.unhealthy.get(ref)
    return entry is not None and any(
        each.type in (DELIVERING, ACCEPTING) and entry.health_of(each) is Health.FAILING
        for each in entry.conditions
    )


def _state(viewer: Viewer, ref: Ref, target: Target, seen: TargetTraffic) -> tuple[Health, str]:
    if not target.retry_queue.ready:
        return Health.FAILING if seen.missed else Health.PROGRESSING, "No queue: misses events"
    if not target.ready:
        gone = target.retain and ref not in viewer.model.objects.entries
        return Health.PROGRESSING, "Deleted: events wait" if gone else "Not ready: events wait"
    if target.paused:
        return Health.PROGRESSING, "Paused: events wait"
    if not viewer.model.fleet().live("broker"):
        return Health.PROGRESSING, _UNKNOWN
    return (
        (Health.FAILING, "Failing")
        if seen.failure_rate or has_failed(viewer, ref)
        else (Health.READY, "Delivering")
    )


def _trigger(viewer: Viewer, target: Target, seen: TargetTraffic | None, backlogs: Backlogs) -> TriggerFlow:
    seen = seen or TargetTraffic(kind="Trigger", namespace=target.namespace, name=target.name)
    ref = Ref("Trigger", target.namespace, target.name)
    health, state = _state(viewer, ref, target, seen)
    counts = {
        name: getattr(seen, name) for name in TriggerFlow.__struct_fields__ if name in seen.__struct_fields__
    }
    return TriggerFlow(
        resource=ref,
        subscriber=mask_text(target.address),
        health=health,
        state=state,
        has_sink=bool(target.delivery.dead_letter_address),
        backlog=backlogs.of(target.name, "retry"),
        **{**counts, "last_error": mask_text(seen.last_error)},
    )


def _graph(broker: Node, trigger_count: int, triggers: list[TriggerFlow], serving: bool) -> Graph:
    nodes, edges = [broker], []
    subscribers: dict[str, list[TriggerFlow]] = {}
    for each in triggers:
        id, moving = str(each.resource), bool(each.rate or each.failure_rate)
        attempting = each.state in ("Delivering", "Failing")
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


def _source_graph(broker: Node, sources: list[SourceFlow], serving: bool) -> Graph:
    nodes, edges = [], []
    for each in sorted(sources[:_MAX_DRAWN], key=lambda each: each.resource):
        ref, health = each.resource, each.health if serving else None
        note = f"{rate(each.failure_rate)} failing" if each.failure_rate else f"{rate(each.rate)} sent"
        nodes.append(Node(str(ref), -1, ref.kind, ref.name, health, note if serving else _UNKNOWN, ref))
        edges.append(Edge(str(ref), broker.id, health, bool(each.rate)))
    if rest := len(sources) - len(nodes):
        nodes.append(Node("more-sources", -1, "Other sources", f"{rest:,} more", None, ""))
        edges.append(Edge("more-sources", broker.id))
    return Graph(nodes, edges)


def _subscriber(address: str, flows: list[TriggerFlow], serving: bool) -> Node:
    host, _, path = address.partition("://")[2].partition("?")[0].partition("/")
    host = host.partition(".svc.")[0]
    node = partial(Node, address, 2, *((host, f"/{path}") if path else ("Subscriber", host)))
    if any(each.health is Health.FAILING for each in flows):
        failing = sum(each.failure_rate for each in flows)
        return node(Health.FAILING, f"{rate(failing)} failing" if failing else "The last event failed")
    if any(each.delivered for each in flows):
        return node(Health.READY, f"Answers in {duration(max(each.latency_seconds for each in flows))}")
    return node(None, "Nothing delivered yet" if serving else _UNKNOWN)
