"""What to do about each reason that a Broker or a Trigger can show."""

_PUBSUB = (
    "Read Google's message. For PERMISSION_DENIED, give the manager's Google account roles/pubsub.editor in the "
    "project; for RESOURCE_EXHAUSTED, delete unused topics or lower PILOTHOUSE_PUBSUB_ADMIN_RATE; for UNAVAILABLE, "
    "check the manager's network path to Pub/Sub. It is retried by itself."
)

NEXT_STEPS = {
    **{
        f"{kind}{action}Failed": _PUBSUB
        for kind in ("Topic", "Subscription")
        for action in ("Creation", "Verification", "ConfigUpdate", "Deletion")
    },
    "InvalidSpec": "Correct the fields that the message names, and apply the object again.",
    "BrokerDoesNotExist": "Create the Broker in this namespace, or recreate the Trigger with the right spec.broker.",
    "BrokerNotConfigured": "Check that broker-controller is running: the Broker has no status yet.",
    "SubscriberNotFound": "Create the subscriber, or correct spec.subscriber.ref.",
    "SubscriberNotAddressable": "Find out why the subscriber has no status.address.url, or give spec.subscriber.uri.",
    "DeadLetterSinkNotFound": "Create the sink, or correct spec.delivery.deadLetterSink.ref.",
    "DeadLetterSinkNotAddressable": "Find out why the sink has no status.address.url, or give its uri.",
    "DependencyDoesNotExist": "Create the object that the annotation knative.dev/dependency names, or remove it.",
    "GenerationNotEqual": "Check the dependency's own controller: it has not handled the latest spec.",
    "ReferenceError": "Correct the annotation knative.dev/dependency, or let Pilothouse read that kind.",
    "KindNotServed": "Correct the reference's apiVersion and kind, or install the CRD.",
    "KindForbidden": (
        "Add a ClusterRole with get, list and watch on that kind and the label duck.knative.dev/addressable=true."
    ),
    "RouteTooLarge": "Shorten the URL or the CACerts in the status.address of the subscriber or the sink.",
    "TargetsConfigFull": "Delete unused Triggers, or raise PILOTHOUSE_TARGETS_LIMIT on the manager.",
    "TargetsConfigNotStored": "Let the manager create and update ConfigMaps in its own namespace, which must exist.",
    "DataPlaneNotServing": "Start the data plane (runbroker), and look at its pods' logs.",
}
