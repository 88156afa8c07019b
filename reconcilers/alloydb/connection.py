"""alloydb-connection-controller: keeps a Secret filled with all that an application needs to sign in as a user."""

from typing import ClassVar
from urllib.parse import quote

from reconcilers.alloydb import names
from reconcilers.alloydb.adapters.user import PASSWORD, connection_errors
from reconcilers.alloydb.admin.client import CloudError
from reconcilers.alloydb.admin.mapping import value_at
from reconcilers.alloydb.annotations import ACTUATION_MODE, CONNECTION_PROBLEM, CONNECTION_SECRET, is_paused
from reconcilers.alloydb.controllers import GATE
from reconcilers.alloydb.engine.session import cloud, resolver_of
from reconcilers.alloydb.holders import by_cluster_id
from reconcilers.alloydb.policy import SECTION
from reconcilers.alloydb.records import memory_of, pinned_name
from reconcilers.alloydb.types import AlloyDBInstance, AlloyDBUser
from reconcilers.api import (
    ApiError,
    Context,
    Descriptor,
    Failed,
    Kind,
    Object,
    Read,
    Secret,
    Stalled,
    Watch,
    Write,
    owned_by,
)
from reconcilers.cloud.endpoints import ALLOYDB_SETTINGS

# The Secret that was last written, so that it can be removed when the user names another or none.
_WRITTEN = "pilothouse.dev/connection-secret-written"
_PORT, _POOLER_PORT = 5432, 6432
_DATABASE = "postgres"


class UserWithoutStatus(Object, frozen=True):
    """The status is the user controller's. This controller reports through an annotation."""

    KIND: ClassVar[Kind] = AlloyDBUser.KIND


async def reconcile(ctx: Context, obj: UserWithoutStatus) -> None:
    name, written = (obj.metadata.annotations.get(each) for each in (CONNECTION_SECRET, _WRITTEN))
    user = (
        await ctx.get(AlloyDBUser, obj.metadata.name)
        if name or written or CONNECTION_PROBLEM in obj.metadata.annotations
        else None
    )
    if user is None or is_paused(user) or user.faults or any(connection_errors(user)):
        return
    try:
        if name and not await _fill(ctx, user, name):
            return
    except (Stalled, CloudError, ApiError) as error:
        # Google's text may differ on each try, and each new text would start another.
        problem = f"AlloyDB answered {error.code}" if isinstance(error, CloudError) else str(error)
        await ctx.annotate({CONNECTION_PROBLEM: f"Secret {name} is not written: {problem}"[:1000]})
        if isinstance(error, Stalled):
            return
        raise Failed("ConnectionSecretFailed", str(error)) from None
    if written and written != name and (old := await ctx.get(Secret, written)) and owned_by(old, user):
        await ctx.delete(old)
    await ctx.annotate({_WRITTEN: name, CONNECTION_PROBLEM: None})


async def _fill(ctx: Context, user: AlloyDBUser, secret: str) -> bool:
    """Returns False while the details would not work yet. The Secret then keeps those that last did."""
    name, memory, resolver = pinned_name(user), memory_of(user), await resolver_of(ctx)
    if not name or memory is None:
        return False
    details = {"user": names.id_of(name)}
    if user.spec.password:
        details["password"], mark = await resolver.password(user, PASSWORD.path, user.spec.password)
        if memory.sent.get(PASSWORD.path) != mark:
            return False
    cluster = names.cluster_of(name)
    # Only so that a new address starts a pass. The cloud has the answer, as an instance need not have an object.
    await ctx.find(AlloyDBInstance, by_cluster_id, names.id_of(cluster), view=_address)
    client = await ctx.use(cloud).client()
    if memory.cluster_uid and (await client.get(cluster) or {}).get("uid") != memory.cluster_uid:
        return False
    instances = await client.list_in(cluster, "instance")
    primary = next((each for each in instances if each.get("instanceType") == "PRIMARY"), {})
    if not (host := primary.get("ipAddress")):
        raise Stalled("ConnectionSecretFailed", f"{cluster} has no primary instance with a private address")
    credentials = ":".join(quote(each, safe="") for each in details.values())

    def uri(port: int, *hosts: str) -> str:
        return f"postgresql://{credentials}@{','.join(f'{each}:{port}' for each in hosts)}/{_DATABASE}?sslmode=require"

    details |= {"host": host, "port": str(_PORT), "uri": uri(_PORT, host)}
    if value_at(primary, "connectionPoolConfig.enabled"):
        details |= {"pooler_port": str(_POOLER_PORT), "pooler_uri": uri(_POOLER_PORT, host)}
    serving = (each for each in instances if each.get("state") in ("READY", "MAINTENANCE"))
    if pools := [
        each["ipAddress"]
        for each in serving
        if each.get("instanceType") == "READ_POOL" and "ipAddress" in each
    ]:
        details |= {"read_pool_hosts": ",".join(sorted(pools)), "read_pool_uri": uri(_PORT, *sorted(pools))}
    await ctx.ensure(Secret, secret, {"data": {key: text.encode() for key, text in details.items()}})
    return True


def _address(instance: AlloyDBInstance) -> object:
    return instance.status.ip_address, instance.status.state, instance.status.observed_state


CONNECTION = Descriptor(
    name="alloydb-connection-controller",
    summary="Keeps the Secret that an AlloyDBUser's annotation names filled with host, port, user, password and URI.",
    kind=UserWithoutStatus,
    reconcile=reconcile,
    gates=(GATE,),
    disabled_by_default=True,
    cloud_provider=True,
    condition_name="AlloyDBConnectionController",
    reads=(Read(AlloyDBUser), Read(AlloyDBInstance), Read(Secret, Watch.BY_NAME)),
    writes=(Write(Secret),),
    shared=(cloud,),
    settings=ALLOYDB_SETTINGS,
    sections=(SECTION,),
    cloud_permissions=("alloydb.clusters.get", "alloydb.instances.list"),
    pause=(ACTUATION_MODE, "Paused"),
)
