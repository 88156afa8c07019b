"""The faults. Each strikes while the world changes, checks that it had an effect, and then ends."""

import json
import signal
from contextlib import ExitStack

from controlplane.sandbox.waiting import eventually
from tests.faults.world import ANCHOR

_TOKEN_ID = "authentication.kubernetes.io/credential-id"
_FLOW_CONTROL = "flowcontrol.apiserver.k8s.io/v1"


def kill_the_leader(run):
    leader = run.fleet.leader()
    run.world.change(8)
    run.fleet.managers[leader].kill()
    run.world.change(8)


def freeze_the_leader(run):
    fleet, world, audit = run.fleet, run.world, run.sandbox.cluster.audit_log
    start = audit.stat().st_size

    def writers_of(names):
        """The tokens with which a controller wrote to these Triggers. Each manager process has its own."""
        with audit.open() as log:
            log.seek(start)
            log.readline()  # it may begin in the middle of a line
            lines = [
                each
                for each in log
                if each.endswith("}\n") and any(f'"name":"{name}"' in each for name in names)
            ]
        users = (each["user"] for each in map(json.loads, lines) if each["verb"] == "patch")
        return {
            each["extra"][_TOKEN_ID][0] for each in users if each["username"].endswith(":trigger-controller")
        }

    fleet.standby()
    marker = world.create_trigger(ANCHOR)
    its_token = run.settle(lambda: writers_of([marker]))
    slot = fleet.leader()
    frozen = fleet.managers[slot]
    world.change(8)
    frozen.signal(signal.SIGSTOP)
    world.change(8)
    fleet.leader(other_than=slot)
    frozen.signal(signal.SIGCONT)
    # Made after it was deposed, so no write of its to them can have been in flight.
    baits = []

    def exited_or_wrote():
        baits.append(world.create_trigger(ANCHOR))
        return frozen.returncode is not None or its_token & writers_of(baits)

    eventually(exited_or_wrote, 60, "it did not exit")
    assert not its_token & writers_of(baits), "a deposed leader started a new write"


def restart_the_api_server(run):
    run.world.change(8)
    run.sandbox.stop_api_server()
    run.sandbox.start_api_server()
    run.world.change(8)


def compact_etcd(run):
    """With the watches cut and the API server's own history gone, the managers must list again."""
    for proxy in run.fleet.proxies:
        proxy.cut(new=True)
    run.world.change(12)
    run.sandbox.compact()
    run.sandbox.stop_api_server()
    run.sandbox.start_api_server()
    for proxy in run.fleet.proxies:
        proxy.resume()


def stall_the_leader(run):
    """What it had sent is held back, and reaches the API server only when its successor is at work."""
    slot = run.fleet.leader()
    run.world.change(6)
    run.fleet.proxies[slot].stall()
    run.world.change(8)
    run.fleet.leader(other_than=slot)
    run.world.change(4)
    run.fleet.proxies[slot].resume()


def stall_the_standbys_watches(run):
    """It then takes over with a cache that has missed everything since."""
    standby = run.fleet.standby()
    run.fleet.proxies[standby].stall(new=False)
    run.world.change(12)
    bait = run.world.create_trigger(ANCHOR)
    run.settle(lambda: run.sandbox.api.condition("Trigger", bait, run.world.namespace))
    run.fleet.managers[1 - standby].kill()
    run.fleet.leader()
    run.world.change(4)
    run.fleet.proxies[standby].resume()


def throttle_the_controllers(run):
    """The API server's own flow control, with no seats for them, answers 429."""
    api, metadata = run.sandbox.api, {"name": "no-seats"}
    limited = {"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}
    subjects = [
        {"kind": "ServiceAccount", "serviceAccount": {"namespace": run.sandbox.namespace, "name": name}}
        for name in ("broker-controller", "trigger-controller", "alloydb-instance-controller")
    ]
    everything = {
        "verbs": ["*"],
        "apiGroups": ["*"],
        "resources": ["*"],
        "namespaces": ["*"],
        "clusterScope": True,
    }
    schema = {
        "matchingPrecedence": 50,
        "priorityLevelConfiguration": metadata,
        "rules": [{"subjects": subjects, "resourceRules": [everything]}],
    }

    def rejected():
        lines = api.metrics().splitlines()
        mine = (
            each
            for each in lines
            if each.startswith("apiserver_flowcontrol_rejected_requests_total") and "no-seats" in each
        )
        return sum(float(each.split()[-1]) for each in mine)

    def more_were_rejected():
        run.world.change(3)
        return rejected() >= before + 5

    before = rejected()
    level = {"type": "Limited", "limited": limited}
    api.apply(
        {
            "apiVersion": _FLOW_CONTROL,
            "kind": "PriorityLevelConfiguration",
            "metadata": metadata,
            "spec": level,
        }
    )
    api.apply({"apiVersion": _FLOW_CONTROL, "kind": "FlowSchema", "metadata": metadata, "spec": schema})
    run.settle(more_were_rejected)
    api.delete("FlowSchema", "no-seats")


def _fail_the_cloud(run, after):
    world, pubsub, alloydb = run.world, run.sandbox.pubsub, run.sandbox.alloydb
    doomed = world.create_trigger(ANCHOR)
    run.settle(lambda: run.sandbox.api.condition("Trigger", doomed, world.namespace, "SubscriptionReady"))
    with ExitStack() as stack:
        # A refusal for quota says that nothing was done, so it cannot follow the effect.
        last = "UNKNOWN" if after else "RESOURCE_EXHAUSTED"
        code = world.rng.choice(["UNAVAILABLE", "DEADLINE_EXCEEDED", "INTERNAL", last])
        creates, _, deletes, *_ = [
            stack.enter_context(cloud.fail(method, code, after=after))
            for cloud in (pubsub, alloydb, run.sandbox.rest)
            for method in ("Create*", "Update*", "Delete*")
        ]
        world.delete_trigger(doomed)
        world.change(10)
        for _ in range(2):
            world.change_database()
        world.create_trigger(ANCHOR)
        run.settle(lambda: creates.hits >= 2 and deletes.hits >= 1)
        # A sound manager tries the delete again. A broken one lets the Trigger go.
        run.settle(
            lambda: (
                run.sandbox.pubsub.count("Delete*", f"_{doomed}_") >= 2
                or not run.sandbox.api.get("Trigger", doomed, world.namespace)
            )
        )
        if world.rng.random() < 0.3:
            run.fleet.managers[run.fleet.leader()].kill()


def lose_the_answers_about_feeds(run):
    """Pub/Sub works, so the passes get as far as their notifications and log sinks."""
    rest = run.sandbox.rest
    with rest.fail("Create*", after=True) as creates, rest.fail("Delete*", after=True):
        for _ in range(3):
            run.world.sources.replace_a_feed()
        run.settle(lambda: creates.hits)


def fail_cloud_calls_before_they_take_effect(run):
    _fail_the_cloud(run, after=False)


def fail_cloud_calls_after_they_take_effect(run):
    _fail_the_cloud(run, after=True)


def kill_the_leader_during_a_restore_and_a_promotion(run):
    """A protected database is deleted at the same time, and the first answer to each call is lost."""
    databases, cloud = run.world.databases, run.sandbox.alloydb
    failing_over, protected = databases.create(), databases.create()
    databases.replicate(failing_over)
    run.settle(lambda: databases.is_ready(failing_over) and databases.is_ready(protected))
    with cloud.hold(f"{failing_over.name}-copy"), cloud.hold(f"{failing_over.name}-restored"):
        lost = [cloud.fail(method, times=1, after=True) for method in ("RestoreCluster", "PromoteCluster")]
        databases.restore(failing_over)
        databases.promote(failing_over)
        databases.delete_while_protected(protected)
        run.settle(lambda: all(each.hits for each in lost))
        run.fleet.managers[run.fleet.leader()].kill()


FAULTS = (
    kill_the_leader,
    freeze_the_leader,
    restart_the_api_server,
    compact_etcd,
    stall_the_leader,
    stall_the_standbys_watches,
    throttle_the_controllers,
    kill_the_leader_during_a_restore_and_a_promotion,
    fail_cloud_calls_before_they_take_effect,
    fail_cloud_calls_after_they_take_effect,
    lose_the_answers_about_feeds,
)
