"""Walks from an object to the deepest thing that is wrong. It does no I/O: the caller supplies the objects."""

import re
from collections.abc import Callable, Container, Iterator
from typing import Any

import msgspec

from dashboard.model.diagnosis.explanations import (
    Cause,
    advice,
    blocked_cause,
    fill_in,
    hop,
    kubectl,
    missing_cause,
    namespace_cause,
    paused_cause,
    reported_cause,
    reporter_of,
    unreported_cause,
)
from dashboard.model.diagnosis.obstacles import Obstacle, Obstacles
from dashboard.model.objects.entries import ROLL_UP, Dependency, Entry
from dashboard.model.objects.field_managers import finalizer_owners
from dashboard.model.values import Health, Ref
from reconcilers.kube.objects import Condition
from reconcilers.runtime.sdk.conditions import NOT_CHECKED
from reconcilers.runtime.sdk.descriptor import Descriptor

_MAX_DEPTH = 16
_MAX_CAUSES = 20


class Diagnosis:
    """`find` gives an object if it exists and the user may see it. `absent` has objects that are known not to exist.

    Results are cached, so make one for each request.
    """

    def __init__(
        self, find: Callable[[Ref], Entry | None], obstacles: Obstacles, absent: Container[Ref] = ()
    ) -> None:
        self._find = find
        self._absent = absent
        self._obstacles = obstacles
        self._known: dict[Ref, list[Cause]] = {}
        self._walking: set[Ref] = set()

    def causes(self, entry: Entry) -> list[Cause]:
        """The object's root causes, in the order in which to fix them. A Ready one has only what hides its state."""
        if entry.ref not in self._known:
            self._walking.add(entry.ref)
            distinct: dict[tuple[Ref, str], Cause] = {}
            for cause in self._walk(entry):
                distinct.setdefault((cause.subject, cause.reason), cause)
            self._known[entry.ref] = list(distinct.values())[:_MAX_CAUSES]
            self._walking.remove(entry.ref)
        return self._known[entry.ref]

    def _walk(self, entry: Entry) -> Iterator[Cause]:
        controllers = _responsible(entry)
        # A controller that does not act comes first: until it does, the conditions are old and no repair would show.
        for obstacle in self._obstacles.before(entry, controllers):
            yield blocked_cause(entry, obstacle)
        for annotation in entry.pauses if controllers else ():
            yield paused_cause(entry, annotation, controllers[0].name)
        if entry.health is Health.READY:
            return
        if entry.unattended:
            yield from (
                missing_cause(entry, each.ref) for each in entry.dependencies if each.ref in self._absent
            )
        failing = _failing(entry)
        errors = list(self._obstacles.errors(entry, controllers))
        if entry.health is Health.DELETING and entry.metadata.finalizers:
            yield from self._finalizers(entry, failing, errors)
            return
        unreported = entry.behind or not failing
        if unreported:
            yield from (blocked_cause(entry, each) for each in errors)
        for condition in failing:
            yield from self._explain(entry, condition)
        for dependency in entry.dependencies:
            yield from self._through(entry, dependency, entry.verdict)
        if unreported and not (entry.unattended and controllers):
            yield unreported_cause(entry)

    def _explain(self, entry: Entry, condition: Condition) -> Iterator[Cause]:
        """Blames the dependency that the condition is about, or else the object itself."""
        candidates = [each for each in entry.dependencies if each.condition == condition.type]
        named = [each for each in candidates if _names(condition, each.ref)]
        if condition.type != "Ready":
            likely = candidates if len(candidates) == 1 else []
        else:
            # Any fault turns `Ready`. Only the descriptor's reason says that the fault lies in a dependency.
            known = [each for each in candidates if self._find(each.ref)]
            reasons = {each.dependency_reason for each in entry.kind.controllers} - {""}
            likely = known if condition.reason in reasons else []
        for dependency in named or likely:
            if deeper := list(self._through(entry, dependency, condition)):
                yield from deeper
                return
            if self._find(dependency.ref) is None:
                yield reported_cause(entry, condition, dependency.ref)
                return
        reporter = reporter_of(entry, condition)[1]
        denial = self._obstacles.denial(entry, reporter, condition.message) if reporter else None
        yield blocked_cause(entry, denial) if denial else reported_cause(entry, condition, entry.ref)

    def _through(self, entry: Entry, dependency: Dependency, condition: Condition | None) -> Iterator[Cause]:
        target = self._find(dependency.ref)
        if target is None or target.health is Health.READY:
            return
        if target.ref not in self._walking and len(self._walking) < _MAX_DEPTH:
            for cause in self.causes(target):
                # A cached cause comes from an earlier walk, so the depth of this walk does not limit its path.
                if len(cause.path) + 1 < _MAX_DEPTH:
                    yield msgspec.structs.replace(cause, path=(hop(entry, condition), *cause.path))

    def _finalizers(self, entry: Entry, failing: list[Condition], errors: list[Obstacle]) -> Iterator[Cause]:
        added_by = finalizer_owners(entry.managed_fields())
        since = entry.metadata.deletion_timestamp
        for index, finalizer in enumerate(entry.metadata.finalizers):
            ours = _finalizing(entry, finalizer, added_by.get(finalizer, ""))
            owner = ours.name if ours else added_by.get(finalizer, "")
            message = f"Its deletion waits for the finalizer {finalizer}, of {owner or 'an unknown owner'}."
            going = self._obstacles.terminating.get(entry.ref.namespace)
            key = f"{failing[0].reason}/Namespace" if failing else ""
            if ours and entry.pauses and _responsible(entry):
                continue  # the pause is the cause, and no clean-up is under way
            if ours and going and key in ours.next_steps:
                step = advice(
                    entry,
                    [ours],
                    failing[0].reason,
                    failing[0].message,
                    Ref("Namespace", "", entry.ref.namespace),
                )
                yield namespace_cause(entry, going, step, owner)
                continue
            if ours is None:
                guard = f'"path":"/metadata/finalizers/{index}"'
                patch = f'[{{"op":"test",{guard},"value":"{finalizer}"}},{{"op":"remove",{guard}}}]'
                step = (
                    f"Check that {owner or 'its owner'} is running. If it is gone for good, skip its clean-up: "
                    f"{kubectl('patch', entry.ref)} --type=json -p '{patch}'"
                )
            elif errors or failing:
                message += f" {errors[0].message if errors else failing[0].message}"
                step = "Mend that, and the finalizer goes by itself. Removing it by hand would leak what it guards."
                step = fill_in(
                    (
                        advice(entry, [ours], failing[0].reason, failing[0].message, entry.ref)
                        if failing
                        else ""
                    )
                    or step,
                    entry.ref,
                    entry.ref,
                )
            else:
                step = f"Wait for the clean-up. If it takes long, look at the queue and the log of {owner}."
            yield Cause(entry.ref, "FinalizerPending", message, step, owner, since, subject_seen=True)


def _failing(entry: Entry) -> list[Condition]:
    """The bad conditions: False before Unknown, each in the controller's order.

    `Ready` is included only if no other condition has its reason.
    """
    order = [type for each in entry.kind.controllers for type in (*each.conditions, *each.health_conditions)]
    bad = [
        each
        for each in entry.conditions
        if entry.health_of(each) is not Health.READY and entry.decides_health(each)
    ]
    specific = [each for each in bad if each.type not in ("Ready", *ROLL_UP)]
    # A step that was never reached has nothing to tell.
    telling = [each for each in specific if each.message and each.reason != NOT_CHECKED]
    # A fault outside any step, such as an invalid spec, turns `Ready` alone.
    summary = [each for each in bad if each is entry.verdict]
    apart = (
        not entry.is_control_plane and summary and all(summary[0].reason != each.reason for each in telling)
    )
    ranked = sorted(
        telling,
        key=lambda each: (
            entry.health_of(each) is not Health.FAILING,
            order.index(each.type) if each.type in order else len(order),
        ),
    )
    return [*summary, *ranked] if apart and summary[0].message else ranked or specific or summary


def is_unverified(entry: Entry, obstacles: Obstacles) -> bool:
    """Whether nothing keeps its status current now, so that the status is only the last that was written."""
    return entry.unattended or (
        obstacles.may_stop(entry.kind) and any(obstacles.before(entry, _responsible(entry)))
    )


def _responsible(entry: Entry) -> list[Descriptor[Any]]:
    """Our controllers for its kind, unless someone else's is the one that reports on it."""
    ours = {each.field_manager for each in entry.kind.controllers}
    if entry.is_control_plane:
        return [each for each in entry.kind.controllers if each.always_managed]
    foreign = entry.conditions and entry.owners and ours.isdisjoint(each.manager for each in entry.owners)
    held = any(each.finalizers.intersection(entry.metadata.finalizers) for each in entry.kind.controllers)
    if entry.health is Health.DELETING and not held:
        return []
    return [] if foreign and not held else entry.kind.main_controllers


def _finalizing(entry: Entry, finalizer: str, added_by: str) -> Descriptor[Any] | None:
    """Other controllers may use the same finalizer name, so the field managers decide."""
    managers = {added_by, *(each.manager for each in entry.owners)} - {""}
    for each in entry.kind.controllers:
        if finalizer in each.finalizers and (not managers or each.field_manager in managers):
            return each
    return None


def _names(condition: Condition, ref: Ref) -> bool:
    if ref.kind.partition(".")[0].lower() not in f"{condition.reason} {condition.message}".lower():
        return False
    return ref.name in (word.rstrip(".") for word in re.findall(r"[\w.-]+", condition.message))
