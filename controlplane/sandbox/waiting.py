"""Waits on a condition, with a deadline."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def eventually(check: Callable[[], T | None], timeout: float = 60, message: str = "") -> T:
    """Call `check` until it returns something true, and return that.

    A failed assertion or look-up inside it means "not yet". One that only asserts must end in `return True`.
    """
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.01
    while True:
        result, failure = None, None
        try:
            if result := check():
                return result
        except (AssertionError, LookupError) as error:
            failure = error
        if time.monotonic() > deadline:
            last = repr(failure or result)
            raise AssertionError(f"{message or 'not true'} after {timeout:g} s; last: {last}") from failure
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2)
