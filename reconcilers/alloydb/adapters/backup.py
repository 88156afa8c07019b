"""AlloyDBBackup: one on-demand backup of a cluster. Only its labels can change."""

from typing import Any

from reconcilers.alloydb import names
from reconcilers.alloydb.adapters.adapter import Parent, RegionalAdapter
from reconcilers.alloydb.adapters.validation import EXTERNAL, Errors
from reconcilers.alloydb.admin import order
from reconcilers.alloydb.admin.client import AlloyDB, Mutation
from reconcilers.alloydb.admin.diff import Desired
from reconcilers.alloydb.admin.fields import LABELS, Field, Refers, fixed
from reconcilers.alloydb.admin.mapping import Message, encryption_info, to_api
from reconcilers.alloydb.holders import check_backup
from reconcilers.alloydb.records import memory_of, pinned_name
from reconcilers.alloydb.references import Resolver
from reconcilers.alloydb.types import AlloyDBBackup, AlloyDBCluster, BackupStatus
from reconcilers.api import FieldError, Read, Stalled

SOURCE = fixed("clusterNameRef", refers=Refers.CLUSTER, canonical=names.without_project)
KEY = fixed("encryptionConfig.kmsKeyName")


class BackupAdapter(RegionalAdapter[AlloyDBBackup]):
    shape = AlloyDBBackup
    noun = "backup"
    fields = (SOURCE, fixed("description"), KEY, LABELS)
    reads = (Read(AlloyDBCluster),)
    holds_data = outlives_namespace = True
    protected_by = (AlloyDBCluster,)

    def errors(self, obj: AlloyDBBackup) -> Errors:
        yield from super().errors(obj)
        if obj.spec.cluster_name_ref is None:
            yield FieldError(SOURCE.path, "is required")
        key, (form, example) = self.written(obj).get(KEY), EXTERNAL[Refers.KEY]
        if key and not form.fullmatch(key):
            yield FieldError(KEY.path, f"{key!r} is not valid; write {example}")

    async def resolve(
        self, resolver: Resolver, obj: AlloyDBBackup, name: str, values: dict[Field, Any]
    ) -> Desired:
        """A backup outlives its cluster, so once it is taken it does not need the cluster's object."""
        try:
            return await super().resolve(resolver, obj, name, values)
        except Stalled as stalled:
            memory = memory_of(obj)
            if stalled.reason != "DependencyNotFound" or not pinned_name(obj) or (memory and memory.lost):
                raise
        return Desired(name, {field: value for field, value in values.items() if field is not SOURCE})

    def parent(self, name: str, resource: Message) -> Parent | None:
        return Parent(SOURCE.path, resource["clusterName"]) if "clusterName" in resource else None

    async def check_adoption(
        self, resolver: Resolver, client: AlloyDB, obj: AlloyDBBackup, name: str, actual: Message
    ) -> None:
        await check_backup(resolver, client, obj, SOURCE.path, name, actual)

    def cluster_of(self, name: str, actual: Message) -> str:
        return names.beside(actual["clusterName"], name)

    def status(self, name: str, actual: Message) -> BackupStatus:
        return BackupStatus(
            external_ref=name,
            name=name,
            uid=actual.get("uid", ""),
            state=actual.get("state", ""),
            reconciling=actual.get("reconciling", False),
            create_time=actual.get("createTime", ""),
            update_time=actual.get("updateTime", ""),
            encryption_info=encryption_info(actual),
        )

    async def creation(self, resolver: Resolver, obj: AlloyDBBackup, desired: Desired) -> Mutation:
        if SOURCE not in desired.values:
            raise Stalled("DependencyNotFound", f"{SOURCE.path}: the AlloyDBCluster does not exist")
        return Mutation("create", desired.name, to_api(desired.values) | {"type_": "ON_DEMAND"})

    async def obstacle(
        self, resolver: Resolver, client: AlloyDB, obj: AlloyDBBackup, mutation: Mutation
    ) -> order.Obstacle | None:
        if not mutation.creates:
            doing = order.activity(await client.get(mutation.target) or {})
            return (
                order.Obstacle(f"waiting for its turn: the backup is {doing}", passing=True)
                if doing
                else None
            )
        name = names.beside((mutation.body or {})["clusterName"], mutation.target)
        cluster = await client.get(name)
        return order.unready(name, cluster) or order.without_ready(
            name, (cluster or {}).get("clusterType", "PRIMARY"), await client.list_in(name, "instance")
        )
