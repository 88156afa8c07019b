"""AlloyDBInstance: a cluster's primary instance, its secondary instance, or a read pool."""

import ipaddress
import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from reconcilers.alloydb import names
from reconcilers.alloydb.adapters.adapter import LAST_BACKUP_PERMISSIONS, InClusterAdapter, reference
from reconcilers.alloydb.adapters.validation import Errors, choice_errors, ref_errors
from reconcilers.alloydb.admin import order
from reconcilers.alloydb.admin.client import AlloyDB, Mutation
from reconcilers.alloydb.admin.diff import Desired, Row
from reconcilers.alloydb.admin.fields import INT32, LABELS, Field, fixed, leaf
from reconcilers.alloydb.admin.mapping import Message, Values, to_api, value_at
from reconcilers.alloydb.annotations import is_abandoned
from reconcilers.alloydb.holders import in_cluster
from reconcilers.alloydb.records import Memory, pinned_name
from reconcilers.alloydb.references import Resolver
from reconcilers.alloydb.types import (
    AlloyDBCluster,
    AlloyDBInstance,
    AlloyDBUser,
    InstanceSpec,
    InstanceStatus,
    Resource,
)
from reconcilers.api import FieldError, Read, Reference, Stalled, Watch

INSTANCE_TYPES = ("PRIMARY", "READ_POOL", "SECONDARY")
INSTANCE_TYPE = fixed("instanceType")
AVAILABILITY_TYPE = leaf("availabilityType", choices=("REGIONAL", "ZONAL"))
CPU_COUNT = leaf("machineConfig.cpuCount", between=(1, INT32))
MACHINE_TYPE = leaf("machineConfig.machineType")
PUBLIC_IP = leaf("networkConfig.enablePublicIp")
AUTHORIZED_NETWORKS = leaf("networkConfig.authorizedExternalNetworks")

FIELDS = (
    INSTANCE_TYPE,
    LABELS,
    leaf("annotations"),
    leaf("displayName", readable=False, once_readable=True),
    AVAILABILITY_TYPE,
    leaf("gceZone", readable=False),
    leaf("databaseFlags"),
    CPU_COUNT,
    MACHINE_TYPE,
    leaf("readPoolConfig.nodeCount", between=(1, INT32)),
    PUBLIC_IP,
    leaf("networkConfig.enableOutboundPublicIp"),
    AUTHORIZED_NETWORKS,
    leaf("connectionPoolConfig.enabled"),
    leaf("connectionPoolConfig.flags"),
    leaf("queryInsightsConfig.queryStringLength", between=(256, 4500)),
    leaf("queryInsightsConfig.queryPlansPerMinute", between=(0, 20)),
    leaf("queryInsightsConfig.recordApplicationTags"),
    leaf("queryInsightsConfig.recordClientAddress"),
    leaf("observabilityConfig.enabled"),
    leaf("observabilityConfig.preserveComments"),
    leaf("observabilityConfig.trackWaitEvents"),
    leaf("observabilityConfig.maxQueryStringLength", between=(1, INT32)),
    leaf("observabilityConfig.recordApplicationTags"),
    leaf("observabilityConfig.queryPlansPerMinute", between=(0, 200)),
    leaf("observabilityConfig.trackActiveQueries"),
    leaf("observabilityConfig.trackClientAddress"),
    leaf("observabilityConfig.assistiveExperiencesEnabled"),
)

_TYPES = (re.compile("|".join(INSTANCE_TYPES)), "PRIMARY, READ_POOL or SECONDARY")
_CPUS_OF_TYPE = re.compile(r"[a-z0-9]+-[a-z]+-([0-9]{1,4})(-[a-z]+)?")
# The one family whose every size is named by its CPUs alone.
_PLAIN_FAMILY = "n2-highmem-"
_SHORTEST_QUERY_STRING = 1024


class InstanceAdapter(InClusterAdapter[AlloyDBInstance]):
    shape = AlloyDBInstance
    noun = "instance"
    fields = FIELDS
    reads = (Read(AlloyDBCluster), Read(AlloyDBUser, Watch.ON_DEMAND))
    cloud_permissions = LAST_BACKUP_PERMISSIONS

    def written(self, obj: AlloyDBInstance) -> dict[Field, Any]:
        values, ref = super().written(obj), obj.spec.instance_type_ref
        return {INSTANCE_TYPE: ref.external or ref} | values if ref else values

    def path_of(self, obj: AlloyDBInstance, field: Field) -> str:
        return (
            "spec.instanceTypeRef"
            if field is INSTANCE_TYPE and obj.spec.instance_type is None
            else field.path
        )

    def errors(self, obj: AlloyDBInstance) -> Errors:
        spec = obj.spec
        yield from super().errors(obj)
        yield from _type_errors(spec)
        yield from _machine_errors(spec)
        networks = spec.network_config.authorized_external_networks if spec.network_config else None
        for index, network in enumerate(networks or ()):
            if not _is_cidr(network.cidr_range):
                message = f"{network.cidr_range!r} is no CIDR range; write one like 203.0.113.0/24"
                yield FieldError(f"{AUTHORIZED_NETWORKS.path}[{index}].cidrRange", message)
        if spec.observability_config is not None and spec.query_insights_config is not None:
            yield FieldError(
                "spec.observabilityConfig", "cannot be set together with spec.queryInsightsConfig"
            )

    def new_errors(self, obj: AlloyDBInstance, old: AlloyDBInstance | None) -> Errors:
        # Each message quotes the value, so an error that the old spec had too is about an unchanged value.
        stored = set(_forbidden_values(old.spec)) if old else set()
        return (error for error in _forbidden_values(obj.spec) if error not in stored)

    def may_change(self, field: Field, obj: AlloyDBInstance, old: AlloyDBInstance, actual: Any) -> bool:
        ref, cluster = obj.spec.instance_type_ref, obj.spec.cluster_ref
        # A cluster's type is that of its one writable instance.
        follows_cluster = bool(ref and ref.name and cluster and ref.key(obj) == cluster.key(obj))
        promoted = (actual, self.written(obj).get(field)) == ("SECONDARY", "PRIMARY")
        return promoted or (follows_cluster and actual != "READ_POOL")

    def warnings(self, obj: AlloyDBInstance, old: AlloyDBInstance | None) -> Iterator[str]:
        values = self.written(obj)
        if values.get(PUBLIC_IP) is False and values.get(AUTHORIZED_NETWORKS):
            yield f"{AUTHORIZED_NETWORKS.path} is not applied while enablePublicIp is false"

    def refers_to(self, obj: AlloyDBInstance) -> Iterator[Reference]:
        yield from super().refers_to(obj)
        yield from reference(obj, obj.spec.instance_type_ref)

    async def resolve(
        self, resolver: Resolver, obj: AlloyDBInstance, name: str, values: dict[Field, Any]
    ) -> Desired:
        ref, stated = obj.spec.instance_type_ref, obj.spec.instance_type
        if ref and ref.name:
            cluster = await resolver.follow(obj, "spec.instanceTypeRef", ref, AlloyDBCluster)
            referred = values[INSTANCE_TYPE] = cluster.spec.cluster_type or "PRIMARY"
            if referred not in ("PRIMARY", "SECONDARY"):
                message = f"spec.instanceTypeRef: AlloyDBCluster {cluster.key} has no valid clusterType"
                raise Stalled("DependencyInvalid", message)
            promoted = pinned_name(obj) and (stated, referred) == ("SECONDARY", "PRIMARY")
            if stated not in (None, referred) and not promoted:
                message = (
                    f"spec.instanceType: {stated} disagrees with spec.instanceTypeRef, which gives {referred}"
                )
                raise Stalled("UpdateFailed", message)
        return await super().resolve(resolver, obj, name, values)

    async def find(self, client: AlloyDB, name: str) -> Message | None:
        instance = await client.get(name)
        if instance and (cpus := _cpus_of(value_at(instance, MACHINE_TYPE.api))):
            # An instance that was given only a type reports no count.
            instance["machineConfig"].setdefault("cpuCount", cpus)
        return instance

    def remember(self, obj: AlloyDBInstance, desired: Desired, actual: Message, memory: Memory) -> Memory:
        seen = (actual.get("instanceType"), memory.fixed.get(INSTANCE_TYPE.path))
        return replace(memory, secondary=memory.secondary or "SECONDARY" in seen)

    def managed(self, obj: AlloyDBInstance, values: Values, actual: Message | None, memory: Memory) -> Values:
        result = {**values, **_rest_of_machine(values, actual or {})}
        if values.get(PUBLIC_IP) is False:
            # The service allows the list only with a public IP, so the update that turns that off clears it.
            result.pop(AUTHORIZED_NETWORKS, None)
            if actual and value_at(actual, PUBLIC_IP.api):
                result[AUTHORIZED_NETWORKS] = []
        if actual and values[INSTANCE_TYPE] == "READ_POOL":
            result.pop(AVAILABILITY_TYPE, None)  # a read pool never returns one
        elif actual and memory.secondary and pinned_name(obj):
            # A promotion of its cluster changes the type, before or after the spec says so.
            result[INSTANCE_TYPE] = actual.get("instanceType")
        return result

    def conflicts(self, obj: AlloyDBInstance, rows: list[Row], actual: Message | None) -> Errors:
        to_send = {row.field.path for row in rows if row.differs}
        yield from (error for error in _forbidden_values(obj.spec) if error.path in to_send)
        current = value_at(actual or {}, MACHINE_TYPE.api)
        if current and CPU_COUNT.path in to_send and all(row.field is not MACHINE_TYPE for row in rows):
            message = f"is required to change cpuCount, since the instance has the type {current}; name the new type"
            yield FieldError(MACHINE_TYPE.path, message)

    def awaits(self, desired: Desired, actual: Message) -> str:
        if (desired.values[INSTANCE_TYPE], actual.get("instanceType")) == ("PRIMARY", "SECONDARY"):
            return f"waiting for {order.called(names.cluster_of(desired.name))} to be promoted"
        return ""

    def status(self, name: str, actual: Message) -> InstanceStatus:
        observed: Message = {}
        for feature, key in (
            ("connectionPoolConfig", "poolerCount"),
            ("observabilityConfig", "trackWaitEventTypes"),
        ):
            if value_at(actual, f"{feature}.enabled") and key in actual[feature]:
                observed[feature] = {key: actual[feature][key]}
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

    def export(self, actual: Message) -> Message:
        spec = super().export(actual)
        observing = value_at(actual, "observabilityConfig.enabled")
        spec.pop("queryInsightsConfig" if observing else "observabilityConfig", None)
        if spec.get("availabilityType") != "ZONAL":
            spec.pop("gceZone", None)
        return spec

    async def creation(self, resolver: Resolver, obj: AlloyDBInstance, desired: Desired) -> Mutation:
        secondary = desired.values[INSTANCE_TYPE] == "SECONDARY"
        return Mutation("createsecondary" if secondary else "create", desired.name, to_api(desired.values))

    def deletion(self, obj: AlloyDBInstance, name: str, actual: Message) -> Mutation | str:
        if actual.get("instanceType") != "SECONDARY":
            return super().deletion(obj, name, actual)
        return (
            f"a secondary instance cannot be deleted by itself, so {name} still runs. To remove it, delete "
            f"the cluster {names.id_of(names.cluster_of(name))} with spec.deletionPolicy set to FORCE"
        )

    async def ends_database(
        self, resolver: Resolver, obj: AlloyDBInstance, actual: Message, going: bool
    ) -> list[Resource]:
        return [obj] if actual.get("instanceType") == "PRIMARY" else []

    async def obstacle(
        self, resolver: Resolver, client: AlloyDB, obj: AlloyDBInstance, mutation: Mutation
    ) -> order.Obstacle | None:
        name = names.cluster_of(mutation.target)
        cluster = await client.get(name)
        if cluster is None or (mutation.creates and cluster.get("state") not in ("READY", "MAINTENANCE")):
            return order.unready(name, cluster) if mutation.creates else None
        instances = await client.list_in(name, "instance")
        if obstacle := order.busy(cluster, instances, in_maintenance_too=mutation.creates):
            return obstacle
        if mutation.creates:
            return await _before_create(resolver, client, obj, mutation, cluster, instances)
        primary = names.id_of(mutation.target) in map(names.id_of, order.of_type(instances, "PRIMARY"))
        if mutation.verb != "delete" or not primary:
            return None
        if pools := order.of_type(instances, "READ_POOL"):
            return order.Obstacle(f"blocked by read pools, which must go first: {order.listed(pools)}")
        users = await in_cluster(resolver.objects, AlloyDBUser, name, obj.metadata.namespace)
        if leaving := [each.resource_id for each in users if each.deleting and not is_abandoned(each)]:
            message = f"waiting for users to be deleted, which needs this instance: {order.listed(leaving)}"
            return order.Obstacle(message, passing=True)
        return order.replicated(cluster)


async def _before_create(
    resolver: Resolver,
    client: AlloyDB,
    obj: AlloyDBInstance,
    mutation: Mutation,
    cluster: Message,
    instances: list[Message],
) -> order.Obstacle | None:
    name, wanted = names.cluster_of(mutation.target), (mutation.body or {})["instanceType"]
    main = cluster.get("clusterType", "PRIMARY")
    if wanted == "READ_POOL":
        return order.without_ready(name, main, instances)
    if wanted != main:
        return order.Obstacle(f"{order.called(name)} is a {main} cluster, and takes no {wanted} instance")
    if taken := order.of_type(instances, main):
        return order.Obstacle(
            f"{order.called(name)} has its one {main} instance already: {order.listed(taken)}"
        )
    if main == "SECONDARY":
        primary = names.beside(cluster["secondaryConfig"]["primaryClusterName"], name)
        # A primary that we cannot see is left for the service to judge.
        if resolver.reaches(obj, primary) and await client.get(primary):
            return order.without_ready(primary, "PRIMARY", await client.list_in(primary, "instance"))
    return None


def _forbidden_values(spec: InstanceSpec) -> Errors:
    """What Google's definitions forbid, but objects stored by the first release may have."""
    if spec.gce_zone and spec.availability_type != "ZONAL":
        yield FieldError(
            "spec.gceZone", f"{spec.gce_zone!r} needs availabilityType: ZONAL; set that, or remove it"
        )
    length = spec.observability_config.max_query_string_length if spec.observability_config else None
    if length is not None and 0 < length < _SHORTEST_QUERY_STRING:
        message = f"{length} is out of range; write at least {_SHORTEST_QUERY_STRING}"
        yield FieldError("spec.observabilityConfig.maxQueryStringLength", message)


def _type_errors(spec: InstanceSpec) -> Errors:
    plain, ref = spec.instance_type, spec.instance_type_ref
    if plain is not None:
        yield from choice_errors("spec.instanceType", plain, INSTANCE_TYPES)
    if ref is not None:
        yield from ref_errors("spec.instanceTypeRef", ref, *_TYPES)
    elif plain is None:
        yield FieldError("spec.instanceTypeRef", "is required, unless spec.instanceType is set")
    if plain and ref and (ref.external not in ("", plain) or (ref.name and plain == "READ_POOL")):
        yield FieldError("spec.instanceType", f"{plain} disagrees with spec.instanceTypeRef; remove one")
    if (plain or (ref and ref.external)) != "READ_POOL":
        if spec.read_pool_config is not None:
            yield FieldError("spec.readPoolConfig", "is only for an instance of type READ_POOL")
    elif spec.read_pool_config is None or spec.read_pool_config.node_count is None:
        yield FieldError("spec.readPoolConfig.nodeCount", "is required for a READ_POOL")


def _cpus_of(machine_type: str | None) -> int | None:
    sized = _CPUS_OF_TYPE.fullmatch(machine_type or "")
    return int(sized[1]) if sized else None


def _rest_of_machine(values: Values, actual: Message) -> Values:
    """The service refuses a count and a type that disagree, so a change of the one takes the other along."""
    count, kind, current = values.get(CPU_COUNT), values.get(MACHINE_TYPE), value_at(actual, MACHINE_TYPE.api)
    if actual and kind and not count and kind != current and (cpus := _cpus_of(kind)):
        return {CPU_COUNT: cpus}
    if count and not kind and (current or "").startswith(_PLAIN_FAMILY) and count != _cpus_of(current):
        return {MACHINE_TYPE: f"{_PLAIN_FAMILY}{count}"}
    return {}


def _machine_errors(spec: InstanceSpec) -> Errors:
    machine = spec.machine_config
    if machine is None or machine.machine_type is None:
        return
    cpus = _cpus_of(machine.machine_type)
    if not machine.machine_type:
        yield FieldError("spec.machineConfig.machineType", "is empty; name a type, or remove the field")
    elif cpus and machine.cpu_count not in (None, cpus):
        message = f"{machine.cpu_count} does not match {machine.machine_type}; write {cpus}"
        yield FieldError("spec.machineConfig.cpuCount", message)


def _is_cidr(text: str) -> bool:
    try:
        ipaddress.ip_network(text, strict=False)
    except ValueError:
        return False
    return text.partition("/")[2].isdecimal()
