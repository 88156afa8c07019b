"""Dead letters, backlogs and the event tester, against a real data plane."""

import base64
import json
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from playwright.sync_api import expect

from controlplane.sandbox.waiting import eventually
from tests.dashboard.browsing import flaws, live
from tests.dashboard.world import READ, Visitor, World
from tests.reconcilers.eventing.channels import CHANNEL, channel_document, subscriber

FILTERS = {
    "json": {"filter": {"attributes": {"datacontenttype": "application/json"}}},
    "subject": {"filters": [{"exact": {"subject": "a/b"}}]},
    "large": {"filters": [{"cesql": "amount > 100"}]},
    "arrived": {"filters": [{"cesql": "EXISTS knativearrivaltime AND NOT EXISTS kgcphops"}]},
}


class Subscriber(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        refused = self.path in self.server.refusing
        if not refused:
            self.server.received.append((self.path, self.headers["ce-id"]))
        replies = self.path == "/answers"
        self.send_response(
            400 if refused else 200 if replies else 503 if self.headers["ce-id"] == "stuck" else 202
        )
        for name in ("id", "source", "type", "specversion") if replies else ():
            self.send_header(f"ce-{name}", "1.0")
        self.end_headers()
        self.wfile.write(b"the-answer" if refused else b"")

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def world(module_new_sandbox, module_manage):
    world = World(module_new_sandbox(), module_manage)
    world.manager, world.web = (
        world.start_manager(PILOTHOUSE_BACKLOG_SECONDS="1", PILOTHOUSE_PUBSUB_VERIFY_SECONDS="1"),
        world.start_web(),
    )
    data_plane = world.run(
        "runbroker",
        "--address=127.0.0.1:0",
        PILOTHOUSE_BROKER_TUNING="reports.window_seconds=3,order.stuck_seconds=1",
    )
    world.broker(world.sandbox.create_namespace("shop"))
    with ThreadingHTTPServer(("127.0.0.1", 0), Subscriber) as world.subscribers:
        world.subscribers.refusing, world.subscribers.received = set(), []
        threading.Thread(target=world.subscribers.serve_forever, daemon=True).start()
        world.admin, world.sender = Visitor(world.web.url, world.sandbox.token), Visitor(data_plane.url)
        yield world
        world.subscribers.shutdown()


def subscribe(world, name, broker="default", **spec):
    world.trigger(
        "shop",
        name,
        broker,
        subscriber={"uri": f"http://127.0.0.1:{world.subscribers.server_port}/{name}"},
        **spec,
    )
    world.api.wait("Trigger", name, "shop")


def send(world, type, *ids):
    for id in ids:
        headers = {"ce-specversion": "1.0", "ce-id": id, "ce-source": "/test", "ce-type": type}
        assert (
            world.sender.post("/shop/default", data=b"<b>the-payload</b>", headers=headers).status_code == 202
        )


def failing(world, *ids):
    """A Trigger whose subscriber has refused these events, and would take them now."""
    name = f"t-{secrets.token_hex(3)}"
    world.subscribers.refusing.add(f"/{name}")
    subscribe(world, name, filter={"attributes": {"type": name}})
    send(world, name, *ids)
    eventually(lambda: world.admin.json(f"dead-letters/shop/{name}/")["total"] == len(ids))
    world.subscribers.refusing.remove(f"/{name}")
    return name


def user_with(world, *verbs, events=(*READ, "create")):
    user = world.user("shop", events=events)
    role = world.api.get("Role", user.account, "shop")
    rule = {"apiGroups": ["pilothouse.dev"], "resources": ["deadletters"], "verbs": verbs}
    world.bind("Role", user.account, "shop", [rule, *role["rules"]])
    return user


def test_each_thing_that_can_be_done_with_dead_letters_takes_a_right_of_its_own(world):
    name = failing(world, "one", "two", "three")
    route, viewer = f"/api/v1/dead-letters/shop/{name}/", world.user("shop")
    listing = viewer.get(route)
    letters = {each["id"]: each for each in listing.json()["letters"]}
    assert letters["one"]["status"] == 400 and "the-" not in listing.text
    letter = f"{route}letters/{letters['one']['key']}/"
    reader, stranger = user_with(world, "get"), world.user("default")
    refused = [
        viewer.get(letter),
        viewer.get(letter.removeprefix("/api/v1")),
        stranger.get(route),
        stranger.get(letter),
    ]
    refused += [reader.post(f"{route}replay/"), user_with(world, "update").post(f"{route}purge/")]
    refused += [user_with(world, "delete", events=READ).post(f"{route}purge/")]
    assert [each.status_code for each in refused] == [403] * 7

    opened = reader.get(letter)
    assert [base64.b64decode(opened.json()[each]) for each in ("data", "answer")] == [
        b"<b>the-payload</b>",
        b"the-answer",
    ]
    operator = user_with(world, "update", "delete")
    replayed, purged = operator.post(f"{route}replay/?id=one"), operator.post(f"{route}purge/?id=two")
    assert (replayed.json()["count"], purged.json()["count"]) == (1, 1)
    eventually(lambda: (f"/{name}", "one") in world.subscribers.received)
    assert [each["id"] for each in viewer.get(route).json()["letters"]] == ["three"]
    events = {each["reason"]: each["message"] for each in world.api.list("v1/Event", "shop")}
    assert f"{operator.account} replayed 1 dead letter (id=one)" in events["DeadLettersReplayed"]
    assert f"{operator.account} purged 1 " in events["DeadLettersPurged"]
    assert reader.get(letter).status_code == 404

    schema = schemathesis.openapi.from_dict(world.admin.json("schema/"))
    for response in (listing, opened, replayed, purged):
        path = response.request.path_url.partition("?")[0]
        schema.find_operation_by_path(response.request.method, path).validate_response(response)


def test_given_up_event_is_a_root_cause_on_the_overview_and_in_why(world):
    name = failing(world, "lost")
    cause = world.shown("Trigger", "shop", name, health="Failing")["causes"][0]
    assert cause["reason"] in ("DeadLettered", "DeadLettersWaiting") and "HTTP 400" in cause["message"]
    assert name in [each["cause"]["subject"]["name"] for each in world.admin.json("overview/")["causes"]]
    why = world.run("why", "trigger", name, "-n", "shop", "--exit-code")
    assert why.wait() == 3 and "is Failing" in why.log and "HTTP 400" in why.log

    command = cause["nextStep"].partition(": pilothouse ")[2].split()
    assert world.run(*command).wait() == 0
    world.shown("Trigger", "shop", name, health="Ready")


def test_purge_asks_first_and_spares_what_came_since(world, visit):
    name = failing(world, "old")
    page = live(
        visit(f"/dead-letters/shop/{name}/", color_scheme="dark", viewport={"width": 375, "height": 800})
    )
    page.get_by_role("link", name="Purge").click()
    expect(live(page).locator("#confirm")).to_contain_text("destroys 1 dead letter for good")
    assert flaws(page) == []
    world.subscribers.refusing.add(f"/{name}")
    send(world, name, "new")
    eventually(lambda: world.admin.json(f"dead-letters/shop/{name}/", id="new")["total"])
    page.get_by_role("button", name="Purge 1").click()
    expect(page.locator("#toast")).to_have_text("Purged 1.")
    page.get_by_role("link", name="new", exact=True).click()
    expect(page.locator("#data pre")).to_have_text("<b>the-payload</b>")
    assert flaws(page) == []


def test_confirmation_stays_what_it_was_whoever_reads_the_list_meanwhile(world, visit):
    name = failing(world, "1", "2")
    route = f"dead-letters/shop/{name}/"
    page = live(visit(f"/{route}?newerThan=2h&source=/test"))
    expect(page.get_by_label("Newer than")).to_have_value("2h")
    expect(page.get_by_label("Source")).to_have_value("/test")
    page.get_by_role("link", name="Purge").click()
    purge = live(page).get_by_role("button", name="Purge 2").get_attribute("formaction")
    assert world.admin.post(f"/api/v1/{route}replay/?id=1").json()["count"] == 1
    expect(page.locator("#confirm")).to_contain_text("no longer the ones that you were shown")
    refused = world.admin.post(f"/api/v1{purge}")
    assert refused.status_code == 409 and world.admin.json(route)["total"] == 1
    assert "is no age; write one such as" in world.admin.get(f"/{route}?newerThan=soon").text


def test_deleted_triggers_letters_are_paged_under_its_broker_and_its_queue_shows_as_kept(world, visit):
    name = failing(world, *map(str, range(3)))
    world.api.delete("Trigger", name, "shop")
    eventually(lambda: "among its Broker's" in world.admin.get(f"/api/v1/dead-letters/shop/{name}/").text)
    page = live(visit(f"/dead-letters/shop/Broker:default/?of={name}&limit=2"))
    expect(page.locator("#letters tbody tr")).to_have_count(2)
    expect(page.locator("header.heading")).to_contain_text(f"make the Trigger {name} again")
    expect(page.locator("#replay")).to_have_count(0)
    assert flaws(page) == []
    page.get_by_role("link", name="Next page").click()
    expect(page.locator("#letters tbody tr")).to_have_count(1)
    route = f"/api/v1/dead-letters/shop/Broker:default/%s/?of={name}"
    assert world.admin.post(route % "replay").status_code == 409
    assert world.user("shop").post(route % "purge").status_code == 403
    assert world.admin.post(route % "purge").json()["count"] == 3

    assert eventually(lambda: world.user("shop").rows("kept-queues/"))[0]["name"] == name
    assert world.user("default").rows("kept-queues/") == []
    page = live(visit("/kept-queues/"))
    expect(page.locator("#kept")).to_contain_text(f"queue/cre-tgr_shop_{name}_")
    assert flaws(page) == []


def test_paused_triggers_backlog_shows_with_its_age_and_is_unknown_without_the_permission(world):
    subscribe(
        world,
        "held",
        annotations={"pilothouse.dev/delivery": "paused"},
        filter={"attributes": {"type": "held"}},
    )
    send(world, "held", "1", "2")

    def flow():
        return world.admin.json("targets/shop/default/", q="held")["triggers"][0]

    shown = eventually(lambda: (found := flow())["backlog"]["events"] == found["parked"] == 2 and found)
    assert shown["backlog"]["sampled"] and shown["state"] == "Paused: events wait"
    assert [each["name"] for each in world.admin.rows("resources/", paused=True)] == ["held"]
    world.sandbox.pubsub.denied_permissions.add("monitoring.timeSeries.list")
    try:
        assert (
            "PERMISSION_DENIED"
            in eventually(lambda: flow()["backlog"]["events"] is None and flow())["backlog"]["problem"]
        )
        assert "monitoring.timeSeries.list" in world.admin.get("/resources/Trigger/shop/held/").text
    finally:
        world.sandbox.pubsub.denied_permissions.clear()


MEMBERS = st.fixed_dictionaries(
    {
        "specversion": st.sampled_from(["1.0"] * 7 + ["0.3"]),
        "source": st.sampled_from(["/a"] * 7 + [""]),
        "type": st.just("t"),
    },
    optional={
        "subject": st.sampled_from(["a/b", "a%2Fb", '"a/b"', "100%", "50%de", "x" * 1500]),
        "amount": st.sampled_from([5, 500, "500", "many"]),
        "datacontenttype": st.sampled_from(["application/json", "text/plain"]),
        "kgcphops": st.just("3"),
    },
)
ODDITIES = st.sampled_from(
    [{}] * 4 + [{"data": {"a": 1}}] * 3 + [{"orderId": "7"}, {"time": "today"}, {"a_b": "c"}]
)


def test_tester_and_broker_agree_on_what_is_refused_and_who_gets_the_rest(world):
    world.broker("shop", "twin")
    for name, spec in FILTERS.items():
        subscribe(world, name, "twin", **spec)
    eventually(lambda: world.admin.json("targets/shop/twin/")["triggerCount"] == len(FILTERS))
    foretold, statuses = set(), set()

    @settings(
        derandomize=True,
        max_examples=120,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(MEMBERS, ODDITIES, st.booleans())
    def agree(members, oddity, structured):
        event = {**members, **oddity, "id": f"twin-{secrets.token_hex(6)}"}
        if structured:
            text, headers = json.dumps(event), {"content-type": "application/cloudevents+json"}
        else:
            headers = {
                "content-type" if name == "datacontenttype" else f"ce-{name}": str(value)
                for name, value in event.items()
            }
            text = "\n".join(f"{name}: {value}" for name, value in headers.items())
        sent = world.sender.post("/shop/twin", data=text if structured else b"", headers=headers)
        trial = world.admin.get("/api/v1/targets/shop/twin/match/", params={"event": text}).json()
        statuses.add(sent.status_code)
        if sent.status_code != 202:
            assert "would refuse it" in trial["error"]["message"]
        else:
            foretold.update(
                (f"/{each['resource']['name']}", event["id"]) for each in trial["verdicts"] if each["matches"]
            )

    agree()
    assert statuses == {202, 400, 413} and {path[1:] for path, _ in foretold} == set(FILTERS)
    eventually(
        lambda: {each for each in world.subscribers.received if each[1].startswith("twin-")} == foretold
    )


def test_event_flow_counts_replies_and_the_dead_letters_that_are_there_now(world):
    world.broker("shop", "echo")
    subscribe(world, "answers", "echo", filter={"attributes": {"type": "question"}})
    name = failing(world, "a", "b")
    eventually(lambda: world.admin.json("targets/shop/echo/")["triggerCount"] == 1)
    headers = {"ce-specversion": "1.0", "ce-id": "q", "ce-source": "/test", "ce-type": "question"}
    eventually(lambda: world.sender.post("/shop/echo", headers=headers).status_code == 202)

    def counts():
        flow = world.admin.json("targets/shop/echo/")
        return flow["accepted"], flow["replies"], flow["triggers"][0]["delivered"], flow["unmatched"]

    def letters():
        (flow,) = world.admin.json("targets/shop/default/", q=name)["triggers"]
        return flow["deadLettered"], flow["deadLettersWaiting"]

    eventually(lambda: counts() == (1, 1, 1, 1))
    eventually(lambda: letters() == (2, 2))
    assert world.admin.post(f"/api/v1/dead-letters/shop/{name}/replay/").json()["count"] == 2
    eventually(lambda: letters() == (2, 0))


def test_a_stuck_key_is_named_on_its_triggers_page_and_goes_on_after_its_command(world, visit):
    order, delivery = {"pilothouse.dev/delivery-order": "ordered"}, {"retry": 1000, "backoffDelay": "PT0.1S"}
    subscribe(world, "keyed", annotations=order, delivery=delivery, filter={"attributes": {"type": "keyed"}})
    for id in ("stuck", "next"):
        headers = {"ce-specversion": "1.0", "ce-id": id, "ce-source": "/test", "ce-type": "keyed"}
        world.sender.post(
            "/shop/default", headers={**headers, "ce-partitionkey": "<b>7</b>"}
        ).raise_for_status()
    page = live(visit("/resources/Trigger/shop/keyed/", viewport={"width": 375, "height": 800}))
    expect(page.locator("#stuck")).to_contain_text("<b>7</b>stuck")
    assert flaws(page) == []
    step = world.shown("Trigger", "shop", "keyed", health="Failing", reason="KeysStuck")["causes"][0][
        "nextStep"
    ]
    assert step.endswith(page.locator("#stuck code").inner_text())
    assert ("/keyed", "next") not in world.subscribers.received
    world.carry_out(step)
    eventually(lambda: ("/keyed", "next") in world.subscribers.received)
    expect(page.locator("#stuck")).to_have_count(0)


def test_sending_and_replaying_are_offered_only_with_the_right_and_sending_needs_no_script(world, visit):
    subscribe(world, "by-hand", filter={"attributes": {"type": "by-hand"}})
    viewer, flow = world.user("shop"), "/targets/shop/default/"
    assert ">Send<" not in viewer.get(flow).text
    assert "To replay, you need" in eventually(lambda: viewer.get(f"{flow}history/by-hand/")).text
    assert "keeps no history" in world.admin.get(f"{flow}history/by-hand/?plan=true").text
    page = visit(flow, java_script_enabled=False)
    page.get_by_label("A CloudEvent as JSON").fill("specversion: 1.0\nid: one\nsource: /me\ntype: by-hand")
    page.get_by_role("button", name="Send").click()
    eventually(lambda: ("/by-hand", "one") in world.subscribers.received)
    expect(page.get_by_role("heading", level=1)).to_have_text("Events through default")


def test_flow_follows_replies_to_the_failed_step_whose_letters_are_replayed_from_there(world, visit):
    local, inlets = (
        f"http://127.0.0.1:{world.subscribers.server_port}",
        f"http://{world.sandbox.broker_address}",
    )
    world.subscribers.refusing.add("/last")
    steps = {
        "one": subscriber("last", f"{local}/last"),
        "zero": subscriber("first", f"{local}/answers", replyUri=f"{inlets}/channel/shop/one"),
    }
    for name, step in steps.items():
        world.api.apply(channel_document("shop", name, step))
        world.api.wait(CHANNEL, name, "shop")
    event = "specversion: 1.0\nid: 1\nsource: /test\ntype: step"
    route = "targets/shop/Channel:zero/"
    eventually(lambda: world.admin.post(f"/api/v1/{route}send/", params={"event": event}).ok)

    page = live(visit(f"/{route}"))
    expect(page.locator("#later")).to_contain_text("Failing")
    nodes = world.admin.json(route)["graph"]["nodes"]
    assert [(each["name"], each["column"]) for each in nodes[:4]] == [
        ("zero", 0),
        ("first", 1),
        ("one", 2),
        ("last", 3),
    ]
    assert flaws(page) == []
    only_triggers = world.user("shop")
    for hidden in (route, "dead-letters/shop/Channel:one/"):
        assert only_triggers.get(f"/api/v1/{hidden}").status_code == 403
    assert {each["kind"] for each in only_triggers.rows("targets/")} == {"Broker"}

    world.subscribers.refusing.remove("/last")
    page.locator("#later").get_by_role("link", name="1", exact=True).click()
    page.get_by_role("button", name="Replay 1").click()
    eventually(lambda: ("/last", "1.0") in world.subscribers.received)
