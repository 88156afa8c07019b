"""Keeps one namespace from taking the project's last topics or subscriptions. Kept queues count too."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from reconcilers.api import Waiting
from reconcilers.eventing.queues.specs import namespace_in

QUEUE_SHARE_USED = "QueueShareUsed"
# The last tenth of the quota is only for namespaces that hold under a hundredth of it.
_RESERVE, _SMALL_SHARE = 0.1, 0.01


class Quota:
    """Of one kind of resource. A `limit` of 0 refuses nothing."""

    def __init__(self, kind: str, limit: int) -> None:
        # How many the project has that are not queues of ours.
        self.others = 0
        self._noun = f"{kind.lower()}s"
        self._limit = limit
        self._total = 0
        self._by_namespace = Counter[str]()

    def count(self, id: str, change: int) -> None:
        namespace = namespace_in(id)
        self._total += change
        self._by_namespace[namespace] += change
        if not self._by_namespace[namespace]:
            del self._by_namespace[namespace]

    @contextmanager
    def room_for(self, id: str) -> Iterator[None]:
        """Counts the new resource while it is being created, as many passes create at once."""
        held, used = self._by_namespace[namespace_in(id)], self._total + self.others
        crowded = used >= self._limit * (1 - _RESERVE) and held >= self._limit * _SMALL_SHARE
        if self._limit and crowded and "/" not in id:
            message = (
                f"The project's {self._limit:,} {self._noun} are nearly used up, and the rest are left for "
                f"namespaces that have under {self._limit * _SMALL_SHARE:g}, kept queues included"
            )
            raise Waiting(QUEUE_SHARE_USED, message, "False", after=30)
        self.count(id, 1)
        try:
            yield
        finally:
            self.count(id, -1)
