"""What Brokers and Triggers both do with a destination: report their dead-letter sink, and name what they refer to."""

from reconcilers.api import Address, Context, Destination, Reference, mask_credentials, resolve_destination
from reconcilers.eventing.queues.provisioner import provisioner
from reconcilers.eventing.reports.observations import Fault, Reason


async def resolve_dead_letter(ctx: Context, sink: Destination | None) -> Address | None:
    """Sets DeadLetterSinkResolved and `status.deadLetterSinkUri`. None without a sink, or if it does not resolve."""
    ctx.set_status(dead_letter_sink_uri="")
    success = "" if sink else "DeadLetterSinkNotConfigured"
    async with ctx.step("DeadLetterSinkResolved", success=success, keep_going=True):
        if sink is not None:
            address = await resolve_destination(ctx, sink, "DeadLetterSink")
            ctx.set_status(dead_letter_sink_uri=mask_credentials(address.url))
            return address
    return None


async def missing_topic(ctx: Context, sink: Address | None) -> Fault | None:
    """For a `pubsub://` sink. Deliveries go on without its topic, so this stays out of Ready."""
    topic = sink.url.removeprefix("pubsub://") if sink and sink.url.startswith("pubsub://") else ""
    if await ctx.use(provisioner).sinks.is_missing(ctx, topic):
        message = f"The dead-letter topic {topic} does not exist, so events that are given up stay in the retry queue"
        return Fault(Reason.SINK_TOPIC_MISSING, message)
    return None


def reference_to(destination: Destination | None, namespace: str, condition: str) -> list[Reference]:
    ref = destination.ref if destination else None
    return (
        [Reference(ref.api_version, ref.kind, ref.namespace or namespace, ref.name, condition)] if ref else []
    )
