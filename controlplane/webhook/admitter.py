"""Answers a review with the functions that the type declared. It knows no type of its own."""

import asyncio
import difflib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import msgspec
import structlog

from controlplane.webhook.patches import Document, fill, value_at
from controlplane.webhook.reviews import GroupVersionKind, Request, Response, invalid, patched, refused
from reconcilers.kube.client import Client
from reconcilers.kube.decoding import TOO_LARGE, UNSUPPORTED, convert, decode, raw_parts, shallow
from reconcilers.kube.errors import ApiError
from reconcilers.kube.informer import Informer
from reconcilers.kube.objects import FieldError, Key, Object, T
from reconcilers.runtime.process.fairness import CpuThrottle
from reconcilers.runtime.process.logs import describe
from reconcilers.runtime.sdk.admission import Admission, Lookup, Review
from reconcilers.runtime.sdk.children import MADE_FOR
from reconcilers.runtime.sdk.descriptor import PAUSED, RECONCILE_NOW
from reconcilers.runtime.sdk.settings import Settings

log = structlog.get_logger()

# Well inside the 10 s that the API server gives us.
_LOOKUP_SECONDS = 3
_MAX_WARNINGS = 10

# Returns the patch or the refusal that the object gets if it is ours, or None if it needs neither.
Stage = Callable[[Request, Admission[Any], Review[Any]], Response | None]


class Lookups:
    """Two ways to find the objects that an `applies` function asks for."""

    def __init__(self, client: Client, informers: Mapping[type[Object], Informer[Any]]) -> None:
        self._client = client
        self._informers = informers

    async def live(self, shape: type[T], key: Key, /) -> T | None:
        async with asyncio.timeout(_LOOKUP_SECONDS):
            return await self._client.get(shape, key)

    async def quick(self, shape: type[T], key: Key, /) -> T | None:
        """Answers from a healthy cache if that has the object. Else asks the API server, as it may be new."""
        informer = self._informers.get(shape)
        cached: T | None = informer.get(key) if informer and informer.error is None else None
        return cached if cached is not None and not cached.deleting else await self.live(shape, key)


class Admitter:
    def __init__(self, admissions: Iterable[Admission[Any]], settings: Settings, lookups: Lookups) -> None:
        self._admissions = {
            GroupVersionKind(kind.group, kind.version, kind.name): each
            for each in admissions
            for kind in [each.kind.KIND]
        }
        self._settings = settings
        self._lookups = lookups
        self._time_share = CpuThrottle()

    def knows(self, kind: GroupVersionKind) -> bool:
        return kind in self._admissions

    async def default(self, request: Request) -> Response:
        return await self._answer(request, _default, self._lookups.quick)

    async def validate(self, request: Request) -> Response:
        # A refusal never rests on a cache.
        return await self._answer(request, _validate, self._lookups.live)

    async def _answer(self, request: Request, stage: Stage, lookup: Lookup) -> Response:
        uid, kind = request.uid, request.kind
        admission = self._admissions.get(kind)
        if admission is None:
            named = f"{kind.group}/{kind.version} {kind.kind}"[:300]
            return refused(
                uid,
                400,
                "BadRequest",
                f"unknown kind {named!r}; repair the plug-in that has it, or remove the rule that sends it here",
            )
        if request.sub_resource or request.operation in ("DELETE", "CONNECT"):
            return Response(uid, True)
        try:
            async with self._time_share.turn(request.namespace):
                review = _read(request, admission, self._settings)
                objection = review and stage(request, admission, review)
            # Last, so that an object which needs nothing costs no look-up.
            if (
                review
                and objection
                and (admission.applies is None or await admission.applies(review, lookup))
            ):
                return objection
            return Response(uid, True)
        except _Unreadable as error:
            return refused(uid, 400, "BadRequest", f"cannot read the {kind.kind} in the review: {error}")
        except (ApiError, TimeoutError) as error:
            # If it is ours after all, its controller runs the same checks.
            warning = (
                f"not checked: cannot tell whether Pilothouse manages this {kind.kind}: {describe(error)}"
            )
            return Response(uid, True, warnings=(warning[:250],))
        except Exception as error:
            log.exception("review failed", kind=kind.kind, namespace=request.namespace, name=request.name)
            message = (
                f"the check of this {kind.kind} failed with {type(error).__name__}; see the webhook's log"
            )
            return refused(uid, 500, "InternalError", message)


class _Unreadable(Exception):
    pass


def _read(request: Request, admission: Admission[Any], settings: Settings) -> Review[Any] | None:
    """None for an update that keeps the spec of an object which is being deleted, or is too large to check."""
    try:
        obj = decode(admission.kind, request.object)
        old = decode(admission.kind, request.old_object) if request.operation == "UPDATE" else None
        if old is not None and (old.deleting or _too_large(old)) and _same_spec(request):
            return None
    except ValueError as error:
        raise _Unreadable(error) from None
    return Review(obj, old, settings, request.user_info.username)


def _default(request: Request, admission: Admission[Any], review: Review[Any]) -> Response | None:
    # A field of the wrong type reads as missing. A default over it would hide it from the schema's check.
    defaults = list(admission.default(review)) if _well_typed(review.object) else []
    patch = fill(_document(request.object), defaults) if defaults else []
    return patched(request, patch) if patch else None


def _validate(request: Request, admission: Admission[Any], review: Review[Any]) -> Response | None:
    errors = _errors(admission, review)
    if errors and review.old is not None and not (_too_large(review.object) or _too_large(review.old)):
        errors = _new_errors(errors, request, admission, review)
    if errors:
        return invalid(request, review.object.metadata.name, errors)
    warnings = (
        ()
        if review.object.faults
        else (*admission.warn(review), *_unknown_annotations(admission, review.object))
    )
    return Response(request.uid, True, warnings=warnings) if warnings else None


def _unknown_annotations(admission: Admission[Any], obj: Object) -> Iterator[str]:
    prefix = PAUSED.partition("/")[0] + "/"
    known = [each.removeprefix(prefix) for each in (*admission.annotations, PAUSED, RECONCILE_NOW, MADE_FOR)]
    given = [
        each.removeprefix(prefix) for each in obj.metadata.annotations if each.lower().startswith(prefix)
    ]
    for name in [each for each in given if each not in known][:_MAX_WARNINGS]:
        (nearest,) = difflib.get_close_matches(
            name.lower(), [each for each in known if "/" not in each], 1, 0
        )
        yield f"the annotation {prefix}{name} has no effect on a {obj.KIND.name}; the nearest is {prefix}{nearest}"


def _too_large(obj: Object) -> bool:
    return any(each.message.startswith(TOO_LARGE) for each in obj.faults)


def _well_typed(obj: Object) -> bool:
    return all(each.message == UNSUPPORTED for each in obj.faults)


def _errors(admission: Admission[Any], review: Review[Any]) -> list[FieldError]:
    faults = review.object.faults
    # What could not be read is not reported again as missing.
    unread = tuple(f"{each.path}." for each in faults)
    broken = (each for each in admission.validate(review) if not f"{each.path}.".startswith(unread))
    return list(dict.fromkeys([*faults, *broken]))


def _new_errors(
    errors: list[FieldError], request: Request, admission: Admission[Any], review: Review[Any]
) -> list[FieldError]:
    """The errors, without those that the old object had too in a field that this update leaves alone."""
    new, old = _document(request.object), _document(request.old_object)
    # Our own defaults are no change of the user's.
    if review.old and _well_typed(review.old):
        fill(old, admission.default(Review(review.old, review.old, review.settings, review.user)))
    inherited = set(_errors(admission, Review(convert(admission.kind, old), None, review.settings)))
    return [
        each
        for each in errors
        if each not in inherited or value_at(new, each.path) != value_at(old, each.path)
    ]


def _document(raw: msgspec.Raw) -> Document:
    try:
        return msgspec.json.decode(raw, type=dict)
    except RecursionError:
        return msgspec.json.decode(shallow(bytes(raw)), type=dict)


def _same_spec(request: Request) -> bool:
    before, after = (bytes(raw_parts(each).get("spec", b"")) for each in (request.old_object, request.object))
    # The API server sorts keys, so equal specs are equal bytes.
    return before == after
