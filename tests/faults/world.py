"""The users of the fault suite: they change objects at random, and note what they asked to have deleted."""

import itertools
from contextlib import suppress

from reconcilers.kube.errors import NotFound
from tests.faults.channels import Channels
from tests.faults.databases import Databases
from tests.faults.sources import Sources
from tests.reconcilers.alloydb.tenant import Tenant
from tests.reconcilers.eventing.cluster import (
    DELETE,
    broker_document,
    dead_letter_queue_id,
    queue_id,
    trigger_document,
)

ANCHOR = "anchor"
BROKERS = (ANCHOR, "b1", "b2")
MOST_TRIGGERS = 30


class World:
    def __init__(self, sandbox, rng):
        self.api, self.rng = sandbox.api, rng
        self.tenant = Tenant(sandbox)
        self.namespace = self.tenant.name
        # Cloud resources that may rightly be deleted.
        self.doomed = set()
        # Since the last time that all had settled.
        self.deleted_brokers = set()
        # The queues of the objects that the API server deleted without waiting for a finalizer.
        self.went_at_once = set()
        self.triggers, self.databases = {}, Databases(self.tenant, rng, self.doomed)
        self.sources = Sources(sandbox, self.namespace, rng, self)
        self.channels = Channels(sandbox, self.namespace, rng, self)
        self._serial = itertools.count()
        # So that a queue that is left is a leak. `tests.faults.events` runs without the annotation.
        self.api.patch("Namespace", self.namespace, "", {"metadata": {"annotations": DELETE}})
        self.api.apply(broker_document(self.namespace, ANCHOR))
        # Just under what one ConfigMap holds, so that changes carry the config back and forth across that line.
        for number in range(17):
            padding = {"attributes": {"padding": "x" * 59_500}}
            self.api.apply(trigger_document(self.namespace, f"ballast-{number}", ANCHOR, filter=padding))

    def change(self, times):
        moves = {
            self.create_trigger: 5,
            self.edit_trigger: 3,
            self.delete_trigger: 3,
            self.flip_broker: 2,
            self.flip_service: 1,
            self.change_database: 2,
            self.sources.change: 3,
            self.channels.change: 3,
        }
        for move in self.rng.choices(list(moves), list(moves.values()), k=times):
            move()

    def create_trigger(self, broker=None):
        if len(self.triggers) >= MOST_TRIGGERS:
            self.delete_trigger()
        name, broker = f"t{next(self._serial)}", broker or self.rng.choice(BROKERS)
        self.triggers[name] = self.api.apply(trigger_document(self.namespace, name, broker, **self._spec()))
        return name

    def edit_trigger(self):
        if self.triggers:
            name = self.rng.choice(list(self.triggers))
            self.api.apply(
                trigger_document(self.namespace, name, self.triggers[name]["spec"]["broker"], **self._spec())
            )

    def delete_trigger(self, name=None):
        if self.triggers:
            name = name or self.rng.choice(list(self.triggers))
            self._delete(self.triggers.pop(name))

    def flip_broker(self):
        name, cls = self.rng.choice(BROKERS[1:]), self.rng.choice(["googlecloud"] * 3 + ["Kafka"])
        if broker := self.api.get("Broker", name, self.namespace):
            self.deleted_brokers.add(name)
            self._delete(broker)
        else:
            self.api.create(broker_document(self.namespace, name, cls))

    def flip_service(self):
        if not self.api.delete("v1/Service", "sink", self.namespace):
            metadata = {"name": "sink", "namespace": self.namespace}
            self.api.create(
                {
                    "apiVersion": "v1",
                    "kind": "Service",
                    "metadata": metadata,
                    "spec": {"ports": [{"port": 80}]},
                }
            )

    def change_database(self):
        self.databases.change()

    def may_be_deleted(self, resource):
        """A Trigger also gives up its queue when its Broker goes."""
        owner = next((each for each in list(self.triggers.values()) if queue_id(each) == resource), None)
        # The sources share their dead letters, which go with the last of them.
        return (
            resource in self.doomed
            or resource.startswith(("cre-cur_", "cre-sdl_"))
            or (owner is not None and owner["spec"]["broker"] in self.deleted_brokers)
        )

    def _delete(self, document):
        self.doomed.add(queue_id(document))
        if document["kind"] == "Broker":
            self.doomed.add(dead_letter_queue_id(queue_id(document)))
        with suppress(NotFound):
            path = self.api.path(document["kind"], document["metadata"]["name"], self.namespace)
            if "deletionTimestamp" not in self.api.request("DELETE", path)["metadata"]:
                self.went_at_once.add(queue_id(document))

    def _spec(self):
        rng = self.rng
        service = {"ref": {"apiVersion": "v1", "kind": "Service", "name": "sink"}}
        return {
            "filter": {
                "attributes": {"type": f"v{rng.randrange(1000)}" + "x" * rng.choice([0] * 9 + [30_000])}
            },
            "subscriber": rng.choice([service, {"uri": f"http://s{rng.randrange(1000)}.invalid/"}]),
            "delivery": {"backoffDelay": f"PT{rng.randrange(1, 60)}S"},
        }
