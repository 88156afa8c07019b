"""domainmapping-controller: claims the domain, checks the certificate, resolves the target and programs the route."""

from collections.abc import Collection
from contextlib import suppress

from reconcilers.api import (
    NOT_GRANTED,
    Context,
    Deployment,
    Descriptor,
    KindUnavailable,
    Lease,
    Read,
    Reference,
    Secret,
    Service,
    Stalled,
    Watch,
    Write,
    now,
    owned_by,
    roll_up,
)
from reconcilers.domainmapping import backends, listeners, routes
from reconcilers.domainmapping.admission import ADMISSION
from reconcilers.domainmapping.claims import claim_command, claim_domain, release_domain
from reconcilers.domainmapping.listeners import redirecting_listeners
from reconcilers.domainmapping.next_steps import NEXT_STEPS
from reconcilers.domainmapping.readiness import gateway_refusal, readiness
from reconcilers.domainmapping.serving import stand_down
from reconcilers.domainmapping.settings import DOMAIN_MAPPING, GATE, DomainMappingSettings, read_settings
from reconcilers.domainmapping.types import (
    FINALIZER,
    Address,
    ClusterDomainClaim,
    DomainMapping,
    Gateway,
    HTTPRoute,
    KnativeIngress,
    ListenerSet,
    ReferenceGrant,
    Tls,
)

_ROUTES = (HTTPRoute, ListenerSet, KnativeIngress, ReferenceGrant)
_RESYNC_SECONDS = 600


async def reconcile(ctx: Context, mapping: DomainMapping) -> None:
    ref, tls = mapping.spec.ref, mapping.spec.tls
    assert ref is not None
    settings = await read_settings(ctx)
    url = f"{'https' if tls else 'http'}://{mapping.domain}"
    if tls and settings.client_port != 443:
        url += f":{settings.client_port}"
    ctx.set_status(url=url, address=Address(url))

    async with ctx.step("DomainClaimed", failure="DomainClaimFailed"):
        await _claim(ctx, mapping, settings)
    async with ctx.step(
        "CertificateProvisioned", success="CertificateExternallyProvided" if tls else "TLSNotEnabled"
    ):
        if tls is not None:
            await _check_secret(ctx, mapping, tls)
    async with ctx.step("ReferenceResolved", failure=backends.FAILED):
        backend = await backends.resolve(ctx, ref)
    async with ctx.step("IngressReady"):
        await _program(ctx, mapping, backend, settings)


async def finalize(ctx: Context, mapping: DomainMapping) -> None:
    # The routes go first, and by the API server's word, so that the next owner never shares the domain with them.
    await listeners.remove(ctx, mapping)
    for shape, name in routes.slots(mapping):
        if (route := await ctx.fetch(shape, name)) and owned_by(route, mapping):
            await ctx.delete(route)
    # Otherwise the namespace could not take the domain again, as when its mapping is replaced.
    if (await read_settings(ctx)).autocreate_cluster_domain_claims:
        await release_domain(ctx, mapping)


async def _claim(ctx: Context, mapping: DomainMapping, settings: DomainMappingSettings) -> None:
    holder = await claim_domain(ctx, mapping, autocreate=settings.autocreate_cluster_domain_claims)
    if holder == mapping.metadata.namespace:
        return
    await _remove_routes(ctx, mapping, keep=())
    await listeners.remove(ctx, mapping)
    if holder is None:
        refusal = f"no ClusterDomainClaim gives {mapping.domain} to namespace {mapping.metadata.namespace}"
        raise Stalled(NOT_GRANTED, f"{refusal}. To give it: {claim_command(mapping)}")
    raise Stalled(
        "DomainAlreadyClaimed", f'ClusterDomainClaim "{mapping.domain}" gives the domain to another namespace'
    )


async def _check_secret(ctx: Context, mapping: DomainMapping, tls: Tls) -> None:
    # Here, because it loads `cryptography`, which most managers never need.
    from reconcilers.domainmapping.tls import distrust, fault_in

    secret = await ctx.get(Secret, tls.secret_name)
    if fault := "does not exist" if secret is None else fault_in(secret):
        if await listeners.withdraw(ctx, mapping, tls.secret_name):
            await _stop_redirecting(ctx, mapping)
        raise Stalled(
            "SecretNotFound" if secret is None else "SecretInvalid", f'Secret "{tls.secret_name}" {fault}'
        )
    assert secret is not None
    verdict = distrust(secret, mapping.domain, now())
    ctx.requeue_after(min(verdict.seconds_to_change + 1, _RESYNC_SECONDS))
    if verdict.reason:
        # The route and the listener stay: taking them away would send clients from HTTPS to plain HTTP.
        ctx.mark(
            "CertificateProvisioned", "False", verdict.reason, f'Secret "{tls.secret_name}" {verdict.message}'
        )


async def _stop_redirecting(ctx: Context, mapping: DomainMapping) -> None:
    """Puts the route back on the whole Gateway, as it was before HTTPS was served."""
    redirect = await ctx.get(*routes.redirect_slot(mapping))
    if redirect and owned_by(redirect, mapping) and mapping.spec.ref:
        with suppress(Stalled):  # without a backend, HTTP has nothing to serve either
            backend = await backends.resolve(ctx, mapping.spec.ref)
            for (shape, name), body in routes.render(mapping, backend, await read_settings(ctx)).items():
                await ctx.ensure(shape, name, body)
        await ctx.delete(redirect)


async def _program(
    ctx: Context, mapping: DomainMapping, backend: backends.Backend, settings: DomainMappingSettings
) -> None:
    try:
        await _check_gateway_class(ctx, mapping, settings)
        if gateway := mapping.spec.tls and settings.gateway_with_listeners:
            await listeners.record(ctx, mapping, gateway)
        wanted = routes.render(
            mapping, backend, settings, await redirecting_listeners(ctx, mapping, settings)
        )
        written = [await ctx.ensure(shape, name, body) for (shape, name), body in wanted.items()]
        # After the ReferenceGrant, as a listener without its certificate can spoil the Gateway's own status.
        verdicts = [await listeners.add(ctx, mapping, gateway, settings)] if gateway else []
    except KindUnavailable as error:
        raise (Stalled("RouteAPIMissing", str(error)) if error.missing else error) from None
    # Only now, so that a setting which cannot work does not take down the route that does.
    await _remove_routes(ctx, mapping, keep=wanted)
    if not gateway:
        await listeners.remove(ctx, mapping)
    refused = any(each.status == "False" for each in verdicts)
    if settings.route == "HTTPRoute" and settings.gateway and not refused:
        await _check_gateway(ctx, settings.gateway.namespace, settings.gateway.name)
    verdict = roll_up([*verdicts, readiness(written)])
    if verdict.status != "True":
        raise Stalled(verdict.reason, verdict.message, "False" if verdict.status == "False" else "Unknown")


async def _check_gateway_class(ctx: Context, mapping: DomainMapping, settings: DomainMappingSettings) -> None:
    """Before the route is written, since GKE stops updating a whole Gateway for one route that it cannot serve."""
    if settings.route == "HTTPRoute" and (ref := settings.gateway) and not mapping.preserves_host:
        gateway = await ctx.get(Gateway, ref.name, ref.namespace, view=_class_of)
        if gateway and _class_of(gateway).startswith("gke-l7-gxlb"):
            lack = f"the class {_class_of(gateway)} can neither rewrite a host nor set a header"
            raise Stalled(
                "GatewayCannotRewrite", f'Gateway "{gateway.key}" cannot serve this mapping: {lack}'
            )


def _class_of(gateway: Gateway) -> str:
    return gateway.spec.gateway_class_name


async def _check_gateway(ctx: Context, namespace: str, name: str) -> None:
    """A route's status outlives its Gateway, because the controller that wrote it no longer looks at the route."""
    gateway = await ctx.get(Gateway, name, namespace, view=gateway_refusal)
    if gateway is None:
        raise Stalled("GatewayNotFound", f'Gateway "{namespace}/{name}" does not exist')
    if refusal := gateway_refusal(gateway):
        raise Stalled("GatewayNotReady", f'Gateway "{namespace}/{name}" {refusal}')


async def _remove_routes(ctx: Context, mapping: DomainMapping, keep: Collection[routes.Slot]) -> None:
    for slot in routes.slots(mapping):
        try:
            route = None if slot in keep else await ctx.get(slot.shape, slot.name)
        except KindUnavailable as error:
            if error.missing:
                continue
            raise
        if route is not None and owned_by(route, mapping) and not route.deleting:
            await ctx.delete(route)


def refers_to(mapping: DomainMapping) -> list[Reference]:
    namespace, ref, tls = mapping.metadata.namespace, mapping.spec.ref, mapping.spec.tls
    claim = ClusterDomainClaim.KIND
    references = [Reference(claim.api_version, claim.name, "", mapping.domain, "DomainClaimed")]
    if tls is not None:
        references.append(Reference("v1", "Secret", namespace, tls.secret_name, "CertificateProvisioned"))
    if ref is not None:
        references.append(Reference(ref.api_version, ref.kind, namespace, ref.name, "ReferenceResolved"))
    return references


DOMAINMAPPING = Descriptor(
    name="domainmapping-controller",
    aliases=("domainmapping",),
    summary="Claims each DomainMapping's domain, and routes it to its target by an HTTPRoute or a Knative Ingress.",
    kind=DomainMapping,
    open_to_tenants=True,
    reconcile=reconcile,
    finalize=finalize,
    finalizer=FINALIZER,
    gates=(GATE,),
    stand_down=stand_down,
    conditions=("DomainClaimed", "CertificateProvisioned", "ReferenceResolved", "IngressReady"),
    condition_name="DomainMappingController",
    reads=(
        Read(ClusterDomainClaim),
        Read(Secret, Watch.BY_NAME),
        *(Read(shape, Watch.ON_DEMAND) for shape in (Service, Deployment, Lease, Gateway, *_ROUTES)),
    ),
    reads_any=True,
    writes=(
        Write(ClusterDomainClaim, ("create", "delete")),
        Write(Gateway, ("patch",)),
        *(Write(shape) for shape in _ROUTES),
    ),
    sections=(DOMAIN_MAPPING,),
    admission=ADMISSION,
    refers_to=refers_to,
    next_steps=NEXT_STEPS,
)
