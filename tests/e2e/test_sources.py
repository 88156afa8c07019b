"""All kinds of source, with a real manager and real data-plane replicas."""

import base64
import json
import secrets
import shlex
from datetime import datetime
from itertools import pairwise

import pytest

from controlplane.sandbox.process import free_port
from controlplane.sandbox.sandbox import KubectlFailed
from reconcilers.eventing.sources.gcp.adapter import PullSubscription, TopicObject
from tests.dataplane.rig import Rig, Subscribers
from tests.reconcilers.eventing.cluster import DELETE, stored_config
from tests.reconcilers.eventing.sources import (
    AUDIT,
    BROKER,
    BUILD,
    METHOD,
    SCHEDULER,
    SERVICE,
    STORAGE,
    google_source,
    ping_source,
    pubsub_source,
    subscription_id,
)
from tests.reconcilers.runtime.harness import crd

EVERY_SECOND = "* * * * * *"
PUBSUB = "CloudPubSubSource"
KINDS = ("PingSource", PUBSUB, STORAGE, SCHEDULER, BUILD, AUDIT)


@pytest.fixture(scope="module")
def rig(module_new_sandbox, module_manage):
    originals = [crd(each.KIND) for each in (PullSubscription, TopicObject)]
    with Subscribers() as subscribers:
        rig = Rig(module_new_sandbox(extra_crds=originals), module_manage, subscribers)
        rig.annotate("Namespace", rig.namespace, DELETE)
        start(rig).run_broker()
        yield rig


def start(rig):
    return rig.start(
        "--controllers=broker,trigger," + ",".join(f"{each.lower()}-controller" for each in KINDS),
        PILOTHOUSE_BACKLOG_SECONDS="1",
    )


@pytest.fixture
def name(rig):
    """Of the test's sources, its topic, its bucket and its sink."""
    name = f"s{secrets.token_hex(4)}"
    rig.create_topic(name)
    rig.sandbox.rest.create_bucket(name, "files", **{"pilothouse-namespace": rig.namespace})
    yield name
    for kind in KINDS:
        rig.api.delete(kind, name, rig.namespace)
    set_policy(rig, None)


def sink(rig, name):
    return {"uri": rig.subscribers.url(name)}


def pull(rig, name, **spec):
    return rig.api.apply(
        pubsub_source(rig.namespace, name, **{"topic": name, "sink": sink(rig, name), **spec})
    )


def got(rig, name):
    return list(rig.subscribers.received[name])


def payloads(received):
    return {base64.b64decode(json.loads(each.body)["message"]["data"]) for each in received}


def reasons(rig, name):
    return {
        each["reason"]
        for each in rig.api.list("Event", rig.namespace)
        if each["involvedObject"]["name"] == name
    }


def set_policy(rig, rules):
    rig.api.patch("ControlPlane", "cluster", "", {"spec": {"sources": rules and {"allowedTopics": rules}}})


def look_again(rig, kind, name):
    rig.annotate(kind, name, {"pilothouse.dev/reconcile-requested-at": secrets.token_hex()})


def watch(rig, kind, name, **spec):
    return rig.api.apply(google_source(kind, rig.namespace, name, sink=sink(rig, name), **spec))


def grant(rig, kind, name, reason):
    """As an admin does: by the command in the refusal."""
    rig.wait(kind, name, status="False", reason=reason)
    rig.sandbox.kubectl(*shlex.split(rig.condition(kind, name)["message"].partition("run: kubectl")[2]))


def feeds(rig, name):
    """The notifications and log sinks of the test."""
    rest = rig.sandbox.rest
    with rest.lock:
        return [*rest.notifications[name].values(), *(rest.sinks[id] for id in rest.sinks if name in id)]


def happen(rig, kind, name, project=""):
    if kind == STORAGE:
        rig.sandbox.rest.change_object(name, "in/a.pdf")
    else:
        rig.sandbox.rest.audit(SERVICE, METHOD, name, project)


def in_pubsub(rig, name):
    with rig.pubsub.lock:
        names = (*rig.pubsub.topics, *rig.pubsub.subscriptions)
    return [each for each in names if f"cre-src_{rig.namespace}_{name}" in each]


def deployment(rig, namespace, name):
    pod = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "main", "image": "none"}]}}
    metadata = {"name": name, "namespace": rig.sandbox.create_namespace(namespace)}
    spec = {"selector": {"matchLabels": {"app": name}}, "template": pod}
    rig.api.apply({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec})


def test_ping_source_ticks_into_a_broker_until_it_is_deleted(rig, name, eventually):
    bus = rig.new_bus()
    bus.trigger("t")
    spec = {
        "contentType": "application/json",
        "dataBase64": "eyJhIjoxfQ==",
        "ceOverrides": {"extensions": {"Team": "é"}},
    }
    rig.api.apply(
        ping_source(
            rig.namespace, name, schedule=EVERY_SECOND, sink={"ref": {**BROKER, "name": bus.name}}, **spec
        )
    )
    status, source = (
        rig.wait("PingSource", name)["status"],
        f"/apis/v1/namespaces/{rig.namespace}/pingsources/{name}",
    )
    assert status["sinkUri"].endswith(bus.path)
    assert status["ceAttributes"] == [{"type": "dev.knative.sources.ping", "source": source}]
    first, second, *_ = bus.wait("t", 2)
    expected = {"ce-type": "dev.knative.sources.ping", "ce-source": source, "ce-team": "%C3%A9"}
    assert expected.items() <= first.headers.items() and first.headers["content-type"] == "application/json"
    assert first.body == b'{"a":1}' and first.id != second.id
    assert rig.metric("pilothouse_source_events_total", name=name, outcome="delivered") >= 2
    rig.api.delete("PingSource", name, rig.namespace)
    eventually(lambda: not rig.metric("pilothouse_source_events_total", name=name))


def test_message_arrives_in_knative_gcps_form_and_the_subscription_goes_with_the_source(
    rig, name, eventually
):
    options = {
        "ackDeadline": "45s",
        "retentionDuration": "1h",
        "retainAckedMessages": True,
        "serviceAccountName": "sa",
    }
    id = subscription_id(pull(rig, name, **options))
    status, topic = rig.wait(PUBSUB, name)["status"], f"projects/{rig.sandbox.project}/topics/{name}"
    assert (status["projectId"], status["topicId"], status["subscriptionId"]) == (
        rig.sandbox.project,
        name,
        id,
    )
    made = rig.pubsub.subscription(id)
    assert (
        made.ack_deadline_seconds,
        made.message_retention_duration.seconds,
        made.retain_acked_messages,
    ) == (45, 3600, True)
    assert (
        "no effect: spec.serviceAccountName"
        in rig.api.condition(PUBSUB, name, rig.namespace, "OwnIdentityUsed")["message"]
    )

    rig.pubsub.publish(name, b"\xffhi")
    rig.pubsub.publish(name, b"", {"bucketId": "b"})
    eventually(lambda: len(got(rig, name)) == 2 and not rig.pubsub.backlog(id))
    for each, content in zip(
        sorted(got(rig, name), key=lambda each: int(each.id)),
        ({"data": "/2hp"}, {"attributes": {"bucketId": "b"}}),
        strict=True,
    ):
        message = {"messageId": each.id, "publishTime": each.headers["ce-time"], **content}
        assert json.loads(each.body) == {"subscription": id, "message": message}
        assert each.headers["ce-source"] == f"//pubsub.googleapis.com/{topic}"
        assert each.headers["ce-type"] == "google.cloud.pubsub.topic.v1.messagePublished"
        assert each.headers["ce-dataschema"].endswith("/google/events/cloud/pubsub/v1/data.proto")
        assert each.headers["content-type"] == "application/json"

    rig.delete(PUBSUB, name)
    assert rig.pubsub.subscription(id) is None and rig.pubsub.topic(name)
    eventually(lambda: "QueueDeleted" in reasons(rig, name))


def test_failing_sink_shows_with_its_backlog_and_loses_nothing(rig, name, eventually):
    rig.subscribers.answers[name] = 503
    pull(rig, name)
    rig.wait(PUBSUB, name)
    rig.pubsub.publish(name, b"1")
    rig.wait(PUBSUB, name, type="Delivering", status="False", reason="SinkFailing")
    assert "HTTP 503" in rig.api.condition(PUBSUB, name, rig.namespace, "Delivering")["message"]
    queue = {"name": f"{PUBSUB}/{name}", "queue": "retry"}
    eventually(lambda: rig.metric("pilothouse_queue_events", rig.manager, **queue) == 1)
    rig.subscribers.answers[name] = 202
    rig.wait(PUBSUB, name, type="Delivering")
    eventually(lambda: rig.metric("pilothouse_source_events_total", name=name, outcome="delivered"))
    assert payloads(got(rig, name)) == {b"1"}


def test_missing_or_denied_topic_has_googles_message_and_does_not_hold_up_a_delete(rig, name):
    set_policy(rig, [{"namespaces": [rig.namespace], "topics": ["absent"]}])
    pull(rig, name, topic="absent")
    rig.wait(PUBSUB, name, status="False", reason="TopicNotFound")
    assert "Resource not found (resource=absent)" in rig.api.condition(PUBSUB, name, rig.namespace)["message"]
    rig.delete(PUBSUB, name)
    set_policy(rig, None)
    with rig.pubsub.fail(
        "*Subscription",
        "PERMISSION_DENIED",
        "User not authorized",
        matching=f"cre-src_{rig.namespace}_{name}",
    ):
        pull(rig, name)
        rig.wait(PUBSUB, name, status="False", reason="TopicDenied")
        assert "User not authorized" in rig.api.condition(PUBSUB, name, rig.namespace)["message"]
        rig.delete(PUBSUB, name)


def test_deleted_topic_or_subscription_is_noticed_and_made_good(rig, name, eventually):
    id = subscription_id(pull(rig, name))
    rig.wait(PUBSUB, name)
    rig.pubsub.delete_subscription(id)
    eventually(lambda: rig.pubsub.subscription(id) and "SubscriptionRecreated" in reasons(rig, name))
    rig.pubsub.delete_topic(name)
    look_again(rig, PUBSUB, name)
    rig.wait(PUBSUB, name, status="False")
    assert rig.pubsub.subscription(id), "it may still hold messages"
    rig.create_topic(name)
    look_again(rig, PUBSUB, name)
    rig.wait(PUBSUB, name)
    rig.pubsub.publish(name, b"again")
    eventually(lambda: payloads(got(rig, name)) == {b"again"})


def test_topic_of_another_project_is_read_only_while_the_control_plane_allows_it(rig, name, eventually):
    topic = f"projects/other/topics/{name}"
    rig.pubsub.create_topic(topic)
    id = f"projects/other/subscriptions/{subscription_id(pull(rig, name, project='other'))}"
    rig.wait(PUBSUB, name, status="False", reason="TopicNotAllowed")
    assert rig.pubsub.count("*", "projects/other") == rig.pubsub.count("GetTopic", "projects/other")
    rig.sandbox.kubectl(*shlex.split(rig.condition(PUBSUB, name)["message"].partition("run: kubectl")[2]))
    rig.wait(PUBSUB, name)
    rig.pubsub.publish(topic, b"allowed")
    eventually(lambda: payloads(got(rig, name)) == {b"allowed"})
    set_policy(rig, None)
    rig.wait(PUBSUB, name, status="False", reason="TopicNotAllowed")
    eventually(lambda: not rig.pubsub.streams(name))
    rig.delete(PUBSUB, name)
    assert rig.pubsub.subscription(id) is None


def test_retained_subscription_is_taken_over_with_its_messages(rig, name, eventually):
    id = subscription_id(pull(rig, name))
    rig.wait(PUBSUB, name)
    rig.api.patch(
        PUBSUB,
        name,
        rig.namespace,
        {"metadata": {"annotations": {"pilothouse.dev/deletion-policy": "retain"}}},
    )
    rig.delete(PUBSUB, name)
    eventually(lambda: not rig.pubsub.streams(name))
    rig.pubsub.publish(name, b"meanwhile")
    pull(rig, name)
    assert rig.wait(PUBSUB, name)["status"]["subscriptionId"] == id
    eventually(lambda: payloads(got(rig, name)) == {b"meanwhile"})
    assert not rig.pubsub.subscription(id).expiration_policy.HasField("ttl")


def test_kept_subscription_that_has_lost_its_topic_is_read_by_the_next_source(rig, name, eventually):
    id = subscription_id(pull(rig, name))
    rig.annotate(PUBSUB, name, {"pilothouse.dev/deletion-policy": "retain"})
    rig.wait(PUBSUB, name)
    rig.delete(PUBSUB, name)
    eventually(lambda: not rig.pubsub.streams(name))
    rig.pubsub.publish(name, b"meanwhile")
    rig.pubsub.delete_topic(name)
    rig.create_topic(name)
    pull(rig, name)
    assert rig.wait(PUBSUB, name)["status"]["subscriptionId"] != id
    eventually(lambda: payloads(got(rig, name)) == {b"meanwhile"})


def test_source_of_knative_gcp_is_adopted_with_its_messages_and_can_be_deleted(rig, name, eventually):
    rig.pubsub.topic(name).labels.clear()  # what it reads already needs no grant
    deployment(rig, "cloud-run-events", "controller")
    eventually(lambda: "knative-gcp runs the CloudPubSubSources here" in rig.manager.log)
    document = pubsub_source(
        rig.namespace, name, name, sink=sink(rig, name), secret={"name": "key", "key": "key.json"}
    )
    document["metadata"]["finalizers"] = ["cloudpubsubsources.events.cloud.google.com"]
    owner = {key: document[key] for key in ("apiVersion", "kind")} | {"name": name}
    owner["uid"] = rig.api.create(document)["metadata"]["uid"]
    metadata = {
        "name": name,
        "namespace": rig.namespace,
        "ownerReferences": [owner],
        "finalizers": [PullSubscription.KIND.resource],
    }
    id = subscription_id(
        rig.api.create(
            {
                "apiVersion": PullSubscription.KIND.api_version,
                "kind": "PullSubscription",
                "metadata": metadata,
            }
        )
    )
    rig.pubsub.create_subscription(id, name)
    rig.pubsub.publish(name, b"waiting")
    rig.api.patch_status(PUBSUB, name, rig.namespace, {"subscriptionId": id})

    rig.api.patch("Deployment", "controller", "cloud-run-events", {"spec": {"replicas": 0}})
    assert rig.wait(PUBSUB, name)["status"]["subscriptionId"] == id
    eventually(lambda: payloads(got(rig, name)) == {b"waiting"})
    eventually(lambda: rig.get("PullSubscription", name) is None)
    rig.delete(PUBSUB, name)
    assert rig.pubsub.subscription(id) is None


@pytest.mark.parametrize("whose", ["another namespace's", "another topic's"])
def test_status_can_claim_no_other_subscription(rig, name, whose):
    own = subscription_id(pull(rig, name))
    rig.wait(PUBSUB, name)
    foreign = f"cre-src_{'victim' if 'namespace' in whose else rig.namespace}_{name}_1"
    rig.pubsub.create_topic(f"{name}-secret")
    rig.pubsub.create_subscription(foreign, name if "namespace" in whose else f"{name}-secret")
    rig.api.patch_status(PUBSUB, name, rig.namespace, {"subscriptionId": foreign, "observedGeneration": 0})
    assert rig.wait(PUBSUB, name)["status"]["subscriptionId"] == own
    rig.delete(PUBSUB, name)
    assert rig.pubsub.subscription(foreign) and not rig.pubsub.count("Update*", foreign)


def test_ping_sources_are_left_alone_while_knative_eventing_runs(rig, name, module_manage, eventually):
    def refused():
        try:
            rig.sandbox.kubectl("create", "--dry-run=server", "-f-", stdin=json.dumps(theirs))
        except KubectlFailed as error:
            return "spec.sink.audience: is the API server's" in str(error)
        return False

    theirs = ping_source(
        rig.namespace, "theirs", sink={"uri": "http://a/", "audience": "https://kubernetes.default.svc"}
    )
    address = f"127.0.0.1:{free_port()}"
    webhook = module_manage(
        "runwebhook", f"--address={address}", f"--url=https://{address}", sandbox=rig.sandbox
    )
    eventually(refused)
    rig.api.apply(ping_source(rig.namespace, name))
    assert rig.wait("PingSource", name)["spec"]["schedule"] == "* * * * *"

    deployment(rig, "knative-eventing", "eventing-controller")
    eventually(lambda: "Knative Eventing runs the PingSources here" in rig.manager.log)
    eventually(
        lambda: f"PingSource:{rig.namespace}/{name}" not in stored_config(rig.sandbox, rig.namespace).sources
    )
    assert not refused()
    eventually(lambda: "finalizers" not in rig.get("PingSource", name)["metadata"])
    bus = rig.new_bus()
    bus.trigger("t")
    bus.send(type="dev.knative.sources.ping")  # as Knative's adapter does, with no data and no content type
    bus.wait("t")

    rig.api.delete("Deployment", "eventing-controller", "knative-eventing")
    eventually(
        lambda: f"PingSource:{rig.namespace}/{name}" in stored_config(rig.sandbox, rig.namespace).sources
    )
    webhook.stop()
    rig.sandbox.kubectl("delete", "mutatingwebhookconfigurations,validatingwebhookconfigurations", "--all")


@pytest.mark.parametrize(("kind", "project"), [(STORAGE, ""), (AUDIT, ""), (STORAGE, "far"), (AUDIT, "far")])
def test_feed_is_made_once_given_is_repaired_and_goes_with_its_source(rig, name, kind, project, eventually):
    rest, noun = rig.sandbox.rest, "Notification" if kind == STORAGE else "Sink"
    rest.buckets[name]["labels"] = {"pilothouse-namespace": rig.namespace if project else "another"}
    id = subscription_id(watch(rig, kind, name, **({"project": project} if project else {})))
    topic = f"projects/{project or rig.sandbox.project}/topics/{id}"
    rig.wait(kind, name, status="False")
    assert in_pubsub(rig, name) == feeds(rig, name) == []

    with (
        rest.fail(f"Create{noun}", times=1, after=True),
        rig.pubsub.fail("CreateTopic", matching=id, times=1, after=True),
    ):
        grant(rig, kind, name, "BucketNotAllowed" if kind == STORAGE else "AuditLogsNotAllowed")
        status = rig.wait(kind, name)["status"]
    (feed,) = feeds(rig, name)
    assert (status["topicId"], rest.count(f"Create{noun}", name)) == (id, 1)
    assert status.get("notificationId", status.get("stackdriverSink")) == feed.get("id", id)
    happen(rig, kind, name, project)
    (event,) = eventually(lambda: got(rig, name))[:1]
    product, type = (
        ("storage", "storage.object.v1.finalized") if kind == STORAGE else ("audit", "audit.log.v1.written")
    )
    assert (event.headers["ce-type"], event.headers["content-type"]) == (
        f"google.cloud.{type}",
        "application/json",
    )
    assert event.headers["ce-dataschema"].endswith(f"/google/events/cloud/{product}/v1/data.proto")

    with rest.lock:
        feed |= {"object_name_prefix": "elsewhere/"} if kind == STORAGE else {"disabled": True}
        rig.pubsub.delete_topic(topic)
    look_again(rig, kind, name)
    eventually(lambda: rig.wait(kind, name)["status"]["subscriptionId"] != id and feeds(rig, name) != [feed])
    happen(rig, kind, name, project)
    eventually(lambda: len({each.id for each in got(rig, name)}) == 2)
    assert len(feeds(rig, name)) == 1

    rig.delete(kind, name)
    assert in_pubsub(rig, name) == feeds(rig, name) == []


def test_what_waits_of_a_bucket_is_kept_for_the_next_source_of_its_kind_and_name(rig, name, eventually):
    spec = {"objectNamePrefix": "in/", "eventTypes": ["google.cloud.storage.object.v1.finalized"]}
    id = subscription_id(watch(rig, STORAGE, name, **spec))
    rig.annotate(STORAGE, name, {"pilothouse.dev/deletion-policy": "retain"})
    rig.wait(STORAGE, name)
    (feed,) = feeds(rig, name)
    assert (feed["object_name_prefix"], feed["event_types"]) == ("in/", ["OBJECT_FINALIZE"])
    rig.delete(STORAGE, name)
    assert feeds(rig, name) == []
    eventually(lambda: not rig.pubsub.streams(id))
    rig.pubsub.publish(id, b"{}", {"bucketId": name, "objectId": "late", "eventType": "OBJECT_FINALIZE"})

    watch(rig, AUDIT, name)
    grant(rig, AUDIT, name, "AuditLogsNotAllowed")
    assert rig.wait(AUDIT, name)["status"]["subscriptionId"] != id
    watch(rig, STORAGE, name)
    assert rig.wait(STORAGE, name)["status"]["topicId"] == id
    happen(rig, STORAGE, name)
    eventually(
        lambda: (
            {each.headers["ce-subject"] for each in got(rig, name)} == {"objects/late", "objects/in/a.pdf"}
        )
    )
    for kind in (STORAGE, AUDIT):
        rig.delete(kind, name)
    assert in_pubsub(rig, name) == feeds(rig, name) == []


def test_missing_bucket_or_permission_is_named_and_does_not_hold_up_a_delete(rig, name, eventually):
    def says(reason, *texts):
        look_again(rig, STORAGE, name)
        rig.wait(STORAGE, name, status="False", reason=reason)
        eventually(lambda: all(each in rig.condition(STORAGE, name)["message"] for each in texts))

    watch(rig, STORAGE, name, bucket=f"{name}-new")
    says("BucketNotAllowed", "The specified bucket does not exist")
    grant(rig, STORAGE, name, "BucketNotAllowed")
    says("BucketNotFound", "The specified bucket does not exist")
    try:
        rig.pubsub.denied_permissions.add("storage.buckets.update")
        rig.sandbox.rest.create_bucket(f"{name}-new")
        for permission in ("storage.buckets.update", "pubsub.topics.getIamPolicy", "storage.buckets.get"):
            rig.pubsub.denied_permissions.add(permission)
            says("PermissionDenied", permission, "answered PERMISSION_DENIED: ")
        rig.delete(STORAGE, name)
    finally:
        rig.pubsub.denied_permissions.clear()
    assert in_pubsub(rig, name) == []


def test_builds_are_read_once_their_topic_is_given(rig, name, eventually):
    rig.pubsub.create_topic("cloud-builds")
    watch(rig, BUILD, name)
    grant(rig, BUILD, name, "TopicNotAllowed")
    rig.wait(BUILD, name)
    rig.pubsub.publish("cloud-builds", b"{}", {"buildId": "b1", "status": "WORKING"})
    expected = {
        "ce-type": "google.cloud.cloudbuild.build.v1.statusChanged",
        "ce-source": f"//cloudbuild.googleapis.com/projects/{rig.sandbox.project}/builds/b1",
        "ce-subject": "WORKING",
    }
    assert expected.items() <= eventually(lambda: got(rig, name))[0].headers.items()
    rig.delete(BUILD, name)
    assert in_pubsub(rig, name) == [] and rig.pubsub.topic("cloud-builds")


def left_by_knative_gcp(rig, kind, name, **status):
    """A source as knative-gcp leaves it, with its two objects, its topic and its subscription."""
    document = google_source(kind, rig.namespace, name, sink=sink(rig, name))
    document["metadata"]["finalizers"] = [f"{kind.lower()}s.events.cloud.google.com"]
    source = rig.api.create(document)
    owner = {"apiVersion": source["apiVersion"], "kind": kind, "name": name, "uid": source["metadata"]["uid"]}
    for part in (TopicObject.KIND, PullSubscription.KIND):
        metadata = {
            "name": name,
            "namespace": rig.namespace,
            "ownerReferences": [owner],
            "finalizers": [part.resource],
        }
        made = rig.api.create({"apiVersion": part.api_version, "kind": part.name, "metadata": metadata})
    topic, subscription = subscription_id(source), subscription_id(made)
    rig.pubsub.create_topic(topic)
    rig.pubsub.create_subscription(subscription, topic)
    rig.api.patch_status(
        kind, name, rig.namespace, {"topicId": topic, "subscriptionId": subscription, **status}
    )
    return source


def test_knative_gcps_feeds_and_jobs_are_adopted_with_what_waits(rig, name, module_manage, eventually):
    def doctor():
        (command := module_manage("doctor", "--checks=moving", sandbox=rig.sandbox)).wait()
        return command.log

    rest, project = rig.sandbox.rest, f"projects/{rig.sandbox.project}"
    rest.buckets[name].pop("labels")
    deployment(rig, "events-system", "controller")
    eventually(lambda: rig.manager.log.count("events-system/controller has replicas") >= 5)
    files, logs, ticks, never = name, f"{name}-logs", f"{name}-ticks", f"{name}-never"
    topic = subscription_id(left_by_knative_gcp(rig, STORAGE, files, notificationId="old"))
    notification = {"id": "old", "topic": f"//pubsub.googleapis.com/{project}/topics/{topic}"}
    rest.notifications[name]["old"] = notification | {"payload_format": "JSON_API_V1"}
    rig.pubsub.publish(
        topic, b"{}", {"bucketId": name, "objectId": "waiting", "eventType": "OBJECT_FINALIZE"}
    )

    topic = subscription_id(left_by_knative_gcp(rig, AUDIT, logs, stackdriverSink="set"))
    rest.sinks[f"{project}/sinks/{topic}"] = {
        "name": topic,
        "destination": f"pubsub.googleapis.com/{project}/topics/{topic}",
        "filter": f'protoPayload.methodName="{METHOD}" AND protoPayload.serviceName="{SERVICE}" AND '
        f'protoPayload.resourceName="{logs}" AND '
        'protoPayload."@type"="type.googleapis.com/google.cloud.audit.AuditLog"',
        "writerIdentity": "serviceAccount:p1-2@gcp-sa-logging.iam.gserviceaccount.com",
    }

    source = left_by_knative_gcp(rig, SCHEDULER, ticks, jobName="set")
    job = f"{project}/locations/us-central1/jobs/cre-scheduler-{source['metadata']['uid']}"
    rest.jobs |= {job: {}, f"{project}/locations/us-central1/jobs/backup": {}}
    rig.pubsub.publish(subscription_id(source), b"hello", {"jobName": job})
    left_by_knative_gcp(rig, STORAGE, never)  # which never got its notification

    rig.api.patch("Deployment", "controller", "events-system", {"spec": {"replicas": 0}})
    adopted = ((STORAGE, files), (AUDIT, logs), (SCHEDULER, ticks))
    for each in adopted:
        rig.wait(*each)
    rig.wait(STORAGE, never, status="False", reason="BucketNotAllowed")
    happen(rig, AUDIT, logs)
    eventually(lambda: got(rig, files) and got(rig, logs) and got(rig, ticks))
    assert got(rig, files)[0].headers["ce-subject"] == "objects/waiting"
    assert got(rig, ticks)[0].headers["ce-source"] == f"//cloudscheduler.googleapis.com/{job}"
    assert json.loads(got(rig, ticks)[0].body) == {"custom_data": "aGVsbG8="}
    assert rest.count("[CUD]*", name) == 0

    pull(rig, name, project="elsewhere")
    said = doctor()
    assert f"job {job} is left over" in said and said.count("is left over") == 1
    stopping = {line.split()[3] for line in said.splitlines() if "stops with knative-gcp" in line}
    assert (
        stopping == {f"{rig.namespace}/{each}" for each in (name, never)}
        and f"{STORAGE} {rig.namespace}/{name} " not in said
    )
    for each in (*adopted, (STORAGE, never)):
        rig.delete(*each)
    assert in_pubsub(rig, name) == feeds(rig, name) == []
    assert rig.api.list("Topic", rig.namespace) == rig.api.list("PullSubscription", rig.namespace) == []


@pytest.mark.slow
def test_no_tick_and_no_message_is_lost_to_sigkills_of_three_replicas_and_the_manager(rig, name, eventually):
    def tick_times():
        return sorted(
            {datetime.fromisoformat(each.headers["ce-time"]).timestamp() for each in got(rig, "ticks")}
        )

    def ticker():
        holder = rig.api.get("Lease", "pilothouse-ticks", rig.namespace)["spec"]["holderIdentity"]
        lease = rig.api.get("Lease", f"pilothouse-broker-{holder}", rig.namespace)
        address = json.loads(lease["metadata"]["annotations"]["pilothouse.dev/report"])["address"]
        return next(each for each in rig.replicas if each.address == address)

    def busy_for(ticks):
        wanted = len(tick_times()) + ticks

        def publish_and_look():
            published.add(payload := str(len(published)).encode())
            rig.pubsub.publish(name, payload)
            return len(tick_times()) >= wanted

        eventually(publish_and_look)

    published = set()
    assert all(each.address for each in (rig.run_broker(), rig.run_broker()))
    id = subscription_id(pull(rig, name))
    rig.api.apply(ping_source(rig.namespace, name, schedule=EVERY_SECOND, sink=sink(rig, "ticks")))
    rig.wait(PUBSUB, name)
    busy_for(3)
    ticker().kill()
    rig.manager.kill()
    start(rig)
    busy_for(10)
    for replica in rig.replicas:
        replica.kill()
    rig.run_broker()
    busy_for(10)
    rig.pubsub.advance(601)  # a message whose receipt died with its replica is held that long
    eventually(lambda: payloads(got(rig, name)) == published and not rig.pubsub.backlog(id))
    assert {later - earlier for earlier, later in pairwise(tick_times())} == {1}
    assert len({each.id for each in got(rig, "ticks")}) == len(tick_times())
