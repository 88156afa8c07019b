"""Runs a controller's own code so that nothing it raises can end a loop or the manager."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from reconcilers.runtime.sdk.outcomes import Failed, Stalled, Superseded, Waiting

R = TypeVar("R")

# The first kind that fits counts. What is left for BaseException is the loss of leadership.
_MILDNESS = ((5, Waiting), (4, Stalled), (3, Failed), (2, Exception), (1, Superseded), (0, BaseException))


async def contained(work: Callable[[], Awaitable[R]], controller: str | None = None) -> R:
    """Awaits `work()`. It raises a single Exception, `Superseded`, or what is meant to end the process.

    `work` gets a task of its own. That is how a cancellation from inside it is told from one of the caller.
    The task has the controller's name, by which it is known if it blocks the event loop.
    """
    try:
        return await asyncio.create_task(_without_exits(work), name=controller)
    except asyncio.CancelledError as error:
        caller = asyncio.current_task()
        if caller is None or caller.cancelling():
            raise
        raise RuntimeError("it awaited a task or future that was cancelled") from error
    except BaseExceptionGroup as group:
        raise gravest(group) from None


def gravest(error: BaseException) -> BaseException:
    """Of the exceptions from a TaskGroup, the one that decides how the pass ends. Any other is returned as it is."""
    return min(_leaves(error), key=_mildness)


async def _without_exits(work: Callable[[], Awaitable[R]]) -> R:
    try:
        return await work()
    except SystemExit as error:
        raise RuntimeError(f"it called sys.exit({error.code!r})") from error


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for each in error.exceptions:
            yield from _leaves(each)
    else:
        yield error


def _mildness(error: BaseException) -> int:
    return next(rank for rank, kind in _MILDNESS if isinstance(error, kind))
