"""A Trigger's dead letters: list, read, replay and purge. The data plane does the work, after RBAC has been asked."""

import asyncio
import contextlib
import enum
import hashlib
from typing import Annotated, TypeVar
from urllib.parse import urlencode

import msgspec
from msgspec import Meta

from dashboard.answers.actions import record_event
from dashboard.answers.paging import Query
from dashboard.answers.resource import ObjectPath, require_entry
from dashboard.eventing.model import eventing
from dashboard.model.access import Viewer
from dashboard.model.objects.entries import Entry
from dashboard.model.values import Ref, Refusal, Shown
from reconcilers.eventing.reports import dead_letters as wire
from reconcilers.eventing.types import Trigger
from reconcilers.kube.errors import ApiError
from reconcilers.kube.objects import Kind
from reconcilers.runtime.process import clock
from reconcilers.runtime.process.masking import mask_text

V = TypeVar("V")

# Only RBAC knows this resource, and its names are those of Triggers. It is not in Knative's API group, because
# Knative lets every viewer of a namespace read all resources of that group.
DEAD_LETTERS = Kind("pilothouse.dev", "v1alpha1", "DeadLetter", "deadletters")
_CALL_SECONDS = 45

_Attribute = Annotated[
    str, Meta(max_length=1024, description="Only events with this value of the attribute.")
]
_Age = Annotated[
    float, Meta(ge=0, le=1e9, description="Seconds since the event was given up. 0 is no limit.")
]


class Disposal(enum.StrEnum):
    REPLAY = "replay"
    PURGE = "purge"


# The verb that each needs on `deadletters`, and what its Events say.
VERBS = {Disposal.REPLAY: "update", Disposal.PURGE: "delete"}
_DONE = {Disposal.REPLAY: "replayed", Disposal.PURGE: "purged"}


class TriggerPath(Query, frozen=True):
    namespace: str
    trigger: str


class LetterPath(TriggerPath, frozen=True):
    key: str


class Selected(TriggerPath, frozen=True):
    id: _Attribute = ""
    type: _Attribute = ""
    source: _Attribute = ""
    older_than: _Age = 0
    newer_than: _Age = 0


class LetterQuery(Selected, frozen=True):
    limit: Annotated[int, Meta(ge=1, le=500, description="The most letters to list.")] = 50


class DisposalQuery(Selected, frozen=True, kw_only=True):
    key: Annotated[str, Meta(max_length=100, description="Only the letter with this key.")] = ""
    before: Annotated[
        str,
        Meta(
            max_length=40,
            description="Only letters given up before this RFC 3339 time, such as a list's `read`.",
        ),
    ] = ""


class Letter(Shown, frozen=True):
    """`time` is when it was given up. `status` is the subscriber's last, or 0 if there was no answer."""

    key: str
    id: str
    source: str
    type: str
    time: str
    attempts: int
    status: int
    error: str
    size: int


class Letters(Shown, frozen=True):
    """The newest of the `total` that are selected. If not `complete`, the queue was too long to read to its end."""

    resource: Ref
    letters: list[Letter]
    total: int
    complete: bool
    read: str


class OpenLetter(Letter, frozen=True):
    """`data` and the start of the subscriber's `answer` are base64."""

    attributes: dict[str, str]
    data: bytes
    answer: bytes


class Disposed(Shown, frozen=True):
    """If not `complete`, time ran out: send the request again for the rest."""

    resource: Ref
    action: Disposal
    count: int
    complete: bool


async def list_dead_letters(viewer: Viewer, query: LetterQuery) -> Letters:
    """List a Trigger's dead letters, newest first, without their data. Looking removes nothing."""
    trigger = await _trigger(viewer, query)
    listing, read = await _read(viewer, trigger, f"?{urlencode({**_selection(query), 'limit': query.limit})}")
    return Letters(
        trigger.ref, [_letter(each) for each in listing.letters], listing.total, listing.complete, read
    )


async def get_dead_letter(viewer: Viewer, path: LetterPath) -> OpenLetter:
    """Show one dead letter with its data. You need `get` on `deadletters.pilothouse.dev`."""
    trigger = await _trigger(viewer, path, "get")
    listing, _ = await _read(viewer, trigger, f"/events?{urlencode({'key': path.key})}")
    for each in listing.letters:
        if each.content is not None:
            brief = msgspec.structs.asdict(_letter(each))
            return OpenLetter(**brief, **msgspec.structs.asdict(each.content))
    raise Refusal(
        404, f"{trigger.ref} has no dead letter {path.key[:100]!r}; it may have been replayed or purged"
    )


async def replay_dead_letters(viewer: Viewer, query: DisposalQuery) -> Disposed:
    """Deliver dead letters again, to this Trigger alone. You need `update` on `deadletters.pilothouse.dev`."""
    return await _dispose(viewer, query, Disposal.REPLAY)


async def purge_dead_letters(viewer: Viewer, query: DisposalQuery) -> Disposed:
    """Destroy dead letters for good. You need `delete` on `deadletters.pilothouse.dev`."""
    return await _dispose(viewer, query, Disposal.PURGE)


async def _dispose(viewer: Viewer, query: DisposalQuery, action: Disposal) -> Disposed:
    trigger = await _trigger(viewer, query, VERBS[action])
    if query.before and not 0 <= clock.seconds_since(query.before) < 1e9:
        raise Refusal(400, "before: write a time in the past, such as 2026-01-31T12:00:00Z")
    selection = _selection(query) | ({"key": query.key} if query.key else {})
    which = f" ({urlencode(selection)})" if selection else ""
    user, reason = viewer.user.username, action.title()
    try:
        # First, so that nothing is destroyed unseen if this process dies meanwhile.
        await record_event(
            viewer, trigger.document, f"{reason}Requested", f"{user} asked to {action} dead letters{which}"
        )
    except ApiError as error:
        status = error.status if error.status in (401, 403) else 503
        raise Refusal(
            status, f"nothing was {_DONE[action]}, because no Event could be left: {error}"
        ) from None
    if query.before:
        selection["olderThan"] = max(query.older_than, clock.seconds_since(query.before))
    try:
        result = await _call(viewer, trigger, "POST", f"/{action}?{urlencode(selection)}", wire.Result)
    finally:
        eventing(viewer).forget_listings(trigger.ref)
    with contextlib.suppress(ApiError):
        message = (
            f"{user} {_DONE[action]} {result.count} dead letter{'' if result.count == 1 else 's'}{which}"
        )
        await record_event(viewer, trigger.document, f"DeadLetters{_DONE[action].title()}", message)
    return Disposed(trigger.ref, action, result.count, result.complete)


async def _trigger(viewer: Viewer, path: TriggerPath, verb: str = "") -> Entry:
    if verb and not await viewer.may(verb, DEAD_LETTERS, path.namespace, path.trigger):
        raise viewer.forbidden(verb, DEAD_LETTERS, path.namespace)
    return await require_entry(viewer, ObjectPath(Trigger.KIND.resource, path.namespace, path.trigger))


def _selection(query: Selected) -> dict[str, str | float]:
    selection = wire.Selection("", query.id, query.type, query.source, query.older_than, query.newer_than)
    return dict(msgspec.to_builtins(selection))


def _letter(letter: wire.DeadLetter) -> Letter:
    fields = {name: getattr(letter, name) for name in Letter.__struct_fields__}
    return Letter(**{**fields, "error": mask_text(letter.error)})


async def _read(viewer: Viewer, trigger: Entry, rest: str) -> tuple[wire.Listing, str]:
    """To list is to pull every letter of the Broker, so a socket shows the last reading and makes no new one."""

    async def read() -> tuple[wire.Listing, str]:
        listing = await _call(viewer, trigger, "GET", rest, wire.Listing)
        return listing, clock.micro_timestamp()

    return await asyncio.shield(eventing(viewer).listing(trigger.ref, rest, read, reuse=viewer.following))


async def _call(viewer: Viewer, trigger: Entry, method: str, rest: str, shape: type[V]) -> V:
    namespace, name = trigger.key
    broker = f"{namespace}/{eventing(viewer).broker_of(trigger)}"
    replicas = [each for each in viewer.model.fleet().live("broker") if each.report.serving]
    if not replicas:
        raise Refusal(502, "no data-plane replica is serving; `pilothouse events` does the same without one")
    # Every web replica picks the same one for a Broker, which lets the readers of its dead letters take turns.
    replica = max(replicas, key=lambda each: hashlib.sha256(f"{broker} {each.identity}".encode()).digest())
    path = f"{wire.ROUTE.removeprefix('/detail/')}/{namespace}/{name}{rest}"
    return await viewer.model.details.call(replica, method, path, shape, _CALL_SECONDS)
