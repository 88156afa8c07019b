"""The reads that several of the controllers share. Each stalls with the caller's reason and names the object."""

from __future__ import annotations

import asyncio
import ssl
from functools import cache
from typing import TYPE_CHECKING, TypeVar

from reconcilers.api import ConfigMap, Context, Object, Stalled
from reconcilers.health.oauth import certificates
from reconcilers.health.oauth.section import OAuthServer
from reconcilers.health.oauth.types import Ingress

if TYPE_CHECKING:
    from cryptography import x509

T = TypeVar("T", bound=Object)

CA_KEY = "ca-bundle.crt"


async def require(ctx: Context, server: OAuthServer, shape: type[T], name: str, reason: str) -> T:
    found = await ctx.get(shape, name, server.namespace)
    if found is None:
        raise Stalled(reason, f"{server.named(shape.KIND.name, name)} does not exist")
    return found


async def require_ingress(ctx: Context, server: OAuthServer, reason: str) -> Ingress:
    return await require(ctx, server, Ingress, server.ingress_name, reason)


async def configured_roots(
    ctx: Context, server: OAuthServer, reason: str = ""
) -> list[x509.Certificate] | None:
    """None if the system's roots are to be used. Without a `reason`, each fault has its own."""
    if not (name := server.ca_config_map_name):
        return None
    config_map = await require(ctx, server, ConfigMap, name, reason or "NoDefaultIngressCAConfigMap")
    named = server.named("ConfigMap", name)
    if not config_map.data.get(CA_KEY):
        raise Stalled(reason or "MissingIngressCACerts", f"{named} has no key {CA_KEY}")
    roots = certificates.parse(config_map.data[CA_KEY].encode())
    if roots is None:
        raise Stalled(
            reason or "MalformedIngressCACertsPem", f"{named}: {CA_KEY} holds no valid PEM certificates"
        )
    return roots


def as_pem(roots: list[x509.Certificate]) -> str:
    from cryptography.hazmat.primitives.serialization import Encoding

    return "".join(each.public_bytes(Encoding.PEM).decode() for each in roots)


async def system_roots() -> list[x509.Certificate]:
    return await asyncio.to_thread(_system_roots)


@cache
def _system_roots() -> list[x509.Certificate]:
    encoded = ssl.create_default_context().get_ca_certs(binary_form=True)
    # One at a time: some old roots break rules that the parser enforces.
    return [
        root for der in encoded for root in certificates.parse(ssl.DER_cert_to_PEM_cert(der).encode()) or ()
    ]
