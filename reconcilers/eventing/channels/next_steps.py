"""What to do about each reason that a Channel can show, where that differs from a Broker or a Trigger."""

from reconcilers.api import NextStep
from reconcilers.eventing import next_steps
from reconcilers.eventing.annotations import DEAD_LETTERS
from reconcilers.eventing.reports.observations import Reason
from reconcilers.eventing.types import Channel

# With Knative installed, `channel` alone is its generic Channel to kubectl.
_KIND = Channel.KIND.resource


def _for_kubectl(step: NextStep) -> NextStep:
    if not isinstance(step, str):
        return step
    return step.replace("edit {kind}", f"edit {_KIND}").replace("annotate {kind}", f"annotate {_KIND}")


NEXT_STEPS: dict[str, NextStep] = {
    **{reason: _for_kubectl(step) for reason, step in next_steps.NEXT_STEPS.items()},
    "InvalidSpec": (
        "Correct the fields that the message names. Those of a subscriber come from its Subscription, if it has one: "
        f"kubectl edit {_KIND} {{name}} -n {{namespace}}"
    ),
    "SubscriberNotRouted": "Do what the condition SubscribersReady says. Queued events wait meanwhile.",
    Reason.SUBSCRIBER_HANGING: "Find out why the subscriber does not answer, or give it a delivery.timeout.",
    Reason.DEAD_LETTERED: (
        "Mend the subscriber. Unless it has a deadLetterSink, deliver the dead letters again: "
        "pilothouse events replay channel/{name} -n {namespace}"
    ),
    Reason.DROPPED: f"Mend the subscriber. To keep such events from now on, set {DEAD_LETTERS} to keep on the Channel.",
    Reason.REPLY_LOOP: "Follow the replies from this Channel on, and change the one that leads back to it.",
    Reason.EVENT_LOOP: "Find the subscriber that sends this Channel's events back to it.",
    Reason.SET_ASIDE: "Look at the event: pilothouse events list channel/{name} -n {namespace}",
    Reason.QUEUE_NOT_READY: "Send the refused events again once the Channel is Ready.",
    Reason.SENDER_NOT_ALLOWED: "Add the EventPolicy that the message describes, or ask its owner to. The events wait.",
}
