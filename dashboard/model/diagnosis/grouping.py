"""Groups unhealthy objects by root cause. In a mass outage, only those whose inputs changed are walked again."""

import asyncio
import hashlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

from dashboard.model.diagnosis.causes import Diagnosis
from dashboard.model.diagnosis.explanations import CONTROLLER, Cause
from dashboard.model.diagnosis.obstacles import Obstacles
from dashboard.model.objects.entries import Entry
from dashboard.model.values import Health, Ref, Shown

Find = Callable[[Ref], Entry | None]
_EXAMPLES = 3
_MAX_INPUTS = 50
_WALKS_A_TURN = 100


class CauseGroup(Shown, frozen=True):
    """`subjects` counts the objects that have this very fault. `health` is the worst of all that it holds up."""

    id: str
    cause: Cause
    subjects: int
    health: Health
    count: int
    by_kind: dict[str, int]
    examples: list[Ref]


class _Finding(NamedTuple):
    group: str
    cause: Cause
    # What each dependency on the way was, at the time.
    inputs: tuple[tuple[Ref, Entry | None], ...]
    # Whether the cause may also depend on which of the controller's passes are failing.
    provisional: bool


class Grouping:
    """The root causes as viewers with the same rights see them."""

    def __init__(self) -> None:
        self._findings: dict[Entry, _Finding] = {}
        self._states: Hashable = None
        self._failures: Hashable = None
        self.members: dict[str, list[Entry]] = {}
        # Hold this from before you collect the inputs of `update` until you have read its result.
        self.lock = asyncio.Lock()

    async def update(self, unhealthy: Iterable[Entry], find: Find, obstacles: Obstacles) -> None:
        """Regroups the objects. It yields to other tasks, so pass it copies that do not change meanwhile."""
        states, failures = obstacles.fingerprints()
        before = self._findings if states == self._states else {}
        same_failures = failures == self._failures
        self._findings, self.members, self._states, self._failures = {}, {}, states, failures
        diagnosis, walks = Diagnosis(find, obstacles), 0
        for entry in unhealthy:
            finding = before.get(entry)
            if (
                finding is None
                or (finding.provisional and not same_failures)
                or any(find(ref) is not was for ref, was in finding.inputs)
            ):
                finding = _examine(entry, diagnosis, find)
                walks += 1
                if walks % _WALKS_A_TURN == 0:
                    await asyncio.sleep(0)
            self._findings[entry] = finding
            self.members.setdefault(finding.group, []).append(entry)

    def largest(self, most: int) -> list[CauseGroup]:
        """Faults of the control plane first, then failures, then by how many objects each holds up."""

        def rank(group: str) -> tuple[bool, bool, int, Ref]:
            entries = self.members[group]
            harmless = all(each.health is not Health.FAILING for each in entries)
            subject = min(self._findings[each].cause.subject for each in entries)
            return subject.kind != CONTROLLER, harmless, -len(entries), subject

        return [self._describe(group) for group in sorted(self.members, key=rank)[:most]]

    def _describe(self, group: str) -> CauseGroup:
        entries = sorted(self.members[group], key=lambda each: (each.kind.rank, each.key))
        # A Ready object is here only because nothing keeps its status current.
        states = {Health.PROGRESSING, *(each.health for each in entries)}
        return CauseGroup(
            group,
            self._findings[entries[0]].cause,
            len({self._findings[each].cause.subject for each in entries}),
            next(each for each in Health if each in states),
            len(entries),
            dict(Counter(each.ref.kind for each in entries)),
            [each.ref for each in entries[:_EXAMPLES]],
        )


def _examine(entry: Entry, diagnosis: Diagnosis, find: Find) -> _Finding:
    cause = diagnosis.causes(entry)[0]
    inputs: dict[Ref, Entry | None] = {}
    reached = [entry]
    for each in reached:
        for ref, _ in each.dependencies:
            if ref not in inputs and len(inputs) < _MAX_INPUTS:
                inputs[ref] = target = find(ref)
                reached += [target] if target and target.health is not Health.READY else []
    provisional = any(each.behind or each.health is not Health.FAILING for each in reached)
    # Objects that fail in the same words share a cause, as when Pub/Sub is down. Two missing ones do not.
    alike = cause.message if find(cause.subject) else cause.subject.key
    group = hashlib.sha256(repr((cause.subject.kind, cause.reason, alike)).encode()).hexdigest()[:12]
    return _Finding(group, cause, tuple(inputs.items()), provisional)
