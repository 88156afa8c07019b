"""Long operations. One ends when a call finds that its time is up, so no thread runs them."""

import time
import uuid
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from google.cloud import alloydb_v1beta
from google.longrunning import operations_pb2

from controlplane.sandbox.alloydb.resources import require
from controlplane.sandbox.alloydb.rules import cluster_name
from controlplane.sandbox.emulator import Code, Refusal

_KEPT = 10_000


@dataclass
class Work:
    verb: str
    target: str
    # Each changes the stored resources. `finish` returns the operation's response.
    start: Callable[[], object]
    finish: Callable[[], Any]
    undo: Callable[[], object]
    mask: tuple[str, ...] = ()
    # What a create leaves behind when it fails late.
    wreck: Callable[[], object] = lambda: None
    began: float = field(default_factory=time.monotonic)


class InjectedError(NamedTuple):
    code: Code
    message: str
    leaves_resource: bool


class Operations:
    def __init__(self) -> None:
        self.seconds = 1.0
        # Operations on resources whose name holds one of these texts do not end.
        self.held: list[str] = []
        # The next operation to end on a resource whose name holds the key fails so.
        self.doomed: dict[str, InjectedError] = {}
        self.by_name: OrderedDict[str, Any] = OrderedDict()
        self._by_request: OrderedDict[str, Any] = OrderedDict()
        self._running: dict[str, tuple[Work, Any]] = {}

    def repeat_of(self, request_id: str) -> Any:
        if request_id:
            try:
                valid = uuid.UUID(request_id).int
            except ValueError:
                valid = 0
            require(valid, "request_id", "must be a UUID other than zero")
        return self._by_request.get(request_id)

    def check_idle(self, name: str) -> None:
        if running := self._running.get(cluster_name(name)):
            raise Refusal(Code.ABORTED, f"unable to queue the operation: {running[1].name} is in progress")

    def describe(self, work: Work) -> Any:
        place = "/".join(work.target.split("/")[:4])
        operation = operations_pb2.Operation(name=f"{place}/operations/operation-{uuid.uuid4()}")
        metadata = alloydb_v1beta.OperationMetadata.pb()(
            target=work.target, verb=work.verb, api_version="v1beta"
        )
        metadata.create_time.GetCurrentTime()
        operation.metadata.Pack(metadata)
        return operation

    def begin(self, work: Work, request_id: str) -> Any:
        operation = self.describe(work)
        work.start()
        self._running[cluster_name(work.target)] = work, operation
        self.by_name[operation.name] = operation
        self.remember(request_id, operation)
        return operation

    def remember(self, request_id: str, answer: Any) -> None:
        if request_id:
            self._by_request[request_id] = answer
        for kept in (self.by_name, self._by_request):
            if len(kept) > _KEPT:
                kept.popitem(last=False)

    def finish(self, target: str) -> None:
        """Ends the operation on this resource now, if one runs."""
        if running := self._running.pop(cluster_name(target), None):
            self._end(*running)

    def advance(self) -> None:
        for cluster, (work, operation) in list(self._running.items()):
            if time.monotonic() - work.began >= self.seconds and not any(
                each in work.target for each in self.held
            ):
                del self._running[cluster]
                self._end(work, operation)

    def _end(self, work: Work, operation: Any) -> None:
        if doom := next((each for each in self.doomed if each in work.target), None):
            failure = self.doomed.pop(doom)
            operation.error.code, operation.error.message = failure.code.value[0], failure.message
            work.undo()
            if failure.leaves_resource:
                work.wreck()
        else:
            operation.response.Pack(work.finish())
        metadata = alloydb_v1beta.OperationMetadata.pb().FromString(operation.metadata.value)
        metadata.end_time.GetCurrentTime()
        operation.metadata.Pack(metadata)
        operation.done = True
