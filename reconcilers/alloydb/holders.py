"""Which object holds a cloud resource when several resolve to it, and which namespaces may adopt it or build on it."""

from reconcilers.alloydb import names
from reconcilers.alloydb.admin.client import AlloyDB
from reconcilers.alloydb.admin.mapping import Message
from reconcilers.alloydb.annotations import annotation_errors, made_for
from reconcilers.alloydb.records import held_name, pinned_name
from reconcilers.alloydb.references import Objects, Resolver
from reconcilers.alloydb.types import AlloyDBBackup, AlloyDBCluster, InCluster, R, Resource
from reconcilers.api import Stalled


def by_id(obj: Resource) -> str:
    """An index. All objects that may resolve to one resource have the same value."""
    return names.id_of(held_name(obj)) or obj.resource_id


def by_cluster_id(obj: Resource) -> str:
    """An index. The objects that hold a cluster, its instances and its users have the same value."""
    return names.id_of(names.cluster_of(held_name(obj))) or obj.resource_id


def standing(obj: Resource) -> object:
    """The parts of an object that decide what it holds. A change of its conditions must not start a pass."""
    stated = obj.metadata.generation, obj.metadata.labels, list(annotation_errors(obj))
    return stated, obj.deleting, pinned_name(obj), held_name(obj), obj.status.uid


async def in_cluster(objects: Objects, shape: type[R], name: str, namespace: str) -> list[R]:
    """The objects of one kind for the cluster of `name`, or for something in it.

    One from another namespace counts only once its status has pinned the resource, which a tenant cannot fake.
    """
    cluster = names.cluster_of(name)

    def belongs(obj: R) -> bool:
        if obj.metadata.namespace != namespace and not pinned_name(obj):
            return False
        held = held_name(obj)
        return names.may_be_same(names.cluster_of(held), cluster) if held else not isinstance(obj, InCluster)

    return list(filter(belongs, await objects.find(shape, by_cluster_id, names.id_of(cluster))))


async def holder_of(resolver: Resolver, asker: Resource, shape: type[R], name: str, uid: str) -> R | None:
    """The object that holds the resource. `uid` is the resource's, which is the same under a project's two names."""
    for candidate in sorted(await resolver.objects.find(shape, by_id, names.id_of(name)), key=_seniority):
        if await _stands_for(resolver, asker, candidate, name, uid):
            return candidate
    return None


async def other_holder(resolver: Resolver, obj: Resource, name: str, uid: str) -> Resource | None:
    """The holder of the resource, if that is an object which ranks before `obj`."""
    holder = await holder_of(resolver, obj, type(obj), name, uid)
    return holder if holder and holder.key != obj.key and _seniority(holder) < _seniority(obj) else None


def described(other: Resource, to: Resource) -> str:
    """How one object's condition names another. It does not give away another tenant's namespace."""
    if other.metadata.namespace == to.metadata.namespace:
        return f"{other.KIND.name} {other.key}"
    return f"an {other.KIND.name} in another namespace"


async def refuse_if_held(resolver: Resolver, obj: Resource, name: str, uid: str) -> None:
    if holder := await other_holder(resolver, obj, name, uid):
        raise Stalled(
            "UpdateFailed",
            f"{name} is already managed by {described(holder, obj)}; "
            "delete this object, which leaves the resource alone, or give it another spec.resourceID",
        )


def manages(obj: Resource, actual: Message) -> bool:
    """Whether the status proves that this resource, and not an earlier one of its name, is the object's."""
    if obj.status.uid:
        return bool(pinned_name(obj)) and obj.status.uid == actual.get("uid")
    return bool(pinned_name(obj)) and made_for(actual) in ("", obj.metadata.namespace)


async def check_cluster(
    resolver: Resolver, obj: Resource, path: str, name: str, cluster: Message | None
) -> None:
    """Raises `Stalled` unless the object may adopt the cluster, build on it or copy it."""
    given = await _is_given(resolver, obj, path, AlloyDBCluster, name, cluster or {})
    if cluster and not given:
        _require_project(resolver, obj, name)


async def check_backup(
    resolver: Resolver, client: AlloyDB, obj: Resource, path: str, name: str, backup: Message | None
) -> None:
    """The same for a backup. One with no object and no label, such as a scheduled one, belongs with its cluster."""
    if await _is_given(resolver, obj, path, AlloyDBBackup, name, backup or {}) or not backup:
        return
    # By the uid, since anyone may take the name of a cluster that is gone.
    source, uid = names.beside(backup["clusterName"], name), backup.get("clusterUid", "")
    for holder in await resolver.objects.find(AlloyDBCluster, by_id, names.id_of(source)):
        if holder.status.uid == uid:
            _refuse_foreign(resolver, obj, path, source, holder)
            return
    resolver.check_project(obj, source)
    cluster = await client.get(source) or {}
    if cluster.get("uid") != uid or not _is_made_for(resolver, obj, cluster):
        _require_project(resolver, obj, name)


async def _is_given(
    resolver: Resolver, obj: Resource, path: str, shape: type[R], name: str, actual: Message
) -> bool:
    """Whether it is the namespace's, or shared with it. Raises `Stalled` if another namespace's object holds it."""
    holder = await holder_of(resolver, obj, shape, name, actual.get("uid", ""))
    if holder:
        _refuse_foreign(resolver, obj, path, name, holder)
    return bool(holder and manages(holder, actual)) or _is_made_for(resolver, obj, actual)


def _is_made_for(resolver: Resolver, obj: Resource, actual: Message) -> bool:
    return bool(owner := made_for(actual)) and resolver.policy.allows_reference(obj.metadata.namespace, owner)


def _refuse_foreign(resolver: Resolver, obj: Resource, path: str, name: str, holder: Resource) -> None:
    if not resolver.policy.allows_reference(obj.metadata.namespace, holder.metadata.namespace):
        raise resolver.foreign(obj, path, name)


def _require_project(resolver: Resolver, obj: Resource, name: str) -> None:
    if not resolver.policy.grants(obj.metadata.namespace, names.project_of(name)):
        raise resolver.not_granted(obj, name, f"may not use {name}, which exists and was not made for it")


def _seniority(obj: Resource) -> tuple[int, bool, str, str, str]:
    """Possession comes before age. A status outranks an annotation, which any user can write."""
    possession = 0 if pinned_name(obj) else 1 if held_name(obj) else 2
    created = obj.metadata.creation_timestamp
    return possession, not created, created, *obj.key


async def _stands_for(resolver: Resolver, asker: Resource, obj: Resource, name: str, uid: str) -> bool:
    if pinned := pinned_name(obj):
        return pinned == name or bool(uid and obj.status.uid == uid)
    # An object that could never have the resource must not keep it from one that can.
    namespace = obj.metadata.namespace
    if namespace != asker.metadata.namespace and not resolver.policy.grants(
        namespace, names.project_of(name)
    ):
        return False
    if held := held_name(obj):
        return held == name
    if obj.deleting or not resolver.kinds[type(obj)].is_valid(obj):
        return False
    try:
        if isinstance(obj, InCluster):
            await check_cluster(resolver, obj, "", names.cluster_of(name), None)
        return await resolver.name(obj) == name
    except Stalled:
        return False
