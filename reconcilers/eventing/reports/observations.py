"""What each data-plane replica sees of the health of inlets and targets, and the verdict over all replicas.

Observations travel in the report that each replica's Lease carries anyway, so they cost no API write. A report has
room for several hundred. Those that have just turned go first and the others take turns, so an object that a report
leaves out has not turned.
"""

import enum
from collections.abc import Collection
from typing import NamedTuple

import msgspec

from reconcilers.api import ReplicaReport, Value

# The key in `ReplicaReport.extra`.
OBSERVATIONS = "observations"
# The share of failures at which an object turns unhealthy, and the share below which it is healthy again.
_FAILING, _RECOVERED = 0.05, 0.02


class Reason(enum.StrEnum):
    """Why a target is not delivering, or an inlet is refusing events. Each serves as a condition's reason."""

    # Attempts fail, and others will follow. For a source, the second.
    SUBSCRIBER_FAILING = "SubscriberFailing"
    SINK_REFUSING = "SinkFailing"
    # Deliveries are in flight, and none has been answered for a while.
    SUBSCRIBER_HANGING = "SubscriberHanging"
    # An event was given up, and the dead-letter sink or the dead letters have it.
    DEAD_LETTERED = "DeadLettered"
    # An event was given up, and is gone.
    DROPPED = "Dropped"
    # The sink or the dead letters do not take the event, so it stays in the retry queue.
    SINK_FAILING = "DeadLetterSinkFailing"
    SINK_TOPIC_MISSING = "DeadLetterTopicMissing"
    RETRY_QUEUE_FAILING = "RetryQueueFailing"
    REPLY_LOOP = "ReplyLoop"
    MATCHING_BUDGET = "MatchingBudgetExceeded"
    # The destination is one of our Brokers, which does not let this namespace send. The events wait.
    SENDER_NOT_ALLOWED = "SenderNotAllowed"
    # The replica itself could not make the attempt.
    REPLICA_FAILING = "ReplicaFailing"
    # An ordered event keeps failing, and the later ones of its key wait.
    KEYS_STUCK = "KeysStuck"
    NO_TOKEN = "NoToken"
    # Where its name leads, after DNS.
    NOT_ALLOWED = "DestinationNotAllowed"

    # An inlet's. What is the sender's own fault, such as a malformed event, does not count.
    PUBLISH_FAILING = "PublishFailing"
    QUEUE_NOT_READY = "QueueNotReady"
    OVERLOADED = "Overloaded"
    EVENT_LOOP = "EventsLooping"
    # An event was made a dead letter before any target had it.
    SET_ASIDE = "EventSetAside"

    # A source's.
    TICKS_LATE = "TicksLate"
    TICKS_DROPPED = "TicksDropped"
    MESSAGE_TOO_LARGE = "MessageTooLarge"

    # Of an inlet's queue, a retry queue or a source's subscription.
    CANNOT_PULL = "CannotPull"


class Fault(NamedTuple):
    # A `Reason`. A later release may add others.
    reason: str
    # Such as `HTTP 400`. It holds no address with credentials, and nothing of an event or an answer's body.
    message: str


class Observation(Value, frozen=True, array_like=True):
    uid: str
    # Of the last event, in Unix seconds.
    time: float
    # Within the window.
    succeeded: int = 0
    failed: int = 0
    last_failed: bool = False
    # The latest failure, if it is within the window or was the last event.
    failure: Fault | None = None
    # The fault that will stand the longest.
    fault: Fault | None = None

    def aged(self) -> "Observation":
        """What is still known of it once its replica is gone."""
        return Observation(self.uid, self.time, 0, 0, self.last_failed, self.failure)


class Observations(Value, frozen=True):
    window_seconds: float = 0
    items: tuple[Observation, ...] = ()


def observations_of(report: ReplicaReport) -> Observations:
    try:
        return msgspec.convert(report.extra.get(OBSERVATIONS, {}), Observations)
    except msgspec.ValidationError:
        return Observations()


def verdict(replicas: Collection[Observation], was_failing: bool = False) -> Fault | None:
    """What is wrong with one object, from each replica's observation of it."""
    newest_first = sorted(replicas, key=lambda each: -each.time)
    if standing := next((each.fault for each in newest_first if each.fault), None):
        return standing
    failed = sum(each.failed for each in replicas)
    if attempts := failed + sum(each.succeeded for each in replicas):
        failing = failed / attempts >= (_RECOVERED if was_failing else _FAILING)
    else:
        # Retries may be ten minutes apart, and silence is no success.
        failing = bool(newest_first) and newest_first[0].last_failed
    return next((each.failure for each in newest_first if each.failure), None) if failing else None
