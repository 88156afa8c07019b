"""The metrics that are read off the manager's state at each scrape, under controller-runtime's names."""

from collections.abc import Callable, Iterator, Sequence

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from reconcilers.kube.client import Client
from reconcilers.kube.objects import Condition
from reconcilers.runtime.manager.leader import LEASE_NAME
from reconcilers.runtime.process.reports import ReplicaReport, State


class ManagerCollector(Collector):
    def __init__(
        self,
        report: Callable[[], ReplicaReport],
        client: Client,
        conditions: Callable[[], Sequence[Condition]],
    ) -> None:
        self._conditions = conditions
        self._report = report
        self._client = client

    def collect(self) -> Iterator[Metric]:
        report = self._report()
        enabled = [each for each in report.controllers if not each.state.off]
        for name, summary, field in (
            ("controller_runtime_active_workers", "Workers in a pass.", "active"),
            ("controller_runtime_max_concurrent_reconciles", "Workers.", "workers"),
            ("pilothouse_failing_objects", "Objects whose last pass failed.", "failing_count"),
        ):
            yield _gauge(
                name, summary, ["controller"], [([each.name], getattr(each, field)) for each in enabled]
            )
        summary = (
            "Time for which the controller's code blocked the event loop, in stretches of over a second."
        )
        blocked = CounterMetricFamily("pilothouse_controller_blocked_seconds", summary, labels=["controller"])
        for each in enabled:
            blocked.add_metric([each.name], each.blocked_seconds)
        yield blocked
        depths = [([each.name, each.name], each.queue_depth) for each in enabled]
        yield _gauge("workqueue_depth", "Keys waiting for a pass.", ["controller", "name"], depths)
        states = [([each.name, state], each.state is state) for each in report.controllers for state in State]
        yield _gauge(
            "pilothouse_controller_state", "1 for the controller's state.", ["controller", "state"], states
        )
        yield _gauge(
            "leader_election_master_status", "1 on the leader.", ["name"], [([LEASE_NAME], report.leader)]
        )
        conditions = [([each.type, each.status], 1.0) for each in self._conditions()]
        yield _gauge(
            "pilothouse_condition",
            "1 for each condition on the ControlPlane.",
            ["type", "status"],
            conditions,
        )

        requests = CounterMetricFamily(
            "rest_client_requests", "Requests to the API server.", labels=["code", "method", "host"]
        )
        host = self._client.connection.host.partition("://")[2]
        for (code, method), count in self._client.requests.items():
            requests.add_metric([code, method, host], count)
        yield requests


def _gauge(name: str, summary: str, labels: list[str], samples: Sequence[tuple[list[str], float]]) -> Metric:
    family = GaugeMetricFamily(name, summary, labels=labels)
    for values, number in samples:
        family.add_metric(values, float(number))
    return family
