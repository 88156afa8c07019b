"""A database after its creation: users, backups, restores, failover, loss and protection."""

import base64
import json
from datetime import UTC, datetime

import pytest

from controlplane.sandbox.waiting import eventually
from tests.reconcilers.alloydb.tenant import (
    BACKUP,
    CLUSTER,
    CNRM,
    FROM_SECRET,
    INSTANCE,
    POOL,
    PROTECTION,
    USER,
    Tenant,
    document,
    from_backup,
    secondary_of,
)

ABANDON = {CNRM + "deletion-policy": "abandon"}
CONNECTION = "pilothouse.dev/connection-secret"


def with_backup(tenant):
    tenant.backup()
    tenant.cluster()
    tenant.says(BACKUP, "saved", "DependencyNotReady", "to have a PRIMARY instance")
    tenant.cloud.contents(tenant.path())["rows"] = 42
    tenant.ready_pair()
    tenant.ready(BACKUP, "saved")


def with_secondary(tenant, **standby):
    tenant.cluster("copy", **secondary_of("db", deletionPolicy="FORCE"))
    tenant.instance("standby", "copy", **standby or {"instanceType": "SECONDARY"})
    tenant.ready_pair()
    tenant.ready(INSTANCE, "standby")
    tenant.ready(CLUSTER, "copy")


def test_a_user_waits_for_its_instance_and_follows_its_roles_and_its_secret(tenant, manager):
    tenant.secret(password="hunter-one")
    tenant.cluster()
    tenant.user(password=FROM_SECRET, databaseRoles=["pg_signal_backend", "pg_monitor"])
    tenant.user("iam", resourceID="sa@shop.iam", userType="ALLOYDB_IAM_USER", databaseRoles=["pg_monitor"])
    tenant.says(USER, "app", "DependencyNotReady", "to have a PRIMARY instance")
    tenant.instance()
    assert tenant.ready(USER, "app")["status"]["name"] == f"{tenant.path()}/users/app"
    tenant.ready(USER, "iam")
    assert tenant.users()["app"]["password"] == "hunter-one"

    tenant.cloud.fail("UpdateUser", "INVALID_ARGUMENT", "hunter-two is weak", matching=tenant.name, times=1)
    tenant.secret(password="hunter-two")
    tenant.says(USER, "app", "UpdateFailed", "(sensitive) is weak")
    shown = json.dumps([tenant.get(USER, "app"), tenant.api.list("v1/Event", tenant.name)])
    eventually(lambda: tenant.users()["app"]["password"] == "hunter-two")
    tenant.edit(USER, "app", databaseRoles=[])
    tenant.ready(USER, "app")
    for name in ("app", "iam"):
        tenant.another_pass(USER, name)
    assert tenant.accepted[4:] == [("update", "app", "password"), ("update", "app", "database_roles")]
    assert "hunter" not in shown + manager.log
    tenant.delete(USER, "app")
    tenant.gone(USER, "app")
    assert "app" not in tenant.users()


def test_an_adopted_user_gets_the_password_of_its_spec_and_only_one_object_manages_it(tenant):
    tenant.ready_pair()
    tenant.user("admin", resourceID="postgres", password={"value": "first"})
    tenant.ready(USER, "admin")
    tenant.user("twin", resourceID="postgres", password={"value": "second"})
    tenant.says(USER, "twin", "UpdateFailed", "already managed by AlloyDBUser")
    tenant.delete(USER, "twin")
    tenant.gone(USER, "twin")
    assert tenant.users()["postgres"]["password"] == "first"


def test_the_connection_secret_follows_the_password_once_that_works_and_goes_with_the_annotation(tenant):
    def details(name="app-db"):
        secret = tenant.api.get("v1/Secret", name, tenant.name) or {"data": {}}
        return {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}

    tenant.secret(password="p@ss/word")
    tenant.user(metadata={"annotations": {CONNECTION: "app-db"}}, password=FROM_SECRET)
    host = tenant.ready_pair()["status"]["ipAddress"]
    uri = f"postgresql://app:p%40ss%2Fword@{host}:5432/postgres?sslmode=require"
    assert eventually(details) == {
        "host": host,
        "port": "5432",
        "user": "app",
        "password": "p@ss/word",
        "uri": uri,
    }
    tenant.ready(USER, "app")

    tenant.edit(INSTANCE, "main", connectionPoolConfig={"enabled": True})
    eventually(lambda: details().get("pooler_uri") == uri.replace("5432", details()["pooler_port"]) != uri)
    tenant.instance("pool", **POOL)
    pool = tenant.ready(INSTANCE, "pool")["status"]["ipAddress"]
    eventually(lambda: details().get("read_pool_hosts") == pool)
    assert details()["read_pool_uri"] == uri.replace(host, pool)

    with tenant.cloud.fail("UpdateUser", matching=tenant.name) as outage:
        tenant.secret(password="next")
        eventually(lambda: outage.hits > 1)
        assert details()["password"] == "p@ss/word"
    eventually(lambda: details()["password"] == "next")

    theirs = {"metadata": {"name": "theirs", "namespace": tenant.name}, "stringData": {"keep": "me"}}
    tenant.api.apply({"apiVersion": "v1", "kind": "Secret"} | theirs)
    tenant.annotate(USER, "app", {CONNECTION: "theirs"})
    tenant.says(USER, "app", "ConnectionSecretFailed", "Secret theirs is not written")
    tenant.annotate(USER, "app", {CONNECTION: None})
    eventually(lambda: not details())
    assert details("theirs") == {"keep": "me"}
    tenant.ready(USER, "app")


def test_a_lost_cluster_that_someone_restores_by_hand_needs_no_grant(tenant, set_policy):
    with_backup(tenant)
    set_policy(allowedProjects=[])
    with tenant.cloud.lock:
        tenant.delete_by_hand(tenant.path())
        restored = tenant.seed_cluster()
        restored["backup_source"] = {"backup_name": tenant.backup_path()}
    tenant.poke(CLUSTER, "db")
    eventually(lambda: tenant.ready(CLUSTER, "db")["status"]["uid"] == restored["uid"])


def test_a_password_that_is_changed_by_replacing_the_object_is_sent(tenant):
    tenant.user(password={"value": "first"})
    tenant.ready_pair()
    stored = tenant.ready(USER, "app")
    edited = document(USER, "app", stored["spec"] | {"password": {"value": "second"}}, tenant.name)
    tenant.sandbox.kubectl("replace", "-f", "-", stdin=json.dumps(edited))
    eventually(lambda: tenant.users()["app"]["password"] == "second")


def test_a_restored_cluster_has_the_data_and_outlives_its_sources(tenant):
    tenant.cluster("restored", **from_backup(name="saved"))
    with_backup(tenant)
    tenant.cloud.contents(tenant.path())["rows"] = 43
    moment = datetime.now(UTC).isoformat()
    tenant.cluster(
        "rewound", restoreContinuousBackupSource={"clusterRef": {"name": "db"}, "pointInTime": moment}
    )
    for name, rows in (("restored", 42), ("rewound", 43)):
        assert tenant.ready(CLUSTER, name)["status"]["backupSource"]
        assert tenant.cloud.contents(tenant.path(name))["rows"] == rows
    for each in ((CLUSTER, "db"), (INSTANCE, "main")):
        tenant.delete(*each)
    tenant.gone(CLUSTER, "db")
    tenant.another_pass(BACKUP, "saved")
    tenant.ready(BACKUP, "saved")
    tenant.delete(BACKUP, "saved")
    tenant.gone(BACKUP, "saved")
    for name in ("restored", "rewound"):
        tenant.another_pass(CLUSTER, name)
        tenant.ready(CLUSTER, name)
    assert tenant.resources == ["restored", "rewound"]
    assert tenant.mutating_calls == len(tenant.accepted) == 8


def test_a_restore_that_fails_never_becomes_an_empty_cluster(tenant):
    with_backup(tenant)
    tenant.cloud.fail_operation(tenant.path("again"), "FAILED_PRECONDITION", "no room")
    tenant.cloud.fail_operation(tenant.path("wreck"), "INTERNAL", "it broke", leaves_resource=True)
    tenant.seed_cluster("taken")
    for name in ("again", "wreck", "taken"):
        tenant.cluster(name, **from_backup(name="saved"))
    tenant.cluster("missing", **from_backup(external=tenant.backup_path("none")))
    tenant.says(CLUSTER, "again", "UpdateFailed", "the restore failed: FAILED_PRECONDITION: no room")
    tenant.says(CLUSTER, "wreck", "UpdateFailed", "it broke")
    tenant.says(CLUSTER, "taken", "UpdateFailed", "exists, and was not restored")
    tenant.says(CLUSTER, "missing", "DependencyNotReady", "backups/none, which does not exist")
    tenant.ready(CLUSTER, "again")
    assert tenant.cloud.contents(tenant.path("again"))["rows"] == 42
    assert tenant.cloud.count("CreateCluster", tenant.name) == 1


def test_another_tenants_data_is_out_of_reach_however_it_is_named(tenant, set_policy):
    with_backup(tenant)
    tenant.cloud.seed(tenant.backup_path("scheduled"), cluster_name=tenant.path())
    guest, theirs = Tenant(tenant.sandbox), {"external": tenant.path()}
    moment = {"clusterRef": theirs, "pointInTime": datetime.now(UTC).isoformat()}
    guest.cluster("by-name", **from_backup(name="saved", namespace=tenant.name))
    guest.cluster("in-full", **from_backup(external=tenant.backup_path()))
    guest.cluster("scheduled", **from_backup(external=tenant.backup_path("scheduled")))
    guest.cluster("rewound", restoreContinuousBackupSource=moment)
    guest.backup("copied", clusterNameRef=theirs)
    guest.user(clusterRef=theirs)
    # The guest's own cluster has the same ID, so only the backup itself says whose data it holds.
    guest.backup("scheduled", projectRef={"external": tenant.name}, clusterNameRef={"external": guest.path()})
    objects = [(CLUSTER, name) for name in ("by-name", "in-full", "scheduled", "rewound")]
    objects += [(BACKUP, "copied"), (USER, "app")]
    for each in (*objects, (BACKUP, "scheduled")):
        guest.says(
            *each,
            "NotGranted" if each[1] == "by-name" else "DependencyInvalid",
            "belongs to another namespace",
        )
    guest.delete(BACKUP, "scheduled")
    guest.gone(BACKUP, "scheduled")

    shared = [{"fromNamespaces": [guest.name], "toNamespaces": [tenant.name]}]
    set_policy(allowedReferences=shared, allowedProjects=[{"namespaces": ["*"], "projects": [guest.name]}])
    for each in objects:
        guest.says(*each, "NotGranted", "may not use project")
    assert (tenant.mutating_calls, guest.mutating_calls) == (3, 0)
    set_policy(allowedReferences=shared)
    for each in objects:
        guest.ready(*each)


@pytest.mark.parametrize("standby", [{}, {"instanceType": None, "instanceTypeRef": {"name": "copy"}}])
def test_a_secondary_is_promoted_by_one_edit_while_its_primary_is_down(tenant, standby):
    with_secondary(tenant, **standby)
    with tenant.cloud.fail(matching=tenant.path()):
        tenant.edit(CLUSTER, "copy", clusterType="PRIMARY")
        assert tenant.ready(CLUSTER, "copy")["status"]["observedState"]["clusterType"] == "PRIMARY"
        tenant.edit(INSTANCE, "standby", machineConfig={"cpuCount": 4})
        tenant.ready(INSTANCE, "standby")
    assert tenant.accepted[4:] == [("promote", "copy"), ("update", "standby", "machine_config.cpu_count")]


def test_nothing_but_that_edit_promotes(tenant):
    with_secondary(tenant)
    tenant.edit(CLUSTER, "copy", clusterType=None, secondaryConfig=None)
    tenant.says(CLUSTER, "copy", "UpdateFailed", "spec.clusterType: is immutable")
    tenant.edit(CLUSTER, "db", clusterType="PRIMARY")
    tenant.ready(CLUSTER, "db")
    tenant.cloud.resources[tenant.path()]["cluster_type"] = "SECONDARY"  # as a switchover leaves it
    tenant.another_pass(CLUSTER, "db")
    tenant.says(CLUSTER, "db", "UpdateFailed", "spec.clusterType: is immutable")
    assert tenant.cloud.count("Promote*", tenant.name) == 0


def test_a_cluster_or_a_backup_that_was_deleted_by_hand_is_made_again_only_when_that_is_allowed(tenant):
    with_backup(tenant)
    tenant.cluster("restored", **from_backup(name="saved"))
    tenant.cluster("replaced")
    lost = [(CLUSTER, "db"), (CLUSTER, "restored"), (CLUSTER, "replaced"), (BACKUP, "saved")]
    names = [tenant.ready(*each)["status"]["name"] for each in lost]
    with tenant.cloud.lock:
        for name in names:
            tenant.delete_by_hand(name)
        tenant.seed_cluster("replaced")
    for each in lost:
        tenant.poke(*each)
        tenant.says(*each, "DataLost", "its data is gone")
    tenant.says(INSTANCE, "main", "DependencyNotReady", "does not exist")
    tenant.delete(CLUSTER, "replaced")
    tenant.gone(CLUSTER, "replaced")
    assert (tenant.resources, tenant.mutating_calls) == (["replaced"], 5)

    tenant.annotate(CLUSTER, "db", {"pilothouse.dev/allow-recreate": "true"})
    tenant.ready(INSTANCE, "main")
    assert "is gone, and is made again" in tenant.event("Recreating")


@pytest.mark.parametrize("protector", [CLUSTER, "Namespace"])
def test_protection_holds_every_delete_until_it_is_lifted(tenant, protector):
    def protect(value):
        name, namespace = ("db", tenant.name) if protector == CLUSTER else (tenant.name, "")
        tenant.api.patch(protector, name, namespace, {"metadata": {"annotations": {PROTECTION: value}}})

    tenant.user(metadata={"annotations": {PROTECTION: "false"}})
    tenant.ready_pair()
    tenant.ready(USER, "app")
    protect("True")
    objects = [(CLUSTER, "db"), (INSTANCE, "main"), (USER, "app")]
    for each in objects:
        tenant.delete(*each)
    for each in objects:
        tenant.says(*each, "DeletionProtected", f"run `kubectl annotate {protector.lower()} ")
    assert tenant.cloud.count("Delete*", tenant.name) == 0
    protect(None)
    for each in objects:
        tenant.gone(*each)
    assert [each[1] for each in tenant.accepted[3:]] == ["app", "main", "db"]


def test_protection_is_not_got_around_by_force_or_by_abandoning_the_cluster(tenant):
    protected = {"annotations": {PROTECTION: "true"}}
    tenant.cluster("forced", deletionPolicy="FORCE")
    tenant.instance("inside", "forced", protected)
    tenant.cluster(metadata={"annotations": {PROTECTION: "true"} | ABANDON})
    tenant.instance()
    for name in ("inside", "main"):
        tenant.ready(INSTANCE, name)
    tenant.delete(CLUSTER, "forced")
    tenant.delete(CLUSTER, "db")
    tenant.says(CLUSTER, "forced", "DeletionProtected", f"AlloyDBInstance {tenant.name}/inside")
    tenant.says(CLUSTER, "db", "DeletionProtected", "this object protects main")
    tenant.delete(INSTANCE, "main")
    tenant.says(INSTANCE, "main", "DeletionProtected", f"AlloyDBCluster {tenant.name}/db")
    tenant.annotate(INSTANCE, "main", ABANDON)
    tenant.gone(CLUSTER, "db")
    assert tenant.cloud.count("Delete*", tenant.name) == 0


def test_a_user_without_an_instance_waits_to_be_deleted_but_does_not_block_its_namespace(tenant):
    tenant.user()
    tenant.ready_pair()
    tenant.ready(USER, "app")
    tenant.delete(INSTANCE, "main")
    tenant.gone(INSTANCE, "main")
    tenant.delete(USER, "app")
    tenant.says(USER, "app", "DeleteFailed", "to have a PRIMARY instance")
    tenant.api.delete("Namespace", tenant.name)
    tenant.gone(USER, "app")


def test_an_outage_is_reported_although_no_object_needs_a_call(tenant):
    def reported():
        return "UNAVAILABLE: all is down" in str(tenant.api.list("Lease", tenant.sandbox.namespace))

    tenant.ready_pair()
    with tenant.cloud.fail("GetOperation", message="all is down", matching="projects/-/"):
        eventually(reported)


def test_nothing_says_that_an_instance_is_made_again_while_its_cluster_is_lost(tenant):
    tenant.ready_pair()
    tenant.delete_by_hand(tenant.path())
    for each in ((CLUSTER, "db"), (INSTANCE, "main")):
        tenant.poke(*each)
    assert "kubectl" not in tenant.says(CLUSTER, "db", "DataLost", "It has no backup")
    tenant.says(INSTANCE, "main", "DependencyNotReady", "does not exist")
    tenant.another_pass(INSTANCE, "main")
    assert "Recreating" not in [each["reason"] for each in tenant.api.list("v1/Event", tenant.name)]
