"""Asks a replica for what does not fit in its report. Viewers share each answer for a moment."""

import asyncio
from typing import Any, TypeVar
from urllib.parse import urlencode

import aiohttp
import msgspec
from cachetools import TTLCache

from dashboard.model.values import Refusal
from reconcilers.kube.objects import Key
from reconcilers.runtime.process.replicas import Replica
from reconcilers.runtime.process.reports import ControllerReport, ObjectDetail

V = TypeVar("V")

_KEEP_SECONDS = 2.0
_MAX_ANSWERS = 10_000
_DEADLINE_SECONDS = 1


class Details:
    """All but `call` give None if the replica does not answer. The page then shows the report alone."""

    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session
        self._answers: TTLCache[str, asyncio.Task[Any]] = TTLCache(_MAX_ANSWERS, _KEEP_SECONDS)

    async def controller(self, replica: Replica, name: str) -> ControllerReport | None:
        return await self.get(replica, f"controllers/{name}", ControllerReport)

    async def object(self, replica: Replica, controller: str, key: Key) -> ObjectDetail | None:
        """Never an earlier answer, which could contradict the conditions beside it."""
        return await self._ask(
            replica, f"controllers/{controller}/object?{urlencode(key._asdict())}", ObjectDetail
        )

    async def get(self, replica: Replica, path: str, shape: type[V]) -> V | None:
        """The answer to `GET /detail/PATH`."""
        key = f"{replica.identity} {path}"
        if (asking := self._answers.get(key)) is None:
            asking = self._answers[key] = asyncio.create_task(self._ask(replica, path, shape))
        answer: V | None = await asyncio.shield(asking)
        return answer

    async def call(
        self, replica: Replica, method: str, path: str, shape: type[V], seconds: float, body: bytes = b""
    ) -> V:
        """One request to `/detail/PATH`. Raises Refusal, with the replica's own words if it refused."""
        url, headers = (
            f"http://{replica.report.address}/detail/{path}",
            {"Authorization": f"Bearer {replica.detail_token}"},
        )
        deadline = aiohttp.ClientTimeout(total=seconds)
        try:
            async with self._session.request(
                method, url, data=body or None, headers=headers, timeout=deadline, allow_redirects=False
            ) as response:
                body = await response.read()
            if response.status == 200:
                return msgspec.json.decode(body, type=shape)
        except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError):
            raise Refusal(502, f"the {replica.report.role} replica does not answer the dashboard") from None
        status = response.status if response.status in (400, 404, 409, 429) else 502
        raise Refusal(status, body[:500].decode(errors="replace").strip())

    async def _ask(self, replica: Replica, path: str, shape: type[V]) -> V | None:
        try:
            return await self.call(replica, "GET", path, shape, _DEADLINE_SECONDS)
        except Refusal:
            return None
