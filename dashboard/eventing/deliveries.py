"""What becomes of one target's events, summed over the data plane. A target is a Trigger, or a source's sink."""

import re
from collections.abc import Iterator
from typing import Self

from msgspec.structs import replace

from dashboard.eventing.backlogs import Backlog, Backlogs, backlogs_in
from dashboard.eventing.model import eventing
from dashboard.model.access import Viewer
from dashboard.model.objects.entries import Entry
from dashboard.model.objects.kinds import ShownKind
from dashboard.model.values import Health, Ref, Shown
from reconcilers.eventing.deadletters.census import DEAD_LETTERS_CLEARED
from reconcilers.eventing.reports.delivery_health import ACCEPTING, DELIVERING
from reconcilers.eventing.reports.traffic import StuckKey, TargetTraffic, Traffic
from reconcilers.eventing.sources.controller import SINK_PROVIDED
from reconcilers.eventing.targets.model import Target
from reconcilers.eventing.types import Trigger
from reconcilers.runtime.process.masking import mask_text

UNKNOWN = "Unknown: no data plane"
DELIVERS, FAILS = "Delivering", "Failing"


class TargetFlow(Shown, frozen=True):
    """Rates are per second. `parked` events were queued without an attempt, and `missed` ones never reached a queue.

    Counts run from each replica's start, so `deadLettered` only grows. `deadLettersWaiting` is how many are there now.
    """

    resource: Ref
    subscriber: str
    health: Health
    # In a few words, what becomes of its events now.
    state: str
    # The object's own word on what is wrong, if anything is.
    reason: str
    message: str
    # Its dead letters go to a sink, and not to our own queue.
    has_sink: bool
    # Null while it is not known.
    dead_letters_waiting: int | None
    # A Trigger's queue, or a source's subscription. Null for a source that has none.
    backlog: Backlog | None
    retry_backlog: Backlog
    rate: float
    failure_rate: float
    delivered: int
    failed: int
    retried: int
    parked: int
    dead_lettered: int
    replayed: int
    dropped: int
    missed: int
    in_flight: int
    latency_seconds: float
    last_error: str
    last_error_time: str
    # For ordered delivery: how many keys wait for an event that keeps failing, and the oldest of them.
    stuck_keys: int
    stuck: list[StuckKey]


def source_kinds(viewer: Viewer) -> Iterator[ShownKind]:
    return (
        kind
        for kind in viewer.model.kinds
        if any(SINK_PROVIDED in each.conditions for each in kind.controllers)
    )


def has_failed(viewer: Viewer, ref: Ref) -> bool:
    """Whether its events fail. A failure rate cannot tell that, as it falls back to zero between two attempts."""
    entry = viewer.model.objects.unhealthy.get(ref)
    return entry is not None and any(
        each.type in (DELIVERING, ACCEPTING) and entry.health_of(each) is Health.FAILING
        for each in entry.conditions
    )


class Deliveries:
    """Those of one namespace. The caller checks what the viewer may see."""

    def __init__(self, viewer: Viewer, traffic: Traffic, backlogs: Backlogs) -> None:
        self.traffic = traffic
        self.backlogs = backlogs
        self.seen = {Ref(each.kind, each.namespace, each.name): each for each in traffic.targets}
        self.replicas = viewer.model.fleet().live("broker")
        self._viewer = viewer

    @classmethod
    async def read(cls, viewer: Viewer, namespace: str) -> Self:
        return cls(viewer, await eventing(viewer).traffic_in(namespace), await backlogs_in(viewer, namespace))

    @property
    def counted_since(self) -> str:
        return min((each.started for each in self.replicas), default="")

    def of(self, ref: Ref, target: Target | None) -> TargetFlow:
        """`target` is None for an object that has no route."""
        entry = self._viewer.model.objects.entries.get(ref)
        seen = self.seen.get(ref) or TargetTraffic(kind=ref.kind, namespace=ref.namespace, name=ref.name)
        health, state = self._state(ref, entry, target, seen)
        fault = entry.verdict if entry and entry.health is not Health.READY else None
        is_trigger = ref.kind == Trigger.KIND.name
        retries = self.backlogs.of(ref.name if is_trigger else f"{ref.kind}/{ref.name}", "retry")
        pulls = entry is not None and not is_trigger and entry.body().get("status", {}).get("subscriptionId")
        has_sink = bool(target and target.delivery.dead_letter_address)
        stuck = [replace(each, error=mask_text(each.error)) for each in seen.stuck]
        counts = {
            name: getattr(seen, name)
            for name in TargetFlow.__struct_fields__
            if name in seen.__struct_fields__
        }
        return TargetFlow(
            resource=ref,
            subscriber=mask_text(target.address) if target else "",
            health=health,
            state=state,
            reason=fault.reason if fault else "",
            message=fault.message if fault else "",
            has_sink=has_sink,
            dead_letters_waiting=_waiting(
                entry, expected=not has_sink and seen.dead_lettered > seen.replayed
            ),
            backlog=retries if is_trigger else self.backlogs.of(ref.name, "source") if pulls else None,
            retry_backlog=retries,
            **{**counts, "last_error": mask_text(seen.last_error), "stuck": stuck},
        )

    def _state(
        self, ref: Ref, entry: Entry | None, target: Target | None, seen: TargetTraffic
    ) -> tuple[Health, str]:
        broken = Health.FAILING if entry and entry.health is Health.FAILING else Health.PROGRESSING
        if target is None:
            return broken, "Not routed"
        if target.broker and not target.retry_queue.ready:
            return Health.FAILING if seen.missed else broken, "No queue: misses events"
        if not target.ready:
            why = "Not restored yet" if target.awaited else "Not ready" if entry else "Deleted"
            return broken, f"{why}: events wait"
        if target.paused:
            return Health.PROGRESSING, "Paused: events wait"
        if not self.replicas:
            return Health.PROGRESSING, UNKNOWN
        if seen.failure_rate or has_failed(self._viewer, ref):
            return Health.FAILING, FAILS
        return Health.READY, DELIVERS


def _waiting(entry: Entry | None, expected: bool) -> int | None:
    """From the manager's count of the queue itself, which a restart does not reset and a replay brings down."""
    if entry is None:
        return None
    told = next((each for each in entry.conditions if each.type == DEAD_LETTERS_CLEARED), None)
    if told is None:
        # The condition comes with the first count that finds some.
        return None if expected else 0
    if told.status == "True":
        return 0
    number = re.match(r"(?:At least )?([\d,]+) ", told.message)
    return int(number[1].replace(",", "")) if number else None
