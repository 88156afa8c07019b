"""A cluster's two restore sources. They are followed only to create the cluster, so they may be deleted afterwards."""

import json
import re
from collections.abc import Iterator
from datetime import datetime

from reconcilers.alloydb import names
from reconcilers.alloydb.adapters.adapter import reference
from reconcilers.alloydb.adapters.validation import EXTERNAL, Errors, ref_errors
from reconcilers.alloydb.admin import order
from reconcilers.alloydb.admin.client import AlloyDB, CloudError
from reconcilers.alloydb.admin.fields import Field, Refers
from reconcilers.alloydb.admin.mapping import Message, value_at
from reconcilers.alloydb.annotations import ALLOW_RECREATE, RESTORE_LOST
from reconcilers.alloydb.holders import check_backup, check_cluster
from reconcilers.alloydb.records import pinned_name
from reconcilers.alloydb.references import Resolver
from reconcilers.alloydb.types import AlloyDBBackup, AlloyDBCluster, ClusterSpec, Ref
from reconcilers.api import FieldError, Reference

FROM_BACKUP = Field("spec.restoreBackupSource", "", "", readable=False, removable=True)
FROM_TIME = Field("spec.restoreContinuousBackupSource", "", "", readable=False, removable=True)
FIELDS = (FROM_BACKUP, FROM_TIME)

_MAX_LISTED = 5
_BACKUP_REF = f"{FROM_BACKUP.path}.backupNameRef"
_CLUSTER_REF = f"{FROM_TIME.path}.clusterRef"
_RFC_3339 = re.compile(r"2\d{3}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-]\d\d:\d\d)", re.ASCII)


def errors(spec: ClusterSpec) -> Errors:
    backup, moment = spec.restore_backup_source, spec.restore_continuous_backup_source
    if backup and moment:
        yield FieldError(FROM_TIME.path, f"cannot be set together with {FROM_BACKUP.path}")
    elif (backup or moment) and spec.cluster_type == "SECONDARY":
        path = FROM_BACKUP.path if backup else FROM_TIME.path
        yield FieldError(path, "is not for a SECONDARY cluster, which copies its primary")
    elif backup:
        form = "projects/PROJECT/locations/LOCATION/backups/ID"
        yield from ref_errors(_BACKUP_REF, backup.backup_name_ref, names.BACKUP, form)
    elif moment:
        yield from ref_errors(_CLUSTER_REF, moment.cluster_ref, *EXTERNAL[Refers.CLUSTER])
        if not _is_time(moment.point_in_time):
            message = f"{moment.point_in_time!r} is no RFC 3339 time; write one like 2025-06-30T14:05:00Z"
            yield FieldError(f"{FROM_TIME.path}.pointInTime", message)


def refers_to(obj: AlloyDBCluster) -> Iterator[Reference]:
    if backup := obj.spec.restore_backup_source:
        yield from reference(obj, backup.backup_name_ref, AlloyDBBackup)
    if moment := obj.spec.restore_continuous_backup_source:
        yield from reference(obj, moment.cluster_ref)


def conflicts(spec: ClusterSpec, actual: Message) -> Errors:
    """A cluster that merely has the name must not pass for the restored one."""
    backup = spec.restore_backup_source
    if not (backup or spec.restore_continuous_backup_source) or actual.get("state") != "READY":
        return
    path = FROM_BACKUP.path if backup else FROM_TIME.path
    advice = (
        "a restore makes a new cluster, so choose another name, or remove this field to keep that cluster"
    )
    source = value_at(actual, "backupSource.backupName")
    wanted = backup.backup_name_ref.external if backup and backup.backup_name_ref else ""
    if "backupSource" not in actual:
        yield FieldError(path, f"{actual['name']} exists, and was not restored; {advice}")
    elif source and wanted and names.without_project(source) != names.without_project(wanted):
        yield FieldError(path, f"{actual['name']} exists, and was restored from {source}; {advice}")


async def source_of(resolver: Resolver, obj: AlloyDBCluster) -> Message:
    """The source as the request to restore names it. Empty if the spec has none."""
    if backup := obj.spec.restore_backup_source:
        name = await resolver.resource(obj, _BACKUP_REF, backup.backup_name_ref or Ref(), AlloyDBBackup)
        source = {"backupSource": {"backupName": name}}
    elif moment := obj.spec.restore_continuous_backup_source:
        name = await resolver.resource(obj, _CLUSTER_REF, moment.cluster_ref or Ref(), AlloyDBCluster)
        source = {"continuousBackupSource": {"cluster": name, "pointInTime": moment.point_in_time}}
    else:
        return {}
    resolver.check_project(obj, name)
    return source


async def obstacle(
    resolver: Resolver, client: AlloyDB, obj: AlloyDBCluster, source: Message
) -> order.Obstacle | None:
    """Waits for the source to be ready, and raises `Stalled` if its data is another tenant's."""
    if name := value_at(source, "backupSource.backupName"):
        backup = await client.get(name)
        await check_backup(resolver, client, obj, _BACKUP_REF, name, backup)
        return order.unready(name, backup)
    name = source["continuousBackupSource"]["cluster"]
    cluster = await client.get(name)
    await check_cluster(resolver, obj, _CLUSTER_REF, name, cluster)
    if cluster and not value_at(cluster, "continuousBackupConfig.enabled"):
        return order.Obstacle(
            f"{order.called(name)} has continuous backup off; restore from a backup instead"
        )
    return order.unready(name, cluster)


async def advice(client: AlloyDB, obj: AlloyDBCluster) -> str:
    """For a lost cluster: the backups that exist, and the command that restores the newest."""
    empty = f"To accept an empty cluster, remove any restore source and annotate this object with {ALLOW_RECREATE}=true"
    try:
        backups = await _backups_of(client, obj)
    except CloudError as error:
        return f"Its backups cannot be listed ({error.code}). Name one in {_BACKUP_REF}. {empty}"
    if not backups:
        return f"It has no backup in its own location. If there is one elsewhere, name it in {_BACKUP_REF}. {empty}"
    listed = ", ".join(
        f"{names.id_of(each['name'])} ({each['createTime'][:19]}Z)" for each in backups[:_MAX_LISTED]
    )
    more = f" and {len(backups) - _MAX_LISTED} older" if len(backups) > _MAX_LISTED else ""
    patch, again = patch_to_restore(obj, backups[0]["name"]), ""
    if obj.status.backup_source:
        again = (
            f" It was itself restored, and that source is used again only with the annotation {RESTORE_LOST}."
        )
    command = f"kubectl patch alloydbcluster {obj.key.name} -n {obj.key.namespace}"
    command += f" --type=merge -p '{json.dumps(patch)}'"
    return f"Its backups: {listed}{more}.{again} {empty}. To restore the newest backup: {command}"


def patch_to_restore(obj: AlloyDBCluster, backup: str) -> Message:
    ref = {"external": names.beside(backup, pinned_name(obj)), "name": None, "namespace": None}
    patch: Message = {
        "spec": {"restoreBackupSource": {"backupNameRef": ref}, "restoreContinuousBackupSource": None}
    }
    # The spec too, as the cluster may have been restored and lost again before any pass saw it.
    if obj.status.backup_source or obj.spec.restore_backup_source:
        patch["metadata"] = {"annotations": {RESTORE_LOST: obj.status.uid}}
    return patch


async def _backups_of(client: AlloyDB, obj: AlloyDBCluster) -> list[Message]:
    """Newest first. They go by uid, since another tenant may once have had a cluster of this name."""
    found = await client.list_in(names.parent_of(pinned_name(obj)), "backup")
    origins = {
        names.without_project(each["backupName"]) for each in obj.status.backup_source if "backupName" in each
    }
    own = (
        each
        for each in found
        if each.get("state") == "READY"
        and (each.get("clusterUid") == obj.status.uid or names.without_project(each["name"]) in origins)
    )
    return sorted(own, key=lambda each: datetime.fromisoformat(each["createTime"]), reverse=True)


def _is_time(text: str) -> bool:
    try:
        datetime.fromisoformat(text)
    except ValueError:
        return False
    return bool(_RFC_3339.fullmatch(text))
