"""Pure: the routes that outlive their targets. There can be thousands, and the sweep asks about each kept queue."""

from collections.abc import Iterator
from typing import NamedTuple

from reconcilers.api import Key


class Lingering(NamedTuple):
    broker: str
    queue: str
    order_queue: str
    # Unix seconds.
    end: float


class LingeringRoutes:
    def __init__(self) -> None:
        self._routes: dict[Key, Lingering] = {}
        self._by_queue: dict[str, tuple[Key, ...]] = {}

    def __iter__(self) -> Iterator[tuple[Key, Lingering]]:
        """Over a copy, so that routes may come and go meanwhile."""
        return iter(list(self._routes.items()))

    def get(self, key: Key) -> Lingering | None:
        return self._routes.get(key)

    def feeding(self, queue: str) -> tuple[Key, ...]:
        """The routes that write to the queue of this ID."""
        return self._by_queue.get(queue, ())

    def put(self, key: Key, route: Lingering) -> None:
        """A route that lingers already, on the same inlet and queue, keeps its end."""
        if (old := self.pop(key)) and (old.broker, old.queue) == (route.broker, route.queue):
            route = route._replace(end=old.end)
        self._routes[key] = route
        for queue in {route.queue, route.order_queue} - {""}:
            self._by_queue[queue] = (*self.feeding(queue), key)

    def pop(self, key: Key) -> Lingering | None:
        if route := self._routes.pop(key, None):
            for queue in {route.queue, route.order_queue} - {""}:
                if others := tuple(each for each in self._by_queue.pop(queue) if each != key):
                    self._by_queue[queue] = others
        return route
