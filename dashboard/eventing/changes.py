"""What changed between successive targets-configs, since this process started."""

from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Literal

import msgspec
from cachetools import FIFOCache

from dashboard.model.values import Ref, Shown
from reconcilers.eventing.targets.model import BrokerEntry, Target, TargetsConfig

KEPT = 10
_MAX_NAMESPACES = 5000


class Change(Shown, frozen=True):
    """`trigger` is empty where the entry of the Broker, or `Channel:NAME`, changed. For a `source`, both are."""

    time: str
    namespace: str
    broker: str
    trigger: str
    what: Literal["added", "changed", "removed"]
    fields: list[str]
    source: Ref | None = None


class ChangeLog:
    """Kept for each namespace, so that a busy one does not push another's history out."""

    def __init__(self) -> None:
        self.by_namespace = FIFOCache[str, deque[Change]](_MAX_NAMESPACES)
        self._last: TargetsConfig | None = None

    def record(self, config: TargetsConfig, time: str) -> None:
        for change in _differences(self._last, config, time) if self._last else ():
            changes = self.by_namespace.get(change.namespace) or deque(maxlen=KEPT)
            changes.appendleft(change)
            self.by_namespace[change.namespace] = changes
        self._last = config


def _differences(before: TargetsConfig, after: TargetsConfig, time: str) -> Iterator[Change]:
    for key, broker in {**before.brokers, **after.brokers}.items():
        old, new = before.brokers.get(key), after.brokers.get(key)
        was, now = old.targets if old else {}, new.targets if new else {}
        pairs: list[tuple[str, BrokerEntry | Target | None, BrokerEntry | Target | None]] = [("", old, new)]
        pairs += [
            (name, was.get(name), now.get(name)) for name in {**was, **now} if was.get(name) != now.get(name)
        ]
        for name, one, other in pairs:
            called = getattr(one or other, "display_name", "") or name
            if one is None or other is None:
                yield Change(
                    time, broker.namespace, broker.inlet_name, called, "removed" if one else "added", []
                )
            elif fields := _changed_fields(one, other):
                yield Change(time, broker.namespace, broker.inlet_name, called, "changed", fields)
    for key, source in {**before.sources, **after.sources}.items():
        first, second = before.sources.get(key), after.sources.get(key)
        change = partial(
            Change, time, source.namespace, "", "", source=Ref(source.kind, source.namespace, source.name)
        )
        if first is None or second is None:
            yield change("removed" if first else "added", [])
        elif first != second:
            of_sink = [f"sink.{each}" for each in _changed_fields(first.sink, second.sink)]
            yield change(
                "changed", [*(each for each in _changed_fields(first, second) if each != "sink"), *of_sink]
            )


def _changed_fields(one: msgspec.Struct, other: msgspec.Struct) -> list[str]:
    names = zip(one.__struct_fields__, one.__struct_encode_fields__, strict=True)
    return [
        shown for name, shown in names if name != "targets" and getattr(one, name) != getattr(other, name)
    ]
