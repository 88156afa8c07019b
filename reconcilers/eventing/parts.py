"""A pass over a part of an object, such as a Channel's subscriber, which has queues and conditions as an object has.

The steps that are written for objects take a `Part` as their context. Its Events and errors are the object's.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, cast

from msgspec.structs import replace

from reconcilers.api import Condition, ConditionStatus, Context, Outcome, Status, mask_credentials, timestamp


class Part:
    def __init__(self, ctx: Context, uid: str, summary: str, status: Status, *, changed: bool) -> None:
        """`summary` is the object's condition that its errors go under. `status` is from its last pass."""
        self.uid = uid
        self.status = status
        self.changed = changed
        self.marks: dict[str, Condition] = {}
        self._ctx = ctx
        self._summary = summary

    def __getattr__(self, name: str) -> Any:
        return getattr(self._ctx, name)

    @property
    def context(self) -> Context:
        return cast(Context, self)

    def mark(self, type: str, status: ConditionStatus, reason: str = "", message: str = "") -> None:
        old = self.status.condition(type)
        since = old.last_transition_time if old and old.status == status else timestamp()
        self.marks[type] = Condition(type, status, reason, mask_credentials(message), since)

    def set_status(self, **fields: Any) -> None:
        self.status = replace(self.status, **fields)

    @asynccontextmanager
    async def step(self, type: str, *, success: str = "", keep_going: bool = False) -> AsyncIterator[None]:
        async with self._ctx.step(self._summary, keep_going=keep_going):
            try:
                yield
            except Outcome as outcome:
                self.mark(type, outcome.status, outcome.reason, str(outcome))
                raise
            except Exception as error:
                self.mark(type, "False", "SyncError", str(error))
                raise
            self.mark(type, "True", success)


def uid_in(ctx: Context) -> str:
    """Of the object or the part that the pass is about."""
    return cast(Part, ctx).uid if isinstance(cast(object, ctx), Part) else ctx.object.metadata.uid
