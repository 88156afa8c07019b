"""Stages faults, and carries out each one's next step as it is shown."""

import re
import subprocess

import pytest

from controlplane.sandbox.authority import Authority
from controlplane.sandbox.gateway import ROUTE_KINDS, gateway_document, route_crd
from controlplane.sandbox.waiting import eventually
from reconcilers.api import PAUSED, ControlPlane, Fault
from reconcilers.domainmapping import leftovers
from reconcilers.domainmapping.types import Gateway, ReferenceGrant
from reconcilers.registry import built_in
from tests.dashboard.world import World
from tests.reconcilers.alloydb.tenant import (
    BACKUP,
    CLUSTER,
    CNRM,
    INSTANCE,
    PROTECTION,
    USER,
    Tenant,
    from_backup,
)
from tests.reconcilers.domainmapping import test_controller as mappings
from tests.reconcilers.eventing.sources import BROKER, ping_source

SERVICE = {"ref": {"apiVersion": "v1", "kind": "Service", "name": "mail"}}
OTHER_KEY = {"valueFrom": {"secretKeyRef": {"name": "pg", "key": "pass.word"}}}
PROTECTED = {"annotations": {PROTECTION: "true"}}
GONE = "gone"
STAGED = []


@pytest.fixture(scope="module")
def world(module_new_sandbox, module_manage):
    sandbox = module_new_sandbox(
        controller_manager=True,
        extra_crds=[route_crd(each) for each in (*ROUTE_KINDS[:2], Gateway.KIND, ReferenceGrant.KIND)],
    )
    sandbox.alloydb.operations.seconds = 0.05
    world = World(sandbox, module_manage).open()
    world.data_plane = world.run(
        "runbroker",
        f"--address={sandbox.broker_address}",
        PILOTHOUSE_BROKER_TUNING="reports.window_seconds=3",
    )
    return world


def staged(reason, ends="Ready"):
    """Marks a function that stages the fault in a new namespace, and returns the kind and name of the object."""

    def register(stage):
        STAGED.append(pytest.param(reason, stage, ends, id=stage.__name__))
        return stage

    return register


def first_cause(world, kind, namespace, name, reason, words=""):
    def told():
        detail = world.shown(kind, namespace or "-", name)
        cause = detail["causes"][0]
        # A deletion's cause is its finalizer, and the step is for the reason that holds it.
        assert reason == (detail if cause["reason"] == "FinalizerPending" else cause)["reason"]
        assert words in cause["message"]
        return cause

    return eventually(told)


def with_a_backup(at):
    at.ready_pair()
    at.ready(USER, at.user()["metadata"]["name"])
    at.cloud.contents(at.path())["rows"] = 42
    at.ready(BACKUP, at.backup()["metadata"]["name"])


def lose(at, kind, name, path):
    at.delete_by_hand(path)
    at.poke(kind, name)
    at.says(kind, name, "DataLost")
    return kind, name


@staged("BrokerDoesNotExist")
def broker_is_missing(world, at):
    world.trigger(at.name, "one")
    return "Trigger", "one"


def trigger_with(world, at, **options):
    world.broker(at.name)
    world.trigger(at.name, "one", **options)
    return "Trigger", "one"


@staged("SubscriberNotFound")
def subscriber_is_a_missing_service(world, at):
    return trigger_with(world, at, subscriber=SERVICE)


@staged("SubscriberNotFound")
def subscriber_is_a_missing_broker(world, at):
    return trigger_with(world, at, subscriber={"ref": {**BROKER, "name": "next"}})


@staged("DeadLetterSinkNotFound")
def dead_letter_sink_is_missing(world, at):
    return trigger_with(world, at, delivery={"deadLetterSink": SERVICE})


@staged("SinkNotFound")
def sink_is_a_missing_broker(world, at):
    world.api.apply(ping_source(at.name, "one", schedule="@yearly", sink={"ref": {**BROKER, "name": "next"}}))
    return "PingSource", "one"


@staged("DependencyDoesNotExist")
def dependency_is_missing(world, at):
    needed = '{"apiVersion": "v1", "kind": "Service", "name": "mail"}'
    return trigger_with(world, at, annotations={"knative.dev/dependency": needed})


@staged("Paused")
def reconciling_is_paused(world, at):
    return trigger_with(world, at, annotations={PAUSED: "true"})


@staged("DeliveryPaused")
def delivery_is_paused(world, at):
    return trigger_with(world, at, annotations={"pilothouse.dev/delivery": "paused"})


@staged("Paused")
def changes_are_paused(world, at):
    at.cluster(metadata={"annotations": {f"{CNRM}actuation-mode": "Paused"}})
    return CLUSTER, "db"


@staged("DependencyNotFound")
def secret_of_a_new_cluster_is_missing(world, at):
    at.cluster(initialUser={"password": OTHER_KEY})
    return CLUSTER, "db"


@staged("DeletionProtected", GONE)
def deletion_is_protected(world, at):
    at.ready(CLUSTER, at.cluster(metadata=PROTECTED)["metadata"]["name"])
    at.delete(CLUSTER, "db")
    return CLUSTER, "db"


@staged("DeleteFailed", GONE)
def cluster_still_has_an_instance(world, at):
    at.ready(CLUSTER, at.cluster()["metadata"]["name"])
    at.seed_instance()
    at.delete(CLUSTER, "db")
    return CLUSTER, "db"


@staged("DataLost")
def backup_is_lost(world, at):
    with_a_backup(at)
    return lose(at, BACKUP, "saved", at.backup_path())


@pytest.mark.parametrize(("reason", "stage", "ends"), STAGED)
def test_the_command_heals_it_and_changes_nothing_else(world, reason, stage, ends):
    at = Tenant(world.sandbox)
    kind, name = stage(world, at)
    cause = first_cause(world, kind, at.name, name, reason)

    def others():
        listed = (
            each
            for shape in ("Broker", "Trigger", CLUSTER, INSTANCE, USER)
            for each in world.api.list(shape, at.name)
        )
        named = {(each["kind"], each["metadata"]["name"]): each["metadata"] for each in listed}
        spared = {(kind, name), (cause["subject"]["kind"], cause["subject"]["name"])}
        return {key: (each["uid"], each["generation"]) for key, each in named.items() if key not in spared}

    before, resources = others(), set(at.resources)
    world.carry_out(cause["nextStep"])
    if ends == GONE:
        at.gone(kind, name)
    else:
        world.shown(kind, at.name, name, health="Ready")
    assert others() == before
    assert resources - set(at.resources) == ({name} if reason == "DeletionProtected" else set())


def test_a_running_users_missing_secret_keeps_its_password(world):
    at = Tenant(world.sandbox)
    at.ready_pair()
    at.secret(**{"pass.word": "in use"})
    at.ready(USER, at.user(password=OTHER_KEY)["metadata"]["name"])
    world.api.delete("v1/Secret", "pg", at.name)
    step = first_cause(world, USER, at.name, "app", "DependencyNotFound")["nextStep"]
    with pytest.raises(subprocess.CalledProcessError):
        world.carry_out(step)
    world.carry_out(step, PASSWORD="in use")
    at.ready(USER, "app")
    assert at.users()["app"]["password"] == "in use"


def test_a_cluster_is_restored_each_time_that_it_is_lost_and_a_typo_does_not_hide_the_loss(world):
    at = Tenant(world.sandbox)
    with_a_backup(at)
    at.cloud.seed(at.backup_path("of-an-earlier-tenant"), cluster_name=at.path())
    at.cloud.resources[at.backup_path("of-an-earlier-tenant")]["cluster_uid"] = "another"
    for typo in (True, False):
        lose(at, CLUSTER, "db", at.path())
        if typo:
            at.edit(CLUSTER, "db", **from_backup(name="svaed"))
            at.says(CLUSTER, "db", "DataLost", "svaed does not exist")
        at.poke(INSTANCE, "main")
        cause = first_cause(
            world, INSTANCE, at.name, "main", "DataLost", "svaed" if typo else "itself restored"
        )
        assert cause["subject"]["name"] == "db" and "its data is gone" in cause["message"]
        assert re.search(r"Its backups: saved \([^,]*\)\.", cause["message"])
        world.carry_out(cause["nextStep"])
        # The instance may be Ready before the cluster's own status tells of the restore.
        assert at.ready(CLUSTER, "db")["status"]["backupSource"]
        at.ready(INSTANCE, "main")
        assert at.cloud.contents(at.path())["rows"] == 42
    # The consent is spent, so the old backup never comes back by itself.
    lose(at, CLUSTER, "db", at.path())
    assert at.cloud.count("RestoreCluster", at.name) == 2
    events = [each for each in world.api.list("v1/Event", at.name) if each["reason"] == "DataLost"]
    assert len(events) >= 2


def test_a_deleted_namespace_is_one_cause_that_says_what_is_held_and_what_is_not(world):
    at = Tenant(world.sandbox)
    at.cluster(metadata=PROTECTED)
    at.instance()
    at.cluster("scratch")
    for each in ((INSTANCE, "main"), (CLUSTER, "scratch")):
        at.ready(*each)
    world.api.delete("Namespace", at.name)

    def card():
        groups = world.admin.json("overview/")["causes"]
        cards = [each for each in groups if any(ref["namespace"] == at.name for ref in each["examples"])]
        assert len(cards) == 1
        (group,) = cards
        assert "Gone so far: AlloyDBCluster scratch" in group["cause"]["message"]
        return group

    group = eventually(card)
    assert (group["cause"]["reason"], group["byKind"]) == ("NamespaceTerminating", {CLUSTER: 1, INSTANCE: 1})
    world.carry_out(group["cause"]["nextStep"])
    eventually(lambda: world.api.get("Namespace", at.name) is None)
    assert at.resources == ["db", "main"]


def test_a_domain_mapping_gets_its_claim_its_secret_and_its_route(world):
    at = mappings.Tenant(world.sandbox)
    gateway = {"namespace": at.namespace, "name": "public"}
    world.api.apply(gateway_document(at.namespace, "public", "gke-l7-gxlb"))
    world.api.patch("ControlPlane", "cluster", "", {"spec": {"domainMapping": {"gateway": gateway}}})
    for name, text in Authority().issue(at.domain).items():
        (world.sandbox.directory / name).write_text(text)
    at.map(tls={"secretName": "tls"})
    for reason in ("NotGranted", "SecretNotFound", "GatewayCannotRewrite"):
        world.carry_out(first_cause(world, "DomainMapping", at.namespace, at.domain, reason)["nextStep"])
    eventually(at.route)
    world.api.wait(*at.where, type="CertificateProvisioned")


def test_what_an_old_knative_left_is_cleaned_up(world):
    world.sandbox.create_namespace(mappings.SERVING)
    left, kept = (
        mappings.service(name, mappings.SERVING, 443) for name in ("domainmapping-webhook", "webhook")
    )
    for each in (left, kept, mappings.lease(mappings.LEASE.format("controller"))):
        world.api.apply(each)

    def cause():
        causes = world.shown("ControlPlane", "-", "cluster")["causes"]
        return next((each for each in causes if each["reason"] == "LeftoversFound"), None)

    world.carry_out(eventually(cause)["nextStep"])
    world.api.wait("ControlPlane", "cluster", type=leftovers.CONDITION, status="False")
    assert [each["metadata"]["name"] for each in world.api.list("v1/Service", mappings.SERVING)] == [
        "webhook"
    ]


@pytest.mark.parametrize(
    ("reason", "message", "words"),
    [
        ("UpdateFailed", "UNAVAILABLE: connection refused", "nothing is wrong with this object"),
        ("DeleteFailed", "the delete failed: INTERNAL: oops", "nothing is wrong with this object"),
        ("UpdateFailed", "the create failed: PERMISSION_DENIED: no", "pilothouse doctor"),
        ("UpdateFailed", "spec.location: 'UNAVAILABLE' is no region", "Correct the field"),
        (
            "EndpointUnavailable",
            "GET https://a/: its certificate is refused: certificate has expired",
            "Renew",
        ),
        ("EndpointUnavailable", "GET https://a/: cannot connect", "Nothing answers"),
        (
            "DataLost",
            "It cannot be restored yet: To restore the newest backup: kubectl delete ns a. No",
            "one of the ways",
        ),
    ],
)
def test_a_step_follows_the_case_and_not_only_the_reason(reason, message, words):
    step = next(each.next_steps[reason] for each in built_in().descriptors if reason in each.next_steps)
    assert words in step(Fault(ControlPlane(), message, "", "", ""))
