"""Holds what shared values tell the outside: their metrics, their detail, and outages of the services they use."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from reconcilers.runtime.process import clock
from reconcilers.runtime.process.masking import mask_text
from reconcilers.runtime.process.reports import Outage
from reconcilers.runtime.sdk.environment import Telemetry

_MAX_MESSAGE = 500


class Exposed(Collector):
    """`on_change` is called when an outage begins or ends."""

    def __init__(self, on_change: Callable[[], None] = lambda: None) -> None:
        self.telemetry: dict[str, Telemetry] = {}
        self.outages: dict[str, Outage] = {}
        self._on_change = on_change

    @contextmanager
    def expose(self, telemetry: Telemetry) -> Iterator[None]:
        self.telemetry[telemetry.name] = telemetry
        try:
            yield
        finally:
            if self.telemetry.get(telemetry.name) is telemetry:
                del self.telemetry[telemetry.name]

    def report_outage(self, service: str, problem: str) -> None:
        before = self.outages.pop(service, None)
        if problem:
            since = before.since if before else clock.timestamp()
            self.outages[service] = Outage(service, mask_text(problem)[:_MAX_MESSAGE], since)
        if bool(problem) != bool(before):
            self._on_change()

    def collect(self) -> Iterator[Metric]:
        for each in self.telemetry.values():
            yield from each.metrics()
