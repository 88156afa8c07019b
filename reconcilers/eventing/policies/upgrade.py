"""For `doctor`: the senders that identity stops, as far as that can be told before and after an upgrade."""

from collections.abc import AsyncIterator
from contextlib import suppress

from reconcilers.api import (
    CONTROL_PLANE_KEY,
    Client,
    ControlPlane,
    Finding,
    Lease,
    NotFound,
    Settings,
    read_replica,
)
from reconcilers.eventing.data_plane_settings import REQUIRE_TOKEN
from reconcilers.eventing.policies.rules import applies
from reconcilers.eventing.policies.types import EventPolicy
from reconcilers.eventing.reports.delivery_health import DATA_PLANE_LEASES
from reconcilers.eventing.reports.senders import REFUSED, merged, refused_senders
from reconcilers.eventing.settings import POLICY, EventingPolicy
from reconcilers.eventing.types import Broker


async def check_senders(client: Client, settings: Settings) -> AsyncIterator[Finding]:
    leases, _ = await client.list(Lease, settings.namespace, labels=DATA_PLANE_LEASES)
    reports = [each.report for each in map(read_replica, leases) if each and not each.stale]
    for each in merged(each for report in reports for each in refused_senders(report)):
        if not each.enforced:
            sender = each.subject or each.address
            message = (
                f"Broker {each.namespace}/{each.broker} takes events from {sender} only because of allow-all"
            )
            yield Finding(
                "warning", message, "name it in an EventPolicy" if each.subject else "have it send a token"
            )
    if all(REFUSED in report.extra for report in reports):
        return
    # The replicas are of a release that asks nobody who they are, so the senders cannot be listed yet.
    mode = (
        POLICY.read(await client.get(ControlPlane, CONTROL_PLANE_KEY))[0] or EventingPolicy()
    ).default_authorization_mode
    policies: list[EventPolicy] = []
    with suppress(NotFound):
        policies, _ = await client.list(EventPolicy)
    for broker in (each for each in (await client.list(Broker))[0] if each.live):
        namespace, name = broker.key
        ours = [
            each.metadata.name
            for each in policies
            if each.key.namespace == namespace and applies(each, name, broker.metadata.labels)
        ]
        if ours:
            message = f"Broker {broker.key} will take events only as its EventPolicies say: {', '.join(ours)}"
            yield Finding("warning", message, "check that they name all of its senders")
        elif mode != "allow-all" and not settings[REQUIRE_TOKEN]:
            message = f"Broker {broker.key} will refuse senders that are no pods of its namespace"
            yield Finding("warning", message, patch={POLICY.name: {"defaultAuthorizationMode": "allow-all"}})
