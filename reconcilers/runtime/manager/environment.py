"""What a supervisor and the manager's own two controllers know of the manager, beyond what a loop needs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from reconcilers.runtime.loop.environment import LoopEnvironment
from reconcilers.runtime.manager.leader import Leadership
from reconcilers.runtime.manager.selection import Selection
from reconcilers.runtime.process.tokens import AccountToken


class Reporting(Protocol):
    """Where a controller stands with its conditions on the ControlPlane."""

    @property
    def overdue(self) -> bool:
        """The controller is starting or running, and the ControlPlane does not show its current conditions yet."""

    @property
    def silent(self) -> bool:
        """The controller is off, or has given up its conditions."""


@dataclass(frozen=True)
class ManagerEnvironment(LoopEnvironment):
    leadership: Leadership
    selection: Selection
    # Each controller's token, by its name. Empty without --use-service-account-credentials.
    tokens: Mapping[str, AccountToken]
    reporting: Mapping[str, Reporting]

    def is_enabled(self, controller: str) -> bool:
        decision = self.selection.decisions.get(controller)
        return decision is not None and not decision.state.off
