"""Where the API server is and who we are there: from kubeconfig files, or from the pod's ServiceAccount.

The `kubernetes` package takes longer to import than all of our own code. So it is loaded only for a user whose
credentials must be fetched, by a plug-in or an auth provider.
"""

import base64
import os
import shutil
import ssl
import tempfile
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from reconcilers.kube.errors import ConfigurationError

POD_FOLDER = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class _Entry(msgspec.Struct, rename="kebab", kw_only=True):
    # That of its file, which the paths in it are relative to.
    folder: str = ""

    def read(self, path: str, data: str = "") -> bytes:
        if data:
            return base64.b64decode(data)
        return Path(self.folder, path).read_bytes() if path else b""


class Cluster(_Entry, kw_only=True):
    server: str
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str | None = None
    proxy_url: str | None = None


class _User(_Entry, kw_only=True):
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    exec: dict[str, Any] | None = None
    auth_provider: dict[str, Any] | None = None


class _Context(_Entry, kw_only=True):
    cluster: str
    user: str = ""
    namespace: str = ""


@dataclass(frozen=True)
class Access:
    cluster: Cluster
    # The context's, which kubectl would use.
    namespace: str
    # The value of `Authorization`, and a function that reads or fetches it anew.
    header: str | None
    authorization: Callable[[], Awaitable[str | None]]
    tls: ssl.SSLContext
    # The same without the client certificate. None if there is no such certificate.
    anonymous_tls: ssl.SSLContext | None


async def in_pod() -> Access:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT") or "443"
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = Cluster(server=server, certificate_authority="ca.crt", folder=str(POD_FOLDER))
    user = _User(token_file="token", folder=str(POD_FOLDER))
    try:
        return await _access(cluster, user, "", partial(_written_authorization, user))
    except (OSError, ValueError) as error:
        raise ConfigurationError(f"cannot use the pod's ServiceAccount: {error}") from error


async def from_files(paths: str, context: str | None) -> Access:
    """`paths` is as in `KUBECONFIG`."""
    import yaml

    files = _existing(paths)
    if not files:
        raise ConfigurationError(
            f"no kubeconfig at {paths}: pass --kubeconfig, set KUBECONFIG, or start a sandbox and source its env file"
        )
    try:
        documents = {each: yaml.safe_load(each.read_bytes()) or {} for each in files}
        # As for kubectl, the first file that has a value decides.
        context = context or next(
            filter(None, (each.get("current-context") for each in documents.values())), ""
        )
        chosen = msgspec.convert(_require(documents, "context", context), _Context)
        cluster = msgspec.convert(_require(documents, "cluster", chosen.cluster), Cluster)
        server = urlsplit(cluster.server)
        if server.scheme not in ("http", "https") or not server.hostname or server.port == 0:
            raise ValueError(f"the server of the cluster {chosen.cluster!r} is no http or https URL")
        user = msgspec.convert(_find(documents, "user", chosen.user) or {}, _User)
        authorization: Callable[[], Awaitable[str | None]] = partial(_written_authorization, user)
        if user.exec or user.auth_provider:
            user, authorization = await _fetch_credentials(paths, context, user)
        return await _access(cluster, user, chosen.namespace, authorization)
    except (yaml.YAMLError, OSError, ValueError, TypeError, AttributeError) as error:
        # A YAML error quotes the lines around it, and those may hold a token.
        cause = "it is not valid YAML" if isinstance(error, yaml.YAMLError) else error
        raise ConfigurationError(f"cannot use the kubeconfig {paths}: {cause}") from None


def _existing(paths: str) -> list[Path]:
    return [path for each in paths.split(os.pathsep) if (path := Path(each).expanduser()).is_file()]


def _find(documents: dict[Path, Any], kind: str, name: str) -> dict[str, Any] | None:
    for path, document in documents.items():
        for each in document.get(f"{kind}s") or ():
            if str(each.get("name")) == str(name):
                given = {field: value for field, value in (each.get(kind) or {}).items() if value is not None}
                return {**given, "folder": str(path.absolute().parent)}
    return None


def _require(documents: dict[Path, Any], kind: str, name: str) -> dict[str, Any]:
    if found := _find(documents, kind, name):
        return found
    raise ValueError(f"it has no {kind} {name!r}" if name else "it has no current-context; pass --context")


async def _access(
    cluster: Cluster, user: _User, namespace: str, authorization: Callable[[], Awaitable[str | None]]
) -> Access:
    tls = _trusting(cluster)
    certificate = user.read(user.client_certificate, user.client_certificate_data)
    if certificate:
        # OpenSSL takes a key only from a file.
        with tempfile.NamedTemporaryFile() as pair:
            pair.write(certificate + b"\n" + user.read(user.client_key, user.client_key_data))
            pair.flush()
            tls.load_cert_chain(pair.name)
    return Access(
        cluster,
        namespace or "default",
        await authorization(),
        authorization,
        tls,
        _trusting(cluster) if certificate else None,
    )


def _trusting(cluster: Cluster) -> ssl.SSLContext:
    authority = cluster.read(cluster.certificate_authority, cluster.certificate_authority_data)
    # Real bundles have a BOM, or comments, that are not ASCII.
    tls = ssl.create_default_context(cadata=authority.decode("ascii", "ignore") or None)
    # Since Python 3.13 the default refuses a CA without a key identifier. Older clusters have one; kubectl takes it.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if cluster.insecure_skip_tls_verify:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    return tls


async def _written_authorization(user: _User) -> str | None:
    if token := (user.token or user.read(user.token_file).decode()).strip():
        return f"Bearer {token}"
    if user.username:
        return f"Basic {base64.b64encode(f'{user.username}:{user.password}'.encode()).decode()}"
    return None


async def _fetch_credentials(
    paths: str, context: str, user: _User
) -> tuple[_User, Callable[[], Awaitable[str | None]]]:
    """The user with any client certificate that was fetched, and a function that keeps its token fresh."""
    from kubernetes.aio import client, config

    fetched: Any = client.Configuration()
    try:
        loader = await config.load_kube_config(  # type: ignore[no-untyped-call]
            paths, context, client_configuration=fetched, persist_config=False
        )
    except config.ConfigException as error:
        raise ValueError(error) from None
    if user.exec and not (fetched.api_key.get("BearerToken") or fetched.cert_file):
        # The library only logs that, and each request would then end in "Unauthorized".
        command = str(user.exec.get("command"))
        problem = "gave no credentials: run it by hand to see why"
        if shutil.which(command) is None:
            problem = "is not installed: " + " ".join(
                str(user.exec.get("installHint") or "put it on the PATH").split()
            )
        raise ConfigurationError(f"the credential plug-in {command} of the kubeconfig {paths} {problem}")
    loaded = False

    async def authorization() -> str | None:
        nonlocal loaded
        if loaded:
            # Runs a plug-in again once its token has expired.
            await loader.load_and_set(fetched)
        loaded = True
        return str(fetched.api_key.get("BearerToken") or "").strip() or None

    pair = {"client_certificate": fetched.cert_file or "", "client_key": fetched.key_file or ""}
    return replace(user, client_certificate_data="", client_key_data="", **pair), authorization
