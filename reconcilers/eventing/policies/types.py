"""EventPolicy, `eventing.knative.dev/v1alpha1`, and the names by which a sender and a Broker are known."""

from pathlib import Path
from typing import ClassVar

import msgspec

from reconcilers.api import Kind, Object, ObjectReference, Status, Value
from reconcilers.eventing.types import Filter

ACCOUNT_PREFIX = "system:serviceaccount:"
MAX_SPEC = 16 * 1024


def subject_of(namespace: str, account: str) -> str:
    return f"{ACCOUNT_PREFIX}{namespace}:{account}"


class Requirement(Value, frozen=True, forbid_unknown_fields=True):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class Selector(Value, frozen=True, forbid_unknown_fields=True):
    api_version: str = ""
    kind: str = ""
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()


class To(Value, frozen=True, forbid_unknown_fields=True):
    ref: ObjectReference | None = None
    selector: Selector | None = None


class From(Value, frozen=True, forbid_unknown_fields=True):
    ref: ObjectReference | None = None
    sub: str = ""


class EventPolicySpec(Value, frozen=True, forbid_unknown_fields=True):
    to: tuple[To, ...] = ()
    from_: tuple[From, ...] = msgspec.field(default=(), name="from")
    filters: tuple[Filter, ...] = ()


class EventPolicyStatus(Status, frozen=True):
    from_: tuple[str, ...] = msgspec.field(default=(), name="from")


class EventPolicy(Object, frozen=True):
    KIND: ClassVar[Kind] = Kind(
        "eventing.knative.dev",
        "v1alpha1",
        "EventPolicy",
        "eventpolicies",
        crd=Path(__file__).parents[1] / "crds" / "eventpolicies.yaml",
        condition_fields=("severity",),
        largest_spec=MAX_SPEC,
    )

    spec: EventPolicySpec = EventPolicySpec()
    status: EventPolicyStatus = EventPolicyStatus()
