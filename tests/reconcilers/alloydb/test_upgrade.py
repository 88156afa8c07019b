"""From the first release to today's code: the objects that it stored are taken over as they are."""

import os
import subprocess
import sys

import pytest
import yaml

from controlplane.install.objects.crds import crds
from controlplane.install.objects.rbac import MANAGER as ACCOUNT
from controlplane.install.objects.rbac import manager_rbac
from controlplane.sandbox.process import Process
from controlplane.sandbox.waiting import eventually
from reconcilers.registry import built_in
from reconcilers.runtime.manager.selection import select
from tests.reconcilers.alloydb.tenant import CLUSTER, CNRM, INSTANCE, POOL, Tenant
from tests.releases import first_release

FLAGS = ("--leader-elect=false", "--address=127.0.0.1:0", "--use-service-account-credentials")


@pytest.fixture(scope="module")
def world(module_new_sandbox):
    sandbox = module_new_sandbox(crds=False)
    sandbox.alloydb.operations.seconds = 0.05
    argv = [sys.executable, "manage.py", "manifests", "--image=example.com/pilothouse:1"]
    printed = subprocess.check_output(argv, cwd=first_release(), env=os.environ | sandbox.env)
    documents = list(yaml.load_all(printed, yaml.CSafeLoader))
    sandbox.install_crds([each for each in documents if each["kind"] == "CustomResourceDefinition"])
    for each in documents:
        if "Role" in each["kind"] or each["kind"] == "ServiceAccount":
            sandbox.api.apply(each)
    return sandbox


@pytest.mark.slow
def test_the_upgrade_changes_no_database(world, manage, tmp_path):
    kubeconfig = f"--kubeconfig={world.kubeconfig_for(world.token_for(ACCOUNT, world.namespace))}"
    argv = [sys.executable, first_release() / "manage.py", "runcontrollers", kubeconfig, *FLAGS]
    old = Process("first release", argv, tmp_path / "old.log", world.env | {"PYTHONPATH": ""})
    tenant = Tenant(world)
    try:
        objects = tenant.four_shapes()
        tenant.cluster("labelled", {"labels": {"team": "a"}})
        tenant.cluster("quiet", {"annotations": {CNRM + "reconcile-interval-in-seconds": "0"}})
        tenant.instance("named", displayName="Reports", **POOL)
        for name in ("labelled", "quiet"):
            tenant.ready(CLUSTER, name)
        # That release cannot settle an instance with a display name, and goes on sending it.
        tenant.says(INSTANCE, "named", "UpdateFailed", "still reports another value")
    finally:
        old.kill()
    tenant.cloud.resources[tenant.path("labelled")]["labels"]["cost-centre"] = "sales"
    tenant.cloud.resources[tenant.path("quiet")]["labels"] = {}
    calls = tenant.mutating_calls

    world.install_crds(crds(built_in()))
    for each in manager_rbac(select(built_in(), "*").enabled, world.namespace, per_controller=True):
        world.api.apply(each)
    manage("runcontrollers", kubeconfig, *FLAGS, sandbox=world)
    for each in (*objects, (CLUSTER, "labelled"), (INSTANCE, "named")):
        tenant.another_pass(*each)
        tenant.ready(*each)
    assert tenant.mutating_calls == calls

    tenant.cluster("labelled")
    theirs = {"cost-centre": "sales", "managed-by-cnrm": "true"}
    eventually(lambda: tenant.cloud.resources[tenant.path("labelled")]["labels"] == theirs)
    tenant.instance("later", **POOL)
    tenant.ready(INSTANCE, "later")
    tenant.delete(INSTANCE, "later")
    tenant.gone(INSTANCE, "later")
