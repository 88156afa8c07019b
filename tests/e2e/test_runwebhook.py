"""`runwebhook` behind a real API server. Two replicas run under the generated RBAC, on a sandbox of their own."""

import base64
import gzip
import http.client
import json
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest
import yaml

from controlplane.install.objects.rbac import identity as rbac
from controlplane.sandbox import demo
from controlplane.sandbox.api import Api
from controlplane.sandbox.process import Command, free_port
from controlplane.sandbox.sandbox import KubectlFailed
from controlplane.sandbox.waiting import eventually
from controlplane.webhook import identity
from controlplane.webhook.server import MAX_BODY
from reconcilers.kube.errors import ApiError
from reconcilers.registry import load
from tests.controlplane.webhook.objects import CLASS, SERVICE, broker, control_plane, mapping, review, trigger

EXAMPLES = Path(__file__).parents[2] / "examples"
CONFIGURATIONS = (
    ("MutatingWebhookConfiguration", identity.DEFAULTING),
    ("ValidatingWebhookConfiguration", identity.VALIDATION),
)


class Balancer:
    """Stands in for the Service. It passes connections to the replicas in turn, and can end the open ones."""

    def __init__(self):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"https://127.0.0.1:{self.listener.getsockname()[1]}"
        self.ports = []
        self.accepted = 0
        self.open = []
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self.listener.accept()
                self.accepted += 1
                try:
                    far = socket.create_connection(("127.0.0.1", self.ports[self.accepted % len(self.ports)]))
                except OSError:
                    near.close()
                    continue
                closed = threading.Event()
                self.open.append((near, closed))
                threading.Thread(target=self._relay, args=(near, far, closed), daemon=True).start()
                threading.Thread(target=self._relay, args=(far, near, threading.Event()), daemon=True).start()

    def _relay(self, source, sink, closed):
        with suppress(OSError), source:
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)
        closed.set()

    def hang_up(self):
        """Returns once the API server has closed its ends too, so its next call needs a handshake."""
        while self.open:
            near, closed = self.open.pop()
            with suppress(OSError):
                near.shutdown(socket.SHUT_WR)
            assert closed.wait(30)


class Gate:
    def __init__(self, sandbox, manage):
        self.sandbox, self.api, self.manage = sandbox, sandbox.api, manage
        self.balancer = Balancer()
        for each in rbac("webhook", "webhook", sandbox.namespace, identity.grants(load())):
            self.api.apply(each)
        self.kubeconfig = sandbox.kubeconfig_for(sandbox.token_for("webhook", sandbox.namespace))
        self.replicas = []

    def start(self, count, *flags):
        self.balancer.ports = [free_port() for _ in range(count)]
        flags = (f"--kubeconfig={self.kubeconfig}", f"--url={self.balancer.url}", *flags)
        self.replicas = [
            self.manage("runwebhook", f"--address=127.0.0.1:{port}", *flags, sandbox=self.sandbox)
            for port in self.balancer.ports
        ]
        for each in self.replicas:
            each.wait_for("ready")
        eventually(self.enforces)

    def enforces(self):
        try:
            self.dry_run(mapping("nodots"))
        except ApiError as error:
            return error.status == 422
        return False

    def stop(self):
        assert [each.stop() for each in self.replicas] == [0] * len(self.replicas)

    def dry_run(self, document):
        return self.api.request(
            "POST", self.api.path(document["kind"], "", "default") + "?dryRun=All", document
        )

    def apply(self, document):
        return json.loads(self.sandbox.kubectl("apply", "-f-", "-ojson", stdin=json.dumps(document)))

    def refusal(self, document):
        with pytest.raises(KubectlFailed) as failure:
            self.apply(document)
        return str(failure.value)

    def secret(self):
        found = self.api.get("Secret", identity.SECRET, self.sandbox.namespace) or {"data": {}}
        return {name: base64.b64decode(value).decode() for name, value in found["data"].items()}

    def webhooks(self):
        return [(self.api.get(*each) or {})["webhooks"][0] for each in CONFIGURATIONS]

    def connect(self, replica=0):
        tls = ssl.create_default_context(cadata=self.secret()["ca-cert.pem"])
        tls.verify_flags |= ssl.VERIFY_X509_STRICT
        return closing(http.client.HTTPSConnection("127.0.0.1", self.balancer.ports[replica], context=tls))

    def ask(self, path, body=None, content_type="application/json", **headers):
        with self.connect() as connection:
            connection.request(
                "GET" if body is None else "POST", path, body, {"Content-Type": content_type, **headers}
            )
            response = connection.getresponse()
            return response.status, response.read().decode()


@pytest.fixture(scope="module")
def gate(module_new_sandbox, module_manage):
    gate = Gate(module_new_sandbox(), module_manage)
    gate.start(2)
    yield gate
    gate.balancer.listener.close()


def test_two_configurations_hold_one_sorted_rule_a_type_and_belong_to_our_namespace(gate):
    for kind, name in CONFIGURATIONS:
        (configuration,) = gate.api.list(kind)
        (webhook,) = configuration["webhooks"]
        assert configuration["metadata"]["name"] == webhook["name"] == name
        assert configuration["metadata"]["ownerReferences"][0]["name"] == gate.sandbox.namespace
        assert [rule["resources"] for rule in webhook["rules"]] == [
            [each]
            for each in (
                "alloydbbackups",
                "alloydbclusters",
                "alloydbinstances",
                "alloydbusers",
                "brokers",
                "triggers",
                "eventpolicies",
                "cloudauditlogssources",
                "cloudbuildsources",
                "cloudpubsubsources",
                "cloudschedulersources",
                "cloudstoragesources",
                "channels",
                "controlplanes",
                "domainmappings",
                "pingsources",
            )
        ]
        assert all(rule["operations"] == ["CREATE", "UPDATE"] for rule in webhook["rules"])
        assert base64.b64decode(webhook["clientConfig"]["caBundle"]).decode() == gate.secret()["ca-cert.pem"]


def test_replicas_share_one_certificate_and_report_its_expiry(gate):
    for replica in (0, 1):
        with gate.connect(replica) as connection:
            connection.connect()
            assert (
                ssl.DER_cert_to_PEM_cert(connection.sock.getpeercert(True))
                == gate.secret()["server-cert.pem"]
            )

    def expiries():
        leases = gate.api.list(
            "Lease", gate.sandbox.namespace, labelSelector="pilothouse.dev/replica=webhook"
        )
        return [
            json.loads(each["metadata"]["annotations"]["pilothouse.dev/report"])["certificateExpires"]
            for each in leases
        ]

    expires = gate.replicas[0].records("certificate loaded")[-1]["expires"]
    eventually(lambda: expiries() == [expires, expires])
    assert not any("PRIVATE KEY" in each.log or "forbidden" in each.log for each in gate.replicas)


def test_kubectl_gets_defaults_for_every_type_that_has_any(gate):
    delivery = gate.apply(broker("defaulted", delivery={"retry": 1}))["spec"]["delivery"]
    assert delivery == {"retry": 1, "backoffPolicy": "exponential", "backoffDelay": "PT1S"}
    made = gate.apply(trigger("defaulted", "defaulted"))
    assert made["metadata"]["labels"] == {"eventing.knative.dev/broker": "defaulted"}
    assert made["spec"]["subscriber"]["ref"]["namespace"] == "default"
    made = gate.apply(mapping("defaulted.example.com"))
    assert made["spec"]["ref"]["namespace"] == "default"
    assert made["metadata"]["annotations"]["serving.knative.dev/creator"] == "admin"
    assert gate.apply(mapping("defaulted.example.com")) == made
    spec = gate.apply(control_plane(inertia={"degradedSeconds": 0}, domainMapping={}))["spec"]
    assert (spec["managementState"], spec["domainMapping"]["route"]) == ("Managed", "HTTPRoute")
    assert spec["inertia"] == {"degradedSeconds": 0, "unavailableSeconds": 30}


def alloydb(kind, **spec):
    return {
        "apiVersion": "alloydb.cnrm.cloud.google.com/v1beta1",
        "kind": kind,
        "metadata": {"name": "db"},
        "spec": spec,
    }


@pytest.mark.parametrize(
    ("document", "lines"),
    [
        (
            broker("wrong", delivery={"retry": -1, "backoffDelay": "5s", "retries": 1}),
            [
                '* spec.delivery.backoffDelay: "5s" is not an ISO 8601 duration; write PT5S',
                "* spec.delivery.retry:",
                "* spec.delivery.retries: is not supported",
            ],
        ),
        (
            trigger("wrong", subscriber={"uri": "/relative"}, filters=[{"cesql": "type ="}]),
            ["* spec.subscriber.uri:", "* spec.filters[0].cesql:"],
        ),
        (
            mapping("a.svc.cluster.local", ref={"kind": "Service", "name": "web", "namespace": "other"}),
            ["* metadata.name:", "* spec.ref.apiVersion: is required", "* spec.ref.namespace:"],
        ),
        (
            control_plane(domainMapping={"gateway": {"name": "public"}, "servingNamespace": "Not One"}),
            ["* spec.domainMapping.gateway.namespace:", "* spec.domainMapping.servingNamespace:"],
        ),
        (
            alloydb(
                "AlloyDBCluster",
                location="europe-west1",
                projectRef={"external": "p"},
                resourceID="Not An ID",
            ),
            ["spec.resourceID:"],
        ),
        (
            alloydb(
                "AlloyDBInstance", clusterRef={"name": "db"}, instanceType="PRIMARY", resourceID="Not An ID"
            ),
            ["spec.resourceID:"],
        ),
    ],
    ids=lambda each: each["kind"] if isinstance(each, dict) else "",
)
def test_kubectl_lists_every_wrong_field(gate, document, lines):
    refusal = gate.refusal(document)
    assert refusal.startswith(f'The {document["kind"]} "{document["metadata"]["name"]}" is invalid')
    assert [line for line in lines if line not in refusal] == []


def test_kubectl_prints_a_warning_for_an_object_that_is_admitted(gate):
    network = {"external": "projects/p/global/networks/default"}
    cluster = alloydb("AlloyDBCluster", location="us-east1", projectRef={"external": "p"}, networkRef=network)
    cluster["metadata"]["annotations"] = {"cnrm.cloud.google.com/deletion-policy": "abandon"}
    printed = gate.sandbox.kubectl(
        "apply", "--dry-run=server", "-f-", stdin=yaml.safe_dump(cluster), check=False
    )
    assert "Warning: abandon keeps only the cluster" in printed and "db created" in printed


def test_wrong_type_is_left_for_the_schema_to_refuse(gate):
    assert "must be of type string" in gate.refusal(broker("typed", delivery={"backoffPolicy": 5}))


def test_examples_are_admitted(gate):
    paths = [*sorted(EXAMPLES.glob("*/*.yaml")), Path(demo.__file__).with_name("warehouse.yaml")]
    documents = [each for path in paths for each in yaml.safe_load_all(path.read_text())]
    for each in filter(None, documents):
        each["metadata"].pop("namespace", None)
    ours = {each.kind.KIND.name for each in load().admissions}
    assert {gate.dry_run(each)["kind"] for each in documents if each and each["kind"] in ours} == ours


def test_broker_of_another_class_and_its_triggers_are_untouched_even_a_moment_after_it_changed_hands(gate):
    for number in range(15):
        name = f"theirs-{number}"
        gate.api.create(broker(name))
        gate.api.delete("Broker", name, "default")
        spec = {"delivery": {"backoffDelay": "5s"}}
        assert gate.api.create(broker(name, "Kafka", **spec))["spec"] == spec
        gate.api.create(trigger(name, name, subscriber={"uri": "/relative"}))
    eventually(lambda: "labels" not in gate.dry_run(trigger("later", name))["metadata"])
    with pytest.raises(ApiError, match=r"broker\.class\]: cannot be changed"):
        gate.api.patch("Broker", name, "default", {"metadata": {"annotations": {CLASS: "googlecloud"}}})


def test_broker_with_no_class_or_a_class_that_we_serve_is_checked(gate):
    wrong = {"delivery": {"backoffDelay": "5s"}}
    classless = broker("classless", **wrong)
    del classless["metadata"]["annotations"]
    with pytest.raises(ApiError, match="write PT5S"):
        gate.api.create(classless)
    gate.api.create(broker("served", "Kafka"))
    gate.api.patch_status(
        "Broker", "served", "default", {"annotations": {"pilothouse.dev/served-class": "Kafka"}}
    )
    with pytest.raises(ApiError, match="write PT5S"):
        gate.api.patch("Broker", "served", "default", {"spec": wrong})


def test_last_modifier_follows_the_spec_and_the_creator_stays(gate):
    name, creator, modifier = (
        "authors.example.com",
        "serving.knative.dev/creator",
        "serving.knative.dev/lastModifier",
    )
    gate.apply(mapping(name))
    as_kim = ("patch", "dm", name, "--as=kim", "--as-group=system:masters", "--type=merge", "-ojson", "-p")

    def authors(patch):
        annotations = json.loads(gate.sandbox.kubectl(*as_kim, json.dumps(patch)))["metadata"]["annotations"]
        return annotations[creator], annotations[modifier]

    assert authors({"metadata": {"labels": {"a": "b"}, "annotations": None}}) == ("admin", "admin")
    assert authors({"spec": {"ref": {"name": "other"}}}) == ("admin", "kim")
    with pytest.raises(KubectlFailed, match=r"creator\]: cannot be changed"):
        authors({"metadata": {"annotations": {creator: "kim"}}})


@pytest.mark.parametrize("path", [identity.DEFAULTING_PATH, identity.VALIDATION_PATH])
def test_bad_input_gets_a_well_formed_refusal_and_the_server_stays_up(gate, path):
    good = json.dumps(review(mapping("a.example.com")))
    unknown = json.dumps(review({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {}}))
    no_object = json.dumps({"request": {**json.loads(good)["request"], "object": None}})
    deep = '{"request": {"uid": "1", "object": ' + "[" * 3_000_000
    chunks = (b" " * 2**20 for _ in range(8))
    for (status, text), wanted, words in [
        (gate.ask(path, good[:-9]), 400, "no AdmissionReview"),
        (gate.ask(path, b'{"request": {"uid": "\xff"}}'), 400, "no AdmissionReview"),
        (gate.ask(path, "{}"), 400, "`request`"),
        (gate.ask(path, deep), 400, "too deep"),
        (gate.ask(path, good, "text/plain"), 415, "application/json"),
        (gate.ask(path), 405, "POST"),
        (gate.ask(path, "", **{"Content-Length": str(MAX_BODY + 1)}), 413, "7 MiB"),
        (gate.ask(path, chunks), 413, "7 MiB"),
        (gate.ask(path, gzip.compress(b" " * 2**24), **{"Content-Encoding": "gzip"}), 413, "7 MiB"),
        (gate.ask(path, good, **{"Content-Encoding": "gzip"}), 400, "encoding"),
        (gate.ask(path, unknown), 200, "unknown kind"),
        (gate.ask(path, no_object), 200, "cannot read"),
    ]:
        answer = json.loads(text)
        assert (status, answer["kind"], answer["response"]["allowed"]) == (wanted, "AdmissionReview", False)
        assert words in answer["response"]["status"]["message"]
    status, text = gate.ask(path, good.ljust(MAX_BODY), "Application/JSON; charset=utf-8")
    assert status == 200 and json.loads(text)["response"]["allowed"]
    assert gate.ask("/healthz") == gate.ask("/readyz") == (200, "ok\n")
    assert f'_count{{allowed="false",kind="unknown",path="{path}"}} 1.0' in gate.ask("/metrics")[1]


def test_configurations_are_repaired_and_keep_what_others_added_to_narrow_them(gate):
    selector = {"matchExpressions": [{"key": "example.com/skip", "operator": "DoesNotExist"}]}
    theirs = {"name": "example.com/not-nodes", "expression": "!('system:nodes' in request.userInfo.groups)"}
    before = gate.webhooks()
    for (kind, name), webhook in zip(CONFIGURATIONS, before, strict=True):
        webhook |= {"namespaceSelector": selector, "matchConditions": [*webhook["matchConditions"], theirs]}
        damaged = {
            **webhook,
            "rules": [],
            "failurePolicy": "Ignore",
            "clientConfig": {"url": gate.balancer.url},
        }
        gate.api.patch(kind, name, "", {"webhooks": [damaged]})
    eventually(lambda: gate.webhooks() == before)
    gate.api.delete(*CONFIGURATIONS[1])
    eventually(lambda: gate.webhooks()[1]["rules"] == before[1]["rules"])
    eventually(gate.enforces)


@pytest.mark.parametrize("cause", ["annotation", "deleted Secret"])
def test_rotating_the_ca_under_load_on_new_connections_fails_no_request(gate, cause):
    old, accepted = gate.secret()["ca-cert.pem"], gate.balancer.accepted
    if cause == "annotation":
        gate.sandbox.kubectl(
            "annotate", "secret", identity.SECRET, f"-n{gate.sandbox.namespace}", "pilothouse.dev/rotate=now"
        )
    else:
        gate.api.delete("Secret", identity.SECRET, gate.sandbox.namespace)
    rounds = 0

    def load_once():
        nonlocal rounds
        rounds += 1
        gate.balancer.hang_up()
        for made in pool.map(gate.dry_run, [mapping("load.example.com")] * 2):
            assert made["spec"]["ref"]["namespace"] == "default"

    def rotated():
        for _ in range(10):
            load_once()
        return gate.secret()["ca-cert.pem"] != old

    with ThreadPoolExecutor(2) as pool:
        eventually(rotated)
        for _ in range(30):
            load_once()
    assert gate.balancer.accepted - accepted >= rounds
    secret = gate.secret()
    for webhook in gate.webhooks():
        assert base64.b64decode(webhook["clientConfig"]["caBundle"]).decode() == secret["ca-cert.pem"] + old
    for replica in (0, 1):
        with gate.connect(replica) as connection:  # which trusts only the new CA
            connection.connect()


def test_with_the_webhook_stopped_only_changes_to_what_it_judges_fail(gate):
    api, held = gate.api, {"metadata": {"finalizers": ["example.com/hold"]}}
    documents = [broker("outage"), trigger("outage", "outage"), mapping("outage.example.com")]
    for each in documents:
        api.create(each)
    api.delete("ControlPlane", "cluster")
    role = ("create", "clusterrolebinding", "manager", "--clusterrole=cluster-admin")
    gate.sandbox.kubectl(*role, f"--serviceaccount={gate.sandbox.namespace}:manager")
    cluster = gate.sandbox.cluster
    ours = Api(cluster.port, cluster.authority, gate.sandbox.token_for("manager", gate.sandbox.namespace))
    gate.stop()
    try:
        api.create(broker("kafka", "Kafka"))
        ours.create(control_plane())
        for each in documents:
            where = (each["kind"], each["metadata"]["name"], "default")
            api.patch(*where, held)
            api.patch_status(*where, {"observedGeneration": 1})
            ours.patch(*where, {"metadata": {"annotations": {"note": "ours"}}})
            with pytest.raises(ApiError, match="failed calling webhook"):
                api.patch(*where, {"metadata": {"annotations": {"note": "theirs"}}})
            api.delete(*where)
            change = (
                {"tls": {"secretName": "x"}}
                if each["kind"] == "DomainMapping"
                else {"delivery": {"retry": 1}}
            )
            with pytest.raises(ApiError, match="failed calling webhook"):
                ours.patch(*where, {"spec": change})
            api.patch(*where, {"metadata": {"finalizers": None, "labels": {"last": "word"}}})
            assert api.get(*where) is None
            with pytest.raises(ApiError, match="failed calling webhook"):
                api.create(each)
        assert api.list("Lease", gate.sandbox.namespace) == []
    finally:
        ours.close()
        secret = gate.secret()
        gate.start(1, "--feature-gates=AlloyDB=false")
    assert gate.secret() == secret
    assert not any("alloydb" in rule["apiGroups"][0] for each in gate.webhooks() for rule in each["rules"])


def test_object_that_got_past_the_webhook_can_be_edited_elsewhere_and_deleted(gate):
    api, where = gate.api, ("Trigger", "legacy", "default")
    api.create(broker("legacy", "Kafka"))
    document = trigger("legacy", "legacy", subscriber={"ref": SERVICE, "uri": "http://absolute"})
    document["metadata"]["finalizers"] = ["example.com/hold"]
    api.create(document)
    api.delete("Broker", "legacy", "default")
    api.patch(*where, {"spec": {"filter": {"attributes": {"type": "a"}}}})
    with pytest.raises(ApiError, match=r"spec\.subscriber\.uri"):
        api.patch(*where, {"spec": {"subscriber": {"uri": "http://another"}}})
    api.delete(*where)
    api.patch(*where, {"metadata": {"finalizers": None}})
    assert api.get(*where) is None


def test_replica_with_other_rules_turns_ready_beside_the_old_one_and_then_has_its_way(gate):
    old = gate.replicas
    gate.start(1, "--controllers=alloydb-cluster-controller,domainmapping")
    assert all(each.stop() == 0 for each in old)
    eventually(lambda: [len(each["rules"]) for each in gate.webhooks()] == [3, 3])


def test_url_that_the_api_server_would_refuse_is_a_flag_error(tmp_path):
    command = Command(
        ["runwebhook", "--url=http://127.0.0.1:8443"],
        tmp_path / "log",
        {"KUBECONFIG": str(tmp_path / "none")},
    )
    assert command.wait() == 2 and "write https://HOST:PORT" in command.log
