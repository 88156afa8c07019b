import json
from typing import Any

from django.core.management.base import CommandParser
from rich.console import Console
from rich.table import Table
from rich.text import Text

from controlplane.command import PlainCommand, add_selection_flags, selection_from
from controlplane.listing import as_document, traits
from reconcilers import registry


class Command(PlainCommand):
    help = "Show which controllers the given flags would run, and why not the others. Needs no cluster."

    def add_arguments(self, parser: CommandParser) -> None:
        add_selection_flags(parser)
        parser.add_argument("-o", "--output", choices=("table", "json"), default="table")

    def handle(self, *args: Any, **options: Any) -> None:
        selection = selection_from(registry.load(), options)
        if options["output"] == "json":
            self.stdout.write(json.dumps(as_document(selection), indent=2))
            return
        table = Table(box=None, pad_edge=False)
        for heading in ("NAME", "STATE", "REASON", "TRAITS"):
            table.add_column(heading, no_wrap=heading in ("NAME", "STATE"), overflow="fold")
        for each in selection.registry.descriptors:
            table.add_row(*map(Text, (each.name, *selection.decisions[each.name], ", ".join(traits(each)))))
        # Piped, a row must stay on one line for grep.
        Console(width=None if self.stdout.isatty() else 250).print(table)
