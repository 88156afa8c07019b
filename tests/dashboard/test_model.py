"""The pure parts of the read model, with a controller that the dashboard has never heard of."""

import asyncio
import json
from typing import ClassVar

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dashboard.answers.conditions import by_manager
from dashboard.eventing.tester import read_event
from dashboard.identity import grants
from dashboard.model.diagnosis.causes import Diagnosis, is_unverified
from dashboard.model.diagnosis.grouping import Grouping
from dashboard.model.diagnosis.obstacles import Obstacles
from dashboard.model.masking import mask_object
from dashboard.model.objects.entries import Entry
from dashboard.model.objects.field_managers import field_paths
from dashboard.model.objects.index import ObjectIndex
from dashboard.model.objects.kinds import Kinds
from dashboard.model.replicas.fleet import Fleet
from dashboard.model.replicas.history import History
from dashboard.model.values import Health, Ref, Refusal
from reconcilers import registry
from reconcilers.kube.core import Event, Secret
from reconcilers.kube.decoding import decode
from reconcilers.kube.objects import Key, Kind, Object, Status, Value
from reconcilers.runtime.manager.registry import Registry
from reconcilers.runtime.process import clock
from reconcilers.runtime.process.masking import mask_text
from reconcilers.runtime.process.replicas import Replica
from reconcilers.runtime.process.reports import ControllerReport, FailingKey, ReplicaReport, State
from reconcilers.runtime.sdk.descriptor import Descriptor, Reference
from reconcilers.runtime.sdk.feature import Grant
from reconcilers.runtime.sdk.settings import Settings


class WidgetSpec(Value, frozen=True):
    needs: str = ""


class Widget(Object, frozen=True):
    KIND: ClassVar[Kind] = Kind("example.com", "v1", "Widget", "widgets")
    spec: WidgetSpec = WidgetSpec()
    status: Status = Status()


def needs(widget):
    if widget.spec.needs == "a-crash":
        raise ValueError("a bug in the controller")
    return (
        [Reference("example.com/v1", "Widget", "ns", widget.spec.needs, "Linked")]
        if widget.spec.needs
        else []
    )


WIDGET = Descriptor(
    name="widget-controller",
    summary="",
    kind=Widget,
    reconcile=None,
    refers_to=needs,
    next_steps={"Down": "Wait."},
    progress_reasons=("Updating",),
)
KINDS = Kinds(Registry([WIDGET]))
OURS = WIDGET.field_manager


def widget(name="one", conditions=(), needs="", namespace="ns", observed=1, **metadata):
    status = {
        "conditions": [
            dict(zip(("type", "status", "reason", "message"), each, strict=False)) for each in conditions
        ]
    }
    document = {
        "metadata": {"name": name, "namespace": namespace, "generation": 1, **metadata},
        "spec": {"needs": needs},
        "status": {**status, "observedGeneration": observed},
    }
    kind = KINDS.named("widgets")
    return Entry(KINDS, kind, decode(kind.document, json.dumps(document).encode()))


def linked(name, to):
    return widget(name, [(type, "False", "Unlinked", "it waits") for type in ("Linked", "Ready")], to)


def claim(manager, conditions, operation="Apply"):
    return {
        "manager": manager,
        "operation": operation,
        "fieldsV1": {"f:status": {"f:conditions": conditions}},
    }


def replica(state, renewed=None, leader=True, **totals):
    report = ReplicaReport(
        "manager", leader=leader, controllers=(ControllerReport(WIDGET.name, state, **totals),)
    )
    return Replica(f"{state}-{renewed}", report, "", renewed or clock.micro_timestamp(), "")


def causes(*entries, fleet=None):
    find = {each.ref: each for each in entries}.get
    return Diagnosis(find, Obstacles(fleet, "pilothouse-system")).causes(entries[0])


@pytest.mark.parametrize(
    ("entry", "health"),
    [
        (widget(), Health.PROGRESSING),
        (widget(conditions=[("Ready", "True")]), Health.READY),
        (widget(conditions=[("Ready", "True")], generation=2), Health.PROGRESSING),
        (widget(conditions=[("Ready", "False", "Broken")]), Health.FAILING),
        (widget(conditions=[("Ready", "False", "Updating")]), Health.PROGRESSING),
        (widget(conditions=[("Ready", "False", "DependencyNotReady")]), Health.FAILING),
        (widget(conditions=[("Ready", 7)], observed="garbled"), Health.PROGRESSING),
        (widget(conditions=[("Ready", "True")], deletionTimestamp="2026-01-01T00:00:00Z"), Health.DELETING),
    ],
)
def test_health_and_that_whatever_is_not_ready_has_a_cause_with_a_next_step(entry, health):
    assert entry.health is health
    assert [bool(each.next_step) for each in causes(entry)] == [True] * (health is not Health.READY)


def test_object_that_crashes_its_descriptor_is_still_shown():
    assert widget(conditions=[("Ready", "True")], needs="a-crash").health is Health.READY


def test_walk_reaches_the_end_of_a_chain():
    broken = widget("c", [("Ready", "False", "Broken", "it broke")])
    (cause,) = causes(linked("a", "b"), linked("b", "c"), broken)
    assert (cause.subject.name, cause.reason, [hop.resource.name for hop in cause.path]) == (
        "c",
        "Broken",
        ["a", "b"],
    )


def test_walk_ends_in_a_cycle_and_in_a_very_long_chain():
    assert causes(linked("a", "b"), linked("b", "a"))[0].subject.name == "b"
    assert len(causes(*(linked(f"w{n}", f"w{n + 1}") for n in range(2000)))[0].path) == 15


def groups(grouping, *entries, fleet=None):
    unhealthy = (each for each in entries if each.health is not Health.READY)
    find = {each.ref: each for each in entries}.get
    asyncio.run(grouping.update(unhealthy, find, Obstacles(fleet, "pilothouse-system")))
    return [
        (each.cause.subject.name, each.cause.reason, each.subjects, each.count)
        for each in grouping.largest(9)
    ]


def test_objects_that_fail_in_the_same_words_are_one_group_and_missing_ones_are_not():
    down = [widget(name, [("Ready", "False", "Down", "it is down")]) for name in "ab"]
    assert groups(Grouping(), *down, linked("c", "a"), linked("d", "x"), linked("e", "y")) == [
        ("a", "Down", 2, 3),
        ("x", "Unlinked", 1, 1),
        ("y", "Unlinked", 1, 1),
    ]


def test_grouping_notices_a_change_far_down_the_chain_or_in_the_controller():
    grouping, chain = Grouping(), [linked("a", "b"), linked("b", "c")]
    assert groups(grouping, *chain) == [("c", "Unlinked", 1, 2)]
    chain.append(widget("c"))
    assert groups(grouping, *chain) == [("c", "NotReconciled", 1, 3)]
    assert groups(grouping, *chain, fleet=Fleet([replica(State.RUNNING)]))[0][1] == "NotReconciled"
    failing = replica(State.RUNNING, failing=(FailingKey("ns", "c", "it crashed", 1),))
    assert groups(grouping, *chain, fleet=Fleet([failing])) == [("c", "ReconcileFailed", 1, 3)]
    assert groups(grouping, *chain, fleet=Fleet([replica(State.GATED)])) == [
        (WIDGET.name, "ControllerGated", 1, 3)
    ]


def test_grouping_a_mass_outage_leaves_turns_to_other_requests():
    entries = [linked(f"w{n}", "hub") for n in range(1000)]

    async def turns():
        grouping, count = Grouping(), 0
        work = asyncio.create_task(grouping.update(entries, {}.get, Obstacles(None, "pilothouse-system")))
        while not work.done():
            count += 1
            await asyncio.sleep(0)
        assert [each.count for each in grouping.largest(9)] == [1000]
        return count

    assert asyncio.run(turns()) >= 10


def test_work_for_a_chain_grows_no_faster_than_its_length():
    def work(length):
        faults = [(type, "False", type, "it waits") for type in ("Linked", "Other", "Ready")]
        chain = {each.ref: each for each in (widget(f"w{n}", faults, f"w{n - 1}") for n in range(length))}
        looks = []

        def find(ref):
            looks.append(ref)
            return chain.get(ref)

        obstacles = Obstacles(None, "pilothouse-system")
        asyncio.run(Grouping().update(chain.values(), find, obstacles))
        diagnosis = Diagnosis(chain.get, obstacles)
        return len(looks), sum(len(cause.path) for each in chain.values() for cause in diagnosis.causes(each))

    assert all(long < 3 * short for short, long in zip(work(150), work(300), strict=True))


def test_healthy_dependency_is_not_blamed():
    assert causes(linked("a", "b"), widget("b", [("Ready", "True")]))[0].subject.name == "a"


def test_our_controller_is_not_blamed_for_an_object_that_another_reports_on():
    off = Fleet([replica(State.DISABLED)])
    for manager, reason in ((OURS, "ControllerDisabled"), ("someone-else", "Broken")):
        entry = widget(conditions=[("Ready", "False", "Broken", "x")], managedFields=[claim(manager, {})])
        assert causes(entry, fleet=off)[0].reason == reason


def test_extra_controller_that_is_off_casts_no_doubt_on_a_ready_object():
    extra = Descriptor(
        name="extra-controller", summary="", kind=Widget, reconcile=None, disabled_by_default=True
    )
    kinds, ready = Kinds(Registry([WIDGET, extra])), widget(conditions=[("Ready", "True")])
    entry = Entry(kinds, kinds.named("widgets"), ready.document)
    for state, doubted in ((State.RUNNING, False), (State.DISABLED, True)):
        assert is_unverified(entry, Obstacles(Fleet([replica(state)]), "pilothouse-system")) is doubted


def test_leader_speaks_for_a_controller_and_a_stale_replica_does_not():
    stale = replica(State.RUNNING, "2020-01-01T00:00:00Z")
    fleet = Fleet([stale, replica(State.STANDBY, leader=False), replica(State.GATED)])
    assert fleet.acting(WIDGET.name).report.state is State.GATED
    assert causes(widget(), fleet=Fleet([stale]))[0].reason == "NoManager"


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ([], {"": ["Ready", "Linked"]}),
        ([claim("all", {})], {"all": ["Ready", "Linked"]}),
        (
            [claim("list", {".": {}}, "Update"), claim("one", {'k:{"type": "Linked"}': {}})],
            {"one": ["Linked"], "": ["Ready"]},
        ),
    ],
)
def test_owners_of_conditions(entries, expected):
    entry = widget(conditions=[("Linked", "True"), ("Ready", "True")], managedFields=entries)
    assert {each.manager: [c.type for c in each.conditions] for each in by_manager(entry, None)} == expected


@pytest.mark.parametrize(
    ("manager", "replicas", "generation", "flags"),
    [
        (OURS, [replica(State.RUNNING, "2999-01-01T00:00:00Z")], 1, []),
        (OURS, [replica(State.RUNNING, "2999-01-01T00:00:00Z")], 2, ["Stale"]),
        (OURS, [replica(State.GATED, "2999-01-01T00:00:00Z")], 1, ["NoRunningOwner"]),
        (OURS, [replica(State.RUNNING, "2020-01-01T00:00:00Z")], 1, ["NoRunningOwner", "Stale"]),
        ("pilothouse-renamed-controller", [], 1, ["NoRunningOwner"]),
        ("someone-else", [], 1, []),
    ],
)
def test_flags_of_conditions(manager, replicas, generation, flags):
    entry = widget(conditions=[("Ready", "True")], managedFields=[claim(manager, {})], generation=generation)
    assert by_manager(entry, Fleet(replicas))[0].conditions[0].flags == flags


def test_manager_with_a_bad_condition_is_listed_first():
    claims = [claim(type.lower(), {f'k:{{"type":"{type}"}}': {}}) for type in "AB"]
    entry = widget(conditions=[("A", "True"), ("B", "False")], managedFields=claims)
    assert [each.manager for each in by_manager(entry, None)] == ["b", "a"]


def test_field_paths():
    fields = {
        "f:metadata": {"f:labels": {".": {}, "f:example.com/team": {}}, "f:finalizers": {'v:"keep"': {}}},
        "f:status": {"f:conditions": {'k:{"type":"Ready"}': {".": {}, "f:reason": {}}}},
    }
    assert list(field_paths(fields)) == [
        'metadata.labels["example.com/team"]',
        'metadata.finalizers["keep"]',
        "status.conditions[type=Ready].reason",
    ]


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("see https://a:b@host/x and more", "see https://***@host/x and more"),
        ("https://host/?page=2&access_token=abc&sig=def", "https://host/?page=***&access_token=***&sig=***"),
        ("cannot reach /in?auth=abc&bare&empty=: refused", "cannot reach /in?auth=***&***&***: refused"),
        ("https://host/?$format=json&code=abc", "https://host/?$format=***&code=***"),
        ("'https://host/?name=o'brien&token=abc' failed", "'https://host/?name=***&token=***' failed"),
        ('(/in?q="a b"&key=abc#def).', "(/in?q=***&key=***#***)."),
        ("/in?YWJj==", "/in?***"),
        ("did you mean 'why'?)", "did you mean 'why'?)"),
        ("is it down? It may be", "is it down? It may be"),
        ("mail me@example.com, x=1", "mail me@example.com, x=1"),
    ],
)
def test_urls_are_masked(text, masked):
    assert mask_text(text) == mask_text(masked) == masked


def test_sensitive_paths_are_masked_in_lists_and_in_copies_of_the_object():
    spec = {"users": [{"pin": "s3cret"}], "adminPassword": "s3cret", "secretName": "kept"}
    annotations = {
        "whole": json.dumps({"spec": spec}),
        "spec": json.dumps(spec),
        "cut": '{"password": "s3cret',
    }
    masked = json.dumps(
        mask_object({"metadata": {"annotations": annotations}, "spec": spec}, ["spec.users.pin"])
    )
    assert "s3cret" not in masked and masked.count("kept") == 3


def test_deep_nesting_is_cut_off():
    node = "s3cret"
    for _ in range(900):
        node = [node]
    assert "s3cret" not in json.dumps(mask_object({"spec": node}, []))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["a", "a-b", "b"]),
            st.sampled_from("xyz"),
            st.sampled_from(["True", "False", None]),
        )
    )
)
def test_index_agrees_with_a_plain_dictionary(changes):
    index, plain = ObjectIndex(), {}
    for namespace, name, status in changes:
        if status is None:
            index.remove(Ref("Widget", namespace, name))
            plain.pop((namespace, name), None)
        else:
            index.put(widget(name, [("Ready", status)], "hub", namespace))
            plain[namespace, name] = status

    def keys(*arguments):
        return [each.key for each in index.scan("Widget", *arguments)]

    assert keys(None, None, None) == sorted(plain)
    assert keys(["b", "a"], Key("a", "x"), Health.FAILING) == sorted(
        key for key, status in plain.items() if key > ("a", "x") and key[0] != "a-b" and status == "False"
    )
    assert sum(each.total() for each in index.counts("Widget").values()) == len(plain)
    assert len(index.dependents(Ref("Widget", "ns", "hub"))) == len(plain)


def test_history_gives_rates_by_the_reporters_clock_and_forgets_old_ones():
    history = History()
    before = replica(State.RUNNING, "2026-01-01T00:00:00Z", reconciles=100, errors=1, seconds=1)
    after = replica(State.RUNNING, "2026-01-01T00:00:05Z", reconciles=150, errors=6, seconds=2, queue_depth=3)
    history.record(before, after, now=1003)
    assert msgspec.structs.astuple(*history.samples(WIDGET.name, 1010)) == (1000, 10, 1, 0.02, 3)
    assert history.samples(WIDGET.name, 2000) == []


@pytest.mark.parametrize(
    "text",
    [
        '{"specversion": "1.0", "id": "1", "source": "/", "type": "a:b", "n": 5}',
        "\ufeffType: a:b\r\n\r\n n = 5\r\nid: 1\r\nsource: /\r\nspecversion: 1.0",
        "POST /a/b HTTP/1.1\r\nUser-Agent: curl\r\nCE-Type: a:b\r\nce-n: 5\r\nce-id: 1\r\nid: 10\r\nregion: north\r\n"
        "ce-source: /\r\nce-specversion: 1.0\r\n\r\nce-body: is no header",
        "Content-Type: application/cloudevents+json\n\n"
        '{"specversion": "1.0", "id": "1", "source": "/", "type": "a:b", "n": 5}',
    ],
)
def test_event_is_read_as_people_paste_it(text):
    attributes = read_event(text, Settings({}))
    assert attributes.pop("knativearrivaltime")
    assert attributes == {"specversion": "1.0", "id": "1", "source": "/", "type": "a:b", "n": "5"}


@pytest.mark.parametrize(
    "text", ['{"type": ', '{"type": []}', '{"a":' * 1500, '{"type": "\\ud800"}', "just words"]
)
def test_garbled_event_is_refused(text):
    with pytest.raises(Refusal, match="event: "):
        read_event(text, Settings({}))


def test_identity_covers_a_new_kind_writes_only_its_own_events_and_never_reads_secrets():
    rotator = Descriptor(name="rotation-controller", summary="", kind=Secret, reconcile=None)
    granted = grants(Registry([WIDGET, rotator]))
    own_events = Grant(Event.KIND, ("create",), own_namespace=True)
    verbs = {each.kind.plural: set(each.verbs) for each in granted if each != own_events}
    assert verbs["widgets"] == {"list", "watch"} and "secrets" not in verbs
    assert {name for name, each in verbs.items() if each - {"get", "list", "watch"}} == {
        "tokenreviews",
        "subjectaccessreviews",
    }


@pytest.mark.parametrize(
    ("type", "status", "health"),
    [
        ("CertificatesDegraded", "True", Health.FAILING),
        ("ServerAvailable", "False", Health.FAILING),
        ("PubSubOrphansFound", "False", Health.READY),
    ],
)
def test_control_plane_is_failing_before_its_roll_up_says_so(type, status, health):
    kinds = Kinds(registry.built_in())
    states = {"Available": "True", "Degraded": "False", "Progressing": "False", type: status}
    document = {"status": {"conditions": [{"type": name, "status": each} for name, each in states.items()]}}
    kind = kinds.named("ControlPlane")
    entry = Entry(kinds, kind, decode(kind.document, json.dumps(document).encode()))
    assert entry.health is health is entry.health_of(entry.conditions[-1])
