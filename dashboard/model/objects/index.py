"""Every watched object, in order and counted, so that one page costs the same however many there are."""

import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator
from operator import attrgetter

from dashboard.model.objects.entries import Entry
from dashboard.model.values import Health, Ref
from reconcilers.kube.objects import Key

_key = attrgetter("key")


class ObjectIndex:
    def __init__(self) -> None:
        self.entries: dict[Ref, Entry] = {}
        self.unhealthy: dict[Ref, Entry] = {}
        self.held: dict[Ref, Entry] = {}
        # Sorted entries, by kind and health. The health None holds all entries of the kind.
        self._ordered: defaultdict[tuple[str, Health | None], list[Entry]] = defaultdict(list)
        self._counts: defaultdict[str, dict[str, Counter[Health]]] = defaultdict(dict)
        self._dependents: dict[Ref, set[Ref]] = {}

    def put(self, entry: Entry) -> None:
        ref = entry.ref
        self.remove(ref)
        self.entries[ref] = entry
        if entry.health is not Health.READY:
            self.unhealthy[ref] = entry
        if entry.held:
            self.held[ref] = entry
        for health in (None, entry.health):
            bisect.insort(self._ordered[ref.kind, health], entry, key=_key)
        self._counts[ref.kind].setdefault(ref.namespace, Counter())[entry.health] += 1
        for each in entry.dependencies:
            self._dependents.setdefault(each.ref, set()).add(ref)

    def remove(self, ref: Ref) -> None:
        entry = self.entries.pop(ref, None)
        if entry is None:
            return
        self.unhealthy.pop(ref, None)
        self.held.pop(ref, None)
        for health in (None, entry.health):
            ordered = self._ordered[ref.kind, health]
            del ordered[bisect.bisect_left(ordered, ref.key, key=_key)]
        counts = self._counts[ref.kind]
        counts[ref.namespace][entry.health] -= 1
        if not counts[ref.namespace].total():
            del counts[ref.namespace]
        for target in {each.ref for each in entry.dependencies}:
            self._dependents[target].discard(ref)
            if not self._dependents[target]:
                del self._dependents[target]

    def counts(self, kind: str) -> dict[str, Counter[Health]]:
        """By namespace."""
        return self._counts[kind]

    def dependents(self, ref: Ref) -> list[Entry]:
        return [self.entries[each] for each in self._dependents.get(ref, ())]

    def scan(
        self, kind: str, namespaces: list[str] | None, after: Key | None, health: Health | None
    ) -> Iterator[Entry]:
        """Entries in order of namespace and name. A filter that is None lets everything through."""
        ordered = self._ordered[kind, health]
        first = bisect.bisect_right(ordered, after, key=_key) if after else 0
        for namespace in [None] if namespaces is None else sorted(namespaces):
            start = bisect.bisect_left(ordered, Key(namespace or "", ""), key=_key)
            for index in range(max(start, first), len(ordered)):
                if namespace not in (None, ordered[index].ref.namespace):
                    break
                yield ordered[index]
