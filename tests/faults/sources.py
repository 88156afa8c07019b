"""The sources of the fault suite: how users change them, and what must hold once the faults stop."""

import itertools
from contextlib import suppress

from reconcilers.eventing.sources.types import PingConfig, PullConfig
from reconcilers.eventing.targets.protobuf import decode
from reconcilers.kube.errors import NotFound
from tests.reconcilers.eventing.cluster import queue_id
from tests.reconcilers.eventing.sources import ping_source, pubsub_source, subscription_id

TOPIC = "uploads"
_MOST = 8


class Sources:
    def __init__(self, sandbox, namespace, rng, world):
        self._sandbox, self._api, self._namespace, self._rng, self._world = (
            sandbox,
            sandbox.api,
            namespace,
            rng,
            world,
        )
        self._serial, self._live = itertools.count(), {}
        sandbox.pubsub.create_topic(TOPIC, labels={"pilothouse-namespace": namespace})
        for kind in ("PingSource", "CloudPubSubSource"):
            self._apply(kind, f"s{next(self._serial)}")

    def change(self):
        rng, roll = self._rng, self._rng.random()
        if not self._live or (roll < 0.45 and len(self._live) < _MOST):
            self._apply(rng.choice(["PingSource", "CloudPubSubSource"]), f"s{next(self._serial)}")
        elif roll < 0.7:
            self._apply(*rng.choice(list(self._live)))
        else:
            self._delete(self._live.pop(rng.choice(list(self._live))))

    def subscriptions(self):
        return {
            subscription_id(each) for (kind, _), each in self._live.items() if kind == "CloudPubSubSource"
        }

    def queues(self):
        uid = self._api.get("Namespace", self._namespace)["metadata"]["uid"]
        shared = {f"cre-sdl_{self._namespace}_sources_{uid}"} if self._live else set()
        return shared | set(map(queue_id, self._live.values()))

    def check_settled(self, config):
        kinds = ("PingSource", "CloudPubSubSource")
        found = {
            (kind, each["metadata"]["name"]): each
            for kind in kinds
            for each in self._api.list(kind, self._namespace)
        }
        assert found.keys() == self._live.keys(), f"stuck deleting: {found.keys() - self._live.keys()}"
        wanted = {}
        for (kind, name), each in found.items():
            spec, status = each["spec"], each.get("status", {})
            ready = [x["status"] for x in status.get("conditions", []) if x["type"] == "Ready"]
            assert (ready, status.get("sinkUri")) == (["True"], spec["sink"]["uri"]), (
                f"untrue status: {name} {status}"
            )
            subscription = f"projects/{self._sandbox.project}/subscriptions/{subscription_id(each)}"
            route = (spec["sink"]["uri"], spec.get("schedule", ""), subscription if "topic" in spec else "")
            wanted[f"{kind}:{self._namespace}/{name}"] = route
        routes = {
            key: (
                each.sink.address,
                decode(PingConfig, each.config).schedule,
                decode(PullConfig, each.config).subscription,
            )
            for key, each in config.sources.items()
        }
        assert routes == wanted, "the sources' routes differ from a fresh rebuild"

    def _apply(self, kind, name):
        sink = {"uri": f"http://s{self._rng.randrange(1000)}.invalid/"}
        if kind == "PingSource":
            document = ping_source(
                self._namespace, name, sink=sink, schedule=f"{self._rng.randrange(60)} * * * *"
            )
        else:
            document = pubsub_source(self._namespace, name, TOPIC, sink=sink)
        self._live[kind, name] = self._api.apply(document)

    def _delete(self, document):
        id = subscription_id(document)
        self._world.doomed.update((id, queue_id(document)))
        with suppress(NotFound):
            path = self._api.path(document["kind"], document["metadata"]["name"], self._namespace)
            if "deletionTimestamp" not in self._api.request("DELETE", path)["metadata"]:
                self._world.went_at_once.update((id, queue_id(document)))
