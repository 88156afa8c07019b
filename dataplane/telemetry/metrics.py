"""The tallies, as Prometheus reads them. A Trigger has series once it has seen an event."""

from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from dataplane.routing.routes import Routes
from dataplane.telemetry.stats import LATENCY_BOUNDS

_BROKER = ["namespace", "broker"]
_TRIGGER = [*_BROKER, "trigger"]
_OUTCOMES = ("delivered", "failed", "retried", "parked", "dead_lettered", "dropped", "replayed", "missed")


class Metrics(Collector):
    def __init__(self, routes: Routes, gauges: Mapping[str, tuple[str, Callable[[], float]]]) -> None:
        self._routes = routes
        self._gauges = gauges

    def collect(self) -> Iterator[Metric]:
        yield from self._of_brokers()
        yield from self._of_triggers()
        yield self._of_sources()
        for name, (summary, read) in self._gauges.items():
            yield GaugeMetricFamily(name, summary, read())

    def _of_brokers(self) -> Iterator[Metric]:
        answers = CounterMetricFamily(
            "pilothouse_broker_requests", "Answers of ingress.", labels=[*_BROKER, "code"]
        )
        discarded = CounterMetricFamily(
            "pilothouse_broker_discarded", "Messages that went to no Trigger.", labels=[*_BROKER, "reason"]
        )
        for broker in self._routes.brokers.values():
            labels = [broker.entry.namespace, broker.entry.name]
            for status, number in broker.tally.answers.items():
                answers.add_metric([*labels, str(status)], number)
            discarded.add_metric([*labels, "unmatched"], broker.tally.unmatched)
            discarded.add_metric([*labels, "malformed"], broker.tally.malformed)
            discarded.add_metric([*labels, "set_aside"], broker.tally.set_aside)
        for status, number in self._routes.strays.items():
            answers.add_metric(["", "", str(status)], number)
        yield from (answers, discarded)

    def _of_sources(self) -> Metric:
        labels = ["namespace", "kind", "name", "outcome"]
        events = CounterMetricFamily(
            "pilothouse_source_events", "What became of a source's events.", labels=labels
        )
        for route in self._routes.sources.values():
            for outcome in ("delivered", "failed", "dropped"):
                names = [route.namespace, route.entry.kind, route.entry.name, outcome]
                events.add_metric(names, getattr(route.tally, outcome))
        return events

    def _of_triggers(self) -> Iterator[Metric]:
        events = CounterMetricFamily(
            "pilothouse_trigger_events", "What became of events.", labels=[*_TRIGGER, "outcome"]
        )
        replies = CounterMetricFamily("pilothouse_trigger_replies", "Replies published.", labels=_TRIGGER)
        loops = CounterMetricFamily(
            "pilothouse_trigger_hops_exhausted", "Chains of replies that were ended.", labels=_TRIGGER
        )
        in_flight = GaugeMetricFamily(
            "pilothouse_trigger_in_flight", "Deliveries under way.", labels=_TRIGGER
        )
        latency = HistogramMetricFamily(
            "pilothouse_trigger_delivery_seconds", "The subscriber's time to answer.", labels=_TRIGGER
        )
        bounds = [*map(str, LATENCY_BOUNDS), "+Inf"]
        for broker in self._routes.brokers.values():
            for route in [each for each in broker.active if not each.gone]:
                labels, tally = [broker.entry.namespace, broker.entry.name, route.target.name], route.tally
                for outcome in _OUTCOMES:
                    events.add_metric([*labels, outcome], getattr(tally, outcome))
                replies.add_metric(labels, tally.replies)
                loops.add_metric(labels, tally.loops_ended)
                in_flight.add_metric(labels, tally.in_flight)
                latency.add_metric(
                    labels, list(zip(bounds, accumulate(tally.latencies), strict=True)), tally.seconds
                )
        yield from (events, replies, loops, in_flight, latency)
