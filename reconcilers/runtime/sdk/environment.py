"""Values that outlive a pass, such as a cloud client, and what the manager gives them to work with."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import dataclass
from typing import Protocol, TypeVar

from prometheus_client.core import Metric

from reconcilers.runtime.sdk.access import Cache, Client
from reconcilers.runtime.sdk.settings import Settings

S = TypeVar("S")


@dataclass(frozen=True, kw_only=True)
class Telemetry:
    """What a shared value shows of itself. The functions run on the event loop, so they must not block."""

    name: str
    # Added to the manager's `/metrics` at each scrape.
    metrics: Callable[[], Iterable[Metric]] = tuple
    # Takes the query of `GET /detail/shared/NAME`, by which the dashboard asks, and returns what to send as JSON.
    detail: Callable[[Mapping[str, str]], object] | None = None
    # The same for `POST`, with its body, for what takes time or changes something. It refuses by raising `ApiError`.
    answer: Callable[[Mapping[str, str], bytes], Awaitable[object]] | None = None


class Environment(Protocol):
    """The argument of a `Shared` function."""

    @property
    def settings(self) -> Settings:
        """The process's settings."""

    @property
    def client(self) -> Client:
        """Has the identity of the first controller that uses the value, and checks leadership before each write."""

    @property
    def cache(self) -> Cache:
        """The manager's watches. Declare what you watch in the descriptor's `reads`, so that RBAC allows it."""

    @property
    def management_state(self) -> str:
        """The ControlPlane's `spec.managementState`. Write nothing unless it is `Managed`."""

    def use(self, shared: "Shared[S]") -> S:
        """Another shared value. List its function before this one, in the `shared` of each descriptor."""

    def is_enabled(self, controller: str) -> bool:
        """Whether the flags and gates let the controller of that name run."""

    def check_leadership(self) -> float:
        """The same as `Context.check_leadership`."""

    def expose(self, telemetry: Telemetry) -> AbstractContextManager[None]:
        """Serves metrics and detail for the length of a `with` block."""

    def report_outage(self, service: str, problem: str) -> None:
        """Says that an outside service does not answer, which the dashboard shows first. No `problem` ends that."""


# An async context manager that takes an Environment. Descriptors that list the same function in `shared` get one
# value, which `ctx.use(function)` returns. The leader enters it before the first pass and leaves it after the
# last. If it raises, the controllers that use it are restarted.
Shared = Callable[[Environment], AbstractAsyncContextManager[S]]
