"""What data-plane replicas count of the events that they handle, and its sum over the replicas.

Counts are totals since a replica started. Rates are per second, over its last few reports. A counter is declared only
here: the data plane's stats, its metrics and its reports all take their fields from these structs.
"""

from collections.abc import Iterable
from typing import TypeVar

import msgspec

from reconcilers.api import ReplicaReport, Value

# The key in `ReplicaReport.extra`.
TRAFFIC = "traffic"


class InletCounts(msgspec.Struct, rename="camel", omit_defaults=True):
    # From senders and sources.
    accepted: int = 0
    refused: int = 0
    # From targets: replies, and events that were passed on.
    replies: int = 0
    # Matched no target.
    unmatched: int = 0
    # Found in the queue, but no CloudEvent.
    malformed: int = 0
    # Made dead letters before any target had them.
    set_aside: int = 0


class EventCounts(msgspec.Struct, rename="camel", omit_defaults=True):
    """What became of a target's events. Each name is a value of the metrics' label `outcome`."""

    delivered: int = 0
    # Attempts that failed, and those of them that were queued for another.
    failed: int = 0
    retried: int = 0
    # Queued without an attempt, because the target was not ready, paused or at a limit.
    parked: int = 0
    # Published again, so that its queue would not forget it.
    renewed: int = 0
    dead_lettered: int = 0
    # Dead letters that came back for another try.
    replayed: int = 0
    # Gone for good.
    dropped: int = 0
    # Accepted before the target had a queue. They never reach it.
    missed: int = 0


class TargetCounts(EventCounts):
    replies: int = 0
    loops_ended: int = 0
    in_flight: int = 0
    # Keys whose first event keeps failing.
    stuck_keys: int = 0


class StuckKey(Value, frozen=True):
    # What the annotation `pilothouse.dev/give-up` takes.
    handle: str
    key: str
    # Of the event that the key waits for.
    id: str
    since: str
    attempts: int
    error: str


class InletTraffic(InletCounts, kw_only=True):
    kind: str
    namespace: str
    name: str
    rate: float = 0


class TargetTraffic(TargetCounts, kw_only=True):
    """`inlet` is from `inlet_name`. A source's sink has none, and has the source's kind and name."""

    kind: str
    namespace: str
    name: str
    inlet: str = ""
    rate: float = 0
    failure_rate: float = 0
    # A moving average of the time to answer.
    latency_seconds: float = 0
    last_error: str = ""
    last_error_time: str = ""
    # The oldest few of each replica.
    stuck: tuple[StuckKey, ...] = ()


class Traffic(Value, frozen=True):
    """A Lease holds the failing and the busiest. `GET /detail/traffic?namespace=` on the replica gives all."""

    inlets: tuple[InletTraffic, ...] = ()
    targets: tuple[TargetTraffic, ...] = ()
    omitted: int = 0


def traffic_of(report: ReplicaReport) -> Traffic:
    try:
        return msgspec.convert(report.extra.get(TRAFFIC, {}), Traffic)
    except msgspec.ValidationError:
        return Traffic()


def total(replicas: Iterable[Traffic]) -> Traffic:
    parts = list(replicas)
    return Traffic(
        _merged(each for part in parts for each in part.inlets),
        _merged(each for part in parts for each in part.targets),
        sum(part.omitted for part in parts),
    )


Entry = TypeVar("Entry", InletTraffic, TargetTraffic)


def _merged(entries: Iterable[Entry]) -> tuple[Entry, ...]:
    merged: dict[tuple[str, ...], Entry] = {}
    for entry in entries:
        key = entry.namespace, entry.name, entry.kind, getattr(entry, "inlet", "")
        merged[key] = _sum(merged[key], entry) if key in merged else entry
    return tuple(merged[key] for key in sorted(merged))


def _sum(one: Entry, other: Entry) -> Entry:
    fields = msgspec.structs.asdict(one)
    sums = {
        name: value + getattr(other, name) for name, value in fields.items() if not isinstance(value, str)
    }
    if isinstance(one, TargetTraffic) and isinstance(other, TargetTraffic):
        weights = one.delivered + one.failed, other.delivered + other.failed
        seconds = one.latency_seconds * weights[0] + other.latency_seconds * weights[1]
        latest = max(one, other, key=lambda each: each.last_error_time)
        return msgspec.structs.replace(latest, **{**sums, "latency_seconds": seconds / (sum(weights) or 1)})
    return msgspec.structs.replace(one, **sums)
