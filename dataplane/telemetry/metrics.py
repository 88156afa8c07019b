"""The counts, as Prometheus reads them. A Trigger has series once it has seen an event."""

from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from dataplane.telemetry.stats import LATENCY_BOUNDS, Stats, TargetStats
from reconcilers.eventing.reports.traffic import EventCounts

_INLET = ["namespace", "broker"]
_BOUNDS = [*map(str, LATENCY_BOUNDS), "+Inf"]


class Metrics(Collector):
    def __init__(self, stats: Stats, gauges: Mapping[str, tuple[str, Callable[[], float]]]) -> None:
        self._stats = stats
        self._gauges = gauges

    def collect(self) -> Iterator[Metric]:
        targets = self._stats.targets.values()
        yield from self._of_inlets()
        yield from _of_targets(
            "trigger", [*_INLET, "trigger"], [each for each in targets if each.subject.inlet]
        )
        yield from _of_targets(
            "source", ["namespace", "kind", "name"], [each for each in targets if not each.subject.inlet]
        )
        for name, (summary, read) in self._gauges.items():
            yield GaugeMetricFamily(name, summary, read())

    def _of_inlets(self) -> Iterator[Metric]:
        answers = CounterMetricFamily(
            "pilothouse_broker_requests", "Answers of ingress.", labels=[*_INLET, "code"]
        )
        discarded = CounterMetricFamily(
            "pilothouse_broker_discarded", "Messages that went to no Trigger.", labels=[*_INLET, "reason"]
        )
        for subject, stats in self._stats.inlets.items():
            for status, number in stats.answers.items():
                answers.add_metric([*subject.labels.values(), str(status)], number)
            for reason in ("unmatched", "malformed", "set_aside"):
                discarded.add_metric([*subject.labels.values(), reason], getattr(stats, reason))
        for status, number in self._stats.strays.items():
            answers.add_metric(["", "", str(status)], number)
        yield from (answers, discarded)


def _of_targets(what: str, names: list[str], targets: list[TargetStats]) -> Iterator[Metric]:
    prefix = f"pilothouse_{what}"
    events = CounterMetricFamily(f"{prefix}_events", "What became of events.", labels=[*names, "outcome"])
    replies = CounterMetricFamily(f"{prefix}_replies", "Replies published.", labels=names)
    loops = CounterMetricFamily(f"{prefix}_hops_exhausted", "Loops that were ended.", labels=names)
    in_flight = GaugeMetricFamily(f"{prefix}_in_flight", "Deliveries under way.", labels=names)
    latency = HistogramMetricFamily(f"{prefix}_delivery_seconds", "The time to answer.", labels=names)
    for stats in targets:
        labels = list(stats.subject.labels.values())
        for outcome in EventCounts.__struct_fields__:
            events.add_metric([*labels, outcome], getattr(stats, outcome))
        replies.add_metric(labels, stats.replies)
        loops.add_metric(labels, stats.loops_ended)
        in_flight.add_metric(labels, stats.in_flight)
        latency.add_metric(
            labels, list(zip(_BOUNDS, accumulate(stats.latencies), strict=True)), stats.seconds
        )
    yield from (events, replies, loops, in_flight, latency)
