"""Dead letters: list, read, replay and purge. The manager does the work, after RBAC has been asked."""

import asyncio
from functools import partial
from typing import Annotated, Any, NamedTuple, TypeVar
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
from reconcilers.eventing.broker import BROKER
from reconcilers.eventing.channels.controller import CHANNEL
from reconcilers.eventing.deadletters import letters as wire
from reconcilers.eventing.deadletters import service
from reconcilers.eventing.deadletters.reader import Disposal, Refused, dispose
from reconcilers.eventing.feature import SOURCES
from reconcilers.eventing.types import INLET_KINDS, Broker, Trigger, inlet_name
from reconcilers.kube.objects import Kind
from reconcilers.runtime.process.masking import mask_text
from reconcilers.runtime.sdk.descriptor import Descriptor

V = TypeVar("V")

# Only RBAC knows this resource, and its names are those in the routes. It is not in Knative's API group, because
# Knative lets every viewer of a namespace read all resources of that group.
DEAD_LETTERS = Kind("pilothouse.dev", "v1alpha1", "DeadLetter", "deadletters")
# The verb that each needs on `deadletters`.
VERBS = {Disposal.REPLAY: "update", Disposal.PURGE: "delete"}
_CONTROLLERS: tuple[Descriptor[Any], ...] = (BROKER, CHANNEL, *SOURCES)
_KEEPERS = {each.kind.KIND.name: each for each in _CONTROLLERS}
_CALL_SECONDS = service.WAIT_SECONDS + service.LIMITS.seconds + 30

Attribute = Annotated[str, Meta(max_length=1024, description="Only events with this value of the attribute.")]
Age = Annotated[str, Meta(max_length=40, description="An age, in seconds or such as 2h.")]
Time = Annotated[str, Meta(max_length=40, description="An RFC 3339 time.")]


class OwnerPath(Query, frozen=True):
    namespace: str
    trigger: Annotated[
        str, Meta(description="A Trigger's name, or KIND:NAME for a source, a Channel or a Broker.")
    ]


class LetterPath(OwnerPath, frozen=True):
    key: str


class Selected(OwnerPath, frozen=True):
    of: Annotated[
        str,
        Meta(max_length=253, description="Only those of this Trigger or subscriber, which may be deleted."),
    ] = ""
    id: Attribute = ""
    type: Attribute = ""
    source: Attribute = ""
    older_than: Age = ""
    newer_than: Age = ""
    since: Time = ""
    before: Annotated[
        str,
        Meta(
            max_length=40,
            description="Only letters given up before this RFC 3339 time, such as a list's `read`. Ages count from it.",
        ),
    ] = ""


class LetterQuery(Selected, frozen=True):
    limit: Annotated[int, Meta(ge=1, le=500, description="The most letters to list.")] = 50
    after: Annotated[str, Meta(max_length=100, description="Where the page starts. Take it from `next`.")] = (
        ""
    )


class DisposalQuery(Selected, frozen=True, kw_only=True):
    key: Annotated[str, Meta(max_length=100, description="Only the letter with this key.")] = ""
    digest: Annotated[
        str,
        Meta(
            max_length=64,
            description="A list's `digest`. Nothing is done unless the same letters are selected.",
        ),
    ] = ""


class Letter(Shown, frozen=True):
    """`time` is when it was given up. `status` is the subscriber's last, or 0 if there was no answer."""

    key: str
    trigger: str
    id: str
    source: str
    type: str
    time: str
    attempts: int
    status: int
    error: str
    size: int


class Letters(Shown, frozen=True):
    """The newest of the `total` that are selected. If not `complete`, there may be more, and `problem` says why."""

    resource: Ref
    letters: list[Letter]
    total: int
    complete: bool
    problem: str
    read: str
    digest: str
    next: Annotated[str | None, Meta(description="The query string of the next page, or null on the last.")]


class OpenLetter(Letter, frozen=True):
    """`data` and the start of the subscriber's `answer` are base64."""

    attributes: dict[str, str]
    data: bytes
    answer: bytes


class Disposed(Shown, frozen=True):
    """`count` is what Pub/Sub has confirmed. If not `complete`, `problem` says what is left and why."""

    resource: Ref
    action: Disposal
    count: int
    complete: bool
    problem: str


class _Subject(NamedTuple):
    entry: Entry
    controller: str
    broker: str
    owner: str | None


async def list_dead_letters(viewer: Viewer, query: LetterQuery) -> Letters:
    """List dead letters, newest first, without their data. Looking removes nothing."""
    subject = await _subject(viewer, query)
    found = await _read(
        viewer, subject, selection_of(query), action="list", limit=query.limit, after=query.after
    )
    given = {
        name: value
        for name, value in msgspec.to_builtins(query).items()
        if name not in ("namespace", "trigger")
    }
    following = f"?{urlencode({**given, 'before': found.read, 'after': found.next})}" if found.next else None
    shown = [_letter(each) for each in found.letters]
    return Letters(
        subject.entry.ref,
        shown,
        found.total,
        found.complete,
        found.problem,
        found.read,
        found.digest,
        following,
    )


async def get_dead_letter(viewer: Viewer, path: LetterPath) -> OpenLetter:
    """Show one dead letter with its data. You need `get` on `deadletters.pilothouse.dev`."""
    subject = await _subject(viewer, path, "get")
    listing = await _read(viewer, subject, wire.Selection(key=path.key), action="show")
    for each in listing.letters:
        if each.content is not None:
            brief = msgspec.structs.asdict(_letter(each))
            return OpenLetter(**brief, **msgspec.structs.asdict(each.content))
    if not listing.complete:
        raise Refusal(502, f"the dead letter was not found, but {listing.problem}")
    raise Refusal(
        404, f"{subject.entry.ref} has no dead letter {path.key[:100]!r}; it may have been replayed or purged"
    )


async def replay_dead_letters(viewer: Viewer, query: DisposalQuery) -> Disposed:
    """Deliver dead letters again, each to its own target. You need `update` on `deadletters.pilothouse.dev`."""
    return await _dispose(viewer, query, Disposal.REPLAY)


async def purge_dead_letters(viewer: Viewer, query: DisposalQuery) -> Disposed:
    """Destroy dead letters for good. You need `delete` on `deadletters.pilothouse.dev`."""
    return await _dispose(viewer, query, Disposal.PURGE)


def owner_ref(path: OwnerPath) -> Ref:
    kind, _, name = path.trigger.rpartition(":")
    return Ref(kind or Trigger.KIND.name, path.namespace, name)


async def _dispose(viewer: Viewer, query: DisposalQuery, action: Disposal) -> Disposed:
    subject = await _subject(viewer, query, VERBS[action])
    selection = msgspec.structs.replace(selection_of(query), key=query.key)
    act = partial(_call, viewer, subject, selection, wire.Result, action=action, digest=query.digest)
    record = partial(record_event, viewer, subject.entry.document)
    try:
        result = await dispose(action, viewer.user.username, selection, record, act)
    except Refused as refusal:
        raise Refusal(refusal.status, str(refusal)) from None
    finally:
        eventing(viewer).forget_listings(query.namespace)
    return Disposed(subject.entry.ref, action, result.count, result.complete, result.problem)


async def _subject(viewer: Viewer, path: OwnerPath, verb: str = "") -> _Subject:
    if verb and not await viewer.may(verb, DEAD_LETTERS, path.namespace, path.trigger):
        raise viewer.forbidden(verb, DEAD_LETTERS, path.namespace)
    ref = owner_ref(path)
    kind, namespace, name = ref.kind, ref.namespace, ref.name
    if ":" not in path.trigger:
        try:
            entry = await require_entry(viewer, ObjectPath(Trigger.KIND.resource, namespace, name))
        except Refusal as refusal:
            hint = "; the dead letters of a deleted Trigger are among its Broker's" * (refusal.status == 404)
            raise Refusal(refusal.status, f"{refusal}{hint}") from None
        return _Subject(entry, BROKER.name, eventing(viewer).broker_of(entry), name)
    if (keeper := _KEEPERS.get(kind)) is None:
        raise Refusal(
            404, f"write a Trigger's name, or KIND:NAME with one of the kinds {', '.join(_KEEPERS)}"
        )
    entry = await require_entry(viewer, ObjectPath(keeper.kind.KIND.resource, namespace, name))
    if kind not in INLET_KINDS:
        return _Subject(entry, keeper.name, "", f"{kind}/{name}")
    if keeper.kind is Broker and not await viewer.may("list", Trigger.KIND, namespace):
        raise viewer.forbidden("list", Trigger.KIND, namespace)
    return _Subject(entry, keeper.name, inlet_name(kind, name), getattr(path, "of", "") or None)


def selection_of(query: Any) -> wire.Selection:
    try:
        for time in filter(None, (query.before, query.since)):
            wire.parse_time(time)
        older, newer = wire.parse_age(query.older_than), wire.parse_age(query.newer_than)
    except ValueError as error:
        raise Refusal(400, str(error)) from None
    return wire.Selection("", query.id, query.type, query.source, older, newer, query.before, query.since)


def _letter(letter: wire.DeadLetter) -> Letter:
    fields = {name: getattr(letter, name) for name in Letter.__struct_fields__}
    return Letter(**{**fields, "error": mask_text(letter.error)})


async def _read(
    viewer: Viewer, subject: _Subject, selection: wire.Selection, **more: str | int
) -> wire.Listing:
    """To list is to pull every letter of the queue, so a socket shows the last reading and makes no new one."""
    read = partial(_call, viewer, subject, selection, wire.Listing, **more)
    which = repr((subject.owner, selection, more))
    return await asyncio.shield(
        eventing(viewer).listing(subject.entry.ref, which, read, reuse=viewer.following)
    )


async def _call(
    viewer: Viewer, subject: _Subject, selection: wire.Selection, shape: type[V], **more: str | int
) -> V:
    if (acting := viewer.model.fleet().acting(subject.controller)) is None:
        raise Refusal(502, "no manager is running; `pilothouse events` does the same without one")
    query = {
        **msgspec.to_builtins(selection),
        **more,
        "namespace": subject.entry.ref.namespace,
        "broker": subject.broker,
    }
    query |= {} if subject.owner is None else {"owner": subject.owner}
    path = f"shared/{service.DEAD_LETTERS}?{urlencode(query)}"
    return await viewer.model.details.call(acting.replica, "POST", path, shape, _CALL_SECONDS)
