"""The Broker and Trigger controllers, through one real manager that the tests share."""

import hashlib
import json
import secrets

import pytest

from reconcilers.eventing.targets.layout import ROOT
from reconcilers.eventing.types import Filter
from tests.reconcilers.eventing.cluster import CLASS, DELETE, Eventing, broker_document, queue_id

SINK_CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "sinks.example.com"},
    "spec": {
        "group": "example.com",
        "scope": "Namespaced",
        "names": {"kind": "Sink", "plural": "sinks"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "subresources": {"status": {}},
                "schema": {
                    "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
                },
            }
        ],
    },
}


@pytest.fixture(scope="module")
def e(sandbox, module_manage):
    sandbox.install_crds([SINK_CRD])
    eventing = Eventing(sandbox, sandbox.create_namespace(f"eventing-{secrets.token_hex(3)}"), module_manage)
    # What is kept by default is the subject of `queues/test_retention.py`.
    eventing.annotate("Namespace", eventing.namespace, DELETE)
    eventing.start(PILOTHOUSE_PUBSUB_REGIONS="us-east1,europe-west1").broker()
    eventing.wait("Broker", "default")
    return eventing


def sink(e, name, **spec):
    metadata = {"name": name, "namespace": e.namespace}
    e.api.apply({"apiVersion": "example.com/v1", "kind": "Sink", "metadata": metadata, "spec": spec})
    return {"apiVersion": "example.com/v1", "kind": "Sink", "name": name}


def after_a_later_trigger_is_ready(e):
    """The watch is ordered, so whatever was created before this Trigger has had its pass."""
    name = f"marker-{secrets.token_hex(3)}"
    e.trigger(name)
    e.wait("Trigger", name)


def test_broker_gets_its_queue_address_and_entry(e):
    broker = e.get("Broker", "default")
    topic, subscription = e.pubsub.topic(queue_id(broker)), e.pubsub.subscription(queue_id(broker))
    assert (
        dict(topic.labels)
        == dict(subscription.labels)
        == {
            "resource": "brokers",
            "namespace": e.namespace,
            "name": "default",
            "broker_class": "googlecloud",
            "owner": broker["metadata"]["uid"],
            "name_hash": hashlib.sha256(b"default").hexdigest()[:32],
            "namespace_uid": e.api.get("Namespace", e.namespace)["metadata"]["uid"],
            "discard": "true",
            "cluster": e.api.get("Namespace", "kube-system")["metadata"]["uid"],
        }
    )
    assert list(topic.message_storage_policy.allowed_persistence_regions) == ["europe-west1", "us-east1"]
    assert subscription.HasField("expiration_policy") and not subscription.expiration_policy.HasField("ttl")
    assert broker["metadata"]["finalizers"] == ["brokers.eventing.knative.dev"]
    address = f"http://{e.sandbox.broker_address}/{e.namespace}/default"
    assert broker["status"]["address"]["url"] == e.entry().address == address
    assert e.entry().ready and e.entry().decouple_queue.topic == queue_id(broker)


def test_missing_data_plane_is_a_warning_that_leaves_the_broker_ready(e):
    cell = e.condition("Broker", "default", "BrokerCellReady")
    assert (cell["status"], cell["severity"], cell["reason"]) == ("False", "Warning", "DataPlaneNotServing")
    assert e.condition("Broker", "default")["status"] == "True"


def test_ready_trigger_is_in_the_stored_config_and_deleting_it_removes_everything(e):
    delivery = {"retry": 3, "backoffPolicy": "linear", "backoffDelay": "PT2S"}
    trigger = e.trigger("orders", filter={"attributes": {"type": "order"}}, delivery=delivery)
    ready = e.wait("Trigger", "orders")
    target = e.entry().targets["orders"]
    assert (target.ready, target.address, target.filter_attributes) == (
        True,
        "http://orders.invalid/",
        {"type": "order"},
    )
    assert (target.delivery.retry, target.delivery.linear) == (3, True)
    policy = e.pubsub.subscription(queue_id(trigger)).retry_policy
    assert (policy.minimum_backoff.seconds, policy.maximum_backoff.seconds) == (2, 2)
    assert ready["metadata"]["finalizers"] == ["googlecloud"]
    assert {each["status"] for each in ready["status"]["conditions"]} == {"True"}
    assert e.events("orders") == []

    e.delete("Trigger", "orders")
    assert e.has_queue(trigger) == (False, False)
    assert "orders" not in e.entry().targets


def test_longest_name_with_dots_is_cut_to_what_pubsub_takes(e):
    name = ".".join(["a" * 62] * 4)
    uid = e.trigger(name)["metadata"]["uid"]
    e.wait("Trigger", name)
    id = e.entry().targets[name].retry_queue.topic
    assert len(id) == 255 and id.endswith(f"_{uid}")
    assert e.pubsub.topic(id).labels["name"] == "a" * 62 + "-"


def test_trigger_of_another_class_is_never_written(e):
    broker = e.broker("kafka", cls="Kafka")
    after_a_later_trigger_is_ready(e)
    trigger = e.trigger("foreign", "kafka", delivery={"retry": -1})
    after_a_later_trigger_is_ready(e)
    assert e.get("Trigger", "foreign") == trigger
    assert e.get("Broker", "kafka") == broker


def test_finalizer_of_another_class_is_left_on_its_broker(e):
    e.broker("channel", cls="MTChannelBasedBroker")
    finalizers = ["brokers.eventing.knative.dev"]
    e.api.patch("Broker", "channel", e.namespace, {"metadata": {"finalizers": finalizers}})
    e.api.delete("Broker", "channel", e.namespace)
    e.broker("after-channel")
    e.wait("Broker", "after-channel")
    assert e.get("Broker", "channel")["metadata"]["finalizers"] == finalizers


def test_trigger_without_a_broker_says_so_once_and_holds_no_finalizer(e):
    e.trigger("early", "late")
    trigger = e.wait("Trigger", "early", status="False", reason="BrokerDoesNotExist")
    assert [(each["type"], each["message"]) for each in trigger["status"]["conditions"]] == [
        ("BrokerReady", 'Broker "late" does not exist'),
        ("Ready", 'Broker "late" does not exist'),
    ]
    assert "finalizers" not in trigger["metadata"]
    e.broker("late")
    e.wait("Trigger", "early")


def test_deleting_a_broker_releases_its_triggers(e, eventually):
    broker, trigger = e.broker("brief"), e.trigger("orphan", "brief")
    e.wait("Trigger", "orphan")
    e.delete("Broker", "brief")
    eventually(lambda: "finalizers" not in e.get("Trigger", "orphan")["metadata"])
    assert e.condition("Trigger", "orphan")["reason"] == "BrokerDoesNotExist"
    assert e.condition("Trigger", "orphan", "TopicReady")["status"] != "True"
    assert e.has_queue(broker) == e.has_queue(trigger) == (False, False)
    assert e.entry("brief") is None


def test_broker_that_turns_into_another_class_hands_its_triggers_over(e, eventually):
    e.broker("moved")
    trigger = e.trigger("handed-over", "moved")
    e.wait("Trigger", "handed-over")
    e.broker("moved", cls="Kafka")
    eventually(lambda: "finalizers" not in e.get("Trigger", "handed-over")["metadata"])
    assert not e.get("Trigger", "handed-over").get("status", {}).get("conditions")
    assert e.has_queue(trigger) == (False, False)
    assert e.entry("moved") is None


def test_broker_with_no_class_is_ours_and_has_todays_addresses(e):
    document = broker_document(e.namespace, "plain")
    del document["metadata"]["annotations"]
    e.api.apply(document)
    broker = e.wait("Broker", "plain")
    assert broker["metadata"]["annotations"] == {CLASS: "googlecloud"}
    assert broker["status"]["addresses"] == [{**broker["status"]["address"], "name": "http"}]

    by_group = {"group": "eventing.knative.dev", "kind": "Broker", "name": "plain"}
    e.trigger("by-group", subscriber={"ref": by_group}, filters=[{}])
    assert e.wait("Trigger", "by-group")["status"]["subscriberUri"] == broker["status"]["address"]["url"]
    assert e.entry().targets["by-group"].filters == (Filter(),)
    e.trigger("by-group", subscriber={"ref": {**by_group, "group": "nowhere.example.com"}})
    e.wait("Trigger", "by-group", status="False", reason="KindNotServed")


@pytest.fixture
def list_classes(e):
    def set_list(*names):
        e.api.patch("ControlPlane", "cluster", "", {"spec": {"eventing": {"brokerClasses": names}}})

    yield set_list
    set_list()


def report_as_its_own_controller(e, name):
    conditions = [{"type": type, "status": "True"} for type in ("IngressReady", "Ready")]
    status = {"conditions": conditions, "address": {"url": "http://theirs.invalid"}}
    return e.api.patch_status("Broker", name, e.namespace, status)


def test_listed_class_is_served_only_while_its_own_controller_is_stopped(e, list_classes, eventually):
    e.sandbox.create_namespace("knative-eventing")
    labels, where = {"app": "theirs"}, ("Deployment", "rabbitmq-broker-controller", "knative-eventing")
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "a", "image": "a"}]}}
    spec = {"selector": {"matchLabels": labels}, "template": pod}
    metadata = {"name": where[1], "namespace": where[2]}
    e.api.apply({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec})
    list_classes("RabbitMQBroker")
    e.broker("rabbit", cls="RabbitMQBroker")
    trigger, theirs = e.trigger("hop", "rabbit"), report_as_its_own_controller(e, "rabbit")
    after_a_later_trigger_is_ready(e)
    assert e.get("Broker", "rabbit") == theirs

    e.api.patch(*where, {"spec": {"replicas": 0}})
    e.wait("Trigger", "hop")
    assert e.condition("Broker", "rabbit", "IngressReady") == {}
    assert e.get("Broker", "rabbit")["status"]["address"]["url"] == e.entry("rabbit").address
    list_classes()
    e.trigger("later-hop", "rabbit")
    e.wait("Trigger", "later-hop")

    e.api.patch(*where, {"spec": {"replicas": 1}})
    for kind, name in (("Broker", "rabbit"), ("Trigger", "hop")):
        eventually(lambda kind=kind, name=name: "finalizers" not in e.get(kind, name)["metadata"])
        assert not e.get(kind, name).get("status", {}).get("conditions")
    assert e.entry("rabbit") is None
    assert e.has_queue(trigger) == (False, False)
    eventually(lambda: "HandedOver" in [each["reason"] for each in e.events("rabbit")])
    e.api.delete(*where)


def test_unknown_class_is_left_to_a_controller_that_reports_on_it(e, list_classes, eventually):
    e.broker("reported", cls="Homemade")
    theirs = report_as_its_own_controller(e, "reported")
    list_classes("Homemade")
    e.broker("unreported", cls="Homemade")
    e.wait("Broker", "unreported")
    assert e.get("Broker", "reported") == theirs
    report_as_its_own_controller(e, "unreported")
    eventually(lambda: "finalizers" not in e.get("Broker", "unreported")["metadata"])
    assert e.condition("Broker", "unreported", "IngressReady")["status"] == "True"
    assert e.entry("unreported") is None


def nested(depth):
    return "".join(['{"not":'] * depth) + '{"exact":{"a":"b"}}' + "}" * depth


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (
            {"delivery": {"backoffDelay": "5s"}},
            'spec.delivery.backoffDelay: "5s" is not an ISO 8601 duration; write PT5S',
        ),
        ({"filter": {"attributes": {"count": 5}}}, "spec.filter.attributes: expected `str`, got `int`"),
        ({"filtre": {}}, "spec.filtre: is not supported"),
        ({"subscriber": {"uri": "http://a.invalid/", "CACerts": "x"}}, "spec.subscriber.CACerts: "),
        ({"filters": [{"cesql": "type = "}]}, "spec.filters[0].cesql: "),
    ],
)
def test_malformed_trigger_names_the_field_and_can_be_repaired(e, spec, message):
    name = f"bad-{secrets.token_hex(3)}"
    trigger = e.trigger(name, **spec)
    e.wait("Trigger", name, status="False", reason="InvalidSpec")
    assert e.condition("Trigger", name)["message"].startswith(message)
    assert e.has_queue(trigger) == (False, False)
    e.trigger(name)
    e.wait("Trigger", name)


def test_trigger_nested_past_the_stack_stops_no_other(e):
    document = {"apiVersion": "eventing.knative.dev/v1", "kind": "Trigger", "metadata": {"name": "deep"}}
    document["spec"] = {"broker": "default", "subscriber": {"uri": "http://a/"}, "filters": ["HERE"]}
    e.sandbox.kubectl(
        "create",
        "--raw",
        e.api.path("Trigger", "", e.namespace),
        "-f",
        "-",
        stdin=json.dumps(document).replace('"HERE"', nested(1200)),
    )
    try:
        e.sandbox.kubectl(
            "wait", "-n", e.namespace, "trigger/deep", "--for=condition=Ready=False", "--timeout=60s"
        )
        after_a_later_trigger_is_ready(e)
    finally:
        e.sandbox.kubectl("delete", "-n", e.namespace, "trigger/deep")


def test_service_subscriber_is_watched_and_its_events_are_parked_while_it_is_missing(e):
    ref = {"apiVersion": "v1", "kind": "Service", "name": "shop"}
    e.trigger("to-service", subscriber={"ref": ref, "uri": "/hook"})
    e.wait("Trigger", "to-service", status="False", reason="SubscriberNotFound")
    target = e.entry().targets["to-service"]
    assert (target.ready, target.retry_queue.ready) == (False, True)
    metadata = {"name": "shop", "namespace": e.namespace}
    e.api.apply(
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"ports": [{"port": 80}]}}
    )
    url = f"http://shop.{e.namespace}.svc.cluster.local/hook"
    assert e.wait("Trigger", "to-service")["status"]["subscriberUri"] == url
    e.api.delete("v1/Service", "shop", e.namespace)
    assert "subscriberUri" not in e.wait("Trigger", "to-service", status="False")["status"]


def test_service_subscriber_gets_the_port_that_its_service_answers_on(e, eventually):
    def service(name, *ports, **spec):
        spec["ports"] = [{"name": f"p{port}", "port": port} for port in ports]
        metadata = {"name": name, "namespace": e.namespace}
        e.api.apply({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})
        e.trigger(name, subscriber={"ref": {"apiVersion": "v1", "kind": "Service", "name": name}})

    def address(name):
        return e.wait("Trigger", name)["status"]["subscriberUri"].replace(
            f".{e.namespace}.svc.cluster.local", ""
        )

    service("ported", 8080)
    assert address("ported") == "http://ported:8080"
    service("ported", 8080, 9090)
    e.wait("Trigger", "ported", status="False", reason="SubscriberNotAddressable")
    service("ported", 80, 8080)
    assert address("ported") == "http://ported"
    service("headless", 8080, clusterIP="None")
    assert address("headless") == "http://headless"


def test_addressable_subscriber_is_followed(e, eventually):
    e.trigger("to-sink", subscriber={"ref": sink(e, "moving")})
    e.wait("Trigger", "to-sink", status="False", reason="SubscriberNotAddressable")
    for url in ("http://one.invalid", "https://two.invalid/x"):
        e.api.patch_status("Sink", "moving", e.namespace, {"address": {"url": url}})
        eventually(lambda url=url: e.get("Trigger", "to-sink")["status"]["subscriberUri"] == url)
        assert e.entry().targets["to-sink"].address == url


def test_reference_to_an_unknown_kind_says_so(e):
    e.trigger(
        "to-nothing", subscriber={"ref": {"apiVersion": "nope.example.com/v1", "kind": "X", "name": "x"}}
    )
    e.wait("Trigger", "to-nothing", status="False", reason="KindNotServed")


def test_password_in_a_uri_reaches_only_the_config(e):
    e.trigger("secretive", subscriber={"uri": "https://user:hunter2@host.invalid/"})
    assert "hunter2" not in json.dumps(e.wait("Trigger", "secretive")["status"]) + e.manager.log
    assert "hunter2" in e.entry().targets["secretive"].address


def test_trigger_follows_its_dependency(e):
    annotation = json.dumps({"apiVersion": "example.com/v1", "kind": "Sink", "name": "source"})
    e.trigger("dependent", annotations={"knative.dev/dependency": annotation})
    e.wait("Trigger", "dependent", status="False", reason="DependencyDoesNotExist")
    sink(e, "source")
    e.wait("Trigger", "dependent", status="Unknown", reason="GenerationNotEqual")
    for status in ("False", "True"):
        conditions = [{"type": "Ready", "status": status, "reason": "ItsOwn"}]
        e.api.patch_status("Sink", "source", e.namespace, {"observedGeneration": 1, "conditions": conditions})
        e.wait("Trigger", "dependent", status=status, reason="ItsOwn" if status == "False" else None)


def test_trigger_inherits_its_brokers_delivery_whole_or_not_at_all(e, eventually):
    e.create_topic("graveyard")
    e.broker("patient", delivery={"retry": 10, "deadLetterSink": {"uri": "pubsub://graveyard"}})
    e.trigger("heir", "patient")
    e.trigger("rebel", "patient", delivery={"timeout": "PT3S"})
    assert e.wait("Trigger", "heir")["status"]["deadLetterSinkUri"] == "pubsub://graveyard"
    assert "deadLetterSinkUri" not in e.wait("Trigger", "rebel")["status"]
    assert e.entry("patient").targets["rebel"].delivery.retry is None
    e.broker("patient", delivery={"retry": 2})
    eventually(lambda: e.entry("patient").targets["heir"].delivery.retry == 2)


def test_changed_settings_are_repaired_and_foreign_labels_kept(e, eventually):
    id = queue_id(e.trigger("tampered"))
    e.wait("Trigger", "tampered")
    with e.pubsub.lock:
        subscription = e.pubsub.subscription(id)
        subscription.retry_policy.minimum_backoff.seconds = 99
        subscription.expiration_policy.ttl.seconds = 86400 * 31
        subscription.labels.update({"name": "wrong", "team": "payments"})
    eventually(lambda: e.pubsub.subscription(id).retry_policy.minimum_backoff.seconds == 1)
    subscription = e.pubsub.subscription(id)
    assert not subscription.expiration_policy.HasField("ttl")
    assert (subscription.labels["name"], subscription.labels["team"]) == ("tampered", "payments")


def test_denial_shows_googles_message_once_and_heals(e, eventually):
    with e.pubsub.fail(
        "CreateTopic", "PERMISSION_DENIED", "User not authorized.", matching="_denied_"
    ) as fault:
        e.trigger("denied")
        version = e.wait("Trigger", "denied", status="False", reason="TopicCreationFailed")["metadata"][
            "resourceVersion"
        ]
        assert "PERMISSION_DENIED: User not authorized." in e.condition("Trigger", "denied")["message"]
        eventually(lambda: fault.hits >= 4)
        assert e.get("Trigger", "denied")["metadata"]["resourceVersion"] == version
        assert [each["reason"] for each in eventually(lambda: e.events("denied"))] == ["TopicCreationFailed"]
    e.wait("Trigger", "denied")


def test_finalizer_stays_while_pubsub_is_down(e, eventually):
    trigger = e.trigger("clinging")
    e.wait("Trigger", "clinging")
    with e.pubsub.fail("DeleteTopic", matching="_clinging_"):
        e.api.delete("Trigger", "clinging", e.namespace)
        e.wait("Trigger", "clinging", status="False", reason="TopicDeletionFailed")
    eventually(lambda: e.get("Trigger", "clinging") is None)
    assert e.has_queue(trigger) == (False, False)


def test_outage_turns_conditions_unknown_but_keeps_events_flowing(e):
    e.trigger("steady")
    e.wait("Trigger", "steady")
    with e.pubsub.fail("ListTopics"):
        e.wait("Trigger", "steady", type="TopicReady", status="Unknown", reason="TopicVerificationFailed")
        e.wait("Trigger", "steady", status="Unknown", reason="Broker/TopicVerificationFailed")
        assert e.entry().ready and e.entry().targets["steady"].ready
    e.wait("Trigger", "steady")


@pytest.mark.parametrize(
    "damage", [None, {"binaryData": {"targets": "////"}}, {"binaryData": {"targets": ""}}]
)
def test_damaged_config_is_rebuilt_whole(e, eventually, damage):
    after_a_later_trigger_is_ready(e)
    before = e.config().brokers
    if damage:
        e.api.patch("ConfigMap", ROOT, e.namespace, damage)
    else:
        e.api.delete("ConfigMap", ROOT, e.namespace)
    assert eventually(lambda: (config := e.config()) and config.brokers) == before


def test_overwritten_status_is_restored(e):
    e.trigger("vandalised")
    e.wait("Trigger", "vandalised")
    conditions = [{"type": "Ready", "status": "False"}, {"type": "Theirs", "status": "True"}]
    e.api.patch_status("Trigger", "vandalised", e.namespace, {"conditions": conditions})
    e.wait("Trigger", "vandalised")
    assert e.condition("Trigger", "vandalised", "Theirs")["status"] == "True"


def test_paused_trigger_is_left_alone_until_it_is_resumed(e):
    trigger = e.trigger("paused", annotations={"pilothouse.dev/paused": "true"})
    after_a_later_trigger_is_ready(e)
    assert e.get("Trigger", "paused") == trigger
    e.trigger("paused")
    e.wait("Trigger", "paused")


def test_unmanaged_leaves_the_config_to_be_edited_by_hand(e, eventually):
    def set_state(state, until):
        e.api.patch("ControlPlane", "cluster", "", {"spec": {"managementState": state}})
        eventually(lambda: e.manager.records("controller state")[-1]["state"] == until)

    set_state("Unmanaged", until="Waiting")
    try:
        e.api.delete("ConfigMap", ROOT, e.namespace)
        lists = e.pubsub.calls["ListTopics"]
        eventually(
            lambda: e.pubsub.calls["ListTopics"] >= lists + 2
        )  # the manager's loop has gone on meanwhile
        assert e.config() is None
    finally:
        set_state("Managed", until="Running")
    eventually(e.entry)


def test_oversized_address_stalls_only_its_own_trigger(e):
    ref = sink(e, "bloated")
    e.api.patch_status(
        "Sink", "bloated", e.namespace, {"address": {"url": "https://a.invalid/", "CACerts": "x" * 1_100_000}}
    )
    e.trigger("to-bloated", subscriber={"ref": ref})
    e.wait("Trigger", "to-bloated", status="False", reason="RouteTooLarge")
    after_a_later_trigger_is_ready(e)
