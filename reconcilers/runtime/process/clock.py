"""Times as Kubernetes writes them, and how to wait."""

import asyncio
import random
from contextlib import suppress
from datetime import UTC, datetime


def now() -> datetime:
    """The current time, in UTC."""
    return datetime.now(UTC)


def timestamp(moment: datetime | float | None = None) -> str:
    """A time in UTC, or in Unix seconds, as Kubernetes writes it: to the second. The default is now."""
    if isinstance(moment, int | float):
        moment = datetime.fromtimestamp(moment, UTC)
    return (moment or now()).strftime("%Y-%m-%dT%H:%M:%SZ")


def micro_timestamp() -> str:
    """The current time to the microsecond, as a Lease holds it."""
    return now().strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def seconds_since(stamp: str | None, moment: datetime | None = None) -> float:
    """The seconds from `stamp` until `moment`, or until now. Infinite if `stamp` is missing or cannot be read."""
    try:
        return ((moment or now()) - datetime.fromisoformat((stamp or "").upper())).total_seconds()
    except (ValueError, TypeError):
        return float("inf")


def backoff(failures: int, first: float = 0.1, longest: float = 300) -> float:
    """The seconds to wait after this many failures. They double up to `longest`, less a random part of up to half."""
    return min(first * 2.0 ** min(failures - 1, 30), longest) * random.uniform(0.5, 1)


async def sleep(seconds: float | None, wake: asyncio.Event) -> bool:
    """Sleeps that long, or for ever with None, unless `wake` is set first. Returns whether it is set.

    It does not clear `wake`: do that before looking at what it announces, so that no call is missed.
    """
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await wake.wait()
    return wake.is_set()
