"""The targets-config's wire format and its spread over ConfigMaps."""

import random
import subprocess
import sys
from contextlib import suppress
from itertools import count

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from reconcilers.api import Waiting
from reconcilers.eventing.sources.types import PingConfig, PullConfig
from reconcilers.eventing.targets import layout, protobuf, wire
from reconcilers.eventing.targets.layout import Layout, Slot, plan, weight
from reconcilers.eventing.targets.model import BrokerEntry, Delivery, Queue, Target
from reconcilers.eventing.targets.reader import Part, join
from reconcilers.eventing.targets.writer import TargetsWriter
from reconcilers.eventing.types import Filter
from tests.releases import first_release


def text(number, value):
    """A length-delimited protobuf field, for bodies under 128 bytes."""
    body = value.encode() if isinstance(value, str) else value
    return bytes([number << 3 | 2, len(body)]) + body


def one(number):
    return bytes([number << 3, 1])


def test_bytes_are_knative_gcps_by_field_number():
    queue = text(1, "q") + text(2, "s") + one(3)
    target = text(1, "tid") + text(2, "t") + text(3, "n") + text(4, "b") + text(5, "to")
    target += text(6, text(1, "k") + text(2, "v")) + text(7, queue) + one(8) + one(9) + text(10, "at")
    header = text(1, "bid") + text(2, "b") + text(3, "n") + text(4, "at") + text(5, queue)
    targets, tail = text(6, text(1, "t") + text(2, target)), one(7) + one(8)
    ready = Queue("q", "s", True)
    value = Target("tid", "t", "n", "b", "to", {"k": "v"}, ready, True, "at")
    broker = BrokerEntry("bid", "b", "n", "at", ready, True, {"t": value})

    assert wire.decode(text(1, text(1, "n/b") + text(2, header + targets + tail))) == {"n/b": broker}
    ours = wire.assemble({"n/b": [wire.encode_header(broker), wire.encode_target(value)]})
    assert ours == text(1, text(1, "n/b") + text(2, header + tail + targets))


@settings(derandomize=True, deadline=None)
@given(
    st.builds(
        Target,
        *[st.text()] * 5,
        filter_attributes=st.dictionaries(st.text(), st.text(), max_size=3),
        filters=st.sampled_from([(), (Filter(not_=Filter(cesql="a")), Filter(exact={"b": "1", "a": "2"}))]),
        delivery=st.builds(
            Delivery,
            st.none() | st.integers(0, 2**31),
            st.booleans(),
            st.floats(0, 600),
            retry_after_max_seconds=st.sampled_from([None, 0.0, 1.5]),
        ),
        paused=st.booleans(),
        max_per_second=st.floats(0, 1e6),
        drop_dead_letters=st.booleans(),
        retain=st.booleans(),
    )
)
def test_target_survives_the_wire_whatever_the_order_of_its_maps(target):
    assert wire.decode_target(wire.encode_target(target)) == target
    reordered = replace(target, filter_attributes=dict(reversed(target.filter_attributes.items())))
    assert wire.encode_target(reordered) == wire.encode_target(target)


def test_a_source_as_the_second_release_stored_it_opens_whole():
    names = text(1, "uid") + text(2, "PingSource") + text(3, "p") + text(4, "n")
    sink = text(5, "http://s") + text(6, "pem") + text(7, text(1, "type") + text(2, "t"))
    ticks = text(8, "@daily") + text(9, "UTC") + text(10, b"\0") + one(11)
    source = wire.decode_source(names + sink + ticks + text(12, "projects/p/subscriptions/s"))
    assert source.sink == Target("uid", "p", "n", "", "http://s", ready=True, ca_certs="pem")
    assert (source.key, source.attributes) == ("PingSource:n/p", {"type": "t"})
    assert protobuf.decode(PingConfig, source.config) == PingConfig("@daily", "UTC", b"\0", 1)
    assert protobuf.decode(PullConfig, source.config) == PullConfig("projects/p/subscriptions/s")
    assert wire.decode_source(wire.encode_source(source)) == source


@pytest.mark.slow
def test_the_first_release_reads_a_config_with_todays_fields():
    target = Target("tid", "t", "n", "b", "to", ready=True, delivery=Delivery(retry=3))
    broker = BrokerEntry("bid", "b", "n", "at", Queue("q", "q", True), True, {"t": target})
    new_broker = replace(broker, dead_letter_queue=Queue("d", "d", True), inherited_at=1)
    new_target = replace(
        target,
        paused=True,
        max_per_second=2,
        drop_dead_letters=True,
        retain=True,
        delivery=Delivery(retry=3, retry_after_max_seconds=0),
    )
    stored = wire.assemble({"n/b": [wire.encode_header(new_broker), wire.encode_target(new_target)]})
    assert wire.decode(stored) == {"n/b": replace(new_broker, targets={"t": new_target})}

    read = (
        "import msgspec, sys; from reconcilers.eventing.targets import wire; "
        "sys.stdout.buffer.write(msgspec.json.encode(wire.decode(sys.stdin.buffer.read())))"
    )
    old = subprocess.run([sys.executable, "-c", read], cwd=first_release(), input=stored, capture_output=True)
    assert msgspec.json.decode(old.stdout, type=dict[str, BrokerEntry]) == {"n/b": broker}


def test_garbage_is_called_garbled():
    with pytest.raises(wire.Garbled):
        wire.decode(b"\xff\xff\xff")


def record(slot, padding=300):
    if not slot.target:
        return wire.encode_header(BrokerEntry("id", slot.broker[2:], "n"))
    return wire.encode_target(Target("id", slot.target, "n", slot.broker[2:], "x" * padding))


class Stored:
    def __init__(self, records):
        self.records, self.layout, self.shards = records, Layout(), {}
        self.store(set(records))

    def store(self, changed):
        total = sum(weight(*each) for each in self.records.items())
        self.layout, created = plan(self.records, total, self.layout, changed)
        self.shards = {
            name: data for name, data in (self.shards | created).items() if name in self.layout.members
        }
        return created

    def read(self):
        blobs = {"root": self.layout.root.get("targets") or self.layout.root.get("tail", b""), **self.shards}
        assert max(map(len, blobs.values())) <= 2**20
        brokers = join({name: Part(0, wire.decode(data)) for name, data in blobs.items()}, "").brokers
        found = {Slot(key, ""): wire.encode_header(broker) for key, broker in brokers.items()}
        return found | {
            Slot(key, name): wire.encode_target(target)
            for key, broker in brokers.items()
            for name, target in broker.targets.items()
        }


@pytest.mark.parametrize("brokers", [1, 100])
def test_ten_thousand_triggers_fit_and_one_more_is_one_small_write(brokers):
    slots = [Slot(f"n/b{n}", "") for n in range(brokers)] + [
        Slot(f"n/b{n % brokers}", f"t{n}") for n in range(10_000)
    ]
    stored = Stored({slot: record(slot) for slot in slots})
    assert "targets" not in stored.layout.root
    new = Slot("n/b0", "new")
    stored.records[new] = record(new)
    assert stored.store({new}) == {}
    assert sum(map(len, stored.layout.root.values())) < 2000
    assert stored.read() == stored.records


def test_any_series_of_changes_reads_back_whole_across_the_one_configmap_limit():
    rng, header = random.Random(1), Slot("n/b", "")
    stored, forms = Stored({header: record(header)}), set()
    for step in range(150):
        changed = {Slot("n/b", f"t{rng.randrange(150)}") for _ in range(rng.choice([1, 1, 20]))}
        for slot in sorted(changed):
            if rng.random() < (0.8 if step // 40 % 2 else 0.1):
                stored.records.pop(slot, None)
            else:
                stored.records[slot] = record(slot, rng.randrange(30_000))
        stored.store(changed)
        forms.add(layout.TARGETS in stored.layout.root)
        assert stored.read() == stored.records
    assert forms == {True, False}


async def test_namespace_that_fills_the_config_does_not_lock_out_the_others():
    def fill(namespace):
        """The bytes of routes that it could add."""
        added = 0
        with suppress(Waiting):
            for number in count():
                target = Target(id="1", name=f"t{number}", namespace=namespace, broker="b", address="x" * 200)
                writer.put_target(f"{namespace}/b", target)
                added += len(wire.encode_target(target))
        return added

    limit = 320_000
    writer = TargetsWriter(None, {}, limit)
    greedy = fill("greedy")
    others = [fill(f"team-{number}") for number in range(20)]
    assert greedy > 0.99 * limit and all(9_000 < each <= 10_000 for each in others[:8])
    assert greedy + sum(others) <= 1.25 * limit
