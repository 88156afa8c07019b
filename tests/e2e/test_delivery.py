"""One replica with every role, as senders and subscribers see it."""

import base64
import gzip
import json
import socket
import ssl
import time
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from itertools import pairwise

import pytest
from aiohttp import web
from cloudevents.core.bindings import http as sdk
from cloudevents.core.v1.event import CloudEvent
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from reconcilers.eventing.reports.traffic import total, traffic_of
from reconcilers.kube.core import Lease
from reconcilers.kube.decoding import convert
from reconcilers.runtime.process.replicas import read_replica
from tests.dataplane.rig import Gate, Subscribers, event_headers, running
from tests.reconcilers.eventing.cluster import dead_letter_queue_id

TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
QUICK = {"backoffDelay": "PT0.05S"}
STRUCTURED = {"Content-Type": "application/cloudevents+json"}


@pytest.fixture(scope="module")
def rig(sandbox, module_manage):
    with running(sandbox, module_manage) as rig:
        rig.run_broker(PILOTHOUSE_BROKER_DRAIN_SECONDS="0", PILOTHOUSE_BROKER_REPLY_BUDGET="300")
        yield rig


@pytest.fixture
def bus(rig):
    logged = len(rig.replica.log)
    yield rig.new_bus()
    assert "Traceback" not in rig.replica.log[logged:]


def reply(id="reply", type="reply", **headers):
    return web.Response(headers={**event_headers(id, type), **headers}, body=b"answer")


@pytest.mark.parametrize("pack", [sdk.to_binary_event, sdk.to_structured_event])
@pytest.mark.parametrize(
    ("content_type", "data"),
    [
        ("application/octet-stream", bytes(range(256))),
        ("application/json", {"é": [1, None]}),
        ("text/plain", "ü\n"),
    ],
    ids=["bytes", "json", "text"],
)
def test_the_official_sdk_sends_and_receives_in_both_modes(bus, pack, content_type, data):
    bus.trigger("binary")
    bus.trigger("json", delivery={"format": "json"})
    attributes = {
        "type": "com.example.sent",
        "source": "https://example.com/a%2Fb?c=d",
        "subject": ' 100% "größer" 😀 ',
        "datacontenttype": content_type,
        "region": "eu west",
    }
    sent = CloudEvent(attributes, data)
    message = pack(sent)
    assert bus.post(message.headers, message.body).status == 202

    for name, content in (("binary", content_type), ("json", STRUCTURED["Content-Type"])):
        (got,) = bus.wait(name)
        assert (got.headers["content-type"], got.headers["prefer"]) == (content, "reply")
        event = sdk.from_http_event(sdk.HTTPMessage(got.headers, got.body))
        arrived = dict(event.get_attributes())
        assert datetime.now(UTC) - datetime.fromisoformat(arrived.pop("knativearrivaltime")) < timedelta(
            minutes=2
        )
        assert arrived == sent.get_attributes()
        assert event.get_data() == data


def test_bad_requests_get_their_status_and_reason_and_publish_nothing(rig, bus):
    good = event_headers()
    for headers, body, status, reason in [
        ({}, b"{}", 400, "no ce- headers"),
        ({**good, "ce-id": ""}, b"", 400, "id is missing"),
        (STRUCTURED, b"{", 400, "JSON object"),
        ({**good, "Content-Encoding": "gzip"}, b"not gzip", 400, ""),
        *(({**good, "Content-Encoding": each}, b"{}", 415, "gzip") for each in ("zstd", "br", "gzip, gzip")),
        ({**good, "ce-long": "x" * 1025}, b"", 413, "ce-long"),
        ({**good, **{f"ce-x{n}": "" for n in range(100)}}, b"", 413, "attributes"),
        ({**good, "Content-Length": "10000001"}, None, 413, "10,000,000"),
        (good, iter([b"x" * 1_000_001] * 10), 413, "10,000,000"),
    ]:
        response = bus.post(headers, body)
        assert response.status == status, response.text
        assert reason in response.text
    for path in ("/", f"/{rig.namespace}/nobody", f"{bus.path}/more"):
        posted, asked = rig.request("POST", path, good), rig.request("OPTIONS", path)
        assert (posted.status, asked.status, asked.text) == (404, 404, posted.text)
    for method, status in (("GET", 405), ("OPTIONS", 200)):
        response = rig.request(method, bus.path)
        assert (response.status, response.headers["Allow"]) == (status, "POST, OPTIONS")
    handshake = {"WebHook-Request-Origin": "events.example.com", "WebHook-Request-Rate": "120"}
    consent = rig.request("OPTIONS", bus.path, handshake).headers
    assert (consent["WebHook-Allowed-Origin"], consent["WebHook-Allowed-Rate"]) == ("*", "*")
    assert rig.pubsub.count("Publish", bus.queue) == 0


def test_a_compressed_body_arrives_decoded(bus):
    bus.trigger("a")
    for encoding in ("gzip", "X-GZIP"):
        bus.send(encoding, gzip.compress(b"{}"), {"Content-Encoding": encoding})
    bus.send("plain", b"{}", {"Content-Encoding": "identity"})
    assert {each.body for each in bus.wait("a", 3)} == {b"{}"}


def test_a_sender_that_expects_100_continue_gets_it(rig, bus):
    headers = {**event_headers(), "Host": "x", "Expect": "100-continue", "Content-Length": "2"}
    lines = [f"POST {bus.path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    with socket.create_connection(rig.replica.address.split(":"), timeout=30) as connection:
        connection.sendall("\r\n".join(lines).encode())
        assert connection.recv(1000).startswith(b"HTTP/1.1 100")
        connection.sendall(b"hi")
        assert connection.recv(1000).startswith(b"HTTP/1.1 202")


def test_the_largest_event_survives_a_retry_and_a_dead_letter_topic(rig, bus, eventually):
    rig.create_topic(bus.name)
    rig.pubsub.create_subscription(bus.name, bus.name)
    sink = {"uri": f"pubsub://{bus.name}"}
    bus.trigger(
        "a",
        lambda _: web.Response(status=500, body=b"e" * 5000),
        delivery={"retry": 1, "deadLetterSink": sink, **QUICK},
    )
    body = b"x" * 9_995_000
    bus.send(body=body, **{f"x{n}": "v" for n in range(91)})
    (letter,) = eventually(lambda: rig.pubsub.backlog(bus.name))
    assert letter.data == body
    assert base64.b64decode(letter.attributes["ce-knativeerrordata"]) == b"e" * 768
    assert [key for key in letter.attributes if not key.startswith("ce-")] == ["pilothouse-chain"]


def test_ingress_answers_503_until_pubsub_has_the_event(rig, bus):
    with rig.pubsub.fail("Publish", "PERMISSION_DENIED", matching=bus.queue):
        response = bus.post(event_headers())
    assert response.status == 503
    assert "PERMISSION_DENIED" in response.text
    rig.wait("Broker", bus.name, type="Accepting", status="False", reason="PublishFailing")
    for code in ("UNAVAILABLE", "DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED"):
        with rig.pubsub.fail("Publish", code, matching=bus.queue, times=2):
            bus.send()
    rig.wait("Broker", bus.name, type="Accepting")


def test_a_broker_whose_queue_is_not_ready_answers_503(rig, eventually):
    with rig.pubsub.fail("CreateSubscription", "PERMISSION_DENIED", matching="_denied_"):
        rig.broker("denied")
        eventually(lambda: rig.entry("denied"))
        assert rig.request("POST", f"/{rig.namespace}/denied", event_headers()).status == 503


def test_each_trigger_gets_what_its_filters_pass(bus):
    bus.trigger("all")
    bus.trigger("attributes", filter={"attributes": {"type": "a.paid", "amount": ""}})
    bus.trigger(
        "dialects", filters=[{"any": [{"prefix": {"type": "b."}}, {"not": {"suffix": {"type": "paid"}}}]}]
    )
    bus.trigger("sql", filter={"attributes": {"type": "ignored"}}, filters=[{"cesql": "amount > 10"}])
    bus.send("1", type="a.paid", amount="5")
    bus.send("2", type="a.paid")
    bus.send("3", type="b.paid", amount="11")
    bus.send("4", type="a.sent", amount="many")
    bus.settle()
    assert [bus.ids(name) for name in ("all", "attributes", "dialects", "sql")] == [
        ["1", "2", "3", "4"],
        ["1"],
        ["3", "4"],
        ["3"],
    ]


def test_retries_follow_the_brokers_spec_and_end_in_a_dead_letter(rig):
    sink = rig.subscribers.url("brokers-sink")
    bus = rig.new_bus(delivery={"retry": 3, "backoffDelay": "PT0.1S", "deadLetterSink": {"uri": sink}})
    bus.trigger("bad", lambda _: web.Response(status=500, text="out of order"))
    bus.trigger("good")
    context = {"traceparent": TRACEPARENT, "tracestate": "a=b", "x-request-id": "r1", "x-b3-sampled": "1"}
    bus.send(body=b"data", headers=context)
    bus.settle()
    attempts = bus.got("bad")
    waits = [later.time - earlier.time for earlier, later in pairwise(attempts)]
    assert all(wait >= least * 0.95 for wait, least in zip(waits, [0.1, 0.2, 0.4], strict=True))
    assert all(each.headers == attempts[0].headers for each in attempts)
    (letter,) = rig.subscribers.received["brokers-sink"]
    assert letter.body == b"data"
    assert (
        letter.headers.items()
        >= {
            "ce-knativeerrordest": bus.url("bad"),
            "ce-knativeerrorcode": "500",
            "ce-knativeerrordata": base64.b64encode(b"out of order").decode(),
            **context,
        }.items()
    )
    assert bus.ids("good") == ["1"]
    assert [bus.count("bad", each) for each in ("failed", "retried", "dead_lettered", "delivered")] == [
        4,
        3,
        1,
        0,
    ]


def test_a_triggers_delivery_replaces_its_brokers_and_redirects_are_not_followed(rig):
    bus = rig.new_bus(delivery={"deadLetterSink": {"uri": rig.subscribers.url("unused")}})
    moved = web.Response(status=307, headers={"Location": rig.subscribers.url("unused")})
    bus.trigger("a", lambda _: moved, delivery={"retry": 5})
    bus.send()
    bus.settle()
    assert (bus.ids("a"), bus.count("a", "dead_lettered"), rig.subscribers.received["unused"]) == (
        ["1"],
        1,
        [],
    )


def test_a_timeout_is_retried_and_a_failing_sink_keeps_the_event(bus):
    bus.answer("sink", 400)
    sink = {"uri": bus.url("sink")}
    bus.trigger("a", Gate(), delivery={"retry": 1, "timeout": "PT0.5S", "deadLetterSink": sink, **QUICK})
    bus.send()
    bus.wait("sink", 3)
    bus.answer("sink", 200)
    bus.settle()
    assert bus.count("a", "failed") == 2
    assert base64.b64decode(bus.got("sink")[-1].headers["ce-knativeerrordata"]) == b"no answer within 0.5 s"
    assert (bus.count("a", "dead_lettered"), bus.count("a", "dropped")) == (1, 0)


def test_retry_after_is_honoured(bus):
    answers = iter([web.Response(status=429, headers={"Retry-After": "1"}), 200])
    bus.trigger("a", lambda _: next(answers), delivery=QUICK)
    bus.send()
    first, second = bus.wait("a", 2)
    assert second.time - first.time >= 0.95


def test_a_long_backoff_is_left_to_pubsub(rig, bus, eventually):
    bus.trigger("a", 500, delivery={"backoffDelay": "PT5M"})
    bus.send()
    eventually(lambda: rig.pubsub.count("ModifyAckDeadline", bus.retry_queues["a"]))
    # That call may be only the receipt. The replica must then let go of the event in both queues.
    eventually(lambda: not bus.backlog() and rig.metric("pilothouse_broker_buffered_bytes") == 0)
    assert (len(bus.got("a")), len(bus.backlog("a"))) == (1, 1)


def test_events_that_were_never_tried_do_not_wait_for_a_backoff_after_a_pause(rig, bus, eventually):
    def set_up(**annotations):
        annotations = {
            f"pilothouse.dev/{name.replace('_', '-')}": value for name, value in annotations.items()
        }
        bus.trigger("a", gate, delivery={"backoffDelay": "PT10M"}, annotations=annotations)

    gate = Gate()
    set_up(max_in_flight="1")
    bus.publish(range(10))
    eventually(
        lambda: len(bus.backlog("a")) == 9 and rig.pubsub.count("ModifyAckDeadline", bus.retry_queues["a"])
    )
    set_up(max_in_flight="1", delivery="paused")
    eventually(lambda: not rig.pubsub.streams(bus.retry_queues["a"]))
    gate.open = True
    set_up(delivery="active")
    bus.settle()
    assert set(bus.ids("a")) == set("0123456789")


@pytest.mark.usefixtures("no_repeats")
def test_a_stuck_subscriber_is_held_to_its_limit_and_holds_up_nobody(bus, eventually):
    gate = Gate()
    bus.trigger("stuck", gate, annotations={"pilothouse.dev/max-in-flight": "30"})
    bus.trigger("good")
    bus.publish(range(1200))
    bus.wait("good", 1200)
    eventually(lambda: len(bus.backlog()) <= 30)
    assert len(bus.got("stuck")) == 30
    gate.open = True
    bus.settle()
    assert bus.ids("stuck") == bus.ids("good") == sorted(map(str, range(1200)))


@pytest.mark.usefixtures("no_repeats")
def test_stuck_deliveries_that_fill_the_streams_window_hold_up_nobody(bus):
    gate = Gate()
    bus.trigger("stuck", gate, filter={"attributes": {"type": "slow"}})
    bus.trigger("good", filter={"attributes": {"type": "test"}})
    bus.publish(range(2), b"x" * 9_000_000, type="slow")
    bus.wait("stuck", 2)
    bus.send()
    bus.wait("good")
    gate.open = True
    bus.settle()
    assert bus.ids("stuck") == ["0", "1"]


@pytest.mark.usefixtures("no_repeats")
def test_stuck_deliveries_that_fill_the_brokers_memory_are_parked(bus):
    gate = Gate()
    for name in "abcd":
        bus.trigger(name, gate, filter={"attributes": {"type": name}})
    bus.trigger("good", filter={"attributes": {"type": "test"}})
    for name in "abcd":
        bus.publish([name], b"x" * 9_000_000, type=name)
    bus.wait("d")
    bus.send()
    bus.wait("good")
    gate.open = True
    bus.settle()
    assert (bus.count("a", "parked"), bus.count("a", "delivered"), bus.ids("good")) == (1, 1, ["1"])


@pytest.mark.usefixtures("no_repeats")
def test_retries_that_are_not_due_do_not_hide_one_that_is(rig, bus):
    bus.trigger("a", annotations={"pilothouse.dev/max-in-flight": "1"})
    later = {"pilothouse-progress": json.dumps([time.time(), 9, time.time() + 500])}
    for id in range(50):
        rig.pubsub.publish(bus.retry_queues["a"], b"", {**event_headers(str(id)), **later})
    rig.pubsub.publish(bus.retry_queues["a"], b"", event_headers("due"))
    assert [each.id for each in bus.wait("a")] == ["due"]


def test_a_failing_retry_topic_loses_nothing_and_duplicates_nothing(rig, bus, eventually):
    answers = iter([500, 200])
    bus.trigger("bad", lambda _: next(answers), delivery=QUICK)
    bus.trigger("good")
    with rig.pubsub.fail("Publish", "NOT_FOUND", matching=bus.retry_queues["bad"]) as fault:
        bus.send()
        eventually(lambda: fault.hits >= 3)
        assert len(bus.backlog()) == 1
    bus.settle()
    assert (bus.ids("bad"), bus.ids("good")) == (["1", "1"], ["1"])


def test_events_are_parked_while_a_trigger_is_not_ready(rig, bus, eventually):
    bus.trigger("a")
    bus.trigger(
        "a", wait=False, subscriber={"ref": {"apiVersion": "v1", "kind": "Service", "name": "missing"}}
    )
    eventually(lambda: not rig.entry(bus.name).targets[bus.full("a")].ready)
    bus.send()
    eventually(lambda: bus.backlog("a") and not bus.backlog())
    assert bus.got("a") == []
    bus.trigger("a")
    assert bus.wait("a")[0].id == "1"


def test_a_reply_returns_to_the_broker_with_the_trace(bus):
    bus.trigger("asker", lambda _: reply(), filter={"attributes": {"type": "test"}})
    bus.trigger("listener", lambda _: web.Response(text="no event"), filter={"attributes": {"type": "reply"}})
    bus.send(headers={"traceparent": TRACEPARENT})
    bus.settle()
    (got,) = bus.got("listener")
    assert got.body == b"answer"
    assert got.headers["traceparent"] == TRACEPARENT
    assert "ce-kgcphops" not in got.headers


def test_a_202_is_never_a_reply(rig, bus):
    bus.trigger("a", lambda _: web.Response(status=202, headers=event_headers("no-reply")))
    bus.send()
    bus.settle()
    assert (bus.ids("a"), rig.pubsub.count("Publish", bus.queue)) == (["1"], 1)


def test_headers_arrive_as_they_were_sent_and_filters_see_them_decoded(bus):
    answers, subjects = iter([503]), ["objects/a%2Fb", "100%", "sale-50%de", '"quoted"']
    bus.trigger("all", lambda _: next(answers, 202), delivery=QUICK)
    bus.trigger("decoded", filter={"attributes": {"subject": "objects/a/b"}})
    for subject in subjects:
        bus.send(subject=subject)
    bus.settle()
    assert sorted(each.headers["ce-subject"] for each in bus.got("all")) == sorted([subjects[0], *subjects])
    assert [each.headers["ce-subject"] for each in bus.got("decoded")] == subjects[:1]


@pytest.mark.usefixtures("no_repeats")
def test_a_branching_loop_through_another_spelling_of_the_brokers_address_ends(rig, bus):
    for name in "ab":
        bus.trigger(
            name, subscriber={"uri": f"http://localhost:{rig.replica.address.partition(':')[2]}{bus.path}"}
        )
    bus.send()
    bus.settle()
    assert sum(bus.count(name, "delivered") for name in "ab") == 300
    rig.wait("Trigger", bus.full("a"), type="Delivering", status="False", reason="ReplyLoop")


def test_an_event_that_an_application_keeps_sending_back_is_refused_in_the_end(rig, bus):
    headers = event_headers(knativearrivaltime="2024-05-01T12:00:00Z")
    assert [bus.post(headers).status for _ in range(301)] == [202] * 300 + [422]
    assert bus.post({**headers, "ce-id": "another"}).status == 202


@pytest.mark.parametrize("through", ["replies", "its own Broker"])
def test_a_loop_ends_when_its_hops_run_out(rig, bus, through):
    if through == "replies":
        bus.trigger("loop", lambda _: reply(**{"ce-kgcphops": "255"}))
    else:
        ref = {"apiVersion": "eventing.knative.dev/v1", "kind": "Broker", "name": bus.name}
        bus.trigger("loop", subscriber={"ref": ref})
    bus.publish(["1"], kgcphops="5")
    bus.settle()
    assert (bus.count("loop", "delivered"), bus.count("loop", "dead_lettered")) == (4, 1)
    assert rig.metric("pilothouse_trigger_hops_exhausted_total", trigger=bus.full("loop")) == 1


def test_a_reply_that_is_malformed_or_cannot_be_published_fails_the_delivery(rig, bus):
    answers = iter([reply(id=""), reply(), reply()])
    bus.trigger("a", lambda _: next(answers), filter={"attributes": {"type": "test"}}, delivery=QUICK)
    with rig.pubsub.fail("Publish", "PERMISSION_DENIED", matching=bus.queue, times=1):
        bus.publish(["1"])
        bus.settle()
    assert (bus.count("a", "failed"), bus.count("a", "delivered")) == (2, 1)


def test_messages_of_knative_gcp_are_delivered_and_rubbish_is_dropped(rig, bus):
    bus.trigger("a")
    rig.pubsub.publish(bus.queue, b"rubbish")
    rig.pubsub.publish(bus.queue, b"[", STRUCTURED)
    rig.pubsub.publish(bus.retry_queues["a"], b"rubbish")
    event = {"specversion": "1.0", "id": "structured", "source": "/s", "type": "t", "data": {"a": 1}}
    rig.pubsub.publish(bus.queue, json.dumps(event).encode(), STRUCTURED)
    rig.pubsub.publish(bus.retry_queues["a"], b"x", event_headers("old"))
    bus.settle()
    assert {each.id: each.body for each in bus.got("a")} == {"structured": b'{"a": 1}', "old": b"x"}
    assert rig.metric("pilothouse_broker_discarded_total", broker=bus.name, reason="malformed") == 2
    assert bus.count("a", "dropped") == 1


@pytest.mark.usefixtures("no_repeats")
def test_a_closed_stream_is_opened_again_and_a_lost_ack_is_sent_again(rig, bus):
    bus.trigger("a")
    bus.send("1")
    bus.settle()
    rig.pubsub.close_streams()
    with rig.pubsub.fail("Acknowledge", matching=bus.queue, times=2):
        bus.send("2")
        bus.settle()
    assert bus.ids("a") == ["1", "2"]


@pytest.mark.usefixtures("no_repeats")
def test_a_slow_delivery_has_its_deadline_extended(rig, bus, eventually):
    gate = Gate()
    bus.trigger("a", gate)
    with rig.pubsub.delay("ModifyAckDeadline", 0, matching=bus.queue, after=True) as extensions:
        bus.send()
        eventually(lambda: extensions.hits > 1)  # the first is the receipt
    rig.pubsub.advance(13)  # past the first deadline, and short of the second
    gate.open = True
    bus.settle()
    assert bus.ids("a") == ["1"]


def test_ca_certs_are_trusted_for_their_destination_only(bus, tmp_path):
    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=t"),
        datetime.now(UTC),
    )
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )
    secret = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (tmp_path / "pem").write_bytes(certificate + secret)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "pem")
    with Subscribers(tls) as secure:
        bus.trigger("trusting", subscriber={"uri": secure.url("a"), "CACerts": certificate.decode()})
        bus.trigger("plain", subscriber={"uri": secure.url("b")}, delivery={"retry": 0})
        bus.send()
        bus.settle()
    assert (list(secure.received), bus.count("plain", "dead_lettered")) == (["a"], 1)


def review(rig, got, *audiences):
    spec = {"token": got.headers["authorization"].removeprefix("Bearer "), "audiences": audiences}
    return rig.api.request("POST", "/apis/authentication.k8s.io/v1/tokenreviews", {"spec": spec})["status"]


def test_a_delivery_carries_a_token_for_its_audience_that_reaches_no_dead_letter_or_log(rig, bus):
    def quoting(got):
        return web.Response(status=403, text=f"not for me: {got.headers['authorization']}")

    sink = {"uri": bus.url("sink"), "audience": "letters"}
    bus.trigger(
        "a",
        quoting,
        subscriber={"uri": bus.url("a"), "audience": "billing"},
        delivery={"deadLetterSink": sink},
    )
    bus.trigger("plain")
    bus.send()
    letter, got = bus.wait("sink")[0], bus.got("a")[0]
    account = f"system:serviceaccount:{rig.namespace}:pilothouse-sender"
    assert (
        review(rig, got, "billing")["user"]["username"]
        == review(rig, letter, "letters")["user"]["username"]
        == account
    )
    assert not review(rig, got).get("authenticated")
    assert base64.b64decode(letter.headers["ce-knativeerrordata"]) == b"not for me: Bearer ***"
    assert "eyJ" not in rig.replica.log
    assert "authorization" not in bus.wait("plain")[0].headers
    assert rig.get("Trigger", bus.full("a"))["status"]["auth"] == {"serviceAccountName": "pilothouse-sender"}


def test_no_token_is_sent_that_the_api_server_would_take_and_no_attempt_is_spent(rig, bus):
    """An audience in an object's status passes no admission."""
    other = rig.broker(f"{bus.name}-theirs", cls="other")
    address = {"url": bus.url("a"), "audience": "https://kubernetes.default.svc"}
    rig.api.patch_status("Broker", other["metadata"]["name"], rig.namespace, {"address": address})
    ref = {"apiVersion": other["apiVersion"], "kind": "Broker", "name": other["metadata"]["name"]}
    bus.trigger("a", subscriber={"ref": ref}, delivery={"retry": 0})
    bus.send()
    rig.wait("Trigger", bus.full("a"), type="Delivering", status="False", reason="NoToken")
    assert (bus.got("a"), bus.count("a", "failed")) == ([], 0)
    bus.trigger("a", subscriber={"ref": ref, "audience": "billing"}, delivery={"retry": 0})
    assert review(rig, bus.wait("a")[0], "billing")["authenticated"]


def test_the_replica_reports_its_config_and_traffic_without_credentials(rig, bus, eventually):
    address = bus.url("a").replace("://", "://user:hunter2@")
    delivery = {"retry": 0, "deadLetterSink": {"uri": bus.url("sink")}}
    bus.trigger("a", 502, subscriber={"uri": address}, delivery=delivery)
    bus.send()
    assert "hunter2" not in str(bus.wait("sink")) + rig.replica.log

    def reported():
        (lease,) = rig.api.list("Lease", rig.namespace, labelSelector="pilothouse.dev/replica=broker")
        replica = read_replica(convert(Lease, lease))
        entry = {each.name: each for each in total([traffic_of(replica.report)]).targets}[bus.full("a")]
        assert (entry.dead_lettered, entry.last_error) == (1, "HTTP 502")
        assert replica.report.config_version == rig.config().version
        return replica

    token = {"Authorization": f"Bearer {eventually(reported).detail_token}"}
    assert bus.full("a") in rig.request("GET", "/detail/traffic", token).text
    assert bus.full("a") not in rig.request("GET", "/detail/traffic?namespace=other", token).text
    assert rig.request("GET", "/detail/traffic").status == 401
    rig.wait("Broker", bus.name, type="BrokerCellReady")


def events(rig, bus, action, *flags, name="a"):
    command = rig.sandbox.run("events", action, f"trigger/{bus.full(name)}", "-n", rig.namespace, *flags)
    return command.wait(), command.log


def give_up_three(bus):
    for name in "ab":
        bus.trigger(name, lambda _: web.Response(status=400, text="no \x1b[2J thanks"))
    for id, type in (("1", "placed"), ("2", "placed"), ("3", "paid")):
        bus.send(id, b'{"order": %b}' % id.encode(), type=type, subject="a%2Fb")
    bus.settle()
    bus.answer("a", 202)
    return lambda: len(bus.rig.pubsub.backlog(dead_letter_queue_id(bus.queue)))


def test_dead_letters_are_listed_shown_replayed_and_purged_from_the_command_line(rig, bus):
    kept = give_up_three(bus)
    code, text = events(rig, bus, "list", "-o", "json", "--type=placed", "--newer-than=1h")
    assert (code, sorted((each["id"], each["error"]) for each in json.loads(text)["letters"])) == (
        0,
        [("1", "HTTP 400"), ("2", "HTTP 400")],
    )
    code, text = events(rig, bus, "show", "--id=3")
    assert code == 0
    assert '{"order": 3}' in text
    assert "no \\x1b[2J thanks" in text
    code, text = events(rig, bus, "purge", name="b")
    assert code == 1
    assert "would destroy 3 dead letters" in text
    assert kept() == 6

    code, text = events(rig, bus, "replay")
    assert code == 0
    assert "Replayed 3 dead letters" in text
    assert kept() == 3
    first, again = ({each.id: each[:2] for each in part} for part in (bus.got("a")[:3], bus.wait("a", 6)[3:]))
    assert (again, len(bus.got("b"))) == (first, 3)
    assert (events(rig, bus, "purge", "--yes", "--id=1", name="b")[0], kept()) == (0, 2)
    said = [
        each["message"]
        for name in "ab"
        for each in rig.events(bus.full(name))
        if each["reason"] in ("DeadLettersReplayed", "DeadLettersPurged")
    ]
    assert [each.partition(" ")[2] for each in said] == [
        "replayed 3 dead letters",
        "purged 1 dead letter (id=1)",
    ]


@pytest.mark.parametrize(
    ("words", "code", "text"),
    [
        (["list", "trigger/nobody"], 1, "there is no Trigger default/nobody"),
        (["list", "pod/a"], 2, "write trigger/NAME"),
        (["purge", "trigger/a", "--yes", "--id="], 2, "it is empty"),
        (["purge", "trigger/a", "--yes", "--older-than=7"], 2, "is no age"),
    ],
)
def test_a_wrong_events_command_says_why(rig, words, code, text):
    command = rig.sandbox.run("events", *words)
    assert command.wait() == code, command.log
    assert text in command.log
