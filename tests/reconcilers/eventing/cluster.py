"""Brokers and Triggers in one namespace of a sandbox, with a manager of their own."""

import asyncio

from controlplane.sandbox.waiting import eventually
from reconcilers.eventing.targets.layout import ROOT
from reconcilers.eventing.targets.reader import join, read_parts
from reconcilers.eventing.targets.wire import Garbled
from reconcilers.kube.client import connect
from reconcilers.kube.core import ConfigMap
from reconcilers.kube.objects import Key

CLASS = "eventing.knative.dev/broker.class"
DELETE = {"pilothouse.dev/deletion-policy": "delete"}
API_VERSION = "eventing.knative.dev/v1"


def broker_document(namespace, name="default", cls="googlecloud", **spec):
    metadata = {"name": name, "namespace": namespace, "annotations": {CLASS: cls}}
    return {"apiVersion": API_VERSION, "kind": "Broker", "metadata": metadata, "spec": spec}


def trigger_document(namespace, name, broker="default", annotations=None, **spec):
    metadata = {"name": name, "namespace": namespace, "annotations": annotations or {}}
    spec = {"broker": broker, "subscriber": {"uri": f"http://{name[:40]}.invalid/"}, **spec}
    return {"apiVersion": API_VERSION, "kind": "Trigger", "metadata": metadata, "spec": spec}


def queue_id(document):
    metadata = document["metadata"]
    kind = document["kind"]
    prefix = {"Broker": "cre-bkr", "Trigger": "cre-tgr"}.get(kind, f"cre-{kind.lower()}s")
    return f"{prefix}_{metadata['namespace']}_{metadata['name']}_{metadata['uid']}"


def dead_letter_queue_id(broker_queue_id):
    return broker_queue_id.replace("cre-bkr", "cre-dlq")


def stored_config(sandbox, namespace):
    """The targets-config as a reader sees it, or None if it is missing or garbled."""

    async def read():
        async with connect(str(sandbox.kubeconfig)) as client:
            root = await client.get(ConfigMap, Key(namespace, ROOT))
            try:
                return root and join(await read_parts(client, root, {}), root.metadata.resource_version)
            except Garbled:
                return None

    return asyncio.run(read())


class Eventing:
    def __init__(self, sandbox, namespace, manage):
        self.sandbox, self.namespace, self._manage = sandbox, namespace, manage
        self.api, self.pubsub = sandbox.api, sandbox.pubsub

    def start(self, *flags, **env):
        self.manager = self._manage(
            "runcontrollers",
            "--controllers=broker,trigger",
            "--leader-elect=false",
            "--address=127.0.0.1:0",
            f"--namespace={self.namespace}",
            *flags,
            env={"PILOTHOUSE_NAMESPACE": self.namespace, "PILOTHOUSE_PUBSUB_VERIFY_SECONDS": "1", **env},
            sandbox=self.sandbox,
        )
        return self

    def broker(self, name="default", **options):
        return self.api.apply(broker_document(self.namespace, name, **options))

    def trigger(self, name, broker="default", **options):
        return self.api.apply(trigger_document(self.namespace, name, broker, **options))

    def get(self, kind, name):
        return self.api.get(kind, name, self.namespace)

    def wait(self, kind, name, **expected):
        return self.api.wait(kind, name, self.namespace, **expected)

    def condition(self, kind, name, type="Ready"):
        return self.api.condition(kind, name, self.namespace, type)

    def delete(self, kind, name):
        self.api.delete(kind, name, self.namespace)
        eventually(lambda: self.get(kind, name) is None)

    def annotate(self, kind, name, annotations):
        namespace = "" if kind == "Namespace" else self.namespace
        self.api.patch(kind, name, namespace, {"metadata": {"annotations": annotations}})

    def create_topic(self, name):
        """One that the namespace may use."""
        self.pubsub.create_topic(name, labels={"pilothouse-namespace": self.namespace})

    def has_queue(self, document):
        id = queue_id(document)
        return self.pubsub.topic(id) is not None, self.pubsub.subscription(id) is not None

    def config(self):
        return stored_config(self.sandbox, self.namespace)

    def config_maps(self):
        """The names of those that hold the config. None while a write gets in the way of the read."""
        config = self.config()
        return config and set(config.sizes)

    def entry(self, broker="default"):
        config = self.config()
        return config and config.brokers.get(f"{self.namespace}/{broker}")

    def events(self, name):
        return self.api.list("v1/Event", self.namespace, fieldSelector=f"involvedObject.name={name}")


class Tenant(Eventing):
    """A new namespace, under a manager that watches all."""

    def __init__(self, sandbox, name):
        super().__init__(sandbox, sandbox.create_namespace(name), None)

    def config(self):
        return stored_config(self.sandbox, self.sandbox.namespace)

    def ready(self, document):
        return self.wait(document["kind"], self.api.apply(document)["metadata"]["name"])

    def delete_namespace(self):
        """With the part of kube-controller-manager, which the sandbox need not run for it."""
        self.api.delete("Namespace", self.namespace)
        for kind in ("Trigger", "Broker"):
            for each in self.api.list(kind, self.namespace):
                self.delete(kind, each["metadata"]["name"])
        emptied = {**self.api.get("Namespace", self.namespace), "spec": {}}
        self.api.request("PUT", self.api.path("Namespace", self.namespace, "", "finalize"), emptied)
        eventually(lambda: not self.api.get("Namespace", self.namespace))
