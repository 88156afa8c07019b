"""What becomes of queues and dead letters with no annotation, through one manager whose clock moves by days."""

import json
import secrets
import urllib.request

import pytest

from controlplane.sandbox.waiting import eventually
from tests.reconcilers.eventing.cluster import DELETE, Tenant, dead_letter_queue_id, queue_id
from tests.reconcilers.eventing.sources import ping_source, pubsub_source, subscription_id

DAY = 86400
RETAIN = {"pilothouse.dev/deletion-policy": "retain"}


class Cluster:
    def __init__(self, sandbox, manage):
        self.sandbox, self._manage = sandbox, manage
        rule = {"namespaces": ["*"], "topics": ["*"], "projects": ["*"]}
        self.start()
        eventually(lambda: sandbox.api.get("ControlPlane", "cluster"))
        sandbox.api.patch("ControlPlane", "cluster", "", {"spec": {"sources": {"allowedTopics": [rule]}}})

    def start(self, controllers="broker,trigger,pingsource-controller,cloudpubsubsource-controller"):
        flags = (
            "--leader-elect=false",
            "--address=127.0.0.1:0",
            f"--controllers={controllers},pubsub-orphan-controller",
        )
        env = {"PILOTHOUSE_PUBSUB_VERIFY_SECONDS": "1"}
        self.manager = self._manage("runcontrollers", *flags, env=env, sandbox=self.sandbox)


class Keeper(Tenant):
    def bus(self, *triggers):
        made = [self.broker(), *(self.trigger(name) for name in triggers)]
        return [queue_id(self.wait(each["kind"], each["metadata"]["name"])) for each in made]

    def held(self, id):
        return sorted(each.data for each in self.pubsub.backlog(id))

    def said(self, reason, namespace=None):
        events = self.api.list("v1/Event", namespace or self.namespace)
        return [each["message"] for each in events if each["reason"] == reason]

    def sweeps(self, count=3):
        """Waits until the manager has had the time for that many."""
        lists = self.pubsub.calls["ListSubscriptions"]
        eventually(lambda: self.pubsub.calls["ListSubscriptions"] >= lists + count)

    def wait_gone(self, *ids):
        """Each wait of the manager's starts when the one before has ended, so the clock must move more than once."""

        def gone():
            self.sandbox.move_clock(60)
            return not any(self.pubsub.subscription(id) or self.pubsub.topic(id) for id in ids)

        eventually(gone)

    def recreate_namespace(self):
        self.delete_namespace()
        self.sandbox.create_namespace(self.namespace)

    def command(self, *args, code=0):
        command = self.sandbox.run("events", *args, "-n", self.namespace)
        assert command.wait() == code, command.log
        return command.log

    def give_up(self, queue, owner, *ids):
        for id in ids:
            notes = json.dumps([1, 1, 0, 0, False, 255, "", [owner, 400, "HTTP 400"]])
            self.pubsub.publish(queue, id.encode(), {"ce-id": id, "pilothouse-progress": notes})


@pytest.fixture(scope="module")
def cluster(module_new_sandbox, module_manage):
    return Cluster(module_new_sandbox(movable_clock=True), module_manage)


@pytest.fixture
def e(cluster):
    return Keeper(cluster.sandbox, f"kept-{secrets.token_hex(3)}")


def test_queue_is_kept_seven_days_from_the_delete_freed_once_empty_and_counted_when_it_expires(e, cluster):
    _, full, empty, retained, inherited = e.bus("full", "empty", "retained", "inherited")
    e.annotate("Trigger", "retained", RETAIN)
    for id in (full, full, inherited):
        e.pubsub.publish(id, b"old")
    e.sandbox.move_clock(6 * DAY)
    for name in ("full", "empty", "retained", "inherited"):
        e.delete("Trigger", name)
    assert len(e.said("QueueRetained")) == 4
    assert e.entry().targets["empty"].retry_queue.ready, "so that replacing a Trigger misses no event"

    e.wait_gone(empty)
    e.sandbox.move_clock(6.5 * DAY)
    e.sweeps()
    assert (e.entry().targets, e.held(full), e.held(retained)) == ({}, [b"old"] * 2, [])
    e.bus("inherited")
    assert (e.entry().targets["inherited"].retry_queue.topic, e.held(inherited)) == (inherited, [b"old"])

    e.sandbox.move_clock(0.5 * DAY)
    e.wait_gone(full, retained)
    (expired,) = e.said("KeptQueueExpired")
    assert full in expired and expired.endswith("expired: 2")
    metrics = urllib.request.urlopen(f"{cluster.manager.url}/metrics").read().decode()
    assert f'pilothouse_kept_events_expired_total{{namespace="{e.namespace}"}} 2.0' in metrics
    assert e.held(inherited) == [b"old"]


def test_namespace_that_is_made_again_gets_a_kept_queue_only_from_an_admin(e):
    _, old, doomed = e.bus("billing", "doomed")
    for id in (old, doomed):
        e.pubsub.publish(id, b"private", {"ce-id": "1"})
    e.recreate_namespace()
    assert any(old in each for each in e.said("QueueRetained", "default")), (
        "a namespace that is going takes no Event"
    )
    _, new = e.bus("billing")
    assert (e.entry().targets.keys(), e.entry().targets["billing"].retry_queue.topic) == ({"billing"}, new)
    assert f"queue/{doomed}" in e.command("kept")

    (advice,) = eventually(lambda: [each for each in e.said("QueueNotTakenOver") if old in each])
    assert "Replayed 1 event" in e.command(*advice.partition("pilothouse events ")[2].split())
    assert (e.held(old), e.held(new)) == ([], [b"private"])
    assert "private" in e.command("show", f"queue/{doomed}")
    assert "Destroyed 1 event" in e.command("purge", f"queue/{doomed}", "--yes")
    assert doomed in e.said("EventsPurged")[0]
    assert "is no kept queue" in e.command("purge", f"queue/{new}", "--yes", code=1)


def test_restored_broker_queues_its_backlog_for_the_triggers_that_are_not_back_yet(e):
    inlet, early, late = e.bus("early", "late")
    e.pubsub.publish(inlet, b"unmatched so far")
    for kind, name in (("Broker", "default"), ("Trigger", "early"), ("Trigger", "late")):
        e.delete(kind, name)
    e.wait_gone(dead_letter_queue_id(inlet))
    e.sweeps()
    e.bus("early")
    # However long the data plane takes to come to the backlog.
    e.sandbox.move_clock(3600)
    e.sweeps()
    routes = {name: (each.retry_queue.topic, each.awaited) for name, each in e.entry().targets.items()}
    assert routes == {"early": (early, False), "late": (late, True)}
    assert e.entry().decouple_queue.topic == inlet


def test_each_of_many_triggers_says_what_became_of_its_queue(e):
    e.annotate("Namespace", e.namespace, DELETE)
    ids = e.bus(*(f"t{number}" for number in range(130)))
    e.delete("Broker", "default")
    eventually(lambda: not any(map(e.pubsub.topic, ids)))
    assert len(e.said("QueueDeleted")) == 130 + 2


def test_queue_that_lost_its_topic_is_replaced_under_a_new_id_with_its_events(e):
    olds = [*e.bus("billing")]
    olds.append(dead_letter_queue_id(olds[0]))
    for id in olds:
        e.pubsub.publish(id, b"waiting")
        e.pubsub.delete_topic(id)

    def news():
        entry = e.entry()
        queues = (entry.decouple_queue, entry.targets["billing"].retry_queue, entry.dead_letter_queue)
        return [each.topic for each in queues if each.ready and each.topic not in olds]

    eventually(lambda: [e.held(each) for each in news()] == [[b"waiting"]] * 3)
    assert not any(map(e.pubsub.topic, olds)), "what is sent to the old ID must be refused, not swallowed"
    assert "1 dead letter." in e.command("list", "broker/default")
    assert len(eventually(lambda: e.said("QueueReplaced"))) == 3


@pytest.mark.parametrize("by", ["the manager", "an admin"])
def test_ordered_events_keep_their_keys_and_order_when_they_move_to_another_queue(e, by):
    def ordered_queue():
        e.broker()
        e.trigger("billing", annotations={"pilothouse.dev/delivery-order": "ordered"})
        e.wait("Trigger", "billing")
        return e.entry().targets["billing"].order_queue.topic

    old, sent = ordered_queue(), [(key, b"%d" % number) for key in "ab" for number in range(5)]
    for key, data in sent:
        e.pubsub.publish(old, data, {}, key)
    if by == "an admin":
        e.recreate_namespace()
        ordered_queue()
        e.command("replay", f"queue/{old}")
    else:
        e.pubsub.delete_topic(old)
    eventually(lambda: not e.pubsub.backlog(old) and e.entry().targets["billing"].order_queue.topic != old)
    moved = e.pubsub.backlog(e.entry().targets["billing"].order_queue.topic)
    assert sorted(((each.ordering_key, each.data) for each in moved), key=lambda each: each[0]) == sent


@pytest.mark.parametrize("project", ["pilothouse-sandbox", "elsewhere"])
def test_source_takes_over_all_three_of_its_queues_and_drains_a_subscription_that_lost_its_topic(e, project):
    topic = f"projects/{project}/topics/{e.namespace}"
    e.pubsub.create_topic(topic)
    document = pubsub_source(e.namespace, "uploads", e.namespace, project=project)
    first = e.ready(document)
    subscription = f"projects/{project}/subscriptions/{subscription_id(first)}"

    def route():
        return e.config().sources[f"CloudPubSubSource:{e.namespace}/uploads"]

    before = route()
    e.pubsub.publish(topic, b"waiting")
    e.delete("CloudPubSubSource", "uploads")
    assert e.pubsub.subscription(subscription).message_retention_duration.seconds >= 14 * DAY
    second = e.ready(document)
    assert second["status"]["subscriptionId"] == subscription_id(first)
    assert (route().sink.retry_queue, route().dead_letter_queue) == (
        before.sink.retry_queue,
        before.dead_letter_queue,
    )
    assert "retained_until" not in e.pubsub.subscription(route().dead_letter_queue.topic).labels

    e.pubsub.delete_topic(topic)
    e.pubsub.create_topic(topic)
    e.annotate("CloudPubSubSource", "uploads", {"pilothouse.dev/reconcile-requested-at": "now"})
    eventually(
        lambda: e.get("CloudPubSubSource", "uploads")["status"]["subscriptionId"] != subscription_id(first)
    )
    assert subscription.encode() in route().config and e.held(subscription) == [b"waiting"]


def test_sources_share_dead_letters_that_one_sources_delete_does_not_destroy(e):
    delivery = {"pilothouse.dev/delivery-spec": '{"retry": 2, "timeout": "PT65S"}'}
    for name, annotations in (("hasty", DELETE), ("nightly", delivery)):
        document = ping_source(e.namespace, name)
        document["metadata"]["annotations"] = annotations
        made = e.ready(document)
    hasty, nightly = (e.config().sources[f"PingSource:{e.namespace}/{name}"] for name in ("hasty", "nightly"))
    assert (nightly.sink.delivery.retry, nightly.sink.delivery.timeout_seconds) == (2, 65)
    assert hasty.dead_letter_queue == nightly.dead_letter_queue
    for name in ("hasty", "nightly"):
        e.give_up(nightly.dead_letter_queue.topic, f"PingSource/{name}", name)
    e.delete("PingSource", "hasty")
    assert e.pubsub.subscription(hasty.sink.retry_queue.topic) is None
    assert "Replayed 1 dead letter" in e.command("replay", "pingsource/nightly")
    assert (e.held(queue_id(made)), e.held(nightly.dead_letter_queue.topic)) == ([b"nightly"], [b"hasty"])


def test_dead_letters_stand_over_a_restart_until_they_are_purged_or_expire_after_a_warning(e, cluster):
    letters = dead_letter_queue_id(e.bus("billing", "purged", "clean")[0])
    e.give_up(letters, "billing", "1", "2")
    e.give_up(letters, "purged", "3")
    e.give_up(letters, "deleted", "4")
    ping = e.ready(ping_source(e.namespace, "off"))
    orphan = queue_id(e.ready(ping_source(e.namespace, "orphan")))
    cluster.manager.stop()
    e.api.patch("PingSource", "orphan", e.namespace, {"metadata": {"finalizers": None}})
    e.delete("PingSource", "orphan")
    cluster.start("broker,trigger")
    cleared = {"type": "DeadLettersCleared", "status": "False"}
    e.wait("Trigger", "purged", **cleared)
    e.wait("Trigger", "billing", **cleared, reason="DeadLettersWaiting")
    assert e.condition("Trigger", "billing", cleared["type"])["message"].startswith("2 dead letters")
    assert not e.condition("Trigger", "clean", cleared["type"])

    assert not e.config().sources, "a source stops when its controller is off"
    found = eventually(
        lambda: (
            (c := e.api.condition("ControlPlane", "cluster", "", "PubSubOrphansFound"))
            and orphan in c.get("message", "")
            and c
        )
    )
    assert queue_id(ping) not in found["message"] and "cre-sdl" not in found["message"]

    refusal = e.command("purge", "trigger/purged", code=1)
    e.give_up(letters, "purged", "never shown")
    assert "Destroyed 1 dead" in e.command("purge", "trigger/purged", *refusal.partition(" add ")[2].split())
    e.command("purge", "trigger/purged", "--yes")
    e.sandbox.move_clock(5.5 * DAY)
    e.wait("Trigger", "purged", type=cleared["type"])
    assert not e.said("DeadLettersExpiring")

    e.sandbox.move_clock(0.5 * DAY)
    e.wait("Trigger", "billing", **cleared, reason="DeadLettersExpiring")
    eventually(lambda: len(e.said("DeadLettersExpiring")) == 2)
    e.give_up(letters, "billing", "young")
    e.sandbox.move_clock(DAY)
    eventually(lambda: len(e.said("DeadLettersExpired")) == 2)
    assert sorted(each.partition(" expired")[0] for each in e.said("DeadLettersExpired")) == [
        "2 dead letters",
        "deleted, which is deleted: 1 dead letter",
    ]
    assert e.held(letters) == [b"young"]
    e.wait("Trigger", "billing", **cleared, reason="DeadLettersWaiting")
