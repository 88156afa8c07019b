import json
import re
import signal
import urllib.request
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from controlplane.sandbox.process import Command
from tests.dashboard.browsing import flaws, launch, live


def watch_send_and_replay(page):
    page.get_by_role("link", name="Event flow").click()
    page.get_by_role("link", name="Watch events").click()
    expect(page.locator("#passing")).to_contain_text("com.example.order.placed")
    live(page).get_by_label("Only what this Trigger's").fill("refunds")
    page.locator("#watching").get_by_role("button", name="Filter").click()
    expect(page.locator("#passing")).not_to_contain_text("com.example.order.placed")
    event = {"specversion": "1.0", "id": "by-hand", "source": "/me", "type": "com.example.order.refunded"}
    page.get_by_label("A CloudEvent as JSON").fill(json.dumps({**event, "data": "<b>sorry</b>"}))
    page.get_by_role("button", name="Send").click()
    expect(page.locator("#toast")).to_have_text("Sent. Triggers that it matches: 2.")
    expect(page.locator("#passing tr", has_text="by-hand")).to_contain_text("<b>sorry</b>")
    assert flaws(page) == []

    page.locator("#triggers").get_by_role("link", name="audit", exact=True).click()
    page.get_by_role("link", name="Replay history").click()
    page.get_by_label("Newer than").fill("1m")
    page.get_by_label("Source").fill("/me")
    page.get_by_role("button", name="Count").click()
    expect(page.locator("#counted")).to_contain_text("would deliver 1 event,")
    assert flaws(page) == []
    page.get_by_role("button", name="Replay them").click()
    expect(page.locator("#progress")).to_contain_text("1 of 1")
    assert flaws(page) == []
    page.get_by_role("link", name="audit", exact=True).click()
    expect(page.locator("#events")).to_contain_text("admin asked to replay history")


def replay_a_refund(link):
    """As a user does: from the Overview to the failing subscriber's dead letters, and back. Returns the cookies."""
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        page = launch(playwright).new_page()
        page.set_default_timeout(60_000)
        page.goto(link)
        cause = page.locator(".cause", has_text="/refunds was given up")
        expect(cause).to_contain_text("HTTP 400")
        cause.get_by_role("link", name="shop/refunds").first.click()
        expect(page.locator("#delivery")).to_contain_text("Dead letters5")
        page.get_by_role("link", name="Dead letters").click()
        page.get_by_role("link", name="order-3").click()
        expect(page.locator("#data")).to_contain_text('"order": 3')
        expect(page.locator("#answer")).to_contain_text("The ledger does not know")
        page.get_by_role("button", name="Replay this event").click()
        page.get_by_role("button", name="Replay 4").click()
        expect(page.locator("#letters")).to_contain_text("None.")
        page.get_by_role("link", name="refunds", exact=True).click()
        expect(page.get_by_role("heading", level=1)).to_contain_text("Ready")
        expect(page.locator("#delivery")).to_contain_text("Delivered5")
        expect(page.locator("#events")).to_contain_text("admin replayed 4 dead letters")
        watch_send_and_replay(page)
        tenant = page.context.browser.new_page()
        tenant.goto(link.partition("?")[0])
        tenant.get_by_role("link", name="Use single sign-on").click()
        tenant.get_by_role("link", name="bob").click()
        expect(tenant.locator(".user")).to_have_text("sso:bob")
        expect(tenant.locator("#causes")).to_contain_text("BrokerDoesNotExist")
        return "; ".join(f"{each['name']}={each['value']}" for each in page.context.cookies())


@pytest.mark.slow
def test_demo_signs_in_moves_events_stages_faults_and_leaves_nothing(tmp_path, eventually):
    with Command(["demo"], tmp_path / "log") as demo:
        link = demo.wait_until(
            lambda: re.search(r"Sign in: ((http://[^/]+)\S+)\n", demo.log), "it printed a link"
        )
        browser = urllib.request.build_opener()
        browser.addheaders = [("Cookie", replay_a_refund(link[1]))]

        def resource(kind, name):
            return json.dumps(json.load(browser.open(f"{link[2]}/api/v1/resources/{kind}/shop/{name}/")))

        eventually(lambda: "BrokerDoesNotExist" in resource("Trigger", "returns-audit"))
        eventually(lambda: "analytics-postgres" in resource("AlloyDBInstance", "analytics-primary"))

        def domain_is_ready():
            listed = json.load(browser.open(f"{link[2]}/api/v1/resources/?kind=DomainMapping"))["results"]
            return [each["health"] for each in listed] == ["Ready"]

        eventually(domain_is_ready)
        eventually(
            lambda: json.load(browser.open(f"{link[2]}/api/v1/admission/"))["certificates"][0]["expires"]
        )

        # Shipping gets only what billing replies, so this is the whole way round.
        metrics = re.search(r"Broker at (http://[^/]+)", demo.log)[1] + "/metrics"
        shipped = r'outcome="delivered",trigger="shipping"\} [1-9]'
        eventually(lambda: re.search(shipped, browser.open(metrics).read().decode()))
        # The warehouse's subscriber answers 401 unless the API server vouches for the token.
        picked = r'outcome="delivered",trigger="picking"\} [1-9]'
        eventually(lambda: re.search(picked, browser.open(metrics).read().decode()))

        def sources():
            flow = json.load(browser.open(f"{link[2]}/api/v1/targets/shop/orders/"))
            left = {each["name"] for each in flow["graph"]["nodes"] if each["column"] < 0}
            return left, {each["resource"]["name"] for each in flow["sources"] if each["rate"]}

        busy, idle = {"heartbeat", "invoices"}, {"payments", "builds", "deleted-buckets", "stocktaking"}
        eventually(lambda: sources() == (busy | idle, busy))
        filed = r'outcome="delivered",trigger="new-invoices"\} [1-9]'
        eventually(lambda: re.search(filed, browser.open(metrics).read().decode()))

        for each in json.load(browser.open(f"{link[2]}/api/v1/resources/"))["results"]:
            page = f"{link[2]}/resources/{each['kind']}/{each['namespace'] or '-'}/{each['name']}/"
            assert each["name"] in browser.open(page).read().decode()

        env = Path(re.search(r"source (\S+)", demo.log)[1])
        assert env.exists()
        children = psutil.Process(demo.pid).children(recursive=True)
        demo.signal(signal.SIGINT)
        assert demo.wait() == 0
    assert [child for child in children if child.is_running()] == []
    assert not env.parent.exists()
