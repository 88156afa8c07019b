"""The backup that comes before a database is taken down, and stays in the cloud.

AlloyDB backs a cluster up only while its primary instance runs. So the first object whose delete begins the end
takes it, be that a user, the instance or the cluster, and the others find it by its label.
"""

import re

from reconcilers.alloydb import names
from reconcilers.alloydb.admin.client import Mutation
from reconcilers.alloydb.admin.mapping import Message, value_at
from reconcilers.alloydb.annotations import MADE_FOR, SKIP_LAST_BACKUP, made_for, skips_last_backup
from reconcilers.alloydb.engine import operations
from reconcilers.alloydb.engine.session import Session
from reconcilers.alloydb.holders import holder_of
from reconcilers.alloydb.records import NEVER_SERVED, memory_of
from reconcilers.alloydb.types import AlloyDBCluster, Resource
from reconcilers.api import Namespace, Outcome, seconds_since

# A label. Its value is the uid of the primary instance through which the backup was taken.
_LAST_OF = "pilothouse-last-backup-of"
_NAME = re.compile(r"-last-\w{8}-\d+$")
# A delete that is held up after its backup takes another after this long. The time doubles with each.
_FRESH_SECONDS = 3600
# For Google's clock against the API server's, and for the objects of a namespace, which are deleted one by one.
_SLACK_SECONDS = 60
_SKIP = f"To delete without a backup, annotate the object with {SKIP_LAST_BACKUP}=true"


async def ensure(session: Session, name: str, causes: list[Resource]) -> None:
    """Returns once the data of the cluster `name` is safe. `causes` are the objects whose deletion ends it."""
    cluster = await session.client.get(name)
    if cluster is None or cluster.get("clusterType") == "SECONDARY" or cluster.get("state") == "DELETING":
        return
    holder = await holder_of(session.resolver, session.obj, AlloyDBCluster, name, cluster.get("uid", ""))
    namespace = await session.ctx.fetch(Namespace, session.obj.metadata.namespace)
    if any(each and skips_last_backup(each) for each in (session.obj, *causes, holder, namespace)):
        return
    owner = holder.metadata.namespace if holder else made_for(cluster) or session.obj.metadata.namespace
    try:
        backup = await _last_backup(session, name, cluster, owner)
    except Outcome as outcome:
        if outcome.reason != session.busy:
            outcome.args = (f"{outcome}. {_SKIP}",)
        raise
    if backup:
        path = names.beside(backup["name"], name)
        until = f" until {backup['expiryTime'][:10]}" if "expiryTime" in backup else ""
        session.ctx.event(
            "LastBackup",
            f"The last backup of {name} stays in the cloud{until}. To restore it, apply the AlloyDBCluster in "
            f"namespace {owner} with spec.restoreBackupSource.backupNameRef.external set to {path}",
            warning=False,
            lasting=True,
        )


async def _last_backup(session: Session, name: str, cluster: Message, owner: str) -> Message | None:
    """None if there is nothing to lose."""
    instances = await session.client.list_in(name, "instance")
    primary = next((each for each in instances if each.get("instanceType") == "PRIMARY"), None)
    if primary and primary.get("state") == "DELETING":
        raise operations.waiting(session, session.busy, "waiting for the primary instance to be deleted")
    backups = [
        each
        for each in await session.client.list_in(names.parent_of(name), "backup")
        if each.get("clusterUid") == cluster.get("uid")
        and _LAST_OF in each.get("labels", {})
        and _NAME.search(each["name"])
    ]
    backups.sort(key=lambda each: -seconds_since(each.get("createTime")))
    if primary is None or primary.get("state") == "FAILED":
        return await _taken_earlier(session, name, cluster, backups)

    ours = [each for each in backups if each["labels"][_LAST_OF] == primary["uid"]]
    last = ours[-1] if ours else {}
    if last.get("state") == "READY" and _is_fresh(session.obj, last, len(ours)):
        return last
    if last.get("state") in ("CREATING", "DELETING"):
        raise operations.waiting(session, session.busy, f"waiting for the last backup, {last['name']}")
    if (state := primary.get("state")) != "READY":
        raise operations.waiting(
            session, session.failure, f"cannot take a last backup: the instance is {state}"
        )
    body = {"clusterName": name, "type_": "ON_DEMAND", "labels": {MADE_FOR: owner, _LAST_OF: primary["uid"]}}
    if key := value_at(cluster, "encryptionConfig.kmsKeyName"):
        body["encryptionConfig"] = {"kmsKeyName": key}
    # Two objects that ask at once choose the same name, so they take one backup between them.
    number = max((int(each["name"].rpartition("-")[2]) for each in ours), default=0)
    prefix = f"{names.parent_of(name)}/backups/{names.id_of(name)[:40]}-last-{primary['uid'][:8]}"
    call = Mutation("create", f"{prefix}-{number + 1}", body)
    if last.get("state") == "FAILED":
        call = Mutation("delete", f"{prefix}-{number}")
    return await operations.run_aside(session, "backup", call)


def _is_fresh(obj: Resource, backup: Message, count: int) -> bool:
    waited = seconds_since(backup.get("createCompletionTime") or backup.get("updateTime"))
    return _follows_delete(obj, backup) and waited < _FRESH_SECONDS * 2.0 ** (count - 1)


def _follows_delete(obj: Resource, backup: Message) -> bool:
    return (
        seconds_since(backup.get("createTime"))
        < seconds_since(obj.metadata.deletion_timestamp) + _SLACK_SECONDS
    )


async def _taken_earlier(
    session: Session, name: str, cluster: Message, backups: list[Message]
) -> Message | None:
    """For a cluster with no instance to back it up through."""
    obj, memory = session.obj, memory_of(session.obj)
    if not session.adapter.holds_data:
        return None  # the data stays in the cluster, whose own delete comes here too
    served_by = memory.served_by if memory else ""
    for backup in reversed(backups):
        complete = served_by in ("", NEVER_SERVED, backup["labels"][_LAST_OF]) or _follows_delete(obj, backup)
        if backup.get("state") == "READY" and complete:
            return backup
    if served_by == NEVER_SERVED:
        source = value_at(cluster, "backupSource.backupName")
        if (
            not source
            or cluster.get("state") != "READY"
            or await session.client.get(names.beside(source, name))
        ):
            return None
    raise operations.waiting(
        session,
        session.failure,
        f"{name} may hold data, and has no primary instance to take a last backup through. Add an AlloyDBInstance "
        f"to {obj.metadata.name}, and delete that once it is ready",
    )
