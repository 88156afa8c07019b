import json

import pytest

from reconcilers.alloydb import admission
from reconcilers.alloydb.adapters import ADAPTERS
from reconcilers.alloydb.admission import admission_of
from reconcilers.alloydb.records import MEMORY, OPERATION
from reconcilers.alloydb.types import AlloyDBBackup, AlloyDBCluster, AlloyDBInstance, AlloyDBUser
from reconcilers.api import Review, Settings, convert
from tests.reconcilers.alloydb.tenant import (
    BACKUP,
    CLUSTER,
    CNRM,
    FROM_SECRET,
    INSTANCE,
    POOL,
    PROTECTION,
    USER,
    backup_spec,
    cluster_spec,
    document,
    from_backup,
    instance_spec,
    secondary_of,
    user_spec,
)

NAME = "projects/shop/locations/us-east1/clusters/db"
KEY = {"kmsKeyNameRef": {"external": "projects/p/locations/l/keyRings/r/cryptoKeys/k"}}
CLUSTER_FACTS = {
    "spec.clusterType": "PRIMARY",
    "spec.databaseVersion": "POSTGRES_16",
    "spec.networkConfig.networkRef": "projects/123/global/networks/default",
    "spec.networkConfig.allocatedIpRange": "range",
}


def errors_of(obj, old=None):
    return admission.errors_of(ADAPTERS[type(obj)], obj, old)


def user(metadata=None, status=None, **spec):
    body = document(USER, "app", user_spec(**spec), **metadata or {})
    return convert(AlloyDBUser, body | {"status": status or {}})


def backup(metadata=None, status=None, **spec):
    body = document(BACKUP, "saved", backup_spec(**spec), **metadata or {})
    return convert(AlloyDBBackup, body | {"status": status or {}})


def at(time):
    return {"restoreContinuousBackupSource": {"clusterRef": {"name": "old"}, "pointInTime": time}}


def cluster(metadata=None, status=None, **spec):
    body = document(CLUSTER, "db", cluster_spec(**spec), **metadata or {})
    return convert(AlloyDBCluster, body | {"status": status or {}})


def instance(metadata=None, status=None, name="main", **spec):
    body = document(INSTANCE, name, instance_spec(**spec), **metadata or {})
    return convert(AlloyDBInstance, body | {"status": status or {}})


def existing(make, **spec):
    name, fixed = {
        cluster: (NAME, CLUSTER_FACTS),
        instance: (f"{NAME}/instances/main", {"spec.instanceType": "PRIMARY"}),
        user: (f"{NAME}/users/app", {"spec.userType": "ALLOYDB_BUILT_IN"}),
        backup: (NAME.replace("clusters/db", "backups/saved"), {"spec.clusterNameRef": NAME}),
    }[make]
    memory = json.dumps({"owner": "u", "target": name, "fixed": fixed})
    return make(
        {"uid": "u", "annotations": {"pilothouse.dev/last-known": memory}}, {"externalRef": name}, **spec
    )


def backups(**policy):
    return cluster(automatedBackupPolicy=policy)


WRONG = [
    ("spec.clusterRef", instance(clusterRef=None)),
    ("spec.clusterRef", instance(clusterRef={"name": "db", "external": NAME})),
    ("spec.clusterRef.external", instance(clusterRef={"external": "db"})),
    ("spec.clusterRef.name", instance(clusterRef={"name": "../db"})),
    ("spec.resourceID", instance(resourceID="main\n")),
    ("metadata.name", instance(name="1.main")),
    ("spec.instanceTypeRef", instance(instanceType=None)),
    ("spec.instanceType", instance(instanceType="primary")),
    ("spec.instanceType", instance(instanceTypeRef={"external": "SECONDARY"})),
    ("spec.instanceType", instance(instanceTypeRef={"name": "db"}, **POOL)),
    ("spec.readPoolConfig", instance(readPoolConfig={"nodeCount": 1})),
    ("spec.readPoolConfig.nodeCount", instance(instanceType="READ_POOL")),
    ("spec.readPoolConfig.nodeCount", instance(instanceType="READ_POOL", readPoolConfig={"nodeCount": 0})),
    ("spec.machineConfig.cpuCount", instance(machineConfig={"cpuCount": 2, "machineType": "n2-highmem-4"})),
    ("spec.queryInsightsConfig.queryStringLength", instance(queryInsightsConfig={"queryStringLength": 255})),
    ("spec.observabilityConfig", instance(observabilityConfig={}, queryInsightsConfig={})),
    (
        "spec.networkConfig.authorizedExternalNetworks[0].cidrRange",
        instance(networkConfig={"authorizedExternalNetworks": [{"cidrRange": "10.0.0.1"}]}),
    ),
    ("metadata.labels[Team]", instance({"labels": {"Team": "a", "example.com/Free": "A.b"}})),
    ("metadata.labels", instance({"labels": {f"k{n}": "" for n in range(64)}})),
    (
        f"metadata.annotations[{CNRM}deletion-policy]",
        instance({"annotations": {CNRM + "deletion-policy": "keep"}}),
    ),
    (
        f"metadata.annotations[{CNRM}actuation-mode]",
        instance({"annotations": {CNRM + "actuation-mode": "paused"}}),
    ),
    *(
        (
            f"metadata.annotations[{CNRM}reconcile-interval-in-seconds]",
            instance({"annotations": {CNRM + "reconcile-interval-in-seconds": text}}),
        )
        for text in ("-1", "2147483648", "10m")
    ),
    ("spec.location", cluster(location="us-east1/clusters")),
    ("spec.projectRef.external", cluster(projectRef={"external": "${PROJECT_ID?}"})),
    ("spec.projectRef.kind", cluster(projectRef={"name": "p", "kind": "Folder"})),
    ("spec.networkRef", cluster(networkRef={"name": "default"})),
    ("spec.networkConfig.networkRef", cluster(networkConfig={"allocatedIpRange": "r"})),
    ("spec.networkRef.external", cluster(networkConfig=None, networkRef={"external": "default"})),
    ("spec.databaseVersion", cluster(databaseVersion="16")),
    ("spec.deletionPolicy", cluster(deletionPolicy="force")),
    ("spec.restoreBackupSource.backupNameRef", cluster(restoreBackupSource={})),
    ("spec.restoreBackupSource.backupNameRef.external", cluster(**from_backup(external=NAME))),
    ("spec.restoreBackupSource", cluster(**secondary_of("a", **from_backup(name="b")))),
    ("spec.restoreContinuousBackupSource", cluster(**from_backup(name="b"), **at("2025-01-01T00:00:00Z"))),
    *(
        ("spec.restoreContinuousBackupSource.pointInTime", cluster(**at(time)))
        for time in ("now", "2025-01-01", "2025-01-01T00:00:00", "2025-02-30T00:00:00Z")
    ),
    (f"metadata.annotations[{PROTECTION}]", cluster({"annotations": {PROTECTION: "yes"}})),
    ("spec.gceZone", instance(gceZone="us-east1-b")),
    ("spec.gceZone", instance(gceZone="us-east1-b", availabilityType="REGIONAL")),
    (
        "spec.observabilityConfig.maxQueryStringLength",
        instance(observabilityConfig={"maxQueryStringLength": 1023}),
    ),
    ("spec.userType", user(userType=None)),
    ("spec.userType", user(userType="BUILT_IN")),
    ("spec.resourceID", user(resourceID="../instances/main")),
    ("spec.password", user(userType="ALLOYDB_IAM_USER", password={"value": "x"})),
    ("spec.password", user(password={"value": "x"} | FROM_SECRET)),
    ("spec.databaseRoles[1]", user(databaseRoles=["pg_monitor", ""])),
    *(
        (
            "metadata.annotations[pilothouse.dev/connection-secret]",
            user({"annotations": {"pilothouse.dev/connection-secret": name}}, password=FROM_SECRET),
        )
        for name in ("pg", "Not/A-name")
    ),
    ("spec.clusterNameRef", backup(clusterNameRef=None)),
    ("spec.encryptionConfig.kmsKeyName", backup(encryptionConfig={"kmsKeyName": "key"})),
    ("spec.secondaryConfig", cluster(**secondary_of("a", clusterType="PRIMARY"))),
    ("spec.secondaryConfig.primaryClusterNameRef", cluster(clusterType="SECONDARY")),
    ("spec.initialUser", cluster(**secondary_of("a", initialUser={"password": {"value": "x"}}))),
    ("spec.initialUser.password", cluster(initialUser={"user": "postgres"})),
    (
        "spec.initialUser.password.valueFrom.secretKeyRef",
        cluster(initialUser={"password": {"valueFrom": {}}}),
    ),
    ("spec.automatedBackupPolicy.backupWindow", backups(backupWindow="1h")),
    ("spec.automatedBackupPolicy.backupWindow", backups(backupWindow="299s")),
    ("spec.automatedBackupPolicy.location", backups(location="us-west1")),
    (
        "spec.automatedBackupPolicy.quantityBasedRetention",
        backups(timeBasedRetention={}, quantityBasedRetention={}),
    ),
    (
        "spec.automatedBackupPolicy.weeklySchedule.startTimes[0]",
        backups(weeklySchedule={"startTimes": [{"minutes": 30}]}),
    ),
    (
        "spec.automatedBackupPolicy.weeklySchedule.daysOfWeek",
        backups(weeklySchedule={"startTimes": [{}], "daysOfWeek": []}),
    ),
    (
        "spec.maintenanceUpdatePolicy.maintenanceWindows[0].day",
        cluster(maintenanceUpdatePolicy={"maintenanceWindows": [{"day": "Mon", "startTime": {}}]}),
    ),
]


@pytest.mark.parametrize(("path", "obj"), WRONG, ids=[path for path, _ in WRONG])
def test_a_wrong_field_is_refused_by_name(path, obj):
    assert [error.path for error in errors_of(obj)] == [path]


def test_a_field_that_we_do_not_know_is_a_fault_and_not_ignored():
    assert "pscConfig" in str(cluster(pscConfig={"pscEnabled": True}).faults[0])


@pytest.mark.parametrize(
    ("make", "edit", "path"),
    [
        (instance, {"resourceID": "other"}, "spec.resourceID"),
        (instance, {"clusterRef": {"name": "other"}}, "spec.clusterRef"),
        (instance, {"clusterRef": {"external": NAME + "2"}}, "spec.clusterRef"),
        (instance, POOL, "spec.instanceType"),
        (
            instance,
            {"instanceType": None, "instanceTypeRef": {"external": "SECONDARY"}},
            "spec.instanceTypeRef",
        ),
        (cluster, {"location": "us-west1"}, "spec.location"),
        (cluster, from_backup(name="saved"), "spec.restoreBackupSource"),
        (user, {"userType": "ALLOYDB_IAM_USER"}, "spec.userType"),
        (user, {"resourceID": "someone@example.com"}, "spec.resourceID"),
        (backup, {"clusterNameRef": {"name": "other"}}, "spec.clusterNameRef"),
        (backup, {"description": "later"}, "spec.description"),
        (cluster, {"projectRef": {"external": "other"}}, "spec.projectRef"),
        (cluster, {"databaseVersion": "POSTGRES_17"}, "spec.databaseVersion"),
        (cluster, {"networkConfig": {"networkRef": {"name": "other"}}}, "spec.networkConfig.networkRef"),
        (cluster, {"encryptionConfig": KEY}, "spec.encryptionConfig.kmsKeyNameRef"),
        (cluster, secondary_of("a", location="us-east1"), "spec.clusterType"),
    ],
)
def test_an_immutable_field_locks_only_once_the_resource_exists(make, edit, path):
    assert errors_of(make(**edit), make()) == []
    error = errors_of(make(**edit), existing(make))[0]
    assert (error.path, error.message[:12]) == (path, "is immutable")


@pytest.mark.parametrize(
    ("make", "before", "after"),
    [
        (instance, {}, {"resourceID": "main", "machineConfig": {"cpuCount": 8}}),
        (instance, {"resourceID": "wrong"}, {}),
        (instance, {}, {"clusterRef": {"external": NAME}}),
        (instance, {"clusterRef": {"external": NAME}}, {}),
        (instance, {}, {"instanceType": None, "instanceTypeRef": {"name": "db"}}),
        (instance, {"instanceType": None, "instanceTypeRef": {"name": "db"}}, {}),
        (
            cluster,
            {},
            {
                "projectRef": {"external": "projects/shop"},
                "clusterType": "PRIMARY",
                "deletionPolicy": "FORCE",
            },
        ),
        (
            cluster,
            {},
            {
                "networkConfig": None,
                "networkRef": {
                    "external": "https://www.googleapis.com/compute/v1/projects/shop/global/networks/default"
                },
            },
        ),
        (cluster, {}, {"networkConfig": {"networkRef": {"name": "default"}, "allocatedIpRange": "range"}}),
        (cluster, {"databaseVersion": "POSTGRES_15"}, {"databaseVersion": "POSTGRES_16"}),
        (cluster, secondary_of("promoted", location="us-east1"), {}),
        (cluster, from_backup(name="saved"), {}),
    ],
)
def test_an_edit_that_agrees_with_the_cloud_is_allowed(make, before, after):
    assert errors_of(make(**after), existing(make, **before)) == []


def test_a_stored_object_with_a_value_that_is_now_refused_can_still_be_edited():
    stored = {"gceZone": "us-east1-b", "observabilityConfig": {"maxQueryStringLength": 500}}
    old = instance({"resourceVersion": "7"}, **stored)
    assert errors_of(old) == errors_of(instance(**stored, displayName="New"), old) == []
    moved = instance(**stored | {"gceZone": "us-east1-c"})
    assert [error.path for error in errors_of(moved, old)] == ["spec.gceZone"]


def test_a_promotion_is_admitted_with_a_warning_and_no_other_change_of_type_is():
    facts = {"spec.clusterType": "SECONDARY", "spec.secondaryConfig.primaryClusterNameRef": f"{NAME}-main"}
    memory = json.dumps({"owner": "u", "target": NAME, "fixed": CLUSTER_FACTS | facts})
    stored = {"uid": "u", "annotations": {"pilothouse.dev/last-known": memory}}, {"externalRef": NAME}
    secondary = secondary_of("main", location="us-east1")
    old = cluster(*stored, **secondary)
    for new in (
        cluster(*stored, clusterType="PRIMARY"),
        cluster(*stored, **secondary | {"clusterType": "PRIMARY"}),
    ):
        assert errors_of(new, old) == []
        assert "cannot be undone" in next(ADAPTERS[AlloyDBCluster].warnings(new, old))
    assert errors_of(cluster(*stored), old)[0].path == "spec.clusterType"


def test_replacing_an_object_keeps_our_records_but_a_controller_can_end_an_operation():
    def defaults(before, after):
        old, new = (convert(AlloyDBUser, {"metadata": {"annotations": each}}) for each in (before, after))
        review = Review(new, old, Settings({}))
        return {each.path[-1]: each.value for each in admission_of(ADAPTERS[AlloyDBUser]).default(review)}

    both = {MEMORY: "m", OPERATION: "o"}
    assert defaults(both, {}) == both
    assert defaults(both, {MEMORY: "m"}) == defaults({OPERATION: "o"}, {}) == {}
