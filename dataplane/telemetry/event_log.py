"""Logs what went wrong with single events, at a rate that no Trigger or namespace can raise."""

import time
from collections.abc import Hashable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import structlog

from dataplane.cloudevents.event import Event
from dataplane.routing.routes import BrokerRoutes, Route, SourceRoute

log = structlog.get_logger()

# Lines at once, and then lines a second. Each kind of line has its own, so that failures do not hide drops.
_FOR_AN_OBJECT = 20, 1.0
_FOR_A_NAMESPACE = 200, 20.0


@dataclass(slots=True)
class _Bucket:
    most: int
    per_second: float
    spent: float = 0
    at: float = 0
    skipped: int = 0

    def has_room(self, now: float) -> bool:
        self.spent, self.at = max(0, self.spent - (now - self.at) * self.per_second), now
        return self.spent + 1 <= self.most


class EventLog:
    def __init__(self) -> None:
        self._objects: WeakKeyDictionary[Hashable, dict[str, _Bucket]] = WeakKeyDictionary()
        self._namespaces: dict[tuple[str, str], _Bucket] = {}

    def write(self, what: str, about: Route | BrokerRoutes, event: Event | None, **fields: object) -> None:
        """The line's `skipped` says how many like it were left out since the last."""
        now, namespace = time.monotonic(), about.namespace
        own = self._objects.setdefault(about, {}).setdefault(what, _Bucket(*_FOR_AN_OBJECT))
        shared = self._namespaces.setdefault((namespace, what), _Bucket(*_FOR_A_NAMESPACE))
        if not (own.has_room(now) and shared.has_room(now)):
            own.skipped += 1
            return
        own.spent += 1
        shared.spent += 1
        if isinstance(about, SourceRoute):
            fields |= {"kind": about.entry.kind, "name": about.entry.name}
        elif isinstance(about, Route):
            fields |= {"broker": about.target.broker, "trigger": about.target.name}
        else:
            fields["broker"] = about.entry.name
        if event:
            fields |= {name: event.attributes.get(name, "")[:256] for name in ("id", "source")}
        if own.skipped:
            fields["skipped"], own.skipped = own.skipped, 0
        log.warning(what, namespace=namespace, **fields)
