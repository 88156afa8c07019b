import json
import time

import pytest

from controlplane.sandbox.waiting import eventually
from reconcilers.alloydb.adapters import cluster, instance
from reconcilers.alloydb.admin.fields import LABELS
from reconcilers.alloydb.admin.mapping import put
from tests.reconcilers.alloydb.edits import CLUSTER_EDITS, CONTINUOUS, INSTANCE_EDITS, KEY
from tests.reconcilers.alloydb.tenant import CLUSTER, CNRM, INSTANCE, POOL, Tenant, secondary_of

FROM_SECRET = {
    "user": "postgres",
    "password": {"valueFrom": {"secretKeyRef": {"name": "pg", "key": "password"}}},
}


@pytest.mark.parametrize(
    ("kind", "table", "edits"),
    [(INSTANCE, instance.FIELDS, INSTANCE_EDITS), (CLUSTER, cluster.FIELDS, CLUSTER_EDITS)],
    ids=["instance", "cluster"],
)
@pytest.mark.slow
def test_each_mutable_field_sends_exactly_its_mask_path_and_its_drift_is_repaired(
    world, manager, kind, table, edits
):
    mutable = {
        field.path.removeprefix("spec."): field for field in table if field.mask and field is not LABELS
    }
    # The location has one valid value, so it cannot change.
    assert set(edits) == set(mutable) - {"automatedBackupPolicy.location"}
    tenants = {path: Tenant(world) for path in edits}
    before = {}
    for path, tenant in tenants.items():
        tenant.seed_cluster()
        if kind == CLUSTER:
            schedule = {"weeklySchedule": {"startTimes": [{"hours": 23}]}}
            tenant.cluster(
                resourceID="db",
                name="it",
                initialUser={"password": {"value": "first"}},
                automatedBackupPolicy=schedule,
            )
            continue
        seeded = {"network_config": {"enable_public_ip": True}} if "authorized" in path else {}
        spec = POOL if "readPool" in path else {}
        if path == "gceZone":
            seeded, spec = {"availability_type": "ZONAL"}, {"availabilityType": "ZONAL"}
        tenant.seed_instance("main" if "readPool" in path else "it", **seeded)
        if "readPool" in path:
            tenant.seed_instance("it", instance_type="READ_POOL", read_pool_config={"node_count": 1})
        tenant.instance("it", clusterRef={"external": tenant.path()}, **spec)
    for path, tenant in tenants.items():
        name = tenant.ready(kind, "it")["status"]["externalRef"]
        before[path] = name, json.dumps(world.alloydb.resources[name])
        patch = {}
        put(patch, path, edits[path][0])
        tenant.edit(kind, "it", **patch)
    for path, tenant in tenants.items():
        tenant.ready(kind, "it")
        assert tenant.accepted == [("update", "it" if kind == INSTANCE else "db", edits[path][1])], path
        world.alloydb.resources[before[path][0]] = json.loads(before[path][1])
        tenant.poke(kind, "it")
    for path, tenant in tenants.items():
        if mutable[path].readable:
            eventually(lambda tenant=tenant: len(tenant.accepted) > 1, message=path)
    for path, tenant in tenants.items():
        tenant.ready(kind, "it")
        tenant.another_pass(kind, "it")
        assert tenant.accepted == tenant.accepted[:1] * (2 if mutable[path].readable else 1), path


def test_resources_are_created_in_order_with_no_refused_call_and_report_their_state(tenant):
    objects = tenant.four_shapes()
    assert tenant.mutating_calls == len(tenant.accepted) == 7
    assert ("createsecondary", "standby") in tenant.accepted
    status = tenant.get(INSTANCE, "main")["status"]
    actual = tenant.cloud.resources[tenant.path("db", "main")]
    assert (status["externalRef"], status["uid"], status["state"]) == (actual["name"], actual["uid"], "READY")
    assert (status["ipAddress"], status["publicIpAddress"]) == (
        actual["ip_address"],
        actual["public_ip_address"],
    )
    observed = tenant.get(CLUSTER, "copy")["status"]["observedState"]
    assert observed == {"clusterType": "SECONDARY", "databaseVersion": "POSTGRES_16"}

    versions = [tenant.get(*each)["status"] for each in objects]
    for each in objects:
        tenant.another_pass(*each)
    assert tenant.mutating_calls == 7
    assert versions == [tenant.get(*each)["status"] for each in objects]


def test_a_label_edit_reaches_the_cloud_and_a_field_that_is_removed_sends_nothing(tenant):
    tenant.ready_pair(databaseFlags={"work_mem": "64"}, networkConfig={"enablePublicIp": False})
    labels = {"team": "shop", "app.kubernetes.io/name": "Shop"}
    tenant.api.patch(
        INSTANCE, "main", tenant.name, {"metadata": {"labels": labels}, "spec": {"databaseFlags": None}}
    )
    tenant.ready(INSTANCE, "main")
    actual = tenant.cloud.resources[tenant.path("db", "main")]
    assert tenant.accepted[2:] == [("update", "main", "labels")]
    assert actual["labels"] == {"team": "shop", "managed-by-cnrm": "true"}
    assert actual["database_flags"] == {"work_mem": "64"}


def test_a_cluster_update_keeps_the_settings_that_the_spec_leaves_unset(tenant):
    denied = [{"start_date": {"month": 12, "day": 1}, "end_date": {"month": 12, "day": 31}}]
    tenant.seed_cluster(
        automated_backup_policy={"enabled": True},
        maintenance_update_policy={"deny_maintenance_periods": denied},
    )
    windows = [{"day": "MONDAY", "startTime": {"hours": 1}}]
    tenant.cluster(
        automatedBackupPolicy={"backupWindow": "900s"},
        maintenanceUpdatePolicy={"maintenanceWindows": windows},
    )
    tenant.ready(CLUSTER, "db")
    actual = tenant.cloud.resources[tenant.path()]
    assert actual["automated_backup_policy"]["enabled"] is True
    assert actual["automated_backup_policy"]["backup_window"] == "900s"
    assert actual["maintenance_update_policy"]["deny_maintenance_periods"] == denied


def test_a_running_operation_is_stored_and_its_cluster_takes_no_second_mutation(tenant):
    tenant.ready_pair()
    with tenant.cloud.hold(tenant.name):
        tenant.edit(INSTANCE, "main", displayName="One")
        message = tenant.says(INSTANCE, "main", "Updating", "updating display_name")
        assert (
            json.loads(tenant.get(INSTANCE, "main")["metadata"]["annotations"]["pilothouse.dev/operation"])[
                "name"
            ]
            in message
        )
        tenant.edit(CLUSTER, "db", displayName="Two")
        tenant.instance("pool", **POOL)
        tenant.says(CLUSTER, "db", "Updating", "waiting for its turn: instance main")
        tenant.says(INSTANCE, "pool", "Updating", "waiting for its turn: instance main")
    tenant.ready(CLUSTER, "db")
    tenant.ready(INSTANCE, "pool")
    assert "pilothouse.dev/operation" not in tenant.ready(INSTANCE, "main")["metadata"]["annotations"]
    assert tenant.mutating_calls == len(tenant.accepted) == 5


def test_more_operations_than_workers_run_at_once(tenant):
    with tenant.cloud.hold(tenant.name):
        for number in range(20):
            tenant.cluster(f"db{number}")
        eventually(lambda: len(tenant.accepted) == 20)


def test_a_failed_create_shows_googles_text_leaves_the_name_free_and_is_tried_again(tenant):
    tenant.cloud.fail_operation(tenant.name, "FAILED_PRECONDITION", "the network has no peering")
    with tenant.cloud.fail(
        "CreateCluster",
        "RESOURCE_EXHAUSTED",
        "quota of 3 clusters",
        matching=f"{tenant.name}/locations/us-east1/db",
    ):
        tenant.cluster()
        tenant.says(CLUSTER, "db", "UpdateFailed", "RESOURCE_EXHAUSTED: quota of 3 clusters")
        tenant.edit(CLUSTER, "db", resourceID="other")
        tenant.says(CLUSTER, "db", "UpdateFailed", "the network has no peering")
    assert tenant.ready(CLUSTER, "db")["status"]["externalRef"] == tenant.path("other")
    assert tenant.accepted == [("create", "other")] * 2


def test_a_failed_get_is_never_taken_for_an_absent_resource(tenant):
    with tenant.cloud.fail(
        "GetCluster", "PERMISSION_DENIED", "lacks alloydb.clusters.get", matching=tenant.name
    ):
        tenant.cluster()
        tenant.says(CLUSTER, "db", "UpdateFailed", "lacks alloydb.clusters.get")
        assert tenant.mutating_calls == 0
    tenant.ready(CLUSTER, "db")


def test_an_update_that_does_not_take_is_sent_twice_for_one_spec_and_other_drift_is_still_repaired(tenant):
    tenant.ready_pair()
    tenant.cloud.resources[tenant.path("db", "main")]["observability_config"]["enabled"] = True
    tenant.edit(INSTANCE, "main", queryInsightsConfig={"queryStringLength": 512})
    tenant.says(
        INSTANCE, "main", "UpdateFailed", "another value for spec.queryInsightsConfig.queryStringLength"
    )
    tenant.another_pass(INSTANCE, "main")
    ignored = ("update", "main", "query_insights_config.query_string_length")
    assert tenant.accepted[2:] == [ignored] * 2

    tenant.cloud.resources[tenant.path("db", "main")]["labels"] = {}
    tenant.poke(INSTANCE, "main")
    eventually(lambda: tenant.accepted[4:] == [("update", "main", "labels")])
    tenant.edit(INSTANCE, "main", queryInsightsConfig={"queryStringLength": 600})
    eventually(lambda: len(tenant.accepted) == 7)
    tenant.says(INSTANCE, "main", "UpdateFailed", "another value")
    tenant.another_pass(INSTANCE, "main")
    assert tenant.accepted[5:] == [ignored] * 2


def test_cpu_count_and_machine_type_change_together_or_the_missing_one_is_named(tenant):
    def machine(**config):
        tenant.instance(clusterRef={"external": tenant.path()}, machineConfig=config)

    tenant.seed_cluster()
    tenant.seed_instance(machine_config={"machine_type": "n2-highmem-4"})
    for config in ({"cpuCount": 4}, {"cpuCount": 8}, {"machineType": "c4a-highmem-4-lssd"}):
        machine(**config)
        tenant.ready(INSTANCE, "main")
    both = {"machine_config.cpu_count", "machine_config.machine_type"}
    assert [set(each[2:]) for each in tenant.accepted] == [both, both]
    machine(cpuCount=8)
    tenant.says(INSTANCE, "main", "UpdateFailed", "spec.machineConfig.machineType: is required")
    assert tenant.mutating_calls == 2


def test_only_labels_that_we_set_are_removed(tenant):
    tenant.seed_cluster(labels={"cost-centre": "sales"})
    tenant.cluster(metadata={"labels": {"team": "shop"}})
    tenant.ready(CLUSTER, "db")
    theirs = {"cost-centre": "sales", "managed-by-cnrm": "true"}
    assert tenant.cloud.resources[tenant.path()]["labels"] == theirs | {"team": "shop"}
    tenant.cluster()
    eventually(lambda: tenant.cloud.resources[tenant.path()]["labels"] == theirs)


def test_an_edit_in_the_cloud_between_our_read_and_our_update_is_kept(tenant):
    tenant.cluster()
    tenant.ready(CLUSTER, "db")
    with tenant.cloud.delay("ListInstances", 60, matching=tenant.name, times=1) as between:
        tenant.edit(CLUSTER, "db", automatedBackupPolicy={"backupWindow": "900s"})
        eventually(lambda: between.hits)
        tenant.cloud.resources[tenant.path()]["automated_backup_policy"]["enabled"] = True
    tenant.ready(CLUSTER, "db")
    policy = tenant.cloud.resources[tenant.path()]["automated_backup_policy"]
    assert (policy["enabled"], policy["backup_window"]) == (True, "900s")


def test_turning_the_public_ip_off_clears_the_authorized_networks_in_the_same_update(tenant):
    allowed = [{"cidrRange": "203.0.113.0/24"}]
    tenant.ready_pair(networkConfig={"enablePublicIp": True, "authorizedExternalNetworks": allowed})
    tenant.edit(INSTANCE, "main", networkConfig={"enablePublicIp": False})
    tenant.ready(INSTANCE, "main")
    paths = ("network_config.enable_public_ip", "network_config.authorized_external_networks")
    assert tenant.accepted[2:] == [("update", "main", *paths)]


def test_fields_that_the_service_never_returns_do_not_keep_an_instance_from_ready(tenant):
    tenant.ready_pair(displayName="Orders")
    tenant.instance("pool", availabilityType="ZONAL", **POOL)
    tenant.ready(INSTANCE, "pool")
    assert [each[0] for each in tenant.accepted] == ["create"] * 3


def test_a_create_that_leaves_a_failed_resource_keeps_googles_error(tenant):
    tenant.cloud.fail_operation(
        f"{tenant.path()}/", "RESOURCE_EXHAUSTED", "no capacity", leaves_resource=True
    )
    tenant.cluster()
    tenant.instance()
    tenant.says(INSTANCE, "main", "UpdateFailed", "no capacity. It left a resource that is FAILED")
    tenant.another_pass(INSTANCE, "main")
    tenant.says(INSTANCE, "main", "UpdateFailed", "no capacity")
    tenant.delete(INSTANCE, "main")
    tenant.gone(INSTANCE, "main")
    assert tenant.resources == ["db"]


def test_an_operation_that_the_service_forgot_is_dropped(tenant):
    with tenant.cloud.hold(tenant.name):
        tenant.cluster()
        name = tenant.says(CLUSTER, "db", "Updating", "/operations/").rpartition(" ")[2]
        with tenant.cloud.lock:
            del tenant.cloud.operations.by_name[name]
    tenant.ready(CLUSTER, "db")
    assert tenant.accepted == [("create", "db")]


def test_an_instance_that_was_deleted_behind_our_back_is_made_again(tenant):
    first = tenant.ready_pair()["status"]["uid"]
    del tenant.cloud.resources[tenant.path("db", "main")]
    tenant.poke(INSTANCE, "main")
    eventually(lambda: tenant.ready(INSTANCE, "main")["status"]["uid"] != first)


def test_an_instance_that_matches_but_has_failed_is_not_ready(tenant):
    tenant.ready_pair()
    tenant.cloud.resources[tenant.path("db", "main")]["state"] = "FAILED"
    tenant.poke(INSTANCE, "main")
    tenant.says(INSTANCE, "main", "UpdateFailed", "its state is FAILED")
    assert tenant.get(INSTANCE, "main")["status"]["state"] == "FAILED"


def test_a_password_follows_its_secret_and_shows_nowhere(tenant, manager):
    tenant.cluster(initialUser=FROM_SECRET)
    tenant.says(CLUSTER, "db", "DependencyNotFound", "Secret")
    tenant.secret(other="x")
    tenant.says(CLUSTER, "db", "DependencyInvalid", "'password'")
    tenant.secret(password="hunter-one\n")
    tenant.ready(CLUSTER, "db")
    assert tenant.cloud.resources[tenant.path()]["initial_user"]["password"] == "hunter-one\n"

    tenant.cloud.fail(
        "UpdateCluster", "INVALID_ARGUMENT", "hunter-two is weak", matching=tenant.name, times=1
    )
    tenant.cloud.fail_operation(tenant.name, "INVALID_ARGUMENT", "hunter-two was used before")
    tenant.secret(password="hunter-two")
    tenant.says(CLUSTER, "db", "UpdateFailed", "(sensitive) is weak")
    tenant.says(CLUSTER, "db", "UpdateFailed", "(sensitive) was used before")
    shown = json.dumps([tenant.get(CLUSTER, "db"), tenant.api.list("v1/Event", tenant.name)])
    tenant.ready(CLUSTER, "db")
    assert tenant.cloud.resources[tenant.path()]["initial_user"]["password"] == "hunter-two"
    assert "hunter" not in shown + manager.log


def test_a_paused_object_shows_its_drift_and_is_neither_changed_nor_deleted(tenant):
    tenant.ready_pair()
    tenant.annotate(INSTANCE, "main", {CNRM + "actuation-mode": "Paused"})
    tenant.edit(INSTANCE, "main", machineConfig={"cpuCount": 8})
    tenant.says(INSTANCE, "main", "Paused", "spec.machineConfig.cpuCount")
    tenant.delete(INSTANCE, "main")
    tenant.says(INSTANCE, "main", "Paused", "the deletion")
    assert tenant.mutating_calls == 2
    tenant.annotate(INSTANCE, "main", {CNRM + "actuation-mode": None})
    tenant.gone(INSTANCE, "main")
    assert tenant.accepted[2:] == [("delete", "main")]


def test_the_interval_sets_how_often_drift_is_repaired_and_zero_leaves_only_edits(tenant):
    interval = CNRM + "reconcile-interval-in-seconds"
    for name, seconds in (("never", "0"), ("often", "1")):
        tenant.cluster(
            name, {"annotations": {interval: seconds}}, continuousBackupConfig={"recoveryWindowDays": 7}
        )
    for name in ("never", "often"):
        tenant.ready(CLUSTER, name)
        tenant.cloud.resources[tenant.path(name)]["continuous_backup_config"]["recovery_window_days"] = 1
    tenant.poke(CLUSTER, "never")
    eventually(lambda: len(tenant.accepted) > 2)
    tenant.ready(CLUSTER, "often")
    assert tenant.accepted[2:] == [("update", "often", CONTINUOUS)]
    tenant.api.patch(CLUSTER, "never", tenant.name, {"metadata": {"labels": {"team": "a"}}})
    eventually(lambda: ("update", "never", "labels", CONTINUOUS) in tenant.accepted)
    tenant.annotate(CLUSTER, "often", {interval: None})


def test_without_the_webhook_a_wrong_field_is_named_and_nothing_is_sent(tenant):
    tenant.cluster("restored", restoreBackupSource={"backupNameRef": {"name": "b"}})
    tenant.instance("regional", clusterRef={"external": tenant.path()}, gceZone="us-east1-b")
    tenant.cluster("keyed", encryptionConfig={"kmsKeyNameRef": {"name": "key"}})
    tenant.instance("orphan", "nowhere")
    tenant.instance("wrong", availabilityType="zonal")
    tenant.says(CLUSTER, "restored", "DependencyNotFound", "spec.restoreBackupSource.backupNameRef")
    tenant.says(INSTANCE, "regional", "UpdateFailed", "spec.gceZone")
    tenant.says(CLUSTER, "keyed", "DependencyNotFound", "use external")
    tenant.says(INSTANCE, "orphan", "DependencyNotFound", "spec.clusterRef")
    tenant.says(INSTANCE, "wrong", "UpdateFailed", "spec.availabilityType")
    assert tenant.mutating_calls == 0


def test_once_the_resource_exists_its_name_and_immutable_fields_are_locked(tenant):
    tenant.ready_pair()
    tenant.edit(INSTANCE, "main", resourceID="other")
    tenant.says(INSTANCE, "main", "UpdateFailed", "spec.resourceID: is immutable")
    tenant.edit(INSTANCE, "main", resourceID="main", clusterRef={"name": None, "external": tenant.path()})
    tenant.ready(INSTANCE, "main")
    tenant.edit(CLUSTER, "db", databaseVersion="POSTGRES_17", displayName="held back too")
    tenant.says(CLUSTER, "db", "UpdateFailed", "spec.databaseVersion: is immutable")
    tenant.edit(
        CLUSTER,
        "db",
        databaseVersion="POSTGRES_16",
        displayName=None,
        networkConfig=None,
        networkRef={"name": "default"},
    )
    tenant.ready(CLUSTER, "db")
    assert tenant.mutating_calls == 2


def test_a_secondary_instance_waits_for_the_primary_instance_and_says_so(tenant):
    tenant.cluster()
    tenant.cluster("copy", **secondary_of("db"))
    tenant.instance("standby", "copy", instanceType="SECONDARY")
    tenant.says(INSTANCE, "standby", "DependencyNotReady", "cluster db to have a PRIMARY instance")
    tenant.seed_instance()
    tenant.ready(INSTANCE, "standby")


def test_config_connectors_projects_networks_and_keys_are_read_where_they_are_installed(tenant):
    def install(group, kind):
        group += ".cnrm.cloud.google.com"
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        spec = {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": f"{kind.lower()}s"},
            "versions": [{"name": "v1beta1", "served": True, "storage": True, "schema": schema}],
        }
        crd = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "spec": spec}
        tenant.sandbox.install_crds([crd | {"metadata": {"name": f"{kind.lower()}s.{group}"}}])
        return {
            "apiVersion": f"{group}/v1beta1",
            "kind": kind,
            "metadata": {"name": "it", "namespace": tenant.name},
        }

    # Last in the module: the other tests rely on the absence of these kinds.
    link = "https://www.googleapis.com/compute/v1/projects/host/global/networks/shared"
    tenant.cluster("early", networkConfig={"networkRef": {"name": "it"}})
    tenant.ready(CLUSTER, "early")
    assert tenant.cloud.resources[tenant.path("early")]["network"].endswith("/networks/it")
    tenant.api.apply(install("resourcemanager", "Project") | {"spec": {"resourceID": tenant.name}})
    key = tenant.api.apply(install("kms", "KMSCryptoKey"))
    tenant.cluster(
        projectRef={"name": "it"},
        encryptionConfig={"kmsKeyNameRef": {"name": "it"}},
        networkConfig={"networkRef": {"name": "it"}},
    )
    tenant.says(CLUSTER, "db", "DependencyNotReady", "KMSCryptoKey")
    # Only now, so that the watch which `early` holds has yet to try again and find the kind.
    tenant.api.apply(install("compute", "ComputeNetwork") | {"status": {"selfLink": link}})
    tenant.api.patch(key["kind"], "it", tenant.name, {"status": {"selfLink": KEY}})
    status = tenant.ready(CLUSTER, "db")["status"]
    assert status["externalRef"] == tenant.path()
    assert tenant.cloud.resources[tenant.path()]["network"].endswith("/networks/shared")
    assert status["encryptionInfo"] == [{"encryptionType": "CUSTOMER_MANAGED_ENCRYPTION"}]
    assert tenant.cloud.resources[tenant.path()]["encryption_config"] == {"kms_key_name": KEY}


def test_an_error_whose_words_differ_on_each_try_is_still_retried_with_backoff(tenant):
    tries = []

    def numbered(_):
        tries.append(time.monotonic())
        return f"Denied, error ID {len(tries)}"

    tenant.seed_cluster()
    with tenant.cloud.fail("ListInstances", "PERMISSION_DENIED", matching=tenant.name) as fault:
        fault.__class__ = type("Numbered", (type(fault),), {"message": property(numbered)})
        tenant.instance(clusterRef={"external": tenant.path()})
        eventually(lambda: len(tries) >= 6)
        # The five waits in between come to 1.55 s at the least.
        assert tries[5] - tries[0] > 1
        tenant.says(INSTANCE, "main", "UpdateFailed", "Denied, error ID")
