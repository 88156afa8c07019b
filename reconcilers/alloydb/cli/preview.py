"""Kubernetes as it would be once some documents were applied. It only reads."""

import base64
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import msgspec
from msgspec.structs import replace

from reconcilers.alloydb.types import Document, Foreign, R, Resource
from reconcilers.api import (
    Client,
    FieldError,
    Forbidden,
    Key,
    KindUnavailable,
    NotFound,
    Object,
    Secret,
    Stalled,
    convert,
)

T = TypeVar("T", bound=Object)
Index = Callable[[Resource], str]

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


class Preview:
    def __init__(self, client: Client) -> None:
        # What could not be checked.
        self.caveats: dict[str, None] = {}
        self._client = client
        self._applied: dict[tuple[type[Object], Key], Object] = {}
        self._everything: dict[type[Resource], dict[Key, Resource]] = {}
        self._indexes: dict[tuple[type[Resource], Index], dict[str, list[Resource]]] = {}

    async def apply(self, shape: type[T], document: Document, namespace: str) -> tuple[T, T | None]:
        """The object as it would be stored, and as it is now."""
        document = {key: value for key, value in document.items() if key != "status"}
        new = convert(shape, _with_string_data(document) if shape is Secret else document)
        key = Key(new.metadata.namespace or namespace, new.metadata.name)
        old = await self._client.get(shape, key)
        meta = (
            old.metadata if old else replace(new.metadata, uid="", resource_version="", creation_timestamp="")
        )
        before = _last_applied(old)
        meta = replace(
            meta,
            namespace=key.namespace,
            labels=_merged(meta.labels, before.metadata.labels, new.metadata.labels),
            annotations=_merged(meta.annotations, before.metadata.annotations, new.metadata.annotations),
        )
        changes: dict[str, Any] = {"metadata": meta}
        if isinstance(old, Resource):
            changes["status"] = old.status
        elif isinstance(old, Secret) and isinstance(new, Secret):
            changes["data"] = old.data | new.data
            if changes["data"] != old.data:
                changes["metadata"] = replace(meta, resource_version="next")
        if not key.name:
            changes["faults"] = (*new.faults, FieldError("metadata.name", "is required"))
        new = self._applied[shape, key] = replace(new, **changes)
        return new, old

    async def get(self, shape: type[T], key: Key) -> T | None:
        if (shape, key) in self._applied:
            return cast(T, self._applied[shape, key])
        try:
            found = await self._client.get(shape, key)
            if (
                found is None
                and issubclass(shape, Foreign)
                and not await self._client.serves(shape.KIND, key)
            ):
                raise KindUnavailable("KindNotServed", f"{shape.KIND.name} is not installed")
        except Forbidden:
            raise Stalled("Forbidden", f"cannot tell: you may not read {shape.KIND.name} {key}") from None
        return found

    async def find(self, shape: type[R], index: Index, value: str) -> Sequence[R]:
        if (shape, index) not in self._indexes:
            by_value: dict[str, list[Resource]] = {}
            for each in await self.all(shape):
                by_value.setdefault(index(each), []).append(each)
            self._indexes[shape, index] = by_value
        return cast(list[R], self._indexes[shape, index].get(value, []))

    async def all(self, shape: type[R]) -> list[R]:
        """Every object of the kind, stored or applied. Call it only once every document is applied."""
        if shape not in self._everything:
            stored: dict[Key, Resource] = {each.key: each for each in await self._list(shape)}
            applied = {key: cast(R, each) for (kind, key), each in self._applied.items() if kind is shape}
            self._everything[shape] = stored | applied
        return cast(list[R], list(self._everything[shape].values()))

    async def _list(self, shape: type[R]) -> list[R]:
        try:
            return (await self._client.list(shape))[0]
        except NotFound:
            if any(kind is shape for kind, _ in self._applied):
                self.caveats[f"the CRD of {shape.KIND.name} is not installed, so kubectl would refuse it"] = (
                    None
                )
        except Forbidden:
            self.caveats[
                f"you may not list every {shape.KIND.name}, so one that manages the same resource would go unseen"
            ] = None
        return []


def _last_applied(obj: Object | None) -> Object:
    try:
        return msgspec.json.decode(
            obj.metadata.annotations.get(_LAST_APPLIED, "") if obj else "", type=Object
        )
    except msgspec.DecodeError:
        return Object()


def _merged(live: dict[str, str], last_applied: dict[str, str], new: dict[str, str]) -> dict[str, str]:
    """An apply removes what the previous one set, and keeps what others added."""
    return {key: value for key, value in live.items() if key not in last_applied} | new


def _with_string_data(secret: Document) -> Document:
    texts, data = secret.get("stringData"), secret.get("data", {})
    if not isinstance(texts, dict) or not isinstance(data, dict):
        return secret
    encoded = {
        key: base64.b64encode(text.encode()).decode() if isinstance(text, str) else text
        for key, text in texts.items()
    }
    return secret | {"data": data | encoded}
