"""What a controller records on an object: the resource's name in the status, and two annotations of its own."""

from typing import Any, TypeVar

import msgspec

from reconcilers.alloydb import names
from reconcilers.alloydb.types import Resource
from reconcilers.api import Value

OPERATION = "pilothouse.dev/operation"
MEMORY = "pilothouse.dev/last-known"
DELETION_DEFENDER = "cnrm.cloud.google.com/deletion-defender"
NEVER_SERVED = "none"


class _Record(Value, frozen=True):
    # The object's uid, so that a record is ignored on a copy of the manifest.
    owner: str
    target: str


class Operation(_Record, frozen=True):
    """A mutation. It is stored before it is sent, and removed once its end has been seen."""

    verb: str
    request_id: str
    # A digest of the spec, without its password. A request for the same spec is repeated with the same ID.
    digest: str
    started: str
    mask: tuple[str, ...] = ()
    # What to add to `Memory.sent` once it has succeeded.
    sends: dict[str, Any] = {}
    # The long operation's name, from the service's answer.
    name: str = ""
    # The answer was the result itself, as it is for calls on a user.
    done: bool = False
    # Why it failed, how many times in a row, and when last.
    error: str = ""
    failures: int = 0
    failed: str = ""
    # The service turned the call down, so it made nothing.
    refused: bool = False

    @property
    def creates(self) -> bool:
        return self.verb in ("create", "createsecondary", "restore")

    @property
    def may_have_created(self) -> bool:
        return self.creates and not self.refused

    @property
    def unanswered(self) -> bool:
        return not (self.name or self.done or self.error)


class Memory(_Record, frozen=True):
    """What neither a Get nor the status can tell. `sent` and `fixed` are keyed by paths of the field table."""

    # The unreadable fields as last sent, and under `metadata.labels` the keys of the labels that we set.
    sent: dict[str, Any] = {}
    # The immutable fields as the cloud has them, for admission.
    fixed: dict[str, Any] = {}
    # A digest of the object's labels when they last matched the cloud.
    labels: str = ""
    # How often each mask path was accepted without effect, for the spec with the digest `tried`.
    tries: dict[str, int] = {}
    tried: str = ""
    # Google's error, if our create failed and left the resource behind.
    failure: str = ""
    # The resource held data and is gone.
    lost: bool = False
    # The resource was a secondary, and its spec said so.
    secondary: bool = False
    # For a user, the uid of the cluster in which the password was set.
    cluster_uid: str = ""
    # For a cluster, the uid of the last primary instance that was seen to run, or `NEVER_SERVED`. Empty if unknown.
    served_by: str = ""


Stored = TypeVar("Stored", bound=_Record)


def operation_of(obj: Resource) -> Operation | None:
    return _read(obj, OPERATION, Operation)


def memory_of(obj: Resource) -> Memory | None:
    return _read(obj, MEMORY, Memory)


def is_lost(obj: Resource) -> bool:
    memory = memory_of(obj)
    return memory is not None and memory.lost


def _read(obj: Resource, annotation: str, shape: type[Stored]) -> Stored | None:
    try:
        record = msgspec.json.decode(obj.metadata.annotations.get(annotation, ""), type=shape)
    except (msgspec.DecodeError, RecursionError):
        return None
    ours = record.owner == obj.metadata.uid and obj.NAME.fullmatch(record.target)
    return record if ours and pinned_name(obj) in ("", record.target) else None


def encode(record: _Record | None) -> str | None:
    return None if record is None else msgspec.json.encode(record, order="deterministic").decode()


def is_from_config_connector(obj: Resource) -> bool:
    """Only it adds this finalizer, and `kubectl replace` drops that together with our records."""
    return DELETION_DEFENDER in obj.metadata.finalizers


def pinned_name(obj: Resource) -> str:
    """The resource's name in the status. Users, and some objects of Config Connector's, have only `status.name`."""
    candidates = map(names.from_projects, (obj.status.external_ref, obj.status.name))
    return next((name for name in candidates if obj.NAME.fullmatch(name)), "")


def held_name(obj: Resource) -> str:
    """The resource that deleting the object deletes: the pinned one, else the one that a create may have made."""
    if pinned := pinned_name(obj):
        return pinned
    operation = operation_of(obj)
    return operation.target if operation and operation.may_have_created else ""


def is_replaced(obj: Resource, uid: str) -> bool:
    """Whether the resource that now has the pinned name, and this uid, was made by someone else."""
    operation = operation_of(obj)
    return obj.status.uid not in ("", uid) and not (operation and operation.may_have_created)
