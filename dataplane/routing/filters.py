"""Finds the Triggers that an event matches, in short steps, so that costly filters delay only their own namespace."""

import weakref
from collections.abc import Mapping

import msgspec

from dataplane.cloudevents.event import Event
from dataplane.limits.budget import MIB, Budget
from dataplane.routing.index import Index
from dataplane.routing.index_terms import clauses_for
from dataplane.routing.routes import BrokerRoutes, Route
from reconcilers.eventing.filters.cesql import Meter, OverBudget
from reconcilers.eventing.filters.matching import Matcher, walk
from reconcilers.runtime.process.fairness import CpuThrottle

# Of `cesql.Meter`. About half a millisecond.
_STEPS_A_TURN = 5000
_STEPS_FOR_A_TRIGGER = 10
_COMPILED_A_TURN = 8
# Compiled filters that find no room here are compiled again for each event.
_COMPILED_BYTES = 128 * MIB
_BYTES_FOR_A_CHARACTER, _BYTES_FOR_A_FILTER = 32, 1024


class Matches(msgspec.Struct, frozen=True):
    routes: list[Route]
    # Triggers whose filters ran past their budget, each with the reason.
    too_costly: dict[Route, str]


class Filters:
    def __init__(self, time_share: CpuThrottle, *, raw: bool = False) -> None:
        """With `raw`, filters see the text of headers as it was sent."""
        self.compiled = Budget(_COMPILED_BYTES)
        self._time_share = time_share
        self._raw = raw

    async def match(self, broker: BrokerRoutes, event: Event, changed_since: int = -1) -> Matches:
        """Among the Broker's Triggers that have changed since that generation."""
        index, attributes = broker.index or await self._build_index(broker), self._attributes(event)
        candidates = [route for route in index.candidates(attributes) if route.generation > changed_since]
        return await self._try(candidates, attributes)

    async def match_one(self, route: Route, event: Event) -> Matches:
        return await self._try([route], self._attributes(event))

    def _attributes(self, event: Event) -> Mapping[str, str]:
        return event.attributes | event.as_sent if self._raw else event.attributes

    async def _try(self, candidates: list[Route], attributes: Mapping[str, str]) -> Matches:
        """A little work on filters that are known to be cheap is done at once. All else waits for its turn."""
        matches = Matches([], {})
        candidates.reverse()
        self._try_some(candidates, attributes, matches, only_cheap=True)
        while candidates:
            async with self._time_share.turn(candidates[0].namespace):
                self._try_some(candidates, attributes, matches, only_cheap=False)
        return matches

    def _try_some(
        self, candidates: list[Route], attributes: Mapping[str, str], matches: Matches, only_cheap: bool
    ) -> None:
        steps = 0
        while candidates and steps < _STEPS_A_TURN:
            if only_cheap and (candidates[-1].costly or not candidates[-1].matcher):
                return
            route, meter = candidates.pop(), Meter()
            steps += _STEPS_FOR_A_TRIGGER if route.matcher else _STEPS_A_TURN
            try:
                if (route.matcher or self._compile(route)).matches(attributes, meter):
                    matches.routes.append(route)
            except OverBudget as error:
                matches.too_costly[route] = str(error)
            steps += meter.steps
            if meter.steps > _STEPS_A_TURN:
                route.costly = True

    async def _build_index(self, broker: BrokerRoutes) -> Index[Route]:
        """The config may change between two turns, so only the last turn's view counts."""
        pending: list[Route] = []
        while broker.index is None:
            async with self._time_share.turn(broker.namespace):
                if pending:
                    self._compile_some(pending)
                elif not (pending := [each for each in broker.routes.values() if each.clauses is None]):
                    filed = ((each, each.clauses or []) for each in broker.routes.values())
                    broker.index = broker.index or Index(filed)
        return broker.index

    def _compile_some(self, pending: list[Route]) -> None:
        for _ in range(min(len(pending), _COMPILED_A_TURN)):
            if (route := pending.pop()).clauses is None:
                self._compile(route)
                if route.target.filters:  # it may have been a long one
                    return

    def _compile(self, route: Route) -> Matcher:
        matcher, share = Matcher(route.target), self.compiled.share(route.namespace, route.broker.entry.key)
        if route.clauses is None:
            route.clauses = clauses_for(route.target)
        size = sum(
            _BYTES_FOR_A_FILTER + _BYTES_FOR_A_CHARACTER * len(each.cesql)
            for each in walk(route.target.filters)
        )
        if share.has_room or not size:
            route.matcher = matcher
            if size:
                share.take(size)
                weakref.finalize(matcher, share.give_back, size)
        return matcher
