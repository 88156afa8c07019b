"""Which senders each inlet has refused: the latest few by name, and all of them in a metric."""

import time
from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from reconcilers.eventing.reports.senders import RefusedSender
from reconcilers.eventing.types import inlet_name, split_inlet_key
from reconcilers.runtime.process import clock

_IN_A_REPORT = 20


def _names(key: str) -> tuple[str, str]:
    kind, namespace, name = split_inlet_key(key)
    return namespace, inlet_name(kind, name)


class Refusals(Collector):
    def __init__(self, senders_of_a_broker: int) -> None:
        self._size = senders_of_a_broker
        # By inlet, and then by subject, a stranger's address, reason and `enforced`: the count, time and address.
        self._senders: dict[str, dict[tuple[str, str, str, bool], tuple[int, float, str]]] = {}
        self._totals: dict[str, Counter[tuple[str, bool]]] = {}

    def add(self, broker: str, subject: str, address: str, reason: str, enforced: bool) -> None:
        """One with no `reason` was only asked to try again, and is left out."""
        if not reason:
            return
        if broker not in self._senders:
            self._senders[broker], self._totals[broker] = {}, Counter()
        senders, key = self._senders[broker], (subject, "" if subject else address, reason, enforced)
        senders[key] = senders.pop(key, (0,))[0] + 1, time.time(), address
        if len(senders) > self._size:
            # Not an LRUCache, whose order a report would change by reading it.
            del senders[next(iter(senders))]
        self._totals[broker][reason, enforced] += 1

    def forget(self, broker: str) -> None:
        self._senders.pop(broker, None)
        self._totals.pop(broker, None)

    def detail(self, namespace: str = "") -> list[RefusedSender]:
        return [
            each
            for broker in self._senders
            if namespace in ("", _names(broker)[0])
            for each in self._of(broker)
        ]

    def summary(self) -> list[RefusedSender]:
        latest = sorted(
            self._senders, key=lambda each: max(when for _, when, _ in self._senders[each].values())
        )
        found = [each for broker in latest[-_IN_A_REPORT:] for each in self._of(broker)]
        return sorted(found, key=lambda each: each.last_time)[-_IN_A_REPORT:]

    def collect(self) -> Iterator[Metric]:
        family = CounterMetricFamily(
            "pilothouse_broker_refused_senders",
            "Events whose sender may not send them. Those that are not enforced came in under allow-all.",
            labels=("namespace", "broker", "reason", "enforced"),
        )
        for broker, totals in self._totals.items():
            for (reason, enforced), count in totals.items():
                family.add_metric((*_names(broker), reason, str(enforced).lower()), count)
        yield family

    def _of(self, broker: str) -> Iterator[RefusedSender]:
        namespace, name = _names(broker)
        for (subject, _, reason, enforced), (count, when, address) in self._senders[broker].items():
            last = clock.timestamp(when)
            yield RefusedSender(namespace, name, subject, address, reason, enforced, count, last)
