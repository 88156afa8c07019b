"""Bucket notifications, log sinks, the policies that let them publish, and Cloud Scheduler's list of jobs."""

import pytest

from reconcilers.cloud.errors import GoogleError
from reconcilers.cloud.pubsub import message_type
from reconcilers.cloud.rest import open_rest
from reconcilers.eventing.queues.admin import PubSubAdmin
from reconcilers.eventing.sources.gcp import methods
from reconcilers.eventing.sources.gcp.audit_logs import CloudAuditLogsSpec, sink_filter
from tests.contract.target import until


@pytest.fixture
async def rest(target):
    if not target.bucket:
        pytest.skip("needs --bucket")
    async with open_rest(target.settings) as client:
        yield client


async def code_of(call):
    with pytest.raises(GoogleError) as refusal:
        await call
    assert refusal.value.detail and not refusal.value.detail.startswith("HTTP"), (
        "it has a message of Google's"
    )
    return refusal.value.code


async def agent_of(rest, bucket):
    number = (await rest.call(methods.GET_BUCKET, bucket))["projectNumber"]
    return "serviceAccount:" + (await rest.call(methods.GET_SERVICE_AGENT, number))["email_address"]


async def test_notification_is_listed_as_it_was_sent_and_a_second_create_makes_a_second(rest, queues, target):
    topic, bucket = await queues.new_topic(), target.bucket
    body = {
        "topic": f"//pubsub.googleapis.com/{topic}",
        "payload_format": "JSON_API_V1",
        "event_types": ["OBJECT_ARCHIVE"],
        "object_name_prefix": target.prefix,
    }

    async def create():
        try:
            return await rest.call(methods.CREATE_NOTIFICATION, bucket, body=body)
        except GoogleError as error:  # a policy takes a while to hold
            assert error.code in ("PERMISSION_DENIED", "INVALID_ARGUMENT")

    await PubSubAdmin(queues.pubsub).let_publish(topic, await agent_of(rest, bucket))
    ids = {(await until(create, target.seconds))["id"] for _ in range(2)}
    listed = await rest.list(methods.LIST_NOTIFICATIONS, "items", bucket)
    assert len(ids) == 2 and {each["id"] for each in listed if body.items() <= each.items()} == ids
    await rest.call(methods.DELETE_NOTIFICATION, bucket, id := ids.pop())
    assert await code_of(rest.call(methods.DELETE_NOTIFICATION, bucket, id)) == "NOT_FOUND"


async def test_missing_bucket_is_not_found_and_a_missing_topic_is_refused(rest, queues, target):
    for method in (methods.GET_BUCKET, methods.LIST_NOTIFICATIONS):
        assert await code_of(rest.call(method, target.new_id())) == "NOT_FOUND"
    body = {
        "topic": f"//pubsub.googleapis.com/{queues.pubsub.topic(target.new_id())}",
        "payload_format": "NONE",
    }
    refused = await code_of(rest.call(methods.CREATE_NOTIFICATION, target.bucket, body=body))
    assert refused in ("PERMISSION_DENIED", "INVALID_ARGUMENT")


async def test_policy_keeps_its_other_bindings_and_refuses_a_stale_write(rest, queues, target):
    topic, agent = await queues.new_topic(), await agent_of(rest, target.bucket)
    stale = await queues.call("GetIamPolicy", resource=topic)
    stale.bindings.add(role="roles/pubsub.viewer", members=[agent])
    await queues.call("SetIamPolicy", resource=topic, policy=stale)
    for _ in range(2):
        await PubSubAdmin(queues.pubsub).let_publish(topic, agent)
    policy = await queues.call("GetIamPolicy", resource=topic)
    assert sorted((each.role, *each.members) for each in policy.bindings) == [
        ("roles/pubsub.publisher", agent),
        ("roles/pubsub.viewer", agent),
    ]
    request = message_type("SetIamPolicyRequest")(resource=topic, policy=stale)
    assert await code_of(queues.pubsub.call("SetIamPolicy", request, timeout=60)) == "ABORTED"


async def test_sink_keeps_its_name_its_filter_and_its_writer(rest, queues, target):
    project, id, own = target.settings.project, f"{target.prefix}sink", {"uniqueWriterIdentity": "true"}
    spec = CloudAuditLogsSpec(service_name="pubsub.googleapis.com", method_name="None", resource_name='a\\"b')
    wanted = {"destination": f"pubsub.googleapis.com/{await queues.new_topic()}", "filter": sink_filter(spec)}
    body = {"name": id, "disabled": True, **wanted}
    made = await rest.call(methods.CREATE_SINK, project, body=body, **own)
    assert made["writerIdentity"].startswith("serviceAccount:")
    assert await code_of(rest.call(methods.CREATE_SINK, project, body=body, **own)) == "ALREADY_EXISTS"
    mask = "destination,filter,disabled,exclusions"
    await rest.call(methods.UPDATE_SINK, project, id, body=wanted, updateMask=mask, **own)
    found = await rest.call(methods.GET_SINK, project, id)
    assert wanted.items() <= found.items() and not found.get("disabled")
    assert found["writerIdentity"] == made["writerIdentity"]
    await rest.call(methods.DELETE_SINK, project, id)
    for method in (methods.GET_SINK, methods.DELETE_SINK):
        assert await code_of(rest.call(method, project, id)) == "NOT_FOUND"


async def test_jobs_are_listed_by_the_id_of_a_location(rest, target):
    project, region = target.settings.project, target.regions[0]
    assert region in [
        each["locationId"] for each in await rest.list(methods.LIST_LOCATIONS, "locations", project)
    ]
    jobs = await rest.list(methods.LIST_JOBS, "jobs", project, region)
    assert [each for each in jobs if not each["name"].startswith(f"{target.location()}/jobs/")] == []
