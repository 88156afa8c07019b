"""Finds the resource behind an apiVersion and kind that a user wrote."""

import asyncio
import re
import time
from typing import TypeVar

import msgspec
from cachetools import LRUCache

from reconcilers.kube.client import Client
from reconcilers.kube.errors import ApiError, NotFound
from reconcilers.kube.objects import Kind, Value

V = TypeVar("V")

_API_VERSION = re.compile(r"(?:([a-z0-9][a-z0-9.-]{0,252})/)?([a-z][a-z0-9-]{0,62}|(?<=/)\*)")
_ASK_SECONDS = 3.0
_MISS_SECONDS = 8.0
_MAX_GROUPS = 1000


class _Resource(Value, frozen=True):
    name: str
    kind: str
    namespaced: bool
    verbs: tuple[str, ...] = ()


class _Resources(Value, frozen=True):
    resources: tuple[_Resource, ...] = ()


class _Version(Value, frozen=True):
    version: str


class _Group(Value, frozen=True):
    # The preferred one comes first.
    versions: tuple[_Version, ...] = ()


class Discovery:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._found: dict[tuple[str, str], Kind] = {}
        # One request for each apiVersion, so that an aggregated API that hangs delays only its own users.
        self._asked: LRUCache[str, tuple[float, asyncio.Task[dict[str, Kind] | ApiError]]] = LRUCache(
            _MAX_GROUPS
        )

    async def find(self, api_version: str, kind: str, since: float = 0) -> Kind | None:
        """None if the cluster does not serve the kind, or cannot watch it. `GROUP/*` takes any version.

        An error stands for a few seconds. So does a miss, unless it is older than `since`, on the monotonic clock.
        """
        parts = _API_VERSION.fullmatch(api_version)
        if parts is None:
            return None
        if (api_version, kind) in self._found:
            return self._found[api_version, kind]
        when, answer = await self._answer(api_version, parts[1] or "", parts[2], since=0)
        if not isinstance(answer, ApiError) and kind not in answer and when < since:
            _, answer = await self._answer(api_version, parts[1] or "", parts[2], since)
        if isinstance(answer, ApiError):
            raise ApiError(answer.status, f"cannot look up {api_version}: {answer}")
        if kind in answer:
            self._found[api_version, kind] = answer[kind]
        return answer.get(kind)

    async def _answer(
        self, api_version: str, group: str, version: str, since: float
    ) -> tuple[float, dict[str, Kind] | ApiError]:
        when, request = self._asked.get(api_version, (0, None))
        if request is None or when < since or (request.done() and time.monotonic() - when >= _MISS_SECONDS):
            when, request = time.monotonic(), asyncio.create_task(self._ask(group, version))
            self._asked[api_version] = (when, request)
        return when, await asyncio.shield(request)

    async def _ask(self, group: str, version: str) -> dict[str, Kind] | ApiError:
        try:
            versions = [version]
            if version == "*":
                versions = [each.version for each in (await self._get(f"/apis/{group}", _Group)).versions]
            return {kind.name: kind for each in reversed(versions) for kind in await self._kinds(group, each)}
        except (NotFound, msgspec.DecodeError):
            return {}
        except ApiError as error:
            return error

    async def _get(self, path: str, shape: type[V]) -> V:
        return msgspec.json.decode(await self._client.request("GET", path, timeout=_ASK_SECONDS), type=shape)

    async def _kinds(self, group: str, version: str) -> list[Kind]:
        found = await self._get(f"/apis/{group}/{version}" if group else f"/api/{version}", _Resources)
        return [
            Kind(group, version, each.kind, each.name, each.namespaced)
            for each in found.resources
            if "/" not in each.name and "watch" in each.verbs
        ]
