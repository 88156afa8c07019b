"""Short-lived tokens of other ServiceAccounts, obtained with the process's own credentials."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable

import msgspec

from reconcilers.kube.client import Client, path_of
from reconcilers.kube.core import ServiceAccount
from reconcilers.kube.errors import ApiError, Conflict
from reconcilers.kube.objects import Key, Value
from reconcilers.runtime.process import clock

_ASKED_SECONDS = 3600
_RENEW_AT = 0.8
# Requests that were in flight with the old token get their 401 after the renewal, and need no other.
_FRESH_SECONDS = 1


class _Issued(Value, frozen=True):
    token: str
    expiration_timestamp: str


class _TokenRequest(Value, frozen=True):
    status: _Issued


async def request_token(client: Client, account: Key, audience: str = "") -> tuple[str, float]:
    """A token and the seconds that it lasts. Without an `audience`, it is for the API server. Raises ApiError."""
    spec = {"expirationSeconds": _ASKED_SECONDS, "audiences": [audience] if audience else []}
    body = await client.request("POST", path_of(ServiceAccount.KIND, *account, "token"), body={"spec": spec})
    issued = msgspec.json.decode(body, type=_TokenRequest).status
    return issued.token, -clock.seconds_since(issued.expiration_timestamp)


class AccountToken:
    """Credentials for a Client. They never fall back to the manager's."""

    def __init__(self, client: Client, account: Key, monotonic: Callable[[], float] = time.monotonic) -> None:
        self.account = account
        self._client = client
        self._monotonic = monotonic
        self._lock = asyncio.Lock()
        self._header = ""
        self._issued = self._renew_at = self._expires = -math.inf

    @property
    def seconds_until_renewal(self) -> float:
        return self._renew_at - self._monotonic()

    async def header(self) -> str:
        if self._monotonic() >= self._expires:
            await self.renew_if_due()
        return self._header

    async def renew(self) -> bool:
        if self._monotonic() - self._issued > _FRESH_SECONDS:
            self._renew_at = -math.inf
        await self.renew_if_due()
        return True

    async def renew_if_due(self) -> None:
        async with self._lock:
            if self.seconds_until_renewal > 0:
                return
            try:
                token, life = await self._request()
            except ApiError as error:
                # A plain ApiError: the caller must not take this 404 or 409 for one about its own object.
                raise ApiError(0, f"no token for ServiceAccount {self.account}: {error}") from error
            self._header = f"Bearer {token}"
            self._issued = self._monotonic()
            self._renew_at = self._issued + life * _RENEW_AT
            self._expires = self._issued + life

    async def _request(self) -> tuple[str, float]:
        if await self._client.get(ServiceAccount, self.account) is None:
            with contextlib.suppress(Conflict):
                await self._client.create(ServiceAccount, self.account, {})
        return await request_token(self._client, self.account)
