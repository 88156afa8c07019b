"""Why a controller does not act on an object: the causes that no condition on that object can tell."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dashboard.model.objects.entries import Entry
from dashboard.model.objects.kinds import ShownKind
from dashboard.model.replicas.fleet import Fleet
from dashboard.model.values import Ref
from reconcilers.runtime.process.masking import mask_text
from reconcilers.runtime.process.reports import NO_STATUS_SUBRESOURCE, State
from reconcilers.runtime.sdk.descriptor import Descriptor

_DENIED = "is forbidden: User"
_GRANT = "Give the controller its permissions: pilothouse manifests | kubectl apply --server-side -f -"


class Obstacle(NamedTuple):
    # Empty where it is about the object itself.
    controller: str
    reason: str
    message: str
    next_step: str
    owner: str


class Termination(NamedTuple):
    """A namespace that is being deleted, and those of its objects that the asker is known to have lost."""

    since: str
    gone: tuple[Ref, ...] = ()


@dataclass(frozen=True)
class Obstacles:
    # None if the replicas' reports cannot be read.
    fleet: Fleet | None
    namespace: str
    management_state: str = "Managed"
    # Whether the asker may know of controllers, gates and replicas.
    in_detail: bool = True
    terminating: Mapping[str, Termination] = field(default_factory=dict)

    def fingerprints(self) -> tuple[Hashable, Hashable]:
        """Two values that change whenever `before`, and `errors`, could answer otherwise."""
        if self.fleet is None:
            return tuple(self.terminating.items()), None
        reports = [
            (each.report, controller)
            for each in self.fleet.managers
            for controller in each.report.controllers
        ]
        states = tuple(
            (replica.leader, replica.namespaces, each.name, each.state, each.reason)
            for replica, each in reports
        )
        failures = frozenset(
            (each.name, each.failing_count > len(each.failing), key.namespace, key.name, key.message)
            for _, each in reports
            for key in each.failing
        )
        return (self.management_state, states, tuple(self.terminating.items())), failures

    def may_stop(self, kind: ShownKind) -> bool:
        """False if `before` has nothing to say of any object of the kind, which saves a look at each."""
        if self.fleet is None:
            return False
        limited = self.management_state != "Managed" or any(
            each.report.namespaces for each in self.fleet.managers
        )
        controllers = [each for each in kind.main_controllers if each.always_managed or not each.is_operator]
        return limited or not all(self.fleet.is_running(each.name) for each in controllers)

    def before(self, entry: Entry, controllers: Sequence[Descriptor[Any]]) -> Iterator[Obstacle]:
        for controller in controllers:
            if found := self._stopped(entry, controller):
                yield self._told(entry, controller, *found)

    def errors(self, entry: Entry, controllers: Sequence[Descriptor[Any]]) -> Iterator[Obstacle]:
        """The object's failed passes. A pass that may not write the status leaves no condition to tell of it."""
        for controller in controllers:
            acting = self.fleet.acting(controller.name) if self.fleet else None
            if acting is None:
                continue
            failing = acting.report.failing
            own = next((each for each in failing if (each.namespace, each.name) == entry.key), None)
            if own is not None:
                step = f"Mend what the message names; {controller.name} keeps trying."
                failed = Obstacle("", "ReconcileFailed", mask_text(own.message), step, controller.name)
                yield self.denial(entry, controller, own.message) or failed
            elif acting.report.failing_count > len(failing):
                # The report has room for a few keys only, but RBAC treats a whole namespace alike.
                alike = (each.message for each in failing if each.namespace == entry.ref.namespace)
                yield from filter(None, (self.denial(entry, controller, each) for each in alike))

    def denial(self, entry: Entry, controller: Descriptor[Any], message: str) -> Obstacle | None:
        """If `message` holds the API server's words for a refusal by RBAC, or tells of an unusable CRD."""
        if NO_STATUS_SUBRESOURCE in message:
            kind = entry.kind.kind
            step = f"Add `subresources: {{status: {{}}}}` to {kind.version}: kubectl edit crd {kind.resource}"
            told = f"The CRD {kind.resource} {NO_STATUS_SUBRESOURCE}, so no status can be stored."
            return Obstacle("", "NoStatusSubresource", told, step, controller.name)
        if _DENIED not in message:
            return None
        # Leave out the object's name, so that all objects that lack this right form one group.
        refusal = "User" + message.partition(_DENIED)[2]
        return self._told(entry, controller, "PermissionDenied", mask_text(refusal), _GRANT)

    def _stopped(self, entry: Entry, controller: Descriptor[Any]) -> tuple[str, str, str] | None:
        if self.fleet is None:
            return None
        name, pods = controller.name, f"kubectl get pods -n {self.namespace}"
        acting = self.fleet.acting(name)
        if not self.fleet.managers:
            return (
                "NoManager",
                "No manager replica is reporting.",
                f"Start runcontrollers, or see why it stopped: {pods}",
            )
        if acting is None:
            return (
                "UnknownController",
                f"No running manager has {name}.",
                f"Run one version everywhere: {pods}",
            )
        state, why = acting.report.state, mask_text(acting.report.reason)
        message = f"{name} is {state.lower()}: {why}"
        if state is State.GATED:
            gates = ",".join(f"{gate.name}=true" for gate in controller.gates)
            return "ControllerGated", message, f"Restart runcontrollers with --feature-gates={gates}"
        if state is State.DISABLED:
            return "ControllerDisabled", message, f"Restart runcontrollers with {name} in --controllers."
        if state is State.SKIPPED:
            return "ControllerSkipped", message, "Restart runcontrollers with --cloud-provider=gcp"
        if state is State.STANDBY:
            step = f"If it lasts over 15 seconds, see who holds the Lease: kubectl get leases -n {self.namespace}"
            return "NoLeader", f"No replica that runs {name} is the leader.", step
        if self.management_state != "Managed" and not controller.always_managed:
            patch = """kubectl patch controlplane cluster --type=merge -p '{"spec":{"managementState":"Managed"}}'"""
            message = f"The ControlPlane's managementState is {self.management_state}, so {name} is paused."
            return self.management_state, message, f"Hand control back: {patch}"
        if state is State.WAITING and _DENIED in why:
            return "PermissionDenied", message, _GRANT
        if state is State.WAITING:
            return "ControllerWaiting", message, "Provide what it waits for. It then starts by itself."
        if state is State.FAILED:
            return "ControllerFailed", message, f"It is restarted by itself. Read the manager's log: {pods}"
        watched = acting.replica.report.namespaces
        if watched and entry.ref.namespace and entry.ref.namespace not in watched:
            message = f"The manager does not watch the namespace {entry.ref.namespace}."
            return "NamespaceNotWatched", message, "Add the namespace to those that runcontrollers watches."
        return None

    def _told(
        self, entry: Entry, controller: Descriptor[Any], reason: str, message: str, step: str
    ) -> Obstacle:
        if self.in_detail:
            return Obstacle(controller.name, reason, message, step, controller.name)
        step = f"Ask whoever runs Pilothouse to run: pilothouse why {entry.ref.kind}/{entry.ref.name}"
        step += f" -n {entry.ref.namespace}" if entry.ref.namespace else ""
        return Obstacle("", "NotReconciled", "Its controller is not acting on it.", step, "")
