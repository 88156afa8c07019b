"""`ctx.ensure` makes a child equal to its body, takes back a restored child, and leaves others' objects alone."""

import base64
import json
from collections import Counter

import pytest

from reconcilers import api as sdk
from tests.reconcilers.runtime.harness import Widget, crd, descriptor, running, widget

MANAGER = "pilothouse-widget-controller"


class Part(sdk.Object, frozen=True):
    """It declares none of its spec."""

    KIND = sdk.Kind("example.com", "v1", "Part", "parts")
    status: sdk.Status = sdk.Status()


class Deployment(sdk.Object, frozen=True):
    KIND = sdk.Deployment.KIND


SHAPES = {"ConfigMap": sdk.ConfigMap, "Secret": sdk.Secret, "Part": Part, "Deployment": Deployment}
READS = tuple(sdk.Read(each, sdk.Watch.BY_NAME) for each in SHAPES.values())


@pytest.fixture(scope="module", autouse=True)
def kinds(sandbox):
    sandbox.install_crds([crd(Widget.KIND), crd(Part.KIND)])


class Owner:
    """A Widget whose `peer` holds the kind and the body of its child."""

    def __init__(self, sandbox, namespace):
        self.sandbox, self.api, self.namespace = sandbox, sandbox.api, namespace
        self.passes = Counter()

    def running(self, wait_for_child=False):
        async def reconcile(ctx, obj):
            self.passes[obj.metadata.name] += 1
            kind, body = json.loads(obj.spec.peer)
            child = await ctx.ensure(SHAPES[kind], "child", body)
            if wait_for_child:
                sdk.require_ready(child)

        return running(self.sandbox, self.namespace, descriptor(reconcile, reads=READS))

    def wants(self, kind, body, name="a", **expected):
        self.api.apply(widget(self.namespace, name, peer=json.dumps([kind, body])))
        self.api.wait("Widget", name, self.namespace, **expected)
        return self.child(kind)

    def child(self, kind):
        return self.api.get(kind, "child", self.namespace)

    def restore(self, kind, **metadata):
        """Makes the child again as a backup tool does: with a new uid, and under the tool's field manager."""
        saved = self.child(kind)
        self.api.delete(kind, "child", self.namespace)
        kept = {key: saved["metadata"][key] for key in ("name", "namespace", "annotations")}
        return self.api.create({**saved, "metadata": kept | metadata})


@pytest.fixture
def owner(sandbox, namespace):
    return Owner(sandbox, namespace)


def texts(secret):
    return {name: base64.b64decode(value).decode() for name, value in secret["data"].items()}


def pods(*env):
    container = {"name": "app", "image": "app", "ports": [{"containerPort": 80}], "env": list(env)}
    template = {"metadata": {"labels": {"app": "a"}}, "spec": {"containers": [container]}}
    return {"spec": {"selector": {"matchLabels": {"app": "a"}}, "template": template}}


def test_key_and_label_that_leave_the_body_leave_the_child_and_those_of_others_stay(owner):
    with owner.running():
        owner.wants("ConfigMap", {"metadata": {"labels": {"x": "1"}}, "data": {"a": "1", "b": "2"}})
        owner.api.patch("ConfigMap", "child", owner.namespace, {"data": {"theirs": "3"}})
        child = owner.wants("ConfigMap", {"data": {"a": "1"}})
    assert child["data"] == {"a": "1", "theirs": "3"} and "labels" not in child["metadata"]


def test_string_data_is_changed_and_removed(owner):
    with owner.running():
        owner.wants("Secret", {"stringData": {"a": "1", "b": "2"}})
        assert texts(owner.wants("Secret", {"stringData": {"a": "é", "b": "2"}})) == {"a": "é", "b": "2"}
        assert texts(owner.wants("Secret", {"stringData": {"a": "é"}})) == {"a": "é"}


def test_string_data_of_the_first_release_is_removed_too(owner):
    metadata = {"name": "child", "namespace": owner.namespace}
    old = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"a": "1", "b": "2"}}
    owner.api.apply(old, manager=MANAGER)
    with owner.running():
        assert texts(owner.wants("Secret", {"stringData": {"a": "1"}})) == {"a": "1"}


def test_field_that_the_type_does_not_declare_is_changed_removed_and_repaired(owner, eventually):
    with owner.running():
        owner.wants("Part", {"spec": {"size": 1, "tags": [{"a": 1, "b": 2}], "extra": True}})
        wanted = {"size": 2, "tags": [{"a": 1}]}
        assert owner.wants("Part", {"spec": wanted})["spec"] == wanted
        owner.api.patch("Part", "child", owner.namespace, {"spec": {"size": 9}})
        eventually(lambda: owner.child("Part")["spec"] == wanted)


def test_change_made_while_the_manager_was_down_is_noticed(owner, eventually):
    with owner.running():
        owner.wants("Deployment", pods({"name": "A", "value": "1"}, {"name": "B", "value": "2"}))
    owner.api.apply(widget(owner.namespace, "a", peer=json.dumps(["Deployment", pods({"name": "A"})])))
    with owner.running():
        owner.api.wait("Widget", "a", owner.namespace)
    assert owner.child("Deployment")["spec"]["template"]["spec"]["containers"][0]["env"] == [{"name": "A"}]


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("Secret", {"stringData": {"a": "1"}}),
        ("ConfigMap", {"metadata": {"labels": {}, "finalizers": ["example.com/x"]}, "data": {}}),
        ("Deployment", pods({"name": "A", "value": "1"})),
    ],
)
def test_equal_child_gets_no_write_after_a_restart(owner, eventually, kind, body):
    with owner.running():
        owner.wants(kind, body)
    owner.passes.clear()
    owner.api.patch(kind, "child", owner.namespace, {"metadata": {"labels": {"theirs": "x"}}})
    writes = []
    with owner.running() as run:
        exchange = type(run.client)._exchange

        def counted(client, method, path, *more):
            writes.extend([path] if method != "GET" and path.endswith("/child") else [])
            return exchange(client, method, path, *more)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(type(run.client), "_exchange", counted)
            owner.api.patch(kind, "child", owner.namespace, {"metadata": {"labels": {"theirs": "y"}}})
            owner.api.patch("Widget", "a", owner.namespace, {"spec": {"size": 1}})
            owner.api.wait("Widget", "a", owner.namespace)
    assert owner.passes["a"] and writes == []


@pytest.mark.parametrize("references", ["dropped", "stale"])
def test_restored_child_is_taken_back_and_still_follows_its_body(owner, references):
    with owner.running():
        (reference,) = owner.wants("ConfigMap", {"data": {"a": "1", "b": "2"}})["metadata"]["ownerReferences"]
    owner.api.delete("Widget", "a", owner.namespace)
    restored = owner.restore("ConfigMap", ownerReferences=[reference] if references == "stale" else [])
    with owner.running():
        child = owner.wants("ConfigMap", {"data": {"a": "1", "b": "2"}})
        assert child["metadata"]["uid"] == restored["metadata"]["uid"]
        uids = [each["uid"] for each in child["metadata"]["ownerReferences"]]
        assert uids == [owner.api.get("Widget", "a", owner.namespace)["metadata"]["uid"]]
        assert owner.wants("ConfigMap", {"data": {"a": "1"}})["data"] == {"a": "1"}


def test_child_of_another_owner_is_left_alone_until_it_is_handed_over(owner):
    with owner.running():
        owner.wants("ConfigMap", {"data": {"a": "1"}})
    owner.api.delete("Widget", "a", owner.namespace)
    restored = owner.restore("ConfigMap")
    with owner.running():
        assert owner.wants("ConfigMap", {"data": {}}, "b", status="False", reason="NotOwned") == restored
        message = owner.api.condition("Widget", "b", owner.namespace)["message"]
        assert "remove" not in message and "delete" not in message
        owner.sandbox.kubectl(
            "annotate", "--overwrite", "-n", owner.namespace, "configmap/child", message.split()[-1]
        )
        owner.api.wait("Widget", "b", owner.namespace)


def test_owner_is_ready_only_while_its_child_is_ready_for_its_current_spec(owner):
    def report(status, reason=""):
        conditions = [{"type": "Ready", "status": status, "reason": reason, "message": "so it says"}]
        generation = owner.child("Part")["metadata"]["generation"]
        owner.api.patch_status(
            "Part", "child", owner.namespace, {"conditions": conditions, "observedGeneration": generation}
        )

    with owner.running(wait_for_child=True):
        owner.wants("Part", {"spec": {"size": 1}}, status="Unknown", reason="ChildPending")
        report("True")
        owner.api.wait("Widget", "a", owner.namespace)
        owner.wants("Part", {"spec": {"size": 2}}, status="Unknown", reason="ChildPending")
        report("False", "OutOfStock")
        owner.api.wait("Widget", "a", owner.namespace, status="False", reason="OutOfStock")
        assert owner.api.condition("Widget", "a", owner.namespace)["message"] == "Part child: so it says"
