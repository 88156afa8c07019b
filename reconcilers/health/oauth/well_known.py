"""well-known-ready-controller: the discovery document that clients get agrees with ours."""

from typing import Any

import msgspec

from reconcilers.api import ConfigMap, Context, Failed
from reconcilers.health.oauth.inputs import require, require_ingress
from reconcilers.health.oauth.metadata import METADATA, addresses
from reconcilers.health.oauth.probe import next_step, probe
from reconcilers.health.oauth.section import OAuthServer
from reconcilers.health.oauth.template import oauth_controller
from reconcilers.health.oauth.types import Ingress


async def check(ctx: Context, server: OAuthServer) -> None:
    async with ctx.step("WellKnownAvailable"):
        await require_ingress(ctx, server, "PrereqsNotReady")
        await require(ctx, server, ConfigMap, METADATA, "PrereqsNotReady")
        status, body = await probe(
            ctx, server, server.paths.discovery, no_roots="PrereqsNotReady", failure="NotReady"
        )
        if fault := document_fault(status, body, addresses(server)):
            raise Failed("NotReady", f"GET {server.url(server.paths.discovery)}: {fault}")


def document_fault(status: int, body: bytes, ours: dict[str, str]) -> str:
    if status != 200:
        return f"the answer is {status}"
    try:
        served = msgspec.json.decode(body, type=dict[str, Any])
    except (ValueError, msgspec.DecodeError, RecursionError):
        return "the answer is no JSON object"
    return "; ".join(
        f"{name} is {str(served.get(name, 'missing'))[:200]}, not {wanted}"
        for name, wanted in ours.items()
        if served.get(name) != wanted
    )


WELL_KNOWN = oauth_controller(
    "well-known-ready-controller",
    "Checks that the OAuth server's discovery document names our issuer and endpoints.",
    check,
    conditions=("WellKnownAvailable",),
    gets=(Ingress, ConfigMap),
    next_steps={
        "PrereqsNotReady": "Create or repair the object that the message names. oauth-metadata needs a ready Ingress.",
        "NotReady": next_step,
    },
)
