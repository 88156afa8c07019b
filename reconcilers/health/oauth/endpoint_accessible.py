"""endpoint-accessible-controller: the health path answers at the public address."""

from reconcilers.api import ConfigMap, Context
from reconcilers.health.oauth.inputs import require_ingress
from reconcilers.health.oauth.probe import next_step, probe
from reconcilers.health.oauth.section import OAuthServer
from reconcilers.health.oauth.template import oauth_controller
from reconcilers.health.oauth.types import Ingress

_NAME = "OAuthServerRouteEndpointAccessibleController"


async def check(ctx: Context, server: OAuthServer) -> None:
    async with ctx.step(f"{_NAME}Available"):
        await require_ingress(ctx, server, "ResourceNotFound")
        await probe(
            ctx, server, server.paths.health, no_roots="ResourceNotFound", failure="EndpointUnavailable"
        )


ENDPOINT_ACCESSIBLE = oauth_controller(
    "endpoint-accessible-controller",
    "Probes the OAuth server's health path at its public address, over verified TLS.",
    check,
    conditions=(f"{_NAME}Available",),
    condition_name=_NAME,
    gets=(Ingress, ConfigMap),
    next_steps={
        "ResourceNotFound": "Create or repair the object that the message names.",
        "EndpointUnavailable": next_step,
    },
)
