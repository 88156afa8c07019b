"""Remembers in which namespaces each user may list each kind, so that a view of all need not ask about every one.

An answer is asked for again when a Role or a RoleBinding in its namespace changes. A few of the oldest answers
are also asked for every five seconds, because an authorizer other than RBAC announces no change.
"""

import asyncio
import math
import time
from collections.abc import Iterable
from itertools import islice

import msgspec
from cachetools import TTLCache

from reconcilers.kube.client import Client
from reconcilers.kube.informer import Informer
from reconcilers.kube.objects import Kind, Object, as_kind
from reconcilers.kube.reviews import Reviewer, User

_GROUP = "rbac.authorization.k8s.io"
RBAC_KINDS = (
    Kind(_GROUP, "v1", "Role", "roles"),
    Kind(_GROUP, "v1", "RoleBinding", "rolebindings"),
    # A RoleBinding can give a ClusterRole's rules in one namespace.
    Kind(_GROUP, "v1", "ClusterRole", "clusterroles", namespaced=False),
)

_ROUND_SECONDS = 5
_GRANTS_A_ROUND, _REFUSALS_A_ROUND = 8, 2
# The API server's authorizer may learn of a change this much later than we do.
_SETTLING_SECONDS = 3
_UNUSED_SECONDS = 900
_MAX_TABLES = 2000
_REVIEWS_AT_ONCE = 16


class _Table:
    """One user's answers for one kind. Each is kept with the time at which it was asked, oldest first."""

    def __init__(self) -> None:
        self.allowed: dict[str, float] = {}
        self.refused: dict[str, float] = {}
        self.round = time.monotonic()
        self.lock = asyncio.Lock()

    def asked(self, namespace: str) -> float | None:
        return self.allowed.get(namespace, self.refused.get(namespace))

    def forget(self, namespace: str) -> None:
        self.allowed.pop(namespace, None)
        self.refused.pop(namespace, None)


class NamespaceRights:
    def __init__(self, client: Client) -> None:
        self._reviewer = Reviewer(client, keep_seconds=0)
        self._tables: TTLCache[tuple[bytes, Kind], _Table] = TTLCache(_MAX_TABLES, _UNUSED_SECONDS)
        # When RBAC last changed in each namespace, for longer than a table that is behind can live.
        # The empty namespace stands for the ClusterRoles.
        self._changed: TTLCache[str, float] = TTLCache(math.inf, 2 * _UNUSED_SECONDS)
        # One user's first look at a thousand namespaces must leave room for everyone else's reviews.
        self._room = asyncio.Semaphore(_REVIEWS_AT_ONCE)
        self.watches = [Informer(client, as_kind(Object, kind), reduce=_bare) for kind in RBAC_KINDS]
        for watch in self.watches:
            watch.subscribe(self._note_change)

    async def listable(self, user: User, kind: Kind, namespaces: Iterable[str]) -> set[str]:
        """Those of `namespaces` in which the user may list the kind. Raises ApiError."""
        table, wanted = self._table(user, kind), set(namespaces) - {""}
        async with table.lock:
            due = sorted((wanted - table.allowed.keys() - table.refused.keys()) | self._doubtful(table))
            # First, so that a review that fails leaves no old answer standing.
            for namespace in due:
                table.forget(namespace)
            for start in range(0, len(due), _REVIEWS_AT_ONCE):
                batch = due[start : start + _REVIEWS_AT_ONCE]
                await asyncio.gather(*(self._ask(table, user, kind, each) for each in batch))
            return wanted & table.allowed.keys()

    def last_known(self, user: User, kind: Kind) -> set[str]:
        """It asks nothing, so use it only for hints, such as the choices of a filter."""
        table = self._tables.get((msgspec.json.encode(user), kind))
        return set(table.allowed) if table else set()

    def compare(self, user: User, kind: Kind, namespace: str, allowed: bool) -> None:
        """Takes an answer from elsewhere. If ours differs, it will be asked for again."""
        table = self._tables.get((msgspec.json.encode(user), kind))
        if table is not None and namespace in (table.refused if allowed else table.allowed):
            table.forget(namespace)

    def _table(self, user: User, kind: Kind) -> _Table:
        key = (msgspec.json.encode(user), kind)
        # Storing it again starts its time anew.
        table = self._tables[key] = self._tables.get(key) or _Table()
        return table

    def _doubtful(self, table: _Table) -> set[str]:
        now, doubtful = time.monotonic(), set[str]()
        for changed_in, changed in self._changed.items():
            for namespace in [changed_in] if changed_in else table.allowed:
                asked = table.asked(namespace)
                if asked is not None and asked < min(changed + _SETTLING_SECONDS, now - 1):
                    doubtful.add(namespace)
        if now - table.round >= _ROUND_SECONDS:
            table.round = now
            watching = all(each.synced and each.error is None for each in self.watches)
            doubtful.update(islice(table.allowed, _GRANTS_A_ROUND if watching else None))
            doubtful.update(islice(table.refused, _REFUSALS_A_ROUND))
        return doubtful

    async def _ask(self, table: _Table, user: User, kind: Kind, namespace: str) -> None:
        async with self._room:
            asked = time.monotonic()
            allowed = await self._reviewer.allowed(user, "list", kind, namespace)
        (table.allowed if allowed else table.refused)[namespace] = asked

    def _note_change(self, old: Object | None, new: Object | None) -> None:
        if self._tables and (changed := new or old):
            self._changed[changed.metadata.namespace] = time.monotonic()


def _bare(obj: Object) -> Object:
    return msgspec.structs.replace(
        obj, metadata=msgspec.structs.replace(obj.metadata, labels={}, annotations={})
    )
