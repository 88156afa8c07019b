"""The last outcome of each Trigger's deliveries and each Broker's ingress, as data-plane replicas report it.

Outcomes travel in the report that each replica's Lease carries anyway, so they cost no API write. A report has
room for a few hundred. Those that have just turned go first and the others take turns, so an object that a report
leaves out has not changed. Among replicas, the outcome with the latest time holds.
"""

import enum

import msgspec

from reconcilers.api import ReplicaReport, Value

# The key in `ReplicaReport.extra`.
OUTCOMES = "outcomes"


class Reason(enum.StrEnum):
    """Why a Trigger is not delivering, or a Broker is refusing events. Each serves as a condition's reason."""

    # The last attempt failed, and another will follow.
    SUBSCRIBER_FAILING = "SubscriberFailing"
    # Deliveries are in flight, and none has been answered for a while.
    SUBSCRIBER_HANGING = "SubscriberHanging"
    # The last event was given up, and its sink or its Broker's dead letters have it.
    DEAD_LETTERED = "DeadLettered"
    # The last event was given up, and is gone.
    DROPPED = "Dropped"
    # The sink or the Broker's dead letters do not take the event, so it stays in the retry queue.
    SINK_FAILING = "DeadLetterSinkFailing"
    SINK_TOPIC_MISSING = "DeadLetterTopicMissing"
    RETRY_QUEUE_FAILING = "RetryQueueFailing"
    REPLY_LOOP = "ReplyLoop"
    MATCHING_BUDGET = "MatchingBudgetExceeded"

    # A Broker's. What is the sender's own fault, such as a malformed event, is no outcome.
    PUBLISH_FAILING = "PublishFailing"
    QUEUE_NOT_READY = "QueueNotReady"
    OVERLOADED = "Overloaded"
    # An event could not be handled at all, and was moved to the Broker's dead letters.
    SET_ASIDE = "EventSetAside"

    # A source's. A sink that hangs has the reason of a subscriber that does.
    SINK_REFUSING = "SinkFailing"
    TICKS_DROPPED = "TicksDropped"
    MESSAGE_TOO_LARGE = "MessageTooLarge"

    # Of a Broker's queue, a Trigger's retry queue or a source's subscription.
    CANNOT_PULL = "CannotPull"


class Outcome(Value, frozen=True, array_like=True):
    # `Trigger`, `Broker` or a kind of source.
    kind: str
    namespace: str
    name: str
    uid: str
    # Unix seconds.
    time: float
    # A `Reason`, or empty if the event was delivered or accepted. A later release may add others.
    reason: str = ""
    # Such as `HTTP 400`. It holds no address with credentials, and nothing of an event or an answer's body.
    message: str = ""


def outcomes_of(report: ReplicaReport) -> tuple[Outcome, ...]:
    try:
        return msgspec.convert(report.extra.get(OUTCOMES, ()), tuple[Outcome, ...])
    except msgspec.ValidationError:
        return ()
