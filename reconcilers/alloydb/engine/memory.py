"""Brings an object's `Memory` up to date with its spec and its resource. It does no I/O."""

from msgspec.structs import replace

from reconcilers.alloydb.admin.diff import Desired, digest_of
from reconcilers.alloydb.admin.fields import LABELS
from reconcilers.alloydb.admin.mapping import Message
from reconcilers.alloydb.records import NEVER_SERVED, Memory, Operation, memory_of
from reconcilers.alloydb.types import Resource


def recall(obj: Resource, desired: Desired, actual: Message | None) -> Memory:
    """The stored memory in today's form. Without one, the unreadable fields are taken to be as the spec says."""
    memory = memory_of(obj)
    if memory is None or memory.target != desired.name:
        memory = Memory(obj.metadata.uid, desired.name, desired.unreadable)
    if memory.tried != desired.digest:
        memory = replace(memory, tries={}, tried="")
    if LABELS not in desired.values:
        return memory
    if not isinstance(memory.sent.get(LABELS.path), list):
        memory = _from_first_release(obj, desired, actual, memory)
    if actual is None:
        return memory
    # A label is ours from when the resource has it as the object does, until it is gone from the resource.
    wanted, found, before = desired.values[LABELS], actual.get("labels", {}), memory.sent[LABELS.path]
    ours = sorted(key for key, value in found.items() if key in before or wanted.get(key) == value)
    return replace(memory, sent=memory.sent | {LABELS.path: ours})


def after(memory: Memory, operation: Operation, *, succeeded: bool) -> Memory:
    """The memory once an operation that the service accepted has ended, or has been forgotten by the service."""
    if operation.creates:
        served_by = "" if operation.verb == "createsecondary" else NEVER_SERVED
        return Memory(
            operation.owner, operation.target, operation.sends, failure=operation.error, served_by=served_by
        )
    before = memory.tries if memory.tried == operation.digest else {}
    tries = before | {path: before.get(path, 0) + 1 for path in operation.mask}
    sent = memory.sent | operation.sends if succeeded else memory.sent
    return replace(memory, sent=sent, tries=tries, tried=operation.digest)


def _from_first_release(obj: Resource, desired: Desired, actual: Message | None, memory: Memory) -> Memory:
    """That release replaced all labels, kept only a digest of them, and took more fields for readable."""
    candidates = (desired.values[LABELS], (actual or {}).get("labels", {}))
    ours = next((sorted(each) for each in candidates if digest_of(each) == memory.labels), [])
    edited = obj.status.observed_generation != obj.metadata.generation
    unrecorded = {
        field.path: value for field, value in desired.values.items() if field.once_readable and not edited
    }
    return replace(memory, sent=unrecorded | memory.sent | {LABELS.path: ours})
