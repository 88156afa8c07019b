"""The ClusterDomainClaim, by which one namespace holds a domain against all others."""

import json

from reconcilers.api import Conflict, Context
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
