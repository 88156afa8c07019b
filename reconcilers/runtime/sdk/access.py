"""The part of the Kubernetes client and the watch cache that features may rely on, outside a pass."""

import builtins
from collections.abc import Callable, Hashable, Mapping
from contextlib import AbstractContextManager
from typing import Any, Protocol

from reconcilers.kube.objects import Key, Kind, Object, T


class Client(Protocol):
    """Requests to the API server. Each raises `ApiError` if it is refused or not answered."""

    async def get(self, shape: type[T], key: Key) -> T | None:
        """The object, or None if it does not exist."""

    async def get_version(self, kind: Kind, key: Key, *, timeout: float = ...) -> str | None:
        """The object's resourceVersion without its body, or None if it does not exist."""

    async def serves(self, kind: Kind, key: Key) -> bool:
        """Whether the kind is installed. It asks for the object `key`, so it needs only the right to get that."""

    async def list(
        self, shape: type[T], namespace: str = "", *, labels: str = "", fields: str = ""
    ) -> tuple[builtins.list[T], str]:
        """The matching objects and the list's resourceVersion. An empty `namespace` means all namespaces."""

    async def create(self, shape: type[T], key: Key, body: Mapping[str, Any]) -> T:
        """Creates the object. Raises `Conflict` if the name is taken."""

    async def replace(self, shape: type[T], key: Key, body: Mapping[str, Any]) -> T:
        """Overwrites the object. With `metadata.resourceVersion` in the body, raises `Conflict` if it has changed."""

    async def patch(self, shape: type[T], key: Key, patch: Any) -> T:
        """Changes the object by a JSON merge patch, or by a JSON patch if `patch` is a list."""

    async def delete(self, kind: Kind, key: Key, *, uid: str = "", version: str = "") -> bool:
        """Deletes the object, and returns False if it was gone. Raises `Conflict` for another `uid` or `version`."""


class Informer(Protocol[T]):
    """The objects of one watch, kept equal to the cluster.

    A tenant's object with over 4 KiB of annotations or labels lacks some of them here, and has `metadata.trimmed`.
    """

    @property
    def objects(self) -> Mapping[Key, T]:
        """Every object, by key."""

    @property
    def synced(self) -> bool:
        """Whether a whole list has been read."""

    @property
    def problem(self) -> str:
        """Why the watch is failing, or an empty string."""

    def get(self, key: Key) -> T | None:
        """The cached object, or None."""

    def find(self, index: Callable[[T], Hashable], value: Hashable) -> list[T]:
        """The objects for which `index`, a module-level function, returns `value`."""

    def subscribe(self, handler: Callable[[T | None, T | None], None]) -> Callable[[], None]:
        """Calls `handler(old, new)` on every later change. Returns the function that ends the subscription."""

    def observe(self, written: T) -> None:
        """Takes in the answer to a write, so that no later read is older than that write."""

    async def wait_synced(self) -> None:
        """Returns once a whole list has been read."""

    async def wait_settled(self) -> None:
        """Returns once a whole list has been read, or `problem` says why not."""

    async def refresh(self) -> None:
        """Lists again, for when a stalled watch would do harm."""


class Cache(Protocol):
    """The process's watches. Everyone who asks for the same objects shares one."""

    @property
    def namespaces(self) -> tuple[str, ...]:
        """The namespaces given to `--namespace`. Empty means all."""

    def watch(
        self, shape: type[T], namespace: str = "", *, name: str = "", labels: str = ""
    ) -> AbstractContextManager[Informer[T]]:
        """Holds a watch for the length of a `with` block. It may not have synced yet."""

    async def list_metadata(self, kind: Kind) -> list[Object]:
        """All objects of the kind in those namespaces, read now, with their metadata only."""
