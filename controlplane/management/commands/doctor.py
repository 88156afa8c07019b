import argparse
import json
from functools import partial

from django.core.management.base import CommandError, CommandParser

from controlplane.command import AsyncCommand
from controlplane.doctor.examination import check_names, examine
from controlplane.install.flags import add_installation_flags, installation_from
from reconcilers import registry
from reconcilers.runtime.sdk.settings import parse_list


class Command(AsyncCommand):
    help = "Check a cluster and a project, before or after the install. Changes nothing. Exits 1 if a check fails."
    default_log_level = "error"

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        add_installation_flags(parser)
        add = parser.add_argument
        names = check_names(registry.load())
        add(
            "--checks",
            type=partial(_checks, names),
            default=names,
            metavar="LIST",
            help=f"default: {', '.join(names)}",
        )
        add("-o", "--output", choices=("text", "json"), default="text")

    async def run(self, flags: argparse.Namespace) -> None:
        findings = []
        async for check, finding in examine(
            installation_from(vars(flags)), flags.kubeconfig, flags.checks, flags.context
        ):
            findings.append(
                {"check": check, "result": finding.result, "message": finding.message, "fix": finding.fix}
            )
            if flags.output == "text":
                self.stdout.write(f"{finding.result:8} {check:15} {finding.message}")
                if finding.fix:
                    self.stdout.write(f"{'':24} Fix: {finding.fix}")
                self.stdout.flush()
        if flags.output == "json":
            self.stdout.write(json.dumps({"findings": findings}, indent=2))
            self.stdout.flush()
        if failed := dict.fromkeys(each["check"] for each in findings if each["result"] == "failed"):
            raise CommandError(f"these checks failed: {', '.join(failed)}")


def _checks(known: tuple[str, ...], text: str) -> tuple[str, ...]:
    chosen = parse_list(text.lower())
    if not chosen or set(chosen) - set(known):
        raise argparse.ArgumentTypeError(f"{text!r}: choose from {', '.join(known)}")
    return chosen
