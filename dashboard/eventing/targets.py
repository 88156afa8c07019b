"""The targets-config, decoded, in the namespaces where the viewer may list Triggers, Channels or a source's kind."""

import bisect
import heapq
import json
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from dashboard.answers.paging import Namespace, Page, Paged, Query, Search, holds_words, page, page_by_name
from dashboard.eventing.changes import KEPT, Change
from dashboard.eventing.deliveries import source_kinds
from dashboard.eventing.model import EventingModel, eventing, holder_of_targets, ref_of
from dashboard.model.access import Viewer
from dashboard.model.values import Ref, Refusal, Shown
from reconcilers.eventing.targets.model import CHANNEL, BrokerEntry, Queue, SourceEntry, Target
from reconcilers.eventing.types import INLET_KINDS, Channel, Trigger, inlet_key, inlet_name, split_inlet_name
from reconcilers.kube.objects import Kind
from reconcilers.runtime.process.masking import mask_text


class TargetQuery(Paged, frozen=True):
    namespace: Namespace = ""
    q: Search = ""


class StatusQuery(Query, frozen=True):
    namespace: Namespace = ""


class BrokerPath(Query, frozen=True):
    namespace: str
    broker: Annotated[str, Meta(description="A Broker's name, or Channel:NAME.")]

    @property
    def ref(self) -> Ref:
        kind, name = split_inlet_name(self.broker)
        if self.broker != inlet_name(kind, name) or kind not in INLET_KINDS:
            raise Refusal(404, "write a Broker's name, or Channel:NAME")
        return Ref(kind, self.namespace, name)


class PubSubQueue(Shown, frozen=True):
    topic: str
    subscription: str
    ready: bool


class TargetEntry(Shown, frozen=True):
    """A Trigger, a Channel's subscriber or a source's sink. `filters`, if not empty, overrides `filterAttributes`."""

    name: str
    id: str
    ready: bool
    address: str
    filter_attributes: dict[str, str]
    filters: list[dict[str, Any]]
    retry_queue: PubSubQueue
    # Null where there is no limit.
    retries: int | None
    dead_letter_address: str
    paused: bool
    # 0 where there is no limit.
    max_per_second: float
    # A subscriber's `name` is its uid, and this is its Subscription's name if it has one.
    display_name: str
    reply_address: str


# knative-gcp calls a Broker a tenant. The name stays, because clients are generated from the API's schema.
class TenantEntry(Shown, frozen=True):
    """A Broker or a Channel, with those of its `targetCount` targets that fall on this page."""

    namespace: str
    name: str
    id: str
    ready: bool
    address: str
    decouple_queue: PubSubQueue
    target_count: int
    targets: list[TargetEntry]
    kind: str


class SourceRoute(Shown, frozen=True):
    """A source. `attributes` are those that all of its events have."""

    resource: Ref
    attributes: dict[str, str]
    sink: TargetEntry


class Storage(Shown, frozen=True):
    version: str
    bytes: int
    limit: int
    config_maps: int
    problem: str


class TargetsStatus(Shown, frozen=True):
    """`storage` is null unless you may list Triggers everywhere. `changes` go back to this replica's start."""

    brokers: int
    targets: int
    storage: Storage | None
    changes: list[Change]
    sources: int
    channels: int


async def list_targets(viewer: Viewer, query: TargetQuery) -> Page[TenantEntry]:
    """List the targets-config by Broker and Channel. `limit` counts targets, so one may go on in the next page."""
    brokers = await _visible(viewer, query.namespace)
    rows = page(
        query, _rows(eventing(viewer), brokers, query), lambda row: f"{row[0].key}/{row[1]}", lambda row: row
    )
    entries = []
    for _, group in groupby(rows.results, lambda row: row[0].key):
        together = list(group)
        broker = together[0][0]
        entries.append(
            TenantEntry(
                broker.namespace,
                broker.name,
                broker.id,
                broker.ready,
                mask_text(broker.address),
                _queue(broker.decouple_queue),
                len(broker.targets),
                [target_entry(broker.targets[name]) for _, name in together if name],
                broker.kind,
            )
        )
    return Page(entries, rows.next)


async def list_sources(viewer: Viewer, query: TargetQuery) -> Page[SourceRoute]:
    """List the sources in the targets-config, each with its sink."""
    wanted = holds_words(query.q)
    rows = (
        SourceRoute(Ref(each.kind, each.namespace, each.name), each.attributes, target_entry(each.sink))
        for each in await _visible_sources(viewer, query.namespace)
    )
    found = (
        each
        for each in rows
        if wanted(f"{each.resource} {each.sink.address} {' '.join(each.attributes.values())}".lower())
    )
    return page_by_name(query, found, lambda each: each.resource.path)


async def get_targets_status(viewer: Viewer, query: StatusQuery) -> TargetsStatus:
    """Show the targets-config's size against its limit, and what changed last."""
    model = eventing(viewer)
    inlets = await _visible(viewer, query.namespace)
    brokers = [each for each in inlets if each.type != CHANNEL]
    everywhere = await viewer.may("list", Trigger.KIND)
    changes = await _changes(viewer, query.namespace)
    config = model.targets.config
    storage = Storage(
        config.version,
        sum(config.sizes.values()),
        model.targets_limit,
        len(config.sizes),
        model.targets.problem,
    )
    return TargetsStatus(
        len(brokers),
        sum(len(each.targets) for each in brokers),
        storage if everywhere else None,
        changes,
        len(await _visible_sources(viewer, query.namespace)),
        len(inlets) - len(brokers),
    )


async def require_broker(viewer: Viewer, path: BrokerPath) -> BrokerEntry:
    if not await viewer.may("list", holder := holder_of_targets(path.ref.kind), path.namespace):
        raise viewer.forbidden("list", holder, path.namespace)
    broker = eventing(viewer).brokers.get(inlet_key(path.namespace, path.broker))
    if broker is None or ref_of(broker) != path.ref:
        raise Refusal(404, f"the targets-config has no {path.ref}")
    return broker


def target_entry(target: Target) -> TargetEntry:
    return TargetEntry(
        target.name,
        target.id,
        target.ready,
        mask_text(target.address),
        target.filter_attributes,
        list(msgspec.to_builtins(target.filters)),
        _queue(target.retry_queue),
        target.delivery.retry,
        mask_text(target.delivery.dead_letter_address),
        target.paused,
        target.max_per_second,
        target.display_name or target.name,
        mask_text(target.reply_address),
    )


def names_in(model: EventingModel, broker: BrokerEntry) -> list[str]:
    return model.derived(broker, "names", lambda: sorted(broker.targets))


def search_text(broker: BrokerEntry, target: Target | None) -> str:
    if target is None:
        return f"{broker.key} {broker.decouple_queue.topic}"
    shown = target_entry(target)
    addresses = (
        shown.address,
        shown.dead_letter_address,
        shown.retry_queue.topic,
        broker.decouple_queue.topic,
    )
    return " ".join((broker.key, target.name, target.display_name, *addresses, *filter_rules(shown))).lower()


def filter_rules(target: TargetEntry) -> list[str]:
    """Its filters as the page shows them."""
    if target.filters:
        return [
            f"{name} {rule if isinstance(rule, str) else json.dumps(rule, ensure_ascii=False)}"
            for each in target.filters
            for name, rule in each.items()
        ]
    return [f"{name} = {value}" for name, value in target.filter_attributes.items()]


async def _visible(viewer: Viewer, namespace: str) -> list[BrokerEntry]:
    inlets, allowed = eventing(viewer).brokers.values(), {}
    for kind in {each.kind for each in inlets}:
        among = [each.namespace for each in inlets if each.kind == kind]
        allowed[kind] = await _listable(viewer, holder_of_targets(kind), namespace, among)
    if namespace and not (
        await viewer.may("list", Trigger.KIND, namespace) or await viewer.may("list", Channel.KIND, namespace)
    ):
        raise viewer.forbidden("list", Trigger.KIND, namespace)
    return [each for each in inlets if allowed[each.kind](each.namespace)]


async def _listable(
    viewer: Viewer, kind: Kind, namespace: str, among: Iterable[str]
) -> Callable[[str], bool]:
    """A test for the namespaces that the query asks for, and in which the viewer may list the kind."""
    if namespace:
        may = await viewer.may("list", kind, namespace)
        return lambda each: may and each == namespace
    allowed = await viewer.listable(kind, among)
    return lambda each: allowed is None or each in allowed


async def _visible_sources(viewer: Viewer, namespace: str) -> list[SourceEntry]:
    found: list[SourceEntry] = []
    for kind in source_kinds(viewer):
        sources = [
            each for each in eventing(viewer).targets.config.sources.values() if each.kind == kind.label
        ]
        if sources := [each for each in sources if namespace in ("", each.namespace)]:
            allowed = await _listable(viewer, kind.kind, namespace, [each.namespace for each in sources])
            found += (each for each in sources if allowed(each.namespace))
    return found


async def _changes(viewer: Viewer, namespace: str) -> list[Change]:
    logs = eventing(viewer).changes.by_namespace
    everything = (
        list(logs.get(namespace, ())) if namespace else [each for log in logs.values() for each in log]
    )
    found: list[Change] = []
    for kind in (Trigger.KIND, Channel.KIND, *(each.kind for each in source_kinds(viewer))):
        if changes := [
            each
            for each in everything
            if (each.source.kind if each.source else holder_of_targets(split_inlet_name(each.broker)[0]).name)
            == kind.name
        ]:
            allowed = await _listable(viewer, kind, namespace, [each.namespace for each in changes])
            found += (each for each in changes if allowed(each.namespace))
    return heapq.nlargest(KEPT, found, lambda each: each.time)


def _rows(
    model: EventingModel, brokers: Iterable[BrokerEntry], query: TargetQuery
) -> Iterator[tuple[BrokerEntry, str]]:
    """A Broker with no Trigger is one row, with an empty name."""
    after_broker, _, after_name = query.after.rpartition("/")
    wanted = holds_words(query.q)
    for broker in brokers:
        if broker.key < after_broker:
            continue
        names = names_in(model, broker) or [""]
        for index in range(
            bisect.bisect_right(names, after_name) if broker.key == after_broker else 0, len(names)
        ):
            if not query.q or wanted(search_text(broker, broker.targets.get(names[index]))):
                yield broker, names[index]


def _queue(queue: Queue) -> PubSubQueue:
    return PubSubQueue(queue.topic, queue.subscription, queue.ready)
