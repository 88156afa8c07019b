"""The value types that all answers share, numbers as people read them, and the exception that refuses a request."""

import enum

import msgspec

from reconcilers.kube.objects import Key

# Stands for the namespace of a cluster-scoped object in a URL.
NO_NAMESPACE = "-"


class Shown(msgspec.Struct, frozen=True, rename="camel"):
    """Part of the public API. Unlike in a Kubernetes value, no field is ever left out."""


class Ref(Shown, frozen=True, order=True):
    kind: str
    namespace: str
    name: str

    @property
    def key(self) -> Key:
        return Key(self.namespace, self.name)

    @property
    def path(self) -> str:
        return f"{self.kind}/{self.namespace}/{self.name}"

    def __str__(self) -> str:
        return f"{self.kind} {self.key}"


class Health(enum.StrEnum):
    FAILING = "Failing"
    DELETING = "Deleting"
    PROGRESSING = "Progressing"
    READY = "Ready"


class Problem(Shown, frozen=True):
    status: int
    code: str
    message: str


class Error(Shown, frozen=True):
    """The body of every response that is not a success."""

    error: Problem


_CODES = {
    400: "invalid",
    401: "unauthenticated",
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    406: "not_acceptable",
    409: "conflict",
    411: "length_required",
    413: "too_large",
    429: "busy",
    502: "bad_gateway",
    503: "unavailable",
}


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.body = Error(Problem(status, _CODES.get(status, "error"), message))


def rate(per_second: float) -> str:
    return f"{per_second:,.0f}/s" if per_second >= 10 else f"{round(per_second, 3):.2g}/s"


def duration(seconds: float) -> str:
    if seconds >= 7200:
        return f"{seconds / 3600:,.0f} h"
    if seconds >= 120:
        return f"{seconds / 60:,.0f} min"
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{round(seconds * 1000, 1):.3g} ms"
