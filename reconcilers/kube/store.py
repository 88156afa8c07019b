"""The objects of one watch, with indexes and change handlers. It does no I/O."""

from collections.abc import Callable, Hashable, Iterable
from typing import Generic

import structlog

from reconcilers.kube.objects import Key, T

log = structlog.get_logger()

# Called with (old, new): old is None for a create, and new is None for a delete.
Handler = Callable[[T | None, T | None], None]
Index = Callable[[T], Hashable]

_UNINDEXED = object()


def index_value(index: Index[T], obj: T) -> Hashable:
    """What `index` gives for the object. If it raises, only that object is left out, because the watch is shared."""
    try:
        value = index(obj)
        hash(value)
    except Exception as error:
        function = getattr(index, "__qualname__", "?")
        log.warning("an index function failed", function=function, object=str(obj.key), error=repr(error))
        return _UNINDEXED
    return value


class Store(Generic[T]):
    def __init__(self) -> None:
        self.objects: dict[Key, T] = {}
        self._indexes: dict[Index[T], dict[Hashable, set[Key]]] = {}
        self._handlers: list[Handler[T]] = []

    def get(self, key: Key) -> T | None:
        return self.objects.get(key)

    def find(self, index: Index[T], value: Hashable) -> list[T]:
        """The objects for which `index` gives `value`. Use a module-level function: it names the index."""
        if index not in self._indexes:
            built: dict[Hashable, set[Key]] = {}
            for key, obj in self.objects.items():
                built.setdefault(index_value(index, obj), set()).add(key)
            self._indexes[index] = built
        return [self.objects[key] for key in sorted(self._indexes[index].get(value, ()))]

    def subscribe(self, handler: Handler[T]) -> Callable[[], None]:
        """Call `handler` on every later change. Returns the function that ends that."""
        self._handlers = [*self._handlers, handler]

        def unsubscribe() -> None:
            self._handlers = [each for each in self._handlers if each is not handler]

        return unsubscribe

    def put(self, new: T) -> None:
        old = self.objects.get(key := new.key)
        if old is not None and old.metadata.uid != new.metadata.uid:
            self._change(key, old, None)
            old = None
        # The answer to removing the last finalizer keeps the old version.
        if old is None or (old.version, old.metadata.finalizers) != (new.version, new.metadata.finalizers):
            self._change(key, old, new)

    def remove(self, keys: Iterable[Key]) -> None:
        for key in keys:
            if (old := self.objects.get(key)) is not None:
                self._change(key, old, None)

    def _change(self, key: Key, old: T | None, new: T | None) -> None:
        if new is None:
            del self.objects[key]
        else:
            self.objects[key] = new
        for index, entries in self._indexes.items():
            if old is not None:
                value = index_value(index, old)
                entries.get(value, set()).discard(key)
                if not entries.get(value):
                    entries.pop(value, None)
            if new is not None:
                entries.setdefault(index_value(index, new), set()).add(key)
        for handler in self._handlers:
            try:
                handler(old, new)
            except Exception:
                # The watch is shared, so one subscriber's bug must not end it for the others.
                log.exception("watch handler failed", object=str(key))
