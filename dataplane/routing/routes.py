"""The targets-config made ready for use. What a change does not touch is carried over, counts included."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, TypeVar

from msgspec.structs import replace

from dataplane.delivery.concurrency import Lane
from dataplane.delivery.rate import Pace
from dataplane.routing.index import Index
from dataplane.routing.index_terms import Clause
from dataplane.telemetry.stats import BrokerTally, TriggerTally
from reconcilers.eventing.filters.matching import Matcher
from reconcilers.eventing.sources.types import PingConfig, PullConfig
from reconcilers.eventing.targets import protobuf
from reconcilers.eventing.targets.model import BrokerEntry, Delivery, SourceEntry, Target, TargetsConfig

DEFAULT_IN_FLIGHT = 100
_TICK_TIMEOUT = 60


class Route:
    """One Trigger, for as long as its uid lives. `target` is always its latest entry."""

    def __init__(self, target: Target, broker: "BrokerRoutes") -> None:
        self.broker = broker
        self.namespace = broker.namespace
        self.target = target
        self.gone = False
        self.had_queue = False
        # Until then, fanout parks all its events, because its deliveries got stuck.
        self.sidelined_until = 0.0
        # Why events that wait in its retry queue cannot be received, if they cannot.
        self.retry_queue_error = ""
        self.lane = Lane(DEFAULT_IN_FLIGHT)
        # Filled in by `dataplane.routing.filters` when they are first needed.
        self.matcher: Matcher | None = None
        self.clauses: list[Clause] | None = None
        self.costly = False
        self.update(target)

    def update(self, target: Target) -> None:
        if (target.filters, target.filter_attributes) != (self.target.filters, self.target.filter_attributes):
            self.matcher, self.clauses, self.costly = None, None, False
        self.target = target
        self.generation = self.broker.generation
        self.had_queue |= target.retry_queue.ready
        # Whether attempts may be made now.
        self.open = target.ready and not target.paused
        self.lane.resize(target.max_in_flight or DEFAULT_IN_FLIGHT)
        if target.max_per_second or "pace" in vars(self):
            self.pace.set_rate(target.max_per_second)

    def close(self) -> None:
        self.gone, self.open, self.matcher = True, False, None

    @cached_property
    def pace(self) -> Pace:
        return Pace()

    @cached_property
    def connection_line(self) -> asyncio.Lock:
        return asyncio.Lock()

    @cached_property
    def tally(self) -> TriggerTally:
        self.broker.active.add(self)
        return TriggerTally()


class BrokerRoutes:
    """One Broker, for as long as its uid lives."""

    def __init__(self, entry: BrokerEntry) -> None:
        self.namespace = entry.namespace
        self.gone = False
        # Rises with each change to the Broker or its Triggers.
        self.generation = 0
        self.tally = BrokerTally()
        self.routes: dict[str, Route] = {}
        # Those that have anything to report.
        self.active: set[Route] = set()
        self.update_entry(entry)

    def update_entry(self, entry: BrokerEntry) -> None:
        self.entry = entry
        self.generation += 1
        self.index: Index[Route] | None = None
        before, self.routes = self.routes, {}
        for name, target in entry.targets.items():
            known = before.get(name)
            route = before.pop(name) if known and known.target.id == target.id else Route(target, self)
            if route.target != target:
                route.update(target)
            self.routes[name] = route
        for route in before.values():
            route.close()
        self.active = {route for route in self.active if not route.gone}

    def close(self) -> None:
        self.gone = True
        for route in self.routes.values():
            route.close()


class SourceRoute(Route):
    """One source, for as long as its uid lives. Its sink is served as the subscriber of a Trigger of its own."""

    def __init__(self, entry: SourceEntry) -> None:
        self.entry = entry
        super().__init__(_sink_of(entry), BrokerRoutes(BrokerEntry(entry.id, entry.name, entry.namespace)))

    @property
    def ping(self) -> PingConfig:
        return protobuf.decode(PingConfig, self.entry.config)

    @property
    def pull(self) -> PullConfig:
        return protobuf.decode(PullConfig, self.entry.config)

    def update_entry(self, entry: SourceEntry) -> None:
        self.entry = entry
        self.update(_sink_of(entry))


def _sink_of(source: SourceEntry) -> Target:
    ping = source.kind == "PingSource"
    return replace(source.sink, delivery=Delivery(timeout_seconds=_TICK_TIMEOUT)) if ping else source.sink


class Routes:
    """`update` never yields, so no event is matched against half a config."""

    def __init__(self) -> None:
        self.version = ""
        # Answers to requests that named no Broker of ours.
        self.strays: Counter[int] = Counter()
        self.brokers: dict[str, BrokerRoutes] = {}
        self.by_address: dict[str, BrokerRoutes] = {}
        self.sources: dict[str, SourceRoute] = {}

    def __iter__(self) -> Iterator[Route]:
        return (route for broker in self.brokers.values() for route in broker.routes.values())

    def update(self, config: TargetsConfig) -> None:
        self.brokers = _carry_over(self.brokers, config.brokers, BrokerRoutes)
        self.sources = _carry_over(self.sources, config.sources, SourceRoute)
        self.by_address = {broker.entry.address: broker for broker in self.brokers.values()}
        self.version = config.version

    def find_trigger(self, namespace: str, name: str) -> Route | None:
        brokers = (each for each in self.brokers.values() if each.namespace == namespace)
        found = [each.routes[name] for each in brokers if name in each.routes]
        # A retained Trigger may still be listed under the Broker that it had before.
        return max(found, key=lambda route: route.target.ready, default=None)


R = TypeVar("R", BrokerRoutes, SourceRoute)


def _carry_over(before: dict[str, R], entries: Mapping[str, Any], new: Callable[[Any], R]) -> dict[str, R]:
    """Keeps and updates those whose uid is the same, makes the others, and closes what is left."""
    after: dict[str, R] = {}
    for key, entry in entries.items():
        known = before.get(key)
        after[key] = each = known if known and known.entry.id == entry.id else new(entry)
        if each.entry != entry:
            each.update_entry(entry)
    for key, each in before.items():
        if after.get(key) is not each:
            each.close()
    return after
