"""The gRPC methods, and the handles by which a test stages and inspects the cloud."""

import copy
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
from controlplane.sandbox.alloydb.operations import InjectedError, Operations, Work
from controlplane.sandbox.alloydb.resources import Resource, noun_of, require
from controlplane.sandbox.alloydb.users import Users, first_users
from controlplane.sandbox.emulator import Code, Emulator, Refusal

_ADMIN = "google.cloud.alloydb.v1beta.AlloyDBAdmin"
_ID = "[a-z]([a-z0-9-]{0,61}[a-z0-9])?"
_LOCATION = r"projects/[a-z0-9.:-]+/locations/[a-z0-9-]+"
_FORMS = {
    "cluster": f"{_LOCATION}/clusters/{_ID}",
    "instance": f"{_LOCATION}/clusters/{_ID}/instances/{_ID}",
    "backup": f"{_LOCATION}/backups/{_ID}",
}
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
            self._mutation(f"Update{title}", partial(self._update, noun))
            self._mutation(f"Delete{title}", partial(self._delete, noun))
        for noun in ("cluster", "instance"):
            self._mutation(f"CreateSecondary{noun.title()}", partial(self._create, noun, "createsecondary"))
        self._mutation("RestoreCluster", self._restore)
        self._mutation("PromoteCluster", self._promote)
        self._method("GetUser", self._get_user)
        self._method("ListUsers", self._list_users)
        for verb in ("create", "update", "delete"):
            self._method(f"{verb.title()}User", partial(self._change_user, verb))
        request = operations_pb2.GetOperationRequest
        self.serve("google.longrunning.Operations", "GetOperation", request, self._get_operation)

    def seed(self, name: str, /, **fields: Any) -> Resource:
        """A resource that someone else made, READY at once."""
        secondary = "secondary_config" in fields or fields.get("instance_type") == "SECONDARY"
        with self.lock:
            self.resources[name] = self._new(name, fields, secondary) | {"state": "READY"}
            return self.resources[name]

    def contents(self, name: str) -> Resource:
        """Stands for the data of a cluster or a backup: `users` by ID, and whatever a test adds."""
        with self.lock:
            return rules.contents_of(self.resources, self.resources[name])

    @contextmanager
    def hold(self, matching: str) -> Iterator[None]:
        """Operations on resources whose name holds `matching` run until the block ends."""
        self.operations.held.append(matching)
        try:
            yield
        finally:
            with self.lock:
                self.operations.held.remove(matching)

    def fail_operation(
        self, matching: str, code: str, message: str, *, leaves_resource: bool = False
    ) -> None:
        """The next such operation ends with this error. With `leaves_resource`, a create leaves a FAILED one."""
        with self.lock:
            self.operations.doomed[matching] = InjectedError(getattr(Code, code), message, leaves_resource)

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
        resource = self._find(noun, request.name)
        message = self._message(resource)
        asked = (
            noun == "cluster" and request.view == alloydb_v1beta.ClusterView.CLUSTER_VIEW_CONTINUOUS_BACKUP
        )
        if asked and (earliest := rules.earliest_restorable(resource)):
            message.continuous_backup_info.earliest_restorable_time.FromDatetime(earliest)
        return message

    def _list(self, noun: str, request: Any) -> Any:
        parent = request.parent
        if noun == "instance" and not parent.endswith("/-"):
            parent = self._find("cluster", parent)["name"]
        within = re.escape(f"{parent}/{noun}s/").replace(r"/\-/", "/[^/]+/") + "[^/]+"
        return self._page(
            noun, request, [each for name, each in self.resources.items() if re.fullmatch(within, name)]
        )

    def _page(self, noun: str, request: Any, matching: list[Resource]) -> Any:
        if request.filter or request.order_by:
            raise Refusal(Code.UNIMPLEMENTED, "the emulator neither filters nor orders")
        require(request.page_size >= 0, "page_size", "is negative")
        by_name = {each["name"]: each for each in matching}
        found = sorted(name for name in by_name if name > request.page_token)
        page = found[: min(request.page_size or _PAGE_SIZE, _PAGE_SIZE)]
        return getattr(alloydb_v1beta, f"List{noun.title()}sResponse").pb()(
            **{f"{noun}s": [self._message(by_name[name]) for name in page]},
            next_page_token=page[-1] if len(page) < len(found) else "",
        )

    def _create(self, noun: str, verb: str, request: Any, inherited: Resource | None = None) -> Work:
        parent = self._find("cluster", request.parent)["name"] if noun == "instance" else request.parent
        name = f"{parent}/{noun}s/{getattr(request, f'{noun}_id')}"
        require(re.fullmatch(_FORMS[noun], name), f"parent or {noun}_id", f"is malformed: {name!r}")
        if rules.lookup(self.resources, name):
            raise Refusal(Code.ALREADY_EXISTS, f"Resource '{name}' already exists")
        self.operations.check_idle(name)
        resource = self._new(name, _dictionary(getattr(request, noun)), verb == "createsecondary")
        resource |= inherited or {}

        def finish() -> Any:
            if primary := rules.primary_of(resource):
                # It stays, empty, after the last secondary has gone.
                rules.find(self.resources, primary)["primary_config"] = {}
            return self._store(resource | {"state": "READY"})

        return Work(
            verb,
            name,
            start=lambda: self.resources.update({name: resource}),
            finish=finish,
            undo=lambda: self.resources.pop(name, None),
            wreck=lambda: self._store(resource | {"state": "FAILED"}),
        )

    def _restore(self, request: Any) -> Work:
        inherited = rules.restored_fields(self.resources, _dictionary(request))
        return self._create("cluster", "create", request, inherited)

    def _new(self, name: str, sent: Resource, secondary: bool) -> Resource:
        made = resources.now()
        resource = resources.settable(name, sent)
        resource |= {"uid": str(uuid.uuid4()), "state": "CREATING", "create_time": made, "update_time": made}
        if noun_of(name) == "instance":
            require("instance_type" in resource, "instance_type", "is required")
            right_call = secondary == (resource["instance_type"] == "SECONDARY")
            require(right_call, "instance_type", "SECONDARY goes with CreateSecondaryInstance, and only it")
            rules.check_new_instance(self.resources, resource)
        elif noun_of(name) == "backup":
            rules.check_new_backup(self.resources, resource)
        else:
            replicates = "secondary_config" in resource or sent.get("cluster_type") == "SECONDARY"
            require(
                secondary == replicates,
                "secondary_config",
                "goes with CreateSecondaryCluster, and only with it",
            )
            resource["cluster_type"] = "SECONDARY" if secondary else "PRIMARY"
            resource["contents"] = {"users": first_users(resource)}
            if secondary:
                rules.check_secondary_cluster(self.resources, resource)
        resources.complete(resource)
        return resource

    def _promote(self, request: Any) -> Work:
        cluster = self._changeable("cluster", request.name, request.etag)
        rules.check_promotion(self.resources, cluster)

        def finish() -> Any:
            cluster["contents"] = copy.deepcopy(rules.contents_of(self.resources, cluster))
            del cluster["secondary_config"]
            for instance in rules.instances_of(self.resources, cluster["name"], "SECONDARY"):
                instance["instance_type"] = "PRIMARY"
            return self._store(cluster | {"cluster_type": "PRIMARY", "state": "READY"})

        return Work(
            "promote",
            cluster["name"],
            start=lambda: cluster.update(state="PROMOTING"),
            finish=finish,
            undo=lambda: cluster.update(state="READY"),
        )

    def _update(self, noun: str, request: Any) -> Work:
        if request.allow_missing:
            raise Refusal(Code.UNIMPLEMENTED, "the emulator does not create on update")
        sent, mask = getattr(request, noun), tuple(request.update_mask.paths)
        current = self._changeable(noun, sent.name, sent.etag)
        rules.check_update(self.resources, current)
        result = resources.updated(current, _dictionary(sent), mask)
        resources.complete(result)
        return Work(
            "update",
            current["name"],
            start=lambda: current.update(reconciling=True),
            finish=lambda: self._store(result | {"state": "READY"} | _contents(current)),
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
        if etag:
            # The service sends no etag, so none can be current.
            raise Refusal(Code.ABORTED, f"the etag of '{name}' has changed")
        return current

    def _users(self, name: str, *, writing: bool = False) -> Users:
        return Users(self.resources, self._find("cluster", rules.cluster_name(name)), writing=writing)

    def _get_user(self, request: Any) -> Any:
        return self._message(self._users(request.name).get(request.name.rpartition("/")[2]))

    def _list_users(self, request: Any) -> Any:
        users = self._users(request.parent)
        return self._page("user", request, [users.get(each) for each in users.by_id])

    def _change_user(self, verb: str, request: Any) -> Any:
        if (repeated := self.operations.repeat_of(request.request_id)) is not None:
            return repeated
        name = request.name if verb == "delete" else request.user.name
        if verb == "create":
            name = f"{request.parent}/users/{request.user_id}"
        users, identifier = self._users(name, writing=True), name.partition("/users/")[2]
        mask = tuple(request.update_mask.paths) if verb == "update" else ()
        if verb == "create":
            user = users.created(identifier, _dictionary(request.user))
        elif verb == "update":
            user = users.updated(identifier, _dictionary(request.user), mask)
        else:
            user = users.get(identifier)
        answer = Empty() if verb == "delete" else self._message(user)
        if not request.validate_only:
            self.accepted.append(Accepted(verb, user.pop("name"), mask))
            self.operations.remember(request.request_id, answer)
            users.by_id[identifier] = user
            if verb == "delete":
                del users.by_id[identifier]
        return answer

    def _store(self, resource: Resource) -> Any:
        self.resources[resource["name"]] = resource | {"update_time": resources.now()}
        response = self._message(self.resources[resource["name"]])
        # An operation's response names another cluster by its project's number, and a Get by its ID.
        if "cluster_name" in resource:
            response.cluster_name = resources.with_project_number(resource["cluster_name"])
        if primary := rules.primary_of(resource):
            response.secondary_config.primary_cluster_name = resources.with_project_number(primary)
        return response

    def _message(self, resource: Resource) -> Any:
        name, shown = resource["name"], resources.visible(resource)
        if noun_of(name) == "cluster":
            if secondaries := rules.secondaries_of(self.resources, name):
                staying = [each for each in secondaries if self.resources[each]["state"] != "DELETING"]
                shown["primary_config"] = {"secondary_cluster_names": staying}
            if any(each["state"] == "DELETING" for each in rules.instances_of(self.resources, name)):
                shown["reconciling"] = True
        return ParseDict(shown, getattr(alloydb_v1beta, noun_of(name).title()).pb()())


def _contents(resource: Resource) -> Resource:
    """The data goes on changing while an update runs."""
    return {"contents": resource["contents"]} if "contents" in resource else {}


def _dictionary(message: Any) -> Resource:
    return MessageToDict(message, preserving_proto_field_name=True)
