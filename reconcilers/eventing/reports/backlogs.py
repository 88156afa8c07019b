"""How many events wait in each queue, and since when. Pub/Sub tells this only through Cloud Monitoring.

The leader reads them, and serves the figures as metrics and to the dashboard.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager
from typing import Literal

import structlog
from prometheus_client.core import GaugeMetricFamily, Metric

from reconcilers.api import (
    Environment,
    Informer,
    Key,
    Lease,
    Namespace,
    Object,
    Telemetry,
    Value,
    read_replica,
)
from reconcilers.cloud.monitoring import MonitoringError, Point, open_monitoring
from reconcilers.eventing.queues.index import StoredQueue
from reconcilers.eventing.queues.provisioner import provisioner
from reconcilers.eventing.queues.specs import (
    ORDER_READY,
    Policy,
    dead_letter_queue_id,
    name_in,
    namespace_in,
    order_queue,
    queue_id,
)
from reconcilers.eventing.reports.delivery_health import DATA_PLANE_LEASES
from reconcilers.eventing.reports.sampler import Sampler
from reconcilers.eventing.reports.traffic import total, traffic_of
from reconcilers.eventing.settings import BACKLOG_SECONDS
from reconcilers.eventing.types import Broker, Trigger, inlet_name

log = structlog.get_logger()

# The manager serves a BacklogReport at `/detail/shared/backlogs?namespace=`.
BACKLOGS = "backlogs"
BACKLOG_PERMISSION = "monitoring.timeSeries.list"
SOURCES = "(sources)"

QueueRole = Literal["broker", "retry", "dead_letters", "source", "kept"]


class QueueBacklog(Value, frozen=True, array_like=True):
    # By `inlet_name` or `backlog_name`. The sources' dead letters have SOURCES, and a kept queue its ID.
    name: str
    queue: QueueRole
    events: int
    # None if Monitoring has the count but not the age.
    oldest_seconds: int | None
    # When Google sampled it, in Unix seconds.
    sampled: int


class KeptQueue(Value, frozen=True):
    """A queue whose object is deleted."""

    id: str
    # The plural of the object's kind, or `dead_letters`.
    resource: str
    name: str
    # Unix seconds.
    until: int
    # Whether it stays until then even if it is empty.
    retained: bool
    # False if its Namespace is gone or has been made again, or if that is not known.
    same_namespace: bool


class BacklogReport(Value, frozen=True):
    """A queue that is not listed has no recent sample. `problem` says why, if that is known."""

    queues: tuple[QueueBacklog, ...] = ()
    problem: str = ""
    kept: tuple[KeptQueue, ...] = ()


def backlog_name(kind: str, name: str, inlet: str = "") -> str:
    """Of a target's retry queue: `NAME` for a Trigger, `Channel:NAME/UID` for a subscriber, else `KIND/NAME`."""
    return name if kind == Trigger.KIND.name else f"{inlet or kind}/{name}"


def kept_among(
    queues: Iterable[StoredQueue], uid_of: Callable[[str], str | None] = lambda _: None
) -> tuple[KeptQueue, ...]:
    return tuple(
        KeptQueue(
            each.id,
            each.resource,
            name_in(each.id),
            each.until,
            each.policy is Policy.RETAIN,
            each.namespace_uid == uid_of(namespace_in(each.id)),
        )
        for each in sorted(queues, key=lambda each: each.id)
        if each.until
    )


class Backlogs:
    def __init__(
        self,
        env: Environment,
        brokers: Informer[Broker],
        triggers: Informer[Trigger],
        namespaces: Informer[Namespace],
        leases: Informer[Lease],
    ) -> None:
        self._env = env
        self._brokers = brokers
        self._triggers = triggers
        self._namespaces = namespaces
        self._leases = leases
        self._queued: dict[Key, int] = {}
        self._index = env.use(provisioner).index
        # By uid, the queues of sources, Channels and subscribers, whose status has no room for them.
        self.of_sources: dict[str, dict[QueueRole, tuple[Key, str]]] = {}
        self._by_namespace: dict[str, list[QueueBacklog]] = {}
        self._problem = "" if env.settings[BACKLOG_SECONDS] else f"{BACKLOG_SECONDS.name} is 0"

    def report(self, query: Mapping[str, str]) -> BacklogReport:
        """With no namespace, it has the kept queues of all."""
        namespace = query.get("namespace", "")
        kept = kept_among(self._index.in_namespace(namespace) if namespace else self._index, self._uid_of)
        everywhere = (
            each for queues in self._by_namespace.values() for each in queues if each.queue == "kept"
        )
        return BacklogReport(
            tuple(self._by_namespace.get(namespace, ()) if namespace else everywhere), self._problem, kept
        )

    def add_source(self, source: Object, role: QueueRole, id: str) -> None:
        namespace, name = source.key
        name = {"retry": f"{source.KIND.name}/{name}", "dead_letters": SOURCES}.get(role, name)
        self.add(source.metadata.uid, namespace, name, role, id)

    def add(self, uid: str, namespace: str, name: str, role: QueueRole, id: str) -> None:
        self.of_sources.setdefault(uid, {})[role] = Key(namespace, name), id

    def forget(self, uid: str) -> None:
        self.of_sources.pop(uid, None)

    def metrics(self) -> Iterator[Metric]:
        labels = ["namespace", "name", "queue"]
        events = GaugeMetricFamily("pilothouse_queue_events", "Events that wait in the queue.", labels=labels)
        ages = GaugeMetricFamily(
            "pilothouse_queue_oldest_event_age_seconds",
            "How long its oldest event has waited.",
            labels=labels,
        )
        samples = []
        for namespace, backlogs in self._by_namespace.items():
            for each in backlogs:
                events.add_metric([namespace, each.name, each.queue], each.events)
                if each.oldest_seconds is not None:
                    ages.add_metric([namespace, each.name, each.queue], each.oldest_seconds)
                samples.append(each.sampled)
        yield from (events, ages)
        if samples:
            summary = "The age of the oldest of the samples that the queues' figures come from."
            yield GaugeMetricFamily(
                "pilothouse_queue_sample_age_seconds", summary, time.time() - min(samples)
            )
        if self._env.settings[BACKLOG_SECONDS]:
            summary = "1 while Cloud Monitoring cannot be read, and the queues have no figures."
            yield GaugeMetricFamily("pilothouse_queue_backlog_unknown", summary, bool(self._problem))

    async def follow(self, seconds: float) -> None:
        # No sample exists yet for a new queue, and a starting leader has better things to do.
        await asyncio.sleep(min(seconds, 15))
        async with open_monitoring(self._env.settings) as monitoring:
            sampler = Sampler()
            while True:
                try:
                    await sampler.read(monitoring, {id for _, _, id in self._queues()}, self._stirred())
                    self._take(sampler.counts, sampler.ages)
                except MonitoringError as error:
                    if not self._problem:
                        log.warning(
                            "cannot read the queues' backlogs", error=str(error), needs=BACKLOG_PERMISSION
                        )
                    self._by_namespace, self._problem = {}, str(error)
                await asyncio.sleep(seconds)

    def _stirred(self) -> list[str]:
        """The queues of whatever the replicas have reported queueing for since the last call."""
        replicas = filter(None, map(read_replica, self._leases.objects.values()))
        traffic, before = total(traffic_of(each.report) for each in replicas), self._queued
        self._queued = {
            Key(each.namespace, inlet_name(each.kind, each.name)): each.accepted + each.replies
            for each in traffic.inlets
        }
        for target in traffic.targets:
            key = Key(target.namespace, backlog_name(target.kind, target.name, target.inlet))
            self._queued[key] = self._queued.get(key, 0) + target.retried + target.parked
        changed = {key for key, number in self._queued.items() if number != before.get(key, 0)}
        return [id for key, _, id in self._queues() if key in changed]

    def _uid_of(self, name: str) -> str | None:
        namespace = self._namespaces.get(Key("", name))
        return namespace.metadata.uid if namespace else None

    def _take(self, counts: Mapping[str, Point], ages: Mapping[str, Point]) -> None:
        self._by_namespace, self._problem = {}, ""
        # An ordered Trigger has two queues, which count as one.
        read = defaultdict[tuple[Key, QueueRole], list[str]](list)
        for key, role, id in self._queues():
            if id in counts:
                read[key, role].append(id)
        for ((namespace, name), role), ids in read.items():
            events = sum(counts[id].value for id in ids)
            age = max((ages[id].value for id in ids if id in ages), default=None if events else 0)
            backlog = QueueBacklog(name, role, events, age, counts[ids[0]].time)
            self._by_namespace.setdefault(namespace, []).append(backlog)

    def _queues(self) -> Iterator[tuple[Key, QueueRole, str]]:
        for broker in self._brokers.objects.values():
            yield broker.key, "broker", queue_id(broker)
            yield broker.key, "dead_letters", dead_letter_queue_id(broker)
        for trigger in self._triggers.objects.values():
            yield trigger.key, "retry", queue_id(trigger)
            if trigger.status.condition(ORDER_READY):
                yield trigger.key, "retry", order_queue(trigger).reported_by(trigger)
        yield from {(key, role, id) for each in self.of_sources.values() for role, (key, id) in each.items()}
        for queue in self._index:
            if queue.until:
                yield Key(namespace_in(queue.id), queue.id), "kept", queue.id


@asynccontextmanager
async def backlogs(env: Environment) -> AsyncIterator[Backlogs]:
    with (
        env.cache.watch(Broker) as brokers,
        env.cache.watch(Trigger) as triggers,
        env.cache.watch(Namespace) as namespaces,
        env.cache.watch(Lease, env.settings.namespace, labels=DATA_PLANE_LEASES) as leases,
    ):
        made = Backlogs(env, brokers, triggers, namespaces, leases)
        with env.expose(Telemetry(name=BACKLOGS, metrics=made.metrics, detail=made.report)):
            async with asyncio.TaskGroup() as tasks:
                if seconds := env.settings[BACKLOG_SECONDS]:
                    tasks.create_task(made.follow(seconds))
                yield made
