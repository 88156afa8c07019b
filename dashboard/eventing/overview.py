"""The overview, with the Brokers and Channels whose traffic is most worth a look."""

from collections import Counter

from dashboard.answers import overview as core
from dashboard.answers.paging import Query
from dashboard.eventing.deliveries import is_failing
from dashboard.eventing.model import eventing, holder_of_targets, ref_of
from dashboard.model.access import Viewer
from dashboard.model.values import Ref, Shown
from reconcilers.eventing.types import inlet_key, inlet_name

_MAX_BROKERS = 5


class BrokerActivity(Shown, frozen=True):
    """`failingTriggers` counts the targets whose last delivery failed, or that had a failure in the last seconds."""

    broker: Ref
    rate: float
    failing_triggers: int


class Overview(core.ObjectOverview, frozen=True):
    # Those with failing deliveries, then the busiest.
    traffic: list[BrokerActivity]


async def get_overview(viewer: Viewer, query: Query) -> Overview:
    """Count the objects that you may see, and group the unhealthy ones by root cause."""
    objects = await core.get_overview(viewer, query)
    return Overview(objects.kinds, objects.causes, objects.cause_count, await activity(viewer))


async def activity(viewer: Viewer) -> list[BrokerActivity]:
    rights, model = await viewer.rights(), eventing(viewer)
    traffic = model.traffic()
    failing = Counter(
        inlet_key(each.namespace, each.inlet)
        for each in traffic.targets
        if each.inlet and is_failing(viewer, each)
    )
    rates = {
        inlet_key(each.namespace, inlet_name(each.kind, each.name)): each.rate
        for each in traffic.inlets
        if each.accepted
    }
    visible = [
        inlet
        for key in {*failing, *rates}
        if (inlet := model.brokers.get(key))
        and rights.covers(holder_of_targets(inlet.kind).name, inlet.namespace)
    ]
    chosen = sorted(visible, key=lambda each: (-failing[each.key], -rates.get(each.key, 0), each.key))[
        :_MAX_BROKERS
    ]
    return [
        BrokerActivity(ref_of(each), rates.get(each.key, 0), failing[each.key])
        for each in sorted(chosen, key=lambda each: (each.namespace, each.name, each.kind))
    ]
