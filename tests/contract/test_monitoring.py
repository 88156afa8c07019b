import time

import pytest

from reconcilers.cloud.monitoring import MonitoringError, open_monitoring
from tests.contract.target import until

METRICS = "pubsub.googleapis.com/subscription/"


@pytest.fixture
async def monitoring(target):
    async with open_monitoring(target.settings) as client:
        yield client


async def test_backlog_shows_under_the_subscriptions_id_with_its_age(monitoring, queues, target):
    topic, name = await queues.new_queue()
    _, other = await queues.new_queue()
    id, other_id = name.rpartition("/")[2], other.rpartition("/")[2]
    published = time.time()
    await queues.publish(topic, b"a", b"b", b"c")

    async def sampled():
        counts, ages = [
            await monitoring.newest(METRICS + metric, "subscription_id", target.prefix)
            for metric in ("num_undelivered_messages", "oldest_unacked_message_age")
        ]
        complete = id in counts and other_id in counts and id in ages
        return complete and counts[id].value == 3 and ages[id].value > 0 and (counts, ages)

    counts, ages = await until(sampled, min(target.long_seconds, 900))
    assert counts[other_id].value == 0, "an empty queue has a sample too, or it would read as unknown"
    assert ages[id].value <= time.time() - published + 60, "the age is in seconds"
    assert published - 60 < counts[id].time < time.time() + 60
    assert list(await monitoring.newest(METRICS + "num_undelivered_messages", "subscription_id", id)) == [id]
    named = await monitoring.newest(
        METRICS + "num_undelivered_messages", "subscription_id", [id, target.new_id()]
    )
    assert list(named) == [id]


async def test_prefix_that_nothing_has_gives_nothing_and_an_unknown_metric_an_error(monitoring, target):
    assert (
        await monitoring.newest(METRICS + "num_undelivered_messages", "subscription_id", target.new_id())
        == {}
    )
    with pytest.raises(MonitoringError, match="NOT_FOUND"):
        await monitoring.newest(METRICS + "no_such_metric", "subscription_id", target.prefix)
