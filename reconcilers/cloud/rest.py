"""Calls Google's JSON APIs. A bucket's notifications have no other API, and log sinks take too few calls for a client.

Nothing is opened, and nobody signs in, before the first call.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from ssl import SSLContext
from typing import Any, NamedTuple
from urllib.parse import quote

import aiohttp
import msgspec

from reconcilers.api import ConfigurationError, Environment, Settings, trusting
from reconcilers.cloud.channels import Endpoint
from reconcilers.cloud.credentials import any_emulator
from reconcilers.cloud.endpoints import Api
from reconcilers.cloud.errors import NO_TOKEN, GoogleError

_CALL_SECONDS = 20
# As in google/rpc/code.proto. Cloud Storage's errors have only the HTTP status.
_CODES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    409: "ALREADY_EXISTS",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    504: "DEADLINE_EXCEEDED",
}


class Method(NamedTuple):
    service: str
    api: Api
    verb: str
    # With `{}` for each name.
    path: str
    permission: str


class Rest:
    """Get one from `open_rest`."""

    def __init__(self, settings: Settings, check_leadership: Callable[[], float]) -> None:
        self._settings = settings
        self._check_leadership = check_leadership
        self._opened: dict[Api, tuple[Endpoint, aiohttp.ClientSession]] = {}
        self._opening = asyncio.Lock()

    async def close(self) -> None:
        for _, session in self._opened.values():
            await session.close()

    async def call(self, method: Method, *names: str, body: Any = None, **query: str) -> dict[str, Any]:
        """One try, because a create is not safe to repeat. Raises GoogleError."""
        path = method.path.format(*(quote(each, safe="") for each in names))
        try:
            endpoint, session = await self._open(method.api)
            headers = await endpoint.headers(_CALL_SECONDS)
            async with (
                asyncio.timeout(min(self._check_leadership(), _CALL_SECONDS)),
                session.request(
                    method.verb, path, params=query, json=body, headers=headers, allow_redirects=False
                ) as response,
            ):
                text = await response.read()
            if response.status < 300:
                return msgspec.json.decode(text or b"{}", type=dict[str, Any])
        except ConfigurationError as error:
            raise GoogleError(NO_TOKEN, str(error)) from None
        except TimeoutError:
            raise GoogleError("DEADLINE_EXCEEDED", "no answer came", method.service) from None
        except (aiohttp.ClientError, msgspec.DecodeError) as error:
            raise GoogleError("UNAVAILABLE", str(error), method.service) from None
        code, message = _CODES.get(response.status, "UNAVAILABLE"), f"HTTP {response.status}"
        with suppress(msgspec.DecodeError, LookupError, TypeError):
            message = msgspec.json.decode(text)["error"]["message"]
        endpoint.note_failure(code, headers)
        raise GoogleError(code, message, method.service, method.permission)

    async def find(self, method: Method, *names: str) -> dict[str, Any] | None:
        """None for NOT_FOUND."""
        try:
            return await self.call(method, *names)
        except GoogleError as error:
            if error.code == "NOT_FOUND":
                return None
            raise

    async def list(self, method: Method, field: str, *names: str) -> list[dict[str, Any]]:
        """The field of every page. Google leaves out an empty list."""
        found: list[dict[str, Any]] = []
        query: Mapping[str, str] = {}
        while True:
            page = await self.call(method, *names, **query)
            found += page.get(field, ())
            if not page.get("nextPageToken"):
                return found
            query = {"pageToken": page["nextPageToken"]}

    async def _open(self, api: Api) -> tuple[Endpoint, aiohttp.ClientSession]:
        async with self._opening:
            if api not in self._opened:
                settings = self._settings
                if any_emulator(settings.environ) and not settings[api.emulator]:
                    raise ConfigurationError(f"Google is emulated here, so set {api.emulator.name} too")
                endpoint = await Endpoint.find(api, settings)
                tls: SSLContext | bool = True
                if real := endpoint.token is not None:
                    tls = await asyncio.to_thread(trusting, None, settings.environ.get("REQUESTS_CA_BUNDLE"))
                url = f"{'https' if real else 'http'}://{endpoint.address}"
                session = aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(ssl=tls), trust_env=real)
                self._opened[api] = endpoint, session
        return self._opened[api]


@asynccontextmanager
async def open_rest(
    settings: Settings, check_leadership: Callable[[], float] = lambda: _CALL_SECONDS
) -> AsyncIterator[Rest]:
    rest = Rest(settings, check_leadership)
    try:
        yield rest
    finally:
        await rest.close()


@asynccontextmanager
async def google_rest(env: Environment) -> AsyncIterator[Rest]:
    async with open_rest(env.settings, env.check_leadership) as rest:
        yield rest
