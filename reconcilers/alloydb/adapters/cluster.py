"""AlloyDBCluster: a primary or a secondary cluster, made empty or restored. A secondary can be promoted."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from reconcilers.alloydb import names
from reconcilers.alloydb.adapters import restore
from reconcilers.alloydb.adapters.adapter import LAST_BACKUP_PERMISSIONS, Parent, RegionalAdapter
from reconcilers.alloydb.adapters.schedules import backup_policy_errors, maintenance_errors
from reconcilers.alloydb.adapters.validation import Errors, choice_errors
from reconcilers.alloydb.admin import order
from reconcilers.alloydb.admin.client import AlloyDB, Mutation
from reconcilers.alloydb.admin.diff import Desired, Row
from reconcilers.alloydb.admin.fields import INT32, LABELS, Field, Refers, fixed, part, seconds
from reconcilers.alloydb.admin.mapping import Message, encryption_info, list_of_one, put, to_api, value_at
from reconcilers.alloydb.annotations import (
    DELETION_PROTECTION,
    RESTORE_LOST,
    is_abandoned,
    is_protected,
    made_for,
)
from reconcilers.alloydb.holders import check_cluster
from reconcilers.alloydb.records import Memory, is_lost, pinned_name
from reconcilers.alloydb.references import Resolver
from reconcilers.alloydb.types import (
    AlloyDBBackup,
    AlloyDBCluster,
    AlloyDBInstance,
    AlloyDBUser,
    ClusterStatus,
    ComputeNetwork,
    KMSCryptoKey,
    Resource,
)
from reconcilers.api import FieldError, Read, Reference, Secret, Watch

# The client's enum, which a test holds this to. The webhook does not pay for importing the client.
DATABASE_VERSIONS = tuple(f"POSTGRES_{major}" for major in range(13, 20))

CLUSTER_TYPE = fixed("clusterType", choices=("PRIMARY", "SECONDARY"))
NETWORK = fixed("networkConfig.networkRef", refers=Refers.NETWORK, canonical=names.without_project)
PRIMARY_CLUSTER = fixed(
    "secondaryConfig.primaryClusterNameRef", refers=Refers.CLUSTER, canonical=names.without_project
)
PASSWORD = part("initialUser.password", readable=False, secret=True)


def _hours(times: list[dict[str, int]]) -> set[frozenset[tuple[str, int]]]:
    return {frozenset(each.items()) for each in times}


FIELDS = (
    CLUSTER_TYPE,
    fixed("databaseVersion", choices=DATABASE_VERSIONS, removable=True),
    NETWORK,
    fixed("networkConfig.allocatedIpRange"),
    PRIMARY_CLUSTER,
    fixed("encryptionConfig.kmsKeyNameRef", refers=Refers.KEY),
    *restore.FIELDS,
    LABELS,
    part("displayName", readable=False),
    part("initialUser.user", readable=False),
    PASSWORD,
    part("automatedBackupPolicy.enabled"),
    part("automatedBackupPolicy.backupWindow", canonical=seconds),
    part("automatedBackupPolicy.location"),
    part("automatedBackupPolicy.labels"),
    part("automatedBackupPolicy.encryptionConfig.kmsKeyNameRef", refers=Refers.KEY),
    part(
        "automatedBackupPolicy.timeBasedRetention.retentionPeriod",
        canonical=seconds,
        displaces="automatedBackupPolicy.quantityBasedRetention",
    ),
    part(
        "automatedBackupPolicy.quantityBasedRetention.count",
        between=(1, INT32),
        displaces="automatedBackupPolicy.timeBasedRetention",
    ),
    part("automatedBackupPolicy.weeklySchedule.daysOfWeek", canonical=set),
    part("automatedBackupPolicy.weeklySchedule.startTimes", canonical=_hours),
    part("continuousBackupConfig.enabled"),
    part("continuousBackupConfig.recoveryWindowDays", between=(1, 35)),
    part("continuousBackupConfig.encryptionConfig.kmsKeyNameRef", refers=Refers.KEY),
    part("maintenanceUpdatePolicy.maintenanceWindows"),
)

_ONLY_FOR_SECONDARY = FieldError(
    "spec.secondaryConfig", "is only for a cluster whose clusterType is SECONDARY"
)
_NO_WAY_BACK = (
    "a promotion cannot be undone: the cluster stops replicating, and never gets the writes that it lacks"
)


class ClusterAdapter(RegionalAdapter[AlloyDBCluster]):
    shape = AlloyDBCluster
    noun = "cluster"
    fields = FIELDS
    reads = (
        Read(Secret, Watch.BY_NAME),
        *(
            Read(each, Watch.ON_DEMAND)
            for each in (ComputeNetwork, KMSCryptoKey, AlloyDBInstance, AlloyDBUser, AlloyDBBackup)
        ),
    )
    cloud_permissions = ("alloydb.clusters.promote", "alloydb.backups.get", *LAST_BACKUP_PERMISSIONS)
    holds_data = True
    protected_by = contains = (AlloyDBInstance, AlloyDBUser)

    def written(self, obj: AlloyDBCluster) -> dict[Field, Any]:
        values = {CLUSTER_TYPE: "PRIMARY"} | super().written(obj)
        if obj.spec.network_ref:
            values.setdefault(NETWORK, obj.spec.network_ref)
        if values[CLUSTER_TYPE] != "SECONDARY":
            # A promotion must not depend on the old primary, which may be gone.
            values.pop(PRIMARY_CLUSTER, None)
        return values

    def path_of(self, obj: AlloyDBCluster, field: Field) -> str:
        return "spec.networkRef" if field is NETWORK and obj.spec.network_ref else field.path

    def errors(self, obj: AlloyDBCluster) -> Errors:
        spec = obj.spec
        yield from super().errors(obj)
        if spec.network_config is not None and spec.network_ref is not None:
            yield FieldError(
                "spec.networkRef", "cannot be set together with spec.networkConfig; keep that one"
            )
        elif spec.network_ref is None and not (spec.network_config and spec.network_config.network_ref):
            yield FieldError(NETWORK.path, "is required")
        if spec.deletion_policy is not None:
            yield from choice_errors("spec.deletionPolicy", spec.deletion_policy, ("DEFAULT", "FORCE"))
        if spec.initial_user and spec.initial_user.password is None:
            yield FieldError(PASSWORD.path, "needs exactly one of value and valueFrom.secretKeyRef")
        yield from _secondary_errors(obj)
        yield from restore.errors(spec)
        yield from maintenance_errors(spec)
        if spec.automated_backup_policy:
            yield from backup_policy_errors(spec.automated_backup_policy, spec.location)

    def new_errors(self, obj: AlloyDBCluster, old: AlloyDBCluster | None) -> Errors:
        config = obj.spec.secondary_config
        if (
            config
            and obj.spec.cluster_type != "SECONDARY"
            and not (old and old.spec.secondary_config == config)
        ):
            yield _ONLY_FOR_SECONDARY

    def may_change(self, field: Field, obj: AlloyDBCluster, old: AlloyDBCluster, actual: Any) -> bool:
        if field is PRIMARY_CLUSTER and obj.spec.secondary_config == old.spec.secondary_config:
            return True
        return field in (CLUSTER_TYPE, PRIMARY_CLUSTER) and _promotes(obj, old)

    def warnings(self, obj: AlloyDBCluster, old: AlloyDBCluster | None) -> Iterator[str]:
        if old and pinned_name(old) and _promotes(obj, old):
            yield _NO_WAY_BACK
        if is_abandoned(obj) and not is_protected(obj):
            yield (
                "abandon keeps only the cluster: deleting the namespace still deletes each instance and user "
                f"that lacks that annotation. Annotate them too, or set {DELETION_PROTECTION} here"
            )

    def refers_to(self, obj: AlloyDBCluster) -> Iterator[Reference]:
        yield from super().refers_to(obj)
        # Once the data is lost, that is what is wrong, whatever else keeps the restore from starting.
        if not obj.status.backup_source and not is_lost(obj):
            yield from restore.refers_to(obj)

    async def find(self, client: AlloyDB, name: str) -> Message | None:
        cluster = await client.get(name)
        if cluster and "network" in cluster:
            # Clusters older than `networkConfig` have only this.
            cluster.setdefault("networkConfig", {}).setdefault("network", cluster["network"])
        return cluster

    def parent(self, name: str, resource: Message) -> Parent | None:
        primary = value_at(resource, PRIMARY_CLUSTER.api)
        if primary and "uid" in resource:
            primary = names.beside(primary, name)
        return Parent(PRIMARY_CLUSTER.path, primary) if primary else None

    async def check_adoption(
        self, resolver: Resolver, client: AlloyDB, obj: AlloyDBCluster, name: str, actual: Message
    ) -> None:
        source = value_at(actual, "backupSource.backupName")
        if source and pinned_name(obj) and not made_for(actual):
            backup = await client.get(names.beside(source, name)) or {}
            if backup.get("clusterUid") == obj.status.uid:
                return  # someone has restored the object's lost cluster by hand
        await check_cluster(resolver, obj, "spec.resourceID", name, actual)
        await super().check_adoption(resolver, client, obj, name, actual)

    def remember(self, obj: AlloyDBCluster, desired: Desired, actual: Message, memory: Memory) -> Memory:
        """Only an edit promotes. A primary that a switchover made a secondary must not be promoted back."""
        was_ready = (
            obj.status.is_true("Ready") and obj.status.observed_state.get("clusterType") == "SECONDARY"
        )
        agreed = memory.secondary or was_ready or obj.spec.cluster_type == "SECONDARY"
        return replace(memory, secondary=agreed and actual.get("clusterType") == "SECONDARY")

    def conflicts(self, obj: AlloyDBCluster, rows: list[Row], actual: Message | None) -> Errors:
        return restore.conflicts(obj.spec, actual) if actual else iter(())

    def keeps_data(
        self, obj: AlloyDBCluster, desired: Desired, actual: Message | None, memory: Memory
    ) -> bool:
        if actual is not None:
            return "backupSource" in actual
        # The source that the lost cluster once came from is out of date, so it takes a new one, or consent.
        sources = (field for field in restore.FIELDS if field in desired.values)
        consent = obj.metadata.annotations.get(RESTORE_LOST) == obj.status.uid
        return any(consent or desired.values[field] != memory.sent.get(field.path) for field in sources)

    async def recovery_advice(self, client: AlloyDB, obj: AlloyDBCluster) -> str:
        return await restore.advice(client, obj)

    def status(self, name: str, actual: Message) -> ClusterStatus:
        backups = actual.get("continuousBackupInfo") or {}
        backups = {**backups, "encryptionInfo": list(encryption_info(backups))}
        return ClusterStatus(
            external_ref=name,
            name=name,
            uid=actual.get("uid", ""),
            observed_state={key: actual[key] for key in ("clusterType", "databaseVersion") if key in actual},
            database_version=actual.get("databaseVersion", ""),
            encryption_info=encryption_info(actual),
            continuous_backup_info=list_of_one(
                backups, "earliestRestorableTime", "enabledTime", "schedule", "encryptionInfo"
            ),
            backup_source=list_of_one(actual.get("backupSource"), "backupName"),
            migration_source=list_of_one(
                actual.get("migrationSource"), "hostPort", "referenceId", "sourceType"
            ),
        )

    def export(self, actual: Message) -> Message:
        spec = super().export(actual)
        if primary := self.parent(actual["name"], actual):
            put(spec, PRIMARY_CLUSTER.path.removeprefix("spec."), {"external": primary.name})
        policy = spec.get("automatedBackupPolicy", {})
        if not value_at(policy, "weeklySchedule.startTimes"):
            policy.pop("weeklySchedule", None)
        return spec

    async def creation(self, resolver: Resolver, obj: AlloyDBCluster, desired: Desired) -> Mutation:
        body = to_api(desired.values)
        if "continuousBackupConfig" in body:
            body["continuousBackupConfig"].setdefault("enabled", True)
        if source := await restore.source_of(resolver, obj):
            body.pop("initialUser", None)  # a restored cluster has the users of its source
            return Mutation("restore", desired.name, body, options=source)
        secondary = desired.values[CLUSTER_TYPE] == "SECONDARY"
        return Mutation("createsecondary" if secondary else "create", desired.name, body)

    def transition(
        self, obj: AlloyDBCluster, desired: Desired, actual: Message, memory: Memory
    ) -> Mutation | None:
        # The field must say so. Merely dropping it is not a request to fail over.
        asked = obj.spec.cluster_type == "PRIMARY" and memory.secondary and pinned_name(obj)
        return Mutation("promote", desired.name, settles=(CLUSTER_TYPE,)) if asked else None

    def deletion(self, obj: AlloyDBCluster, name: str, actual: Message) -> Mutation:
        return Mutation(
            "delete", name, options={"force": True} if obj.spec.deletion_policy == "FORCE" else {}
        )

    async def ends_database(
        self, resolver: Resolver, obj: AlloyDBCluster, actual: Message, going: bool
    ) -> list[Resource]:
        return [obj]

    def cautions(self, mutation: Mutation) -> Iterator[str]:
        if mutation.verb == "promote":
            yield _NO_WAY_BACK
        if PASSWORD.mask in mutation.mask:
            yield (
                "Google describes initialUser only for creation, so the new value may have no effect; "
                "to change the password for certain, manage that user with an AlloyDBUser"
            )

    async def obstacle(
        self, resolver: Resolver, client: AlloyDB, obj: AlloyDBCluster, mutation: Mutation
    ) -> order.Obstacle | None:
        name = mutation.target
        if mutation.verb == "restore":
            return await restore.obstacle(resolver, client, obj, mutation.options)
        if mutation.creates:
            primary = self.parent(name, mutation.body or {})
            return order.unready(primary.name, await client.get(primary.name)) if primary else None
        cluster = await client.get(name)
        if cluster is None:
            return None
        instances = await client.list_in(name, "instance")
        if obstacle := order.busy(cluster, instances, in_maintenance_too=True):
            return obstacle
        if mutation.verb == "promote":
            return order.without_ready(name, "SECONDARY", instances)
        if mutation.verb == "delete":
            return order.replicated(cluster) or (None if mutation.options else _occupied(instances))
        return None


def _promotes(obj: AlloyDBCluster, old: AlloyDBCluster) -> bool:
    return (old.spec.cluster_type, obj.spec.cluster_type) == ("SECONDARY", "PRIMARY")


def _secondary_errors(obj: AlloyDBCluster) -> Errors:
    spec = obj.spec
    if spec.cluster_type != "SECONDARY":
        # After a promotion the field may stay, so that a failover is an edit of one field.
        if spec.secondary_config is not None and not (spec.cluster_type == "PRIMARY" and pinned_name(obj)):
            yield _ONLY_FOR_SECONDARY
        return
    if spec.primary_ref is None:
        yield FieldError(PRIMARY_CLUSTER.path, "is required for a SECONDARY cluster")
    if spec.initial_user is not None:
        yield FieldError("spec.initialUser", "is not for a SECONDARY cluster, which has its primary's users")


def _occupied(instances: list[Message]) -> order.Obstacle | None:
    if not instances:
        return None
    advice = "delete them, or set spec.deletionPolicy to FORCE, which deletes them with the cluster"
    if order.of_type(instances, "SECONDARY"):
        advice = "a secondary instance goes only with its cluster, so set spec.deletionPolicy to FORCE"
    return order.Obstacle(
        f"blocked by its instances: {order.listed(each['name'] for each in instances)}; {advice}"
    )
