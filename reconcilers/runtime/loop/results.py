"""How a controller's last passes ended, summed up for the ControlPlane and for the replica's report."""

import heapq
from collections.abc import Callable
from typing import Any

from reconcilers.kube.objects import Condition, Key
from reconcilers.runtime.process.masking import mask_text
from reconcilers.runtime.process.reports import FailingKey, ObjectDetail
from reconcilers.runtime.sdk.conditions import AS_EXPECTED, condition
from reconcilers.runtime.sdk.descriptor import Descriptor

_MAX_MESSAGE = 1000


class Results:
    def __init__(self, descriptor: Descriptor[Any], on_change: Callable[[], None]) -> None:
        self.failing: dict[Key, FailingKey] = {}
        self.details: dict[Key, ObjectDetail] = {}
        self._descriptor = descriptor
        self._on_change = on_change
        self._crash = ""
        self._caught_up = False
        self._released = False
        # An operator controller's own conditions, from its last pass.
        self._held: list[Condition] | None = None if descriptor.is_operator else []

    def record(self, key: Key, error: str | None, detail: ObjectDetail | None) -> int:
        """Returns how many passes over the key have failed in a row."""
        if detail is not None:
            self.details[key] = detail
        previous = self.failing.pop(key, None)
        failures = 0
        if error is not None:
            failures = previous.failures + 1 if previous else 1
            self.failing[key] = FailingKey(*key, mask_text(error)[:_MAX_MESSAGE], failures)
        if previous or failures:
            self._on_change()
        return failures

    def outdate(self, key: Key) -> None:
        if detail := self.details.get(key):
            self.details[key] = ObjectDetail(detail.comparisons, outdated=True)

    def forget(self, key: Key) -> None:
        self.details.pop(key, None)
        self.record(key, None, None)

    def hold(self, conditions: list[Condition] | None) -> None:
        self._held, self._released = conditions, conditions is None
        self._on_change()

    def caught_up(self) -> None:
        """Notes that every object has had a pass. Only from then on does having no failures mean that all is well."""
        if not self._caught_up or self._crash:
            self._caught_up, self._crash = True, ""
            self._on_change()

    def crashed(self, error: str) -> None:
        self._crash = error
        self._on_change()

    def worst(self, count: int) -> tuple[FailingKey, ...]:
        return tuple(
            heapq.nsmallest(count, self.failing.values(), key=lambda each: (-each.failures, each.name))
        )

    def conditions(self, live: tuple[Condition, ...]) -> list[Condition] | None:
        """All that the controller should own among the `live` conditions. None while that is not known."""
        if self._released and not self._crash:
            return []
        problem = self._crash or self._failure()
        held = self._held
        if held is None and self._crash:
            held = [each for each in live if each.type in self._descriptor.conditions]
        if held is None or not (problem or self._caught_up or self._descriptor.is_operator):
            return None
        type = self._descriptor.degraded_condition
        degraded = (
            condition(type, "True", "SyncError", problem)
            if problem
            else condition(type, "False", AS_EXPECTED)
        )
        return [*held, degraded]

    def _failure(self) -> str:
        if not self.failing:
            return ""
        first = min(self.failing)
        if self._descriptor.is_operator:
            return self.failing[first].message
        others = f" (and {len(self.failing) - 1} more)" if len(self.failing) > 1 else ""
        return f"{self._descriptor.kind.KIND.name} {first}{others}: {self.failing[first].message}"
