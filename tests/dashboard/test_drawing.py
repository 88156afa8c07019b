from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dashboard.answers.graph import Edge, Graph, Node
from dashboard.answers.overview import KindCount
from dashboard.drawing.layout import NODE_HEIGHT, NODE_WIDTH, lay_out
from dashboard.drawing.plots import plots, segments
from dashboard.model.replicas.history import Sample
from dashboard.web.pages.filters import as_yaml, step


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.tuples(st.integers(-1, 2), st.integers(0, 20)), min_size=1, max_size=20))
def test_nodes_never_overlap_or_leave_the_drawing(shape):
    nodes = [Node(str(index), column, "", "", None, "") for index, (column, _) in enumerate(shape)]
    edges = [Edge(str(source % len(shape)), str(index)) for index, (_, source) in enumerate(shape)]
    layout = lay_out(Graph(nodes, edges))
    assert len(layout.boxes) == len(nodes)
    for box in layout.boxes:
        assert 0 <= box.x <= layout.width - NODE_WIDTH and 0 <= box.y <= layout.height - NODE_HEIGHT
    for one, other in combinations(layout.boxes, 2):
        assert abs(one.x - other.x) >= NODE_WIDTH or abs(one.y - other.y) >= NODE_HEIGHT


def test_plot_has_a_round_scale_and_ends_at_the_latest_sample():
    reconciles, errors, latency, _ = plots([Sample(50, 0, 0, 0.004, 0), Sample(60, 17, 0, 0.0125, 0)], now=60)
    assert (reconciles.latest, reconciles.top, reconciles.line) == ("17/s", "20/s", "M275.0 79.0L300.0 12.7")
    assert (errors.latest, latency.latest, latency.top) == ("0/s", "12.5 ms", "20 ms")


def test_plot_leaves_an_outage_blank_and_does_not_call_an_old_sample_now():
    plot = plots([Sample(time, 1, 0, 0, 0) for time in (0, 10, 50, 60)], now=120)[0]
    assert (plot.latest, plot.line) == ("Unknown", "M0.0 1.0L25.0 1.0M125.0 1.0L150.0 1.0")


def test_one_failure_among_thousands_shows_in_the_bar():
    ready, failing = segments(KindCount("Trigger", True, 10_000, 9_999, 0, 1, 0))
    assert failing.width > 1 and ready.width + failing.width == pytest.approx(100)


def test_filters_that_build_markup_escape_what_users_wrote():
    for html in (step("<i>: kubectl get <i>"), step("<i>"), as_yaml({"<i>": "<i>", "key": "<i>"})):
        assert "<i>" not in html and "&lt;i&gt;" in html
