"""What `doctor` says that the defaults stop, and that its patch mends it."""

import json
import shlex

from tests.controlplane.webhook.objects import control_plane, mapping
from tests.reconcilers.alloydb.tenant import CLUSTER, INSTANCE, cluster_spec, document, instance_spec


def test_doctor_lists_what_the_defaults_stop_and_its_one_patch_keeps_the_rules_that_are_there(
    new_sandbox, manage
):
    def warnings():
        command = manage("doctor", "--checks=upgrade", "-ojson", sandbox=sandbox)
        assert command.wait() == 0
        findings = json.loads(command.log)["findings"]
        return {each["message"]: each["fix"] for each in findings if each["result"] == "warning"}

    sandbox = new_sandbox()
    api, there = sandbox.api, {"namespaces": ["other"], "projects": ["other"]}
    api.apply(control_plane(alloydb={"allowedProjects": [there]}))
    for namespace in ("new", "old"):
        api.apply(document(CLUSTER, "db", cluster_spec(namespace), sandbox.create_namespace(namespace)))
    api.apply(document(INSTANCE, "main", instance_spec(), "new"))
    api.apply(document(CLUSTER, "home", cluster_spec(sandbox.project), "new"))
    api.patch_status(CLUSTER, "db", "old", {"externalRef": "projects/old/locations/us-east1/clusters/db"})
    api.apply(mapping("shop.example.com", "new"))

    *found, _ = listed = warnings()
    assert sorted(each.split(" ")[:2] for each in found) == [
        ["AlloyDBCluster", "new/db"],
        ["AlloyDBInstance", "new/main"],
        ["DomainMapping", "new/shop.example.com"],
        ["namespace", "old"],
    ]
    sandbox.kubectl(*shlex.split([*listed.values()][-1])[1:])
    (claim,) = (shlex.split(each)[1] for each in listed.values() if each.startswith("echo"))
    sandbox.kubectl("create", "-f-", stdin=claim)
    assert warnings() == {}
    rules = api.get("ControlPlane", "cluster")["spec"]["alloydb"]["allowedProjects"]
    assert [each["namespaces"] for each in rules] == [["other"], ["new"], ["old"]]
