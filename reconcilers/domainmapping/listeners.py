"""A mapping's HTTPS listener on the shared Gateway. The Gateway's other listeners are never touched."""

from collections.abc import Callable
from fnmatch import fnmatchcase

from reconcilers.api import Condition, Conflict, Context, Stalled, owned_by
from reconcilers.domainmapping import routes
from reconcilers.domainmapping.readiness import listener_readiness, readiness
from reconcilers.domainmapping.routes import Document
from reconcilers.domainmapping.settings import DomainMappingSettings, GatewayRef
from reconcilers.domainmapping.types import LISTENER_ON, DomainMapping, Gateway, HTTPRoute, ListenerSet

_MAX_LISTENERS = 64
# Of one of Google's load balancers.
_MAX_CERTIFICATES_ON_GKE = 15
_TRIES = 20


async def record(ctx: Context, mapping: DomainMapping, gateway: GatewayRef) -> None:
    """Notes the Gateway on the mapping before a listener is added, so that it is found under any later settings."""
    if _recorded(ctx) not in (None, gateway):
        await remove(ctx, mapping)
    await ctx.annotate({LISTENER_ON: f"{gateway.namespace}/{gateway.name}"})


async def add(
    ctx: Context, mapping: DomainMapping, ref: GatewayRef, settings: DomainMappingSettings
) -> Condition:
    """Returns whether the listener serves."""
    wanted = routes.listener(mapping, settings)

    def with_it(gateway: Gateway) -> Document:
        if _listener_of(gateway, mapping) is None:
            _check_room(gateway, wanted, settings.listeners_per_namespace)
        return wanted

    gateway = await ctx.get(Gateway, ref.name, ref.namespace)
    if gateway is None or wanted not in gateway.spec.listeners:
        gateway = await _change(ctx, mapping, ref, with_it)
    if gateway is None:
        raise Stalled("GatewayNotFound", f'Gateway "{ref.namespace}/{ref.name}" does not exist')
    return status_on(gateway, mapping)


def status_on(gateway: Gateway, mapping: DomainMapping) -> Condition:
    name = routes.listener_name(mapping)
    reports = gateway.status.listeners if _listener_of(gateway, mapping) else ()
    conditions = next((each.conditions for each in reports if each.name == name), ())
    return listener_readiness(conditions, f'The listener "{name}" on Gateway "{gateway.key}"')


async def withdraw(ctx: Context, mapping: DomainMapping, secret: str) -> bool:
    """Takes the listener off the shared Gateway if it uses this broken Secret. Returns whether it is off."""

    def unless_broken(gateway: Gateway) -> Document | None:
        current = _listener_of(gateway, mapping)
        certificates = (current or {}).get("tls", {}).get("certificateRefs", ())
        return None if any(each.get("name") == secret for each in certificates) else current

    ref = _recorded(ctx)
    gateway = await _change(ctx, mapping, ref, unless_broken) if ref else None
    return gateway is not None and _listener_of(gateway, mapping) is None


async def remove(ctx: Context, mapping: DomainMapping) -> None:
    """Removes the listener and its ReferenceGrant. A mapping that never had one needs no right to either."""
    if (ref := _recorded(ctx)) is None:
        return
    await _change(ctx, mapping, ref, lambda _: None)
    if (grant := await ctx.fetch(*routes.grant_slot(mapping))) and owned_by(grant, mapping):
        await ctx.delete(grant)
    await ctx.annotate({LISTENER_ON: None})


def _recorded(ctx: Context) -> GatewayRef | None:
    namespace, _, name = ctx.object.metadata.annotations.get(LISTENER_ON, "").partition("/")
    return GatewayRef(namespace, name) if namespace and name else None


def _listener_of(gateway: Gateway, mapping: DomainMapping) -> Document | None:
    name = routes.listener_name(mapping)
    return next((each for each in gateway.spec.listeners if each.get("name") == name), None)


def _ours(gateway: Gateway) -> list[Document]:
    return [
        each for each in gateway.spec.listeners if each.get("name", "").startswith(routes.LISTENER_PREFIX)
    ]


def _check_room(gateway: Gateway, wanted: Document, share: int) -> None:
    if len(gateway.spec.listeners) >= _MAX_LISTENERS:
        message = f'Gateway "{gateway.key}" has {_MAX_LISTENERS} listeners, the most that a Gateway can have'
        raise Stalled("TooManyListeners", message)
    certificates = {
        (ref.get("namespace") or gateway.key.namespace, ref.get("name"))
        for each in (*gateway.spec.listeners, wanted)
        for ref in each.get("tls", {}).get("certificateRefs", ())
    }
    if gateway.spec.gateway_class_name.startswith("gke-l7-") and len(certificates) > _MAX_CERTIFICATES_ON_GKE:
        message = (
            f'Gateway "{gateway.key}" has {_MAX_CERTIFICATES_ON_GKE} certificates, the most that GKE takes'
        )
        raise Stalled("TooManyListeners", message)
    if sum(each.get("allowedRoutes") == wanted["allowedRoutes"] for each in _ours(gateway)) >= share:
        message = f"This namespace has {share} listeners, the most that spec.domainMapping.listenersPerNamespace allows"
        raise Stalled("TooManyListeners", message)


async def _change(
    ctx: Context, mapping: DomainMapping, ref: GatewayRef, choose: Callable[[Gateway], Document | None]
) -> Gateway | None:
    """Sets the mapping's listener to what `choose` returns.

    All mappings share one field manager, so each apply holds all our listeners, and is guarded by the version.
    """
    tries = 0
    while gateway := await ctx.fetch(Gateway, ref.name, ref.namespace):
        current, wanted = _listener_of(gateway, mapping), choose(gateway)
        if wanted == current:
            break
        listeners = [each for each in _ours(gateway) if each is not current] + ([wanted] if wanted else [])
        body = {
            "metadata": {"resourceVersion": gateway.metadata.resource_version},
            "spec": {"listeners": listeners},
        }
        try:
            return await ctx.apply(Gateway, ref.name, body, ref.namespace)
        except Conflict:
            if (tries := tries + 1) == _TRIES:
                raise
    return gateway


async def redirecting_listeners(
    ctx: Context, mapping: DomainMapping, settings: DomainMappingSettings
) -> list[str]:
    """The Gateway's listeners that are to redirect now, as `routes.render` takes them."""
    if not (mapping.redirected and mapping.spec.tls and settings.route == "HTTPRoute" and settings.gateway):
        return []
    name = routes.route_name(mapping.domain)
    gateway = await ctx.get(Gateway, settings.gateway.name, settings.gateway.namespace)
    # On the whole Gateway, the redirect would also attach to HTTPS listeners, and send those to themselves.
    plain = _http_listeners(gateway, mapping.domain) if gateway else []
    if settings.gateway_with_listeners:
        served = gateway is not None and status_on(gateway, mapping).status == "True"
    else:
        listener_set = await ctx.get(ListenerSet, name)
        served = (
            listener_readiness(listener_set.status.conditions if listener_set else (), name).status == "True"
        )
    if not served:
        return []
    # Starting to redirect changes the route, whose status is then behind for a moment. That must not undo it.
    if await ctx.get(*routes.redirect_slot(mapping)):
        return plain
    route = await ctx.get(HTTPRoute, name)
    return plain if route and readiness([route]).status == "True" else []


def _http_listeners(gateway: Gateway, domain: str) -> list[str]:
    plain = (each for each in gateway.spec.listeners if each.get("protocol") == "HTTP")
    return [each["name"] for each in plain if fnmatchcase(domain, each.get("hostname") or "*")]
