import codecs
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dataplane.cloudevents import binding, messages
from dataplane.cloudevents.event import Event, InvalidEvent
from dataplane.cloudevents.messages import Attempts

CONTEXT = {"specversion": "1.0", "id": "1", "source": "/s", "type": "t"}
HEADERS = {f"ce-{name}": value for name, value in CONTEXT.items()}
STRUCTURED = [("content-type", "Application/CloudEvents+JSON; charset=utf-8")]


def decode(fields, body):
    fields = [(name.lower(), value) for name, value in fields]
    return binding.decode(fields, dict(fields), body)


def through_queue(event):
    message = messages.encode_retry(event, Attempts(1, 2, 3, 4, key="k"))
    assert messages.attempts_in(message) == Attempts(1, 2, 3, 4, key="k")
    assert (
        len(message.attributes) <= 100
        and max(len(each.encode()) for each in message.attributes.values()) <= 1024
    )
    return messages.decode(message.data, message.attributes)


def sent(event, as_json=False):
    lines, body = binding.EncodedEvent(event).request(as_json)
    return dict(line.split(": ", 1) for line in lines.decode().split("\r\n")[:-1]), b"".join(body)


def binary(*more):
    return decode([*HEADERS.items(), *more], b"")


def structured(**members):
    return decode(STRUCTURED, json.dumps({**CONTEXT, **members}).encode())


@pytest.mark.parametrize(
    ("header", "value"),
    [
        ("a%20b%c3%A9", "a bé"),
        ('"a \\"b\\""', 'a "b"'),
        ("objects/a%2Fb", "objects/a/b"),
        ("%2541", "%41"),
        ("größer", "größer"),
        ("%E4%B8%AD" * 300, "中" * 300),
        *((text, text) for text in ("100%", "sale-50%de", "%C0%A0", "a%0D%0Ab", 'a "b" c', "")),
    ],
    ids=lambda each: each[:16],
)
def test_a_header_is_decoded_once_for_filters_and_passed_on_as_it_was_sent(header, value):
    event = through_queue(binary(("CE-Subject", header)))
    assert (event.attributes["subject"], sent(event)[0]["ce-subject"]) == (value, header)
    assert json.loads(sent(event, as_json=True)[1])["subject"] == value


def test_an_event_with_95_attributes_keeps_their_text_too():
    headers = {f"ce-x{number}": "a%2Fb" for number in range(91)}
    assert sent(through_queue(binary(*headers.items()).arriving()))[0].items() >= headers.items()


@pytest.mark.parametrize("key", ["Content-Type", "content-type"])
def test_a_message_keeps_its_content_type_in_either_spelling(key):
    assert sent(messages.decode(b"", {**HEADERS, key: "text/xml"}))[0]["Content-Type"] == "text/xml"
    whole = messages.decode(json.dumps(CONTEXT).encode(), {key: "application/cloudevents+json"})
    assert whole.attributes == CONTEXT


def test_a_queued_line_break_never_reaches_a_header():
    forged = {
        **HEADERS,
        "ce-subject": "a\r\nb: c",
        "pilothouse-as-sent-0": json.dumps({"subject": "a\r\nb: c"}),
    }
    assert sent(messages.decode(b"", forged))[0] == {**HEADERS, "ce-subject": "a%0D%0Ab: c"}


@pytest.mark.parametrize(
    ("members", "data", "content_type"),
    [
        ({}, b"", None),
        ({"data": None}, b"", None),
        ({"data": "a"}, b'"a"', "application/json"),
        ({"data": [1.0, 10**30]}, b"[1.0, 1000000000000000000000000000000]", "application/json"),
        ({"data": "<a/>\n", "datacontenttype": "text/xml"}, b"<a/>\n", "text/xml"),
        ({"data": "a", "datacontenttype": "x/y+json; v=1"}, b'"a"', "x/y+json; v=1"),
        ({"data_base64": "AP8=", "data": None}, b"\x00\xff", None),
    ],
)
def test_structured_data_becomes_its_bytes(members, data, content_type):
    event = structured(**members)
    assert (event.data, event.attributes.get("datacontenttype")) == (data, content_type)


def test_typed_extensions_become_strings_and_a_bom_is_ignored():
    body = codecs.BOM_UTF8 + json.dumps({**CONTEXT, "a": True, "b": -1, "c": None}).encode()
    assert decode(STRUCTURED, body).attributes == {**CONTEXT, "a": "true", "b": "-1"}


@pytest.mark.parametrize(
    ("attempt", "reason"),
    [
        (lambda: binary(("ce-id", "2")), "given twice"),
        (lambda: binary(("ce-my-name", "a")), "no attribute name"),
        (lambda: binary(("ce-data", "a")), "no attribute name"),
        (lambda: structured(subject="a\r\nb"), "control character"),
        (lambda: structured(**{f"x{n}": 1 for n in range(60_000)}), "too many attributes"),
        (lambda: binary(("ce-subject", "\udcff")), "not UTF-8"),
        (lambda: binary(("ce-time", "yesterday")), "RFC 3339"),
        (lambda: binary(("Content-Type", "application/cloudevents-batch+json")), "send one event"),
        (lambda: structured(specversion="0.3"), "only 1.0"),
        (lambda: structured(source=None), "source is missing"),
        (lambda: structured(Name="a"), "no attribute name"),
        (lambda: structured(extra={"a": 1}), "must be a string"),
        (lambda: structured(datacontenttype="a/é"), "printable ASCII"),
        (lambda: structured(data=1, data_base64="AA=="), "both"),
        (lambda: structured(data_base64="not base64"), "not base64"),
        (lambda: decode(STRUCTURED, b'{"data":' + b"[" * 100_000), "JSON object"),
        (lambda: decode(STRUCTURED, b'{"\xff": 1}'), "JSON object"),
    ],
)
def test_an_invalid_event_is_refused_with_its_reason(attempt, reason):
    with pytest.raises(InvalidEvent, match=reason):
        attempt()


@pytest.mark.parametrize(
    ("sent", "passed_on"),
    [
        ([("X-Request-Id", "7"), ("Retry-After", "3")], {"x-request-id": "7", "retry-after": "3"}),
        (
            [("Knative-A", "1"), ("knative-a", "2"), ("X-B3-TraceId", "f")],
            {"knative-a": "1, 2", "x-b3-traceid": "f"},
        ),
        ([("Authorization", "Bearer x"), ("Cookie", "a=b"), ("x-request-id-2", "1"), ("knative", "1")], {}),
        (
            [("knative-a", "é"), ("knative-b", "x" * 5000), ("knative-c", "x" * 3000)],
            {"knative-c": "x" * 3000},
        ),
    ],
)
def test_the_headers_that_knative_passes_on_reach_a_subscriber_in_both_modes(sent, passed_on):
    encoded = binding.EncodedEvent(through_queue(binary(*sent)))
    for as_json in (False, True):
        fields = (line.split(": ", 1) for line in encoded.request(as_json)[0].decode().splitlines())
        assert {name: text for name, text in fields if not name.startswith(("ce-", "Content-"))} == passed_on


def test_a_header_that_somebody_else_queued_is_checked_again():
    forged = json.dumps(
        {"authorization": "x", "knative-a": "1\r\nHost: b", "knative-b\r\n": "1", "knative-c": "1"}
    )
    assert messages.decode(b"", HEADERS | {"pilothouse-headers-0": forged}).passed_on == {"knative-c": "1"}


def test_a_sender_cannot_set_hops_or_progress_and_a_broken_trace_is_left_behind():
    event = binary(
        ("ce-kgcphops", "1"), ("pilothouse-progress", "[0]"), ("traceparent", "x"), ("tracestate", "a=b")
    )
    assert messages.encode_new(event).attributes == HEADERS


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.text(st.sampled_from('a%41 "\\é😀,'), max_size=8),
    st.sampled_from([b"", b"\xff\x00", b'{"a":1}', b"null", b'"\xff"', b"text", b'"quoted"']),
    st.sampled_from([None, "application/json", "text/plain", "image/png", "application/cloudevents+json"]),
    st.booleans(),
)
def test_an_event_is_unchanged_by_the_queue_and_either_mode(subject, data, content_type, as_json):
    typed = {"datacontenttype": content_type} if content_type else {}
    event = Event({**CONTEXT, "subject": subject, **typed}, data)
    headers, body = sent(through_queue(event), as_json)
    assert all(binding.is_header_text(value) and value == value.strip() for value in headers.values())
    arrived = decode(headers.items(), body)
    assert (arrived.attributes, arrived.data) == (event.attributes, event.data)


def test_a_reply_has_one_hop_less_than_its_cause():
    reply = Event(CONTEXT).following(Event(CONTEXT))
    assert messages.encode_new(reply).attributes["ce-kgcphops"] == "254"
