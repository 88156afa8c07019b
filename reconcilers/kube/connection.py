"""Finds the API server and our credentials, and holds the pooled HTTP sessions to it."""

import asyncio
import copy
import ipaddress
import os
import shutil
import socket
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, Protocol

import aiohttp
from yarl import URL

from reconcilers.kube.errors import ConfigurationError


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


class _KubeconfigCredentials:
    def __init__(self, configuration: Any, loader: Any) -> None:
        self._configuration = configuration
        self._loader = loader
        self._checked = time.monotonic()

    async def header(self) -> str | None:
        if time.monotonic() - self._checked > _CREDENTIAL_CHECK_SECONDS:
            await self.renew()
        header: str | None = await self._configuration.get_api_key_with_prefix("BearerToken")
        return header.strip() if header else None

    async def renew(self) -> bool:
        self._checked = time.monotonic()
        if self._loader is None:
            return False  # in a pod, the configuration's own hook re-reads the token
        # Runs an exec plugin again once its token has expired, and re-reads a `tokenFile`.
        before = self._configuration.api_key.get("BearerToken")
        await self._loader.load_and_set(self._configuration)
        return bool(self._configuration.api_key.get("BearerToken") != before)


class Connection:
    """`session` presents our client certificate, if there is one. `anonymous` never does, so a token decides."""

    def __init__(
        self,
        configuration: Any,
        credentials: Credentials,
        session: aiohttp.ClientSession,
        anonymous: aiohttp.ClientSession,
        namespace: str,
    ) -> None:
        self.host: str = configuration.host.rstrip("/")
        self.server_name: str | None = configuration.tls_server_name
        # The kubeconfig context's, which kubectl would use.
        self.namespace = namespace
        self.credentials = credentials
        self.session = session
        self.anonymous = anonymous


@asynccontextmanager
async def open_connection(
    kubeconfig: str | None = None, context: str | None = None
) -> AsyncIterator[Connection]:
    """Use `kubeconfig`, else `KUBECONFIG`, else the pod's ServiceAccount, else `~/.kube/config`."""
    configuration, loader = await _load(kubeconfig or os.environ.get("KUBECONFIG"), context)
    async with AsyncExitStack() as stack:
        session = anonymous = await stack.enter_async_context(_session(configuration))
        if configuration.cert_file:
            without_certificate = copy.copy(configuration)
            without_certificate.cert_file = None
            anonymous = await stack.enter_async_context(_session(without_certificate))
        namespace = (loader and loader.current_context["context"].get("namespace")) or "default"
        credentials = _KubeconfigCredentials(configuration, loader)
        yield Connection(configuration, credentials, session, anonymous, namespace)


async def _load(path: str | None, context: str | None) -> tuple[Any, Any]:
    # Imported here because it takes most of a second, and some commands need no cluster.
    import yaml
    from kubernetes.aio import client, config

    configuration: Any = client.Configuration()
    if not path and not context and "KUBERNETES_SERVICE_HOST" in os.environ:
        try:
            config.load_incluster_config(configuration)  # type: ignore[no-untyped-call]
        except config.ConfigException as error:
            raise ConfigurationError(f"cannot use the pod's ServiceAccount: {error}") from error
        return configuration, None

    path = path or "~/.kube/config"
    if not await asyncio.to_thread(_any_exists, path):
        raise ConfigurationError(
            f"no kubeconfig at {path}: pass --kubeconfig, set KUBECONFIG, or start a sandbox and source its env file"
        )
    try:
        loader = await config.load_kube_config(  # type: ignore[no-untyped-call]
            path, context, client_configuration=configuration, persist_config=False
        )
    except (config.ConfigException, yaml.YAMLError, OSError, ValueError, TypeError, AttributeError) as error:
        # A YAML error quotes the lines around it, and those may hold a token.
        cause = "it is not valid YAML" if isinstance(error, yaml.YAMLError) else error
        raise ConfigurationError(f"cannot use the kubeconfig {path}: {cause}") from None
    if not (configuration.api_key.get("BearerToken") or configuration.cert_file):
        _explain_failed_plugin(loader, path)
    # Not in a pod, where the proxy is for the way out and the API server is close by.
    configuration.proxy = configuration.proxy or proxy_for(configuration.host, os.environ)
    return configuration, loader


def _explain_failed_plugin(loader: Any, path: str) -> None:
    """The library only logs that a credential plug-in failed, and each request then ends in "Unauthorized"."""
    plugin = loader._user.value.get("exec") if loader._user else None
    if not plugin:
        return
    command = str(plugin.get("command"))
    problem, advice = "gave no credentials", "run it by hand to see why"
    if shutil.which(command) is None:
        problem, advice = (
            "is not installed",
            " ".join(str(plugin.get("installHint") or "put it on the PATH").split()),
        )
    raise ConfigurationError(f"the credential plug-in {command} of the kubeconfig {path} {problem}: {advice}")


def _any_exists(paths: str) -> bool:
    return any(Path(each).expanduser().is_file() for each in paths.split(os.pathsep))


def _session(configuration: Any) -> aiohttp.ClientSession:
    from kubernetes.aio.client.rest import RESTClientObject

    # Since Python 3.13 the default refuses a CA without a key identifier. Older clusters have one; kubectl takes it.
    configuration.disable_strict_ssl_verification = True
    # No pool limit: each watch holds a connection, and the workers bound the rest.
    connector = aiohttp.TCPConnector(
        ssl=RESTClientObject(configuration).ssl_context, limit=0, socket_factory=_keep_alive_socket
    )
    return aiohttp.ClientSession(
        connector=connector,
        proxy=configuration.proxy,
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
