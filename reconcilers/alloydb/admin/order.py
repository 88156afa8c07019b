"""The order that AlloyDB needs. It goes by what the cloud lists, since a resource need not have an object."""

from collections.abc import Iterable
from typing import NamedTuple

from reconcilers.alloydb import names
from reconcilers.alloydb.admin.mapping import Message, value_at

_IN_FLUX = ("CREATING", "DELETING", "BOOTSTRAPPING", "PROMOTING")
_MAX_NAMED = 5


class Obstacle(NamedTuple):
    """Why the service would refuse a mutation now."""

    message: str
    # Another mutation runs, so the obstacle passes by itself.
    passing: bool = False


class Unreachable(Exception):
    """A resource cannot even be read for now, so whether it exists is unknown."""


def activity(resource: Message) -> str:
    """What the resource is in the middle of, if anything."""
    state = str(resource.get("state"))
    return state if state in _IN_FLUX else "being updated" if resource.get("reconciling") else ""


def busy(cluster: Message, instances: Iterable[Message], *, in_maintenance_too: bool) -> Obstacle | None:
    """A cluster and its instances take one mutation at a time."""
    # Instances first: the cluster may say that it is being updated when one of them is.
    for resource in (*instances, cluster):
        if doing := activity(resource):
            return Obstacle(f"waiting for its turn: {called(resource['name'])} is {doing}", passing=True)
    if in_maintenance_too and cluster.get("state") == "MAINTENANCE":
        return Obstacle(f"waiting for the maintenance of {called(cluster['name'])} to end", passing=True)
    return None


def unready(name: str, resource: Message | None) -> Obstacle | None:
    waiting = f"waiting for {names.noun_of(name)} {name}"
    if resource is None:
        return Obstacle(f"{waiting}, which does not exist yet")
    state = resource.get("state")
    return None if state == "READY" else Obstacle(f"{waiting}, which is {state}")


def without_ready(cluster: str, wanted: str, instances: Iterable[Message]) -> Obstacle | None:
    if of_type((each for each in instances if each.get("state") == "READY"), wanted):
        return None
    return Obstacle(f"waiting for {called(cluster)} to have a {wanted} instance that is READY")


def replicated(cluster: Message) -> Obstacle | None:
    if secondaries := value_at(cluster, "primaryConfig.secondaryClusterNames"):
        return Obstacle(f"blocked by secondary clusters, which must go first: {listed(secondaries)}")
    return None


def of_type(instances: Iterable[Message], wanted: str) -> list[str]:
    return [each["name"] for each in instances if each.get("instanceType") == wanted]


def called(name: str) -> str:
    return f"{names.noun_of(name)} {names.id_of(name)}"


def listed(resources: Iterable[str]) -> str:
    ids = sorted(map(names.id_of, resources))
    more = f" and {len(ids) - _MAX_NAMED} more" if len(ids) > _MAX_NAMED else ""
    return ", ".join(ids[:_MAX_NAMED]) + more
