"""The tokens that deliveries carry: of each namespace's sender account, one for each audience."""

import asyncio
import math
import time
from dataclasses import dataclass, field

from cachetools import LRUCache

from dataplane.delivery.policy import Postponed
from dataplane.limits import tuning
from reconcilers.eventing.reports.observations import Reason
from reconcilers.eventing.types import SENDER_ACCOUNT
from reconcilers.kube.client import Client
from reconcilers.kube.errors import ApiError
from reconcilers.kube.objects import Key
from reconcilers.kube.reviews import Reviewer
from reconcilers.runtime.process.clock import sleep
from reconcilers.runtime.process.fairness import FairQueue
from reconcilers.runtime.process.tokens import request_token


@dataclass(eq=False)
class _Token:
    """Times are `time.monotonic()`."""

    namespace: str
    audience: str
    text: str = field(default="", repr=False)
    error: str = "the API server has not issued it yet"
    issued_at: float = -math.inf
    renew_at: float = -math.inf
    expires: float = -math.inf
    # Clear while it is being asked for.
    settled: asyncio.Event = field(default_factory=asyncio.Event)


class SenderTokens:
    """Only a token's first delivery waits for it. One that is in use is renewed in the background, at half its life."""

    def __init__(self, client: Client, numbers: tuning.Tokens) -> None:
        self._client = client
        self._reviewer = Reviewer(client)
        self._numbers = numbers
        self._tokens = LRUCache[tuple[str, str], _Token](numbers.max_tokens)
        self._wanted: FairQueue[_Token] = FairQueue()
        self._work = asyncio.Event()

    async def get(self, namespace: str, audience: str) -> str:
        """Raises Postponed."""
        if (token := self._tokens.get((namespace, audience))) is None:
            token = self._tokens[namespace, audience] = _Token(namespace, audience)
        if time.monotonic() >= token.renew_at:
            token.renew_at = math.inf
            token.settled.clear()
            self._wanted.add(namespace, token)
            self._work.set()
        if time.monotonic() >= token.expires:
            await sleep(self._numbers.wait_seconds, token.settled)
            if time.monotonic() >= token.expires:
                raise Postponed(Reason.NO_TOKEN, token.error)
        return token.text

    def discard(self, namespace: str, audience: str, text: str, sent_at: float) -> bool:
        """After a 401. Whether the token may have been out of date, as when its account was made anew."""
        token = self._tokens.get((namespace, audience))
        if token and token.text == text:
            if sent_at - token.issued_at < self._numbers.fresh_seconds:
                return False
            del self._tokens[namespace, audience]
        return True

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(self._numbers.at_once):
                tasks.create_task(self._renew_wanted())

    async def _renew_wanted(self) -> None:
        while await self._work.wait():
            if (namespace := self._wanted.next_namespace()) is None:
                self._work.clear()
            else:
                await self._renew(self._wanted.take(namespace))

    async def _renew(self, token: _Token) -> None:
        now, account = time.monotonic(), Key(token.namespace, SENDER_ACCOUNT)
        try:
            text, life = await request_token(self._client, account, token.audience)
            # Only the API server knows all its audiences. With such a token, a subscriber could act in the cluster.
            if await self._reviewer.authenticate(text):
                token.error = "the API server itself accepts that audience, so no token for it is ever sent"
            else:
                token.text, token.issued_at, token.renew_at = text, now, now + life / 2
                token.expires = now + life - self._numbers.margin_seconds
        except ApiError as error:
            token.error, token.renew_at = str(error), time.monotonic() + self._numbers.again_seconds
        token.settled.set()
