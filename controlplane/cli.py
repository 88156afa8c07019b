"""The entry point behind `manage.py` and `pilothouse`."""

import gc
import os
import sys

from django.core.management import execute_from_command_line

from reconcilers.kube.errors import ConfigurationError


def main() -> None:
    # Python's default of 700 makes it walk the caches over and over, and they hold few cycles.
    gc.set_threshold(50_000, 20, 20)
    os.environ["DJANGO_SETTINGS_MODULE"] = "controlplane.settings"
    try:
        execute_from_command_line(sys.argv)
    except ConfigurationError as error:  # while a command's flags were being built
        sys.exit(str(error))
