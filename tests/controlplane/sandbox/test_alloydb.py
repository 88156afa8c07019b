"""The emulator behind Google's client. It must refuse what the service refuses, or it would hide our bugs."""

import json
import uuid

import grpc
import pytest
from google.api_core import exceptions
from google.cloud import alloydb_v1beta
from google.cloud.alloydb_v1beta.services.alloy_db_admin.transports import AlloyDBAdminGrpcTransport

from controlplane.sandbox.alloydb import AlloyDBEmulator
from tests.sandbox.replay import Report, replay

EAST, WEST = "projects/p/locations/us-east1", "projects/p/locations/us-west1"
DB, COPY, EMPTY = f"{EAST}/clusters/db", f"{WEST}/clusters/copy", f"{EAST}/clusters/empty"
MAIN = f"{DB}/instances/main"
NETWORK = {"network": "projects/p/global/networks/default"}
REPLICA = NETWORK | {"secondary_config": {"primary_cluster_name": DB}}
POOL = {"instance_type": "READ_POOL", "read_pool_config": {"node_count": 1}}


@pytest.fixture
def cloud():
    with AlloyDBEmulator() as emulator:
        emulator.operations.seconds = 0
        emulator.seed(EMPTY, **NETWORK)
        emulator.seed(DB, **NETWORK, display_name="Hidden", initial_user={"password": "x"})
        emulator.seed(
            MAIN, instance_type="PRIMARY", database_flags={"max_connections": "500", "work_mem": "64"}
        )
        emulator.seed(f"{DB}/instances/pool", **POOL)
        emulator.seed(COPY, network=NETWORK["network"], secondary_config={"primary_cluster_name": DB})
        emulator.seed(f"{COPY}/instances/standby", instance_type="SECONDARY")
        yield emulator


@pytest.fixture
def client(cloud):
    with grpc.insecure_channel(cloud.address) as channel:
        yield alloydb_v1beta.AlloyDBAdminClient(transport=AlloyDBAdminGrpcTransport(channel=channel))


def new(noun, parent, body, identifier="new"):
    return {"parent": parent, f"{noun}_id": identifier, noun: body}


def update(noun, name, path, **body):
    return {noun: {"name": name, **body}, "update_mask": {"paths": [path]}}


@pytest.mark.parametrize(
    ("method", "request_", "error"),
    [
        ("get_instance", {"name": f"{DB}/instances/none"}, exceptions.NotFound),
        ("create_cluster", new("cluster", EAST, NETWORK, "db"), exceptions.AlreadyExists),
        ("create_cluster", new("cluster", EAST, NETWORK, "Bad"), exceptions.InvalidArgument),
        ("create_cluster", new("cluster", WEST, REPLICA), exceptions.InvalidArgument),
        (
            "create_cluster",
            new("cluster", EAST, NETWORK) | {"request_id": str(uuid.UUID(int=0))},
            exceptions.InvalidArgument,
        ),
        ("create_secondary_cluster", new("cluster", EAST, REPLICA), exceptions.FailedPrecondition),
        (
            "create_secondary_cluster",
            new("cluster", WEST, REPLICA | {"initial_user": {"password": "x"}}),
            exceptions.InvalidArgument,
        ),
        ("create_instance", new("instance", f"{EAST}/clusters/none", POOL), exceptions.NotFound),
        ("create_instance", new("instance", EMPTY, POOL), exceptions.FailedPrecondition),
        ("create_instance", new("instance", DB, {"instance_type": "PRIMARY"}), exceptions.FailedPrecondition),
        (
            "create_instance",
            new("instance", COPY, {"instance_type": "SECONDARY"}),
            exceptions.InvalidArgument,
        ),
        ("update_instance", update("instance", MAIN, "instance_type"), exceptions.InvalidArgument),
        ("update_instance", update("instance", MAIN, "ip_address"), exceptions.InvalidArgument),
        (
            "update_instance",
            update("instance", MAIN, "labels", labels={"A": "b"}),
            exceptions.InvalidArgument,
        ),
        (
            "update_cluster",
            update("cluster", DB, "automated_backup_policy.enabled"),
            exceptions.InvalidArgument,
        ),
        ("update_cluster", update("cluster", DB, "labels", etag="stale"), exceptions.Aborted),
        (
            "update_instance",
            update("instance", MAIN, "gce_zone", gce_zone="us-east1-b"),
            exceptions.InvalidArgument,
        ),
        (
            "update_instance",
            update(
                "instance",
                MAIN,
                "observability_config",
                observability_config={"max_query_string_length": 1023},
            ),
            exceptions.InvalidArgument,
        ),
        ("get_user", {"name": f"{DB}/users/none"}, exceptions.NotFound),
        ("create_user", new("user", EMPTY, {"password": "x"}), exceptions.FailedPrecondition),
        ("create_user", new("user", COPY, {"password": "x"}), exceptions.FailedPrecondition),
        ("create_backup", new("backup", EAST, {"cluster_name": EMPTY}), exceptions.FailedPrecondition),
        (
            "restore_cluster",
            new("cluster", EAST, NETWORK) | {"backup_source": {"backup_name": f"{EAST}/backups/none"}},
            exceptions.NotFound,
        ),
        (
            "restore_cluster",
            new("cluster", EAST, NETWORK)
            | {"continuous_backup_source": {"cluster": DB, "point_in_time": {"seconds": 1}}},
            exceptions.InvalidArgument,
        ),
        ("promote_cluster", {"name": DB}, exceptions.FailedPrecondition),
        ("delete_instance", {"name": MAIN}, exceptions.FailedPrecondition),
        ("delete_instance", {"name": f"{COPY}/instances/standby"}, exceptions.FailedPrecondition),
        ("delete_cluster", {"name": COPY}, exceptions.FailedPrecondition),
        ("delete_cluster", {"name": DB, "force": True}, exceptions.FailedPrecondition),
    ],
)
def test_a_call_that_breaks_a_rule_is_refused_and_starts_nothing(cloud, client, method, request_, error):
    with pytest.raises(error):
        getattr(client, method)(request_)
    assert not cloud.accepted


def test_answers_have_the_services_defaults_and_lack_the_unreadable_fields(client):
    cluster = client.get_cluster(name=DB)
    assert not cluster.display_name and not cluster.initial_user
    assert cluster.network.split("/")[1].isdecimal()
    assert (cluster.automated_backup_policy.enabled, cluster.continuous_backup_config.enabled) == (
        False,
        True,
    )
    assert cluster.primary_config.secondary_cluster_names == [COPY]
    main, pool = client.list_instances({"parent": DB, "page_size": 1})
    assert (main.availability_type.name, len(main.nodes), main.machine_config.cpu_count) == ("REGIONAL", 1, 2)
    assert not pool.availability_type and not pool.writable_node
    assert pool.database_flags == {"max_connections": "500"}


def test_one_operation_runs_in_a_cluster_and_a_repeated_request_id_starts_no_other(cloud, client):
    request = update("instance", MAIN, "display_name", display_name="New") | {"request_id": str(uuid.uuid4())}
    client.update_instance(request | {"validate_only": True})
    with cloud.hold(DB):
        operation = client.update_instance(request)
        assert client.update_instance(request).operation.name == operation.operation.name
        assert (operation.metadata.verb, operation.metadata.target) == ("update", MAIN)
        assert client.get_instance(name=MAIN).reconciling
        with pytest.raises(exceptions.Aborted):
            client.delete_instance(name=f"{DB}/instances/pool")
    assert operation.result(timeout=30).name == MAIN
    assert cloud.resources[MAIN]["display_name"] == "New"
    assert len(cloud.accepted) == 1


def test_no_answer_has_an_etag_and_an_instance_keeps_its_display_name_to_itself(client):
    client.update_instance(update("instance", MAIN, "display_name", display_name="New")).result(timeout=30)
    instance = client.get_instance(name=MAIN)
    assert (client.get_cluster(name=DB).etag, instance.etag, instance.display_name) == ("", "", "")


def test_a_second_create_of_a_user_updates_it_and_an_iam_user_gets_its_role_unasked(client):
    for roles, answer in (([], ["alloydbiamuser"]), (["z", "a"], ["a", "alloydbiamuser", "z"])):
        user = {"user_type": "ALLOYDB_IAM_USER", "database_roles": roles}
        assert client.create_user(new("user", DB, user)).database_roles == answer
    assert not client.create_user(new("user", DB, {"password": "x"}, "app")).password


def test_an_operations_response_names_a_cluster_by_project_number_and_a_get_by_id(client):
    backup = client.create_backup(new("backup", EAST, {"cluster_name": DB})).result(timeout=30)
    assert backup.cluster_name.split("/")[1].isdecimal()
    assert client.get_backup(name=backup.name).cluster_name == DB
    secondary = client.create_secondary_cluster(new("cluster", WEST, REPLICA)).result(timeout=30)
    assert secondary.secondary_config.primary_cluster_name == backup.cluster_name
    assert client.get_cluster(name=secondary.name).secondary_config.primary_cluster_name == DB


def test_a_replay_lists_each_field_and_error_that_differs(tmp_path):
    def exchange(name, message):
        answer = {"error": {"code": 404, "status": "NOT_FOUND", "message": message}}
        return f"GET https://alloydb.googleapis.com/v1beta/{name}\n\n404 Not Found\n\n{json.dumps(answer)}\n"

    recording, report = tmp_path / "two.log", Report()
    exchanges = [exchange(DB, f"Resource '{DB}' was not found"), exchange(COPY, "other words")]
    recording.write_text("---\n".join(exchanges), newline="\r\n")
    replay(recording, report)
    (difference,) = report.differences
    assert report.calls == 2 and "call 2, GetCluster: error.message: recorded 'other words'" in difference
