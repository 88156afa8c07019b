from pathlib import Path

import pytest
import yaml

from tests.reconcilers.alloydb.tenant import (
    CLUSTER,
    INSTANCE,
    MANAGER,
    POOL,
    Tenant,
    cluster_spec,
    document,
    instance_spec,
)

EXAMPLES = Path(__file__).parents[2] / "examples" / "alloydb"


@pytest.fixture(scope="module")
def world(module_new_sandbox):
    sandbox = module_new_sandbox()
    sandbox.alloydb.operations.seconds = 0.05
    return sandbox


@pytest.fixture
def plan(world, manage):
    def plan(*args):
        command = manage("plan", *map(str, args), sandbox=world)
        return command.wait(), command.log

    return plan


def test_plan_says_what_the_controllers_then_do(world, manage, plan, tmp_path):
    code, output = plan("-f", EXAMPLES)
    assert code == 0
    assert "AlloyDBCluster default/orders: create projects/pilothouse-sandbox/" in output
    assert "  + spec.initialUser.password: (sensitive)\n" in output
    assert "Plan: 3 create." in output and "change-me" not in output
    assert world.alloydb.count("Create*") == 0 and world.api.list(CLUSTER) == []

    manage(*MANAGER, sandbox=world)
    world.kubectl("apply", "-f", EXAMPLES)
    world.api.wait(INSTANCE, "orders-reports", "default")
    edited = tmp_path / "edited.yaml"
    text = (EXAMPLES / "orders.yaml").read_text()
    edited.write_text(
        text.replace("cpuCount: 4", "cpuCount: 8").replace("change-me", "changed").replace("team:", "owner:")
    )
    code, output = plan("-f", edited)
    assert code == 0
    assert "  ~ spec.machineConfig.cpuCount: 4 -> 8\n  update mask: machine_config.cpu_count\n" in output
    assert '-> {"managed-by-cnrm": "true", "owner": "checkout"}' in output
    assert "update mask: labels, initial_user\n" in output
    assert "Plan: 2 update, 1 unchanged." in output and "before-real-use" not in output
    assert world.alloydb.count("Update*") == 0


def test_plan_names_each_refusal_and_goes_on_to_the_other_objects(world, plan, tmp_path):
    tenant = Tenant(world)
    tenant.seed_cluster()
    tenant.seed_cluster("older")

    def cluster(name, **spec):
        return document(CLUSTER, name, cluster_spec(tenant.name, **spec), tenant.name)

    documents = [
        cluster("db"),
        cluster("twin", resourceID="db"),
        cluster("older", databaseVersion="POSTGRES_17"),
        cluster("typo", dispayName="x"),
        cluster("restored", restoreBackupSource={}),
        cluster("unseen"),
        document(INSTANCE, "pool", instance_spec(**POOL), tenant.name),
        document("alloydbinstance", "lower", {}),
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "pin"}, "stringData": {"password": 1234}},
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "\x1b[2J"}},
    ]
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(documents))
    with world.alloydb.fail("GetCluster", matching="unseen"):
        code, output = plan("-f", tmp_path / "all.yaml")
    assert code == 1
    for expected in (
        f"db: adopt {tenant.path()}\n",
        f"already managed by AlloyDBCluster {tenant.name}/db",
        '! spec.databaseVersion: is immutable: it is "POSTGRES_16", not "POSTGRES_17"',
        "! spec.dispayName: is not supported",
        "! spec.restoreBackupSource: is not supported",
        "unseen: unknown\n  ! AlloyDB did not answer: UNAVAILABLE",
        "not at once: waiting for cluster db to have a PRIMARY instance",
        "write AlloyDBInstance in",
        "ConfigMap \\x1b[2J: skip",
        "Secret default/pin: refuse",
        "Plan: 1 create, 1 adopt, 6 refuse, 1 unknown, 1 skip.",
    ):
        assert expected in output
    assert tenant.mutating_calls == 0
