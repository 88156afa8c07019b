"""Replicas that are killed, drained, split, overloaded or cut off from the API server."""

import asyncio
import signal
import sys
import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote

import aiohttp
import psutil
import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from controlplane.sandbox.process import Process, free_port
from tests.dataplane.rig import Gate, event_headers, running
from tests.reconcilers.eventing.cluster import dead_letter_queue_id
from tests.releases import first_release

QUICK = {"backoffDelay": "PT0.05S"}


@pytest.fixture(scope="module")
def shared_rig(module_new_sandbox, module_manage):
    with running(module_new_sandbox(), module_manage) as rig:
        yield rig


@pytest.fixture
def rig(shared_rig):
    yield shared_rig
    while shared_rig.replicas:
        replica = shared_rig.replicas.pop()
        replica.kill()
        assert "Traceback" not in replica.log


@pytest.mark.usefixtures("no_repeats")
def test_with_its_watch_stalled_a_replica_serves_new_triggers_and_brokers_at_once(rig):
    bus = rig.new_bus()
    bus.trigger("old")
    with rig.sandbox.proxy() as proxy:
        rig.run_broker(KUBECONFIG=str(rig.sandbox.kubeconfig_for(proxy=proxy)))
        bus.send("before")
        bus.settle()
        proxy.stall(new=False)
        # The first check of the version meets a stalled connection, and later ones a working one.
        for name in ("first", "second"):
            bus.trigger(name)
            bus.send(name)
            bus.wait(name)
        other = rig.new_bus()
        other.trigger("a")
        other.send()
        other.wait("a")
        bus.settle()
    assert [bus.ids(name) for name in ("old", "first", "second")] == [
        ["before", "first", "second"],
        ["first", "second"],
        ["second"],
    ]


def test_a_replica_that_is_cut_off_keeps_what_a_new_trigger_is_owed(rig, eventually):
    bus, ids = rig.new_bus(), sorted(map(str, range(100)))
    bus.trigger("old")
    with rig.sandbox.proxy() as proxy:
        cut_off = rig.run_broker(
            tuning="freshness.read_seconds=0.2", KUBECONFIG=str(rig.sandbox.kubeconfig_for(proxy=proxy))
        )
        bus.send("before")
        bus.settle()
        proxy.stall()
        bus.trigger("new")
        bus.publish(ids)
        eventually(lambda: set(bus.ids("old")) == {"before", *ids})
        eventually(lambda: all("pilothouse-progress" in each.attributes for each in bus.backlog()))
        assert rig.request("POST", f"/{rig.namespace}/unknown", event_headers()).status == 503
        rig.run_broker()
        assert cut_off.stop() == 0
    eventually(lambda: rig.pubsub.advance(5) or set(bus.ids("new")) == set(ids))


@pytest.mark.slow
def test_ten_thousand_events_survive_failing_subscribers_and_sigkill(rig, eventually):
    total = 10_000
    bus = rig.new_bus()
    accepted, tries = set(), Counter()

    def flaky(got):
        """A tenth fail once, and a fiftieth always."""
        tries[got.id] += 1
        lot = zlib.crc32(got.id.encode()) % 50
        if lot == 0 or (lot <= 5 and tries[got.id] == 1):
            return 503
        accepted.add(got.id)
        return 200

    bus.trigger("steady")
    bus.trigger("flaky", flaky, delivery={"retry": 2, "deadLetterSink": {"uri": bus.url("sink")}, **QUICK})
    address = f"127.0.0.1:{free_port()}"
    ids = iter(map(str, range(total)))

    async def send_all():
        async def sender():
            for id in ids:
                while not await post(id):
                    await asyncio.sleep(0.1)

        async def post(id):
            try:
                async with session.post(f"http://{address}{bus.path}", headers=event_headers(id)) as response:
                    return response.status == 202
            except aiohttp.ClientError:
                return False

        async with asyncio.timeout(180), aiohttp.ClientSession() as session:
            await asyncio.gather(*(sender() for _ in range(50)))

    with ThreadPoolExecutor(1) as thread:
        sending = thread.submit(asyncio.run, send_all())
        for mark in (1500, 4000, 6500):
            replica = rig.run_broker(f"--address={address}")
            bus.wait("steady", mark)
            replica.kill()
            # Until Pub/Sub sees its streams close, it would hand them the expired messages again.
            eventually(lambda: not rig.pubsub.streams())
            # Its deadlines pass, also for the last messages, which had no receipt yet.
            rig.pubsub.advance(601)
        rig.run_broker(f"--address={address}")
        sending.result()
    bus.settle()

    everything = set(map(str, range(total)))
    assert set(bus.ids("steady")) == everything
    assert accepted | set(bus.ids("sink")) == everything
    assert len(set(bus.ids("sink"))) > 100
    duplicates = len(bus.got("steady")) - total
    print(f"duplicates at the steady subscriber: {duplicates}")
    assert duplicates < total / 2


@pytest.mark.usefixtures("no_repeats")
def test_split_roles_share_the_work_and_find_a_retry_among_many_queues(rig, eventually):
    bus = rig.new_bus()
    for number in range(60):
        bus.trigger(f"idle{number}", wait=False, filter={"attributes": {"type": "none"}})
    failed = set()
    bus.trigger("a", lambda got: 200 if got.id in failed else failed.add(got.id) or 500, delivery=QUICK)
    rig.wait("Trigger", bus.full("idle59"))
    ingress, fanout, retry = (rig.run_broker(f"--roles={role}") for role in ("ingress", "fanout", "retry"))
    assert bus.post(event_headers(), replica=fanout).status == 404
    for id in range(10):
        bus.send(str(id), replica=ingress)
    bus.settle()
    assert (bus.count("a", "failed", fanout), bus.count("a", "delivered", retry)) == (10, 10)
    assert bus.count("a", "failed", ingress) == 0
    assert rig.metric("pilothouse_broker_retry_streams", retry) < 50

    # Nobody reports these, so only the sweep can find them.
    unwatched = [name for name, queue in bus.retry_queues.items() if not rig.pubsub.streams(queue)][:3]
    for name in unwatched:
        rig.pubsub.publish(bus.retry_queues[name], b"", event_headers())
    bus.settle()
    assert [bus.ids(name) for name in unwatched] == [["1"]] * 3


@pytest.mark.usefixtures("no_repeats")
def test_sigterm_finishes_what_it_can_and_parks_the_rest(rig, eventually):
    bus = rig.new_bus()
    slow, stuck = Gate(), Gate()
    bus.trigger("slow", slow)
    bus.trigger("stuck", stuck, delivery={"retry": 0})
    replica = rig.run_broker(PILOTHOUSE_BROKER_DRAIN_SECONDS="3")
    bus.send("1")
    bus.wait("slow"), bus.wait("stuck")
    with ThreadPoolExecutor(1) as thread, rig.pubsub.delay("Publish", 60, matching=bus.queue) as held:
        sending = thread.submit(bus.send, "2")
        eventually(lambda: held.hits)
        replica.signal(signal.SIGTERM)
        replica.wait_for("draining")
        slow.open = True
        held.clear()
        sending.result()
    assert replica.wait() == 0
    assert [each.attributes["ce-id"] for each in bus.backlog("stuck")] == ["1"]

    stuck.open = True
    rig.run_broker()
    bus.settle()
    assert (bus.ids("slow"), bus.ids("stuck")) == (["1", "2"], ["1", "1", "2"])


def test_overload_gets_429_and_spares_other_brokers(rig, eventually):
    busy, calm = rig.new_bus(), rig.new_bus()
    rig.run_broker(PILOTHOUSE_BROKER_BUFFER_MIB="128")
    calm.send()
    with ThreadPoolExecutor(30) as threads:
        with rig.pubsub.delay("Publish", 60, matching=busy.queue):
            posts = [threads.submit(busy.post, event_headers(), b"x" * 1_000_000) for _ in range(30)]
            eventually(lambda: sum(each.done() for each in posts) >= 10)
            calm.send()
            assert rig.metric("pilothouse_broker_buffered_bytes") < 20 << 20
            rig.wait("Broker", busy.name, type="Accepting", status="False", reason="Overloaded")
        assert {each.result().status for each in posts} == {202, 429}
    busy.send()


@pytest.mark.usefixtures("no_repeats")
def test_pulling_stops_when_the_buffer_is_full(rig, eventually):
    bus = rig.new_bus()
    bus.trigger("a", 500, delivery={"backoffDelay": "PT10M"})
    bus.publish(range(80), b"x" * 1_000_000)
    with rig.pubsub.fail("Publish", "RESOURCE_EXHAUSTED", matching=bus.retry_queues["a"]) as fault:
        rig.run_broker(PILOTHOUSE_BROKER_BUFFER_MIB="128")
        eventually(lambda: fault.hits > 10 and rig.pubsub.streams(bus.queue) == 0)
        assert len(bus.got("a")) < 50
    eventually(lambda: len(bus.backlog("a")) == 80 and not bus.backlog())
    rig.delete("Trigger", bus.full("a"))


def test_with_an_endpoint_each_step_is_a_span_of_the_senders_trace_and_filters_can_see_raw_text(rig):
    bus, answers = rig.new_bus(), iter([503, web.Response(headers=event_headers("reply", "reply"))])
    bus.trigger("asker", lambda _: next(answers), filter={"attributes": {"subject": "a%2Fb"}}, delivery=QUICK)
    bus.trigger("listener", filter={"attributes": {"type": "reply"}})
    rig.subscribers.answers["otlp/v1/traces"] = 200
    replica = rig.run_broker(
        OTEL_EXPORTER_OTLP_ENDPOINT=rig.subscribers.url("otlp"), PILOTHOUSE_BROKER_RAW_FILTERS="true"
    )
    trace, parent = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
    bus.send(subject="a%2Fb", headers={"traceparent": f"00-{trace}-{parent}-01"})
    bus.settle()
    assert replica.stop() == 0
    exports = [
        ExportTraceServiceRequest.FromString(each.body) for each in rig.subscribers.received["otlp/v1/traces"]
    ]
    spans = [span for each in exports for scope in each.resource_spans[0].scope_spans for span in scope.spans]
    spans.sort(key=lambda span: span.start_time_unix_nano)
    ids = [parent, *(span.span_id.hex() for span in spans)]
    assert {span.trace_id.hex() for span in spans} == {trace}
    assert [(span.name, ids.index(span.parent_span_id.hex()), span.status.message) for span in spans] == [
        ("ingress", 0, ""),
        ("attempt", 1, "HTTP 503"),
        ("attempt", 1, ""),
        ("reply", 3, ""),
        ("attempt", 4, ""),
    ]
    assert bus.got("listener")[0].headers["traceparent"] == f"00-{trace}-{ids[5]}-01"


@pytest.mark.usefixtures("no_repeats")
def test_two_replicas_share_a_triggers_pace(rig, eventually):
    bus = rig.new_bus()
    bus.trigger("a", annotations={"pilothouse.dev/max-per-second": "40"})
    replicas = [rig.run_broker(), rig.run_broker()]

    def both_deliver():
        bus.publish(range(5))
        return all(bus.count("a", "delivered", each) for each in replicas)

    eventually(both_deliver)
    before = len(bus.got("a"))
    bus.publish(range(100))
    times = [each.time for each in bus.wait("a", before + 100)[before:]]
    assert times[99] - times[0] > 2
    rig.delete("Trigger", bus.full("a"))


@pytest.mark.slow
@pytest.mark.usefixtures("no_repeats")
def test_what_the_first_release_queued_is_delivered_and_both_releases_run_side_by_side(
    rig, eventually, tmp_path
):
    address, subject = f"127.0.0.1:{free_port()}", "a%2Fb%20%C3%A9"
    argv = [sys.executable, first_release() / "manage.py", "runbroker", f"--address={address}"]
    env = {**rig.sandbox.env, "PILOTHOUSE_NAMESPACE": rig.namespace, "PYTHONPATH": str(first_release())}

    def start_old(*flags):
        old = Process("the first release", [*argv, *flags], tmp_path / f"old{len(flags)}.log", env)
        old.wait_until(lambda: "listening" in old.log, "it listened")
        old.address = address
        return old

    bus, tries = rig.new_bus(), Counter()
    bus.answer("sink", 503)
    bus.trigger("picky", filter={"attributes": {"subject": "a/b é"}})
    bus.trigger(
        "flaky", lambda got: tries.update([got.id]) or (202 if tries[got.id] > 2 else 503), delivery=QUICK
    )
    bus.trigger("refusing", 400, delivery={"deadLetterSink": {"uri": bus.url("sink")}, **QUICK})
    with start_old("--roles=ingress,fanout") as old:
        bus.send("retry", b"data", subject=subject, replica=old)
        eventually(lambda: bus.backlog("flaky") and bus.backlog("refusing") and not bus.backlog())
    bus.answer("sink", 202)
    new = rig.run_broker()
    bus.settle()
    assert (bus.ids("flaky"), bus.ids("refusing"), bus.got("sink")[-1].body) == (
        ["retry"] * 3,
        ["retry"],
        b"data",
    )

    # Either release takes events in, and either makes each attempt.
    with start_old() as old:
        eventually(
            lambda: rig.pubsub.streams(bus.queue) == rig.pubsub.streams(bus.retry_queues["flaky"]) == 2
        )
        for id in range(100):
            bus.send(str(id), subject=subject, replica=(old, new)[id % 2])
        bus.settle()
        assert 0 < bus.count("flaky", "delivered", new) - 1 < 100 and "Traceback" not in old.log
    everything = sorted(["retry", *map(str, range(100))])
    assert (bus.ids("picky"), bus.ids("refusing"), bus.ids("flaky")) == (
        everything,
        everything,
        sorted(everything * 3),
    )
    assert {unquote(each.headers["ce-subject"]) for each in bus.got("flaky")} == {"a/b é"}


@pytest.mark.usefixtures("no_repeats")
def test_a_killed_replicas_messages_come_back_after_twenty_seconds(rig, eventually):
    bus, gate = rig.new_bus(), Gate()
    bus.trigger("a", gate)
    with rig.pubsub.delay("ModifyAckDeadline", 0, matching=bus.queue, after=True) as receipts:
        first = rig.run_broker()
        bus.send()
        eventually(lambda: receipts.hits and bus.got("a"), 5)
    first.kill()
    gate.open = True
    eventually(lambda: not rig.pubsub.streams(bus.queue))
    rig.pubsub.advance(21)
    rig.run_broker()
    bus.wait("a", 2)


@pytest.mark.soak
@pytest.mark.timeout(400)
@pytest.mark.usefixtures("no_repeats")
def test_an_event_that_kills_each_replica_is_set_aside_and_others_flow_again(rig, eventually):
    """The subscriber does the killing. Each death costs the 20 s until Pub/Sub hands the event on."""
    bus = rig.new_bus()

    async def answer(got):
        if got.id == "killer":
            await asyncio.sleep(1)  # for its receipt, without which Pub/Sub waits ten minutes
            rig.replica.kill()
        return 202

    bus.trigger("a", answer)
    rig.run_broker()
    bus.publish(["killer"], b"x" * 2_000_000)

    def kept():
        if rig.replica.returncode is not None:
            rig.run_broker()
        return rig.pubsub.backlog(dead_letter_queue_id(bus.queue))

    (letter,) = eventually(kept, 300)
    assert (letter.attributes["ce-id"], len(letter.data)) == ("killer", 2_000_000)
    assert bus.ids("a") == ["killer"] * 3
    rig.wait("Broker", bus.name, type="Accepting", status="False", reason="EventSetAside")
    bus.send("harmless")
    bus.settle()
    assert bus.ids("a")[0] == "harmless"


@pytest.mark.slow
@pytest.mark.usefixtures("no_repeats")
def test_a_large_event_that_fails_for_many_triggers_is_retried_soon_and_in_bounded_memory(rig):
    """Sixty copies of it would be 300 MB, and three times that on their way through gRPC."""
    bus, tries = rig.new_bus(), Counter()

    def fail_once(name):
        def answer(_):
            rig.subscribers.received.clear()
            tries[name] += 1
            return 503 if tries[name] == 1 else 202

        return answer

    for name in map(str, range(60)):
        bus.trigger(name, fail_once(name), wait=False, delivery={"format": ("json", "binary")[int(name) % 2]})
    for name in bus.retry_queues:
        rig.wait("Trigger", bus.full(name))
    replica = rig.run_broker(
        tuning="delivery.stuck_seconds=60"
    )  # on a busy machine, any delivery may look stuck
    idle = replica.address and psutil.Process(replica.pid).memory_info().rss
    bus.send(body=b"x" * 5_000_000)
    bus.settle()
    peak = int(Path(f"/proc/{replica.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) << 10
    assert set(tries.values()) == {2}
    assert peak - idle < 350 << 20, f"it grew by {peak - idle >> 20} MiB"
    rig.delete("Broker", bus.name)


def test_by_its_settings_a_replica_wants_a_token_and_refuses_loopback(rig, eventually):
    bus = rig.new_bus()
    bus.trigger("literal", delivery={"retry": 0})
    bus.trigger(
        "named", subscriber={"uri": bus.url("named").replace("127.0.0.1", "localhost")}, delivery={"retry": 0}
    )
    replica = rig.run_broker(
        "--metrics-address=127.0.0.1:0",
        PILOTHOUSE_BROKER_REQUIRE_TOKEN="true",
        PILOTHOUSE_ALLOW_LOOPBACK="false",
    )
    own, foreign = (rig.sandbox.token_for("sender", each) for each in (rig.namespace, "default"))
    assert bus.post(event_headers()).status == 401
    for token, status in (("wrong", 401), (foreign, 403), (own, 202)):
        assert bus.post({**event_headers(), "Authorization": f"Bearer {token}"}).status == status
    apart = SimpleNamespace(url=f"http://{replica.wait_for('listening')['metrics']}")
    for name in ("literal", "named"):
        rig.wait("Trigger", bus.full(name), type="Delivering", status="False", reason="DestinationNotAllowed")
        assert (
            "PILOTHOUSE_ALLOW_LOOPBACK" in rig.condition("Trigger", bus.full(name), "Delivering")["message"]
        )
        assert (bus.got(name), bus.count(name, "failed", apart)) == ([], 0)
        eventually(lambda name=name: bus.backlog(name))
    rig.delete("Broker", bus.name)
    assert own not in replica.log
    assert rig.request("GET", "/metrics").status == 404


@pytest.mark.parametrize(
    ("flag", "env", "code", "text"),
    [
        ("--roles=ingres", {}, 2, "choose from ingress, fanout, retry"),
        ("--roles=retry", {"OTEL_TRACES_EXPORTER": "zipkin"}, 1, "write otlp or none"),
        ("--roles=retry", {"PILOTHOUSE_BROKER_BUFFER_MIB": "1"}, 1, "write 128 or more"),
    ],
)
def test_a_wrong_start_says_why(rig, flag, env, code, text):
    replica = rig.run_broker(flag, **env)
    assert replica.wait() == code
    assert text in replica.log


@pytest.mark.usefixtures("no_repeats")
def test_events_flow_while_the_api_server_is_down(rig, eventually):
    bus = rig.new_bus()
    bus.trigger("a")
    rig.run_broker()
    bus.send("before")
    bus.settle()
    rig.sandbox.stop_api_server()
    try:
        for id in range(20):
            bus.send(str(id))
        bus.wait("a", 21)
        assert rig.request("GET", "/readyz").status == 200
    finally:
        rig.sandbox.start_api_server()
    eventually(lambda: rig.pubsub.advance(5) or not bus.backlog())
    assert len(bus.got("a")) == 21
    bus.trigger("new")
    bus.send("after")
    assert bus.wait("new")[0].id == "after"
