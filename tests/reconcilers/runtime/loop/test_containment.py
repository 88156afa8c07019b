"""Nothing that a controller's own code raises or awaits ends its loop, a shared watch or the manager."""

import asyncio
import sys
import threading
from collections import Counter
from contextlib import asynccontextmanager

import pytest

from reconcilers import api as sdk
from tests.reconcilers.runtime.harness import Widget, crd, descriptor, running, widget


@pytest.fixture(scope="module", autouse=True)
def widgets(sandbox):
    sandbox.install_crds([crd(Widget.KIND)])


async def cancelled_future():
    future = asyncio.get_running_loop().create_future()
    future.cancel()
    await future


async def cancel_itself():
    asyncio.current_task().cancel()
    await asyncio.sleep(60)


async def leave():
    sys.exit(3)


async def in_a_group(*errors):
    async def fail(error):
        raise error

    async with asyncio.TaskGroup() as tasks:
        for error in errors:
            tasks.create_task(fail(error))


@pytest.mark.parametrize(
    ("fault", "said"),
    [(cancelled_future, "was cancelled"), (cancel_itself, "was cancelled"), (leave, "sys.exit(3)")],
)
def test_pass_that_is_cancelled_or_exits_says_so_and_is_tried_again(sandbox, namespace, fault, said):
    mended = threading.Event()

    async def reconcile(ctx, _):
        if not mended.is_set():
            await fault()

    with running(sandbox, namespace, descriptor(reconcile)):
        sandbox.api.apply(widget(namespace, "a"))
        sandbox.api.wait("Widget", "a", namespace, status="False")
        assert said in sandbox.api.condition("Widget", "a", namespace)["message"]
        mended.set()
        sandbox.api.wait("Widget", "a", namespace)


@pytest.mark.parametrize("where", ["shared", "stand_down"])
def test_cancelled_future_outside_a_pass_is_tried_again(sandbox, namespace, where):
    tries = []

    async def fails_once(_=None):
        tries.append(1)
        if len(tries) == 1:
            await cancelled_future()

    @asynccontextmanager
    async def value(_):
        yield await fails_once()

    async def reconcile(ctx, _):
        pass

    fields = {"shared": (value,)} if where == "shared" else {"stand_down": fails_once}
    with running(sandbox, namespace, descriptor(reconcile, **fields)):
        sandbox.api.apply(widget(namespace, "a"))
        sandbox.api.wait("Widget", "a", namespace)


def test_conflict_inside_a_task_group_starts_the_pass_over(sandbox, namespace):
    passes = Counter()

    async def reconcile(ctx, obj):
        passes["a"] += 1
        if passes["a"] == 1:
            await ctx.run_blocking(sandbox.api.patch, "Widget", "a", namespace, {"spec": {"size": 1}})
        async with ctx.step("Annotated"), asyncio.TaskGroup() as tasks:
            tasks.create_task(ctx.annotate({"example.com/seen": "yes"}))

    with running(sandbox, namespace, descriptor(reconcile, conditions=("Annotated",))) as run:
        sandbox.api.apply(widget(namespace, "a"))
        assert sandbox.api.wait("Widget", "a", namespace)["metadata"]["annotations"] == {
            "example.com/seen": "yes"
        }
        assert run.manager.report().controllers[0].errors == 0


def test_outcome_from_a_task_group_keeps_its_meaning_and_the_gravest_counts(sandbox, namespace):
    async def reconcile(ctx, obj):
        async with ctx.step("Done"):
            await in_a_group(sdk.Waiting("Soon", "wait"), *[sdk.Stalled("Stuck", "no")] * obj.spec.size)

    with running(sandbox, namespace, descriptor(reconcile, conditions=("Done",))) as run:
        sandbox.api.apply(widget(namespace, "waits"))
        sandbox.api.apply(widget(namespace, "stalls", size=1))
        sandbox.api.wait("Widget", "waits", namespace, status="Unknown", reason="Soon")
        sandbox.api.wait("Widget", "stalls", namespace, status="False", reason="Stuck")
        assert run.manager.report().controllers[0].errors == 0


def test_parking_in_several_tasks_at_once_loses_no_worker(sandbox, namespace):
    async def reconcile(ctx, _):
        await asyncio.gather(*(ctx.park(asyncio.sleep(0)) for _ in range(3)))

    with running(sandbox, namespace, descriptor(reconcile, workers=1)):
        for name in "abc":
            sandbox.api.apply(widget(namespace, name))
            sandbox.api.wait("Widget", name, namespace)


def inverse(obj):
    return 1 / obj.spec.size


def test_index_or_view_that_raises_for_one_object_costs_only_that_object(sandbox, namespace, eventually):
    async def reconcile(ctx, obj):
        ctx.set_status(
            note=",".join(each.metadata.name for each in await ctx.find(Widget, inverse, 1, view=inverse))
        )

    def note():
        return sandbox.api.wait("Widget", "a", namespace)["status"].get("note")

    sandbox.api.apply(widget(namespace, "early", size=0))
    with running(sandbox, namespace, descriptor(reconcile)) as run:
        sandbox.api.apply(widget(namespace, "a", size=1))
        assert note() == "a"
        for name, size in (("late", 0), ("b", 1), ("early", 1), ("b", 0)):
            sandbox.api.apply(widget(namespace, name, size=size))
        eventually(lambda: note() == "a,early")
        assert run.manager.unhealthy() == ""


def test_blocking_call_holds_up_no_other_pass(sandbox, namespace):
    second_ran = threading.Event()

    async def reconcile(ctx, obj):
        if obj.metadata.name == "first":
            assert await ctx.run_blocking(second_ran.wait, timeout=60)
        second_ran.set()

    for name in ("first", "second"):
        sandbox.api.apply(widget(namespace, name))
    with running(sandbox, namespace, descriptor(reconcile)):
        sandbox.api.wait("Widget", "first", namespace)


def test_context_offers_only_its_documented_names_and_a_finite_deadline(sandbox, namespace):
    seen = {}

    async def reconcile(ctx, _):
        seen["names"] = {name for name in dir(ctx) if not name.startswith("_")}
        seen["seconds"] = ctx.check_leadership()

    with running(sandbox, namespace, descriptor(reconcile)):
        sandbox.api.apply(widget(namespace, "a"))
        sandbox.api.wait("Widget", "a", namespace)
    assert seen == {"names": {name for name in dir(sdk.Context) if not name.startswith("_")}, "seconds": 15}
