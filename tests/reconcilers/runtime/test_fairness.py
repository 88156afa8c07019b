import asyncio

from reconcilers.runtime.process.fairness import CpuThrottle


class Work:
    """Jobs that take no real time, but move the share's clock."""

    def __init__(self):
        self.worked, self.done = 0, []
        self.share = CpuThrottle(lambda: asyncio.get_running_loop().time() + self.worked)

    async def job(self, namespace, seconds):
        async with self.share.turn(namespace):
            self.worked += seconds
            self.done.append(namespace)


async def test_light_work_never_waits():
    work = Work()
    for _ in range(100):
        assert next(work.job("a", 0.00002).__await__(), "done at once") == "done at once"


async def test_heavy_work_takes_turns_by_namespace():
    work = Work()
    await asyncio.gather(*(work.job(namespace, 0.02) for namespace in "aaaabbc"))
    assert "".join(work.done) == "aabcaba"


async def test_waiter_that_is_cancelled_at_any_moment_holds_up_nobody():
    for steps in range(8):
        work = Work()
        await work.job("a", 0.02)
        work.worked += 1
        jobs = [asyncio.create_task(work.job(namespace, 0.012)) for namespace in "abc"]
        while not work.done[1:]:
            await asyncio.sleep(0)
        work.worked += 1
        for _ in range(steps):
            await asyncio.sleep(0)
        jobs[1].cancel()
        await asyncio.wait_for(jobs[2], 30)
        assert work.done[-1] == "c"
