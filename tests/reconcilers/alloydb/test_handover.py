"""Taking over from a manager that was killed, and from Config Connector."""

import pytest

from controlplane.sandbox.waiting import eventually
from tests.reconcilers.alloydb.tenant import CLUSTER, CNRM, INSTANCE, MANAGER, Tenant


@pytest.fixture
def start(world, manage):
    return lambda: manage(*MANAGER, sandbox=world)


@pytest.mark.slow
def test_a_manager_killed_during_any_mutation_repeats_none_and_leaks_nothing(world, start):
    manager, cloud = start(), world.alloydb
    settled = Tenant(world)
    objects = settled.four_shapes()
    cases = {
        (verb, moment): Tenant(world)
        for verb in ("Create", "Update", "Delete")
        for moment in ("before the call arrives", "before the answer", "while it runs")
    }
    for (verb, _), tenant in cases.items():
        tenant.seed_cluster()
        if verb != "Create":
            tenant.seed_instance(availability_type="ZONAL")
            tenant.instance(clusterRef={"external": tenant.path()})
            tenant.ready(INSTANCE, "main")
    orphan = Tenant(world)
    faults = [cloud.delay("CreateCluster", 60, matching=orphan.name, after=True)]
    orphan.cluster()
    for (verb, moment), tenant in cases.items():
        if moment == "while it runs":
            cloud.operations.held.append(tenant.name)
        else:
            faults.append(
                cloud.delay(f"{verb}Instance", 60, matching=tenant.name, after="answer" in moment, times=1)
            )
        if verb == "Delete":
            tenant.delete(INSTANCE, "main")
        else:
            # The zone cannot be read back, so only the request ID keeps it from being sent twice.
            tenant.instance(
                clusterRef={"external": tenant.path()},
                availabilityType="ZONAL",
                gceZone="us-east1-c",
                displayName="New",
            )
        if moment == "while it runs":
            tenant.says(INSTANCE, "main", "Deleting" if verb == "Delete" else "Updating", "/operations/")
    eventually(lambda: all(fault.hits for fault in faults))
    manager.kill()
    orphan.delete(CLUSTER, "db")

    start()
    # The first manager's calls are still on their way, and arrive after the second's.
    for (_, moment), tenant in cases.items():
        if moment == "before the call arrives":
            eventually(lambda tenant=tenant: tenant.accepted)
    cloud.heal()
    cloud.operations.held.clear()
    for (verb, moment), tenant in cases.items():
        (tenant.gone if verb == "Delete" else tenant.ready)(INSTANCE, "main")
        assert [each[0] for each in tenant.accepted] == [verb.lower()], (verb, moment)
        assert tenant.resources == (["db"] if verb == "Delete" else ["db", "main"])
        if verb != "Delete":
            assert cloud.resources[tenant.path("db", "main")]["gce_zone"] == "us-east1-c"
    orphan.gone(CLUSTER, "db")
    assert (orphan.accepted, orphan.resources) == ([("create", "db"), ("delete", "db")], [])
    for each in objects:
        settled.another_pass(*each)
    assert settled.mutating_calls == 7


def left_by_config_connector(tenant):
    tenant.seed_cluster(automated_backup_policy={"enabled": True}, display_name="Orders")
    tenant.seed_instance(annotations={"set": "elsewhere"}, gce_zone="us-east1-b", availability_type="ZONAL")
    metadata = {
        "finalizers": [CNRM + "finalizer", CNRM + "deletion-defender"],
        "annotations": {
            CNRM + "state-into-spec": "absent",
            CNRM + "management-conflict-prevention-policy": "none",
            CNRM + "project-id": "ignored",
            CNRM + "observed-secret-versions": '{"pg":"1"}',
            CNRM + "mutable-but-unreadable-fields": '{"spec":{"displayName":"Orders"}}',
            "alpha.cnrm.cloud.google.com/reconciler": "direct",
        },
    }
    cluster = tenant.cluster("db", metadata, displayName="Orders", initialUser={"password": {"value": "old"}})
    instance = tenant.instance("main", "db", metadata, gceZone="us-east1-b", availabilityType="ZONAL")
    ready = {
        "type": "Ready",
        "status": "True",
        "reason": "UpToDate",
        "lastTransitionTime": "2024-01-01T00:00:00Z",
    }
    statuses = (
        (cluster, {"name": tenant.path()}),
        (instance, {"name": tenant.path("db", "main"), "publicIpAddress": "203.0.113.1"}),
    )
    for obj, status in statuses:
        identity = {key: obj[key] for key in ("apiVersion", "kind")}
        identity["metadata"] = {key: obj["metadata"][key] for key in ("name", "namespace")}
        status |= {"conditions": [ready], "observedGeneration": 1}
        tenant.api.apply(
            identity | {"status": status}, manager="cnrm-controller-manager", subresource="status"
        )


def test_config_connectors_objects_are_left_alone_while_it_runs_and_then_adopted_unchanged(world, start):
    handed, kept = Tenant(world), Tenant(world)
    for tenant in (handed, kept):
        left_by_config_connector(tenant)
    pod = {
        "metadata": {"labels": {"app": "cnrm"}},
        "spec": {"containers": [{"name": "manager", "image": "manager"}]},
    }
    theirs = {"name": "cnrm-controller-manager", "namespace": world.create_namespace("cnrm-system")}
    spec = {"selector": {"matchLabels": {"app": "cnrm"}}, "template": pod}
    world.api.apply({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": theirs, "spec": spec})
    untouched = kept.get(CLUSTER, "db"), kept.get(INSTANCE, "main")
    start()
    eventually(
        lambda: "manager runs here (StatefulSet cnrm-system/" in str(world.api.list("Lease", world.namespace))
    )

    world.api.patch(
        "ControlPlane", "cluster", "", {"spec": {"alloydb": {"takeOverNamespaces": [handed.name]}}}
    )
    eventually(lambda: handed.get(INSTANCE, "main")["status"]["externalRef"])
    assert (kept.get(CLUSTER, "db"), kept.get(INSTANCE, "main")) == untouched
    assert world.alloydb.count("*", kept.name) == 0

    world.api.patch("StatefulSet", theirs["name"], "cnrm-system", {"spec": {"replicas": 0}})
    for tenant in (handed, kept):
        for kind, name in ((INSTANCE, "main"), (CLUSTER, "db")):
            eventually(
                lambda tenant=tenant, kind=kind, name=name: tenant.get(kind, name)["status"]["externalRef"]
            )
            tenant.another_pass(kind, name)
            assert tenant.ready(kind, name)["status"]["conditions"][0]["lastTransitionTime"].startswith(
                "2024"
            )
        assert tenant.mutating_calls == 0
    assert "publicIpAddress" not in kept.get(INSTANCE, "main")["status"]

    kept.delete(CLUSTER, "db")
    kept.delete(INSTANCE, "main")
    kept.gone(CLUSTER, "db")
    kept.gone(INSTANCE, "main")
    assert kept.resources == []
