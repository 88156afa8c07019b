"""An inlet's own events: watching them pass, sending one, and replaying history. The manager does the work."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Literal, TypeVar
from urllib.parse import urlencode

import msgspec
from msgspec import Meta

from dashboard.answers.actions import record_event
from dashboard.answers.paging import Query
from dashboard.answers.resource import ObjectPath, require_entry
from dashboard.eventing import tester
from dashboard.eventing.dead_letters import Age, Attribute, Time, selection_of
from dashboard.eventing.targets import BrokerPath, require_broker
from dashboard.model.access import Viewer
from dashboard.model.values import Ref, Refusal, Shown
from dataplane.ingress import messages_for
from reconcilers.eventing.broker import BROKER
from reconcilers.eventing.deadletters.letters import Selection
from reconcilers.eventing.deadletters.reader import Refused, record_first
from reconcilers.eventing.deadletters.service import WAIT_SECONDS
from reconcilers.eventing.history import replay, service
from reconcilers.eventing.types import INLET_KINDS, Trigger
from reconcilers.kube.objects import Kind

V = TypeVar("V")

# Only RBAC knows this resource, and its names are the routes': `get` reads data, `create` sends, `update` replays.
BROKER_EVENTS = Kind("pilothouse.dev", "v1alpha1", "BrokerEvent", "brokerevents")
_CALL_SECONDS = WAIT_SECONDS + service.PLAN_LIMITS.seconds + 30
# What whoever may see the Triggers may see of an event, as in a list of dead letters.
_PUBLIC = ("id", "type", "source")


class TailQuery(BrokerPath, frozen=True):
    trigger: Annotated[
        str, Meta(max_length=253, description="Only events that this Trigger's filter passes.")
    ] = ""


class ReplayPath(Query, frozen=True):
    namespace: str
    broker: str
    trigger: str


class HistoryQuery(ReplayPath, frozen=True):
    id: Attribute = ""
    type: Attribute = ""
    source: Attribute = ""
    older_than: Age = ""
    newer_than: Age = ""
    since: Time = ""
    before: Time = ""


class PassingEvent(Shown, frozen=True):
    """`data` is base64, and cut to 4 KiB. Without the right to read it, it is null and most attributes are left out."""

    time: str
    attributes: dict[str, str]
    size: int
    data: bytes | None


class Tail(Shown, frozen=True):
    """The latest 100 events, newest first. A Broker is watched from the first request until 30 s after the last."""

    watching: bool
    events: list[PassingEvent]
    problem: str


class Sent(Shown, frozen=True):
    """`count` is the number of Triggers that it matches, and `triggers` has the first 100."""

    id: str
    count: int
    triggers: list[Ref]


class ReplayPlan(Shown, frozen=True):
    """Give `since` and `before` to the replay, so that it takes the same events. Unless `complete`, it may be more."""

    count: int
    complete: bool
    since: str
    before: str


class ReplayProgress(Shown, frozen=True):
    """`sent` events are in the Trigger's queue or past it. `total` is null until the history has been read once."""

    state: Literal["none", "running", "done"]
    sent: int
    total: int | None
    since: str
    before: str


async def tail_events(viewer: Viewer, query: TailQuery) -> Tail:
    """Show the events that pass. For their data you need `get` on `brokerevents.pilothouse.dev`."""
    await require_broker(viewer, query)
    whole = await viewer.may("get", BROKER_EVENTS, query.namespace, query.broker)
    found = await _call(viewer, query, "tail", service.Tail)
    events = [
        PassingEvent(each.time, each.attributes, each.size, each.data)
        if whole
        else PassingEvent(
            each.time, {name: each.attributes.get(name, "") for name in _PUBLIC}, each.size, None
        )
        for each in found.events
    ]
    return Tail(found.watching, events, found.problem)


async def send_event(viewer: Viewer, query: tester.EventQuery) -> Sent:
    """Send an event, whatever the EventPolicies say. You need `create` on `brokerevents.pilothouse.dev`."""
    await _require(viewer, query, "create")
    trial, broker = await tester.match_event(viewer, query), await require_broker(viewer, query)
    ordered = [
        each
        for each in broker.targets.values()
        if each.in_order and await tester.miss(viewer, each, trial.attributes) is None
    ]
    messages = messages_for(*tester.request_in(query.event), broker.decouple_queue.topic, ordered)
    what = f"sent an event of the type {trial.attributes['type'][:200]}"
    await _record(
        viewer, INLET_KINDS[query.ref.kind].KIND, query.namespace, query.ref.name, "EventSent", what, "sent"
    )
    await _call(viewer, query, "send", type(None), body=msgspec.json.encode(messages))
    return Sent(
        trial.attributes["id"], trial.matching, [each.resource for each in trial.verdicts if each.matches]
    )


async def get_replay(viewer: Viewer, path: ReplayPath) -> ReplayProgress:
    """Show how far the replay of history to a Trigger has come."""
    await require_broker(viewer, BrokerPath(path.namespace, path.broker))
    return _progress(await _call(viewer, path, "progress", replay.Progress))


async def plan_replay(viewer: Viewer, query: HistoryQuery) -> ReplayPlan:
    """Count the events that a replay of history would deliver. You need `update` on `brokerevents.pilothouse.dev`."""
    await _require(viewer, query, "update")
    return ReplayPlan(
        *msgspec.structs.astuple(await _call(viewer, query, "plan", replay.Plan, selection_of(query)))
    )


async def start_replay(viewer: Viewer, query: HistoryQuery) -> ReplayProgress:
    """Deliver a Broker's history to one Trigger. You need `update` on `brokerevents.pilothouse.dev`."""
    await _require(viewer, query, "update")
    selection, said = selection_of(query), ("HistoryReplayRequested", "asked to replay history", "replayed")
    await _record(viewer, Trigger.KIND, query.namespace, query.trigger, *said, selection)
    return _progress(await _call(viewer, query, "start", replay.Progress, selection))


async def cancel_replay(viewer: Viewer, path: ReplayPath) -> ReplayProgress:
    """Stop a replay of history, and show how far it had come. You need `update` on `brokerevents.pilothouse.dev`."""
    await _require(viewer, path, "update")
    if (await get_replay(viewer, path)).state != "running":
        raise Refusal(409, "no replay to this Trigger is under way")
    said = ("HistoryReplayCancelled", "cancelled the replay of history", "cancelled")
    await _record(viewer, Trigger.KIND, path.namespace, path.trigger, *said)
    return _progress(await _call(viewer, path, "cancel", replay.Progress))


def _progress(progress: replay.Progress) -> ReplayProgress:
    return ReplayProgress(*msgspec.structs.astuple(progress))


async def _require(viewer: Viewer, path: BrokerPath | ReplayPath, verb: str) -> None:
    if not await viewer.may(verb, BROKER_EVENTS, path.namespace, path.broker):
        raise viewer.forbidden(verb, BROKER_EVENTS, path.namespace)
    await require_broker(viewer, BrokerPath(path.namespace, path.broker))


async def _record(
    viewer: Viewer,
    kind: Kind,
    namespace: str,
    name: str,
    reason: str,
    what: str,
    verb: str,
    selection: Selection | None = None,
) -> None:
    entry = await require_entry(viewer, ObjectPath(kind.resource, namespace, name))
    record: Callable[[str, str], Awaitable[None]] = partial(record_event, viewer, entry.document)
    try:
        await record_first(record, reason, f"{viewer.user.username} {what}", verb, selection)
    except Refused as refusal:
        raise Refusal(refusal.status, str(refusal)) from None


async def _call(
    viewer: Viewer,
    path: BrokerPath | ReplayPath,
    action: str,
    shape: type[V],
    selection: Selection | None = None,
    body: bytes = b"",
) -> V:
    if (acting := viewer.model.fleet().acting(BROKER.name)) is None:
        raise Refusal(502, "no manager is running")
    query = {
        "action": action,
        "namespace": path.namespace,
        "broker": path.broker,
        "trigger": getattr(path, "trigger", ""),
    }
    url = f"shared/{service.EVENTS}?{urlencode(query | msgspec.to_builtins(selection or Selection()))}"
    return await viewer.model.details.call(acting.replica, "POST", url, shape, _CALL_SECONDS, body)
