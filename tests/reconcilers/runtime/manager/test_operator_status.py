"""Many controllers on one ControlPlane, against the real API server's field ownership."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from reconcilers.kube.cache import Cache
from reconcilers.kube.client import connect
from reconcilers.kube.objects import Condition
from reconcilers.runtime.manager.condition_writer import ConditionWriter
from reconcilers.runtime.manager.controllers.operator_status import OPERATOR_STATUS
from reconcilers.runtime.sdk.control_plane import ControlPlane
from reconcilers.runtime.sdk.descriptor import Claim
from reconcilers.runtime.sdk.outcomes import Stalled
from tests.reconcilers.runtime.harness import Widget, crd, descriptor, running, widget

LONG_AGO = "2001-01-01T00:00:00Z"
HEAD = {"apiVersion": "pilothouse.dev/v1alpha1", "kind": "ControlPlane", "metadata": {"name": "cluster"}}
ROLL_UP = {"Available", "Degraded", "Progressing", "OperatorStatusControllerDegraded"}


class Plane:
    def __init__(self, api):
        self.api = api

    def get(self):
        return self.api.get("ControlPlane", "cluster")

    def conditions(self):
        return {each["type"]: each for each in self.get().get("status", {}).get("conditions", [])}

    def owners(self, type):
        claim = f'k:{{"type":"{type}"}}'
        entries = self.get()["metadata"]["managedFields"]
        return [
            each["manager"]
            for each in entries
            if claim in each["fieldsV1"].get("f:status", {}).get("f:conditions", {})
        ]

    def wait(self, type, status, reason=None):
        self.api.wait("ControlPlane", "cluster", type=type, status=status, reason=reason)
        return self.conditions()[type]

    def configure(self, **spec):
        self.api.patch("ControlPlane", "cluster", "", {"spec": spec})


@pytest.fixture
def plane(sandbox):
    sandbox.api.delete("ControlPlane", "cluster")
    sandbox.api.create({**HEAD, "spec": {"inertia": {"degradedSeconds": 0}}})
    yield Plane(sandbox.api)
    sandbox.api.delete("ControlPlane", "cluster")


def entry(type, status="False", **fields):
    return {"type": type, "status": status, "lastTransitionTime": LONG_AGO, **fields}


async def fine(ctx, _):
    pass


def operator(name, *conditions, reconcile=fine, **fields):
    return descriptor(reconcile, name, ControlPlane, conditions=conditions, **fields)


@pytest.mark.slow
async def test_twenty_controllers_apply_a_thousand_changes_without_conflict_or_loss(sandbox, plane):
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(connect(str(sandbox.kubeconfig)))
        informer = stack.enter_context((await stack.enter_async_context(Cache(client))).watch(ControlPlane))
        await informer.wait_synced()
        turn, together = asyncio.Lock(), asyncio.Barrier(20)

        async def report(number):
            type, wanted = f"C{number}Degraded", []
            own = client.derive(field_manager=f"pilothouse-c{number}")
            racing, in_turn = (
                ConditionWriter(own, informer, lambda: wanted, each) for each in (asyncio.Lock(), turn)
            )
            assert not await racing.sync(), "an empty status is not applied over nothing"
            for change in range(50):
                # The first hundred race inside the API server. The rest take turns, as in one manager.
                status = racing if change < 5 else in_turn
                if change <= 5:
                    # The server retries a loser without end, so those ahead could keep it losing until it times out.
                    await together.wait()
                wanted[:] = [Condition(type, "True" if change % 2 else "False", "Change", str(change))]
                assert await status.sync()
                assert not await status.sync()
                assert informer.get(("", "cluster")).status.condition(type).message == str(change)

        await asyncio.gather(*map(report, range(20)))
    assert {key: count for key, count in client.requests.items() if key[1] != "GET"} == {
        ("200", "PATCH"): 1000
    }
    assert {type: each["message"] for type, each in plane.conditions().items()} == {
        f"C{n}Degraded": "49" for n in range(20)
    }
    assert plane.owners("C7Degraded") == ["pilothouse-c7"]


def test_healthy_system_writes_no_status_even_after_a_restart(sandbox, namespace, plane, eventually):
    controllers = (OPERATOR_STATUS, operator("busy-controller", "BusyAvailable", resync_seconds=0.02))
    with running(sandbox, namespace, *controllers):
        assert plane.wait("Available", "True", "AsExpected")["message"] == "All is well"
        plane.wait("Degraded", "False")
    before = sandbox.api.metrics()
    with running(sandbox, namespace, *controllers) as run:
        eventually(lambda: run.manager.report().controllers[1].reconciles > 20)

    def applies(metrics):
        lines = metrics.splitlines()
        return [
            each
            for each in lines
            if each.startswith("apiserver_request_total") and "controlplanes" in each and "APPLY" in each
        ]

    assert applies(sandbox.api.metrics()) == applies(before) != []
    assert "True" in sandbox.kubectl("get", "controlplane").splitlines()[1].split()


def test_failing_objects_degrade_their_controller_in_aggregate_and_stalled_ones_do_not(
    sandbox, namespace, plane
):
    async def reconcile(ctx, obj):
        if obj.spec.size:
            raise OSError("disk on fire") if obj.spec.size == 1 else Stalled("UserError", "theirs to fix")

    sandbox.install_crds([crd(Widget.KIND)])
    sandbox.api.apply(widget(namespace, "stalled", size=2))
    with running(sandbox, namespace, OPERATOR_STATUS, descriptor(reconcile)):
        plane.wait("WidgetControllerDegraded", "False", "AsExpected")
        sandbox.api.apply(widget(namespace, "a", size=1))
        degraded = plane.wait("Degraded", "True", "WidgetController_SyncError")
        assert degraded["message"] == f"WidgetControllerDegraded: Widget {namespace}/a: OSError: disk on fire"
        sandbox.api.delete("Widget", "a", namespace)
        plane.wait("Degraded", "False")


def test_young_fault_shows_in_the_message_and_counts_when_its_inertia_ends(
    sandbox, namespace, plane, eventually
):
    async def broken(ctx, _):
        async with ctx.step("ThingDegraded"):
            raise Stalled("Broken", "it is")

    plane.configure(inertia={"degradedSeconds": 3600})
    with running(
        sandbox, namespace, OPERATOR_STATUS, operator("thing-controller", "ThingDegraded", reconcile=broken)
    ):
        eventually(lambda: plane.conditions()["Degraded"]["message"] == "ThingDegraded: it is")
        assert (
            plane.conditions()["Degraded"]["status"]
            == plane.conditions()["ThingControllerDegraded"]["status"]
            == "False"
        )
        plane.configure(inertia={"degradedSeconds": 3})
        plane.wait("Degraded", "True", "Thing_Broken")


def test_conditions_of_disabled_and_unknown_controllers_go_and_foreign_ones_stay(
    sandbox, namespace, plane, eventually
):
    plane.api.patch_status(
        "ControlPlane", "cluster", "", {"conditions": [entry("ByHand"), entry("OffControllerDegraded")]}
    )
    for manager, type in (
        ("pilothouse-off-controller", "OffThing"),
        ("pilothouse-gone", "Gone"),
        ("theirs", "Theirs"),
    ):
        plane.api.apply({**HEAD, "status": {"conditions": [entry(type)]}}, manager, "status")
    off = operator("off-controller", "OffThing", disabled_by_default=True)
    with running(sandbox, namespace, OPERATOR_STATUS, off):
        eventually(lambda: set(plane.conditions()) == {*ROLL_UP, "ByHand", "Theirs"})
    assert plane.conditions()["Theirs"] == entry("Theirs")


def test_renamed_controller_takes_over_with_the_time_kept(sandbox, namespace, plane, eventually):
    held = entry("ThingDegraded", reason="Old", message="stale")
    plane.api.apply({**HEAD, "status": {"conditions": [held]}}, "pilothouse-old-controller", "status")
    with running(sandbox, namespace, OPERATOR_STATUS, operator("new-controller", "ThingDegraded")):
        eventually(lambda: plane.owners("ThingDegraded") == ["pilothouse-new-controller"])
    assert plane.conditions()["ThingDegraded"] == entry("ThingDegraded", reason="AsExpected", message="")


def test_condition_written_by_update_is_taken_over_and_can_then_be_released(
    sandbox, namespace, plane, eventually
):
    conditions = [entry("ThingDegraded", message="stale"), entry("ByHand")]
    plane.api.patch_status("ControlPlane", "cluster", "", {"conditions": conditions})
    thing = operator("thing-controller", "ThingDegraded")
    with running(sandbox, namespace, OPERATOR_STATUS, thing):
        eventually(lambda: plane.owners("ThingDegraded") == ["pilothouse-thing-controller"])
        assert plane.conditions()["ThingDegraded"]["message"] == ""
    with running(sandbox, namespace, OPERATOR_STATUS, thing, controllers="*,-thing-controller"):
        eventually(lambda: set(plane.conditions()) == {*ROLL_UP, "ByHand"})


def test_wiped_status_and_a_deleted_control_plane_come_back(sandbox, namespace, plane, eventually):
    with running(sandbox, namespace, OPERATOR_STATUS):
        plane.wait("Available", "True")
        plane.api.patch_status("ControlPlane", "cluster", "", {"conditions": []})
        plane.wait("Available", "True")
        plane.api.delete("ControlPlane", "cluster")
        plane.wait("Available", "True")


def test_management_state_pauses_controllers_and_removed_finalizes_operators(
    sandbox, namespace, plane, eventually
):
    finalized = []

    async def finalize(ctx, _):
        finalized.append(ctx.name)

    async def claim(ctx, _):
        return Claim.MANAGE

    sandbox.install_crds([crd(Widget.KIND)])
    thing = operator("thing-controller", "ThingDegraded", finalize=finalize, claim=claim)
    with running(sandbox, namespace, OPERATOR_STATUS, thing, descriptor(fine)) as run:
        plane.wait("Available", "True")
        plane.configure(managementState="Unmanaged")
        plane.wait("Available", "Unknown", "Unmanaged")
        assert "Unmanaged" in run.state().reason
        created = sandbox.api.apply(widget(namespace, "a"))
        assert "ThingDegraded" in plane.conditions() and not finalized
        plane.configure(managementState="Removed")
        plane.wait("Degraded", "Unknown", "Removed")
        eventually(lambda: "ThingDegraded" not in plane.conditions())
        assert set(finalized) == {"thing-controller"}
        assert sandbox.api.get("Widget", "a", namespace) == created
        plane.configure(managementState="Managed")
        sandbox.api.wait("Widget", "a", namespace)
        plane.wait("ThingDegraded", "False")


def test_pause_and_a_pass_that_learns_nothing_leave_the_conditions_as_they_were(
    sandbox, namespace, plane, eventually
):
    passes = []

    async def blind_after_the_first(ctx, _):
        passes.append(ctx.name)
        if len(passes) > 1:
            raise OSError("cannot look")
        ctx.mark("ThingAvailable", "False", "Down")
        ctx.requeue_after(0.5)

    thing = operator("thing-controller", "ThingAvailable", reconcile=blind_after_the_first)
    with running(sandbox, namespace, OPERATOR_STATUS, thing) as run:
        plane.wait("ThingControllerDegraded", "True")
        plane.configure(managementState="Unmanaged")
        plane.wait("Degraded", "Unknown", "Unmanaged")
        assert run.manager.report().controllers[1].failing_count == 1
    assert plane.conditions()["ThingAvailable"]["reason"] == "Down"
    assert plane.conditions()["ThingControllerDegraded"]["status"] == "True"
