"""Which of a Broker's Triggers an event would match, by the data plane's own code. Nothing is sent."""

import asyncio
import hashlib
import re
from typing import Annotated

from msgspec import Meta

from dashboard.answers.paging import Search, holds_words
from dashboard.eventing.model import eventing, ref_of
from dashboard.eventing.targets import BrokerPath, require_broker, search_text
from dashboard.model.access import Viewer
from dashboard.model.values import Ref, Refusal, Shown
from dataplane.cloudevents import structured
from dataplane.cloudevents.event import InvalidEvent
from dataplane.ingress import attributes_for_matching
from reconcilers.eventing.filters.matching import explain
from reconcilers.eventing.targets.model import CHANNEL, BrokerEntry, Target
from reconcilers.runtime.sdk.settings import Settings

MAX_SHOWN = 100
_LINE = re.compile(r"([\w-]+) *[:=](.*)", re.ASCII)
_REQUEST_LINE = re.compile(r"\APOST \S+ HTTP/[\d.]+\n")
_EVENT_HEADER = re.compile(
    r"^[ \t]*(ce-|content-type *: *application/cloudevents)", re.IGNORECASE | re.MULTILINE
)


class EventQuery(BrokerPath, frozen=True):
    event: Annotated[
        str,
        Meta(
            description="A structured CloudEvent, or a request's headers, or bare attributes, one `name: value` a line."
        ),
    ] = ""
    q: Search = ""


class Verdict(Shown, frozen=True):
    resource: Ref
    matches: bool
    # Why not, where it does not.
    reason: str


class Trial(Shown, frozen=True):
    """`verdicts` has the first 100 of the `found` Triggers that `q` finds, with those that match in front."""

    attributes: dict[str, str]
    matching: int
    trigger_count: int
    verdicts: list[Verdict]
    found: int
    # The headers that are no attributes, so that no filter sees them.
    ignored: list[str]


async def match_event(viewer: Viewer, query: EventQuery) -> Trial:
    """Show which Triggers an event would match, and why the others would not. Nothing is sent."""
    broker = await require_broker(viewer, query)
    attributes = read_event(query.event, viewer.model.settings)
    key = ("event", hashlib.sha256(query.event.encode()).digest(), query.q)
    trial = eventing(viewer).derived(
        broker, key, lambda: asyncio.create_task(_try(viewer, broker, attributes, query))
    )
    return await asyncio.shield(trial)


def read_event(text: str, settings: Settings) -> dict[str, str]:
    """The attributes that filters would see. Raises Refusal for an event that the Broker would refuse."""
    try:
        return attributes_for_matching(*request_in(text), settings)
    except InvalidEvent as error:
        raise Refusal(400, f"event: the Broker would refuse it: {error}") from None


def request_in(text: str) -> tuple[list[tuple[str, str]], bytes]:
    """The headers and the body that the text stands for: a JSON event, a request as it is sent, or bare attributes."""
    text = _REQUEST_LINE.sub("", re.sub(r"\r\n?", "\n", text).lstrip("\ufeff").strip())
    if text.startswith(("{", "[")):
        return [("content-type", structured.CONTENT_TYPE)], text.encode(errors="surrogatepass")
    as_sent = _EVENT_HEADER.search(text)
    head, _, body = text.partition("\n\n") if as_sent else (text, "", "")
    headers = []
    for number, line in enumerate(head.split("\n"), 1):
        if match := _LINE.fullmatch(line.strip(" \t")):
            name = match[1].lower()
            if not as_sent:
                name = "content-type" if name in ("content-type", "datacontenttype") else f"ce-{name}"
            headers.append((name, match[2].strip(" \t")))
        elif line.strip():
            raise Refusal(400, f"event: line {number} is no attribute; write it like ce-type: order.created")
    return headers, body.encode(errors="surrogatepass")


async def miss(viewer: Viewer, target: Target, attributes: dict[str, str]) -> str | None:
    """Why the target would not get the event, or None if it would."""
    # A tenant's filters can be slow, and other viewers must not wait for them.
    async with viewer.model.time_share.turn(target.namespace):
        return explain(target, attributes)


def _ignored(text: str) -> list[str]:
    return [name for name, _ in request_in(text)[0] if not name.startswith("ce-") and name != "content-type"]


def _ref(inlet: BrokerEntry, name: str) -> Ref:
    return ref_of(inlet) if inlet.type == CHANNEL else Ref("Trigger", inlet.namespace, name)


async def _try(viewer: Viewer, broker: BrokerEntry, attributes: dict[str, str], query: EventQuery) -> Trial:
    misses = {name: await miss(viewer, target, attributes) for name, target in broker.targets.items()}
    wanted = holds_words(query.q)
    found = [name for name in misses if not query.q or wanted(search_text(broker, broker.targets[name]))]
    verdicts = [
        Verdict(_ref(broker, name), misses[name] is None, misses[name] or "")
        for name in sorted(found, key=lambda name: (misses[name] is not None, name))[:MAX_SHOWN]
    ]
    return Trial(
        attributes,
        list(misses.values()).count(None),
        len(misses),
        verdicts,
        len(found),
        _ignored(query.event),
    )
