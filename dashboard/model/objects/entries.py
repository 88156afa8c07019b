"""One object as the dashboard knows it. Each fact is worked out once for each version of the object."""

import contextlib
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import msgspec
import structlog

from dashboard.model.objects import timeline
from dashboard.model.objects.field_managers import Owner, condition_owners
from dashboard.model.objects.kinds import Document, Kinds, ShownKind
from dashboard.model.values import Health, Ref
from reconcilers.kube.decoding import convert, salvage
from reconcilers.kube.objects import Condition, ManagedFieldsEntry, Status
from reconcilers.runtime.process.masking import mask_text
from reconcilers.runtime.sdk.control_plane import ControlPlane
from reconcilers.runtime.sdk.descriptor import PAUSED, CloudResource, Descriptor

log = structlog.get_logger()

V = TypeVar("V")

ROLL_UP = ("Available", "Progressing", "Degraded")
_decode_managed_fields = msgspec.json.Decoder(tuple[ManagedFieldsEntry, ...] | None).decode


class Dependency(NamedTuple):
    ref: Ref
    # The dependent's condition that turns when this object is wrong.
    condition: str


class Entry:
    def __init__(
        self, kinds: Kinds, kind: ShownKind, document: Document, previous: "Entry | None" = None
    ) -> None:
        self.kind = kind
        self.document = document
        self.metadata = document.metadata
        self.key = document.key
        self.ref = Ref(kind.label, *self.key)
        body = self.body()
        status, _ = salvage(Status, body["status"] if isinstance(body.get("status"), dict) else {})
        self.conditions = tuple(_masked(each) for each in status.conditions)
        self.behind = 0 < status.observed_generation < self.metadata.generation
        self.health, self.verdict = self._judge()
        same = previous is not None and previous.metadata.uid == self.metadata.uid
        self.log = (
            timeline.record(previous.version, document, self.conditions, kind.switches)
            if previous and same
            else timeline.begin(document, self.conditions)
        )
        references = self._declared(body, lambda controller: controller.refers_to)
        self.dependencies = tuple(
            dict.fromkeys(Dependency(kinds.ref(each), each.condition) for each in references)
        )

    @property
    def is_control_plane(self) -> bool:
        return self.kind.kind == ControlPlane.KIND

    @property
    def version(self) -> timeline.Version:
        return timeline.Version(self.document, self.conditions, self.log)

    @property
    def unattended(self) -> bool:
        """Paused in the runtime's own way, so that no controller keeps its status current."""
        return self.metadata.annotations.get(PAUSED) == "true" and not self.is_control_plane

    @property
    def held(self) -> bool:
        """Whether a user has paused it, or a part of its work."""
        return bool(self.pauses) or any(
            each.reason.endswith("Paused") for each in self.conditions if each.status == "False"
        )

    @property
    def pauses(self) -> list[str]:
        """The annotations that pause it now."""
        switches = dict.fromkeys([self.kind.pause, (PAUSED, "true")])
        return [name for name, value in switches if self.metadata.annotations.get(name) == value]

    @property
    def paused_parts(self) -> list[str]:
        """What its annotations ask to have paused."""
        return timeline.paused(self.document, self.kind.switches)

    def began(self, condition: Condition) -> tuple[str, bool]:
        """When the condition took its present reason, and whether that is exact, or only the earliest it can be."""
        written = any(
            each.owns(condition.type) and each.time == condition.last_transition_time for each in self.owners
        )
        time, seen = timeline.began(self.log, condition)
        return time, seen or written

    def typed(self, controller: Descriptor[Any]) -> Any:
        return convert(controller.kind, self.body())

    def health_of(self, condition: Condition) -> Health:
        declared = any(condition.type in each.conditions for each in self.kind.controllers)
        if self.is_control_plane and declared and not condition.type.endswith(ROLL_UP):
            # Such as PubSubOrphansFound: it is good when False, and else asks for attention without being a failure.
            return Health.READY if condition.status == "False" else Health.PROGRESSING
        return self._by_convention(condition)

    def _by_convention(self, condition: Condition) -> Health:
        """By Kubernetes' convention, True is good unless the type ends in Degraded or Progressing."""
        waits = condition.reason in self.kind.progress_reasons or condition.reason.endswith("Paused")
        if condition.status == "False" and waits:
            return Health.PROGRESSING
        if condition.type.endswith("Progressing"):
            return Health.READY if condition.status == "False" else Health.PROGRESSING
        good, bad = ("False", "True") if condition.type.endswith("Degraded") else ("True", "False")
        return {good: Health.READY, bad: Health.FAILING}.get(condition.status, Health.PROGRESSING)

    def not_claimed(self) -> tuple[str, str] | None:
        """Why our controller leaves it alone, as a reason and a message."""
        found = self._declared(
            self.body(), lambda controller: lambda obj: filter(None, [controller.not_claimed(obj)])
        )
        return found[0] if found else None

    def decides_health(self, condition: Condition) -> bool:
        """False for a mere warning, such as that of a Broker whose data plane is restarting."""
        if any(condition.type in each.health_conditions for each in self.kind.controllers):
            return condition.status == "False"
        declared = any(condition.type in each.advisory_conditions for each in self.kind.controllers)
        return not declared and condition.severity not in ("Warning", "Info")

    def body(self) -> dict[str, Any]:
        """The object without `managedFields`. It is not masked."""
        metadata = msgspec.structs.replace(
            self.metadata, managed_fields=Document().metadata.managed_fields, trimmed=False
        )
        parts = {"metadata": msgspec.to_builtins(metadata)}
        for name, raw in (("spec", self.document.spec), ("status", self.document.status)):
            # A schema that keeps unknown fields lets them nest deeper than Python can follow.
            with contextlib.suppress(RecursionError, msgspec.DecodeError):
                if (value := msgspec.json.decode(raw)) is not None:
                    parts[name] = value
        return {"apiVersion": self.kind.kind.api_version, "kind": self.kind.kind.name, **parts}

    def managed_fields(self) -> tuple[ManagedFieldsEntry, ...]:
        entries: tuple[ManagedFieldsEntry, ...] | None = _decode_managed_fields(self.metadata.managed_fields)
        return entries or ()

    @cached_property
    def owners(self) -> tuple[Owner, ...]:
        return condition_owners(self.managed_fields())

    @cached_property
    def search_text(self) -> str:
        verdict = f"{self.verdict.reason} {self.verdict.message}" if self.verdict else ""
        return f"{self.ref.key} {verdict}".lower()

    def cloud_resources(self) -> list[CloudResource]:
        return self._declared(self.body(), lambda controller: controller.cloud_resources)

    def _declared(
        self, body: dict[str, Any], hook: Callable[[Descriptor[Any]], Callable[[Any], Iterable[V]]]
    ) -> list[V]:
        found: list[V] = []
        for controller in self.kind.controllers:
            try:
                found.extend(hook(controller)(convert(controller.kind, body)))
            except Exception:
                # Go on, because an object that crashes its controller's code is one that users will want to see.
                log.exception(
                    "a descriptor could not read an object", controller=controller.name, object=str(self.ref)
                )
        return found

    def _judge(self) -> tuple[Health, Condition | None]:
        """Its health, and the condition that says so."""
        deciding = ("Degraded", "Available", "Progressing") if self.is_control_plane else ("Ready",)
        found = [each for type in deciding for each in self.conditions if each.type == type]
        working = {type for each in self.kind.controllers for type in each.health_conditions}
        found += [
            each for each in self.conditions if found and each.type in working and each.status == "False"
        ]
        if self.is_control_plane:
            # The roll-up turns only after some minutes, so that a blip pages nobody.
            found += [
                each
                for each in self.conditions
                if each.type.endswith(ROLL_UP) and self._by_convention(each) is Health.FAILING
            ]
        verdict = min(found, key=lambda each: list(Health).index(self._by_convention(each)), default=None)
        if self.document.deleting:
            return Health.DELETING, verdict
        health = self._by_convention(verdict) if verdict else Health.PROGRESSING
        return (
            Health.PROGRESSING if health is Health.READY and (self.behind or self.unattended) else health
        ), verdict


def _masked(condition: Condition) -> Condition:
    message = mask_text(condition.message)
    return condition if message == condition.message else msgspec.structs.replace(condition, message=message)
