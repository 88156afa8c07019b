"""What needs a manager of its own: restarts, limits, budgets, adoption and orphans."""

import time
import urllib.request

import pytest

from controlplane.install.objects.rbac import identity
from reconcilers.eventing.broker import BROKER
from reconcilers.eventing.targets.layout import ROOT, SHARD_LABEL
from reconcilers.eventing.trigger import TRIGGER
from reconcilers.runtime.manager.permissions import manager_grants
from tests.reconcilers.eventing.cluster import DELETE, Eventing, queue_id

LARGE = {"attributes": {"padding": "x" * 60_000}}


@pytest.fixture
def e(sandbox, namespace, manage):
    eventing = Eventing(sandbox, namespace, manage)
    eventing.annotate("Namespace", namespace, DELETE)
    return eventing


def versions(e):
    objects = (each for kind in ("Broker", "Trigger", "ConfigMap") for each in e.api.list(kind, e.namespace))
    return {(each["metadata"]["name"], each["metadata"]["resourceVersion"]) for each in objects}


def queue_calls(e, method="*"):
    """But for the snapshots by which a new leader sees that the Broker has no dead letters."""
    return e.pubsub.count(method, e.namespace) - e.pubsub.count(method, f"/snapshots/cre-cur_{e.namespace}")


def shards(e):
    return e.api.list("ConfigMap", e.namespace, labelSelector=SHARD_LABEL)


def passes(e):
    with urllib.request.urlopen(f"{e.manager.url}/metrics") as response:
        lines = response.read().decode().splitlines()
    return sum(
        float(each.split()[-1])
        for each in lines
        if each.startswith("controller_runtime_reconcile_total") and "trigger-" in each
    )


@pytest.mark.slow
def test_config_past_one_configmap_is_sharded_repaired_kept_over_a_restart_and_folded_back(e, eventually):
    e.start().broker()
    names = {f"t{number}" for number in range(24)}
    for name in names:
        e.trigger(name, filter=LARGE)
    for name in names:
        e.wait("Trigger", name)
    assert set(eventually(e.entry).targets) == names
    assert "targets" not in e.api.get("ConfigMap", ROOT, e.namespace)["binaryData"]

    eventually(lambda: e.config_maps() == {ROOT, *(each["metadata"]["name"] for each in shards(e))})
    e.api.delete("ConfigMap", shards(e)[0]["metadata"]["name"], e.namespace)
    assert set(eventually(e.entry).targets) == names

    eventually(lambda: e.config_maps() == {ROOT, *(each["metadata"]["name"] for each in shards(e))})
    e.manager.stop()
    before, calls = versions(e), queue_calls(e)
    e.start()
    eventually(lambda: passes(e) >= len(names))
    e.manager.stop()
    assert (versions(e), queue_calls(e)) == (before, calls)

    for name in sorted(names)[1:]:
        e.api.delete("Trigger", name, e.namespace)
    e.start()
    eventually(lambda: e.config_maps() == {ROOT} and set(e.entry().targets) == {"t0"} and not shards(e))


def test_past_the_limit_the_triggers_that_do_not_fit_say_so_and_the_rest_work(e):
    e.start(PILOTHOUSE_TARGETS_LIMIT="100000").broker()
    e.trigger("fits", filter=LARGE)
    e.wait("Trigger", "fits")
    e.trigger("too-much", filter=LARGE)
    e.wait("Trigger", "too-much", status="False", reason="TargetsConfigFull")
    e.trigger("small")
    e.wait("Trigger", "small")
    assert set(e.entry().targets) == {"fits", "small"}


@pytest.mark.slow
def test_start_drops_what_vanished_and_never_stores_a_broker_without_its_triggers(e, eventually):
    e.start().broker()
    for name in ("kept", "paused", "vanished"):
        e.trigger(name)
        e.wait("Trigger", name)
    e.manager.stop()
    e.api.patch("Trigger", "vanished", e.namespace, {"metadata": {"finalizers": None}})
    e.delete("Trigger", "vanished")
    e.start()
    eventually(lambda: set(e.entry().targets) == {"kept", "paused"})

    e.manager.stop()
    # A paused Trigger has no pass, so only the whole rebuild of its Broker's entry can bring it back.
    e.trigger("paused", annotations={"pilothouse.dev/paused": "true"})
    e.api.delete("ConfigMap", ROOT, e.namespace)
    e.start()
    targets = eventually(e.entry).targets
    assert set(targets) == {"kept", "paused"} and targets["paused"].retry_queue.ready


def test_objects_of_knative_gcp_are_adopted_and_nothing_is_recreated(e, eventually):
    documents = {"Broker": e.broker(), "Trigger": e.trigger("old")}
    for (kind, document), finalizer in zip(
        documents.items(), ("brokers.eventing.knative.dev", "googlecloud"), strict=True
    ):
        name, id = document["metadata"]["name"], queue_id(document)
        e.api.patch(kind, name, e.namespace, {"metadata": {"finalizers": [finalizer]}})
        conditions = [
            {"type": type, "status": "True"} for type in ("Ready", "SubscriptionReady", "TopicReady")
        ]
        e.api.patch_status(kind, name, e.namespace, {"conditions": conditions, "observedGeneration": 1})
        e.pubsub.create_topic(id)
        e.pubsub.create_subscription(id, id)
        e.pubsub.publish(id, b"queued")
    owner = {
        "apiVersion": "internal.events.cloud.google.com/v1alpha1",
        "kind": "BrokerCell",
        "name": "default",
        "uid": "1",
    }
    metadata = {"name": ROOT, "namespace": e.namespace, "ownerReferences": [owner]}
    e.api.apply(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "binaryData": {"targets": ""}}
    )

    e.start()
    for kind, document in documents.items():
        e.wait(kind, document["metadata"]["name"], type="TargetsConfigReady")
        assert [each.data for each in e.pubsub.backlog(queue_id(document))] == [b"queued"]
        assert "cluster" in e.pubsub.subscription(queue_id(document)).labels
    # Only the Broker's dead-letter topic and subscription are new.
    assert queue_calls(e, "Create*") == e.pubsub.count("Create*", f"cre-dlq_{e.namespace}") == 2
    assert queue_calls(e, "Delete*") == 0
    assert "ownerReferences" not in e.api.get("ConfigMap", ROOT, e.namespace)["metadata"]
    e.delete("Trigger", "old")
    assert e.has_queue(documents["Trigger"]) == (False, False)


def test_admin_calls_stay_within_the_budget(e):
    e.broker()
    for number in range(10):
        e.trigger(f"t{number}")
    e.start(PILOTHOUSE_PUBSUB_ADMIN_RATE="480").manager.wait_for("listening")
    started, calls = time.monotonic(), e.pubsub.calls.total()
    for number in range(10):
        e.wait("Trigger", f"t{number}")
    # Eight a second, after a first burst of eight.
    assert 22 <= e.pubsub.calls.total() - calls <= 8 + 8 * (time.monotonic() - started) + 1


def test_orphans_are_reported_and_deleted_only_when_told_and_after_the_grace_period(e, eventually):
    def policy(**fields):
        e.api.patch("ControlPlane", "cluster", "", {"spec": {"pubsubOrphans": fields or None}})

    def found():
        return e.api.condition("ControlPlane", "cluster", "", "PubSubOrphansFound")

    e.start("--controllers=pubsub-orphan-controller").broker()
    live, lost = e.trigger("live"), e.trigger("lost")
    e.wait("Trigger", "live"), e.wait("Trigger", "lost")
    foreign = f"cre-tgr_{e.namespace}_foreign_1"
    e.pubsub.create_topic(foreign)
    e.pubsub.topic(foreign).labels.update({"cluster": "another", "namespace": e.namespace})
    e.trigger("lost", annotations={"pilothouse.dev/paused": "true"})
    e.api.patch("Trigger", "lost", e.namespace, {"metadata": {"finalizers": None}})
    e.delete("Trigger", "lost")
    try:
        policy(intervalSeconds=1, graceSeconds=1)
        eventually(
            lambda: (
                queue_id(lost) in found()["message"] and "Set spec.pubsubOrphans.delete" in found()["message"]
            )
        )
        policy(delete=True, graceSeconds=3600)
        eventually(lambda: "after 3600 s" in found()["message"])
        assert e.has_queue(lost) == (True, True)
        policy(graceSeconds=1)
        eventually(lambda: found()["status"] == "False")
    finally:
        policy()
    assert (e.has_queue(lost), e.has_queue(live)) == ((False, False), (True, True))
    assert e.pubsub.topic(foreign)


@pytest.mark.slow
def test_trigger_that_vanishes_with_its_finalizer_on_leaves_nothing(new_sandbox, manage, eventually):
    """A delete that races the finalizer does this. A watch gap looks the same, and can be staged."""
    sandbox = new_sandbox()
    e = Eventing(sandbox, sandbox.namespace, manage)
    proxy = sandbox.proxy()
    e.start(f"--kubeconfig={sandbox.kubeconfig_for(proxy=proxy)}").broker()
    trigger = e.trigger("raced", annotations=DELETE)
    e.wait("Trigger", "raced")
    proxy.cut(new=True)
    e.api.patch("Trigger", "raced", e.namespace, {"metadata": {"finalizers": None}})
    e.delete("Trigger", "raced")
    sandbox.stop_api_server()
    sandbox.start_api_server()
    with e.pubsub.fail("DeleteTopic", times=2):
        proxy.resume()
        eventually(lambda: e.has_queue(trigger) == (False, False))
    assert e.entry().targets == {}


@pytest.mark.slow
def test_standby_cleans_up_after_a_trigger_that_vanished_as_the_leader_died(new_sandbox, manage, eventually):
    sandbox = new_sandbox()
    e, proxy = Eventing(sandbox, sandbox.namespace, manage), sandbox.proxy()
    leader = e.start("--leader-elect=true").manager
    e.broker()
    trigger, kept = e.trigger("raced", annotations=DELETE), e.trigger("kept")
    for name in ("raced", "kept"):
        e.wait("Trigger", name)
    standby = e.start("--leader-elect=true", f"--kubeconfig={sandbox.kubeconfig_for(proxy=proxy)}").manager
    eventually(lambda: standby.log.count('"state": "Standby"') >= 2)
    proxy.cut(new=True)
    leader.kill()
    e.api.patch("Trigger", "raced", e.namespace, {"metadata": {"finalizers": None}})
    e.delete("Trigger", "raced")
    sandbox.stop_api_server()
    sandbox.start_api_server()
    assert e.has_queue(trigger) == (True, True)
    proxy.resume()
    eventually(lambda: e.has_queue(trigger) == (False, False))
    assert e.has_queue(kept) == (True, True)
    assert list(e.entry().targets) == ["kept"]


def test_under_its_roles_a_new_trigger_costs_two_writes(new_sandbox, manage):
    sandbox = new_sandbox(audit=True)
    e, namespace = Eventing(sandbox, sandbox.namespace, manage), sandbox.namespace
    for document in identity(
        "own", "own", namespace, manager_grants([BROKER, TRIGGER], per_controller=False)
    ):
        e.api.apply(document)
    e.start(f"--kubeconfig={sandbox.kubeconfig_for(sandbox.token_for('own', namespace))}").broker()
    e.wait("Broker", "default")
    for name in ("plain", "later"):
        e.trigger(name)
        e.wait("Trigger", name)
    ours = (each for each in sandbox.audit_events() if each["user"]["username"].endswith(":own"))
    assert [each["verb"] for each in ours if each.get("objectRef", {}).get("name") == "plain"] == [
        "patch"
    ] * 2
    e.delete("Trigger", "plain")
    assert [each["reason"] for each in e.events("plain")] == ["QueueRetained"]
