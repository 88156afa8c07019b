"""serviceaccount-token-controller: keeps every other controller's short-lived token fresh."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

from reconcilers.runtime.manager.environment import ManagerEnvironment
from reconcilers.runtime.process.tokens import AccountToken
from reconcilers.runtime.sdk.context import Context
from reconcilers.runtime.sdk.control_plane import ControlPlane
from reconcilers.runtime.sdk.descriptor import Descriptor
from reconcilers.runtime.sdk.environment import Environment


@asynccontextmanager
async def tokens(env: Environment) -> AsyncIterator[Collection[AccountToken]]:
    assert isinstance(env, ManagerEnvironment)
    yield env.tokens.values()


async def reconcile(ctx: Context, _: ControlPlane) -> None:
    errors = []
    for token in ctx.use(tokens):
        try:
            await token.renew_if_due()
        except Exception as error:
            # One refused account must not let the others' tokens run out.
            errors.append(error)
        else:
            ctx.requeue_after(token.seconds_until_renewal)
    if errors:
        raise errors[0]


SERVICEACCOUNT_TOKEN = Descriptor(
    name="serviceaccount-token-controller",
    aliases=("serviceaccount-token",),
    summary="With --use-service-account-credentials, gives each controller its own ServiceAccount and token.",
    kind=ControlPlane,
    reconcile=reconcile,
    requires_special_handling=True,
    always_managed=True,
    condition_name="ServiceAccountTokenController",
    shared=(tokens,),
    workers=1,
)
