"""Between a spec and the API's messages, by the field table. Messages are in their JSON form."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from reconcilers.alloydb.fields import CLUSTER_TYPE, INSTANCE_TYPE, LABELS, NETWORK, Field, table_of
from reconcilers.alloydb.types import AlloyDBCluster, ClusterStatus, Database, InstanceStatus, Ref

Message = dict[str, Any]
Values = Mapping[Field, Any]

MANAGED_LABEL = {"managed-by-cnrm": "true"}


def value_at(message: Message, path: str) -> Any:
    node: Any = message
    for step in path.split("."):
        node = node.get(step) if isinstance(node, dict) else None
    return node


def put(message: Message, path: str, value: Any) -> None:
    *parents, last = path.split(".")
    for step in parents:
        message = message.setdefault(step, {})
    message[last] = value


def cloud_labels(obj: Database) -> dict[str, str]:
    return {key: value for key, value in obj.metadata.labels.items() if "/" not in key} | MANAGED_LABEL


def written(obj: Database) -> dict[Field, Any]:
    """The fields that the spec sets, with its alternative spellings folded. References are not resolved."""
    document = {"spec": msgspec.json.decode(msgspec.json.encode(obj.spec))}
    values = {field: value_at(document, field.path) for field in table_of(obj)}
    values[LABELS] = cloud_labels(obj)
    if isinstance(obj, AlloyDBCluster):
        values[CLUSTER_TYPE] = "PRIMARY" if obj.spec.cluster_type is None else obj.spec.cluster_type
        if values[NETWORK] is None:
            values[NETWORK] = value_at(document, "spec.networkRef")
    elif obj.spec.instance_type is None and obj.spec.instance_type_ref:
        values[INSTANCE_TYPE] = obj.spec.instance_type_ref.external or None
    return {
        field: msgspec.convert(value, Ref) if field.refers else value
        for field, value in values.items()
        if value is not None
    }


def path_in(obj: Database, field: Field) -> str:
    """The field's path as this object spells it."""
    if isinstance(obj, AlloyDBCluster):
        return "spec.networkRef" if field is NETWORK and obj.spec.network_ref else field.path
    return "spec.instanceTypeRef" if field is INSTANCE_TYPE and obj.spec.instance_type is None else field.path


def to_api(values: Values) -> Message:
    message: Message = {}
    for field, value in values.items():
        put(message, field.api, value)
    return message


def from_api(table: Iterable[Field], message: Message) -> dict[Field, Any]:
    values = {field: value_at(message, field.api) for field in table if field.readable}
    if NETWORK in values:
        # Clusters older than `networkConfig` have only this.
        values[NETWORK] = values[NETWORK] or message.get("network")
    return {field: value for field, value in values.items() if value is not None}


def create_body(values: Values) -> Message:
    message = to_api(values)
    if "continuousBackupConfig" in message:
        message["continuousBackupConfig"].setdefault("enabled", True)
    return message


def update_body(values: Values, actual: Message, mask: Iterable[str]) -> Message:
    """Only what `mask` names. Where a path replaces a whole message, the spec is laid over the actual one."""
    named = {field: value for field, value in values.items() if field.mask in mask}
    replaced = {field.api.partition(".")[0] for field in named if "." in field.api and "." not in field.mask}
    message = {name: copy.deepcopy(actual[name]) for name in replaced if name in actual}
    if message and "etag" in actual:
        # What we carry over must not undo an edit made since we read it.
        message["etag"] = actual["etag"]
    for field, value in named.items():
        put(message, field.api, value)
        if field.displaces:
            parent, _, other = field.displaces.rpartition(".")
            value_at(message, parent).pop(other, None)
    return message


def instance_status(name: str, actual: Message) -> InstanceStatus:
    observed: Message = {}
    for feature, leaf in (
        ("connectionPoolConfig", "poolerCount"),
        ("observabilityConfig", "trackWaitEventTypes"),
    ):
        if value_at(actual, f"{feature}.enabled") and leaf in actual[feature]:
            observed[feature] = {leaf: actual[feature][leaf]}
    return InstanceStatus(
        external_ref=name,
        name=name,
        uid=actual.get("uid", ""),
        observed_state=observed,
        state=actual.get("state", ""),
        reconciling=actual.get("reconciling", False),
        create_time=actual.get("createTime", ""),
        update_time=actual.get("updateTime", ""),
        ip_address=actual.get("ipAddress", ""),
        public_ip_address=actual.get("publicIpAddress", ""),
        outbound_public_ip_addresses=tuple(actual.get("outboundPublicIpAddresses", ())),
    )


def cluster_status(name: str, actual: Message) -> ClusterStatus:
    def encryption(holder: Message) -> tuple[Message, ...]:
        return _list_of_one(holder.get("encryptionInfo"), "encryptionType", "kmsKeyVersions")

    backups = actual.get("continuousBackupInfo") or {}
    backups = {**backups, "encryptionInfo": list(encryption(backups))}
    return ClusterStatus(
        external_ref=name,
        name=name,
        uid=actual.get("uid", ""),
        observed_state={key: actual[key] for key in ("clusterType", "databaseVersion") if key in actual},
        database_version=actual.get("databaseVersion", ""),
        encryption_info=encryption(actual),
        continuous_backup_info=_list_of_one(
            backups, "earliestRestorableTime", "enabledTime", "schedule", "encryptionInfo"
        ),
        backup_source=_list_of_one(actual.get("backupSource"), "backupName"),
        migration_source=_list_of_one(actual.get("migrationSource"), "hostPort", "referenceId", "sourceType"),
    )


def _list_of_one(message: Message | None, *declared: str) -> tuple[Message, ...]:
    """Only what the upstream CRD declares: one field more, and the API server refuses the whole status."""
    kept = {key: message[key] for key in declared if message and message.get(key)}
    return (kept,) if kept else ()
