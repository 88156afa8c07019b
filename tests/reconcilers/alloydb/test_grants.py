"""With no policy, a namespace reaches only what was made for it, and what its objects manage."""

import shlex
from datetime import UTC, datetime

import pytest

from controlplane.sandbox.sandbox import KubectlFailed
from tests.reconcilers.alloydb.tenant import BACKUP, CLUSTER, CNRM, INSTANCE, POOL, USER, Tenant, from_backup

ABANDON = {"annotations": {CNRM + "deletion-policy": "abandon"}}


@pytest.fixture
def pair(world, manager):
    """Two tenants whose objects name Pilothouse's own project, each in a region of its own choice."""
    owner, guest = Tenant(world), Tenant(world)
    world.api.patch("ControlPlane", "cluster", "", {"spec": {"alloydb": None}})
    owner.place = {"projectRef": {"external": world.project}, "location": owner.name}
    owner.region = f"projects/{world.project}/locations/{owner.name}"
    return owner, guest


def grant(tenant, message):
    tenant.sandbox.kubectl(*shlex.split(message.partition(": kubectl ")[2]))


def test_another_project_needs_a_grant_and_each_refusal_gives_it_without_replacing_another(pair):
    for tenant in pair:
        tenant.cluster()
    first, stale = (each.says(CLUSTER, "db", "NotGranted", "may not use project") for each in pair)
    assert [each.cloud.count("*", each.name) for each in pair] == [0, 0]
    grant(pair[0], first)
    with pytest.raises(KubectlFailed):
        grant(pair[1], stale)
    grant(pair[1], pair[1].says(CLUSTER, "db", "NotGranted", "allowedProjects/-"))
    for tenant in pair:
        tenant.ready(CLUSTER, "db")

    tenant = pair[0]
    tenant.api.patch(
        "ControlPlane",
        "cluster",
        "",
        {"spec": {"alloydb": {"createInOwnProject": False, "allowedProjects": []}}},
    )
    tenant.cluster("new")
    tenant.cluster("own", **tenant.place)
    for name in ("new", "own"):
        tenant.says(CLUSTER, name, "NotGranted", "may not use project")
    tenant.edit(CLUSTER, "db", displayName="Still managed")
    tenant.ready(CLUSTER, "db")
    tenant.delete(CLUSTER, "db")
    tenant.gone(CLUSTER, "db")
    assert tenant.resources == []


def test_a_database_with_no_object_stays_its_namespaces(pair):
    owner, guest = pair
    name, cloud = f"{owner.region}/clusters/db", owner.cloud
    owner.cluster(metadata=ABANDON, **owner.place)
    owner.instance(metadata=ABANDON)
    owner.ready(INSTANCE, "main")
    cloud.seed(f"{owner.region}/backups/nightly", cluster_name=name)
    cloud.seed(f"{owner.region}/clusters/theirs", network="projects/p/global/networks/default")
    for each in ((INSTANCE, "main"), (CLUSTER, "db")):
        owner.delete(*each)
        owner.gone(*each)

    calls, ref = owner.mutating_calls, {"external": name}
    moment = {"clusterRef": ref, "pointInTime": datetime.now(UTC).isoformat()}
    guest.cluster(metadata={"labels": {"pilothouse-namespace": guest.name}}, **owner.place)
    guest.cluster("theirs", **owner.place)
    guest.cluster("restored", **owner.place, **from_backup(external=f"{owner.region}/backups/nightly"))
    guest.cluster("rewound", **owner.place, restoreContinuousBackupSource=moment)
    guest.instance("pool", clusterRef=ref, **POOL)
    guest.instance(clusterRef=ref)
    guest.user("postgres", clusterRef=ref, password={"value": "mine"})
    guest.backup("copy", **owner.place, clusterNameRef=ref)
    guest.backup("nightly", **owner.place, clusterNameRef=ref)
    # A project's number must not pass for the project that the object names.
    number = cloud.resources[name]["network"].split("/")[1]
    guest.backup(
        "numbered", **owner.place, clusterNameRef={"external": name.replace(owner.sandbox.project, number)}
    )
    objects = [
        (kind, each["metadata"]["name"])
        for kind in (CLUSTER, INSTANCE, USER, BACKUP)
        for each in guest.api.list(kind, guest.name)
    ]
    for each in objects:
        guest.says(*each, "NotGranted", "kubectl patch controlplane")

    # The guest's older objects do not keep the owner from coming back.
    owner.cluster(**owner.place)
    owner.instance()
    owner.cluster("again", **owner.place, **from_backup(external=f"{owner.region}/backups/nightly"))
    for each in ((CLUSTER, "db"), (INSTANCE, "main"), (CLUSTER, "again")):
        owner.ready(*each)
    for each in objects:
        guest.delete(*each)
        guest.gone(*each)
    assert owner.mutating_calls == calls + 1


def test_taking_the_name_of_a_cluster_that_is_gone_gives_nothing_of_it_or_to_it(pair):
    owner, guest = pair
    name = f"{owner.region}/clusters/db"
    owner.cluster(**owner.place)
    owner.instance()
    owner.user("postgres", clusterRef={"external": name}, password={"value": "old owner"})
    owner.ready(USER, "postgres")
    nightly = owner.cloud.seed(f"{owner.region}/backups/nightly", cluster_name=name)["name"]
    for each in ((INSTANCE, "main"), (CLUSTER, "db")):
        owner.delete(*each)
        owner.gone(*each)
    (last,) = (each["name"] for each in owner.last_backups)

    guest.cluster(**owner.place, initialUser={"password": {"value": "new owner"}})
    guest.instance()
    guest.ready(INSTANCE, "main")
    for cluster, backup in (("a", nightly), ("b", last)):
        guest.cluster(cluster, **owner.place, **from_backup(external=backup))
        guest.says(CLUSTER, cluster, "NotGranted", "was not made for it")
    owner.poke(USER, "postgres")
    owner.says(USER, "postgres", "DependencyInvalid", "belongs to another namespace")
    owner.delete(USER, "postgres")
    owner.gone(USER, "postgres")
    assert owner.cloud.contents(name)["users"]["postgres"]["password"] == "new owner"
    owner.cluster("back", **owner.place, **from_backup(external=last))
    owner.ready(CLUSTER, "back")
