"""The entry point behind `pilothouse`, `kubectl pilothouse` and `manage.py`.

It offers only our own commands. Django's are for a database and an application layout that we do not have.
"""

import gc
import os
import sys
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

from django.core.management import find_commands, load_command_class
from django.core.management.base import BaseCommand

from controlplane.version import version_line
from reconcilers.kube.errors import ConfigurationError
from reconcilers.runtime.sdk.gates import suggestion


def main() -> None:
    # Python's default of 700 makes it walk the caches over and over, and they hold few cycles.
    gc.set_threshold(50_000, 20, 20)
    _import_structlog_alone()
    os.environ["DJANGO_SETTINGS_MODULE"] = "controlplane.settings"
    program, *words = sys.argv
    program = "kubectl pilothouse" if Path(program).name == "kubectl-pilothouse" else program
    if words[:1] == ["help"]:
        words = [*words[1:2], "--help"]
    try:
        if not words or words[0] in ("--help", "-h"):
            print(_overview())
        elif words in (["version"], ["--version"]):
            print(version_line())
        elif words[0] in _core_commands() or words[0] in commands():
            load_command(words[0]).run_from_argv([program, *words])
        else:
            hint = (
                "; flags go after the command"
                if words[0].startswith("-")
                else suggestion(words[0], commands())
            )
            sys.exit(f"unknown command {words[0]!r}{hint}")
    except ConfigurationError as error:  # while a command's flags were being built
        sys.exit(str(error))


def _import_structlog_alone() -> None:
    """structlog loads rich and Twisted if it finds them, and our JSON logs need neither."""
    hidden = {"rich", "twisted"} - sys.modules.keys()
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    import_module("structlog")
    for name in hidden:
        del sys.modules[name]


def commands() -> list[str]:
    return sorted({*_core_commands(), *_feature_commands()})


def load_command(name: str) -> BaseCommand:
    if name in _core_commands():
        # Not through Django's dispatch, whose set-up loads 12 MiB of web stack that only `runweb` needs.
        return load_command_class("controlplane", name)
    command: BaseCommand = resolve_name(_feature_commands()[name])()
    return command


def _core_commands() -> list[str]:
    return find_commands(str(Path(__file__).parent / "management"))


def _feature_commands() -> dict[str, str]:
    # Imported here, so that the data plane does not hold every controller in memory.
    from reconcilers import registry

    return {name: path for each in registry.load().features for name, path in each.commands.items()}


def _overview() -> str:
    lines = (f"  {name:<16}{load_command(name).help.partition('. ')[0].rstrip('.')}" for name in commands())
    return "\n".join(["usage: pilothouse COMMAND [--help]", "", *lines])
