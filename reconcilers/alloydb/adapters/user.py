"""AlloyDBUser: a role in a cluster's data. Calls on it need a running primary instance, and answer at once."""

from collections.abc import Iterator

from msgspec.structs import replace

from reconcilers.alloydb import names
from reconcilers.alloydb.adapters.adapter import LAST_BACKUP_PERMISSIONS, InClusterAdapter
from reconcilers.alloydb.adapters.validation import OBJECT_NAME, Errors
from reconcilers.alloydb.admin import order
from reconcilers.alloydb.admin.client import AlloyDB, Mutation
from reconcilers.alloydb.admin.diff import Desired
from reconcilers.alloydb.admin.fields import fixed, leaf
from reconcilers.alloydb.admin.mapping import Message, Values
from reconcilers.alloydb.annotations import (
    CONNECTION_PROBLEM,
    CONNECTION_SECRET,
    annotation_path,
    is_abandoned,
)
from reconcilers.alloydb.holders import in_cluster
from reconcilers.alloydb.records import Memory, is_from_config_connector, memory_of, pinned_name
from reconcilers.alloydb.references import Resolver
from reconcilers.alloydb.types import AlloyDBCluster, AlloyDBInstance, AlloyDBUser, Resource, ResourceStatus
from reconcilers.api import FieldError, Key, Read, Secret, Stalled, Waiting, Watch, owned_by

IAM_USER = "ALLOYDB_IAM_USER"
USER_TYPE = fixed("userType", choices=("ALLOYDB_BUILT_IN", IAM_USER))
ROLES = leaf("databaseRoles", canonical=set)
PASSWORD = leaf("password", readable=False, secret=True)

_IAM_ROLE = "alloydbiamuser"
_MAX_ROLE = 63


class UserAdapter(InClusterAdapter[AlloyDBUser]):
    shape = AlloyDBUser
    noun = "user"
    fields = (USER_TYPE, ROLES, PASSWORD)
    id_form = names.USER_ID
    id_rule = "up to 63 letters, digits and _ . @ + $ -, with a letter, a digit or _ first"
    reads = (Read(AlloyDBCluster), Read(AlloyDBInstance, Watch.ON_DEMAND), Read(Secret, Watch.BY_NAME))
    cloud_permissions = LAST_BACKUP_PERMISSIONS

    def errors(self, obj: AlloyDBUser) -> Errors:
        spec = obj.spec
        yield from super().errors(obj)
        if spec.user_type is None:
            yield FieldError(USER_TYPE.path, f"is required; write {' or '.join(USER_TYPE.choices)}")
        if spec.user_type == IAM_USER and spec.password is not None:
            yield FieldError(PASSWORD.path, "is not for an IAM user, who signs in with a token")
        for index, role in enumerate(spec.database_roles or ()):
            if not 0 < len(role.encode()) <= _MAX_ROLE or not role.isprintable():
                yield FieldError(f"{ROLES.path}[{index}]", "is no role; write a name of 1 to 63 bytes")
        yield from connection_errors(obj)

    def warnings(self, obj: AlloyDBUser, old: AlloyDBUser | None) -> Iterator[str]:
        if obj.spec.password and obj.spec.password.value:
            yield "spec.password.value can be read by anyone who may read this object; prefer valueFrom"

    async def find(self, client: AlloyDB, name: str) -> Message | None:
        cluster = await client.get(names.cluster_of(name))
        if cluster is None:
            return None
        instances = await client.list_in(cluster["name"], "instance")
        if obstacle := order.without_ready(cluster["name"], "PRIMARY", instances):
            raise order.Unreachable(obstacle.message)
        user = await client.get(name)
        # A user has no uid or labels of its own, so those of its cluster tell whose it is.
        inherited = {
            "state": "READY",
            "clusterUid": cluster.get("uid", ""),
            "labels": cluster.get("labels", {}),
        }
        return user and user | inherited

    def remember(self, obj: AlloyDBUser, desired: Desired, actual: Message, memory: Memory) -> Memory:
        """A user that we adopt, or that came back in a restored cluster, may have any password. So it is sent.

        So may one whose record is lost. Only Config Connector is trusted to have set the password of the spec.
        """
        unrecorded = memory_of(obj) is None and not (pinned_name(obj) and is_from_config_connector(obj))
        unknown = unrecorded or memory.cluster_uid not in ("", actual["clusterUid"])
        return replace(memory, sent={} if unknown else memory.sent, cluster_uid=actual["clusterUid"])

    def managed(self, obj: AlloyDBUser, values: Values, actual: Message | None, memory: Memory) -> Values:
        if obj.spec.user_type == IAM_USER and ROLES in values:
            # The service adds this role by itself.
            return {**values, ROLES: sorted({*values[ROLES], _IAM_ROLE})}
        return values

    async def check_outputs(self, resolver: Resolver, obj: AlloyDBUser, password: str) -> None:
        if not (name := obj.metadata.annotations.get(CONNECTION_SECRET)):
            return
        secret = await resolver.objects.get(Secret, Key(obj.metadata.namespace, name))
        if problem := obj.metadata.annotations.get(CONNECTION_PROBLEM):
            raise Stalled("ConnectionSecretFailed", problem)
        if not (secret and owned_by(secret, obj) and secret.data.get("password", b"") == password.encode()):
            message = f"waiting for alloydb-connection-controller to write Secret {name}"
            raise Waiting("ConnectionSecretPending", message, "False", after=600)

    async def ends_database(
        self, resolver: Resolver, obj: AlloyDBUser, actual: Message, going: bool
    ) -> list[Resource]:
        """Users go before their instance, and a backup without them would lack all that was granted to them."""
        namespace = obj.metadata.namespace
        return [
            each
            for each in await in_cluster(resolver.objects, AlloyDBInstance, pinned_name(obj), namespace)
            if each.metadata.namespace == namespace
            and (going or each.deleting)
            and not (each.spec.read_pool_config or is_abandoned(each))
        ]

    def status(self, name: str, actual: Message) -> ResourceStatus:
        # Config Connector's CRD declares no other field.
        return ResourceStatus(name=name)

    def export(self, actual: Message) -> Message:
        return super().export(actual) | {"userType": actual.get("userType", USER_TYPE.choices[0])}

    async def obstacle(
        self, resolver: Resolver, client: AlloyDB, obj: AlloyDBUser, mutation: Mutation
    ) -> order.Obstacle | None:
        if not mutation.creates:
            return None
        # The service takes a create as an update, so the user must be known to be absent from a running cluster.
        name = names.cluster_of(mutation.target)
        if obstacle := order.unready(name, await client.get(name)):
            return obstacle
        found = await self.find(client, mutation.target)
        return order.Obstacle("the user has just appeared", passing=True) if found else None


def connection_errors(user: AlloyDBUser) -> Errors:
    name, password = user.metadata.annotations.get(CONNECTION_SECRET), user.spec.password
    path = annotation_path(CONNECTION_SECRET)
    if name is not None and not OBJECT_NAME.fullmatch(name):
        yield FieldError(path, f"{name!r} is no name of a Secret; use lower-case letters, digits, - and .")
    elif password and password.secret_key_ref and password.secret_key_ref.name == name:
        yield FieldError(path, "names the Secret that the password is read from; choose another name")
