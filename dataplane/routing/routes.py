"""The targets-config made ready for use. What a change does not touch is carried over, counts included."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from dataplane.cloudevents.messages import served_mark
from dataplane.routing.index import Clause, Index
from dataplane.telemetry.stats import Stats, Subject, TargetStats
from reconcilers.eventing.filters.matching import Matcher
from reconcilers.eventing.targets.model import CHANNEL, BrokerEntry, SourceEntry, Target, TargetsConfig
from reconcilers.eventing.types import SUBSCRIBER, subscriber_id


class Destination(NamedTuple):
    url: str
    ca_certs: str = ""
    audience: str = ""
    networks: tuple[str, ...] = ()


class Route:
    """One target, for as long as its uid lives. `target` is always its latest entry."""

    def __init__(self, target: Target, parent: "Inlet | Source", subject: Subject, stats: Stats) -> None:
        # Where its events come from. That is who keeps its dead letters, and who pays for its work.
        self.parent = parent
        self.subject = subject
        self.namespace = subject.namespace
        self.inlet = parent if isinstance(parent, Inlet) else None
        self.target = target
        self.gone = self.had_queue = False
        # Why events that wait in its retry queue cannot be received, if they cannot.
        self.retry_queue_error = ""
        # Filled in by `filters` when they are first needed.
        self.matcher: Matcher | None = None
        self.clauses: list[Clause] | None = None
        self.costly = False
        self._all_stats = stats
        self.update(target)

    def update(self, target: Target) -> None:
        if (target.filters, target.filter_attributes) != (self.target.filters, self.target.filter_attributes):
            self.matcher, self.clauses, self.costly = None, None, False
        self.target = target
        self.destination = Destination(target.address, target.ca_certs, target.audience, target.networks)
        # A Trigger's replies go to its own Broker. A source's sink is asked for none.
        self.reply: Inlet | Destination | None = self.inlet
        if target.inlet_type == CHANNEL:
            to = Destination(
                target.reply_address, target.reply_ca_certs, target.reply_audience, target.reply_networks
            )
            self.reply = to if to.url else None
        self.generation = self.inlet.generation if self.inlet else 0
        self.had_queue |= target.retry_queue.ready
        # Whether attempts may be made now.
        self.open = target.ready and not target.paused
        self.ordered = target.in_order

    def close(self) -> None:
        self.gone, self.open, self.matcher = True, False, None
        self._all_stats.remove(self.subject)

    @property
    def mark(self) -> str:
        return served_mark(self.target)

    @property
    def receivable(self) -> bool:
        """Whether its retry queue is to be read."""
        return self.open and self.target.retry_queue.ready

    @property
    def dead_letter_sink(self) -> Destination:
        to = self.target.delivery
        return Destination(
            to.dead_letter_address, to.dead_letter_ca_certs, to.dead_letter_audience, to.dead_letter_networks
        )

    @property
    def letter_name(self) -> str:
        """What its dead letters call it."""
        name = self.target.display_name or self.subject.name
        return name if self.inlet else f"{self.subject.kind}/{name}"

    @cached_property
    def stats(self) -> TargetStats:
        return (Stats(self._all_stats.window) if self.gone else self._all_stats).add_target(self.subject)


class Inlet:
    """One Broker or Channel, for as long as its uid lives."""

    def __init__(self, entry: BrokerEntry, stats: Stats) -> None:
        self.namespace = entry.namespace
        self.subject = Subject(entry.kind, entry.namespace, entry.name, entry.id)
        self.stats = stats.add_inlet(self.subject)
        self.gone = False
        # Rises with each change to the inlet or its targets.
        self.generation = 0
        self.routes: dict[str, Route] = {}
        self._all_stats = stats
        self.update(entry)

    def update(self, entry: BrokerEntry) -> None:
        self.entry = entry
        self.generation += 1
        self.index: Index[Route] | None = None
        self.routes = _carry_over(self.routes, entry.targets, self._new_route, lambda route: route.target)
        self.has_order = any(route.ordered for route in self.routes.values())

    def close(self) -> None:
        self.gone = True
        self._all_stats.remove(self.subject)
        for route in self.routes.values():
            route.close()

    def _new_route(self, target: Target) -> Route:
        entry = self.entry
        kind, uid = (
            (SUBSCRIBER, subscriber_id(entry.id, target.id))
            if entry.type == CHANNEL
            else ("Trigger", target.id)
        )
        subject = Subject(kind, self.namespace, target.name, uid, entry.inlet_name)
        return Route(target, self, subject, self._all_stats)


class Source:
    """One source of any kind, for as long as its uid lives."""

    def __init__(self, entry: SourceEntry, stats: Stats) -> None:
        self.entry = entry
        self.namespace = entry.namespace
        self.sink = Route(entry.sink, self, Subject(entry.kind, entry.namespace, entry.name, entry.id), stats)
        # Its series start at zero, or no alert would see the first failure of a rare tick.
        self.sink.stats = stats.add_target(self.sink.subject)

    def update(self, entry: SourceEntry) -> None:
        self.entry = entry
        self.sink.update(entry.sink)

    def close(self) -> None:
        self.sink.close()


class Routes:
    """`update` never yields, so no event is matched against half a config."""

    def __init__(self, stats: Stats) -> None:
        self.version = ""
        self.stats = stats
        self.inlets: dict[str, Inlet] = {}
        self.by_address: dict[str, Inlet] = {}
        self.sources: dict[str, Source] = {}

    def __iter__(self) -> Iterator[Route]:
        for inlet in self.inlets.values():
            yield from inlet.routes.values()
        for source in self.sources.values():
            yield source.sink

    def update(self, config: TargetsConfig) -> None:
        self.inlets = _carry_over(self.inlets, config.brokers, lambda entry: Inlet(entry, self.stats))
        self.sources = _carry_over(self.sources, config.sources, lambda entry: Source(entry, self.stats))
        self.by_address = {inlet.entry.address: inlet for inlet in self.inlets.values()}
        self.version = config.version


R = TypeVar("R", Route, Inlet, Source)


def _carry_over(
    before: dict[str, R],
    entries: Mapping[str, Any],
    new: Callable[[Any], R],
    entry_of: Callable[[Any], Any] = lambda each: each.entry,
) -> dict[str, R]:
    """Keeps and updates those whose uid is the same, makes the others, and closes what is left."""
    after: dict[str, R] = {}
    for key, entry in entries.items():
        known = before.get(key)
        after[key] = each = known if known and entry_of(known).id == entry.id else new(entry)
        if entry_of(each) != entry:
            each.update(entry)
    for key, each in before.items():
        if after.get(key) is not each:
            each.close()
    return after
