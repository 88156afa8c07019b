from reconcilers.cloud.monitoring import Point
from reconcilers.eventing.reports.sampler import Sampler

MINUTES_A_DAY = 1440


class Metered:
    """Stands for Cloud Monitoring, with one value for both metrics of a queue."""

    def __init__(self, queues):
        self.values, self.series = {f"cre-{number}": 0 for number in range(queues)}, 0

    async def newest(self, metric, label, wanted):
        ids = self.values if isinstance(wanted, str) else wanted
        self.series += len(ids)
        return {id: Point(self.values[id], 0) for id in ids}


async def test_a_day_with_ten_thousand_full_queues_returns_a_bounded_number_of_series():
    monitoring, sampler = Metered(10_000), Sampler()
    monitoring.values = dict.fromkeys(monitoring.values, 1)
    for _ in range(200):
        await sampler.read(monitoring, monitoring.values, [])
    assert monitoring.series / 200 * MINUTES_A_DAY * 30 < 13_000_000
    assert len(sampler.ages) == 10_000, "the busy ones take turns"


async def test_a_stirred_queue_is_read_at_once_and_until_it_is_empty_and_any_other_by_the_round():
    monitoring, sampler = Metered(1000), Sampler()

    async def counts_after(readings, stirred=()):
        for _ in range(readings):
            await sampler.read(monitoring, monitoring.values, stirred)
        return [sampler.counts[id].value for id in ("cre-1", "cre-2")]

    assert await counts_after(1) == await counts_after(1, ["cre-1"]) == [0, 0]
    monitoring.values |= {"cre-1": 5, "cre-2": 7}  # its sample comes late
    assert await counts_after(6) == [5, 0]
    monitoring.values["cre-1"] = 0
    assert await counts_after(1) == [0, 0]
    assert await counts_after(2) == [0, 7]
    assert list(sampler.ages) == ["cre-2"]
