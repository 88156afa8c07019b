"""Buckets, builds, audit logs and Cloud Scheduler: their events, in exactly knative-gcp's shapes."""

import asyncio
import hashlib
import re
from datetime import UTC, datetime
from functools import partial

import msgspec
from msgspec.structs import replace

from dataplane.cloudevents.event import Event, InvalidEvent
from dataplane.pubsub.queues import Received
from dataplane.sources.adapter import Adapter, SourceContext
from dataplane.sources.ping import run_schedule
from dataplane.sources.pubsub import published_at, pull
from reconcilers.eventing.sources.schedule import schedule_of
from reconcilers.eventing.sources.types import (
    AUDIT_LOG,
    AUDIT_LOGS,
    BUCKETS,
    OBJECT_TYPES,
    PullConfig,
    SchedulerConfig,
)

_PARENT = re.compile(r"(projects|organizations|billingAccounts|folders)/[^/]+")
_TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(\.\d{1,9})?(Z|[+-]\d\d:\d\d)")


class _AuditLog(msgspec.Struct, rename="camel"):
    type: str = msgspec.field(name="@type")
    service_name: str = ""
    method_name: str = ""
    resource_name: str = ""


class _LogEntry(msgspec.Struct, rename="camel"):
    log_name: str
    timestamp: str
    proto_payload: _AuditLog
    insert_id: str = ""


def _attribute(received: Received, name: str) -> str:
    if not (value := received.attributes.get(name)):
        raise InvalidEvent(f"it has no attribute {name}")
    return value


def _object_change(context: SourceContext, _: str, received: Received) -> Event:
    bucket, name, change = (_attribute(received, each) for each in ("bucketId", "objectId", "eventType"))
    if change not in OBJECT_TYPES:
        raise InvalidEvent(f"its eventType {change[:80]} is unknown")
    event = context.event(received.id, published_at(received), received.data, subject=f"objects/{name}")
    return event.extended(type=OBJECT_TYPES[change], source=BUCKETS + bucket)


def _build_status(context: SourceContext, _: str, received: Received) -> Event:
    build, status = _attribute(received, "buildId"), _attribute(received, "status")
    event = context.event(received.id, published_at(received), received.data, subject=status)
    return event.extended(source=f"{event.attributes['source']}/{build}")


def _audit_entry(context: SourceContext, _: str, received: Received) -> Event:
    try:
        entry = msgspec.json.decode(received.data, type=_LogEntry)
        time = _as_go_prints(entry.timestamp)
    except (ValueError, OverflowError, RecursionError, msgspec.DecodeError) as error:
        raise InvalidEvent(f"it is no audit log entry: {error}") from None
    payload, parent = entry.proto_payload, _PARENT.match(entry.log_name)
    if parent is None or payload.type != AUDIT_LOG:
        raise InvalidEvent("its logName or the type of its protoPayload is not an audit log's")
    log = "".join(entry.log_name.split("%2F")[1:2])
    event = context.event(
        hashlib.md5((entry.insert_id + entry.log_name + time).encode(), usedforsecurity=False).hexdigest(),
        time,
        received.data,
        subject=f"{payload.service_name}/{payload.resource_name}",
        servicename=payload.service_name,
        methodname=payload.method_name,
        resourcename=payload.resource_name,
    )
    return event.extended(source=AUDIT_LOGS + parent[0] + (log and f"/logs/{log}"))


def _as_go_prints(timestamp: str) -> str:
    """In UTC, to the nanosecond, with no zeros at the end. The event's ID is a hash of this text."""
    if (parts := _TIMESTAMP.fullmatch(timestamp)) is None:
        raise ValueError("its timestamp is not RFC 3339")
    seconds = datetime.fromisoformat(parts[1] + parts[3]).astimezone(UTC).replace(tzinfo=None)
    return f"{seconds.isoformat()}{(parts[2] or '').rstrip('0').rstrip('.')}Z"


def _job_data(data: bytes) -> bytes:
    return msgspec.json.encode({"custom_data": data} if data else {})


async def _run_job(context: SourceContext, config: SchedulerConfig) -> None:
    def earlier_run(context: SourceContext, _: str, received: Received) -> Event | None:
        """knative-gcp's job runs on until someone deletes it. From our first tick, its messages are repeats."""
        if received.published >= schedule_of(config.schedule, "").tick_after(config.since):
            return None
        event = context.event(received.id, published_at(received), _job_data(received.data))
        return event.extended(source=f"//cloudscheduler.googleapis.com/{_attribute(received, 'jobName')}")

    await asyncio.gather(
        run_schedule(context, replace(config, data=_job_data(config.data))),
        pull(earlier_run, context, PullConfig(config.subscription)),
    )


STORAGE = Adapter("CloudStorageSource", PullConfig, partial(pull, _object_change))
BUILD = Adapter("CloudBuildSource", PullConfig, partial(pull, _build_status))
AUDIT = Adapter("CloudAuditLogsSource", PullConfig, partial(pull, _audit_entry))
SCHEDULER = Adapter("CloudSchedulerSource", SchedulerConfig, _run_job)
