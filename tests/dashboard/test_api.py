import json
import re
from urllib.parse import urlsplit

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from controlplane.sandbox.process import free_port
from controlplane.sandbox.waiting import eventually
from reconcilers import registry
from reconcilers.runtime.process import clock
from reconcilers.runtime.sdk.descriptor import PAUSED, RECONCILE_NOW
from tests.dashboard.world import READ, WEB_USER, Visitor, World, secret_password
from tests.reconcilers.eventing.sources import BROKER, ping_source, pubsub_source

ACT = (*READ, "patch")
EVENT = "?event=specversion:1.0%0Aid:1%0Asource:/%0Atype:a"


@pytest.fixture(scope="module")
def world(module_new_sandbox, module_manage):
    world = World(module_new_sandbox(audit=True), module_manage).open()
    world.data_plane = world.run("runbroker", "--address=127.0.0.1:0")
    for namespace in ("shop", "vault"):
        world.sandbox.create_namespace(namespace)
    world.broker("shop")
    world.trigger("shop", "billing", filter={"attributes": {"type": "order.paid"}})
    world.trigger("shop", "large", filters=[{"cesql": "amount > 100"}])
    for number in range(7):
        world.trigger("shop", f"stock-{number}", "warehouse")
    world.broker("vault", "vault-broker")
    world.trigger("vault", "vault-good", "vault-broker")
    world.trigger("vault", "vault-orphan", "vault-missing")
    world.cluster("vault", "vault-db", secret_password("vault-password"))
    with world.sandbox.pubsub.fail("CreateTopic", "PERMISSION_DENIED", "denied", matching="vault-denied"):
        world.trigger("vault", "vault-denied", "vault-broker")
        for name in ("billing", "large"):
            world.shown("Trigger", "shop", name, health="Ready")
        world.shown("Trigger", "shop", "stock-6", health="Failing")
        world.shown("Trigger", "vault", "vault-denied", health="Failing")
        world.shown("AlloyDBCluster", "vault", "vault-db", health="Failing")
        eventually(lambda: any(each["serving"] for each in world.admin.rows("replicas/", role="broker")))
        eventually(lambda: world.admin.json("dead-letters/shop/billing/"))
        yield world


def routes(world):
    """Every GET route of the schema, with its parameters filled in for the namespace `shop`."""
    values = {"kind": "Trigger", "namespace": "shop", "broker": "default", "trigger": "billing"}
    paths = world.admin.json("schema/")["paths"]
    return [
        path.format(name="trigger" if "controllers" in path else "billing", **values)
        + (EVENT if path.endswith("match/") else "")
        for path, operations in paths.items()
        # A letter is read, and a replay is planned, in the tests that have letters and a history.
        if "get" in operations and not path.endswith(("{key}/", "plan/"))
    ]


def pages(world):
    api_only = ("status/", EVENT, "preview/", "overview/", "session/", "senders/", "events/")
    return ["/", *(each.removeprefix("/api/v1") for each in routes(world) if not each.endswith(api_only))]


@pytest.mark.parametrize("token", [None, "not-a-token"])
def test_no_route_answers_without_a_valid_token(world, token):
    stranger = Visitor(world.web.url, token)
    more = ("schema/", "dead-letters/shop/billing/letters/1/", "targets/shop/default/history/billing/plan/")
    for route in [*routes(world), *(f"/api/v1/{each}" for each in more)]:
        response = stranger.get(route)
        assert (response.status_code, response.json()["error"]["code"]) == (401, "unauthenticated"), route
        assert response.headers["WWW-Authenticate"] == "Bearer"
    for page in [*pages(world), "/api/"]:
        response = stranger.get(page)
        assert response.status_code == 401 and "Sign in" in response.text, page
    assert stranger.post("/api/v1/resources/Trigger/shop/billing/pause/").status_code == 401


@pytest.mark.parametrize(
    ("method", "route", "options", "status", "words"),
    [
        ("GET", "nothing/", {}, 404, "no such route"),
        ("GET", "resources/Trigger/shop/absent/", {}, 404, "does not exist"),
        ("GET", "resources/Secret/shop/any/", {}, 404, "no controller reconciles"),
        ("GET", "controllers/triger/", {}, 404, "did you mean 'trigger'"),
        ("GET", "resources/?kind=Triger", {}, 400, "did you mean 'Trigger'"),
        ("GET", "resources/?health=Sick", {}, 400, "health: write one of"),
        ("GET", "resources/?limit=501", {}, 400, "limit: expected `int` <= 500"),
        ("GET", "resources/?namespce=shop", {}, 400, "unknown parameter 'namespce'"),
        ("GET", "resources/?after=nowhere", {}, 400, "take it from `next`"),
        ("GET", "feature-gates/preview/?featureGates=AloyDB=true", {}, 400, "did you mean 'AlloyDB'"),
        ("GET", "targets/shop/default/match/?event=no+colon", {}, 400, "line 1"),
        ("GET", "resources/", {"headers": {"Accept": "text/csv"}}, 406, "Accept"),
        ("DELETE", "resources/", {}, 405, "not allowed"),
        ("POST", "resources/ControlPlane/-/cluster/pause/", {}, 400, "managementState"),
        ("POST", "resources/Trigger/shop/absent/pause/", {}, 404, "not found"),
        ("POST", "resources/Trigger/shop/billing/pause/", {"data": b"x" * 70_000}, 413, "bytes at most"),
    ],
)
def test_every_error_has_one_shape_and_names_its_cause(world, method, route, options, status, words):
    response = world.admin.request(method, f"/api/v1/{route}", **options)
    error = response.json()["error"]
    assert (response.status_code, error["status"], set(error)) == (
        status,
        status,
        {"status", "code", "message"},
    )
    assert words in error["message"]


def test_user_limited_to_one_namespace_learns_nothing_of_the_others(world):
    tenant = world.user("shop")
    everything = [*routes(world), *pages(world), "/api/v1/resources/?q=vault", "/api/v1/conditions/?q=denied"]
    assert sum("vault" in world.admin.get(each).text for each in everything) > 8
    for each in everything:
        response = tenant.get(each)
        for_operators = re.search("controllers|gates|replicas|admission", each)
        assert response.status_code == (403 if for_operators else 200), each
        assert "vault" not in response.text, each
        with tenant.socket(each) as socket:
            assert "vault" not in socket.recv(60), each

    counts = {each["kind"]: each["total"] for each in tenant.json("overview/")["kinds"] if each["total"]}
    assert counts == {"Broker": 1, "Trigger": 9}
    status = tenant.json("targets/status/")
    assert (status["brokers"], status["targets"], status["storage"]) == (1, 2, None)


def test_refusal_is_the_same_whether_or_not_the_thing_exists(world):
    tenant = world.user("shop")
    for route in (
        "resources/Trigger/{}/vault-good/",
        "resources/?namespace={}",
        "conditions/?namespace={}",
        "targets/?namespace={}",
        "targets/{}/vault-broker/",
        "targets/{}/vault-broker/match/",
    ):
        real, invented = (tenant.get(f"/api/v1/{route.format(each)}") for each in ("vault", "ghost"))
        assert real.status_code == invented.status_code == 403
        assert real.text == invented.text.replace("ghost", "vault")


def test_controller_page_hides_failing_keys_of_other_namespaces(world):
    def failing(visitor):
        return [each["resource"]["name"] for each in visitor.json("controllers/trigger/")["failing"]]

    eventually(lambda: failing(world.admin) == ["vault-denied"])
    limited = world.user("shop", operator=True)
    assert failing(limited) == []
    assert limited.json("controllers/trigger/")["failingCount"] == 1
    page = limited.get("/controllers/trigger/").text
    assert "1 pass is failing" in page and "No pass is failing" not in page and "vault" not in page


def test_get_on_one_name_shows_that_object_and_not_its_broker(world):
    visitor = world.user("shop", verbs=["get"], names=["billing"], events=None)
    detail = visitor.json("resources/triggers/shop/billing/")
    broker = next(each for each in detail["graph"]["nodes"] if each["kind"] == "Broker")
    assert (broker["health"], detail["events"], detail["mayAct"]) == (None, None, False)
    assert visitor.get("/api/v1/resources/Trigger/shop/large/").status_code == 403
    assert visitor.rows("resources/") == []


def test_overview_makes_one_line_of_all_that_one_cause_holds_up(world):
    groups = [
        each
        for each in world.admin.json("overview/")["causes"]
        if each["cause"]["subject"]["namespace"] == "shop"
    ]
    assert [(each["cause"]["subject"]["name"], each["byKind"]) for each in groups] == [
        ("warehouse", {"Trigger": 7})
    ]
    behind = world.admin.rows("resources/", cause=groups[0]["id"])
    assert [each["name"] for each in behind] == [f"stock-{number}" for number in range(7)]


@pytest.mark.parametrize(
    ("filters", "names"),
    [
        ({"health": "Ready"}, ["default", "billing", "large"]),
        ({"kind": "brokers.eventing.knative.dev"}, ["default"]),
        ({"kind": "TRIGGER", "q": "WAREHOUSE stock-3"}, ["stock-3"]),
        ({"health": "Deleting"}, []),
    ],
)
def test_list_filters(world, filters, names):
    assert [each["name"] for each in world.admin.rows("resources/", namespace="shop", **filters)] == names


def test_paging_neither_repeats_nor_skips_while_objects_come_and_go(world):
    namespace = world.namespace()
    for name in "bcdefg":
        world.trigger(namespace, name, "none")
    world.shown("Trigger", namespace, "g")
    first = world.admin.json("resources/", namespace=namespace, limit=3)
    world.api.delete("Trigger", "d", namespace)
    world.trigger(namespace, "a", "none")
    world.shown("Trigger", namespace, "a")
    second = world.admin.get(first["next"]).json()
    assert [each["name"] for each in first["results"] + second["results"]] == list("bcdefg")
    assert second["next"] is None


def test_etag_holds_until_the_answer_changes(world):
    namespace = world.namespace()
    route = f"/api/v1/resources/?namespace={namespace}"
    known = {"If-None-Match": world.admin.get(route).headers["ETag"]}
    assert world.admin.get(route, headers=known).status_code == 304
    world.trigger(namespace, "new", "none")
    eventually(lambda: world.admin.get(route, headers=known).status_code == 200)


def test_controllers_gates_and_replicas_follow_the_registry_and_the_reports(world):
    controllers = {each["name"]: each for each in world.admin.rows("controllers/")}
    assert set(controllers) == {each.name for each in registry.load().descriptors}
    assert controllers["trigger-controller"]["state"] == "Running"
    assert controllers["pubsub-orphan-controller"]["state"] == "Running"
    gate = next(each for each in world.admin.rows("feature-gates/") if each["name"] == "AlloyDB")
    assert (gate["enabled"], gate["stage"]) == (True, "Beta") and "alloydb-instance-controller" in gate[
        "controllers"
    ]
    assert [(each["leader"], each["stale"]) for each in world.admin.rows("replicas/", role="manager")] == [
        (True, False)
    ]

    detail = eventually(lambda: (found := world.admin.json("controllers/trigger/"))["history"] and found)
    assert detail["replicas"][0]["reconciles"] >= 9
    status = {
        "resource": "triggers.eventing.knative.dev/status",
        "verbs": ["patch"],
        "namespace": "",
        "names": [],
    }
    assert status in detail["permissions"]


def test_preview_starts_from_the_flags_that_run(world):
    running = "--controllers='*' --cloud-provider=gcp"
    preview = world.admin.json("feature-gates/preview/")
    assert (
        preview["flags"]
        == preview["running"]
        == world.admin.rows("replicas/", role="manager")[0]["flags"]
        == running
    )
    assert [each for each in preview["controllers"] if each["changes"]] == []


@pytest.mark.parametrize(
    ("route", "filters", "words"),
    [
        ("conditions/", {"q": "TopicReady", "namespace": "shop"}, "billing"),
        ("conditions/", {"q": "DeadLetterSinkNotConfigured", "namespace": "shop"}, "billing"),
        ("conditions/", {"manager": "Trigger-Contr", "namespace": "shop"}, "billing"),
        ("targets/", {"q": "type = order.paid"}, "billing"),
        ("targets/", {"q": "cesql amount > 100"}, "large"),
        ("controllers/", {"q": "OAuthServerHealth"}, "OAuthServerHealth"),
    ],
)
def test_search_finds_what_the_page_shows(world, route, filters, words):
    assert words in json.dumps(world.admin.rows(route, **filters))


def test_tab_counts_follow_the_search_and_the_cause(world):
    def counts(path):
        return re.findall(r'id="tab-(All|Failing|Ready)".*?count">(\d+)', world.admin.get(path).text)

    assert counts("/resources/?namespace=shop&q=stock-3") == [("All", "1"), ("Failing", "1"), ("Ready", "0")]
    group = next(each for each in world.admin.json("overview/")["causes"] if each["count"] == 7)
    assert counts(f"/resources/?cause={group['id']}") == [("All", "7"), ("Failing", "7"), ("Ready", "0")]
    assert counts("/controllers/?q=trigger-controller") == [("All", "1")]


def test_overview_is_not_calm_to_a_user_without_rights_or_over_a_red_condition(world):
    page = Visitor(world.web.url, world.sandbox.token_for("nobody")).get("/").text
    assert "You see no objects" in page and "Nothing needs attention" not in page

    def report(*conditions):
        document = {
            "apiVersion": "pilothouse.dev/v1alpha1",
            "kind": "ControlPlane",
            "metadata": {"name": "cluster"},
        }
        world.api.apply(
            {**document, "status": {"conditions": list(conditions)}}, "certificate-watcher", "status"
        )

    condition = {
        "type": "CertificatesDegraded",
        "status": "True",
        "reason": "Expired",
        "message": "it has expired",
    }
    report({**condition, "lastTransitionTime": clock.timestamp()})
    try:
        eventually(lambda: "it has expired" in world.admin.get("/resources/ControlPlane/-/cluster/").text)
        causes = world.shown("ControlPlane", "-", "cluster", health="Failing")["causes"]
        assert "Expired" in [each["reason"] for each in causes]
        eventually(lambda: world.admin.json("overview/")["causes"][0]["byKind"] == {"ControlPlane": 1})
    finally:
        report()


def test_timeline_and_root_cause_name_the_edit_that_broke_it(world):
    namespace = world.namespace()
    world.broker(namespace)
    world.trigger(namespace, "edited")
    world.shown("Trigger", namespace, "edited", health="Ready")
    patch = json.dumps({"spec": {"delivery": {"timeout": "soon"}}})
    world.sandbox.kubectl(
        "patch", "trigger", "edited", "-n", namespace, "--type=merge", "--field-manager=ci", "-p", patch
    )
    world.shown("Trigger", namespace, "edited", health="Failing")
    world.sandbox.kubectl("label", "trigger", "edited", "-n", namespace, "--field-manager=sandbox", "a=b")
    detail = eventually(lambda: (found := world.shown("Trigger", namespace, "edited"))["events"] and found)
    edit = detail["causes"][0]["lastEdit"]
    assert (edit["manager"], edit["fields"], edit["created"]) == ("ci", ["spec.delivery"], False)
    story = [(each["what"], each["subject"], each["status"]) for each in reversed(detail["timeline"])]
    assert story[0] == ("Created", "sandbox", "") and story[-1][0] == "Event"
    assert [each for each in story if each[0] == "Edit"] == [("Edit", "ci", "")]
    assert [each[2] for each in story if each[1] == "Ready"][-2:] == ["True", "False"]


def test_preview_says_what_other_flags_would_change(world):
    preview = world.admin.json(
        "feature-gates/preview/", controllers="*, -broker", featureGates="AlloyDB=false"
    )
    assert {each["name"]: each["state"] for each in preview["controllers"] if each["changes"]} == {
        "broker-controller": "Disabled",
        "alloydb-cluster-controller": "Gated",
        "alloydb-instance-controller": "Gated",
        "alloydb-user-controller": "Gated",
        "alloydb-backup-controller": "Gated",
    }
    assert preview["flags"] == "--controllers='*,-broker' --feature-gates=AlloyDB=false --cloud-provider=gcp"


def test_admission_takes_types_from_the_registry_and_expiry_from_the_reports(world):
    for name, admits, expires, renewed in (
        ("current", "brokers", "2999-01-01T00:00:00Z", clock.micro_timestamp()),
        ("silent", "triggers", "2020-01-01T00:00:00Z", "2020-01-01T00:00:00.000000Z"),
    ):
        report = json.dumps(
            {
                "role": "webhook",
                "certificateExpires": expires,
                "extra": {"admits": [f"{admits}.eventing.knative.dev"]},
            }
        )
        metadata = {
            "name": name,
            "namespace": world.sandbox.namespace,
            "labels": {"pilothouse.dev/replica": "webhook"},
            "annotations": {"pilothouse.dev/report": report},
        }
        spec = {"holderIdentity": name, "renewTime": renewed}
        world.api.apply(
            {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec}
        )
    shown = eventually(lambda: len((found := world.admin.json("admission/"))["certificates"]) == 2 and found)
    assert [(each["health"], each["stale"]) for each in shown["certificates"]] == [
        ("Ready", False),
        ("Failing", True),
    ]
    types = {each["kind"]: each for each in shown["types"]}
    assert {"Broker", "Trigger", "ControlPlane", "AlloyDBInstance"} <= set(types)
    assert "googlecloud" in types["Broker"]["match"] and types["Trigger"]["defaults"]
    assert [kind for kind, each in types.items() if each["served"]] == ["Broker"]
    assert "Expired" in world.admin.get("/admission/").text


def test_conditions_are_grouped_by_manager_and_flagged(world):
    def apply(manager, type):
        condition = {"type": type, "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"}
        document = {
            "apiVersion": "pilothouse.dev/v1alpha1",
            "kind": "ControlPlane",
            "metadata": {"name": "cluster"},
        }
        world.api.apply({**document, "status": {"conditions": [condition]}}, manager, "status")

    apply("first", "Shared")
    apply("second", "Shared")
    flagged = eventually(lambda: world.admin.rows("conditions/", flag="CoOwned"))[0]["managers"]
    assert [(each["manager"], each["operation"], each["conditions"][0]["coOwners"]) for each in flagged] == [
        ("first", "Apply", ["second"]),
        ("second", "Apply", ["first"]),
    ]
    manager = "pilothouse-trigger-controller"
    operator, trigger, *_ = (each["managers"][0] for each in world.admin.rows("conditions/", manager=manager))
    assert [each["type"] for each in operator["conditions"]] == ["TriggerControllerDegraded"]
    assert (operator["controller"], operator["wholeList"], trigger["wholeList"]) == (
        "trigger-controller",
        False,
        True,
    )
    assert operator["time"] and operator["conditions"][0]["flags"] == []


def test_object_shows_its_fields_events_and_cloud_resources(world):
    detail = world.admin.json("resources/Trigger/shop/billing/")
    owners = {path: each["manager"] for each in detail["fields"] for path in each["fields"]}
    assert (owners["spec.broker"], owners["status.conditions"]) == (
        "sandbox",
        "pilothouse-trigger-controller",
    )
    topic = detail["cloudResources"][0]["name"]
    assert topic.startswith(f"projects/{world.sandbox.project}/topics/")
    assert world.sandbox.pubsub.topic(topic.rpartition("/")[2]) is not None
    events = eventually(lambda: world.admin.json("resources/Trigger/vault/vault-denied/")["events"])
    assert events[0]["reason"] == "TopicCreationFailed"


def test_targets_are_decoded_searched_and_paged(world):
    (broker,) = world.admin.rows("targets/", q="ORDER.PAID")
    (target,) = broker["targets"]
    assert (broker["name"], broker["targetCount"], target["address"]) == (
        "default",
        2,
        "http://billing.invalid/",
    )
    first = world.admin.json("targets/", namespace="shop", limit=1)
    second = world.admin.get(first["next"]).json()
    assert [page["results"][0]["targets"][0]["name"] for page in (first, second)] == ["billing", "large"]
    assert second["next"] is None


def test_targets_status_says_what_changed_last(world):
    world.trigger("vault", "vault-good", "vault-broker", subscriber={"uri": "http://moved.invalid/"})
    status = eventually(
        lambda: (
            (found := world.admin.json("targets/status/"))["changes"][0]["fields"] == ["address"] and found
        )
    )
    assert (status["changes"][0]["trigger"], status["changes"][0]["what"]) == ("vault-good", "changed")
    assert {
        each["namespace"] for each in world.admin.json("targets/status/", namespace="shop")["changes"]
    } == {"shop"}
    assert 0 < status["storage"]["bytes"] < status["storage"]["limit"]


def test_tester_says_which_triggers_match_and_why_not(world):
    event = {"specversion": "1.0", "id": "1", "source": "/", "type": "order.sent", "amount": 250}
    trial = world.admin.json("targets/shop/default/match/", event=json.dumps(event))
    large, billing = trial["verdicts"]
    assert (large["resource"]["name"], large["matches"], billing["matches"]) == ("large", True, False)
    assert "order.paid" in billing["reason"] and trial["matching"] == 1


def test_passwords_are_masked_on_every_route(world):
    namespace = world.namespace()
    world.cluster(namespace, "inline", {"value": "hunter2-inline"})
    world.broker(namespace)
    world.trigger(namespace, "hook", subscriber={"uri": "https://bob:hunter2@hook.invalid/in?auth=hunter2"})
    world.shown("Trigger", namespace, "hook", health="Ready")
    cluster = world.shown("AlloyDBCluster", namespace, "inline", health="Ready")["object"]
    assert "***" in cluster["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"]
    objects = [
        f"resources/{kind}/{namespace}/{name}/"
        for kind, name in (("AlloyDBCluster", "inline"), ("Trigger", "hook"))
    ]
    for route in (*objects, f"targets/?namespace={namespace}", f"targets/{namespace}/default/"):
        for url in (f"/api/v1/{route}", f"/{route}", f"/{route}{'&' if '?' in route else '?'}tab=yaml"):
            response = world.admin.get(url)
            assert response.status_code == 200 and "hunter2" not in response.text, url
    eventually(lambda: world.admin.rows("targets/", q="hook.invalid"))
    assert world.admin.rows("targets/", q="hunter2") == []


def test_users_and_backups_lead_to_their_clusters_cause_and_show_no_password(world):
    namespace, kinds = world.namespace(), ("AlloyDBUser", "AlloyDBBackup")
    world.cluster(namespace, "members", secret_password("members"))
    world.instance(namespace, "main", "members")
    world.database_user(namespace, "member", "members", {"value": "hunter2-user"})
    world.backup(namespace, "member", "members")
    for kind in kinds:
        eventually(
            lambda kind=kind: (
                world.shown(kind, namespace, "member")["causes"][0]["subject"]["kind"] == "Secret"
            )
        )
    secret = {"metadata": {"name": "members", "namespace": namespace}, "stringData": {"password": "hunter2"}}
    world.api.apply({"apiVersion": "v1", "kind": "Secret", **secret})
    for kind in kinds:
        world.shown(kind, namespace, "member", health="Ready")
        route = f"resources/{kind}/{namespace}/member/"
        for url in (f"/api/v1/{route}", f"/{route}", f"/{route}?tab=yaml"):
            response = world.admin.get(url)
            assert response.status_code == 200 and "hunter2" not in response.text, url


def test_paused_database_shows_desired_against_actual_and_then_its_operation(world):
    namespace = world.namespace()
    world.cluster(namespace, "orders", {"value": "a-long-password"})
    world.instance(namespace, "primary", "orders")
    world.shown("AlloyDBInstance", namespace, "primary", health="Ready")
    route = f"resources/AlloyDBInstance/{namespace}/primary/"
    world.admin.post(f"/api/v1/{route}pause/")
    world.api.patch("AlloyDBInstance", "primary", namespace, {"spec": {"machineConfig": {"cpuCount": 8}}})

    def actual():
        return world.admin.json(route)["actual"] or {}

    def compared_anew():
        """No answer may call the new spec in sync."""
        detail = world.admin.json(route)
        current = detail["object"]["spec"]["machineConfig"]["cpuCount"] == 8 and detail["actual"]["current"]
        return current and [[each for each in detail["actual"]["comparisons"] if each["differs"]]]

    (drift,) = eventually(compared_anew)
    assert drift == [{"field": "spec.machineConfig.cpuCount", "desired": "8", "actual": "4", "differs": True}]
    with world.sandbox.alloydb.hold("instances/primary"):
        world.admin.post(f"/api/v1/{route}resume/")
        assert "/operations/" in eventually(lambda: actual()["operation"])
        assert "Operation running" in world.admin.get(f"/{route}").text


def test_actions_run_as_the_user_and_leave_events(world):
    namespace = world.namespace()
    world.trigger(namespace, "mine", "none")
    user = world.user(namespace, verbs=ACT, events=(*READ, "create"))

    def act(action):
        assert user.post(f"/api/v1/resources/Trigger/{namespace}/mine/{action}/").json()["eventRecorded"]
        return world.api.get("Trigger", "mine", namespace)["metadata"].get("annotations", {})

    assert act("pause")[PAUSED] == "true"
    assert PAUSED not in act("resume")
    assert RECONCILE_NOW in act("reconcile")
    events = {each["reason"]: each["message"] for each in world.api.list("v1/Event", namespace)}
    assert all(user.account in events[reason] for reason in ("Paused", "Resumed", "ReconcileRequested"))
    patches = [each for each in world.sandbox.audit_events() if user.account in each["user"]["username"]]
    assert {each["verb"] for each in patches} == {"patch", "create"}


def test_action_needs_patch_and_says_when_it_left_no_event(world):
    namespace = world.namespace()
    world.trigger(namespace, "mine", "none")
    route = f"/api/v1/resources/Trigger/{namespace}/mine/pause/"
    assert world.user(namespace).post(route).status_code == 403
    assert PAUSED not in world.api.get("Trigger", "mine", namespace)["metadata"].get("annotations", {})
    assert world.user(namespace, verbs=ACT).post(route).json()["eventRecorded"] is False


def test_requests_cost_the_api_server_nothing_but_reviews(world):
    def calls():
        ours = (each for each in world.sandbox.audit_events() if each["user"]["username"] == WEB_USER)
        return {each["auditID"]: (each["verb"], each["objectRef"]["resource"]) for each in ours}

    everything, before = [*routes(world), *pages(world)], calls()
    visitor = world.user("shop", operator=True)
    for each in everything:
        assert visitor.get(each).status_code == 200
    made = {call for id, call in calls().items() if id not in before}
    assert made == {("create", "tokenreviews"), ("create", "subjectaccessreviews")}
    assert "secrets" not in {resource for _, resource in before.values()}


def test_schemathesis_finds_no_server_error_and_no_mismatch(world):
    schema = schemathesis.openapi.from_dict(world.admin.json("schema/"))
    checks = [
        not_a_server_error,
        status_code_conformance,
        content_type_conformance,
        response_schema_conformance,
    ]
    operations = [each.ok() for each in schema.get_all_operations()]
    assert len(operations) > 20
    visitor = Visitor(world.web.url, world.sandbox.token)
    for operation in operations:
        strategies = (operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode)

        @settings(
            max_examples=15,
            derandomize=True,
            deadline=None,
            database=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(next(strategies) | next(strategies))
        def fuzz(case):
            case.call_and_validate(base_url=visitor.url, headers=dict(visitor.headers), checks=checks)

        fuzz()

    # Random names find nothing, so the answers for real objects are checked as well.
    real = ["/api/v1/resources/AlloyDBCluster/vault/vault-db/", "/api/v1/resources/ControlPlane/-/cluster/"]
    for route in [*routes(world), *real]:
        response = visitor.get(route)
        assert response.status_code == 200
        schema.find_operation_by_path("GET", route.removesuffix(EVENT)).validate_response(response)
    assert [each for each in world.web.records() if each["level"] == "error"] == []


def test_searching_conditions_for_one_type_gives_that_row_alone(world):
    (found,) = world.admin.rows("conditions/", kind="ControlPlane", q="TriggerControllerDegraded")
    types = [each["type"] for group in found["managers"] for each in group["conditions"]]
    # The roll-up's message may name it too.
    assert set(types) - {"Degraded"} == {"TriggerControllerDegraded"}


def test_tester_says_which_headers_are_no_attributes(world):
    event = "ce-specversion: 1.0\nce-id: 1\nce-source: /\nce-type: a\namount: 500\nUser-Agent: curl"
    trial = world.admin.json("targets/shop/default/match/", event=event)
    assert (trial["matching"], trial["ignored"]) == (0, ["amount", "user-agent"])


def test_no_condition_or_event_tells_a_subscribers_query(world):
    namespace = world.namespace()
    world.broker(namespace)
    query = "?$format=json&name=o'brien&code=hunter2"
    world.trigger(namespace, "refused", subscriber={"uri": f"http://127.0.0.1:{free_port()}/in{query}"})
    world.trigger(namespace, "invalid", subscriber={"uri": f"ftp://127.0.0.1/in{query}"})
    address = world.api.wait("Broker", "default", namespace)["status"]["address"]["url"]
    world.api.wait("Trigger", "refused", namespace)
    event = {"ce-specversion": "1.0", "ce-id": "1", "ce-type": "a", "ce-source": "/"}
    eventually(
        lambda: (
            Visitor(world.data_plane.url, world.sandbox.token_for("default", namespace))
            .post(urlsplit(address).path, headers=event)
            .ok
        )
    )
    for name in ("refused", "invalid"):
        detail = eventually(
            lambda name=name: (
                (found := world.shown("Trigger", namespace, name, health="Failing"))["events"] and found
            )
        )
        assert "hunter2" not in json.dumps(detail)
    told = [each["status"]["conditions"] for each in world.api.list("Trigger", namespace)]
    assert "hunter2" not in json.dumps([told, world.api.list("v1/Event", namespace)]) + world.manager.log


def test_comparison_is_not_current_after_a_pass_that_failed_before_it_compared(world):
    namespace = world.namespace()
    world.cluster(namespace, "drifting", {"value": "first"})
    eventually(
        lambda: world.shown("AlloyDBCluster", namespace, "drifting", health="Ready")["actual"]["current"]
    )
    world.cluster(namespace, "drifting", secret_password("absent"))
    detail = world.shown("AlloyDBCluster", namespace, "drifting", reason="DependencyNotFound")
    eventually(lambda: not world.shown("AlloyDBCluster", namespace, "drifting")["actual"]["current"])
    assert "In sync" not in world.admin.get(f"/resources/AlloyDBCluster/{namespace}/drifting/").text
    assert "PASSWORD" in detail["causes"][0]["nextStep"]


def test_timeline_has_pauses_and_the_deletion_and_a_paused_deletion_says_what_resuming_does(world):
    namespace = world.namespace()
    world.broker(namespace)
    world.trigger(namespace, "held")
    route = f"/api/v1/resources/Trigger/{namespace}/held"
    world.shown("Trigger", namespace, "held", health="Ready")
    for action, parts in (
        ("pause/?part=delivery", ["delivery"]),
        ("resume/?part=delivery", []),
        ("pause/", ["reconciling"]),
    ):
        assert world.admin.post(f"{route}/{action}").ok
        world.shown("Trigger", namespace, "held", pausedParts=parts)
    assert "resume that first" in world.admin.post(f"{route}/pause/?part=delivery").json()["error"]["message"]
    assert "are: delivery" in world.admin.post(f"{route}/pause/?part=time").json()["error"]["message"]
    world.api.delete("Trigger", "held", namespace)
    detail = world.shown("Trigger", namespace, "held", health="Deleting")
    acts = [
        (each["what"], each["subject"])
        for each in reversed(detail["timeline"])
        if each["what"] not in ("Condition", "Event")
    ]
    assert acts[1:] == [
        ("Paused", "delivery"),
        ("Resumed", "delivery"),
        ("Paused", "reconciling"),
        ("Deleted", ""),
    ]
    (cause,) = detail["causes"]
    assert cause["nextStep"].startswith("Resuming it lets its deletion go ahead")
    assert "does not pause its delivery" in cause["message"]
    assert "Resume and delete" in world.admin.get(route.removeprefix("/api/v1") + "/").text


def test_a_fault_that_comes_back_leaves_a_new_event(world):
    namespace = world.namespace()
    world.broker(namespace)
    for count in (1, 2):
        world.trigger(namespace, "again", delivery={"timeout": "soon"})
        eventually(
            lambda count=count: (
                [each["reason"] for each in world.shown("Trigger", namespace, "again")["events"]]
                == ["InvalidSpec"] * count
            )
        )
        began = world.api.condition("Trigger", "again", namespace)["lastTransitionTime"]
        world.trigger(namespace, "again")
        eventually(
            lambda began=began: (
                world.shown("Trigger", namespace, "again", health="Ready") and clock.timestamp() > began
            )
        )


def test_pages_are_never_stored_and_a_404_keeps_the_frame(world):
    for path in ("/", "/api/", "/nowhere/"):
        response = world.admin.get(path)
        assert response.headers["Cache-Control"] == "no-store"
        assert 'aria-label="Sign out"' in response.text and 'href="/controllers/"' in response.text


def test_targets_and_event_flow_show_every_source_and_why_one_fails(world):
    namespace = world.namespace()
    world.broker(namespace)
    sinks = {
        "feeding": {"ref": {**BROKER, "name": "default"}},
        "broken": {"ref": {**BROKER, "name": "absent"}},
        "direct": {"uri": "http://127.0.0.1:1/"},
    }
    for name, sink in sinks.items():
        world.api.apply(ping_source(namespace, name, schedule="@yearly", sink=sink))
    world.api.apply(pubsub_source(namespace, "unrouted", "absent", sink=sinks["feeding"]))
    world.shown("PingSource", namespace, "broken", health="Failing")

    def shown():
        routed = {
            each["resource"]["name"] for each in world.admin.rows("targets/sources/", namespace=namespace)
        }
        assert routed >= {"feeding", "direct"}
        flow = world.admin.json(f"targets/{namespace}/default/")
        told = [
            {each["resource"]["name"]: each["reason"] for each in flow[part]}
            for part in ("sources", "otherSources")
        ]
        assert told[1] == {"broken": "SinkNotFound", "direct": ""}
        assert told[0].keys() == {"feeding", "unrouted"} and told[0]["unrouted"].startswith("Topic")
        return True

    eventually(shown)
    changes = world.admin.json("targets/status/", namespace=namespace)["changes"]
    assert {"feeding", "direct"} <= {each["source"]["name"] for each in changes if each["source"]}
    assert f"{namespace}/direct" in world.admin.get("/targets/").text
    # This user may list Triggers, but no source.
    user = world.user(namespace)
    assert "direct" not in "".join(
        user.get(each).text for each in ("/targets/", f"/targets/{namespace}/default/")
    )
    assert "You see no Broker" in world.user(world.namespace()).get("/targets/").text


def test_a_brokers_page_gives_the_policy_that_lets_a_refused_sender_in(world):
    namespace, guest = world.namespace(), world.namespace()
    world.broker(namespace)
    sender = Visitor(world.data_plane.url, world.sandbox.token_for("scanner", guest))
    event = {"ce-specversion": "1.0", "ce-id": "1", "ce-type": "a", "ce-source": "/"}
    eventually(lambda: sender.post(f"/{namespace}/default", headers=event).status_code == 403)
    (refused,) = eventually(lambda: world.admin.json(f"targets/{namespace}/default/senders/")["refused"])
    assert (refused["subject"], refused["enforced"]) == (f"system:serviceaccount:{guest}:scanner", True)
    assert refused["subject"] in world.admin.get(f"/resources/Broker/{namespace}/default/").text
    assert world.user(guest).get(f"/api/v1/targets/{namespace}/default/senders/").status_code == 403

    world.carry_out(refused["nextStep"])
    eventually(lambda: sender.post(f"/{namespace}/default", headers=event).status_code == 202)
    neighbour = Visitor(world.data_plane.url, world.sandbox.token_for("app", namespace))
    assert neighbour.post(f"/{namespace}/default", headers=event).status_code == 202
    (policy,) = eventually(lambda: world.admin.json(f"targets/{namespace}/default/senders/")["policies"])
    page = world.admin.get(f"/resources/EventPolicy/{namespace}/{policy['name']}/").text
    assert refused["subject"] in page and f"/resources/Broker/{namespace}/default/#senders" in page
