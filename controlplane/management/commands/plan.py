import argparse
import os
import sys
from pathlib import Path

from django.core.management.base import CommandError, CommandParser

from controlplane.command import AsyncCommand
from controlplane.documents import MAX_BYTES, Document, read_documents
from reconcilers import registry
from reconcilers.kube.client import connect
from reconcilers.runtime.sdk.settings import Settings


class Command(AsyncCommand):
    help = (
        "Show what applying manifests would create, change or refuse in the cloud. Changes nothing. "
        "Exits 1 if anything would be refused or cannot be told."
    )
    default_log_level = "warning"

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        parser.add_argument(
            "-f",
            "--filename",
            action="append",
            required=True,
            metavar="FILE",
            help="a YAML or JSON file, a folder of them, or - for standard input; may be repeated",
        )
        parser.add_argument("-n", "--namespace", help="for objects that name none (default: the context's)")

    async def run(self, flags: argparse.Namespace) -> None:
        documents = [document for source in flags.filename for document in _read(source)]
        if not documents:
            raise CommandError(f"no objects in {', '.join(flags.filename)}")
        planners = [each.planner for each in registry.load().features if each.planner]
        async with connect(flags.kubeconfig, context=flags.context) as client:
            namespace = flags.namespace or client.connection.namespace
            plans = [await each(client, Settings(os.environ), documents, namespace) for each in planners]
        for line in (line for plan in plans for line in plan.lines()):
            # Text from a file or from the cloud must not steer the terminal.
            self.stdout.write("".join(each if each.isprintable() else ascii(each)[1:-1] for each in line))
        if not all(plan.sound for plan in plans):
            raise SystemExit(1)


def _read(source: str) -> list[Document]:
    if source == "-":
        return read_documents("standard input", sys.stdin.buffer.read(MAX_BYTES + 1))
    path = Path(source)
    try:
        if path.is_dir():
            files = sorted(each for each in path.iterdir() if each.suffix in (".yaml", ".yml", ".json"))
            return [document for each in files for document in _read(str(each))]
        with path.open("rb") as file:
            return read_documents(source, file.read(MAX_BYTES + 1))
    except OSError as error:
        raise CommandError(f"cannot read {source}: {error.strerror}") from None
