"""Remembers objects that were deleted with our finalizer still on, so that they are cleaned up all the same.

The API server lets a delete through that began before the finalizer was stored. A standby remembers such objects
too, in case the leader ends before it has cleaned up. To a controller that selects by label, an object that
loses its labels vanishes in the same way.
"""

from typing import Any

from msgspec.structs import replace

from reconcilers.kube.objects import Key, Object
from reconcilers.kube.store import Store
from reconcilers.runtime.process import clock
from reconcilers.runtime.sdk.descriptor import Descriptor

# A standby never learns that the leader has dealt with one, so it keeps only the newest.
_MAX_UNATTENDED = 1000


class Vanished:
    def __init__(self, descriptor: Descriptor[Any], live: Store[Any]) -> None:
        # Each is marked as being deleted, and has a key that no live object can have.
        self.objects: dict[Key, Object] = {}
        # Whether a running controller does the noticing, which it must time with its passes.
        self.attended = False
        self._descriptor = descriptor
        self._live = live

    def notice(self, last_seen: Object) -> Key | None:
        """If the object has vanished, remembers it and returns the key under which it awaits clean-up."""
        metadata, current = last_seen.metadata, self._live.get(last_seen.key)
        descriptor = self._descriptor
        held = (
            descriptor.finalize_vanished
            and descriptor.finalizer in metadata.finalizers
            and not last_seen.deleting
        )
        unselected = descriptor.labels and descriptor.finalizers.intersection(metadata.finalizers)
        if not (held or unselected) or (current is not None and current.metadata.uid == metadata.uid):
            return None
        key = Key(metadata.namespace, f"{metadata.name}/{metadata.uid}")
        self.objects[key] = replace(
            last_seen, metadata=replace(metadata, deletion_timestamp=clock.timestamp())
        )
        return key

    def object_changed(self, old: Object | None, new: Object | None) -> None:
        if self.attended or old is None or new is not None:
            return
        noticed = self.notice(old)
        if noticed and len(self.objects) > _MAX_UNATTENDED:
            del self.objects[next(iter(self.objects))]
