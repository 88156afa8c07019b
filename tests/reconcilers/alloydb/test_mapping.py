"""The field table against the client's messages and our CRDs, and the diff that it drives."""

import msgspec
import pytest
import yaml
from google.cloud import alloydb_v1beta
from google.protobuf.field_mask_pb2 import FieldMask
from google.protobuf.json_format import MessageToDict, ParseDict
from hypothesis import given, settings
from hypothesis import strategies as st

from reconcilers.alloydb.adapters import ADAPTERS, restore
from reconcilers.alloydb.adapters.cluster import DATABASE_VERSIONS
from reconcilers.alloydb.adapters.instance import INSTANCE_TYPES
from reconcilers.alloydb.adapters.schedules import DAYS
from reconcilers.alloydb.admin import diff
from reconcilers.alloydb.admin.diff import Desired, mask_of
from reconcilers.alloydb.admin.mapping import from_api, put, to_api, update_body
from reconcilers.alloydb.records import Memory
from reconcilers.alloydb.types import AlloyDBCluster, AlloyDBInstance
from reconcilers.kube.decoding import convert
from tests.reconcilers.alloydb.tenant import (
    CLUSTER,
    INSTANCE,
    POOL,
    cluster_spec,
    document,
    from_backup,
    instance_spec,
)

MESSAGES = {AlloyDBCluster: alloydb_v1beta.Cluster.pb(), AlloyDBInstance: alloydb_v1beta.Instance.pb()}
NETWORK = {"external": "projects/shop/global/networks/default"}


def desired_of(obj):
    values = {
        field: value.external if field.refers else value.value if field.secret else value
        for field, value in ADAPTERS[type(obj)].written(obj).items()
    }
    return Desired("name", values, "mark")


def compare(desired, actual, sent):
    return diff.compare(desired, actual, desired.unreadable if sent is None else sent)


def instance(**spec):
    return desired_of(convert(AlloyDBInstance, document(INSTANCE, "main", instance_spec(**spec))))


def cluster(**spec):
    spec = cluster_spec(networkConfig={"networkRef": NETWORK}, **spec)
    return desired_of(convert(AlloyDBCluster, document(CLUSTER, "db", spec)))


def over_the_wire(shape, body):
    return MessageToDict(MESSAGES[shape].FromString(ParseDict(body, MESSAGES[shape]()).SerializeToString()))


words = st.text("abcxyz_", min_size=1, max_size=5).map("k".__add__)
texts = st.text(max_size=8)
maps = st.dictionaries(words, texts, max_size=2)
hours = st.fixed_dictionaries({"hours": st.integers(0, 23)}, optional={"minutes": st.just(0)})
durations = st.builds(
    "{}{}s".format, st.integers(300, 10**8), st.sampled_from(["", ".0", ".5", ".000000001"])
)
keys = words.map(lambda key: {"external": f"projects/p/locations/l/keyRings/r/cryptoKeys/{key}"})
BY_LEAF = {
    "instanceType": st.sampled_from(INSTANCE_TYPES),
    "annotations": maps,
    "databaseFlags": maps,
    "flags": maps,
    "labels": st.dictionaries(words, words, max_size=2),
    "displayName": texts,
    "gceZone": texts,
    "user": texts,
    "allocatedIpRange": texts,
    "machineType": words,
    "authorizedExternalNetworks": st.lists(
        st.ip_addresses(v=4).map(lambda ip: {"cidrRange": f"{ip}/24"}), max_size=2
    ),
    "kmsKeyNameRef": keys,
    "backupWindow": durations,
    "retentionPeriod": durations,
    "location": st.just("us-east1"),
    "daysOfWeek": st.lists(st.sampled_from(DAYS), min_size=1, max_size=3),
    "startTimes": st.lists(hours, min_size=1, max_size=2),
    "maintenanceWindows": st.lists(
        st.fixed_dictionaries({"day": st.sampled_from(DAYS), "startTime": hours}), max_size=1
    ),
    "networkRef": st.just(NETWORK),
    "primaryClusterNameRef": st.just({"external": "projects/p/locations/l/clusters/c"}),
    "password": words.map(lambda value: {"value": value}),
}


@st.composite
def objects(draw):
    """Valid objects, in which any field of the table may be set."""
    shape = draw(st.sampled_from(list(MESSAGES)))
    spec = (
        instance_spec() if shape is AlloyDBInstance else cluster_spec(networkConfig={"networkRef": NETWORK})
    )
    body = document(shape.KIND.name, "it", spec)
    for field in ADAPTERS[shape].fields:
        if field.api and draw(st.booleans()):
            values = BY_LEAF.get(field.path.rpartition(".")[2], st.booleans())
            values = st.sampled_from(field.choices) if field.choices else values
            put(body, field.path, draw(st.integers(*field.between) if field.between else values))
    spec = body["spec"]
    if spec.pop("readPoolConfig", None) or spec.get("instanceType") == "READ_POOL":
        spec |= POOL
    if "observabilityConfig" in spec:
        spec.pop("queryInsightsConfig", None)
    if "secondaryConfig" in spec or "password" not in spec.get("initialUser", {}):
        spec.pop("initialUser", None)
    if shape is AlloyDBCluster:
        spec["clusterType"] = "SECONDARY" if "secondaryConfig" in spec else "PRIMARY"
    backups = spec.get("automatedBackupPolicy", {})
    backups.get("weeklySchedule", {}).setdefault("startTimes", [{"hours": 1}])
    if "quantityBasedRetention" in backups:
        backups.pop("timeBasedRetention", None)
    obj = convert(shape, body)
    assert ADAPTERS[shape].is_valid(obj)
    return obj


@given(objects())
@settings(derandomize=True, max_examples=200, deadline=None, database=None)
def test_spec_to_api_to_spec_has_an_empty_diff_over_the_readable_fields(obj):
    desired = desired_of(obj)
    answer = over_the_wire(type(obj), to_api(desired.values))
    assert not [row for row in compare(desired, answer, None) if row.differs]
    back = from_api(ADAPTERS[type(obj)].fields, answer)
    assert {field for field, value in desired.values.items() if value and field.readable} <= set(back)


@given(objects(), objects())
@settings(derandomize=True, max_examples=100, deadline=None, database=None)
def test_one_update_with_the_mask_brings_any_resource_in_line(obj, other):
    shape, desired = type(obj), desired_of(obj)
    actual = over_the_wire(shape, to_api(desired_of(other).values) if type(other) is shape else {"uid": "u"})
    mask = mask_of(compare(desired, actual, None))
    stored = ParseDict(actual, MESSAGES[shape]())
    sent = ParseDict(update_body(desired.values, actual, mask), MESSAGES[shape]())
    FieldMask(paths=mask).MergeMessage(sent, stored, replace_message_field=True, replace_repeated_field=True)
    assert mask_of(compare(desired, MessageToDict(stored), None)) == ()


@pytest.mark.parametrize(
    ("desired", "actual", "mask"),
    [
        (instance(networkConfig={"enablePublicIp": False}, databaseFlags={}), {}, ()),
        (
            instance(networkConfig={"enablePublicIp": False}),
            {"networkConfig": {"enablePublicIp": True}},
            ("network_config.enable_public_ip",),
        ),
        (instance(databaseFlags={}), {"databaseFlags": {"a": "b"}}, ("database_flags",)),
        (
            instance(),
            {"annotations": {"a": "b"}, "machineConfig": {"cpuCount": 8}, "ipAddress": "10.0.0.1"},
            (),
        ),
        (
            cluster(automatedBackupPolicy={"backupWindow": "3600.0s"}),
            {"automatedBackupPolicy": {"backupWindow": "3600s"}},
            (),
        ),
    ],
)
def test_only_what_the_spec_sets_and_the_cloud_lacks_is_in_the_mask(desired, actual, mask):
    assert mask_of(compare(desired, actual | {"labels": {"managed-by-cnrm": "true"}}, None)) == mask


def test_a_password_is_in_no_row_and_no_repr():
    desired = cluster(initialUser={"password": {"value": "hunter2"}})
    rows = compare(desired, {}, {})
    assert "initial_user" in mask_of(rows)
    assert "hunter2" not in repr((rows, desired, desired.unreadable))


def leaves(schema, path=""):
    if "properties" not in schema:
        return {path}
    return {
        leaf
        for name, each in schema["properties"].items()
        for leaf in leaves(each, f"{path}.{name}".lstrip("."))
    }


def struct_leaves(info, path=""):
    info = info.types[0] if isinstance(info, msgspec.inspect.UnionType) else info
    if not isinstance(info, msgspec.inspect.StructType):
        return {path}
    return {leaf for each in info.fields for leaf in struct_leaves(each.type, f"{path}.{each.encode_name}")}


@pytest.mark.parametrize("shape", ADAPTERS)
def test_every_field_of_the_crd_is_typed_and_either_in_the_table_or_handled_by_name(shape):
    schema = yaml.safe_load(shape.KIND.crd.read_text())["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    declared = leaves(schema["properties"]["spec"], "spec")
    assert declared == struct_leaves(msgspec.inspect.type_info(type(shape().spec)), "spec")
    by_name = (
        "clusterRef",
        "resourceID",
        "instanceTypeRef",
        "projectRef",
        "location",
        "networkRef",
        "deletionPolicy",
    )
    known = (*(field.path for field in ADAPTERS[shape].fields), *(f"spec.{name}" for name in by_name))
    assert not [path for path in declared if not path.startswith(known)]
    masks = [field.mask for field in ADAPTERS[shape].fields if field.mask]
    assert FieldMask(paths=masks).IsValidForDescriptor(
        getattr(alloydb_v1beta, ADAPTERS[shape].noun.title()).pb().DESCRIPTOR
    )


def test_the_database_versions_are_those_of_the_client():
    assert set(DATABASE_VERSIONS) == {each.name for each in alloydb_v1beta.DatabaseVersion if each.value}


def test_patch_to_restore_takes_effect_although_no_pass_saw_the_last_restore():
    backup = "projects/shop/locations/us-east1/backups/saved"
    adapter, lost = (
        ADAPTERS[AlloyDBCluster],
        document(CLUSTER, "db", cluster_spec(**from_backup(external=backup))),
    )
    lost["status"] = {"uid": "first", "externalRef": "projects/shop/locations/us-east1/clusters/db"}
    obj = convert(AlloyDBCluster, lost)
    desired = Desired(obj.status.external_ref, {restore.FROM_BACKUP: "as sent"})
    memory = Memory("", desired.name, {restore.FROM_BACKUP.path: "as sent"})
    assert not adapter.keeps_data(obj, desired, None, memory)
    lost["metadata"] |= restore.patch_to_restore(obj, backup)["metadata"]
    assert adapter.keeps_data(convert(AlloyDBCluster, lost), desired, None, memory)
