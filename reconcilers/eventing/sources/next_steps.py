"""What to do about each reason that a source can show. The reasons that Triggers have too keep their advice."""

from reconcilers.api import NextStep
from reconcilers.eventing import next_steps
from reconcilers.eventing.reports.observations import Reason

_EDIT = "kubectl edit {kind} {name} -n {namespace}"
_PUBSUB = next_steps.pubsub_step("manager")

NEXT_STEPS: dict[str, NextStep] = {
    **next_steps.NEXT_STEPS,
    "SinkNotFound": next_steps.missing_destination("spec.sink.ref"),
    "SinkNotAddressable": f"Give the sink an address, or write it in spec.sink.uri: {_EDIT}",
    "TopicNotFound": "Create the topic that the message names, or recreate the source with the right spec.topic.",
    "TopicDenied": "Give the manager's Google account roles/pubsub.editor in the topic's project.",
    "SubscriptionReconcileFailed": _PUBSUB,
    "SubscriptionDeletionFailed": _PUBSUB,
    "IdentityIgnored": "Give Pilothouse's own Google accounts access to the topic. Nothing else is needed.",
    Reason.SINK_REFUSING: "Mend the sink, and the next retry gets through.",
    Reason.SUBSCRIBER_HANGING: "Find out why the sink does not answer.",
    Reason.TICKS_LATE: "If it does not catch up, look at the data plane's restarts and its CPU.",
    Reason.TICKS_DROPPED: "Run by hand what the dropped ticks would have started, if it is still needed.",
    Reason.MESSAGE_TOO_LARGE: (
        "The message blocks no other, but its retentionDuration ends it. Point spec.sink at a service that takes it, "
        "or take it out with gcloud pubsub subscriptions pull."
    ),
    Reason.CANNOT_PULL: "Give the data plane's Google account roles/pubsub.subscriber in the topic's project.",
}
