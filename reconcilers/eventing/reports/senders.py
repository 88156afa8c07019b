"""The senders that a data-plane replica has refused, or under `allow-all` would have."""

from collections.abc import Iterable

import msgspec

from reconcilers.api import ReplicaReport, Value

# The key in `ReplicaReport.extra`, which holds the latest few. `GET ROUTE?namespace=` on the replica gives all.
REFUSED = "refusedSenders"
ROUTE = "/detail/senders"
NO_IDENTITY, INVALID_TOKEN, NOT_ALLOWED, EVENT_NOT_ALLOWED = (
    "NoIdentity",
    "InvalidToken",
    "NotAllowed",
    "EventNotAllowed",
)


class RefusedSender(Value, frozen=True):
    namespace: str
    # From `inlet_name`.
    broker: str
    # Empty if it has no identity. Otherwise it is what a policy's `sub` must match.
    subject: str
    # Where it last sent from. Empty for a Trigger or a source of ours.
    address: str
    reason: str
    # False if its events were taken, and only `allow-all` let them in.
    enforced: bool
    count: int
    last_time: str


def refused_senders(report: ReplicaReport) -> list[RefusedSender]:
    try:
        return msgspec.convert(report.extra.get(REFUSED, ()), list[RefusedSender])
    except msgspec.ValidationError:
        return []


def merged(entries: Iterable[RefusedSender]) -> list[RefusedSender]:
    """Over the replicas, the latest first."""
    total: dict[object, RefusedSender] = {}
    for each in sorted(entries, key=lambda each: each.last_time, reverse=True):
        key = each.namespace, each.broker, each.subject or each.address, each.reason, each.enforced
        known = total.get(key)
        total[key] = msgspec.structs.replace(known, count=known.count + each.count) if known else each
    return list(total.values())
