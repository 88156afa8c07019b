"""The entry point behind `manage.py` and `pilothouse`."""

import gc
import os
import sys
from pathlib import Path

from django.core.management import execute_from_command_line, find_commands, load_command_class

from controlplane.version import version_line
from reconcilers.kube.errors import ConfigurationError


def main() -> None:
    # Python's default of 700 makes it walk the caches over and over, and they hold few cycles.
    gc.set_threshold(50_000, 20, 20)
    os.environ["DJANGO_SETTINGS_MODULE"] = "controlplane.settings"
    try:
        if sys.argv[1:] in ([], ["help"], ["--help"], ["-h"]):
            print(_overview())
        elif sys.argv[1:] in (["version"], ["--version"]):
            print(version_line())
        elif sys.argv[1] in _commands():
            # Not through Django's dispatch, whose set-up loads 12 MiB of web stack that only `runweb` needs.
            load_command_class("controlplane", sys.argv[1]).run_from_argv(sys.argv)
        else:
            execute_from_command_line(sys.argv)
    except ConfigurationError as error:  # while a command's flags were being built
        sys.exit(str(error))


def _commands() -> list[str]:
    return sorted(find_commands(str(Path(__file__).parent / "management")))


def _overview() -> str:
    """Django's own list would bury our commands among those for a database that we do not have."""
    lines = (
        f"  {name:<16}{load_command_class('controlplane', name).help.partition('. ')[0].rstrip('.')}"
        for name in _commands()
    )
    return "\n".join(["usage: pilothouse COMMAND [--help]", "", *lines])
