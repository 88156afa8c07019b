"""The one controller of all kinds of source: the sink, the queues, the route, and standing down for the original.

A kind gives it an `Adapter`, which says what its events are and what the data plane needs to make them.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, Generic, TypeVar

from msgspec.structs import replace

from reconcilers.api import (
    Address,
    Context,
    Descriptor,
    Key,
    Reference,
    Shared,
    Stalled,
    Value,
)
from reconcilers.eventing.annotations import DELIVERY_SWITCH, delivery_spec_of, keeps_dead_letters
from reconcilers.eventing.deadletters.census import DEAD_LETTERS_CLEARED, dead_letter_census
from reconcilers.eventing.deadletters.letters import letter_owner
from reconcilers.eventing.deadletters.service import dead_letter_service
from reconcilers.eventing.destinations import (
    RESOLVING_READS,
    RESOLVING_WRITES,
    provide_dead_letters,
    reference_to,
    report_delivery,
    resolve_dead_letter,
    resolve_target,
)
from reconcilers.eventing.entries import target_for
from reconcilers.eventing.queues import specs
from reconcilers.eventing.queues.admin import PERMISSIONS
from reconcilers.eventing.queues.provisioner import provisioner
from reconcilers.eventing.queues.retention import RETENTION_READS, provide, release, retention_of
from reconcilers.eventing.queues.specs import Policy, Retention
from reconcilers.eventing.reports.backlogs import backlogs
from reconcilers.eventing.reports.delivery_health import DATA_PLANE_READS, DELIVERING, delivery_health
from reconcilers.eventing.routing import ROUTING_READS, ROUTING_WRITES, controller_of, routing, stored
from reconcilers.eventing.settings import POLICY, SETTINGS
from reconcilers.eventing.sources.next_steps import NEXT_STEPS
from reconcilers.eventing.sources.routes import SourceRoutes, routes_of
from reconcilers.eventing.sources.stand_down import reads_of, stand_down_for
from reconcilers.eventing.sources.types import GATE, EventAttributes, Source
from reconcilers.eventing.targets import protobuf
from reconcilers.eventing.targets.delivery import delivery_for
from reconcilers.eventing.targets.model import Delivery, Queue, SourceEntry
from reconcilers.eventing.types import DEAD_LETTERS_READY

S = TypeVar("S", bound=Source)
C = TypeVar("C", bound=Value)

SINK_PROVIDED, DEPLOYED, DATA_PLANE_READY = "SinkProvided", "Deployed", "DataPlaneReady"
_FINALIZER = "pilothouse.dev/queues"
# Out of Ready, as on Brokers and Triggers.
_HEALTH = (DATA_PLANE_READY, DELIVERING, DEAD_LETTERS_READY, DEAD_LETTERS_CLEARED)


class Adapter(Generic[S, C]):
    """What is particular to the kind `S`. The data plane's adapter is handed a `C`."""

    kind: type[S]
    config: type[C]
    # The project that runs this kind if it is here, and its Deployments.
    original: tuple[str, Sequence[Key]]
    # The original's finalizer, if it has one. We use the same, so that either controller can remove it.
    finalizer = ""
    # Why `Deployed` is Unknown while there is no config.
    unconfigured = ("NotConfigured", "It starts once its other conditions are True")

    def attributes(self, ctx: Context, source: S) -> dict[str, str]:
        """What its events have, unless the data plane knows better: at least `type` and `source`."""
        raise NotImplementedError

    def types(self, source: S) -> tuple[str, ...]:
        """For the status, if its events have several."""
        return ()

    async def configure(self, ctx: Context, source: S, before: C | None, sink: Address | None) -> C | None:
        """Makes what the kind needs in the cloud. `before` is the config in force. None stops the source."""
        raise NotImplementedError

    async def deployed(self, ctx: Context, source: S) -> None:
        """Called once the route is stored and the data plane runs sources."""

    async def finalize(self, ctx: Context, source: S, retention: Retention) -> None:
        """Called once the route is gone."""


async def _reconcile(adapter: Adapter[S, Any], shared: Shared[SourceRoutes], ctx: Context, source: S) -> None:
    routes, metadata = ctx.use(shared), source.metadata
    before, spec = routes.get(source), delivery_spec_of(source)
    attributes = adapter.attributes(ctx, source)
    types = adapter.types(source) or (attributes["type"],)
    ctx.set_status(ce_attributes=tuple(EventAttributes(each, attributes["source"]) for each in types))
    sink = await resolve_target(ctx, source.spec.sink, "Sink", SINK_PROVIDED)
    named = spec.dead_letter_sink if spec else None
    dead_letter_sink = await resolve_dead_letter(ctx, named)
    delivery = delivery_for(spec, dead_letter_sink)
    queue, dead_letters = await _provide_queues(ctx, source, delivery, before)
    was = protobuf.decode(adapter.config, before.config) if before else None
    config = await adapter.configure(ctx, source, was, sink)
    await report_delivery(ctx, source, sink, dead_letter_sink, "the sink")
    served = _report_data_plane(ctx, routes)
    async with ctx.step(DEPLOYED):
        if config is None:
            await stored(ctx, routes.remove(source))
            raise Stalled(*adapter.unconfigured, "Unknown")
        # As for a Trigger, events wait while the dead-letter sink does not resolve.
        address, keep = (
            sink if named is None or dead_letter_sink else None,
            keeps_dead_letters(ctx.settings, source),
        )
        target = target_for(source, queue, address, delivery, keep_dead_letters=keep)
        extensions = source.spec.ce_overrides.extensions if source.spec.ce_overrides else {}
        entry = SourceEntry(
            id=metadata.uid,
            kind=source.KIND.name,
            name=metadata.name,
            namespace=metadata.namespace,
            sink=replace(target, refilled_at=ctx.use(provisioner).refilled_at(queue.topic)),
            attributes={name.lower(): value for name, value in extensions.items()} | attributes,
            dead_letter_queue=dead_letters,
            config=protobuf.encode(config),
        )
        await stored(ctx, routes.put(entry))
        if served:
            await adapter.deployed(ctx, source)


async def _finalize(adapter: Adapter[S, Any], shared: Shared[SourceRoutes], ctx: Context, source: S) -> None:
    routes, namespace = ctx.use(shared), source.metadata.namespace
    retention = await retention_of(ctx, source, fresh=True)
    await stored(ctx, routes.remove(source))
    await adapter.finalize(ctx, source, retention)
    await release(ctx, specs.retry_queue(source), retention)
    # The dead letters are all its neighbours' too, so its own policy can keep them longer but not destroy them.
    common = retention if retention.policy is Policy.RETAIN else await retention_of(ctx, fresh=True)
    spec = specs.sources_dead_letter_queue(namespace, common.namespace_uid)
    await release(ctx, spec, common, needed=routes.any_in(namespace))
    ctx.use(dead_letter_census).forget(source.metadata.uid)
    ctx.use(backlogs).of_sources.pop(source.metadata.uid, None)


async def _provide_queues(
    ctx: Context, source: Source, delivery: Delivery, before: SourceEntry | None
) -> tuple[Queue, Queue]:
    spec = specs.retry_queue(source, delivery)
    routed = (before.sink.retry_queue, before.dead_letter_queue) if before else (Queue(), Queue())
    queue = await provide(ctx, spec, await retention_of(ctx, source), routed[0])
    common = await retention_of(ctx)
    spec = specs.sources_dead_letter_queue(source.metadata.namespace, common.namespace_uid)
    dead_letters = await provide_dead_letters(ctx, spec, common, routed[1])
    ctx.use(dead_letter_census).report(ctx, dead_letters, letter_owner(source), queue.topic)
    ctx.use(backlogs).add_source(source, "retry", queue.topic)
    ctx.use(backlogs).add_source(source, "dead_letters", dead_letters.topic)
    return queue, dead_letters


def _report_data_plane(ctx: Context, routes: SourceRoutes) -> bool:
    if served := routes.is_served(ctx):
        ctx.mark(DATA_PLANE_READY, "True")
    else:
        message = (
            "No data-plane replica runs sources. That takes the role fanout, and a release that has sources"
        )
        ctx.mark(DATA_PLANE_READY, "False", "DataPlaneNotServing", message)
    return served


def _refers_to(source: Source) -> list[Reference]:
    namespace, spec = source.metadata.namespace, delivery_spec_of(source)
    return [
        *reference_to(source.spec.sink, namespace, SINK_PROVIDED),
        *reference_to(spec.dead_letter_sink if spec else None, namespace, "DeadLetterSinkResolved"),
    ]


def source_controller(adapter: Adapter[S, Any], **own: Any) -> Descriptor[S]:
    """`own` are the kind's own fields of the Descriptor. Its tuples are added to the common ones."""
    kind, routes = adapter.kind.KIND, routes_of(adapter.kind)
    project, deployments = adapter.original
    common: dict[str, tuple[Any, ...]] = {
        "conditions": (SINK_PROVIDED, specs.RETRY_QUEUE_READY, "DeadLetterSinkResolved"),
        "advisory_conditions": _HEALTH,
        "reads": (
            *ROUTING_READS,
            *RETENTION_READS,
            *RESOLVING_READS,
            *DATA_PLANE_READS,
            reads_of(deployments),
        ),
        "writes": (*ROUTING_WRITES, *RESOLVING_WRITES),
        "sections": (POLICY,),
        "settings": SETTINGS,
        "shared": (
            provisioner,
            routing,
            delivery_health,
            backlogs,
            dead_letter_census,
            dead_letter_service,
            routes,
        ),
    }
    fields: dict[str, Any] = own | {name: (*values, *own.get(name, ())) for name, values in common.items()}
    fields["conditions"] += (DEPLOYED,)
    fields["next_steps"] = NEXT_STEPS | own.get("next_steps", {})
    return Descriptor(
        name=controller_of(kind.name),
        kind=adapter.kind,
        reconcile=partial(_reconcile, adapter, routes),
        finalize=partial(_finalize, adapter, routes),
        finalizer=adapter.finalizer or _FINALIZER,
        finalize_vanished=True,
        gates=(GATE,),
        cloud_provider=True,
        needs_project=True,
        cloud_permissions=PERMISSIONS,
        stand_down=stand_down_for(deployments, f"{project} runs the {kind.name}s here"),
        on_stand_down=lambda env: env.use(routes).stand_down("" if adapter.finalizer else _FINALIZER),
        health_conditions=_HEALTH,
        condition_name=f"{kind.name}Controller",
        reads_any=True,
        switches=(DELIVERY_SWITCH,),
        refers_to=_refers_to,
        **fields,
    )
