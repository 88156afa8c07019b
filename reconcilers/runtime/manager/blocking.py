"""Names the controller whose code blocks the event loop. All controllers share that loop, so they all wait for it."""

import asyncio
import sys
import threading
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import structlog

from reconcilers.runtime.process import clock
from reconcilers.runtime.sdk.descriptor import Descriptor

log = structlog.get_logger()

_LOOK_SECONDS = 0.25
# Looks are counted and not timed, so that nobody is blamed when the whole process was frozen or starved.
_LOOKS = 4


@dataclass
class Blocked:
    seconds: float = 0
    # FILE:LINE, and the time, of the last occasion.
    place: str = ""
    time: str = ""


class Suspect(Protocol):
    descriptor: Descriptor[Any]
    blocked: Blocked


@contextmanager
def watching(suspects: Mapping[str, Suspect]) -> Iterator[None]:
    """A thread watches the running loop, since a task could not while it is blocked."""
    stop = threading.Event()
    arguments = asyncio.get_running_loop(), threading.get_ident(), suspects, stop
    thread = threading.Thread(target=_watch, args=arguments, name="watchdog", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _watch(
    loop: asyncio.AbstractEventLoop, thread: int, suspects: Mapping[str, Suspect], stop: threading.Event
) -> None:
    turned, last, looks = threading.Event(), None, 0
    loop.call_soon_threadsafe(turned.set)
    while not stop.wait(_LOOK_SECONDS):
        if turned.is_set():
            turned.clear()
            loop.call_soon_threadsafe(turned.set)
            last = None
            continue
        name, place = _culprit(loop, thread, suspects)
        looks, last = looks + 1 if name == last else 1, name
        if name and looks >= _LOOKS:
            blocked = suspects[name].blocked
            blocked.seconds += _LOOK_SECONDS * (_LOOKS if looks == _LOOKS else 1)
            blocked.place, blocked.time = place, clock.timestamp()
            if looks == _LOOKS:
                # At once, since it may never end.
                log.warning(
                    "a controller blocks the event loop; use ctx.run_blocking", controller=name, at=place
                )


def _culprit(
    loop: asyncio.AbstractEventLoop, thread: int, suspects: Mapping[str, Suspect]
) -> tuple[str, str]:
    """The controller whose pass is running, or else whose package is, as in a task of its own. And the line."""
    task = asyncio.current_task(loop)
    named = task.get_name() if task and task.get_name() in suspects else ""
    packages = {
        _package(getattr(each.descriptor.reconcile, "__module__", "")): name
        for name, each in suspects.items()
        if named in ("", name)
    }
    for frame, line in traceback.walk_stack(sys._current_frames()[thread]):
        package = _package(frame.f_globals.get("__name__", ""))
        # The runtime shares its package with the built-in controllers.
        if package in packages and (named or package != _package(__name__)):
            return packages[package], f"{frame.f_code.co_filename}:{line}"
    return named, ""


def _package(module: str) -> str:
    return module.partition(".")[0]
