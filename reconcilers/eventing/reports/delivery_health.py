"""Turns the data plane's reported outcomes into a Trigger's `Delivering` and a Broker's `Accepting` condition.

A condition follows the last outcome. It is written when it turns, and while it stays False, at most twice a minute.
"""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import NamedTuple

from reconcilers.api import (
    REPLICA_LABEL,
    Context,
    Environment,
    Lease,
    Read,
    Watch,
    read_replica,
    seconds_since,
)
from reconcilers.eventing.reports.observations import Outcome, Reason, outcomes_of

DELIVERING, ACCEPTING = "Delivering", "Accepting"
DELIVERY_PAUSED = "DeliveryPaused"
DATA_PLANE_LEASES = f"{REPLICA_LABEL}=broker"
DATA_PLANE_READS = (Read(Lease, Watch.ON_DEMAND, own_namespace=True),)

_REWORDING_SECONDS = 30
# An outcome can be this much older than the condition that it turned: reports take turns, and clocks differ.
_REPORTING_SECONDS = 60
_MOST_UNCLAIMED = 5000
# A replica repeats in each report that it cannot pull, so after this long without one it can again.
_CANNOT_PULL_SECONDS = 6
# What each reason means. The data plane's own words, such as `HTTP 400`, follow.
_MEANINGS: dict[str, str] = {
    Reason.SUBSCRIBER_FAILING: "The last delivery to {subscriber} failed, and will be tried again",
    Reason.SUBSCRIBER_HANGING: "Deliveries to {subscriber} get no answer",
    Reason.DEAD_LETTERED: "The last event for {subscriber} was given up, and is kept as a dead letter",
    Reason.DROPPED: "The last event for {subscriber} was given up, and is gone",
    Reason.SINK_FAILING: "An event for {subscriber} was given up, and cannot be stored as a dead letter",
    Reason.SINK_TOPIC_MISSING: "The topic of the dead-letter sink does not exist",
    Reason.RETRY_QUEUE_FAILING: "Events cannot be put in the retry queue",
    Reason.REPLY_LOOP: "The replies of {subscriber} go round in a loop",
    Reason.MATCHING_BUDGET: "The filters take too long to match an event",
    Reason.SET_ASIDE: "An event was set aside as a dead letter, before any Trigger got it",
    Reason.SINK_REFUSING: "The last delivery to {subscriber} failed, and will be tried again",
    Reason.TICKS_DROPPED: "Ticks were not sent within an hour, and are gone",
    Reason.MESSAGE_TOO_LARGE: "A message is too large for {subscriber}, and stays in the subscription",
    Reason.CANNOT_PULL: "The data plane cannot pull from the subscription",
    Reason.PUBLISH_FAILING: "Events are refused, because Pub/Sub does not take them",
    Reason.QUEUE_NOT_READY: "Events are refused, because the queue is not ready",
    Reason.OVERLOADED: "Events are refused, because too many are in flight",
}


class Trouble(NamedTuple):
    reason: str
    message: str


class DeliveryHealth:
    """The latest outcome of each object, by uid."""

    def __init__(self) -> None:
        self._latest: dict[str, Outcome] = {}
        self._wakers: dict[str, Callable[[], None]] = {}
        # When each False condition last got new words, on the monotonic clock.
        self._worded: dict[str, float] = {}

    def take(self, _old: Lease | None, lease: Lease | None) -> None:
        replica = read_replica(lease) if lease else None
        for outcome in outcomes_of(replica.report) if replica else ():
            before = self._latest.get(outcome.uid)
            if before is not None and (before.time >= outcome.time or _outweighs(before, outcome)):
                continue
            self._latest[outcome.uid] = outcome
            news = before is None or (before.reason, before.message) != (outcome.reason, outcome.message)
            if news and (wake := self._wakers.get(outcome.uid)):
                wake()
        if len(self._latest) > len(self._wakers) + _MOST_UNCLAIMED:
            self._latest = {uid: each for uid, each in self._latest.items() if uid in self._wakers}

    def forget(self, uid: str) -> None:
        for by_uid in (self._latest, self._wakers, self._worded):
            by_uid.pop(uid, None)

    def report(self, ctx: Context, type: str, subscriber: str = "", known: Trouble | None = None) -> None:
        """Sets the condition `type`. `known` is a fault that the controller sees for itself, and comes first."""
        uid, stored = ctx.object.metadata.uid, ctx.status.condition(type)
        self._wakers[uid] = ctx.waker()
        was = Trouble(stored.reason, stored.message) if stored and stored.status == "False" else None
        outcome = self._latest.get(uid)
        since = time.time() - seconds_since(stored.last_transition_time) if stored else 0
        if known or (outcome and outcome.time > since - _REPORTING_SECONDS):
            trouble = known or _trouble(outcome, subscriber)
        else:
            # Nothing new has been reported, so only what the controller itself found is over.
            trouble = None if was and was.reason in (DELIVERY_PAUSED, Reason.SINK_TOPIC_MISSING) else was
        if trouble is None:
            self._worded.pop(uid, None)
            ctx.mark(type, "True")
            return
        if was and trouble != was and not known and was.reason != DELIVERY_PAUSED:
            wait = self._worded.get(uid, float("-inf")) + _REWORDING_SECONDS - time.monotonic()
            if wait > 0:
                ctx.requeue_after(wait)
                trouble = was
        if trouble != was:
            self._worded[uid] = time.monotonic()
            ctx.event(*trouble, warning=trouble.reason != DELIVERY_PAUSED)
        ctx.mark(type, "False", *trouble)


def _outweighs(before: Outcome, later: Outcome) -> bool:
    """That one replica has accepted or delivered an event does not mean that another can pull again."""
    stuck = before.kind in ("Broker", "Trigger") and before.reason == Reason.CANNOT_PULL
    return stuck and not later.reason and time.time() - before.time < _CANNOT_PULL_SECONDS


def _trouble(outcome: Outcome | None, subscriber: str) -> Trouble | None:
    if outcome is None or not outcome.reason:
        return None
    meaning = _MEANINGS.get(outcome.reason, "").format(subscriber=subscriber)
    return Trouble(outcome.reason, ": ".join(filter(None, (meaning, outcome.message))))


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
