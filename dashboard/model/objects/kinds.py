"""The kinds that the controllers reconcile, under every name that users call them by, and what is kept of an object."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import yaml
from msgspec.structs import replace

from dashboard.model.values import Ref, Refusal
from reconcilers.kube.core import Event
from reconcilers.kube.objects import Kind, ManagedFieldsEntry, Object, ObjectMeta, as_kind
from reconcilers.kube.trimming import trim
from reconcilers.runtime.manager.registry import Registry
from reconcilers.runtime.sdk.control_plane import ControlPlane
from reconcilers.runtime.sdk.descriptor import PAUSED, Descriptor, Reference, Switch
from reconcilers.runtime.sdk.gates import suggestion

_NOTHING = msgspec.Raw(b"null")


class DocumentMeta(ObjectMeta, frozen=True):
    managed_fields: msgspec.Raw = _NOTHING


class Document(Object, frozen=True):
    """An object with its large parts left as JSON, which takes a tenth of the memory of dictionaries."""

    metadata: DocumentMeta = DocumentMeta()
    spec: msgspec.Raw = _NOTHING
    status: msgspec.Raw = _NOTHING


@dataclass(frozen=True, eq=False)
class ShownKind:
    # The kind's name, with its group if another kind has the same name.
    label: str
    rank: int
    kind: Kind
    document: type[Document]
    controllers: tuple[Descriptor[Any], ...]
    # The controller behind each of our field managers.
    field_managers: dict[str, str]
    # Its own controllers', and those of its children, whose reasons an owner repeats.
    progress_reasons: frozenset[str]

    @property
    def main_controllers(self) -> list[Descriptor[Any]]:
        """A controller that is off by default is an extra, unless the kind has no other."""
        return [each for each in self.controllers if not each.disabled_by_default] or list(self.controllers)

    @property
    def labels(self) -> str:
        """The selector for the objects that are ours, if its controllers agree on one."""
        selectors = {each.labels for each in self.controllers}
        return selectors.pop() if len(selectors) == 1 else ""

    @property
    def pause(self) -> tuple[str, str]:
        return self.controllers[0].pause if self.controllers else (PAUSED, "true")

    @cached_property
    def switches(self) -> tuple[Switch, ...]:
        """Every way to pause an object: the runtime's, its controller's own, and those of parts of its work."""
        own = [Switch("changes", *self.pause)] if self.pause[0] != PAUSED else []
        parts = (switch for each in self.controllers for switch in each.switches)
        return tuple(dict.fromkeys([Switch("reconciling", PAUSED, "true"), *own, *parts]))

    @property
    def parts(self) -> list[Switch]:
        return [each for each in self.switches if each.annotation not in (PAUSED, self.pause[0])]

    @property
    def sensitive(self) -> list[str]:
        return [path for each in self.controllers for path in each.sensitive]


class Kinds:
    def __init__(self, registry: Registry) -> None:
        # Whatever a controller does with Secrets, we never read them. Objects without a status have no health to show.
        reporting = (each.kind.KIND for each in registry.descriptors if each.has_status)
        kinds = [
            each for each in dict.fromkeys([ControlPlane.KIND, *reporting]) if each.resource != "secrets"
        ]
        uses = Counter(kind.name for kind in kinds)
        managers = {each.field_manager: each.name for each in registry.descriptors}
        self._by_label: dict[str, ShownKind] = {}
        for rank, kind in enumerate(kinds):
            label = kind.name if uses[kind.name] == 1 else f"{kind.name}.{kind.group}"
            controllers = tuple(each for each in registry.descriptors if kind == each.kind.KIND)
            family = {kind, *(write.kind.KIND for each in controllers for write in each.writes)}
            reasons = frozenset(
                reason
                for each in registry.descriptors
                if each.kind.KIND in family
                for reason in each.progress_reasons
            )
            self._by_label[label] = ShownKind(
                label, rank, kind, as_kind(Document, kind), controllers, managers, reasons
            )
        self._by_type = {(each.kind.group, each.kind.name): each for each in self}
        self._by_spelling = {
            spelling.lower(): each
            for each in reversed(self._by_label.values())
            for spelling in (
                each.label,
                each.kind.plural,
                each.kind.resource,
                f"{each.kind.name}.{each.kind.group}",
            )
        }

    def __iter__(self) -> Iterator[ShownKind]:
        return iter(self._by_label.values())

    @cached_property
    def _by_short_name(self) -> dict[str, ShownKind]:
        crds = ((each, each.kind.crd) for each in self)
        return {
            short: each
            for each, crd in crds
            if isinstance(crd, Path)
            for short in yaml.load(crd.read_bytes(), yaml.CSafeLoader)["spec"]["names"].get("shortNames", ())
        }

    def get(self, label: str) -> ShownKind | None:
        return self._by_label.get(label)

    def of(self, kind: Kind) -> ShownKind | None:
        return self._by_type.get((kind.group, kind.name))

    def named(self, typed: str, status: int = 404) -> ShownKind:
        """By kind, plural, `plural.group` or short name, in any letter case."""
        found = self._by_spelling.get(typed.lower()) or self._by_short_name.get(typed.lower())
        if found is None:
            hint = suggestion(typed[:100], self._by_label)
            raise Refusal(status, f"no controller reconciles the kind {typed[:100]!r}{hint}")
        return found

    def ref(self, reference: Reference) -> Ref:
        group = reference.api_version.rpartition("/")[0]
        known = self._by_type.get((group, reference.kind))
        if known is not None:
            return Ref(known.label, reference.namespace if known.kind.namespaced else "", reference.name)
        namesake = reference.kind.lower() in self._by_spelling
        label = f"{reference.kind}.{group}" if namesake else reference.kind
        return Ref(label, reference.namespace, reference.name)


_MAX_MANAGED_BYTES = 8192
_MAX_EVENT_TEXT = 2000


def slim_document(document: Document) -> Document:
    """Without large annotations and labels, which `metadata.trimmed` then says. `Cache.whole` gets them back."""
    document = trim(document)
    metadata = document.metadata
    # A Raw is a view of the whole message that it came in, and would keep all of that alive.
    managed = metadata.managed_fields.copy()
    if metadata.trimmed and len(managed) > _MAX_MANAGED_BYTES:
        entries = msgspec.json.decode(managed, type=list[ManagedFieldsEntry])
        for entry in entries:
            for part in ("f:annotations", "f:labels"):
                entry.fields_v1.get("f:metadata", {}).pop(part, None)
        managed = msgspec.Raw(msgspec.json.encode(entries))
    return replace(
        document,
        metadata=replace(metadata, managed_fields=managed),
        spec=document.spec.copy(),
        status=document.status.copy(),
    )


def slim_event(event: Event) -> Event:
    return replace(
        event,
        metadata=replace(event.metadata, labels={}, annotations={}),
        reason=event.reason[:_MAX_EVENT_TEXT],
        message=event.message[:_MAX_EVENT_TEXT],
    )
