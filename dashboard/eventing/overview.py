"""The overview, with the Brokers whose traffic is most worth a look."""

from collections import Counter

from dashboard.answers import overview as core
from dashboard.answers.paging import Query
from dashboard.eventing.deliveries import has_failed
from dashboard.eventing.model import eventing
from dashboard.model.access import Viewer
from dashboard.model.values import Ref, Shown

_MAX_BROKERS = 5


class BrokerActivity(Shown, frozen=True):
    """`failingTriggers` counts the Triggers whose last delivery failed, or that had a failure in the last seconds."""

    broker: Ref
    rate: float
    failing_triggers: int


class Overview(core.ObjectOverview, frozen=True):
    # The Brokers with failing deliveries, then the busiest.
    traffic: list[BrokerActivity]


async def get_overview(viewer: Viewer, query: Query) -> Overview:
    """Count the objects that you may see, and group the unhealthy ones by root cause."""
    objects = await core.get_overview(viewer, query)
    return Overview(objects.kinds, objects.causes, objects.cause_count, await activity(viewer))


async def activity(viewer: Viewer) -> list[BrokerActivity]:
    rights, model = await viewer.rights(), eventing(viewer)
    traffic = model.traffic()
    failing = Counter(
        (each.namespace, each.inlet)
        for each in traffic.targets
        if each.inlet and (each.failure_rate or has_failed(viewer, Ref(each.kind, each.namespace, each.name)))
    )
    rates = {(each.namespace, each.name): each.rate for each in traffic.inlets if each.accepted}
    visible = [
        key
        for key in {*failing, *rates}
        if rights.covers("Trigger", key[0]) and "/".join(key) in model.brokers
    ]
    chosen = sorted(visible, key=lambda key: (-failing[key], -rates.get(key, 0), key))[:_MAX_BROKERS]
    return [BrokerActivity(Ref("Broker", *key), rates.get(key, 0), failing[key]) for key in sorted(chosen)]
