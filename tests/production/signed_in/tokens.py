"""The ways to sign in, and what happens when a token ends or cannot be had."""

import itertools
import re
import time
from pathlib import Path

import pytest

from controlplane.sandbox.authority import Authority
from controlplane.sandbox.waiting import eventually
from reconcilers.api import Lease, convert, read_replica
from tests.dataplane.rig import Rig, Subscribers, event_headers
from tests.production.signed_in.documented import roles
from tests.reconcilers.alloydb.tenant import CLUSTER, Tenant

DATA_PLANE = roles("pilothouse-broker")
DENIED = (403, "Unable to generate access token")
NO_RENEWAL = "cannot renew the Google token"


@pytest.fixture(scope="module")
def shared_bus(sandbox, module_manage):
    with Subscribers() as subscribers:
        bus = Rig(sandbox, module_manage, subscribers).start().new_bus()
        bus.trigger("t")
        yield bus


@pytest.fixture
def bus(shared_bus):
    """A Broker with a Trigger `t`. The test starts the replica."""
    yield shared_bus
    shared_bus.rig.replica.stop()
    shared_bus.rig.subscribers.received.clear()


def deliver(bus, id):
    bus.send(id)
    eventually(lambda: id in bus.ids("t"))


@pytest.mark.parametrize("way", ["key_file", "workload_identity", "impersonation"])
def test_each_way_signs_in_and_replaces_a_revoked_token_unnoticed(cloud, account, bus, way):
    email = account(DATA_PLANE)
    if way == "impersonation":
        cloud.let_impersonate(caller := account(), email)
        env = cloud.impersonation(caller, email)
    else:
        env = getattr(cloud, way)(email) | {"GOOGLE_CLOUD_PROJECT": ""}
    bus.rig.run_broker(**env)
    for number in range(20):
        deliver(bus, f"before-{number}")
    assert cloud.accounts.issued.count(email) == 1

    cloud.accounts.revoke_tokens(email)
    deliver(bus, "after")
    bus.settle()
    assert cloud.accounts.issued.count(email) == 2 and not cloud.accounts.denied[email]


def test_new_key_in_the_same_file_needs_no_restart(cloud, account, bus):
    email = account(DATA_PLANE)
    bus.rig.run_broker(**cloud.key_file(email))
    deliver(bus, "old key")
    cloud.key_file(email)
    cloud.accounts.revoke_tokens(email)
    deliver(bus, "new key")


def test_tokens_that_run_out_under_an_open_stream_lose_and_refuse_nothing(cloud, account, bus):
    email, pubsub, sent = account(DATA_PLANE), bus.rig.pubsub, []
    cloud.accounts.token_seconds = 12
    replica = bus.rig.run_broker(**cloud.workload_identity(email))
    deliver(bus, "first")
    streams = pubsub.count("StreamingPull", bus.queue)

    def stream_was_opened_again_twice():
        for _ in range(5):
            sent.append(f"e{len(sent)}")
            bus.send(sent[-1])
        return pubsub.count("StreamingPull", bus.queue) >= streams + 2

    eventually(stream_was_opened_again_twice)
    # What was on its way when a stream was cut has had no receipt, and comes again only after ten minutes.
    eventually(lambda: set(bus.ids("t")) == {"first", *sent} or pubsub.advance(5))
    bus.settle()
    assert [each for each in replica.records() if each["level"] != "info"] == []


def test_failing_renewal_is_bridged_by_the_token_then_shown_and_then_over(cloud, account, bus):
    email, rig, ids = account(DATA_PLANE), bus.rig, map(str, itertools.count())
    cloud.accounts.token_seconds = 16
    replica = rig.run_broker(**cloud.workload_identity(email))
    deliver(bus, "first")
    server = cloud.metadata_servers[email]
    with server.failing(*DENIED):
        asked, began = server.requests, time.monotonic()
        (warning,) = eventually(lambda: bus.send(next(ids)) or replica.records(NO_RENEWAL))
        assert warning["seconds_left"] > 0 and DENIED[1] in warning["error"]
        deliver(bus, "on the old token")

        refusal = eventually(lambda: (got := bus.post(event_headers(next(ids)))).status != 202 and got)
        assert refusal.status == 503 and "NO_TOKEN" in refusal.text
        bus.publish(["queued"])
        rig.wait("Broker", bus.name, type="Accepting", status="False")
        assert re.search("cannot sign in|NO_TOKEN", rig.condition("Broker", bus.name, "Accepting")["message"])
        assert server.requests - asked < 12 + time.monotonic() - began, "not one renewal for each call"
        assert "queued" not in bus.ids("t")
    eventually(lambda: "queued" in bus.ids("t"))
    deliver(bus, "last")
    rig.wait("Broker", bus.name, type="Accepting")
    assert "Traceback" not in replica.log


def test_renewal_that_hangs_does_not_hold_up_a_shutdown(cloud, account, bus):
    email = account(DATA_PLANE)
    replica = bus.rig.run_broker(**cloud.key_file(email))
    deliver(bus, "first")
    bus.settle()
    with cloud.token_server.hanging():
        asked = cloud.token_server.requests
        cloud.accounts.revoke_tokens(email)
        eventually(lambda: cloud.token_server.requests > asked)
        assert replica.stop(grace=60) == 0


def test_manager_without_a_token_says_why_deletes_nothing_and_recovers(cloud, account, rig):
    email, tenant = account(roles("pilothouse-manager")), Tenant(rig.sandbox)
    tenant.name = rig.namespace
    rig.start("--controllers=alloydb-cluster-controller", **cloud.workload_identity(email))
    cloud.accounts.grant(email, f"projects/{tenant.name}", ["roles/alloydb.admin"])
    old = rig.broker("old")
    tenant.cluster()
    rig.wait("Broker", "old")
    tenant.ready(CLUSTER, "db")

    with cloud.metadata_servers[email].failing(*DENIED):
        cloud.accounts.revoke_tokens(email)
        rig.broker("new")
        tenant.delete(CLUSTER, "db")
        eventually(lambda: DENIED[1] in rig.condition("Broker", "new")["message"])
        tenant.says(CLUSTER, "db", "DeleteFailed", "cannot sign in to Google")
        eventually(lambda: outages(rig) == {"Pub/Sub", "AlloyDB"})
        assert rig.has_queue(old) == (True, True) and tenant.resources == ["db"]
    rig.wait("Broker", "new")
    tenant.gone(CLUSTER, "db")
    assert tenant.resources == [] and "Traceback" not in rig.manager.log


def outages(rig):
    replicas = (read_replica(convert(Lease, each)) for each in rig.api.list("Lease", rig.namespace))
    return {outage.service for each in replicas if each for outage in each.report.outages}


def test_replica_that_cannot_sign_in_exits_with_the_cause_and_never_listens(cloud, account, manage):
    deleted, garbled = cloud.key_file(email := account()), cloud.key_file(account())
    del cloud.token_server.keys[email]
    Path(garbled["GOOGLE_APPLICATION_CREDENTIALS"]).write_text("{")
    causes = {
        "iam.serviceAccounts.getAccessToken' denied": cloud.env,
        "invalid_grant: Invalid JWT Signature": deleted,
        "is not a valid json file": garbled,
        "Unable to acquire impersonated credentials: Permission": cloud.impersonation(account(), account()),
        "no Google Cloud credentials: use Workload Identity": cloud.env | {"NO_GCE_CHECK": "true"},
    }
    replicas = {cause: manage("runbroker", "--address=127.0.0.1:0", env=env) for cause, env in causes.items()}
    for cause, replica in replicas.items():
        assert replica.wait(120) == 1 and cause in replica.tail(1), replica.log
        assert "Traceback" not in replica.log and not replica.records("listening")


def test_token_goes_to_no_server_whose_certificate_is_not_trusted(cloud, account, sandbox, run, tmp_path):
    email = account(["roles/alloydb.viewer"])
    (tmp_path / "other.crt").write_text(Authority("another CA").pem)
    env = cloud.key_file(email) | {"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH": str(tmp_path / "other.crt")}
    code, output = run(env, "export", f"projects/{sandbox.project}/locations/us-east1/clusters/db")
    assert code == 1 and "UNAVAILABLE" in output and "CERTIFICATE_VERIFY_FAILED" in output, output
    assert email in cloud.accounts.issued and not cloud.accounts.used[email]


def test_token_in_an_answer_that_cannot_be_read_is_not_repeated(cloud, account, run):
    token, _ = cloud.accounts.issue(email := account())
    with cloud.token_server.failing(200, {"accessToken": token, "expireTime": "soon"}):
        flags = ("--checks=google-manager", f"--google-service-account={email}")
        code, output = run(cloud.workload_identity(account()), "doctor", *flags)
    assert code == 1 and "invalid expiration" in output and token not in output, output
