"""The sources of the fault suite: how users change them, and what must hold once the faults stop."""

import itertools
from contextlib import suppress

from reconcilers.eventing.sources.types import PingConfig, PullConfig
from reconcilers.eventing.targets.protobuf import decode
from reconcilers.kube.errors import Conflict, NotFound
from tests.reconcilers.eventing.cluster import queue_id
from tests.reconcilers.eventing.sources import (
    AUDIT,
    BUILD,
    SCHEDULER,
    STORAGE,
    google_source,
    ping_source,
    pubsub_source,
    subscription_id,
)

TOPIC, BUCKET = "uploads", "files"
USERS_TOPICS = {TOPIC, "cloud-builds"}
_PULLING = ("CloudPubSubSource", STORAGE, BUILD, AUDIT)
_KINDS = ("PingSource", SCHEDULER, *_PULLING)
_MOST = 10


def _topic_of(feed):
    return feed.get("topic", feed.get("destination")).rpartition("/")[2]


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
        for topic in USERS_TOPICS:
            sandbox.pubsub.create_topic(topic, labels={"pilothouse-namespace": namespace})
        sandbox.rest.create_bucket(BUCKET, "", **{"pilothouse-namespace": namespace})
        rules = {"allowedAuditLogs": [{"namespaces": [namespace], "services": ["*"]}]}
        plane = {
            "apiVersion": "pilothouse.dev/v1alpha1",
            "kind": "ControlPlane",
            "metadata": {"name": "cluster"},
        }
        with suppress(Conflict):
            self._api.create(plane)
        self._api.patch("ControlPlane", "cluster", "", {"spec": {"sources": rules}})
        for kind in _KINDS:
            self._apply(kind, f"s{next(self._serial)}")

    def change(self):
        rng, roll = self._rng, self._rng.random()
        if not self._live or (roll < 0.45 and len(self._live) < _MOST):
            self._apply(rng.choice(_KINDS), f"s{next(self._serial)}")
        elif roll < 0.7:
            self._apply(*rng.choice(list(self._live)))
        else:
            self._delete(self._live.pop(rng.choice(list(self._live))))

    def replace_a_feed(self):
        """Deletes a source that has a feed, if there is one, and creates another of its kind."""
        kind = self._rng.choice([STORAGE, AUDIT])
        if old := next((key for key in self._live if key[0] == kind), None):
            self._delete(self._live.pop(old))
        self._apply(kind, f"s{next(self._serial)}")

    def subscriptions(self, kinds=_PULLING):
        return {subscription_id(each) for (kind, _), each in self._live.items() if kind in kinds}

    def topics(self):
        return USERS_TOPICS | self.subscriptions((STORAGE, AUDIT))

    def drop_feeds(self, topic):
        rest = self._sandbox.rest
        with rest.lock:
            for feeds in (rest.notifications[BUCKET], rest.sinks):
                for id in [id for id, each in feeds.items() if _topic_of(each) == topic]:
                    del feeds[id]

    def _check_feeds(self):
        rest = self._sandbox.rest
        with rest.lock:
            for kind, feeds in ((STORAGE, rest.notifications[BUCKET]), (AUDIT, rest.sinks)):
                found, wanted = sorted(map(_topic_of, feeds.values())), sorted(self.subscriptions((kind,)))
                assert found == wanted, f"feeds go to {found}, and should go once each to {wanted}"

    def queues(self):
        uid = self._api.get("Namespace", self._namespace)["metadata"]["uid"]
        shared = {f"cre-sdl_{self._namespace}_sources_{uid}"} if self._live else set()
        return shared | set(map(queue_id, self._live.values()))

    def check_settled(self, config):
        self._check_feeds()
        found = {
            (kind, each["metadata"]["name"]): each
            for kind in _KINDS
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
            route = (spec["sink"]["uri"], spec.get("schedule", ""), subscription if kind in _PULLING else "")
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
        elif kind == "CloudPubSubSource":
            document = pubsub_source(self._namespace, name, TOPIC, sink=sink)
        else:
            spec = {"bucket": BUCKET, "objectNamePrefix": f"{name}/"} if kind == STORAGE else {}
            document = google_source(kind, self._namespace, name, sink=sink, **spec)
        self._live[kind, name] = self._api.apply(document)

    def _delete(self, document):
        id = subscription_id(document)
        self._world.doomed.update((id, queue_id(document)))
        with suppress(NotFound):
            path = self._api.path(document["kind"], document["metadata"]["name"], self._namespace)
            if "deletionTimestamp" not in self._api.request("DELETE", path)["metadata"]:
                self._world.went_at_once.update((id, queue_id(document)))
