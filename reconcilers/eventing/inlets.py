"""The steps that Brokers and Channels share: their two queues, their health, and who may send to them."""

from typing import Any

from reconcilers.api import Context, Lease, Reference, Stalled, read_replica
from reconcilers.eventing.deadletters.census import DEAD_LETTERS_CLEARED, dead_letter_census
from reconcilers.eventing.deadletters.service import dead_letter_service
from reconcilers.eventing.destinations import (
    RESOLVING_READS,
    RESOLVING_WRITES,
    missing_topic,
    provide_dead_letters,
    reference_to,
    resolve_dead_letter,
)
from reconcilers.eventing.history.service import event_service
from reconcilers.eventing.policies.controller import (
    POLICIES_READY,
    POLICY_READS,
    policy_references,
    report_policies,
)
from reconcilers.eventing.queues import specs
from reconcilers.eventing.queues.admin import PERMISSIONS
from reconcilers.eventing.queues.provisioner import provisioner
from reconcilers.eventing.queues.retention import RETENTION_READS, provide, release
from reconcilers.eventing.queues.specs import QueueSpec, Retention
from reconcilers.eventing.reports.backlogs import backlogs
from reconcilers.eventing.reports.delivery_health import (
    ACCEPTING,
    DATA_PLANE_LEASES,
    DATA_PLANE_READS,
    delivery_health,
)
from reconcilers.eventing.routing import ROUTING_READS, ROUTING_WRITES, routing
from reconcilers.eventing.settings import POLICY, SETTINGS, broker_address
from reconcilers.eventing.targets.model import Queue
from reconcilers.eventing.types import (
    DEAD_LETTERS_READY,
    Endpoint,
    Inlet,
    address_fields,
    audience_of,
    key_of,
)

_DATA_PLANE_ROLES = ("ingress", "fanout", "retry")
_HEALTH = (POLICIES_READY, ACCEPTING, DEAD_LETTERS_READY, DEAD_LETTERS_CLEARED)
CONDITIONS = (
    "TopicReady",
    "SubscriptionReady",
    "DeadLetterSinkResolved",
    "TargetsConfigReady",
    "Addressable",
)
# These stay out of Ready, or else a restart of the data plane would rewrite all that follows the inlet.
ADVISORY_CONDITIONS = ("BrokerCellReady", *_HEALTH)


async def provide_queues(
    ctx: Context, inlet: Inlet, spec: QueueSpec, retention: Retention
) -> tuple[Queue, Queue]:
    """Its own queue, and that of its dead letters."""
    routed = ctx.use(routing).header(inlet)
    queue = await provide(ctx, spec, retention, routed.decouple_queue if routed else Queue())
    dead_letters = await provide_dead_letters(
        ctx, specs.dead_letter_queue(inlet), retention, routed.dead_letter_queue if routed else Queue()
    )
    ctx.use(dead_letter_census).report(ctx, dead_letters, "")
    return queue, dead_letters


async def resolve_default_sink(ctx: Context, inlet: Inlet) -> Endpoint | None:
    """The dead-letter sink of the targets that have no delivery spec of their own."""
    sink = await resolve_dead_letter(
        ctx, inlet.spec.delivery.dead_letter_sink if inlet.spec.delivery else None
    )
    if trouble := await missing_topic(ctx, sink):
        ctx.mark(DEAD_LETTERS_READY, "False", *trouble)
    return sink


async def announce(ctx: Context, inlet: Inlet) -> None:
    """Says where it takes events, from whom, and whether that works."""
    ctx.use(delivery_health).report(ctx, ACCEPTING)
    async with ctx.step("Addressable"):
        key = key_of(inlet)
        ctx.set_status(**address_fields(broker_address(ctx.settings, key), audience_of(key)))
    await report_policies(ctx, inlet)
    async with ctx.step("BrokerCellReady", keep_going=True):
        await _check_data_plane(ctx)


async def release_queues(ctx: Context, inlet: Inlet, spec: QueueSpec, retention: Retention) -> None:
    for each in (specs.dead_letter_queue(inlet), spec):
        await release(ctx, each, retention)
    for health in (ctx.use(delivery_health), ctx.use(dead_letter_census)):
        health.forget(inlet.metadata.uid)


def refers_to(inlet: Inlet) -> list[Reference]:
    sink = inlet.spec.delivery.dead_letter_sink if inlet.spec.delivery else None
    return reference_to(sink, inlet.metadata.namespace, "DeadLetterSinkResolved") + policy_references(inlet)


def inlet_fields(**own: tuple[Any, ...]) -> dict[str, Any]:
    """The fields of a Descriptor that these steps need. A kind's `own` tuples are added to them."""
    fields: dict[str, Any] = {
        "open_to_tenants": True,
        "finalize_vanished": True,
        "conditions": CONDITIONS,
        "advisory_conditions": ADVISORY_CONDITIONS,
        "health_conditions": _HEALTH,
        "cloud_provider": True,
        "needs_project": True,
        "cloud_permissions": PERMISSIONS,
        "reads": (*ROUTING_READS, *RETENTION_READS, *RESOLVING_READS, *POLICY_READS, *DATA_PLANE_READS),
        "reads_any": True,
        "writes": (*ROUTING_WRITES, *RESOLVING_WRITES),
        "shared": (
            provisioner,
            routing,
            delivery_health,
            backlogs,
            dead_letter_census,
            dead_letter_service,
            event_service,
        ),
        "sections": (POLICY,),
        "settings": SETTINGS,
        "workers": 8,
        "refers_to": refers_to,
    }
    return fields | {name: (*fields[name], *values) for name, values in own.items()}


def _serving(lease: Lease) -> tuple[str, ...]:
    replica = read_replica(lease)
    return replica.report.serving if replica and not replica.stale else ()


async def _check_data_plane(ctx: Context) -> None:
    leases = await ctx.list(Lease, ctx.settings.namespace, labels=DATA_PLANE_LEASES, view=_serving)
    alive = [replica for replica in map(read_replica, leases) if replica and not replica.stale]
    if alive:
        # A replica that is killed sends no word: its Lease just runs out.
        ctx.requeue_after(min(replica.seconds_left for replica in alive) + 0.5)
    served = {role for replica in alive for role in replica.report.serving}
    if missing := [role for role in _DATA_PLANE_ROLES if role not in served]:
        raise Stalled("DataPlaneNotServing", f"No data-plane replica serves: {', '.join(missing)}")
