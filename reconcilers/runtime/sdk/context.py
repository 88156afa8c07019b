"""What a controller's functions are given to work with. `runtime.loop` implements it."""

import builtins
from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, ParamSpec, Protocol, TypeVar

from reconcilers.kube.objects import ConditionStatus, Object, Status, T
from reconcilers.runtime.process.reports import Comparison
from reconcilers.runtime.sdk.control_plane import Section
from reconcilers.runtime.sdk.environment import Shared
from reconcilers.runtime.sdk.settings import Settings

P = ParamSpec("P")
R = TypeVar("R")

# Maps an object to the part that a pass cares about. A change that leaves that part equal starts no pass.
View = Callable[[Any], object]


class Reader(Protocol):
    """The reads of a `stand_down` function and of every pass.

    When anything that a pass read changes, found or not, another pass starts.
    `view` maps an object to the part that matters, so that other changes start no pass. Give `view` and `index`
    module-level functions, because the cache tells them apart by identity.
    """

    def requeue_after(self, seconds: float) -> None:
        """Asks for another pass, in place of the resync. The earliest request wins."""

    async def get(
        self, shape: type[T], name: str, namespace: str | None = None, *, view: View | None = None
    ) -> T | None:
        """One object, or None. Without a `namespace`, it looks in that of the object being reconciled."""

    async def list(
        self, shape: type[T], namespace: str = "", *, labels: str = "", view: View | None = None
    ) -> builtins.list[T]:
        """The objects that match a label selector, sorted. Without a `namespace`, it looks in all namespaces."""

    async def fetch(self, shape: type[T], name: str, namespace: str | None = None) -> T | None:
        """Like `get`, but asks the API server and watches nothing. Use it before a step that cannot be undone."""

    async def section(self, section: Section[R]) -> R | None:
        """A section of the ControlPlane's spec, or None if it is absent. Raises `Stalled` if it is invalid."""


class Context(Reader, Protocol):
    """One pass over one object. The runtime writes the status after the pass, once, and only if it changed."""

    @property
    def object(self) -> Object:
        """The object, as of this pass's last write to it."""

    @property
    def status(self) -> Status:
        """The stored status, with the fields that `set_status` has set."""

    @property
    def requested(self) -> bool:
        """Whether a user asked for this pass. If so, check the outside again instead of trusting a memory of it."""

    @property
    def changed(self) -> bool:
        """Whether a change to the object began this pass, and not a resync or a change to something that it read."""

    @property
    def name(self) -> str:
        """The controller's name."""

    @property
    def settings(self) -> Settings:
        """The process's settings. Read one as `ctx.settings[SETTING]`."""

    def use(self, shared: Shared[R]) -> R:
        """The value of one of the functions in the descriptor's `shared`."""

    def waker(self) -> Callable[[], None]:
        """A function that starts another pass over this object, for a shared value that sees an outside change."""

    async def get_any(
        self, shape: type[T], api_version: str, kind: str, name: str, namespace: str | None = None
    ) -> T | None:
        """Like `get`, for a kind that a user named. `shape` needs no `KIND`. The descriptor must set `reads_any`.

        `GROUP/*` stands for the version that the cluster prefers, of those that have the kind.
        """

    async def find(
        self,
        shape: type[T],
        index: Callable[[T], Hashable],
        value: Hashable,
        namespace: str = "",
        *,
        view: View | None = None,
    ) -> builtins.list[T]:
        """The objects for which `index` returns `value`, sorted. Without a `namespace`, it looks in all.

        An object for which `index` raises is logged and left out.
        """

    def step(
        self, type: str, *, failure: str = "SyncError", success: str = "", keep_going: bool = False
    ) -> AbstractAsyncContextManager[None]:
        """Makes an `async with` block the condition `type`, which turns good if the block ends without an exception.

        `Waiting`, `Stalled` and `Failed` give the condition their reason, and any other exception gives `failure`.
        The exception ends the pass, unless `keep_going`. A block may also `mark` its condition itself.
        On the ControlPlane, a type that does not end in `Available` is good when False.
        """

    def mark(self, type: str, status: ConditionStatus, reason: str = "", message: str = "") -> None:
        """Sets one of the descriptor's conditions."""

    def set_status(self, **fields: Any) -> None:
        """Sets fields of the kind's status. The others keep their stored value."""

    async def save_status(self) -> None:
        """Writes the fields from `set_status` now, for a record that must be stored before the next step."""

    def event(self, reason: str, message: str, *, warning: bool = True, lasting: bool = False) -> None:
        """Leaves a Kubernetes Event on the object. The runtime already leaves one when `Ready` turns False.

        A namespace that is being deleted takes no Events. A `lasting` one is logged, and then goes on the Namespace.
        """

    def compare(self, comparisons: Iterable[Comparison], operation: str = "") -> None:
        """Gives the dashboard the desired and actual values of the object's fields, and the running operation."""

    def check_leadership(self) -> float:
        """Call it right before a write outside Kubernetes. Returns the longest timeout for that write, in seconds."""

    async def park(self, awaitable: Awaitable[R]) -> R:
        """Awaits something slow while another object's pass has the worker. The pass's deadline still applies."""

    async def run_blocking(self, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Calls a blocking function on one of this controller's threads. The pass's deadline cannot interrupt it."""

    async def annotate(self, annotations: Mapping[str, str | None]) -> None:
        """Stores annotations on the object now. None removes one. If the object has changed, the pass starts over."""

    async def ensure(
        self,
        shape: type[T],
        name: str,
        body: Mapping[str, Any],
        namespace: str | None = None,
        *,
        adopt: bool = False,
    ) -> T:
        """Keeps a child object equal to `body`. The child is watched, and written only if it differs.

        A field that an earlier body had and this one lacks is removed. Fields that only others have set stay.
        Raises `Stalled` with the reason `NotOwned` if the name belongs to an object that was not made for this
        owner. With `adopt`, it takes over such an object unless another controller owns it.

        The child is deleted with its owner. For one in another namespace, or in none, the owner gets a finalizer.
        """

    async def create(
        self, shape: type[T], name: str, body: Mapping[str, Any], namespace: str | None = None
    ) -> T:
        """Creates an object with no owner. Raises `Conflict` if the name is taken."""

    async def apply(
        self, shape: type[T], name: str, body: Mapping[str, Any], namespace: str | None = None
    ) -> T:
        """Writes an object by a forced server-side apply, whoever owns it. Prefer `ensure`."""

    async def patch(self, obj: T, changes: Mapping[str, Any]) -> T:
        """Changes another object by a JSON merge patch. Raises `Conflict` if it has changed since it was read."""

    async def delete(self, obj: Object, *, unchanged: bool = False) -> None:
        """Deletes this object, but not a later one of its name. With `unchanged`, raises `Conflict` if it changed."""
