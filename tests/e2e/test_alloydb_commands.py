import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from controlplane.sandbox.binaries import program
from controlplane.sandbox.waiting import eventually
from tests.reconcilers.alloydb.tenant import (
    BACKUP,
    CLUSTER,
    CNRM,
    INSTANCE,
    MANAGER,
    POOL,
    USER,
    Tenant,
    apply_policy,
    cluster_spec,
    document,
    instance_spec,
    secondary_of,
)

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples" / "alloydb"


@pytest.fixture(scope="module")
def world(module_new_sandbox):
    sandbox = module_new_sandbox(controller_manager=True)
    sandbox.alloydb.operations.seconds = 0.05
    return sandbox


@pytest.fixture(scope="module")
def manager(world, module_manage):
    return module_manage(*MANAGER, sandbox=world)


@pytest.fixture
def shell(world, tmp_path):
    """Runs commands as the docs write them."""
    functions = f'pilothouse() {{ {sys.executable} manage.py "$@"; }}; '
    functions += f'kubectl() {{ {program("kubectl")} --cache-dir={tmp_path} "$@"; }}\n'

    def run(script):
        argv = ["bash", "-e", "-o", "pipefail", "-c", functions + script]
        return subprocess.run(
            argv, cwd=ROOT, env=os.environ | world.env, capture_output=True, text=True, timeout=120
        )

    return run


@pytest.fixture
def plan(world, manage):
    def plan(*args):
        command = manage("plan", *map(str, args), sandbox=world)
        return command.wait(), command.log

    return plan


def test_plan_says_what_the_controllers_then_do(world, manager, plan, tmp_path):
    code, output = plan("-f", EXAMPLES)
    assert code == 0
    assert "AlloyDBCluster default/orders: create projects/pilothouse-sandbox/" in output
    assert "  + spec.initialUser.password: (sensitive)\n" in output
    assert "Plan: 5 create." in output and "change-me" not in output
    assert world.alloydb.count("Create*") == 0 and world.api.list(CLUSTER) == []

    world.kubectl("apply", "-f", EXAMPLES)
    for each in ((INSTANCE, "orders-reports"), (USER, "orders-app"), (BACKUP, "orders-first")):
        world.api.wait(*each, "default")
    edited = tmp_path / "edited.yaml"
    text = (EXAMPLES / "orders.yaml").read_text()
    edited.write_text(
        text.replace("cpuCount: 4", "cpuCount: 8").replace("change-me", "changed").replace("team:", "owner:")
    )
    code, output = plan("-f", edited)
    assert code == 0
    assert "  ~ spec.machineConfig.cpuCount: 4 -> 8\n  update mask: machine_config.cpu_count\n" in output
    assert '-> {"managed-by-cnrm": "true", "owner": "checkout", "pilothouse-namespace": "default"}' in output
    assert "update mask: labels, initial_user\n" in output
    assert "Plan: 2 update, 3 unchanged." in output and "before-real-use" not in output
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
        "! spec.restoreBackupSource.backupNameRef: is required",
        "unseen: unknown\n  ! AlloyDB did not answer: UNAVAILABLE",
        "not at once: waiting for cluster db to have a PRIMARY instance",
        "write AlloyDBInstance in",
        "ConfigMap \\x1b[2J: skip",
        "Secret default/pin: refuse",
        "Plan: 1 create, 1 adopt, 6 refuse, 1 unknown, 1 skip.",
    ):
        assert expected in output
    assert tenant.mutating_calls == 0


def test_plan_warns_of_a_promotion_and_of_what_abandon_does_not_keep(world, manager, plan, tmp_path):
    tenant = Tenant(world)
    tenant.cluster("copy", **secondary_of("db"))
    tenant.instance("standby", "copy", instanceType=None, instanceTypeRef={"name": "copy"})
    tenant.ready_pair()
    tenant.ready(INSTANCE, "standby")
    abandon = {CNRM + "deletion-policy": "abandon"}
    documents = [
        document(
            CLUSTER,
            "copy",
            cluster_spec(tenant.name, **secondary_of("db", clusterType="PRIMARY")),
            tenant.name,
        ),
        document(CLUSTER, "db", cluster_spec(tenant.name), tenant.name, annotations=abandon),
        tenant.get(INSTANCE, "standby"),
    ]
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(documents))
    code, output = plan("-f", tmp_path / "all.yaml")
    assert code == 0 and "Plan: 1 promote, 2 unchanged." in output
    assert "warning: a promotion cannot be undone" in output
    assert "still deletes these instances and users: main\n" in output


def test_applying_an_export_adopts_everything_and_changes_nothing(world, manager, shell):
    tenant = Tenant(world)
    tenant.seed_cluster(
        labels={"cost-centre": "sales", "not-for-kubernetes": "ends-"},
        initial_user={"password": "hunter2"},
        automated_backup_policy={"enabled": True, "quantity_based_retention": {"count": 3}},
    )
    public = {"enable_public_ip": True, "authorized_external_networks": [{"cidr_range": "203.0.113.0/24"}]}
    tenant.seed_instance(labels={}, network_config=public, database_flags={"log_connections": "on"})
    pool = {"instance_type": "READ_POOL", "read_pool_config": {"node_count": 2}}
    tenant.seed_instance("pool", observability_config={"enabled": True}, **pool)
    built_in = {"user_type": "ALLOYDB_BUILT_IN", "password": "hunter3"}
    iam = {"user_type": "ALLOYDB_IAM_USER", "database_roles": ["alloydbiamuser"]}
    tenant.users().update(
        {"app_rw": built_in, "app-rw": built_in, "ann@example.com": iam, "odd name": built_in}
    )
    tenant.users()["team@example.com"] = {"user_type": 3}

    exported = shell(f"pilothouse export {tenant.path()} -n {tenant.name}")
    assert exported.returncode == 0 and "hunter" not in exported.stdout
    assert "users/odd name is left out" in exported.stderr
    assert "IAM groups and their members are left out: team@example.com" in exported.stderr
    (rule,) = re.findall(r"spec.alloydb.allowedProjects of the ControlPlane: (.*)\.", exported.stderr)
    apply_policy(world, allowedProjects=[yaml.safe_load(rule)])
    world.kubectl("apply", "-f-", stdin=exported.stdout)
    objects = [(each["kind"], each["metadata"]["name"]) for each in yaml.safe_load_all(exported.stdout)]
    assert len({tenant.ready(*each)["status"]["name"] for each in objects}) == 7
    assert tenant.mutating_calls == 0

    assert "does not exist" in shell(f"pilothouse export {tenant.path('none')}").stderr
    assert "write projects/PROJECT/locations/LOCATION/clusters/ID" in shell("pilothouse export db").stderr


def test_the_docs_lead_from_a_deleted_namespace_to_its_restored_database(world, manager, shell):
    page = (ROOT / "docs" / "alloydb-recovery.md").read_text()
    section = page.partition("## Recover a deleted namespace")[2].partition("\n## ")[0]
    # The other tests have the example's names, in the namespace `default`.
    examples = (EXAMPLES / "orders.yaml").read_text().replace("europe-west1", "europe-west4")
    steps = "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL)).replace(
        "europe-west1", "europe-west4"
    )
    cloud, name = world.alloydb, f"projects/{world.project}/locations/europe-west4/clusters/orders"
    (moved := world.directory / "orders.yaml").write_text(examples)
    world.kubectl("apply", "-n", world.create_namespace("shop"), "-f", moved)
    for each in ((INSTANCE, "orders-reports"), (USER, "orders-app"), (BACKUP, "orders-first")):
        world.api.wait(*each, "shop")
    cloud.contents(name)["rows"] = 42
    world.kubectl("delete", "namespace", "shop")
    assert name not in cloud.resources

    done = shell(steps.replace("examples/alloydb", str(moved)))
    assert done.returncode == 0, done.stderr
    assert cloud.contents(name)["rows"] == 42
    world.api.wait(BACKUP, "orders-first", "shop")


def test_the_recovery_that_the_docs_walk_through_brings_the_data_back(world, manager, shell):
    page = (ROOT / "docs" / "alloydb-recovery.md").read_text()
    section = page.partition("## Recover a deleted cluster")[2].partition("\n## ")[0]
    take_backup = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)[0]
    steps = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
    cloud, name = world.alloydb, f"projects/{world.project}/locations/europe-west1/clusters/orders"
    world.kubectl("apply", "-f", EXAMPLES)
    for each in ((INSTANCE, "orders-reports"), (USER, "orders-app"), (BACKUP, "orders-first")):
        world.api.wait(*each, "default")
    cloud.contents(name)["rows"] = 42
    assert shell(f"NS=default\n{take_backup}").returncode == 0
    world.api.patch("v1/Secret", "orders-app", "default", {"stringData": {"password": "after-the-backup"}})
    eventually(lambda: cloud.contents(name)["users"]["orders-app"]["password"] == "after-the-backup")
    Tenant(world).delete_by_hand(name)

    assert len(steps) == 3
    for step in steps:
        done = shell(f"NS=default\n{step}")
        assert done.returncode == 0, done.stderr
    assert cloud.contents(name)["rows"] == 42 and f"{name}/instances/orders-primary" in cloud.resources
    eventually(lambda: cloud.contents(name)["users"]["orders-app"]["password"] == "after-the-backup")
