"""Turns the replicas' observations into a target's `Delivering` and an inlet's `Accepting` condition.

A condition turns, or gets other words, at most once in the window that the replicas judge over.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from reconcilers.api import (
    REPLICA_LABEL,
    Context,
    Environment,
    Lease,
    Read,
    Replica,
    Watch,
    read_replica,
    seconds_since,
    sleep,
)
from reconcilers.eventing.parts import uid_in
from reconcilers.eventing.reports.observations import Fault, Observation, Reason, observations_of, verdict

DELIVERING, ACCEPTING = "Delivering", "Accepting"
DELIVERY_PAUSED = "DeliveryPaused"
DATA_PLANE_LEASES = f"{REPLICA_LABEL}=broker"
DATA_PLANE_READS = (Read(Lease, Watch.ON_DEMAND, own_namespace=True),)

_MAX_UNCLAIMED = 5000
_CATCHING_UP_SECONDS = 6
# An observation can be this much older than the condition that it turned: reports take turns, and clocks differ.
_REPORTING_SECONDS = 120
# What each reason means. The data plane's own words, such as `HTTP 400`, follow.
_MEANINGS: dict[str, str] = {
    Reason.SUBSCRIBER_FAILING: "Deliveries to {subscriber} fail, and are tried again",
    Reason.SINK_REFUSING: "Deliveries to {subscriber} fail, and are tried again",
    Reason.SUBSCRIBER_HANGING: "Deliveries to {subscriber} get no answer",
    Reason.DEAD_LETTERED: "An event for {subscriber} was given up, and became a dead letter",
    Reason.DROPPED: "An event for {subscriber} was given up, and is gone",
    Reason.SINK_FAILING: "An event for {subscriber} was given up, and cannot be stored as a dead letter",
    Reason.SINK_TOPIC_MISSING: "The topic of the dead-letter sink does not exist",
    Reason.RETRY_QUEUE_FAILING: "Events cannot be put in the retry queue",
    Reason.REPLY_LOOP: "Events for {subscriber} go round in a loop",
    Reason.MATCHING_BUDGET: "The filters take too long to match an event",
    Reason.SENDER_NOT_ALLOWED: "The Broker or Channel that it sends to does not let it, and its events wait",
    Reason.REPLICA_FAILING: "A data-plane replica cannot make deliveries, and its events wait",
    Reason.KEYS_STUCK: "Keys wait for an event that keeps failing",
    Reason.NO_TOKEN: "Events wait, because there is no token to send with them",
    Reason.NOT_ALLOWED: "Events wait, because the namespace may not send there",
    Reason.SET_ASIDE: "An event was set aside as a dead letter, before it was delivered to anyone",
    Reason.TICKS_LATE: "Ticks are sent late",
    Reason.TICKS_DROPPED: "Too many ticks were owed, and those over an hour old are gone",
    Reason.MESSAGE_TOO_LARGE: "A message is too large for any queue, and stays in the subscription",
    Reason.CANNOT_PULL: "The data plane cannot pull from the subscription",
    Reason.PUBLISH_FAILING: "Events are refused, because Pub/Sub does not take them",
    Reason.QUEUE_NOT_READY: "Events are refused, because the queue is not ready",
    Reason.OVERLOADED: "Events are refused, because too many are in flight",
    Reason.EVENT_LOOP: "Events are refused, because they keep coming back",
}


class DeliveryHealth:
    """By the uid of each object."""

    def __init__(self) -> None:
        # By the name of each replica's Lease too.
        self._observed: dict[str, dict[str, Observation]] = {}
        self._verdicts: dict[str, Fault | None] = {}
        self._replicas: dict[str, Replica] = {}
        self._window = 0.0
        self._reported = asyncio.Event()
        self._wakers: dict[str, Callable[[], None]] = {}
        # When each condition last turned or got new words, on the monotonic clock.
        self._written: dict[str, float] = {}

    def take(self, old: Lease | None, lease: Lease | None) -> None:
        if lease and (replica := read_replica(lease)):
            name, seen = lease.metadata.name, observations_of(replica.report)
            self._replicas[name], self._window = replica, seen.window_seconds or self._window
            for each in seen.items:
                self._observed.setdefault(each.uid, {})[name] = each
                self._judge(each.uid)
        self._reported.set()
        for name, replica in list(self._replicas.items()):
            if replica.stale or (old and lease is None and old.metadata.name == name):
                self._lose_replica(name)
        if len(self._observed) > len(self._wakers) + _MAX_UNCLAIMED:
            for uid in self._observed.keys() - self._wakers.keys():
                self.forget(uid)

    async def until_replicas_have(self, config_version: int) -> None:
        """Not for long, since a replica that has died says nothing."""
        deadline = time.monotonic() + _CATCHING_UP_SECONDS
        while any(int(each.report.config_version or 0) < config_version for each in self._replicas.values()):
            self._reported.clear()
            if not await sleep(deadline - time.monotonic(), self._reported):
                return

    def forget(self, uid: str) -> None:
        for by_uid in (self._observed, self._verdicts, self._wakers, self._written):
            by_uid.pop(uid, None)

    def report(self, ctx: Context, type: str, subscriber: str = "", known: Fault | None = None) -> None:
        """Sets the condition `type`. `known` is a fault that the controller sees for itself, and comes first."""
        uid, stored = uid_in(ctx), ctx.status.condition(type)
        self._wakers[uid] = ctx.waker()
        was = Fault(stored.reason, stored.message) if stored and stored.status == "False" else None
        age = seconds_since(stored.last_transition_time) if stored else math.inf
        latest = max((each.time for each in self._observed.get(uid, {}).values()), default=-math.inf)
        was_known = was is not None and was.reason in (DELIVERY_PAUSED, Reason.SINK_TOPIC_MISSING)
        if known or (was and latest < time.time() - age - _REPORTING_SECONDS):
            # Nothing has happened since the condition turned, so only what the controller itself found is over.
            fault = known or (None if was_known else was)
        else:
            fault = _in_words(self._verdicts.get(uid), subscriber)
        if fault != was and not known and not was_known:
            now = time.monotonic()
            if (wait := self._written.get(uid, now - age if was else -math.inf) + self._window - now) > 0:
                ctx.requeue_after(wait)
                fault = was
            else:
                self._written[uid] = now
        if fault is None:
            return ctx.mark(type, "True")
        if fault != was:
            ctx.event(*fault, warning=fault.reason != DELIVERY_PAUSED)
        return ctx.mark(type, "False", *fault)

    def _judge(self, uid: str) -> None:
        before, first = self._verdicts.get(uid), uid not in self._verdicts
        self._verdicts[uid] = after = verdict(self._observed[uid].values(), was_failing=before is not None)
        if (first or after != before) and (wake := self._wakers.get(uid)):
            wake()

    def _lose_replica(self, name: str) -> None:
        """Of the replicas that are gone, only the latest event is remembered."""
        del self._replicas[name]
        for uid, replicas in self._observed.items():
            if lost := replicas.pop(name, None):
                replicas[""] = max(lost.aged(), replicas.get("", lost.aged()), key=lambda each: each.time)
                self._judge(uid)


def _in_words(fault: Fault | None, subscriber: str) -> Fault | None:
    if fault is None:
        return None
    meaning = _MEANINGS.get(fault.reason, "").format(subscriber=subscriber)
    return Fault(fault.reason, ": ".join(filter(None, (meaning, fault.message))))


@asynccontextmanager
async def delivery_health(env: Environment) -> AsyncIterator[DeliveryHealth]:
    health = DeliveryHealth()
    with env.cache.watch(Lease, env.settings.namespace, labels=DATA_PLANE_LEASES) as leases:
        await leases.wait_settled()
        for lease in leases.objects.values():
            health.take(None, lease)
        unsubscribe = leases.subscribe(health.take)
        try:
            yield health
        finally:
            unsubscribe()
