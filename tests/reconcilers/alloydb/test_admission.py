import json

import pytest

from reconcilers.alloydb.admission import errors_of
from reconcilers.alloydb.types import AlloyDBCluster, AlloyDBInstance
from reconcilers.kube.decoding import convert
from tests.reconcilers.alloydb.tenant import (
    CLUSTER,
    CNRM,
    INSTANCE,
    POOL,
    cluster_spec,
    document,
    instance_spec,
    secondary_of,
)

NAME = "projects/shop/locations/us-east1/clusters/db"
KEY = {"kmsKeyNameRef": {"external": "projects/p/locations/l/keyRings/r/cryptoKeys/k"}}
CLUSTER_FACTS = {
    "spec.clusterType": "PRIMARY",
    "spec.databaseVersion": "POSTGRES_16",
    "spec.networkConfig.networkRef": "projects/123/global/networks/default",
    "spec.networkConfig.allocatedIpRange": "range",
}


def cluster(metadata=None, status=None, **spec):
    body = document(CLUSTER, "db", cluster_spec(**spec), **metadata or {})
    return convert(AlloyDBCluster, body | {"status": status or {}})


def instance(metadata=None, status=None, name="main", **spec):
    body = document(INSTANCE, name, instance_spec(**spec), **metadata or {})
    return convert(AlloyDBInstance, body | {"status": status or {}})


def existing(make, **spec):
    name, fixed = (
        (NAME, CLUSTER_FACTS)
        if make is cluster
        else (f"{NAME}/instances/main", {"spec.instanceType": "PRIMARY"})
    )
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
    ("spec.restoreBackupSource", cluster(restoreBackupSource={})),
    ("spec.restoreContinuousBackupSource", cluster(restoreContinuousBackupSource={"pointInTime": "now"})),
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
    ],
)
def test_an_edit_that_agrees_with_the_cloud_is_allowed(make, before, after):
    assert errors_of(make(**after), existing(make, **before)) == []
