"""The tallies and outcomes, as the manager and the dashboard read them from this replica's Lease."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import msgspec

from dataplane.routing.routes import BrokerRoutes, Route, Routes, SourceRoute
from dataplane.telemetry.stats import LastOutcome
from reconcilers.eventing.reports.observations import Outcome, Reason
from reconcilers.eventing.reports.traffic import BrokerTraffic, SourceTraffic, Traffic, TriggerTraffic

# A report must stay under 200 KiB.
_TRIGGER_BYTES, _BROKER_BYTES, _SOURCE_BYTES, _OUTCOME_BYTES = 80_000, 25_000, 15_000, 70_000
_MOST_TRIGGERS = 120
_MOST_BROKERS = 100
# A subscriber hangs if it has answered nothing for this long, and for twice its usual time.
HANGING_SECONDS = 30

T = TypeVar("T")


class Reporter:
    def __init__(self, routes: Routes) -> None:
        self._routes = routes
        self._sampled = time.monotonic()

    def summary(self) -> Traffic:
        self._sample_rates()
        whole = self.detail()
        brokers = _in_rotation(sorted(whole.brokers, key=lambda each: -each.rate), _namespace)
        triggers = _in_rotation(sorted(whole.triggers, key=_worst_first), _namespace)
        brokers = _fitting(brokers[:_MOST_BROKERS], _BROKER_BYTES)
        triggers = _fitting(triggers[:_MOST_TRIGGERS], _TRIGGER_BYTES)
        sources = sorted(whole.sources, key=lambda each: (-each.failure_rate, -each.rate))
        sources = _fitting(_in_rotation(sources, _namespace), _SOURCE_BYTES)
        omitted = len((*whole.brokers, *whole.triggers, *whole.sources)) - len(
            (*brokers, *triggers, *sources)
        )
        return Traffic(tuple(brokers), tuple(triggers), omitted, tuple(sources))

    def detail(self, namespace: str = "") -> Traffic:
        brokers = [each for each in self._routes.brokers.values() if namespace in ("", each.namespace)]
        sources = [each for each in self._routes.sources.values() if namespace in ("", each.namespace)]
        return Traffic(
            tuple(map(_broker_traffic, brokers)),
            tuple(_trigger_traffic(route) for broker in brokers for route in broker.active if not route.gone),
            sources=tuple(map(_source_traffic, sources)),
        )

    def outcomes(self) -> list[Outcome]:
        """Those that have turned, and then those that have been left out the longest."""
        now = time.monotonic()
        known = sorted(self._all_outcomes(now), key=lambda each: each[0].reported_at)
        turned = [each for each in known if each[0].reason != each[0].reported_reason]
        others = [each for each in known if each[0].reason == each[0].reported_reason]
        chosen = _in_rotation(turned, lambda each: each[1].namespace) + others
        outcomes = _fitting((outcome for _, outcome in chosen), _OUTCOME_BYTES)
        for last, _ in chosen[: len(outcomes)]:
            last.reported_reason, last.reported_at = last.reason, now
        return outcomes

    def _all_outcomes(self, now: float) -> Iterator[tuple[LastOutcome, Outcome]]:
        for broker in self._routes.brokers.values():
            if (last := broker.tally.outcome).time:
                yield last, _outcome("Broker", broker.namespace, broker.entry.name, broker.entry.id, last)
            for route in broker.active:
                _notice_stuck_retries(route)
                _notice_hanging(route, now)
                if (last := route.tally.outcome).time and not route.gone:
                    yield last, _outcome("Trigger", route.namespace, route.target.name, route.target.id, last)
        for source in self._routes.sources.values():
            _notice_hanging(source, now)
            if (last := source.tally.outcome).time:
                yield (
                    last,
                    _outcome(source.entry.kind, source.namespace, source.entry.name, source.entry.id, last),
                )

    def _sample_rates(self) -> None:
        now = time.monotonic()
        if (seconds := now - self._sampled) < 1:
            return
        self._sampled = now
        for broker in self._routes.brokers.values():
            broker.tally.rate.sample(broker.tally.answers[202], seconds)
        triggers = (route for broker in self._routes.brokers.values() for route in broker.active)
        for route in (*triggers, *self._routes.sources.values()):
            route.tally.rate.sample(route.tally.delivered, seconds)
            route.tally.failure_rate.sample(route.tally.failed, seconds)


def _notice_stuck_retries(route: Route) -> None:
    if route.retry_queue_error and route.open:
        route.tally.fail(Reason.CANNOT_PULL, route.retry_queue_error)
    elif route.tally.outcome.reason == Reason.CANNOT_PULL:
        route.tally.outcome.succeed()


def _notice_hanging(route: Route, now: float) -> None:
    tally, usual = route.tally, max(HANGING_SECONDS, 2 * route.lane.latency)
    if tally.in_flight and not tally.outcome.reason and now - tally.unanswered_since > usual:
        tally.fail(Reason.SUBSCRIBER_HANGING, f"no answer for over {usual:.0f} s")


def _outcome(kind: str, namespace: str, name: str, uid: str, last: LastOutcome) -> Outcome:
    return Outcome(kind, namespace, name, uid, round(last.time, 3), last.reason, last.message)


def _in_rotation(items: list[T], namespace_of: Callable[[T], str]) -> list[T]:
    """Each namespace's first item, then each one's second, and so on, so that none can crowd out the others."""
    seen: Counter[str] = Counter()

    def place(item: T) -> int:
        seen[namespace_of(item)] += 1
        return seen[namespace_of(item)]

    return sorted(items, key=place)


def _fitting(items: Iterable[T], room: int) -> list[T]:
    fitting = []
    for item in items:
        if (room := room - len(msgspec.json.encode(item)) - 1) < 0:
            break
        fitting.append(item)
    return fitting


def _namespace(each: BrokerTraffic | TriggerTraffic | SourceTraffic) -> str:
    return each.namespace


def _worst_first(each: TriggerTraffic) -> tuple[float, bool, float]:
    return -each.failure_rate, not (each.parked or each.replayed), -each.rate


def _broker_traffic(broker: BrokerRoutes) -> BrokerTraffic:
    tally = broker.tally
    return BrokerTraffic(
        namespace=broker.namespace,
        name=broker.entry.name,
        accepted=tally.answers[202],
        refused=tally.answers.total() - tally.answers[202],
        unmatched=tally.unmatched,
        malformed=tally.malformed,
        rate=round(tally.rate.value, 2),
    )


def _source_traffic(route: SourceRoute) -> SourceTraffic:
    tally = route.tally
    return SourceTraffic(
        namespace=route.namespace,
        name=route.entry.name,
        kind=route.entry.kind,
        delivered=tally.delivered,
        failed=tally.failed,
        dropped=tally.dropped,
        rate=round(tally.rate.value, 2),
        failure_rate=round(tally.failure_rate.value, 2),
    )


def _trigger_traffic(route: Route) -> TriggerTraffic:
    tally = route.tally
    return TriggerTraffic(
        namespace=route.namespace,
        name=route.target.name,
        broker=route.broker.entry.name,
        delivered=tally.delivered,
        failed=tally.failed,
        retried=tally.retried,
        dead_lettered=tally.dead_lettered,
        dropped=tally.dropped,
        parked=tally.parked,
        in_flight=tally.in_flight,
        rate=round(tally.rate.value, 2),
        failure_rate=round(tally.failure_rate.value, 2),
        latency_seconds=round(route.lane.latency, 4),
        last_error=tally.last_error,
        last_error_time=tally.last_error_time,
        replayed=tally.replayed,
        missed=tally.missed,
    )
