"""The entry point behind `manage.py` and `pilothouse`."""

import gc
import os
import sys

from django.core.management import execute_from_command_line


def main() -> None:
    # Python's default of 700 makes it walk the caches over and over, and they hold few cycles.
    gc.set_threshold(50_000, 20, 20)
    os.environ["DJANGO_SETTINGS_MODULE"] = "controlplane.settings"
    execute_from_command_line(sys.argv)
