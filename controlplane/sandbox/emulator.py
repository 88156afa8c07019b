"""What the emulators share: a gRPC server on threads of this process, call counts, latency and faults."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Self

import grpc

from controlplane.sandbox.process import free_port

Code = grpc.StatusCode
# By service, then by method.
Handlers = dict[str, dict[str, Any]]

SERVER_OPTIONS = (("grpc.max_receive_message_length", 32 << 20),)

# The request fields that name what a call is about, in both services.
_SUBJECT_FIELDS = (
    "name",
    "subscription",
    "snapshot",
    "topic",
    "cluster",
    "instance",
    "user",
    "backup",
    "parent",
    "project",
    "resource",
)


class Refusal(Exception):
    """Raised by a handler to answer with a gRPC error."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code = code


@dataclass(eq=False)
class Fault:
    """In force until it is used up or cleared, or until its `with` block ends."""

    method: str
    matching: str
    times: int | None
    after: bool
    seconds: float = 0
    code: Code | None = None
    message: str = ""
    hits: int = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def clear(self) -> None:
        self.times = 0

    @property
    def spent(self) -> bool:
        return self.times is not None and self.hits >= self.times


class Emulator:
    """A subclass registers its handlers with `serve`. They run one at a time, under `lock`."""

    def __init__(self) -> None:
        self.address = f"127.0.0.1:{free_port()}"
        self.lock = threading.RLock()
        self.latency = 0.0  # seconds added to every call
        self.calls: Counter[str] = Counter()
        self.history: deque[tuple[str, str]] = deque(maxlen=100_000)  # method and resource
        self._faults: list[Fault] = []
        self._handlers: Handlers = {}
        self._running: tuple[grpc.Server, ThreadPoolExecutor] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """After `stop`, it comes back on the same port with its state."""
        threads = ThreadPoolExecutor(4096, thread_name_prefix="emulator")
        server = grpc.server(threads, options=SERVER_OPTIONS)
        server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(name, each) for name, each in self._handlers.items()]
        )
        server.add_insecure_port(self.address)
        server.start()
        self._running = server, threads

    def stop(self) -> None:
        if self._running:
            (server, threads), self._running = self._running, None
            server.stop(None).wait()
            threads.shutdown(wait=False)

    @property
    def running(self) -> bool:
        return self._running is not None

    def handlers(self, prefix: str = "") -> Handlers:
        """Those of the services whose name starts with `prefix`, for another server to serve."""
        return {name: each for name, each in self._handlers.items() if name.startswith(prefix)}

    def count(self, method: str = "*", matching: str = "") -> int:
        """Recent calls of a method, or of a glob such as `Create*`, on resources whose name holds `matching`."""
        with self.lock:
            return sum(matching in subject and fnmatchcase(name, method) for name, subject in self.history)

    def fail(
        self,
        method: str = "*",
        code: Code | str = Code.UNAVAILABLE,
        message: str = "The service was unable to fulfill your request.",
        *,
        matching: str = "",
        times: int | None = None,
        after: bool = False,
    ) -> Fault:
        """Refuse such calls. With `after`, the call takes effect first and only its answer is lost."""
        status = getattr(Code, code) if isinstance(code, str) else code
        return self._inject(Fault(method, matching, times, after, code=status, message=message))

    def delay(
        self,
        method: str,
        seconds: float,
        *,
        matching: str = "",
        times: int | None = None,
        after: bool = False,
    ) -> Fault:
        """Hold such calls for `seconds`, or until the fault is cleared."""
        return self._inject(Fault(method, matching, times, after, seconds=seconds))

    def heal(self) -> None:
        self.latency = 0
        for fault in self._faults:
            fault.clear()

    def serve(self, service: str, method: str, request: Any, handler: Callable[[Any], Any]) -> None:
        """`request` is a raw protobuf class. The handler returns a raw message, or raises `Refusal`."""

        def call(message: Any, context: grpc.ServicerContext) -> bytes:
            try:
                subject = self.admit(method, message)
                with self.lock:
                    answer: bytes = handler(message).SerializeToString()
                self.suffer(method, subject, after=True)
            except Refusal as refusal:
                context.abort(refusal.code, str(refusal))
            return answer

        entry: Any = grpc.unary_unary_rpc_method_handler(call, request.FromString)
        self._handlers.setdefault(service, {})[method] = entry

    def serve_stream(
        self, service: str, method: str, request: Any, handler: Callable[[Any, Any], Iterator[Any]]
    ) -> None:
        """The handler gets the requests and the gRPC context. It calls `admit` and takes the lock itself."""

        def call(messages: Iterator[Any], context: grpc.ServicerContext) -> Iterator[bytes]:
            try:
                for answer in handler(messages, context):
                    yield answer.SerializeToString()
            except Refusal as refusal:
                context.abort(refusal.code, str(refusal))

        entry: Any = grpc.stream_stream_rpc_method_handler(call, request.FromString)
        self._handlers.setdefault(service, {})[method] = entry

    def admit(self, method: str, request: Any) -> str:
        """Count a call and apply what comes before it. Returns the resource that it is about."""
        subject = subject_of(request)
        with self.lock:
            self.calls[method] += 1
            self.history.append((method, subject))
        if self.latency:
            time.sleep(self.latency)
        self.suffer(method, subject, after=False)
        return subject

    def suffer(self, method: str, subject: str, after: bool) -> None:
        for fault in self._faults:
            with self.lock:
                applies = fault.after == after and fault.matching in subject
                if fault.spent or not applies or not fnmatchcase(method, fault.method):
                    continue
                fault.hits += 1
            until = time.monotonic() + fault.seconds
            while (left := until - time.monotonic()) > 0 and fault.times != 0 and self.running:
                time.sleep(min(left, 0.02))
            if fault.code:
                raise Refusal(fault.code, fault.message)

    def _inject(self, fault: Fault) -> Fault:
        if not any(fnmatchcase(name, fault.method) for each in self._handlers.values() for name in each):
            raise ValueError(f"{type(self).__name__} has no method {fault.method}")
        with self.lock:
            self._faults = [*(each for each in self._faults if each.times != 0), fault]
        return fault


def subject_of(request: Any) -> str:
    """Such as `projects/p/topics/t`. An AlloyDB create gives its parent and the new ID."""
    for field in _SUBJECT_FIELDS:
        value = getattr(request, field, "")
        if name := (value if isinstance(value, str) else value.name):
            new = "".join(
                getattr(request, f"{noun}_id", "") for noun in ("cluster", "instance", "user", "backup")
            )
            return f"{name}/{new}" if new else str(name)
    return ""
