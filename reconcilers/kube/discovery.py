"""Finds the resource behind an apiVersion and kind that a user wrote."""

import asyncio
import re
import time

import msgspec

from reconcilers.kube.client import Client
from reconcilers.kube.errors import ApiError, NotFound
from reconcilers.kube.objects import Kind, Value

_API_VERSION = re.compile(r"(?:([a-z0-9][a-z0-9.-]{0,252})/)?([a-z][a-z0-9-]{0,62})")
_ASK_SECONDS = 3.0
_MISS_SECONDS = 8.0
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
        self._found: dict[tuple[str, str], Kind] = {}
        # One question for each apiVersion, so that an aggregated API that hangs delays only its own users.
        self._asked: dict[str, tuple[float, asyncio.Task[dict[str, Kind] | ApiError]]] = {}

    async def find(self, api_version: str, kind: str) -> Kind | None:
        """None if the cluster does not serve it, or cannot watch it. A miss or an error stands for a few seconds."""
        parts = _API_VERSION.fullmatch(api_version)
        if parts is None:
            return None
        if (api_version, kind) in self._found:
            return self._found[api_version, kind]
        when, question = self._asked.get(api_version, (0, None))
        if question is None or (question.done() and time.monotonic() - when >= _MISS_SECONDS):
            if len(self._asked) >= _MOST_GROUPS:
                self._asked.clear()
            question = asyncio.create_task(self._ask(parts[1] or "", parts[2]))
            self._asked[api_version] = (time.monotonic(), question)
        answer = await asyncio.shield(question)
        if isinstance(answer, ApiError):
            raise ApiError(answer.status, f"cannot look up {api_version}: {answer}")
        if kind in answer:
            self._found[api_version, kind] = answer[kind]
        return answer.get(kind)

    async def _ask(self, group: str, version: str) -> dict[str, Kind] | ApiError:
        path = f"/apis/{group}/{version}" if group else f"/api/{version}"
        try:
            found = msgspec.json.decode(
                await self._client.request("GET", path, timeout=_ASK_SECONDS), type=_Resources
            )
        except (NotFound, msgspec.DecodeError):
            return {}
        except ApiError as error:
            return error
        return {
            each.kind: Kind(group, version, each.kind, each.name, each.namespaced)
            for each in found.resources
            if "/" not in each.name and "watch" in each.verbs
        }
