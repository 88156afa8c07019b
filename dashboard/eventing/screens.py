"""What eventing's own pages show, and what it adds to the Overview and to an object's page."""

import math
from typing import Annotated
from urllib.parse import quote

from msgspec import Meta

from dashboard.eventing import dead_letters, events, flow, overview, senders, targets, tester
from dashboard.eventing.backlogs import backlogs_in
from dashboard.eventing.deliveries import Deliveries
from dashboard.eventing.model import eventing, holder_of_targets
from dashboard.model.access import Viewer
from dashboard.model.objects.entries import Entry
from dashboard.model.values import Ref, Refusal
from dashboard.web.pages.screens import Screen, link
from reconcilers.eventing.annotations import GIVE_UP, HISTORY
from reconcilers.eventing.channels.admission import names_of
from reconcilers.eventing.policies.types import EventPolicy
from reconcilers.eventing.targets.model import CHANNEL, source_key
from reconcilers.eventing.types import INLET_KINDS, Broker, Channel, Trigger, inlet_key, inlet_name
from reconcilers.kube.decoding import convert

_EXAMPLE_EVENT = "specversion: 1.0\nid: 1\nsource: /shop\ntype: order.created"
_MAX_PASSING = 20


class LettersView(dead_letters.LetterQuery, frozen=True):
    purge: Annotated[bool, Meta(description="Ask whether to purge them.")] = False
    digest: Annotated[str, Meta(max_length=64, description="Of the list that the question is about.")] = ""


class FlowView(flow.FlowQuery, frozen=True):
    tail: Annotated[bool, Meta(description="Show the events that pass.")] = False
    trigger: Annotated[str, Meta(max_length=253, description="Only those that its filter passes.")] = ""


class HistoryView(events.HistoryQuery, frozen=True):
    plan: Annotated[bool, Meta(description="Count the events that a replay would deliver.")] = False


async def targets_screen(viewer: Viewer, query: targets.TargetQuery) -> Screen:
    page = await targets.list_targets(viewer, query)
    status = await targets.get_targets_status(viewer, targets.StatusQuery(query.namespace))
    percent = (
        min(100, math.ceil(100 * status.storage.bytes / (status.storage.limit or 1))) if status.storage else 0
    )
    return {
        "title": "Targets",
        "page": page,
        "status": status,
        "percent": percent,
        "sources": await targets.list_sources(viewer, targets.TargetQuery(query.namespace, query.q)),
        "sees_all": await viewer.may("list", Trigger.KIND, query.namespace),
        "query": query,
        "first": link(query, after=""),
    }


async def sources_screen(viewer: Viewer, query: targets.TargetQuery) -> Screen:
    page = await targets.list_sources(viewer, query)
    return {"title": "Sources", "page": page, "query": query, "first": link(query, after="")}


async def flow_screen(viewer: Viewer, query: FlowView) -> Screen:
    screen = {
        "title": f"Events through {query.ref.name}",
        "flow": await flow.get_flow(viewer, query),
        "query": query,
    }
    if not query.tail:
        return screen
    try:
        tail = await events.tail_events(
            viewer, events.TailQuery(query.namespace, query.broker, query.trigger)
        )
    except Refusal as refusal:
        tail = events.Tail(watching=False, events=[], problem=str(refusal))
    return {**screen, "tail": tail, "passing": tail.events[:_MAX_PASSING]}


async def tester_screen(viewer: Viewer, query: tester.EventQuery) -> Screen:
    """Below the flow. It is not kept live, because an event can be far too long for a socket's URL."""
    may_send = await viewer.may("create", events.BROKER_EVENTS, query.namespace, query.broker)
    screen = {
        "event": query.event or _EXAMPLE_EVENT,
        "q": query.q,
        "may_send": may_send,
        "kind": query.ref.kind,
    }
    try:
        return {**screen, "trial": await tester.match_event(viewer, query) if query.event else None}
    except Refusal as refusal:
        return {**screen, "problem": str(refusal)}


async def history_screen(viewer: Viewer, path: events.ReplayPath) -> Screen:
    return {
        "title": f"Replay history to {path.trigger}",
        "trigger": Ref(Trigger.KIND.name, path.namespace, path.trigger),
        "path": path,
        "progress": await events.get_replay(viewer, path),
        "may_replay": await viewer.may("update", events.BROKER_EVENTS, path.namespace, path.broker),
    }


async def plan_screen(viewer: Viewer, query: HistoryView) -> Screen:
    """Below the progress. It is not kept live, because to count is to read the whole history."""
    may_replay = await viewer.may("update", events.BROKER_EVENTS, query.namespace, query.broker)
    screen = {"query": query, "may_replay": may_replay}
    if not query.plan:
        return screen
    try:
        plan = await events.plan_replay(viewer, query)
    except Refusal as refusal:
        return {**screen, "problem": str(refusal)}
    # The button takes the events that were counted, however long the user waits.
    left_out = dict.fromkeys(("namespace", "broker", "trigger", "plan", "olderThan", "newerThan"), "")
    return {**screen, "plan": plan, "exactly": link(query, **left_out, since=plan.since, before=plan.before)}


async def letters_screen(viewer: Viewer, query: LettersView) -> Screen:
    only_selection = dict.fromkeys(
        ("namespace", "trigger", "limit", "after", "purge", "before", "digest"), ""
    )
    screen = {
        **await _letter_frame(viewer, query, query.of),
        "title": f"Dead letters of {dead_letters.owner_ref(query).name}",
        "query": query,
        "selection": link(query, **only_selection),
        "first": link(query, **only_selection),
    }
    try:
        listing = await dead_letters.list_dead_letters(viewer, query)
    except Refusal as refusal:
        if refusal.status not in (400, 409, 429, 502):
            raise
        return {**screen, "problem": str(refusal)}
    # A button acts on the letters that this very reading counted, whatever comes or goes meanwhile.
    exactly = link(query, **{**only_selection, "before": listing.read, "digest": listing.digest})
    return {**screen, "listing": listing, "exactly": exactly, "changed": query.digest != listing.digest}


async def letter_screen(viewer: Viewer, path: dead_letters.LetterPath) -> Screen:
    letter = await dead_letters.get_dead_letter(viewer, path)
    return {
        **await _letter_frame(viewer, path, letter.trigger),
        "title": f"Dead letter {letter.id}",
        "letter": letter,
    }


async def _letter_frame(viewer: Viewer, path: dead_letters.OwnerPath, trigger: str) -> Screen:
    verbs = {"read": "get", **{str(action): verb for action, verb in dead_letters.VERBS.items()}}
    may = {
        name: await viewer.may(verb, dead_letters.DEAD_LETTERS, path.namespace, path.trigger)
        for name, verb in verbs.items()
    }
    route = f"/dead-letters/{quote(path.namespace)}/{quote(path.trigger, ':')}/"
    owner, entries = dead_letters.owner_ref(path), viewer.model.objects.entries
    gone, noun = False, "Trigger"
    if owner.kind == Broker.KIND.name:
        gone = Ref(Trigger.KIND.name, path.namespace, trigger) not in entries
    elif owner.kind == Channel.KIND.name and (entry := entries.get(owner)):
        names, noun = names_of(convert(Channel, entry.body())), "subscriber"
        gone = trigger not in (*names, *names.values())
    may["replay"] &= not (trigger and gone)
    noun = noun if owner.kind in INLET_KINDS else ""
    return {"owner": owner, "route": route, "may": may, "gone": trigger if gone else "", "target_noun": noun}


async def overview_panel(viewer: Viewer, screen: Screen) -> Screen | None:
    traffic = await overview.activity(viewer)
    return {"template": "eventing/activity.html", "traffic": traffic} if traffic else None


async def target_panel(viewer: Viewer, screen: Screen) -> Screen | None:
    """For a routed Trigger or source."""
    entry, model = screen_entry(viewer, screen), eventing(viewer)
    if entry is None or (target := model.target_of(entry)) is None:
        return None
    namespace, deliveries = entry.ref.namespace, await Deliveries.read(viewer, entry.ref.namespace)
    broker = model.brokers.get(f"{namespace}/{target.broker}")
    parent = viewer.model.objects.entries.get(Ref(Broker.KIND.name, namespace, target.broker))
    holder = broker or model.targets.config.sources.get(source_key(entry.ref.kind, *entry.key))
    return {
        "template": "eventing/target_panel.html",
        "delivery": deliveries.of(entry.ref, target),
        "since": deliveries.counted_since,
        "actions": "eventing/object_actions.html",
        "flow": broker.key if broker and await viewer.may("list", Trigger.KIND, namespace) else "",
        "keeps_dead_letters": bool(holder and holder.dead_letter_queue.topic),
        "has_history": bool(parent and parent.metadata.annotations.get(HISTORY)),
        "give_up": f"kubectl annotate trigger {entry.ref.name} -n {namespace} --overwrite {GIVE_UP}=",
    }


async def inlet_panel(viewer: Viewer, screen: Screen) -> Screen | None:
    """For a routed Broker or Channel."""
    detail = screen["object"]
    name = inlet_name(detail.kind, detail.name)
    inlet = eventing(viewer).brokers.get(inlet_key(detail.namespace, name))
    if inlet is None or detail.kind not in INLET_KINDS:
        return None
    backlogs, path = await backlogs_in(viewer, detail.namespace), flow.FlowQuery(detail.namespace, name)
    sees_targets = await viewer.may("list", holder_of_targets(detail.kind), detail.namespace)
    return {
        "template": "eventing/inlet_panel.html",
        **{queue: backlogs.of(name, queue) for queue in ("broker", "dead_letters")},
        "senders": await senders.get_senders(viewer, path),
        "actions": "eventing/object_actions.html",
        "flow": f"{detail.namespace}/{name}" if sees_targets else "",
        "keeps_dead_letters": bool(inlet.dead_letter_queue.topic),
        # Subscribers have no pages of their own.
        "subscribers": await flow.get_flow(viewer, path) if sees_targets and inlet.type == CHANNEL else None,
    }


async def policy_panel(viewer: Viewer, screen: Screen) -> Screen | None:
    entry = screen_entry(viewer, screen)
    if entry is None or entry.kind.kind != EventPolicy.KIND:
        return None
    return {"template": "eventing/policy_panel.html", **await senders.reach_of(viewer, entry)}


def screen_entry(viewer: Viewer, screen: Screen) -> Entry | None:
    detail = screen["object"]
    return viewer.model.objects.entries.get(Ref(detail.kind, detail.namespace, detail.name))
