"""Who may send. Each pod has an address on loopback, from which the test sends in its name."""

import itertools
import json
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from controlplane.sandbox.waiting import eventually
from tests.reconcilers.eventing.cluster import broker_document, trigger_document
from tests.reconcilers.eventing.policies.documents import BROKERS, account, policy, send, start_pod

serial = itertools.count(2)


@pytest.fixture(scope="module")
def world(module_new_sandbox, module_manage):
    sandbox = module_new_sandbox(audit=True)
    controllers = "--controllers=broker,trigger,eventpolicy-controller"
    flags = (controllers, "--leader-elect=false", "--address=127.0.0.1:0")
    sandbox.manager = module_manage("runcontrollers", *flags, sandbox=sandbox)
    env = {
        "PILOTHOUSE_ALLOW_LOOPBACK": "false",
        "PILOTHOUSE_BROKER_TUNING": "identity.token_seconds=1,identity.reread_seconds=0.2",
    }
    sandbox.replica = module_manage(
        "runbroker", f"--address={sandbox.broker_address}", env=env, sandbox=sandbox
    )
    sandbox.replica.wait_for("listening")
    return sandbox


class Team:
    """A namespace with the Broker `default`, and a pod of the account `app`."""

    def __init__(self, world):
        self.world, self.api = world, world.api
        self.name = world.create_namespace(f"team-{next(serial)}")
        self.path, self.app = f"/{self.name}/default", account(self.name, "app")
        self.api.apply(broker_document(self.name))
        self.address = self.pod("app")
        self.audience = self.api.wait("Broker", "default", self.name)["status"]["address"]["audience"]

    def pod(self, name, address=None, **spec):
        address = address or f"127.0.1.{next(serial)}"
        start_pod(self.api, self.name, name, address, **spec)
        return address

    def send(self, to, source=None, **options):
        return send(self.world.broker_address, source or self.address, to.path, **options)

    def gets(self, status, to, **options):
        def answered():
            got, text = self.send(to, **options)
            assert got == status, text
            return [text]

        return eventually(answered, 30)[0]

    def allow(self, *sources, name="p", **spec):
        self.api.apply(policy(self.name, name, *sources, **spec))

    def refused(self):
        (lease,) = self.api.list("Lease", self.world.namespace, labelSelector="pilothouse.dev/replica=broker")
        token = lease["metadata"]["annotations"]["pilothouse.dev/detail-token"]
        url = f"{self.world.replica.url}/detail/senders?namespace={self.name}"
        request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"})
        found = json.load(urllib.request.urlopen(request))
        return {(each["subject"] or each["address"], each["reason"], each["enforced"]) for each in found}


@pytest.fixture
def pair(world):
    return Team(world), Team(world)


@pytest.fixture
def set_mode(world):
    def set_mode(mode):
        world.api.patch(
            "ControlPlane", "cluster", "", {"spec": {"eventing": {"defaultAuthorizationMode": mode}}}
        )

    yield set_mode
    set_mode(None)


def test_unchanged_application_sends_to_its_own_namespace_and_a_refusal_says_who_it_is(world, pair):
    shop, other = pair
    shop.gets(202, shop)
    text = other.gets(403, shop, headers={"X-Forwarded-For": shop.address})
    assert f"{other.app} may not send" in text and f"add {{sub: '{other.app}'}}" in text
    assert "no running pod has the address 127.0.0.9" in shop.gets(401, shop, source="127.0.0.9")
    assert shop.refused() == {(other.app, "NotAllowed", True), ("127.0.0.9", "NoIdentity", True)}
    metrics = urllib.request.urlopen(f"{world.replica.url}/metrics").read().decode()
    assert (
        f'refused_senders_total{{broker="default",enforced="true",namespace="{shop.name}",reason="NotAllowed"}}'
        in metrics
    )
    eventually(lambda: other.app in str(world.api.list("Lease", world.namespace)))


def test_address_is_its_pods_only_while_that_pod_runs_and_has_it_alone(world, pair):
    shop, other = pair
    with ThreadPoolExecutor() as pool:
        early = pool.submit(shop.send, shop, "127.0.2.1")
        shop.pod("new", "127.0.2.1")
        assert early.result()[0] == 202
    other.pod("twin", "127.0.2.1")
    shop.gets(401, shop, source="127.0.2.1")
    world.api.patch_status("Pod", "new", shop.name, {"phase": "Succeeded"})
    assert other.app in shop.gets(403, shop, source="127.0.2.1")

    stopping = shop.pod("stopping", nodeName="n")
    world.api.delete("Pod", "stopping", shop.name)
    shop.gets(401, shop, source=shop.pod("host", hostNetwork=True))
    assert shop.send(shop, stopping)[0] == 202
    other.pod("next", stopping)
    shop.gets(403, shop, source=stopping)


def test_token_beats_the_address_and_one_that_is_not_valid_never_falls_back(world, pair):
    shop, other = pair
    for_shop, for_other, plain = (
        world.token_for("job", shop.name, audiences=each) for each in ([shop.audience], [other.audience], [])
    )
    assert shop.audience == f"eventing.knative.dev/broker/{shop.name}/default"
    for token, status in ((for_shop, 202), (plain, 202), (for_other, 401), ("x.y.z", 401), ("é", 401)):
        assert (other if status == 202 else shop).send(shop, token=token)[0] == status
    assert shop.send(other, token=for_shop)[0] == 401
    assert shop.send(other, token=for_other)[0] == 403
    assert shop.send(shop, headers={"Authorization": "Basic eDp5"})[0] == 202
    flood = [other.send(shop, token=f"guess-{number}")[0] for number in range(40)]
    assert flood[0] == 401 and flood[-1] == 429
    world.api.delete("ServiceAccount", "job", shop.name)
    shop.gets(401, shop, token=for_shop)
    assert for_shop not in world.replica.log


def test_events_cost_no_api_call(world, pair):
    def calls():
        ours = (each for each in world.audit_events() if "pilothouse-broker" in each.get("userAgent", ""))
        return [
            each
            for each in ours
            if each["objectRef"]["resource"] in ("pods", "eventpolicies") and each["verb"] != "watch"
        ]

    shop, other = pair
    shop.allow(other.app)
    other.gets(202, shop)
    before = calls()
    assert {other.send(shop)[0] for _ in range(20)} == {202}
    assert calls() == before != []


def test_policy_grants_by_subject_label_and_filter_and_its_removal_takes_effect(world, pair):
    shop, other = pair
    shop.allow(account(other.name), to=[{"selector": BROKERS | {"matchLabels": {"open": "yes"}}}])
    assert shop.api.wait("EventPolicy", "p", shop.name)["status"]["from"] == [account(other.name)]
    assert (shop.send(shop)[0], other.send(shop)[0]) == (202, 403)
    world.api.patch("Broker", "default", shop.name, {"metadata": {"labels": {"open": "yes"}}})
    other.gets(202, shop)
    assert "no EventPolicy of that Broker names it" in shop.gets(403, shop)
    eventually(
        lambda: (
            [each["name"] for each in world.api.get("Broker", "default", shop.name)["status"]["policies"]]
            == ["p"]
        )
    )

    shop.allow(other.app, filters=[{"prefix": {"type": "order."}}, {"cesql": "region = 'north'"}])
    shop.allow(other.app, name="refunds", filters=[{"exact": {"type": "refund"}}])
    other.gets(202, shop, type="refund")
    assert "passes the filters of no EventPolicy" in other.gets(
        403, shop, type="order.placed", region="south"
    )
    other.gets(202, shop, type="order.placed", region="north")

    # A paused Broker is out of the manager's hands.
    world.api.patch(
        "Broker", "default", shop.name, {"metadata": {"annotations": {"pilothouse.dev/paused": "true"}}}
    )
    for name in ("p", "refunds"):
        world.api.delete("EventPolicy", name, shop.name)
    other.gets(403, shop, type="refund")
    shop.gets(202, shop)


def test_reference_stands_for_its_account_and_a_policy_that_is_not_ready_allows_what_resolved(world, pair):
    shop, other = pair
    theirs = broker_document(other.name, "sender", cls="theirs")
    shop.allow(shop.app, BROKERS | {"name": "sender", "namespace": other.name})
    world.api.wait("EventPolicy", "p", shop.name, status="False", reason="SubjectsNotResolved")
    world.api.wait("Broker", "default", shop.name, type="EventPoliciesReady", status="False")
    assert world.api.condition("Broker", "default", shop.name)["status"] == "True"
    assert (shop.send(shop)[0], other.send(shop)[0]) == (202, 403)
    world.api.apply(theirs)
    world.api.patch_status("Broker", "sender", other.name, {"auth": {"serviceAccountName": "app"}})
    other.gets(202, shop)
    world.api.wait("Broker", "default", shop.name, type="EventPoliciesReady")
    world.api.delete("Broker", "sender", other.name)
    other.gets(403, shop)


@pytest.mark.parametrize(
    "spec", [{"filters": [{"exakt": {"type": "x"}}]}, {"to": [{"selector": {"kind": "Broker"}}]}, {"too": []}]
)
def test_stored_policy_that_is_broken_closes_the_broker(world, pair, set_mode, spec):
    shop, other = pair
    set_mode("allow-all")
    other.gets(202, shop)
    shop.allow("*", **spec)
    other.gets(403, shop)
    world.api.wait("EventPolicy", "p", shop.name, status="False", reason="InvalidSpec")
    world.api.wait("Broker", "default", shop.name, type="EventPoliciesReady", status="False")


def test_too_many_policies_shut_only_their_own_namespace_and_are_read_again_once_they_fit(world, pair):
    shop, other = pair
    bulk = [{"exact": {"type": "x" * 15_000}}]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: shop.allow(shop.app, name=f"bulk-{number}", filters=bulk), range(140)))
    shop.allow(other.app, name="left-out")
    world.api.wait(
        "Broker",
        "default",
        shop.name,
        type="EventPoliciesReady",
        status="False",
        reason="TooManyEventPolicies",
    )
    assert "over 2 MiB" in other.gets(503, shop)
    other.gets(202, other)
    for number in range(10):
        world.api.delete("EventPolicy", f"bulk-{number}", shop.name)
    other.gets(202, shop)
    shop.gets(403, shop)
    world.api.wait("Broker", "default", shop.name, type="EventPoliciesReady")


def test_allow_all_shows_who_would_be_refused_and_deny_all_refuses_everyone(world, pair, set_mode, manage):
    shop, other = pair
    set_mode("allow-all")
    other.gets(202, shop)
    for options in ({}, {"source": "127.0.0.9"}, {"source": "127.0.0.8", "token": "wrong"}):
        assert shop.send(shop, **options)[0] == 202
    would = {(other.app, "NotAllowed"), ("127.0.0.9", "NoIdentity"), ("127.0.0.8", "InvalidToken")}
    assert {each[:2] for each in shop.refused() if not each[2]} == would
    eventually(lambda: "127.0.0.8" in str(world.api.list("Lease", world.namespace)))
    doctor = manage("doctor", "--checks=upgrade", sandbox=world)
    assert doctor.wait() == 0
    assert f"Broker {shop.name}/default takes events from {other.app} only because" in doctor.log
    set_mode("deny-all")
    assert "nobody may" in shop.gets(403, shop)


def test_trigger_feeds_another_teams_broker_under_its_policy_and_waits_without_one(world, pair):
    shop, other = pair
    address = world.api.get("Broker", "default", shop.name)["status"]["address"]["url"]
    world.api.apply(trigger_document(other.name, "feed", subscriber={"uri": address}))
    world.api.wait("Trigger", "feed", other.name)

    def accepted():
        metrics = urllib.request.urlopen(f"{world.replica.url}/metrics").read().decode()
        return 'outcome="delivered",trigger="feed"} 1' in metrics

    other.gets(202, other)
    eventually(lambda: (account(other.name, "pilothouse-sender"), "NotAllowed", True) in shop.refused())
    assert not accepted()
    shop.allow(account(other.name, "pilothouse-sender"))
    eventually(accepted)


def test_known_senders_go_on_while_the_api_server_is_down_and_nobody_new_gets_in(world, pair):
    """Last in the module."""
    shop, other = pair
    known, new = (world.token_for(each, other.name, audiences=[shop.audience]) for each in ("known", "new"))
    shop.allow(account(other.name))
    other.gets(202, shop, token=known)
    world.stop_api_server()
    shop.gets(503, shop, source="127.0.0.7")
    assert [other.send(shop, token=each)[0] for each in (None, known, known, new)] == [202, 202, 202, 503]
    assert shop.send(shop)[0] == 403
    world.start_api_server()
    other.gets(202, shop, token=new)
