"""The tests share one cluster and its instance, since the real ones take minutes to make and cost money."""

import secrets
import uuid

import pytest
import pytest_asyncio

from reconcilers.alloydb.admin.client import CALL_SECONDS, CloudError, Mutation, open_client
from tests.contract.target import until

pytestmark = pytest.mark.asyncio(loop_scope="module")
shared = pytest_asyncio.fixture(scope="module", loop_scope="module")

PASSWORD = secrets.token_urlsafe()
LABELS = {"made-by": "pilothouse-verify"}
SMALLEST = {"machineConfig": {"cpuCount": 2}, "availabilityType": "ZONAL"}


class Databases:
    def __init__(self, target, client):
        self.target, self.client, self.get = target, client, client.get
        # Google's own backups would outlive the run.
        self.cluster_fields = {
            "networkConfig": {"network": target.network},
            "automatedBackupPolicy": {"enabled": False},
            "continuousBackupConfig": {"enabled": False},
        }

    def new_name(self, collection="clusters", region=0):
        return f"{self.target.location(region)}/{collection}/{self.target.new_id()}"

    async def start(self, *mutation, request_id=None, **more):
        return await self.client.send(
            Mutation(*mutation, **more), request_id or str(uuid.uuid4()), CALL_SECONDS
        )

    async def finish(self, operation):
        async def ended():
            return (state := await self.client.poll(operation.name)).done and state

        assert (await until(ended, self.target.long_seconds)).error == ""

    async def do(self, verb, name, *rest, **more):
        """The resource, once the operation has ended."""
        await self.finish(await self.start(verb, name, *rest, **more))
        return await self.get(name)

    async def refusal(self, *mutation, **more):
        try:
            await self.start(*mutation, **more)
        except CloudError as error:
            return error.code
        return "accepted"


@shared
async def databases(target):
    if not target.network:
        pytest.skip("AlloyDB is checked only with --network")
    async with open_client(target.settings) as client:
        yield Databases(target, client)


@shared
async def creation(databases):
    """The name of the shared cluster, and the answers to its create and to a repeat of that request."""
    name, id = databases.new_name(), str(uuid.uuid4())
    body = databases.cluster_fields | {
        "labels": LABELS,
        "initialUser": {"user": "postgres", "password": PASSWORD},
    }
    first, repeated = [await databases.start("create", name, body, request_id=id) for _ in range(2)]
    await databases.finish(first)
    return name, first, repeated


@pytest.fixture(scope="module")
def cluster(creation):
    return creation[0]


@shared
async def primary(databases, target, cluster):
    """The name of the shared instance, its state while it was being made, and the answer to another create then."""
    name, body = f"{cluster}/instances/main", {"instanceType": "PRIMARY", **SMALLEST}
    with target.hold(name):
        operation = await databases.start("create", name, body)
        state = (await databases.get(name))["state"]
        meanwhile = await databases.refusal("update", cluster, {"labels": LABELS}, ("labels",))
    await databases.finish(operation)
    return name, state, meanwhile


async def test_what_does_not_exist_is_not_found(databases, target):
    cluster = databases.new_name()
    for name in (cluster, f"{cluster}/instances/main", databases.new_name("backups")):
        assert await databases.get(name) is None
    assert await databases.client.list_in(cluster, "instance") == []
    assert await databases.client.poll(f"{target.location()}/operations/operation-{uuid.uuid4()}") is None
    assert await databases.refusal("delete", cluster) == "NOT_FOUND"
    await databases.client.ping(CALL_SECONDS)


async def test_repeated_request_id_gets_the_first_operation_and_a_new_one_is_refused(databases, creation):
    name, first, repeated = creation
    assert first.name and repeated.name == first.name
    again = databases.cluster_fields | {"initialUser": {"user": "postgres", "password": PASSWORD}}
    assert await databases.refusal("create", name, again) == "ALREADY_EXISTS"


async def test_cluster_comes_back_with_a_uid_and_without_its_password(databases, cluster):
    found = await databases.get(cluster)
    assert (found["name"], found["state"], found["clusterType"]) == (cluster, "READY", "PRIMARY")
    assert found["uid"] and found["databaseVersion"].startswith("POSTGRES_")
    assert found["networkConfig"]["network"].endswith(databases.target.network.rpartition("/")[2])
    assert PASSWORD not in str(found)


async def test_update_replaces_the_masked_field_and_no_other(databases, cluster):
    before = await databases.do("update", cluster, {"labels": LABELS | {"old": "1"}}, ("labels",))
    body = {"labels": LABELS | {"new": "2"}, "displayName": "not in the mask"}
    after = await databases.do("update", cluster, body, ("labels",))
    assert after["labels"] == body["labels"]
    for field in ("uid", "displayName", "automatedBackupPolicy"):
        assert after.get(field) == before.get(field)


async def test_cluster_runs_one_operation_at_a_time(primary):
    _, state, meanwhile = primary
    assert (state, meanwhile) == ("CREATING", "ABORTED")


async def test_instance_has_an_address_and_keeps_its_cluster_from_being_deleted(databases, cluster, primary):
    (found,) = await databases.client.list_in(cluster, "instance")
    assert (found["name"], found["state"], found["machineConfig"]["cpuCount"]) == (primary[0], "READY", 2)
    assert found["ipAddress"]
    assert await databases.refusal("delete", cluster) == "FAILED_PRECONDITION"


async def test_machine_type_and_cpu_count_must_change_together(databases, primary):
    def machine(cpus):
        return {"machineConfig": {"cpuCount": cpus, "machineType": f"n2-highmem-{cpus}"}}

    both = ("machine_config.cpu_count", "machine_config.machine_type")
    found = await databases.do("update", primary[0], machine(2), both)
    assert found["machineConfig"]["machineType"] == "n2-highmem-2"
    assert await databases.refusal("update", primary[0], machine(4), both[:1]) == "INVALID_ARGUMENT"


async def test_instance_that_is_given_only_a_type_reports_no_count(databases, cluster, primary):
    name, machine = f"{cluster}/instances/pool", {"machineType": "n2-highmem-2"}
    body = {"instanceType": "READ_POOL", "readPoolConfig": {"nodeCount": 1}, "machineConfig": machine}
    found = await databases.do("create", name, body)
    assert found["machineConfig"] == machine and found["ipAddress"]
    assert await databases.do("delete", name) is None


async def test_user_changes_at_once_and_never_shows_its_password(databases, cluster, primary):
    name = f"{cluster}/users/app"
    body = {"userType": "ALLOYDB_BUILT_IN", "password": PASSWORD, "databaseRoles": ["pg_monitor"]}
    assert (await databases.start("create", name, body)).done
    found = await databases.get(name)
    assert found["databaseRoles"] == ["pg_monitor"] and PASSWORD not in str(found)

    assert (await databases.start("update", name, {"password": PASSWORD[::-1]}, ("password",))).done
    assert (await databases.get(name))["databaseRoles"] == ["pg_monitor"]
    await databases.start("update", name, {"databaseRoles": ["pg_read_all_data"]}, ("database_roles",))
    assert (await databases.get(name))["databaseRoles"] == ["pg_read_all_data"]

    assert name in {each["name"] for each in await databases.client.list_in(cluster, "user")}
    assert (await databases.start("delete", name)).done
    assert await databases.get(name) is None


async def test_restored_cluster_names_its_backup(databases, cluster, primary):
    backup, restored = databases.new_name("backups"), databases.new_name()
    taken = await databases.do("create", backup, {"clusterName": cluster, "type": "ON_DEMAND"})
    assert (taken["state"], taken["clusterUid"]) == ("READY", (await databases.get(cluster))["uid"])
    listed = await databases.client.list_in(databases.target.location(), "backup")
    (same,) = (each for each in listed if each["uid"] == taken["uid"])
    assert same["createTime"] and same["expiryTime"] and same["name"].endswith(backup.rpartition("/")[2])
    assert (await databases.do("update", backup, {"labels": LABELS}, ("labels",)))["labels"] == LABELS

    assert (await databases.client.get(cluster, view="CLUSTER_VIEW_CONTINUOUS_BACKUP"))["uid"] == taken[
        "clusterUid"
    ]

    source = {"backupSource": {"backupName": backup}}
    found = await databases.do(
        "restore", restored, databases.cluster_fields | {"labels": LABELS}, options=source
    )
    assert found["labels"] == LABELS
    assert found["backupSource"]["backupName"].endswith(backup.rpartition("/")[2])
    assert await databases.do("delete", restored) is None
    assert await databases.do("delete", backup) is None


async def test_promotion_makes_primaries_of_a_secondary_and_of_its_instance(databases, cluster, primary):
    name = databases.new_name(region=1)
    instance = f"{name}/instances/standby"
    body = databases.cluster_fields | {"secondaryConfig": {"primaryClusterName": cluster}}
    before = await databases.do("createsecondary", name, body)
    assert before["clusterType"] == "SECONDARY"
    assert len((await databases.get(cluster))["primaryConfig"]["secondaryClusterNames"]) == 1
    await databases.do("createsecondary", instance, {"instanceType": "SECONDARY", **SMALLEST})

    after = await databases.do("promote", name)
    assert (after["clusterType"], after["uid"]) == ("PRIMARY", before["uid"])
    assert (await databases.get(instance))["instanceType"] == "PRIMARY"
    assert await databases.do("delete", name, options={"force": True}) is None
    assert await databases.get(instance) is None
