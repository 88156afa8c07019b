"""What the nine descriptors have in common: the gate, the section, and the removal of what they rendered."""

from collections.abc import Awaitable, Callable, Mapping

from reconcilers.api import (
    Claim,
    Context,
    ControlPlane,
    Descriptor,
    Gate,
    NextStep,
    Object,
    Read,
    Stage,
    Watch,
    Write,
    owned_by,
)
from reconcilers.health.oauth.section import OAUTH_SERVER, OAuthServer

GATE = Gate("OAuthServerHealth", Stage.ALPHA, "Watch over the OAuth or OIDC server in spec.oauthServer.")
RESYNC_SECONDS = 90


def oauth_controller(
    name: str,
    summary: str,
    check: Callable[[Context, OAuthServer], Awaitable[None]],
    *,
    conditions: tuple[str, ...],
    next_steps: Mapping[str, NextStep],
    gets: tuple[type[Object], ...] = (),
    lists: tuple[type[Object], ...] = (),
    renders: Mapping[type[Object], str] = {},
    condition_name: str = "",
) -> Descriptor[ControlPlane]:
    """`renders` gives the name of the object of each kind that `check` writes in the server's namespace."""

    async def claim(ctx: Context, _: ControlPlane) -> Claim:
        return Claim.MANAGE if await ctx.section(OAUTH_SERVER) else Claim.IGNORE

    async def reconcile(ctx: Context, _: ControlPlane) -> None:
        if server := await ctx.section(OAUTH_SERVER):
            await check(ctx, server)

    async def finalize(ctx: Context, control_plane: ControlPlane) -> None:
        if server := await ctx.section(OAUTH_SERVER):
            for shape, rendered in renders.items():
                found = await ctx.get(shape, rendered, server.namespace)
                if found is not None and owned_by(found, control_plane):
                    await ctx.delete(found)

    return Descriptor(
        name=name,
        summary=summary,
        kind=ControlPlane,
        claim=claim,
        reconcile=reconcile,
        finalize=finalize,
        gates=(GATE,),
        conditions=conditions,
        condition_name=condition_name,
        reads=(
            *(Read(shape, Watch.BY_NAME) for shape in dict.fromkeys([*gets, *renders])),
            *(Read(shape, Watch.ON_DEMAND) for shape in lists),
        ),
        writes=tuple(Write(shape, names=(rendered,)) for shape, rendered in renders.items()),
        sections=(OAUTH_SERVER,),
        workers=1,
        resync_seconds=RESYNC_SECONDS,
        next_steps=next_steps,
    )
