"""Looks after the queues that no object uses: frees the empty ones, and ends the others when their time is up."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import structlog
from cachetools import TTLCache
from prometheus_client.core import CounterMetricFamily, Metric

from reconcilers.api import ApiError, Client, Environment, Failed, Namespace, Telemetry, convert, leave_event
from reconcilers.cloud.errors import PubSubError
from reconcilers.eventing.queues import specs
from reconcilers.eventing.queues.browser import Limits, Message, QueueBrowser, moved
from reconcilers.eventing.queues.index import StoredQueue
from reconcilers.eventing.queues.provisioner import Provisioner
from reconcilers.eventing.queues.specs import Policy

log = structlog.get_logger()

# After a queue has left the targets-config, replicas may still be writing to it for this long.
SETTLING_SECONDS = 60
_RECHECK_SECONDS = 600
_AT_ONCE = 16
# Each may hold a batch of 10 MB.
_EMPTYING_AT_ONCE = 2
_EMPTYING = Limits(seconds=120, patience=8)


class Sweeper:
    def __init__(self, env: Environment, provision: Provisioner, is_routed: Callable[[str], bool]) -> None:
        """`is_routed` tells whether the queue of an ID has a route that has outlived its object."""
        self._env = env
        self._provision = provision
        self._is_routed = is_routed
        # The queues that are left alone for now: those that were just in use, and those that held something.
        self._settling: TTLCache[str, bool] = TTLCache(100_000, SETTLING_SECONDS, timer=time.time)
        self._not_empty: TTLCache[str, bool] = TTLCache(100_000, _RECHECK_SECONDS, timer=time.time)
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._emptying = asyncio.Semaphore(_EMPTYING_AT_ONCE)
        # An inlet stays here a while after its queue is taken over, as its targets' routes follow only later.
        self._kept_inlets: TTLCache[tuple[str, str], bool] = TTLCache(
            100_000, SETTLING_SECONDS, timer=time.time
        )
        self._expired = Counter[str]()

    async def run(self, seconds: float) -> None:
        with self._env.expose(Telemetry(name="kept-queues", metrics=self._metrics)):
            while True:
                await asyncio.sleep(seconds)
                if self._env.management_state == "Managed":
                    await self._sweep()

    async def _sweep(self) -> None:
        namespaces = self._env.cache.namespaces
        for each in self._provision.index:
            if self._is_routed(each.id):
                self._settling[each.id] = True
            if each.resource == "brokers" and each.until:
                self._kept_inlets[specs.namespace_in(each.id), each.name_hash] = True
        async with asyncio.TaskGroup() as tasks:
            for queue in self._provision.index:
                kept = queue.until and queue.cluster == self._provision.admin.cluster
                kept = kept and not (queue.exactly_once and self._is_routed(queue.id))
                watched = not namespaces or specs.namespace_in(queue.id) in namespaces
                if watched and (kept or _is_cursor(queue)):
                    await self._turns.acquire()
                    tasks.create_task(self._try(queue))

    async def _try(self, queue: StoredQueue) -> None:
        try:
            await self._look_after(queue)
        except (PubSubError, Failed) as error:
            log.warning("cannot look after a kept queue", queue=queue.id, error=str(error))
            self._not_empty[queue.id] = True
        finally:
            self._turns.release()

    async def _look_after(self, queue: StoredQueue) -> None:
        provision, now = self._provision, time.time()
        if _is_cursor(queue):
            cursor = await provision.get_subscription(queue.id)
            if (
                cursor
                and (until := cursor.labels.get(specs.ALIVE_UNTIL, "")).isdecimal()
                and int(until) < now
            ):
                await provision.delete(queue.id)
        elif not self._is_unused(queue):
            return
        elif not queue.exactly_once and queue.until > now:
            await provision.keep(queue.id)  # an earlier release retained it, with seven days of retention
        elif heir := self._heir(queue):
            await self._hand_over(queue, heir)
        elif queue.until < now:
            await self._expire(queue)
        elif self._may_go_when_empty(queue, now):
            if not await QueueBrowser(provision.admin, queue.id, _EMPTYING).is_empty():
                self._not_empty[queue.id] = True
            elif self._is_unused(queue) and not self._is_routed(queue.id):
                await provision.delete(queue.id)
                log.info("deleted a kept queue that is empty", queue=queue.id)

    def _is_unused(self, queue: StoredQueue) -> bool:
        """Ask again after each wait, as an object may have taken it over."""
        provision = self._provision
        return provision.index.get(queue.id) == queue and not provision.is_used(queue.id)

    def _may_go_when_empty(self, queue: StoredQueue, now: float) -> bool:
        settled = now > queue.until - specs.KEPT_SECONDS + SETTLING_SECONDS and queue.id not in self._settling
        if (
            queue.policy is Policy.RETAIN
            or queue.lost_topic
            or queue.history
            or not settled
            or queue.id in self._not_empty
        ):
            return False
        # While its Broker's queue is kept, that may hold events for it.
        return (specs.namespace_in(queue.id), queue.inlet) not in self._kept_inlets

    def _heir(self, queue: StoredQueue) -> str:
        """The queue that took the place of one that lost its topic. The data plane drains those of sources itself."""
        if not queue.lost_topic or specs.holds_users_messages(queue.id):
            return ""
        others = [each for each in self._provision.index.others_like(queue) if not each.lost_topic]
        same_tenant = (each for each in others if each.namespace_uid == queue.namespace_uid)
        return next((each.id for each in same_tenant if self._provision.is_used(each.id)), "")

    async def _hand_over(self, queue: StoredQueue, heir: str) -> None:
        """Nothing tells whether a subscription without a topic is empty, so this goes on until its time is up."""
        last = queue.until < time.time()
        if queue.id in self._not_empty and not last:
            return
        async with self._emptying:
            browser = QueueBrowser(self._provision.admin, queue.id, _EMPTYING)

            async def move(batch: Sequence[Message]) -> Sequence[Message]:
                await browser.publish(moved(each, heir) for each in batch)
                self._provision.refill(heir)
                return batch

            await browser.take(move)
        if browser.removed:
            log.info(
                "moved events out of a queue without a topic", queue=queue.id, count=len(browser.removed)
            )
        elif last:
            await self._provision.delete(queue.id)
        else:
            self._not_empty[queue.id] = True

    async def _expire(self, queue: StoredQueue) -> None:
        """Takes the events out one by one, so that they are counted. A full queue may take several sweeps."""

        async def doom(batch: Sequence[Message]) -> Sequence[Message]:
            if not self._is_unused(queue):
                browser.end_early()
                return ()
            return batch

        async with self._emptying:
            browser = QueueBrowser(self._provision.admin, queue.id, _EMPTYING)
            try:
                empty = await browser.is_empty() or await browser.take(doom, browser.is_empty)
            finally:
                await self._count_expired(queue, len(browser.removed))
        # A user's topic may never stop, and a queue without a topic is never known to be empty.
        endless = queue.lost_topic or specs.holds_users_messages(queue.id)
        stuck = not browser.removed and queue.until < time.time() - specs.DAY
        if (empty or endless or stuck) and self._is_unused(queue):
            await self._provision.delete(queue.id)
            log.warning("deleted a kept queue that no object took over", queue=queue.id)

    async def _count_expired(self, queue: StoredQueue, count: int) -> None:
        if count:
            namespace = specs.namespace_in(queue.id)
            self._expired[namespace] += count
            log.warning("events expired in a kept queue", queue=queue.id, count=count)
            message = (
                f"No object took over the kept queue {queue.id} in seven days. Events that expired: {count:,}"
            )
            with suppress(ApiError):
                await tell_namespace(self._env.client, namespace, "KeptQueueExpired", message, "pilothouse")

    def _metrics(self) -> Iterator[Metric]:
        summary = "Events that were still in a kept queue when its seven days were over."
        metric = CounterMetricFamily("pilothouse_kept_events_expired", summary, labels=["namespace"])
        for namespace, count in self._expired.items():
            metric.add_metric([namespace], count)
        yield metric


async def tell_namespace(client: Client, name: str, reason: str, message: str, component: str) -> None:
    """Leaves a Warning on the Namespace: inside it, or in `default` if it is gone. Raises ApiError."""
    namespace = convert(Namespace, {"metadata": {"name": name, "namespace": name}})
    await leave_event(client, namespace, reason, message, component, warning=True, lasting=True)


def _is_cursor(queue: StoredQueue) -> bool:
    return queue.id.startswith(f"{specs.CURSOR_PREFIX}_")
