"""The steps that both kinds of source share: resolving the sink, storing the route, and reporting deliveries."""

from reconcilers.api import (
    DESTINATION_READS,
    Address,
    Context,
    Reference,
    mask_credentials,
    resolve_destination,
)
from reconcilers.eventing.destinations import reference_to
from reconcilers.eventing.reports.delivery_health import DATA_PLANE_READS, DELIVERING, delivery_health
from reconcilers.eventing.routing import ROUTING_READS, Pending
from reconcilers.eventing.sources.routes import SourceRoutes
from reconcilers.eventing.sources.types import EventAttributes, Source
from reconcilers.eventing.targets.model import SourceEntry, Target

SINK_PROVIDED, DEPLOYED, DATA_PLANE_READY = "SinkProvided", "Deployed", "DataPlaneReady"
# Out of Ready, as on Brokers and Triggers.
HEALTH_CONDITIONS = (DATA_PLANE_READY, DELIVERING)
SOURCE_READS = (*ROUTING_READS, *DESTINATION_READS, *DATA_PLANE_READS)


async def resolve_sink(ctx: Context, source: Source) -> Address | None:
    assert source.spec.sink is not None
    ctx.set_status(sink_uri="")
    async with ctx.step(SINK_PROVIDED, keep_going=True):
        address = await resolve_destination(ctx, source.spec.sink, "Sink")
        ctx.set_status(sink_uri=mask_credentials(address.url))
        return address
    return None


def entry_for(ctx: Context, source: Source, sink: Address | None, attributes: dict[str, str]) -> SourceEntry:
    """The part of a route that both kinds have. It also puts the events' type and source in the status."""
    ctx.set_status(ce_attributes=(EventAttributes(attributes["type"], attributes["source"]),))
    extensions = source.spec.ce_overrides.extensions if source.spec.ce_overrides else {}
    return SourceEntry(
        id=source.metadata.uid,
        kind=source.KIND.name,
        name=source.metadata.name,
        namespace=source.metadata.namespace,
        sink=Target(
            source.metadata.uid,
            source.metadata.name,
            source.metadata.namespace,
            broker="",
            address=sink.url if sink else "",
            ready=sink is not None,
            ca_certs=sink.ca_certs if sink else "",
        ),
        attributes={name.lower(): value for name, value in extensions.items()} | attributes,
    )


async def stored(ctx: Context, pending: Pending) -> None:
    if pending:
        await ctx.park(pending)


def report_health(ctx: Context, routes: SourceRoutes, sink: Address | None) -> None:
    if routes.is_served(ctx):
        ctx.mark(DATA_PLANE_READY, "True")
    else:
        message = (
            "No data-plane replica runs sources. That takes the role fanout, and a release that has sources"
        )
        ctx.mark(DATA_PLANE_READY, "False", "DataPlaneNotServing", message)
    # Without the query, which may hold a key.
    address = mask_credentials(sink.url).partition("?")[0] if sink else "the sink"
    ctx.use(delivery_health).report(ctx, DELIVERING, address)


def refers_to(source: Source) -> list[Reference]:
    return reference_to(source.spec.sink, source.metadata.namespace, SINK_PROVIDED)
