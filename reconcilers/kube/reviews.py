"""Asks the API server who holds a token and what they may do. Answers are kept for seconds."""

import asyncio
import hashlib
from collections.abc import Callable, Coroutine, Hashable, Sequence
from typing import Any

import msgspec
from cachetools import TTLCache

from reconcilers.kube.client import Client
from reconcilers.kube.objects import Kind, Value

_KEEP_SECONDS = 5.0
_MAX_ANSWERS = 10_000
_REVIEW_SECONDS = 5.0


class User(Value, frozen=True):
    username: str = ""
    uid: str = ""
    groups: tuple[str, ...] = ()
    extra: dict[str, tuple[str, ...]] = {}


class _Verdict(Value, frozen=True):
    authenticated: bool = False
    allowed: bool = False
    user: User = User()
    audiences: tuple[str, ...] = ()


class _Review(Value, frozen=True):
    status: _Verdict = _Verdict()


async def review_token(client: Client, token: str, audiences: Sequence[str] = ()) -> User | None:
    """Who holds the token, if it is for one of the audiences. With none, it must be for the API server itself."""
    verdict = await _review(client, "authentication", "TokenReview", {"token": token, "audiences": audiences})
    return verdict.user if verdict.authenticated and set(audiences) <= set(verdict.audiences) else None


class Reviewer:
    """Both methods raise ApiError if the API server cannot be asked. Refuse the request then."""

    def __init__(self, client: Client, keep_seconds: float = _KEEP_SECONDS) -> None:
        self._client = client
        self._answers: TTLCache[Hashable, asyncio.Task[_Verdict]] = TTLCache(_MAX_ANSWERS, keep_seconds)

    async def authenticate(self, token: str) -> User | None:
        if not token:
            return None
        verdict = await self._shared(
            hashlib.sha256(token.encode(errors="replace")).digest(),
            lambda: _review(self._client, "authentication", "TokenReview", {"token": token}),
        )
        return verdict.user if verdict.authenticated else None

    async def allowed(self, user: User, verb: str, kind: Kind, namespace: str = "", name: str = "") -> bool:
        """An empty namespace asks about the whole cluster."""
        spec = {
            "user": user.username,
            "uid": user.uid,
            "groups": user.groups,
            "extra": user.extra,
            "resourceAttributes": {
                "verb": verb,
                "group": kind.group,
                "resource": kind.plural,
                "namespace": namespace,
                "name": name,
            },
        }
        verdict = await self._shared(
            msgspec.json.encode(spec),
            lambda: _review(self._client, "authorization", "SubjectAccessReview", spec),
        )
        return verdict.allowed

    async def _shared(self, question: Hashable, ask: Callable[[], Coroutine[Any, Any, _Verdict]]) -> _Verdict:
        if (task := self._answers.get(question)) is None:
            task = self._answers[question] = asyncio.create_task(ask())
            task.add_done_callback(lambda done: self._forget_failure(question, done))
        return await asyncio.shield(task)

    def _forget_failure(self, question: Hashable, task: asyncio.Task[_Verdict]) -> None:
        if task.cancelled() or task.exception() is not None:
            self._answers.pop(question, None)


async def _review(client: Client, group: str, kind: str, spec: dict[str, Any]) -> _Verdict:
    api_version = f"{group}.k8s.io/v1"
    body = await client.request(
        "POST",
        f"/apis/{api_version}/{kind.lower()}s",
        body={"apiVersion": api_version, "kind": kind, "spec": spec},
        timeout=_REVIEW_SECONDS,
    )
    return msgspec.json.decode(body, type=_Review).status
