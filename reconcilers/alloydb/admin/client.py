"""The AlloyDB Admin API, through Google's client. Messages cross this edge in their JSON form."""

import asyncio
import importlib
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from reconcilers.alloydb import names
from reconcilers.alloydb.admin.diff import HIDDEN
from reconcilers.alloydb.admin.fields import Field, snake_case
from reconcilers.alloydb.admin.mapping import Message
from reconcilers.api import Settings
from reconcilers.cloud.channels import Endpoint
from reconcilers.cloud.endpoints import ALLOYDB
from reconcilers.cloud.errors import NO_TOKEN
from reconcilers.cloud.token import NoToken

CALL_SECONDS = 20

# After one of these, the call may or may not have taken effect.
_UNDECIDED = ("UNAVAILABLE", "DEADLINE_EXCEEDED", "INTERNAL", "UNKNOWN", "CANCELLED", "DATA_LOSS")
_NO_OPERATION = "projects/-/locations/-/operations/ping"


class CloudError(Exception):
    def __init__(self, code: str, text: str) -> None:
        super().__init__(f"{code}: {text}")
        self.code = code

    @property
    def undecided(self) -> bool:
        return self.code in _UNDECIDED


@dataclass(frozen=True)
class Mutation:
    # create, createsecondary, restore, update, promote or delete.
    verb: str
    target: str
    # The resource to send, for the verbs that take one.
    body: Message | None = field(default=None, repr=False)
    mask: tuple[str, ...] = ()
    # Further fields of the request, such as `force`.
    options: Message = field(default_factory=dict)
    # The parts of the resource that `body` was built on. If they have changed since, it would undo that change.
    based_on: Message = field(default_factory=dict, repr=False)
    # The immutable fields that this call changes.
    settles: tuple[Field, ...] = ()
    # To be kept out of errors.
    password: str = field(default="", repr=False)

    @property
    def creates(self) -> bool:
        return self.body is not None and not self.mask


class OperationState(NamedTuple):
    # Empty for a call that starts no long operation.
    name: str
    done: bool
    error: str


class AlloyDB:
    def __init__(self, library: Any, client: Any, endpoint: Endpoint) -> None:
        self._library = library
        self._client = client
        self._endpoint = endpoint

    async def get(self, name: str, **fields: str) -> Message | None:
        """None only for NOT_FOUND."""
        call = getattr(self._client, f"get_{names.noun_of(name)}")
        with _unless_missing():
            async with self._calling() as options:
                return _message(await call({"name": name, **fields}, **options))
        return None

    async def list_in(self, parent: str, noun: str) -> list[Message]:
        call = getattr(self._client, f"list_{noun}s")
        with _unless_missing():
            async with self._calling() as options:
                return [_message(each) async for each in await call({"parent": parent}, **options)]
        return []

    async def poll(self, operation: str) -> OperationState | None:
        with _unless_missing():
            async with self._calling() as options:
                return _state_of(await self._client.get_operation({"name": operation}, **options))
        return None

    async def ping(self, timeout: float) -> None:
        """Raises if the service does not answer, or we are not signed in. Any other refusal is an answer."""
        try:
            async with self._calling(timeout) as options:
                await self._client.get_operation({"name": _NO_OPERATION}, **options)
        except CloudError as error:
            if error.code in ("UNAVAILABLE", "DEADLINE_EXCEEDED", "UNAUTHENTICATED", NO_TOKEN):
                raise

    async def send(self, mutation: Mutation, request_id: str, timeout: float) -> OperationState:
        from google.protobuf.json_format import ParseDict

        target, noun = mutation.target, names.noun_of(mutation.target)
        fields: Message = {"requestId": request_id, **mutation.options}
        if mutation.body is None:
            fields["name"] = target
        elif mutation.mask:
            fields[noun] = {**mutation.body, "name": target}
        else:
            fields |= {
                noun: mutation.body,
                "parent": names.parent_of(target),
                f"{noun}Id": names.id_of(target),
            }
        method = mutation.verb.replace("secondary", "Secondary") + noun.title()
        shape = getattr(self._library, f"{method[0].upper()}{method[1:]}Request")
        request = ParseDict(fields, shape.pb()())
        if mutation.mask:
            request.update_mask.paths.extend(mutation.mask)
        call = getattr(self._client, snake_case(method))
        async with self._calling(timeout, mutation.password) as options:
            answer = await call(shape.wrap(request), **options)
        return _state_of(answer.operation) if hasattr(answer, "operation") else OperationState("", True, "")

    @asynccontextmanager
    async def _calling(
        self, timeout: float = CALL_SECONDS, password: str = ""
    ) -> AsyncIterator[dict[str, Any]]:
        """Gives the options of one call, and turns its failure into a CloudError."""
        from google.api_core.exceptions import GoogleAPICallError

        deadline = time.monotonic() + timeout
        try:
            headers = await self._endpoint.headers(timeout)
            # The client would retry for a minute while it holds a worker. The queue retries instead.
            yield {"timeout": deadline - time.monotonic(), "retry": None, "metadata": headers}
        except NoToken as error:
            raise CloudError(NO_TOKEN, str(error)) from None
        except GoogleAPICallError as error:
            code = error.grpc_status_code.name if error.grpc_status_code else "UNKNOWN"
            self._endpoint.note_failure(code, headers)
            raise CloudError(code, without_password(error.message, password)) from None


@asynccontextmanager
async def open_client(settings: Settings) -> AsyncIterator[AlloyDB]:
    # The import takes a second.
    library = await asyncio.to_thread(importlib.import_module, "google.cloud.alloydb_v1beta")
    endpoint = await Endpoint.find(ALLOYDB, settings)
    transports = library.services.alloy_db_admin.transports
    transport = transports.AlloyDBAdminGrpcAsyncIOTransport(channel=endpoint.open_channel())
    client = library.AlloyDBAdminAsyncClient(transport=transport)
    async with client:
        yield AlloyDB(library, client, endpoint)


def without_password(text: str, password: str) -> str:
    return text.replace(password.strip(), HIDDEN) if password.strip() else text


@contextmanager
def _unless_missing() -> Iterator[None]:
    try:
        yield
    except CloudError as error:
        if error.code != "NOT_FOUND":
            raise


def _message(resource: Any) -> Message:
    from google.protobuf.json_format import MessageToDict

    return MessageToDict(type(resource).pb(resource))


def _state_of(operation: Any) -> OperationState:
    from google.rpc.code_pb2 import Code

    error = f"{Code.Name(operation.error.code)}: {operation.error.message}" if operation.error.code else ""
    return OperationState(operation.name, operation.done, error)
