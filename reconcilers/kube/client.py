"""Typed requests to the API server. It knows verbs and errors, and nothing about caching."""

import asyncio
import copy
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any, Self, TypeVar
from urllib.parse import quote

import aiohttp
import msgspec
from yarl import URL

from reconcilers.kube.connection import Connection, Credentials, open_connection
from reconcilers.kube.decoding import decode, shallow
from reconcilers.kube.errors import ApiError, NotFound, Unreachable, Unserved, api_error
from reconcilers.kube.objects import Key, Kind, Object, T, Value

REQUEST_SECONDS = 30.0
PAGE_SIZE = 500
# A page of large objects is asked for again in smaller parts, since 500 of them can take 750 MB.
_LARGEST_PAGE = 16 * 2**20
_THROTTLED_TRIES = 3
_MAX_RETRY_AFTER = 10.0
_JSON = "application/json"
_METADATA_ONLY = f"{_JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1,{_JSON}"
_METADATA_LIST = f"{_JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,{_JSON}"
# OpenSSL's buffer grows to a connection's largest write and stays so, which would add up over the whole pool.
_LARGEST_WRITE = 16_384

V = TypeVar("V")
Body = Mapping[str, Any]


class _ListMeta(Value, frozen=True):
    resource_version: str = ""
    next: str = msgspec.field(default="", name="continue")


class _Page(Value, frozen=True):
    metadata: _ListMeta
    items: list[msgspec.Raw] | None = None


class _Details(Value, frozen=True):
    name: str = ""


class _Failure(Value, frozen=True):
    code: int = 0
    reason: str = ""
    message: str = ""
    details: _Details = _Details()


class WatchEvent(Value, frozen=True):
    type: str
    object: msgspec.Raw


class _TooLarge(Exception):
    pass


def _envelope(shape: type[V], body: bytes) -> V:
    try:
        return msgspec.json.decode(body, type=shape)
    except RecursionError:
        return msgspec.json.decode(shallow(body), type=shape)


class BearerToken:
    """Someone else's token, such as a dashboard user's."""

    def __init__(self, token: str) -> None:
        self._header = f"Bearer {token}"

    async def header(self) -> str:
        return self._header

    async def renew(self) -> bool:
        return False


def path_of(kind: Kind, namespace: str = "", name: str = "", subresource: str = "") -> str:
    if {namespace, name} & {".", ".."}:
        raise NotFound(404, f'{kind.resource} "{name}" not found', "NotFound")
    path = f"/apis/{kind.api_version}" if kind.group else f"/api/{kind.version}"
    if kind.namespaced and namespace:
        path += f"/namespaces/{quote(namespace, safe='')}"
    path += f"/{kind.plural}"
    if name:
        path += f"/{quote(name, safe='')}"
    return f"{path}/{subresource}" if subresource else path


class Client:
    def __init__(self, connection: Connection, field_manager: str = "pilothouse") -> None:
        self.connection = connection
        self.field_manager = field_manager
        # Requests by (status code, method), shared with every client derived from this one.
        self.requests: Counter[tuple[str, str]] = Counter()
        self._credentials = connection.credentials
        self._session = connection.session
        self._before_write: Callable[[], object] | None = None

    def derive(
        self,
        *,
        field_manager: str | None = None,
        credentials: Credentials | None = None,
        before_write: Callable[[], object] | None = None,
    ) -> Self:
        """A client on the same connections with another identity. `before_write` may raise to stop a write."""
        other = copy.copy(self)
        other.field_manager = field_manager or self.field_manager
        other._before_write = before_write or self._before_write
        if credentials is not None:
            other._credentials = credentials
            other._session = self.connection.anonymous
        return other

    async def get(self, shape: type[T], key: Key) -> T | None:
        try:
            return decode(shape, await self.request("GET", path_of(shape.KIND, *key))) if key.name else None
        except NotFound:
            return None

    async def get_document(self, kind: Kind, key: Key) -> dict[str, Any] | None:
        """The whole object as plain JSON values, or None."""
        try:
            return _envelope(dict, await self.request("GET", path_of(kind, *key)))
        except NotFound:
            return None

    async def get_version(self, kind: Kind, key: Key, *, timeout: float = REQUEST_SECONDS) -> str | None:
        """The current resourceVersion, without the object's body. None if there is no such object."""
        try:
            body = await self.request("GET", path_of(kind, *key), accept=_METADATA_ONLY, timeout=timeout)
        except NotFound:
            return None
        return decode(Object, body).metadata.resource_version

    async def serves(self, kind: Kind, key: Key) -> bool:
        """Whether the kind is installed right now. It asks for `key`, so it needs no right but to get that."""
        try:
            await self.request("GET", path_of(kind, *key), accept=_METADATA_ONLY)
        except NotFound as error:
            return not isinstance(error, Unserved)
        return True

    async def list(
        self,
        shape: type[T],
        namespace: str = "",
        *,
        labels: str = "",
        fields: str = "",
        reduce: Callable[[T], T] = lambda obj: obj,
        page_size: int = 0,
    ) -> tuple[list[T], str]:
        """Every matching object, and the resourceVersion to watch from. `reduce` shrinks each as it is read."""
        path, accept = path_of(shape.KIND, namespace), _accept(shape, _METADATA_LIST)
        params, limit = _selectors(labels, fields), page_size or PAGE_SIZE
        objects: list[T] = []
        while True:
            params["limit"] = str(limit)
            most_bytes = _LARGEST_PAGE if limit > 1 else None
            try:
                body = await self.request("GET", path, params=params, accept=accept, most_bytes=most_bytes)
            except _TooLarge:
                limit = max(limit // 8, 1)
                continue
            page = _envelope(_Page, body)
            objects.extend(reduce(decode(shape, item)) for item in page.items or ())
            if not page.metadata.next:
                return objects, page.metadata.resource_version
            params["continue"] = page.metadata.next
            if len(body) < _LARGEST_PAGE // 4:
                limit = min(limit * 2, page_size or PAGE_SIZE)

    async def create(self, shape: type[T], key: Key, body: Body) -> T:
        path = path_of(shape.KIND, key.namespace)
        return await self._write(shape, "POST", path, _document(shape.KIND, key, body))

    async def replace(self, shape: type[T], key: Key, body: Body) -> T:
        """Overwrite the object. Put `metadata.resourceVersion` in the body to get Conflict if it changed."""
        path = path_of(shape.KIND, *key)
        return await self._write(shape, "PUT", path, _document(shape.KIND, key, body))

    async def apply(self, shape: type[T], key: Key, body: Body, *, subresource: str = "") -> T:
        """A forced server-side apply. Without `metadata.uid` in the body, it creates a missing object."""
        path = path_of(shape.KIND, *key, subresource)
        document = _document(shape.KIND, key, body)
        return await self._write(shape, "PATCH", path, document, "apply-patch+yaml", force="true")

    async def patch(self, shape: type[T], key: Key, patch: Any, *, subresource: str = "") -> T:
        """A JSON Patch if `patch` is a list, else a merge patch."""
        content_type = "merge-patch+json" if isinstance(patch, Mapping) else "json-patch+json"
        path = path_of(shape.KIND, *key, subresource)
        return await self._write(shape, "PATCH", path, patch, content_type)

    async def delete(self, kind: Kind, key: Key, *, uid: str = "", version: str = "") -> bool:
        """False if it was gone already. With `uid` or `version`, Conflict if the object has another."""
        if not key.name:
            raise ValueError("a delete without a name would remove the whole collection")
        guards = {name: value for name, value in (("uid", uid), ("resourceVersion", version)) if value}
        options = {"preconditions": guards, "propagationPolicy": "Background"}
        try:
            await self.request("DELETE", path_of(kind, *key), body=options)
        except NotFound:
            return False
        return True

    async def watch(
        self, shape: type[Object], namespace: str, version: str, *, labels: str, fields: str, seconds: int
    ) -> AsyncGenerator[WatchEvent | None, None]:
        """None once the stream is open, then its events, until the server ends it after `seconds`."""
        params = {
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
            **_selectors(labels, fields),
        }
        timeout = aiohttp.ClientTimeout(total=seconds + min(seconds, 10), connect=REQUEST_SECONDS)
        path, headers = path_of(shape.KIND, namespace), {"Accept": _accept(shape)}
        async with self._exchange("GET", path, params, None, headers, timeout) as response:
            yield None
            pending = bytearray()
            async for chunk in response.content.iter_any():
                pending += chunk
                if b"\n" not in chunk:
                    continue
                *lines, rest = bytes(pending).split(b"\n")
                pending = bytearray(rest)
                for line in filter(None, lines):
                    event = _envelope(WatchEvent, line)
                    if event.type == "ERROR":
                        failure = msgspec.json.decode(event.object, type=_Failure)
                        raise api_error(failure.code, failure.message, failure.reason)
                    yield event

    async def request(
        self,
        method: str,
        path: str,
        *,
        params: Mapping[str, str] | None = None,
        body: Any = None,
        content_type: str = "json",
        accept: str = _JSON,
        timeout: float = REQUEST_SECONDS,
        most_bytes: int | None = None,
    ) -> bytes:
        """Any request. Throttling is retried a few times, and so is a 401 if the credentials can renew."""
        data = None if body is None else msgspec.json.encode(body)
        headers = {"Accept": accept, "Content-Type": f"application/{content_type}"}
        deadline = aiohttp.ClientTimeout(total=timeout)
        tries = 0
        while True:
            tries += 1
            try:
                async with self._exchange(method, path, params, data, headers, deadline) as response:
                    return await (response.read() if most_bytes is None else _read(response, most_bytes))
            except ApiError as error:
                if error.status in (429, 503) and error.retry_after and tries < _THROTTLED_TRIES:
                    await asyncio.sleep(min(error.retry_after, _MAX_RETRY_AFTER))
                elif not (error.status == 401 and tries == 1 and await self._credentials.renew()):
                    raise

    async def _write(
        self, shape: type[T], method: str, path: str, body: Any, content_type: str = "json", **params: str
    ) -> T:
        params["fieldManager"] = self.field_manager
        answer = await self.request(
            method, path, params=params, body=body, content_type=content_type, accept=_accept(shape)
        )
        return decode(shape, answer)

    @asynccontextmanager
    async def _exchange(
        self,
        method: str,
        path: str,
        params: Mapping[str, str] | None,
        data: bytes | None,
        headers: dict[str, str],
        timeout: aiohttp.ClientTimeout,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        headers["User-Agent"] = self.field_manager
        if authorization := await self._credentials.header():
            headers["Authorization"] = authorization
        if method != "GET" and self._before_write is not None:
            self._before_write()
        if data:
            headers["Content-Length"] = str(len(data))
        try:
            async with self._session.request(
                method,
                URL(self.connection.host + path, encoded=True),
                params=params,
                data=_in_pieces(data) if data and len(data) > _LARGEST_WRITE else data,
                headers=headers,
                timeout=timeout,
                allow_redirects=False,
                server_hostname=self.connection.server_name,
            ) as response:
                self.requests[str(response.status), method] += 1
                if response.status >= 300:
                    raise await _refusal(response)
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            self.requests["<error>", method] += 1
            cause = "no answer in time" if isinstance(error, TimeoutError) else str(error)
            raise Unreachable(0, f"cannot reach the API server: {cause}") from error


@asynccontextmanager
async def connect(
    kubeconfig: str | None = None, field_manager: str = "pilothouse", context: str | None = None
) -> AsyncIterator[Client]:
    async with open_connection(kubeconfig, context) as connection:
        yield Client(connection, field_manager)


def _accept(shape: type[Object], metadata_only: str = _METADATA_ONLY) -> str:
    """A type that declares nothing but metadata is sent nothing else."""
    return metadata_only if shape.__struct_fields__ == Object.__struct_fields__ else _JSON


async def _read(response: aiohttp.ClientResponse, most_bytes: int) -> bytes:
    chunks, size = [], 0
    async for chunk in response.content.iter_any():
        chunks.append(chunk)
        if (size := size + len(chunk)) > most_bytes:
            raise _TooLarge
    return b"".join(chunks)


async def _in_pieces(data: bytes) -> AsyncIterator[bytes]:
    for start in range(0, len(data), _LARGEST_WRITE):
        yield data[start : start + _LARGEST_WRITE]


def _document(kind: Kind, key: Key, body: Body) -> dict[str, Any]:
    identity = {"name": key.name} if key.name else {}
    if kind.namespaced:
        identity["namespace"] = key.namespace
    metadata = {**body.get("metadata", {}), **identity}
    return {**body, "apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata}


def _selectors(labels: str, fields: str) -> dict[str, str]:
    return {name: value for name, value in (("labelSelector", labels), ("fieldSelector", fields)) if value}


async def _refusal(response: aiohttp.ClientResponse) -> ApiError:
    body = await response.read()
    try:
        failure = msgspec.json.decode(body, type=_Failure)
    except msgspec.DecodeError:
        failure = _Failure(message=body[:200].decode(errors="replace").strip())
    wait = response.headers.get("Retry-After", "")
    message = failure.message or f"HTTP {response.status}"
    if response.status == 404 and not failure.details.name:
        return Unserved(404, message, failure.reason)
    return api_error(response.status, message, failure.reason, float(wait) if wait.isdecimal() else 0)
