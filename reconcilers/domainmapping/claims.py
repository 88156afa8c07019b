"""The ClusterDomainClaim, by which one namespace holds a domain against all others."""

import json
from collections.abc import AsyncIterator
from contextlib import suppress

from reconcilers.api import (
    CONTROL_PLANE_KEY,
    Client,
    Conflict,
    Context,
    ControlPlane,
    Finding,
    NotFound,
    Settings,
)
from reconcilers.domainmapping.settings import DOMAIN_MAPPING
from reconcilers.domainmapping.types import ClusterDomainClaim, DomainMapping

_MANAGED_BY, _US = "app.kubernetes.io/managed-by", "pilothouse"


async def claim_domain(ctx: Context, mapping: DomainMapping, *, autocreate: bool) -> str | None:
    """The namespace that holds the domain. None if it is free and may not be taken."""
    claim = await ctx.get(ClusterDomainClaim, mapping.domain)
    if claim is None and not autocreate:
        # The answer takes a route down, so it must not come from a cache.
        claim = await ctx.fetch(ClusterDomainClaim, mapping.domain)
    body = {
        "metadata": {"labels": {_MANAGED_BY: _US}},
        "spec": {"namespace": mapping.metadata.namespace},
    }
    while claim is None and autocreate:
        # A create has one winner. A forced apply would take the claim from its owner.
        try:
            claim = await ctx.create(ClusterDomainClaim, mapping.domain, body)
        except Conflict:
            claim = await ctx.fetch(ClusterDomainClaim, mapping.domain)
    return claim.spec.namespace if claim else None


def claim_command(mapping: DomainMapping) -> str:
    kind = ClusterDomainClaim.KIND
    claim = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": mapping.domain}}
    return f"echo '{json.dumps(claim | {'spec': {'namespace': mapping.metadata.namespace}})}' | kubectl create -f -"


async def release_domain(ctx: Context, mapping: DomainMapping) -> None:
    """A claim that an admin made is a reservation, and stays."""
    claim = await ctx.fetch(ClusterDomainClaim, mapping.domain)
    if claim is None or claim.spec.namespace != mapping.metadata.namespace:
        return
    if claim.metadata.labels.get(_MANAGED_BY) == _US:
        # By version too: it may have been handed to another namespace since we looked.
        await ctx.delete(claim, unchanged=True)


async def check_claims(client: Client, _: Settings) -> AsyncIterator[Finding]:
    """For `doctor`."""
    settings = DOMAIN_MAPPING.read(await client.get(ControlPlane, CONTROL_PLANE_KEY))[0]
    if settings and settings.autocreate_cluster_domain_claims:
        fix = "unless you chose that, remove spec.domainMapping.autocreateClusterDomainClaims from the ControlPlane"
        yield Finding("warning", "any namespace can take a free domain", fix)
        return
    with suppress(NotFound):
        claimed = {each.metadata.name for each in (await client.list(ClusterDomainClaim))[0]}
        for mapping in (await client.list(DomainMapping))[0]:
            if mapping.domain not in claimed:
                yield Finding(
                    "warning",
                    f"DomainMapping {mapping.key} has no claim on its domain",
                    claim_command(mapping),
                )
