import argparse
import asyncio
import os
import sys
from collections.abc import Awaitable
from functools import partial
from typing import TypeVar

import msgspec
from django.core.management.base import CommandError, CommandParser

from controlplane.command import AsyncCommand, stop_on_signals
from controlplane.events import printing
from controlplane.events.live import Live
from controlplane.events.subject import (
    Subject,
    find_subject,
    have_recounted,
    kept_queues,
    parse_reference,
    user_name,
)
from reconcilers.cloud.credentials import find_project
from reconcilers.cloud.errors import Missing, PubSubError
from reconcilers.cloud.pubsub import open_pubsub
from reconcilers.eventing.deadletters.letters import (
    Listing,
    Result,
    Selection,
    counted,
    parse_age,
    parse_time,
)
from reconcilers.eventing.deadletters.reader import Disposal, LetterReader, Refused, dispose
from reconcilers.eventing.queues.admin import PubSubAdmin
from reconcilers.eventing.queues.browser import Limits
from reconcilers.kube.client import Client, connect
from reconcilers.kube.objects import Key
from reconcilers.runtime.sdk.settings import Settings

T = TypeVar("T")


class Command(AsyncCommand):
    help = (
        "List, show, replay or purge the events that were given up, or that wait in the queue of a deleted object. "
        "Watch a Broker's or a Channel's events, send one, or replay a Broker's history. "
        "It uses your own kubeconfig and Google credentials. Exits 1 if it could not finish."
    )
    default_log_level = "error"

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        add = parser.add_argument
        add(
            "action",
            choices=("list", "show", "replay", "purge", "kept", "tail", "send"),
            help="list, show and tail remove nothing; kept lists the queues of deleted objects",
        )
        add(
            "object",
            metavar="KIND/NAME",
            nargs="?",
            default="",
            help="trigger/NAME, broker/NAME for all its Triggers, channel/NAME, a source such as pingsource/NAME, "
            "or queue/ID",
        )
        add("-n", "--namespace", help="default: the context's")
        add("-A", "--all-namespaces", action="store_true", help="for kept")
        add("-o", "--output", choices=("text", "json"), default="text")
        add(
            "--trigger",
            "--subscriber",
            type=_text,
            help="of a Broker's or a Channel's letters, only those of this Trigger or subscriber, which may be deleted",
        )
        add("--id", type=_text, help="only events with this id")
        add("--type", type=_text, help="only events of this type")
        add("--source", type=_text, help="only events from this source")
        add("--key", type=_text, help="only the letter with this key, which `show` prints")
        add(
            "--older-than",
            type=_age,
            metavar="AGE",
            help="only those from before then, such as 2h or 1d12h",
        )
        add("--newer-than", type=_age, metavar="AGE", help="only those from since then")
        add(
            "--before",
            type=_time,
            metavar="TIME",
            help="only those from before this time, from which ages count",
        )
        add("--since", type=_time, metavar="TIME", help="only those from this time on")
        add("--digest", type=_text, help="act only if the selection is still what a list or purge counted")
        add(
            "--limit",
            type=_positive,
            metavar="N",
            help="how many to print (default: 100 for list, 10 for show, all for tail)",
        )
        add("--yes", action="store_true", help="let purge destroy them, or start a replay of history")
        add(
            "--history",
            action="store_true",
            help="replay the Broker's past events, not the Trigger's dead letters",
        )
        add("--cancel", action="store_true", help="with --history: stop the replay")
        add("-f", "--filename", help="for send: a file with a CloudEvent, or - for standard input")
        add("--data", default="", help="for send with --type: the data, or @FILE, or @- for standard input")
        add("--content-type", help="of the data; default: application/json if it looks like that")
        add(
            "--attribute",
            type=_pair,
            action="append",
            default=[],
            metavar="NAME=VALUE",
            help="for send with --type",
        )
        add("--project", help="default: GOOGLE_CLOUD_PROJECT, else the default credentials' project")

    async def run(self, flags: argparse.Namespace) -> None:
        kind, name = ("", "") if flags.action == "kept" else parse_reference(flags.object)
        if flags.limit and flags.action in ("replay", "purge"):
            raise CommandError(
                f"{flags.action} takes all that is selected, so leave out --limit", returncode=2
            )
        live = flags.history or flags.action in ("tail", "send")
        for flag, applies in _takers(flags).items():
            if getattr(flags, flag) and not applies:
                raise CommandError(
                    f"--{flag.replace('_', '-')} has no effect on this {flags.action}", returncode=2
                )
        selection = Selection(
            **{name: value for name in Selection.__struct_fields__ if (value := getattr(flags, name))}
        )
        if flags.trigger and kind not in ("broker", "channel"):
            raise CommandError(
                "--trigger goes with broker/NAME, and --subscriber with channel/NAME", returncode=2
            )
        async with connect(flags.kubeconfig, context=flags.context) as client:
            namespace = flags.namespace or client.connection.namespace
            settings = Settings(os.environ, await asyncio.to_thread(find_project, flags.project, os.environ))
            async with open_pubsub(settings) as pubsub:
                admin = PubSubAdmin(pubsub)
                try:
                    if flags.action == "kept":
                        kept = await kept_queues(client, admin, "" if flags.all_namespaces else namespace)
                        return self._print(flags, kept, "\n".join(printing.kept_table(kept)))
                    if live:
                        actions = Live(flags, client, admin, settings, partial(self._print, flags))
                        return await actions.run(kind, Key(namespace, name), selection)
                    subject = await find_subject(client, admin, kind, Key(namespace, name), flags.trigger)
                    outcome = await self._act(flags, client, admin, subject, selection)
                except Missing:
                    raise CommandError(
                        f"{flags.object} has no {'queue' if live else 'queue of dead letters'} in this project"
                    ) from None
                except (PubSubError, Refused) as error:
                    raise CommandError(f"{flags.object}: {error}".removeprefix(": ")) from None
        return self._report(flags, subject, outcome)

    async def _act(
        self,
        flags: argparse.Namespace,
        client: Client,
        admin: PubSubAdmin,
        subject: Subject,
        selection: Selection,
    ) -> Listing | Result:
        reader, topics = (
            LetterReader(admin, subject.queue, subject.owner, selection, Limits()),
            subject.topics,
        )
        if flags.action in ("list", "show") or (flags.action == "purge" and not flags.yes):
            limit = flags.limit or {"list": 100, "show": 10, "purge": 0}[flags.action]
            return await self._watched(reader, reader.list(limit, content=flags.action == "show"))
        action = Disposal(flags.action)
        if action is Disposal.REPLAY and (
            not topics or (subject.owner is not None and subject.owner not in topics)
        ):
            raise CommandError(
                f"{subject.name} has no queue to replay into; create its object, or see `pilothouse why`"
            )

        def act() -> Awaitable[Result]:
            if action is Disposal.PURGE:
                return self._watched(reader, reader.purge(flags.digest or ""), action)
            work = reader.replay(
                lambda owner: topics.get(owner, topics.get(None, "")),
                flags.digest or "",
                as_is=None in topics,
            )
            return self._watched(reader, work, action)

        result = await dispose(action, await user_name(client), selection, subject.record, act, subject.noun)
        await have_recounted(client, subject)
        return result

    async def _watched(self, reader: LetterReader, work: Awaitable[T], action: Disposal | None = None) -> T:
        """Shows progress. A signal ends the work in good order, so that all other letters are back at once."""
        stop, task, shown = stop_on_signals(), asyncio.ensure_future(work), 0
        while not (await asyncio.wait([task], timeout=0.25))[0]:
            if stop.is_set():
                reader.browser.end_early()
            if action and len(reader.browser.removed) != shown:
                shown = len(reader.browser.removed)
                print(
                    f"{action.done} {shown:,} so far",
                    file=sys.stderr,
                    end="\r" if sys.stderr.isatty() else "\n",
                )
        return task.result()

    def _report(self, flags: argparse.Namespace, subject: Subject, outcome: Listing | Result) -> None:
        if flags.action == "purge" and isinstance(outcome, Listing):
            if outcome.total:
                number = f"{'' if outcome.complete else 'at least '}{counted(outcome.total, subject.noun)}"
                exactly = f" --before {outcome.read} --digest {outcome.digest}" if outcome.complete else ""
                raise CommandError(
                    f"this would destroy {number} of {subject.name}; to do so, add --yes{exactly}"
                )
            outcome = Result(0, outcome.complete, outcome.problem)
        self._print(flags, outcome, "\n".join(printing.lines(flags.action, subject, outcome)))
        if not outcome.complete:
            raise CommandError(f"not complete: {outcome.problem}")

    def _print(self, flags: argparse.Namespace, value: object, text: str) -> None:
        self.stdout.write(
            msgspec.json.format(msgspec.json.encode(value)).decode() if flags.output == "json" else text
        )


def _takers(flags: argparse.Namespace) -> dict[str, bool]:
    """For each flag that only some actions take, whether this one does."""
    action = flags.action
    letters = action in ("list", "show", "replay", "purge") and not flags.history
    return {
        "history": action == "replay",
        "cancel": flags.history,
        "all_namespaces": action == "kept",
        **dict.fromkeys(("key", "digest", "trigger"), letters),
        **dict.fromkeys(("older_than", "newer_than", "before", "since"), letters or flags.history),
        **dict.fromkeys(("filename", "data", "content_type", "attribute"), action == "send"),
    }


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"{text!r}: write NAME=VALUE")
    return name, value


def _text(text: str) -> str:
    """An empty value, such as an unset shell variable, must not select everything."""
    if not text:
        raise argparse.ArgumentTypeError("it is empty")
    return text


def _age(text: str) -> float:
    try:
        if text[-1:].isalpha() and (seconds := parse_age(text)):
            return seconds
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(
        f"{text!r} is no age; write one above zero, such as 90s, 15m, 2h or 1d12h"
    )


def _time(text: str) -> str:
    try:
        parse_time(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return text


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r}: write a number from 1")
    return int(text)
