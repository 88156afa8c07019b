"""domainmapping-leftovers-controller: reports what Serving's separate DomainMapping processes left behind."""

import re
from collections.abc import Awaitable, Callable, Iterable
from typing import ClassVar

from reconcilers.api import (
    Context,
    ControlPlane,
    Deployment,
    Descriptor,
    Key,
    Kind,
    Lease,
    Object,
    Read,
    Secret,
    Service,
    Watch,
)
from reconcilers.domainmapping.serving import live_leases, runs_separately, seconds_left
from reconcilers.domainmapping.settings import DOMAIN_MAPPING, GATE, read_settings

CONDITION = "DomainMappingLeftoversDegraded"
IN_USE = "a Knative Serving older than 1.11 still uses them; upgrade it first, or add --force"

_GROUP = "admissionregistration.k8s.io"


class MutatingWebhooks(Object, frozen=True):
    KIND: ClassVar[Kind] = Kind(
        _GROUP, "v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations", False
    )


class ValidatingWebhooks(Object, frozen=True):
    KIND: ClassVar[Kind] = Kind(
        _GROUP, "v1", "ValidatingWebhookConfiguration", "validatingwebhookconfigurations", False
    )


# In the order of removal. The configurations fail closed, so they go before the server that answers them.
_NAMES: dict[type[Object], tuple[str, ...]] = {
    MutatingWebhooks: ("webhook.domainmapping.serving.knative.dev",),
    ValidatingWebhooks: ("validation.webhook.domainmapping.serving.knative.dev",),
    Deployment: ("domainmapping-webhook", "domain-mapping"),
    Service: ("domainmapping-webhook",),
    Secret: ("domainmapping-webhook-certs",),
}
_LEASE = re.compile(
    r"(domainmapping-webhook\.(defaultingwebhook|validationwebhook|webhookcertificates)"
    r"|domainmapping\.knative\.dev\.serving\.pkg\.reconciler\.domainmapping\.reconciler)\.\d+-of-\d+"
)


async def find_leftovers(
    get: Callable[[type[Object], Key], Awaitable[Object | None]], namespace: str, leases: Iterable[Lease]
) -> list[Object]:
    """In the order to remove them. `leases` are all those in Serving's namespace."""
    found = [
        await get(shape, Key(namespace if shape.KIND.namespaced else "", name))
        for shape, names in _NAMES.items()
        for name in names
    ]
    return [*filter(None, found), *(each for each in leases if _LEASE.fullmatch(each.metadata.name))]


def named(obj: Object) -> str:
    return f"{obj.KIND.name} {obj.key}"


def _nothing(_: Object) -> None:
    return None


async def reconcile(ctx: Context, _: ControlPlane) -> None:
    async def get(shape: type[Object], key: Key) -> Object | None:
        return await ctx.get(shape, key.name, key.namespace, view=_nothing)

    namespace = (await read_settings(ctx)).serving_namespace
    leases = await ctx.list(Lease, namespace)
    if not (leftovers := await find_leftovers(get, namespace, leases)):
        return
    for lease in live_leases(leases):
        ctx.requeue_after(seconds_left(lease) + 0.1)
    caveat = f" For now {IN_USE}." if runs_separately(leases) else ""
    message = (
        "Leftovers of a separate DomainMapping webhook can block every write to a DomainMapping. "
        f"Remove them with `pilothouse cleanup`, which has --dry-run.{caveat} "
        f"Found: {', '.join(map(named, leftovers))}"
    )
    ctx.mark(CONDITION, "True", "LeftoversFound", message)


LEFTOVERS = Descriptor(
    name="domainmapping-leftovers-controller",
    summary="Reports what a separate DomainMapping webhook of Knative Serving left behind.",
    kind=ControlPlane,
    reconcile=reconcile,
    gates=(GATE,),
    conditions=(CONDITION,),
    condition_name="DomainMappingLeftoversController",
    reads=(
        *(Read(shape, Watch.BY_NAME, names=names) for shape, names in _NAMES.items()),
        Read(Lease, Watch.ON_DEMAND),
    ),
    sections=(DOMAIN_MAPPING,),
    workers=1,
    next_steps={"LeftoversFound": "Remove them, or add --dry-run to look first: pilothouse cleanup"},
)
