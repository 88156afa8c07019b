"""Schedules, admission, the topic policy and the stored form of sources."""

import subprocess
import sys
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import msgspec
import pytest

from reconcilers.api import Review, Settings, convert
from reconcilers.eventing.feature import SOURCES
from reconcilers.eventing.queues.user_topics import is_granted
from reconcilers.eventing.settings import SourcePolicy
from reconcilers.eventing.sources.gcp.audit_logs import CloudAuditLogs, sink_filter, sink_id
from reconcilers.eventing.sources.gcp.pubsub import go_seconds
from reconcilers.eventing.sources.gcp.storage import CloudStorage
from reconcilers.eventing.sources.schedule import schedule_of
from reconcilers.eventing.sources.types import OBJECT_TYPES, PingConfig
from reconcilers.eventing.targets import protobuf, wire
from reconcilers.eventing.targets.model import BrokerEntry, SourceEntry, Target
from tests.reconcilers.eventing.sources import (
    AUDIT,
    BUILD,
    SCHEDULER,
    STORAGE,
    google_source,
    ping_source,
    pubsub_source,
)
from tests.releases import first_release


def ticks(schedule, zone, start, count):
    moment, found = datetime.fromisoformat(start).timestamp(), []
    for _ in range(count):
        moment = schedule_of(schedule, zone).tick_after(moment)
        found.append(datetime.fromtimestamp(moment, ZoneInfo(zone or "UTC")).strftime("%d %H:%M:%S%z")[:-2])
    return found


@pytest.mark.parametrize(
    ("schedule", "zone", "start", "expected"),
    [
        ("* * * * *", "", "2026-05-01T00:00:00.5Z", ["01 00:01:00+00", "01 00:02:00+00"]),
        ("*/20 5 * * * ?", "", "2026-05-01T00:05:20Z", ["01 00:05:40+00", "01 01:05:00+00"]),
        (" @Hourly\n", "", "2026-05-01T00:59:59Z", ["01 01:00:00+00", "01 02:00:00+00"]),
        ("0 9 * * mon-fri", "Asia/Tokyo", "2026-05-01T00:00Z", ["04 09:00:00+09"]),
        ("CRON_TZ=Asia/Tokyo 0 9 * * *", "", "2026-05-01T01:00Z", ["02 00:00:00+00"]),
        # Two restricted day fields: either is enough, also if one is a step.
        (
            "0 0 */10 * MON",
            "",
            "2026-05-01T01:00Z",
            ["04 00:00:00+00", "11 00:00:00+00", "18 00:00:00+00", "21 00:00:00+00"],
        ),
        # The clock goes forward: a time that does not exist ticks as the gap ends.
        ("30 2 * * *", "Europe/Berlin", "2026-03-28T12:00Z", ["29 03:00:00+02", "30 02:30:00+02"]),
        ("15 30 2 * * *", "Europe/Berlin", "2026-03-28T12:00Z", ["29 03:00:15+02", "30 02:30:15+02"]),
        ("30 * * * *", "Europe/Berlin", "2026-03-29T00:00Z", ["29 01:30:00+01", "29 03:30:00+02"]),
        # The clock goes back: a time of day ticks once, and an hourly schedule goes on every hour.
        ("30 2 * * *", "Europe/Berlin", "2026-10-24T12:00Z", ["25 02:30:00+02", "26 02:30:00+01"]),
        ("15 30 2 * * *", "Europe/Berlin", "2026-10-25T01:10Z", ["26 02:30:15+01"]),
        (
            "30 * * * *",
            "Europe/Berlin",
            "2026-10-25T00:00Z",
            ["25 02:30:00+02", "25 02:30:00+01", "25 03:30:00+01"],
        ),
        ("@daily", "America/Santiago", "2026-09-05T12:00Z", ["06 01:00:00-03", "07 00:00:00-03"]),
    ],
)
def test_ticks(schedule, zone, start, expected):
    assert ticks(schedule, zone, start, len(expected)) == expected


@pytest.mark.parametrize(
    ("weekdays", "days"), [("MON/2", "Mon Wed Fri Mon"), ("sun/3,4/2", "Sun Wed Thu Sat Sun")]
)
def test_a_step_from_a_weekday_ends_with_saturday(weekdays, days):
    moment, found = datetime.fromisoformat("2026-03-28T22:00Z").timestamp(), []
    for _ in days.split():
        moment = schedule_of(f"0 0 * * {weekdays}", "").tick_after(moment)
        found.append(datetime.fromtimestamp(moment, UTC).strftime("%a"))
    assert found == days.split()


@pytest.mark.parametrize("day", ["2026-03-28", "2026-10-24"])
def test_minutely_schedule_neither_skips_nor_repeats_as_the_clock_changes(day):
    start = moment = datetime.fromisoformat(f"{day}T22:00Z").timestamp()
    for minute in range(1, 300):
        moment = schedule_of("* * * * *", "Europe/Berlin").tick_after(moment)
        assert moment == start + 60 * minute


def faults(document, old=None):
    (admission,) = (each.admission for each in SOURCES if each.kind.KIND.name == document["kind"])
    kind, validate = admission.kind, admission.validate
    source = convert(kind, document)
    return [
        str(each)
        for each in (*source.faults, *validate(Review(source, old and convert(kind, old), Settings({}))))
    ]


@pytest.mark.parametrize(
    ("spec", "fault"),
    [
        ({"timezone": "europe/berlin", "dataBase64": "e30=\r\n", "contentType": "application/json"}, None),
        (
            {"schedule": "@every 5m"},
            'spec.schedule: @every has no fixed ticks; write a schedule such as "*/5',
        ),
        ({"schedule": "* * *"}, 'spec.schedule: "* * *" is no schedule; write five fields, such as'),
        ({"schedule": "61 * * * *"}, "(bad minute); write five fields"),
        ({"schedule": "0 0 30 2 *"}, "(bad day-of-month)"),
        ({"schedule": "TZ=Mars/Base * * * * *"}, 'spec.schedule: "Mars/Base" is not in the tz database'),
        ({"schedule": "TZ=UTC * * * * *", "timezone": "UTC"}, "keep only spec.timezone"),
        (
            {"timezone": "../etc/passwd"},
            'spec.timezone: "../etc/passwd" is not in the tz database; write a name such as',
        ),
        ({"data": "a", "dataBase64": "YQ=="}, "spec.dataBase64: may not be set together"),
        ({"dataBase64": "not base64"}, "spec.dataBase64: is not base64; write text such as"),
        ({"data": "{", "contentType": "application/json"}, "spec.data: is not the JSON"),
        ({"contentType": "a\r\nb: c"}, "spec.contentType: is no media type"),
        ({"sink": None}, "spec.sink: is required"),
        (
            {"sink": {"ref": {"apiVersion": "v1", "kind": "Service", "name": "s", "namespace": "x"}}},
            "must be this object's own",
        ),
        ({"ceOverrides": {"extensions": {"my-team": "a"}}}, "[my-team]: is no attribute name"),
        ({"ceOverrides": {"extensions": {"ID": "a"}}}, "[ID]: is an attribute that the source sets itself"),
        ({"ceOverrides": {"extensions": {"a": "b\nc"}}}, "[a]: must be one line"),
        ({"shedule": "@daily"}, "spec.shedule: is not supported"),
    ],
    ids=lambda each: str(each)[:30],
)
def test_wrong_ping_source_is_refused_by_field(spec, fault):
    found = faults(ping_source("n", "s", **spec))
    assert len(found) == bool(fault), found
    assert not fault or fault in found[0]


@pytest.mark.parametrize(
    ("spec", "fault"),
    [
        (
            {"ackDeadline": "1m30s", "retentionDuration": "0.5h", "secret": {"name": "k", "key": "key.json"}},
            None,
        ),
        ({"topic": ""}, "spec.topic: is required"),
        ({"topic": "projects/p/topics/t"}, "write the bare ID of a topic, such as uploads"),
        ({"topic": "cre-bkr_other_default_1"}, "spec.topic: may not be a cre- topic"),
        ({"project": "p/topics/x"}, "spec.project: is no project ID"),
        (
            {"ackDeadline": "PT30S"},
            'spec.ackDeadline: "PT30S" will not do; write a duration up to 10m, such as 30s',
        ),
        ({"retentionDuration": "7d"}, "from 10m to 168h, such as 24h"),
        ({"retentionDuration": "169h"}, "spec.retentionDuration"),
    ],
    ids=lambda each: str(each)[:30],
)
def test_wrong_cloud_pubsub_source_is_refused_by_field(spec, fault):
    found = faults(pubsub_source("n", "s", **{"topic": "uploads", **spec}))
    assert len(found) == bool(fault), found
    assert not fault or fault in found[0]


def test_only_the_sink_and_the_overrides_can_change_and_a_default_is_no_change():
    old = pubsub_source("n", "s", "uploads")
    changes = {
        "sink": {"uri": "http://else/"},
        "ceOverrides": {"extensions": {"a": "b"}},
        "ackDeadline": "30s",
    }
    assert faults(pubsub_source("n", "s", "uploads", **changes), old) == []
    found = faults(pubsub_source("n", "s", "other", retentionDuration="1h"), old)
    assert [each.partition(":")[0] for each in found] == ["spec.topic", "spec.retentionDuration"]


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("0", 0), ("1h.5m", 3630), ("1500ms", 1.5), ("5", None), ("-5s", None), ("5s ", None)],
)
def test_go_duration(text, seconds):
    assert go_seconds(text) == seconds


@pytest.mark.parametrize(
    ("rules", "allowed"),
    [
        (None, set()),
        ([], set()),
        ([{"namespaces": ["a"], "topics": ["x*"]}], {"a/own/x"}),
        ([{"namespaces": ["*"], "topics": ["y"], "projects": ["oth*"]}], {"a/other/y", "b/other/y"}),
    ],
)
def test_policy(rules, allowed):
    policy = msgspec.convert({"allowedTopics": rules}, SourcePolicy)
    asked = [
        (namespace, project, topic) for namespace in "ab" for project in ("own", "other") for topic in "xy"
    ]
    assert {"/".join(each) for each in asked if is_granted(policy.allowed_topics, *each, "own")} == allowed


@pytest.mark.slow
def test_source_is_stored_beside_a_broker_of_its_name_where_the_first_release_skips_it():
    broker = BrokerEntry("1", "same", "n")
    sink, config = Target("2", "same", "n", "", "http://s"), PingConfig("@daily", "UTC", b"\0", 5)
    source = SourceEntry("2", "PingSource", "same", "n", sink, {"a": "b"}, config=protobuf.encode(config))
    data = wire.assemble({broker.key: [wire.encode_header(broker)], source.key: [wire.encode_source(source)]})
    assert (wire.decode(data), wire.decode_sources(data)) == (
        {"n/same": broker},
        {"PingSource:n/same": source},
    )
    script = "import sys; from reconcilers.eventing.targets import wire; print(*wire.decode(sys.stdin.buffer.read()))"
    read = subprocess.run(
        [sys.executable, "-c", script], cwd=first_release(), input=data, capture_output=True, check=True
    )
    assert read.stdout == b"n/same\n"


@pytest.mark.parametrize(
    ("kind", "spec", "fault"),
    [
        (STORAGE, {"bucket": ""}, "spec.bucket: is required"),
        (STORAGE, {"bucket": "gs://files"}, "with no gs://"),
        (STORAGE, {"bucket": "../files"}, "is no bucket name"),
        (
            STORAGE,
            {"eventTypes": ["OBJECT_FINALIZE"]},
            "spec.eventTypes[0]: must be one of google.cloud.storage",
        ),
        (STORAGE, {"objectNamePrefix": "a\nb"}, "spec.objectNamePrefix"),
        (STORAGE, {"prefix": "a"}, "prefix"),
        (SCHEDULER, {"location": ""}, "spec.location: is required"),
        (SCHEDULER, {"schedule": "* * * * * *"}, "five cron fields"),
        (SCHEDULER, {"schedule": "61 * * * *"}, "is no schedule"),
        (SCHEDULER, {"data": ""}, "spec.data: is required"),
        (BUILD, {"project": "a/b"}, "spec.project"),
        (BUILD, {"sink": None}, "spec.sink: is required"),
        (AUDIT, {"serviceName": ""}, "spec.serviceName: is required"),
        (AUDIT, {"methodName": "*"}, "one exact name"),
        (AUDIT, {"resourceName": "a\nb"}, "spec.resourceName"),
    ],
)
def test_wrong_google_source_is_refused_by_field(kind, spec, fault):
    assert faults(google_source(kind, "shop", "files")) == []
    (found,) = faults(google_source(kind, "shop", "files", **spec))
    assert fault in found


def test_what_a_google_source_watches_cannot_be_changed_but_may_be_defaulted():
    old = google_source(STORAGE, "shop", "files")
    same = google_source(STORAGE, "shop", "files", eventTypes=sorted(OBJECT_TYPES.values()))
    assert faults(same, old) == []
    assert faults(google_source(STORAGE, "shop", "files", bucket="theirs"), old) == [
        "spec.bucket: cannot be changed; delete and recreate the source"
    ]


@pytest.mark.parametrize(
    ("kind", "rule", "spec", "granted"),
    [
        (STORAGE, {"buckets": ["fi*"]}, {}, True),
        (STORAGE, {"buckets": ["other"]}, {}, False),
        (STORAGE, {"buckets": ["*"], "namespaces": ["other"]}, {}, False),
        (STORAGE, {"buckets": ["*"]}, {"project": "far"}, False),
        (AUDIT, {"services": ["*"]}, {}, True),
        (AUDIT, {"services": ["*"], "namespaces": ["other"]}, {}, False),
        (AUDIT, {"services": ["iam.*"]}, {}, False),
        (AUDIT, {"services": ["*"], "methods": ["*.DeleteTopic"]}, {}, False),
        (AUDIT, {"services": ["*"], "resources": ["files"]}, {"resourceName": ""}, False),
        (AUDIT, {"services": ["*"], "resources": ["files"]}, {"resourceName": "*[a]"}, False),
        (AUDIT, {"services": ["*"]}, {"project": "far"}, False),
    ],
)
def test_rule_gives_what_it_names_and_the_advised_one_no_more_than_was_asked(kind, rule, spec, granted):
    adapter, field = (
        (CloudStorage(), "allowedBuckets") if kind == STORAGE else (CloudAuditLogs(), "allowedAuditLogs")
    )

    def missing(rule, name="files", **spec):
        source = convert(adapter.kind, google_source(kind, "shop", name, **spec))
        return adapter.missing_grant(source, msgspec.convert({field: [rule]}, SourcePolicy), "own")

    advised = missing({"namespaces": ["shop"]} | rule, **spec)
    assert (advised is None) == granted
    if advised:
        assert missing(msgspec.to_builtins(advised.rule), **spec) is None
        assert bool(missing(msgspec.to_builtins(advised.rule), "data")) == (spec.get("resourceName") != "")


def test_log_sink_has_a_short_id_and_a_filter_that_no_name_can_widen():
    document = google_source(AUDIT, "shop", "n" * 253, resourceName='x\\" OR "a"="a')
    document["metadata"]["uid"] = uid = "0" * 36
    source = convert(CloudAuditLogs.kind, document)
    assert sink_id(source) == f"cre-src_shop_{'n' * 50}_{uid}"
    assert r'protoPayload.resourceName="x\\\" OR \"a\"=\"a" AND ' in sink_filter(source.spec)
