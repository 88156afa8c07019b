"""pingsource-controller: gives a PingSource's schedule to the data plane."""

import time

from reconcilers.api import Address, Context
from reconcilers.eventing.sources.admission import PING_ADMISSION, payload_of
from reconcilers.eventing.sources.controller import Adapter, source_controller
from reconcilers.eventing.sources.stand_down import KNATIVE_EVENTING
from reconcilers.eventing.sources.types import DEFAULT_SCHEDULE, PING_TYPE, PingConfig, PingSource


class Ping(Adapter[PingSource, PingConfig]):
    kind, config = PingSource, PingConfig
    original = ("Knative Eventing", KNATIVE_EVENTING)
    unconfigured = ("NoSink", "It starts to tick once it has a sink")

    def attributes(self, ctx: Context, source: PingSource) -> dict[str, str]:
        (namespace, name), content_type = source.key, source.spec.content_type
        attributes = {"type": PING_TYPE, "source": f"/apis/v1/namespaces/{namespace}/pingsources/{name}"}
        return {**attributes, "datacontenttype": content_type} if content_type else attributes

    async def configure(
        self, ctx: Context, source: PingSource, before: PingConfig | None, sink: Address | None
    ) -> PingConfig | None:
        if sink is None and before is None:
            return None
        ticks = source.spec.schedule or DEFAULT_SCHEDULE, source.spec.timezone
        since = before.since if before and (before.schedule, before.timezone) == ticks else int(time.time())
        return PingConfig(*ticks, payload_of(source.spec), since)


PING_SOURCE = source_controller(
    Ping(),
    summary="Resolves each PingSource's sink, and gives its schedule to the data plane.",
    admission=PING_ADMISSION,
    open_to_tenants=True,
)
