"""The Grafana board. Its rows are written as short YAML, and get their layout here."""

from pathlib import Path

import yaml

from controlplane.install.installation import Document, Installation

_SOURCE = {"type": "prometheus", "uid": "${datasource}"}
_GRID_WIDTH, _PANEL_WIDTH, _PANEL_HEIGHT = 24, 8, 8


def board(install: Installation) -> Document:
    files = [
        Path(__file__).with_name("board.yaml"),
        *(each.board for each in install.selection.features if each.board),
    ]
    panels: list[Document] = []
    top = 0
    for row in (row for each in files for row in yaml.safe_load(each.read_bytes())["rows"]):
        place = {"x": 0, "y": top, "w": _GRID_WIDTH, "h": 1}
        panels.append({"type": "row", "title": row["title"], "gridPos": place})
        for index, panel in enumerate(row["panels"]):
            line, left = divmod(index * _PANEL_WIDTH, _GRID_WIDTH)
            place = {"x": left, "y": top + 1 + line * _PANEL_HEIGHT, "w": _PANEL_WIDTH, "h": _PANEL_HEIGHT}
            panels.append(_graph(panel) | {"gridPos": place})
        top = place["y"] + place["h"]
    choice = {"type": "datasource", "name": "datasource", "label": "Prometheus", "query": "prometheus"}
    return {
        "uid": "pilothouse",
        "title": "Pilothouse",
        "schemaVersion": 39,
        "refresh": "1m",
        "time": {"from": "now-3h", "to": "now"},
        "templating": {"list": [choice]},
        "panels": [{"id": number, **each} for number, each in enumerate(panels, 1)],
    }


def _graph(panel: Document) -> Document:
    target = {"refId": "A", "datasource": _SOURCE, "expr": panel["query"], "legendFormat": panel["legend"]}
    return {
        "type": "timeseries",
        "title": panel["title"],
        "datasource": _SOURCE,
        "fieldConfig": {"defaults": {"unit": panel.get("unit", "short"), "min": 0}, "overrides": []},
        "targets": [target],
    }
