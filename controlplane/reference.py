"""Prints docs/reference.md from the registry and the commands' own parsers. `make docs` runs it."""

import argparse
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import django
import msgspec
from django.core.management.base import BaseCommand

from controlplane.cli import commands, load_command
from controlplane.listing import traits
from dashboard.web.settings import SETTINGS as WEB_SETTINGS
from reconcilers.registry import built_in
from reconcilers.runtime.sdk.settings import Setting


def reference() -> str:
    registry = built_in()
    controllers = [(f"`{each.name}`", each.summary, ", ".join(traits(each))) for each in registry.descriptors]
    gates = [
        (f"`{each.name}`", each.stage, str(each.default).lower(), each.summary) for each in registry.gates
    ]
    fields = [
        row for each in registry.sections for row in _fields(each.shape, f"spec.{each.name}", each.summary)
    ]
    parts = [
        "# Reference\n\nGenerated from the code by `make docs`.",
        "## Controllers\n\n" + _table(("Name", "Job", "Traits"), controllers),
        "## Feature gates\n\n" + _table(("Name", "Stage", "Default", "Meaning"), gates),
        "## Settings\n\nEnvironment variables. `KUBECONFIG` and `GOOGLE_CLOUD_PROJECT` have their usual meaning.",
        _settings(registry.settings),
        *(f"Read by `{each.command}` only:\n\n{_settings(each.settings)}" for each in registry.workloads),
        "Read by `runweb` only:",
        _settings(WEB_SETTINGS),
        "## The ControlPlane's spec\n\nBeside [`spec.managementState`](operator-status.md):",
        _table(("Field", "Default", "Meaning"), fields),
        "## Commands\n\nRun each as `pilothouse COMMAND`.",
        *map(_command, commands()),
    ]
    return "\n\n".join(parts) + "\n"


def _settings(settings: Iterable[Setting[Any]]) -> str:
    return _table(
        ("Name", "Default", "Meaning"),
        [(f"`{each.name}`", _code(each.default), each.summary) for each in settings],
    )


def _fields(shape: Any, path: str, summary: str) -> Iterator[tuple[str, str, str]]:
    yield f"`{path}`", "", summary
    schema = msgspec.json.schema(shape)
    properties = schema["$defs"][shape.__name__]["properties"]
    for field in msgspec.structs.fields(shape):
        default = field.default if isinstance(field.default, int | str) and field.default != "" else None
        shown = (
            "required"
            if field.required
            else _code(msgspec.json.encode(default).decode() if default is not None else "")
        )
        yield f"`{path}.{field.encode_name}`", shown, properties[field.encode_name].get("description", "")


def _command(name: str) -> str:
    command = load_command(name)
    djangos = {each.dest for each in BaseCommand().create_parser("", "")._actions} | {"skip_checks"}
    flags = [
        (
            ", ".join(f"`{each}`" for each in action.option_strings or [str(action.metavar or action.dest)]),
            _help(action),
        )
        for action in command.create_parser("pilothouse", name)._actions
        if action.dest not in djangos and action.help != argparse.SUPPRESS
    ]
    return f"### `{name}`\n\n{command.help}" + (f"\n\n{_table(('Flag', 'Meaning'), flags)}" if flags else "")


def _help(action: argparse.Action) -> str:
    text = (action.help or "") % vars(action)
    choices = f"one of {', '.join(map(str, action.choices))}" if action.choices else ""
    default = (
        f"default: {action.default}"
        if isinstance(action.default, str) and action.default and "default" not in text
        else ""
    )
    return "; ".join(filter(None, (choices, text, default)))


def _code(text: str) -> str:
    return f"`{text}`" if text else ""


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


if __name__ == "__main__":
    os.environ["DJANGO_SETTINGS_MODULE"] = "controlplane.settings"
    django.setup()
    print(reference(), end="")
