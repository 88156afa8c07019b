"""What an earlier release stored in Pub/Sub and in the cluster is taken over whole, with no grant and no annotation."""

import base64
import json
import sys

import pytest

from controlplane.sandbox.process import Process
from controlplane.sandbox.waiting import eventually
from tests.dataplane.rig import Subscribers
from tests.reconcilers.eventing.cluster import Tenant, dead_letter_queue_id, queue_id
from tests.reconcilers.eventing.sources import ping_source, pubsub_source, subscription_id
from tests.releases import FIRST_RELEASE, LAST_RELEASE, files_of

pytestmark = pytest.mark.slow

IDS = {str(number) for number in range(20)}
MANAGER = ("runcontrollers", "--leader-elect=false", "--address=127.0.0.1:0")
BROKER = ("runbroker", "--address=127.0.0.1:0")


@pytest.mark.parametrize("commit", [FIRST_RELEASE, LAST_RELEASE])
def test_queued_events_dead_letters_and_retained_queues_are_taken_over(commit, new_sandbox, manage):
    sandbox, folder, second = new_sandbox(), files_of(commit), commit == LAST_RELEASE
    shop, pubsub = Tenant(sandbox, "shop"), sandbox.pubsub

    def old(*args):
        argv, env = [sys.executable, folder / "manage.py", *args], {**sandbox.env, "PYTHONPATH": str(folder)}
        return Process(args[0], argv, sandbox.directory / f"old-{args[0]}.log", env)

    def trigger(name, answer, **options):
        subscribers.answers[name] = answer
        shop.trigger(name, subscriber={"uri": subscribers.url(name)}, **options)
        return queue_id(shop.wait("Trigger", name))

    def held(queue):
        return {each.attributes["ce-id"] for each in pubsub.backlog(queue)}

    def publish(ids):
        for id in ids:
            pubsub.publish(
                inlet, id.encode(), {"ce-specversion": "1.0", "ce-id": id, "ce-source": "/", "ce-type": "t"}
            )

    with Subscribers() as subscribers:
        with old(*MANAGER):
            inlet = queue_id(shop.broker())
            retrying = {"delivery": {"backoffPolicy": "linear", "backoffDelay": "PT1S"}}
            queues = {"down": trigger("down", 503, **retrying)}
            if second:
                retain = {"pilothouse.dev/deletion-policy": "retain"}
                queues["retained"] = trigger("retained", 503, annotations=retain, **retrying)
                trigger("refusing", 400)
                queues["refusing"] = dead_letter_queue_id(inlet)
                pubsub.create_topic("uploads")
                source = shop.ready(
                    pubsub_source("shop", "uploads", "uploads", sink={"uri": subscribers.url("uploads")})
                )
                shop.ready(
                    ping_source(
                        "shop", "ticks", schedule="* * * * * *", sink={"uri": subscribers.url("ticks")}
                    )
                )
            with old(*BROKER):
                publish(IDS)
                eventually(
                    lambda: all(held(each) == IDS for each in queues.values()) and not held(inlet), 120
                )
            if second:
                shop.delete("Trigger", "retained")
                pubsub.publish("uploads", b"waiting")
        publish({"unmatched"})
        before = set(pubsub.subscriptions)

        subscribers.answers.clear()
        subscribers.received.clear()
        pubsub.advance(601)
        manage(*MANAGER, sandbox=sandbox, env={"PILOTHOUSE_PUBSUB_VERIFY_SECONDS": "1"})
        manage(*BROKER, sandbox=sandbox)
        if second:
            eventually(
                lambda: (
                    pubsub.subscription(queues["retained"]).message_retention_duration.seconds > 14 * 86400
                )
            )
            trigger("retained", 202)
            shop.wait("Trigger", "refusing", type="DeadLettersCleared", status="False")
            replay = sandbox.run("events", "replay", "trigger/refusing", "-n", "shop")
            assert replay.wait() == 0, replay.log
            (message, *_) = eventually(lambda: subscribers.received["uploads"])
            assert base64.b64decode(json.loads(message.body)["message"]["data"]) == b"waiting"
            shop.wait("CloudPubSubSource", "uploads", type="RetryQueueReady")
            assert shop.wait("CloudPubSubSource", "uploads")["status"]["subscriptionId"] == subscription_id(
                source
            )
            eventually(lambda: subscribers.received["ticks"])
        for name in queues:
            eventually(
                lambda name=name: (
                    {each.body.decode() for each in subscribers.received[name]} == {*IDS, "unmatched"}
                ),
                120,
            )
        assert before <= set(pubsub.subscriptions)
