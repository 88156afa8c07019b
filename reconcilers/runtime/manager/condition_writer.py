"""Keeps one controller's conditions on the ControlPlane, by server-side apply under its own field manager."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

import structlog

from reconcilers.kube.client import Client
from reconcilers.kube.errors import ApiError, NotFound
from reconcilers.kube.informer import Informer
from reconcilers.kube.managed_fields import owned_conditions
from reconcilers.kube.objects import Condition
from reconcilers.runtime.process import clock
from reconcilers.runtime.process.clock import backoff
from reconcilers.runtime.sdk.conditions import merge
from reconcilers.runtime.sdk.control_plane import CONTROL_PLANE_KEY, ControlPlane

log = structlog.get_logger()

_FIELDS = {"type", "status", "reason", "message", "lastTransitionTime"}


def status_to_apply(live: ControlPlane, manager: str, wanted: Sequence[Condition]) -> dict[str, Any] | None:
    """The body that makes `manager` own exactly `wanted`, or None if it does already."""
    mine = [
        entry
        for entry in live.metadata.managed_fields
        if (entry.manager, entry.operation, entry.subresource) == (manager, "Apply", "status")
    ]
    if not wanted:
        # With no `status` key at all: `status: {}` is refused, and `conditions: []` is a write.
        return {} if mine else None
    by_type = {each.type: each for each in wanted}
    stored = tuple(sorted((each for each in live.status.conditions if each.type in by_type), key=_type))
    conditions = merge(stored, by_type, clock.timestamp())
    if mine and conditions == stored and owned_conditions(mine[0]) == dict.fromkeys(by_type, _FIELDS):
        return None
    # Every field, empty ones too, so that no value of an earlier owner survives in an entry.
    entries = [
        {
            "type": each.type,
            "status": each.status,
            "reason": each.reason,
            "message": each.message,
            "lastTransitionTime": each.last_transition_time,
        }
        for each in conditions
    ]
    return {"status": {"conditions": entries}}


def _type(condition: Condition) -> str:
    return condition.type


class ConditionWriter:
    """`wanted` gives all of the manager's conditions, or None while they are not known yet.

    Controllers of one process share `turn`. Applies that overlap are just as safe, but the API server then
    redoes each one that lost the race, at a cost that grows with the square of their number.
    """

    def __init__(
        self,
        client: Client,
        control_plane: Informer[ControlPlane],
        wanted: Callable[[], Sequence[Condition] | None],
        turn: asyncio.Lock,
        pause: float = 0,
    ) -> None:
        self._client = client
        self._control_plane = control_plane
        self._wanted = wanted
        self._turn = turn
        self._pause = pause
        self._changed = asyncio.Event()

    @property
    def current(self) -> bool:
        """Whether the ControlPlane shows what is wanted."""
        return self._wanted() is not None and self._difference() is None

    def changed(self) -> None:
        self._changed.set()

    async def run(self) -> None:
        unsubscribe = self._control_plane.subscribe(lambda _old, _new: self.changed())
        failures = 0
        try:
            while True:
                self._changed.clear()
                try:
                    if await self.sync():
                        await asyncio.sleep(self._pause)
                except ApiError as error:
                    failures += 1
                    log.warning("cannot report status", manager=self._client.field_manager, error=str(error))
                    await asyncio.sleep(backoff(failures, longest=30))
                else:
                    failures = 0
                    await self._changed.wait()
        finally:
            unsubscribe()

    async def sync(self) -> bool:
        """Apply the wanted conditions. False if there was nothing to send."""
        async with self._turn:
            if (body := self._difference()) is None:
                return False
            try:
                applied = await self._client.apply(
                    ControlPlane, CONTROL_PLANE_KEY, body, subresource="status"
                )
            except NotFound:
                return False
            self._control_plane.observe(applied)
            return True

    def _difference(self) -> dict[str, Any] | None:
        live, wanted = self._control_plane.get(CONTROL_PLANE_KEY), self._wanted()
        if live is None or wanted is None:
            return None
        return status_to_apply(live, self._client.field_manager, wanted)
