"""Each identity gets exactly the permissions that the docs list. It must need them all, and lack none."""

import yaml

from controlplane.sandbox.waiting import eventually
from tests.dataplane.rig import event_headers
from tests.production.signed_in.documented import permissions
from tests.reconcilers.alloydb.tenant import (
    BACKUP,
    CLUSTER,
    FROM_SECRET,
    INSTANCE,
    MANAGER,
    USER,
    Tenant,
    from_backup,
    secondary_of,
)
from tests.reconcilers.eventing.cluster import DELETE
from tests.reconcilers.eventing.sources import (
    AUDIT,
    BROKER,
    METHOD,
    SERVICE,
    STORAGE,
    google_source,
    ping_source,
    pubsub_source,
    subscription_id,
)
from tests.sandbox.iam.permissions import Need

EVENTING = (
    "--controllers=broker,trigger,pingsource-controller,cloudpubsubsource-controller,pubsub-orphan-controller"
)
PING = Need("alloydb.operations.get", "projects/-/locations/-/operations/ping")
SOURCE = "CloudPubSubSource"


def assert_needed_exactly(cloud, account, listed):
    assert cloud.accounts.denied[account] <= {PING}
    assert cloud.accounts.used[account] == listed


def test_eventing_with_dead_letters_sources_and_backlogs(cloud, account, rig, run):
    listed = permissions("manager", "pubsub", "monitoring")
    manager, data_plane, operator = (
        account(listed),
        account(permissions("data plane")),
        account(permissions("events")),
    )
    cloud.accounts.grant(manager, "projects/other", permissions("manager", "pubsub"))
    cloud.accounts.grant(data_plane, "projects/other", ["pubsub.subscriptions.consume"])
    rig.start(EVENTING, PILOTHOUSE_BACKLOG_SECONDS="1", **cloud.workload_identity(manager))
    rig.run_broker(**cloud.workload_identity(data_plane))
    bus, pubsub = rig.new_bus(), rig.pubsub

    rig.create_topic("refused")
    once_more, sent = {"retry": 1, "backoffDelay": "PT0.1S"}, {"attributes": {"type": "test"}}
    bus.trigger("all")
    bus.trigger("kept", 500, filter=sent, delivery=once_more)
    bus.trigger(
        "sunk", 500, filter=sent, delivery=once_more | {"deadLetterSink": {"uri": "pubsub://refused"}}
    )
    pubsub.create_subscription("refused", "refused")
    bus.send()
    bus.wait("kept", 2)
    eventually(lambda: pubsub.backlog("refused") and bus.count("kept", "dead_lettered"))

    def dead_letters_shown():
        return rig.metric("pilothouse_queue_events", rig.manager, name=bus.name, queue="dead_letters")

    eventually(dead_letters_shown)
    rig.wait("Trigger", bus.full("kept"), type="DeadLettersCleared", status="False")
    assert run(cloud.key_file(operator), "events", "kept", "-n", rig.namespace)[0] == 0
    bus.answer("kept", 202)
    code, output = run(
        cloud.key_file(operator), "events", "replay", f"broker/{bus.name}", "-n", rig.namespace
    )
    assert code == 0 and "Replayed 1 " in output, output
    bus.wait("kept", 3)

    bus.trigger("held", annotations={"pilothouse.dev/delivery": "paused"})
    pubsub.publish(bus.retry_queues["held"], b"moved by the manager")
    pubsub.delete_topic(bus.retry_queues["held"])
    eventually(lambda: not bus.backlog("held"))

    rig.annotate("Namespace", rig.namespace, DELETE)
    policy = {
        "sources": {"allowedTopics": [{"namespaces": [rig.namespace], "projects": ["*"], "topics": ["*"]}]}
    }
    rig.api.patch("ControlPlane", "cluster", "", {"spec": policy})
    sink = {"ref": {**BROKER, "name": bus.name}}
    for name, project in (("near", rig.sandbox.project), ("far", "other")):
        topic = f"projects/{project}/topics/{name}"
        pubsub.create_topic(topic)
        source = rig.api.apply(pubsub_source(rig.namespace, name, name, project=project, sink=sink))
        rig.wait(SOURCE, name)
        pubsub.publish(topic, b"hello")
        eventually(
            lambda topic=topic: any(each.headers["ce-source"].endswith(topic) for each in bus.got("all"))
        )
        rig.delete(SOURCE, name)
        assert pubsub.subscription(f"projects/{project}/subscriptions/{subscription_id(source)}") is None
    rig.api.apply(ping_source(rig.namespace, "tick", schedule="* * * * * *", sink=sink))
    eventually(lambda: any(each.headers["ce-type"].endswith("ping") for each in bus.got("all")))
    rig.delete("PingSource", "tick")

    with pubsub.lock:
        pubsub.topic(bus.queue).labels.pop("name")
        pubsub.subscription(bus.queue).expiration_policy.ttl.seconds = 31 * 86400
    eventually(lambda: "name" in pubsub.topic(bus.queue).labels)
    eventually(lambda: not pubsub.subscription(bus.queue).expiration_policy.HasField("ttl"))
    rig.delete("Trigger", bus.full("all"))
    assert pubsub.topic(bus.retry_queues["all"]) is None

    assert_needed_exactly(cloud, manager, listed)
    assert_needed_exactly(cloud, data_plane, permissions("data plane"))
    assert_needed_exactly(cloud, operator, permissions("events"))


def test_buckets_and_audit_logs(cloud, account, rig):
    listed, rest = permissions("sources"), rig.sandbox.rest
    manager = account(permissions("manager") | listed)
    controllers = "--controllers=cloudstoragesource-controller,cloudauditlogssource-controller"
    rig.start(controllers, **cloud.workload_identity(manager))
    rig.run_broker(**cloud.workload_identity(account(permissions("data plane"))))
    rest.create_bucket("files", "", **{"pilothouse-namespace": rig.namespace})
    rules = {"allowedAuditLogs": [{"namespaces": [rig.namespace], "services": [SERVICE]}]}
    rig.api.patch("ControlPlane", "cluster", "", {"spec": {"sources": rules}})
    for kind in (STORAGE, AUDIT):
        rig.api.apply(google_source(kind, rig.namespace, "files", sink={"uri": rig.subscribers.url(kind)}))
        rig.wait(kind, "files")
    rest.change_object("files", "a")
    rest.audit(SERVICE, METHOD, "files")
    eventually(lambda: rig.subscribers.received[STORAGE] and rig.subscribers.received[AUDIT])
    (name,) = rest.sinks
    rest.sinks[name]["disabled"] = True
    rig.annotate(AUDIT, "files", {"pilothouse.dev/reconcile-requested-at": "now"})
    eventually(lambda: "disabled" not in rest.sinks[name])
    for kind in (STORAGE, AUDIT):
        rig.delete(kind, "files")
    assert cloud.accounts.denied[manager] == set()
    assert cloud.accounts.used[manager] - permissions("manager") == listed


def test_alloydb_through_the_life_of_all_four_kinds(cloud, account, sandbox, manage, run, tmp_path):
    tenant = Tenant(sandbox)
    listed = {
        "manager": permissions("manager", "alloydb"),
        "plan": permissions("plan"),
        "export": permissions("export"),
    }
    accounts = {who: account() for who in listed}
    for who, email in accounts.items():
        cloud.accounts.grant(email, f"projects/{tenant.name}", listed[who])
    manage(*MANAGER, f"--namespace={tenant.name}", env=cloud.key_file(accounts["manager"]))

    tenant.secret(password="correct horse")
    connection = {"annotations": {"pilothouse.dev/connection-secret": "connection"}}
    applied = [
        tenant.cluster(),
        tenant.instance(),
        tenant.user(password=FROM_SECRET, metadata=connection),
        tenant.backup(),
    ]
    tenant.cluster("copy", **secondary_of("db", deletionPolicy="FORCE"))
    tenant.instance("standby", "copy", instanceType="SECONDARY")
    tenant.cluster("restored", **from_backup(name="saved"))
    for each in ((USER, "app"), (INSTANCE, "standby"), (CLUSTER, "restored")):
        tenant.ready(*each)
    eventually(lambda: sandbox.api.get("v1/Secret", "connection", tenant.name))

    code, output = run(cloud.key_file(accounts["export"]), "export", tenant.path())
    assert code == 0 and "kind: AlloyDBUser" in output, output
    wanted = [each | {"metadata": {"name": each["metadata"]["name"]}} for each in applied]
    pool = {"clusterRef": {"name": "db"}, "instanceType": "READ_POOL", "readPoolConfig": {"nodeCount": 1}}
    wanted.append(wanted[1] | {"metadata": {"name": "pool"}, "spec": pool})
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(wanted))
    code, output = run(cloud.key_file(accounts["plan"]), "plan", "-f", tmp_path, "-n", tenant.name)
    assert code == 0 and "1 create, 4 unchanged" in output, output

    tenant.edit(CLUSTER, "copy", clusterType="PRIMARY")
    tenant.edit(CLUSTER, "db", displayName="Orders")
    tenant.edit(INSTANCE, "main", machineConfig={"cpuCount": 4})
    tenant.edit(USER, "app", databaseRoles=["pg_monitor"])
    tenant.api.patch(BACKUP, "saved", tenant.name, {"metadata": {"labels": {"kept-for": "audit"}}})
    changes = {("promote", "copy"), *(("update", id) for id in ("db", "main", "app", "saved"))}
    eventually(lambda: changes <= {each[:2] for each in tenant.accepted})

    for each in ((USER, "app"), (CLUSTER, "restored")):
        tenant.delete(*each)
        tenant.gone(*each)
    rest = [(BACKUP, "saved"), (INSTANCE, "standby"), (INSTANCE, "main")]
    rest += [(CLUSTER, name) for name in ("copy", "db")]
    for each in rest:
        tenant.delete(*each)
    for each in rest:
        tenant.gone(*each)
    assert tenant.resources == []
    for who, email in accounts.items():
        assert_needed_exactly(cloud, email, listed[who])


def test_missing_permission_shows_in_a_condition_and_loses_no_event(cloud, account, rig):
    attach, consume, publish = (
        "pubsub.topics.attachSubscription",
        "pubsub.subscriptions.consume",
        "pubsub.topics.publish",
    )
    manager, data_plane = account(permissions("manager") - {attach}), account([publish])
    project = f"projects/{rig.sandbox.project}"

    def says(type, reason, text):
        rig.wait("Broker", "early", type=type, status="False", reason=reason)
        assert text in rig.condition("Broker", "early", type)["message"]

    rig.start(**cloud.workload_identity(manager)).broker("early")
    # Apart, so that the replica that accepts events is not the one that cannot pull them.
    rig.run_broker("--roles=fanout,retry", **cloud.workload_identity(data_plane))
    rig.run_broker("--roles=ingress", **cloud.workload_identity(data_plane))
    says("Ready", "SubscriptionCreationFailed", attach)
    cloud.accounts.grant(manager, project, [attach])
    rig.trigger("t", "early", subscriber={"uri": rig.subscribers.url("t")})
    rig.wait("Trigger", "t")

    def send(id):
        return rig.request("POST", f"/{rig.namespace}/early", event_headers(id))

    assert send("waits").status == 202
    says("Accepting", "CannotPull", consume)
    cloud.accounts.grant(data_plane, project, [consume])
    eventually(lambda: [each.id for each in rig.subscribers.received["t"]] == ["waits"])
    rig.wait("Broker", "early", type="Accepting")

    cloud.accounts.withdraw(data_plane, publish)
    assert send("refused").status == 503
    says("Accepting", "PublishFailing", "PERMISSION_DENIED")
