"""Watching, sending and replaying a Broker's events, by the command and the API, with a real data plane."""

import base64
import json
import secrets
import subprocess
import sys

import pytest

from controlplane.sandbox.waiting import eventually
from tests.dashboard.world import READ, Visitor, World
from tests.dataplane.rig import Subscribers, event_headers
from tests.reconcilers.eventing.cluster import Tenant, queue_id

DAY = 86400
MANAGER = {"PILOTHOUSE_PUBSUB_VERIFY_SECONDS": "1"}
ROUTE = "/api/v1/targets/shop/%s/"


@pytest.fixture(scope="module")
def world(module_new_sandbox, module_manage):
    world = World(module_new_sandbox(movable_clock=True), module_manage)
    world.manager, world.web = world.start_manager(**MANAGER), world.start_web()
    world.data_plane = world.run("runbroker", "--address=127.0.0.1:0")
    world.shop, world.admin = Tenant(world.sandbox, "shop"), Visitor(world.web.url, world.sandbox.token)
    with Subscribers() as world.subscribers:
        yield world


class Bus:
    def __init__(self, world, history):
        self.world, self.name = world, f"b{secrets.token_hex(3)}"
        self.queue = queue_id(world.shop.broker(self.name))
        world.shop.annotate("Broker", self.name, {"pilothouse.dev/history": history})
        world.shop.wait("Broker", self.name)
        if history:
            eventually(lambda: "history" in world.sandbox.pubsub.subscription(self.queue).labels)

    def trigger(self, type, **annotations):
        name = f"{self.name}-{type}"
        options = {
            "filter": {"attributes": {"type": type}},
            "subscriber": {"uri": self.world.subscribers.url(name)},
        }
        annotations = {f"pilothouse.dev/{key.replace('_', '-')}": value for key, value in annotations.items()}
        self.world.shop.trigger(name, self.name, annotations=annotations, **options)
        self.world.shop.wait("Trigger", name)
        return name

    def publish(self, type, ids, body=b"", **extensions):
        for id in ids:
            self.world.sandbox.pubsub.publish(self.queue, body, event_headers(str(id), type, **extensions))

    def settle(self):
        eventually(lambda: not self.world.sandbox.pubsub.backlog(self.queue))

    def got(self, name, replayed):
        received = self.world.subscribers.received[name]
        return [each.id for each in received if ("ce-pilothousereplay" in each.headers) == replayed]


def events(world, *args, code=0):
    command = world.run("events", *args, "-n", "shop")
    assert command.wait(120) == code, command.log
    return command.log


def user_with(world, *verbs):
    user = world.user("shop", events=(*READ, "create"))
    rule = {"apiGroups": ["pilothouse.dev"], "resources": ["brokerevents"], "verbs": verbs}
    world.bind("Role", user.account, "shop", [rule, *world.api.get("Role", user.account, "shop")["rules"]])
    return user


@pytest.mark.slow
def test_new_trigger_catches_up_in_order_on_days_of_history_across_a_restart_and_alone(world):
    bus = Bus(world, "20d")
    bystander = bus.trigger("other")
    bus.publish("paid", ["too old"])
    bus.settle()
    world.sandbox.move_clock(2 * DAY)
    # More than one round holds.
    bus.publish("paid", range(60), bytes(400_000), partitionkey="k")
    bus.publish("other", ["theirs"])
    bus.settle()
    world.sandbox.move_clock(8 * DAY)
    name = bus.trigger("paid", delivery_order="ordered", max_per_second="10")
    replay = ("replay", f"trigger/{name}", "--history")
    assert "history begins at" in events(world, *replay, "--newer-than=11d", code=1)
    assert "would deliver 60 events" in events(world, *replay, "--newer-than=9d")

    command = world.run("events", *replay, "--newer-than=9d", "--yes", "-n", "shop")
    eventually(lambda: bus.got(name, replayed=True))
    world.manager.kill()
    world.manager = world.start_manager(**MANAGER)
    assert command.wait(120) == 0 and "Replayed 60 events" in command.log, command.log
    eventually(lambda: len(set(bus.got(name, replayed=True))) == 60)
    assert list(dict.fromkeys(bus.got(name, replayed=True))) == list(map(str, range(60)))
    assert bus.got(bystander, replayed=True) == []
    assert {"HistoryReplayRequested", "HistoryReplayed"} <= {
        each["reason"] for each in world.shop.events(name)
    }


def test_replay_by_the_api_takes_its_right_lets_live_events_pass_and_can_be_cancelled(world):
    bus = Bus(world, "1h")
    bus.publish("paid", range(500))
    bus.settle()
    name = bus.trigger("paid", max_per_second="5")
    route, operator = f"{ROUTE % bus.name}history/{name}/", user_with(world, "update")
    eventually(lambda: operator.get(route).json()["state"] == "none")
    assert user_with(world, "get", "create").post(f"{route}replay/").status_code == 403
    assert operator.get(f"{route}plan/?id=7").json()["count"] == 1
    assert "history begins at" in operator.post(f"{route}replay/?since=2020-01-01T00:00:00Z").text
    assert operator.post(f"{route}replay/").json()["state"] == "running"
    assert operator.post(f"{route}replay/").status_code == 409

    eventually(lambda: operator.get(route).json()["total"] == 500)
    bus.publish("paid", ["live"])
    eventually(lambda: bus.got(name, replayed=False))
    assert 0 < operator.post(f"{route}cancel/").json()["sent"] < 250, (
        "the live event did not wait for the replay"
    )
    assert operator.get(route).json()["state"] == "none"
    said = {each["reason"]: each["message"] for each in world.shop.events(name)}
    assert (
        operator.account in said["HistoryReplayRequested"]
        and operator.account in said["HistoryReplayCancelled"]
    )


def test_what_is_sent_is_in_the_ordered_queue_before_the_answer_and_gets_there_once(world):
    bus, pubsub = Bus(world, None), world.sandbox.pubsub
    paid, _ = (bus.trigger(each, delivery_order="ordered", delivery="paused") for each in ("paid", "other"))
    queues = [each.order_queue.topic for each in world.shop.entry(bus.name).targets.values()]

    def queued():
        return [(each.ordering_key, each.attributes["ce-id"]) for id in queues for each in pubsub.backlog(id)]

    def by_the_api(id):
        event = f"specversion: 1.0\nid: {id}\nsource: /\ntype: paid\npartitionkey: k"
        assert world.admin.post(f"{ROUTE % bus.name}send/", params={"event": event}).json()["count"] == 1

    eventually(lambda: world.admin.get(f"{ROUTE % bus.name}history/{paid}/").status_code == 200)
    world.data_plane.stop()
    try:
        events(world, "send", f"broker/{bus.name}", "--type=paid", "--id=1", "--attribute=partitionkey=k")
        by_the_api(2)
        assert queued() == [("k", "1"), ("k", "2")]
    finally:
        world.data_plane = world.run("runbroker", "--address=127.0.0.1:0")
    bus.settle()
    assert queued() == [("k", "1"), ("k", "2")]


def test_tail_shows_what_is_sent_takes_nothing_and_leaves_nothing_when_killed(world, tmp_path):
    bus, pubsub = Bus(world, None), world.sandbox.pubsub
    name = bus.trigger("paid")
    assert "keeps no history" in events(world, "replay", f"trigger/{name}", "--history", code=1)
    tail = world.run("events", "tail", f"trigger/{name}", "-n", "shop", "-o", "json")
    route, sender = ROUTE % bus.name, user_with(world, "get", "create")
    eventually(lambda: "Watching" in tail.log and sender.get(f"{route}events/").json()["watching"])

    assert f"It matches {name}." in events(
        world, "send", f"broker/{bus.name}", "--type=paid", "--id=1", "--data={}"
    )
    piped = subprocess.run(
        [sys.executable, "manage.py", "events", "send", f"broker/{bus.name}", "-n", "shop"],
        input=json.dumps({"specversion": "1.0", "id": "2", "source": "/", "type": "other"}),
        env=world.sandbox.env,
        capture_output=True,
        text=True,
    )
    assert "It matches no Trigger." in piped.stdout, piped.stderr
    (latin := tmp_path / "event.json").write_text('{"data": "Zoë"}', "latin-1")
    assert "not in UTF-8" in events(world, "send", f"broker/{bus.name}", "-f", str(latin), code=2)
    event = {"event": "ce-specversion: 1.0\nce-id: 3\nce-source: /\nce-type: paid\nce-card: 4111\n\nsecret"}
    assert user_with(world, "get", "update").post(f"{route}send/", params=event).status_code == 403
    assert sender.post(f"{route}send/", params=event).json()["count"] == 1

    eventually(lambda: set(bus.got(name, replayed=False)) == {"1", "3"})
    eventually(lambda: sorted(each["attributes"]["id"] for each in tail.records()) == ["1", "3"])
    eventually(lambda: len(sender.get(f"{route}events/").json()["events"]) == 3)
    newest, _ = sender.get(f"{route}events/?trigger={name}").json()["events"]
    assert base64.b64decode(newest["data"]) == b"secret"
    plain = world.user("shop").get(f"{route}events/")
    assert plain.json()["events"][0]["data"] is None
    assert "4111" not in plain.text
    assert world.user("default").get(f"{route}events/").status_code == 403

    tail.kill()
    world.sandbox.move_clock(300)
    eventually(lambda: not any("cre-cur_" in each for each in list(pubsub.subscriptions)))
