"""The project that the contract suite runs against, and the names that one run may use there."""

import asyncio
import secrets
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

import pytest

from reconcilers.api import Settings

TARGET = pytest.StashKey["Target"]()
# No project has it enabled unless someone asks.
UNUSED_API = "books.googleapis.com"


@dataclass(frozen=True)
class Target:
    settings: Settings
    # A network with private services access. Without one, nothing is created in AlloyDB.
    network: str = ""
    regions: tuple[str, str] = ("us-central1", "us-east1")
    run: str = field(default_factory=lambda: secrets.token_hex(4))
    # A bucket that exists. Without one, notifications, log sinks and Cloud Scheduler are not checked.
    bucket: str = ""
    # How long to wait for Pub/Sub, and for a sample or a long operation.
    seconds: float = 120
    long_seconds: float = 2700
    # Keeps operations on a resource running until the block ends. The real ones take minutes by themselves.
    hold: Callable[[str], AbstractContextManager] = lambda _: nullcontext()

    @property
    def prefix(self):
        """Of the ID of everything that this run creates."""
        return f"pilothouse-verify-{self.run}-"

    def new_id(self):
        return self.prefix + secrets.token_hex(3)

    def location(self, region=0):
        return f"projects/{self.settings.project}/locations/{self.regions[region]}"


async def until(ask, seconds):
    """Awaits `ask()` until it gives something true. Its pauses grow, to spare a real project's quota."""
    began = time.monotonic()
    while not (answer := await ask()):
        waited = time.monotonic() - began
        if waited > seconds:
            raise TimeoutError(f"still not so after {seconds:g} s")
        await asyncio.sleep(min(0.02 + waited / 10, 10))
    return answer
