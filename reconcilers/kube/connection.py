"""Holds the pooled HTTP sessions to the API server, and keeps our credentials fresh."""

import ipaddress
import os
import socket
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Protocol

import aiohttp
from yarl import URL

from reconcilers.kube.errors import ConfigurationError
from reconcilers.kube.kubeconfig import from_files, in_pod


def proxy_for(server: str, environ: Mapping[str, str]) -> str | None:
    """Reads HTTPS_PROXY and NO_PROXY as kubectl does. aiohttp's own reading knows no CIDR, and uses ~/.netrc."""

    def variable(name: str) -> str:
        return (environ.get(name) or environ.get(name.lower(), "")).strip()

    url = URL(server)
    name, host = f"{url.scheme.upper()}_PROXY", (url.host or "").lower()
    proxy = variable(name)
    exempt = ["localhost", "127.0.0.0/8", "::1", *variable("NO_PROXY").lower().split(",")]
    if not proxy or any(_covers(each.strip(), host, url.port) for each in exempt):
        return None
    if "://" not in proxy:
        return f"http://{proxy}"
    if not proxy.lower().startswith(("http://", "https://")):
        # The value may hold a password, so it is not quoted.
        raise ConfigurationError(f"{name} must name an HTTP proxy; use one, or add {host} to NO_PROXY")
    return proxy


def _covers(entry: str, host: str, port: int | None) -> bool:
    if entry == "*":
        return True
    name = entry.removesuffix(f":{port}") if entry.count(":") == 1 or "]" in entry else entry
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(name.strip("[]"), strict=False)
    except ValueError:
        # With a leading dot, it covers only subdomains.
        domain = name.removeprefix("*")
        return bool(domain) and (host == domain or host.endswith("." + domain.removeprefix(".")))


_CREDENTIAL_CHECK_SECONDS = 60
# A peer that vanished is noticed after 30 + 3 * 5 idle seconds.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}


class Credentials(Protocol):
    async def header(self) -> str | None:
        """The value of `Authorization` for the next request."""

    async def renew(self) -> bool:
        """Called after a 401. True if trying once more may work."""


class _OwnCredentials:
    def __init__(self, authorization: Callable[[], Awaitable[str | None]], header: str | None) -> None:
        self._authorization = authorization
        self._header = header
        self._checked = time.monotonic()

    async def header(self) -> str | None:
        if time.monotonic() - self._checked > _CREDENTIAL_CHECK_SECONDS:
            await self.renew()
        return self._header

    async def renew(self) -> bool:
        self._checked, before = time.monotonic(), self._header
        # A token file may be missing or empty for a moment while it is replaced.
        with suppress(OSError):
            self._header = await self._authorization() or before
        return self._header != before


@dataclass(frozen=True)
class Connection:
    host: str
    server_name: str | None
    # The kubeconfig context's, which kubectl would use.
    namespace: str
    credentials: Credentials
    # It presents our client certificate, if there is one. `anonymous` never does, so a token decides.
    session: aiohttp.ClientSession
    anonymous: aiohttp.ClientSession


@asynccontextmanager
async def open_connection(
    kubeconfig: str | None = None, context: str | None = None
) -> AsyncIterator[Connection]:
    """Use `kubeconfig`, else `KUBECONFIG`, else the pod's ServiceAccount, else `~/.kube/config`."""
    paths = kubeconfig or os.environ.get("KUBECONFIG")
    if not paths and not context and "KUBERNETES_SERVICE_HOST" in os.environ:
        # Here the proxy is for the way out, and the API server is close by.
        access, proxy = await in_pod(), None
    else:
        access = await from_files(paths or "~/.kube/config", context)
        proxy = access.cluster.proxy_url or proxy_for(access.cluster.server, os.environ)
    async with AsyncExitStack() as stack:
        session = anonymous = await stack.enter_async_context(_session(access.tls, proxy))
        if access.anonymous_tls:
            anonymous = await stack.enter_async_context(_session(access.anonymous_tls, proxy))
        cluster, credentials = access.cluster, _OwnCredentials(access.authorization, access.header)
        host, server_name = cluster.server.rstrip("/"), cluster.tls_server_name or None
        yield Connection(host, server_name, access.namespace, credentials, session, anonymous)


def _session(tls: ssl.SSLContext, proxy: str | None) -> aiohttp.ClientSession:
    # No pool limit: each watch holds a connection, and the workers bound the rest.
    connector = aiohttp.TCPConnector(ssl=tls, limit=0, socket_factory=_keep_alive_socket)
    return aiohttp.ClientSession(
        connector=connector,
        proxy=proxy,
        cookie_jar=aiohttp.DummyCookieJar(),
        # Compressing a list costs the API server more than sending it.
        skip_auto_headers=("Accept-Encoding",),
    )


def _keep_alive_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    sock = socket.socket(*address[:3])
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _KEEP_ALIVE.items():
        if hasattr(socket, option):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return sock
