"""What the service makes of one resource: its defaults, its limits and its output-only fields.

A resource is its message as a dictionary, with the protobuf's field names.
"""

import copy
import ipaddress
import re
import zlib
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from controlplane.sandbox.emulator import Code, Refusal

Resource = dict[str, Any]

_DAYS = ["MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY", "SUNDAY"]
_NETWORK = re.compile(r"projects/[^/]+/global/networks/[a-z][a-z0-9-]*")
_KEY = re.compile(r"projects/[^/]+/locations/[^/]+/keyRings/[^/]+/cryptoKeys/[^/]+")
_MACHINE = re.compile(r"(?:n2|c4|c4a|z3)-highmem-(\d+)(?:-[a-z]+)?")
_CPU_COUNTS = (1, 2, 4, 8, 14, 16, 22, 24, 32, 44, 48, 64, 72, 88, 96, 128, 144, 192, 288)
_OBSERVABILITY = {
    "enabled": False,
    "preserve_comments": False,
    "track_wait_events": True,
    "max_query_string_length": 10240,
    "record_application_tags": False,
    "query_plans_per_minute": 20,
    "track_active_queries": False,
    "track_client_address": False,
    "assistive_experiences_enabled": False,
}
# Each top-level field that an update may name, with the fields below it that it may name.
_INSTANCE_PATHS: dict[str, Sequence[str]] = {
    "labels": (),
    "annotations": (),
    "display_name": (),
    "availability_type": (),
    "gce_zone": (),
    "database_flags": (),
    "machine_config": ("cpu_count", "machine_type"),
    "read_pool_config": ("node_count",),
    "network_config": ("enable_public_ip", "enable_outbound_public_ip", "authorized_external_networks"),
    "connection_pool_config": ("enabled", "flags"),
    "query_insights_config": (
        "query_string_length",
        "query_plans_per_minute",
        "record_application_tags",
        "record_client_address",
    ),
    "observability_config": tuple(_OBSERVABILITY),
    "client_connection_config": ("require_connectors", "ssl_config"),
}
_CLUSTER_PATHS: dict[str, Sequence[str]] = {
    "labels": (),
    "annotations": (),
    "display_name": (),
    "initial_user": (),
    "automated_backup_policy": (),
    "continuous_backup_config": (),
    "maintenance_update_policy": (),
}
_PATHS: dict[str, dict[str, Sequence[str]]] = {
    "cluster": _CLUSTER_PATHS,
    "instance": _INSTANCE_PATHS,
    "backup": {"labels": (), "annotations": (), "display_name": ()},
    "user": {"password": (), "database_roles": ()},
}
_ONLY_AT_CREATION = {
    "cluster": ("network", "network_config", "database_version", "encryption_config", "secondary_config"),
    "instance": ("instance_type",),
    "backup": ("cluster_name", "description", "encryption_config", "type_"),
    "user": ("user_type",),
}
# `contents` is no field of the API. It stands for what PostgreSQL stores: `users`, and whatever a test adds.
_UNREADABLE = {
    "cluster": ("display_name", "initial_user", "contents"),
    "instance": ("display_name", "gce_zone"),
    "backup": ("contents",),
    "user": ("password",),
}


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def noun_of(name: str) -> str:
    return name.split("/")[-2].removesuffix("s")


def with_project_number(name: str) -> str:
    _, project, rest = name.split("/", 2)
    number = project if project.isdecimal() else 10**11 + zlib.crc32(project.encode())
    return f"projects/{number}/{rest}"


def require(holds: object, field: str, problem: str) -> None:
    if not holds:
        raise Refusal(Code.INVALID_ARGUMENT, f"The request was invalid: {field} {problem}")


def settable(name: str, sent: Resource) -> Resource:
    """A create ignores the output-only fields."""
    fields = (*_PATHS[noun_of(name)], *_ONLY_AT_CREATION[noun_of(name)])
    return {field: copy.deepcopy(sent[field]) for field in fields if field in sent} | {"name": name}


def visible(resource: Resource) -> Resource:
    unreadable = _UNREADABLE[noun_of(resource["name"])]
    return {field: value for field, value in resource.items() if field not in unreadable}


def updated(resource: Resource, sent: Resource, mask: Sequence[str]) -> Resource:
    allowed = _PATHS[noun_of(resource["name"])]
    require(mask, "update_mask", "is empty")
    result = copy.deepcopy(resource)
    for path in mask:
        top, _, leaf = path.partition(".")
        require(top in allowed and leaf in ("", *allowed[top]), "update_mask", f"cannot name {path!r}")
        source, target = (sent.get(top, {}), result.setdefault(top, {})) if leaf else (sent, result)
        target.pop(leaf or top, None)
        if (leaf or top) in source:
            target[leaf or top] = source[leaf or top]
    if result.get("availability_type") == "REGIONAL" and "gce_zone" not in mask:
        result.pop("gce_zone", None)
    return result


def complete(resource: Resource) -> None:
    """Fills in the defaults, and refuses what is wrong."""
    by_noun = {"cluster": _complete_cluster, "instance": _complete_instance, "backup": _complete_backup}
    by_noun[noun_of(resource["name"])](resource)


def _complete_backup(backup: Resource) -> None:
    _check_labels(backup)
    backup.setdefault("type_", "ON_DEMAND")
    backup.setdefault("expiry_time", f"{datetime.now(UTC) + timedelta(days=365):%Y-%m-%dT%H:%M:%S.%fZ}")
    backup |= {"encryption_info": _encryption(backup), "size_bytes": 45_000_000}


def _complete_cluster(cluster: Resource) -> None:
    location = cluster["name"].split("/")[3]
    _check_labels(cluster)
    network = cluster.setdefault("network_config", {}).get("network") or cluster.get("network", "")
    require(_NETWORK.fullmatch(network), "network_config.network", "must name a VPC network")
    cluster["network"] = cluster["network_config"]["network"] = with_project_number(network)
    cluster.setdefault("database_version", "POSTGRES_16")
    cluster |= {"subscription_type": "STANDARD", "gemini_config": {}, "encryption_info": _encryption(cluster)}
    number = with_project_number(cluster["name"]).split("/")[1]
    cluster["service_account_email"] = (
        f"c-{number}-{cluster['uid'][:8]}@gcp-sa-alloydb.iam.gserviceaccount.com"
    )
    if "initial_user" in cluster:
        require(cluster["cluster_type"] == "PRIMARY", "initial_user", "cannot be set on a secondary cluster")
        require(cluster["initial_user"].get("password"), "initial_user.password", "is required")
    _complete_backup_policy(cluster.setdefault("automated_backup_policy", {}), location)

    continuous = cluster.setdefault("continuous_backup_config", {})
    days = continuous.setdefault("recovery_window_days", 14)
    require(1 <= days <= 35, "continuous_backup_config.recovery_window_days", "must be 1 to 35")
    since = cluster.get("continuous_backup_info", {}).get("enabled_time", now())
    _encryption(continuous)
    # The service reports its own key here, even when the configuration names another.
    cluster["continuous_backup_info"] = {"schedule": _DAYS, "encryption_info": _encryption({})}
    if continuous.setdefault("enabled", True):
        cluster["continuous_backup_info"]["enabled_time"] = since

    windows = cluster.get("maintenance_update_policy", {}).get("maintenance_windows", [])
    require(len(windows) <= 1, "maintenance_windows", "may hold one window")
    for window in windows:
        require("day" in window and "start_time" in window, "maintenance_windows", "needs day and start_time")
        hours = window["start_time"].get("hours", 0)
        require(0 <= hours <= 23, "maintenance_windows.start_time", "must be a time of day")


def _complete_backup_policy(policy: Resource, location: str) -> None:
    policy.setdefault("enabled", False)
    window = policy.setdefault("backup_window", "3600s")
    require(float(window[:-1]) >= 300, "automated_backup_policy.backup_window", "must be 5 minutes at least")
    elsewhere = policy.setdefault("location", location) != location
    require(not elsewhere, "automated_backup_policy.location", "must be that of the cluster")
    if "quantity_based_retention" not in policy:
        policy.setdefault("time_based_retention", {}).setdefault("retention_period", "1209600s")
    schedule = policy.setdefault("weekly_schedule", {})
    schedule.setdefault("days_of_week", list(_DAYS))
    for time in schedule.setdefault("start_times", [{"hours": 23}]):
        _check_hour(time, "weekly_schedule.start_times")
    _check_labels(policy)
    _encryption(policy)


def _complete_instance(instance: Resource) -> None:
    pool = instance["instance_type"] == "READ_POOL"
    _check_labels(instance)
    _complete_machine(instance.setdefault("machine_config", {}))
    _complete_insights(instance)
    _complete_network(instance, pool)
    instance.setdefault("client_connection_config", {"ssl_config": {"ssl_mode": "ENCRYPTED_ONLY"}})
    instance |= {"gemini_config": {}, "gca_config": {}, "activation_policy": "ALWAYS"}
    pooling = instance.get("connection_pool_config", {})
    pooling["pooler_count"] = int(pooling.get("enabled", False))
    nodes = instance.get("read_pool_config", {}).get("node_count", 0)
    if pool:
        require(1 <= nodes <= 20, "read_pool_config.node_count", "must be 1 to 20")
        instance.pop("availability_type", None)
        return
    require(not nodes, "read_pool_config", "is only for a read pool")
    region = instance["name"].split("/")[3]
    zone = instance.get("gce_zone", f"{region}-a")
    require(zone.rpartition("-")[0] == region, "gce_zone", f"must be a zone of {region}")
    zonal = instance.get("availability_type") == "ZONAL"
    require(zonal or "gce_zone" not in instance, "gce_zone", "can only be specified for ZONAL instances")
    standby = {"zone_id": f"{region}-{'c' if zone.endswith('-b') else 'b'}"}
    instance["writable_node"] = {"zone_id": zone}
    instance["nodes"] = (
        [standby] if instance.setdefault("availability_type", "REGIONAL") == "REGIONAL" else []
    )


def _complete_machine(machine: Resource) -> None:
    if "machine_type" in machine:
        known = _MACHINE.fullmatch(machine["machine_type"])
        require(known, "machine_config.machine_type", "is unknown")
        cpus = int(known[1]) if known else 0
        matches = machine.get("cpu_count", cpus) == cpus
        require(matches, "machine_config.cpu_count", f"does not match {machine['machine_type']}")
    else:
        cpus = machine.setdefault("cpu_count", 2)
    require(cpus in _CPU_COUNTS, "machine_config.cpu_count", "is not offered")


def _complete_insights(instance: Resource) -> None:
    observability = (
        _OBSERVABILITY | instance.get("observability_config", {}) | {"track_wait_event_types": True}
    )
    plans = observability["query_plans_per_minute"]
    require(0 <= plans <= 200, "observability_config.query_plans_per_minute", "must be 0 to 200")
    length = observability["max_query_string_length"]
    require(length >= 1024, "observability_config.max_query_string_length", "must be 1024 at least")
    records = instance["instance_type"] == "SECONDARY"
    insights = {
        "query_string_length": 1024,
        "query_plans_per_minute": 5,
        "record_application_tags": records,
        "record_client_address": records,
    } | instance.get("query_insights_config", {})
    length, plans = insights["query_string_length"], insights["query_plans_per_minute"]
    require(256 <= length <= 4500, "query_insights_config.query_string_length", "must be 256 to 4500")
    require(plans <= 20, "query_insights_config.query_plans_per_minute", "must be 0 to 20")
    instance["observability_config"] = observability
    instance["query_insights_config"] = {} if observability["enabled"] else insights


def _complete_network(instance: Resource, pool: bool) -> None:
    network, seed = instance.get("network_config", {}), zlib.crc32(instance["name"].encode())
    for each in network.get("authorized_external_networks", []):
        require(_is_cidr(each.get("cidr_range", "")), "authorized_external_networks", "must be CIDR ranges")
    closed = network.get("authorized_external_networks") and not network.get("enable_public_ip")
    require(not closed, "network_config.authorized_external_networks", "needs enable_public_ip")
    outbound = network.get("enable_outbound_public_ip")
    require(not (pool and outbound), "network_config.enable_outbound_public_ip", "is not for a read pool")
    host = seed % 250 + 1
    instance["ip_address"] = f"10.{seed >> 16 & 255}.{seed >> 8 & 255}.{host}"
    # From the ranges that are reserved for documentation.
    instance["public_ip_address"] = f"203.0.113.{host}" if network.get("enable_public_ip") else ""
    instance["outbound_public_ip_addresses"] = [f"198.51.100.{host + each}" for each in (0, 1) if outbound]


def _is_cidr(text: str) -> bool:
    try:
        ipaddress.ip_network(text, strict=False)
    except ValueError:
        return False
    return "/" in text


def _encryption(holder: Resource) -> Resource:
    key = holder.get("encryption_config", {}).get("kms_key_name")
    if not key:
        return {"encryption_type": "GOOGLE_DEFAULT_ENCRYPTION"}
    require(_KEY.fullmatch(key), "encryption_config.kms_key_name", "must name a key")
    return {"encryption_type": "CUSTOMER_MANAGED_ENCRYPTION"}


def _check_hour(time: Resource, field: str) -> None:
    require(set(time) <= {"hours"} and 0 <= time.get("hours", 0) <= 23, field, "must be a whole hour")


def _check_labels(holder: Resource) -> None:
    labels = holder.get("labels", {})
    require(len(labels) <= 64, "labels", "may hold 64 entries")
    for key, value in labels.items():
        valid = re.fullmatch(r"[a-z][a-z0-9_-]{0,62}", key) and re.fullmatch(r"[a-z0-9_-]{0,63}", value)
        require(valid, "labels", f"holds the invalid label {key!r}")
