"""How a type declares its defaults and validation. The webhook server runs them; nothing here does I/O."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from reconcilers.kube.objects import FieldError, Key, Object, T
from reconcilers.runtime.sdk.settings import Settings

O = TypeVar("O", bound=Object)  # noqa: E741


@dataclass(frozen=True)
class Review(Generic[T]):
    """The argument of an `Admission`'s functions: the object that is being written, and who writes it."""

    object: T
    # None on create, and in a controller.
    old: T | None
    settings: Settings
    user: str = ""


class Default(NamedTuple):
    """Sets the field at `path`, such as `("spec", "ref", "namespace")`. The webhook turns it into a patch."""

    path: tuple[str | int, ...]
    value: Any


class Lookup(Protocol):
    """Reads one object of a kind in `Admission.reads`. It returns None if there is none."""

    async def __call__(self, shape: type[O], key: Key, /) -> O | None: ...


@dataclass(frozen=True, kw_only=True)
class Admission(Generic[T]):
    """A kind's validation and defaults. The webhook runs them on every create and update."""

    kind: type[T]
    # Every wrong field. Controllers run it too, with no `old`, before each reconcile.
    validate: Callable[[Review[T]], Iterable[FieldError]]
    # Yields only what is missing, so a second run yields nothing.
    default: Callable[[Review[T]], Iterable[Default]] = lambda _: ()
    # What kubectl prints as warnings for an object that is admitted. Keep each under 250 characters.
    warn: Callable[[Review[T]], Iterable[str]] = lambda _: ()
    # The `pilothouse.dev/` annotations that the kind honours, beside the runtime's. Any other gets a warning.
    annotations: tuple[str, ...] = ()
    # Whether the object is ours to judge. It may look up objects of the kinds in `reads`.
    applies: Callable[[Review[T], Lookup], Awaitable[bool]] | None = None
    reads: tuple[type[Object], ...] = ()
    # CEL over `object` and `oldObject`. Where it is false, the API server does not call us at all.
    match: str = ""
    # The reason of the False `Ready` that a controller sets on an object which `validate` refuses.
    reason: str = "InvalidSpec"
