"""The rules between resources: what must exist before what, and what must be gone."""

from collections.abc import Mapping

from controlplane.sandbox.alloydb.resources import Resource, is_instance, require, with_project_number
from controlplane.sandbox.emulator import Code, Refusal

Resources = Mapping[str, Resource]


def cluster_name(name: str) -> str:
    return name.partition("/instances/")[0]


def lookup(resources: Resources, name: str) -> Resource | None:
    """A project answers to its number as well as to its ID."""
    if name in resources or not name.split("/")[1].isdecimal():
        return resources.get(name)
    return next((each for key, each in resources.items() if with_project_number(key) == name), None)


def find(resources: Resources, name: str) -> Resource:
    found = lookup(resources, name)
    if found is None:
        raise Refusal(Code.NOT_FOUND, f"Resource '{name}' was not found")
    return found


def instances_of(resources: Resources, cluster: str, *types: str) -> list[Resource]:
    within = (each for name, each in sorted(resources.items()) if name.startswith(f"{cluster}/instances/"))
    return [each for each in within if not types or each["instance_type"] in types]


def primary_of(cluster: Resource) -> str:
    return str(cluster.get("secondary_config", {}).get("primary_cluster_name", ""))


def secondaries_of(resources: Resources, cluster: str) -> list[str]:
    numbered = with_project_number(cluster)
    return [name for name, each in sorted(resources.items()) if primary_of(each) == numbered]


def check_secondary_cluster(resources: Resources, cluster: Resource) -> None:
    named = primary_of(cluster)
    require(named.count("/") == 5, "secondary_config.primary_cluster_name", "must name a cluster")
    primary = lookup(resources, named) or {}
    ready = primary.get("state") == "READY" and primary["cluster_type"] == "PRIMARY"
    _expect(ready, cluster, "its primary cluster is not ready")
    _expect(
        named.split("/")[3] != cluster["name"].split("/")[3], cluster, "its primary is in the same region"
    )
    if primary.get("encryption_config"):
        require(
            cluster.get("encryption_config"), "encryption_config", "is required, as the primary has a key"
        )
    cluster["secondary_config"]["primary_cluster_name"] = with_project_number(named)
    cluster.setdefault("database_version", primary["database_version"])


def check_new_instance(resources: Resources, instance: Resource) -> None:
    """Also gives it the flags that it inherits."""
    cluster, kind = resources[cluster_name(instance["name"])], instance["instance_type"]
    _expect(cluster["state"] == "READY", cluster, f"it is {cluster['state']}")
    writers = instances_of(resources, cluster["name"], "PRIMARY", "SECONDARY")
    if kind != "READ_POOL":
        _expect(kind == cluster["cluster_type"], cluster, f"it takes no {kind} instance")
        _expect(not writers, cluster, f"it has a {kind} instance already")
    if kind == "SECONDARY":
        writers = instances_of(resources, find(resources, primary_of(cluster))["name"], "PRIMARY")
    if kind != "PRIMARY":
        _expect(writers and writers[0]["state"] == "READY", instance, "the primary instance is not ready")
        flags = writers[0].get("database_flags", {})
        inherited = {
            name: value for name, value in flags.items() if kind == "SECONDARY" or name in _RESTRICTED
        }
        instance["database_flags"] = inherited | instance.get("database_flags", {})


# A PostgreSQL standby needs at least its primary's value of these.
_RESTRICTED = (
    "max_connections",
    "max_locks_per_transaction",
    "max_prepared_transactions",
    "max_wal_senders",
    "max_worker_processes",
)


def check_update(resources: Resources, resource: Resource) -> None:
    _check_not_bootstrapping(resources, resource)
    _expect(
        is_instance(resource["name"]) or resource["state"] != "MAINTENANCE", resource, "it is in maintenance"
    )


def check_delete(resources: Resources, resource: Resource, force: bool) -> None:
    _check_not_bootstrapping(resources, resource)
    cluster, kind = cluster_name(resource["name"]), resource.get("instance_type")
    _expect(kind != "SECONDARY", resource, "a secondary instance is deleted only with its cluster")
    if kind != "READ_POOL":
        _expect(not secondaries_of(resources, cluster), resource, "the cluster has secondary clusters")
    if kind == "PRIMARY":
        _expect(not instances_of(resources, cluster, "READ_POOL"), resource, "the cluster has read pools")
    if kind is None:
        _expect(force or not instances_of(resources, cluster), resource, "it has instances; set force")


def _check_not_bootstrapping(resources: Resources, resource: Resource) -> None:
    for each in (resource, resources[cluster_name(resource["name"])]):
        _expect(each["state"] != "BOOTSTRAPPING", each, "it is bootstrapping")


def _expect(holds: object, resource: Resource, problem: str) -> None:
    if not holds:
        raise Refusal(Code.FAILED_PRECONDITION, f'Invalid resource state for "{resource["name"]}": {problem}')
