import pytest

from reconcilers.api import Review, Settings, convert
from reconcilers.eventing.channels.admission import ADMISSION, MAX_SUBSCRIBERS, names_of
from reconcilers.eventing.policies.rules import applies
from reconcilers.eventing.policies.types import EventPolicy
from reconcilers.eventing.targets.model import split_key
from reconcilers.eventing.types import Channel, audience_of, inlet_key
from tests.reconcilers.eventing.channels import CHANNELS, channel_document, subscriber
from tests.reconcilers.eventing.policies.documents import BROKERS, policy

GOOD = subscriber("good", "http://a.invalid/")


def channel(*entries, **spec):
    return convert(Channel, channel_document("shop", "c", *entries, **spec))


def refused(new, old=None, user="knative"):
    return [each.path for each in ADMISSION.validate(Review(new, old, Settings({}), user))]


@pytest.mark.parametrize(
    ("fields", "path"),
    [
        ({"uid": "a_b"}, ".uid"),
        ({"uid": "a" * 37}, ".uid"),
        ({"uid": GOOD["uid"]}, ".uid"),
        ({"name": "Not a name"}, ".name"),
        ({"subscriberUri": ""}, ""),
        ({"subscriberUri": "pubsub://topic"}, ".subscriberUri"),
        ({"subscriberCACerts": "none"}, ".subscriberCACerts"),
        ({"replyUri": "/next"}, ".replyUri"),
        (
            {"replyUri": "http://b.invalid/", "replyAudience": "https://kubernetes.default.svc"},
            ".replyAudience",
        ),
        ({"delivery": {"deadLetterSink": {"uri": "pubsub://cre-ch_other"}}}, ".delivery.deadLetterSink.uri"),
    ],
)
def test_bad_subscriber_is_refused_when_it_is_written_and_once_stored_holds_up_no_other(fields, path):
    bad = subscriber("bad", "http://a.invalid/") | fields
    assert refused(channel(GOOD, bad), channel(GOOD)) == [f"spec.subscribers[1]{path}"]
    assert refused(channel(GOOD, bad, subscriber("new", "http://b.invalid/")), channel(GOOD, bad)) == []
    assert refused(channel(GOOD, bad), user="") == []


def test_channel_past_a_limit_is_refused():
    many = [subscriber(f"s{number}", "http://a.invalid/") for number in range(MAX_SUBSCRIBERS + 1)]
    assert (refused(channel(*many[1:])), refused(channel(*many))) == ([], ["spec.subscribers"])
    assert refused(channel(subscriber("long", "http://a.invalid/" + "x" * 300_000))) == ["spec"]


def test_subscriber_goes_by_its_uid_unless_its_name_is_its_own():
    entries = [
        {"uid": "1", "name": "a"},
        {"uid": "2", "name": "b"},
        {"uid": "3", "name": "b"},
        {"uid": "4", "name": "1"},
    ]
    assert names_of(channel(*entries, {"uid": "5"})) == {"1": "a", "2": "2", "3": "3", "4": "4", "5": "5"}


def test_broker_in_a_namespace_called_channel_is_no_channel():
    keys = inlet_key("channel", "shop"), inlet_key("shop", "Channel:c")
    assert list(map(split_key, keys)) == [("Broker", "channel", "shop"), ("Channel", "shop", "c")]
    assert audience_of(keys[0]) == "eventing.knative.dev/broker/channel/shop"


@pytest.mark.parametrize(
    ("kind", "guarded"),
    [
        (BROKERS, ["c"]),
        (CHANNELS, ["Channel:c"]),
        # Knative copies the policy of its generic Channel to ours.
        ({"apiVersion": "messaging.knative.dev/v1", "kind": "Channel"}, []),
        (CHANNELS | {"kind": "Channels"}, ["c", "Channel:c"]),
    ],
)
def test_policy_applies_to_the_kind_that_it_names_and_a_misspelt_one_to_all(kind, guarded):
    named = convert(EventPolicy, policy("shop", to=[{"ref": kind | {"name": "c"}}]))
    assert [each for each in ("c", "Channel:c") if applies(named, each, {})] == guarded
