"""Chooses which queues to ask Cloud Monitoring about, since it charges for each series that it returns."""

import math
from collections.abc import Collection, Sequence

from reconcilers.cloud.monitoring import Monitoring, Point
from reconcilers.eventing.queues.specs import OUR_PREFIX

_METRICS = "pubsub.googleapis.com/subscription/"
_COUNT, _AGE = f"{_METRICS}num_undelivered_messages", f"{_METRICS}oldest_unacked_message_age"
# On average, each reading returns at most this many series for the round of all queues, and two more such shares
# for the counts and the ages of the busy ones.
SERIES_A_READING = 100


class Sampler:
    """Reads all queues the less often the more there are. In between, it reads those that may hold something."""

    def __init__(self) -> None:
        self.counts: dict[str, Point] = {}
        self.ages: dict[str, Point] = {}
        self._readings = 0
        self._all_at = -math.inf
        # The reading in which each busy queue was last asked about. It stays busy until it is seen to be empty.
        self._busy: dict[str, int] = {}
        self._stirred_at: dict[str, int] = {}

    async def read(self, monitoring: Monitoring, queues: Collection[str], stirred: Sequence[str]) -> None:
        """`stirred` are known to have had events lately. Raises MonitoringError."""
        self._readings += 1
        now = self._readings
        # A sample comes up to three minutes late, so a queue that was stirred stays busy for some readings.
        self._stirred_at = {id: at for id, at in self._stirred_at.items() if now - at < 4} | dict.fromkeys(
            stirred, now
        )
        everything = (now - self._all_at) * SERIES_A_READING >= max(len(queues), len(self.counts))
        if everything:
            self.counts, self._all_at = await monitoring.newest(_COUNT, "subscription_id", OUR_PREFIX), now
        busy = [
            id for id in queues if id in self._stirred_at or (id in self.counts and self.counts[id].value)
        ]
        self._busy = {id: self._busy.get(id, 0) for id in busy}
        chosen = sorted(busy, key=self._busy.__getitem__)[:SERIES_A_READING]
        self._busy.update(dict.fromkeys(chosen, now))
        if not everything:
            self.counts |= await monitoring.newest(_COUNT, "subscription_id", chosen)
        waiting = {id for id, count in self.counts.items() if count.value}
        ages = await monitoring.newest(_AGE, "subscription_id", [id for id in chosen if id in waiting])
        self.ages = {id: age for id, age in (self.ages | ages).items() if id in waiting}
