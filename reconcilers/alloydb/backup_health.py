"""The condition `Restorable` of a cluster, and its metrics: its last good backup, and whether one failed or is late."""

import asyncio
from collections.abc import AsyncIterator, Hashable, Iterator
from contextlib import asynccontextmanager
from datetime import datetime, timedelta
from typing import NamedTuple

from cachetools import TTLCache
from msgspec.structs import replace
from prometheus_client.core import GaugeMetricFamily, Metric

from reconcilers.alloydb import names
from reconcilers.alloydb.adapters.schedules import DAYS
from reconcilers.alloydb.admin.client import AlloyDB, CloudError
from reconcilers.alloydb.admin.mapping import Message, value_at
from reconcilers.alloydb.engine import reconciliation
from reconcilers.alloydb.engine.session import Session
from reconcilers.alloydb.holders import in_cluster
from reconcilers.alloydb.records import MEMORY, encode, memory_of, operation_of, pinned_name
from reconcilers.alloydb.types import AlloyDBBackup, AlloyDBCluster, AlloyDBInstance, Resource
from reconcilers.api import (
    ConditionStatus,
    Context,
    Environment,
    Informer,
    Outcome,
    Telemetry,
    now,
    timestamp,
)

# It sorts after `Ready`, so scripts that read the first condition still get that.
RESTORABLE = "Restorable"
NEXT_STEPS = {
    "BackupFailed": "Read why in Cloud Logging, and take a backup now with an AlloyDBBackup.",
    "BackupOverdue": "Check that the primary instance runs, and take a backup now with an AlloyDBBackup.",
}
# Google picks the hour of a continuous backup, and a large one takes hours.
_GRACE = timedelta(hours=12)
_LIST_SECONDS = 60


class Health(NamedTuple):
    status: ConditionStatus
    reason: str
    message: str
    last_good: datetime | None = None
    earliest: datetime | None = None
    overdue_at: datetime | None = None


def judge(
    cluster: Message | None, primary: Message | None, backups: list[Message], moment: datetime
) -> Health:
    """Pure. `backups` are the cluster's own."""
    good, failed = (_newest(backups, state) for state in ("READY", "FAILED"))
    last = _time(good, "createTime")
    earliest = _time(cluster, "continuousBackupInfo.earliestRestorableTime")
    facts = "It has no good backup"
    if good and last:
        facts = f"Its last good backup is {names.id_of(good['name'])}, of {timestamp(last)}"
    if cluster and earliest:
        # Once the window is full its start moves on, and a message with that time would change on every pass.
        days = value_at(cluster, "continuousBackupConfig.recoveryWindowDays") or 14
        full = moment - earliest > timedelta(days=days, minutes=-10)
        span = f"in the last {days} days" if full else f"since {timestamp(earliest)}"
        facts += f". It can be restored to any time {span}"
    elif good:
        earliest = min(
            filter(None, (_time(each, "createTime") for each in backups if each.get("state") == "READY"))
        )
        facts += f". Its oldest is of {timestamp(earliest)}"

    def health(status: ConditionStatus, reason: str, news: str, due: datetime | None = None) -> Health:
        return Health(status, reason, f"{news}. {facts}" if news else facts, last, earliest, due)

    if cluster is None:
        return health("Unknown", "NoCluster", "The cluster is gone")
    if failed and (last is None or last < datetime.fromisoformat(failed["createTime"])):
        return health("False", "BackupFailed", f"The backup {names.id_of(failed['name'])} failed")
    if primary is None:
        return health("Unknown", "NoPrimaryInstance", "Backups are taken only through a primary instance")
    if (gap := _longest_gap(cluster)) is None:
        return health("Unknown", "NoSchedule", "Continuous and automated backups are both off")
    starts = (last, _time(primary, "createTime"), _time(cluster, "continuousBackupInfo.enabledTime"))
    due = max(filter(None, starts), default=moment) + gap
    if moment >= due + _GRACE:
        return health("False", "BackupOverdue", f"A backup was due by {timestamp(due)}")
    if good is None:
        return health("Unknown", "NoBackupYet", f"The first backup is due by {timestamp(due)}", due + _GRACE)
    return health("True", "BackedUp", "", due + _GRACE)


def _newest(backups: list[Message], state: str) -> Message | None:
    matching = (each for each in backups if "createTime" in each and each.get("state") == state)
    return max(matching, key=lambda each: datetime.fromisoformat(each["createTime"]), default=None)


def _time(message: Message | None, path: str) -> datetime | None:
    text = value_at(message or {}, path)
    return datetime.fromisoformat(text) if text else None


def _longest_gap(cluster: Message) -> timedelta | None:
    """Between two scheduled backups. A schedule that names no days means every day."""
    days: set[int] = set()
    for switch, schedule in (
        ("continuousBackupConfig.enabled", "continuousBackupInfo.schedule"),
        ("automatedBackupPolicy.enabled", "automatedBackupPolicy.weeklySchedule.daysOfWeek"),
    ):
        if value_at(cluster, switch):
            days.update(map(DAYS.index, value_at(cluster, schedule) or DAYS))
    gaps = (min((other - day - 1) % 7 + 1 for other in days) for day in days)
    return timedelta(days=max(gaps)) if days else None


class Monitor:
    """Holds each cluster's last verdict for the metrics, and lets the clusters of a region share one list."""

    def __init__(self, clusters: Informer[AlloyDBCluster]) -> None:
        self.verdicts: dict[str, Health] = {}
        self._clusters = clusters
        self._lists: TTLCache[Hashable, list[Message]] = TTLCache(16, _LIST_SECONDS)
        self._listing = asyncio.Lock()

    async def backups(self, client: AlloyDB, region: str, version: Hashable) -> list[Message]:
        """A list of up to a minute ago, unless `version` is new."""
        async with self._listing:
            if (found := self._lists.get((region, version))) is None:
                found = self._lists[region, version] = await client.list_in(region, "backup")
        return found

    def forget(self, old: AlloyDBCluster | None, new: AlloyDBCluster | None) -> None:
        if old and not new:
            self.verdicts.pop(old.metadata.uid, None)

    def metrics(self) -> Iterator[Metric]:
        def gauge(name: str, summary: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(
                f"pilothouse_alloydb_{name}", summary, labels=("namespace", "name", *labels)
            )

        state = gauge(
            "restorable", "1 for the state of a cluster's condition Restorable.", "status", "reason"
        )
        last = gauge("last_backup_timestamp_seconds", "When a cluster's last good backup began.")
        earliest = gauge("earliest_restorable_timestamp_seconds", "How far back a cluster can be restored.")
        for key, cluster in self._clusters.objects.items():
            if health := self.verdicts.get(cluster.metadata.uid):
                state.add_metric((*key, health.status, health.reason), 1)
                for family, moment in ((last, health.last_good), (earliest, health.earliest)):
                    if moment:
                        family.add_metric(key, moment.timestamp())
        yield from (state, last, earliest)


@asynccontextmanager
async def monitor(env: Environment) -> AsyncIterator[Monitor]:
    with env.cache.watch(AlloyDBCluster) as clusters:
        shared = Monitor(clusters)
        unsubscribe = clusters.subscribe(shared.forget)
        try:
            with env.expose(Telemetry(name="alloydb-backups", metrics=shared.metrics)):
                yield shared
        finally:
            unsubscribe()


async def reconcile(ctx: Context, obj: Resource) -> None:
    """A cluster's pass. Its backups are looked at also when it is not Ready, but not on each poll of an operation."""
    try:
        await reconciliation.reconcile(ctx, obj)
    except Outcome:
        await _report(await Session.open(ctx, obj))
        raise
    await _report(await Session.open(ctx, obj))


async def _report(session: Session) -> None:
    ctx, name, operation = session.ctx, pinned_name(session.obj), operation_of(session.obj)
    if not name or (operation and not operation.error):
        return
    try:
        health = await _examine(session, name)
    except CloudError as error:
        health = Health("Unknown", "CannotTell", f"Cannot read the backups: {error}")
    if health.overdue_at:
        ctx.requeue_after(
            min((health.overdue_at - now()).total_seconds() + 1, reconciliation.next_check(session.obj))
        )
    ctx.use(monitor).verdicts[session.obj.metadata.uid] = health
    ctx.mark(RESTORABLE, health.status, health.reason, health.message)


async def _examine(session: Session, name: str) -> Health:
    ctx, obj, objects = session.ctx, session.obj, session.resolver.objects
    # Read so that a new instance or a finished backup starts a pass.
    await in_cluster(objects, AlloyDBInstance, name, obj.metadata.namespace)
    taken = tuple(map(pinned_name, await objects.find(AlloyDBBackup, _by_namespace, obj.metadata.namespace)))

    cluster = await session.client.get(name, view="CLUSTER_VIEW_CONTINUOUS_BACKUP")
    if cluster and cluster.get("uid") != obj.status.uid:
        cluster = None
    instances = await session.client.list_in(name, "instance") if cluster else []
    primary = next((each for each in instances if each.get("instanceType") == "PRIMARY"), None)
    memory = memory_of(obj)
    if memory and primary and primary.get("state") not in ("CREATING", "FAILED"):
        await ctx.annotate({MEMORY: encode(replace(memory, served_by=primary["uid"]))})
    version = object() if ctx.requested else taken
    backups = await ctx.use(monitor).backups(session.client, names.parent_of(name), version)
    return judge(
        cluster, primary, [each for each in backups if each.get("clusterUid") == obj.status.uid], now()
    )


def _by_namespace(obj: Resource) -> str:
    return obj.metadata.namespace
