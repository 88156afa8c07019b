"""What to do about each reason that a source can show. The reasons that Triggers have too keep their advice."""

from reconcilers.api import Fault, NextStep, Object
from reconcilers.cloud.errors import google_step
from reconcilers.eventing import next_steps
from reconcilers.eventing.reports.observations import Reason

_EDIT = "kubectl edit {kind} {name} -n {namespace}"
_PUBSUB = next_steps.pubsub_step("manager")
# By the start of a permission.
_ROLES = {
    "storage.": "roles/storage.admin on the bucket",
    "resourcemanager.": "roles/browser in the bucket's project",
    "logging.": "roles/logging.configWriter in the source's project",
    "pubsub.": "roles/pubsub.admin in the source's project",
}


def _permission_step(fault: Fault[Object]) -> str:
    role = next(
        (role for start, role in _ROLES.items() if f"the permission {start}" in fault.message), "a role"
    )
    return (
        f"Unless Google's message names another cause, give the manager's Google account {role}, or only that "
        "permission. It is tried again by itself."
    )


NEXT_STEPS: dict[str, NextStep] = {
    **next_steps.NEXT_STEPS,
    "SinkNotFound": next_steps.missing_destination("spec.sink.ref"),
    "SinkNotAddressable": f"Give the sink an address, or write it in spec.sink.uri: {_EDIT}",
    "TopicNotFound": "Create the topic that the message names, or recreate the source with the right spec.topic.",
    "TopicDenied": "Give the manager's Google account roles/pubsub.editor in the topic's project.",
    "BucketNotFound": "Create the bucket, or recreate the source with the right spec.bucket.",
    "PermissionDenied": _permission_step,
    "CallRefused": "Mend what Google's message names. It is tried again by itself.",
    "CallFailed": lambda fault: google_step(fault.message, "The service") or "It is tried again by itself.",
    "SubscriptionReconcileFailed": _PUBSUB,
    "SubscriptionDeletionFailed": _PUBSUB,
    "IdentityIgnored": "Give Pilothouse's own Google accounts access to what it watches. Nothing else is needed.",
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
