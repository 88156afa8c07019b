"""Counts whose dead letters wait, for the condition `DeadLettersCleared`, and ends those whose time is up.

The queues are the only record, so a new leader counts them all. After that it reads a queue when the data plane
reports a new letter in the namespace, or when the oldest letter has changed, and else only seldom.
"""

import asyncio
import math
import re
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import structlog
from msgspec.structs import replace
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from reconcilers.api import (
    NOT_CHECKED,
    ApiError,
    Context,
    Environment,
    Lease,
    Object,
    Telemetry,
    leave_event,
    read_replica,
    sleep,
    timestamp,
)
from reconcilers.cloud.errors import PubSubError
from reconcilers.eventing.deadletters.letters import counted, describe, identify
from reconcilers.eventing.parts import uid_in
from reconcilers.eventing.queues.browser import Limits, Message, QueueBrowser, published
from reconcilers.eventing.queues.provisioner import provisioner
from reconcilers.eventing.queues.specs import DAY, namespace_in
from reconcilers.eventing.queues.sweeper import tell_namespace
from reconcilers.eventing.reports.delivery_health import DATA_PLANE_LEASES
from reconcilers.eventing.reports.traffic import Traffic, traffic_of
from reconcilers.eventing.settings import VERIFY_SECONDS
from reconcilers.eventing.targets.model import Queue

log = structlog.get_logger()

DEAD_LETTERS_CLEARED = "DeadLettersCleared"
WAITING, EXPIRING = "DeadLettersWaiting", "DeadLettersExpiring"
# Two hours short of a week, because Pub/Sub gives no reader a view of a queue whose oldest message is an hour short.
LIFETIME = 7 * DAY - 7200
# Letters are ended in batches, this long after the first of them is due.
_BATCH_SECONDS = 1800
# How often a queue is read although nothing says that it has changed.
_RECOUNT_SECONDS, _RECOUNT_EMPTY_SECONDS = 600, 3600
_AT_ONCE = 2
_LIMITS = Limits(seconds=120, messages=200_000, patience=20)
_COMPONENT = "pilothouse"


class Standing(NamedTuple):
    letters: int
    # When the oldest was given up, in Unix seconds.
    oldest: float
    # Why it was.
    error: str


class _User(NamedTuple):
    queue: str
    owner: str
    retry_queue: str
    wake: Callable[[], None]
    # Only what an Event needs of it.
    obj: Object


@dataclass
class _Count:
    # None until the queue has been read.
    by_owner: dict[str, Standing] | None = None
    whole: bool = True
    read_at: float = -math.inf
    due: bool = True
    # The owners who have been told that their letters expire within a day.
    warned: set[str] = field(default_factory=set)
    # Letters that were found overdue, with no warning given, are spared until then.
    spared_until: float = 0

    def expiry(self, standing: Standing) -> float:
        return max(standing.oldest + LIFETIME, self.spared_until)


class Census:
    def __init__(self, env: Environment) -> None:
        self._env = env
        self._provision = env.use(provisioner)
        self._users: dict[str, _User] = {}
        self._counts: dict[str, _Count] = {}
        self._hurry = asyncio.Event()
        self._expired = Counter[tuple[str, str]]()

    def report(self, ctx: Context, queue: Queue, owner: str, retry_queue: str = "") -> None:
        """Sets the condition of the object whose letters are `owner`'s. It is absent until there are some."""
        obj, stored = ctx.object, ctx.status.condition(DEAD_LETTERS_CLEARED)
        if not queue.ready:
            if stored:
                ctx.mark(
                    DEAD_LETTERS_CLEARED, "Unknown", NOT_CHECKED, "There is no queue of dead letters to read"
                )
            return self.forget(uid_in(ctx))
        # A pass has the whole object, with annotations of up to 256 KiB that the cache leaves out.
        slim = replace(obj, metadata=replace(obj.metadata, annotations={}, labels={}))
        self._users[uid_in(ctx)] = _User(queue.subscription, owner, retry_queue, ctx.waker(), slim)
        count = self._counts.setdefault(queue.subscription, _Count())
        if ctx.requested:
            self.recount(queue.subscription)
        if standing := (count.by_owner or {}).get(owner):
            expiry = timestamp(count.expiry(standing))
            number = f"{'' if count.whole else 'At least '}{counted(standing.letters)}"
            message = f"{number} to replay or purge. The oldest expires at {expiry}: {standing.error}"
            ctx.mark(DEAD_LETTERS_CLEARED, "False", EXPIRING if owner in count.warned else WAITING, message)
        elif stored and stored.status == "False" and (count.by_owner is None or not count.whole):
            ctx.mark(DEAD_LETTERS_CLEARED, "False", stored.reason, stored.message)
        elif stored:
            ctx.mark(DEAD_LETTERS_CLEARED, "True")
        return None

    def forget(self, uid: str) -> None:
        self._users.pop(uid, None)

    def recount(self, queue: str) -> None:
        if count := self._counts.get(queue):
            count.due = True
            self._hurry.set()

    def take_report(self, old: Lease | None, new: Lease | None) -> None:
        before, after = (_dead_lettered(each) for each in (old, new))
        if grown := {namespace for namespace, total in after.items() if total != before.get(namespace, 0)}:
            for queue, count in self._counts.items():
                count.due |= namespace_in(queue) in grown

    def metrics(self) -> Iterator[Metric]:
        labels = ["namespace", "owner"]
        waiting = GaugeMetricFamily("pilothouse_dead_letters", "Dead letters that wait.", labels=labels)
        totals = Counter[tuple[str, str]]()
        for queue, count in self._counts.items():
            for owner, standing in (count.by_owner or {}).items():
                totals[namespace_in(queue), owner] += standing.letters
        summary = "Dead letters that nobody replayed or purged in time."
        expired = CounterMetricFamily("pilothouse_dead_letters_expired", summary, labels=labels)
        for metric, values in ((waiting, totals), (expired, self._expired)):
            for key, value in values.items():
                metric.add_metric(key, value)
            yield metric

    async def run(self, seconds: float) -> None:
        turns = asyncio.Semaphore(_AT_ONCE)

        async def visit(queue: str, count: _Count) -> None:
            try:
                await self._visit(queue, count)
            except PubSubError as error:
                count.due = True
                log.warning("cannot count dead letters", queue=queue, error=str(error))
            finally:
                turns.release()

        while True:
            await sleep(seconds, self._hurry)
            self._hurry.clear()
            self._users = {uid: each for uid, each in self._users.items() if self._provision.has_user(uid)}
            used = {each.queue for each in self._users.values()}
            self._counts = {queue: count for queue, count in self._counts.items() if queue in used}
            async with asyncio.TaskGroup() as tasks:
                for queue, count in list(self._counts.items()):
                    stale = time.time() - count.read_at > _RECOUNT_EMPTY_SECONDS
                    if (count.due or count.by_owner or stale) and self._env.management_state == "Managed":
                        await turns.acquire()
                        tasks.create_task(visit(queue, count))

    async def _visit(self, queue: str, count: _Count) -> None:
        due, count.due = count.due, False
        oldest, now = await self._browser(queue).oldest(), time.time()
        if oldest < now - LIFETIME - _BATCH_SECONDS:
            if oldest == -math.inf and not count.warned:
                count.spared_until = now + DAY
            if now >= count.spared_until:
                await self._expire(queue, now - LIFETIME)
                due = True
        known = min((each.oldest for each in (count.by_owner or {}).values()), default=math.inf)
        moved = oldest > known + 1
        if due or moved or now - count.read_at > _RECOUNT_SECONDS:
            await self._count(queue, count, maybe_empty=oldest > now - 1 and not count.by_owner)
        await self._warn(queue, count)

    async def _count(self, queue: str, count: _Count, *, maybe_empty: bool) -> None:
        found: dict[str, Standing] = {}
        keys: set[str] = set()

        def note(message: Message, _: float) -> None:
            owner, key = identify(message)
            letters, oldest, error = found.get(owner, (0, math.inf, ""))
            if published(message) < oldest:
                oldest, error = published(message), describe(message, with_content=False).error
            found[owner] = Standing(letters + (key not in keys), oldest, error)
            keys.add(key)

        began, browser = time.time(), self._browser(queue)
        whole = (maybe_empty and await browser.is_empty()) or not (await browser.read(note)).doubt
        before, known = count.by_owner or {}, count.by_owner is not None and count.whole == whole
        count.by_owner, count.whole, count.read_at = found, whole, began
        for user in self._users_of(queue):
            was, now = before.get(user.owner), found.get(user.owner)
            if was and (now is None or now.letters < was.letters or now.oldest > was.oldest):
                # `pilothouse events` may have replayed some.
                self._provision.refill(user.retry_queue)
            if was != now or not known:
                user.wake()

    async def _warn(self, queue: str, count: _Count) -> None:
        by_owner = count.by_owner or {}
        soon = {owner for owner, each in by_owner.items() if count.expiry(each) <= time.time() + DAY}
        before, count.warned = count.warned, soon
        for user in self._users_of(queue) if before != soon else ():
            if user.owner in before ^ soon:
                user.wake()
        for owner in soon - before:
            message = f"Its oldest dead letter expires within a day, of {by_owner[owner].letters:,} that wait"
            await self._tell(queue, owner, EXPIRING, message)

    async def _expire(self, queue: str, cutoff: float) -> None:
        browser, owners = self._browser(queue), dict[str, tuple[str, str]]()

        async def overdue(batch: Sequence[Message]) -> Sequence[Message]:
            chosen = [each for each in batch if published(each) < cutoff]
            owners.update((each.message_id, identify(each)) for each in chosen)
            return chosen

        async def done() -> bool:
            return await browser.oldest() >= cutoff

        try:
            await browser.take(overdue, done)
        finally:
            gone = {owners[id] for id in browser.removed}
            for owner, number in Counter(owner for owner, _ in gone).items():
                self._expired[namespace_in(queue), owner] += number
                log.warning("dead letters expired", queue=queue, owner=owner, count=number)
                message = f"{counted(number)} expired, as nobody replayed or purged them in a week"
                await self._tell(queue, owner, "DeadLettersExpired", message)

    async def _tell(self, queue: str, owner: str, reason: str, message: str) -> None:
        client = self._env.client
        with suppress(ApiError):
            if user := next((each for each in self._users_of(queue) if each.owner == owner), None):
                await leave_event(client, user.obj, reason, message, _COMPONENT, warning=True, lasting=True)
            else:
                message = f"{owner}, which is deleted: {message}"
                await tell_namespace(client, namespace_in(queue), reason, message, _COMPONENT)

    def _users_of(self, queue: str) -> list[_User]:
        return [each for each in self._users.values() if each.queue == queue]

    def _browser(self, queue: str) -> QueueBrowser:
        return QueueBrowser(self._provision.admin, queue, _LIMITS)


def letters_in(message: str) -> int | None:
    """The number that the condition's message opens with, if it has one."""
    number = re.match(r"(?:At least )?([\d,]+) ", message)
    return int(number[1].replace(",", "")) if number else None


def _dead_lettered(lease: Lease | None) -> dict[str, int]:
    replica = read_replica(lease) if lease else None
    traffic, totals = traffic_of(replica.report) if replica else Traffic(), Counter[str]()
    for inlet in traffic.inlets:
        totals[inlet.namespace] += inlet.set_aside
    for target in traffic.targets:
        totals[target.namespace] += target.dead_lettered
    return totals


@asynccontextmanager
async def dead_letter_census(env: Environment) -> AsyncIterator[Census]:
    census = Census(env)
    with (
        env.cache.watch(Lease, env.settings.namespace, labels=DATA_PLANE_LEASES) as leases,
        env.expose(Telemetry(name="dead-letter-census", metrics=census.metrics)),
    ):
        unsubscribe = leases.subscribe(census.take_report)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(census.run(env.settings[VERIFY_SECONDS]))
                yield census
        finally:
            unsubscribe()
