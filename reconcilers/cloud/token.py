"""Keeps an access token at hand, so that a call only has to add a header.

gRPC's own way starts a thread for each call. It also fails every call once a renewal fails, though the token has
minutes left, and goes on sending a token that Google has refused.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import structlog

from reconcilers.api import ConfigurationError, backoff, sleep
from reconcilers.cloud.credentials import Headers, SignedIn

log = structlog.get_logger()

# As in Google's library. The metadata server hands out the same token until shortly before then.
_RENEW_AHEAD_SECONDS = 225
_LEAST_SECONDS_APART = 1
# Calls wait for a renewal that is younger than this, and then fail at once.
_PATIENCE_SECONDS = 10


class NoToken(ConfigurationError):
    """The call was not sent."""


class Token:
    """`sign_in` blocks, and raises ConfigurationError. Times are those of `time.monotonic()`."""

    def __init__(self, sign_in: Callable[[], SignedIn]) -> None:
        self._sign_in = sign_in
        self._headers: Headers = ()
        self._obtained = self._expires = self._renew_at = self._renewal_began = 0.0
        self._idle = asyncio.Event()
        self._idle.set()
        self._failures = 0
        self._problem = ""

    async def headers(self, timeout: float) -> Headers:
        """Waits only if the token has run out. Raises NoToken."""
        now = time.monotonic()
        if now >= self._renew_at and self._idle.is_set():
            self._start_renewal(now)
        if now < self._expires:
            return self._headers
        await sleep(min(timeout, self._renewal_began + _PATIENCE_SECONDS - now), self._idle)
        if time.monotonic() < self._expires:
            return self._headers
        raise NoToken(self._problem or "cannot sign in to Google: the server of tokens does not answer")

    def discard(self, refused: Headers) -> None:
        """Google has answered UNAUTHENTICATED to these headers, so the next call gets a new token."""
        if refused is self._headers and time.monotonic() - self._obtained > _LEAST_SECONDS_APART:
            self._headers, self._expires, self._renew_at = (), 0, 0

    def _start_renewal(self, now: float) -> None:
        loop = asyncio.get_running_loop()

        def renew() -> None:
            outcome: SignedIn | str
            try:
                outcome = self._sign_in()
            except ConfigurationError as error:
                outcome = str(error)
            except Exception as error:  # its text may quote an answer that holds a token
                outcome = f"cannot sign in to Google: an unexpected answer raised {type(error).__name__}"
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(self._end_renewal, outcome)

        self._renewal_began = now
        self._idle.clear()
        # Not the loop's executor, for which the process would wait at its exit: a renewal can hang for minutes.
        threading.Thread(target=renew, name="sign-in", daemon=True).start()

    def _end_renewal(self, outcome: SignedIn | str) -> None:
        now = time.monotonic()
        self._idle.set()
        if isinstance(outcome, str):
            if outcome != self._problem:
                left = max(round(self._expires - now), 0)
                log.warning("cannot renew the Google token", error=outcome, seconds_left=left)
            self._failures, self._problem = self._failures + 1, outcome
            self._renew_at = now + backoff(self._failures, 0.25, 5)
            return
        if self._problem:
            log.info("renewed the Google token")
        self._failures, self._problem = 0, ""
        self._headers, self._obtained, self._expires = outcome.headers, now, now + outcome.seconds
        self._renew_at = now + max(
            outcome.seconds - _RENEW_AHEAD_SECONDS, outcome.seconds / 2, _LEAST_SECONDS_APART
        )
