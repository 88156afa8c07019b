"""The rules between resources: what must exist before what, and what must be gone."""

import copy
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from controlplane.sandbox.alloydb.resources import Resource, noun_of, require, with_project_number
from controlplane.sandbox.emulator import Code, Refusal

Resources = Mapping[str, Resource]


def cluster_name(name: str) -> str:
    """The cluster that holds the resource. A backup is in none, and stands for itself."""
    return "/".join(name.split("/")[:6])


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
    spellings = (cluster, with_project_number(cluster))
    return [name for name, each in sorted(resources.items()) if primary_of(each) in spellings]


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
    cluster.setdefault("database_version", primary["database_version"])
    cluster["contents"] = copy.deepcopy(primary["contents"])


def contents_of(resources: Resources, cluster: Resource) -> Resource:
    """A secondary cluster has what its primary has, for as long as that exists."""
    primary = lookup(resources, primary_of(cluster)) if primary_of(cluster) else None
    contents: Resource = (primary or cluster)["contents"]
    return contents


def check_serving(resources: Resources, cluster: Resource, *types: str) -> None:
    """Users and backups need a database that runs."""
    running = [each for each in instances_of(resources, cluster["name"], *types) if each["state"] == "READY"]
    _expect(running, cluster, f"it has no {' or '.join(types)} instance that is ready")


def check_new_backup(resources: Resources, backup: Resource) -> None:
    """Also copies the cluster's data into it."""
    named = backup.get("cluster_name", "")
    require(named.count("/") == 5 and noun_of(named) == "cluster", "cluster_name", "must name a cluster")
    cluster = find(resources, named)
    _expect(cluster["state"] == "READY", cluster, f"it is {cluster['state']}")
    check_serving(resources, cluster, "PRIMARY", "SECONDARY")
    backup |= {"cluster_name": cluster["name"], "cluster_uid": cluster["uid"]}
    backup["database_version"] = cluster["database_version"]
    backup["contents"] = copy.deepcopy(contents_of(resources, cluster))


def restored_fields(resources: Resources, request: Resource) -> Resource:
    """What a restore takes from its source. The emulator keeps no history, so any point in time gives today's data."""
    if "backup_source" in request:
        named = request["backup_source"].get("backup_name", "")
        require(named.count("/") == 5 and noun_of(named) == "backup", "backup_name", "must name a backup")
        source = find(resources, named)
        backup = source["name"]
    else:
        wanted = request.get("continuous_backup_source", {})
        named = wanted.get("cluster", "")
        require(
            named.count("/") == 5 and "point_in_time" in wanted,
            "source",
            "needs a backup, or a cluster and a time",
        )
        source = find(resources, named)
        _check_point_in_time(source, datetime.fromisoformat(wanted["point_in_time"]))
        backup = source["name"].replace("/clusters/", "/backups/")
    _expect(source["state"] == "READY", source, f"it is {source['state']}")
    version = request.get("cluster", {}).get("database_version", source["database_version"])
    require(version == source["database_version"], "database_version", "must be that of the source")
    return {
        "backup_source": {"backup_name": with_project_number(backup), "backup_uid": source["uid"]},
        "database_version": version,
        "contents": copy.deepcopy(source["contents"]),
    }


def earliest_restorable(cluster: Resource) -> datetime | None:
    since = cluster["continuous_backup_info"].get("enabled_time")
    window = timedelta(days=cluster["continuous_backup_config"]["recovery_window_days"])
    return max(datetime.fromisoformat(since), datetime.now(UTC) - window) if since else None


def _check_point_in_time(cluster: Resource, moment: datetime) -> None:
    earliest = earliest_restorable(cluster)
    _expect(earliest, cluster, "continuous backup is off")
    require(
        earliest and earliest <= moment <= datetime.now(UTC),
        "point_in_time",
        "is outside the recovery window",
    )


def check_promotion(resources: Resources, cluster: Resource) -> None:
    _expect(cluster["cluster_type"] == "SECONDARY", cluster, "it is no secondary cluster")
    _expect(cluster["state"] == "READY", cluster, f"it is {cluster['state']}")
    _expect(instances_of(resources, cluster["name"], "SECONDARY"), cluster, "it has no secondary instance")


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
    resting = noun_of(resource["name"]) == "cluster" and resource["state"] == "MAINTENANCE"
    _expect(not resting, resource, "it is in maintenance")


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
