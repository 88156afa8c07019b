"""Opens the way to the API server, and keeps our credentials fresh."""

import ipaddress
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass
from typing import Protocol
from urllib.parse import urlsplit

from reconcilers.kube.errors import ConfigurationError
from reconcilers.kube.kubeconfig import from_files, in_pod
from reconcilers.kube.transport import Transport


def proxy_for(server: str, environ: Mapping[str, str]) -> str | None:
    """Reads HTTPS_PROXY and NO_PROXY as kubectl does. Python's own reading knows no CIDR."""

    def variable(name: str) -> str:
        return (environ.get(name) or environ.get(name.lower(), "")).strip()

    url = urlsplit(server)
    name, host = f"{url.scheme.upper()}_PROXY", url.hostname or ""
    proxy, port = variable(name), url.port or (443 if url.scheme == "https" else 80)
    exempt = ["localhost", "127.0.0.0/8", "::1", *variable("NO_PROXY").lower().split(",")]
    if not proxy or any(_covers(each.strip(), host, port) for each in exempt):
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
    # The kubeconfig context's, which kubectl would use.
    namespace: str
    credentials: Credentials
    # It presents our client certificate, if there is one. `anonymous` never does, so a token decides.
    transport: Transport
    anonymous: Transport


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
    cluster, credentials = access.cluster, _OwnCredentials(access.authorization, access.header)
    host = cluster.server.rstrip("/")
    transport = anonymous = Transport(host, access.tls, cluster.tls_server_name, proxy)
    if access.anonymous_tls:
        anonymous = Transport(host, access.anonymous_tls, cluster.tls_server_name, proxy)
    with closing(transport), closing(anonymous):
        yield Connection(host, access.namespace, credentials, transport, anonymous)
