import argparse
import os

import msgspec
from django.core.management.base import CommandError, CommandParser
from rich.console import Console
from rich.text import Text

from controlplane.command import AsyncCommand
from dashboard.model.objects.kinds import Kinds
from dashboard.model.values import Ref, Refusal
from dashboard.why.reading import Explanation, Survey, explain, survey
from dashboard.why.rendering import render_explanation, render_survey
from reconcilers import registry
from reconcilers.kube.client import connect
from reconcilers.runtime.sdk.gates import FlagError
from reconcilers.runtime.sdk.settings import Settings

_UNWELL = 3


class Command(AsyncCommand):
    help = "Say what is wrong with an object, a namespace or everything, down to the root cause, and what to do next."
    default_log_level = "warning"

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        add = parser.add_argument
        add(
            "object",
            nargs="?",
            default="",
            metavar="KIND[/NAME]",
            help="such as trigger/orders or dm; default: all kinds",
        )
        add("name", nargs="?", default="", metavar="NAME", help="the name, if it does not follow a slash")
        add("-n", "--namespace", help="default: the context's")
        add("-A", "--all-namespaces", action="store_true", help="look in every namespace")
        add("-o", "--output", choices=("text", "json"), default="text")
        add("--exit-code", action="store_true", help=f"exit {_UNWELL} if anything is not known to be healthy")

    async def run(self, flags: argparse.Namespace) -> None:
        try:
            answer = await _ask(flags)
        except Refusal as refusal:
            raise CommandError(str(refusal), returncode=2 if refusal.status == 400 else 1) from None
        if flags.output == "json":
            self.stdout.write(msgspec.json.format(msgspec.json.encode(answer)).decode())
        else:
            console = Console()
            for part in render_survey(answer) if isinstance(answer, Survey) else render_explanation(answer):
                # Unwrapped, a command can be copied whole.
                console.print(part, soft_wrap=isinstance(part, Text))
        if flags.exit_code and not answer.well:
            raise SystemExit(_UNWELL)


async def _ask(flags: argparse.Namespace) -> Explanation | Survey:
    given = "/".join(filter(None, (flags.object, flags.name)))
    typed, slash, name = given.partition("/")
    if slash and (not typed or not name or "/" in name):
        raise FlagError(f"{given!r} names no object; write KIND/NAME, such as trigger/orders")
    if name and flags.all_namespaces:
        raise FlagError("a name needs its namespace; give -n instead of -A")
    known, own_namespace = registry.load(), Settings(os.environ).namespace
    kinds = Kinds(known)
    kind = kinds.named(typed, 400) if typed else None
    async with connect(flags.kubeconfig, context=flags.context) as client:
        namespace = "" if flags.all_namespaces else flags.namespace or client.connection.namespace
        if kind and name:
            ref = Ref(kind.label, namespace if kind.kind.namespaced else "", name)
            return await explain(client, kinds, ref, own_namespace)
        wanted = [kind] if kind else [each for each in kinds if each.kind.namespaced or not namespace]
        return await survey(client, known, wanted, namespace, own_namespace)
