"""What to do about each reason that a Broker or a Trigger can show."""

import re

from reconcilers.api import Fault, NextStep, Object
from reconcilers.cloud.errors import google_step
from reconcilers.eventing.annotations import DEAD_LETTERS, DELIVERY, GIVE_UP
from reconcilers.eventing.deadletters.census import EXPIRING, WAITING
from reconcilers.eventing.queues.quota import QUEUE_SHARE_USED
from reconcilers.eventing.reports.delivery_health import DELIVERY_PAUSED
from reconcilers.eventing.reports.observations import Reason
from reconcilers.eventing.types import BROKER_CLASS, BROKER_CLASS_ANNOTATION

_EDIT = "kubectl edit {kind} {name} -n {namespace}"
NEW_BROKER = f"""-n {{namespace}} -f - <<'EOF'
apiVersion: eventing.knative.dev/v1
kind: Broker
metadata:
  name: "{{subject}}"
  annotations:
    {BROKER_CLASS_ANNOTATION}: {BROKER_CLASS}
EOF"""


def missing_destination(field: str) -> NextStep:
    """For a reference whose target does not exist. What creates that depends on its kind."""

    def step(fault: Fault[Object]) -> str:
        # Only here is it known that the target belongs in the object's own namespace.
        is_near = fault.subject_namespace == fault.object.metadata.namespace
        if is_near and fault.subject_kind == "Broker" and fault.subject_name != fault.object.metadata.name:
            return f"Create the Broker, unless {field} is misspelt: kubectl create {NEW_BROKER}"
        if is_near and fault.subject_kind == "Service":
            return (
                f"Create the Service, unless {field} is misspelt. This one is for port 8080 of the pods with the label "
                "app={subject}: kubectl create service clusterip {subject} --tcp=80:8080 -n {namespace}"
            )
        return f"Create what the message names, or correct {field}: {_EDIT}"

    return step


def pubsub_step(role: str) -> NextStep:
    """For a call that the manager, or with `broker` the data plane, made to Pub/Sub."""
    otherwise = "Mend what Google's message names. It is tried again by itself."
    return lambda fault: google_step(fault.message, "Pub/Sub", role) or otherwise


def _give_up_step(fault: Fault[Object]) -> str:
    mend = "Mend the subscriber, and the keys go on."
    if found := re.search(r"\[([0-9a-f]{8})\]", fault.message):
        command = f"kubectl annotate trigger {{name}} -n {{namespace}} --overwrite {GIVE_UP}={found[1]}"
        return f"{mend} Or make the first event named a dead letter, so that its key goes on: {command}"
    return mend


_PUBSUB, _PUBLISHING = pubsub_step("manager"), pubsub_step("broker")

NEXT_STEPS: dict[str, NextStep] = {
    **{
        f"{kind}{action}Failed": _PUBSUB
        for kind in ("Topic", "Subscription")
        for action in ("Creation", "Verification", "ConfigUpdate", "Deletion")
    },
    "InvalidSpec": f"Correct the fields that the message names: {_EDIT}",
    "BrokerDoesNotExist": f"Create the Broker, unless spec.broker is misspelt: kubectl create {NEW_BROKER}",
    "OtherBrokerClass": (
        "Start the controller of that class. Or have Pilothouse serve it, by adding the class to "
        "spec.eventing.brokerClasses: kubectl edit controlplane cluster"
    ),
    "BrokerNotConfigured": "The Broker has no status yet. See why: pilothouse why broker/{subject} -n {namespace}",
    "SubscriberNotFound": missing_destination("spec.subscriber.ref"),
    "SubscriberNotAddressable": f"Give the subscriber an address, or write it in spec.subscriber.uri: {_EDIT}",
    "DeadLetterSinkNotFound": missing_destination("spec.delivery.deadLetterSink.ref"),
    "DeadLetterSinkNotAddressable": f"Give the sink an address, or write it in deadLetterSink.uri: {_EDIT}",
    "DependencyDoesNotExist": (
        "Create the object that the message names, or stop waiting for it: "
        "kubectl annotate trigger {name} -n {namespace} knative.dev/dependency-"
    ),
    "GenerationNotEqual": "Check the dependency's own controller: it has not handled the latest spec.",
    "ReferenceError": f"Let Pilothouse read that kind, or correct the annotation knative.dev/dependency: {_EDIT}",
    "KindNotServed": f"Install the CRD, or correct the reference's apiVersion and kind: {_EDIT}",
    "KindForbidden": (
        "Add a ClusterRole with get, list and watch on that kind and the label duck.knative.dev/addressable=true."
    ),
    "RouteTooLarge": "Shorten the URL or the CACerts in the status.address of the subscriber or the sink.",
    "TargetsConfigFull": "Delete unused Triggers, or raise PILOTHOUSE_TARGETS_LIMIT on the manager.",
    "TargetsConfigNotStored": "Let the manager create and update ConfigMaps in its own namespace, which must exist.",
    "DataPlaneNotServing": "Start the data plane (runbroker), and look at its pods' logs.",
    DELIVERY_PAUSED: f"Resume its deliveries: kubectl annotate {{kind}} {{name}} -n {{namespace}} {DELIVERY}-",
    Reason.SUBSCRIBER_FAILING: (
        "Mend the subscriber, and the next retry gets through. To save the remaining attempts meanwhile: "
        f"kubectl annotate {{kind}} {{name}} -n {{namespace}} {DELIVERY}=paused"
    ),
    Reason.SUBSCRIBER_HANGING: f"Find out why the subscriber does not answer, or set spec.delivery.timeout: {_EDIT}",
    Reason.DEAD_LETTERED: (
        "Mend the subscriber. Unless the Trigger has a deadLetterSink, deliver its dead letters again: "
        "pilothouse events replay {kind}/{name} -n {namespace}"
    ),
    **dict.fromkeys(
        (WAITING, EXPIRING),
        "Mend what made them fail, and replay them. Write list instead of replay to look first, or purge to destroy "
        "them: pilothouse events replay {kind}/{name} -n {namespace}",
    ),
    QUEUE_SHARE_USED: (
        "Delete Triggers, Brokers or sources that the namespace does not need, with the deletion policy delete. "
        "To see the kept queues that count too: pilothouse events kept -n {namespace}"
    ),
    Reason.DROPPED: f"Mend the subscriber. To keep such events from now on, set {DEAD_LETTERS} to keep on the Broker.",
    Reason.SINK_FAILING: "Mend the dead-letter sink. Until then, the events stay in the retry queue.",
    Reason.SINK_TOPIC_MISSING: f"Create the topic in Pilothouse's project, or correct deadLetterSink.uri: {_EDIT}",
    Reason.RETRY_QUEUE_FAILING: _PUBLISHING,
    Reason.REPLY_LOOP: f"Give the Trigger a filter that its subscriber's own replies do not pass: {_EDIT}",
    Reason.EVENT_LOOP: "Find the subscriber that sends this Broker's events back, and filter those out of its Trigger.",
    Reason.SENDER_NOT_ALLOWED: "Ask the Broker's team for the EventPolicy that the message describes. The events wait.",
    "TooManyEventPolicies": "Delete the policies that you can do without: kubectl get eventpolicies -n {namespace}",
    "EventPoliciesNotReady": "Mend the policies that the message names: kubectl get eventpolicies -n {namespace}",
    Reason.NOT_ALLOWED: (
        "Send to a Service of this namespace or to a public address, or ask an admin to add the host to "
        "spec.eventing.allowedDestinations. The events wait."
    ),
    Reason.NO_TOKEN: "Unless the message blames the audience, check the data plane's rights: pilothouse doctor",
    Reason.KEYS_STUCK: _give_up_step,
    Reason.REPLICA_FAILING: "Add data-plane replicas, or give them more memory or descriptors. No attempt was spent.",
    Reason.MATCHING_BUDGET: f"Use fewer or simpler filters, and the waiting events are matched again: {_EDIT}",
    Reason.SET_ASIDE: "Look at the event: pilothouse events list broker/{name} -n {namespace}",
    Reason.PUBLISH_FAILING: _PUBLISHING,
    Reason.CANNOT_PULL: _PUBLISHING,
    Reason.QUEUE_NOT_READY: "Send the refused events again once the Broker is Ready.",
    Reason.OVERLOADED: "Slow the senders down, add data-plane replicas, or raise PILOTHOUSE_BROKER_BUFFER_MIB.",
}
