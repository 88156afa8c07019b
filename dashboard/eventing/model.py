"""What the dashboard keeps for eventing: the targets-config, its recent changes, and the data plane's traffic."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, TypeVar
from urllib.parse import urlencode

from cachetools import LRUCache

from dashboard.eventing.changes import ChangeLog
from dashboard.model.access import Viewer
from dashboard.model.cluster import ReadModel
from dashboard.model.objects.entries import Entry
from dashboard.model.values import Ref
from reconcilers.eventing.reports.traffic import Traffic, total, traffic_of
from reconcilers.eventing.targets.layout import ROOT
from reconcilers.eventing.targets.model import BrokerEntry, Target, TargetsConfig, source_key
from reconcilers.eventing.targets.reader import SIZE_LIMIT, TargetsReader
from reconcilers.eventing.types import Channel, Trigger
from reconcilers.kube.cache import Scope
from reconcilers.kube.core import ConfigMap
from reconcilers.kube.objects import Kind
from reconcilers.runtime.process import clock
from reconcilers.runtime.sdk.feature import Grant

V = TypeVar("V")

# For the targets-config and its shards.
GRANTS = (Grant(ConfigMap.KIND, ("get", "list", "watch"), own_namespace=True),)

_SHARDS_SECONDS = 10
_MAX_DERIVED = 1000
# One may hold an event of 10 MB.
_MAX_LISTINGS = 16


class EventingModel:
    def __init__(self, core: ReadModel) -> None:
        self.targets = TargetsReader(core.client, core.cache, core.namespace, self._take_targets)
        self.targets_limit = core.settings[SIZE_LIMIT]
        self.changes = ChangeLog()
        self._core = core
        self._root = core.cache.acquire(Scope(ConfigMap, core.namespace, ROOT))
        self._derived = LRUCache[Hashable, Any](_MAX_DERIVED)
        self._listings = LRUCache[tuple[Ref, str], asyncio.Task[Any]](_MAX_LISTINGS)

    async def run(self) -> None:
        await self.targets.run()

    async def wait_settled(self) -> None:
        if self._root.synced:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.targets.loaded.wait(), _SHARDS_SECONDS)
            self.changes.record(self.targets.config, clock.timestamp())

    @property
    def brokers(self) -> dict[str, BrokerEntry]:
        """Brokers and Channels, by `inlet_key`."""
        return self.targets.config.brokers

    def derived(self, broker: BrokerEntry, what: Hashable, compute: Callable[[], V]) -> V:
        """Computes a costly value from one inlet's entry, and keeps it until the targets-config changes."""
        key = (id(broker), what)
        if key not in self._derived:
            # The entry is kept, so that no other can have its id.
            self._derived[key] = (broker, compute())
        answer: V = self._derived[key][1]
        return answer

    def inlet_at(self, address: str) -> BrokerEntry | None:
        if "addresses" not in self._derived:
            self._derived["addresses"] = {each.address: each for each in self.brokers.values()}
        found: BrokerEntry | None = self._derived["addresses"].get(address.rstrip("/"))
        return found

    def broker_of(self, trigger: Entry) -> str:
        return next((each.ref.name for each in trigger.dependencies if each.condition == "BrokerReady"), "")

    def target_of(self, entry: Entry) -> Target | None:
        """A Trigger's route, or a source's sink."""
        if source := self.targets.config.sources.get(source_key(entry.ref.kind, *entry.key)):
            return source.sink
        broker = self.brokers.get(f"{entry.ref.namespace}/{self.broker_of(entry)}")
        return broker.targets.get(entry.ref.name) if broker else None

    def listing(
        self, trigger: Ref, query: str, read: Callable[[], Coroutine[Any, Any, V]], reuse: bool
    ) -> asyncio.Task[V]:
        """The reading of dead letters that is under way, or with `reuse` the last good one, or else a new one."""
        last = self._listings.pop((trigger, query), None)
        if last is None or (last.done() and (not reuse or last.exception())):
            last = asyncio.create_task(read())
        self._listings[trigger, query] = last
        return last

    def forget_listings(self, namespace: str) -> None:
        for key in [key for key in self._listings if key[0].namespace == namespace]:
            del self._listings[key]
        self._core.notify()

    def traffic(self) -> Traffic:
        """The sum of the replicas' reports, which have room only for the failing and the busiest."""
        replicas = self._core.fleet().live("broker")
        return self._core.shared("traffic", lambda: total(traffic_of(each.report) for each in replicas))

    async def traffic_in(self, namespace: str) -> Traffic:
        """The traffic of one whole namespace. If the replicas' reports left something out, it asks the replicas."""
        if not self.traffic().omitted:
            return self.traffic()
        replicas, path = self._core.fleet().live("broker"), f"traffic?{urlencode({'namespace': namespace})}"
        asked = await asyncio.gather(*(self._core.details.get(each, path, Traffic) for each in replicas))
        return total(answer or traffic_of(each.report) for each, answer in zip(replicas, asked, strict=True))

    def _take_targets(self, config: TargetsConfig) -> None:
        self.changes.record(config, clock.timestamp())
        self._derived.clear()
        self._core.notify()


def ref_of(inlet: BrokerEntry) -> Ref:
    return Ref(inlet.kind, inlet.namespace, inlet.name)


def holder_of_targets(inlet_kind: str) -> Kind:
    """Whoever may list this kind in a namespace may see the routes and the traffic of those inlets."""
    return Channel.KIND if inlet_kind == Channel.KIND.name else Trigger.KIND


def eventing(viewer: Viewer) -> EventingModel:
    return viewer.model.feature(EventingModel)
