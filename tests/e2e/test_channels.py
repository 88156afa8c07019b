"""Channels, with `spec.subscribers` and the EventPolicies written as Knative's own controller writes them."""

import secrets

import pytest
from aiohttp import web

from controlplane.sandbox.waiting import eventually
from reconcilers.eventing.channels.subscribers import Subscription
from tests.dataplane.rig import Rig, Subscribers, event_headers
from tests.reconcilers.eventing.channels import (
    CHANNEL,
    CHANNELS,
    channel_document,
    channel_queue_id,
    original_crd,
    subscriber,
)
from tests.reconcilers.eventing.cluster import DELETE
from tests.reconcilers.eventing.policies.documents import policy
from tests.reconcilers.runtime.harness import Widget, crd, widget


@pytest.fixture(scope="module")
def rig(module_new_sandbox, module_manage):
    with Subscribers() as subscribers:
        sandbox = module_new_sandbox(extra_crds=[crd(Subscription.KIND), crd(Widget.KIND)])
        rig = Rig(sandbox, module_manage, subscribers)
        rig.start(
            "--controllers=channel-controller,eventpolicy-controller,pubsub-orphan-controller"
        ).run_broker()
        yield rig


class Chain:
    """A test's Channels and subscribers, by short names."""

    def __init__(self, rig):
        self.rig, self.prefix = rig, f"c{secrets.token_hex(4)}"

    def full(self, name):
        return f"{self.prefix}-{name}"

    def address(self, name):
        return f"http://{self.rig.sandbox.broker_address}/channel/{self.rig.namespace}/{self.full(name)}"

    def url(self, name, answer=202):
        self.rig.subscribers.answers[self.full(name)] = answer
        return self.rig.subscribers.url(self.full(name))

    def step(self, name, answer=202, **fields):
        return subscriber(name, self.url(name, answer), **fields)

    def channel(self, name, *subscribers, **spec):
        self.rig.api.apply(channel_document(self.rig.namespace, self.full(name), *subscribers, **spec))
        return self.wait(name)

    def wait(self, name, **expected):
        return self.rig.wait(CHANNEL, self.full(name), **expected)

    def post(self, name, id="1", headers={}):  # noqa: B006
        path = f"/channel/{self.rig.namespace}/{self.full(name)}"
        return self.rig.request("POST", path, event_headers(id) | headers, b"x")

    def send(self, name, id="1", **options):
        answer = self.post(name, id, **options)
        assert answer.status == 202, answer.text

    def got(self, name):
        return {(each.id, each.body) for each in list(self.rig.subscribers.received[self.full(name)])}

    def gets(self, name, *expected):
        def has_them():
            assert self.got(name) == set(expected)
            return True

        eventually(has_them)

    def events(self, *args):
        command = self.rig._manage("events", *args, "-n", self.rig.namespace, sandbox=self.rig.sandbox)
        assert command.wait() == 0, command.log
        return command.log


@pytest.fixture
def chain(rig):
    return Chain(rig)


def appending(text):
    return lambda got: web.Response(body=got.body + text, headers=event_headers(got.id))


def readiness(channel):
    return [
        (each["uid"], each["observedGeneration"], each["ready"]) for each in channel["status"]["subscribers"]
    ]


def test_sequence_passes_each_reply_on_and_its_failed_step_is_replayed(rig, chain):
    first = chain.step("first", appending(b"1"), replyUri=chain.address("1"), generation=3)
    second = chain.step("second", 400, replyUri=chain.url("end"))
    made = chain.channel("1", second), chain.channel("0", first)
    assert readiness(made[1]) == [(first["uid"], 3, "True")]
    assert made[1]["status"]["address"]["url"] == chain.address("0")
    assert rig.pubsub.subscription(channel_queue_id(made[1])) and rig.pubsub.topic(
        channel_queue_id(made[1], first)
    )

    chain.send("0")
    stuck = chain.wait("1", type="DeadLettersCleared", status="False")
    assert (
        "Subscriber second: 1 dead letter"
        in rig.condition(CHANNEL, chain.full("1"), "DeadLettersCleared")["message"]
    )
    assert readiness(stuck) == [(second["uid"], 1, "True")]

    # A Subscription that is made again has another uid, and still gets its letters.
    chain.channel("1", chain.step("second", appending(b"2"), replyUri=chain.url("end")))
    assert "Replayed 1 dead letter" in chain.events(
        "replay", f"channel/{chain.full('1')}", "--subscriber=second"
    )
    chain.gets("end", ("1", b"x12"))
    chain.wait("1", type="DeadLettersCleared")


def test_parallel_reaches_each_branch_and_a_reply_that_fails_is_tried_again(chain):
    answers = iter([503])
    flaky, quick = chain.url("flaky", lambda _: next(answers, 202)), {"backoffDelay": "PT0.1S"}
    chain.channel(
        "fan",
        chain.step("unheard", appending(b"!")),
        subscriber("no-filter", replyUri=chain.url("straight")),
        chain.step("replying", appending(b"r"), replyUri=flaky),
        delivery=quick,
    )
    chain.send("fan")
    chain.gets("straight", ("1", b"x"))
    chain.gets("unheard", ("1", b"x"))
    eventually(lambda: len(chain.rig.subscribers.received[chain.full("flaky")]) > 1)
    assert chain.got("flaky") == {("1", b"xr")}
    assert "prefer" not in chain.rig.subscribers.received[chain.full("unheard")][0].headers


def test_policy_of_a_later_step_takes_the_subscription_for_its_own_account(rig, chain):
    """With authentication-oidc, Knative gives each Subscription an account, and the next step admits only that."""
    auth = {"serviceAccountName": "first-oidc-messaging.knative.dev-subscription"}
    ref = {"apiVersion": Subscription.KIND.api_version, "kind": "Subscription"}
    named = {"name": chain.full("first"), "namespace": rig.namespace}
    rig.api.apply(ref | {"metadata": named})
    rig.api.patch_status("Subscription", named["name"], rig.namespace, {"auth": auth})
    to = [{"ref": CHANNELS | {"name": chain.full("1")}}]
    rig.wait(
        "EventPolicy",
        rig.api.apply(policy(rig.namespace, chain.full("1"), ref | named, to=to))["metadata"]["name"],
    )
    last = chain.channel("1", chain.step("second", subscriberAudience="second"))
    head = chain.channel(
        "0",
        chain.step(
            "first",
            appending(b"1"),
            replyUri=chain.address("1"),
            replyAudience=last["status"]["address"]["audience"],
            auth=auth,
        ),
    )
    assert [each["name"] for each in last["status"]["policies"]] == [chain.full("1")]
    eventually(lambda: chain.post("1", "skipped").status == 401)

    audience = head["status"]["address"]["audience"]
    assert audience == f"messaging.cloud.google.com/channel/{rig.namespace}/{chain.full('0')}"
    token = rig.sandbox.token_for("bound", rig.namespace, audiences=[audience])
    assert chain.post("1", headers={"Authorization": f"Bearer {token}"}).status == 401
    chain.send("0", headers={"Authorization": f"Bearer {token}"})
    eventually(lambda: ("1", b"x1") in chain.got("second"))
    assert rig.subscribers.received[chain.full("second")][0].headers["authorization"].startswith("Bearer ey")


def test_bad_subscriber_stops_no_other_and_its_events_wait(rig, chain):
    good, bad = chain.step("good"), chain.step("bad", delivery={"backoffDelay": "5s"})
    foreign, nameless = (
        subscriber("far", "http://web.other.svc.cluster.local/"),
        chain.step("x", uid="No_Uid"),
    )
    made = chain.channel("in", good, bad, foreign, nameless)
    assert [each[2] for each in readiness(made)] == ["True", "False", "False", "False"]
    messages = [each.get("message", "") for each in made["status"]["subscribers"]]
    assert "spec.subscribers[1].delivery.backoffDelay" in messages[1] and "another namespace" in messages[2]
    chain.wait("in", type="SubscribersReady", status="False", reason="InvalidSpec")

    chain.send("in")
    chain.gets("good", ("1", b"x"))
    eventually(lambda: all(rig.pubsub.backlog(channel_queue_id(made, each)) for each in (bad, foreign)))
    chain.channel("in", good, chain.step("bad", uid=bad["uid"], generation=2))
    chain.gets("bad", ("1", b"x"))


def test_address_of_an_own_object_is_allowed_only_through_its_subscriptions_reference(rig, chain):
    url, name = f"http://job-sink.knative-eventing.svc.cluster.local/{rig.namespace}/job", chain.full("job")
    rig.api.apply(widget(rig.namespace, name))
    rig.api.patch_status("Widget", name, rig.namespace, {"address": {"url": url}})
    ref = {"apiVersion": "example.com/v1", "kind": "Widget", "name": name, "namespace": rig.namespace}
    document = {
        "apiVersion": Subscription.KIND.api_version,
        "kind": "Subscription",
        "spec": {"subscriber": {"ref": ref}},
    }
    uid = rig.api.apply(document | {"metadata": {"name": name, "namespace": rig.namespace}})["metadata"][
        "uid"
    ]
    entries = subscriber(name, url, uid=uid), subscriber("unbacked", url)
    chain.channel("in", *entries)
    eventually(lambda: [each[2] for each in readiness(chain.wait("in"))] == ["True", "False"])
    elsewhere = chain.channel("in", subscriber(name, url.replace(rig.namespace, "other"), uid=uid))
    assert readiness(elsewhere) == [(uid, 1, "False")]


def test_subscription_that_is_made_again_misses_nothing_and_the_policy_delete_leaves_no_queue(rig, chain):
    old = chain.step("billing")
    made = chain.channel("in", old)
    chain.channel("in")
    chain.send("in", "between")
    eventually(lambda: rig.pubsub.backlog(channel_queue_id(made, old)))
    chain.channel("in", chain.step("billing"), annotations=DELETE)
    chain.gets("billing", ("between", b"x"))
    assert len(rig.config().brokers[f"channel/{rig.namespace}/{chain.full('in')}"].targets) == 1

    rig.delete(CHANNEL, chain.full("in"))
    assert [each for each in (*rig.pubsub.topics, *rig.pubsub.subscriptions) if chain.prefix in each] == []
    eventually(lambda: chain.post("in").status == 404)


def test_uid_of_a_subscriber_leads_to_no_queue_of_an_earlier_namespace(rig, chain):
    entry = chain.step("mine")
    id = f"cre-sub_{rig.namespace}_{chain.full('in')}_{entry['uid']}"
    cluster = rig.api.get("Namespace", "kube-system")["metadata"]["uid"]
    labels = {
        "cluster": cluster,
        "owner": "other",
        "namespace_uid": "earlier",
        "retained_until": "9999999999",
    }
    rig.pubsub.create_topic(id, labels=labels)
    rig.pubsub.create_subscription(id, id, labels=labels)
    rig.pubsub.publish(id, b"private", event_headers("theirs"))
    lists = rig.pubsub.count("ListSubscriptions")
    eventually(lambda: rig.pubsub.count("ListSubscriptions") > lists + 1)
    chain.channel("in", entry)
    chain.send("in")
    chain.gets("mine", ("1", b"x"))
    assert (len(rig.pubsub.backlog(id)), rig.pubsub.subscription(id).labels["owner"]) == (1, "other")


def test_channel_of_knative_gcp_is_left_to_it_and_then_adopted_with_its_events(rig, chain):
    ours = chain.channel("ours", chain.step("ours"))
    rig.sandbox.create_namespace("cloud-run-events")
    pods = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c", "image": "i"}]}}
    spec = {"replicas": 1, "selector": {"matchLabels": {"a": "b"}}, "template": pods}
    metadata = {"name": "controller", "namespace": "cloud-run-events"}
    rig.api.apply({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec})
    eventually(lambda: not rig.config().brokers)
    assert rig.pubsub.subscription(channel_queue_id(ours))

    rig.sandbox.install_crds([original_crd()])
    entry = {name: each for name, each in chain.step("old").items() if name != "name"}
    document = channel_document(rig.namespace, chain.full("old"), entry)
    document["metadata"]["finalizers"] = [CHANNEL]
    made = rig.api.apply(document)
    for id, event in ((channel_queue_id(made), "queued"), (channel_queue_id(made, entry), "retried")):
        rig.pubsub.create_topic(id)
        rig.pubsub.create_subscription(id, id)
        rig.pubsub.publish(id, b"x", event_headers(event))
    assert "status" not in rig.get(CHANNEL, chain.full("old"))

    rig.api.delete("Deployment", "controller", "cloud-run-events")
    adopted = chain.wait("old")
    assert (readiness(adopted), adopted["status"]["address"]) == (
        [(entry["uid"], 1, "True")],
        {"url": chain.address("old")},
    )
    chain.gets("old", ("queued", b"x"), ("retried", b"x"))

    stray = channel_queue_id(made, {"uid": "stray"})
    rig.pubsub.create_topic(
        stray, labels=dict(rig.pubsub.topic(channel_queue_id(made)).labels) | {"owner": "gone"}
    )
    rig.api.patch("ControlPlane", "cluster", "", {"spec": {"pubsubOrphans": {"intervalSeconds": 599}}})
    rig.api.wait("ControlPlane", "cluster", type="PubSubOrphansFound")
    assert (
        f"subscriptions: {stray}."
        in rig.api.condition("ControlPlane", "cluster", "", "PubSubOrphansFound")["message"]
    )
