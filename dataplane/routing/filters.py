"""Finds the targets that an event matches, in short steps, so that costly filters delay only their own namespace."""

import weakref
from collections.abc import Mapping

import msgspec

from dataplane.cloudevents.event import Event
from dataplane.limits import tuning
from dataplane.limits.budget import Budget
from dataplane.routing.index import Index, clauses_for
from dataplane.routing.routes import Inlet, Route
from reconcilers.eventing.filters.cesql import Meter, OverBudget
from reconcilers.eventing.filters.matching import AS_SENT, Matcher, walk
from reconcilers.runtime.process.fairness import CpuThrottle


class Matches(msgspec.Struct, frozen=True):
    routes: list[Route]
    # targets whose filters ran past their budget, each with the reason.
    too_costly: dict[Route, str]


def attributes_of(event: Event, raw: bool) -> dict[str, str]:
    """What filters see. With `raw`, only the text of headers as it was sent."""
    if not event.as_sent:
        return event.attributes
    return event.attributes | {name if raw else AS_SENT + name: text for name, text in event.as_sent.items()}


class Filters:
    def __init__(self, cpu: CpuThrottle, numbers: tuning.Filters, *, raw: bool = False) -> None:
        self.compiled = Budget(numbers.compiled_bytes)
        self._numbers = numbers
        self._cpu = cpu
        self._raw = raw

    async def match(self, inlet: Inlet, event: Event, changed_since: int = -1) -> Matches:
        """Among the inlet's targets that have changed since that generation."""
        index, attributes = inlet.index or await self._build_index(inlet), attributes_of(event, self._raw)
        candidates = [route for route in index.candidates(attributes) if route.generation > changed_since]
        candidates.reverse()
        # A little work on filters that are known to be cheap is done at once. All else waits for its turn.
        self._try_some(candidates, attributes, matches := Matches([], {}), only_cheap=True)
        return await self._try_in_turns(candidates, attributes, matches) if candidates else matches

    async def match_one(self, route: Route, event: Event) -> Matches:
        return await self._try_in_turns([route], attributes_of(event, self._raw), Matches([], {}))

    async def _try_in_turns(
        self, candidates: list[Route], attributes: Mapping[str, str], matches: Matches
    ) -> Matches:
        while candidates:
            async with self._cpu.turn(candidates[0].namespace):
                self._try_some(candidates, attributes, matches, only_cheap=False)
        return matches

    def _try_some(
        self, candidates: list[Route], attributes: Mapping[str, str], matches: Matches, only_cheap: bool
    ) -> None:
        steps = 0
        while candidates and steps < self._numbers.steps_a_turn:
            if only_cheap and (candidates[-1].costly or not candidates[-1].matcher):
                return
            route, meter = candidates.pop(), Meter()
            steps += self._numbers.steps_a_target if route.matcher else self._numbers.steps_a_turn
            try:
                if (route.matcher or self._compile(route)).matches(attributes, meter):
                    matches.routes.append(route)
            except OverBudget as error:
                matches.too_costly[route] = str(error)
            steps += meter.steps
            if meter.steps > self._numbers.steps_a_turn:
                route.costly = True

    async def _build_index(self, inlet: Inlet) -> Index[Route]:
        """The config may change between two turns, so only the last turn's view counts."""
        pending: list[Route] = []
        while inlet.index is None:
            async with self._cpu.turn(inlet.namespace):
                if pending:
                    self._compile_some(pending)
                elif not (pending := [each for each in inlet.routes.values() if each.clauses is None]):
                    filed = ((each, each.clauses or []) for each in inlet.routes.values())
                    inlet.index = inlet.index or Index(filed)
        return inlet.index

    def _compile_some(self, pending: list[Route]) -> None:
        for _ in range(min(len(pending), self._numbers.compiled_a_turn)):
            if (route := pending.pop()).clauses is None:
                self._compile(route)
                if route.target.filters:  # it may have been a long one
                    return

    def _compile(self, route: Route) -> Matcher:
        matcher, share = Matcher(route.target), self.compiled.share(route.namespace, route.parent.entry.key)
        if route.clauses is None:
            route.clauses = clauses_for(route.target)
        size = sum(
            self._numbers.bytes_a_filter + self._numbers.bytes_a_character * len(each.cesql)
            for each in walk(route.target.filters)
        )
        if share.has_room or not size:
            route.matcher = matcher
            if size:
                share.take(size)
                weakref.finalize(matcher, share.give_back, size)
        return matcher
