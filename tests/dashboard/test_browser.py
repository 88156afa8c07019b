"""The pages in a real Chromium."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from controlplane.sandbox.waiting import eventually
from tests.dashboard.browsing import flaws, live, row
from tests.dashboard.world import READ, Visitor, World, secret_password
from tests.reconcilers.eventing.cluster import trigger_document
from tests.reconcilers.eventing.sources import BROKER, ping_source, pubsub_source

PAGES = {
    "/": "BrokerDoesNotExist",
    "/resources/?namespace=shop": "billing",
    "/resources/?q=nothing-has-this": "Nothing matches",
    "/resources/AlloyDBInstance/shop/primary/": "Secret shop/ledger-password does not exist",
    "/resources/Trigger/shop/billing/?tab=fields": "spec.subscriber.uri",
    "/resources/Trigger/shop/billing/?tab=yaml": "kind: Trigger",
    "/resources/Trigger/shop/billing/?tab=timeline": "Created by sandbox",
    "/resources/Trigger/shop/billing/": "Waiting in its queue",
    "/resources/PingSource/shop/yearly/": "Failed attempts",
    "/resources/CloudPubSubSource/shop/invoices/": "TopicNotAllowed",
    "/dead-letters/shop/billing/": "Looking removes nothing",
    "/resources/Trigger/shop/absent/": "does not exist",
    "/resources/ControlPlane/-/cluster/": "Available",
    "/nowhere/": "Not found",
    "/conditions/?q=billing": "this manager owns all of it",
    "/targets/?namespace=shop": "type = order.paid",
    "/targets/shop/default/?event=specversion:1.0%0Aid:1%0Asource:/%0Atype:order.paid": "It would match 2 of 2",
    "/kept-queues/": "No queue is kept",
    "/targets/sources/": "shop/yearly",
    "/resources/Broker/shop/default/": "Who may send",
    "/controllers/": "pubsub-orphan-controller",
    "/controllers/trigger/": "pilothouse-trigger-controller",
    "/feature-gates/": "--cloud-provider=gcp",
    "/replicas/": "leader",
    "/admission/": "Admitted types",
    "/api/": "/api/v1/resources/",
    "/sign-in/": "Use a Kubernetes token",
}

BROKEN_WORDS = """() => [...document.querySelectorAll("td.name, td.name a, .traits .chip")]
    .flatMap((cell) => [...cell.childNodes].filter((node) => node.nodeType === Node.TEXT_NODE))
    .flatMap((text) => [...text.data.matchAll(/\\w+/g)].filter((word) => {
      const range = new Range();
      range.setStart(text, word.index);
      range.setEnd(text, word.index + word[0].length);
      return range.getClientRects().length > 1;
    }).map((word) => word[0]))"""


class Subscriber(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(503 if self.path == "/shipping" else 202)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def world(module_new_sandbox, module_manage):
    world = World(module_new_sandbox(), module_manage).open()
    world.sandbox.create_namespace("shop")
    with ThreadingHTTPServer(("127.0.0.1", 0), Subscriber) as subscribers:
        threading.Thread(target=subscribers.serve_forever, daemon=True).start()
        world.broker("shop")
        for name in ("billing", "shipping"):
            subscriber = {"uri": f"http://127.0.0.1:{subscribers.server_port}/{name}"}
            world.trigger("shop", name, subscriber=subscriber, filter={"attributes": {"type": "order.paid"}})
        world.trigger("shop", "orphan", "absent")
        world.api.apply(
            ping_source("shop", "yearly", schedule="@yearly", sink={"ref": {**BROKER, "name": "default"}})
        )
        world.api.apply(
            pubsub_source("shop", "invoices", "absent", sink={"ref": {**BROKER, "name": "default"}})
        )
        world.cluster("shop", "ledger", secret_password("ledger-password"))
        world.instance("shop", "primary", "ledger")
        for name in ("billing", "shipping"):
            world.shown("Trigger", "shop", name, health="Ready")
        yield world
        subscribers.shutdown()


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 375)])
def test_every_page_shows_its_content_fits_the_screen_and_passes_axe(visit, scheme, width):
    page = visit("/", color_scheme=scheme, viewport={"width": width, "height": 800})
    problems = []
    for path, words in PAGES.items():
        page.goto(path)
        expect(page.locator("body")).to_contain_text(words)
        problems += flaws(page)
        problems += [(path, word) for word in page.evaluate(BROKEN_WORDS) if width == 1280]
    assert problems == []
    page.goto("/admission/")
    expect(page.locator(".side [aria-current=page]")).to_have_text("Admission")
    expect(page.get_by_role("link", name="Admission")).to_be_in_viewport()


def test_trigger_made_by_kubectl_appears_and_turns_ready_without_a_reload(world, visit):
    namespace = world.namespace()
    world.broker(namespace)
    page = live(visit(f"/resources/?kind=Trigger&namespace={namespace}"))
    expect(page.get_by_text("Nothing matches")).to_be_visible()
    with world.sandbox.pubsub.delay("CreateTopic", 60, matching=f"tgr_{namespace}"):
        world.sandbox.kubectl("create", "-f", "-", stdin=json.dumps(trigger_document(namespace, "fresh")))
        expect(row(page, "fresh").locator(".badge")).to_have_text("Progressing")
    expect(row(page, "fresh").locator(".badge")).to_have_text("Ready")
    world.sandbox.kubectl("delete", "trigger", "fresh", "-n", namespace)
    expect(row(page, "fresh")).to_have_count(0)
    assert page.evaluate("window.neverReloaded")


def test_update_keeps_focus_typing_scroll_and_selection(world, visit):
    namespace = world.namespace()
    for number in range(20):
        world.trigger(namespace, f"m-{number:02}", "late")
    page = live(
        visit(f"/resources/?kind=Trigger&namespace={namespace}", viewport={"width": 1280, "height": 500})
    )
    expect(page.get_by_text("BrokerDoesNotExist")).to_have_count(20)

    page.keyboard.press("/")
    page.keyboard.type("half a tho")
    world.trigger(namespace, "z-last", "late")
    expect(row(page, "z-last")).to_have_count(1)
    page.keyboard.type("ught")
    expect(page.get_by_role("searchbox")).to_have_value("half a thought")

    link = page.get_by_role("link", name="m-12")
    link.focus()
    row(page, "m-13").locator(".message").select_text()
    link.evaluate("link => link.scrollIntoView()")
    top = link.bounding_box()["y"]
    world.trigger(namespace, "a-first", "late")
    expect(row(page, "a-first")).to_contain_text("BrokerDoesNotExist")
    assert page.evaluate("scrollY") > 0 and link.bounding_box()["y"] == pytest.approx(top, abs=2)

    link.focus()
    row(page, "m-13").locator(".message").evaluate("text => getSelection().selectAllChildren(text)")
    world.broker(namespace, "late")
    expect(row(page, "m-13").locator(".badge")).to_have_text("Ready")
    assert page.evaluate("getSelection().toString()") == 'Broker "late" does not exist'
    expect(link).to_be_focused()
    page.evaluate("getSelection().removeAllRanges()")
    expect(row(page, "m-13")).not_to_contain_text("does not exist")


def test_markup_in_a_message_stays_text(world, visit):
    namespace, markup = world.namespace(), '<img src=x onerror="window.ran=1"></td><b id=bold>'
    world.broker(namespace, "foreign", cls="another")
    pages = [live(visit(path)) for path in (f"/resources/Broker/{namespace}/foreign/", "/")]
    condition = {"type": "Ready", "status": "False", "reason": markup, "message": markup}
    world.api.patch_status("Broker", "foreign", namespace, {"conditions": [condition]})
    for page in pages:
        for _ in ("pushed", "loaded"):
            expect(page.locator("#view")).to_contain_text(markup)
            assert page.locator("#view img, #bold").count() == 0
            page.reload()


def test_sign_in_by_keyboard_then_filter_and_share_the_url(world, visit):
    page = visit("/resources/?namespace=shop", token="")
    page.keyboard.insert_text(world.user("shop").token)
    page.keyboard.press("Enter")
    live(page)
    expect(page.get_by_role("link", name="Controllers")).to_have_count(0)
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Skip to the content")).to_be_focused()
    page.keyboard.press("/")
    page.keyboard.type("orphan\n")
    expect(page).to_have_url(re.compile(r"\?q=orphan&namespace=shop$"))
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name="orphan").click()
    expect(page.locator("#why")).to_contain_text("Create the Broker")
    expect(page.get_by_role("button", name="Pause")).to_have_count(0)
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in to Pilothouse")).to_be_visible()


def test_buttons_pause_resume_and_reconcile(world, visit):
    user = world.user("shop", verbs=(*READ, "patch"), events=(*READ, "create"))
    page = live(visit("/resources/Trigger/shop/orphan/", user.token))
    page.get_by_role("button", name="Pause reconciling").click()
    expect(page.locator("#toast")).to_contain_text("Its delivery stays as it is")
    expect(page.get_by_role("heading", level=1)).to_contain_text("Reconciling paused")
    expect(page.get_by_role("button", name="Pause delivery")).to_have_count(0)
    expect(page.get_by_role("button", name="Resume")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).not_to_contain_text("paused")
    page.get_by_role("button", name="Reconcile now").click()
    expect(page.locator("#toast")).to_have_text("Reconcile requested.")
    expect(page.locator("#events")).to_contain_text(f"{user.account} asked for a reconcile")
    assert page.evaluate("window.neverReloaded")


def test_forms_preview_flags_and_test_an_event(visit):
    page = visit("/feature-gates/")
    page.get_by_label("--feature-gates").fill("AlloyDB=false")
    page.get_by_role("button", name="Preview").click()
    expect(page.locator("#would-alloydb-cluster-controller")).to_contain_text("Gated")
    expect(page.locator("#flags-to-copy")).to_contain_text("--feature-gates=AlloyDB=false")
    page.get_by_label("--controllers").fill("brokr")
    page.keyboard.press("Enter")
    expect(page.locator("#preview [role=alert]")).to_contain_text("did you mean 'broker'")

    page.goto("/targets/shop/default/")
    page.get_by_label("A CloudEvent").fill("Type: order.sent\nsource=/shop\nid: 1\nspecversion: 1.0")
    page.get_by_role("button", name="Test", exact=True).click()
    expect(page.locator("#verdicts")).to_contain_text('and is "order.sent"')


def test_diagram_shows_deliveries_and_failures_as_they_happen(world, visit):
    page = live(visit("/targets/shop/default/"))
    expect(page.locator("#not-serving")).to_be_visible()
    with world.run("runbroker", "--address=127.0.0.1:0") as broker:
        sender = Visitor(broker.url)
        event = {"ce-specversion": "1.0", "ce-id": "1", "ce-type": "order.paid", "ce-source": "/shop"}
        eventually(lambda: sender.post("/shop/default", data=b"x", headers=event).status_code == 202)
        expect(row(page, "billing").locator("[data-label=Delivered]")).to_have_text("1")
        expect(row(page, "shipping")).to_contain_text("HTTP 503")
        expect(page.locator("#diagram .node.failing")).to_contain_text(["shipping", "/shipping"])
        expect(page.locator("#not-serving")).to_have_count(0)
        eventually(lambda: world.admin.json("overview/")["traffic"][0]["failingTriggers"] == 1)
        assert world.user("default").json("overview/")["traffic"] == []


@pytest.mark.slow
def test_stale_cache_and_lost_connection_show_and_heal(world, visit):
    namespace, proxy = world.namespace(), world.sandbox.proxy()
    web = world.start_web(proxy=proxy)
    page = live(visit(f"/resources/?namespace={namespace}", url=web.url))
    banner = page.locator("#banner")

    proxy.cut(new=True)
    expect(banner).to_contain_text("API server")
    world.trigger(namespace, "during-the-outage", "none")
    proxy.resume()
    expect(row(page, "during-the-outage")).to_be_visible()
    expect(banner).to_be_hidden()

    web.stop()
    expect(banner).to_contain_text("the connection is lost")
    world.trigger(namespace, "while-it-was-down", "none")
    world.start_web(f"--address={web.address}")
    expect(row(page, "while-it-was-down")).to_be_visible()
    expect(banner).to_be_hidden()
    assert page.evaluate("window.neverReloaded")


def test_api_reference_can_try_a_route(visit):
    page = visit("/api/")
    page.get_by_text("List the feature gates").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text("AlloyDB")
    expect(page.locator(".curl")).to_contain_text('-H "Authorization: Bearer $TOKEN"')


def test_double_click_pauses_once(world, visit):
    namespace = world.namespace()
    world.trigger(namespace, "one", "none")
    page = live(visit(f"/resources/Trigger/{namespace}/one/"))
    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request.url))
    page.get_by_role("button", name="Pause reconciling").hover()
    for count in (1, 2):
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
        expect(page.get_by_role("button", name="Resume")).to_be_visible()
    page.get_by_role("button", name="Reconcile now").click()
    expect(page.locator("#toast")).to_have_text("Reconcile requested.")
    assert [each.split("/")[-2] for each in posts] == ["pause", "reconcile"]


@pytest.mark.slow
def test_long_event_is_tested_whole_survives_a_search_and_leaves_the_page_live(world, visit):
    namespace = world.namespace()
    world.broker(namespace)
    for number in range(102):
        world.trigger(namespace, f"t-{number:03}")
    eventually(lambda: world.admin.json(f"targets/{namespace}/default/")["triggerCount"] == 102)
    page = visit(f"/targets/{namespace}/default/")
    event = json.dumps({"data": "x" * 200_000, "specversion": "1.0", "id": "1", "source": "/", "type": "a"})
    page.get_by_label("A CloudEvent").fill(event)
    page.get_by_role("button", name="Test", exact=True).click()
    expect(page.locator("#matching")).to_contain_text("Showing the first 100 of 102")
    live(page).get_by_label("A CloudEvent").fill("half typed")
    page.get_by_role("searchbox").fill("t-101")
    page.keyboard.press("Enter")
    expect(page.locator("#traffic tbody tr")).to_have_count(1)
    expect(page.get_by_label("A CloudEvent")).to_have_value("half typed")


def sign_in(page, token):
    page.goto("/sign-in/")
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")
    return live(page)


def test_an_older_tab_acts_after_a_second_sign_in_and_its_sign_out_ends_every_tab(world, visit):
    namespace = world.namespace()
    world.broker(namespace)
    world.trigger(namespace, "one")
    older = sign_in(visit("/sign-in/", token=""), world.sandbox.token)
    older.goto(f"/resources/Trigger/{namespace}/one/")
    live(older)
    with older.expect_websocket():
        newer = sign_in(older.context.new_page(), world.sandbox.token)
    older.get_by_role("button", name="Pause delivery").click()
    expect(older.get_by_role("heading", level=1)).to_contain_text("Delivery paused")
    assert world.admin.rows("targets/", namespace=namespace)[0]["targets"][0]["paused"]

    others = [newer, older.context.new_page(), older.context.new_page()]
    for page, path in zip(others, ("/resources/", "/api/", "/nowhere/"), strict=True):
        page.goto(path)
        live(page)
    older.get_by_role("button", name="Sign out").click()
    for page in (older, *others[:2]):
        expect(page.get_by_role("heading", name="Sign in to Pilothouse")).to_be_visible()
    expect(others[2].locator(".user")).to_have_count(0)


def test_causes_come_first_and_a_solved_one_goes_or_says_so(world, visit):
    namespace = world.namespace()
    world.trigger(namespace, "one", "soon")
    page = live(visit("/"))
    assert page.locator("#causes").bounding_box()["y"] < page.locator("#kinds").bounding_box()["y"]
    card = page.locator("#" + page.locator(".cause", has_text=f"{namespace}/soon").get_attribute("id"))
    card.get_by_role("button", name="Copy").focus()
    world.broker(namespace, "soon")
    expect(card).to_have_class(re.compile("gone"))
    assert "Solved" in card.locator(".cause-head").evaluate(
        "head => getComputedStyle(head, '::before').content"
    )
    page.locator("#theme").focus()
    expect(card).to_have_count(0)
