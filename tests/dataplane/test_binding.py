import codecs
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from multidict import CIMultiDict

from dataplane import binding, messages
from dataplane.event import Event, InvalidEvent
from dataplane.messages import Progress

CONTEXT = {"specversion": "1.0", "id": "1", "source": "/s", "type": "t"}
HEADERS = {f"ce-{name}": value for name, value in CONTEXT.items()}
STRUCTURED = CIMultiDict({"content-type": "Application/CloudEvents+JSON; charset=utf-8"})


def binary(*more):
    return binding.decode(CIMultiDict([*HEADERS.items(), *more]), b"")


def structured(**members):
    return binding.decode(STRUCTURED, json.dumps({**CONTEXT, **members}).encode())


@pytest.mark.parametrize(
    ("header", "value"),
    [("a%20b%c3%A9", "a bé"), ('"a \\"b\\""', 'a "b"'), ("100%", "100%"), ("%2541", "%41")],
)
def test_a_header_is_unquoted_and_decoded_once(header, value):
    assert binary(("CE-Subject", header)).attributes["subject"] == value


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
    assert binding.decode(STRUCTURED, body).attributes == {**CONTEXT, "a": "true", "b": "-1"}


@pytest.mark.parametrize(
    ("attempt", "reason"),
    [
        (lambda: binary(("ce-id", "2")), "given twice"),
        (lambda: binary(("ce-my-name", "a")), "no attribute name"),
        (lambda: binary(("ce-data", "a")), "no attribute name"),
        (lambda: binary(("ce-subject", "%C0%A0")), "percent-encoded"),
        (lambda: binary(("ce-subject", "a%0D%0Ab")), "control character"),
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
        (lambda: binding.decode(STRUCTURED, b'{"data":' + b"[" * 100_000), "JSON object"),
        (lambda: binding.decode(STRUCTURED, b'{"\xff": 1}'), "JSON object"),
    ],
)
def test_an_invalid_event_is_refused_with_its_reason(attempt, reason):
    with pytest.raises(InvalidEvent, match=reason):
        attempt()


def test_a_sender_cannot_set_hops_or_progress_and_a_broken_trace_is_left_behind():
    event = binary(
        ("ce-kgcphops", "1"), ("pilothouse-progress", "[0]"), ("traceparent", "x"), ("tracestate", "a=b")
    )
    assert messages.encode(event).attributes == HEADERS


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
    message = messages.encode(event, Progress(1, 2, 3, 4))
    assert messages.progress_in(message.attributes, 0) == Progress(1, 2, 3, 4)
    headers, body = binding.encode(messages.decode(message.data, message.attributes), as_json)
    assert all(binding.is_header_text(value) and value == value.strip() for value in headers.values())
    assert binding.decode(CIMultiDict(headers), body) == event


def test_a_reply_has_one_hop_less_than_its_cause():
    reply = Event(CONTEXT).following(Event(CONTEXT))
    assert messages.encode(reply).attributes["ce-kgcphops"] == "254"
