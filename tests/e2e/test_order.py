"""Events in order by key, against Pub/Sub at its least kind."""

import pytest

from reconcilers.api import convert
from reconcilers.eventing.trigger import TRIGGER
from reconcilers.eventing.types import Trigger
from tests.dataplane.rig import event_headers, running
from tests.faults.order import ORDERED, OrderStorm

QUICK = {"backoffDelay": "PT0.05S", "backoffPolicy": "linear"}


@pytest.fixture(scope="module")
def rig(module_new_sandbox, module_manage):
    with running(module_new_sandbox(seed=1), module_manage) as rig:
        rig.run_broker(tuning="order.stuck_seconds=0.5,order.max_held=300,delivery.stuck_seconds=0.5")
        yield rig


def firsts(bus, name, key):
    return list(
        dict.fromkeys(each.id for each in bus.got(name) if each.headers.get("ce-partitionkey") == key)
    )


def test_a_stuck_key_holds_up_nothing_else_is_named_and_goes_on_once_given_up(rig, eventually):
    bus = rig.new_bus()
    kafka = {"kafka.eventing.knative.dev/delivery.order": "Ordered"}
    bus.trigger("a", lambda got: 503 if got.id == "stuck-0" else 202, annotations=kafka, delivery=QUICK)
    bus.trigger("unordered")
    for number in range(20):
        bus.send(f"stuck-{number}", partitionkey="stuck")
        bus.send(f"sound-{number}", partitionkey="sound")
    bus.send("keyless")
    eventually(lambda: len(set(bus.ids("unordered"))) == 41 and len(set(bus.ids("a"))) == 22)
    assert (firsts(bus, "a", "stuck"), firsts(bus, "a", "sound")) == (
        ["stuck-0"],
        [f"sound-{n}" for n in range(20)],
    )

    rig.wait("Trigger", bus.full("a"), type="Delivering", status="False", reason="KeysStuck")
    why = rig.sandbox.run(
        "why",
        f"trigger/{bus.full('a')}",
        "-n",
        rig.namespace,
        env={"COLUMNS": "400", "PILOTHOUSE_NAMESPACE": rig.namespace},
    )
    why.wait()
    assert "stuck waits for event stuck-0 (HTTP 503)" in why.log
    listed = TRIGGER.cloud_resources(convert(Trigger, rig.get("Trigger", bus.full("a"))))
    assert sum("/cre-ord_" in each.name for each in listed) == 2
    rig.sandbox.kubectl(*why.log.rpartition("kubectl ")[2].splitlines()[0].split())
    eventually(lambda: firsts(bus, "a", "stuck") == [f"stuck-{n}" for n in range(20)])
    assert bus.count("a", "dead_lettered") == 1


def test_turning_order_off_and_on_around_a_pause_loses_nothing(rig, eventually):
    bus, paused = rig.new_bus(), {"pilothouse.dev/delivery": "paused"}
    for number, annotations in enumerate([paused, ORDERED | paused, paused, ORDERED | paused]):
        bus.trigger("a", annotations=annotations)
        eventually(lambda wanted=number % 2: rig.entry(bus.name).targets[bus.full("a")].ordered == wanted)
        bus.send(str(number), partitionkey="k")
    bus.trigger("a")
    eventually(lambda: set(bus.ids("a")) == set("0123"))
    rig.delete("Trigger", bus.full("a"))
    assert "ordered queue" in " ".join(each["message"] for each in rig.events(bus.full("a")))


def test_a_broker_without_an_ordered_trigger_publishes_no_key_and_a_long_key_is_refused(rig):
    bus = rig.new_bus()
    bus.trigger("a", annotations={"pilothouse.dev/delivery": "paused"})
    bus.send(partitionkey="k")
    assert not rig.pubsub.count("Publish", f"cre-ord_{rig.namespace}_{bus.name}")
    response = bus.post(event_headers(partitionkey="k" * 1025))
    assert response.status == 413
    assert (
        "ce-partitionkey is past Pub/Sub's limits of 256 bytes a name and 1,024 bytes a value"
        in response.text
    )


def test_keys_that_are_stuck_give_up_their_memory_and_stay_in_order(rig, eventually):
    bus, mended = rig.new_bus(), []
    bus.trigger(
        "a", lambda got: 202 if mended or got.id == "sound" else 503, annotations=ORDERED, delivery=QUICK
    )
    queue, ids = rig.entry(bus.name).targets[bus.full("a")].order_queue.topic, list(map(str, range(10)))
    with rig.pubsub.lock:
        for key in map(str, range(20)):
            for id in ids:
                rig.pubsub.publish(queue, bytes(100_000), event_headers(id, partitionkey=key), key)
    bus.send("sound", partitionkey="sound")
    eventually(lambda: "sound" in bus.ids("a"))

    def has_given_up_memory():
        assert rig.metric("pilothouse_broker_buffered_bytes") < 16 << 20
        return True

    eventually(has_given_up_memory)
    mended.append(True)
    eventually(lambda: rig.pubsub.advance(1) or all(firsts(bus, "a", str(key)) == ids for key in range(20)))


@pytest.mark.slow
def test_no_event_is_out_of_order_or_lost_over_a_thousand_keys_and_three_replicas_that_are_killed(rig):
    storm = OrderStorm(rig, seed=1)
    storm.run(events=4000, kills=3)
    storm.check()


@pytest.mark.slow
def test_the_same_check_fails_without_order(rig):
    storm = OrderStorm(rig, seed=1, annotations={})
    storm.run(events=300, kills=0, keys=20)
    with pytest.raises(AssertionError, match="out of order"):
        storm.check()
