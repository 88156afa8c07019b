"""What the engine asks of a kind. A kind is one subclass in `adapters/`, which overrides what is particular to it."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from reconcilers.alloydb import names
from reconcilers.alloydb.adapters.validation import EXTERNAL, Errors, field_errors, ref_errors
from reconcilers.alloydb.admin.client import AlloyDB, Mutation
from reconcilers.alloydb.admin.diff import Desired, Row
from reconcilers.alloydb.admin.fields import Field, Refers
from reconcilers.alloydb.admin.mapping import Message, Values, from_spec, to_api, to_spec
from reconcilers.alloydb.admin.order import Obstacle
from reconcilers.alloydb.annotations import ALLOW_RECREATE, annotation_errors
from reconcilers.alloydb.holders import check_cluster
from reconcilers.alloydb.records import Memory
from reconcilers.alloydb.references import Resolver
from reconcilers.alloydb.types import AlloyDBCluster, InCluster, R, Ref, Regional, Resource, ResourceStatus
from reconcilers.api import FieldError, Read, Reference

# Delete is for one that failed.
LAST_BACKUP_PERMISSIONS = ("alloydb.backups.create", "alloydb.backups.delete", "alloydb.backups.list")


class NamePart(NamedTuple):
    """A spec field that goes into the resource's name, and how to find its part in a full name."""

    path: str
    value: Ref | str | None
    within: Callable[[str], str]


class Parent(NamedTuple):
    """The cluster that a resource is added to or copied from, and the spec field that names it."""

    path: str
    name: str


class Adapter(ABC, Generic[R]):
    shape: type[R]
    noun: ClassVar[str]
    fields: ClassVar[tuple[Field, ...]]
    id_form: ClassVar[re.Pattern[str]] = names.ID
    id_rule: ClassVar[str] = (
        "up to 63 lower-case letters, digits and hyphens, with a letter first and no hyphen last"
    )
    # Beyond what every kind needs.
    reads: ClassVar[tuple[Read, ...]] = ()
    cloud_permissions: ClassVar[tuple[str, ...]] = ()
    # Such a resource is not made again when it disappears, since it would come back without its data.
    holds_data: ClassVar[bool] = False
    # Such a resource stays in the cloud when its object goes with its namespace.
    outlives_namespace: ClassVar[bool] = False
    # The kinds in the same cluster whose deletion protection also holds this kind's delete.
    protected_by: ClassVar[tuple[type[Resource], ...]] = ()
    # The kinds whose resources lie inside this one.
    contains: ClassVar[tuple[type[InCluster], ...]] = ()

    # The spec by itself.

    def written(self, obj: R) -> dict[Field, Any]:
        """The fields that the spec sets, with its alternative spellings folded. References are not resolved."""
        return from_spec(self.fields, obj)

    def path_of(self, obj: R, field: Field) -> str:
        """The field's path as this object spells it."""
        return field.path

    def name_parts(self, obj: R) -> list[NamePart]:
        return [NamePart("spec.resourceID", obj.resource_id, names.id_of)]

    def errors(self, obj: R) -> Errors:
        yield from annotation_errors(obj)
        # With `generateName`, a mutating review comes before the name.
        if obj.resource_id and not self.id_form.fullmatch(obj.resource_id):
            path, advice = ("spec.resourceID", "use")
            if not obj.spec.resource_id:
                path, advice = ("metadata.name", "set spec.resourceID to")
            yield FieldError(path, f"{obj.resource_id!r} is no AlloyDB ID; {advice} {self.id_rule}")
        for field, value in self.written(obj).items():
            yield from field_errors(self.path_of(obj, field), field, value)

    def is_valid(self, obj: R) -> bool:
        return not obj.faults and not any(self.errors(obj))

    def new_errors(self, obj: R, old: R | None) -> Errors:
        """What is refused in a new object or an edit, but tolerated in an object that is already stored."""
        return iter(())

    def may_change(self, field: Field, obj: R, old: R, actual: Any) -> bool:
        """Whether admission lets this edit of an immutable field through."""
        return False

    def warnings(self, obj: R, old: R | None) -> Iterator[str]:
        return iter(())

    def refers_to(self, obj: R) -> Iterator[Reference]:
        """For `why` and the dashboard."""
        for field, value in self.written(obj).items():
            if field.refers is Refers.CLUSTER:
                yield from reference(obj, value)
            elif field.secret and value.secret_key_ref:
                yield Reference("v1", "Secret", obj.metadata.namespace, value.secret_key_ref.name)

    # The spec with its references followed.

    @abstractmethod
    async def name(self, resolver: Resolver, obj: R) -> str: ...

    async def resolve(self, resolver: Resolver, obj: R, name: str, values: dict[Field, Any]) -> Desired:
        """Turns `values`, from `written`, into those that the API takes."""
        mark = ""
        for field, value in values.items():
            path = self.path_of(obj, field)
            if field.refers:
                values[field] = await resolver.resolve(obj, path, value, field.refers, names.project_of(name))
            elif field.secret:
                values[field], mark = await resolver.password(obj, path, value)
        return Desired(name, values, mark)

    # The spec against the cloud.

    async def find(self, client: AlloyDB, name: str) -> Message | None:
        """The resource, or None if it does not exist. Raises `Unreachable` if that cannot be told."""
        return await client.get(name)

    @abstractmethod
    def parent(self, name: str, resource: Message) -> Parent | None:
        """`resource` is the actual one, or else the one that would be sent."""

    async def check_parent(self, resolver: Resolver, client: AlloyDB, obj: R, parent: Parent | None) -> None:
        if parent:
            resolver.check_project(obj, parent.name)
            await check_cluster(resolver, obj, parent.path, parent.name, await client.get(parent.name))

    async def check_adoption(
        self, resolver: Resolver, client: AlloyDB, obj: R, name: str, actual: Message
    ) -> None:
        """Raises `Stalled` unless the object's namespace may have this resource, which exists."""
        await self.check_parent(resolver, client, obj, self.parent(name, actual))

    def remember(self, obj: R, desired: Desired, actual: Message, memory: Memory) -> Memory:
        """Adds what only this kind needs to know of the past."""
        return memory

    def managed(self, obj: R, values: Values, actual: Message | None, memory: Memory) -> Values:
        """The values to compare and send, where the resource's state makes them differ from the spec's."""
        return values

    def conflicts(self, obj: R, rows: list[Row], actual: Message | None) -> Errors:
        """Why nothing may be sent. The engine itself finds the immutable fields that differ."""
        return iter(())

    def keeps_data(self, obj: R, desired: Desired, actual: Message | None, memory: Memory) -> bool:
        """After a loss: whether the resource that would be made, or that has taken the name, has the data."""
        return False

    async def recovery_advice(self, client: AlloyDB, obj: R) -> str:
        """What can be done after a loss. It may end with the command."""
        target = f"{obj.KIND.name.lower()} {obj.key.name} -n {obj.key.namespace}"
        return (
            f"To accept a new {self.noun} without that data: kubectl annotate {target} {ALLOW_RECREATE}=true"
        )

    def awaits(self, desired: Desired, actual: Message) -> str:
        """What a resource that needs no call still waits for."""
        return ""

    async def check_outputs(self, resolver: Resolver, obj: R, password: str) -> None:
        """Raises `Stalled` if something that is made from the resource, outside the cloud, is not in order."""
        return

    @abstractmethod
    def status(self, name: str, actual: Message) -> ResourceStatus: ...

    def export(self, actual: Message) -> Message:
        """A spec that adopts the resource and changes nothing."""
        return {"resourceID": names.id_of(actual["name"])} | to_spec(self.fields, actual)

    # Mutations.

    async def creation(self, resolver: Resolver, obj: R, desired: Desired) -> Mutation:
        return Mutation("create", desired.name, to_api(desired.values))

    def transition(self, obj: R, desired: Desired, actual: Message, memory: Memory) -> Mutation | None:
        """A call other than an update, which must come before any update."""
        return None

    def deletion(self, obj: R, name: str, actual: Message) -> Mutation | str:
        """The call, or the reason why the object goes and leaves its resource."""
        return Mutation("delete", name)

    def cluster_of(self, name: str, actual: Message) -> str:
        """The cluster whose protection covers the resource."""
        return names.cluster_of(name)

    async def ends_database(self, resolver: Resolver, obj: R, actual: Message, going: bool) -> list[Resource]:
        """The objects whose deletion makes this delete part of taking the database down, so a last backup comes first.

        `going` says that the object's namespace is being deleted.
        """
        return []

    def cautions(self, mutation: Mutation) -> Iterator[str]:
        """What a user must know of the mutation, for `plan` and an Event."""
        return iter(())

    @abstractmethod
    async def obstacle(
        self, resolver: Resolver, client: AlloyDB, obj: R, mutation: Mutation
    ) -> Obstacle | None:
        """Asked right before each call. Raises `Stalled` if the object may not make the call at all."""


InRegion = TypeVar("InRegion", bound=Regional)
Member = TypeVar("Member", bound=InCluster)


class RegionalAdapter(Adapter[InRegion]):
    """For a kind that is named by its project and location."""

    def name_parts(self, obj: InRegion) -> list[NamePart]:
        return [
            *super().name_parts(obj),
            NamePart("spec.location", obj.spec.location, names.location_of),
            NamePart("spec.projectRef", obj.spec.project_ref, names.project_of),
        ]

    def errors(self, obj: InRegion) -> Errors:
        spec = obj.spec
        yield from super().errors(obj)
        yield from ref_errors(
            "spec.projectRef", spec.project_ref, names.PROJECT, "a project ID, or projects/ID"
        )
        if spec.project_ref and spec.project_ref.kind not in ("", "Project"):
            yield FieldError("spec.projectRef.kind", f"{spec.project_ref.kind!r} is not valid; write Project")
        if not names.ID.fullmatch(spec.location):
            yield FieldError("spec.location", f"{spec.location!r} is no region; write one like us-central1")

    async def name(self, resolver: Resolver, obj: InRegion) -> str:
        place = f"projects/{await resolver.project(obj)}/locations/{obj.spec.location}"
        return f"{place}/{self.noun}s/{obj.resource_id}"

    def export(self, actual: Message) -> Message:
        project, location = names.project_of(actual["name"]), names.location_of(actual["name"])
        return {"projectRef": {"external": project}, "location": location} | super().export(actual)


class InClusterAdapter(Adapter[Member]):
    """For a kind that is named by its cluster."""

    protected_by = (AlloyDBCluster,)

    def name_parts(self, obj: Member) -> list[NamePart]:
        return [*super().name_parts(obj), NamePart("spec.clusterRef", obj.spec.cluster_ref, names.cluster_of)]

    def errors(self, obj: Member) -> Errors:
        yield from super().errors(obj)
        yield from ref_errors("spec.clusterRef", obj.spec.cluster_ref, *EXTERNAL[Refers.CLUSTER])

    def refers_to(self, obj: Member) -> Iterator[Reference]:
        yield from reference(obj, obj.spec.cluster_ref)
        yield from super().refers_to(obj)

    async def name(self, resolver: Resolver, obj: Member) -> str:
        cluster = await resolver.resource(
            obj, "spec.clusterRef", obj.spec.cluster_ref or Ref(), AlloyDBCluster
        )
        return f"{cluster}/{self.noun}s/{obj.resource_id}"

    def parent(self, name: str, resource: Message) -> Parent:
        return Parent("spec.clusterRef", names.cluster_of(name))


def reference(obj: Resource, ref: Ref | None, shape: type[Resource] = AlloyDBCluster) -> Iterator[Reference]:
    if ref and ref.name:
        yield Reference(shape.KIND.api_version, shape.KIND.name, *ref.key(obj))
