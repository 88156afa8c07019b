import argparse
import asyncio
import contextlib
import math
import os
import sys
from collections.abc import Awaitable, Iterable
from typing import TypeVar

import msgspec
from django.core.management.base import CommandError, CommandParser

from controlplane.command import AsyncCommand, stop_on_signals
from controlplane.events import printing
from controlplane.events.printing import counted
from controlplane.events.subject import Subject, find_subject, parse_reference, record, replay_topics
from dataplane.deadletters.reader import DeadLetters, Limits, Unreadable
from dataplane.limits.budget import Budget
from dataplane.limits.tuning import MIB, Tuning
from dataplane.pubsub.receiver import PubSubQueues
from reconcilers.cloud.credentials import find_project
from reconcilers.cloud.pubsub import open_pubsub
from reconcilers.eventing.reports.dead_letters import Listing, Result, Selection
from reconcilers.kube.client import Client, connect
from reconcilers.kube.errors import ApiError
from reconcilers.kube.objects import Key
from reconcilers.runtime.sdk.settings import Settings, parse_duration

T = TypeVar("T")

_MAX_LETTERS = 500_000


class Command(AsyncCommand):
    help = (
        "List, show, replay or purge the events that were given up. "
        "It uses your own kubeconfig and Google credentials. Exits 1 if it could not finish."
    )
    default_log_level = "error"

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        add = parser.add_argument
        add("action", choices=("list", "show", "replay", "purge"), help="list and show remove nothing")
        add("object", metavar="KIND/NAME", help="trigger/NAME, or broker/NAME for all its Triggers")
        add("-n", "--namespace", help="default: the context's")
        add("-o", "--output", choices=("text", "json"), default="text")
        add("--id", type=_text, default=None, help="only events with this id")
        add("--type", type=_text, default=None, help="only events of this type")
        add("--source", type=_text, default=None, help="only events from this source")
        add("--key", type=_text, default=None, help="only the letter with this key, which `show` prints")
        add(
            "--older-than",
            type=_age,
            metavar="AGE",
            help="only those given up before then, such as 2h or 1d12h",
        )
        add("--newer-than", type=_age, metavar="AGE", help="only those given up since then")
        add(
            "--limit",
            type=_positive,
            metavar="N",
            help="how many to print (default: 100 for list, 10 for show)",
        )
        add("--yes", action="store_true", help="let purge destroy them")
        add("--project", help="default: GOOGLE_CLOUD_PROJECT, else the default credentials' project")

    async def run(self, flags: argparse.Namespace) -> None:
        kind, name = parse_reference(flags.object)
        if flags.limit and flags.action in ("replay", "purge"):
            raise CommandError(
                f"{flags.action} takes all that is selected, so leave out --limit", returncode=2
            )
        given = {each: getattr(flags, each) for each in Selection.__struct_fields__}
        selection = Selection(**{field: value for field, value in given.items() if value is not None})
        async with connect(flags.kubeconfig, context=flags.context) as client:
            subject = await find_subject(
                client, kind, Key(flags.namespace or client.connection.namespace, name)
            )
            topics = await replay_topics(client, subject) if flags.action == "replay" else {}
            settings = Settings(os.environ, await asyncio.to_thread(find_project, flags.project, os.environ))
            limits = Limits(Budget(1024 * MIB).share("", ""), _MAX_LETTERS, math.inf)
            async with open_pubsub(settings) as pubsub, asyncio.TaskGroup() as tasks:
                trigger = name if subject.trigger else None
                letters = DeadLetters(
                    PubSubQueues(pubsub, tasks, Tuning().pubsub),
                    subject.dead_letter_queue,
                    trigger,
                    selection,
                    limits,
                )
                try:
                    outcome: Listing | Result | Unreadable = await self._act(flags, letters, topics)
                except Unreadable as error:
                    outcome = error
            await self._record(client, flags.action, subject, letters.removed)
        self._report(flags, subject, letters, outcome)

    async def _act(
        self, flags: argparse.Namespace, letters: DeadLetters, topics: dict[str, str]
    ) -> Listing | Result:
        if flags.action == "replay":
            return await self._watched(letters, letters.replay(lambda name: topics.get(name, "")), "replayed")
        if flags.action == "purge" and flags.yes:
            return await self._watched(letters, letters.purge(), "purged")
        limit = flags.limit or {"list": 100, "show": 10, "purge": 0}[flags.action]
        return await self._watched(letters, letters.list(limit, content=flags.action == "show"), "")

    async def _watched(self, letters: DeadLetters, work: Awaitable[T], verb: str) -> T:
        """Shows progress. A signal ends the work in good order, so that all other letters are back at once."""
        stop, task, shown = stop_on_signals(), asyncio.ensure_future(work), 0
        while not (await asyncio.wait([task], timeout=0.25))[0]:
            if stop.is_set():
                letters.end_early()
            if verb and letters.removed != shown:
                shown = letters.removed
                print(f"{verb} {shown:,} so far", file=sys.stderr, end="\r" if sys.stderr.isatty() else "\n")
        return task.result()

    async def _record(self, client: Client, action: str, subject: Subject, count: int) -> None:
        if count:
            verb = f"{action.removesuffix('e')}ed"
            try:
                await record(client, subject, f"DeadLetters{verb.title()}", f"{verb} {counted(count)}")
            except ApiError as error:
                print(f"No Event records this: {error}", file=sys.stderr)

    def _report(
        self,
        flags: argparse.Namespace,
        subject: Subject,
        letters: DeadLetters,
        outcome: Listing | Result | Unreadable,
    ) -> None:
        if isinstance(outcome, Unreadable):
            raise CommandError(f"{subject}: {outcome}")
        if flags.action == "purge" and isinstance(outcome, Listing) and outcome.total:
            number = f"{'' if outcome.complete else 'at least '}{counted(outcome.total)}"
            raise CommandError(f"this would destroy {number} of {subject}; add --yes to do so")
        if flags.action == "purge" and isinstance(outcome, Listing):
            outcome = Result(0, outcome.complete)
        if flags.output == "json":
            self.stdout.write(msgspec.json.format(msgspec.json.encode(outcome)).decode())
        else:
            self.stdout.write("\n".join(_lines(flags.action, subject, outcome)))
        if not outcome.complete:
            raise CommandError("the dead letters were not read to their end, and the others are still kept")
        if isinstance(outcome, Result) and (left := letters.matched - outcome.count):
            raise CommandError(f"{counted(left)} stayed, because their Trigger is gone or has no queue")


def _lines(action: str, subject: Subject, outcome: Listing | Result) -> Iterable[str]:
    if isinstance(outcome, Result):
        return [f"{'Replayed' if action == 'replay' else 'Destroyed'} {counted(outcome.count)} of {subject}."]
    if not outcome.total:
        return [f"{subject} has no such dead letters."]
    if action == "list":
        lines = [*printing.table(outcome, with_trigger=subject.trigger is None), ""]
    else:
        lines = [line for letter in outcome.letters for line in (*printing.whole(letter), "")]
    shown = f"The newest {len(outcome.letters):,} of " if len(outcome.letters) < outcome.total else ""
    return [*lines, f"{shown}{counted(outcome.total)}."]


def _text(text: str) -> str:
    """An empty value, such as an unset shell variable, must not select everything."""
    if not text:
        raise argparse.ArgumentTypeError("it is empty")
    return text


def _age(text: str) -> float:
    with contextlib.suppress(ValueError):
        if not text[-1:].isdigit() and (seconds := parse_duration(text.lower())) > 0:
            return seconds
    raise argparse.ArgumentTypeError(
        f"{text!r} is no age; write one above zero, such as 90s, 15m, 2h or 1d12h"
    )


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r}: write a number from 1")
    return int(text)
