"""The actions on an inlet's own events: `tail`, `send`, and `replay --history`."""

import argparse
import asyncio
import sys
import uuid
from collections.abc import Callable
from contextlib import aclosing
from functools import partial
from pathlib import Path

import msgspec
from django.core.management.base import CommandError

from controlplane.command import stop_on_signals
from controlplane.events import printing
from controlplane.events.subject import COMPONENT, user_name
from dashboard.eventing.tester import request_in
from dashboard.model.values import Refusal
from dataplane.cloudevents.event import MAX_BYTES, InvalidEvent
from dataplane.ingress import attributes_for_matching, messages_for
from reconcilers.eventing.channels.admission import names_of
from reconcilers.eventing.deadletters.letters import Selection, counted
from reconcilers.eventing.deadletters.reader import record_first
from reconcilers.eventing.entries import reported_target
from reconcilers.eventing.filters.matching import explain
from reconcilers.eventing.history.events import Sieve, passing
from reconcilers.eventing.history.replay import Replay
from reconcilers.eventing.queues.admin import PubSubAdmin
from reconcilers.eventing.queues.browser import Limits, QueueBrowser
from reconcilers.eventing.queues.specs import queue_id
from reconcilers.eventing.targets.model import Target
from reconcilers.eventing.types import Broker, Channel, Inlet, Trigger, broker_of
from reconcilers.kube.client import Client
from reconcilers.kube.objects import Key
from reconcilers.runtime.process.clock import sleep
from reconcilers.runtime.sdk.events import leave_event
from reconcilers.runtime.sdk.settings import Settings


class Live:
    def __init__(
        self,
        flags: argparse.Namespace,
        client: Client,
        admin: PubSubAdmin,
        settings: Settings,
        say: Callable[[object, str], None],
    ) -> None:
        """`say` prints a value as JSON, or else its text."""
        self._flags = flags
        self._client = client
        self._admin = admin
        self._settings = settings
        self._say = say

    async def run(self, kind: str, key: Key, selection: Selection) -> None:
        action = self._flags.action
        kinds = {"tail": ("broker", "trigger", "channel"), "send": ("broker", "channel")}.get(
            action, ("trigger",)
        )
        if kind not in kinds:
            raise CommandError(f"write {' or '.join(f'{each}/NAME' for each in kinds)}", returncode=2)
        if kind == "channel":
            channel = await self._client.get(Channel, key)
            if channel is None or not channel.status.is_true("SubscriptionReady") or channel.deleting:
                raise CommandError(f"there is no Channel {key} that has a queue; see `pilothouse why`")
            return await (self._send(channel) if action == "send" else self._tail(channel, None, selection))
        trigger = await self._client.get(Trigger, key) if kind == "trigger" else None
        broker = await self._client.get(Broker, broker_of(trigger) if trigger else key)
        if broker is None or not broker.ours or (kind == "trigger" and trigger is None):
            raise CommandError(f"there is no {kind.title()} {key} that Pilothouse serves")
        owners: list[Broker | Trigger] = [broker, trigger] if trigger else [broker]
        for each in owners:
            # What is published to a topic that has no subscription is lost.
            if not each.status.is_true("SubscriptionReady") or each.deleting:
                raise CommandError(f"{each.KIND.name} {each.key} has no queue; see `pilothouse why`")
        if action == "send":
            return await self._send(broker)
        if action == "tail" or trigger is None:
            return await self._tail(broker, self._target(trigger, broker) if trigger else None, selection)
        return await self._replay(
            Replay(self._admin, queue_id(broker), self._target(trigger, broker)), trigger, selection
        )

    async def _tail(self, inlet: Inlet, target: Target | None, selection: Selection) -> None:
        sieve, stop, left = (
            Sieve(target),
            stop_on_signals(),
            self._flags.limit or -1,
        )
        wanted = {
            f"ce-{name}": value for name in ("id", "type", "source") if (value := getattr(selection, name))
        }
        async with aclosing(QueueBrowser(self._admin, queue_id(inlet), Limits()).follow()) as batches:
            await anext(batches)
            print(f"Watching {inlet.KIND.name} {inlet.key}. Ctrl-C ends it.", file=sys.stderr, flush=True)
            async for batch in batches:
                for each in batch:
                    if left and wanted.items() <= dict(each.attributes).items() and await sieve.passes(each):
                        left -= 1
                        event = passing(each)
                        as_json = self._flags.output == "json"
                        print(
                            msgspec.json.encode(event).decode() if as_json else printing.passing(event),
                            flush=True,
                        )
                if stop.is_set() or not left:
                    return

    async def _send(self, inlet: Inlet) -> None:
        try:
            headers, body = await asyncio.to_thread(self._request)
            attributes = attributes_for_matching(headers, body, self._settings)
        except (InvalidEvent, Refusal) as error:
            raise CommandError(f"the {inlet.KIND.name} would refuse it: {error}", returncode=2) from None
        except UnicodeDecodeError:
            raise CommandError(
                "the event is not in UTF-8; save it so, or send bytes by --data @FILE", returncode=2
            ) from None
        except OSError as error:
            raise CommandError(f"cannot read {error.filename}: {error.strerror}", returncode=2) from None
        if isinstance(inlet, Broker):
            targets = await self._matching(inlet, attributes)
            matching, nobody = [each.name for each in targets], "no Trigger"
        else:
            targets, matching, nobody = [], list(names_of(inlet).values()), "no subscriber"
        what = f"{await user_name(self._client)} sent an event of the type {attributes['type'][:200]}"
        await record_first(
            partial(leave_event, self._client, inlet, component=COMPONENT), "EventSent", what, "sent"
        )
        queue = queue_id(inlet)
        await QueueBrowser(self._admin, queue, Limits()).publish(messages_for(headers, body, queue, targets))
        text = f"Sent {printing.printable(attributes['id'])}. It matches {', '.join(matching) or nobody}."
        self._say({"id": attributes["id"], "triggers": matching}, text)

    async def _matching(self, broker: Broker, attributes: dict[str, str]) -> list[Target]:
        triggers, _ = await self._client.list(Trigger, broker.metadata.namespace)
        valid = (each for each in triggers if broker_of(each) == broker.key and not each.faults)
        targets = (self._target(each, broker) for each in valid)
        return [each for each in targets if explain(each, attributes) is None]

    def _request(self) -> tuple[list[tuple[str, str]], bytes]:
        """The headers and the body, as a sender would give them to the Broker."""
        flags = self._flags
        if flags.filename or not flags.type:
            if flags.type or flags.id or flags.source or flags.data or flags.attribute:
                raise CommandError("give --type with the other flags, or a whole event by -f", returncode=2)
            if not flags.filename and sys.stdin.isatty():
                raise CommandError("give the event by --type, by -f FILE or on standard input", returncode=2)
            return request_in(_read(flags.filename or "-").decode())
        attributes = {"specversion": "1.0", "id": flags.id or str(uuid.uuid4()), "type": flags.type}
        attributes |= {"source": flags.source or "/pilothouse/events", **dict(flags.attribute)}
        data = _read(flags.data[1:]) if flags.data.startswith("@") else flags.data.encode()
        kind = flags.content_type or ("application/json" if data.lstrip()[:1] in (b"{", b"[") else "")
        headers = [(f"ce-{name}", value) for name, value in attributes.items()]
        return headers + [("content-type", kind)] * bool(kind), data

    async def _replay(self, replay: Replay, trigger: Trigger, selection: Selection) -> None:
        flags, record = self._flags, partial(leave_event, self._client, trigger, component=COMPONENT)
        if flags.cancel:
            if (await replay.progress()).state != "running":
                raise CommandError(f"no replay to Trigger {trigger.key} is under way")
            what = f"{await user_name(self._client)} cancelled the replay of history"
            await record_first(record, "HistoryReplayCancelled", what, "cancelled")
            progress = await replay.cancel()
            return self._say(progress, f"Cancelled after {counted(progress.sent, 'event')}.")
        if flags.yes:
            what = f"{await user_name(self._client)} asked to replay history"
            await replay.check(selection)
            await record_first(record, "HistoryReplayRequested", what, "replayed", selection)
            await replay.start(selection)
        elif (await replay.progress()).state != "running":
            plan = await replay.plan(selection, Limits())
            number = f"{'' if plan.complete else 'at least '}{counted(plan.count, 'event')}"
            text = f"This would deliver {number} from between {plan.since} and {plan.before} to Trigger {trigger.key}."
            return self._say(plan, f"{text} To do so, add --yes.")
        return await self._follow(replay)

    async def _follow(self, replay: Replay) -> None:
        print(
            "The manager does the replay, and goes on after Ctrl-C. To stop it, use --cancel.",
            file=sys.stderr,
        )
        stop, shown = stop_on_signals(), ""
        while (progress := await replay.progress()).state == "running":
            now = (
                "reading the history"
                if progress.total is None
                else f"queued {progress.sent:,} of {progress.total:,}"
            )
            if now != shown:
                print(shown := now, file=sys.stderr, flush=True)
            if await sleep(1, stop):
                raise CommandError("the replay goes on; leave out --yes to follow it again")
        if progress.state == "none":
            raise CommandError("the replay was cancelled, or its Trigger is gone")
        self._say(progress, f"Replayed {counted(progress.sent, 'event')}.")

    def _target(self, trigger: Trigger, broker: Broker) -> Target:
        return reported_target(trigger, broker, self._settings)


def _read(name: str) -> bytes:
    """No more than shows that it is too large."""
    with Path(name).open("rb") if name != "-" else sys.stdin.buffer as file:
        return file.read(MAX_BYTES + 1)
