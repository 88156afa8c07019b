"""Long operations: stored before they are sent, polled by re-queueing, and picked up after a restart."""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from msgspec.structs import replace

from reconcilers.alloydb import names
from reconcilers.alloydb.admin.client import CALL_SECONDS, CloudError, Mutation, without_password
from reconcilers.alloydb.admin.order import Unreachable
from reconcilers.alloydb.engine.session import Session
from reconcilers.alloydb.records import OPERATION, Operation, encode, operation_of, pinned_name
from reconcilers.api import Failed, Outcome, Stalled, Waiting, micro_timestamp, seconds_since, timestamp
from reconcilers.cloud.errors import NO_TOKEN

_MAX_ERROR = 1500
_MAX_BACKOFF = 600
# Not the spec's fault, so the controller reports itself degraded.
_OUTAGES = ("PERMISSION_DENIED", "UNAUTHENTICATED", NO_TOKEN, "UNAVAILABLE", "INTERNAL")


@contextmanager
def reported(session: Session) -> Iterator[None]:
    """Puts what goes wrong in the cloud, in Google's words, into the condition."""
    try:
        yield
    except CloudError as error:
        raise Failed(session.failure, str(error)) from None
    except Unreachable as unreachable:
        raise waiting(session, session.blocked, str(unreachable)) from None


def poll_delay(since: str) -> float:
    """A tenth of the time spent so far: quick work is seen quickly, and two hours cost a few hundred reads."""
    return min(max(seconds_since(since) / 10, 0.25), 30)


def waiting(session: Session, reason: str, message: str) -> Waiting:
    """A wait for something that no watch reports. The longer it has lasted, the less often it is checked."""
    ready = session.obj.status.condition("Ready")
    since = ready.last_transition_time if ready and ready.status == "False" else timestamp()
    return Waiting(reason, message, "False", after=max(poll_delay(since), 0.5))


def running(session: Session, operation: Operation) -> Waiting:
    doing = {
        "update": f"updating {', '.join(operation.mask)}",
        "delete": "deleting",
        "restore": "restoring",
        "promote": "promoting",
        "backup": "taking a last backup",
    }
    message = f"{doing.get(operation.verb, 'creating')}: {operation.name or operation.target}"
    return Waiting(session.busy, message, "False", after=poll_delay(operation.started))


def may_still_land(operation: Operation) -> bool:
    """Whether a call that got no answer could yet take effect."""
    return operation.unanswered and abs(seconds_since(operation.started)) < CALL_SECONDS + 5


async def store(session: Session, operation: Operation | None) -> None:
    await session.ctx.annotate({OPERATION: encode(operation)})


async def poll(session: Session, operation: Operation) -> str:
    """`running`, `done`, `failed` (which it stores) or `lost`. Empty if there is no long operation to ask about."""
    if not operation.name:
        return "done" if operation.done else ""
    if not names.OPERATION.fullmatch(operation.name) or not session.resolver.reaches(
        session.obj, names.beside(operation.name, operation.target)
    ):
        return "lost"
    state = await session.client.poll(operation.name)
    if state is None:
        return "lost"
    if error := state.error:
        for field, value in session.adapter.written(session.obj).items():
            if field.secret and field.path in operation.sends:
                with suppress(Stalled):
                    password, _ = await session.resolver.password(session.obj, field.path, value)
                    error = without_password(error, password)
        await store_failure(session, operation, error)
        return "failed"
    return "done" if state.done else "running"


async def store_failure(
    session: Session, operation: Operation, error: str, refused: bool = False
) -> Operation:
    failed = replace(
        operation,
        name="",
        error=error[:_MAX_ERROR],
        failures=operation.failures + 1,
        failed=micro_timestamp(),
        refused=refused,
    )
    await store(session, failed)
    return failed


def backing_off(session: Session, failed: Operation) -> Outcome:
    delay = max(_backoff_left(failed), 0.1)
    if failed.error.startswith("ABORTED"):
        return Waiting(session.busy, f"waiting for its turn: {failed.error}", "False", after=delay)
    message = f"the {failed.verb.removesuffix('secondary')} failed: {failed.error}"
    if failed.error.startswith(_OUTAGES):
        session.ctx.requeue_after(delay)
        return Failed(session.failure, message)
    session.ctx.event(session.failure, message)
    return Waiting(session.failure, message, "False", after=delay)


def _backoff_left(failed: Operation) -> float:
    # The count is stored, so that neither a restart nor a busy neighbour makes us hammer a database.
    backoff = min(2.0 ** min(failed.failures - 1, 10), _MAX_BACKOFF)
    return backoff - abs(seconds_since(failed.failed))


async def await_turn(session: Session, mutation: Mutation) -> None:
    if obstacle := await session.adapter.obstacle(session.resolver, session.client, session.obj, mutation):
        if obstacle.passing:
            raise waiting(session, session.busy, obstacle.message)
        if mutation.verb == "delete":
            session.ctx.event("DeleteFailed", obstacle.message)
        raise waiting(session, session.blocked, obstacle.message)


async def begin(session: Session, mutation: Mutation, digest: str, sends: Mapping[str, Any]) -> NoReturn:
    """Sends the mutation if it is its turn. Either way the pass ends here, with what it now waits for."""
    last = _last_try(session, mutation.verb, mutation.target, digest)
    await await_turn(session, mutation)
    await _send(session, mutation, mutation.verb, mutation.target, digest, sends, last)


async def run_aside(session: Session, verb: str, mutation: Mutation) -> NoReturn:
    """As `begin`, for a call on another resource. It is stored as a `verb` of the object's own."""
    name = pinned_name(session.obj)
    last = _last_try(session, verb, name, "")
    # A request ID is for one call, and the next may be another. Its name keeps a create from being done twice.
    await _send(session, mutation, verb, name, "", {}, last and replace(last, done=True))


def _last_try(session: Session, *call: str) -> Operation | None:
    """The stored operation, if it was for this verb, target and digest. Raises while it is too soon for another."""
    last = operation_of(session.obj)
    if last is None or (last.verb, last.target, last.digest) != call:
        return None
    if last.error and _backoff_left(last) > 0 and not session.ctx.requested:
        raise backing_off(session, last)
    return last


async def _send(
    session: Session,
    mutation: Mutation,
    verb: str,
    target: str,
    digest: str,
    sends: Mapping[str, Any],
    last: Operation | None,
) -> NoReturn:
    repeated = last if last and last.unanswered else None
    operation = Operation(
        owner=session.obj.metadata.uid,
        target=target,
        verb=verb,
        request_id=repeated.request_id if repeated else str(uuid.uuid4()),
        digest=digest,
        started=micro_timestamp(),
        mask=mutation.mask,
        sends=dict(sends),
        failures=last.failures if last else 0,
    )
    # This write is guarded by the resourceVersion, so it also proves that we act on the object as it is.
    await store(session, operation)
    if mutation.based_on:
        # The service sends no etag, so this last look is all that keeps us from undoing someone's edit.
        current = await session.adapter.find(session.client, mutation.target) or {}
        if any(current.get(name) != value for name, value in mutation.based_on.items()):
            await store(session, last)
            raise Waiting(
                session.busy, "the resource has just changed, and is read again", "False", after=0.25
            )
    # The call must not land once a successor may be leading.
    timeout = min(session.ctx.check_leadership(), CALL_SECONDS)
    try:
        state = await session.client.send(mutation, operation.request_id, timeout)
    except CloudError as error:
        if error.undecided:
            raise
        failed = await store_failure(session, operation, str(error), refused=not repeated)
        raise backing_off(session, failed) from None
    if mutation.creates and pinned_name(session.obj):
        how = "restored" if mutation.verb == "restore" else "made again"
        session.ctx.event(
            "Recreating", f"{mutation.target} is gone, and is {how} ({state.name or operation.request_id})"
        )
    for caution in session.adapter.cautions(mutation):
        session.ctx.event(session.busy, caution)
    operation = replace(operation, name=state.name, done=not state.name)
    await store(session, operation)
    raise running(session, operation)
