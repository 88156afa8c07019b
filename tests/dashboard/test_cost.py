"""What one user or one tenant can cost runweb, in access reviews and in bytes."""

import json
import re
import time
import tracemalloc

import pytest

from controlplane.sandbox.waiting import eventually
from dashboard.model.objects.kinds import Kinds, slim_document
from reconcilers import registry
from reconcilers.kube.decoding import decode
from tests.dashboard.world import READ, TENANT_GROUPS, Visitor, World, receive_until

pytestmark = pytest.mark.slow

NAMESPACES = [f"team-{number}" for number in range(80)]
KINDS = len(list(Kinds(registry.load())))


@pytest.fixture(scope="module")
def world(module_new_sandbox, module_manage):
    world = World(module_new_sandbox(), module_manage)
    for namespace in NAMESPACES:
        world.trigger(world.sandbox.create_namespace(namespace), "one")
    world.web = world.start_web()
    world.admin = Visitor(world.web.url, world.sandbox.token)
    return world


def reviews(world):
    metrics = world.api.raw("GET", "/metrics").decode()
    return sum(
        map(
            int,
            re.findall(
                r'^apiserver_request_total\{.*"subjectaccessreviews".*\} (\d+)', metrics, re.MULTILINE
            ),
        )
    )


def cost(world, visitor, path):
    before = reviews(world)
    assert visitor.get(path).status_code == 200
    return reviews(world) - before


@pytest.mark.parametrize(
    "path",
    [
        "/resources/?namespace=team-0",
        "/resources/?namespace=team-0&cause=any",
        "/resources/Trigger/team-0/one/",
        "/conditions/?namespace=team-0",
        "/targets/?namespace=team-0",
    ],
)
def test_page_about_one_namespace_asks_about_no_other(world, path):
    assert cost(world, world.user("team-0"), path) <= 2 * KINDS + 3


def test_view_of_all_asks_about_each_namespace_once_and_still_follows_rbac(world):
    user = world.user("team-0")
    assert cost(world, user, "/") >= len(NAMESPACES)
    with user.socket("/api/v1/resources/") as feed:

        def until(*namespaces):
            started = time.monotonic()
            receive_until(
                feed,
                lambda each: (
                    [row["namespace"] for row in each.get("data", {}).get("results", [{"namespace": 0}])]
                    == list(namespaces)
                ),
            )
            return time.monotonic() - started

        until("team-0")
        before = reviews(world)
        receive_until(feed, lambda each: each["type"] == "heartbeat")
        # Two rounds at most, each with the questions about the whole cluster and a few old answers.
        assert reviews(world) - before <= 2 * (KINDS + 4) + 3 < len(NAMESPACES)

        # Asking a few at a time, it would take over a minute to come to this namespace again.
        rules = [{"apiGroups": TENANT_GROUPS, "resources": ["*"], "verbs": READ}]
        world.bind("Role", "guest", "team-9", rules)
        subject = {"kind": "ServiceAccount", "name": user.account, "namespace": "team-0"}
        world.api.patch("RoleBinding", "guest", "team-9", {"subjects": [subject]})
        assert until("team-0", "team-9") < 20
        world.api.delete("Role", "guest", "team-9")
        assert until("team-0") < 20


def test_large_annotation_is_fetched_for_the_objects_own_page(world):
    world.trigger("team-1", "large", annotations={"padding": "x" * 200_000})
    detail = eventually(lambda: world.admin.json("resources/Trigger/team-1/large/"))
    assert detail["object"]["metadata"]["annotations"] == {"padding": "x" * 200_000}


@pytest.mark.parametrize(
    "annotations", [{"padding": "x" * 200_000}, {f"key-{number}": "" for number in range(10_000)}]
)
def test_cached_object_keeps_neither_its_annotations_nor_the_message_that_brought_them(annotations):
    owned = {
        "manager": "tenant",
        "fieldsV1": {"f:metadata": {"f:annotations": {f"f:{name}": {} for name in annotations}}},
    }
    document = {
        "metadata": {"name": "a", "annotations": annotations, "managedFields": [owned]},
        "spec": {"broker": "b"},
    }
    shape = Kinds(registry.load()).named("Trigger").document
    tracemalloc.start()
    try:
        kept = [slim_document(decode(shape, json.dumps(document).encode())) for _ in range(30)]
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held / len(kept) < 20_000
