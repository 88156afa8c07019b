"""The events of buckets, builds, audit logs and Cloud Scheduler, as knative-gcp's converters make them."""

import asyncio
import base64
import hashlib
import json
import time

import pytest

from dataplane.cloudevents import messages
from dataplane.cloudevents.messages import Message
from reconcilers.eventing.sources.types import PullConfig, SchedulerConfig
from reconcilers.eventing.targets.model import Delivery
from tests.dataplane.simulation import simulated
from tests.reconcilers.eventing.sources import AUDIT, BUILD, SCHEDULER, STORAGE

FILE = {"bucketId": "b", "objectId": "a/é 1.pdf", "eventType": "OBJECT_FINALIZE"}
LOG = "projects/p/logs/cloudaudit.googleapis.com%2Fdata_access"
PAYLOAD = {
    "@type": "type.googleapis.com/google.cloud.audit.AuditLog",
    "serviceName": "s.googleapis.com",
    "methodName": "Make",
    "resourceName": "things/1",
}


def entry(**fields):
    usual = {"insertId": "i", "logName": LOG, "timestamp": "2026-01-02T03:04:05Z", "protoPayload": PAYLOAD}
    return json.dumps({name: value for name, value in (usual | fields).items() if value}).encode()


async def convert(world, kind, data, attributes, **sink):
    world.source("s", kind, PullConfig("sub"), **sink)
    world.start()
    message = world.queues.put("sub", Message(data, attributes, 1))
    await asyncio.sleep(5)
    return message, [each.event for each in world.subscribers.posts["s"]]


def object_event(type):
    return {
        "type": f"google.cloud.storage.object.v1.{type}",
        "source": "//storage.googleapis.com/projects/_/buckets/b",
        "subject": "objects/a/é 1.pdf",
    }


@pytest.mark.parametrize(
    ("kind", "attributes", "expected"),
    [
        (STORAGE, FILE, object_event("finalized")),
        (STORAGE, FILE | {"eventType": "OBJECT_DELETE"}, object_event("deleted")),
        (STORAGE, FILE | {"eventType": "OBJECT_ARCHIVE"}, object_event("archived")),
        (STORAGE, FILE | {"eventType": "OBJECT_METADATA_UPDATE"}, object_event("metadataUpdated")),
        (BUILD, {"buildId": "7", "status": "SUCCESS"}, {"type": "t", "source": "/s/7", "subject": "SUCCESS"}),
    ],
)
@simulated
async def test_event_has_the_messages_id_and_data_and_no_other_attribute(world, kind, attributes, expected):
    message, (event,) = await convert(world, kind, b'{"a": 1}', attributes)
    assert event.data == b'{"a": 1}'
    assert event.attributes == expected | {
        "specversion": "1.0",
        "id": message.id,
        "time": event.attributes["time"],
    }


@pytest.mark.parametrize(
    ("written", "printed", "log", "source"),
    [
        (
            "2026-01-02T03:04:05.123456789Z",
            "2026-01-02T03:04:05.123456789Z",
            LOG,
            "projects/p/logs/data_access",
        ),
        (
            "2026-01-02T03:04:05.120Z",
            "2026-01-02T03:04:05.12Z",
            "folders/1/logs/a%2Factivity",
            "folders/1/logs/activity",
        ),
        ("2026-01-02T03:04:50.000+01:00", "2026-01-02T02:04:50Z", "projects/p/logs/plain", "projects/p"),
    ],
)
@simulated
async def test_audit_event_is_named_by_its_entry(world, written, printed, log, source):
    _, (event,) = await convert(world, AUDIT, data := entry(timestamp=written, logName=log), {})
    assert event.data == data
    assert event.attributes == {
        "specversion": "1.0",
        "id": hashlib.md5(f"i{log}{printed}".encode()).hexdigest(),
        "time": printed,
        "type": "t",
        "source": f"//cloudaudit.googleapis.com/{source}",
        "subject": "s.googleapis.com/things/1",
        "servicename": "s.googleapis.com",
        "methodname": "Make",
        "resourcename": "things/1",
    }


@pytest.mark.parametrize(
    ("kind", "data", "attributes", "why"),
    [
        (STORAGE, b"{}", {"bucketId": "b", "eventType": "OBJECT_FINALIZE"}, "no attribute objectId"),
        (STORAGE, b"{}", FILE | {"eventType": "OBJECT_MELT"}, "OBJECT_MELT is unknown"),
        (STORAGE, b"{}", FILE | {"objectId": "x" * 1024}, "ce-subject is past"),
        (BUILD, b"{}", {"buildId": "7"}, "no attribute status"),
        (AUDIT, b"\xff", {"a": "b"}, "no audit log entry"),
        (AUDIT, b'{"a":' + b"[" * 100_000, {"a": "b"}, "no audit log entry"),
        (AUDIT, entry(protoPayload=None), {"a": "b"}, "protoPayload"),
        (AUDIT, entry(protoPayload={"@type": "other"}), {"a": "b"}, "not an audit log's"),
        (AUDIT, entry(logName="nowhere"), {"a": "b"}, "not an audit log's"),
        (AUDIT, entry(timestamp="2026-13-01T00:00:00Z"), {"a": "b"}, "no audit log entry"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
@simulated
async def test_message_that_cannot_be_converted_is_a_whole_dead_letter(world, kind, data, attributes, why):
    await convert(world, kind, data, attributes, answer=503)
    (cause,), (letter,) = world.letters(), world.queues.held("shop-letters")
    assert "cannot be converted" in cause.error and why in cause.error
    kept = json.loads(messages.decode(letter.data, letter.attributes).data)["message"]
    assert (base64.b64decode(kept["data"]), kept["attributes"]) == (data, attributes)
    assert world.queues.held("sub") == []


@simulated
async def test_such_a_message_goes_to_the_dead_letter_sink_once_that_answers(world):
    world.subscribers.answers["letters"] = 503
    _, sent = await convert(world, BUILD, b"x", {}, delivery=Delivery(dead_letter_address="letters"))
    world.subscribers.answers["letters"] = 202
    await asyncio.sleep(60)
    last = world.subscribers.posts["letters"][-1].event
    assert last.attributes["type"] == "google.cloud.pubsub.topic.v1.messagePublished"
    assert (sent, world.ids("s"), world.queues.held("sub"), world.queues.held("s")) == ([], [], [], [])


@simulated
async def test_adopted_schedule_delivers_the_runs_that_wait_and_no_run_twice(world):
    def job_runs():
        world.queues.put("sub", Message(b"old", {"jobName": "projects/p/locations/l/jobs/j"}, 1))

    await asyncio.sleep(61 - time.time() % 60)
    job_runs()
    world.source("s", SCHEDULER, SchedulerConfig("* * * * *", "", b"new", int(time.time()), "sub"))
    world.start()
    for _ in range(2):
        await asyncio.sleep(60)
        job_runs()
    await asyncio.sleep(5)
    events = [each.event for each in world.subscribers.posts["s"]]
    assert [json.loads(each.data) for each in events] == [
        {"custom_data": "b2xk"},
        *[{"custom_data": "bmV3"}] * 2,
    ]
    assert events[0].attributes["source"] == "//cloudscheduler.googleapis.com/projects/p/locations/l/jobs/j"
    assert world.queues.held("sub") == []
