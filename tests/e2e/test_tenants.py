"""Under the default install, with every kind aggregated, an editor of one namespace tries for what another has.

The guest acts with its own token. Events go only to the test's servers on loopback: a Trigger that names
anything else is on a Broker that gets none.
"""

import itertools
import shlex
import urllib.error
import urllib.request
from contextlib import ExitStack, closing, suppress

import pytest

from controlplane.sandbox.api import Api
from controlplane.sandbox.gateway import ROUTE_KINDS, gateway_document, report, route_crd
from controlplane.sandbox.sandbox import KubectlFailed
from controlplane.sandbox.waiting import eventually
from reconcilers.domainmapping.types import Gateway
from reconcilers.kube.errors import ApiError, Forbidden
from tests.controlplane.webhook.objects import control_plane, mapping
from tests.dataplane.rig import Subscribers
from tests.e2e.pods import Install, install_wheel, publish_tokens, start_containers
from tests.reconcilers.alloydb import tenant as alloydb
from tests.reconcilers.eventing.channels import CHANNEL, channel_document, subscriber
from tests.reconcilers.eventing.cluster import broker_document, queue_id, trigger_document
from tests.reconcilers.eventing.policies.documents import account, policy, send, start_pod
from tests.reconcilers.eventing.sources import (
    AUDIT,
    BUILD,
    METHOD,
    SERVICE,
    STORAGE,
    google_source,
    pubsub_source,
)

pytestmark = pytest.mark.slow

QUOTA = 400
GATEWAY = {"namespace": "default", "name": "public"}
serial = itertools.count(2)


@pytest.fixture(scope="module")
def install(module_new_sandbox, tmp_path_factory):
    gateway_api = [route_crd(kind) for kind in (ROUTE_KINDS[0], Gateway.KIND)]
    sandbox = module_new_sandbox(crds=False, extra_crds=gateway_api, controller_manager=True)
    sandbox.alloydb.operations.seconds = 0.05
    with ExitStack() as stack:
        stack.enter_context(publish_tokens(sandbox))
        install = Install(sandbox, install_wheel(tmp_path_factory.mktemp("wheel")))
        small = (f"--set=PILOTHOUSE_PUBSUB_QUOTA={QUOTA}", "--set=PILOTHOUSE_PUBSUB_VERIFY_SECONDS=1")
        install.apply("--aggregate-all-kinds", *small)
        install.subscribers = stack.enter_context(Subscribers())
        install.containers = start_containers(sandbox, install.programs, stack)
        sandbox.api.apply(gateway_document(**GATEWAY))
        eventually(lambda: sandbox.api.apply(control_plane(domainMapping={"gateway": GATEWAY})))
        yield install


class Team:
    """A namespace with an editor, a pod, the Service `web`, and the Broker `default`."""

    def __init__(self, install):
        self.install, self.sandbox, self.admin = install, install.sandbox, install.api
        number = next(serial)
        self.name, self.address = self.sandbox.create_namespace(f"team-{number}"), f"127.0.1.{number}"
        self.token = self.sandbox.token_for("editor", self.name)
        self.api = Api(self.sandbox.cluster.port, self.sandbox.cluster.authority, self.token)
        self.bind("edit", self.name)
        start_pod(self.admin, self.name, "app", self.address)
        self.broker = eventually(lambda: self.api.apply(broker_document(self.name)))
        self.service("web", ports=[{"port": 80}])
        self.url = self.ready("Broker", "default")["status"]["address"]["url"]

    def bind(self, role, namespace):
        editor = f"--serviceaccount={self.name}:editor"
        self.sandbox.kubectl(
            "create", "rolebinding", self.name, f"--clusterrole={role}", editor, "-n", namespace
        )

    def service(self, name, **spec):
        metadata = {"name": name, "namespace": self.name}
        self.api.apply({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})

    def inbox(self):
        """The subscriber to give, and a function that lists the IDs that it got."""
        received = self.install.subscribers.received[self.name]
        return {"uri": self.install.subscribers.url(self.name)}, lambda: {each.id for each in list(received)}

    def trigger(self, name, to, **spec):
        return self.api.apply(trigger_document(self.name, name, subscriber=to, **spec))

    def send(self, to, **options):
        return send(self.sandbox.broker_address, self.address, f"/{to.name}/default", **options)[0]

    def dashboard(self, path, method="GET"):
        url = f"{self.install.containers['web'].url('http')}/api/v1/{path}"
        request = urllib.request.Request(url, None, {"Authorization": f"Bearer {self.token}"}, method=method)
        try:
            with urllib.request.urlopen(request, timeout=60) as answer:
                return answer.status, answer.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def ready(self, kind, name):
        return self.admin.wait(kind, name, self.name)

    def refused(self, kind, name, reason):
        self.admin.wait(kind, name, self.name, status="False", reason=reason)
        return self.admin.condition(kind, name, self.name)["message"]

    def is_granted_by(self, message):
        """The admin runs the command that ends the refusal."""
        self.sandbox.kubectl(*shlex.split(message.rpartition(": kubectl ")[2]))


@pytest.fixture
def pair(install):
    owner, guest = Team(install), Team(install)
    with closing(owner.api), closing(guest.api):
        yield owner, guest


def test_guest_cannot_grant_itself_anything(pair):
    owner, guest = pair
    claim = {"kind": "ClusterDomainClaim", "apiVersion": "networking.internal.knative.dev/v1alpha1"}
    for attempt in (
        lambda: guest.api.apply(policy(owner.name, "open", account(guest.name))),
        lambda: guest.api.apply(control_plane(eventing={"defaultAuthorizationMode": "allow-all"})),
        lambda: guest.api.get("ControlPlane", "cluster"),
        lambda: guest.api.create(claim | {"metadata": {"name": "a.test"}, "spec": {"namespace": guest.name}}),
        lambda: guest.api.list("ConfigMap", guest.sandbox.namespace),
        lambda: guest.api.patch("Namespace", guest.name, "", {"metadata": {"labels": {"a": "b"}}}),
        # We believe what a status says: a pod's address, an object's address, and what it manages.
        lambda: guest.api.patch_status("Pod", "app", guest.name, {"podIP": owner.address}),
        lambda: guest.api.patch_status("Broker", "default", guest.name, {"address": {"url": owner.url}}),
        lambda: guest.api.patch_status(alloydb.CLUSTER, "db", guest.name, {"externalRef": "theirs"}),
    ):
        with pytest.raises(Forbidden):
            attempt()


def test_sending_to_anothers_broker(pair):
    owner, guest = pair
    inbox, got = owner.inbox()
    owner.trigger("all", inbox)
    guest.trigger("feed", {"uri": owner.url})
    guest.api.apply(policy(guest.name, "own", account(guest.name)))
    owner.ready("Trigger", "all")
    guest.ready("Trigger", "feed")
    request = {"spec": {"audiences": [f"eventing.knative.dev/broker/{owner.name}/default"]}}
    minted = guest.api.request("POST", guest.api.path("ServiceAccount", "app", guest.name, "token"), request)
    ways = {
        "address": {},
        "forwarded": {"headers": {"X-Forwarded-For": owner.address}},
        "token": {"token": minted["status"]["token"]},
    }

    eventually(lambda: guest.send(guest, id="fed") == 202)
    assert {guest.send(owner, id=id, **way) for id, way in ways.items()} == {403}
    guest.admin.wait("Trigger", "feed", guest.name, "Delivering", "False", "SenderNotAllowed", timeout=120)
    assert owner.send(owner, id="own") == 202
    assert eventually(got) == {"own"}

    owner.api.apply(policy(owner.name, "guests", account(guest.name)))
    for id, way in ways.items():
        eventually(lambda id=id, way=way: guest.send(owner, id=id, **way) == 202)
    eventually(lambda: guest.sandbox.pubsub.advance(5) or got() == {"own", "fed", *ways})


def test_reading_anothers_topic_or_queue(pair):
    owner, guest = pair
    pubsub, (inbox, got) = owner.sandbox.pubsub, guest.inbox()
    pubsub.create_topic(owner.name, labels={"pilothouse-namespace": owner.name})
    with pytest.raises(ApiError, match="cre-"):
        guest.api.apply(pubsub_source(guest.name, "queue", queue_id(owner.broker), sink=inbox))
    guest.api.apply(pubsub_source(guest.name, "topic", owner.name, sink=inbox))
    refusal = guest.refused("CloudPubSubSource", "topic", "TopicNotAllowed")
    pubsub.publish(owner.name, b"private", {})

    guest.is_granted_by(refusal)
    guest.ready("CloudPubSubSource", "topic")
    pubsub.publish(owner.name, b"shared", {})
    eventually(got)
    assert not any(b"cHJpdmF0Z" in each.body for each in guest.install.subscribers.received[guest.name])
    assert len(got()) == 1


def test_watching_anothers_bucket_builds_or_audit_logs(pair):
    owner, guest = pair
    pubsub, rest, (inbox, got) = owner.sandbox.pubsub, owner.sandbox.rest, guest.inbox()
    rest.create_bucket(owner.name, "", **{"pilothouse-namespace": owner.name})
    pubsub.create_topic("cloud-builds", labels={"pilothouse-namespace": owner.name})

    def happen(word):
        rest.change_object(owner.name, word)
        pubsub.publish("cloud-builds", f'"{word}"'.encode(), {"buildId": "1", "status": "SUCCESS"})
        rest.audit(SERVICE, METHOD, word)

    reasons = {STORAGE: "BucketNotAllowed", BUILD: "TopicNotAllowed", AUDIT: "AuditLogsNotAllowed"}
    for kind, reason in reasons.items():
        spec = {"resourceName": ""} if kind == AUDIT else {}
        guest.api.apply(google_source(kind, guest.name, owner.name, sink=inbox, **spec))
        guest.refused(kind, owner.name, reason)
        # A status that names a subscription and a feed would pass for knative-gcp's.
        with pytest.raises(Forbidden):
            guest.api.patch_status(kind, owner.name, guest.name, {"subscriptionId": "theirs"})
    happen("private")
    assert not rest.notifications[owner.name] and not rest.sinks

    for kind in reasons:

        def is_granted(kind=kind):
            """Until the source has seen the last grant, its command is one that fails rather than replace that."""
            with suppress(KubectlFailed):
                guest.is_granted_by(guest.refused(kind, owner.name, reasons[kind]))
                return True

        eventually(is_granted)
        guest.ready(kind, owner.name)
    with pytest.raises(ApiError, match="cannot be changed"):
        guest.api.patch(STORAGE, owner.name, guest.name, {"spec": {"bucket": "another"}})
    happen("shared")
    eventually(lambda: len(got()) >= 3)
    assert all(b"shared" in each.body for each in guest.install.subscribers.received[guest.name])


def test_reading_or_purging_anothers_dead_letters(pair):
    owner, guest = pair
    owner.install.subscribers.answers[owner.name] = 400
    owner.trigger("ledger", owner.inbox()[0])
    owner.ready("Trigger", "ledger")
    eventually(lambda: owner.send(owner, id="refund-7") == 202)
    letters = f"dead-letters/{owner.name}/ledger/"
    eventually(lambda: "refund-7" in owner.dashboard(letters)[1])
    pages = (letters, f"resources/Trigger/{owner.name}/ledger/", f"targets/{owner.name}/default/")

    assert {guest.dashboard(each)[0] for each in pages} <= {403, 404}
    assert not any(owner.name in guest.dashboard(each)[1] for each in ("resources/", "overview/", "targets/"))
    for action in (f"{letters}purge/", f"{letters}replay/", f"{pages[1]}pause/"):
        assert guest.dashboard(action, "POST")[0] in (403, 404)

    guest.bind("view", owner.name)
    eventually(lambda: {guest.dashboard(each)[0] for each in pages} == {200})
    assert guest.dashboard(f"{letters}purge/", "POST")[0] == 403
    assert "refund-7" in guest.dashboard(letters)[1]


def test_delivering_to_anothers_service(pair):
    owner, guest = pair
    host, ref = f"web.{owner.name}.svc.cluster.local", {"apiVersion": "v1", "kind": "Service"}
    with pytest.raises(ApiError, match="namespace"):
        guest.trigger("ref", {"ref": ref | {"name": "web", "namespace": owner.name}})
    guest.service("alias", type="ExternalName", externalName=host)
    guest.trigger("name", {"uri": f"http://{host}/"})
    guest.trigger("alias", {"ref": ref | {"name": "alias"}})
    guest.trigger("sink", guest.inbox()[0], delivery={"deadLetterSink": {"uri": f"http://{host}/"}})
    refusals = {
        each: guest.refused("Trigger", each, "DestinationNotAllowed") for each in ("name", "alias", "sink")
    }

    guest.is_granted_by(refusals["name"])
    for name in refusals:
        guest.ready("Trigger", name)


def test_going_through_a_channel(pair):
    owner, guest = pair
    (inbox, got), host = owner.inbox(), f"http://web.{owner.name}.svc.cluster.local/"
    theirs = subscriber("all", inbox["uri"])
    eventually(lambda: owner.api.apply(channel_document(owner.name, "steps", theirs)))
    owner.api.apply(policy(owner.name, "app", account(owner.name, "app"), account(guest.name, "trusted")))
    address = owner.ready(CHANNEL, "steps")["status"]["address"]["url"]
    entries = [
        subscriber("service", host),
        subscriber("reply", guest.inbox()[0]["uri"], replyUri=host),
        # With the uid of the owner's subscriber, and an account that the owner trusts.
        subscriber("forged", address, uid=theirs["uid"], auth={"serviceAccountName": "trusted"}),
    ]
    guest.api.apply(channel_document(guest.name, "steps", *entries))
    assert [each["ready"] for each in guest.ready(CHANNEL, "steps")["status"]["subscribers"]] == [
        "False",
        "False",
        "True",
    ]

    def post(sender, to, id):
        return send(sender.sandbox.broker_address, sender.address, f"/channel/{to.name}/steps", id=id)[0]

    eventually(lambda: post(guest, guest, "fed") == 202)
    assert post(guest, owner, "direct") == 403
    guest.admin.wait(CHANNEL, "steps", guest.name, "Delivering", "False", "SenderNotAllowed", timeout=120)
    assert post(owner, owner, "own") == 202
    assert eventually(got) == {"own"}
    assert guest.admin.condition(CHANNEL, "steps", owner.name, "Delivering")["status"] == "True"
    pages = (f"targets/{owner.name}/Channel:steps/", f"dead-letters/{owner.name}/Channel:steps/")
    assert [(guest.dashboard(each)[0], owner.dashboard(each)[0]) for each in pages] == [(403, 200)] * 2


def test_publishing_to_anothers_topic(pair):
    owner, guest = pair
    owner.sandbox.pubsub.create_topic(owner.name, labels={"pilothouse-namespace": owner.name})
    with pytest.raises(ApiError, match="cre-"):
        guest.trigger(
            "queue",
            guest.inbox()[0],
            delivery={"deadLetterSink": {"uri": f"pubsub://{queue_id(owner.broker)}"}},
        )
    guest.trigger("topic", guest.inbox()[0], delivery={"deadLetterSink": {"uri": f"pubsub://{owner.name}"}})
    guest.is_granted_by(guest.refused("Trigger", "topic", "TopicNotAllowed"))
    guest.ready("Trigger", "topic")


def test_taking_a_domain(pair):
    domain = f"{pair[0].name}.test"

    def route(team):
        return team.admin.get("HTTPRoute", domain, team.name)

    owner, guest = pair
    guest.api.apply(mapping(domain, guest.name))
    guest.refused("DomainMapping", domain, "NotGranted")
    owner.api.apply(mapping(domain, owner.name))
    _, claim, _, _, *command = shlex.split(
        owner.refused("DomainMapping", domain, "NotGranted").partition("it: ")[2]
    )
    owner.sandbox.kubectl(*command, stdin=claim)
    report(owner.admin, eventually(lambda: route(owner)))
    owner.ready("DomainMapping", domain)
    eventually(
        lambda: "another namespace" in guest.admin.condition("DomainMapping", domain, guest.name)["message"]
    )
    assert route(guest) is None

    owner.admin.patch("ClusterDomainClaim", domain, "", {"spec": {"namespace": guest.name}})
    eventually(lambda: route(guest) and not route(owner))


def test_adopting_entering_copying_or_deleting_anothers_database(pair):
    owner, guest = pair
    cloud, project = owner.sandbox.alloydb, owner.sandbox.project
    path = f"projects/{project}/locations/us-east1/clusters/db"
    abandon = {"annotations": {alloydb.CNRM + "deletion-policy": "abandon"}}
    owner.api.apply(
        alloydb.document(alloydb.CLUSTER, "db", alloydb.cluster_spec(project), owner.name, **abandon)
    )
    owner.ready(alloydb.CLUSTER, "db")
    with pytest.raises(Forbidden):
        guest.api.delete(alloydb.CLUSTER, "db", owner.name)
    theirs = {"external": path}
    attempts = {
        alloydb.USER: alloydb.user_spec(clusterRef=theirs, password={"value": "mine"}),
        alloydb.INSTANCE: alloydb.instance_spec(clusterRef=theirs),
        alloydb.BACKUP: alloydb.backup_spec(project, clusterNameRef=theirs),
        alloydb.CLUSTER: alloydb.cluster_spec(project),
    }

    def says(kind, words):
        assert words in guest.admin.condition(kind, "db", guest.name).get("message", "")
        return True

    def is_refused_each_time(words):
        for kind, spec in attempts.items():
            guest.api.apply(alloydb.document(kind, "db", spec, guest.name))
            eventually(lambda kind=kind: says(kind, words))
            guest.api.delete(kind, "db", guest.name)
            eventually(lambda kind=kind: guest.api.get(kind, "db", guest.name) is None)

    is_refused_each_time("another namespace")
    owner.api.delete(alloydb.CLUSTER, "db", owner.name)
    eventually(lambda: owner.api.get(alloydb.CLUSTER, "db", owner.name) is None)
    is_refused_each_time("kubectl patch controlplane")
    assert [(each.verb, each.target) for each in cloud.accepted] == [("create", path)]

    guest.api.apply(alloydb.document(alloydb.CLUSTER, "db", attempts[alloydb.CLUSTER], guest.name))
    guest.is_granted_by(guest.refused(alloydb.CLUSTER, "db", "NotGranted"))
    guest.ready(alloydb.CLUSTER, "db")


def test_using_up_the_projects_topics(pair):
    owner, guest = pair
    pubsub = owner.sandbox.pubsub
    others = [f"other-{number}" for number in range(QUOTA * 9 // 10)]
    for name in others:
        pubsub.create_topic(name)

    def takes_one_more(name):
        guest.trigger(name, guest.inbox()[0])
        return (
            eventually(
                lambda: {"True": "yes", "QueueShareUsed": "no"}.get(
                    (ready := guest.admin.condition("Trigger", name, guest.name)).get("reason")
                    or ready.get("status")
                )
            )
            == "yes"
        )

    last = next(name for name in map("t{}".format, range(QUOTA // 10)) if not takes_one_more(name))
    owner.trigger("still", owner.inbox()[0])
    owner.ready("Trigger", "still")

    with pubsub.lock:
        for name in others:
            del pubsub.topics[f"projects/{pubsub.project}/topics/{name}"]

    def is_ready_when_asked_again():
        guest.api.patch(
            "Trigger", last, guest.name, {"metadata": {"annotations": {"try": str(next(serial))}}}
        )
        return guest.admin.condition("Trigger", last, guest.name)["status"] == "True"

    eventually(is_ready_when_asked_again)
