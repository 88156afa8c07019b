"""A replay of a Broker's history to one Trigger: planning, starting, reading and cancelling one.

Its only record is the labels of a subscription on the Broker's topic. So `pilothouse events` and the manager share
it, it outlives both, and no tenant can write it. Nothing is ever pulled from that subscription.
"""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Literal, NamedTuple

from reconcilers.api import Value
from reconcilers.cloud.errors import Exists, Missing
from reconcilers.eventing.annotations import HISTORY
from reconcilers.eventing.deadletters.letters import Selection, parse_time
from reconcilers.eventing.deadletters.reader import Refused
from reconcilers.eventing.history.events import Sieve, rfc3339
from reconcilers.eventing.queues import specs
from reconcilers.eventing.queues.admin import PubSubAdmin, Subscription
from reconcilers.eventing.queues.browser import Limits, Message, QueueBrowser
from reconcilers.eventing.targets.model import Target

# On each replayed event: when its replay was started.
MARK = "pilothousereplay"
_SELECTORS = ("id", "type", "source")


class Plan(Value, frozen=True):
    """What a replay would deliver. If not `complete`, `count` is only what has been found so far."""

    count: int
    complete: bool
    # In RFC 3339. Give both to the replay, so that it takes the same events.
    since: str
    before: str


class Progress(Value, frozen=True):
    """`sent` events are in the Trigger's queue or past it. `total` is null until the history has been read once."""

    state: Literal["none", "running", "done"]
    sent: int = 0
    total: int | None = None
    since: str = ""
    before: str = ""


class Position(NamedTuple):
    """Orders a topic's messages."""

    micros: int
    id: str

    @classmethod
    def of(cls, message: Message) -> "Position":
        return cls(message.publish_time.ToMicroseconds(), message.message_id.zfill(20))


class Record(NamedTuple):
    """Times are Unix microseconds."""

    started: int
    since: int
    before: int
    # A hash of the wanted value, by attribute. A label is too short for the value itself.
    selectors: dict[str, str]
    # The last event that was sent.
    after: Position = Position(0, "")
    sent: int = 0
    total: int | None = None
    # When the last event was sent.
    ended: int = 0

    @classmethod
    def from_labels(cls, labels: dict[str, str]) -> "Record":
        """Raises KeyError or ValueError."""
        started, since, before, micros, sent, ended = (
            int(labels[name]) for name in ("started", "since", "before", "after_time", "sent", "ended")
        )
        selectors = {name: labels[f"only_{name}"] for name in _SELECTORS if f"only_{name}" in labels}
        total = int(labels["total"]) if labels["total"] else None
        return cls(
            started, since, before, selectors, Position(micros, labels["after_id"]), sent, total, ended
        )

    def labels(self) -> dict[str, str]:
        numbers = {name: getattr(self, name) for name in ("started", "since", "before", "sent", "ended")}
        return {
            **{name: str(number) for name, number in numbers.items()},
            **{f"only_{name}": hashed for name, hashed in self.selectors.items()},
            "after_time": str(self.after.micros),
            "after_id": self.after.id,
            "total": "" if self.total is None else str(self.total),
        }

    def progress(self) -> Progress:
        since, before = rfc3339(self.since / 1e6), rfc3339(self.before / 1e6)
        return Progress("done" if self.ended else "running", self.sent, self.total, since, before)


def record_id(retry_queue: str) -> str:
    """By the Trigger's queue, so that a replay goes on when the Trigger is replaced."""
    return f"{specs.REPLAY_PREFIX}_{retry_queue.partition('_')[2]}"


class Replay:
    """Of the Broker whose queue is `inlet`, to `target`. Each method raises PubSubError, and some raise Refused."""

    def __init__(self, admin: PubSubAdmin, inlet: str, target: Target) -> None:
        self.id = record_id(target.retry_queue.topic)
        self._admin = admin
        self._inlet = inlet
        self._target = target

    async def plan(self, selection: Selection, limits: Limits) -> Plan:
        record, found = (await self._prepare(selection))[0], 0

        async def count(*_: object) -> None:
            nonlocal found
            found += 1

        complete = await self.scan(record, limits, count)
        return Plan(found, complete, rfc3339(record.since / 1e6), rfc3339(record.before / 1e6))

    async def check(self, selection: Selection) -> None:
        await self._prepare(selection)

    async def start(self, selection: Selection) -> Subscription:
        """Returns the record as it is stored. The manager does the rest."""
        record, inlet = await self._prepare(selection)
        if (await self.progress()).state == "done":
            await self.cancel()
        labels = {
            **record.labels(),
            **{name: inlet.labels.get(name, "") for name in ("cluster", "namespace")},
        }
        stored = Subscription(self.id, labels, self._inlet, retention=600)
        try:
            await self._admin.create_subscription(stored)
        except Exists:
            raise Refused(409, "a replay to this Trigger is under way; wait for it, or cancel it") from None
        return stored

    async def progress(self) -> Progress:
        with suppress(Missing, KeyError, ValueError):
            return Record.from_labels((await self._admin.get_subscription(self.id)).labels).progress()
        return Progress("none")

    async def cancel(self) -> Progress:
        """Returns how far it had come. What is in the Trigger's queue by then is still delivered."""
        progress = await self.progress()
        with suppress(Missing):
            await self._admin.delete_subscription(self.id)
        return progress

    async def scan(
        self, record: Record, limits: Limits, visit: Callable[[Message, bool], Awaitable[None]]
    ) -> bool:
        """Calls `visit`, in no order, for each event that is still to be sent, and with whether it surely matches."""
        sieve = Sieve(self._target)

        async def sift(message: Message) -> None:
            wanted = (
                specs.name_hash(message.attributes.get(f"ce-{name}", "")) == hashed
                for name, hashed in record.selectors.items()
            )
            if (
                Position.of(message) > record.after
                and all(wanted)
                and (sure := await sieve.passes(message)) is not False
            ):
                await visit(message, bool(sure))

        since = max(record.since, record.after.micros - 1000) / 1e6
        return await QueueBrowser(self._admin, self._inlet, limits).read_history(
            since, record.before / 1e6, sift
        )

    async def _prepare(self, selection: Selection) -> tuple[Record, Subscription]:
        inlet, now = await self._admin.get_subscription(self._inlet), time.time()
        if not (began := specs.history_start(inlet.labels.get(specs.HISTORY_LABEL, ""), now)):
            raise Refused(
                409, f"the Broker keeps no history; to keep it from now on, annotate it with {HISTORY}=72h"
            )
        end = parse_time(selection.before) if selection.before else now
        given = [parse_time(selection.since)] if selection.since else []
        given += [end - selection.newer_than] if selection.newer_than else []
        since, before = max(given, default=began), min(end - selection.older_than, now)
        # With some slack, as the start of a history moves on between a plan and its replay.
        if since < began - 60 or before <= began:
            raise Refused(400, f"the Broker's history begins at {rfc3339(began)}; select events from then on")
        if before <= since:
            raise Refused(400, f"no time is after {rfc3339(since)} and before {rfc3339(before)}")
        selectors = {
            name: specs.name_hash(value) for name in _SELECTORS if (value := getattr(selection, name))
        }
        started, first, last = (round(each * 1000) * 1000 for each in (now, since, before))
        return Record(started, first, last, selectors), inlet
