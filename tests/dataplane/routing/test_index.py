import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from dataplane.cloudevents.event import Event
from dataplane.limits.tuning import Tuning
from dataplane.routing.filters import Filters
from dataplane.routing.index import Index, clauses_for
from dataplane.routing.routes import Inlet, Routes
from dataplane.telemetry.stats import Stats
from reconcilers.eventing.filters.matching import explain
from reconcilers.eventing.targets.model import BrokerEntry, Target, TargetsConfig
from reconcilers.eventing.types import Filter
from reconcilers.runtime.process.fairness import CpuThrottle
from tests.dataplane.simulation import event, simulated

names = st.sampled_from("xy")
values = st.sampled_from(["a", "ab", "b", "1", "01", "true"])
pairs = st.dictionaries(names, values, min_size=1)
forms = [
    "{0} = '{1}'",
    "'{1}' = {0}",
    "{0} != '{1}'",
    "{0} = 1",
    "1 = {0}",
    "{0} = TRUE",
    "{0} IN ('{1}', 'b')",
]
forms += [
    "{0} IN (1, y)",
    "'a' IN ('{1}', {0})",
    "{0} LIKE '{1}%'",
    "{0} LIKE '_{1}'",
    "EXISTS {0}",
    "TRUE XOR {0}",
]
sql = st.recursive(
    st.builds(str.format, st.sampled_from(forms), names, values),
    lambda inner: st.builds(
        str.format, st.sampled_from(["({}) AND ({})", "({}) OR ({})", "NOT ({})"]), inner, inner
    ),
    max_leaves=3,
)
filters = st.recursive(
    st.builds(
        lambda dialect, pair: Filter(**{dialect: pair}), st.sampled_from(["exact", "prefix", "suffix"]), pairs
    )
    | sql.map(lambda text: Filter(cesql=text)),
    lambda inner: (
        st.tuples(inner, inner).map(lambda two: Filter(all=two))
        | st.tuples(inner, inner).map(lambda two: Filter(any=two))
        | inner.map(lambda one: Filter(not_=one))
    ),
    max_leaves=3,
)
specs = filters.map(lambda one: {"filters": (one,)}) | st.fixed_dictionaries(
    {"filter_attributes": st.dictionaries(names, values | st.just(""))}
)
VALUES = [None, "", "a", "ab", "b", "1", "01", "true"]
EVENTS = [{k: v for k, v in (("x", x), ("y", y)) if v is not None} for x in VALUES for y in VALUES]


def target(name, id="uid", **spec):
    return Target(id, str(name), "ns", "b", **spec)


def entry(*targets, id="uid"):
    return BrokerEntry(id, "b", "ns", targets={each.name: each for each in targets})


def matching(broker, events):
    async def match():
        filters = Filters(CpuThrottle(lambda: 0), Tuning().filters)
        return [(await filters.match(broker, Event(each))).routes for each in events]

    return asyncio.run(match())


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(specs, min_size=1, max_size=5))
def test_the_index_finds_exactly_what_trying_every_filter_finds(drawn):
    targets = [target(number, **spec) for number, spec in enumerate(drawn)]
    broker = Inlet(entry(*targets), Stats(60))
    for attributes, routes in zip(EVENTS, matching(broker, EVENTS), strict=True):
        found = sorted(route.target.name for route in routes)
        assert found == [each.name for each in targets if explain(each, attributes) is None]


@pytest.mark.parametrize(
    "make",
    [
        lambda n: Filter(exact={"type": "shared", "subject": f"<{n}>"}),
        lambda n: Filter(all=(Filter(exact={"type": "shared"}), Filter(prefix={"subject": f"<{n}>"}))),
        lambda n: Filter(any=(Filter(suffix={"subject": f"<{n}>"}), Filter(exact={"type": f"{n}"}))),
        lambda n: Filter(cesql=f"type = 'shared' AND subject LIKE '%<{n}>'"),
        lambda n: Filter(cesql=f"subject IN ('<{n}>', '{n}') OR type = '{n}'"),
        lambda n: Filter(cesql=f"shard = {n}"),
    ],
)
def test_triggers_that_do_not_match_are_not_even_tried(make):
    index = Index((n, clauses_for(target(n, filters=(make(n),)))) for n in range(300))
    assert list(index.candidates({"type": "shared", "subject": "<7>", "shard": "007"})) == [7]


def test_a_new_config_keeps_a_triggers_counts_unless_it_is_a_new_object():
    routes = Routes(Stats(60))
    routes.update(TargetsConfig({"ns/b": entry(target("kept"), target("replaced"), target("deleted"))}))
    kept, replaced, deleted = routes
    kept.stats.delivered = replaced.stats.delivered = 3
    changed = target("kept", filter_attributes={"type": "a"}, max_in_flight=2)
    routes.update(TargetsConfig({"ns/b": entry(changed, target("replaced", id="other"))}))
    assert [route.stats.delivered for route in routes] == [3, 0]
    assert (kept.gone, replaced.gone, deleted.gone, kept.target.max_in_flight) == (False, True, True, 2)
    assert kept not in matching(routes.inlets["ns/b"], [{"type": "b"}])[0]
    routes.update(TargetsConfig({"ns/b": entry(changed, id="other")}))
    assert kept.gone


@pytest.mark.parametrize(("raw", "passing"), [(False, {"a/b", "a%2Fb"}), (True, {"a%2Fb"})])
@simulated
async def test_a_comparison_passes_either_form_of_an_encoded_header(world, raw, passing):
    for text in ("a/b", "a%2Fb", "a%2fb"):
        world.trigger(f"attributes {text}", filter_attributes={"subject": text})
        for dialect in ("exact", "prefix", "suffix"):
            world.trigger(f"{dialect} {text}", filters=(Filter(**{dialect: {"subject": text}}),))
    world.start(raw=raw)
    world.send(replace(event(subject="a/b"), as_sent={"subject": "a%2Fb"}))
    await asyncio.sleep(1)
    dialects = ("attributes", "exact", "prefix", "suffix")
    assert set(world.subscribers.posts) == {f"{dialect} {text}" for dialect in dialects for text in passing}
