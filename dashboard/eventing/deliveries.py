"""What becomes of one target's events, summed over the data plane: a Trigger's, a subscriber's or a sink's."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

from msgspec.structs import replace

from dashboard.eventing.backlogs import Backlog, Backlogs, backlogs_in
from dashboard.eventing.model import eventing, ref_of
from dashboard.model.access import Viewer
from dashboard.model.objects.entries import Entry
from dashboard.model.objects.kinds import ShownKind
from dashboard.model.values import Health, Ref, Shown
from reconcilers.eventing.channels.controller import SUBSCRIBER_HEALTH
from reconcilers.eventing.deadletters.census import DEAD_LETTERS_CLEARED, letters_in
from reconcilers.eventing.reports.backlogs import backlog_name
from reconcilers.eventing.reports.delivery_health import DELIVERING, DELIVERY_PAUSED
from reconcilers.eventing.reports.traffic import StuckKey, TargetTraffic, Traffic
from reconcilers.eventing.sources.controller import SINK_PROVIDED
from reconcilers.eventing.targets.model import CHANNEL, BrokerEntry, Target
from reconcilers.eventing.types import (
    SUBSCRIBER,
    Channel,
    SubscriberStatus,
    Trigger,
    inlet_name,
    split_inlet_name,
)
from reconcilers.kube.decoding import convert
from reconcilers.kube.objects import Condition
from reconcilers.runtime.process.masking import mask_text
from reconcilers.runtime.sdk.conditions import READY

UNKNOWN = "Unknown: no data plane"
DELIVERS, FAILS = "Delivering", "Failing"


class TargetFlow(Shown, frozen=True):
    """Rates are per second. `parked` events were queued without an attempt, and `missed` ones never reached a queue.

    Counts run from each replica's start, so `deadLettered` only grows. `deadLettersWaiting` is how many are there now.
    """

    # For a subscriber, its Channel.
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
    # A Trigger's queue, or a source's subscription. Null for a subscriber, and for a source that has none.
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
    # The object's, or the subscriber's.
    name: str


class _Standing(NamedTuple):
    """What a target's object says of it."""

    conditions: Iterable[Condition]
    fault: Condition | None
    failing: bool
    delivery_failed: bool


def source_kinds(viewer: Viewer) -> Iterator[ShownKind]:
    return (
        kind
        for kind in viewer.model.kinds
        if any(SINK_PROVIDED in each.conditions for each in kind.controllers)
    )


def has_failed(viewer: Viewer, ref: Ref, types: tuple[str, ...] = (DELIVERING,)) -> bool:
    """Whether its events fail. A failure rate cannot tell that, as it falls back to zero between two attempts."""
    entry = viewer.model.objects.unhealthy.get(ref)
    return entry is not None and any(
        each.type in types and entry.health_of(each) is Health.FAILING for each in entry.conditions
    )


def is_failing(viewer: Viewer, seen: TargetTraffic) -> bool:
    """For the target of an inlet."""
    if seen.failure_rate or seen.kind != SUBSCRIBER:
        return bool(seen.failure_rate) or has_failed(viewer, Ref(seen.kind, seen.namespace, seen.name))
    channel = Ref(Channel.KIND.name, seen.namespace, split_inlet_name(seen.inlet)[1])
    faults = subscriber_faults(viewer, channel, seen.name) or ()
    return any(each.type == DELIVERING and each.reason != DELIVERY_PAUSED for each in faults)


def subscriber_faults(viewer: Viewer, channel: Ref, uid: str) -> list[Condition] | None:
    """Its conditions that are not True, the worst first. None if the Channel does not list it."""
    if (entry := viewer.model.objects.entries.get(channel)) is None:
        return None

    def read() -> tuple[Entry, dict[str, SubscriberStatus]]:
        return entry, {each.uid: each for each in reversed(convert(Channel, entry.body()).status.subscribers)}

    if (told := viewer.model.shared(("subscribers", id(entry)), read)[1].get(uid)) is None:
        return None
    faults = list(told.conditions)
    if told.message and not faults:
        # knative-gcp's CRD has room only for a message, and the Channel's condition may be another subscriber's.
        types = (READY,) if told.ready != "True" else SUBSCRIBER_HEALTH
        own = (
            each for each in entry.conditions if each.type in types and each.message.endswith(told.message)
        )
        faults = [replace(next(own, Condition(types[0], "False")), message=told.message)]
    return sorted(faults, key=lambda each: (each.type in SUBSCRIBER_HEALTH, each.type != DELIVERING))


class Deliveries:
    """Those of one namespace. The caller checks what the viewer may see."""

    def __init__(self, viewer: Viewer, traffic: Traffic, backlogs: Backlogs) -> None:
        self.traffic = traffic
        self.backlogs = backlogs
        self._seen = {
            (each.namespace, backlog_name(each.kind, each.name, each.inlet)): each for each in traffic.targets
        }
        self.replicas = viewer.model.fleet().live("broker")
        self._viewer = viewer

    @classmethod
    async def read(cls, viewer: Viewer, namespace: str) -> Self:
        return cls(viewer, await eventing(viewer).traffic_in(namespace), await backlogs_in(viewer, namespace))

    @property
    def counted_since(self) -> str:
        return min((each.started for each in self.replicas), default="")

    def of_inlet(self, inlet: BrokerEntry, name: str) -> TargetFlow:
        target = inlet.targets[name]
        if inlet.type != CHANNEL:
            return self.of(Ref(Trigger.KIND.name, inlet.namespace, name), target)
        standing, ref = None, ref_of(inlet)
        if (faults := subscriber_faults(self._viewer, ref, name)) is not None:
            failing = [
                each.type for each in faults if each.status == "False" and each.reason != DELIVERY_PAUSED
            ]
            cleared = _cleared(self._viewer.model.objects.entries[ref], inlet.targets[name].display_name)
            standing = _Standing(
                [*faults, *cleared], next(iter(faults), None), bool(failing), DELIVERING in failing
            )
        return self._flow(
            ref, target, standing, backlog_name(SUBSCRIBER, name, inlet_name(ref.kind, ref.name)), None
        )

    def of(self, ref: Ref, target: Target | None) -> TargetFlow:
        """Of a Trigger or a source. `target` is None for one that has no route."""
        queue, entry, standing, pulled = (
            backlog_name(ref.kind, ref.name),
            self._viewer.model.objects.entries.get(ref),
            None,
            None,
        )
        if entry:
            fault = entry.verdict if entry.health is not Health.READY else None
            standing = _Standing(
                entry.conditions, fault, entry.health is Health.FAILING, has_failed(self._viewer, ref)
            )
        if ref.kind == Trigger.KIND.name:
            pulled = self.backlogs.of(queue, "retry")
        elif entry and entry.body().get("status", {}).get("subscriptionId"):
            pulled = self.backlogs.of(ref.name, "source")
        return self._flow(ref, target, standing, queue, pulled)

    def _flow(
        self, ref: Ref, target: Target | None, standing: _Standing | None, queue: str, backlog: Backlog | None
    ) -> TargetFlow:
        seen = self._seen.get((ref.namespace, queue)) or TargetTraffic(kind="", namespace="", name="")
        health, state = self._state(standing, target, seen)
        fault = standing.fault if standing else None
        has_sink = bool(target and target.delivery.dead_letter_address)
        stuck = [replace(each, error=mask_text(each.error)) for each in seen.stuck]
        counts = {
            name: getattr(seen, name)
            for name in TargetFlow.__struct_fields__
            if name in seen.__struct_fields__ and name != "name"
        }
        return TargetFlow(
            resource=ref,
            name=(target.display_name if target else "") or ref.name,
            subscriber=mask_text(target.address) if target else "",
            health=health,
            state=state,
            reason=fault.reason if fault else "",
            message=mask_text(fault.message) if fault else "",
            has_sink=has_sink,
            dead_letters_waiting=_waiting(
                standing, expected=not has_sink and seen.dead_lettered > seen.replayed
            ),
            backlog=backlog,
            retry_backlog=self.backlogs.of(queue, "retry"),
            **{**counts, "last_error": mask_text(seen.last_error), "stuck": stuck},
        )

    def _state(
        self, standing: _Standing | None, target: Target | None, seen: TargetTraffic
    ) -> tuple[Health, str]:
        broken = Health.FAILING if standing and standing.failing else Health.PROGRESSING
        if target is None:
            return broken, "Not routed"
        if target.broker and not target.retry_queue.ready:
            return Health.FAILING if seen.missed else broken, "No queue: misses events"
        if not target.ready:
            why = "Not restored yet" if target.awaited else "Not ready" if standing else "Deleted"
            return broken, f"{why}: events wait"
        if target.paused:
            return Health.PROGRESSING, "Paused: events wait"
        if not self.replicas:
            return Health.PROGRESSING, UNKNOWN
        if seen.failure_rate or (standing and standing.delivery_failed):
            return Health.FAILING, FAILS
        return Health.READY, DELIVERS


def _cleared(channel: Entry, subscriber: str) -> list[Condition]:
    """What a Channel's own condition tells of a subscriber's dead letters. It names one subscriber that has some."""
    told = next((each for each in channel.conditions if each.type == DEAD_LETTERS_CLEARED), None)
    if told is None:
        return []
    named, _, count = told.message.partition(": ")
    if named == f"Subscriber {subscriber}":
        return [replace(told, message=count)]
    # If it speaks of several, it does not say which.
    return [replace(told, message="") if named.endswith("more)") else Condition(told.type, "True")]


def _waiting(standing: _Standing | None, expected: bool) -> int | None:
    """From the manager's count of the queue itself, which a restart does not reset and a replay brings down."""
    if standing is None:
        return None
    told = next((each for each in standing.conditions if each.type == DEAD_LETTERS_CLEARED), None)
    if told is None:
        # The condition comes with the first count that finds some.
        return None if expected else 0
    return 0 if told.status == "True" else letters_in(told.message)
