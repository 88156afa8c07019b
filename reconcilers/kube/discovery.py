"""Finds the resource behind an apiVersion and kind that a user wrote."""

import asyncio
import re
import time

import msgspec

from reconcilers.kube.client import Client
from reconcilers.kube.errors import NotFound
from reconcilers.kube.objects import Kind, Value

_API_VERSION = re.compile(r"(?:([a-z0-9][a-z0-9.-]{0,252})/)?([a-z][a-z0-9-]{0,62})")
_MISS_SECONDS = 5.0
_MOST_GROUPS = 1000


class _Resource(Value, frozen=True):
    name: str
    kind: str
    namespaced: bool
    verbs: tuple[str, ...] = ()


class _Resources(Value, frozen=True):
    resources: tuple[_Resource, ...] = ()


class Discovery:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._known: dict[str, tuple[float, dict[str, Kind]]] = {}
        self._lock = asyncio.Lock()

    async def find(self, api_version: str, kind: str) -> Kind | None:
        """None if the cluster does not serve it, or cannot watch it. A miss is believed for a few seconds."""
        parts = _API_VERSION.fullmatch(api_version)
        if parts is None:
            return None
        if api_version in self._known and (found := self._known[api_version][1].get(kind)):
            return found
        async with self._lock:
            asked, kinds = self._known.get(api_version, (-_MISS_SECONDS, {}))
            if kind not in kinds and time.monotonic() - asked >= _MISS_SECONDS:
                kinds = await self._ask(parts[1] or "", parts[2])
                if len(self._known) >= _MOST_GROUPS:
                    self._known.clear()
                self._known[api_version] = (time.monotonic(), kinds)
            return kinds.get(kind)

    async def _ask(self, group: str, version: str) -> dict[str, Kind]:
        try:
            body = await self._client.request(
                "GET", f"/apis/{group}/{version}" if group else f"/api/{version}"
            )
        except NotFound:
            return {}
        return {
            each.kind: Kind(group, version, each.kind, each.name, each.namespaced)
            for each in msgspec.json.decode(body, type=_Resources).resources
            if "/" not in each.name and "watch" in each.verbs
        }
