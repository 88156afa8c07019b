"""The gRPC methods, and the handles by which a test stages and inspects the cloud."""

import re
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from google.cloud import alloydb_v1beta
from google.longrunning import operations_pb2
from google.protobuf.empty_pb2 import Empty
from google.protobuf.json_format import MessageToDict, ParseDict

from controlplane.sandbox.alloydb import resources, rules
from controlplane.sandbox.alloydb.operations import Operations, Work
from controlplane.sandbox.alloydb.resources import Resource, is_instance, require
from controlplane.sandbox.emulator import Code, Emulator, Refusal

_ADMIN = "google.cloud.alloydb.v1beta.AlloyDBAdmin"
_ID = "[a-z]([a-z0-9-]{0,61}[a-z0-9])?"
_LOCATION = r"projects/[a-z0-9.:-]+/locations/[a-z0-9-]+"
_FORMS = {"cluster": f"{_LOCATION}/clusters/{_ID}", "instance": f"{_LOCATION}/clusters/{_ID}/instances/{_ID}"}
_PAGE_SIZE = 100


class Accepted(NamedTuple):
    verb: str
    target: str
    mask: tuple[str, ...]


class AlloyDBEmulator(Emulator):
    def __init__(self) -> None:
        super().__init__()
        # By name, unreadable fields included. Edit one under `lock` to stage drift.
        self.resources: dict[str, Resource] = {}
        self.operations = Operations()
        # The mutations that started an operation. A repeated request ID starts none.
        self.accepted: deque[Accepted] = deque(maxlen=100_000)
        for noun in _FORMS:
            title = noun.title()
            self._method(f"Get{title}", partial(self._get, noun))
            self._method(f"List{title}s", partial(self._list, noun))
            self._mutation(f"Create{title}", partial(self._create, noun, "create"))
            self._mutation(f"CreateSecondary{title}", partial(self._create, noun, "createsecondary"))
            self._mutation(f"Update{title}", partial(self._update, noun))
            self._mutation(f"Delete{title}", partial(self._delete, noun))
        request = operations_pb2.GetOperationRequest
        self.serve("google.longrunning.Operations", "GetOperation", request, self._get_operation)

    def seed(self, name: str, **fields: Any) -> Resource:
        """A resource that someone else made, READY at once."""
        secondary = "secondary_config" in fields or fields.get("instance_type") == "SECONDARY"
        with self.lock:
            self.resources[name] = self._new(name, fields, secondary) | {"state": "READY"}
            return self.resources[name]

    @contextmanager
    def hold(self, matching: str) -> Iterator[None]:
        """Operations on resources whose name holds `matching` run until the block ends."""
        self.operations.held.append(matching)
        try:
            yield
        finally:
            with self.lock:
                self.operations.held.remove(matching)

    def fail_operation(self, matching: str, code: str, message: str) -> None:
        """The next such operation ends with this error, and changes nothing."""
        with self.lock:
            self.operations.doomed[matching] = getattr(Code, code), message

    def _method(self, method: str, handler: Callable[[Any], Any]) -> None:
        def up_to_date(request: Any) -> Any:
            self.operations.advance()
            return handler(request)

        self.serve(_ADMIN, method, getattr(alloydb_v1beta, f"{method}Request").pb(), up_to_date)

    def _mutation(self, method: str, prepare: Callable[[Any], Work]) -> None:
        def run(request: Any) -> Any:
            if (repeated := self.operations.repeat_of(request.request_id)) is not None:
                return repeated
            work = prepare(request)
            if request.validate_only:
                operation = self.operations.describe(work)
                operation.done = True
                operation.response.Pack(
                    Empty() if work.verb == "delete" else self._message({"name": work.target})
                )
                return operation
            self.accepted.append(Accepted(work.verb, work.target, work.mask))
            return self.operations.begin(work, request.request_id)

        self._method(method, run)

    def _get_operation(self, request: Any) -> Any:
        self.operations.advance()
        if request.name not in self.operations.by_name:
            raise Refusal(Code.NOT_FOUND, f"Resource '{request.name}' was not found")
        return self.operations.by_name[request.name]

    def _find(self, noun: str, name: str) -> Resource:
        require(re.fullmatch(_FORMS[noun], name), "name", f"is no {noun} name: {name!r}")
        return rules.find(self.resources, name)

    def _get(self, noun: str, request: Any) -> Any:
        return self._message(self._find(noun, request.name))

    def _list(self, noun: str, request: Any) -> Any:
        if request.filter or request.order_by:
            raise Refusal(Code.UNIMPLEMENTED, "the emulator neither filters nor orders")
        require(request.page_size >= 0, "page_size", "is negative")
        parent = request.parent
        if noun == "instance" and not parent.endswith("/-"):
            parent = self._find("cluster", parent)["name"]
        within = re.escape(f"{parent}/{noun}s/").replace(r"/\-/", "/[^/]+/") + "[^/]+"
        found = sorted(
            name for name in self.resources if re.fullmatch(within, name) and name > request.page_token
        )
        page = found[: min(request.page_size or _PAGE_SIZE, _PAGE_SIZE)]
        return getattr(alloydb_v1beta, f"List{noun.title()}sResponse").pb()(
            **{f"{noun}s": [self._message(self.resources[name]) for name in page]},
            next_page_token=page[-1] if len(page) < len(found) else "",
        )

    def _create(self, noun: str, verb: str, request: Any) -> Work:
        parent = self._find("cluster", request.parent)["name"] if noun == "instance" else request.parent
        name = f"{parent}/{noun}s/{getattr(request, f'{noun}_id')}"
        require(re.fullmatch(_FORMS[noun], name), f"parent or {noun}_id", f"is malformed: {name!r}")
        if rules.lookup(self.resources, name):
            raise Refusal(Code.ALREADY_EXISTS, f"Resource '{name}' already exists")
        self.operations.check_idle(name)
        resource = self._new(name, _dictionary(getattr(request, noun)), verb == "createsecondary")
        return Work(
            verb,
            name,
            start=lambda: self.resources.update({name: resource}),
            finish=lambda: self._store(resource | {"state": "READY"}),
            undo=lambda: self.resources.pop(name, None),
        )

    def _new(self, name: str, sent: Resource, secondary: bool) -> Resource:
        made = resources.now()
        resource = resources.settable(name, sent)
        resource |= {"uid": str(uuid.uuid4()), "etag": uuid.uuid4().hex, "state": "CREATING"}
        resource |= {"create_time": made, "update_time": made}
        if is_instance(name):
            require("instance_type" in resource, "instance_type", "is required")
            right_call = secondary == (resource["instance_type"] == "SECONDARY")
            require(right_call, "instance_type", "SECONDARY goes with CreateSecondaryInstance, and only it")
            rules.check_new_instance(self.resources, resource)
            resources.complete_instance(resource)
            return resource
        right_call = secondary == ("secondary_config" in resource or sent.get("cluster_type") == "SECONDARY")
        require(right_call, "secondary_config", "goes with CreateSecondaryCluster, and only with it")
        resource["cluster_type"] = "SECONDARY" if secondary else "PRIMARY"
        if secondary:
            rules.check_secondary_cluster(self.resources, resource)
        resources.complete_cluster(resource)
        return resource

    def _update(self, noun: str, request: Any) -> Work:
        if request.allow_missing:
            raise Refusal(Code.UNIMPLEMENTED, "the emulator does not create on update")
        sent, mask = getattr(request, noun), tuple(request.update_mask.paths)
        current = self._changeable(noun, sent.name, sent.etag)
        rules.check_update(self.resources, current)
        result = resources.updated(current, _dictionary(sent), mask)
        (resources.complete_instance if noun == "instance" else resources.complete_cluster)(result)
        return Work(
            "update",
            current["name"],
            start=lambda: current.update(reconciling=True),
            finish=lambda: self._store(result | {"state": "READY"}),
            undo=lambda: current.pop("reconciling", None),
            mask=mask,
        )

    def _delete(self, noun: str, request: Any) -> Work:
        current = self._changeable(noun, request.name, request.etag)
        rules.check_delete(self.resources, current, getattr(request, "force", False))
        name, state = current["name"], current["state"]

        def finish() -> Empty:
            for each in (*rules.instances_of(self.resources, name), current):
                self.resources.pop(each["name"], None)
            return Empty()

        return Work(
            "delete",
            name,
            start=lambda: current.update(state="DELETING"),
            finish=finish,
            undo=lambda: current.update(state=state),
        )

    def _changeable(self, noun: str, name: str, etag: str) -> Resource:
        current = self._find(noun, name)
        self.operations.check_idle(current["name"])
        if etag not in ("", current["etag"]):
            raise Refusal(Code.ABORTED, f"the etag of '{name}' has changed")
        return current

    def _store(self, resource: Resource) -> Any:
        self.resources[resource["name"]] = resource | {
            "update_time": resources.now(),
            "etag": uuid.uuid4().hex,
        }
        return self._message(self.resources[resource["name"]])

    def _message(self, resource: Resource) -> Any:
        shown = resources.visible(resource)
        if is_instance(resource["name"]):
            return ParseDict(shown, alloydb_v1beta.Instance.pb()())
        if secondaries := rules.secondaries_of(self.resources, resource["name"]):
            shown["primary_config"] = {"secondary_cluster_names": secondaries}
        return ParseDict(shown, alloydb_v1beta.Cluster.pb()())


def _dictionary(message: Any) -> Resource:
    return MessageToDict(message, preserving_proto_field_name=True)
