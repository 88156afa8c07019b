"""Each message of a source's subscription becomes an event. Every replica pulls, and Pub/Sub shares the work."""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

import msgspec

from dataplane.cloudevents import binding
from dataplane.cloudevents.event import PARTITION_KEY, Event, InvalidEvent
from dataplane.limits.budget import TooLarge
from dataplane.pubsub.queues import Flow, Received
from dataplane.sources.adapter import Adapter, SourceContext
from reconcilers.eventing.reports.observations import Reason
from reconcilers.eventing.sources.types import MESSAGE_TYPE, PullConfig, google_attributes

# Gets the subscription's full name too. Gives None for a repeat, and raises InvalidEvent for a dead letter.
Convert = Callable[[SourceContext, str, Received], Event | None]


def published_at(received: Received) -> str:
    return datetime.fromtimestamp(received.published, UTC).isoformat().replace("+00:00", "Z")


def _event_of(context: SourceContext, subscription: str, received: Received) -> Event:
    message = {
        "messageId": received.id,
        "data": received.data,
        "attributes": received.attributes,
        "publishTime": published_at(received),
        "orderingKey": received.ordering_key,
    }
    data = {
        "subscription": subscription.rpartition("/")[2],
        "message": {name: value for name, value in message.items() if value},
    }
    return context.event(received.id, published_at(received), msgspec.json.encode(data))


async def pull(convert: Convert, context: SourceContext, config: PullConfig) -> None:
    parts, source, numbers = context.parts, context.source, context.parts.tuning.sources
    errors: dict[str, str] = {}

    def note_error(subscription: str, error: str) -> None:
        """A subscription that cannot be pulled gives no event whose delivery could fail."""
        errors[subscription] = error
        source.sink.stats.health.follow(Reason.CANNOT_PULL, max(errors.values()))

    async def take(subscription: str, received: Received) -> None:
        parts.tasks.create_task(_forward(context, convert, subscription, received))

    receivers = []
    for name in filter(None, (config.subscription, *config.draining)):
        flow = Flow(
            context.memory.share(source.namespace, source),
            numbers.window_messages,
            numbers.window_bytes,
            numbers.max_held,
            make_room=lambda: parts.dispatcher.make_room(source),
            on_error=partial(note_error, name),
        )
        receivers.append(parts.queues.receiver(name, partial(take, name), flow))
    async with asyncio.TaskGroup() as tasks:
        for receiver in receivers:
            tasks.create_task(receiver.run())
        await context.stopping.wait()
        for receiver in receivers:
            receiver.stop()


async def _forward(context: SourceContext, convert: Convert, subscription: str, received: Received) -> None:
    if context.stopping.is_set():
        return received.redeliver()
    numbers = context.parts.tuning.sources
    try:
        taken = await _send(context, convert, subscription, received)
    except TooLarge:
        size = len(_event_of(context, subscription, received).data)
        message = f"message {received.id} is {size:,} bytes as an event"
        context.source.sink.stats.health.fault(Reason.MESSAGE_TOO_LARGE, message, numbers.too_large_seconds)
        return received.redeliver(numbers.too_large_seconds)
    return (
        received.ack()
        if taken
        else received.redeliver(0 if context.stopping.is_set() else numbers.offer_again_seconds)
    )


async def _send(context: SourceContext, convert: Convert, subscription: str, received: Received) -> bool:
    try:
        event = convert(context, subscription, received)
        return event is None or await context.send(_as_received(event, received), received.charge)
    except (InvalidEvent, TooLarge) as error:
        if convert is _event_of:
            raise
        # Any message can be a CloudPubSubSource's event, and in that form none of it is lost.
        letter = _event_of(context, subscription, received).extended(
            **google_attributes("pubsub", MESSAGE_TYPE, context.source.entry.attributes["source"])
        )
        why = f"message {received.id} cannot be converted: {error}"
        return await context.give_up(_as_received(letter, received), why)


def _as_received(event: Event, received: Received) -> Event:
    if event.data is not received.data:
        received.charge(len(event.data))
    key = received.ordering_key
    if key and key.isprintable() and PARTITION_KEY not in event.attributes:
        event = event.extended(partitionkey=key)
    # It may be one of our own dead letters, which a `pubsub://` sink put there.
    return binding.chained(event, received.attributes.get(binding.CHAIN_HEADER, "")) or event


PUBSUB = Adapter("CloudPubSubSource", PullConfig, partial(pull, _event_of))
