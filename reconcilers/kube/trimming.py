"""Keeps a cache small when tenants put large annotations or many labels on their objects."""

from msgspec.structs import replace

from reconcilers.kube.objects import T

# Of an object's labels, and again of its annotations.
MAX_BYTES = 4096
# What an entry costs in memory beyond its text.
_ENTRY_BYTES = 100


def trim(obj: T) -> T:
    """The object with at most `MAX_BYTES` of labels and of annotations. `metadata.trimmed` says if any went."""
    metadata = obj.metadata
    if max(_size(metadata.annotations), _size(metadata.labels)) <= MAX_BYTES:
        return obj
    preferred = ("pilothouse.dev/", f"{obj.KIND.group}/")
    labels, annotations = _fitting(metadata.labels, preferred), _fitting(metadata.annotations, preferred)
    return replace(obj, metadata=replace(metadata, labels=labels, annotations=annotations, trimmed=True))


def _size(entries: dict[str, str]) -> int:
    return sum(map(len, entries)) + sum(map(len, entries.values())) + _ENTRY_BYTES * len(entries)


def _fitting(entries: dict[str, str], preferred: tuple[str, ...]) -> dict[str, str]:
    """The entries that fit: those with a `preferred` prefix first, and short ones before long ones."""
    kept, room = {}, MAX_BYTES
    for name in sorted(entries, key=lambda name: (not name.startswith(preferred), len(entries[name]), name)):
        if (size := len(name) + len(entries[name]) + _ENTRY_BYTES) <= room:
            kept[name] = entries[name]
            room -= size
    return kept
