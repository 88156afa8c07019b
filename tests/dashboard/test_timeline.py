"""What changed, and since when, worked out from successive versions of an object."""

import json

from dashboard.model.diagnosis.causes import Diagnosis
from dashboard.model.diagnosis.obstacles import Obstacles
from dashboard.model.objects import timeline
from dashboard.model.objects.entries import Entry
from reconcilers.kube.decoding import decode
from reconcilers.runtime.process import clock
from tests.dashboard.test_model import KINDS

LONG_AGO, LATER = "2020-01-01T00:00:00Z", "2020-06-01T00:00:00Z"


def version(before=None, *, reason="First", spec=None, written=LONG_AGO, generation=1, uid="one"):
    spec = spec or {"needs": ""}
    ready = {"type": "Ready", "status": "False", "reason": reason, "lastTransitionTime": LONG_AGO}
    owner = {"manager": "git", "time": written, "fieldsV1": {"f:spec": {f"f:{name}": {} for name in spec}}}
    metadata = {"name": "w", "uid": uid, "generation": generation, "creationTimestamp": LONG_AGO}
    document = {
        "metadata": {**metadata, "managedFields": [owner]},
        "spec": spec,
        "status": {"conditions": [ready]},
    }
    kind = KINDS.named("widgets")
    return Entry(KINDS, kind, decode(kind.document, json.dumps(document).encode()), before)


def cause_of(entry):
    return Diagnosis({entry.ref: entry}.get, Obstacles(None, "")).causes(entry)[0]


def test_a_cause_begins_when_its_reason_does_and_names_the_edit_before_that():
    now = clock.timestamp()
    edited = version(version(), spec={"needs": "", "size": 1}, written=LATER, generation=2)
    cause = cause_of(
        version(edited, reason="Second", spec={"needs": "", "size": 1}, written=LATER, generation=2)
    )
    assert cause.since >= now and cause.since_exact
    assert (cause.last_edit.time, cause.last_edit.fields) == (LATER, ("spec.size",))


def test_a_start_that_was_not_seen_is_told_as_a_bound_and_blames_no_edit_that_may_have_come_after():
    cause = cause_of(version(reason="Second", written=LATER, generation=2))
    assert (cause.since, cause.since_exact, cause.last_edit) == (LONG_AGO, False, None)


def test_a_removal_is_not_credited_to_the_fields_owner():
    now = clock.timestamp()
    edit = timeline.edits(version(version(spec={"needs": "", "size": 1}), generation=2).version)[-1]
    assert (edit.subject, edit.fields) == ("", ("spec.size",))
    assert edit.time >= now


def test_it_is_complete_only_since_the_oldest_edit_that_it_keeps(monkeypatch):
    monkeypatch.setattr(clock, "timestamp", lambda: LONG_AGO)
    entry = version()
    for day in range(2, 20):
        entry = version(entry, spec={"size": day}, written=f"2020-01-{day:02}T00:00:00Z", generation=day)
    assert entry.log.complete_since == timeline.edits(entry.version)[0].time == "2020-01-10T00:00:00Z"


def test_a_new_object_of_the_same_name_inherits_nothing():
    old = version(version(), spec={"size": 1}, written=LATER, generation=2)
    assert [each.what for each in timeline.edits(version(old, uid="two").version)] == ["Created"]
