"""Each process stops or freezes in turn. The Overview must name it first, and heal without a reload."""

import signal
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from controlplane.sandbox.process import free_port
from tests.dashboard.browsing import live
from tests.dashboard.world import World

pytestmark = pytest.mark.slow

HALF_A_MINUTE = 30_000
# Every green mark that is shown, by its colour and not by its class.
GREEN = """() => [...document.querySelectorAll('#view *')]
    .filter((each) => each.checkVisibility() && getComputedStyle(each).color === 'rgb(12, 112, 72)')
    .map((each) => each.textContent)"""


@pytest.fixture(scope="module")
def world(module_new_sandbox, module_manage):
    world = World(module_new_sandbox(), module_manage)
    webhook = f"127.0.0.1:{free_port()}"
    web = f"--address=127.0.0.1:{free_port()}"
    world.starters = {
        # A leader whose Lease runs out exits, and here no kubelet would start it again.
        "runcontrollers": lambda: world.start_manager("--leader-elect=false"),
        "runbroker": lambda: world.run("runbroker", "--address=127.0.0.1:0"),
        "runwebhook": lambda: world.run("runwebhook", f"--address={webhook}", f"--url=https://{webhook}"),
        "runweb": lambda: world.start_web(web),
    }
    world.broker(world.sandbox.create_namespace("shop"))
    world.trigger("shop", "billing")
    world.trigger("shop", "mistake", "absent")
    world.cluster("shop", "ledger", {"value": "a-long-password"})
    world.running = {name: start() for name, start in world.starters.items()}
    world.web = world.running["runweb"]
    world.running["runwebhook"].wait_for("ready")
    world.api.wait("AlloyDBCluster", "ledger", "shop")
    return world


@contextmanager
def stopped(world, name):
    if name in world.running:
        world.running[name].stop()
        yield
        world.running[name] = world.starters[name]()
    elif name == "kube-apiserver":
        world.sandbox.stop_api_server()
        yield
        world.sandbox.start_api_server()
    else:
        getattr(world.sandbox, name).stop()
        yield
        getattr(world.sandbox, name).start()


@contextmanager
def frozen(world, name):
    if process := {**world.running, **world.sandbox.cluster.processes}.get(name):
        process.signal(signal.SIGSTOP)
        try:
            yield
        finally:
            process.signal(signal.SIGCONT)
    else:
        with getattr(world.sandbox, name).delay("*", 600):
            yield


NAMED = {
    "runcontrollers": "runcontrollers",
    "runbroker": "runbroker",
    "runwebhook": "runwebhook",
    "runweb": "runweb",
    "pubsub": "Pub/Sub",
    "alloydb": "AlloyDB",
    "kube-apiserver": "API server",
    "etcd": "API server",
}
# For each: another page, and what it must say instead of what it cannot know.
ELSEWHERE = {
    "runcontrollers": [
        ("/controllers/trigger/", "#failing", "Unknown: no manager"),
        ("/resources/Trigger/shop/billing/", "h1", "Unknown"),
        ("/resources/Trigger/shop/billing/", "#waiting", "Unknown"),
        ("/resources/Trigger/shop/billing/", "#graph", "Unknown now"),
        ("/conditions/?q=billing", "h2", "Unknown"),
        ("/resources/", "#tabs", "Last seen Ready"),
    ],
    "runbroker": [("/targets/shop/default/", "#intake", "Coming inUnknown")],
    "runwebhook": [("/admission/", "#types", "Writes refused")],
}
QUICK = [
    *((stopped, name) for name in NAMED if name.startswith("run")),
    (stopped, "pubsub"),
    (frozen, "kube-apiserver"),
]
SLOW = [
    (how, name)
    for how in (stopped, frozen)
    for name in NAMED
    if (how, name) not in (*QUICK, (stopped, "etcd"))
]


@pytest.mark.parametrize(
    ("how", "name"), [*QUICK, *(pytest.param(*each, marks=pytest.mark.soak) for each in SLOW)]
)
def test_overview_names_what_is_down_first_and_heals_without_a_reload(world, visit, how, name):
    page = live(visit("/"))
    first = page.locator("#banner:visible, .cause").first
    expect(first).to_contain_text("BrokerDoesNotExist")
    others = [(live(visit(path)), *rest) for path, *rest in ELSEWHERE.get(name, ())]
    assert page.evaluate(GREEN)
    with how(world, name):
        expect(first).to_contain_text(NAMED[name], timeout=HALF_A_MINUTE)
        for other, where, words in others:
            expect(other.locator(where)).to_contain_text(words)
        if name in ("runcontrollers", "runweb", "kube-apiserver", "etcd"):
            assert [each.evaluate(GREEN) for each in (page, *(each[0] for each in others))] == [[]] * (
                1 + len(others)
            )
    expect(first).to_contain_text("BrokerDoesNotExist")
    for other, where, words in others:
        if where != "#waiting":  # a new leader takes a minute to get a sample
            expect(other.locator(where)).not_to_contain_text(words)
    assert page.evaluate(GREEN) and page.evaluate("window.neverReloaded")
