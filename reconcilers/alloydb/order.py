"""The order that AlloyDB needs. It goes by what the cloud lists, since a resource need not have an object."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from reconcilers.alloydb import names
from reconcilers.alloydb.api import AlloyDB, Mutation
from reconcilers.alloydb.mapping import Message, value_at

_IN_FLUX = ("CREATING", "DELETING", "BOOTSTRAPPING", "PROMOTING")
_MOST_NAMED = 5


class Obstacle(NamedTuple):
    message: str
    # Another mutation runs, so it passes by itself.
    passing: bool = False


def activity(resource: Message) -> str:
    """What the resource is in the middle of, if anything."""
    state = str(resource.get("state"))
    return state if state in _IN_FLUX else "being updated" if resource.get("reconciling") else ""


async def obstacle(api: AlloyDB, mutation: Mutation, may_read: Callable[[str], bool]) -> Obstacle | None:
    """Why the service would refuse the mutation now. `may_read` says which other clusters we may ask about."""
    name = names.cluster_of(mutation.target)
    creates = mutation.verb.startswith("create")
    if creates and name == mutation.target:
        primary = value_at(mutation.body, "secondaryConfig.primaryClusterName")
        if not primary:
            return None
        primary = names.beside(primary, name)
        return _unready(primary, await api.get(primary))
    cluster = await api.get(name)
    if cluster is None or (creates and cluster.get("state") not in ("READY", "MAINTENANCE")):
        return _unready(name, cluster) if creates else None
    instances = await api.instances(name)
    for resource in (cluster, *instances):
        if doing := activity(resource):
            return Obstacle(f"waiting for its turn: {_called(resource['name'])} is {doing}", passing=True)
    if cluster.get("state") == "MAINTENANCE" and (creates or mutation.target == name):
        return Obstacle(f"waiting for the maintenance of {_called(name)} to end", passing=True)
    if creates:
        return await _before_instance(api, mutation, cluster, instances, may_read)
    return _before_delete(mutation, cluster, instances) if mutation.verb == "delete" else None


async def _before_instance(
    api: AlloyDB,
    mutation: Mutation,
    cluster: Message,
    instances: list[Message],
    may_read: Callable[[str], bool],
) -> Obstacle | None:
    name, wanted = names.cluster_of(mutation.target), mutation.body["instanceType"]
    main = cluster.get("clusterType", "PRIMARY")
    if wanted == "READ_POOL":
        return _without_ready(name, main, instances)
    if wanted != main:
        return Obstacle(f"{_called(name)} is a {main} cluster, and takes no {wanted} instance")
    if taken := _of_type(instances, main):
        return Obstacle(f"{_called(name)} has its one {main} instance already: {_listed(taken)}")
    if main == "SECONDARY":
        primary = names.beside(cluster["secondaryConfig"]["primaryClusterName"], name)
        # A primary that we cannot see is left for the service to judge.
        if may_read(primary) and await api.get(primary):
            return _without_ready(primary, "PRIMARY", await api.instances(primary))
    return None


def _before_delete(mutation: Mutation, cluster: Message, instances: list[Message]) -> Obstacle | None:
    secondaries = value_at(cluster, "primaryConfig.secondaryClusterNames") or []
    replicated = Obstacle(f"blocked by secondary clusters, which must go first: {_listed(secondaries)}")
    if names.is_instance(mutation.target):
        if names.id_of(mutation.target) not in map(names.id_of, _of_type(instances, "PRIMARY")):
            return None
        if pools := _of_type(instances, "READ_POOL"):
            return Obstacle(f"blocked by read pools, which must go first: {_listed(pools)}")
    elif instances and not mutation.force and not secondaries:
        advice = "delete them, or set spec.deletionPolicy to FORCE, which deletes them with the cluster"
        if _of_type(instances, "SECONDARY"):
            advice = "a secondary instance goes only with its cluster, so set spec.deletionPolicy to FORCE"
        return Obstacle(f"blocked by its instances: {_listed(each['name'] for each in instances)}; {advice}")
    return replicated if secondaries else None


def _unready(name: str, cluster: Message | None) -> Obstacle | None:
    if cluster is None:
        return Obstacle(f"waiting for cluster {name}, which does not exist yet")
    state = cluster.get("state")
    return None if state == "READY" else Obstacle(f"waiting for cluster {name}, which is {state}")


def _without_ready(cluster: str, wanted: str, instances: list[Message]) -> Obstacle | None:
    if _of_type((each for each in instances if each.get("state") == "READY"), wanted):
        return None
    return Obstacle(f"waiting for {_called(cluster)} to have a {wanted} instance that is READY")


def _of_type(instances: Iterable[Message], wanted: str) -> list[str]:
    return [each["name"] for each in instances if each.get("instanceType") == wanted]


def _called(name: str) -> str:
    return f"{'instance' if names.is_instance(name) else 'cluster'} {names.id_of(name)}"


def _listed(resources: Iterable[str]) -> str:
    ids = sorted(map(names.id_of, resources))
    more = f" and {len(ids) - _MOST_NAMED} more" if len(ids) > _MOST_NAMED else ""
    return ", ".join(ids[:_MOST_NAMED]) + more
