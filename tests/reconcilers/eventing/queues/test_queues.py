"""Dead-letter queues, retained queues, backlogs and the Delivering condition, through one manager."""

import asyncio
import re
import secrets
import shlex
import time
import urllib.request

import msgspec
import pytest

from reconcilers.eventing.queues.admin import AdminBudget
from reconcilers.eventing.reports.observations import OBSERVATIONS, Fault, Observation, Observations
from reconcilers.runtime.process import clock
from tests.reconcilers.eventing.cluster import DELETE, Eventing, queue_id

RETAIN = {"pilothouse.dev/deletion-policy": "retain"}


@pytest.fixture(scope="module")
def e(sandbox, module_manage):
    eventing = Eventing(sandbox, sandbox.create_namespace(f"queues-{secrets.token_hex(3)}"), module_manage)
    eventing.start(PILOTHOUSE_BACKLOG_SECONDS="1").broker()
    eventing.wait("Broker", "default")
    return eventing


def dead_letters_of(broker):
    return queue_id(broker).replace("cre-bkr", "cre-dlq")


def ready(e, name, broker="default", **options):
    e.trigger(name, broker, **options)
    return e.wait("Trigger", name)


def routed(e, name, broker="default"):
    return e.entry(broker).targets[name].retry_queue.topic


def reasons(e, name):
    return {each["reason"] for each in e.events(name)}


def report(e, replica, *seen, window=0.1):
    """As a data-plane replica does. Each is an object, its successes and failures, a reason and a message."""
    items = [
        Observation(each["metadata"]["uid"], time.time(), good, bad, not good, Fault(*why) if bad else None)
        for each, good, bad, *why in seen
    ]
    text = msgspec.json.encode(
        {"role": "broker", "extra": {OBSERVATIONS: Observations(window, items)}}
    ).decode()
    metadata = {
        "name": replica,
        "namespace": e.namespace,
        "labels": {"pilothouse.dev/replica": "broker"},
        "annotations": {"pilothouse.dev/report": text},
    }
    spec = {"holderIdentity": replica, "renewTime": clock.micro_timestamp()}
    e.api.apply({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec})


def test_delivering_is_judged_over_all_replicas_and_turns_at_most_once_in_a_window(e, eventually):
    trigger = ready(e, "flaky", subscriber={"uri": "http://a.invalid/in?key=hunter2"})
    markers = [ready(e, f"marker{number}") for number in range(3)]

    def version_after(replica, seen):
        """A marker turns by the same report, which shows that the report has been handled."""
        marker = markers.pop()
        report(e, replica, seen, (marker, 0, 1, "Dropped", ""), window=600)
        e.wait("Trigger", marker["metadata"]["name"], type="Delivering", status="False")
        return e.get("Trigger", "flaky")["metadata"]["resourceVersion"]

    assert (
        version_after("one", (trigger, 90, 1, "SubscriberFailing", ""))
        == trigger["metadata"]["resourceVersion"]
    )
    report(e, "two", (trigger, 1, 9, "DeadLettered", "HTTP 400"), window=600)
    failing = e.wait("Trigger", "flaky", type="Delivering", status="False", reason="DeadLettered")
    message = e.condition("Trigger", "flaky", "Delivering")["message"]
    assert "HTTP 400" in message and "http://a.invalid/in" in message and "hunter2" not in message
    assert e.condition("Trigger", "flaky")["status"] == "True"
    assert [(each["type"], each["reason"]) for each in eventually(lambda: e.events("flaky"))] == [
        ("Warning", "DeadLettered")
    ]
    # Other words for the trouble wait for the window to end, and so does a recovery.
    written = failing["metadata"]["resourceVersion"]
    assert version_after("two", (trigger, 1, 9, "SubscriberFailing", "HTTP 503")) == written
    assert version_after("two", (trigger, 100, 0)) == written
    report(e, "two", (trigger, 0, 100, "SubscriberFailing", "HTTP 503"))
    e.wait("Trigger", "flaky", type="Delivering", status="False", reason="SubscriberFailing")
    # What a replica counted goes with it.
    report(e, "one", (trigger, 100, 0))
    e.api.delete("Lease", "two", e.namespace)
    e.wait("Trigger", "flaky", type="Delivering", status="True")


def test_broker_that_refuses_events_says_so_and_stays_ready(e):
    e.broker("refusing")
    broker = e.wait("Broker", "refusing")
    report(e, "three", (broker, 0, 1, "PublishFailing", "PERMISSION_DENIED"))
    e.wait("Broker", "refusing", type="Accepting", status="False", reason="PublishFailing")
    assert e.condition("Broker", "refusing")["status"] == "True"


def test_sink_topic_is_refused_until_it_is_given_and_shows_as_missing_before_any_event(e):
    topic = f"{e.namespace}-sink"
    e.trigger("to-topic", delivery={"deadLetterSink": {"uri": f"pubsub://{topic}"}})
    e.wait("Trigger", "to-topic", status="False", reason="TopicNotAllowed")
    target = e.entry().targets["to-topic"]
    assert (target.ready, target.retry_queue.ready, target.delivery.dead_letter_address) == (False, True, "")
    doctor = e.sandbox.run("doctor", "--checks=upgrade")
    doctor.wait()
    assert f"{e.namespace}/to-topic holds its events" in doctor.log and "allowedSinkTopics" in doctor.log
    try:
        e.sandbox.kubectl(
            *shlex.split(e.condition("Trigger", "to-topic")["message"].partition("run: kubectl")[2])
        )
        e.wait("Trigger", "to-topic", type="Delivering", status="False", reason="DeadLetterTopicMissing")
        e.pubsub.create_topic(topic, labels={"pilothouse-namespace": "another"})
        e.wait("Trigger", "to-topic", type="Delivering", status="True")
    finally:
        e.api.patch("ControlPlane", "cluster", "", {"spec": {"eventing": None}})
    e.wait("Trigger", "to-topic", status="False", reason="TopicNotAllowed")
    e.pubsub.topic(topic).labels["pilothouse-namespace"] = e.namespace
    e.wait("Trigger", "to-topic")


def test_pause_pace_and_retry_after_reach_the_config(e):
    annotations = {"pilothouse.dev/delivery": "Paused", "pilothouse.dev/max-per-second": "2.5"}
    ready(e, "held", annotations=annotations, delivery={"retryAfterMax": "PT0S"})
    target = e.entry().targets["held"]
    assert (target.paused, target.max_per_second, target.delivery.retry_after_max_seconds) == (True, 2.5, 0)
    assert e.condition("Trigger", "held", "Delivering")["reason"] == "DeliveryPaused"
    e.trigger("held")
    e.wait("Trigger", "held", type="Delivering", status="True")
    assert not e.entry().targets["held"].paused


@pytest.mark.parametrize(
    ("name", "value"),
    [("delivery", "true"), ("max-per-second", "0"), ("max-per-second", "nan"), ("deletion-policy", "keep")],
)
def test_wrong_annotation_is_refused_by_name(e, name, value):
    trigger = e.trigger(f"wrong-{secrets.token_hex(3)}", annotations={f"pilothouse.dev/{name}": value})
    e.wait("Trigger", trigger["metadata"]["name"], status="False", reason="InvalidSpec")
    assert f"pilothouse.dev/{name}" in e.condition("Trigger", trigger["metadata"]["name"])["message"]


def test_broker_stays_ready_without_its_dead_letter_queue_and_gets_it_later(e, eventually):
    with e.pubsub.fail(
        "CreateTopic", "RESOURCE_EXHAUSTED", "too many", matching=f"dlq_{e.namespace}_crowded"
    ):
        broker = e.broker("crowded")
        e.wait("Broker", "crowded")
        assert "too many" in e.condition("Broker", "crowded", "DeadLettersReady")["message"]
        queue = e.entry("crowded").dead_letter_queue
        assert (queue.topic, queue.ready) == (dead_letters_of(broker), False)
    e.wait("Broker", "crowded", type="DeadLettersReady")
    assert e.entry("crowded").dead_letter_queue.ready
    assert not e.pubsub.subscription(dead_letters_of(broker)).HasField("retry_policy")

    ready(e, "careless", "crowded")
    e.annotate("Broker", "crowded", {"pilothouse.dev/dead-letters": "drop"})
    eventually(lambda: e.entry("crowded").targets["careless"].drop_dead_letters)
    assert e.pubsub.subscription(dead_letters_of(broker)), "the letters that it holds can still be read"
    e.annotate("Broker", "crowded", DELETE)
    eventually(lambda: "discard" in e.pubsub.subscription(routed(e, "careless", "crowded")).labels)
    e.delete("Broker", "crowded")
    assert e.pubsub.topic(dead_letters_of(broker)) is None
    eventually(lambda: "QueueDeleted" in reasons(e, "crowded") & reasons(e, "careless"))
    assert queue_id(broker) in [
        each["queue"] for each in e.manager.records("deleted a queue, with any events in it")
    ]


def test_retained_queue_goes_to_the_next_trigger_of_its_name_and_no_further(e, eventually):
    id = queue_id(ready(e, "kept", annotations=RETAIN))
    e.pubsub.publish(id, b"waiting")
    e.delete("Trigger", "kept")
    lingering = e.entry().targets["kept"]
    assert (lingering.ready, lingering.retry_queue.ready, lingering.address) == (False, True, "")

    # Whoever may write a status cannot claim the queue with it.
    thief = ready(e, "thief")
    e.api.patch_status("Trigger", "thief", e.namespace, {"annotations": {"pilothouse.dev/queue": id}})
    eventually(lambda: not e.get("Trigger", "thief")["status"].get("annotations"))
    assert routed(e, "thief") == queue_id(thief)

    heir = ready(e, "kept")
    assert (routed(e, "kept"), heir["status"]["annotations"]) == (id, {"pilothouse.dev/queue": id})
    assert e.has_queue(heir) == (False, False)
    assert [each.data for each in e.pubsub.backlog(id)] == [b"waiting"]
    eventually(lambda: reasons(e, "kept") == {"QueueRetained", "QueueTakenOver"})
    e.annotate("Trigger", "kept", DELETE)
    e.delete("Trigger", "kept")
    assert e.pubsub.subscription(id) is None and "kept" not in e.entry().targets


def test_long_names_that_are_cut_alike_do_not_share_a_queue(e):
    first, second = (".".join(["a" * 60] * 4) + end for end in "12")
    id = queue_id(ready(e, first, annotations=RETAIN))
    e.delete("Trigger", first)
    ready(e, second)
    assert routed(e, second) != id


def test_retained_broker_keeps_its_dead_letters_and_its_triggers_queues(e, eventually):
    broker = e.broker("lasting")
    trigger = ready(e, "follower", "lasting")
    e.annotate("Broker", "lasting", RETAIN)
    e.delete("Broker", "lasting")
    eventually(lambda: "finalizers" not in e.get("Trigger", "follower")["metadata"])
    e.delete("Trigger", "follower")
    e.broker("lasting")
    ready(e, "follower", "lasting")
    entry = e.entry("lasting")
    assert (entry.decouple_queue.topic, entry.dead_letter_queue.topic) == (
        queue_id(broker),
        dead_letters_of(broker),
    )
    assert entry.inherited_at > 0 and routed(e, "follower", "lasting") == queue_id(trigger)


def test_restored_trigger_takes_another_clusters_queue_only_if_the_control_plane_names_it(e, eventually):
    def restore():
        """The old cluster is lost, so the object is never finalized there."""
        e.annotate("Trigger", "restored", {"pilothouse.dev/paused": "true"})
        e.api.patch("Trigger", "restored", e.namespace, {"metadata": {"finalizers": None}})
        e.delete("Trigger", "restored")
        ready(e, "restored", annotations=RETAIN)
        return routed(e, "restored")

    id = queue_id(ready(e, "restored", annotations=RETAIN))
    assert restore() == id

    foreign = id[:-36] + "00000000-0000-0000-0000-000000000000"
    labels = {**e.pubsub.subscription(id).labels, "cluster": "elsewhere", "owner": foreign[-36:]}
    e.pubsub.create_topic(foreign, labels=labels)
    e.pubsub.create_subscription(foreign, foreign, labels=labels)
    ready(e, "restored", annotations=DELETE)
    e.delete("Trigger", "restored")
    lists = e.pubsub.calls["ListSubscriptions"]
    eventually(lambda: e.pubsub.calls["ListSubscriptions"] >= lists + 2)
    ready(e, "restored", annotations=RETAIN)
    assert routed(e, "restored") != foreign
    eventually(lambda: "QueueNotTakenOver" in reasons(e, "restored"))

    e.api.patch("ControlPlane", "cluster", "", {"spec": {"eventing": {"inheritQueuesFrom": ["elsewhere"]}}})
    try:
        assert restore() == foreign
    finally:
        e.api.patch("ControlPlane", "cluster", "", {"spec": {"eventing": None}})
    assert e.pubsub.subscription(foreign).labels["cluster"] != "elsewhere"


def test_backlogs_are_metrics_and_are_absent_without_the_permission(e, eventually):
    def metrics():
        with urllib.request.urlopen(f"{e.manager.url}/metrics") as response:
            return response.read().decode()

    id = queue_id(ready(e, "behind"))
    for _ in range(3):
        e.pubsub.publish(id, b"waiting")
    labels = f'{{name="behind",namespace="{e.namespace}",queue="retry"}}'
    eventually(lambda: f"pilothouse_queue_events{labels} 3.0" in metrics())
    eventually(lambda: re.search(f"oldest_event_age_seconds{labels} [1-9]", metrics()))
    e.pubsub.denied_permissions.add("monitoring.timeSeries.list")
    try:
        eventually(lambda: "pilothouse_queue_backlog_unknown 1.0" in metrics())
        assert "pilothouse_queue_events{" not in metrics()
    finally:
        e.pubsub.denied_permissions.clear()


@pytest.mark.slow
def test_restart_keeps_inherited_queues_lingering_routes_and_a_failing_condition(e, eventually):
    inherited = queue_id(ready(e, "heir", annotations=RETAIN))
    e.delete("Trigger", "heir")
    heir = ready(e, "heir")
    ready(e, "gone", annotations=RETAIN)
    e.delete("Trigger", "gone")
    report(e, "four", (heir, 0, 1, "Dropped", "HTTP 400"))
    e.wait("Trigger", "heir", type="Delivering", status="False")
    e.manager.stop()
    e.api.delete("Lease", "four", e.namespace)
    e.trigger("heir", filter={"attributes": {"type": "new"}})
    e.start()
    eventually(lambda: e.entry().targets["heir"].filter_attributes)
    assert routed(e, "heir") == inherited and "gone" in e.entry().targets
    eventually(lambda: e.get("Trigger", "heir")["status"]["observedGeneration"] == 2)
    assert e.condition("Trigger", "heir", "Delivering")["reason"] == "Dropped"


async def test_one_namespaces_calls_do_not_go_before_anothers():
    budget, order = AdminBudget(per_minute=6000), []

    async def call(namespace):
        await budget.spend(namespace)
        order.append(namespace)

    await asyncio.gather(*(call("greedy") for _ in range(130)), call("quiet"))
    # The first hundred are the burst, which is gone before the quiet namespace asks.
    assert order.index("quiet") <= 103
