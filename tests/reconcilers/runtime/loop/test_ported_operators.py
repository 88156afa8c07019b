"""What operators written for kopf commonly do: copy across namespaces, watch a core kind, use a bare CRD, and block."""

import asyncio
import time

import pytest
import structlog

from controlplane.doctor.crds import check_crds
from controlplane.doctor.findings import Cluster
from controlplane.install.installation import Installation
from controlplane.sandbox.waiting import eventually
from dashboard.model.objects.kinds import Kinds
from dashboard.model.values import Ref
from dashboard.why.reading import explain
from reconcilers import api as sdk
from reconcilers.kube.client import connect
from reconcilers.runtime.manager.registry import Registry
from reconcilers.runtime.manager.selection import select
from tests.reconcilers.runtime.harness import Widget, crd, descriptor, running, widget

READS = (sdk.Read(sdk.ConfigMap, sdk.Watch.BY_NAME),)
COPY = {"example.com/copy": "true"}


@pytest.fixture(scope="module", autouse=True)
def kinds(sandbox):
    sandbox.install_crds([crd(Widget.KIND)])


def config_map(namespace, name, **metadata):
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, "namespace": namespace, **metadata},
    }


def test_children_in_other_namespaces_have_no_owner_reference_and_go_with_their_owner(sandbox, namespace):
    api, others = sandbox.api, [sandbox.create_namespace(f"{namespace}-{each}") for each in "ab"]
    api.apply(config_map(others[0], "theirs"))

    async def reconcile(ctx, obj):
        await asyncio.gather(
            *(ctx.ensure(sdk.ConfigMap, "copy", {"data": {"a": "b"}}, each) for each in others)
        )

    with running(sandbox, namespace, descriptor(reconcile, reads=READS)):
        api.apply(widget(namespace, "one"))
        (name,) = api.wait("Widget", "one", namespace)["metadata"]["finalizers"]
        assert [api.get("ConfigMap", "copy", each)["metadata"].get("ownerReferences") for each in others] == [
            None
        ] * 2
        # Its tenant may write the list, but that reaches nothing of anyone else's.
        listed = api.get("Widget", "one", namespace)["metadata"]["annotations"][name]
        forged = f"{listed} configmaps/{others[0]}/theirs secrets/x/y garbage"
        api.patch("Widget", "one", namespace, {"metadata": {"annotations": {name: forged}}})
        api.delete("Widget", "one", namespace)
        eventually(lambda: api.get("Widget", "one", namespace) is None)
    assert [[each["metadata"]["name"] for each in api.list("ConfigMap", there)] for there in others] == [
        ["theirs"],
        [],
    ]


def test_a_child_of_a_namesake_in_another_namespace_is_not_taken(sandbox, namespace):
    api, other = sandbox.api, sandbox.create_namespace(f"{namespace}-a")
    uid = api.apply(widget(other, "one"))["metadata"]["uid"]
    owner = {"apiVersion": "example.com/v1", "kind": "Widget", "name": "one", "uid": uid, "controller": True}
    api.apply(config_map(other, "copy", ownerReferences=[owner]))
    with running(
        sandbox,
        namespace,
        descriptor(lambda ctx, _: ctx.ensure(sdk.ConfigMap, "copy", {}, other), reads=READS),
    ):
        api.apply(widget(namespace, "one"))
        api.wait("Widget", "one", namespace, status="False", reason="NotOwned")


def test_only_objects_with_the_labels_are_reconciled_and_one_that_loses_them_is_let_go(sandbox, namespace):
    api, seen, finalized = sandbox.api, set(), []

    async def reconcile(ctx, obj):
        seen.add(obj.metadata.name)
        if obj.metadata.name == "later":
            raise sdk.Stalled("Empty", "it has no data")

    async def finalize(ctx, obj):
        finalized.append(obj.metadata.name)

    def held():
        return [
            each["metadata"]["name"]
            for each in api.list("ConfigMap", namespace)
            if each["metadata"].get("finalizers")
        ]

    copier = descriptor(
        reconcile,
        kind=sdk.ConfigMap,
        labels="example.com/copy=true",
        finalize=finalize,
        finalizer="example.com/copy",
    )
    for name, labels in (("later", COPY), ("other", {}), ("soon", COPY)):
        api.apply(config_map(namespace, name, labels=labels))
    with running(sandbox, namespace, copier):
        eventually(lambda: held() == ["later", "soon"])
        eventually(lambda: [each["reason"] for each in api.list("v1/Event", namespace)] == ["Empty"])
        api.apply(config_map(namespace, "soon"))
        eventually(lambda: held() == ["later"])
    api.apply(config_map(namespace, "later"))
    with running(sandbox, namespace, copier):
        eventually(lambda: held() == [])
    assert (seen, finalized) == ({"later", "soon"}, ["soon", "later"])
    assert [each.label for each in Kinds(Registry([copier]))] == ["ControlPlane"]


class Bare(Widget, frozen=True):
    KIND = sdk.Kind("example.com", "v1", "Bare", "bares")


def test_a_crd_without_the_status_subresource_is_named_by_why_doctor_and_an_event(sandbox, namespace):
    definition = crd(Bare.KIND)
    del definition["spec"]["versions"][0]["subresources"]
    sandbox.install_crds([definition])
    registry = Registry([descriptor(lambda *_: asyncio.sleep(0), kind=Bare)])

    async def ask():
        async with connect(str(sandbox.kubeconfig)) as client:
            cluster = Cluster(client, Installation(select(registry, "*"), namespace), None)
            failed = [each.message async for each in check_crds(cluster) if "bares" in each.message]
            return failed, (
                await explain(client, Kinds(registry), Ref("Bare", namespace, "one"), namespace)
            ).causes[0]

    with running(sandbox, namespace, *registry.descriptors):
        sandbox.api.apply(widget(namespace, "one", kind="Bare"))
        failed, cause = eventually(
            lambda: (told := asyncio.run(ask()))[1].reason == "NoStatusSubresource" and told
        )
        eventually(
            lambda: [each["reason"] for each in sandbox.api.list("v1/Event", namespace)] == [cause.reason]
        )
    assert failed == ["bares.example.com has no status subresource, so no status is stored"]
    assert cause.next_step.endswith("kubectl edit crd bares.example.com")


@pytest.mark.parametrize("in_a_task", [False, True])
def test_a_controller_that_blocks_is_named_in_the_log_its_report_and_a_metric(sandbox, namespace, in_a_task):
    async def block():
        deadline = time.monotonic() + 30
        while not logs and time.monotonic() < deadline:
            time.sleep(0.05)

    async def reconcile(ctx, obj):
        logs.clear()
        await (asyncio.create_task(block()) if in_a_task else block())

    with (
        structlog.testing.capture_logs() as logs,
        running(sandbox, namespace, descriptor(reconcile)) as handle,
    ):
        sandbox.api.apply(widget(namespace, "one"))
        sandbox.api.wait("Widget", "one", namespace)
    (report,) = handle.manager.report().controllers
    assert report.blocked_seconds >= 1 and report.blocked_at.startswith(f"{__file__}:")
    assert [each["controller"] for each in logs if "blocks the event loop" in each["event"]] == [report.name]
    sample = handle.manager.metrics.registry.get_sample_value
    assert (
        sample("pilothouse_controller_blocked_seconds_total", {"controller": report.name})
        == report.blocked_seconds
    )
