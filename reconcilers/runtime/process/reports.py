"""What a replica says about itself: a summary on its Lease, and detail for whoever can read that Lease."""

import enum
from typing import Any

from reconcilers.kube.objects import Value

# In the message of a failed pass, by which the dashboard knows this fault.
NO_STATUS_SUBRESOURCE = "has no status subresource"


class State(enum.StrEnum):
    RUNNING = "Running"
    DISABLED = "Disabled"
    GATED = "Gated"
    SKIPPED = "Skipped"
    WAITING = "Waiting"
    STANDBY = "Standby"
    FAILED = "Failed"

    @property
    def off(self) -> bool:
        """Whether the flags turn the controller off, which lasts for the life of the process."""
        return self in (State.DISABLED, State.GATED, State.SKIPPED)


class FailingKey(Value, frozen=True):
    namespace: str
    name: str
    message: str
    failures: int


class ControllerReport(Value, frozen=True):
    name: str
    state: State
    reason: str = ""
    queue_depth: int = 0
    active: int = 0
    workers: int = 0
    # Totals since the process started. Rates are the difference between two reports.
    reconciles: int = 0
    errors: int = 0
    seconds: float = 0
    restarts: int = 0
    # How long its code has kept the event loop from all other work, and where and when it last did.
    blocked_seconds: float = 0
    blocked_at: str = ""
    blocked_time: str = ""
    failing_count: int = 0
    # The worst few. `GET /detail/controllers/NAME` on the replica gives more.
    failing: tuple[FailingKey, ...] = ()


class Comparison(Value, frozen=True):
    """One field's desired and actual value, for `Context.compare`. Never put a secret in it."""

    field: str
    desired: str
    actual: str
    differs: bool = False


class ObjectDetail(Value, frozen=True):
    """`GET /detail/controllers/NAME/object?namespace=&name=` on the leader."""

    comparisons: tuple[Comparison, ...] = ()
    operation: str = ""
    # A later pass failed before it compared anything.
    outdated: bool = False


class Outage(Value, frozen=True):
    """An outside service that does not answer."""

    service: str
    message: str
    since: str


class ReplicaReport(Value, frozen=True):
    """What a replica says about itself. Only `role` and `address` are a promise: the other fields may change."""

    # `manager`, `broker` or `webhook`.
    role: str
    # HOST:PORT at which other pods reach it.
    address: str = ""

    # Managers.
    leader: bool = False
    elects: bool = True
    project: str = ""
    namespaces: tuple[str, ...] = ()
    # The values of --controllers, --feature-gates and --cloud-provider, by those names.
    flags: dict[str, str] = {}
    outages: tuple[Outage, ...] = ()
    gates: dict[str, bool] = {}
    controllers: tuple[ControllerReport, ...] = ()

    # Data-plane replicas. `serving` lists their roles once they have loaded a config.
    serving: tuple[str, ...] = ()
    config_version: str = ""

    # Webhook replicas.
    certificate_expires: str = ""

    # Anything else that the role reports. The whole report must stay under 200 KiB.
    extra: dict[str, Any] = {}
