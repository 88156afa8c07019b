"""The last backup, and the condition `Restorable`."""

import re
import urllib.request
from datetime import UTC, datetime, timedelta

import pytest

from controlplane.sandbox.waiting import eventually
from reconcilers.alloydb.backup_health import judge
from tests.reconcilers.alloydb.tenant import BACKUP, CLUSTER, CNRM, INSTANCE, PROTECTION, USER, from_backup

SKIP = {"pilothouse.dev/skip-last-backup": "true"}


@pytest.mark.parametrize("first", [INSTANCE, CLUSTER])
def test_one_last_backup_comes_before_the_database_goes_and_stays(tenant, first):
    key = {"external": "projects/p/locations/us-east1/keyRings/r/cryptoKeys/k"}
    tenant.cluster(deletionPolicy="FORCE", encryptionConfig={"kmsKeyNameRef": key})
    tenant.instance()
    tenant.ready(INSTANCE, "main")
    tenant.cloud.contents(tenant.path())["rows"] = 42
    objects = sorted([(INSTANCE, "main"), (CLUSTER, "db")], key=lambda each: each[0] != first)
    with tenant.cloud.hold(tenant.backup_path("")):
        tenant.delete(*objects[0])
        tenant.says(*objects[0], "Deleting", "last backup")
        tenant.delete(*objects[1])
        tenant.says(*objects[1], "Deleting", "last backup")
        assert tenant.cloud.count("Delete*", tenant.name) == 0
    for each in objects:
        tenant.gone(*each)
    (backup,) = tenant.last_backups
    assert (backup["contents"]["rows"], backup["encryption_config"]["kms_key_name"]) == (42, key["external"])
    assert tenant.event("LastBackup").endswith(backup["name"])


def test_a_backup_that_fails_holds_the_delete_and_says_why_until_it_works_or_is_skipped(tenant):
    tenant.ready_pair()
    with tenant.cloud.fail("CreateBackup", "RESOURCE_EXHAUSTED", "no quota", matching=tenant.name):
        tenant.delete(INSTANCE, "main")
        assert "skip-last-backup=true" in tenant.says(INSTANCE, "main", "DeleteFailed", "no quota")
        tenant.cloud.fail_operation(tenant.backup_path(""), "INTERNAL", "it broke", leaves_resource=True)
    tenant.says(INSTANCE, "main", "DeleteFailed", "the backup failed: INTERNAL: it broke")
    assert tenant.resources == ["db", "main"]
    tenant.gone(INSTANCE, "main")
    assert [each["state"] for each in tenant.last_backups] == ["READY"]

    tenant.instance("second")
    tenant.ready(INSTANCE, "second")
    served = tenant.get(INSTANCE, "second")["status"]["uid"]
    eventually(lambda: served in str(tenant.get(CLUSTER, "db")["metadata"]["annotations"]))
    tenant.cloud.resources[tenant.path("db", "second")]["state"] = "STOPPED"
    tenant.delete(INSTANCE, "second")
    tenant.says(INSTANCE, "second", "DeleteFailed", "the instance is STOPPED")
    tenant.annotate(INSTANCE, "second", SKIP)
    tenant.gone(INSTANCE, "second")
    # The first instance's backup lacks what was written through the second.
    tenant.last_backups[0]["create_time"] = "2026-01-01T00:00:00Z"
    tenant.delete(CLUSTER, "db")
    tenant.says(CLUSTER, "db", "DeleteFailed", "may hold data")
    tenant.annotate(CLUSTER, "db", SKIP)
    tenant.gone(CLUSTER, "db")
    assert (tenant.resources, len(tenant.last_backups)) == ([], 1)


def test_a_cluster_with_no_instance_goes_only_if_that_loses_nothing(tenant):
    tenant.seed_cluster("adopted")
    tenant.backup()
    tenant.cluster("empty")
    tenant.cluster("adopted")
    for name in ("twin", "only"):
        tenant.cluster(name, **from_backup(name="saved"))
    tenant.ready_pair()
    for name in ("empty", "adopted", "twin", "only"):
        tenant.ready(CLUSTER, name)
    for each in ((CLUSTER, "empty"), (CLUSTER, "twin"), (BACKUP, "saved")):
        tenant.delete(*each)
        tenant.gone(*each)
    for name in ("adopted", "only"):
        tenant.delete(CLUSTER, name)
        tenant.says(CLUSTER, name, "DeleteFailed", "may hold data")


def test_a_delete_that_was_held_up_takes_a_new_backup(tenant):
    tenant.ready_pair()
    with tenant.cloud.fail("DeleteInstance", "PERMISSION_DENIED", matching=tenant.name) as denial:
        tenant.delete(INSTANCE, "main")
        eventually(lambda: denial.hits)
        tenant.cloud.contents(tenant.path())["rows"] = 43
        tenant.last_backups[0]["update_time"] = "2026-01-01T00:00:00Z"
    tenant.gone(INSTANCE, "main")
    assert [each["contents"].get("rows") for each in tenant.last_backups] == [None, 43]


def test_a_backup_stays_while_its_cluster_is_protected_and_when_its_namespace_goes(tenant, manager):
    tenant.backup()
    tenant.user()
    tenant.ready_pair()
    for each in ((BACKUP, "saved"), (USER, "app")):
        tenant.ready(*each)
    tenant.annotate(CLUSTER, "db", {PROTECTION: "true"})
    tenant.delete(BACKUP, "saved")
    tenant.says(BACKUP, "saved", "DeletionProtected", f"AlloyDBCluster {tenant.name}/db")
    tenant.api.delete("Namespace", tenant.name)
    tenant.annotate(CLUSTER, "db", {PROTECTION: None})
    # As the namespace's controller would, which this sandbox lacks.
    for each in ((USER, "app"), (CLUSTER, "db"), (INSTANCE, "main")):
        tenant.delete(*each)
    for each in ((CLUSTER, "db"), (BACKUP, "saved")):
        tenant.gone(*each)
    (last,) = tenant.last_backups
    assert tenant.resources == ["saved"]
    assert "app" in last["contents"]["users"]
    assert last["name"] in manager.log
    events = tenant.api.list("v1/Event", "default")
    told = {each["reason"] for each in events if each["involvedObject"]["name"] == tenant.name}
    assert told == {"LastBackup", "Abandoned"}


def test_a_cluster_says_how_its_backups_stand_outside_ready_and_in_its_metrics(tenant, manager):
    def restorable(status, reason):
        found = tenant.api.wait(CLUSTER, "db", tenant.name, type="Restorable", status=status, reason=reason)
        ready, condition = found["status"]["conditions"]
        assert (ready["type"], ready["status"]) == ("Ready", "True")
        return condition["message"]

    def look_again():
        tenant.annotate(
            CLUSTER, "db", {"pilothouse.dev/reconcile-requested-at": datetime.now(UTC).isoformat()}
        )

    def metrics():
        text = urllib.request.urlopen(f"{manager.url}/metrics").read().decode()
        return dict(re.findall(rf'pilothouse_alloydb_(\w+){{name="db",namespace="{tenant.name}"(.*)', text))

    tenant.cluster(metadata={"annotations": {CNRM + "deletion-policy": "abandon"}})
    restorable("Unknown", "NoPrimaryInstance")
    tenant.instance()
    restorable("Unknown", "NoBackupYet")
    tenant.backup()
    assert re.search("is saved, of .* any time since 20", restorable("True", "BackedUp"))
    tenant.cloud.seed(tenant.backup_path("nightly"), cluster_name=tenant.path())["state"] = "FAILED"
    look_again()
    assert "nightly failed. Its last good backup is saved" in restorable("False", "BackupFailed")
    assert 'reason="BackupFailed",status="False"} 1' in metrics()["restorable"]
    assert len(metrics()) == 3
    with tenant.cloud.fail("ListBackups", "PERMISSION_DENIED", matching=tenant.name):
        look_again()
        restorable("Unknown", "CannotTell")
    tenant.delete(CLUSTER, "db")
    eventually(lambda: not metrics())


NOW = datetime(2027, 1, 20, tzinfo=UTC)
DAILY = {"continuousBackupConfig": {"enabled": True}}
WEEKLY = {"automatedBackupPolicy": {"enabled": True, "weeklySchedule": {"daysOfWeek": ["SUNDAY"]}}}
TWICE = {"automatedBackupPolicy": {"enabled": True, "weeklySchedule": {"daysOfWeek": ["FRIDAY", "MONDAY"]}}}


def ago(hours):
    return (NOW - timedelta(hours=hours)).isoformat()


@pytest.mark.parametrize(
    ("cluster", "instance_hours", "backups", "reason"),
    [
        (DAILY, 999, {35: "READY"}, "BackedUp"),
        (DAILY, 999, {37: "READY"}, "BackupOverdue"),
        (DAILY, 999, {37: "READY", 30: "CREATING"}, "BackupOverdue"),
        (DAILY, 999, {30: "READY", 5: "FAILED"}, "BackupFailed"),
        (DAILY, 999, {30: "FAILED", 5: "READY"}, "BackedUp"),
        (DAILY, 2, {1: "FAILED"}, "BackupFailed"),
        (DAILY, 35, {}, "NoBackupYet"),
        (DAILY, 37, {}, "BackupOverdue"),
        (WEEKLY, 999, {179: "READY"}, "BackedUp"),
        (WEEKLY, 999, {181: "READY"}, "BackupOverdue"),
        (WEEKLY | DAILY, 999, {37: "READY"}, "BackupOverdue"),
        (TWICE, 999, {107: "READY"}, "BackedUp"),
        (TWICE, 999, {109: "READY"}, "BackupOverdue"),
        ({}, 999, {900: "READY"}, "NoSchedule"),
        (None, 999, {1: "READY"}, "NoCluster"),
    ],
)
def test_backups_are_judged_by_the_clusters_own_schedule(cluster, instance_hours, backups, reason):
    taken = [{"name": "b", "createTime": ago(hours), "state": state} for hours, state in backups.items()]
    assert judge(cluster, {"createTime": ago(instance_hours)}, taken, NOW).reason == reason


def test_the_message_stays_the_same_while_a_full_window_moves_on():
    def message(hours):
        cluster = DAILY | {"continuousBackupInfo": {"earliestRestorableTime": ago(14 * 24 - hours)}}
        backups = [{"name": "b", "createTime": ago(1), "state": "READY"}]
        return judge(cluster, {}, backups, NOW + timedelta(hours=hours)).message

    assert message(0) == message(3)
    assert message(0).endswith("any time in the last 14 days")
