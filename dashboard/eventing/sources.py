"""Events on their way from a source to its sink, summed over the data plane."""

from dashboard.eventing.backlogs import Backlog, backlogs_in
from dashboard.eventing.model import eventing
from dashboard.model.access import Viewer
from dashboard.model.values import Health, Ref, Shown
from reconcilers.eventing.reports.traffic import TargetTraffic
from reconcilers.eventing.sources.types import CloudPubSubSource, PingSource
from reconcilers.eventing.targets.model import BrokerEntry, SourceEntry


class SourceFlow(Shown, frozen=True):
    """Rates are per second. `dropped` counts the ticks that grew too old to send."""

    resource: Ref
    health: Health
    rate: float
    failure_rate: float
    delivered: int
    failed: int
    dropped: int
    # Null for a PingSource, which has no queue.
    backlog: Backlog | None


async def sources_into(viewer: Viewer, broker: BrokerEntry) -> list[SourceEntry]:
    """The sources in the Broker's namespace whose sink it is, of the kinds that the viewer may list."""
    model, address = eventing(viewer), broker.address
    feeding = model.derived(
        broker,
        "sources",
        lambda: [
            each
            for _, each in sorted(model.targets.config.sources.items())
            if each.namespace == broker.namespace and each.sink.address.rstrip("/") == address
        ],
    )
    kinds = [
        each.KIND
        for each in (PingSource, CloudPubSubSource)
        if any(x.kind == each.KIND.name for x in feeding)
    ]
    visible = [kind.name for kind in kinds if await viewer.may("list", kind, broker.namespace)]
    return [each for each in feeding if each.kind in visible]


async def source_flows(viewer: Viewer, namespace: str, sources: list[SourceEntry]) -> list[SourceFlow]:
    """The caller has checked that the viewer may see them."""
    traffic, backlogs = await eventing(viewer).traffic_in(namespace), await backlogs_in(viewer, namespace)
    reported = {Ref(each.kind, each.namespace, each.name): each for each in traffic.targets}
    flows = []
    for source in sources:
        ref = Ref(source.kind, namespace, source.name)
        seen = reported.get(ref) or TargetTraffic(kind=source.kind, namespace=namespace, name=source.name)
        entry = viewer.model.objects.entries.get(ref)
        flows.append(
            SourceFlow(
                resource=ref,
                health=Health.FAILING if seen.failure_rate else entry.health if entry else Health.PROGRESSING,
                rate=seen.rate,
                failure_rate=seen.failure_rate,
                delivered=seen.delivered,
                failed=seen.failed,
                dropped=seen.dropped,
                backlog=backlogs.of(source.name, "source") if source.kind != PingSource.KIND.name else None,
            )
        )
    return flows
