import asyncio

from hypothesis import given, settings
from hypothesis import strategies as st

from reconcilers.kube.objects import Key
from reconcilers.runtime.loop.queue import Priority, WorkQueue
from reconcilers.runtime.loop.workers import Worker
from reconcilers.runtime.process.clock import backoff

A, B, C = (Key("n", name) for name in "abc")


def drain(queue):
    return [queue.take()[0] for _ in range(len(queue))]


def test_changes_go_ahead_of_resyncs_and_duplicates_fold():
    queue = WorkQueue()
    for key, priority in [
        (A, Priority.RESYNC),
        (B, Priority.RESYNC),
        (C, Priority.BACKLOG),
        (B, Priority.CHANGE),
        (B, Priority.RESYNC),
    ]:
        queue.add(key, priority)
    assert drain(queue) == [B, C, A]


def test_steady_changes_do_not_starve_a_resync():
    queue = WorkQueue()
    queue.add(A, Priority.RESYNC)
    for number in range(100):
        queue.add(Key("n", str(number)))
    assert drain(queue).index(A) < 20


async def test_a_pass_cancels_the_keys_timer_and_a_new_timer_replaces_the_old():
    queue = WorkQueue()
    queue.add_after(A, 0.01, Priority.CHANGE)
    queue.add(A)
    queue.done(queue.take()[0])
    queue.add_after(B, 0.01, Priority.CHANGE)
    queue.add_after(B, 60, Priority.CHANGE)
    queue.add_after(C, 0.02, Priority.RESYNC)
    assert await asyncio.wait_for(queue.wait(), 30)
    assert drain(queue) == [C]
    queue.close()
    assert not await queue.wait()


@settings(derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["add", "take", "done"]), st.sampled_from([A, B, C]), st.sampled_from(Priority)
        )
    )
)
def test_no_key_is_in_two_passes_and_no_add_is_lost(steps):
    queue, active, owed = WorkQueue(), set(), set()
    for action, key, priority in steps:
        if action == "add":
            queue.add(key, priority)
            owed.add(key)
        elif action == "take" and len(queue):
            taken, _ = queue.take()
            assert taken not in active
            active.add(taken)
            owed.remove(taken)
        elif action == "done" and key in active:
            active.remove(key)
            queue.done(key)
    for key in active:
        queue.done(key)
    assert sorted(drain(queue)) == sorted(owed)


def test_backoff_doubles_with_jitter_up_to_its_cap():
    assert 0.4 <= backoff(4) <= 0.8
    assert 150 <= backoff(10_000) <= 300
    assert len({backoff(4) for _ in range(10)}) > 1


def test_one_namespaces_long_line_does_not_delay_anothers_key():
    queue = WorkQueue()
    for number in range(10_000):
        queue.add(Key("greedy", str(number)))
        queue.add(Key("greedy", f"old-{number}"), Priority.RESYNC)
    changed, woken = Key("quiet", "changed"), Key("quiet", "woken")
    queue.add(changed)
    queue.add(woken, Priority.BACKLOG)
    order = [queue.take()[0] for _ in range(32)]
    assert order.index(changed) == 1 and woken in order


async def test_passes_that_hang_leave_a_worker_for_another_namespace():
    queue, working = WorkQueue(16), []
    for number in range(100):
        queue.add(Key("greedy", str(number)))
    waiting = asyncio.create_task(queue.wait())
    while await asyncio.sleep(0) or waiting.done():
        working.append(Worker(queue.workers, queue.take()[0].namespace))
        waiting = asyncio.create_task(queue.wait())
    assert len(working) == 14
    queue.add(Key("quiet", "a"))
    assert await waiting and queue.take()[0] == Key("quiet", "a")


async def test_parked_passes_get_their_workers_back_by_turns():
    queue, resumed, go = WorkQueue(1), [], asyncio.Event()

    async def work(namespace):
        worker = Worker(queue.workers, namespace)
        async with worker.parked():
            await go.wait()
        resumed.append(namespace)
        await asyncio.sleep(0)
        worker.release()

    passes = [asyncio.create_task(work(each)) for each in [*["greedy"] * 50, "quiet"]]
    await asyncio.sleep(0)
    go.set()
    await asyncio.sleep(0)
    passes[30].cancel()
    await asyncio.gather(*passes, return_exceptions=True)
    assert resumed.index("quiet") <= 2 and len(resumed) == 50 and queue.workers.busy == 0
