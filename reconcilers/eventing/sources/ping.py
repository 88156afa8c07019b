"""pingsource-controller: a PingSource's sink, and its schedule in the targets-config."""

import time

from msgspec.structs import replace

from reconcilers.api import Context, Descriptor, Stalled
from reconcilers.eventing.reports.delivery_health import delivery_health
from reconcilers.eventing.routing import ROUTING_WRITES, routing
from reconcilers.eventing.settings import CROSS_NAMESPACE
from reconcilers.eventing.sources import sinks
from reconcilers.eventing.sources.admission import PING_ADMISSION, payload_of
from reconcilers.eventing.sources.next_steps import NEXT_STEPS
from reconcilers.eventing.sources.routes import routes_of
from reconcilers.eventing.sources.stand_down import KNATIVE_EVENTING, reads_of, stand_down_for
from reconcilers.eventing.sources.types import DEFAULT_SCHEDULE, GATE, PING_TYPE, PingConfig, PingSource
from reconcilers.eventing.targets import protobuf
from reconcilers.eventing.targets.reader import SIZE_LIMIT

ping_routes = routes_of(PingSource)


async def reconcile(ctx: Context, source: PingSource) -> None:
    routes, spec, (namespace, name) = ctx.use(ping_routes), source.spec, source.key
    sink = await sinks.resolve_sink(ctx, source)
    attributes = {"type": PING_TYPE, "source": f"/apis/v1/namespaces/{namespace}/pingsources/{name}"}
    if spec.content_type:
        attributes["datacontenttype"] = spec.content_type
    entry = sinks.entry_for(ctx, source, sink, attributes)
    sinks.report_health(ctx, routes, sink)
    async with ctx.step(sinks.DEPLOYED):
        before, schedule = routes.get(source), spec.schedule or DEFAULT_SCHEDULE
        if sink is None and before is None:
            raise Stalled("NoSink", "It starts to tick once it has a sink", "Unknown")
        was = protobuf.decode(PingConfig, before.config if before else b"")
        since = was.since if (was.schedule, was.timezone) == (schedule, spec.timezone) else int(time.time())
        config = PingConfig(schedule, spec.timezone, payload_of(spec), since)
        entry = replace(entry, config=protobuf.encode(config))
        await sinks.stored(ctx, routes.put(entry))


PING_SOURCE = Descriptor(
    name="pingsource-controller",
    summary="Resolves each PingSource's sink, and gives its schedule to the data plane.",
    kind=PingSource,
    reconcile=reconcile,
    gates=(GATE,),
    open_to_tenants=True,
    # The data plane, which sends the ticks, runs only with a cloud provider.
    cloud_provider=True,
    stand_down=stand_down_for(KNATIVE_EVENTING, "Knative Eventing runs the PingSources here"),
    on_stand_down=lambda env: env.use(ping_routes).remove_all(),
    conditions=(sinks.SINK_PROVIDED, sinks.DEPLOYED),
    advisory_conditions=sinks.HEALTH_CONDITIONS,
    health_conditions=sinks.HEALTH_CONDITIONS,
    condition_name="PingSourceController",
    reads=(*sinks.SOURCE_READS, reads_of(KNATIVE_EVENTING)),
    reads_any=True,
    writes=ROUTING_WRITES,
    shared=(routing, delivery_health, ping_routes),
    settings=(CROSS_NAMESPACE, SIZE_LIMIT),
    admission=PING_ADMISSION,
    refers_to=sinks.refers_to,
    next_steps=NEXT_STEPS,
)
