"""Pure: what is wrong with a Channel, and with each of its subscribers. One bad subscriber never stops the others."""

import re
from collections import Counter
from collections.abc import Iterator

import msgspec

from reconcilers.api import Admission, FieldError, Review
from reconcilers.eventing.admission import Faults, ref_default, validate_delivery, validate_destination
from reconcilers.eventing.annotations import ON_CHANNELS, validate_annotations
from reconcilers.eventing.types import Channel, Subscriber

MAX_SUBSCRIBERS = 200

# It becomes the end of a queue's ID.
_UID = re.compile(r"[a-z0-9]([a-z0-9-]{0,34}[a-z0-9])?")
_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")
_FIELDS = {"": "Uri", ".uri": "Uri", ".CACerts": "CACerts", ".audience": "Audience"}


def routable(channel: Channel) -> dict[str, Subscriber]:
    """The subscribers that can have a queue, by uid. Of two with one uid, the first."""
    found: dict[str, Subscriber] = {}
    for each in channel.spec.subscribers:
        if _UID.fullmatch(each.uid):
            found.setdefault(each.uid, each)
    return found


def names_of(channel: Channel) -> dict[str, str]:
    """What each is called, by uid: its Subscription's name, or its uid if it has no name of its own."""
    subscribers = routable(channel).values()
    uses = Counter(text for each in subscribers for text in {each.uid, each.name})
    return {
        each.uid: each.name if _NAME.fullmatch(each.name) and uses[each.name] == 1 else each.uid
        for each in subscribers
    }


def subscriber_faults(review: Review[Channel], index: int) -> Faults:
    subscribers, path = review.object.spec.subscribers, f"spec.subscribers[{index}]"
    subscriber = subscribers[index]
    if not _UID.fullmatch(subscriber.uid):
        yield FieldError(f"{path}.uid", "must be up to 36 lower-case letters, digits and hyphens")
    elif any(each.uid == subscriber.uid for each in subscribers[:index]):
        yield FieldError(f"{path}.uid", "is that of an earlier subscriber; give each its own")
    if subscriber.name and not _NAME.fullmatch(subscriber.name):
        yield FieldError(f"{path}.name", "must be the name of an object, such as billing")
    if not (subscriber.subscriber or subscriber.reply):
        yield FieldError(path, "needs a subscriberUri, a replyUri or both")
    for field, destination in (("subscriber", subscriber.subscriber), ("reply", subscriber.reply)):
        for fault in validate_destination(review, destination, "") if destination else ():
            message = fault.message.removesuffix(", unless there is a ref")
            yield FieldError(f"{path}.{field}{_FIELDS[fault.path]}", message)
    for fault in validate_delivery(review, subscriber.delivery):
        yield FieldError(path + fault.path.removeprefix("spec"), fault.message)


def _validate(review: Review[Channel]) -> Faults:
    channel, largest = review.object, Channel.KIND.largest_spec
    if len(channel.spec.subscribers) > MAX_SUBSCRIBERS:
        yield FieldError("spec.subscribers", f"has over {MAX_SUBSCRIBERS} entries; use a Broker and Triggers")
        return
    if len(msgspec.json.encode(channel.spec)) > largest:
        yield FieldError(
            "spec", f"is over {largest // 1024} KiB; use fewer subscribers or shorter CA bundles"
        )
        return
    yield from validate_delivery(review, channel.spec.delivery)
    yield from validate_annotations(channel)
    # A stored entry is reported in the status. To refuse it would keep every other Subscription from its write.
    if review.user:
        stored = list(review.old.spec.subscribers) if review.old else []
        for index, each in enumerate(channel.spec.subscribers):
            if each in stored:
                stored.remove(each)
            else:
                yield from subscriber_faults(review, index)


def _warnings(review: Review[Channel]) -> Iterator[str]:
    spec = review.object.spec
    unused = {"project": spec.project, "serviceAccountName": spec.service_account_name, "secret": spec.secret}
    for name in filter(unused.get, unused):
        yield f"spec.{name} has no effect: a Channel's queues are in Pilothouse's project, under its identity"


ADMISSION = Admission(
    kind=Channel,
    default=lambda review: ref_default(
        review.object.spec.delivery.dead_letter_sink if review.object.spec.delivery else None,
        ("spec", "delivery", "deadLetterSink"),
        review.object.metadata.namespace,
    ),
    validate=_validate,
    warn=_warnings,
    annotations=ON_CHANNELS,
)
