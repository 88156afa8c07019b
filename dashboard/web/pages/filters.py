"""Template filters. Whatever builds markup here escapes its arguments."""

import hashlib
import re
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

import yaml
from django.template import Library
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from dashboard.drawing import layout, plots
from dashboard.model import values
from dashboard.model.diagnosis.explanations import CONTROLLER
from dashboard.model.values import NO_NAMESPACE
from dashboard.web.prefix import root

register = Library()

# Each tone has a shape of its own, so that no status is told by colour alone.
_TONES = {
    "ready": ("Ready", "Running", "Normal", "On", "Matches", "Live"),
    "failing": ("Failing", "Failed", "Warning"),
    "progressing": ("Progressing", "Waiting", "Stale", "Differs"),
    "deleting": ("Deleting",),
    "paused": ("Paused", "Standby"),
}
_TONE_OF = {word: tone for tone, words in _TONES.items() for word in words}
_COMMAND = re.compile(r"(?:(?<=: )|^)(?:kubectl|pilothouse|gcloud) .*", re.DOTALL)
_YAML_KEY = re.compile(r"( *(?:- )*)([\w./-]+:)( .*|)")

register.simple_tag(root)
register.filter("lay_out", layout.lay_out)
register.filter("segments", plots.segments)
register.filter("rate", values.rate)
register.filter("duration", values.duration)


@register.filter
def tone(state: str | None) -> str:
    return _TONE_OF.get(state or "", "neutral")


@register.filter
def icon(name: str) -> SafeString:
    return format_html('<svg class="icon" aria-hidden="true"><use href="#icon-{}"/></svg>', name)


@register.filter
def badge(state: str | None, label: str = "") -> SafeString:
    return format_html(
        '<span class="badge {}">{}{}</span>', tone(state), icon(tone(state)), label or state or "Unknown"
    )


@register.filter
def resource_url(ref: Any) -> str:
    if ref.kind == CONTROLLER:
        return f"{root()}/controllers/{quote(ref.name)}/"
    return f"{root()}/resources/{quote(ref.kind)}/{quote(ref.namespace) or NO_NAMESPACE}/{quote(ref.name, safe='')}/"


@register.filter
def is_under(path: str, section: str) -> bool:
    return path.startswith(section)


@register.filter
def full_name(ref: Any) -> str:
    return f"{ref.namespace}/{ref.name}" if ref.namespace else str(ref.name)


@register.filter
def row_id(value: Any) -> str:
    """A stable id, by which a live update knows a row again."""
    text = (
        f"{value.kind}/{value.namespace}/{value.name}"
        if hasattr(value, "namespace") and hasattr(value, "kind")
        else str(value)
    )
    return "r" + hashlib.sha256(text.encode()).hexdigest()[:12]


@register.filter
def when(stamp: str) -> SafeString:
    """The script turns it into an age and keeps that current, so the passing of time sends no update."""
    try:
        moment = datetime.fromisoformat(stamp).astimezone(UTC)
    except (ValueError, OverflowError):
        return SafeString("")
    exact = moment.strftime("%Y-%m-%d %H:%M:%S UTC")
    return format_html(
        '<time datetime="{}" title="{}">{}</time>', moment.strftime("%Y-%m-%dT%H:%M:%SZ"), exact, exact
    )


@register.filter
def pairs(mapping: dict[str, Any]) -> list[tuple[str, Any]]:
    """In a template, `mapping.items` would be the value of a key named `items`."""
    return sorted(mapping.items())


@register.filter
def number(value: int) -> str:
    return f"{value:,}"


@register.filter
def shorten(text: str, most: int) -> str:
    """Cuts the middle: names differ at their ends."""
    return text if len(text) <= most else f"{text[: most * 2 // 3]}…{text[-(most - most * 2 // 3 - 1) :]}"


@register.filter
def step(text: str) -> SafeString:
    """A next step, with the command that ends it set apart for copying."""
    command = _COMMAND.search(text)
    return (
        format_html("{}{}", text[: command.start()], copyable(command[0]))
        if command
        else format_html("{}", text)
    )


@register.filter
def copyable(text: str) -> SafeString:
    button = format_html('<button type="button" data-copy aria-label="Copy">{}</button>', icon("copy"))
    return format_html('<span class="copyable"><code>{}</code>{}</span>', text, button)


@register.filter
def as_yaml(document: dict[str, Any]) -> SafeString:
    lines = yaml.dump(
        document, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True, width=1000
    ).splitlines()
    parts = (match.groups() if (match := _YAML_KEY.fullmatch(line)) else (line, "", "") for line in lines)
    return format_html_join("", "<span>{}<b>{}</b>{}\n</span>", parts)
