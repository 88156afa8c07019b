"""Faults staged in a sandbox. For each, `why` and the API must name the true cause first."""

import json
import shlex
from contextlib import ExitStack

import pytest

from controlplane.install.objects.rbac import identity
from controlplane.sandbox.waiting import eventually
from reconcilers import registry
from reconcilers.runtime.manager.leader import LEASE_NAME
from reconcilers.runtime.manager.permissions import manager_grants
from reconcilers.runtime.process import clock
from reconcilers.runtime.sdk.descriptor import PAUSED
from tests.dashboard.world import Visitor, World, secret_password
from tests.reconcilers.eventing.cluster import DELETE


@pytest.fixture(scope="module")
def world(module_new_sandbox, module_manage):
    world = World(module_new_sandbox(), module_manage)
    world.web = world.start_web()
    world.sandbox.create_namespace("shop")
    world.admin = Visitor(world.web.url, world.sandbox.token)
    return world


def assert_first_cause(world, target, subject, reason, words, step):
    """Waits until the API says so. The command must then say so at its first try."""
    kind, name = target.split("/")

    def first(answer):
        cause = answer["causes"][0]
        assert (f"{cause['subject']['kind']}/{cause['subject']['name']}", cause["reason"]) == (
            subject,
            reason,
        )
        assert words in cause["message"] and step in cause["nextStep"]
        return cause

    eventually(lambda: first(world.admin.json(f"resources/{kind}/shop/{name}/")))
    command = world.run("why", target, "-n", "shop", "-o", "json")
    assert command.wait() == 0, command.log
    return first(json.loads(command.log))


class TestWithAHealthyManager:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def faults(cls, world):
        manager, pubsub = world.start_manager(), world.sandbox.pubsub
        with ExitStack() as stack:
            stack.callback(manager.stop)
            stack.enter_context(
                pubsub.fail("CreateTopic", "PERMISSION_DENIED", "no role", matching="bkr_shop_denied")
            )
            stack.enter_context(
                pubsub.fail("DeleteSubscription", "UNAVAILABLE", "it is down", matching="undeletable")
            )
            world.broker("shop")
            world.broker("shop", "denied")
            world.trigger("shop", "behind-denied", "denied")
            world.trigger("shop", "orphan", "absent")
            world.trigger(
                "shop",
                "no-service",
                subscriber={"ref": {"apiVersion": "v1", "kind": "Service", "name": "mail"}},
            )
            needed = {"apiVersion": "eventing.knative.dev/v1", "kind": "Trigger", "name": "behind-denied"}
            world.trigger("shop", "chained", annotations={"knative.dev/dependency": json.dumps(needed)})
            world.trigger("shop", "invalid", "denied", delivery={"backoffDelay": "5s"})
            world.trigger("shop", "paused", annotations={PAUSED: "true"})
            world.cluster("shop", "ledger", secret_password("ledger-password"))
            world.instance("shop", "primary", "ledger")
            for name in ("healthy", "held", "undeletable"):
                world.trigger("shop", name, annotations=DELETE)
                world.api.wait("Trigger", name, "shop")
            finalizers = json.dumps(
                [{"op": "add", "path": "/metadata/finalizers/-", "value": "example.com/backup"}]
            )
            flags = ["--type=json", "--field-manager=backup-operator", "-p", finalizers]
            world.sandbox.kubectl("patch", "trigger", "held", "-n", "shop", *flags)
            for name in ("held", "undeletable"):
                world.api.delete("Trigger", name, "shop")
            yield

    @pytest.mark.parametrize(
        ("target", "subject", "reason", "words", "step"),
        [
            (
                "trigger/behind-denied",
                "Broker/denied",
                "TopicCreationFailed",
                "no role",
                "doctor --checks=google-manager",
            ),
            ("trigger/orphan", "Broker/absent", "BrokerDoesNotExist", "does not exist", "Create the Broker"),
            (
                "trigger/no-service",
                "Service/mail",
                "SubscriberNotFound",
                "does not exist",
                "Create the Service",
            ),
            (
                "trigger/chained",
                "Broker/denied",
                "TopicCreationFailed",
                "no role",
                "doctor --checks=google-manager",
            ),
            (
                "trigger/invalid",
                "Trigger/invalid",
                "InvalidSpec",
                "spec.delivery.backoffDelay",
                "Correct the",
            ),
            ("trigger/paused", "Trigger/paused", "Paused", PAUSED, f"paused -n shop {PAUSED}-"),
            (
                "alloydbinstance/primary",
                "Secret/ledger-password",
                "DependencyNotFound",
                "not exist",
                "Create",
            ),
            (
                "trigger/undeletable",
                "Trigger/undeletable",
                "FinalizerPending",
                "it is down",
                "tried again by itself",
            ),
        ],
    )
    def test_true_cause_comes_first(self, world, target, subject, reason, words, step):
        assert_first_cause(world, target, subject, reason, words, step)

    def test_foreign_finalizer_is_named_with_its_owner_and_a_command_that_works(self, world):
        words = "example.com/backup, of backup-operator"
        cause = assert_first_cause(
            world, "trigger/held", "Trigger/held", "FinalizerPending", words, "kubectl patch"
        )
        world.sandbox.kubectl(*shlex.split(cause["nextStep"].partition("kubectl ")[2]))
        assert world.api.get("Trigger", "held", "shop") is None

    def test_missing_broker_is_no_link_and_its_name_never_reaches_a_command(self, world):
        namespace = world.namespace()
        world.trigger(namespace, "odd", "$(id)")
        cause = world.shown("Trigger", namespace, "odd", health="Failing")["causes"][0]
        assert not cause["subjectSeen"] and "$(id)" not in cause["nextStep"]
        assert "/resources/Broker/shop/absent/" not in world.admin.get("/").text

    def test_paused_trigger_whose_broker_is_gone_is_not_ready(self, world):
        namespace = world.namespace()
        world.broker(namespace)
        world.trigger(namespace, "one")
        world.api.wait("Trigger", "one", namespace)
        world.trigger(namespace, "one", annotations={PAUSED: "true"})
        world.api.delete("Broker", "default", namespace)
        eventually(
            lambda: (
                len(world.shown("Trigger", namespace, "one", health="Progressing", stale=True)["causes"]) == 2
            )
        )
        assert [
            each["name"] for each in world.admin.rows("resources/", namespace=namespace, paused=True)
        ] == ["one"]
        command = world.run("why", "trigger", "one", "-n", namespace)
        assert (
            command.wait() == 0 and "is Paused" in command.log and "Also: BrokerDoesNotExist" in command.log
        )
        assert "check that its class" not in command.log

    def test_broker_that_another_controller_left_ready_says_whose_word_that_is(self, world):
        world.sandbox.create_namespace("left")
        broker = world.broker("left", cls="MTChannelBasedBroker")
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": clock.timestamp()}
        head = {key: broker[key] for key in ("apiVersion", "kind")}
        metadata = {"name": "default", "namespace": "left"}
        world.api.apply(head | {"metadata": metadata, "status": {"conditions": [ready]}}, "mt", "status")
        command = world.run("why", "broker/default", "-n", "left")
        assert command.wait() == 0
        assert "Pilothouse does not serve it. This is the status that mt last wrote" in command.log
        assert "spec.eventing.brokerClasses" in command.log
        world.api.delete("Broker", "default", "left")

    def test_namespace_and_cluster_are_grouped_as_on_the_overview(self, world):
        everything = world.run("why", "-A", "-o", "json", "--exit-code")
        shop, empty = world.run("why", "-n", "shop"), world.run("why", "dm", "-n", "shop", "--exit-code")
        assert (everything.wait(), shop.wait(), empty.wait()) == (3, 0, 0)
        told = [each["id"] for each in json.loads(everything.log)["causes"]]
        assert told[0] == "workloaddown-runbroker"
        assert told == [each["id"] for each in world.admin.json("overview/")["causes"]]
        assert (
            "Root cause: TopicCreationFailed, Broker shop/denied" in shop.log
            and "Holds up 1 Broker, " in shop.log
        )
        assert empty.log == "There are no objects in shop\n"

    def test_context_picks_the_cluster_and_the_namespace(self, world):
        kubeconfig = world.sandbox.kubeconfig_for()
        config = json.loads(kubeconfig.read_text())
        config["contexts"].append(
            {"name": "shop", "context": {**config["contexts"][0]["context"], "namespace": "shop"}}
        )
        kubeconfig.write_text(json.dumps(config))
        right, wrong = (
            world.run("why", "broker/default", f"--kubeconfig={kubeconfig}", f"--context={each}")
            for each in ("shop", "shpo")
        )
        assert right.wait() == 0 and "Broker shop/default is" in right.log
        assert wrong.wait() == 1 and "shpo" in wrong.log and len(wrong.log.splitlines()) == 1

    def test_text_gives_the_cause_and_then_the_way_to_it(self, world):
        world.api.wait("AlloyDBCluster", "ledger", "shop", status="False", reason="DependencyNotFound")
        world.api.wait("AlloyDBInstance", "primary", "shop", status="False")
        command = world.run("why", "AlloyDBInstances/primary", "-n", "shop")
        assert command.wait() == 0
        lines = [line.strip() for line in command.log.splitlines() if line.strip()]
        assert lines[1] == "Root cause: DependencyNotFound, Secret shop/ledger-password"
        assert lines[-2].startswith("└── AlloyDBCluster shop/ledger") and lines[-1].startswith("└── Secret")

    def test_namespace_defaults_to_that_of_the_kubeconfigs_context(self, world):
        kubeconfig = world.sandbox.kubeconfig_for()
        config = json.loads(kubeconfig.read_text())
        config["contexts"][0]["context"]["namespace"] = "shop"
        kubeconfig.write_text(json.dumps(config))
        command = world.run("why", "broker/default", f"--kubeconfig={kubeconfig}")
        assert command.wait() == 0 and "Broker shop/default is" in command.log

    def test_tenant_gets_an_answer_and_is_told_what_was_not_checked(self, world):
        kubeconfig = world.sandbox.kubeconfig_for(world.user("shop").token)
        command = world.run("why", "broker/default", "-n", "shop", f"--kubeconfig={kubeconfig}")
        assert command.wait() == 0
        assert "Broker shop/default is Ready" in command.log and "the controllers' states" in command.log
        assert "Warning: BrokerCellReady" in command.log

    @pytest.mark.parametrize(
        ("target", "code", "words"),
        [
            ("trigger/", 2, "write KIND/NAME"),
            ("triger/a", 2, "did you mean 'Trigger'"),
            ("trigger/a", 1, "does not exist"),
        ],
    )
    def test_wrong_argument_is_one_line(self, world, target, code, words):
        command = world.run("why", target)
        assert command.wait() == code
        assert words in command.log and len(command.log.splitlines()) == 1


@pytest.mark.slow
class TestWhenTheControllerDoesNotAct:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def objects(cls, world):
        world.broker("shop", "unseen")
        world.trigger("shop", "unseen", "unseen")
        world.cluster("shop", "unseen", secret_password("none"))

    def test_no_manager(self, world):
        assert_first_cause(
            world, "trigger/unseen", "Controller/trigger-controller", "NoManager", "No manager", "Start"
        )
        told = world.user("shop").json("resources/Trigger/shop/unseen/")["causes"][0]
        assert (told["reason"], told["subject"]["kind"]) == ("NotReconciled", "Trigger")
        assert "Ask whoever runs" in told["nextStep"]
        ready = {"observedGeneration": 1, "conditions": [{"type": "Ready", "status": "True"}]}
        world.broker("shop", "left")
        world.api.patch(
            "Broker", "left", "shop", {"metadata": {"finalizers": ["brokers.eventing.knative.dev"]}}
        )
        world.api.patch_status("Broker", "left", "shop", ready)
        command = world.run("why", "broker/left", "-n", "shop", "--exit-code")
        assert command.wait() == 3 and "was Ready when" in command.log and "NoManager" in command.log

    def test_gated_off_disabled_and_without_a_leader(self, world):
        lease = {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": LEASE_NAME, "namespace": world.sandbox.namespace},
            "spec": {
                "holderIdentity": "gone",
                "leaseDurationSeconds": 3600,
                "renewTime": clock.micro_timestamp(),
            },
        }
        world.api.apply(lease)
        flags = [
            "--feature-gates=AlloyDB=false",
            "--controllers=*,-broker",
            "--leader-elect-lease-duration=60m",
        ]
        with world.start_manager(*flags):
            gated = (
                "Controller/alloydb-cluster-controller",
                "ControllerGated",
                "gated",
                "--feature-gates=AlloyDB=true",
            )
            assert_first_cause(world, "alloydbcluster/unseen", *gated)
            disabled = (
                "Controller/broker-controller",
                "ControllerDisabled",
                "--controllers",
                "broker-controller",
            )
            assert_first_cause(world, "broker/unseen", *disabled)
            assert_first_cause(
                world, "trigger/unseen", "Controller/trigger-controller", "NoLeader", "leader", "leases"
            )

    def test_controller_lacks_a_permission(self, world):
        namespace = world.sandbox.namespace
        grants = [
            each
            for each in manager_grants(registry.load().descriptors, per_controller=False)
            if (each.kind.name, each.verbs) != ("Broker", ("get", "patch"))
        ]
        for document in identity("weak", "weak", namespace, grants):
            world.api.apply(document)
        kubeconfig = world.sandbox.kubeconfig_for(world.sandbox.token_for("weak", namespace))
        with world.start_manager(
            "--controllers=broker,trigger", "--leader-elect=false", f"--kubeconfig={kubeconfig}"
        ):
            denied = (
                "Controller/broker-controller",
                "PermissionDenied",
                'cannot patch resource "brokers"',
                "manifests",
            )
            assert_first_cause(world, "trigger/unseen", *denied)

    def test_control_plane_is_unmanaged(self, world):
        document = {
            "apiVersion": "pilothouse.dev/v1alpha1",
            "kind": "ControlPlane",
            "metadata": {"name": "cluster"},
        }
        world.api.apply({**document, "spec": {"managementState": "Unmanaged"}})
        with world.start_manager("--controllers=broker", "--leader-elect=false"):
            # A Broker that says Ready is not left looking healthy on the Overview.
            def held_up():
                groups = (
                    each
                    for each in world.admin.json("overview/")["causes"]
                    if each["cause"]["reason"] == "Unmanaged"
                )
                return {
                    row["health"]
                    for each in groups
                    for row in world.admin.rows("resources/", cause=each["id"])
                }

            eventually(lambda: "Ready" in held_up())
            assert_first_cause(
                world, "broker/unseen", "Controller/broker-controller", "Unmanaged", "paused", '"Managed"'
            )
