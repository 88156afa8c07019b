"""The emulator behind Google's client. It must refuse what the service refuses, or it would hide our bugs."""

import uuid

import grpc
import pytest
from google.api_core import exceptions
from google.cloud import alloydb_v1beta
from google.cloud.alloydb_v1beta.services.alloy_db_admin.transports import AlloyDBAdminGrpcTransport

from controlplane.sandbox.alloydb import AlloyDBEmulator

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
    assert operation.result(timeout=30).display_name == "New"
    assert len(cloud.accepted) == 1
