"""Keeps the read model equal to the cluster, with the same few watches however many people look."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine, Hashable, Iterable
from functools import partial
from typing import Any, Protocol, TypeVar

import aiohttp
from cachetools import LRUCache

from dashboard.model.diagnosis.explanations import Cause
from dashboard.model.diagnosis.grouping import Grouping
from dashboard.model.diagnosis.obstacles import Obstacles, Termination
from dashboard.model.diagnosis.outages import (
    WEBHOOK_CONFIGURATION,
    WEBHOOK_KIND,
    Expected,
    needed_workloads,
    outages,
)
from dashboard.model.objects.entries import Entry
from dashboard.model.objects.index import ObjectIndex
from dashboard.model.objects.kinds import Document, Kinds, ShownKind, slim_document, slim_event
from dashboard.model.replicas.api_server import ApiServerCheck
from dashboard.model.replicas.detail import Details
from dashboard.model.replicas.fleet import Fleet
from dashboard.model.replicas.history import History
from dashboard.model.rights import NamespaceRights
from dashboard.model.sign_outs import SignOuts
from dashboard.model.values import Ref
from reconcilers.kube.cache import Cache, Scope
from reconcilers.kube.client import Client
from reconcilers.kube.core import Event, Lease, Namespace
from reconcilers.kube.errors import ApiError, NotFound
from reconcilers.kube.informer import Informer
from reconcilers.kube.objects import Key, Object, as_kind
from reconcilers.kube.reviews import Reviewer
from reconcilers.runtime.manager.registry import Registry
from reconcilers.runtime.process import clock
from reconcilers.runtime.process.fairness import CpuThrottle
from reconcilers.runtime.process.replicas import REPLICA_LABEL, Replica, read_replica
from reconcilers.runtime.sdk.control_plane import CONTROL_PLANE_KEY, ControlPlane
from reconcilers.runtime.sdk.settings import Settings

V = TypeVar("V")

# A burst of changes becomes one update this often.
_FOLD_SECONDS = 0.2
# Reports grow stale and rights are withdrawn with no event to say so.
_MAX_QUIET_SECONDS = 2.0
_MAX_GROUPINGS = 32
_MAX_WHOLE = 16
_MAX_REMOVED = 1000


class FeatureModel(Protocol):
    """What one feature's pages need beyond the objects, such as eventing's targets-config."""

    async def run(self) -> None:
        """Keeps it current, and calls `ReadModel.notify` on each change."""

    async def wait_settled(self) -> None:
        """Returns once it has been read, or has failed for a reason that its pages will show."""


F = TypeVar("F", bound=FeatureModel)
FeatureModels = Iterable[Callable[["ReadModel"], FeatureModel]]


class ReadModel:
    """Use it only on its event loop. The answers made from it are frozen, so other threads may have them."""

    def __init__(
        self,
        client: Client,
        cache: Cache,
        details: Details,
        registry: Registry,
        settings: Settings,
        features: FeatureModels,
    ) -> None:
        self.client = client
        self.details = details
        self.registry = registry
        self.namespace = namespace = settings.namespace
        self.reviewer = Reviewer(client)
        self.rights = NamespaceRights(client)
        self.sign_outs = SignOuts(client, namespace, self.notify)
        self.time_share = CpuThrottle()
        self.kinds = Kinds(registry)
        self.objects = ObjectIndex()
        self.history = History()
        self.settings = settings
        self.cache = cache
        self._replicas: dict[Key, Replica] = {}
        self._shared: dict[Hashable, Any] = {}
        self._groupings = LRUCache[Hashable, Grouping](_MAX_GROUPINGS)
        self._whole = LRUCache[Entry, asyncio.Task[Document | None]](_MAX_WHOLE)
        self._changed = asyncio.Event()
        self._ticked = asyncio.Event()

        self._leases: Informer[Lease] = cache.acquire(Scope(Lease, namespace, labels=REPLICA_LABEL))
        self._leases.subscribe(self._take_lease)
        self._api_server = ApiServerCheck(client, cache, self._leases, namespace)
        self._webhook = Informer(
            client, as_kind(Object, WEBHOOK_KIND), fields=f"metadata.name={WEBHOOK_CONFIGURATION}"
        )
        self._terminating = Informer(client, Namespace, fields="status.phase=Terminating")
        self._terminating.subscribe(lambda _old, _new: self._changed.set())
        self._removed = deque[tuple[str, Ref]](maxlen=_MAX_REMOVED)
        self._informers_by_kind = {
            each.label: cache.acquire(Scope(each.document, labels=each.labels, reduce=slim_document))
            for each in self.kinds
        }
        # The API server does the filtering: Events about Pods outnumber ours by far.
        self._events = {
            each.label: Informer(
                client, Event, fields=f"involvedObject.kind={each.kind.name}", reduce=slim_event
            )
            for each in self.kinds
        }
        for each in self.kinds:
            self._informers_by_kind[each.label].subscribe(partial(self._take_object, each))
            self._events[each.label].subscribe(lambda _old, _new: self._changed.set())
        self._features: dict[object, Any] = {each: each(self) for each in features}
        for informer in self._informers():
            informer.on_state_change(self._changed.set)
        self._running = asyncio.create_task(self._run())

    async def close(self) -> None:
        self._running.cancel()
        await asyncio.wait([self._running])

    async def _run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for each in self._features.values():
                tasks.create_task(each.run())
            for informer in self._own_informers():
                tasks.create_task(informer.run())
            tasks.create_task(self._api_server.run())
            changed = False
            while True:
                # One more tick follows a change, for the detail that a replica stores just after its write.
                changed = await clock.sleep(0 if changed else _MAX_QUIET_SECONDS, self._changed)
                self._changed.clear()
                self._shared.clear()
                self._ticked.set()
                self._ticked = asyncio.Event()
                await asyncio.sleep(_FOLD_SECONDS)

    async def wait_settled(self) -> None:
        for informer in self._informers():
            await informer.wait_settled()
        for each in self._features.values():
            await each.wait_settled()

    def feature(self, model: type[F]) -> F:
        found: F = self._features[model]
        return found

    def notify(self) -> None:
        """Something changed, so sockets should compute their answers again."""
        self._changed.set()

    def next_tick(self) -> asyncio.Event:
        """An event that is set after the next change. Get it before you read the model, so that you miss none."""
        return self._ticked

    def shared(self, key: Hashable, compute: Callable[[], V]) -> V:
        """Computes a costly value once a tick, for all requests that give the same `key`."""
        if key not in self._shared:
            self._shared[key] = compute()
        answer: V = self._shared[key]
        return answer

    async def once(self, key: Hashable, compute: Callable[[], Coroutine[Any, Any, V]]) -> V:
        """Like `shared`, for a value that has to be awaited."""
        return await asyncio.shield(self.shared(key, lambda: asyncio.create_task(compute())))

    def grouping(self, rights: Hashable) -> Grouping:
        """The grouping that viewers with these rights used last, or a new one. Only the most recent are kept."""
        return self._groupings.setdefault(rights, Grouping())

    def fleet(self) -> Fleet:
        return self.shared("fleet", lambda: Fleet(self._replicas.values()))

    def control_plane(self) -> Entry | None:
        return self.objects.entries.get(Ref(ControlPlane.KIND.name, *CONTROL_PLANE_KEY))

    def obstacles(self, in_detail: bool, sees: Callable[[str, str], bool] | None = None) -> Obstacles:
        """`sees` says whether the asker may be told of a deleted object of a kind in a namespace."""
        entry = self.control_plane()
        state = (entry.body().get("spec", {}).get("managementState") if entry else None) or "Managed"
        current = self._leases.synced and self._leases.error is None and not self._api_server.problem
        terminating = {}
        for each in self._terminating.objects.values():
            name, since = each.metadata.name, each.metadata.deletion_timestamp
            gone = (ref for at, ref in self._removed if ref.namespace == name and at >= since)
            terminating[name] = Termination(
                since, tuple(ref for ref in gone if sees(ref.kind, name)) if sees else ()
            )
        return Obstacles(self.fleet() if current else None, self.namespace, state, in_detail, terminating)

    def outages(self, in_detail: bool) -> list[Cause]:
        return self.shared(("outages", in_detail), lambda: self._outages(in_detail))

    def expects_webhook(self) -> bool:
        return bool(self._webhook.objects)

    async def whole(self, entry: Entry) -> Entry:
        """With the annotations and labels that the cache leaves out. If they cannot be read, the entry as it is."""
        if not entry.metadata.trimmed:
            return entry
        if entry not in self._whole:
            self._whole[entry] = asyncio.create_task(self.cache.whole(entry.document))
        try:
            document = await asyncio.shield(self._whole[entry])
        except ApiError:
            self._whole.pop(entry, None)
            return entry
        return Entry(self.kinds, entry.kind, document) if document else entry

    def events(self, entry: Entry) -> list[Event]:
        return self._events[entry.kind.label].find(_involved_uid, entry.metadata.uid)

    def is_served(self, kind: ShownKind) -> bool:
        return not isinstance(self._informers_by_kind[kind.label].error, NotFound)

    def staleness(self) -> list[str]:
        """Why what we hold may be behind the cluster. A kind that is not installed is no such reason."""
        behind = (each for each in self._informers() if each.error and not isinstance(each.error, NotFound))
        silent = ["the Kubernetes API server does not answer"] if self._api_server.problem else []
        return [*silent, *sorted({each.problem for each in behind})]

    def dead_watches(self) -> list[str]:
        own = [repr(self._running.exception())] if self._running.done() else []
        return [*self.cache.dead_watches(), *own]

    def _outages(self, in_detail: bool) -> list[Cause]:
        fleet, error = self.fleet(), self._leases.error
        occupied = {each.kind for each in self.kinds if self.objects.counts(each.label)}
        needed = needed_workloads(self.registry, fleet, occupied)
        problem = self._api_server.problem or (self._leases.problem if error else "")
        return outages(fleet, Expected(self.expects_webhook(), needed), self.namespace, problem, in_detail)

    def _own_informers(self) -> list[Informer[Any]]:
        return [
            *self._events.values(),
            *self.rights.watches,
            self.sign_outs.watch,
            self._webhook,
            self._terminating,
        ]

    def _informers(self) -> list[Informer[Any]]:
        return [*self.cache.informers(), *self._own_informers()]

    def _take_object(self, kind: ShownKind, old: Document | None, new: Document | None) -> None:
        if new is not None:
            previous = self.objects.entries.get(Ref(kind.label, *new.key))
            self.objects.put(Entry(self.kinds, kind, new, previous))
        elif old is not None:
            self.objects.remove(ref := Ref(kind.label, *old.key))
            self._removed.append((clock.timestamp(), ref))
        self._changed.set()

    def _take_lease(self, old: Lease | None, new: Lease | None) -> None:
        before = self._replicas.pop(old.key, None) if old else None
        if new is not None and (after := read_replica(new)):
            self._replicas[new.key] = after
            if before is not None:
                self.history.record(before, after, time.time())
        for key in ("fleet", ("outages", True), ("outages", False)):
            self._shared.pop(key, None)
        self._changed.set()


def _involved_uid(event: Event) -> str:
    return event.involved_object.uid


@contextlib.asynccontextmanager
async def follow(
    client: Client, registry: Registry, settings: Settings, features: FeatureModels
) -> AsyncIterator[ReadModel]:
    """A read model whose watches have each listed, or failed for a reason that it will show."""
    async with Cache(client) as cache, aiohttp.ClientSession() as session:
        model = ReadModel(client, cache, Details(session), registry, settings, features)
        try:
            await model.wait_settled()
            yield model
        finally:
            await model.close()
