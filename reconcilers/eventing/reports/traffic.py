"""What data-plane replicas report about the events that they handle, and its sum over the replicas.

Counts are totals since a replica started. Rates are per second, over its last few reports.
"""

from collections.abc import Iterable
from typing import TypeVar

import msgspec

from reconcilers.api import ReplicaReport, Value

# The key in `ReplicaReport.extra`.
TRAFFIC = "traffic"


class BrokerTraffic(Value, frozen=True):
    namespace: str
    name: str
    accepted: int = 0
    refused: int = 0
    # Matched no Trigger.
    unmatched: int = 0
    # Found in the queue, but no CloudEvent.
    malformed: int = 0
    rate: float = 0


class TriggerTraffic(Value, frozen=True):
    namespace: str
    name: str
    broker: str
    delivered: int = 0
    # Attempts that failed, and those of them that were queued for another.
    failed: int = 0
    retried: int = 0
    dead_lettered: int = 0
    dropped: int = 0
    # Queued without an attempt, because the Trigger was not ready, paused or at a limit.
    parked: int = 0
    in_flight: int = 0
    rate: float = 0
    failure_rate: float = 0
    # A moving average of the subscriber's time to answer.
    latency_seconds: float = 0
    last_error: str = ""
    last_error_time: str = ""
    # Dead letters that were put back in its retry queue.
    replayed: int = 0
    # Accepted before it had a retry queue. They never reach it.
    missed: int = 0


class SourceTraffic(Value, frozen=True):
    namespace: str
    name: str
    kind: str
    delivered: int = 0
    failed: int = 0
    # Ticks that grew too old to send.
    dropped: int = 0
    rate: float = 0
    failure_rate: float = 0


class Traffic(Value, frozen=True):
    """A Lease holds the failing and the busiest. `GET /detail/traffic?namespace=` on the replica gives all."""

    brokers: tuple[BrokerTraffic, ...] = ()
    triggers: tuple[TriggerTraffic, ...] = ()
    omitted: int = 0
    sources: tuple[SourceTraffic, ...] = ()


def traffic_of(report: ReplicaReport) -> Traffic:
    try:
        return msgspec.convert(report.extra.get(TRAFFIC, {}), Traffic)
    except msgspec.ValidationError:
        return Traffic()


def total(parts: Iterable[Traffic]) -> Traffic:
    """One entry for each Broker, Trigger and source, sorted by namespace and name."""
    parts = list(parts)
    return Traffic(
        _merged(each for part in parts for each in part.brokers),
        _merged(each for part in parts for each in part.triggers),
        sum(part.omitted for part in parts),
        _merged(each for part in parts for each in part.sources),
    )


Entry = TypeVar("Entry", BrokerTraffic, TriggerTraffic, SourceTraffic)


def _merged(entries: Iterable[Entry]) -> tuple[Entry, ...]:
    merged: dict[tuple[str, str, str], Entry] = {}
    for entry in entries:
        key = entry.namespace, entry.name, getattr(entry, "kind", "")
        merged[key] = _sum(merged[key], entry) if key in merged else entry
    return tuple(merged[key] for key in sorted(merged))


def _sum(one: Entry, other: Entry) -> Entry:
    fields = msgspec.structs.asdict(one)
    sums = {
        name: value + getattr(other, name) for name, value in fields.items() if not isinstance(value, str)
    }
    if isinstance(one, TriggerTraffic) and isinstance(other, TriggerTraffic):
        weights = one.delivered + one.failed, other.delivered + other.failed
        seconds = one.latency_seconds * weights[0] + other.latency_seconds * weights[1]
        latest = max(one, other, key=lambda each: each.last_error_time)
        return msgspec.structs.replace(latest, **{**sums, "latency_seconds": seconds / (sum(weights) or 1)})
    return msgspec.structs.replace(one, **sums)
