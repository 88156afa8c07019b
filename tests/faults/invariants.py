"""What must hold once the faults stop. Expectations are worked out from the objects, not by the product's code."""

import asyncio
import threading
from contextlib import ExitStack

import msgspec

from reconcilers.eventing.feature import SOURCES
from reconcilers.eventing.queues import specs as queues
from reconcilers.eventing.sources.types import Source
from reconcilers.eventing.targets.layout import ROOT
from reconcilers.eventing.targets.reader import join, read_parts
from reconcilers.eventing.targets.wire import Garbled
from reconcilers.eventing.types import Broker, Channel, Trigger
from reconcilers.kube.cache import Cache
from reconcilers.kube.client import connect
from reconcilers.kube.core import ConfigMap
from reconcilers.kube.errors import ApiError
from tests.faults.channels import queues_of
from tests.reconcilers.eventing.cluster import CLASS, dead_letter_queue_id, queue_id, stored_config


def check_settled(sandbox, world):
    api, namespace = sandbox.api, world.namespace
    objects = {kind: api.list(kind, namespace) for kind in ("Broker", "Trigger")}
    stuck = [
        _name(each) for found in objects.values() for each in found if "deletionTimestamp" in each["metadata"]
    ]
    assert not stuck, f"stuck deleting: {stuck}"
    ours = {
        _name(each): each
        for each in objects["Broker"]
        if each["metadata"]["annotations"][CLASS] == "googlecloud"
    }
    routed = [each for each in objects["Trigger"] if each["spec"]["broker"] in ours]
    has_sink = api.get("v1/Service", "sink", namespace) is not None
    addresses = {
        _name(each): each["spec"]["subscriber"].get("uri")
        or (f"http://sink.{namespace}.svc.cluster.local" if has_sink else "")
        for each in routed
    }
    _check_statuses(objects, ours, addresses)
    _check_pubsub(sandbox.pubsub, ours, routed, world.sources, world.channels)
    _check_config(config := stored_config(sandbox, sandbox.namespace), namespace, ours, routed, addresses)
    world.sources.check_settled(config)
    world.channels.check_settled(config)
    world.databases.check_settled()


def check_nothing_was_wrongly_deleted(sandbox, world):
    with sandbox.pubsub.lock, sandbox.alloydb.lock:
        deleted = {
            name.rpartition("/")[2] for method, name in sandbox.pubsub.history if method.startswith("Delete")
        }
        deleted |= {each.target for each in sandbox.alloydb.accepted if each.verb == "delete"}
        sandbox.pubsub.history.clear()
    wrong = [each for each in deleted if not world.may_be_deleted(each)]
    assert not wrong, f"wrongly deleted: {wrong}"


def _name(document):
    return document["metadata"]["name"]


def _ready(document):
    status = document.get("status") or {}
    ready = next((each for each in status.get("conditions", []) if each["type"] == "Ready"), {})
    current = status.get("observedGeneration") == document["metadata"]["generation"]
    return ready.get("status"), ready.get("reason", ""), current


def _check_statuses(objects, ours, addresses):
    for each in ours.values():
        assert _ready(each)[::2] == ("True", True), f"untrue status: {_name(each)} {each.get('status')}"
    for each in objects["Trigger"]:
        name, held = _name(each), "finalizers" in each["metadata"]
        if name in addresses:
            wanted = ("True", "", True) if addresses[name] else ("False", "SubscriberNotFound", True)
            assert held and _ready(each) == wanted, f"untrue status: {name} {each.get('status')}"
            assert each["status"].get("subscriberUri", "") == addresses[name], f"untrue subscriberUri: {name}"
        else:
            assert not held and _ready(each)[0] != "True", (
                f"{name} has no Broker of ours, and was not released"
            )


def _check_pubsub(pubsub, ours, routed, sources, channels):
    ids = {queue_id(each) for each in (*ours.values(), *routed)}
    ids |= {dead_letter_queue_id(queue_id(each)) for each in ours.values()}
    ids |= sources.queues() | channels.queues()
    with pubsub.lock:
        for resources, wanted in (
            (pubsub.topics, ids | sources.topics()),
            (pubsub.subscriptions, ids | sources.subscriptions()),
        ):
            found = {name.rpartition("/")[2] for name in resources}
            assert found == wanted, f"leaked: {found - wanted}; missing: {wanted - found}"
        for each in routed:
            subscription = pubsub.subscription(queue_id(each))
            delay = each["spec"].get("delivery", {}).get("backoffDelay", "PT1S")
            assert subscription.topic.endswith(queue_id(each))
            assert f"PT{subscription.retry_policy.minimum_backoff.seconds}S" == delay, (
                f"stale backoff: {_name(each)}"
            )


def _check_config(config, namespace, ours, routed, addresses):
    assert config, "the targets-config cannot be read"
    wanted = {(f"{namespace}/{name}", ""): (queue_id(each), True) for name, each in ours.items()}
    for each in routed:
        address = addresses[_name(each)]
        entry = (queue_id(each), bool(address), address, each["spec"]["filter"]["attributes"])
        wanted[f"{namespace}/{each['spec']['broker']}", _name(each)] = entry
    brokers = {key: each for key, each in config.brokers.items() if each.kind == "Broker"}
    found = {(key, ""): (each.decouple_queue.topic, each.ready) for key, each in brokers.items()}
    for key, entry in brokers.items():
        for name, each in entry.targets.items():
            found[key, name] = (each.retry_queue.topic, each.ready, each.address, each.filter_attributes)
    different = [key for key in wanted.keys() | found.keys() if wanted.get(key) != found.get(key)]
    assert not different, f"the targets-config differs from a fresh rebuild at {different}"


class ConfigHistory:
    """Follows every stored version of the config, and notes each entry that went without being deleted."""

    def __init__(self, sandbox, world):
        self.lost, self.versions, self.forms = [], 0, set()
        # The queues of the objects that were last seen with a finalizer.
        self.held_to_the_end = set()
        self._sandbox, self._world = sandbox, world
        self._stop = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._follow()), daemon=True)
        self._thread.start()

    def close(self):
        self._stop.set()
        self._thread.join(30)

    @property
    def alive(self):
        return self._thread.is_alive()

    def _note_the_end(self, old, new):
        if new is None and old.metadata.finalizers and isinstance(old, Channel):
            self.held_to_the_end |= queues_of(msgspec.to_builtins(old))
        elif new is None and old.metadata.finalizers:
            self.held_to_the_end |= (
                {queues.source_subscription(old).own_id, queues.retry_queue(old).own_id}
                if isinstance(old, Source)
                else {queues.queue_id(old)}
            )

    async def _follow(self):
        roots, parts, before = asyncio.Queue(), {}, set()
        async with connect(str(self._sandbox.kubeconfig)) as client, Cache(client) as cache:
            with (
                cache.watch(ConfigMap, self._sandbox.namespace, name=ROOT) as informer,
                cache.watch(Broker) as brokers,
                cache.watch(Trigger) as triggers,
                cache.watch(Channel) as channels,
                ExitStack() as sources,
            ):
                brokers.subscribe(self._note_the_end)
                triggers.subscribe(self._note_the_end)
                channels.subscribe(self._note_the_end)
                for each in SOURCES:
                    sources.enter_context(cache.watch(each.kind)).subscribe(self._note_the_end)
                informer.subscribe(lambda _, new: roots.put_nowait(new))
                while not self._stop.is_set():
                    try:
                        parts = await read_parts(client, await asyncio.wait_for(roots.get(), 0.2), parts)
                    except (TimeoutError, Garbled, ApiError):
                        continue  # nothing new, or this version's shards have been replaced already
                    now = {
                        (entry.decouple_queue.topic, queue.topic)
                        for entry in join(parts, "").brokers.values()
                        for queue in (
                            entry.decouple_queue,
                            *(each.retry_queue for each in entry.targets.values()),
                        )
                    }
                    self.lost += [entry for entry in before - now if self._world.doomed.isdisjoint(entry)]
                    self.versions += 1
                    self.forms.add("sharded" if len(parts) > 1 else "single")
                    before = now
