"""Replicas that are killed, drained, split, overloaded or cut off from the API server."""

import asyncio
import signal
import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import pytest

from controlplane.sandbox.process import free_port
from tests.dataplane.rig import Gate, event_headers, running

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
            rig.pubsub.advance(30)  # the dead replica's leases run out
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
        assert {each.result().status for each in posts} == {202, 429}
    busy.send()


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
    bus.settle()
    assert bus.got("literal") == bus.got("named") == []
    errors = [each["error"] for each in replica.records("delivery failed") if bus.name in each["trigger"]]
    assert ["PILOTHOUSE_ALLOW_LOOPBACK" in error for error in errors] == [True, True]
    assert own not in replica.log
    assert rig.request("GET", "/metrics").status == 404


@pytest.mark.parametrize(
    ("flag", "env", "code", "text"),
    [
        ("--roles=ingres", {}, 2, "choose from ingress, fanout, retry"),
        ("--roles=retry", {"PILOTHOUSE_BROKER_BUFFER_MIB": "1"}, 1, "write 128 or more"),
    ],
)
def test_a_wrong_start_says_why(rig, flag, env, code, text):
    replica = rig.run_broker(flag, **env)
    assert (replica.wait(), text in replica.log) == (code, True)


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
        bus.settle()
        assert len(bus.got("a")) == 21
        assert rig.request("GET", "/readyz").status == 200
    finally:
        rig.sandbox.start_api_server()
    bus.trigger("new")
    bus.send("after")
    assert bus.wait("new")[0].id == "after"
