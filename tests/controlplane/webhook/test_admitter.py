import asyncio
import json
import tracemalloc

import jsonpatch
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from controlplane.webhook.admitter import Admitter, Lookups
from controlplane.webhook.patches import fill
from controlplane.webhook.reviews import read_request
from reconcilers.domainmapping.types import DomainMapping
from reconcilers.eventing.types import Broker
from reconcilers.kube.client import connect
from reconcilers.kube.decoding import convert
from reconcilers.kube.informer import Informer
from reconcilers.registry import load
from reconcilers.runtime.manager.admitted import admitted
from reconcilers.runtime.sdk.admission import Admission, Default
from reconcilers.runtime.sdk.settings import Settings
from tests.controlplane.webhook.objects import SERVICE, broker, control_plane, mapping, review, trigger


@pytest.fixture
async def client(sandbox):
    async with connect(str(sandbox.kubeconfig)) as client:
        yield client


@pytest.fixture
def admitter(client):
    return Admitter(admitted(load()), Settings({}), Lookups(client, {}))


def request(new, old=None):
    return read_request(json.dumps(review(new, old)).encode())


async def wrong_fields(admitter, new, old=None):
    response = await admitter.validate(request(new, old))
    return [] if response.allowed else [each["field"] for each in response.status["details"]["causes"]]


STEPS = st.sampled_from(["a", "b/c", "~0", "0"])


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    *[
        st.lists(
            st.tuples(st.tuples(STEPS, STEPS, STEPS), st.text(max_size=1)),
            max_size=5,
            unique_by=lambda each: each[0],
        )
    ]
    * 2
)
def test_patch_does_what_the_defaults_say_and_a_second_one_is_empty(existing, wanted):
    document, defaults = {}, [Default(*each) for each in wanted]
    fill(document, [Default(*each) for each in existing])
    before = json.loads(json.dumps(document))
    patched = jsonpatch.apply_patch(before, fill(document, defaults))
    assert patched == document and fill(document, defaults) == []
    assert all(patched[a][b][c] == value for (a, b, c), value in (dict(existing) | dict(wanted)).items())


@pytest.mark.parametrize(
    "document",
    [
        broker("b", delivery={}),
        trigger("t"),
        mapping("a.example.com"),
        control_plane(domainMapping={}, inertia={}),
    ],
    ids=lambda each: each["kind"],
)
async def test_defaults_only_add_keep_unknown_fields_and_are_idempotent(admitter, document):
    document["spec"]["fromTheFuture"] = {"a": [1]}
    patch = json.loads((await admitter.default(request(document))).patch)
    assert {each["op"] for each in patch} == {"add"}
    patched = jsonpatch.apply_patch(document, patch)
    assert patched["spec"]["fromTheFuture"] == {"a": [1]}
    again = await admitter.default(request(patched))
    assert (again.allowed, again.patch, again.patch_type) == (True, None, "")


async def test_old_fault_is_forgiven_only_while_its_field_is_unchanged(admitter):
    old = broker("b", delivery={"backoffDelay": "5s", "retries": 1})
    assert await wrong_fields(
        admitter, broker("b", delivery={**old["spec"]["delivery"], "retry": -1}), old
    ) == ["spec.delivery.retry"]
    assert await wrong_fields(admitter, broker("b", delivery={"backoffDelay": "5s", "retries": 2}), old) == [
        "spec.delivery.retries"
    ]


async def test_default_of_ours_does_not_make_an_old_fault_new(admitter):
    padding = {"attributes": {"type": "x" * 70_000}}
    old = trigger("t", filter=padding)
    new = trigger("t", filter=padding, subscriber={"ref": {**SERVICE, "namespace": "default"}})
    assert (await wrong_fields(admitter, new), await wrong_fields(admitter, new, old)) == (["spec"], [])


async def test_stale_cache_gets_no_trigger_of_another_class_refused(client, sandbox, namespace):
    theirs, document = broker("b", "Kafka"), trigger("t", "b", subscriber={"uri": "/relative"})
    stale = broker("b")
    for each in (theirs, stale, document):
        each["metadata"]["namespace"] = namespace
    sandbox.api.create(theirs)
    cache = Informer(client, Broker)
    admitter = Admitter(admitted(load()), Settings({}), Lookups(client, {Broker: cache}))
    assert (await admitter.default(request(document))).patch is None
    cache.put(convert(Broker, stale))
    assert await wrong_fields(admitter, document) == []


async def test_field_nested_deeper_than_the_stack_is_refused_by_name(admitter):
    body = json.dumps(review(broker("b", deep="HERE"))).replace('"HERE"', "[" * 9000 + "]" * 9000)
    response = await admitter.validate(read_request(body.encode()))
    assert "spec.deep: is not supported" in response.status["message"]


async def test_bug_in_a_check_refuses_that_object_and_quotes_nothing(client):
    broken = Admission(kind=DomainMapping, validate=lambda _: {}["hunter2"])
    response = await Admitter([broken], Settings({}), Lookups(client, {})).validate(request(mapping("a.b")))
    assert (response.allowed, response.status["code"]) == (False, 500) and "hunter2" not in str(response)


def huge(name="t", broker="default"):
    return trigger(name, broker, filters=[{}] * 1_000_000)


async def test_huge_spec_is_refused_on_its_size_without_being_decoded(admitter):
    asked = request(huge())
    tracemalloc.start()
    defaulted, validated = await admitter.default(asked), await admitter.validate(asked)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert defaulted.patch is None and peak < 4 * len(asked.object)
    assert validated.status["message"].startswith("validation failed: spec: is far over 64 KiB;")


async def test_huge_spec_passes_if_it_is_of_another_class_or_stays_as_it_was(admitter, sandbox):
    sandbox.api.create(broker("theirs", "Kafka"))
    assert await wrong_fields(admitter, huge(broker="theirs")) == []
    assert await wrong_fields(admitter, huge(), huge()) == []
    assert await wrong_fields(admitter, trigger("t"), huge()) == []
    assert await wrong_fields(admitter, huge(), trigger("t")) == ["spec"]


async def test_spec_within_the_limit_passes_although_the_api_server_escapes_it(admitter):
    body = json.dumps(review(trigger("t", filter={"attributes": {"type": "<" * 60_000}})))
    assert (await admitter.validate(read_request(body.replace("<", r"\u003c").encode()))).allowed


async def test_quiet_namespace_is_answered_before_the_costly_reviews_that_came_first(admitter):
    answered = []

    async def create(namespace, number):
        document = trigger("t", filters=[{"cesql": f"x IN ({'1,' * 2000}{number},{n})"} for n in range(5)])
        document["metadata"]["namespace"] = namespace
        assert (await admitter.validate(request(document))).allowed
        answered.append(namespace)

    await asyncio.gather(*(create("greedy", number) for number in range(20)), create("quiet", 20))
    assert answered.index("quiet") <= 3


@pytest.mark.parametrize(
    ("annotation", "value", "warning"),
    [
        ("pilothouse.dev/histroy", "72h", "the nearest is pilothouse.dev/history"),
        ("pilothouse.dev/Dead-Letters", "drop", "the nearest is pilothouse.dev/dead-letters"),
        ("pilothouse.dev/max-in-flight", "5", "has no effect on a Broker"),
        ("kafka.eventing.knative.dev/external.topic", "orders", "another Broker class's"),
        ("pilothouse.dev/history", "31d", None),
        ("pilothouse.dev/paused", "true", None),
        ("example.com/history", "any", None),
    ],
)
async def test_an_annotation_that_would_be_ignored_is_admitted_with_a_warning(
    admitter, annotation, value, warning
):
    document = broker("orders")
    document["metadata"]["annotations"][annotation] = value
    response = await admitter.validate(request(document))
    assert response.allowed
    assert [warning in each for each in response.warnings] == ([True] if warning else [])


@pytest.mark.parametrize("value", ["32d", "9m", "forever", "", "9" * 60 + "h"])
async def test_a_history_that_pubsub_cannot_keep_is_refused(admitter, value):
    document = broker("orders")
    document["metadata"]["annotations"]["pilothouse.dev/history"] = value
    assert await wrong_fields(admitter, document) == ["metadata.annotations[pilothouse.dev/history]"]
