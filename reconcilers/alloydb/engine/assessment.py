"""What an object asks of the cloud, found by reading alone. The controllers act on it, and `plan` prints it."""

from dataclasses import dataclass, replace
from typing import Any

from reconcilers.alloydb.adapters.adapter import Adapter
from reconcilers.alloydb.adapters.validation import IMMUTABLE
from reconcilers.alloydb.admin.client import AlloyDB, Mutation
from reconcilers.alloydb.admin.diff import Desired, Row, compare, mask_of, show
from reconcilers.alloydb.admin.fields import LABELS
from reconcilers.alloydb.admin.mapping import Message, carried_over, to_api, update_body
from reconcilers.alloydb.admin.order import Unreachable
from reconcilers.alloydb.annotations import MADE_FOR, may_recreate
from reconcilers.alloydb.engine.memory import recall
from reconcilers.alloydb.holders import manages, refuse_if_held
from reconcilers.alloydb.records import Memory, is_replaced, pinned_name
from reconcilers.alloydb.references import Resolver
from reconcilers.alloydb.types import R
from reconcilers.api import FieldError, Stalled

# An update can restart a database, so a value that the service does not take is sent no more often for one spec.
MAX_TRIES = 2


@dataclass(frozen=True)
class Assessment:
    desired: Desired
    # `desired` as it is compared and sent: with the labels that others set, and the adapter's adjustments.
    managed: Desired
    actual: Message | None
    memory: Memory
    rows: list[Row]
    transition: Mutation | None
    # Why nothing may be sent, such as an immutable field that differs.
    conflicts: list[FieldError]
    # Says that the data is gone.
    loss: str

    @property
    def given_up(self) -> list[Row]:
        """The fields that still differ although their update was accepted `MAX_TRIES` times."""
        return [
            row for row in self.rows if row.differs and self.memory.tries.get(row.field.mask, 0) >= MAX_TRIES
        ]

    def sends(self, mutation: Mutation) -> dict[str, Any]:
        """What to remember as sent once the mutation has succeeded."""
        sent = self.desired.unreadable
        if LABELS in self.desired.values:
            sent[LABELS.path] = sorted(self.desired.values[LABELS])
        carried = {
            field.path for field in self.desired.values if mutation.creates or field.mask in mutation.mask
        }
        return {path: value for path, value in sent.items() if path in carried}


async def resolve(adapter: Adapter[R], resolver: Resolver, obj: R) -> Desired:
    """Follows the spec's references. Makes no cloud call."""
    name, pinned = await resolver.name(obj), pinned_name(obj)
    if pinned and name != pinned:
        path = next(each.path for each in adapter.name_parts(obj) if each.within(name) != each.within(pinned))
        message = f"{IMMUTABLE}: the spec now gives {name}, but this object stands for {pinned}"
        raise Stalled("UpdateFailed", f"{path}: {message}; undo the edit")
    resolver.check_project(obj, name)
    return await adapter.resolve(resolver, obj, name, adapter.written(obj))


async def assess(
    adapter: Adapter[R], resolver: Resolver, client: AlloyDB, obj: R, desired: Desired
) -> Assessment:
    name = desired.name
    try:
        actual = await adapter.find(client, name)
    except Unreachable:
        if not pinned_name(obj):
            await check_access(adapter, resolver, client, obj, name, None)
        raise
    memory, transition = recall(obj, desired, actual), None
    if actual is not None:
        memory = adapter.remember(obj, desired, actual, memory)
        transition = adapter.transition(obj, desired, actual, memory)
    values = dict(adapter.managed(obj, desired.values, actual, memory))
    if actual is not None and LABELS in values:
        ours = memory.sent[LABELS.path]
        values[LABELS] = {
            key: text for key, text in actual.get("labels", {}).items() if key not in ours
        } | values[LABELS]
    managed = replace(desired, values=values)
    rows = compare(managed, actual, memory.sent)
    conflicts = list(adapter.conflicts(obj, rows, actual))
    explained = {error.path for error in conflicts} | {
        each.path for each in (transition.settles if transition else ())
    }
    conflicts += (
        FieldError(
            adapter.path_of(obj, row.field), f"{IMMUTABLE}: it is {show(row.actual)}, not {show(row.desired)}"
        )
        for row in rows
        if actual is not None and row.differs and not row.field.mask and row.field.path not in explained
    )
    loss = _loss(adapter, obj, desired, actual, memory)
    if not loss:
        await check_access(adapter, resolver, client, obj, name, actual, to_api(desired.values))
    elif actual is not None:
        rows = []  # what has taken the name may be another tenant's
    return Assessment(desired, managed, actual, memory, rows, transition, conflicts, loss)


async def next_mutation(
    adapter: Adapter[R], resolver: Resolver, obj: R, found: Assessment
) -> Mutation | None:
    desired, actual = found.managed, found.actual
    if actual is None:
        creation = await adapter.creation(resolver, obj, desired)
        body = creation.body or {}
        if adapter.holds_data:
            body["labels"] = body.get("labels", {}) | {MADE_FOR: obj.metadata.namespace}
        return replace(creation, body=body, password=desired.password)
    mask = tuple(path for path in mask_of(found.rows) if path not in mask_of(found.given_up))
    if found.transition or not mask:
        return found.transition
    body, based_on = update_body(desired.values, actual, mask), carried_over(desired.values, actual, mask)
    return Mutation("update", desired.name, body, mask, based_on=based_on, password=desired.password)


async def check_access(
    adapter: Adapter[R],
    resolver: Resolver,
    client: AlloyDB,
    obj: R,
    name: str,
    actual: Message | None,
    wanted: Message | None = None,
) -> None:
    """Raises `Stalled` if another object holds the resource, or if the namespace may not have it or build it."""
    await refuse_if_held(resolver, obj, name, (actual or {}).get("uid", ""))
    if actual is None:
        await adapter.check_parent(resolver, client, obj, adapter.parent(name, wanted or {}))
    elif not manages(obj, actual):
        await adapter.check_adoption(resolver, client, obj, name, actual)


def _loss(adapter: Adapter[R], obj: R, desired: Desired, actual: Message | None, memory: Memory) -> str:
    # What a failed create left behind never had any data.
    if not adapter.holds_data or not pinned_name(obj) or memory.failure or may_recreate(obj):
        return ""
    if (actual and not is_replaced(obj, actual.get("uid", ""))) or adapter.keeps_data(
        obj, desired, actual, memory
    ):
        return ""
    taken = f". Another {adapter.noun} has taken the name, and must be deleted before a restore"
    return lost_message(desired.name) + (taken if actual else "")


def lost_message(name: str) -> str:
    return f"{name} was deleted outside Pilothouse, and its data is gone"
