"""Serves one API of an emulator over TLS, to callers who have a valid token and the method's permissions."""

import queue
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Self

import grpc
from google.iam.v1 import iam_policy_pb2  # type: ignore[import-untyped]

from controlplane.sandbox.emulator import SERVER_OPTIONS, Handlers, Refusal
from controlplane.sandbox.process import free_port
from tests.sandbox.iam.accounts import Accounts
from tests.sandbox.iam.permissions import Need, needs

_RECHECK_SECONDS = 0.2


class Front:
    """A context manager. `pair` has the server's `tls.crt` and `tls.key`."""

    def __init__(self, handlers: Handlers, pair: Mapping[str, str]) -> None:
        self.address = f"127.0.0.1:{free_port()}"
        self._threads = ThreadPoolExecutor(1024, thread_name_prefix="front")
        services = [grpc.method_handlers_generic_handler(name, each) for name, each in handlers.items()]
        self._server = grpc.server(self._threads, services, options=SERVER_OPTIONS)
        identity = grpc.ssl_server_credentials([(pair["tls.key"].encode(), pair["tls.crt"].encode())])
        self._server.add_secure_port(self.address, identity)

    def __enter__(self) -> Self:
        self._server.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.stop(None).wait()
        self._threads.shutdown(wait=False)


def guarded(accounts: Accounts, api: str, handlers: Handlers) -> Handlers:
    return {
        service: {method: _Guard(accounts, api, method, each).handler for method, each in methods.items()}
        for service, methods in handlers.items()
    }


def resource_manager(accounts: Accounts) -> Handlers:
    """TestIamPermissions, which needs a token and no permission."""

    def test(request: Any, context: grpc.ServicerContext) -> bytes:
        try:
            account = accounts.authenticate(_authorization(context))
        except Refusal as refusal:
            context.abort(refusal.code, str(refusal))
        held = [each for each in request.permissions if accounts.holds(account, Need(each, request.resource))]
        return bytes(iam_policy_pb2.TestIamPermissionsResponse(permissions=held).SerializeToString())

    handler: Any = grpc.unary_unary_rpc_method_handler(
        test, iam_policy_pb2.TestIamPermissionsRequest.FromString
    )
    return {"google.cloud.resourcemanager.v3.Projects": {"TestIamPermissions": handler}}


class _Guard:
    """Stands before one of an emulator's handlers."""

    def __init__(self, accounts: Accounts, api: str, method: str, inner: Any) -> None:
        self._accounts, self._api, self._method, self._inner = accounts, api, method, inner
        self.handler: Any = (
            grpc.stream_stream_rpc_method_handler(self._stream, inner.request_deserializer)
            if inner.request_streaming
            else grpc.unary_unary_rpc_method_handler(self._call, inner.request_deserializer)
        )

    def _check(self, authorization: str, request: Any) -> None:
        account = self._accounts.authenticate(authorization)
        for need in needs(self._api, self._method, request):
            self._accounts.authorize(account, need)

    def _call(self, request: Any, context: grpc.ServicerContext) -> Any:
        try:
            self._check(_authorization(context), request)
        except Refusal as refusal:
            context.abort(refusal.code, str(refusal))
        return self._inner.unary_unary(request, context)

    def _stream(self, requests: Iterator[Any], context: grpc.ServicerContext) -> Any:
        return self._inner.stream_stream(self._while_allowed(requests, _authorization(context)), context)

    def _while_allowed(self, requests: Iterator[Any], authorization: str) -> Iterator[Any]:
        """Ends the stream as soon as its token or its permission is gone, which is the worst that Google may do."""
        arrived: queue.SimpleQueue[Any] = queue.SimpleQueue()

        def read() -> None:
            with suppress(grpc.RpcError):
                for request in requests:
                    arrived.put(request)
            arrived.put(None)

        threading.Thread(target=read, daemon=True).start()
        first = request = arrived.get()
        while request is not None:
            self._check(authorization, first)
            yield request
            while True:
                with suppress(queue.Empty):
                    request = arrived.get(timeout=_RECHECK_SECONDS)
                    break
                self._check(authorization, first)


def _authorization(context: grpc.ServicerContext) -> str:
    return str(dict(context.invocation_metadata()).get("authorization", ""))
