import pytest

from controlplane.sandbox.authority import Authority
from reconcilers.eventing.admission import default_trigger, validate_broker, validate_trigger
from reconcilers.eventing.types import Broker, Trigger
from reconcilers.kube.decoding import convert
from reconcilers.runtime.sdk.admission import Review
from reconcilers.runtime.sdk.settings import Settings
from tests.reconcilers.eventing.cluster import broker_document, trigger_document

SERVICE = {"apiVersion": "v1", "kind": "Service", "name": "s"}


def review(document, old=None, **environ):
    shape = Broker if document["kind"] == "Broker" else Trigger
    return Review(convert(shape, document), old and convert(shape, old), Settings(environ))


def wrong(**spec):
    return [fault.path for fault in validate_trigger(review(trigger_document("ns", "t", **spec)))]


def nested(depth):
    return {"exact": {"a": "b"}} if depth == 1 else {"not": nested(depth - 1)}


@pytest.mark.parametrize(
    "spec",
    [
        {"delivery": {"retry": 10, "backoffPolicy": "exponential", "backoffDelay": "PT0.2S"}},
        {"delivery": {"retry": 0, "backoffDelay": "PT0S", "timeout": "P1DT1M", "format": "json"}},
        {"delivery": {"deadLetterSink": {"uri": "pubsub://graveyard"}}},
        {"subscriber": {"ref": {**SERVICE, "namespace": "ns"}, "uri": "/path?x=1"}},
        {"subscriber": {"uri": "https://a/", "CACerts": "\ufeff# Főtanúsítvány\n" + Authority().pem}},
        {"subscriber": {"ref": {"group": "example.com", "kind": "Sink", "name": "s"}}},
        {"filter": {"attributes": {"type": "", "ext1": "x"}}},
        {"filters": [{"any": [{"prefix": {"type": "a"}}, {"cesql": "type LIKE 'a%'"}]}, nested(16)]},
    ],
)
def test_valid_trigger_is_admitted(spec):
    assert wrong(**spec) == []


@pytest.mark.parametrize(
    ("spec", "paths"),
    [
        ({"broker": "", "subscriber": None}, ["spec.broker", "spec.subscriber"]),
        ({"subscriber": {}}, ["spec.subscriber"]),
        ({"subscriber": {"uri": "/relative"}}, ["spec.subscriber.uri"]),
        ({"subscriber": {"uri": "http://a:port/"}}, ["spec.subscriber.uri"]),
        ({"subscriber": {"uri": "http://a/\r\nX: y"}}, ["spec.subscriber.uri"]),
        ({"subscriber": {"uri": "pubsub://topic"}}, ["spec.subscriber.uri"]),
        ({"subscriber": {"ref": SERVICE, "uri": "//elsewhere/"}}, ["spec.subscriber.uri"]),
        (
            {"subscriber": {"ref": {"name": "s"}}},
            ["spec.subscriber.ref.apiVersion", "spec.subscriber.ref.kind"],
        ),
        ({"subscriber": {"ref": {**SERVICE, "kind": "Secret"}}}, ["spec.subscriber.ref.kind"]),
        ({"subscriber": {"ref": {**SERVICE, "namespace": "other"}}}, ["spec.subscriber.ref.namespace"]),
        ({"subscriber": {"uri": "https://a/", "CACerts": "junk"}}, ["spec.subscriber.CACerts"]),
        ({"filter": {"attributes": {"Type": "x"}}}, ["spec.filter.attributes[Type]"]),
        ({"filters": [{}, {"exact": {"a": "b"}, "cesql": "TRUE"}]}, ["spec.filters[1]"]),
        ({"subscriber": {"ref": {**SERVICE, "group": "example.com"}}}, ["spec.subscriber.ref.group"]),
        ({"filters": [{"all": [{"suffix": {"a": ""}}]}]}, ["spec.filters[0].all[0].suffix[a]"]),
        ({"filters": [nested(17)]}, ["spec.filters[0]" + ".not" * 16]),
        ({"filter": {"attributes": {"a": "x" * 70_000}}}, ["spec"]),
        (
            {"delivery": {"retry": -1, "backoffPolicy": "Linear", "backoffDelay": "P1M", "timeout": "PT0S"}},
            [f"spec.delivery.{name}" for name in ("retry", "backoffPolicy", "backoffDelay", "timeout")],
        ),
        (
            {"delivery": {"deadLetterSink": {"uri": "pubsub://cre-bkr_a_b_c"}}},
            ["spec.delivery.deadLetterSink.uri"],
        ),
        (
            {"delivery": {"deadLetterSink": {"uri": "pubsub://x/../cre-a"}}},
            ["spec.delivery.deadLetterSink.uri"],
        ),
        ({"annotations": {"knative.dev/dependency": "{"}}, ["metadata.annotations[knative.dev/dependency]"]),
        (
            {"annotations": {"pilothouse.dev/max-in-flight": "0"}},
            ["metadata.annotations[pilothouse.dev/max-in-flight]"],
        ),
    ],
)
def test_every_wrong_field_is_named(spec, paths):
    assert wrong(**spec) == paths


def test_a_setting_allows_refs_into_other_namespaces():
    document = trigger_document("ns", "t", subscriber={"ref": {**SERVICE, "namespace": "other"}})
    assert not list(validate_trigger(review(document, PILOTHOUSE_ALLOW_CROSS_NAMESPACE_REFS="true")))


def test_immutable_fields_cannot_change():
    moved = validate_trigger(review(trigger_document("ns", "t", "b"), trigger_document("ns", "t", "a")))
    assert [fault.path for fault in moved] == ["spec.broker"]
    changed = validate_broker(
        review(broker_document("ns", cls="Kafka", config={"name": "c"}), broker_document("ns"))
    )
    assert [fault.path for fault in changed] == [
        "metadata.annotations[eventing.knative.dev/broker.class]",
        "spec.config",
    ]


@pytest.mark.parametrize(("broker", "labelled"), [("default", True), ("b" * 64, False)])
def test_defaults_fill_the_label_if_it_fits_and_the_refs_namespace(broker, labelled):
    defaults = dict(default_trigger(review(trigger_document("ns", "t", broker, subscriber={"ref": SERVICE}))))
    assert defaults.pop(("spec", "subscriber", "ref", "namespace")) == "ns"
    assert defaults == ({("metadata", "labels", "eventing.knative.dev/broker"): broker} if labelled else {})
