"""Events on their way from sources through one inlet to its subscribers, and on from one Channel to the next."""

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
    is_failing,
    source_kinds,
)
from dashboard.eventing.model import eventing, ref_of
from dashboard.eventing.targets import BrokerPath, names_in, require_broker, search_text
from dashboard.model.access import Viewer
from dashboard.model.values import Health, Ref, Shown, duration, rate
from reconcilers.eventing.reports.delivery_health import ACCEPTING
from reconcilers.eventing.reports.traffic import InletTraffic
from reconcilers.eventing.targets.model import CHANNEL, BrokerEntry
from reconcilers.eventing.types import SUBSCRIBER, Channel, Trigger
from reconcilers.runtime.process.masking import mask_text

_MAX_LISTED = 50
_MAX_DRAWN = 10
_MAX_CHANNELS = 20


class FlowQuery(BrokerPath, frozen=True):
    q: Search = ""


class Flow(Shown, frozen=True):
    """`triggers` has up to 50 of the `triggerCount` Triggers or subscribers, the failing and the busiest first.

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
    # Null if it keeps none.
    dead_letters: Backlog | None
    # Up to 50 of the sources whose sink it is, the failing and the busiest first.
    sources: list[TargetFlow]
    # And of the namespace's sources whose sink is broken, or is no Broker or Channel there.
    other_sources: list[TargetFlow]
    # From subscribers, and from Triggers that pass events on. With `accepted`, these are all that came in.
    replies: int
    # The subscribers of the namespace's Channels that its events and replies go on to, the nearest first.
    later: list[TargetFlow]


async def get_flow(viewer: Viewer, query: FlowQuery) -> Flow:
    """Show the traffic of one Broker or Channel, for each of its targets and sources."""
    entry = await require_broker(viewer, query)
    broker, deliveries = ref_of(entry), await Deliveries.read(viewer, entry.namespace)
    chosen, serving = _targets(viewer, entry, deliveries, query.q), bool(deliveries.replicas)
    feeding, others = await _sources(viewer, broker, deliveries)
    drawing = _Drawing(viewer, deliveries, follows=await viewer.may("list", Channel.KIND, entry.namespace))
    node, intake = drawing.draw(entry, chosen), _intake(entry, deliveries)
    left = _source_graph(node, feeding, serving)
    return Flow(
        broker,
        mask_text(entry.address),
        serving,
        intake.rate,
        intake.accepted,
        intake.refused,
        intake.unmatched,
        len(entry.targets),
        _by_name(list(chosen.values())),
        Graph([*drawing.nodes.values(), *left.nodes], [*drawing.edges, *left.edges]),
        deliveries.counted_since,
        deliveries.backlogs.of(entry.inlet_name, "broker"),
        deliveries.backlogs.of(entry.inlet_name, "dead_letters") if entry.dead_letter_queue.topic else None,
        _by_name(feeding[:_MAX_LISTED]),
        _by_name(others[:_MAX_LISTED]),
        intake.replies,
        drawing.later[:_MAX_LISTED],
    )


def _by_name(flows: list[TargetFlow]) -> list[TargetFlow]:
    """Rates choose which are shown, but not their order: rows that swap places cannot be read."""
    return sorted(flows, key=lambda each: (each.resource, each.name))


def _intake(inlet: BrokerEntry, deliveries: Deliveries) -> InletTraffic:
    own = (
        each
        for each in deliveries.traffic.inlets
        if Ref(each.kind, each.namespace, each.name) == ref_of(inlet)
    )
    return next(own, InletTraffic(kind=inlet.kind, namespace=inlet.namespace, name=inlet.name))


def _targets(
    viewer: Viewer, entry: BrokerEntry, deliveries: Deliveries, search: str
) -> dict[str, TargetFlow]:
    """By their names in the targets-config, the failing and the busiest first."""
    wanted = holds_words(search)
    seen = {
        each.name: each
        for each in deliveries.traffic.targets
        if (each.namespace, each.inlet) == (entry.namespace, entry.inlet_name) and each.name in entry.targets
    }
    busy = sorted(seen, key=lambda name: (not is_failing(viewer, seen[name]), -seen[name].rate))
    quiet = (name for name in names_in(eventing(viewer), entry) if name not in seen)
    found = (
        name for name in chain(busy, quiet) if not search or wanted(search_text(entry, entry.targets[name]))
    )
    return {name: deliveries.of_inlet(entry, name) for name in islice(found, _MAX_LISTED)}


async def _sources(
    viewer: Viewer, broker: Ref, deliveries: Deliveries
) -> tuple[list[TargetFlow], list[TargetFlow]]:
    """Those that feed the inlet or are meant to, and those that feed no inlet of the namespace."""
    model, namespace = eventing(viewer), broker.namespace
    kinds = [each for each in source_kinds(viewer) if namespace in viewer.model.objects.counts(each.label)]
    visible = [each for each in kinds if await viewer.may("list", each.kind, namespace)]
    inlets = {each.address: ref_of(each) for each in model.brokers.values() if each.namespace == namespace}
    feeding: list[TargetFlow] = []
    others: list[TargetFlow] = []
    for entry in (
        entry for each in visible for entry in viewer.model.objects.scan(each.label, [namespace], None, None)
    ):
        sink = model.target_of(entry)
        fed = inlets.get(sink.address.rstrip("/")) if sink and sink.address else None
        meant = not (sink and sink.address) and any(each.ref == broker for each in entry.dependencies)
        if fed in (None, broker):
            (feeding if fed or meant else others).append(deliveries.of(entry.ref, sink))
    for flows in (feeding, others):
        flows.sort(key=lambda each: (each.health is not Health.FAILING, -round(each.rate)))
    return feeding, others


class _Drawing:
    """An inlet and its targets, and then each Channel of the namespace that those lead to, if it `follows` them."""

    def __init__(self, viewer: Viewer, deliveries: Deliveries, *, follows: bool) -> None:
        self.nodes: dict[str, Node] = {}
        self.edges: list[Edge] = []
        self.later: list[TargetFlow] = []
        self._viewer = viewer
        self._deliveries = deliveries
        self._serving = bool(deliveries.replicas)
        self._follows = follows
        self._inlets: list[BrokerEntry] = []

    def draw(self, first: BrokerEntry, targets: dict[str, TargetFlow]) -> Node:
        node = self._inlet(first, 0)
        for inlet in self._inlets:  # it grows meanwhile
            if inlet is not first:
                targets = _targets(self._viewer, inlet, self._deliveries, "")
                self.later += _by_name(list(targets.values()))
            self._add_targets(inlet, targets)
        return node

    def _inlet(self, inlet: BrokerEntry, column: int) -> Node:
        ref = ref_of(inlet)
        if str(ref) not in self.nodes:
            health = Health.READY if inlet.ready else Health.PROGRESSING
            health = Health.FAILING if has_failed(self._viewer, ref, (ACCEPTING,)) else health
            note = f"{rate(_intake(inlet, self._deliveries).rate)} coming in" if self._serving else UNKNOWN
            self.nodes[str(ref)] = Node(
                str(ref), column, ref.kind, ref.name, health if self._serving else None, note, ref
            )
            self._inlets.append(inlet)
        return self.nodes[str(ref)]

    def _add_targets(self, inlet: BrokerEntry, flows: dict[str, TargetFlow]) -> None:
        source, is_channel = self.nodes[str(ref_of(inlet))], inlet.type == CHANNEL
        kind, column = SUBSCRIBER if is_channel else Trigger.KIND.name, source.column + 1
        drawn = sorted(islice(flows, _MAX_DRAWN), key=lambda name: flows[name].name)
        for name in drawn:
            flow, target = flows[name], inlet.targets[name]
            id, moving = (
                f"{source.id}, {name}" if is_channel else str(flow.resource),
                bool(flow.rate or flow.failure_rate),
            )
            attempting, health = flow.state in (DELIVERS, FAILS), flow.health if self._serving else None
            note = f"{rate(flow.rate)} delivered" if attempting else flow.state
            self.nodes[id] = Node(id, column, kind, flow.name, health, note, flow.resource)
            # Events do reach a target whose subscriber fails.
            self.edges.append(Edge(source.id, id, Health.READY if attempting else health, moving))
            # A Channel's subscriber is its own node, so what follows it is where its replies go.
            address = target.reply_address if is_channel and target.reply_address else target.address
            if next_channel := self._channel_at(address, inlet.namespace):
                self.edges.append(Edge(id, self._inlet(next_channel, column + 1).id, health, moving))
            elif shown := mask_text(address):
                alike = [flows[each] for each in drawn if flows[each].subscriber == shown]
                self.nodes.setdefault(shown, _address(shown, column + 1, alike, self._serving))
                self.edges.append(Edge(id, shown, health, moving))
        if rest := len(inlet.targets) - len(drawn):
            id = f"more of {source.id}" if source.column else "more"
            others = "Other subscribers" if is_channel else "Other Triggers"
            self.nodes[id] = Node(id, column, others, f"{rest:,} more", None, "")
            self.edges.append(Edge(source.id, id))

    def _channel_at(self, address: str, namespace: str) -> BrokerEntry | None:
        found = eventing(self._viewer).inlet_at(address) if self._follows else None
        is_near = found and found.type == CHANNEL and found.namespace == namespace
        return found if is_near and (len(self._inlets) < _MAX_CHANNELS or found in self._inlets) else None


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


def _address(address: str, column: int, flows: list[TargetFlow], serving: bool) -> Node:
    """`flows` deliver to it. With none, it only gets replies."""
    host, _, path = address.partition("://")[2].partition("?")[0].partition("/")
    host = host.partition(".svc.")[0]
    node = partial(
        Node, address, column, *((host, f"/{path}") if path else ("Subscriber" if flows else "Address", host))
    )
    if not flows:
        return node(None, "Gets the replies")
    if any(each.health is Health.FAILING for each in flows):
        failing = sum(each.failure_rate for each in flows)
        return node(Health.FAILING, f"{rate(failing)} failing" if failing else "The last event failed")
    if any(each.delivered for each in flows):
        return node(Health.READY, f"Answers in {duration(max(each.latency_seconds for each in flows))}")
    return node(None, "Nothing delivered yet" if serving else UNKNOWN)
