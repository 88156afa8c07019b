"""All that eventing adds to the dashboard."""

from dashboard.eventing import (
    dead_letters,
    events,
    flow,
    kept,
    model,
    overview,
    screens,
    senders,
    targets,
    tester,
)
from dashboard.features import OBJECT_ROUTE, Link, Pages, View
from dashboard.model.values import Ref
from dashboard.web.prefix import root
from reconcilers.eventing.types import inlet_name

_FLOW = "targets/<namespace>/<broker>/"
_LETTERS = "dead-letters/<namespace>/<trigger>/"
_HISTORY = f"{_FLOW}history/<trigger>/"
_MAX_SHOWN = 100_000


def payload(data: bytes) -> str:
    """As text if it is UTF-8, and else as hexadecimal bytes."""
    cut = "\n…" if len(data) > _MAX_SHOWN else ""
    try:
        return data.decode()[:_MAX_SHOWN] + cut
    except UnicodeDecodeError:
        return data[:_MAX_SHOWN].hex(" ") + cut


def flow_url(inlet: Ref | targets.TenantEntry) -> str:
    return f"{root()}/targets/{inlet.namespace}/{inlet_name(inlet.kind, inlet.name)}/"


PAGES = Pages(
    readings={
        "overview/": overview.get_overview,
        "targets/": targets.list_targets,
        "targets/status/": targets.get_targets_status,
        "targets/sources/": targets.list_sources,
        _FLOW: flow.get_flow,
        f"{_FLOW}senders/": senders.get_senders,
        f"{_FLOW}match/": tester.match_event,
        f"{_FLOW}events/": events.tail_events,
        _HISTORY: events.get_replay,
        f"{_HISTORY}plan/": events.plan_replay,
        "kept-queues/": kept.list_kept_queues,
        _LETTERS: dead_letters.list_dead_letters,
        f"{_LETTERS}letters/<key>/": dead_letters.get_dead_letter,
    },
    actions={
        f"{_FLOW}send/": events.send_event,
        f"{_HISTORY}replay/": events.start_replay,
        f"{_HISTORY}cancel/": events.cancel_replay,
        f"{_LETTERS}replay/": dead_letters.replay_dead_letters,
        f"{_LETTERS}purge/": dead_letters.purge_dead_letters,
    },
    screens={
        "targets/": View(screens.targets_screen, "eventing/targets.html"),
        "targets/sources/": View(screens.sources_screen, "eventing/sources.html"),
        _FLOW: View(
            screens.flow_screen, "eventing/flow.html", View(screens.tester_screen, "eventing/tester.html")
        ),
        _HISTORY: View(
            screens.history_screen, "eventing/history.html", View(screens.plan_screen, "eventing/plan.html")
        ),
        "kept-queues/": View(kept.kept_screen, "eventing/kept.html"),
        _LETTERS: View(screens.letters_screen, "eventing/letters.html"),
        f"{_LETTERS}letters/<key>/": View(screens.letter_screen, "eventing/letter.html"),
    },
    panels={
        "": [screens.overview_panel],
        OBJECT_ROUTE: [screens.target_panel, screens.inlet_panel, screens.policy_panel],
    },
    links=(Link("Targets", "/targets/", "targets"),),
    template_filters={
        "filter_rules": targets.filter_rules,
        "payload": payload,
        "flow_url": flow_url,
        "target_noun": lambda kind: "subscriber" if kind == "Channel" else "Trigger",
    },
    model=model.EventingModel,
    grants=model.GRANTS,
)
