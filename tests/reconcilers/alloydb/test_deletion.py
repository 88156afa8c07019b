"""Deleting, and who may: one owner, and references across namespaces."""

import random

import pytest

from controlplane.sandbox.waiting import eventually
from tests.reconcilers.alloydb.tenant import CLUSTER, CNRM, INSTANCE, POOL, Tenant, secondary_of


def test_objects_deleted_in_any_order_leave_nothing_and_no_call_is_refused(world, manager):
    tenants = [Tenant(world) for _ in range(3)]
    orders = [tenant.four_shapes() for tenant in tenants]
    orders[1].reverse()
    random.Random(5).shuffle(orders[2])
    for tenant, objects in zip(tenants, orders, strict=True):
        for each in objects:
            tenant.delete(*each)
    for tenant, objects in zip(tenants, orders, strict=True):
        for each in objects:
            tenant.gone(*each)
        assert tenant.resources == []
        assert tenant.mutating_calls == len(tenant.accepted) == 13


def test_abandon_makes_no_call_and_a_mistyped_policy_holds_the_deletion(tenant):
    tenant.ready_pair()
    tenant.annotate(INSTANCE, "main", {CNRM + "deletion-policy": "Abandon"})
    tenant.delete(INSTANCE, "main")
    tenant.says(INSTANCE, "main", "DeleteFailed", "write abandon or delete")
    calls = tenant.cloud.count("*Instance", tenant.name)
    tenant.annotate(INSTANCE, "main", {CNRM + "deletion-policy": "abandon"})
    tenant.gone(INSTANCE, "main")
    assert tenant.cloud.count("*Instance", tenant.name) == calls
    assert tenant.resources == ["db", "main"]


@pytest.mark.parametrize(
    ("method", "code"), [("GetCluster", "UNAVAILABLE"), ("DeleteCluster", "PERMISSION_DENIED")]
)
def test_an_outage_or_a_denial_never_lets_the_finalizer_go(tenant, method, code):
    tenant.cluster()
    tenant.ready(CLUSTER, "db")
    with tenant.cloud.fail(method, code, "not today", matching=tenant.name) as fault:
        tenant.delete(CLUSTER, "db")
        eventually(lambda: fault.hits > 1)
        tenant.says(CLUSTER, "db", "DeleteFailed", f"{code}: not today")
    tenant.gone(CLUSTER, "db")
    assert tenant.resources == []


def test_a_blocked_delete_names_its_blocker_and_does_not_hold_the_clusters_turn(tenant):
    tenant.ready_pair()
    tenant.seed_instance("reports", instance_type="READ_POOL", read_pool_config={"node_count": 1})
    tenant.delete(INSTANCE, "main")
    tenant.delete(CLUSTER, "db")
    tenant.says(INSTANCE, "main", "DeleteFailed", "read pools, which must go first: reports")
    tenant.says(CLUSTER, "db", "DeleteFailed", "blocked by its instances: main, reports")
    tenant.instance("reports", **POOL)
    tenant.ready(INSTANCE, "reports")
    tenant.delete(INSTANCE, "reports")
    tenant.gone(CLUSTER, "db")
    assert tenant.accepted[2:] == [("delete", "reports"), ("delete", "main"), ("delete", "db")]


def test_a_secondary_instance_is_abandoned_with_advice_and_force_is_never_added(tenant):
    tenant.ready_pair()
    tenant.cluster("copy", **secondary_of("db"))
    tenant.instance("standby", "copy", instanceType="SECONDARY")
    tenant.ready(INSTANCE, "standby")
    tenant.delete(INSTANCE, "standby")
    tenant.gone(INSTANCE, "standby")
    assert "spec.deletionPolicy set to FORCE" in tenant.event("Abandoned")
    tenant.delete(CLUSTER, "copy")
    tenant.says(CLUSTER, "copy", "DeleteFailed", "standby")
    assert tenant.cloud.count("Delete*", tenant.name) == 0
    tenant.edit(CLUSTER, "copy", deletionPolicy="FORCE")
    tenant.gone(CLUSTER, "copy")
    assert tenant.resources == ["db", "main"]


def test_deletion_goes_by_the_pinned_name_whatever_the_spec_says_by_then(tenant):
    tenant.ready_pair()
    tenant.seed_instance("bystander", instance_type="READ_POOL", read_pool_config={"node_count": 1})
    tenant.instance("pool", **POOL)
    tenant.ready(INSTANCE, "pool")
    tenant.edit(INSTANCE, "pool", resourceID="bystander", clusterRef={"name": "gone"})
    tenant.delete(INSTANCE, "pool")
    tenant.gone(INSTANCE, "pool")
    assert tenant.resources == ["bystander", "db", "main"]


def test_an_object_deleted_while_its_create_runs_leaks_nothing(tenant):
    with tenant.cloud.hold(tenant.name):
        tenant.cluster()
        tenant.says(CLUSTER, "db", "Updating", "creating")
        tenant.delete(CLUSTER, "db")
        tenant.says(CLUSTER, "db", "Deleting", "creating")
    tenant.gone(CLUSTER, "db")
    assert tenant.accepted == [("create", "db"), ("delete", "db")]


def test_a_resource_made_under_the_same_name_after_our_delete_is_not_deleted_too(tenant):
    tenant.cluster()
    tenant.ready(CLUSTER, "db")
    with tenant.cloud.hold(tenant.name):
        tenant.delete(CLUSTER, "db")
        tenant.says(CLUSTER, "db", "Deleting", "/operations/")
        unseen = tenant.cloud.fail("GetCluster", matching=tenant.name)
    with unseen:
        eventually(lambda: tenant.resources == [])
        tenant.seed_cluster()
    tenant.gone(CLUSTER, "db")
    assert tenant.resources == ["db"]


def test_a_create_that_got_no_answer_holds_the_deletion_since_it_may_yet_land(tenant):
    with tenant.cloud.fail("CreateCluster", "DEADLINE_EXCEEDED", matching=tenant.name):
        tenant.cluster()
        tenant.says(CLUSTER, "db", "UpdateFailed", "DEADLINE_EXCEEDED")
        tenant.delete(CLUSTER, "db")
        tenant.says(CLUSTER, "db", "Deleting", "unanswered create")
    tenant.seed_cluster()
    tenant.gone(CLUSTER, "db")
    assert tenant.resources == []


def test_a_resource_that_merely_shares_the_name_is_not_adopted_and_so_not_deleted(tenant):
    tenant.seed_cluster(network="projects/other/global/networks/theirs", labels={})
    tenant.cluster()
    tenant.says(CLUSTER, "db", "UpdateFailed", "spec.networkConfig.networkRef: is immutable")
    tenant.delete(CLUSTER, "db")
    tenant.gone(CLUSTER, "db")
    assert tenant.mutating_calls == 0


@pytest.mark.parametrize("by_number", [False, True])
def test_the_later_of_two_objects_for_one_resource_never_changes_or_deletes_it(tenant, by_number):
    tenant.cluster()
    tenant.ready(CLUSTER, "db")
    number = tenant.cloud.resources[tenant.path()]["network"].split("/")[1]
    other = Tenant(tenant.sandbox)
    other.cluster(
        "a",
        resourceID="db",
        projectRef={"external": number if by_number else tenant.name},
        displayName="Mine",
    )
    other.says(CLUSTER, "a", "UpdateFailed", "already managed by an AlloyDBCluster in another namespace;")
    other.delete(CLUSTER, "a")
    other.gone(CLUSTER, "a")
    assert tenant.accepted == [("create", "db")]


def test_of_objects_made_at_once_one_wins_and_another_takes_over_when_it_is_abandoned(tenant):
    abandon = {"annotations": {CNRM + "deletion-policy": "abandon"}}
    for name in ("c", "b", "a"):
        tenant.cluster(name, abandon, resourceID="db")

    def owners():
        return [
            each["metadata"]["name"]
            for each in tenant.api.list(CLUSTER, tenant.name)
            if each.get("status", {}).get("externalRef")
        ]

    (first,) = eventually(owners)
    for name in {"a", "b", "c"} - {first}:
        tenant.says(CLUSTER, name, "UpdateFailed", "already managed")
    tenant.delete(CLUSTER, first)
    tenant.gone(CLUSTER, first)
    assert len(eventually(owners)) == 1
    assert tenant.accepted == [("create", "db")]


def test_a_manifest_copied_with_our_annotations_does_not_delete_the_original(tenant):
    with tenant.cloud.hold(tenant.name):
        tenant.cluster()
        tenant.says(CLUSTER, "db", "Updating", "creating")
        original = tenant.get(CLUSTER, "db")["metadata"]
    tenant.ready(CLUSTER, "db")
    tenant.annotate(CLUSTER, "db", {CNRM + "deletion-policy": "abandon"})
    tenant.delete(CLUSTER, "db")
    tenant.gone(CLUSTER, "db")
    tenant.cluster("copy", {key: original[key] for key in ("annotations", "finalizers")}, location="?")
    tenant.delete(CLUSTER, "copy")
    tenant.gone(CLUSTER, "copy")
    assert tenant.resources == ["db"]


def test_another_namespaces_cluster_is_out_of_reach_however_it_is_named(tenant, set_policy):
    tenant.ready_pair()
    guest = Tenant(tenant.sandbox)
    guest.instance("by-name", clusterRef={"name": "db", "namespace": tenant.name}, **POOL)
    guest.instance("in-full", clusterRef={"external": tenant.path()}, **POOL)
    replica = secondary_of("", secondaryConfig={"primaryClusterNameRef": {"external": tenant.path()}})
    guest.cluster("replica", **replica)
    objects = [(INSTANCE, "by-name"), (INSTANCE, "in-full"), (CLUSTER, "replica")]
    for each in objects:
        guest.says(
            *each,
            "NotGranted" if each[1] == "by-name" else "DependencyInvalid",
            "belongs to another namespace",
        )
    assert (tenant.mutating_calls, guest.mutating_calls) == (2, 0)
    set_policy(allowedReferences=[{"fromNamespaces": [guest.name], "toNamespaces": [tenant.name]}])
    for each in objects:
        guest.ready(*each)


def test_deleting_the_crd_abandons_the_databases(tenant):
    """Last in the module, which has no instances after it."""
    tenant.ready_pair()
    crd = "alloydbinstances.alloydb.cnrm.cloud.google.com"
    deletes = tenant.cloud.count("DeleteInstance")
    tenant.api.delete("CustomResourceDefinition", crd)
    eventually(lambda: tenant.api.get("CustomResourceDefinition", crd) is None)
    assert tenant.cloud.count("DeleteInstance") == deletes
    assert tenant.resources == ["db", "main"]
